//! Finds the delimiter and the header of a CSV text whose fields are known. Title rows may stand above the header.
//!
//! The header is the first row that names every field, or else the first that names the most. A header that lacks a
//! field is an error, unless [`HeaderContext`] allows it. A *field* is one of the source's schema, and a row *names* it
//! if a cell holds its name. A candidate that `is_on_top` need not be the first row: the rows above it may be titles,
//! which are at most half as wide.

use weir_planner::Field;

use super::CsvDecoder;
use super::first_rows::{SEARCHED_ROWS, read_rows};
use super::header::CsvHeader;
use super::header_candidate::{CandidateSearch, HeaderCandidate, HeaderVerdict, best_candidate};
use crate::format::{Dialect, InputWarning, InputWarningKind, TextFormat, UnreadableInput, missing_column};

/// Given a column's name, returns all the column names of some file of the source's glob that has that column.
pub(crate) type ColumnSearch = dyn Fn(&str) -> Option<Vec<String>> + Send + Sync;

/// What is known of a text besides its bytes. It decides when the text may do without a header that names every field.
#[derive(Clone, Copy, Default)]
pub(crate) struct HeaderContext<'a> {
    /// Finds a column in another of the source's files. A header may lack a column only if this finds it.
    pub search_other_files: Option<&'a ColumnSearch>,
    /// Whether the text is still being written. Its rows then cannot wait until `SEARCHED_ROWS` of them have arrived.
    pub is_growing: bool,
    /// The header that the file had before it was truncated. A writer that keeps the file open does not repeat it.
    pub header_before_truncation: Option<&'a CsvHeader>,
    /// Whether NUL bytes stood before the text. They show that the writer kept the file open across a truncation.
    pub follows_nuls: bool,
}

/// The names in the header, or none if no row can be taken for a header. The header need not name every field. This is
/// how a [`ColumnSearch`] learns the columns of another file.
pub(crate) fn header_names(head: &[u8], at_eof: bool, format: &TextFormat) -> Vec<String> {
    let search = best_candidate(head, at_eof, format, |candidate| candidate.is_on_top || candidate.matched_fields > 1);
    search.best.map(|best| best.header.names).unwrap_or_default()
}

/// Finds the header in `head`, the first lines of a text. Returns the decoder for the rows and the offset at which they
/// start, or None if the text has no header so far.
pub(crate) fn find_header(
    head: &[u8],
    at_eof: bool,
    format: &TextFormat,
    context: &HeaderContext,
) -> Result<Option<(CsvDecoder, usize)>, UnreadableInput> {
    // A row fits a header if it has a cell for each name, and no content beyond the header's last cell.
    let has_row_that_fits = |header: &CsvHeader, text: &[u8]| {
        let found = read_rows(text, format.dialect.syntax(header.delimiter), Some(header.width()), at_eof);
        found.take(SEARCHED_ROWS).any(|row| header.fits(&row))
    };
    let mut search = best_candidate(head, at_eof, format, |_| true);

    // A truncated file either starts with a new header, or goes on under the earlier one.
    if let Some(earlier) = context.header_before_truncation.filter(|earlier| earlier.suits(&format.dialect)) {
        let replacement = best_candidate(head, at_eof, format, |candidate| candidate.replaces(earlier, format));
        if replacement.best.is_some() {
            search = replacement;
        } else if !at_eof && !context.follows_nuls && earlier.may_still_be_repeated(head, &format.dialect) {
            // The rows so far may be the titles above a header that is yet to be written.
            return Ok(None);
        } else if has_row_that_fits(earlier, head) {
            let mut decoder = decoder_for_header(earlier.clone(), format, context)?;
            if let Some(passed_over) = search.best.filter(|best| best.is_on_top && best.matched_fields > 0) {
                decoder.header_warnings.push(passed_over.warning_if_read_as_row());
            }
            return Ok(Some((decoder, 0)));
        }
    }

    let CandidateSearch { best, is_final } = search;
    let Some(best) = best else {
        if at_eof && format.dialect.quote.is_some_and(|quote| head.contains(&quote)) {
            return Err(UnreadableInput::new("has no header that can be read", "check its quotes, and `quote:`"));
        }
        return Ok(None);
    };
    if is_final {
        return Ok(Some((decoder_for_candidate(&best, format, context)?, best.end)));
    }
    if context.is_growing && has_row_that_fits(&best.header, &head[best.end..]) {
        // If this candidate is refused, a better one may still be written.
        return Ok(decoder_for_candidate(&best, format, context).ok().map(|decoder| (decoder, best.end)));
    }
    Ok(None)
}

/// A warning for a growing text in which `find_header` has found no header yet. It says what is wrong with the best
/// candidate so far.
pub(crate) fn warning_while_waiting(head: &[u8], format: &TextFormat, context: &HeaderContext) -> Option<InputWarning> {
    let best = best_candidate(head, false, format, |_| true).best?;
    // One line that names nothing may well be a title.
    if best.matched_fields == 0 && head[best.end..].trim_ascii().is_empty() {
        return None;
    }
    let UnreadableInput { problem, hint } = decoder_for_candidate(&best, format, context).err()?;
    let text = format!("{problem}, so no rows are read while weir waits for a line that names every column; {hint}");
    Some(InputWarning::about_input(InputWarningKind::AwaitedHeader, text))
}

/// Like `decoder_for_header`, but it also checks that the candidate is a header and not a row of values, and adds
/// warnings where that is uncertain.
fn decoder_for_candidate(
    candidate: &HeaderCandidate,
    format: &TextFormat,
    context: &HeaderContext,
) -> Result<CsvDecoder, UnreadableInput> {
    let header = &candidate.header;
    let mut decoder = decoder_for_header(header.clone(), format, context)?;
    let missing = format.schema.fields.iter().find(|field| header.index_of(field).is_none());
    if let Some(field) = missing {
        let others = context.search_other_files.and_then(|search| search(&field.name)).unwrap_or_default();
        match candidate.verdict_against_other_file(&others, format) {
            HeaderVerdict::Header => {}
            HeaderVerdict::Uncertain => decoder.header_warnings.push(candidate.warning_if_read_as_header()),
            HeaderVerdict::Row => return Err(missing_column_error(&field.name, &header.names, &format.dialect)),
        }
    }
    // Where a row names several declared columns and lacks none, the user has said which row is the header.
    let is_certain = candidate.matched_fields > 1 && missing.is_none() && context.header_before_truncation.is_none();
    if format.schema.inferred || !(is_certain || candidate.is_on_top) {
        decoder.header_warnings.extend(candidate.warning_about_lines_above(format));
    }
    if format.schema.inferred {
        decoder.header_warnings.extend(candidate.warning_about_unnamed_cells(format));
    }
    Ok(decoder)
}

/// The decoder for the rows under `header`. The header may lack a field only if it names some other field, the missing
/// one is nullable, and another file of the source has it.
pub(crate) fn decoder_for_header(
    header: CsvHeader,
    format: &TextFormat,
    context: &HeaderContext,
) -> Result<CsvDecoder, UnreadableInput> {
    let fields = &format.schema.fields;
    let missing: Vec<&Field> = fields.iter().filter(|field| header.index_of(field).is_none()).collect();
    let may_be_missing = |field: &Field| {
        let is_in_another_file = || context.search_other_files.is_some_and(|search| search(&field.name).is_some());
        missing.len() < fields.len() && !field.not_null && is_in_another_file()
    };
    match missing.iter().find(|field| !may_be_missing(field)) {
        Some(field) => Err(missing_column_error(&field.name, &header.names, &format.dialect)),
        None => Ok(CsvDecoder::with_header(header, format)),
    }
}

/// The error for a header with these `names`, which lacks the column `missing`.
fn missing_column_error(missing: &str, names: &[String], dialect: &Dialect) -> UnreadableInput {
    let mut error = missing_column(missing, &names.iter().map(String::as_str).collect::<Vec<_>>());
    error.problem.push_str(" in its header");
    if names.iter().any(|name| name.contains(char::REPLACEMENT_CHARACTER)) {
        error.hint = dialect.invalid_text_message();
    }
    error
}
