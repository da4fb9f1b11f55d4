//! Fills parts and brings them into view. A crash may come between any two steps.
//!
//! Half a Parquet file cannot be read, so with `--state` the open part's frames also go to a journal, from which the
//! next run makes that part again. A part ends in three steps: its draft is made whole, the manifest moves on to the
//! next number, and the draft is renamed. A run that finds the second done and not the third does the third.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use weir_exec::{Error, Host, Opening, Result, crc_of};

use super::RollingPolicy;
use super::frame::PartFrame;
use super::in_progress::InProgressPart;
use super::manifest::PartManifest;
use super::names::PartNames;
use crate::format::FileFormat;

/// The part that rows are being added to.
struct OpenPart {
    draft: InProgressPart,
    /// The signature that all of the part's frames have.
    signature: Vec<u8>,
    journal: Option<File>,
    /// When the part got its first row, in microseconds by the host's clock.
    opened: i64,
}

/// Writes frames to parts, and ends each part as the policy says.
pub(crate) struct RollingWriter {
    names: PartNames,
    /// Whether this run writes Debezium's events.
    is_debezium: bool,
    /// Whether this run writes plain lines.
    is_lines: bool,
    rolling: RollingPolicy,
    host: Arc<dyn Host>,
    memory: usize,
    /// The sink's identity. It has one only with `--state`.
    identity: Option<String>,
    /// The last epoch that the state knows to be published, if the sink has run before.
    published_epoch: Option<u64>,
    /// Nothing is touched until the run is sure to start.
    has_started: bool,
    manifest: PartManifest,
    open: Option<OpenPart>,
}

impl RollingWriter {
    pub(crate) fn new(
        path: &Path,
        format: FileFormat,
        rolling: RollingPolicy,
        published_epoch: Option<u64>,
        opening: &Opening,
    ) -> Result<RollingWriter> {
        let nameless = || Error::outside(format!("{} names no file", path.display()), "for example: out/sales.parquet");
        Ok(RollingWriter {
            names: PartNames::new(path).ok_or_else(nameless)?,
            is_debezium: format == FileFormat::Debezium,
            is_lines: format == FileFormat::Lines,
            rolling,
            host: Arc::clone(opening.host),
            memory: opening.memory,
            identity: opening.identity.clone(),
            published_epoch,
            has_started: false,
            manifest: PartManifest::default(),
            open: None,
        })
    }

    /// Adds frames to the parts, in a run without `--state`.
    pub(crate) fn write(&mut self, frames: &[u8]) -> Result<()> {
        self.add_all(frames).map_err(|error| self.unwritable(error))
    }

    /// Adds the frames of a checkpoint's `outbox` that the parts do not hold yet.
    pub(crate) fn publish(&mut self, epoch: u64, outbox: &Path) -> Result<()> {
        self.start(epoch)?;
        if self.manifest.epoch < epoch {
            self.manifest.epoch = epoch;
            self.manifest.taken = 0;
        }
        let mut frames = File::open(outbox).map_err(Error::io("read", outbox))?;
        frames.seek(SeekFrom::Start(self.manifest.taken)).map_err(Error::io("read", outbox))?;
        self.add_all(BufReader::new(frames)).and_then(|()| self.save_manifest()).map_err(|error| self.unwritable(error))
    }

    /// Ends the open part, if there is one, and brings it into view.
    pub(crate) fn seal(&mut self) -> Result<()> {
        self.end_part().map_err(|error| self.unwritable(error))
    }

    pub(crate) fn seal_if_old(&mut self) -> Result<()> {
        let now = self.host.now();
        let is_old = |open: &OpenPart| self.rolling.age.is_some_and(|age| now.abs_diff(open.opened) >= age as u64);
        if self.open.as_ref().is_some_and(is_old) { self.seal() } else { Ok(()) }
    }

    /// Recovers what an earlier run left, at the first call only. The state has made no output after that of the epoch
    /// `latest`.
    pub(crate) fn start(&mut self, latest: u64) -> Result<()> {
        if std::mem::replace(&mut self.has_started, true) {
            return Ok(());
        }
        let Some(published_epoch) = self.published_epoch else {
            return self.begin().map_err(|error| self.unwritable(error));
        };
        let found = PartManifest::load(&self.names).map_err(|error| self.unwritable(error))?;
        let own = found
            .filter(|manifest| Some(&manifest.owner) == self.identity.as_ref() && manifest.epoch >= published_epoch);
        self.manifest = own.ok_or_else(|| self.changed(&self.names.hidden("ledger")))?;
        if self.manifest.is_debezium != self.is_debezium || self.manifest.is_lines != self.is_lines {
            let message = format!("{} was begun in another format", self.names.pattern());
            return Err(Error::outside(message, "give the sink a new path"));
        }
        if self.manifest.epoch > latest {
            let message = format!("{} holds rows that the state knows nothing of", self.names.pattern());
            return Err(Error::outside(message, "use the state that wrote them, or give the sink a new path"));
        }
        self.reveal(self.manifest.part.saturating_sub(1)).map_err(|error| self.unwritable(error))?;
        let journal = self.names.journal(self.manifest.part);
        let frames = || Ok::<_, io::Error>(BufReader::new(File::open(&journal)?.take(self.manifest.journal_bytes)));
        if self.manifest.journal_bytes == 0 {
            // Nothing in the open part was published, so its files are only leftovers.
            ignore_missing(fs::remove_file(self.names.draft(self.manifest.part)))
                .map_err(|error| self.unwritable(error))?;
            return ignore_missing(fs::remove_file(&journal)).map_err(|error| self.unwritable(error));
        }
        if frames().and_then(crc_of).ok() != Some(self.manifest.journal_crc) {
            return Err(self.changed(&journal));
        }
        let frames = frames().map_err(Error::io("read", &journal))?;
        self.rebuild(frames).map_err(|error| self.unwritable(error))
    }

    /// Starts a sink that has not run before. Parts that are there already may have been read, so they are neither
    /// replaced nor removed.
    fn begin(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.names.folder)?;
        let highest = self.names.highest()?;
        if highest > 0 {
            self.host.warn(&format!("{} holds parts of another run; new ones come after them", self.names.pattern()));
        }
        self.manifest = PartManifest {
            owner: self.identity.clone().unwrap_or_default(),
            part: highest + 1,
            is_debezium: self.is_debezium,
            is_lines: self.is_lines,
            ..PartManifest::default()
        };
        // A trial finds a folder that cannot be written before the work, not after it.
        let draft = self.names.draft(self.manifest.part);
        File::create(&draft)?;
        fs::remove_file(draft)?;
        self.save_manifest()
    }

    /// Makes the part that a crash left open again from its journal, and ends it.
    fn rebuild(&mut self, mut frames: impl BufRead) -> io::Result<()> {
        let mut buffer = Vec::new();
        while let Some(frame) = PartFrame::read(&mut frames, &mut buffer)? {
            let mut open = self.open.take().map_or_else(|| self.open_part(&frame, None), Ok)?;
            open.draft.add(&frame, self.memory)?;
            self.open = Some(open);
        }
        self.end_part()
    }

    fn open_part(&self, first: &PartFrame, journal: Option<File>) -> io::Result<OpenPart> {
        let draft = InProgressPart::create(&self.names.draft(self.manifest.part), first, self.memory)?;
        Ok(OpenPart { draft, signature: first.signature.to_vec(), journal, opened: self.host.now() })
    }

    fn add_all(&mut self, mut frames: impl BufRead) -> io::Result<()> {
        let mut buffer = Vec::new();
        while let Some(frame) = PartFrame::read(&mut frames, &mut buffer)? {
            if self.open.as_ref().is_some_and(|open| open.signature != frame.signature) {
                self.end_part()?;
            }
            let mut open = match self.open.take() {
                Some(open) => open,
                None => {
                    let journal = self.identity.as_ref().map(|_| File::create(self.names.journal(self.manifest.part)));
                    self.open_part(&frame, journal.transpose()?)?
                }
            };
            open.draft.add(&frame, self.memory)?;
            if let Some(journal) = &mut open.journal {
                journal.write_all(frame.bytes)?;
                let mut crc = crc32fast::Hasher::new_with_initial(self.manifest.journal_crc);
                crc.update(frame.bytes);
                self.manifest.journal_crc = crc.finalize();
                self.manifest.journal_bytes += frame.bytes.len() as u64;
                self.manifest.taken += frame.bytes.len() as u64;
            }
            let is_full = self.rolling.bytes.is_some_and(|max_bytes| open.draft.size() >= max_bytes);
            self.open = Some(open);
            if is_full {
                self.end_part()?;
            }
        }
        Ok(())
    }

    fn end_part(&mut self) -> io::Result<()> {
        let Some(open) = self.open.take() else { return Ok(()) };
        open.draft.finish()?;
        let number = self.manifest.part;
        self.manifest.part = number + 1;
        self.manifest.journal_bytes = 0;
        self.manifest.journal_crc = 0;
        self.save_manifest()?;
        fs::rename(self.names.draft(number), self.names.part(number))?;
        self.remove_journal(number)
    }

    /// With `--state`, makes the journal durable and then saves the manifest.
    fn save_manifest(&self) -> io::Result<()> {
        if let Some(journal) = self.open.as_ref().and_then(|open| open.journal.as_ref()) {
            journal.sync_data()?;
        }
        if self.identity.is_some() { self.manifest.save(&self.names) } else { Ok(()) }
    }

    /// Gives a whole part its final name, unless an earlier run did.
    fn reveal(&self, number: u64) -> io::Result<()> {
        ignore_missing(fs::rename(self.names.draft(number), self.names.part(number)))?;
        self.remove_journal(number)
    }

    /// Removes the journal of a part that is in view, and makes the part's name durable.
    fn remove_journal(&self, number: u64) -> io::Result<()> {
        ignore_missing(fs::remove_file(self.names.journal(number)))?;
        self.names.sync()
    }

    fn unwritable(&self, source: io::Error) -> Error {
        Error::Io { action: format!("write {}", self.names.pattern()), source }
    }

    fn changed(&self, file: &Path) -> Error {
        let message = format!("{} no longer holds what an earlier run wrote to it", file.display());
        Error::outside(message, "put it back as it was, or give the sink a new path")
    }
}

/// Takes a missing file for success, for a step that an earlier run may have taken.
fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
