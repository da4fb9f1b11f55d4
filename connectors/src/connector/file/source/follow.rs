//! Follows all the files that match a pattern, as they grow, appear and are rotated.
//!
//! The pattern is polled. A file is known by its device and inode, not by its name, and each has a partition id that is
//! never used again.
//!
//! Files of rows are read side by side. Files of Debezium's events are read [in order](super::event_order): each only
//! once all before it have been read to their present ends.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use weir_exec::{Delivery, Error, Host, Limits, Opening, Result, Source, run_tasks};

use super::followed_file::{FileId, FollowedFile, file_id};
use super::pattern::{FilePattern, MatchedFile};
use super::position::{FileProgress, FileSourcePosition};
use crate::descriptor::saved_position;
use crate::format::Compression;
use crate::input::batching::{BatchFiller, MIN_TEXT_BYTES, ReadBudget, ReadRound};
use crate::input::context::ReadContext;
use crate::input::text::TextInput;

/// With nothing to read, the source pauses this many times as long as a scan of the files takes.
const PAUSE_PER_SCAN: u32 = 200;
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// The file source with `follow`.
pub(crate) struct FollowedFiles {
    filler: BatchFiller,
    watcher: FileWatcher,
}

/// Finds the files to follow, and reads what they gain.
struct FileWatcher {
    pattern: FilePattern,
    context: ReadContext,
    host: Arc<dyn Host>,
    /// Files of Debezium's events are sorted into their order by each scan.
    followed: Vec<FollowedFile>,
    /// The highest sort name among the files of Debezium's events that were applied and are no longer followed.
    last_closed: Option<String>,
    /// Whether the latest round ended at a half-written event, for which the files after it must wait.
    is_held_up: bool,
    /// How many partition ids have been given out, which is also the next id.
    partitions: u32,
    /// The compressed files that have been warned of.
    skipped: HashSet<String>,
    next_scan: Instant,
}

impl FollowedFiles {
    pub(crate) fn open(pattern: FilePattern, context: ReadContext, opening: &Opening) -> Result<FollowedFiles> {
        let stored: FileSourcePosition = saved_position(opening)?.unwrap_or_default();
        let mut watcher = FileWatcher {
            pattern,
            context,
            host: Arc::clone(opening.host),
            followed: Vec::new(),
            last_closed: stored.last_closed,
            is_held_up: false,
            partitions: stored.partitions,
            skipped: HashSet::new(),
            next_scan: Instant::now(),
        };
        for progress in &stored.files {
            watcher.resume(progress)?;
        }
        watcher.scan()?;
        if watcher.followed.is_empty() {
            watcher.host.warn(&format!("there is no file {} yet; waiting for one", watcher.pattern.text));
        }
        Ok(FollowedFiles { filler: BatchFiller::new(opening.host), watcher })
    }
}

impl FileWatcher {
    /// Whether the files are one history, and so must be read one after another.
    fn is_ordered(&self) -> bool {
        self.context.changes.is_some()
    }

    /// Remembers how far the history has come, when the file with this `applied_name` is no longer followed.
    fn note_closed(&mut self, applied_name: Option<&str>) {
        if self.is_ordered() && applied_name > self.last_closed.as_deref() {
            self.last_closed = applied_name.map(str::to_string);
        }
    }

    /// The highest sort name among the files from which anything has been read.
    fn last_applied(&self) -> Option<String> {
        let applied = self.followed.iter().filter_map(FollowedFile::applied_name);
        applied.chain(self.last_closed.as_deref()).max().map(str::to_string)
    }

    /// Opens a file to follow it. Returns `None` if the file is gone, or is followed already.
    fn open_file(&self, path: &Path, name: &str, partition: u32) -> Result<Option<FollowedFile>> {
        match FollowedFile::open(path, TextInput::new(name, partition, &self.context)) {
            Ok(file) => Ok(self.followed.iter().all(|known| known.id != file.id).then_some(file)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("open", Path::new(name))(error)),
        }
    }

    /// Finds the file that an earlier run followed, under its old name or a new one, and goes on where that run
    /// stopped. If no file holds what was read, it warns that rows may be missed.
    fn resume(&mut self, progress: &FileProgress) -> Result<()> {
        let named = self.pattern.path_of(&progress.name);
        // With nothing read, there is no telling a renamed file from a stranger that was given its inode.
        let renamed = if progress.position.offset > 0 { renamed_file(&named, progress.inode) } else { None };
        for path in renamed.iter().chain([&named]) {
            if let Some(mut file) = self.open_file(path, &progress.name, progress.partition)?
                && file.resume(progress, &self.context)?
            {
                self.followed.push(file);
                return Ok(());
            }
        }
        self.host.warn(&format!(
            "{} was truncated, replaced or removed since the last run; any rows that it gained before that are missed",
            progress.name
        ));
        self.note_closed(progress.applied_name());
        if let Some(mut file) = self.open_file(&named, &progress.name, self.partitions)?
            && file.id.inode == progress.inode
        {
            file.start_after_truncation(progress);
            self.followed.push(file);
            self.partitions += 1;
        }
        Ok(())
    }

    /// Lists the pattern. If order matters, no file is listed without the earlier ones that were made before it.
    ///
    /// A listing may miss a file that is made meanwhile, and yet show the next. So a new file counts only once a second
    /// listing has had the chance to show those before it.
    fn list(&self, known: &HashSet<FileId>) -> Result<Vec<MatchedFile>> {
        let files = self.pattern.list()?;
        if !self.is_ordered() {
            return Ok(files);
        }
        let is_new =
            |found: &MatchedFile| !known.contains(&file_id(&found.metadata)) && !self.skipped.contains(&found.name);
        let Some(last_new) = files.iter().rfind(|found| is_new(found)) else { return Ok(files) };
        let mut again = self.pattern.list()?;
        again.retain(|found| found.name <= last_new.name || !is_new(found));
        Ok(again)
    }

    /// Lists the pattern, starts to follow new files, and notes which of the others have changed or been renamed.
    fn scan(&mut self) -> Result<()> {
        let known: HashSet<FileId> = self.followed.iter().map(|file| file.id).collect();
        let files = self.list(&known)?;
        let mut names = HashMap::new();
        for found in &files {
            let id = file_id(&found.metadata);
            names.entry(id).or_insert(found.name.as_str());
            if Compression::of_path(&found.path).is_some() {
                if self.skipped.insert(found.name.clone()) {
                    self.host.warn(&format!("{} is compressed, so it is not followed", found.name));
                }
            } else if !known.contains(&id)
                && let Some(file) = self.open_file(&found.path, &found.name, self.partitions)?
            {
                self.followed.push(file);
                self.partitions += 1;
            }
        }
        // Later files are measured first. Whatever was written to an earlier file before them is then seen too.
        self.sort_if_ordered();
        for file in self.followed.iter_mut().rev() {
            file.refresh(names.get(&file.id).copied())?;
        }
        // A file that was renamed may have another turn now.
        self.sort_if_ordered();
        Ok(())
    }

    fn sort_if_ordered(&mut self) {
        if self.is_ordered() {
            self.followed.sort_by(|a, b| a.sort_key().cmp(&b.sort_key()));
        }
    }

    /// Waits until a scan is due, and then reads what the files have gained.
    fn round(&mut self, budget: ReadBudget) -> Result<ReadRound> {
        let pause = self.next_scan.saturating_duration_since(Instant::now());
        sleep(pause.min(budget.wait));
        if pause > budget.wait {
            return Ok(ReadRound::default());
        }
        let started = Instant::now();
        self.scan()?;
        let pause = (started.elapsed() * PAUSE_PER_SCAN).clamp(MIN_PAUSE, MAX_PAUSE);
        let mut round = if self.is_ordered() {
            self.read_in_order(budget.text_bytes)?
        } else {
            self.read_side_by_side(budget.text_bytes)?
        };
        self.close_rotated(&mut round)?;
        self.context.warnings.report(round.warnings.drain(..));
        if self.is_held_up || !self.followed.iter().any(|file| file.is_behind) {
            self.next_scan = Instant::now() + pause;
        }
        Ok(round)
    }

    /// Closes the rotated files that have gone quiet, and adds their last lines to `round`.
    fn close_rotated(&mut self, round: &mut ReadRound) -> Result<()> {
        let closing: Vec<FollowedFile> = self.followed.extract_if(.., |file| file.can_close()).collect();
        for mut file in closing {
            let last_line = file.finish()?;
            if self.is_ordered() && !last_line.slices.is_empty() {
                file.warn_if_late(self.last_applied().as_deref(), &*self.host);
            }
            round.add(last_line);
            self.note_closed(file.applied_name());
        }
        Ok(())
    }

    /// Reads about `bytes` of Debezium's events, and stops at the first file that is not read to its present end. The
    /// files after it stay behind, so none of them is taken for idle.
    fn read_in_order(&mut self, bytes: usize) -> Result<ReadRound> {
        let last_applied = self.last_applied();
        let last_waiting = self.followed.iter().rposition(FollowedFile::has_waiting_events);
        let mut round = ReadRound::default();
        let mut bytes_left = bytes;
        self.is_held_up = false;
        for (index, file) in self.followed.iter_mut().enumerate() {
            let slices_before = round.slices.len();
            if file.is_behind && bytes_left > 0 {
                let share = bytes_left.max(MIN_TEXT_BYTES);
                bytes_left = bytes_left.saturating_sub(file.unread_bytes());
                round.add(file.read_more(share, &self.context, &*self.host)?);
            }
            if file.has_open_line() && last_waiting.is_some_and(|waiting| index < waiting) {
                match file.decode_open_line(&*self.host)? {
                    Some(last_line) => round.add(last_line),
                    None => self.is_held_up = true,
                }
            }
            if round.slices.len() > slices_before {
                file.warn_if_late(last_applied.as_deref(), &*self.host);
            }
            if file.is_behind || self.is_held_up {
                break;
            }
        }
        Ok(round)
    }

    /// Reads about `bytes` from the files that are behind. Rotated files come first. The others get equal shares, so
    /// that none holds the watermark back.
    fn read_side_by_side(&mut self, bytes: usize) -> Result<ReadRound> {
        let FileWatcher { followed, context, host, .. } = self;
        let mut behind: Vec<&mut FollowedFile> = followed.iter_mut().filter(|file| file.is_behind).collect();
        if behind.iter().any(|file| file.is_rotated()) {
            behind.retain(|file| file.is_rotated());
        }
        let share = (bytes / behind.len().max(1)).max(MIN_TEXT_BYTES);
        let context = &*context;
        let host = &**host;
        ReadRound::concat(run_tasks(behind, |file| file.read_more(share, context, host)))
    }
}

/// The file in the same folder that has the inode which `path` had, unless `path` has it still.
pub(super) fn renamed_file(path: &Path, inode: u64) -> Option<PathBuf> {
    let has_inode = |path: &Path| fs::metadata(path).is_ok_and(|found| found.is_file() && found.ino() == inode);
    if has_inode(path) {
        return None;
    }
    fs::read_dir(path.parent()?).ok()?.flatten().map(|sibling| sibling.path()).find(|sibling| has_inode(sibling))
}

impl Source for FollowedFiles {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let delivery = self.filler.fill(limits, |budget| self.watcher.round(budget))?;
        Ok(Delivery { partitions: self.watcher.followed.iter().map(FollowedFile::partition).collect(), ..delivery })
    }

    fn position(&self) -> Json {
        let files = self.watcher.followed.iter().map(FollowedFile::progress).collect();
        let last_closed = self.watcher.last_closed.clone();
        let stored = FileSourcePosition { files, partitions: self.watcher.partitions, last_closed };
        json!(stored)
    }
}
