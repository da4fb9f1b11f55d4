//! Reads CSV straight into columns. Only the cells of used fields are looked at.

mod bytewise;
mod candidate;
mod cell;
mod flaw;
mod head;
mod header;
mod looks;
mod sample;
mod split;
mod stray;
mod totals;

use arrow::array::new_null_array;
use weir_exec::column::Builder;
use weir_planner::{Field, Type};
use weir_values::Misfit;

pub use cell::Syntax;
use cell::{Cell, Form, Width};
pub use header::{ColumnSearch, Header, Leeway, decoder_under, find_header, header_names, remark_on_waiting};
pub use sample::{Sample, sample};
use split::{Split, Splitter};

use super::batch::{Batch, NOT_UTF8, is_utf8, push_text};
use super::dialect::is_usual_null;
use super::numbers::NumberStyle;
use super::schema::IS_NULL;
use super::{Decoded, DecodedLines, Remark, RemarkKind, TextFormat};

const STRAY_QUOTE: &str = "a quote that encloses no cell is read as plain text, here and in any later row; if the file \
                           is correctly quoted, as weir's own output is, set `quote: '\"'`; if cells are never quoted, \
                           `quote: none`; or if a backslash escapes quotes, `escape: '\\'`";
const AMBIGUOUS_QUOTE: &str = "a quoted cell spans lines that could be rows, and is read as one cell; set `quote: none` \
                               if they are rows, or `quote: '\"'` if not";

pub struct CsvDecoder {
    format: TextFormat,
    pub header: Option<Header>,
    /// The doubts that came up while the header was chosen.
    pub header_remarks: Vec<Remark>,
    syntax: Syntax,
    width: Width,
    numbers: NumberStyle,
    /// Each used field, with the cell that holds it.
    reads: Vec<(usize, usize)>,
    /// The used fields that the header lacks.
    absent: Vec<usize>,
    /// Whether `\N` is null even in a string column, and a quoted empty cell is an empty string. It is so with an escape
    /// character, and with a single column, where a null cannot be an empty cell because that is a blank line.
    marks_nulls: bool,
}

impl CsvDecoder {
    /// `cells` has the place of each field in a row.
    fn new(format: &TextFormat, delimiter: u8, cells: &[Option<usize>], width: Width) -> CsvDecoder {
        let wanted = || format.schema.wanted().map(|(field, _)| field);
        CsvDecoder {
            format: format.clone(),
            header: None,
            header_remarks: Vec::new(),
            syntax: format.dialect.syntax(delimiter),
            width,
            numbers: format.dialect.numbers(Some(delimiter)),
            reads: wanted().filter_map(|field| Some((field, cells[field]?))).collect(),
            absent: wanted().filter(|field| cells[*field].is_none()).collect(),
            marks_nulls: format.dialect.escape.is_some() || width.most == 1,
        }
    }

    fn under(header: Header, format: &TextFormat) -> CsvDecoder {
        let cells: Vec<_> = format.schema.fields.iter().map(|field| header.place_of(field)).collect();
        let mut decoder = CsvDecoder::new(format, header.delimiter, &cells, header.width());
        decoder.syntax.has_quoted_header = header.is_quoted;
        CsvDecoder { header: Some(header), ..decoder }
    }

    pub fn in_field_order(format: &TextFormat) -> CsvDecoder {
        let cells: Vec<_> = (0..format.schema.fields.len()).map(Some).collect();
        CsvDecoder::new(format, format.dialect.delimiters()[0], &cells, Width::exactly(cells.len()))
    }

    /// The decoder for a text with no header that starts with the lines of `head`. None if it takes more lines to
    /// tell. It looks no further than `most` bytes.
    pub fn without_header(format: &TextFormat, head: &[u8], ends: bool, most: usize) -> Option<CsvDecoder> {
        let mut decoder = CsvDecoder::in_field_order(format);
        // MySQL does not escape a CR, so only the end of the first row tells it from half of a CRLF.
        if decoder.syntax.escape.is_some() && decoder.syntax.quote.is_none() {
            let mut splitter = decoder.splitter(head, ends);
            if matches!(splitter.split(), Split::End) && !ends && head.len() < most {
                return None;
            }
            let row = &head[..splitter.at];
            decoder.syntax.keeps_last_cr = row.len() <= most && row.ends_with(b"\n") && !row.ends_with(b"\r\n");
        }
        Some(decoder)
    }

    fn splitter<'a>(&self, lines: &'a [u8], ends: bool) -> Splitter<'a> {
        Splitter::new(lines, self.syntax, Some(self.width), ends)
    }

    pub fn decode_lines(&self, lines: &[u8], ends: bool) -> DecodedLines {
        let mut batch = Batch::for_lines(&self.format.schema, lines);
        let mut splitter = self.splitter(lines, ends);
        let taken = match self.marks_nulls {
            true => self.push_rows::<true>(lines, &mut splitter, &mut batch),
            false => self.push_rows::<false>(lines, &mut splitter, &mut batch),
        };
        let mut rows = batch.finish(&self.format.schema);
        for &field in &self.absent {
            rows.columns[field] = new_null_array(rows.columns[field].data_type(), rows.locators.len());
        }
        let stray = splitter.first_stray.map(|at| Remark::of_row(RemarkKind::StrayQuote, at, STRAY_QUOTE));
        let ambiguous =
            splitter.first_ambiguous.map(|at| Remark::of_row(RemarkKind::AmbiguousQuote, at, AMBIGUOUS_QUOTE));
        let last_row = self.last_row(&lines[..taken], &rows.locators);
        DecodedLines { rows, taken, remarks: stray.into_iter().chain(ambiguous).collect(), last_row }
    }

    /// Gives how many bytes it took.
    #[inline(always)]
    fn push_rows<const MARKS_NULLS: bool>(&self, lines: &[u8], splitter: &mut Splitter, batch: &mut Batch) -> usize {
        let dialect = &self.format.dialect;
        let all_text = dialect.is_text(lines);
        loop {
            let start = splitter.at;
            match splitter.split() {
                Split::Row if splitter.is_empty() && self.is_blank(&splitter.cells) => {}
                Split::Row if !all_text && !dialect.is_text(&lines[start..splitter.at]) => {
                    batch.reject(start, dialect.not_text())
                }
                Split::Row if !self.width.fits(&splitter.cells, lines) && !splitter.split_without_quoting(start) => {
                    batch.reject(start, self.wrong_width(splitter.cells.len(), &lines[start..splitter.at]))
                }
                Split::Row => self.push_row::<MARKS_NULLS>(lines, &splitter.cells, start, batch),
                Split::Broken(flaw) => batch.reject(start, flaw.describe()),
                Split::End => return start,
            }
        }
    }

    pub fn decode_messages<'a>(&self, messages: impl ExactSizeIterator<Item = &'a [u8]>) -> Decoded {
        let mut batch = Batch::new(&self.format.schema, messages.len());
        let mut splitter = self.splitter(&[], true);
        for (index, message) in messages.enumerate() {
            splitter.start_message(message);
            match splitter.split() {
                Split::Row if !is_utf8(message) => batch.reject(index, NOT_UTF8.into()),
                Split::Row if !message[splitter.at..].trim_ascii().is_empty() => {
                    batch.reject(index, "the message holds more than one row".into());
                }
                Split::Row if !self.width.fits(&splitter.cells, message) && !splitter.split_without_quoting(0) => {
                    batch.reject(index, self.wrong_width(splitter.cells.len(), message));
                }
                Split::Row if self.marks_nulls => self.push_row::<true>(message, &splitter.cells, index, &mut batch),
                Split::Row => self.push_row::<false>(message, &splitter.cells, index, &mut batch),
                Split::Broken(flaw) => batch.reject(index, flaw.describe()),
                Split::End => batch.reject(index, "the message is empty".into()),
            }
        }
        batch.finish(&self.format.schema)
    }

    pub fn row_length(&self, lines: &[u8]) -> usize {
        let mut splitter = self.splitter(lines, true);
        splitter.split();
        splitter.at
    }

    /// Whether cells that are all empty are no row. Quotes show that a row was meant, unless every cell has them anyway.
    #[cold]
    fn is_blank(&self, cells: &[Cell]) -> bool {
        let quoted = cells.iter().filter(|cell| cell.form != Form::Bare).count();
        let quotes_all = !self.marks_nulls && (self.syntax.has_quoted_header || quoted == cells.len());
        cells.len() < self.width.least || quotes_all || quoted == 0
    }

    #[inline(always)]
    fn push_row<const MARKS_NULLS: bool>(&self, bytes: &[u8], cells: &[Cell], locator: usize, batch: &mut Batch) {
        for &(place, cell) in &self.reads {
            let (field, cell) = (&self.format.schema.fields[place], cells[cell]);
            let builder = &mut batch.builders[place];
            let pushed = match MARKS_NULLS {
                true => self.push_marked_cell(bytes, cell, field, builder),
                false => self.push_cell(bytes, cell, field, builder),
            };
            if let Err(misfit) = pushed {
                return batch.reject(locator, self.describe(misfit, &cell.text(bytes, self.syntax), field));
            }
        }
        batch.accept(locator);
    }

    /// Fails with no misfit if the cell is null and must not be.
    #[inline(always)]
    fn push_cell(&self, bytes: &[u8], cell: Cell, field: &Field, builder: &mut Builder) -> Result<(), Option<Misfit>> {
        let range = cell.range(bytes);
        let text = &bytes[range.clone()];
        if self.format.dialect.is_null(text) {
            return push_null(field, builder);
        }
        if matches!(field.ty, Type::String) {
            match cell.form {
                Form::Bare | Form::Verbatim => push_text(builder, bytes, range),
                Form::QuotedEscaped | Form::Escaped => builder.push_text(&cell.text(bytes, self.syntax)),
            }
            return Ok(());
        }
        let text = if cell.form == Form::Bare { text } else { text.trim_ascii() };
        match self.numbers.push(text, field, builder) {
            Err(_) if text.is_empty() || is_usual_null(text) => push_null(field, builder),
            pushed => pushed.map_err(Some),
        }
    }

    /// As `push_cell`, where nulls are marked.
    #[inline(always)]
    fn push_marked_cell(
        &self,
        bytes: &[u8],
        cell: Cell,
        field: &Field,
        builder: &mut Builder,
    ) -> Result<(), Option<Misfit>> {
        let is_string = matches!(field.ty, Type::String);
        match (cell.form, &bytes[cell.range(bytes)]) {
            (Form::Bare, &[mark, b'N']) if mark == self.syntax.escape.unwrap_or(b'\\') => push_null(field, builder),
            (Form::Verbatim, []) if is_string && !self.format.dialect.is_named_null(b"") => {
                builder.push_text(b"");
                Ok(())
            }
            // MySQL escapes a delimiter in a number or a time as well.
            (Form::Escaped | Form::QuotedEscaped, _) if !is_string => {
                let text = cell.text(bytes, self.syntax);
                self.numbers.push(text.trim_ascii(), field, builder).map_err(Some)
            }
            _ => self.push_cell(bytes, cell, field, builder),
        }
    }

    #[cold]
    fn describe(&self, misfit: Option<Misfit>, text: &[u8], field: &Field) -> String {
        let problem = misfit.map(|misfit| misfit.describe(&String::from_utf8_lossy(text), &field.ty));
        self.format.schema.blame(&field.name, problem.as_deref().unwrap_or(IS_NULL))
    }

    #[cold]
    fn wrong_width(&self, found: usize, row: &[u8]) -> String {
        let wanted = self.width.least;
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

#[inline(always)]
fn push_null(field: &Field, builder: &mut Builder) -> Result<(), Option<Misfit>> {
    if field.not_null {
        return Err(None);
    }
    builder.push_null();
    Ok(())
}
