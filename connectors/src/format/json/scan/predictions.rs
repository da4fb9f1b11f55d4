//! The fastest step of a scan, across a member that starts as the same member of most other rows does.

use std::ops::Range;

use super::cursors::{Cursor, Cursors};
use super::tokens::{Form, SKIPPED, Token, TokenColumn};
use super::values::{plain_number_end, plain_string_end, starts_number};
use crate::format::simd::{BLOCK_BYTES, Block, Vectors};

/// The bytes that most rows have between two values, such as `,"key":`.
#[derive(Clone, Copy)]
pub(super) struct Prediction {
    /// The bytes, and then the first of the value that followed them.
    block: Block,
    length: usize,
    column: u16,
}

/// Where a prediction takes the rows.
pub(super) struct Outcomes<'a> {
    /// The rows that are past the member's value.
    pub finished: &'a mut Cursors,
    /// The rows that stand at the member's value, which is neither a plain string nor a plain number.
    pub others: &'a mut Cursors,
    /// The rows that have not moved, since they differ from the prediction.
    pub missed: &'a mut Cursors,
}

impl Prediction {
    /// Returns `None` if the bytes of `range` and the one after them do not fit a block.
    pub(super) fn new(text: &[u8], range: Range<usize>, column: u16) -> Option<Prediction> {
        let mut block = [0; BLOCK_BYTES];
        block.get_mut(..=range.len())?.copy_from_slice(text.get(range.start..=range.end)?);
        Some(Prediction { block, length: range.len(), column })
    }

    /// Moves each of `rows` that has these bytes, and then the same kind of value.
    #[inline(always)]
    pub(super) fn follow(
        self,
        vectors: impl Vectors,
        text: &[u8],
        rows: &[Cursor],
        columns: &mut [TokenColumn],
        outcomes: Outcomes,
    ) {
        let tokens = (self.column != SKIPPED).then(|| &mut columns[usize::from(self.column)]);
        // Each arm becomes a loop of its own, which has no decision left that is the same for all rows.
        match (self.block[self.length], tokens) {
            (b'"', None) => self.follow_as(Form::Text, None, vectors, text, rows, outcomes),
            (b'"', Some(tokens)) => self.follow_as(Form::Text, Some(tokens), vectors, text, rows, outcomes),
            (first, tokens) if starts_number(first) => {
                self.follow_as(Form::Number, tokens, vectors, text, rows, outcomes)
            }
            _ => self.follow_as(Form::Other, None, vectors, text, rows, outcomes),
        }
    }

    #[inline(always)]
    fn follow_as(
        self,
        form: Form,
        mut tokens: Option<&mut TokenColumn>,
        vectors: impl Vectors,
        text: &[u8],
        rows: &[Cursor],
        Outcomes { finished, others, missed }: Outcomes,
    ) {
        // Numbers start with many different bytes, so that one is compared only for the other forms.
        let length = self.length % BLOCK_BYTES;
        let ignored = u32::MAX << length << u32::from(!matches!(form, Form::Number));
        let mut finished = finished.appender();
        for cursor in rows {
            let value = cursor.offset() + length;
            let block = text.get(cursor.offset()..cursor.offset() + BLOCK_BYTES).and_then(<[u8]>::first_chunk);
            if block.is_none_or(|block| vectors.equal(block, &self.block) | ignored != u32::MAX) {
                missed.push(*cursor);
                continue;
            }
            let end = match form {
                Form::Text => plain_string_end(vectors, text, value),
                Form::Number => plain_number_end(vectors, text, value),
                _ => None,
            };
            match (end, tokens.as_mut().map(|tokens| &mut tokens[cursor.row()])) {
                (Some(end), None) => finished.push(cursor.moved_to(end)),
                (Some(end), Some(token)) if token.is(Form::Missing) => {
                    *token = Token::new(value..end, form);
                    finished.push(cursor.moved_to(end));
                }
                // A further space may stand where the number was expected.
                _ if matches!(form, Form::Number) => missed.push(*cursor),
                _ => others.push(cursor.moved_to(value).in_column(self.column)),
            }
        }
    }
}
