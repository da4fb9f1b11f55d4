//! Reads files once, in name order. A file that is not yet begun is a partition too, so that no window closes early.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use serde_json::{Value as Json, json};
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Result, Source};

use super::avro_file::AvroFile;
use super::ledger::{Entry, Ledger, Stamp};
use super::parquet_file::ParquetFile;
use super::pattern::{Found, Pattern};
use super::text_file::TextFile;
use crate::descriptor::saved_position;
use crate::format::FileFormat;
use crate::input::batching::{Batching, Budget, Round};
use crate::input::reading::Reading;
use crate::input::text::Mark;

const FILES_PER_ROUND: usize = 32;

/// Choosing what to read is in order, and apart from decoding it, so that small files can be decoded side by side.
pub trait OpenFile: Send {
    /// Chooses what to decode next, until the budget is spent or the file ends.
    fn choose(&mut self, budget: &mut Budget) -> Result<()>;
    fn decode(&mut self) -> Result<Round>;
    /// Whether all of it has been chosen.
    fn is_exhausted(&self) -> bool;
    fn share_read(&self) -> f64;
    fn mark(&self) -> Mark;
}

struct Unfinished {
    found: Found,
    /// Its place in the ledger.
    entry: usize,
    partition: Partition,
}

struct Queue {
    reading: Reading,
    ledger: Ledger,
    unfinished: VecDeque<Unfinished>,
    /// The first of the unfinished files, once it is begun.
    current: Option<Box<dyn OpenFile>>,
    finished_bytes: u64,
    all_bytes: u64,
}

pub struct Bounded {
    batching: Batching,
    queue: Queue,
    /// Whether the files have yet to be listed in a delivery without rows. Only so does the engine learn of an empty
    /// file that the first delivery would read to its end.
    must_list_files: bool,
}

impl Bounded {
    pub fn open(pattern: &Pattern, reading: Reading, opening: &Opening) -> Result<Bounded> {
        let mut ledger: Ledger = saved_position(opening)?.unwrap_or_default();
        let files = pattern.list()?;
        if files.is_empty() && ledger.files.is_empty() {
            return Err(pattern.nothing_found());
        }
        let known: HashMap<_, _> = ledger.files.iter().enumerate().map(|(at, file)| (file.name.clone(), at)).collect();
        let mut unfinished = VecDeque::new();
        for found in files {
            let entry = known.get(&found.name).copied().unwrap_or_else(|| {
                ledger.files.push(Entry { name: found.name.clone(), partition: ledger.partitions, ..Entry::default() });
                ledger.partitions += 1;
                ledger.files.len() - 1
            });
            let Entry { partition: id, stamp, finished, .. } = ledger.files[entry];
            if !finished || stamp != Stamp::of(&found.metadata) {
                let partition = Partition { id, name: found.name.as_str().into(), caught_up: false };
                unfinished.push_back(Unfinished { found, entry, partition });
            }
        }
        let all_bytes = unfinished.iter().map(|file| file.found.metadata.len()).sum();
        let queue = Queue { reading, ledger, unfinished, current: None, finished_bytes: 0, all_bytes };
        Ok(Bounded { batching: Batching::new(opening.host), must_list_files: queue.unfinished.len() > 1, queue })
    }
}

impl Queue {
    fn round(&mut self, mut budget: Budget) -> Result<Round> {
        let mut open = Vec::new();
        while open.len() < self.unfinished.len().min(FILES_PER_ROUND) && !budget.is_spent() {
            let mut file = match self.current.take() {
                Some(file) => file,
                None => self.begin(open.len())?,
            };
            file.choose(&mut budget)?;
            open.push(file);
        }
        let mut round = Round::joined(open.par_iter_mut().map(|file| file.decode()).collect())?;
        self.reading.warnings.give(round.warnings.drain(..));
        for file in open {
            let first = &self.unfinished[0];
            let entry = &mut self.ledger.files[first.entry];
            (entry.mark, entry.finished) = (file.mark(), file.is_exhausted());
            if entry.finished {
                self.finished_bytes += first.found.metadata.len();
                self.unfinished.pop_front();
            } else {
                self.current = Some(file);
            }
        }
        Ok(Round { ended: self.unfinished.is_empty(), ..round })
    }

    fn begin(&mut self, place: usize) -> Result<Box<dyn OpenFile>> {
        let Unfinished { found, entry, .. } = &self.unfinished[place];
        let failed = Error::io("open", Path::new(&found.name));
        let file = Arc::new(File::open(&found.path).map_err(failed)?);
        let metadata = file.metadata().map_err(failed)?;
        let (entry, stamp) = (&mut self.ledger.files[*entry], Stamp::of(&metadata));
        let open: Box<dyn OpenFile> = match self.reading.file_format {
            FileFormat::Avro => Box::new(AvroFile::open(file, stamp, entry, &self.reading)?),
            FileFormat::Parquet => Box::new(ParquetFile::open(file, stamp, entry, &self.reading)?),
            _ => Box::new(TextFile::open(file, stamp, entry, &self.reading)?),
        };
        (entry.stamp, entry.inode) = (stamp, metadata.ino());
        Ok(open)
    }

    fn share_done(&self) -> f64 {
        let Some(first) = self.unfinished.front() else { return 1.0 };
        let begun = self.current.as_ref().map_or(0.0, |file| file.share_read()) * first.found.metadata.len() as f64;
        (self.finished_bytes as f64 + begun) / self.all_bytes.max(1) as f64
    }
}

impl Source for Bounded {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let delivery = match std::mem::take(&mut self.must_list_files) {
            true => Delivery::default(),
            false => self.batching.fill(limits, |budget| self.queue.round(budget))?,
        };
        let partitions = self.queue.unfinished.iter().map(|file| file.partition.clone()).collect();
        Ok(Delivery { partitions, done: Some(self.queue.share_done()), ..delivery })
    }

    fn position(&self) -> Json {
        json!(self.queue.ledger)
    }
}
