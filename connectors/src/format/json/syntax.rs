//! JSON's grammar, as functions that take an offset in the text and return a later one. Whatever they skip has been
//! validated.
//!
//! In JSON Lines a newline is not white space, and no string may hold one, so a truncated row cannot run into the next.
//!
//! Two things that common writers produce are accepted, though the standard lacks or discourages them: `NaN` and the
//! infinities, and half a surrogate pair, which is left where a program cuts a UTF-16 string short.

use std::borrow::Cow;

use crate::format::simd::{BASELINE, Vectors, leading_digits, string_stop};

/// The deepest nesting that a skipped value may have. Each level takes one bit while it is skipped.
pub(crate) const MAX_NESTING: usize = 128;

/// Why a row of JSON cannot be read.
pub(crate) enum JsonError {
    /// The grammar calls for `wanted` at offset `at`.
    Syntax {
        at: usize,
        wanted: &'static str,
    },
    TooDeep,
    /// The JSON is valid, but a value does not suit its field. `column` is the field's dotted path.
    Value {
        column: String,
        problem: String,
    },
}

impl JsonError {
    /// Puts `name` in front of the path of a value that does not suit its field. An empty name adds nothing.
    #[cold]
    pub(super) fn within(mut self: Box<Self>, name: &str) -> Box<JsonError> {
        if let JsonError::Value { column, .. } = &mut *self {
            let dot = if column.is_empty() || name.is_empty() { "" } else { "." };
            *column = format!("{name}{dot}{column}");
        }
        self
    }
}

/// The result of a parsing step, by default the offset after what was read. The error is boxed so that the result fits
/// in registers.
pub(crate) type JsonResult<T = usize> = Result<T, Box<JsonError>>;

#[cold]
pub(crate) fn expected(wanted: &'static str, at: usize) -> Box<JsonError> {
    Box::new(JsonError::Syntax { at, wanted })
}

/// What comes next in an object or an array.
pub(crate) enum NextItem<T> {
    Item(T),
    /// The object or array has ended. This is the offset after its closing bracket.
    End(usize),
}

/// The offsets of a key's two quotes, and of its value.
#[derive(Clone, Copy)]
pub(crate) struct MemberOffsets {
    pub open: usize,
    pub close: usize,
    pub value: usize,
}

/// The end of a string that has been validated.
pub(crate) struct StringEnd {
    /// The offset of the closing quote.
    pub close: usize,
    pub has_escapes: bool,
}

/// A text to be parsed as JSON. The caller has checked that its bytes are UTF-8.
#[derive(Clone, Copy)]
pub(crate) struct JsonText<'a> {
    pub bytes: &'a [u8],
    /// Whether a newline is white space, and not the end of a row.
    spans_lines: bool,
}

impl<'a> JsonText<'a> {
    /// JSON Lines, in which a newline ends a row.
    pub(crate) fn lines(bytes: &'a [u8]) -> Self {
        JsonText { bytes, spans_lines: false }
    }

    /// One value, which may span lines.
    pub(crate) fn document(bytes: &'a [u8]) -> Self {
        JsonText { bytes, spans_lines: true }
    }

    /// The byte at `at`, or zero past the end.
    #[inline(always)]
    pub(crate) fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub(crate) fn skip_space(&self, mut at: usize) -> usize {
        loop {
            match self.byte(at) {
                0x21.. => return at,
                b' ' | b'\t' | b'\r' => at += 1,
                b'\n' if self.spans_lines => at += 1,
                _ => return at,
            }
        }
    }

    /// Validates the string whose opening quote is at `open`, and finds its end.
    #[inline(always)]
    pub(crate) fn scan_string(&self, open: usize) -> JsonResult<StringEnd> {
        self.scan_string_with(BASELINE, open)
    }

    #[inline(always)]
    fn scan_string_with(&self, vectors: impl Vectors, open: usize) -> JsonResult<StringEnd> {
        let mut at = open + 1;
        let mut has_escapes = false;
        loop {
            let stop = string_stop(vectors, self.bytes, at);
            at = match (self.byte(stop), self.byte(stop + 1)) {
                (b'"', _) => return Ok(StringEnd { close: stop, has_escapes }),
                (b'\\', b'"' | b'\\' | b'n') => stop + 2,
                (b'\\', _) => self.escape(stop).ok_or_else(|| expected("a valid escape", stop))?.1,
                _ => return Err(expected("a closing quote", stop)),
            };
            has_escapes = true;
        }
    }

    /// The character that the backslash at `at` stands for, and the offset after it.
    fn escape(&self, at: usize) -> Option<(char, usize)> {
        let unit = |at: usize| {
            let digits = self.bytes.get(at..at + 6)?.strip_prefix(b"\\u")?;
            digits.iter().try_fold(0u32, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
        };
        let simple = match self.byte(at + 1) {
            same @ (b'"' | b'\\' | b'/') => char::from(same),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => {
                let first = unit(at)?;
                if (0xD800..0xDC00).contains(&first)
                    && let Some(second @ 0xDC00..0xE000) = unit(at + 6)
                {
                    return Some((char::from_u32(0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00))?, at + 12));
                }
                return Some((char::from_u32(first).unwrap_or(char::REPLACEMENT_CHARACTER), at + 6));
            }
        };
        Some((simple, at + 2))
    }

    /// The content of a validated string, with its escapes resolved. `open` and `close` are the offsets of its quotes.
    pub(crate) fn unescaped(&self, open: usize, close: usize) -> Cow<'a, [u8]> {
        let bytes = self.bytes;
        let mut at = open + 1;
        if !bytes[at..close].contains(&b'\\') {
            return Cow::Borrowed(&bytes[at..close]);
        }
        let mut text = Vec::with_capacity(close - at);
        loop {
            let stop = string_stop(BASELINE, bytes, at);
            text.extend_from_slice(&bytes[at..stop]);
            let Some((character, after)) = (stop < close).then(|| self.escape(stop)).flatten() else {
                return Cow::Owned(text);
            };
            text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            at = after;
        }
    }

    /// Skips one or more digits.
    #[inline(always)]
    fn skip_digits(&self, start: usize) -> JsonResult {
        let mut at =
            start + self.bytes.get(start..).and_then(<[u8]>::first_chunk).map_or(0, |word| leading_digits(word).0);
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at > start { Ok(at) } else { Err(expected("a digit", at)) }
    }

    #[inline(always)]
    fn skip_number(&self, mut at: usize) -> JsonResult {
        at += usize::from(self.byte(at) == b'-');
        at = match self.byte(at) {
            b'0' => at + 1,
            _ => match self.skip_digits(at) {
                Ok(end) => end,
                Err(error) => return self.skip_non_finite(at).ok_or(error),
            },
        };
        if self.byte(at) == b'.' {
            at = self.skip_digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.skip_digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    /// Skips `NaN` or `Infinity`, which Python writes for such floats. Returns None if neither is at `at`.
    #[cold]
    pub(crate) fn skip_non_finite(&self, at: usize) -> Option<usize> {
        let word = ["NaN", "Infinity"].into_iter().find(|word| self.bytes[at..].starts_with(word.as_bytes()))?;
        Some(at + word.len())
    }

    /// Finds the start of an array's next element. `at` is the opening bracket for the `first` element, and otherwise
    /// the end of the previous one.
    #[inline(always)]
    pub(crate) fn next_element(&self, at: usize, first: bool) -> JsonResult<NextItem<usize>> {
        self.next_item(at, first, b']', "`,` or `]`")
    }

    /// Reads the key of an object's next member. `at` is the opening brace for the `first` member, and otherwise the
    /// end of the previous one.
    #[inline(always)]
    pub(crate) fn next_member(&self, at: usize, first: bool) -> JsonResult<NextItem<MemberOffsets>> {
        match self.next_item(at, first, b'}', "`,` or `}`")? {
            NextItem::End(end) => Ok(NextItem::End(end)),
            NextItem::Item(open) => self.member_at(BASELINE, open).map(NextItem::Item),
        }
    }

    /// Reads the key of the member that starts at `open`.
    #[inline(always)]
    fn member_at(&self, vectors: impl Vectors, open: usize) -> JsonResult<MemberOffsets> {
        if self.byte(open) != b'"' {
            return Err(expected("a key in quotes", open));
        }
        let close = self.scan_string_with(vectors, open)?.close;
        let colon = self.skip_space(close + 1);
        if self.byte(colon) != b':' {
            return Err(expected("`:`", colon));
        }
        Ok(MemberOffsets { open, close, value: self.skip_space(colon + 1) })
    }

    /// Skips the opening bracket or the comma before an element or a member, or else the closing bracket, `closer`.
    #[inline(always)]
    fn next_item(&self, at: usize, first: bool, closer: u8, wanted: &'static str) -> JsonResult<NextItem<usize>> {
        let at = self.skip_space(at + usize::from(first));
        match self.byte(at) {
            byte if byte == closer => Ok(NextItem::End(at + 1)),
            _ if first => Ok(NextItem::Item(at)),
            b',' => Ok(NextItem::Item(self.skip_space(at + 1))),
            _ => Err(expected(wanted, at)),
        }
    }

    /// Validates the value at `at`, and returns the offset after it.
    #[inline(always)]
    pub(crate) fn skip_value(&self, at: usize) -> JsonResult {
        match self.byte(at) {
            b'"' => Ok(self.scan_string(at)?.close + 1),
            b'-' | b'0'..=b'9' => self.skip_number(at),
            _ => self.skip_other_value(at),
        }
    }

    #[inline(never)]
    fn skip_other_value(&self, at: usize) -> JsonResult {
        self.skip_value_with(BASELINE, at)
    }

    /// Does what [`JsonText::skip_value`] does, in one loop however deep the value is.
    #[inline(always)]
    pub(crate) fn skip_value_with(&self, vectors: impl Vectors, mut at: usize) -> JsonResult {
        // A bit for each object or array that is open, which is set for an object. The lowest is the innermost.
        let mut open_objects = 0u128;
        let mut depth = 0;
        loop {
            let mut is_first = false;
            at = match self.byte(at) {
                b'"' => self.scan_string_with(vectors, at)?.close + 1,
                b'-' | b'0'..=b'9' => self.skip_number(at)?,
                b'{' | b'[' if depth == MAX_NESTING => return Err(Box::new(JsonError::TooDeep)),
                opener @ (b'{' | b'[') => {
                    open_objects = open_objects << 1 | u128::from(opener == b'{');
                    depth += 1;
                    is_first = true;
                    at
                }
                _ => match self.bytes[at..] {
                    [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => at + 4,
                    [b'f', b'a', b'l', b's', b'e', ..] => at + 5,
                    _ => self.skip_non_finite(at).ok_or_else(|| expected("a value", at))?,
                },
            };

            // This goes on to the next value, past any closing brackets.
            at = loop {
                if depth == 0 {
                    return Ok(at);
                }
                at = if open_objects & 1 == 1 {
                    match self.next_item(at, is_first, b'}', "`,` or `}`")? {
                        NextItem::Item(open) => break self.member_at(vectors, open)?.value,
                        NextItem::End(end) => end,
                    }
                } else {
                    match self.next_element(at, is_first)? {
                        NextItem::Item(value) => break value,
                        NextItem::End(end) => end,
                    }
                };
                open_objects >>= 1;
                depth -= 1;
                is_first = false;
            };
        }
    }
}
