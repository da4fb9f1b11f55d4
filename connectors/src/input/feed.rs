//! Text that can only be read in order. A thread reads a little ahead, so that decompressing overlaps with decoding
//! and a wait for a pipe can be given up.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::mem;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::guarded::GuardedReader;
use super::piece::{LineBuffer, Piece};
use crate::format::{ArrayAsLines, Dialect, Format, ReturnsAsLineFeeds, ends_lines_in_returns, starts_an_array};

const BLOCK: usize = 128 << 10;
const BLOCKS_AHEAD: usize = 32;
/// No more blank text than this is waited for, to tell whether an array starts.
const MOST_PEEKED: usize = 4 << 10;

pub type Reader = Box<dyn BufRead + Send>;

/// Every decoder of a text is read through this, so this is where its panic is caught.
pub fn buffered(input: impl Read + Send + 'static) -> Reader {
    Box::new(BufReader::with_capacity(BLOCK, GuardedReader::new(input)))
}

/// The text as UTF-8 with a row on each line, and whether it had to be recast for that.
pub fn as_lines(mut reader: Reader, dialect: &Dialect) -> io::Result<(Reader, bool)> {
    if reader.fill_buf()?.is_empty() {
        return Ok((Box::new(io::empty()), false));
    }
    let mut is_recast = dialect.encoding.is_some();
    if is_recast {
        let mut converter = DecodeReaderBytesBuilder::new();
        converter.encoding(dialect.encoding).bom_override(true);
        reader = buffered(converter.build_with_buffer(reader, vec![0; BLOCK])?);
    } else if reader.fill_buf()?.starts_with(&[0, 0]) {
        // UTF-16 may start with one NUL, and is refused by that.
        skip_nuls(&mut reader)?;
        is_recast = true;
    }
    if dialect.format == Format::Json {
        let is_array = |head: &[u8]| starts_an_array(head).or((head.len() >= MOST_PEEKED).then_some(false));
        if peek(&mut reader, is_array, |_| false)? {
            return Ok((buffered(ArrayAsLines::new(reader)), true));
        }
    }
    if peek(&mut reader, |head| ends_lines_in_returns(head, dialect), |text| text.ends_with(b"\r"))? {
        return Ok((buffered(ReturnsAsLineFeeds(reader)), true));
    }
    Ok((reader, is_recast))
}

/// Answers a question from as much of the text's start as it takes, or else from the whole, and leaves it all to be read.
pub fn peek(
    reader: &mut Reader,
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

/// Passes over the NULs at the reader's place, and counts them. A file starts with them once it has been truncated
/// under a program that goes on writing at its own offset.
pub fn skip_nuls(reader: &mut impl BufRead) -> io::Result<u64> {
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

pub struct Feed {
    blocks: Receiver<io::Result<Vec<u8>>>,
    buffer: LineBuffer,
}

impl Feed {
    /// The thread is never joined: it may be waiting for input that never comes.
    pub fn start(open: impl FnOnce() -> io::Result<Reader> + Send + 'static) -> io::Result<Feed> {
        let (sender, blocks) = crossbeam_channel::bounded(BLOCKS_AHEAD);
        thread::Builder::new().name("weir-feed".into()).spawn(move || {
            if let Err(error) = open().and_then(|reader| send_blocks(reader, &sender)) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Feed { blocks, buffer: LineBuffer::default() })
    }

    /// Waits for more text or the end, unless a whole line is there already. False if neither came in time.
    pub fn wait(&self, longest: Duration) -> bool {
        let mut select = Select::new();
        select.recv(&self.blocks);
        self.buffer.has_line() || select.ready_timeout(longest).is_ok()
    }

    /// About `size` bytes; at the deadline, the whole lines that have come, if any.
    pub fn cut(&mut self, size: usize, deadline: Option<Instant>) -> io::Result<Option<Piece>> {
        loop {
            if self.buffer.size() >= size
                && let Some(piece) = self.buffer.cut(size)
            {
                return Ok(Some(piece));
            }
            let received = match deadline {
                Some(deadline) => self.blocks.recv_deadline(deadline),
                None => self.blocks.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Ok(block) => self.buffer.push(&block?),
                Err(RecvTimeoutError::Timeout) => return Ok(self.buffer.cut(size)),
                Err(RecvTimeoutError::Disconnected) => return Ok(Some(self.buffer.last_piece())),
            }
        }
    }
}

fn send_blocks(mut reader: Reader, sender: &Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    loop {
        let block = reader.fill_buf()?.to_vec();
        reader.consume(block.len());
        if block.is_empty() || sender.send(Ok(block)).is_err() {
            return Ok(());
        }
    }
}
