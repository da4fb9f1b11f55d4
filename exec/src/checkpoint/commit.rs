//! Makes a written checkpoint last, then publishes its output. A crash may come between any two steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::folder::Folder;
use super::manifest::Manifest;
use super::remote::Remote;
use crate::nodes::StateId;
use crate::{Acknowledger, Error, Host, Publisher, Result};

const UPLOAD_PAUSE: Duration = Duration::from_secs(2);

pub struct Committer {
    pub folder: Arc<Folder>,
    pub remote: Option<Remote>,
    pub host: Arc<dyn Host>,
    /// By state id.
    pub publishers: BTreeMap<StateId, Box<dyn Publisher>>,
    pub acknowledgers: BTreeMap<StateId, Acknowledger>,
    /// The latest that counts.
    pub committed: Manifest,
}

impl Committer {
    /// Publishes what the last run may not have, and readies the sinks for more.
    pub fn recover(&mut self, accepts_loss: bool) -> Result<()> {
        let waiting = self.committed.stages.iter().filter(|stage| stage.outbox.is_some());
        if let Some(stage) =
            waiting.clone().find(|stage| !self.publishers.contains_key(&stage.state_id) && !accepts_loss)
        {
            let report = format!("  lost     output that waits for {}, which now goes to a terminal\n", stage.label);
            return Err(Error::WouldLoseState { report });
        }
        if self.committed.epoch > 0 {
            self.upload()?;
        }
        self.publish(true)?;
        self.publishers.values_mut().try_for_each(|publisher| publisher.resume())
    }

    pub fn commit(&mut self, mut manifest: Manifest) -> Result<()> {
        let (host, epoch) = (self.host.clone(), manifest.epoch);
        let step = |name| host.committing(name, epoch);
        step("written");
        let old = self.committed.files();
        self.folder.sync(&manifest.files().into_iter().filter(|file| !old.contains(file)).collect::<Vec<_>>())?;
        step("synced");
        self.note_positions(&mut manifest);
        self.folder.commit(&manifest)?;
        self.committed = manifest;
        step("committed");
        self.upload()?;
        step("uploaded");
        self.publish(false)?;
        step("published");
        self.settle()?;
        step("settled");
        for stage in &self.committed.stages {
            self.acknowledgers
                .get(&stage.state_id)
                .into_iter()
                .for_each(|acknowledge| acknowledge(&stage.operator_state));
        }
        self.folder.prune(&self.committed, epoch)?;
        if let Some(Err(error)) = self.remote.as_mut().map(Remote::prune) {
            self.host.warn(&format!("old checkpoints are left for now: {error}"));
        }
        step("pruned");
        Ok(())
    }

    fn note_positions(&self, manifest: &mut Manifest) {
        for stage in &mut manifest.stages {
            self.publishers
                .get(&stage.state_id)
                .into_iter()
                .for_each(|publisher| stage.operator_state = publisher.position());
        }
    }

    fn publish(&mut self, again: bool) -> Result<()> {
        for stage in &self.committed.stages {
            if let Some((publisher, outbox)) = self.publishers.get_mut(&stage.state_id).zip(stage.outbox.as_ref()) {
                publisher.publish(self.committed.epoch, &self.folder.path.join(&outbox.name), again)?;
            }
        }
        Ok(())
    }

    /// Records that the output is out, so that no later run has to ask the sinks about it.
    fn settle(&mut self) -> Result<()> {
        if self.committed.stages.iter().all(|stage| stage.outbox.is_none()) {
            return Ok(());
        }
        let mut settled = self.committed.clone();
        settled.stages.iter_mut().for_each(|stage| stage.outbox = None);
        self.note_positions(&mut settled);
        self.folder.commit(&settled)?;
        self.committed = settled;
        self.upload()
    }

    /// Fails if another run has taken the store over, so nothing may be published before this.
    fn upload(&mut self) -> Result<()> {
        let Some(remote) = &mut self.remote else { return Ok(()) };
        loop {
            match remote.upload(&self.folder, &self.committed, &*self.host) {
                Err(Error::Outside { message, .. }) if remote.is_worth_waiting_for() && !self.host.should_stop() => {
                    self.host.warn(&format!("{message}; output waits while this is tried again"));
                    std::thread::sleep(UPLOAD_PAUSE);
                }
                outcome => return outcome,
            }
        }
    }
}
