//! Lets a file that is one JSON array of objects be read as JSON Lines.
//!
//! Each byte is replaced by exactly one byte, so offsets in the result are still offsets in the file.

use std::io::{self, Read};

use crate::format::text_start::BYTE_ORDER_MARK;

/// Whether a text that starts with `head` is an array of objects, or nothing but an empty array. Returns None if more
/// bytes are needed to tell.
pub(crate) fn starts_an_array(head: &[u8]) -> Option<bool> {
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii();
    let is_array = matches!(text.strip_prefix(b"[").map(<[u8]>::trim_ascii), Some([b'{', ..] | [b']']));
    (!BYTE_ORDER_MARK.starts_with(text) && text != b"[").then_some(is_array)
}

/// A reader that puts each element of the array on a line of its own. Whatever follows the array is left alone.
pub(crate) struct ArrayAsLines<R> {
    input: R,
    /// How many brackets and braces are open, including the array's own.
    depth: usize,
    in_string: bool,
    /// Whether the previous byte was the backslash of an escape.
    escaped: bool,
    /// Whether the array has ended.
    closed: bool,
}

impl<R> ArrayAsLines<R> {
    pub(crate) fn new(input: R) -> Self {
        ArrayAsLines { input, depth: 0, in_string: false, escaped: false, closed: false }
    }

    fn translate(&mut self, byte: u8) -> u8 {
        match byte {
            _ if self.closed => {}
            // Like a newline, a carriage return is white space between values and an error in a string.
            b'\n' => return b'\r',
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b',' if self.depth == 1 => return b'\n',
            b'[' | b'{' => {
                self.depth += 1;
                return if self.depth == 1 { b' ' } else { byte };
            }
            b']' if self.depth == 1 => {
                self.closed = true;
                return b'\n';
            }
            b']' | b'}' if self.depth > 1 => self.depth -= 1,
            _ => {}
        }
        byte
    }
}

impl<R: Read> Read for ArrayAsLines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        if length == 0 && !buffer.is_empty() && !self.closed {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "its JSON array is never closed"));
        }
        for byte in &mut buffer[..length] {
            *byte = self.translate(*byte);
        }
        Ok(length)
    }
}
