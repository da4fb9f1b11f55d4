//! One followed file. It is held open, so it stays the same file under any name.
//!
//! Each read starts a little before where the last one ended. If those bytes are not as they were, the file has been
//! truncated, even if it has since grown past that offset.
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

use super::event_order::FileNames;
use super::position::{FileProgress, FileStamp};
use crate::format::debezium::is_whole_line;
use crate::format::{FileFormat, ReturnsAsLineFeeds, ends_lines_in_returns};
use crate::input::batching::ReadRound;
use crate::input::context::ReadContext;
use crate::input::lines::{buffered, peek, skip_nuls};
use crate::input::segment::{LineBuffer, OffsetReader, TextSegment, take_segments};
use crate::input::text::TextInput;

/// How many bytes are read again, to notice a truncation.
const OVERLAP_BYTES: usize = 1024;
/// How long a rotated file is kept after its last change. A program may go on writing to it for a moment.
const LINGER: Duration = Duration::from_secs(5);
/// How long a half-written event may hold later files up before that is warned of.
const HOLD_UP_BEFORE_WARNING: Duration = Duration::from_secs(2);

/// What identifies a file under any name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    device: u64,
    pub inode: u64,
}

pub(crate) fn file_id(metadata: &Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

/// A half-written event for which later files wait.
struct HoldUp {
    since: Instant,
    has_warned: bool,
}

/// An open file, and how far it has been followed.
pub(crate) struct FollowedFile {
    pub id: FileId,
    /// Whether the file may hold bytes that have not been read.
    pub is_behind: bool,
    file: Arc<File>,
    text: TextInput,
    /// Holds a half-written line until its end comes.
    buffer: LineBuffer,
    /// Whether lines end in a carriage return alone, once the first line has shown it.
    has_returns: Option<bool>,
    /// The offset in the file at which the text starts.
    start: u64,
    /// How far the file has been read.
    offset: u64,
    /// The offset at which a truncation cut a line in two. If the text goes on from there, it is with that line's rest.
    cut_line: Option<u64>,
    /// Whether the rest of that line is being skipped.
    is_in_cut_line: bool,
    /// Whether a truncation has taken rows that were read, in this run or an earlier one.
    was_truncated: bool,
    /// The last bytes that were read, which the next read must find again.
    overlap: Vec<u8>,
    /// The file's stamp at the latest scan.
    seen_stamp: FileStamp,
    /// The file's stamp when it was last read.
    read_stamp: FileStamp,
    /// This is set once the file's name no longer matches the pattern. Nothing has been written to it since this time.
    rotated_since: Option<Instant>,
    /// The name under which the file was first followed, in this run or an earlier one.
    first_name: Arc<str>,
    /// Whether the file has been warned of for coming after one with a later name.
    is_known_late: bool,
    /// This is set once the buffer is known to hold only part of an event, and is cleared by the next read.
    hold_up: Option<HoldUp>,
}

impl FollowedFile {
    pub(crate) fn open(path: &Path, mut text: TextInput) -> io::Result<FollowedFile> {
        let file = Arc::new(File::open(path)?);
        let metadata = file.metadata()?;
        text.offer_as_sample();
        Ok(FollowedFile {
            id: file_id(&metadata),
            is_behind: true,
            file,
            first_name: Arc::clone(&text.name),
            text,
            buffer: LineBuffer::default(),
            has_returns: None,
            start: 0,
            offset: 0,
            cut_line: None,
            is_in_cut_line: false,
            was_truncated: false,
            overlap: Vec::new(),
            seen_stamp: FileStamp::of(&metadata),
            read_stamp: FileStamp::default(),
            rotated_since: None,
            is_known_late: false,
            hold_up: None,
        })
    }

    /// Goes on where an earlier run stopped. Returns `false` if this is not the text that the run read.
    pub(crate) fn resume(&mut self, progress: &FileProgress, context: &ReadContext) -> Result<bool> {
        let mut reader = buffered(OffsetReader::new(&self.file, progress.start));
        if progress.position.offset > 0 {
            let of_head = |head: &[u8]| ends_lines_in_returns(head, &context.format.dialect);
            let has_returns = peek(&mut reader, of_head, |_| false).map_err(|error| self.text.unreadable(error))?;
            if has_returns {
                reader = buffered(ReturnsAsLineFeeds { inner: reader });
            }
            self.has_returns = Some(has_returns);
        }
        self.text.inherit_header(progress.header.clone());
        if !self.text.resume(&mut reader, progress.position, self.seen_stamp == progress.stamp)? {
            return Ok(false);
        }
        self.first_name = progress.names().first.into();
        self.cut_line = progress.cut_line;
        self.was_truncated = progress.was_truncated;
        self.start = progress.start;
        self.offset = progress.start + progress.position.offset;
        self.read_stamp = self.seen_stamp;
        self.overlap = vec![0; self.offset.min(OVERLAP_BYTES as u64) as usize];
        let start = self.offset - self.overlap.len() as u64;
        self.file.read_exact_at(&mut self.overlap, start).map_err(|error| self.text.unreadable(error))?;
        self.text.lacks_line_end = progress.position.offset > 0 && !self.overlap.ends_with(b"\n");
        Ok(true)
    }

    /// Prepares to read, from its start, a file that an earlier run followed and that has been truncated since.
    pub(crate) fn start_after_truncation(&mut self, progress: &FileProgress) {
        self.text.inherit_header(progress.header.clone());
        self.cut_line = Some(progress.stamp.size).filter(|size| *size > progress.start + progress.position.offset);
    }

    /// Notes whether the file has changed, and the `name` under which it matches the pattern now, if any.
    pub(crate) fn refresh(&mut self, name: Option<&str>) -> Result<()> {
        self.seen_stamp = FileStamp::of(&self.file.metadata().map_err(|error| self.text.unreadable(error))?);
        self.is_behind |= self.seen_stamp != self.read_stamp;
        self.rotated_since = match name {
            Some(_) => None,
            None => self.rotated_since.filter(|_| !self.is_behind).or_else(|| Some(Instant::now())),
        };
        if let Some(name) = name.filter(|name| **name != *self.text.name) {
            self.text.name = name.into();
        }
        Ok(())
    }

    pub(crate) fn is_rotated(&self) -> bool {
        self.rotated_since.is_some()
    }

    /// Whether the file was rotated, has been read to its end, and has been quiet for long enough to be closed.
    pub(crate) fn can_close(&self) -> bool {
        !self.is_behind && self.rotated_since.is_some_and(|since| since.elapsed() >= LINGER)
    }

    pub(super) fn names(&self) -> FileNames<'_> {
        FileNames { first: &self.first_name, present: &self.text.name }
    }

    /// The file's turn among files of Debezium's events. Of two with one sort name, the one found first is older.
    pub(super) fn sort_key(&self) -> (&str, u32) {
        (self.names().sort_name(), self.text.partition)
    }

    /// The file's sort name, if anything has been read from it.
    pub(super) fn applied_name(&self) -> Option<&str> {
        (self.text.position.offset > 0).then(|| self.names().sort_name())
    }

    /// Warns, at most once, if the file should have come before `last_applied`.
    pub(super) fn warn_if_late(&mut self, last_applied: Option<&str>, host: &dyn Host) {
        if !self.is_known_late {
            self.is_known_late = self.names().warn_if_late(last_applied, host);
        }
    }

    /// How many bytes the file had at the latest scan, beyond those that have been read.
    pub(super) fn unread_bytes(&self) -> usize {
        self.seen_stamp.size.saturating_sub(self.offset) as usize
    }

    /// Whether a line without its newline is all that keeps the file from being read to its present end.
    pub(super) fn has_open_line(&self) -> bool {
        !self.is_behind && self.buffer.size() > 0
    }

    /// Whether the file may have events that have not been delivered.
    pub(super) fn has_waiting_events(&self) -> bool {
        self.is_behind && self.seen_stamp.size > 0
    }

    /// Decodes a last line that has no newline, because a later file of Debezium's events is waiting for its turn.
    /// Returns `None` if the line is only part of an event. The later file must then go on waiting.
    pub(super) fn decode_open_line(&mut self, host: &dyn Host) -> Result<Option<ReadRound>> {
        if self.hold_up.is_none() && is_whole_line(self.buffer.bytes()) {
            return self.text.decode(vec![self.buffer.last_segment()]).map(Some);
        }
        // A rotated file is soon closed, which ends the wait.
        let will_close = self.is_rotated();
        let hold_up = self.hold_up.get_or_insert_with(|| HoldUp { since: Instant::now(), has_warned: false });
        if !will_close && !hold_up.has_warned && hold_up.since.elapsed() >= HOLD_UP_BEFORE_WARNING {
            hold_up.has_warned = true;
            host.warn(&format!(
                "{} ends in a half-written event, and the files after it wait for the rest; if none will come, add a \
                 newline to it, which makes that line malformed",
                self.text.name
            ));
        }
        Ok(None)
    }

    /// Reads and decodes up to `max_bytes` new bytes, or starts again if the file has been truncated.
    pub(crate) fn read_more(&mut self, max_bytes: usize, context: &ReadContext, host: &dyn Host) -> Result<ReadRound> {
        self.hold_up = None;
        let wanted = self.overlap.len() + self.unread_bytes().min(max_bytes);
        let mut bytes = Vec::with_capacity(wanted);
        let reader = OffsetReader::new(&self.file, self.offset - self.overlap.len() as u64);
        reader.take(wanted as u64).read_to_end(&mut bytes).map_err(|error| self.text.unreadable(error))?;
        let Some(new) = bytes.strip_prefix(self.overlap.as_slice()) else { return self.start_again(context, host) };
        if self.offset == self.start && new.first() == Some(&0) {
            self.start_after_nuls().map_err(|error| self.text.unreadable(error))?;
            return Ok(ReadRound::default());
        }
        let rest_of_cut_line = self.rest_of_cut_line(new, context);
        self.start += rest_of_cut_line as u64;
        self.push(&new[rest_of_cut_line..], context);
        self.offset += new.len() as u64;
        self.overlap = bytes[bytes.len().saturating_sub(OVERLAP_BYTES)..].to_vec();
        self.read_stamp = self.seen_stamp;
        self.is_behind = self.offset < self.seen_stamp.size;
        let segments = take_segments(self.buffer.size(), |size| Ok(self.buffer.next_segment(size)))?;
        self.text.decode(segments)
    }

    /// Adds bytes to the buffer, and turns their line ends into line feeds if need be.
    fn push(&mut self, bytes: &[u8], context: &ReadContext) {
        self.buffer.push(bytes);
        // Until this is known the buffer has no whole line, and so holds all of the text.
        if self.has_returns.is_none() {
            self.has_returns = ends_lines_in_returns(self.buffer.bytes(), &context.format.dialect);
        }
        if self.has_returns == Some(true) {
            self.buffer.end_lines_at_returns();
        }
    }

    /// Moves the start of the text past the NULs that a truncation left.
    fn start_after_nuls(&mut self) -> io::Result<()> {
        self.start += skip_nuls(&mut buffered(OffsetReader::new(&self.file, self.start)))?;
        self.offset = self.start;
        self.is_in_cut_line = self.cut_line == Some(self.start);
        self.text.follows_nuls = true;
        self.overlap = vec![0; self.offset.min(OVERLAP_BYTES as u64) as usize];
        Ok(())
    }

    /// How many of the `new` bytes belong to a line whose start was dropped.
    fn rest_of_cut_line(&mut self, new: &[u8], context: &ReadContext) -> usize {
        if !self.is_in_cut_line {
            return 0;
        }
        let line_end = match context.file_format {
            // Here a newline that was left over would be a row.
            FileFormat::Lines => memchr::memchr(b'\n', new).map(|newline| newline + 1),
            _ => memchr::memchr2(b'\n', b'\r', new),
        };
        self.is_in_cut_line = line_end.is_none();
        line_end.unwrap_or(new.len())
    }

    /// Warns of a truncation, decodes the whole lines that were waiting, and goes back to the file's start.
    fn start_again(&mut self, context: &ReadContext, host: &dyn Host) -> Result<ReadRound> {
        // Half a line could pass for a row with a wrong value.
        let lost = match self.buffer.size() {
            0 => String::new(),
            bytes => format!(
                "; the first {bytes} byte(s) of a half-written line are dropped, and if its writer appends, the rest \
                 is read as a line of its own"
            ),
        };
        host.warn(&format!("{} was truncated, and is read from its start again{lost}", self.text.name));
        let round = self.text.decode(vec![TextSegment::in_memory(Vec::new(), true)]);
        self.was_truncated = true;
        let header = self.text.header().cloned();
        self.text = TextInput::new(&self.text.name, self.text.partition, context);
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

    /// Decodes what is left, including a last line that has no newline.
    pub(crate) fn finish(&mut self) -> Result<ReadRound> {
        self.text.decode(vec![self.buffer.last_segment()])
    }

    pub(crate) fn partition(&self) -> Partition {
        Partition { id: self.text.partition, name: self.text.name.clone(), caught_up: !self.is_behind }
    }

    /// What a checkpoint stores for this file.
    pub(crate) fn progress(&self) -> FileProgress {
        let name = self.text.name.to_string();
        let partition = self.text.partition;
        let position = self.text.position;
        // With nothing read, the next run could not tell whether the text still starts there.
        let start = if position.offset > 0 { self.start } else { 0 };
        let header = self.text.header().cloned();
        let cut_line = self.cut_line.filter(|_| position.offset == 0);
        let keeps_first_name = self.text.holds_changes() && self.first_name != self.text.name;
        FileProgress {
            name,
            partition,
            inode: self.id.inode,
            stamp: self.read_stamp,
            position,
            finished: false,
            start,
            header,
            cut_line,
            was_truncated: self.was_truncated,
            first_name: keeps_first_name.then(|| self.first_name.to_string()),
        }
    }
}
