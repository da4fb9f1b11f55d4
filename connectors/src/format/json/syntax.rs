//! JSON's grammar, as steps from one offset to the next. Whatever is stepped over has been validated.
//!
//! In JSON Lines a newline is no space and may stand in no string, so a cut-off row cannot run into the next.
//!
//! Two things are read that common writers give, though the standard lacks or frowns on them: `NaN` and the infinities,
//! and half a surrogate pair, which is left where a program cuts a UTF-16 string short.

use std::borrow::Cow;

use weir_values::POWERS_OF_TEN;

use crate::format::scan::{leading_digits, string_stop};

pub const MOST_NESTING: usize = 128;

pub enum Fault {
    Syntax { at: usize, wanted: &'static str },
    TooDeep,
    Value { column: String, problem: String },
}

/// The fault is boxed so that a step's result fits in registers.
pub type Step<T = usize> = Result<T, Box<Fault>>;

#[cold]
pub fn expected(wanted: &'static str, at: usize) -> Box<Fault> {
    Box::new(Fault::Syntax { at, wanted })
}

/// What comes next in an object or an array.
pub enum Next<T> {
    Item(T),
    /// With the offset after the closing bracket.
    End(usize),
}

/// The offsets of a key's two quotes, and of its value.
pub struct Member {
    pub open: usize,
    pub close: usize,
    pub value: usize,
}

/// Its bytes are UTF-8.
#[derive(Clone, Copy)]
pub struct Json<'a> {
    pub bytes: &'a [u8],
    spans_lines: bool,
}

impl<'a> Json<'a> {
    pub fn lines(bytes: &'a [u8]) -> Self {
        Json { bytes, spans_lines: false }
    }

    pub fn document(bytes: &'a [u8]) -> Self {
        Json { bytes, spans_lines: true }
    }

    /// Zero past the end.
    #[inline(always)]
    pub fn byte(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    #[inline(always)]
    pub fn space(&self, mut at: usize) -> usize {
        loop {
            match self.byte(at) {
                0x21.. => return at,
                b' ' | b'\t' | b'\r' => at += 1,
                b'\n' if self.spans_lines => at += 1,
                _ => return at,
            }
        }
    }

    /// The closing quote of the string that opens at `open`, and whether it holds escapes.
    #[inline(always)]
    pub fn string(&self, open: usize) -> Step<(usize, bool)> {
        let stop = string_stop(self.bytes, open + 1);
        if self.byte(stop) == b'"' { Ok((stop, false)) } else { Ok((self.rest_of_string(stop)?, true)) }
    }

    fn rest_of_string(&self, mut stop: usize) -> Step {
        loop {
            match self.byte(stop) {
                b'"' => return Ok(stop),
                b'\\' => {
                    stop = string_stop(self.bytes, self.escape(stop).ok_or_else(|| expected("a valid escape", stop))?.1)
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

    /// The text between the quotes of a string that has been stepped over.
    pub fn unescaped(&self, open: usize, close: usize) -> Cow<'a, [u8]> {
        let (bytes, mut at) = (self.bytes, open + 1);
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

    #[inline(always)]
    fn digits(&self, start: usize) -> Step {
        let mut at =
            start + self.bytes.get(start..).and_then(<[u8]>::first_chunk).map_or(0, |word| leading_digits(word).0);
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at > start { Ok(at) } else { Err(expected("a digit", at)) }
    }

    #[inline(always)]
    fn number(&self, mut at: usize) -> Step {
        at += usize::from(self.byte(at) == b'-');
        at = match self.byte(at) {
            b'0' => at + 1,
            _ => match self.digits(at) {
                Ok(end) => end,
                Err(fault) => return self.non_finite(at).ok_or(fault),
            },
        };
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    /// Steps over `NaN` or `Infinity`, which Python writes for such floats.
    #[cold]
    pub fn non_finite(&self, at: usize) -> Option<usize> {
        let word = ["NaN", "Infinity"].into_iter().find(|word| self.bytes[at..].starts_with(word.as_bytes()))?;
        Some(at + word.len())
    }

    /// Steps over an everyday number and gives it times 10^`scale`, in one pass. None leaves it to the general way.
    #[inline(always)]
    pub fn short_number(&self, at: usize, scale: u8) -> Option<(i64, usize)> {
        const MOST_BYTES: usize = 18;
        let window = self.bytes.get(at..)?.first_chunk::<20>()?;
        let digits = |mut end: usize, mut value: i64| {
            while end < MOST_BYTES && window[end].is_ascii_digit() {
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
        if end == point + 1 || end >= MOST_BYTES || matches!(window[end], b'e' | b'E') {
            return None;
        }
        let power = POWERS_OF_TEN[usize::from(scale).checked_sub(end.saturating_sub(point + 1))?];
        let unscaled = value.checked_mul(i64::try_from(power).ok()?)?;
        Some((if first == 1 { -unscaled } else { unscaled }, at + end))
    }

    /// `at` is the opening bracket for the `first` element, and else the end of the one before.
    pub fn element(&self, at: usize, first: bool) -> Step<Next<usize>> {
        self.item(at, first, b']', "`,` or `]`")
    }

    /// `at` is the opening brace for the `first` member, and else the end of the one before.
    #[inline(always)]
    pub fn member(&self, at: usize, first: bool) -> Step<Next<Member>> {
        let open = match self.item(at, first, b'}', "`,` or `}`")? {
            Next::End(end) => return Ok(Next::End(end)),
            Next::Item(open) if self.byte(open) == b'"' => open,
            Next::Item(other) => return Err(expected("a key in quotes", other)),
        };
        let (close, _) = self.string(open)?;
        let colon = self.space(close + 1);
        if self.byte(colon) != b':' {
            return Err(expected("`:`", colon));
        }
        Ok(Next::Item(Member { open, close, value: self.space(colon + 1) }))
    }

    #[inline(always)]
    fn item(&self, at: usize, first: bool, closer: u8, wanted: &'static str) -> Step<Next<usize>> {
        let at = self.space(at + usize::from(first));
        match self.byte(at) {
            byte if byte == closer => Ok(Next::End(at + 1)),
            _ if first => Ok(Next::Item(at)),
            b',' => Ok(Next::Item(self.space(at + 1))),
            _ => Err(expected(wanted, at)),
        }
    }

    /// Steps over the value at `at`.
    #[inline(always)]
    pub fn skip(&self, at: usize) -> Step {
        match self.byte(at) {
            b'"' => Ok(self.string(at)?.0 + 1),
            b'-' | b'0'..=b'9' => self.number(at),
            _ => self.skip_any(at, 0),
        }
    }

    fn skip_any(&self, start: usize, depth: usize) -> Step {
        let mut at = start;
        match self.bytes[at..] {
            [b'"', ..] => Ok(self.string(at)?.0 + 1),
            [b'-' | b'0'..=b'9', ..] => self.number(at),
            [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Ok(at + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => Ok(at + 5),
            [b'{' | b'[', ..] if depth == MOST_NESTING => Err(Box::new(Fault::TooDeep)),
            [b'{', ..] => loop {
                match self.member(at, at == start)? {
                    Next::Item(member) => at = self.skip_any(member.value, depth + 1)?,
                    Next::End(end) => return Ok(end),
                }
            },
            [b'[', ..] => loop {
                match self.element(at, at == start)? {
                    Next::Item(value) => at = self.skip_any(value, depth + 1)?,
                    Next::End(end) => return Ok(end),
                }
            },
            _ => self.non_finite(at).ok_or_else(|| expected("a value", at)),
        }
    }
}
