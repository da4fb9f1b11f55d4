//! Cuts text into segments of whole lines, each of which one thread decodes.
//!
//! The end of a line is looked for only until the line is too long. The segment is then handed on as it is, and is
//! refused in `text`, where its line number is known.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use memchr::memrchr;
use weir_exec::Result;

use crate::format::{next_line, returns_to_line_feeds};

/// The longest row that a text may have.
pub(crate) const MAX_ROW_BYTES: usize = 32 << 20;
const MIN_SEGMENT_BYTES: usize = 64 << 10;
/// A segment of this size is still in the processor's cache when it is decoded.
const MAX_SEGMENT_BYTES: usize = 1 << 20;

thread_local! {
    /// The buffer into which this thread reads segments of files.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Where a segment's bytes are.
pub(crate) enum SegmentData {
    InMemory(Bytes),
    /// The bytes are read by the thread that needs them, and are not kept.
    InFile {
        file: Arc<File>,
        range: Range<u64>,
    },
}

impl SegmentData {
    pub(crate) fn size(&self) -> usize {
        match self {
            SegmentData::InMemory(bytes) => bytes.len(),
            SegmentData::InFile { range, .. } => (range.end - range.start) as usize,
        }
    }

    /// Calls `visit` with the bytes. It must not start parallel work, since the thread's buffer is borrowed meanwhile.
    pub(crate) fn with_bytes<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
        match self {
            SegmentData::InMemory(bytes) => Ok(visit(bytes)),
            SegmentData::InFile { file, range } => SCRATCH.with_borrow_mut(|scratch| {
                scratch.resize(scratch.len().max(self.size()), 0);
                let bytes = &mut scratch[..self.size()];
                match file.read_exact_at(bytes, range.start) {
                    Ok(()) => Ok(visit(bytes)),
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                        Err(io::Error::other("it became shorter while it was being read"))
                    }
                    Err(error) => Err(error),
                }
            }),
        }
    }
}

/// Consecutive whole lines of a text.
pub(crate) struct TextSegment {
    pub data: SegmentData,
    /// Whether the text ends with this segment. Only then may its last line lack a newline.
    pub is_last: bool,
}

impl TextSegment {
    pub(crate) fn in_memory(bytes: impl Into<Bytes>, is_last: bool) -> TextSegment {
        TextSegment { data: SegmentData::InMemory(bytes.into()), is_last }
    }
}

/// Asks `next` for segments until they add up to `total` bytes or there are no more. The size that it asks for gives
/// each worker a share.
pub(crate) fn take_segments(
    total: usize,
    mut next: impl FnMut(usize) -> Result<Option<TextSegment>>,
) -> Result<Vec<TextSegment>> {
    let size = total.div_ceil(rayon::current_num_threads()).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES);
    let mut segments = Vec::new();
    let mut left = total;
    while left > 0
        && let Some(segment) = next(size.min(left))?
    {
        left = if segment.is_last { 0 } else { left.saturating_sub(segment.data.size()) };
        segments.push(segment);
    }
    Ok(segments)
}

/// A reader that keeps its own offset and leaves the file's cursor alone, so that threads can share the file.
pub(crate) struct OffsetReader {
    file: Arc<File>,
    offset: u64,
}

impl OffsetReader {
    pub(crate) fn new(file: &Arc<File>, offset: u64) -> OffsetReader {
        OffsetReader { file: Arc::clone(file), offset }
    }
}

impl Read for OffsetReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

/// Splits a plain file into segments. Only the bytes around each cut are read here.
pub(crate) struct FileSplitter {
    pub file: Arc<File>,
    /// The part of the file that has not been handed out.
    pub rest: Range<u64>,
}

impl FileSplitter {
    /// Takes the next `size` bytes, and the rest of the line in which they end.
    pub(crate) fn next_segment(&mut self, size: usize) -> io::Result<TextSegment> {
        let near = (self.rest.start + size as u64).min(self.rest.end);
        let searched = (self.rest.end - near).min(MAX_ROW_BYTES as u64 + 1);
        let after = OffsetReader::new(&self.file, near).take(searched);
        let to_line_end = BufReader::with_capacity(4096, after).skip_until(b'\n')?;
        let range = self.rest.start..near + to_line_end as u64;
        self.rest.start = range.end;
        Ok(TextSegment {
            data: SegmentData::InFile { file: Arc::clone(&self.file), range },
            is_last: self.rest.is_empty(),
        })
    }
}

/// Collects text that comes in blocks which may end anywhere, and hands out whole lines.
#[derive(Default)]
pub(crate) struct LineBuffer {
    bytes: BytesMut,
    /// The length of the whole lines: the bytes up to and including the last newline.
    whole_bytes: usize,
}

impl LineBuffer {
    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Makes room for `size` bytes in all, so that they are not copied again as the buffer grows.
    pub(crate) fn make_room_for(&mut self, size: usize) {
        self.bytes.reserve(size.saturating_sub(self.size()));
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        if let Some(newline) = memrchr(b'\n', bytes) {
            self.whole_bytes = self.size() + newline + 1;
        }
        self.bytes.extend_from_slice(bytes);
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Makes each carriage return in the buffer end a line.
    pub(crate) fn end_lines_at_returns(&mut self) {
        returns_to_line_feeds(&mut self.bytes);
        self.whole_bytes = memrchr(b'\n', &self.bytes).map_or(0, |newline| newline + 1);
    }

    pub(crate) fn has_line(&self) -> bool {
        self.whole_bytes > 0
    }

    /// Takes about `size` bytes of whole lines. Returns `None` while there is no whole line, unless the unfinished line
    /// is too long already.
    pub(crate) fn next_segment(&mut self, size: usize) -> Option<TextSegment> {
        if !self.has_line() {
            return (self.size() > MAX_ROW_BYTES).then(|| self.last_segment());
        }
        let end = next_line(&self.bytes, size.min(self.whole_bytes - 1));
        self.whole_bytes -= end;
        Some(TextSegment::in_memory(self.bytes.split_to(end), false))
    }

    /// Takes all that is left, as the end of the text.
    pub(crate) fn last_segment(&mut self) -> TextSegment {
        self.whole_bytes = 0;
        TextSegment::in_memory(self.bytes.split(), true)
    }
}
