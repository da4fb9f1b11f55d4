//! Checkpoints: what a run takes over from the one before, and what it leaves for the next.
//!
//! A checkpoint is written between two batches, and committed on another thread while the engine goes on.

mod carry;
mod closed_windows;
mod commit;
mod digest;
mod folder;
mod manifest;
mod outbox;
mod outline;
mod random;
mod remote;
mod report;
mod upgrade;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use weir_planner::{Node, Plan};

use crate::nodes::{ExternalDependency, OpProperties, StateId};
use crate::operators::Start;
use crate::parallel::{lock, spawn};
use crate::state::Store;
use crate::{Acknowledger, Encoder, Error, Host, Publisher, Result, RowSink};
pub use carry::Carry;
use commit::Committer;
use digest::TableDigest;
use folder::Folder;
pub use folder::{check_sizes, read_manifest};
use manifest::VERSION;
pub use manifest::{Manifest, Role, Stage};
use outbox::{Outbox, OutboxSink};
use remote::Remote;
use report::Report;

const EVERY: i64 = 10_000_000;
const EVERY_WHEN_OUTPUT_WAITS: i64 = 1_000_000;
/// With this much output waiting, the engine stops for a checkpoint. That is how a slow sink slows the source.
const MOST_WAITING_BYTES: u64 = 64 << 20;
const MOST_JOURNALS: usize = 256;
const LEAST_WAIT: Duration = Duration::from_millis(5);

/// Says, stage by stage, what a run of `plan` would keep of the state in `folder`. It changes nothing there.
pub fn check_state(plan: &Plan, folder: &Path) -> Result<String> {
    let stored = read_manifest(folder)?.unwrap_or_else(Manifest::blank);
    let report = Report::of(&Carry::new(plan, &stored, None), &stored);
    if report.needs_consent {
        return Err(Error::WouldLoseState { report: report.text });
    }
    Ok(report.doubts.iter().fold(report.text, |text, doubt| format!("{text}warning: {doubt}\n")))
}

/// What a checkpoint reads from a running flow, between two batches. Nodes are given by their index in the plan.
pub trait PausedFlow {
    fn store(&self) -> &Store;
    /// Whether every source has ended.
    fn has_ended(&self) -> bool;
    /// Each source's node and position. If one is not known yet this gives None, and the next deliveries will bring it.
    fn source_positions(&self) -> Option<Vec<(usize, Json)>>;
    /// Has every operator write out what it would otherwise lose in a crash.
    fn before_checkpoint(&self) -> Result<()>;
    fn operator_state(&self, node: usize) -> Json;
    /// How many keys the node holds, if it counts them.
    fn key_count(&self, node: usize) -> Option<u64>;
}

/// A locked folder, whose checkpoint is whole.
pub struct State {
    folder: Arc<Folder>,
    remote: Option<Remote>,
    stored: Manifest,
}

impl State {
    pub fn open(path: &Path, remote_url: Option<&str>) -> Result<State> {
        let folder = Folder::lock(path)?;
        let local = read_manifest(path)?;
        let remote = remote_url.map(Remote::open).transpose()?;
        let stored = match (local, remote.as_ref().and_then(|remote| Some((remote, remote.uploaded.clone()?)))) {
            (Some(local), _) => {
                folder.verify(&local)?;
                remote.iter().try_for_each(|remote| remote.check_follows(&local, &folder))?;
                local
            }
            (None, Some((remote, uploaded))) => {
                uploaded.files().iter().try_for_each(|file| remote.download(file, &folder))?;
                folder.verify(&uploaded)?;
                folder.sync(&uploaded.files())?;
                folder.commit(&uploaded)?;
                uploaded
            }
            (None, None) => Manifest::blank(),
        };
        folder.prune(&stored, u64::MAX)?;
        folder.prepare_work(&stored)?;
        Ok(State { folder: Arc::new(folder), remote, stored })
    }

    pub fn work_folder(&self) -> PathBuf {
        self.folder.work()
    }
}

pub struct Checkpoints {
    folder: Arc<Folder>,
    host: Arc<dyn Host>,
    /// The latest to be written, without its outboxes and its sinks' positions.
    latest: Manifest,
    /// The node of each of its stages.
    nodes: Vec<usize>,
    outboxes: Vec<Arc<Mutex<Outbox>>>,
    /// One of these two has the committer.
    idle: Option<Committer>,
    busy: Option<JoinHandle<Result<Committer>>>,
    accepts_loss: bool,
    every: Option<i64>,
    taken_at: i64,
    count: u64,
}

impl Checkpoints {
    /// Gives each node the state id and operator state of the stored stage that it matches.
    pub fn take_over(
        state: &mut State,
        plan: &Plan,
        starts: &mut [Start],
        host: &Arc<dyn Host>,
        accepts_loss: bool,
    ) -> Result<Self> {
        let zone = crc32fast::hash(plan.settings.timezone.name().as_bytes());
        let goes_by = |(start, node): (&Start, &Node)| match OpProperties::of(&node.op).depends_on {
            ExternalDependency::Nothing => 0,
            ExternalDependency::TimeZone => zone.into(),
            // A sink that begins to keep track of shared keys needs all the table's rows for that.
            ExternalDependency::KeySharing => start.shares_key().into(),
            ExternalDependency::Lookup(_) => start.lookup.as_ref().map_or(0, |lookup| lookup.fingerprint),
        };
        let lookups: Vec<u64> = starts.iter().zip(&plan.nodes).map(goes_by).collect();
        let carry = Carry::new(plan, &state.stored, Some(&lookups));
        let report = Report::of(&carry, &state.stored);
        if report.needs_consent && !accepts_loss {
            return Err(Error::WouldLoseState { report: report.text });
        }
        report.losses.iter().for_each(|loss| host.warn(&format!("the flow has changed, so this is dropped: {loss}")));
        report.doubts.iter().for_each(|doubt| host.warn(doubt));
        report.resent.iter().for_each(|sink| warn_of_resending(&**host, sink));
        for (start, seat) in starts.iter_mut().zip(&carry.seats) {
            (start.state_id, start.is_new) = (seat.state_id, seat.is_new);
            start.operator_state =
                seat.stored.map(|stage| stage.operator_state.clone()).filter(|state| !state.is_null());
        }
        if let Some(monitor) = host.monitor() {
            monitor.update(|readings| readings.checkpoint_at = Some(Instant::now()));
        }
        let (nodes, stages) = carry.stages().into_iter().unzip();
        let committer = Committer {
            folder: state.folder.clone(),
            remote: state.remote.take(),
            host: host.clone(),
            publishers: BTreeMap::new(),
            acknowledgers: BTreeMap::new(),
            committed: state.stored.clone(),
        };
        Ok(Checkpoints {
            folder: state.folder.clone(),
            host: host.clone(),
            latest: Manifest { version: VERSION, stages, next_state_id: carry.next_state_id, ..state.stored.clone() },
            nodes,
            outboxes: Vec::new(),
            idle: Some(committer),
            busy: None,
            accepts_loss,
            every: plan.settings.checkpoint_every,
            taken_at: host.now(),
            count: 0,
        })
    }

    pub fn has_history(&self) -> bool {
        self.latest.epoch > 0
    }

    pub fn identity(&self, state_id: StateId) -> String {
        format!("{}-{state_id}", self.latest.id)
    }

    pub fn acknowledge_to(&mut self, state_id: StateId, acknowledger: Acknowledger) -> Result<()> {
        self.committer()?.acknowledgers.insert(state_id, acknowledger);
        Ok(())
    }

    pub fn outbox(
        &mut self,
        start: &Start,
        encoder: Box<dyn Encoder>,
        publisher: Box<dyn Publisher>,
    ) -> Result<Box<dyn RowSink>> {
        let state_id = start.state_id;
        self.committer()?.publishers.insert(state_id, publisher);
        let stage =
            self.latest.stage(state_id).ok_or_else(|| Error::Internal("a sink has no stage to wait in".into()))?;
        let mut outbox = Outbox::new(self.folder.path.clone(), state_id, self.latest.epoch + 1);
        if stage.role == Role::FinalSink {
            outbox.digest = stage.encoding.map(|encoding| TableDigest::new(encoding, start.shares_key()));
        }
        let outbox = Arc::new(Mutex::new(outbox));
        self.outboxes.push(outbox.clone());
        Ok(Box::new(OutboxSink { encoder, outbox }))
    }

    /// Waits for the commit that is under way, if one is.
    fn committer(&mut self) -> Result<&mut Committer> {
        let gone = || Error::Internal("a checkpoint stopped without a word".into());
        if let Some(thread) = self.busy.take() {
            self.idle = Some(thread.join().map_err(|_| gone())??);
        }
        self.idle.as_mut().ok_or_else(gone)
    }

    /// Brings the state tables and the sinks to where the stored checkpoint stands.
    pub fn restore(&mut self, store: &Store) -> Result<()> {
        store.restore(&self.folder.path, &self.latest.journals, &self.latest.cold)?;
        let accepts_loss = self.accepts_loss;
        self.committer()?.recover(accepts_loss)
    }

    fn due_in(&self) -> u64 {
        let every = self.every.unwrap_or(if self.outboxes.is_empty() { EVERY } else { EVERY_WHEN_OUTPUT_WAITS });
        (every as u64).saturating_sub(self.host.now().abs_diff(self.taken_at))
    }

    fn waiting_bytes(&self) -> u64 {
        self.outboxes.iter().map(|outbox| lock(outbox).bytes).sum()
    }

    /// How long the engine may wait for input, up to `longest`, without holding output back.
    pub fn patience(&self, longest: Duration) -> Duration {
        if self.waiting_bytes() == 0 {
            longest
        } else {
            Duration::from_micros(self.due_in()).clamp(LEAST_WAIT, longest)
        }
    }

    pub fn take_if_due(&mut self, flow: &impl PausedFlow) -> Result<()> {
        if self.busy.as_ref().is_some_and(JoinHandle::is_finished) {
            self.committer()?;
        }
        let is_time = self.busy.is_none() && self.due_in() == 0;
        let is_full = self.waiting_bytes() > MOST_WAITING_BYTES;
        // The last one comes after the final rows.
        if (is_time || is_full) && !flow.has_ended() { self.take(flow) } else { Ok(()) }
    }

    /// Takes the last one, waits until its output is published, and says how many there were.
    pub fn finish(mut self, flow: &impl PausedFlow) -> Result<u64> {
        if flow.has_ended() {
            self.drop_final_tables_sent_before()?;
        }
        self.take(flow)?;
        self.committer()?.publishers.values_mut().try_for_each(|publisher| publisher.finish())?;
        Ok(self.count)
    }

    /// Drops each final table that its sink has been sent by an earlier run, and notes the others as sent.
    fn drop_final_tables_sent_before(&mut self) -> Result<()> {
        for stage in self.latest.stages.iter_mut().filter(|stage| stage.role == Role::FinalSink) {
            let mut outboxes = self.outboxes.iter().map(|outbox| lock(outbox));
            let Some(mut outbox) = outboxes.find(|outbox| outbox.state_id == stage.state_id) else { continue };
            let digest = outbox.digest.as_ref().map(|digest| digest.sum);
            match std::mem::replace(&mut stage.sent, digest) {
                Some(sent) if Some(sent) == digest => {
                    outbox.discard()?;
                    self.host.warn(&format!(
                        "{} is sent nothing, since an earlier run with this state has sent it the same table; to send \
                         it again, run without --state",
                        stage.label
                    ));
                }
                Some(_) => warn_of_resending(&*self.host, &stage.label),
                None => {}
            }
        }
        Ok(())
    }

    /// The journals start afresh once replaying them would cost much more than reading the state once.
    fn needs_whole_journal(&self) -> bool {
        let journals = &self.latest.journals;
        let (first, all) = (
            journals.first().map_or(0, |first| first.bytes),
            journals.iter().map(|journal| journal.bytes).sum::<u64>(),
        );
        self.count > 0 && journals.len() > 1 && (all > 2 * first + (1 << 20) || journals.len() >= MOST_JOURNALS)
    }

    /// Takes a checkpoint, unless a source's position is not known yet or nothing has changed since the last one.
    pub fn take(&mut self, flow: &impl PausedFlow) -> Result<()> {
        let Some(positions) = flow.source_positions() else { return Ok(()) };
        self.committer()?;
        self.taken_at = self.host.now();
        let (monitor, started) = (self.host.monitor(), Instant::now());
        flow.before_checkpoint()?;
        let store = flow.store();
        let (epoch, is_whole, mut next) = (self.latest.epoch + 1, self.needs_whole_journal(), self.latest.clone());
        let journal;
        (journal, next.cold) = store.checkpoint(self.folder.path.join(format!("journal-{epoch}")), is_whole)?;
        next.journals.retain(|_| !is_whole);
        next.journals.extend(journal);
        let mut positions: BTreeMap<usize, Json> = positions.into_iter().collect();
        for (stage, node) in next.stages.iter_mut().zip(&self.nodes) {
            stage.operator_state = positions.remove(node).unwrap_or_else(|| flow.operator_state(*node));
            stage.keys = flow.key_count(*node);
        }
        if self.count > 0 && next == self.latest && self.waiting_bytes() == 0 {
            monitor.iter().for_each(|monitor| monitor.update(|readings| readings.checkpoint_at = Some(started)));
            return Ok(());
        }
        next.epoch = epoch;
        next.spill = if next.cold.is_empty() { Vec::new() } else { self.folder.save_spill(&store.spill, epoch)? };
        self.latest = next.clone();
        for mut outbox in self.outboxes.iter().map(|outbox| lock(outbox)) {
            let state_id = outbox.state_id;
            next.stages
                .iter_mut()
                .filter(|stage| stage.state_id == state_id)
                .for_each(|stage| stage.outbox = outbox.seal());
            outbox.epoch = epoch + 1;
        }
        let mut committer = self.idle.take().ok_or_else(|| Error::Internal("two checkpoints overlap".into()))?;
        let commit = move || -> Result<Committer> {
            committer.commit(next)?;
            if let Some(monitor) = monitor {
                monitor.update(|readings| {
                    readings.checkpoint_time.record(started.elapsed());
                    readings.checkpoint_at = Some(started);
                });
            }
            Ok(committer)
        };
        self.busy = Some(spawn("checkpoint", commit)?);
        self.count += 1;
        Ok(())
    }
}

fn warn_of_resending(host: &dyn Host, sink: &str) {
    host.warn(&format!(
        "{sink} is sent its table anew; rows that it got earlier and that the flow no longer gives stay in it"
    ));
}

impl Drop for Checkpoints {
    /// A run that fails still lets the commit that is under way write its rows whole.
    fn drop(&mut self) {
        _ = self.committer();
    }
}
