//! Decides when a checkpoint is due, writes it, and hands it to the commit thread.
//!
//! A checkpoint is written between two batches, when every operator has processed exactly the rows up to the sources'
//! positions. So state, positions and output agree, and no barriers are needed. A checkpoint is not written until the
//! commit of the one before it has ended.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value as Json;
use weir_planner::physical::Plan;

use super::commit::Committer;
use super::commit_thread::CommitThread;
use super::digest::TableDigest;
use super::folder::StateFolder;
use super::manifest::{Coverage, Manifest, StateRole, StoredNode};
use super::open::OpenedState;
use super::outbox::{Outbox, OutboxSink};
use super::takeover::{EarlierKeys, Takeover};
use crate::conversion::{Conversion, restore_and_convert};
use crate::nodes::StateId;
use crate::operators::{NodeStart, ProgressMark, TableStart};
use crate::parallel::lock;
use crate::state::sent_keys::SentKeys;
use crate::state::sorter::Sorter;
use crate::state::{JournalKind, SpilledShard, StateStore, StoreSnapshot};
use crate::{Acknowledger, Encoder, Error, Host, Publisher, Result, RowSink};

const DEFAULT_INTERVAL_MICROS: i64 = 10_000_000;
/// The default is shorter when a sink waits for checkpoints, since the interval is then also the output's delay.
const DEFAULT_INTERVAL_WITH_OUTBOX_MICROS: i64 = 1_000_000;
/// With more output than this in the outboxes, the engine stops for a checkpoint, which first waits for the commit
/// before it. That is how a slow sink applies backpressure to the source.
const MAX_OUTBOX_BYTES: u64 = 64 << 20;
const MAX_JOURNALS: usize = 256;
/// The journals may exceed twice the size of the first by this much, so a small state is not rewritten all the time.
const JOURNAL_SLACK_BYTES: u64 = 1 << 20;
/// The engine waits for input at least this long, so that it does not spin while a checkpoint is overdue.
const MIN_INPUT_WAIT: Duration = Duration::from_millis(5);

/// What a checkpoint reads from a running flow, between two batches. Nodes are given by their index in the plan.
pub(crate) trait PausedFlow {
    fn store(&self) -> &StateStore;
    /// Whether every source has ended.
    fn has_ended(&self) -> bool;
    /// Gives each source's node and position, or None if a position is not known until more deliveries have come.
    fn source_positions(&self) -> Option<BTreeMap<usize, Json>>;
    /// Makes every operator write out what it would otherwise lose in a crash.
    fn before_checkpoint(&self) -> Result<()>;
    /// What the node keeps beside its state tables.
    fn operator_state(&self, node: usize) -> Json;
    /// How many keys the node holds, if it counts them.
    fn key_count(&self, node: usize) -> Option<u64>;
    /// Whether the node takes no more rows, since a `limit` after it has been reached.
    fn is_resting(&self, node: usize) -> bool;
    /// What a replay would have to know of the node's time. `earlier` is what the last checkpoint had.
    fn progress_marks(&self, node: usize, earlier: &[ProgressMark]) -> Vec<ProgressMark>;
}

/// Takes the checkpoints of one run.
pub(crate) struct CheckpointCoordinator {
    folder: Arc<StateFolder>,
    host: Arc<dyn Host>,
    /// The checkpoint that was written last, without its outboxes and its sinks' positions. Before the run's first
    /// checkpoint, it has the stored checkpoint's files and epoch, and the nodes of the flow as it is now.
    latest: Manifest,
    /// The index in the plan of each of the last nodes in `latest.nodes`. In a replay, the earlier flow's come before.
    node_indexes: Vec<usize>,
    /// What is done to the stored state as it is restored.
    conversions: Vec<Conversion>,
    /// The stored checkpoint's spilled shards, until they have been restored.
    stored_spilled_shards: Vec<SpilledShard>,
    outboxes: Vec<Arc<Mutex<Outbox>>>,
    /// What the stored checkpoint says of the keys in each sink, until that sink is opened.
    earlier_keys: BTreeMap<StateId, EarlierKeys>,
    sent_keys: BTreeMap<StateId, Arc<Mutex<SentKeys>>>,
    commit_thread: CommitThread,
    /// Whether the run was given `--accept-state-loss`.
    accepts_loss: bool,
    /// The `checkpoint.every` setting, if the flow has one.
    interval_micros: Option<i64>,
    /// When the current interval began, by the host's clock.
    interval_start_micros: i64,
    /// Whether this run is a replay that has read all of the past.
    has_replay_finished: bool,
    /// How many checkpoints this run has taken.
    checkpoint_count: u64,
}

impl CheckpointCoordinator {
    pub(crate) fn new(state: &mut OpenedState, takeover: Takeover, plan: &Plan, host: &Arc<dyn Host>) -> Self {
        if let Some(monitor) = host.monitor() {
            monitor.update(|readings| readings.checkpoint_at = Some(Instant::now()));
        }

        let committer = Committer {
            folder: state.folder.clone(),
            remote: state.remote.take(),
            host: host.clone(),
            publishers: BTreeMap::new(),
            acknowledgers: BTreeMap::new(),
            committed: state.stored.clone(),
        };
        CheckpointCoordinator {
            folder: state.folder.clone(),
            host: host.clone(),
            latest: takeover.manifest,
            node_indexes: takeover.node_indexes,
            conversions: takeover.conversions,
            stored_spilled_shards: state.stored.spilled_shards.clone(),
            outboxes: Vec::new(),
            earlier_keys: takeover.earlier_keys,
            sent_keys: BTreeMap::new(),
            commit_thread: CommitThread::new(committer),
            accepts_loss: takeover.accepts_loss,
            interval_micros: plan.settings.checkpoint_every,
            interval_start_micros: host.now(),
            has_replay_finished: false,
            checkpoint_count: 0,
        }
    }

    /// A name for a connector that is the same in every run with this state, and differs for every other state.
    pub(crate) fn connector_id(&self, state_id: StateId) -> String {
        format!("{}-{state_id}", self.latest.id)
    }

    /// Registers a callback that is given a source's position whenever a checkpoint has been committed and published.
    pub(crate) fn add_acknowledger(&mut self, state_id: StateId, acknowledger: Acknowledger) -> Result<()> {
        self.commit_thread.wait()?.acknowledgers.insert(state_id, acknowledger);
        Ok(())
    }

    /// Registers what is given a sink's outboxes, the stored one first.
    pub(crate) fn add_publisher(&mut self, state_id: StateId, publisher: Box<dyn Publisher>) -> Result<()> {
        self.commit_thread.wait()?.publishers.insert(state_id, publisher);
        Ok(())
    }

    /// Returns a sink that encodes its rows into an outbox, which `publisher` is given after each commit.
    pub(crate) fn add_outbox(
        &mut self,
        start: &mut NodeStart,
        encoder: Box<dyn Encoder>,
        publisher: Box<dyn Publisher>,
    ) -> Result<Box<dyn RowSink>> {
        let state_id = start.state_id;
        self.add_publisher(state_id, publisher)?;

        let sink =
            self.latest.node(state_id).ok_or_else(|| Error::Internal("a sink has no stage to wait in".into()))?;
        let mut outbox = Outbox::new(self.folder.path.clone(), state_id, self.latest.epoch + 1);
        if sink.role == StateRole::FinalSink {
            outbox.digest = sink.sink_encoding.map(|encoding| TableDigest::new(encoding, start.shares_key()));
        }

        outbox.has_unlisted_table =
            matches!(self.earlier_keys.get(&state_id), None | Some(EarlierKeys::OfUnlistedFinalTable(_)));
        self.list_sent_keys(start);

        let outbox = Arc::new(Mutex::new(outbox));
        self.outboxes.push(outbox.clone());
        Ok(Box::new(OutboxSink { encoder, outbox }))
    }

    /// Has the sink of a table keep a list of the keys that it is sent, if it can be told to delete them.
    fn list_sent_keys(&mut self, start: &mut NodeStart) {
        let stored = match self.earlier_keys.remove(&start.state_id) {
            None => return,
            Some(EarlierKeys::Listed(keys) | EarlierKeys::OfUnlistedFinalTable(keys)) => keys,
            Some(EarlierKeys::ThoseOfTable(empty)) => {
                start.table_start = TableStart::KeysUnknown;
                start.needs_existing_rows = true;
                empty
            }
        };
        let keys = SentKeys::new(stored, self.folder.path.clone(), start.state_id, self.latest.epoch + 1);
        start.sent_keys = Some(self.sent_keys.entry(start.state_id).or_insert(Arc::new(Mutex::new(keys))).clone());
    }

    /// How many of the journals this run leaves as they are, since they are those of the flow before a replay.
    fn earlier_journal_count(&self) -> usize {
        self.latest.replay.as_ref().map_or(0, |replay| replay.earlier_journals)
    }

    /// The ids of the state tables that this run leaves as they are, for the same reason.
    fn earlier_table_ids(&self) -> Range<u32> {
        0..self.latest.replay.as_ref().map_or(0, |replay| replay.first_state_id.table_ids().start)
    }

    /// Brings the state tables and the sinks to where the stored checkpoint stands.
    pub(crate) fn restore(&mut self, plan: &Plan, store: &StateStore) -> Result<()> {
        let conversions = std::mem::take(&mut self.conversions);
        let spilled_shards = std::mem::take(&mut self.stored_spilled_shards);
        let journals = &self.latest.journals[self.earlier_journal_count()..];
        restore_and_convert(&conversions, plan, store, self.host.now(), || {
            store.restore_beside(&self.folder.path, journals, &spilled_shards, self.earlier_table_ids())
        })?;
        self.commit_thread.wait()?.recover(self.accepts_loss)
    }

    /// Has the next checkpoint say that the replay has read all of the past.
    pub(crate) fn mark_replay_as_finished(&mut self) {
        self.has_replay_finished = true;
    }

    fn micros_until_due(&self) -> u64 {
        let default =
            if self.outboxes.is_empty() { DEFAULT_INTERVAL_MICROS } else { DEFAULT_INTERVAL_WITH_OUTBOX_MICROS };
        let interval = self.interval_micros.unwrap_or(default) as u64;
        let elapsed = self.host.now().abs_diff(self.interval_start_micros);
        interval.saturating_sub(elapsed)
    }

    /// How much output waits for the next checkpoint.
    fn outbox_bytes(&self) -> u64 {
        self.outboxes.iter().map(|outbox| lock(outbox).bytes).sum()
    }

    /// How long the engine may wait for input, up to `longest`, without holding output back.
    pub(crate) fn max_wait_for_input(&self, longest: Duration) -> Duration {
        if self.outbox_bytes() == 0 {
            longest
        } else {
            Duration::from_micros(self.micros_until_due()).clamp(MIN_INPUT_WAIT, longest)
        }
    }

    /// Takes a checkpoint if the interval has passed and no commit is under way, or if too much output waits.
    pub(crate) fn take_if_due(&mut self, flow: &impl PausedFlow) -> Result<()> {
        self.commit_thread.poll()?;
        let is_time = !self.commit_thread.is_busy() && self.micros_until_due() == 0;
        let are_outboxes_full = self.outbox_bytes() > MAX_OUTBOX_BYTES;
        // Once the input has ended, the next checkpoint is left to `finish`, which comes after the final rows.
        if (is_time || are_outboxes_full) && !flow.has_ended() { self.take(flow) } else { Ok(()) }
    }

    /// Takes the run's last checkpoint, waits until its output is published, and returns how many the run took.
    pub(crate) fn finish(mut self, flow: &impl PausedFlow) -> Result<u64> {
        if flow.has_ended() {
            self.drop_final_tables_sent_before()?;
        }
        self.take(flow)?;
        for publisher in self.commit_thread.wait()?.publishers.values_mut() {
            publisher.finish()?;
        }
        Ok(self.checkpoint_count)
    }

    /// Drops each final table that its sink has been sent by an earlier run, and records the others as sent.
    fn drop_final_tables_sent_before(&mut self) -> Result<()> {
        for sink in self.latest.nodes.iter_mut().filter(|node| node.role == StateRole::FinalSink) {
            let mut outboxes = self.outboxes.iter().map(|outbox| lock(outbox));
            let Some(mut outbox) = outboxes.find(|outbox| outbox.state_id == sink.state_id) else { continue };

            let digest = outbox.digest.as_ref().map(|digest| digest.sum);
            match std::mem::replace(&mut sink.sent_digest, digest) {
                Some(sent) if Some(sent) == digest => {
                    outbox.discard()?;
                    self.host.warn(&format!(
                        "{} is sent nothing, since an earlier run with this state has sent it the same table; to send \
                         it again, run without --state",
                        sink.label
                    ));
                }
                Some(_) if outbox.has_unlisted_table => self.host.warn(&format!(
                    "{} is sent its table anew; rows that it got earlier and that the flow no longer gives stay in it",
                    sink.label
                )),
                Some(_) | None => {}
            }
        }
        Ok(())
    }

    /// Takes a checkpoint, unless a source's position is not known yet. A run's first checkpoint is always taken, and
    /// a later one only if something has changed. This returns as soon as the commit has been started.
    pub(crate) fn take(&mut self, flow: &impl PausedFlow) -> Result<()> {
        let Some(positions) = flow.source_positions() else { return Ok(()) };
        self.commit_thread.wait()?;
        self.interval_start_micros = self.host.now();
        let monitor = self.host.monitor();
        let started = Instant::now();

        flow.before_checkpoint()?;
        let epoch = self.latest.epoch + 1;
        let mut next = self.latest.clone();
        self.write_journal(flow.store(), epoch, &mut next)?;
        self.record_operator_state(flow, positions, &mut next);
        if let Some(replay) = &mut next.replay {
            replay.is_finished = self.has_replay_finished;
        }

        let has_output = self.outbox_bytes() > 0 || self.sent_keys.values().any(|keys| lock(keys).has_changed());
        let is_unchanged = self.checkpoint_count > 0 && next == self.latest && !has_output;
        if is_unchanged {
            if let Some(monitor) = monitor {
                monitor.update(|readings| readings.checkpoint_at = Some(started));
            }
            return Ok(());
        }

        next.epoch = epoch;
        for sink in &mut next.nodes {
            if let Some(keys) = self.sent_keys.get(&sink.state_id) {
                sink.sent_keys = Some(lock(keys).seal(epoch, Sorter::new(flow.store()))?);
            }
        }
        next.spill = if next.spilled_shards.is_empty() {
            Vec::new()
        } else {
            self.folder.save_spill(&flow.store().spill, epoch)?
        };
        self.latest = next.clone();
        self.seal_outboxes(&mut next);

        self.commit_thread.start(next, move || {
            if let Some(monitor) = monitor {
                monitor.update(|readings| {
                    readings.checkpoint_time.record(started.elapsed());
                    readings.checkpoint_at = Some(started);
                });
            }
        })?;
        self.checkpoint_count += 1;
        Ok(())
    }

    /// Writes the journal of the shards that are in memory, and records it and the spilled shards in `next`.
    fn write_journal(&self, store: &StateStore, epoch: u64, next: &mut Manifest) -> Result<()> {
        let kind = if self.needs_full_journal() { JournalKind::Full } else { JournalKind::Incremental };
        let path = self.folder.path.join(format!("journal-{epoch}"));
        let StoreSnapshot { journal, spilled } = store.checkpoint(path, kind)?;
        next.spilled_shards.retain(|shard| self.earlier_table_ids().contains(&shard.table));
        next.spilled_shards.extend(spilled);
        if kind == JournalKind::Full {
            next.journals.truncate(self.earlier_journal_count());
        }
        next.journals.extend(journal);
        Ok(())
    }

    /// Whether one full journal should replace the incremental ones, because replaying them would cost much more than
    /// reading the state once. A run's first checkpoint never does that.
    fn needs_full_journal(&self) -> bool {
        let journals = &self.latest.journals[self.earlier_journal_count()..];
        let first_bytes = journals.first().map_or(0, |first| first.bytes);
        let total_bytes: u64 = journals.iter().map(|journal| journal.bytes).sum();
        let is_costly = total_bytes > 2 * first_bytes + JOURNAL_SLACK_BYTES || journals.len() >= MAX_JOURNALS;
        self.checkpoint_count > 0 && journals.len() > 1 && is_costly
    }

    /// Records each node's operator state and key count in `next`. A source's operator state is its position.
    fn record_operator_state(&self, flow: &impl PausedFlow, mut positions: BTreeMap<usize, Json>, next: &mut Manifest) {
        let earlier_count = next.nodes.len() - self.node_indexes.len();
        let own_entries: &mut [StoredNode] = &mut next.nodes[earlier_count..];
        for (entry, node) in own_entries.iter_mut().zip(&self.node_indexes) {
            entry.progress = flow.progress_marks(*node, &entry.progress);
            entry.operator_state = positions.remove(node).unwrap_or_else(|| flow.operator_state(*node));
            entry.key_count = flow.key_count(*node);
            if flow.is_resting(*node) && entry.role == StateRole::KeyedFromLog && entry.coverage.is_whole() {
                entry.coverage = Coverage::Stopped;
            }
        }
    }

    /// Closes each outbox's file and records it in `next`. Later output goes to a file of the following epoch.
    fn seal_outboxes(&self, next: &mut Manifest) {
        for outbox in &self.outboxes {
            let mut outbox = lock(outbox);
            if let Some(sink) = next.nodes.iter_mut().find(|node| node.state_id == outbox.state_id) {
                sink.outbox = outbox.seal();
            }
            outbox.epoch = next.epoch + 1;
        }
    }
}

impl Drop for CheckpointCoordinator {
    /// Waits for the commit that is under way, so that even a run that fails does not leave half a row in a sink.
    fn drop(&mut self) {
        _ = self.commit_thread.wait();
    }
}
