//! Runs each commit on a thread of its own, while the engine goes on.
//!
//! There is one [`Committer`]. It moves into the thread for a commit and comes back when the thread is joined, so two
//! commits never overlap. A commit that fails does not give it back, so no later checkpoint can be committed.

use std::thread::JoinHandle;

use super::commit::Committer;
use super::manifest::Manifest;
use crate::parallel::spawn;
use crate::{Error, Result};

/// Owns the committer. At most one of the two fields is set.
pub(crate) struct CommitThread {
    idle: Option<Committer>,
    running: Option<JoinHandle<Result<Committer>>>,
}

impl CommitThread {
    pub(crate) fn new(committer: Committer) -> Self {
        CommitThread { idle: Some(committer), running: None }
    }

    /// Whether a commit has been started and has not been waited for yet.
    pub(crate) fn is_busy(&self) -> bool {
        self.running.is_some()
    }

    /// Waits for the commit that is under way, if there is one, and returns its error or lends the committer.
    pub(crate) fn wait(&mut self) -> Result<&mut Committer> {
        let committer_is_gone = || Error::Internal("a checkpoint stopped without a word".into());
        if let Some(thread) = self.running.take() {
            self.idle = Some(thread.join().map_err(|_| committer_is_gone())??);
        }
        self.idle.as_mut().ok_or_else(committer_is_gone)
    }

    /// Collects the result of a commit that has ended. It does not wait for one that has not.
    pub(crate) fn poll(&mut self) -> Result<()> {
        if self.running.as_ref().is_some_and(JoinHandle::is_finished) {
            self.wait()?;
        }
        Ok(())
    }

    /// Starts to commit `manifest`. The thread calls `on_success` last. The commit before must have been waited for.
    pub(crate) fn start(&mut self, manifest: Manifest, on_success: impl FnOnce() + Send + 'static) -> Result<()> {
        let mut committer = self.idle.take().ok_or_else(|| Error::Internal("two checkpoints overlap".into()))?;
        let commit = move || -> Result<Committer> {
            committer.commit(manifest)?;
            on_success();
            Ok(committer)
        };
        self.running = Some(spawn("checkpoint", commit)?);
        Ok(())
    }
}
