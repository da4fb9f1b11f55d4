//! A CSV or JSON file that is read once: by byte ranges if it is plain, and through a feed if not.

use std::fs::File;
use std::io::{self, Seek};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use flate2::bufread::MultiGzDecoder;
use weir_exec::Result;

use super::bounded::OpenFile;
use super::ledger::{Entry, Stamp};
use crate::format::{Compression, Dialect};
use crate::input::batching::{Budget, Round};
use crate::input::feed::{Feed, Reader, as_lines, buffered};
use crate::input::piece::{Piece, Ranges, take_pieces};
use crate::input::reading::Reading;
use crate::input::text::{Mark, Text};

/// A file's lines, and whether they are its bytes as they stand.
pub fn lines_of(file: Arc<File>, name: &str, dialect: &Dialect) -> io::Result<(Reader, bool)> {
    let (stored, compression) = (buffered(file), Compression::of_path(Path::new(name)));
    let text = match compression {
        Some(Compression::Gzip) => buffered(MultiGzDecoder::new(stored)),
        Some(Compression::Zstd) => buffered(zstd::Decoder::with_buffer(stored)?),
        None => stored,
    };
    let (lines, is_recast) = as_lines(text, dialect)?;
    Ok((lines, compression.is_none() && !is_recast))
}

enum Input {
    Ranges(Ranges),
    /// With the file, whose cursor shows how far the feed has come.
    Feed(Feed, Arc<File>),
}

pub struct TextFile {
    text: Text,
    input: Input,
    size: u64,
    chosen: Vec<Piece>,
    exhausted: bool,
}

impl TextFile {
    pub fn open(file: Arc<File>, stamp: Stamp, entry: &Entry, reading: &Reading) -> Result<TextFile> {
        let mut text = Text::new(&entry.name, entry.partition, reading);
        if stamp.size > 0 {
            text.offer_as_sample();
        }
        let lines = lines_of(Arc::clone(&file), &entry.name, &reading.format.dialect);
        let (mut lines, is_plain) = lines.map_err(|error| text.unreadable(error))?;
        if !text.resume(&mut lines, entry.mark, is_plain && stamp == entry.stamp)? {
            return Err(entry.changed());
        }
        let input = match is_plain {
            true => Input::Ranges(Ranges { file, rest: entry.mark.offset..stamp.size.max(entry.mark.offset) }),
            false => Input::Feed(Feed::start(move || Ok(lines)).map_err(|error| text.unreadable(error))?, file),
        };
        Ok(TextFile { text, input, size: stamp.size, chosen: Vec::new(), exhausted: false })
    }
}

impl OpenFile for TextFile {
    fn choose(&mut self, budget: &mut Budget) -> Result<()> {
        let pieces = take_pieces(budget.text, |size| match &mut self.input {
            Input::Ranges(ranges) => ranges.cut(size).map(Some),
            Input::Feed(feed, _) => feed.cut(size, None),
        });
        self.chosen = pieces.map_err(|error| self.text.unreadable(error))?;
        self.exhausted = self.chosen.last().is_some_and(|piece| piece.ends);
        budget.text = budget.text.saturating_sub(self.chosen.iter().map(|piece| piece.span.size()).sum());
        Ok(())
    }

    fn decode(&mut self) -> Result<Round> {
        self.text.decode(mem::take(&mut self.chosen))
    }

    fn is_exhausted(&self) -> bool {
        self.exhausted
    }

    fn share_read(&self) -> f64 {
        let read = match &self.input {
            Input::Ranges(ranges) => ranges.rest.start,
            Input::Feed(_, file) => file.as_ref().stream_position().unwrap_or(0),
        };
        read.min(self.size) as f64 / self.size.max(1) as f64
    }

    fn mark(&self) -> Mark {
        self.text.mark
    }
}
