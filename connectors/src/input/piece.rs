//! Cuts text into pieces of whole lines, each of which one thread decodes.
//!
//! The end of a line is looked for only until the line is too long. The piece is then handed on as it is, to be refused
//! where its line number is known.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use memchr::memrchr;

use crate::format::{next_line, returns_to_line_feeds};

pub const MOST_ROW_BYTES: usize = 32 << 20;
const SMALL_PIECE: usize = 64 << 10;
/// Small enough to be still in the processor's cache when it is decoded.
const LARGE_PIECE: usize = 1 << 20;

thread_local! {
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub enum Span {
    Held(Bytes),
    /// Read by the thread that needs it, and not kept.
    InFile(Arc<File>, Range<u64>),
}

impl Span {
    pub fn size(&self) -> usize {
        match self {
            Span::Held(bytes) => bytes.len(),
            Span::InFile(_, range) => (range.end - range.start) as usize,
        }
    }

    pub fn with_bytes<T>(&self, look: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        match self {
            Span::Held(bytes) => Ok(look(bytes)),
            Span::InFile(file, range) => SCRATCH.with_borrow_mut(|scratch| {
                scratch.resize(scratch.len().max(self.size()), 0);
                let bytes = &mut scratch[..self.size()];
                match file.read_exact_at(bytes, range.start) {
                    Ok(()) => Ok(look(bytes)),
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                        Err(io::Error::other("it became shorter while it was being read"))
                    }
                    Err(error) => Err(error),
                }
            }),
        }
    }
}

pub struct Piece {
    pub span: Span,
    /// Whether the text ends with it. Only then may its last line lack a newline.
    pub ends: bool,
}

impl Piece {
    pub fn held(bytes: impl Into<Bytes>, ends: bool) -> Piece {
        Piece { span: Span::Held(bytes.into()), ends }
    }
}

/// Asks `next` for pieces of about a given size, until they add up to `total` bytes or there are no more.
pub fn take_pieces(total: usize, mut next: impl FnMut(usize) -> io::Result<Option<Piece>>) -> io::Result<Vec<Piece>> {
    let size = total.div_ceil(rayon::current_num_threads()).clamp(SMALL_PIECE, LARGE_PIECE);
    let (mut pieces, mut left) = (Vec::new(), total);
    while left > 0
        && let Some(piece) = next(size.min(left))?
    {
        left = if piece.ends { 0 } else { left.saturating_sub(piece.span.size()) };
        pieces.push(piece);
    }
    Ok(pieces)
}

/// Reads on from an offset of its own, so that threads can share the file.
pub struct ReadAt(pub Arc<File>, pub u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read_at(buffer, self.1)?;
        self.1 += length as u64;
        Ok(length)
    }
}

/// The part of a plain file that has not been handed out. Only the bytes around each cut are read here.
pub struct Ranges {
    pub file: Arc<File>,
    pub rest: Range<u64>,
}

impl Ranges {
    pub fn cut(&mut self, size: usize) -> io::Result<Piece> {
        let near = (self.rest.start + size as u64).min(self.rest.end);
        let searched = (self.rest.end - near).min(MOST_ROW_BYTES as u64 + 1);
        let after = ReadAt(Arc::clone(&self.file), near).take(searched);
        let to_line_end = BufReader::with_capacity(4096, after).skip_until(b'\n')?;
        let range = self.rest.start..near + to_line_end as u64;
        self.rest.start = range.end;
        Ok(Piece { span: Span::InFile(Arc::clone(&self.file), range), ends: self.rest.is_empty() })
    }
}

/// Text that comes in parts which may end anywhere.
#[derive(Default)]
pub struct LineBuffer {
    bytes: BytesMut,
    /// The length up to and with the last newline.
    whole: usize,
}

impl LineBuffer {
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(newline) = memrchr(b'\n', bytes) {
            self.whole = self.size() + newline + 1;
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Makes each carriage return that it holds end a line.
    pub fn end_lines_at_returns(&mut self) {
        returns_to_line_feeds(&mut self.bytes);
        self.whole = memrchr(b'\n', &self.bytes).map_or(0, |newline| newline + 1);
    }

    pub fn has_line(&self) -> bool {
        self.whole > 0
    }

    /// None while there is no whole line.
    pub fn cut(&mut self, size: usize) -> Option<Piece> {
        if !self.has_line() {
            return (self.size() > MOST_ROW_BYTES).then(|| self.last_piece());
        }
        let end = next_line(&self.bytes, size.min(self.whole - 1));
        self.whole -= end;
        Some(Piece::held(self.bytes.split_to(end), false))
    }

    pub fn last_piece(&mut self) -> Piece {
        self.whole = 0;
        Piece::held(self.bytes.split(), true)
    }
}
