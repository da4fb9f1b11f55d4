//! Finds a rejected row in its input again, to give its line number and its text.
//!
//! Lines are indexed only when a reject is first described, so input without rejects pays nothing.

use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use bytes::Bytes;
use weir_exec::column::Cells;
use weir_exec::{Inheritance, Provenance};

use super::segment::SegmentData;
use crate::format::{Format, RowWriter, TextDecoder};

/// The provenance of the rows of one segment. A row's locator is its byte offset in the segment.
pub(crate) struct TextProvenance {
    name: Arc<str>,
    /// How many lines of the input stand before the segment.
    lines_before: u64,
    decoder: Arc<TextDecoder>,
    data: SegmentData,
    /// The change events that only the table can complete.
    inheritances: Vec<Inheritance>,
    /// This is built at the first reject. It holds `None` if the file can no longer be read.
    index: OnceLock<Option<LineIndex>>,
}

/// A segment's text, with the offset of each newline in it.
struct LineIndex {
    text: Bytes,
    newlines: Vec<u32>,
}

impl TextProvenance {
    pub(crate) fn new(
        name: Arc<str>,
        lines_before: u64,
        decoder: Arc<TextDecoder>,
        data: SegmentData,
        inheritances: Vec<Inheritance>,
    ) -> TextProvenance {
        TextProvenance { name, lines_before, decoder, data, inheritances, index: OnceLock::new() }
    }

    fn build_index(&self) -> Option<LineIndex> {
        let text = match &self.data {
            SegmentData::InMemory(bytes) => bytes.clone(),
            SegmentData::InFile { .. } => self.data.with_bytes(Bytes::copy_from_slice).ok()?,
        };
        let newlines = memchr::memchr_iter(b'\n', &text).map(|at| at as u32).collect();
        Some(LineIndex { text, newlines })
    }
}

impl Provenance for TextProvenance {
    fn describe(&self, locator: u32) -> (String, String) {
        let Some(LineIndex { text, newlines }) = self.index.get_or_init(|| self.build_index()) else {
            return (format!("{}, after line {}", self.name, self.lines_before), String::new());
        };
        let line = self.lines_before + newlines.partition_point(|newline| *newline < locator) as u64 + 1;
        (format!("{}:{line}", self.name), self.decoder.first_row(&text[locator as usize..]))
    }

    fn inheritances(&self) -> &[Inheritance] {
        &self.inheritances
    }
}

/// Renders a row as JSON. That stands in for the raw text of a reject whose input was not text.
pub(crate) fn row_as_json(names: &[&str], columns: &[ArrayRef], row: usize) -> String {
    let mut json = Vec::new();
    RowWriter::new(Format::Json, names).write(&Cells::all(columns), row, &mut json);
    String::from_utf8_lossy(&json).into_owned()
}
