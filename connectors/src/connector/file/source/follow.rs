//! Follows all the files that match a pattern, as they grow, appear and are rotated.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rayon::prelude::*;
use serde_json::{Value as Json, json};
use weir_exec::{Delivery, Error, Host, Limits, Opening, Result, Source};

use super::ledger::{Entry, Ledger};
use super::pattern::Pattern;
use super::tail::{FileId, Tail, file_id};
use crate::descriptor::saved_position;
use crate::format::Compression;
use crate::input::batching::{Batching, Budget, LEAST_TEXT, Round};
use crate::input::reading::Reading;
use crate::input::text::Text;

/// With nothing to read, it rests this many times as long as a look at the files takes.
const REST_PER_LOOK: u32 = 200;
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_secs(1);

pub struct Follow {
    batching: Batching,
    watch: Watch,
}

struct Watch {
    pattern: Pattern,
    reading: Reading,
    host: Arc<dyn Host>,
    tails: Vec<Tail>,
    partitions: u32,
    /// The compressed files that have been warned of.
    passed_over: HashSet<String>,
    next_look: Instant,
}

impl Follow {
    pub fn open(pattern: Pattern, reading: Reading, opening: &Opening) -> Result<Follow> {
        let ledger: Ledger = saved_position(opening)?.unwrap_or_default();
        let mut watch = Watch {
            pattern,
            reading,
            host: Arc::clone(opening.host),
            tails: Vec::new(),
            partitions: ledger.partitions,
            passed_over: HashSet::new(),
            next_look: Instant::now(),
        };
        for entry in &ledger.files {
            watch.resume(entry)?;
        }
        watch.look()?;
        if watch.tails.is_empty() {
            watch.host.warn(&format!("there is no file {} yet; waiting for one", watch.pattern.text));
        }
        Ok(Follow { batching: Batching::new(opening.host), watch })
    }
}

impl Watch {
    /// None if the file is gone, or is followed already.
    fn open_tail(&self, path: &Path, name: &str, partition: u32) -> Result<Option<Tail>> {
        match Tail::open(path, Text::new(name, partition, &self.reading)) {
            Ok(tail) => Ok(self.tails.iter().all(|known| known.id != tail.id).then_some(tail)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("open", Path::new(name))(error)),
        }
    }

    fn resume(&mut self, entry: &Entry) -> Result<()> {
        let named = self.pattern.path_of(&entry.name);
        // With nothing read, there is no telling a renamed file from a stranger that was given its inode.
        let renamed = if entry.mark.offset > 0 { renamed_file(&named, entry.inode) } else { None };
        for path in renamed.iter().chain([&named]) {
            if let Some(mut tail) = self.open_tail(path, &entry.name, entry.partition)?
                && tail.resume(entry, &self.reading)?
            {
                self.tails.push(tail);
                return Ok(());
            }
        }
        self.host.warn(&format!(
            "{} was truncated, replaced or removed since the last run; any rows that it gained before that are missed",
            entry.name
        ));
        if let Some(mut tail) = self.open_tail(&named, &entry.name, self.partitions)?
            && tail.id.1 == entry.inode
        {
            tail.start_after_truncation(entry);
            self.tails.push(tail);
            self.partitions += 1;
        }
        Ok(())
    }

    fn look(&mut self) -> Result<()> {
        let files = self.pattern.list()?;
        let known: HashSet<FileId> = self.tails.iter().map(|tail| tail.id).collect();
        let mut names = HashMap::new();
        for found in &files {
            let id = file_id(&found.metadata);
            names.entry(id).or_insert(found.name.as_str());
            if Compression::of_path(&found.path).is_some() {
                if self.passed_over.insert(found.name.clone()) {
                    self.host.warn(&format!("{} is compressed, so it is not followed", found.name));
                }
            } else if !known.contains(&id)
                && let Some(tail) = self.open_tail(&found.path, &found.name, self.partitions)?
            {
                self.tails.push(tail);
                self.partitions += 1;
            }
        }
        self.tails.iter_mut().try_for_each(|tail| tail.look(names.get(&tail.id).copied()))
    }

    fn round(&mut self, budget: Budget) -> Result<Round> {
        let rest = self.next_look.saturating_duration_since(Instant::now());
        sleep(rest.min(budget.wait));
        if rest > budget.wait {
            return Ok(Round::default());
        }
        let started = Instant::now();
        self.look()?;
        let rest = (started.elapsed() * REST_PER_LOOK).clamp(SHORTEST_REST, LONGEST_REST);
        let mut round = self.read(budget.text)?;
        for tail in self.tails.extract_if(.., |tail| tail.is_over()) {
            round.add(tail.finish()?);
        }
        self.reading.warnings.give(round.warnings.drain(..));
        if !self.tails.iter().any(|tail| tail.is_behind) {
            self.next_look = Instant::now() + rest;
        }
        Ok(round)
    }

    /// Rotated files come first; the others share alike, so that none holds the watermark back.
    fn read(&mut self, bytes: usize) -> Result<Round> {
        let Watch { tails, reading, host, .. } = self;
        let mut behind: Vec<&mut Tail> = tails.iter_mut().filter(|tail| tail.is_behind).collect();
        if behind.iter().any(|tail| tail.is_rotated()) {
            behind.retain(|tail| tail.is_rotated());
        }
        let (share, reading, host) = ((bytes / behind.len().max(1)).max(LEAST_TEXT), &*reading, &**host);
        Round::joined(behind.into_par_iter().map(|tail| tail.read_on(share, reading, host)).collect())
    }
}

/// The file in the same folder that has the inode which `path` had, unless `path` has it still.
fn renamed_file(path: &Path, inode: u64) -> Option<PathBuf> {
    let has_inode = |path: &Path| fs::metadata(path).is_ok_and(|found| found.is_file() && found.ino() == inode);
    if has_inode(path) {
        return None;
    }
    fs::read_dir(path.parent()?).ok()?.flatten().map(|sibling| sibling.path()).find(|sibling| has_inode(sibling))
}

impl Source for Follow {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let delivery = self.batching.fill(limits, |budget| self.watch.round(budget))?;
        Ok(Delivery { partitions: self.watch.tails.iter().map(Tail::partition).collect(), ..delivery })
    }

    fn position(&self) -> Json {
        let files = self.watch.tails.iter().map(Tail::entry).collect();
        let ledger = Ledger { files, partitions: self.watch.partitions };
        json!(ledger)
    }
}
