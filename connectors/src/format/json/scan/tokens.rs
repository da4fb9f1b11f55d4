//! Where the values of a group's rows lie in the text.

use std::ops::Range;

use super::MAX_GROUP_ROWS;
use super::cursors::Cursor;

/// The column of every member that no used field names. Its tokens are never read.
pub(super) const SKIPPED: u16 = 0;
/// A token has this many bits for its end, which limits the length of a text.
const END_BITS: u32 = 29;
pub(crate) const MAX_TEXT_BYTES: usize = (1 << END_BITS) - 1;

/// How a value is written.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    /// The object has no such member.
    Missing = 0,
    Null,
    /// A string without escapes.
    Text,
    /// A number without an exponent.
    Number,
    Other,
}

/// One value, whose syntax has been validated: its start, its end and its [`Form`], in one word.
#[derive(Clone, Copy, Default)]
pub(crate) struct Token(u64);

impl Token {
    #[inline(always)]
    pub(super) fn new(range: Range<usize>, form: Form) -> Token {
        Token(range.start as u64 | (range.end as u64) << 32 | (form as u64) << (32 + END_BITS))
    }

    #[inline(always)]
    pub(crate) fn is(self, form: Form) -> bool {
        match form {
            Form::Missing => self.0 == 0,
            _ => self.0 >> (32 + END_BITS) == form as u64,
        }
    }

    /// The value's bytes, with the quotes of a string.
    #[inline(always)]
    pub(crate) fn range(self) -> Range<usize> {
        self.0 as u32 as usize..(self.0 >> 32) as usize & MAX_TEXT_BYTES
    }

    /// The bytes between a string's quotes.
    #[inline(always)]
    pub(crate) fn content(self) -> Range<usize> {
        self.range().start + 1..self.range().end - 1
    }
}

/// One column's token for each row of a group.
pub(super) type TokenColumn = [Token; MAX_GROUP_ROWS];

/// A token for each column of each row of a group.
pub(super) struct Tokens {
    pub columns: Vec<TokenColumn>,
}

impl Tokens {
    pub(super) fn new(columns: usize) -> Tokens {
        Tokens { columns: vec![[Token::default(); MAX_GROUP_ROWS]; columns] }
    }

    /// Makes the tokens of this many rows [`Form::Missing`].
    pub(super) fn reset(&mut self, rows: usize) {
        for column in &mut self.columns[1..] {
            column[..rows].fill(Token::default());
        }
    }
}

/// Records the value from `cursor` to `end`. Returns false if the row has named that field before, since only the reader
/// of single rows knows which of the two counts.
#[inline(always)]
pub(super) fn record(columns: &mut [TokenColumn], cursor: Cursor, end: usize, form: Form) -> bool {
    let token = &mut columns[usize::from(cursor.column())][cursor.row()];
    let earlier = std::mem::replace(token, Token::new(cursor.offset()..end, form));
    earlier.is(Form::Missing) | (cursor.column() == SKIPPED)
}
