//! Fencing by compare-and-swap: replaces the store's manifest only if it is the one that this run last read or wrote.
//!
//! The store is the object store or folder that `checkpoint.to` names, and the manifest is the file that lists its
//! checkpoint. A run is one weir process.
//!
//! Every manifest names the run that wrote it, so no two runs write the same bytes. Of two runs on one store, the first
//! to replace the manifest therefore keeps the store, and the other finds out at its next attempt. Only a store
//! without conditional puts can let both win: see [`Fence::is_weak`].

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use object_store::PutMode;

use super::client::{FetchedObject, ObjectClient, PAUSE_WHEN_THROTTLED, asks_to_slow_down, if_match};
use super::probe::has_conditional_puts;
use crate::checkpoint::folder::write_synced;
use crate::checkpoint::manifest::MANIFEST_FILE;
use crate::checkpoint::random::random_number;
use crate::{Error, Result};

const MAX_ATTEMPTS: usize = 5;
/// How long writes are spaced out after the store has asked to slow down. This ends, since the store may only have
/// been overloaded for a moment.
const THROTTLING_PERIOD: Duration = Duration::from_secs(60);
/// In a folder, a run writes its manifest under this prefix and its id before it renames it.
const DRAFT_PREFIX: &str = "checkpoint.new.";
/// A backoff is drawn at random from a span of time, whose length lies between these bounds.
const MIN_BACKOFF_SPAN: Duration = Duration::from_millis(50);
const MAX_BACKOFF_SPAN: Duration = Duration::from_secs(2);

/// How the manifest is compared and replaced.
enum ReplaceMethod {
    /// The store compares the ETag as part of the put.
    ConditionalPut,
    /// A draft is renamed within this folder, since `object_store` has no conditional put for files.
    Rename(PathBuf),
    /// The manifest is read, compared and then overwritten. Another run can come between the read and the put, so this
    /// catches most collisions but not all.
    ReadThenPut,
}

/// Why an attempt is not known to have replaced the manifest.
enum ReplaceFailure {
    /// The comparison failed, or another run removed this one's draft.
    Conflict,
    /// The store asked for fewer requests.
    Throttled(Error),
    Failed(Error),
}

/// Whether this run still has the store.
#[derive(PartialEq)]
pub(crate) enum FenceOutcome {
    /// The store holds this run's new manifest.
    Replaced,
    /// This run has lost the store and must stop: the manifest is not the expected one, or is gone.
    Fenced,
}

/// What one run knows of the store's manifest, and how it replaces it.
pub(crate) struct Fence {
    run_id: String,
    /// The manifest that the store should hold.
    expected: Option<FetchedObject>,
    /// This is None until the first replacement, since finding the method out takes a write.
    method: Option<ReplaceMethod>,
    last_attempt_at: Instant,
    last_throttled_at: Option<Instant>,
}

impl Fence {
    pub(crate) fn new(run_id: String, expected: Option<FetchedObject>) -> Fence {
        Fence { run_id, expected, method: None, last_attempt_at: Instant::now(), last_throttled_at: None }
    }

    /// Whether the store has turned out to be unable to stop a second run for certain.
    pub(crate) fn is_weak(&self) -> bool {
        matches!(self.method, Some(ReplaceMethod::ReadThenPut))
    }

    /// Whether `found` is the manifest that this run last read or wrote. None stands for a store without one.
    pub(crate) fn is_expected(&self, found: Option<&FetchedObject>) -> bool {
        found.map(|found| &found.bytes) == self.expected.as_ref().map(|expected| &expected.bytes)
    }

    /// Replaces the manifest with `bytes`, unless another run has replaced it first.
    ///
    /// After an error, the store may or may not hold `bytes`, and only the same bytes may be tried next.
    pub(crate) fn replace(&mut self, client: &ObjectClient, bytes: Vec<u8>) -> Result<FenceOutcome> {
        if self.method.is_none() {
            self.method = Some(self.choose_method(client)?);
        }

        let mut latest_error = client.request_error("write", MANIFEST_FILE, "another write to it is always under way");
        for _ in 0..MAX_ATTEMPTS {
            if self.last_throttled_at.is_some_and(|last_throttled_at| last_throttled_at.elapsed() < THROTTLING_PERIOD) {
                std::thread::sleep(PAUSE_WHEN_THROTTLED.saturating_sub(self.last_attempt_at.elapsed()));
            }
            let attempt = self.attempt(client, &bytes);
            self.last_attempt_at = Instant::now();
            let failure = match attempt {
                Ok(e_tag) => {
                    self.expected = Some(FetchedObject { bytes, e_tag });
                    return Ok(FenceOutcome::Replaced);
                }
                Err(failure) => failure,
            };

            // A put whose reply was lost looks like a failure, and its repetition like a conflict.
            let found = client.read(MANIFEST_FILE)?;
            if found.as_ref().is_some_and(|found| found.bytes == bytes) {
                self.expected = found;
                return Ok(FenceOutcome::Replaced);
            }
            if !self.is_expected(found.as_ref()) {
                return Ok(FenceOutcome::Fenced);
            }
            match failure {
                ReplaceFailure::Conflict => self.handle_false_conflict(found),
                ReplaceFailure::Throttled(error) => {
                    self.last_throttled_at = Some(Instant::now());
                    latest_error = error;
                }
                ReplaceFailure::Failed(error) => return Err(error),
            }
        }
        Err(latest_error)
    }

    fn choose_method(&self, client: &ObjectClient) -> Result<ReplaceMethod> {
        Ok(match &client.folder {
            Some(folder) => ReplaceMethod::Rename(folder.clone()),
            None if has_conditional_puts(client, &format!("probe.{}", self.run_id))? => ReplaceMethod::ConditionalPut,
            None => ReplaceMethod::ReadThenPut,
        })
    }

    /// Handles a condition that failed although the manifest is unchanged. A store that refuses the very ETag that it
    /// gives out would never take a conditional put, so it is not sent any more of them.
    fn handle_false_conflict(&mut self, found: Option<FetchedObject>) {
        if let (Some(found), Some(expected)) = (&found, &self.expected)
            && found.e_tag == expected.e_tag
            && matches!(self.method, Some(ReplaceMethod::ConditionalPut))
        {
            self.method = Some(ReplaceMethod::ReadThenPut);
        }
        self.expected = found;
    }

    /// Tries once to replace the manifest, and gives the new one's ETag.
    fn attempt(&self, client: &ObjectClient, bytes: &[u8]) -> std::result::Result<Option<String>, ReplaceFailure> {
        let mode = match (&self.method, &self.expected) {
            (Some(ReplaceMethod::Rename(folder)), _) => return self.rename_in(folder, client, bytes).map(|()| None),
            (Some(ReplaceMethod::ConditionalPut), Some(expected)) => if_match(expected.e_tag.clone()),
            (Some(ReplaceMethod::ConditionalPut), None) => PutMode::Create,
            (Some(ReplaceMethod::ReadThenPut) | None, _) => {
                self.compare(client)?;
                PutMode::Overwrite
            }
        };
        client.put(MANIFEST_FILE, bytes, mode).map_err(|error| match error {
            object_store::Error::Precondition { .. } => ReplaceFailure::Conflict,
            object_store::Error::AlreadyExists { .. } if self.expected.is_none() => ReplaceFailure::Conflict,
            _ if asks_to_slow_down(&error) => {
                ReplaceFailure::Throttled(client.request_error("write", MANIFEST_FILE, error))
            }
            _ => ReplaceFailure::Failed(client.request_error("write", MANIFEST_FILE, error)),
        })
    }

    /// Reads the manifest, and reports a conflict unless it is the expected one.
    fn compare(&self, client: &ObjectClient) -> std::result::Result<(), ReplaceFailure> {
        let found = client.read(MANIFEST_FILE).map_err(ReplaceFailure::Failed)?;
        if self.is_expected(found.as_ref()) { Ok(()) } else { Err(ReplaceFailure::Conflict) }
    }

    /// Replaces the manifest of a store that is a folder.
    ///
    /// A run writes its draft, removes every other run's, compares, and renames its draft into place. If two runs do so
    /// at once, the later one either removes the other's draft or sees its manifest. A lock would do the same, but a
    /// machine that hangs while it holds one would keep its replacement out.
    fn rename_in(&self, folder: &Path, client: &ObjectClient, bytes: &[u8]) -> std::result::Result<(), ReplaceFailure> {
        let failed = |error: io::Error| ReplaceFailure::Failed(client.request_error("write", MANIFEST_FILE, error));
        let draft = folder.join(format!("{DRAFT_PREFIX}{}", self.run_id));
        let started = Instant::now();
        write_synced(&draft, bytes).and_then(|()| remove_other_drafts(folder, &draft)).map_err(failed)?;
        if let Err(failure) = self.compare(client) {
            _ = fs::remove_file(&draft);
            return Err(failure);
        }
        match fs::rename(&draft, folder.join(MANIFEST_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                back_off(started.elapsed());
                Err(ReplaceFailure::Conflict)
            }
            renamed => renamed.and_then(|()| File::open(folder)?.sync_all()).map_err(failed),
        }
    }
}

/// Two runs that have removed each other's draft would do so again if they stayed in step. So each waits for a random
/// time, which is longer where the disk is slower.
fn back_off(attempt_took: Duration) {
    let span = (attempt_took * 4).clamp(MIN_BACKOFF_SPAN, MAX_BACKOFF_SPAN);
    let thousandths = (random_number() % 1000) as u32;
    std::thread::sleep(span * thousandths / 1000);
}

/// A run that has lost its own draft removes none, since it cannot win this attempt. Otherwise two runs on a slow disk
/// would take turns at removing the draft that the other is still syncing.
fn remove_other_drafts(folder: &Path, own_draft: &Path) -> io::Result<()> {
    if !own_draft.try_exists()? {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) && entry.path() != own_draft {
            match fs::remove_file(entry.path()) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn a_run_that_has_lost_its_draft_leaves_the_other_runs_draft() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["a", "b"].map(|writer| folder.path().join(format!("{DRAFT_PREFIX}{writer}")));
        fs::write(&other, "").unwrap();
        remove_other_drafts(folder.path(), &own).unwrap();
        assert!(other.exists());

        fs::write(&own, "").unwrap();
        remove_other_drafts(folder.path(), &own).unwrap();
        assert!(own.exists() && !other.exists());
    }

    #[test]
    fn of_two_runs_that_write_to_a_folder_in_step_exactly_one_wins() {
        for _ in 0..50 {
            let folder = tempfile::tempdir().unwrap();
            let start = Barrier::new(2);
            let wins = |writer: &str| {
                let client = ObjectClient::open(&format!("file://{}", folder.path().display())).unwrap();
                let mut fence = Fence::new(writer.to_owned(), None);
                start.wait();
                fence.replace(&client, writer.into()).unwrap() == FenceOutcome::Replaced
            };
            let (a_wins, b_wins) = std::thread::scope(|scope| {
                let a = scope.spawn(|| wins("a"));
                let b_wins = wins("b");
                (a.join().unwrap(), b_wins)
            });
            assert_ne!(a_wins, b_wins);
            assert_eq!(fs::read_to_string(folder.path().join(MANIFEST_FILE)).unwrap(), if a_wins { "a" } else { "b" });
        }
    }
}
