//! Reads files once, in name order.
//!
//! A file that is not yet begun is a partition too, so that no window closes before its rows have been read. A later
//! run skips a finished file whose size and modification time are the same.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value as Json, json};
use weir_exec::{Delivery, EarlyFilter, Error, Host, Limits, Opening, Partition, Result, Source, run_tasks};

use super::avro_file::AvroFile;
use super::parquet_file::ParquetFileReader;
use super::pattern::{FilePattern, MatchedFile};
use super::position::{FileProgress, FileSourcePosition, FileStamp};
use super::text_file::TextFile;
use crate::descriptor::saved_position;
use crate::format::FileFormat;
use crate::input::batching::{BatchFiller, ReadBudget, ReadRound};
use crate::input::context::ReadContext;
use crate::input::text::ReadPosition;

const FILES_PER_ROUND: usize = 32;

/// An open file of any format.
///
/// A round first chooses what to read from each file, in order, and then decodes all of that in parallel. So many small
/// files keep the workers as busy as one large file does.
pub(crate) trait BoundedFileReader: Send {
    /// Chooses what to decode next, until the budget is spent or the file ends.
    fn choose(&mut self, budget: &mut ReadBudget) -> Result<()>;
    /// Decodes what has been chosen.
    fn decode(&mut self) -> Result<ReadRound>;
    /// Whether all of the file has been chosen.
    fn is_exhausted(&self) -> bool;
    /// How much of the file has been read, from 0 to 1.
    fn fraction_read(&self) -> f64;
    /// Where a later run would go on. This is valid once what was chosen has been decoded.
    fn position(&self) -> ReadPosition;
}

/// A file that has not been read to its end.
struct UnfinishedFile {
    found: MatchedFile,
    /// The file's index among the `files` of the source's position.
    file_index: usize,
    partition: Partition,
    /// Whether the file has been warned of for coming after one with a later name.
    is_known_late: bool,
    /// In a replay, the offset up to which the file is read.
    limit: Option<u64>,
}

/// The files that are left to read, in order.
struct FileQueue {
    context: ReadContext,
    host: Arc<dyn Host>,
    stored: FileSourcePosition,
    /// For Debezium's events, the highest sort name among the files that earlier runs applied.
    last_applied: Option<String>,
    unfinished: VecDeque<UnfinishedFile>,
    /// The first of the unfinished files, once it is begun.
    current: Option<Box<dyn BoundedFileReader>>,
    /// The total size of the files that this run has finished.
    finished_bytes: u64,
    /// The total size of the files that this run has to read.
    all_bytes: u64,
}

/// The file source without `follow`.
pub(crate) struct BoundedFiles {
    filler: BatchFiller,
    queue: FileQueue,
    /// Whether the files have yet to be listed in a delivery without rows. Only so does the engine learn of an empty
    /// file that the first delivery would read to its end.
    must_list_files: bool,
    /// In a replay, the files in which the flow goes on afterwards.
    continued_files: Vec<Partition>,
}

impl BoundedFiles {
    pub(crate) fn open(pattern: &FilePattern, context: ReadContext, opening: &Opening) -> Result<BoundedFiles> {
        let mut stored: FileSourcePosition = saved_position(opening)?.unwrap_or_default();
        let files = pattern.list()?;
        if files.is_empty() && stored.files.is_empty() {
            return Err(pattern.nothing_found());
        }
        let known: HashMap<_, _> = stored.files.iter().enumerate().map(|(at, file)| (file.name.clone(), at)).collect();
        let mut unfinished = VecDeque::new();
        for found in files {
            let file_index = known.get(&found.name).copied().unwrap_or_else(|| {
                stored.files.push(FileProgress {
                    name: found.name.clone(),
                    partition: stored.partitions,
                    ..FileProgress::default()
                });
                stored.partitions += 1;
                stored.files.len() - 1
            });
            let FileProgress { partition: id, stamp, finished, .. } = stored.files[file_index];
            if !finished || stamp != FileStamp::of(&found.metadata) {
                let partition = Partition { id, name: found.name.as_str().into(), caught_up: false };
                unfinished.push_back(UnfinishedFile {
                    found,
                    file_index,
                    partition,
                    is_known_late: false,
                    limit: None,
                });
            }
        }
        let last_applied = if context.changes.is_some() { stored.last_applied().map(str::to_string) } else { None };
        let mut files = BoundedFiles::new(unfinished, stored, context, opening);
        files.queue.last_applied = last_applied;
        Ok(files)
    }

    /// Reads each of the `found` files as far as its earlier progress. `stored` says how far this has come.
    pub(super) fn of_past(
        found: Vec<(MatchedFile, FileProgress)>,
        mut stored: FileSourcePosition,
        continued_files: Vec<Partition>,
        context: ReadContext,
        opening: &Opening,
    ) -> BoundedFiles {
        let known: HashMap<_, _> = stored.files.iter().enumerate().map(|(at, file)| (file.partition, at)).collect();
        let mut unfinished = VecDeque::new();
        for (found, read) in found {
            let (partition, limit) = (read.as_partition(), Some(read.position.offset));
            let file_index = known.get(&read.partition).copied().unwrap_or_else(|| {
                stored.files.push(FileProgress {
                    position: ReadPosition::default(),
                    stamp: FileStamp::default(),
                    finished: false,
                    ..read
                });
                stored.files.len() - 1
            });
            unfinished.push_back(UnfinishedFile { found, file_index, partition, is_known_late: false, limit });
        }
        BoundedFiles { continued_files, ..BoundedFiles::new(unfinished, stored, context, opening) }
    }

    fn new(
        unfinished: VecDeque<UnfinishedFile>,
        stored: FileSourcePosition,
        context: ReadContext,
        opening: &Opening,
    ) -> Self {
        let all_bytes = unfinished.iter().map(|file| file.found.metadata.len()).sum();
        let host = Arc::clone(opening.host);
        let queue = FileQueue {
            context,
            host,
            stored,
            last_applied: None,
            unfinished,
            current: None,
            finished_bytes: 0,
            all_bytes,
        };
        let must_list_files = queue.unfinished.len() > 1;
        BoundedFiles { filler: BatchFiller::new(opening.host), must_list_files, queue, continued_files: Vec::new() }
    }
}

/// Opens a file where `progress` has left it, to be read to its end or up to the offset `limit`.
pub(super) fn open_reader(
    file: Arc<File>,
    stamp: FileStamp,
    progress: &FileProgress,
    limit: Option<u64>,
    context: &ReadContext,
) -> Result<Box<dyn BoundedFileReader>> {
    Ok(match context.file_format {
        FileFormat::Avro => Box::new(AvroFile::open(file, stamp, progress, limit, context)?),
        FileFormat::Parquet => Box::new(ParquetFileReader::open(file, stamp, progress, limit, context)?),
        _ => Box::new(TextFile::open(file, stamp, progress, limit, context)?),
    })
}

impl FileQueue {
    /// Reads from the first unfinished files until the budget is spent. Only the last of them can be left open.
    fn round(&mut self, mut budget: ReadBudget) -> Result<ReadRound> {
        let mut open = Vec::new();
        while open.len() < self.unfinished.len().min(FILES_PER_ROUND) && !budget.is_spent() {
            let mut file = match self.current.take() {
                Some(file) => file,
                None => self.open_file(open.len())?,
            };
            file.choose(&mut budget)?;
            open.push(file);
        }
        let mut round = ReadRound::concat(run_tasks(open.iter_mut().collect(), |file| file.decode()))?;
        self.context.warnings.report(round.warnings.drain(..));
        for file in open {
            let first = &mut self.unfinished[0];
            let progress = &mut self.stored.files[first.file_index];
            if self.last_applied.is_some()
                && !first.is_known_late
                && round.slices.iter().any(|slice| slice.partition == first.partition.id)
            {
                first.is_known_late = progress.names().warn_if_late(self.last_applied.as_deref(), &*self.host);
            }
            progress.position = file.position();
            progress.finished = file.is_exhausted();
            if progress.finished {
                self.finished_bytes += first.found.metadata.len();
                self.unfinished.pop_front();
            } else {
                self.current = Some(file);
            }
        }
        Ok(ReadRound { ended: self.unfinished.is_empty(), ..round })
    }

    /// Opens the unfinished file at `index`, where an earlier run left it if one did.
    fn open_file(&mut self, index: usize) -> Result<Box<dyn BoundedFileReader>> {
        let UnfinishedFile { found, file_index, limit, .. } = &self.unfinished[index];
        let failed = Error::io("open", Path::new(&found.name));
        let file = Arc::new(File::open(&found.path).map_err(failed)?);
        let metadata = file.metadata().map_err(failed)?;
        let progress = &mut self.stored.files[*file_index];
        let stamp = FileStamp::of(&metadata);
        let open = open_reader(file, stamp, progress, *limit, &self.context)?;
        progress.stamp = stamp;
        progress.inode = metadata.ino();
        Ok(open)
    }

    fn fraction_done(&self) -> f64 {
        let Some(first) = self.unfinished.front() else { return 1.0 };
        let begun = self.current.as_ref().map_or(0.0, |file| file.fraction_read()) * first.found.metadata.len() as f64;
        (self.finished_bytes as f64 + begun) / self.all_bytes.max(1) as f64
    }
}

impl Source for BoundedFiles {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let delivery = if std::mem::take(&mut self.must_list_files) {
            Delivery::default()
        } else {
            self.filler.fill(limits, |budget| self.queue.round(budget))?
        };
        let partitions = self.queue.unfinished.iter().map(|file| file.partition.clone()).collect();
        Ok(Delivery { partitions, done: Some(self.queue.fraction_done()), ..delivery })
    }

    fn position(&self) -> Json {
        json!(self.queue.stored)
    }

    fn paused_partitions(&self) -> Vec<Partition> {
        let unfinished: HashSet<u32> = self.queue.unfinished.iter().map(|file| file.partition.id).collect();
        self.continued_files.iter().filter(|file| !unfinished.contains(&file.id)).cloned().collect()
    }

    fn offer_filter(&mut self, filter: EarlyFilter) {
        self.queue.context.early_filter = Some(Arc::new(filter));
    }

    fn may_grow(&self) -> bool {
        true
    }
}
