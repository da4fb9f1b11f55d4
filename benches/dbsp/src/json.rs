//! Reads typed fields from a flat JSON object, on demand and without copying.
//!
//! A lookup scans on from the field that was last read, and starts over if it reaches the end. Asking for fields in
//! the file's order thus takes one pass, which stops at the last field that a job needs. The rest is not validated.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use chrono::NaiveDate;
use memchr::memchr2;

pub struct Object<'a> {
    /// The text after the opening brace.
    fields: &'a str,
    /// The offset in `fields` of the next field, or of the closing brace.
    at: usize,
}

impl<'a> Object<'a> {
    pub fn new(line: &'a str) -> Result<Self> {
        Ok(Self { fields: line.trim_ascii_start().strip_prefix('{').context("expected an object")?, at: 0 })
    }

    #[inline(always)]
    pub fn text(&mut self, name: &str) -> Result<Cow<'a, str>> {
        self.seek(name)?;
        let start = self.at;
        let escaped = self.skip_string()?;
        let end = self.at;
        self.skip_comma();
        Ok(if escaped {
            Cow::Owned(serde_json::from_str(&self.fields[start..end])?)
        } else {
            Cow::Borrowed(&self.fields[start + 1..end - 1])
        })
    }

    #[inline(always)]
    pub fn int(&mut self, name: &str) -> Result<i64> {
        self.seek(name)?;
        self.scaled(0).with_context(|| format!("`{name}` is not an integer of up to 18 digits"))
    }

    /// Reads a decimal number as a whole number of hundredths.
    #[inline(always)]
    pub fn cents(&mut self, name: &str) -> Result<i64> {
        self.seek(name)?;
        self.scaled(2).with_context(|| format!("`{name}` is not an amount with up to two decimals"))
    }

    /// Reads a time such as `2026-01-01T00:00:00.000` as milliseconds since 1970.
    #[inline(always)]
    pub fn millis(&mut self, name: &str) -> Result<i64> {
        parse_time(self.text(name)?.as_bytes()).with_context(|| format!("`{name}` is not a time in milliseconds"))
    }

    /// Moves to the value of that field. This is inlined so that the name is compared as a constant.
    #[inline(always)]
    fn seek(&mut self, name: &str) -> Result<()> {
        if let [b'"', rest @ ..] = &self.fields.as_bytes()[self.at..]
            && let Some([b'"', b':', ..]) = rest.strip_prefix(name.as_bytes())
        {
            self.at += name.len() + 3;
            self.skip_spaces();
            return Ok(());
        }
        self.search(name)
    }

    fn search(&mut self, name: &str) -> Result<()> {
        for _ in 0..2 {
            self.skip_spaces();
            while self.peek() != Some(b'}') {
                let start = self.at;
                self.skip_string()?;
                let found = self.fields.as_bytes()[start + 1..self.at - 1] == *name.as_bytes();
                self.skip_spaces();
                ensure!(self.eat(b':'), "expected a colon");
                self.skip_spaces();
                if found {
                    return Ok(());
                }
                self.skip_value()?;
                self.skip_comma();
            }
            self.at = 0;
        }
        bail!("`{name}` is missing")
    }

    fn skip_value(&mut self) -> Result<()> {
        match self.peek() {
            Some(b'"') => _ = self.skip_string()?,
            Some(b'{' | b'[') => bail!("nested values are not supported"),
            _ => {
                while !matches!(self.peek(), None | Some(b',' | b'}')) {
                    self.at += 1;
                }
            }
        }
        Ok(())
    }

    /// Tells whether the string has an escape.
    #[inline]
    fn skip_string(&mut self) -> Result<bool> {
        ensure!(self.eat(b'"'), "expected a string");
        let mut escaped = false;
        loop {
            let rest = self.fields.as_bytes().get(self.at..);
            self.at += rest.and_then(find_quote_or_escape).context("a string has no end")?;
            if self.eat(b'"') {
                return Ok(escaped);
            }
            escaped = true;
            self.at += 2;
        }
    }

    /// Reads a number, multiplied by ten to the power of `scale`.
    #[inline]
    fn scaled(&mut self, scale: u32) -> Option<i64> {
        let negative = self.eat(b'-');
        let mut value = 0;
        let whole = self.digits(&mut value);
        let decimals = if self.eat(b'.') { self.digits(&mut value) } else { 0 };
        if whole == 0 || whole + scale > 18 || decimals > scale || matches!(self.peek(), Some(b'e' | b'E')) {
            return None;
        }
        self.skip_comma();
        value *= 10_i64.pow(scale - decimals);
        Some(if negative { -value } else { value })
    }

    /// Appends digits to `value`, and gives their number, by which the caller can rule out an overflow.
    #[inline]
    fn digits(&mut self, value: &mut i64) -> u32 {
        let start = self.at;
        while let Some(digit @ b'0'..=b'9') = self.peek() {
            *value = value.wrapping_mul(10).wrapping_add(i64::from(digit - b'0'));
            self.at += 1;
        }
        (self.at - start) as u32
    }

    #[inline]
    fn skip_comma(&mut self) {
        self.skip_spaces();
        self.eat(b',');
        self.skip_spaces();
    }

    #[inline]
    fn skip_spaces(&mut self) {
        while self.peek().is_some_and(|byte| byte <= b' ') {
            self.at += 1;
        }
    }

    #[inline]
    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    fn peek(&self) -> Option<u8> {
        self.fields.as_bytes().get(self.at).copied()
    }
}

/// Most strings are short, so the first 16 bytes are tested as one integer, which is cheaper than a call to `memchr2`.
#[inline]
fn find_quote_or_escape(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 255;
    if let Some(head) = bytes.first_chunk() {
        let matches = |byte: u8| {
            let zeroed = u128::from_le_bytes(*head) ^ (ONES * u128::from(byte));
            zeroed.wrapping_sub(ONES) & !zeroed & (ONES << 7)
        };
        let found = matches(b'"') | matches(b'\\');
        if found != 0 {
            return Some(found.trailing_zeros() as usize / 8);
        }
    }
    memchr2(b'"', b'\\', bytes)
}

fn parse_time(text: &[u8]) -> Option<i64> {
    let text: &[u8; 23] = text.try_into().ok()?;
    if [4, 7, 10, 13, 16, 19].map(|at| text[at]) != *b"--T::." {
        return None;
    }
    let number = |from: usize, to: usize| {
        text[from..to].iter().try_fold(0, |sum, byte| byte.is_ascii_digit().then(|| sum * 10 + u32::from(byte - b'0')))
    };
    let date = NaiveDate::from_ymd_opt(number(0, 4)? as i32, number(5, 7)?, number(8, 10)?)?;
    let time = date.and_hms_milli_opt(number(11, 13)?, number(14, 16)?, number(17, 19)?, number(20, 23)?)?;
    Some(time.and_utc().timestamp_millis())
}
