//! Finds a rejected row again. Until one is asked for, this costs nothing.

use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use bytes::Bytes;
use weir_exec::column::Cells;
use weir_exec::{Inheritance, Provenance};

use super::piece::Span;
use crate::format::{Format, RowWriter, TextDecoder};

/// A row's locator is its offset in the span.
pub struct TextOrigin {
    name: Arc<str>,
    lines_before: u64,
    decoder: Arc<TextDecoder>,
    span: Span,
    inheritances: Vec<Inheritance>,
    /// The text and its newlines; None if the file can no longer be read.
    index: OnceLock<Option<(Bytes, Vec<u32>)>>,
}

impl TextOrigin {
    pub fn new(
        name: Arc<str>,
        lines_before: u64,
        decoder: Arc<TextDecoder>,
        span: Span,
        inheritances: Vec<Inheritance>,
    ) -> TextOrigin {
        TextOrigin { name, lines_before, decoder, span, inheritances, index: OnceLock::new() }
    }

    fn build_index(&self) -> Option<(Bytes, Vec<u32>)> {
        let text = match &self.span {
            Span::Held(bytes) => bytes.clone(),
            Span::InFile(..) => self.span.with_bytes(Bytes::copy_from_slice).ok()?,
        };
        let newlines = memchr::memchr_iter(b'\n', &text).map(|at| at as u32).collect();
        Some((text, newlines))
    }
}

impl Provenance for TextOrigin {
    fn describe(&self, locator: u32) -> (String, String) {
        let Some((text, newlines)) = self.index.get_or_init(|| self.build_index()) else {
            return (format!("{}, after line {}", self.name, self.lines_before), String::new());
        };
        let line = self.lines_before + newlines.partition_point(|newline| *newline < locator) as u64 + 1;
        (format!("{}:{line}", self.name), self.decoder.first_row(&text[locator as usize..]))
    }

    fn inheritances(&self) -> &[Inheritance] {
        &self.inheritances
    }
}

/// The raw text of a row that never was text.
pub fn row_as_json(names: &[&str], columns: &[ArrayRef], row: usize) -> String {
    let mut json = Vec::new();
    RowWriter::new(Format::Json, names).write(&Cells::all(columns), row, &mut json);
    String::from_utf8_lossy(&json).into_owned()
}
