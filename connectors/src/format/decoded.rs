//! Collects the rows that a decoder reads.
//!
//! A row is pushed field by field, and then accepted or rejected. Rejecting it removes whatever was pushed for it, so
//! between rows all used columns have the same length.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use weir_exec::column::Builder;
use weir_exec::put_range;
use weir_planner::Type;

use super::SourceSchema;

pub(crate) const NOT_UTF8: &str = "the message is not UTF-8";

/// The result of reading a message or its schema. The error says why it cannot be read.
pub(crate) type DecodeResult<T> = std::result::Result<T, String>;

/// A row that could not be read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MalformedRow {
    /// Where the row came from, as in [`DecodedRows`].
    pub locator: u32,
    pub reason: String,
}

impl MalformedRow {
    /// Converts `rows` to the pairs of locator and reason that the engine's `Slice` takes.
    pub(crate) fn into_pairs(rows: Vec<MalformedRow>) -> Vec<(u32, String)> {
        rows.into_iter().map(|row| (row.locator, row.reason)).collect()
    }
}

/// The rows that a decoder has read, and those that it rejected.
///
/// A locator says where a row came from: it is a byte offset for lines of text, and an index for messages.
pub(crate) struct DecodedRows {
    /// One column for each field. That of an unused field has the null type.
    pub columns: Vec<ArrayRef>,
    /// The locator of each row, in ascending order.
    pub locators: Vec<u32>,
    /// The rows that could not be read, in ascending order of their locators.
    pub malformed: Vec<MalformedRow>,
}

/// Builds a [`DecodedRows`] row by row.
pub(crate) struct RowsBuilder {
    /// One builder for each field. Those of unused fields stay empty.
    pub builders: Vec<Builder>,
    locators: Vec<u32>,
    malformed: Vec<MalformedRow>,
}

impl RowsBuilder {
    /// Reserves room for `rows` rows.
    pub(crate) fn new(schema: &SourceSchema, rows: usize) -> RowsBuilder {
        let fields = schema.fields.iter().zip(&schema.used);
        let builders = fields
            .map(|(field, used)| if *used { Builder::new(&field.ty, rows) } else { Builder::new(&Type::Null, 0) });
        RowsBuilder { builders: builders.collect(), locators: Vec::with_capacity(rows), malformed: Vec::new() }
    }

    /// Reserves room for about as many rows as `text` has lines, going by its first 16 KiB.
    pub(crate) fn for_lines(schema: &SourceSchema, text: &[u8]) -> RowsBuilder {
        let sample = &text[..text.len().min(16 << 10)];
        let lines = memchr::memchr_iter(b'\n', sample).count() * text.len() / sample.len().max(1);
        // Blank lines must not reserve more than real rows of this schema could fill.
        let max_rows = text.len() / schema.fields.len().max(2);
        RowsBuilder::new(schema, (lines + lines / 16).min(max_rows) + 1)
    }

    /// Completes the current row, which has a value in the builder of every used field.
    #[inline]
    pub(crate) fn accept(&mut self, locator: usize) {
        self.locators.push(locator as u32);
    }

    /// Completes a row for each of `locators`, and removes whatever has been pushed for later rows.
    pub(crate) fn accept_only(&mut self, locators: impl Iterator<Item = usize>) {
        self.locators.extend(locators.map(|locator| locator as u32));
        self.remove_unaccepted();
    }

    fn remove_unaccepted(&mut self) {
        let rows = self.locators.len();
        for builder in &mut self.builders {
            builder.truncate(rows);
        }
    }

    /// Removes the values of the current row, and records why it is malformed.
    #[cold]
    pub(crate) fn reject(&mut self, locator: usize, message: String) {
        self.remove_unaccepted();
        self.malformed.push(MalformedRow { locator: locator as u32, reason: message });
    }

    pub(crate) fn finish(self, schema: &SourceSchema) -> DecodedRows {
        let unused: ArrayRef = Arc::new(NullArray::new(self.locators.len()));
        let builders = self.builders.into_iter().zip(&schema.used);
        let columns = builders.map(|(builder, used)| if *used { builder.finish() } else { unused.clone() }).collect();
        DecodedRows { columns, locators: self.locators, malformed: self.malformed }
    }
}

#[inline]
pub(crate) fn is_utf8(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Pushes `bytes[range]` to a string column.
#[inline(always)]
pub(crate) fn push_text(builder: &mut Builder, bytes: &[u8], range: Range<usize>) {
    builder.push_written(|out| put_range(bytes, range, out));
}
