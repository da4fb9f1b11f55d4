//! Writes rows as JSON objects or as CSV. They read back as the same values, unless they are escaped for a spreadsheet
//! or a terminal.

use weir_exec::Rows;
use weir_exec::column::{Cells, Kind, write_json_string};

use super::text_start::BYTE_ORDER_MARK;
use super::{Format, OutputEscaping};

const EMPTY_QUOTES: &[u8] = b"\"\"";
const NULL_MARK: &str = r"\N";

/// Whether a row of the output is to be written, and not deleted. Every row of a log is.
#[inline]
pub(crate) fn is_upsert(rows: &Rows, row: usize) -> bool {
    rows.upserts.as_ref().is_none_or(|upserts| upserts.value(row))
}

/// Encodes rows of fixed columns, one at a time.
pub(crate) struct RowWriter {
    /// The delimiter of CSV or TSV. It is None for JSON.
    delimiter: Option<u8>,
    /// The bytes before each column's value: a separator and, in JSON, the key.
    prefixes: Vec<Vec<u8>>,
    escaping: OutputEscaping,
    /// Whether a reader will have to find the delimiter from the text.
    is_file: bool,
}

impl RowWriter {
    /// A writer for columns with these `names`. Parquet has no form for a single row, so it is written as JSON.
    pub(crate) fn new(format: Format, names: &[&str]) -> Self {
        let delimiter = matches!(format, Format::Csv | Format::Tsv).then(|| format.delimiter());
        let prefixes = names.iter().enumerate().map(|(index, name)| {
            let mut prefix = Vec::new();
            if index > 0 {
                prefix.push(delimiter.unwrap_or(b','));
            }
            if delimiter.is_none() {
                write_json_string(name, &mut prefix);
                prefix.push(b':');
            }
            prefix
        });
        RowWriter { delimiter, prefixes: prefixes.collect(), escaping: OutputEscaping::default(), is_file: false }
    }

    /// Escapes the output for a spreadsheet or a terminal.
    pub(crate) fn with_escaping(self, escaping: OutputEscaping) -> Self {
        RowWriter { escaping, ..self }
    }

    /// Says that the rows will stand under a header, as messages do not.
    pub(crate) fn for_file(self) -> Self {
        RowWriter { is_file: true, ..self }
    }

    /// The line that comes before the rows, with its newline. JSON has none.
    pub(crate) fn header(&self, names: &[&str]) -> Vec<u8> {
        let mut out = Vec::new();
        if let Some(delimiter) = self.delimiter {
            // Without a byte order mark, Excel reads the file in the system's legacy encoding.
            if self.escaping.spreadsheet && !self.escaping.terminal {
                out.extend_from_slice(BYTE_ORDER_MARK);
            }
            for (prefix, name) in self.prefixes.iter().zip(names) {
                out.extend_from_slice(prefix);
                self.write_text(name, delimiter, &mut out);
            }
            out.push(b'\n');
        }
        out
    }

    /// Appends one row, with no line end.
    pub(crate) fn write(&self, cells: &[Cells], row: usize, out: &mut Vec<u8>) {
        let Some(delimiter) = self.delimiter else {
            let start = out.len();
            out.push(b'{');
            for (prefix, column) in self.prefixes.iter().zip(cells) {
                out.extend_from_slice(prefix);
                column.write_json(row, out);
            }
            self.escaping.escape_json_from(start, out);
            return out.push(b'}');
        };
        if let [only] = cells {
            return self.write_only_cell(only, row, delimiter, out);
        }
        let start = out.len();
        for (index, column) in cells.iter().enumerate() {
            if index > 0 {
                out.push(delimiter);
            }
            if !column.is_null(row) {
                self.write_value(column, row, delimiter, out);
            }
        }
        // Delimiters alone would be skipped as a blank row.
        if out.len() - start + 1 == cells.len() {
            out.splice(start..start, EMPTY_QUOTES.iter().copied());
        }
    }

    /// Writes a row of a single column. Its null cannot be an empty cell, since a blank line is not read as a row.
    #[inline]
    fn write_only_cell(&self, column: &Cells, row: usize, delimiter: u8, out: &mut Vec<u8>) {
        match &column.kind {
            // Here empty quotes are an empty string. A spreadsheet has no such thing, and would show the mark.
            Kind::Text(_) if column.is_null(row) && !self.escaping.spreadsheet => {
                out.extend_from_slice(NULL_MARK.as_bytes())
            }
            _ if column.is_null(row) => out.extend_from_slice(EMPTY_QUOTES),
            Kind::Text(texts) if texts.value(row) == NULL_MARK => write_quoted(NULL_MARK.as_bytes(), out),
            // With no comma in the file, a reader could take one of these for the delimiter.
            Kind::Text(texts) if self.is_file && delimiter == b',' && has_other_delimiter(texts.value(row)) => {
                write_quoted(self.escaping.escape_cell(texts.value(row)).as_bytes(), out)
            }
            _ => self.write_value(column, row, delimiter, out),
        }
    }

    #[inline(always)]
    fn write_value(&self, column: &Cells, row: usize, delimiter: u8, out: &mut Vec<u8>) {
        match &column.kind {
            Kind::Text(texts) => self.write_text(texts.value(row), delimiter, out),
            Kind::List(..) | Kind::Record(_) => self.write_text(&column.shown(row), delimiter, out),
            _ => column.write_text(row, out),
        }
    }

    #[inline]
    fn write_text(&self, text: &str, delimiter: u8, out: &mut Vec<u8>) {
        if self.escaping.spreadsheet || self.escaping.terminal {
            write_cell(self.escaping.escape_cell(text).as_bytes(), delimiter, out);
        } else {
            write_cell(text.as_bytes(), delimiter, out);
        }
    }
}

fn has_other_delimiter(text: &str) -> bool {
    memchr::memchr3(b';', b'\t', b'|', text.as_bytes()).is_some()
}

/// Writes a string, in quotes if it is empty, has white space at either end, or holds a character that is special in
/// CSV.
fn write_cell(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    let special = |byte: &u8| *byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r');
    if !text.is_empty() && text.trim_ascii().len() == text.len() && !text.iter().any(special) {
        return out.extend_from_slice(text);
    }
    write_quoted(text, out);
}

fn write_quoted(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for piece in text.split_inclusive(|byte| *byte == b'"') {
        out.extend_from_slice(piece);
        if piece.ends_with(b"\"") {
            out.push(b'"');
        }
    }
    out.push(b'"');
}
