//! Turns a stream of bytes into UTF-8 text with a row on each line, which is what the decoders expect.
//!
//! Other encodings are transcoded, a JSON array becomes a line for each element, and lines that end in a carriage
//! return alone get line feeds. Only the start of the stream is examined to decide on these.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::panic_catching::PanicCatchingReader;
use crate::format::{ArrayAsLines, Dialect, Format, ReturnsAsLineFeeds, ends_lines_in_returns, starts_an_array};

const BLOCK_BYTES: usize = 128 << 10;

/// At most this much blank text is waited for, to tell whether a JSON array starts.
const MAX_PEEKED_BYTES: usize = 4 << 10;

pub(crate) type ByteStream = Box<dyn BufRead + Send>;

/// Buffers `input`, and turns its panics into errors. Every decompressor and transcoder is read through this.
pub(crate) fn buffered(input: impl Read + Send + 'static) -> ByteStream {
    Box::new(BufReader::with_capacity(BLOCK_BYTES, PanicCatchingReader::new(input)))
}

/// UTF-8 text with a row on each line.
pub(crate) struct LineStream {
    pub reader: ByteStream,
    /// Whether the text differs from the stored bytes, so that an offset in one is not an offset in the other.
    pub is_recast: bool,
}

/// Wraps `reader` in whichever conversions its text needs.
pub(crate) fn as_lines(mut reader: ByteStream, dialect: &Dialect) -> io::Result<LineStream> {
    if reader.fill_buf()?.is_empty() {
        return Ok(LineStream { reader: Box::new(io::empty()), is_recast: false });
    }
    let mut is_recast = dialect.encoding.is_some();
    if is_recast {
        let mut converter = DecodeReaderBytesBuilder::new();
        converter.encoding(dialect.encoding).bom_override(true);
        reader = buffered(converter.build_with_buffer(reader, vec![0; BLOCK_BYTES])?);
    } else if reader.fill_buf()?.starts_with(&[0, 0]) {
        // A single NUL is not skipped: UTF-16 may start with one, and is recognised and refused by it.
        skip_nuls(&mut reader)?;
        is_recast = true;
    }
    if dialect.format == Format::Json {
        let is_array = |head: &[u8]| starts_an_array(head).or((head.len() >= MAX_PEEKED_BYTES).then_some(false));
        if peek(&mut reader, is_array, |_| false)? {
            return Ok(LineStream { reader: buffered(ArrayAsLines::new(reader)), is_recast: true });
        }
    }
    if peek(&mut reader, |head| ends_lines_in_returns(head, dialect), |text| text.ends_with(b"\r"))? {
        return Ok(LineStream { reader: buffered(ReturnsAsLineFeeds { inner: reader }), is_recast: true });
    }
    Ok(LineStream { reader, is_recast })
}

/// Answers a question about the text without consuming any of it. `of_head` is asked about ever longer starts of the
/// text until it has an answer. If the text ends first, `of_whole` answers.
pub(crate) fn peek(
    reader: &mut ByteStream,
    of_head: impl Fn(&[u8]) -> Option<bool>,
    of_whole: impl Fn(&[u8]) -> bool,
) -> io::Result<bool> {
    if let Some(answer) = of_head(reader.fill_buf()?) {
        return Ok(answer);
    }
    let mut head = Vec::new();
    let (answer, has_ended) = loop {
        let block = reader.fill_buf()?;
        let length = block.len();
        head.extend_from_slice(block);
        reader.consume(length);
        match of_head(&head) {
            Some(answer) => break (answer, false),
            None if length == 0 => break (of_whole(&head), true),
            None => {}
        }
    };
    let rest = mem::replace(reader, Box::new(io::empty()));
    // A terminal that is read again after its end waits for more.
    *reader = if has_ended { Box::new(Cursor::new(head)) } else { Box::new(Cursor::new(head).chain(rest)) };
    Ok(answer)
}

/// Skips the NULs that come next in `reader`, and returns their number. A file starts with NULs once it has been
/// truncated under a program that goes on writing at its own offset.
pub(crate) fn skip_nuls(reader: &mut impl BufRead) -> io::Result<u64> {
    let mut skipped = 0;
    loop {
        let nuls = reader.fill_buf()?.iter().take_while(|byte| **byte == 0).count();
        if nuls == 0 {
            return Ok(skipped);
        }
        reader.consume(nuls);
        skipped += nuls as u64;
    }
}
