//! Fills parts and brings them into view. A crash may come between any two steps.
//!
//! Half a Parquet file cannot be read, so with `--state` the open part's pieces also go to a journal, from which the
//! next run makes that part again. A part ends in three steps: its draft is made whole, the ledger moves on to the next
//! number, and the draft is renamed. A run that finds the second done and not the third does the third.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use weir_exec::{Error, Host, Opening, Result};

use super::Roll;
use super::draft::Draft;
use super::ledger::Ledger;
use super::names::Names;
use super::piece::Piece;

struct OpenPart {
    draft: Draft,
    layout: Vec<u8>,
    journal: Option<File>,
    opened: i64,
}

pub struct Roller {
    names: Names,
    roll: Roll,
    host: Arc<dyn Host>,
    memory: usize,
    /// With `--state`.
    identity: Option<String>,
    /// The last epoch that the state knows to be published, if the sink has run before.
    settled: Option<u64>,
    /// Nothing is touched until the run is sure to start.
    has_started: bool,
    ledger: Ledger,
    open: Option<OpenPart>,
}

impl Roller {
    pub fn new(path: &Path, roll: Roll, settled: Option<u64>, opening: &Opening) -> Result<Roller> {
        let nameless = || Error::outside(format!("{} names no file", path.display()), "for example: out/sales.parquet");
        Ok(Roller {
            names: Names::new(path).ok_or_else(nameless)?,
            roll,
            host: Arc::clone(opening.host),
            memory: opening.memory,
            identity: opening.identity.clone(),
            settled,
            has_started: false,
            ledger: Ledger::default(),
            open: None,
        })
    }

    pub fn write(&mut self, pieces: &[u8]) -> Result<()> {
        self.add_all(pieces).map_err(|error| self.unwritable(error))
    }

    pub fn publish(&mut self, epoch: u64, outbox: &Path) -> Result<()> {
        self.start(epoch)?;
        if self.ledger.epoch < epoch {
            (self.ledger.epoch, self.ledger.taken) = (epoch, 0);
        }
        let mut pieces = File::open(outbox).map_err(Error::io("read", outbox))?;
        pieces.seek(SeekFrom::Start(self.ledger.taken)).map_err(Error::io("read", outbox))?;
        self.add_all(BufReader::new(pieces)).and_then(|()| self.record()).map_err(|error| self.unwritable(error))
    }

    pub fn seal(&mut self) -> Result<()> {
        self.end_part().map_err(|error| self.unwritable(error))
    }

    pub fn seal_if_old(&mut self) -> Result<()> {
        let now = self.host.now();
        let is_old = |open: &OpenPart| self.roll.age.is_some_and(|age| now.abs_diff(open.opened) >= age as u64);
        if self.open.as_ref().is_some_and(is_old) { self.seal() } else { Ok(()) }
    }

    /// Takes up what an earlier run left, once. The state has made no output after that of `latest`.
    pub fn start(&mut self, latest: u64) -> Result<()> {
        if std::mem::replace(&mut self.has_started, true) {
            return Ok(());
        }
        let Some(settled) = self.settled else { return self.begin().map_err(|error| self.unwritable(error)) };
        let found = Ledger::load(&self.names).map_err(|error| self.unwritable(error))?;
        let own = found.filter(|ledger| Some(&ledger.owner) == self.identity.as_ref() && ledger.epoch >= settled);
        self.ledger = own.ok_or_else(|| self.changed(&self.names.hidden("ledger")))?;
        if self.ledger.epoch > latest {
            let message = format!("{} holds rows that the state knows nothing of", self.names.pattern());
            return Err(Error::outside(message, "use the state that wrote them, or give the sink a new path"));
        }
        self.reveal(self.ledger.part.saturating_sub(1)).map_err(|error| self.unwritable(error))?;
        let journal = self.names.journal(self.ledger.part);
        let pieces = || Ok::<_, io::Error>(BufReader::new(File::open(&journal)?.take(self.ledger.journal_bytes)));
        if self.ledger.journal_bytes == 0 {
            let leftovers = if_there(fs::remove_file(self.names.draft(self.ledger.part)));
            return leftovers
                .and_then(|()| if_there(fs::remove_file(&journal)))
                .map_err(|error| self.unwritable(error));
        }
        if pieces().and_then(crc_of).ok() != Some(self.ledger.journal_crc) {
            return Err(self.changed(&journal));
        }
        let pieces = pieces().map_err(Error::io("read", &journal))?;
        self.rebuild(pieces).map_err(|error| self.unwritable(error))
    }

    /// Parts that are there already may have been read, so they are neither replaced nor removed.
    fn begin(&mut self) -> io::Result<()> {
        fs::create_dir_all(&self.names.folder)?;
        let highest = self.names.highest()?;
        if highest > 0 {
            self.host.warn(&format!("{} holds parts of another run; new ones come after them", self.names.pattern()));
        }
        self.ledger =
            Ledger { owner: self.identity.clone().unwrap_or_default(), part: highest + 1, ..Ledger::default() };
        // A trial finds a folder that cannot be written before the work, not after it.
        let draft = self.names.draft(self.ledger.part);
        File::create(&draft)?;
        fs::remove_file(draft)?;
        self.record()
    }

    /// Makes the part that a crash left open, and ends it.
    fn rebuild(&mut self, mut pieces: impl BufRead) -> io::Result<()> {
        let mut buffer = Vec::new();
        while let Some(piece) = Piece::read(&mut pieces, &mut buffer)? {
            let mut open = self.open.take().map_or_else(|| self.open_part(&piece, None), Ok)?;
            open.draft.add(&piece, self.memory)?;
            self.open = Some(open);
        }
        self.end_part()
    }

    fn open_part(&self, first: &Piece, journal: Option<File>) -> io::Result<OpenPart> {
        let draft = Draft::create(&self.names.draft(self.ledger.part), first)?;
        Ok(OpenPart { draft, layout: first.layout.to_vec(), journal, opened: self.host.now() })
    }

    fn add_all(&mut self, mut pieces: impl BufRead) -> io::Result<()> {
        let mut buffer = Vec::new();
        while let Some(piece) = Piece::read(&mut pieces, &mut buffer)? {
            if self.open.as_ref().is_some_and(|open| open.layout != piece.layout) {
                self.end_part()?;
            }
            let mut open = match self.open.take() {
                Some(open) => open,
                None => {
                    let journal = self.identity.as_ref().map(|_| File::create(self.names.journal(self.ledger.part)));
                    self.open_part(&piece, journal.transpose()?)?
                }
            };
            open.draft.add(&piece, self.memory)?;
            if let Some(journal) = &mut open.journal {
                journal.write_all(piece.bytes)?;
                let mut crc = crc32fast::Hasher::new_with_initial(self.ledger.journal_crc);
                crc.update(piece.bytes);
                self.ledger.journal_crc = crc.finalize();
                self.ledger.journal_bytes += piece.bytes.len() as u64;
                self.ledger.taken += piece.bytes.len() as u64;
            }
            let is_full = self.roll.bytes.is_some_and(|most| open.draft.size() >= most);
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
        let number = self.ledger.part;
        (self.ledger.part, self.ledger.journal_bytes, self.ledger.journal_crc) = (number + 1, 0, 0);
        self.record()?;
        fs::rename(self.names.draft(number), self.names.part(number))?;
        self.forget(number)
    }

    fn record(&self) -> io::Result<()> {
        if let Some(journal) = self.open.as_ref().and_then(|open| open.journal.as_ref()) {
            journal.sync_data()?;
        }
        if self.identity.is_some() { self.ledger.save(&self.names) } else { Ok(()) }
    }

    fn reveal(&self, number: u64) -> io::Result<()> {
        if_there(fs::rename(self.names.draft(number), self.names.part(number)))?;
        self.forget(number)
    }

    fn forget(&self, number: u64) -> io::Result<()> {
        if_there(fs::remove_file(self.names.journal(number)))?;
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

/// For a step that an earlier run may have taken.
fn if_there(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn crc_of(mut input: impl BufRead) -> io::Result<u32> {
    let mut crc = crc32fast::Hasher::new();
    loop {
        let bytes = input.fill_buf()?;
        let length = bytes.len();
        if length == 0 {
            return Ok(crc.finalize());
        }
        crc.update(bytes);
        input.consume(length);
    }
}
