//! One followed file. It is held open, so it stays the same file under any name.
//!
//! Each read starts a little before where the last one ended. If those bytes are not as they were, the file has been
//! truncated, even if it has since grown past that place.
//!
//! A writer that does not append goes on at its own offset after a truncation, which leaves NULs up to there. The text
//! then starts after them.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_exec::{Host, Partition, Result};

use super::ledger::{Entry, Stamp};
use crate::format::{ReturnsAsLineFeeds, ends_lines_in_returns};
use crate::input::batching::Round;
use crate::input::feed::{buffered, peek, skip_nuls};
use crate::input::piece::{LineBuffer, Piece, ReadAt, take_pieces};
use crate::input::reading::Reading;
use crate::input::text::Text;

const OVERLAP: usize = 1024;
/// A program may go on writing to a rotated file for a moment.
const LINGER: Duration = Duration::from_secs(5);

/// The device and the inode.
pub type FileId = (u64, u64);

pub fn file_id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub struct Tail {
    pub id: FileId,
    pub is_behind: bool,
    file: Arc<File>,
    text: Text,
    /// A half-written line.
    buffer: LineBuffer,
    /// Whether lines end in a carriage return alone, once the first line has shown it.
    has_returns: Option<bool>,
    /// Where the text starts in the file, and how far the file has been read.
    start: u64,
    offset: u64,
    /// The offset at which a truncation cut a line in two. If the text goes on from there, it is with that line's rest.
    cut_line: Option<u64>,
    /// Whether that rest is being passed over.
    is_in_cut_line: bool,
    overlap: Vec<u8>,
    /// As it was when last looked at, and when last read.
    seen: Stamp,
    read: Stamp,
    /// Once its name no longer matches: since when nothing has been written to it.
    rotated: Option<Instant>,
}

impl Tail {
    pub fn open(path: &Path, mut text: Text) -> io::Result<Tail> {
        let file = Arc::new(File::open(path)?);
        let metadata = file.metadata()?;
        text.offer_as_sample();
        Ok(Tail {
            id: file_id(&metadata),
            is_behind: true,
            file,
            text,
            buffer: LineBuffer::default(),
            has_returns: None,
            start: 0,
            offset: 0,
            cut_line: None,
            is_in_cut_line: false,
            overlap: Vec::new(),
            seen: Stamp::of(&metadata),
            read: Stamp::default(),
            rotated: None,
        })
    }

    /// Goes on where an earlier run stopped, if this is the text that it read.
    pub fn resume(&mut self, entry: &Entry, reading: &Reading) -> Result<bool> {
        let mut reader = buffered(ReadAt(Arc::clone(&self.file), entry.start));
        if entry.mark.offset > 0 {
            let of_head = |head: &[u8]| ends_lines_in_returns(head, &reading.format.dialect);
            let has_returns = peek(&mut reader, of_head, |_| false).map_err(|error| self.text.unreadable(error))?;
            if has_returns {
                reader = buffered(ReturnsAsLineFeeds(reader));
            }
            self.has_returns = Some(has_returns);
        }
        self.text.inherit_header(entry.header.clone());
        if !self.text.resume(&mut reader, entry.mark, self.seen == entry.stamp)? {
            return Ok(false);
        }
        self.cut_line = entry.cut_line;
        self.start = entry.start;
        self.offset = entry.start + entry.mark.offset;
        self.read = self.seen;
        self.overlap = vec![0; self.offset.min(OVERLAP as u64) as usize];
        let start = self.offset - self.overlap.len() as u64;
        self.file.read_exact_at(&mut self.overlap, start).map_err(|error| self.text.unreadable(error))?;
        Ok(true)
    }

    /// For a file that an earlier run followed, and that has been truncated since.
    pub fn start_after_truncation(&mut self, entry: &Entry) {
        self.text.inherit_header(entry.header.clone());
        self.cut_line = Some(entry.stamp.size).filter(|size| *size > entry.start + entry.mark.offset);
    }

    /// Notes the name under which it matches the pattern now, if any, and whether it has changed.
    pub fn look(&mut self, name: Option<&str>) -> Result<()> {
        self.seen = Stamp::of(&self.file.metadata().map_err(|error| self.text.unreadable(error))?);
        self.is_behind |= self.seen != self.read;
        self.rotated = match name {
            Some(_) => None,
            None => self.rotated.filter(|_| !self.is_behind).or_else(|| Some(Instant::now())),
        };
        if let Some(name) = name.filter(|name| **name != *self.text.name) {
            self.text.name = name.into();
        }
        Ok(())
    }

    pub fn is_rotated(&self) -> bool {
        self.rotated.is_some()
    }

    pub fn is_over(&self) -> bool {
        !self.is_behind && self.rotated.is_some_and(|since| since.elapsed() >= LINGER)
    }

    pub fn read_on(&mut self, most: usize, reading: &Reading, host: &dyn Host) -> Result<Round> {
        let wanted = self.overlap.len() + self.seen.size.saturating_sub(self.offset).min(most as u64) as usize;
        let mut bytes = Vec::with_capacity(wanted);
        let reader = ReadAt(Arc::clone(&self.file), self.offset - self.overlap.len() as u64);
        reader.take(wanted as u64).read_to_end(&mut bytes).map_err(|error| self.text.unreadable(error))?;
        let Some(new) = bytes.strip_prefix(self.overlap.as_slice()) else { return self.start_again(reading, host) };
        if self.offset == self.start && new.first() == Some(&0) {
            self.pass_over_nuls().map_err(|error| self.text.unreadable(error))?;
            return Ok(Round::default());
        }
        let rest_of_cut_line = self.rest_of_cut_line(new);
        self.start += rest_of_cut_line as u64;
        self.push(&new[rest_of_cut_line..], reading);
        self.offset += new.len() as u64;
        self.overlap = bytes[bytes.len().saturating_sub(OVERLAP)..].to_vec();
        (self.read, self.is_behind) = (self.seen, self.offset < self.seen.size);
        let pieces = take_pieces(self.buffer.size(), |size| Ok(self.buffer.cut(size)));
        let pieces = pieces.map_err(|error| self.text.unreadable(error))?;
        self.text.decode(pieces)
    }

    fn push(&mut self, bytes: &[u8], reading: &Reading) {
        self.buffer.push(bytes);
        // Until this is known the buffer has no whole line, and so holds all of the text.
        if self.has_returns.is_none() {
            self.has_returns = ends_lines_in_returns(self.buffer.bytes(), &reading.format.dialect);
        }
        if self.has_returns == Some(true) {
            self.buffer.end_lines_at_returns();
        }
    }

    fn pass_over_nuls(&mut self) -> io::Result<()> {
        self.start += skip_nuls(&mut buffered(ReadAt(Arc::clone(&self.file), self.start)))?;
        self.offset = self.start;
        self.is_in_cut_line = self.cut_line == Some(self.start);
        self.text.follows_nuls = true;
        self.overlap = vec![0; self.offset.min(OVERLAP as u64) as usize];
        Ok(())
    }

    /// How many of the `new` bytes belong to a line whose start was dropped.
    fn rest_of_cut_line(&mut self, new: &[u8]) -> usize {
        if !self.is_in_cut_line {
            return 0;
        }
        let line_end = memchr::memchr2(b'\n', b'\r', new);
        self.is_in_cut_line = line_end.is_none();
        line_end.unwrap_or(new.len())
    }

    fn start_again(&mut self, reading: &Reading, host: &dyn Host) -> Result<Round> {
        // Half a line could pass for a row with a wrong value.
        let lost = match self.buffer.size() {
            0 => String::new(),
            bytes => format!(
                "; the first {bytes} byte(s) of a half-written line are dropped, and if its writer appends, the rest is \
                 read as a line of its own"
            ),
        };
        host.warn(&format!("{} was truncated, and is read from its start again{lost}", self.text.name));
        let round = self.text.decode(vec![Piece::held(Vec::new(), true)]);
        let header = self.text.header().cloned();
        self.text = Text::new(&self.text.name, self.text.partition, reading);
        self.text.inherit_header(header);
        self.cut_line = (self.buffer.size() > 0 || self.is_in_cut_line).then_some(self.offset);
        self.is_in_cut_line = false;
        self.buffer = LineBuffer::default();
        self.has_returns = None;
        self.start = 0;
        self.offset = 0;
        self.overlap.clear();
        round
    }

    pub fn finish(mut self) -> Result<Round> {
        self.text.decode(vec![self.buffer.last_piece()])
    }

    pub fn partition(&self) -> Partition {
        Partition { id: self.text.partition, name: self.text.name.clone(), caught_up: !self.is_behind }
    }

    pub fn entry(&self) -> Entry {
        let (name, partition, mark) = (self.text.name.to_string(), self.text.partition, self.text.mark);
        // With nothing read, the next run could not tell whether the text still starts there.
        let start = if mark.offset > 0 { self.start } else { 0 };
        let header = self.text.header().cloned();
        let cut_line = self.cut_line.filter(|_| mark.offset == 0);
        Entry { name, partition, inode: self.id.1, stamp: self.read, mark, finished: false, start, header, cut_line }
    }
}
