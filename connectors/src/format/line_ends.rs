//! Lets a text whose lines end in a carriage return alone be read as any other.
//!
//! The end of its first line decides. Each carriage return then becomes a line feed, byte for byte, so that offsets in
//! the text are still offsets in the file.

use std::io::{self, Read};

use super::text_start::{BYTE_ORDER_MARK, HEAD_BYTES};
use super::{Dialect, Format};

/// Whether the lines of a text that starts with `head` end in a carriage return alone. Returns None if more bytes are
/// needed to tell.
pub(crate) fn ends_lines_in_returns(head: &[u8], dialect: &Dialect) -> Option<bool> {
    // MySQL's exports leave a carriage return in a cell as it is, and so does a log with a progress bar in it.
    if dialect.escape.is_some() || dialect.format == Format::Lines {
        return Some(false);
    }
    let searched = &head[..head.len().min(HEAD_BYTES)];
    let line_feed = memchr::memchr(b'\n', searched);
    let line = &searched[..line_feed.unwrap_or(searched.len())];
    let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    let has_rows = match dialect.format {
        _ if memchr::memchr(b'\r', line).is_none() => false,
        Format::Json => has_return_between_objects(line),
        _ => has_return_between_rows(line, dialect),
    };
    (has_rows || line_feed.is_some() || head.len() >= HEAD_BYTES).then_some(has_rows)
}

fn has_return_between_objects(line: &[u8]) -> bool {
    let parts = || line.split(|byte| *byte == b'\r').map(<[u8]>::trim_ascii).filter(|part| !part.is_empty());
    parts().zip(parts().skip(1)).any(|(before, after)| before.ends_with(b"}") && after.starts_with(b"{"))
}

/// Whether a carriage return in `line` ends a row of CSV. One in quotes is data, and one before a delimiter is padding.
/// `line` must not end in one.
fn has_return_between_rows(line: &[u8], dialect: &Dialect) -> bool {
    let delimiters = dialect.delimiters();
    let mut is_quoted = false;
    // A quote opens a cell at its start, and also right after a closing quote, with which it is a doubled one.
    let mut may_open = true;
    for (at, byte) in line.iter().enumerate() {
        if Some(*byte) == dialect.quote && (is_quoted || may_open) {
            is_quoted = !is_quoted;
            may_open = true;
        } else if !is_quoted {
            if *byte == b'\r' && !delimiters.contains(&line[at + 1]) {
                return true;
            }
            may_open = delimiters.contains(byte) || (may_open && *byte == b' ');
        }
    }
    false
}

pub(crate) fn returns_to_line_feeds(bytes: &mut [u8]) {
    for byte in bytes {
        *byte = if *byte == b'\r' { b'\n' } else { *byte };
    }
}

/// A reader that replaces each carriage return with a line feed.
pub(crate) struct ReturnsAsLineFeeds<R> {
    pub inner: R,
}

impl<R: Read> Read for ReturnsAsLineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        returns_to_line_feeds(&mut buffer[..length]);
        Ok(length)
    }
}
