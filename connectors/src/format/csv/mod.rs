//! Decodes CSV straight into columns. Every row is split into cells, but only the cells of used fields are parsed.
//!
//! A row either gives one value to every used column or is rejected whole. The result is the same wherever the text is
//! cut into pieces, so pieces can be decoded in parallel.
//!
//! `split` and `bytewise` cut rows into cells, and `plain_rows` many at once. `header_search` finds the header of a source whose columns are known,
//! and `sample` guesses it for one whose columns must be inferred.

mod bytewise;
mod cell;
mod cell_class;
mod first_rows;
mod header;
mod header_candidate;
mod header_search;
mod plain_rows;
mod sample;
mod split;
mod split_error;
mod stray_quote;
mod totals;

use std::ops::Range;

use arrow::array::new_null_array;
use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::Misfit;

pub(crate) use cell::CsvSyntax;
use cell::{CellForm, CellSpan, RowWidth};
pub(crate) use header::CsvHeader;
pub(crate) use header_search::{
    ColumnSearch, HeaderContext, decoder_for_header, find_header, header_names, warning_while_waiting,
};
use plain_rows::{FindPlainRows, PlainRows};
pub(crate) use sample::{CsvSample, sample};
use split::{RowSplitter, SplitOutcome};

use super::decoded::{NOT_UTF8, RowsBuilder, is_utf8, push_text};
use super::dialect::is_usual_null;
use super::numbers::NumberStyle;
use super::schema::IS_NULL;
use super::short_number::push_short_numbers;
use super::simd::InstructionSet;
use super::{DecodedLines, DecodedRows, InputWarning, InputWarningKind, TextFormat};

const STRAY_QUOTE: &str = "a quote that encloses no cell is read as plain text, here and in any later row; if the file \
                           is correctly quoted, as weir's own output is, set `quote: '\"'`; if cells are never quoted, \
                           `quote: none`; or if a backslash escapes quotes, `escape: '\\'`";
const AMBIGUOUS_QUOTE: &str = "a quoted cell spans lines that could be rows, and is read as one cell; set \
                               `quote: none` if they are rows, or `quote: '\"'` if not";

/// A search for plain rows that yields less text than this has cost more than it saved.
const MIN_PLAIN_BYTES: usize = 4 << 10;
/// This much text is then read row by row before the next search.
const UNPLAIN_BYTES: usize = 32 << 10;

/// Where the value of a used field is found in a row.
#[derive(Clone, Copy)]
struct FieldCell {
    /// The field's index in the schema.
    field_index: usize,
    /// The cell's index in the row.
    cell_index: usize,
}

/// Decodes the rows of one CSV text, or CSV messages. It keeps no state between calls, so threads can share it.
pub(crate) struct CsvDecoder {
    format: TextFormat,
    /// The header that maps cells to fields. It is None if the cells are in the order of the fields.
    pub header: Option<CsvHeader>,
    /// The warnings that came up while the header was chosen.
    pub header_warnings: Vec<InputWarning>,
    syntax: CsvSyntax,
    width: RowWidth,
    numbers: NumberStyle,
    /// Each used field, with the cell that holds it.
    field_cells: Vec<FieldCell>,
    /// Indexes of the used fields that the header lacks. Their columns are all null.
    missing_fields: Vec<usize>,
    /// Whether `\N` is null even in a string column, and a quoted empty cell is an empty string. It is so with an
    /// escape character, and with a single column, where a null cannot be an empty cell because that is a blank line.
    marks_nulls: bool,
    /// What plain rows are searched for with. If it is `None`, every row is read alone.
    pub instructions: Option<InstructionSet>,
}

impl CsvDecoder {
    /// `cells` has, for each field, the index of its cell in a row, or None if rows lack the field.
    fn new(format: &TextFormat, delimiter: u8, cells: &[Option<usize>], width: RowWidth) -> CsvDecoder {
        let wanted = || format.schema.used_fields().map(|(field, _)| field);
        CsvDecoder {
            format: format.clone(),
            header: None,
            header_warnings: Vec::new(),
            syntax: format.dialect.syntax(delimiter),
            width,
            numbers: format.dialect.numbers(Some(delimiter)),
            field_cells: wanted()
                .filter_map(|field_index| Some(FieldCell { field_index, cell_index: cells[field_index]? }))
                .collect(),
            missing_fields: wanted().filter(|field| cells[*field].is_none()).collect(),
            marks_nulls: format.dialect.escape.is_some() || width.max_cells == 1,
            instructions: Some(InstructionSet::chosen()),
        }
    }

    fn with_header(header: CsvHeader, format: &TextFormat) -> CsvDecoder {
        let cells: Vec<_> = format.schema.fields.iter().map(|field| header.index_of(field)).collect();
        let mut decoder = CsvDecoder::new(format, header.delimiter, &cells, header.width());
        decoder.syntax.has_quoted_header = header.is_quoted;
        CsvDecoder { header: Some(header), ..decoder }
    }

    /// A decoder for rows that have one cell for each field, in the schema's order.
    pub(crate) fn in_field_order(format: &TextFormat) -> CsvDecoder {
        let cells: Vec<_> = (0..format.schema.fields.len()).map(Some).collect();
        CsvDecoder::new(format, format.dialect.delimiters()[0], &cells, RowWidth::exactly(cells.len()))
    }

    /// The decoder for a text with no header that starts with the lines of `head`. Returns None if more lines are
    /// needed to tell how they end. It looks no further than `max_bytes`.
    pub(crate) fn for_headerless_text(
        format: &TextFormat,
        head: &[u8],
        at_eof: bool,
        max_bytes: usize,
    ) -> Option<CsvDecoder> {
        let mut decoder = CsvDecoder::in_field_order(format);
        // MySQL does not escape a CR, so only the end of the first row tells it from half of a CRLF.
        if decoder.syntax.escape.is_some() && decoder.syntax.quote.is_none() {
            let mut splitter = decoder.splitter(head, at_eof);
            if matches!(splitter.split(), SplitOutcome::End) && !at_eof && head.len() < max_bytes {
                return None;
            }
            let row = &head[..splitter.next_row];
            decoder.syntax.keeps_last_cr = row.len() <= max_bytes && row.ends_with(b"\n") && !row.ends_with(b"\r\n");
        }
        Some(decoder)
    }

    fn splitter<'a>(&self, lines: &'a [u8], at_eof: bool) -> RowSplitter<'a> {
        RowSplitter::new(lines, self.syntax, Some(self.width), at_eof)
    }

    /// Decodes whole lines. Unless the text ends with them (`at_eof`), a last row that is still open is left unread.
    pub(crate) fn decode_lines(&self, lines: &[u8], at_eof: bool) -> DecodedLines {
        let mut output = RowsBuilder::for_lines(&self.format.schema, lines);
        let mut splitter = self.splitter(lines, at_eof);
        let consumed = if self.marks_nulls {
            self.push_rows::<true>(lines, &mut splitter, &mut output)
        } else {
            self.push_rows::<false>(lines, &mut splitter, &mut output)
        };

        let mut rows = output.finish(&self.format.schema);
        for &field in &self.missing_fields {
            rows.columns[field] = new_null_array(rows.columns[field].data_type(), rows.locators.len());
        }

        let mut warnings = Vec::new();
        if let Some(at) = splitter.first_stray_quote {
            warnings.push(InputWarning::about_row(InputWarningKind::StrayQuote, at, STRAY_QUOTE));
        }
        if let Some(at) = splitter.first_ambiguous_quote {
            warnings.push(InputWarning::about_row(InputWarningKind::AmbiguousQuote, at, AMBIGUOUS_QUOTE));
        }
        let last_row = self.last_row(&lines[..consumed], &rows.locators);
        DecodedLines { rows, consumed, warnings, last_row }
    }

    /// Pushes or rejects each complete row, and returns the number of bytes consumed. `MARKS_NULLS` is
    /// `self.marks_nulls`, made a constant so that the loop does not test it for each cell.
    #[inline(always)]
    fn push_rows<const MARKS_NULLS: bool>(
        &self,
        lines: &[u8],
        splitter: &mut RowSplitter,
        output: &mut RowsBuilder,
    ) -> usize {
        let dialect = &self.format.dialect;
        let is_all_valid_text = dialect.is_valid_text(lines);
        let instructions = self.instructions.filter(|_| is_all_valid_text && !MARKS_NULLS && self.syntax.is_standard());
        let mut plain_rows = PlainRows::new(lines, self.syntax.delimiter, self.width.max_cells);
        let mut next_search = 0;
        loop {
            if let Some(instructions) = instructions.filter(|_| splitter.next_row >= next_search) {
                let start = splitter.next_row;
                instructions.run(FindPlainRows { rows: &mut plain_rows, start });
                let pushed = self.push_plain_rows(lines, &plain_rows, output);
                splitter.skip_to(plain_rows.row_start(pushed));
                if splitter.next_row - start < MIN_PLAIN_BYTES {
                    next_search = splitter.next_row + UNPLAIN_BYTES;
                }
            }
            let start = splitter.next_row;
            match splitter.split() {
                SplitOutcome::Row if splitter.is_empty() && self.is_blank(&splitter.cells) => {}
                SplitOutcome::Row if !is_all_valid_text && !dialect.is_valid_text(&lines[start..splitter.next_row]) => {
                    output.reject(start, dialect.invalid_text_message())
                }
                SplitOutcome::Row
                    if !self.width.fits(&splitter.cells, lines) && !splitter.split_without_quoting(start) =>
                {
                    output.reject(
                        start,
                        self.describe_wrong_width(splitter.cells.len(), &lines[start..splitter.next_row]),
                    )
                }
                SplitOutcome::Row => self.push_row::<MARKS_NULLS>(lines, &splitter.cells, start, output),
                SplitOutcome::Malformed(cause) => output.reject(start, cause.describe()),
                SplitOutcome::End => return start,
            }
        }
    }

    /// Pushes `rows` column by column, up to the first that has a bad cell. Returns how many it has pushed.
    fn push_plain_rows(&self, lines: &[u8], rows: &PlainRows, output: &mut RowsBuilder) -> usize {
        let mut count = rows.count();
        for &FieldCell { field_index, cell_index } in &self.field_cells {
            let (field, builder) = (&self.format.schema.fields[field_index], &mut output.builders[field_index]);
            let mut pushed = 0;
            loop {
                pushed += self.push_usual_cells(lines, rows.contents(cell_index, pushed..count), field, builder);
                match (pushed < count).then(|| rows.cell(cell_index, pushed)) {
                    Some(cell) if self.push_cell(lines, cell, field, builder).is_ok() => pushed += 1,
                    _ => break,
                }
            }
            count = pushed;
        }
        output.accept_only((0..count).map(|row| rows.row_start(row)));
        count
    }

    /// Pushes the first cells, whose contents are `ranges`, that are in the usual form for the field's type, and returns their number.
    #[inline(always)]
    fn push_usual_cells(
        &self,
        lines: &[u8],
        ranges: impl Iterator<Item = Range<usize>>,
        field: &Field,
        builder: &mut Builder,
    ) -> usize {
        match field.ty {
            _ if self.format.dialect.names_nulls() => 0,
            Type::String => builder.push_ranges(lines, ranges),
            Type::Timestamp => builder.push_timestamps(ranges.map(|range| &lines[range]), &field.time),
            _ if self.numbers != NumberStyle::Plain => 0,
            _ => push_short_numbers(lines, ranges, builder),
        }
    }

    /// Decodes messages that each hold exactly one row. A row's locator is its message's index.
    pub(crate) fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> DecodedRows {
        let mut output = RowsBuilder::new(&self.format.schema, messages.len());
        let mut splitter = self.splitter(&[], true);
        for (index, message) in messages.enumerate() {
            splitter.start_message(message);
            match splitter.split() {
                SplitOutcome::Row if !is_utf8(message) => output.reject(index, NOT_UTF8.into()),
                SplitOutcome::Row if !message[splitter.next_row..].trim_ascii().is_empty() => {
                    output.reject(index, "the message holds more than one row".into());
                }
                SplitOutcome::Row
                    if !self.width.fits(&splitter.cells, message) && !splitter.split_without_quoting(0) =>
                {
                    output.reject(index, self.describe_wrong_width(splitter.cells.len(), message));
                }
                SplitOutcome::Row if self.marks_nulls => {
                    self.push_row::<true>(message, &splitter.cells, index, &mut output)
                }
                SplitOutcome::Row => self.push_row::<false>(message, &splitter.cells, index, &mut output),
                SplitOutcome::Malformed(cause) => output.reject(index, cause.describe()),
                SplitOutcome::End => output.reject(index, "the message is empty".into()),
            }
        }
        output.finish(&self.format.schema)
    }

    /// The length in bytes of the row that `lines` start with, including its line end.
    pub(crate) fn row_length(&self, lines: &[u8]) -> usize {
        let mut splitter = self.splitter(lines, true);
        splitter.split();
        splitter.next_row
    }

    /// Whether a row whose cells are all empty is skipped as a blank line. Quotes show that a row of nulls was meant,
    /// unless the writer quotes every cell anyway.
    #[cold]
    fn is_blank(&self, cells: &[CellSpan]) -> bool {
        let quoted = cells.iter().filter(|cell| cell.form != CellForm::Bare).count();
        let quotes_all = !self.marks_nulls && (self.syntax.has_quoted_header || quoted == cells.len());
        cells.len() < self.width.min_cells || quotes_all || quoted == 0
    }

    #[inline(always)]
    fn push_row<const MARKS_NULLS: bool>(
        &self,
        bytes: &[u8],
        cells: &[CellSpan],
        locator: usize,
        output: &mut RowsBuilder,
    ) {
        for &FieldCell { field_index, cell_index } in &self.field_cells {
            let field = &self.format.schema.fields[field_index];
            let cell = cells[cell_index];
            let builder = &mut output.builders[field_index];
            let pushed = if MARKS_NULLS {
                self.push_cell_with_null_marks(bytes, cell, field, builder)
            } else {
                self.push_cell(bytes, cell, field, builder)
            };
            if let Err(misfit) = pushed {
                return output.reject(locator, self.describe_bad_cell(misfit, &cell.text(bytes, self.syntax), field));
            }
        }
        output.accept(locator);
    }

    /// Parses one cell into its column. The error is None if the cell is null in a `not null` field.
    #[inline(always)]
    fn push_cell(
        &self,
        bytes: &[u8],
        cell: CellSpan,
        field: &Field,
        builder: &mut Builder,
    ) -> Result<(), Option<Misfit>> {
        let range = cell.range(bytes);
        let text = &bytes[range.clone()];
        if self.format.dialect.is_null(text) {
            return push_null(field, builder);
        }
        if matches!(field.ty, Type::String) {
            match cell.form {
                CellForm::Bare | CellForm::Verbatim => push_text(builder, bytes, range),
                CellForm::QuotedEscaped | CellForm::Escaped => builder.push_text(&cell.text(bytes, self.syntax)),
            }
            return Ok(());
        }
        let text = if cell.form == CellForm::Bare { text } else { text.trim_ascii() };
        match self.numbers.push(text, field, builder) {
            Err(_) if text.is_empty() || is_usual_null(text) => push_null(field, builder),
            pushed => pushed.map_err(Some),
        }
    }

    /// Like `push_cell`, for a text in which `\N` marks a null. See `marks_nulls`.
    #[inline(always)]
    fn push_cell_with_null_marks(
        &self,
        bytes: &[u8],
        cell: CellSpan,
        field: &Field,
        builder: &mut Builder,
    ) -> Result<(), Option<Misfit>> {
        let is_string = matches!(field.ty, Type::String);
        match (cell.form, &bytes[cell.range(bytes)]) {
            (CellForm::Bare, &[mark, b'N']) if mark == self.syntax.escape.unwrap_or(b'\\') => push_null(field, builder),
            (CellForm::Verbatim, []) if is_string && !self.format.dialect.is_named_null(b"") => {
                builder.push_text(b"");
                Ok(())
            }
            // MySQL escapes a delimiter in a number or a time as well.
            (CellForm::Escaped | CellForm::QuotedEscaped, _) if !is_string => {
                let text = cell.text(bytes, self.syntax);
                self.numbers.push(text.trim_ascii(), field, builder).map_err(Some)
            }
            _ => self.push_cell(bytes, cell, field, builder),
        }
    }

    #[cold]
    fn describe_bad_cell(&self, misfit: Option<Misfit>, text: &[u8], field: &Field) -> String {
        let problem = misfit.map(|misfit| misfit.describe(&String::from_utf8_lossy(text), &field.ty));
        self.format.schema.describe_bad_value(&field.name, problem.as_deref().unwrap_or(IS_NULL))
    }

    /// The message for a row of `found` cells, with a hint at the likeliest cause.
    #[cold]
    fn describe_wrong_width(&self, found: usize, row: &[u8]) -> String {
        let wanted = self.width.min_cells;
        let has_escape = row.windows(2).any(|pair| pair == [b'\\', self.syntax.delimiter] || pair == b"\\\n");
        let hint = if has_escape && self.syntax.escape.is_none() {
            "; if a backslash escapes what follows it, set `escape: '\\'`"
        } else if found < wanted {
            ""
        } else if row.trim_ascii().contains(&b'\r') {
            "; a carriage return alone ends lines only if it ends the first"
        } else {
            "; quote a cell that holds the delimiter, or set `delimiter:`"
        };
        format!("the row has {found} cell(s), not {wanted}{hint}")
    }
}

/// Pushes a null, or fails as `push_cell` does if the field is `not null`.
#[inline(always)]
fn push_null(field: &Field, builder: &mut Builder) -> Result<(), Option<Misfit>> {
    if field.not_null {
        return Err(None);
    }
    builder.push_null();
    Ok(())
}
