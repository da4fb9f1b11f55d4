//! The `rejects` stream: gives out the rows that the other nodes have rejected.
//!
//! A table's failing rows are rejected when the input ends, which it does in every run over the same state. So those
//! that were given out then are remembered, and a later run gives only the others.

use std::collections::HashMap;

use super::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing};
use super::{Checkpointed, Environment, Inspected, Operator, OperatorSetup, OutputCollector, Progress};
use crate::Result;
use crate::data::chunk::{Batch, BatchKind};
use crate::data::codec::put_bytes;
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::rejects::{Reject, RejectOrigin, rejects_to_chunk};
use crate::state::{PerKey, Shard};

/// A batch's rejects come after its rows, so their ordinals start above those of any batch.
const FIRST_ORDINAL: u32 = 1 << 31;

/// How many rows were failing in each way when the input last ended. [`key_of`] gives the key.
type EmittedCounts = PerKey<i64>;

struct CountEmittedRows;

impl KeyedLogic for CountEmittedRows {
    type State = EmittedCounts;
    type Input = ();
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<EmittedCounts>, rows: ShardRows<()>, _: &mut ()) -> Result<()> {
        for slot in rows.slots() {
            shard.values.update(*slot, |count| *count += 1);
            mark_for_clearing(shard, *slot);
        }
        Ok(())
    }
}

pub(crate) struct RejectStream<'a> {
    env: &'a Environment<'a>,
    /// The failing rows that were given out at the end of an earlier run.
    emitted: KeyedDriver<'a, CountEmittedRows>,
    /// Whether the rows need ordinals, for a later union that merges its sides.
    assigns_ordinals: bool,
}

impl<'a> RejectStream<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>) -> Self {
        RejectStream {
            env: setup.env,
            emitted: setup.keyed(0, &EmittedCounts::default(), CountEmittedRows),
            assigns_ordinals: setup.start.assigns_ordinals,
        }
    }

    /// Takes all the rows that fail at the end of this run, and returns those that no earlier run has given out. All of
    /// them are remembered, in place of the earlier ones.
    fn without_already_emitted(&self, mut failing: Vec<Reject>) -> Result<Vec<Reject>> {
        let mut earlier = self.take_emitted_counts()?;
        let count = failing.len();
        let keys: Vec<Vec<u8>> = failing.iter().map(key_of).collect();
        self.emitted.apply(&[Routed::all(&Keys::from_bytes(keys.iter().map(Vec::as_slice)))])?;

        let mut keys = keys.iter();
        failing.retain(|_| match keys.next().and_then(|key| earlier.get_mut(key)) {
            Some(left) if *left > 0 => {
                *left -= 1;
                false
            }
            _ => true,
        });

        let repeated = count - failing.len();
        if repeated > 0 {
            self.env.rejects.subtract_from_count(repeated as u64);
            let message = format!("{repeated} row(s) of a table still fail; an earlier run gave them to `rejects`");
            self.env.host.warn(&message);
        }
        Ok(failing)
    }

    /// Reads the stored counts, and empties the state table.
    fn take_emitted_counts(&self) -> Result<HashMap<Vec<u8>, i64>> {
        let read = |shard: &Shard<EmittedCounts>, slots: &[u32]| -> Result<Vec<(Vec<u8>, i64)>> {
            Ok(slots.iter().map(|slot| (shard.key(*slot).to_vec(), *shard.values.get(*slot))).collect())
        };
        let mut counts = HashMap::new();
        self.emitted.scan(read, |shards| {
            counts.extend(shards.into_iter().flatten());
            Ok(())
        })?;
        self.emitted.clear()?;
        Ok(counts)
    }
}

/// Identifies a reject across runs, by its row key, its text and its message. The stage that rejected the row is left
/// out, since its name holds a line number, which an edit may change.
fn key_of(reject: &Reject) -> Vec<u8> {
    let mut key = Vec::new();
    if let RejectOrigin::Computed { raw, row_key, .. } = &reject.origin {
        put_bytes(row_key, &mut key);
        put_bytes(raw.as_bytes(), &mut key);
    }
    put_bytes(reject.message.as_bytes(), &mut key);
    key
}

impl Operator for RejectStream<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        out(batch)
    }

    /// Gives out the rejects that are pending. The node has no port, so the engine gives it a progress of its own. That
    /// has `ended` only in the last round, when the tables give their final rows.
    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: OutputCollector) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let mut rejects = self.env.rejects.take();
        if progress.ended && self.env.has_checkpoints {
            rejects = self.without_already_emitted(rejects)?;
        }

        let mut chunk = rejects_to_chunk(&rejects, &**self.env.host);
        if self.assigns_ordinals {
            chunk = chunk.with_ordinals(FIRST_ORDINAL);
        }
        out(Batch::new(vec![chunk], BatchKind::Rows))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for RejectStream<'_> {}

impl Inspected for RejectStream<'_> {}
