//! JSON's grammar, as functions that take an offset in the text and return a later one. Whatever they skip has been
//! validated.
//!
//! In JSON Lines a newline is not white space, and no string may hold one, so a truncated row cannot run into the next.
//!
//! Two things that common writers produce are accepted, though the standard lacks or discourages them: `NaN` and the
//! infinities, and half a surrogate pair, which is left where a program cuts a UTF-16 string short.

use std::borrow::Cow;

use weir_values::POWERS_OF_TEN;

use crate::format::simd::{leading_digits, string_stop};

/// The deepest nesting that a skipped value may have. It bounds the recursion.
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

/// A number that [`JsonText::short_number`] has parsed.
pub(crate) struct ScaledNumber {
    /// The number times 10 to the power of the requested scale.
    pub unscaled: i64,
    /// The offset after the number.
    pub end: usize,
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
        let stop = string_stop(self.bytes, open + 1);
        if self.byte(stop) == b'"' {
            Ok(StringEnd { close: stop, has_escapes: false })
        } else {
            Ok(StringEnd { close: self.rest_of_string(stop)?, has_escapes: true })
        }
    }

    /// Goes on from a string's first backslash or control character, and returns the offset of its closing quote.
    fn rest_of_string(&self, mut stop: usize) -> JsonResult {
        loop {
            match self.byte(stop) {
                b'"' => return Ok(stop),
                b'\\' => {
                    let (_, after) = self.escape(stop).ok_or_else(|| expected("a valid escape", stop))?;
                    stop = string_stop(self.bytes, after);
                }
                _ => return Err(expected("a closing quote", stop)),
            }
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
            let stop = string_stop(bytes, at);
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

    /// The fast path for numbers: it validates and parses in one pass.
    ///
    /// Returns None, which leaves the number to the general path, if it is invalid, is long, has an exponent or more
    /// than `scale` decimal places, overflows once scaled, or starts within 20 bytes of the end of the text.
    #[inline(always)]
    pub(crate) fn short_number(&self, at: usize, scale: u8) -> Option<ScaledNumber> {
        const MAX_BYTES: usize = 18;
        let window = self.bytes.get(at..)?.first_chunk::<20>()?;
        let digits = |mut end: usize, mut value: i64| {
            while end < MAX_BYTES && window[end].is_ascii_digit() {
                value = value * 10 + i64::from(window[end] - b'0');
                end += 1;
            }
            (end, value)
        };
        let first = usize::from(window[0] == b'-');
        let (count, leading) = leading_digits(window[first..].first_chunk()?);
        let (point, whole) = digits(first + count, leading as i64);
        if point == first || (window[first] == b'0' && point > first + 1) {
            return None;
        }
        let (end, value) = if window[point] == b'.' { digits(point + 1, whole) } else { (point, whole) };
        if end == point + 1 || end >= MAX_BYTES || matches!(window[end], b'e' | b'E') {
            return None;
        }
        let power = POWERS_OF_TEN[usize::from(scale).checked_sub(end.saturating_sub(point + 1))?];
        let unscaled = value.checked_mul(i64::try_from(power).ok()?)?;
        Some(ScaledNumber { unscaled: if first == 1 { -unscaled } else { unscaled }, end: at + end })
    }

    /// Finds the start of an array's next element. `at` is the opening bracket for the `first` element, and otherwise
    /// the end of the previous one.
    pub(crate) fn next_element(&self, at: usize, first: bool) -> JsonResult<NextItem<usize>> {
        self.next_item(at, first, b']', "`,` or `]`")
    }

    /// Reads the key of an object's next member. `at` is the opening brace for the `first` member, and otherwise the
    /// end of the previous one.
    #[inline(always)]
    pub(crate) fn next_member(&self, at: usize, first: bool) -> JsonResult<NextItem<MemberOffsets>> {
        let open = match self.next_item(at, first, b'}', "`,` or `}`")? {
            NextItem::End(end) => return Ok(NextItem::End(end)),
            NextItem::Item(open) if self.byte(open) == b'"' => open,
            NextItem::Item(other) => return Err(expected("a key in quotes", other)),
        };
        let close = self.scan_string(open)?.close;
        let colon = self.skip_space(close + 1);
        if self.byte(colon) != b':' {
            return Err(expected("`:`", colon));
        }
        Ok(NextItem::Item(MemberOffsets { open, close, value: self.skip_space(colon + 1) }))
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
            _ => self.skip_nested_value(at, 0),
        }
    }

    /// Like `skip_value`, for a value inside `depth` objects and arrays. It is recursive, so it is kept apart from the
    /// inlined cases.
    fn skip_nested_value(&self, start: usize, depth: usize) -> JsonResult {
        let mut at = start;
        match self.bytes[at..] {
            [b'"', ..] => Ok(self.scan_string(at)?.close + 1),
            [b'-' | b'0'..=b'9', ..] => self.skip_number(at),
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Ok(at + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => Ok(at + 5),
            [b'{' | b'[', ..] if depth == MAX_NESTING => Err(Box::new(JsonError::TooDeep)),
            [b'{', ..] => loop {
                match self.next_member(at, at == start)? {
                    NextItem::Item(member) => at = self.skip_nested_value(member.value, depth + 1)?,
                    NextItem::End(end) => return Ok(end),
                }
            },
            [b'[', ..] => loop {
                match self.next_element(at, at == start)? {
                    NextItem::Item(value) => at = self.skip_nested_value(value, depth + 1)?,
                    NextItem::End(end) => return Ok(end),
                }
            },
            _ => self.skip_non_finite(at).ok_or_else(|| expected("a value", at)),
        }
    }
}
