//! The rows that a decoder has read so far. A row is pushed field by field, then accepted or taken back.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use weir_exec::column::Builder;
use weir_exec::put_range;
use weir_planner::Type;

use super::Schema;

pub const NOT_UTF8: &str = "the message is not UTF-8";

/// The error says why a message, or its schema, cannot be read.
pub type Outcome<T> = std::result::Result<T, String>;

pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    /// One for each row, rising.
    pub locators: Vec<u32>,
    /// The locator of each row that could not be read, rising, and why.
    pub malformed: Vec<(u32, String)>,
}

pub struct Batch {
    /// One for each field; those of unused fields stay empty.
    pub builders: Vec<Builder>,
    locators: Vec<u32>,
    malformed: Vec<(u32, String)>,
}

impl Batch {
    pub fn new(schema: &Schema, rows: usize) -> Batch {
        let fields = schema.fields.iter().zip(&schema.used);
        let builders = fields.map(|(field, used)| match used {
            true => Builder::new(&field.ty, rows),
            false => Builder::new(&Type::Null, 0),
        });
        Batch { builders: builders.collect(), locators: Vec::with_capacity(rows), malformed: Vec::new() }
    }

    /// With room for about as many rows as `text` has lines.
    pub fn for_lines(schema: &Schema, text: &[u8]) -> Batch {
        let sample = &text[..text.len().min(16 << 10)];
        let lines = memchr::memchr_iter(b'\n', sample).count() * text.len() / sample.len().max(1);
        // Blank lines must not reserve more than real rows of this schema could fill.
        let most = text.len() / schema.fields.len().max(2);
        Batch::new(schema, (lines + lines / 16).min(most) + 1)
    }

    #[inline]
    pub fn accept(&mut self, locator: usize) {
        self.locators.push(locator as u32);
    }

    #[cold]
    pub fn reject(&mut self, locator: usize, message: String) {
        let rows = self.locators.len();
        self.builders.iter_mut().for_each(|builder| builder.truncate(rows));
        self.malformed.push((locator as u32, message));
    }

    pub fn finish(self, schema: &Schema) -> Decoded {
        let unused: ArrayRef = Arc::new(NullArray::new(self.locators.len()));
        let builders = self.builders.into_iter().zip(&schema.used);
        let columns = builders.map(|(builder, used)| if *used { builder.finish() } else { unused.clone() }).collect();
        Decoded { columns, locators: self.locators, malformed: self.malformed }
    }
}

#[inline]
pub fn is_utf8(bytes: &[u8]) -> bool {
    simdutf8::basic::from_utf8(bytes).is_ok()
}

/// Pushes `bytes[range]`.
#[inline(always)]
pub fn push_text(builder: &mut Builder, bytes: &[u8], range: Range<usize>) {
    builder.push_written(|out| put_range(bytes, range, out));
}
