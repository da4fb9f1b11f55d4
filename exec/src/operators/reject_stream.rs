//! The `rejects` stream: gives out the rows that the other nodes have rejected.
//!
//! A table's failing rows are rejected when the input ends, which it does in every run over the same state. So those
//! that were given out then are remembered, and a later run gives only the others.

use std::collections::HashMap;

use super::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing};
use super::{Checkpointed, Environment, Inspected, Operator, Out, Progress, Setup};
use crate::Result;
use crate::data::chunk::{Batch, BatchKind};
use crate::data::codec::put_bytes;
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::rejects::{Origin, Reject, as_chunk};
use crate::state::{PerKey, Shard};

/// A batch's rejects come after its rows, so their ordinals start above those of any batch.
const FIRST_ORDINAL: u32 = 1 << 31;

/// By row key, raw text and message: how many such rows were failing when the input last ended.
type Given = PerKey<i64>;

struct CountGivenRows;

impl KeyedLogic for CountGivenRows {
    type State = Given;
    type Input = ();
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<Given>, rows: ShardRows<()>, _: &mut ()) -> Result<()> {
        for slot in rows.slots() {
            shard.values.update(*slot, |count| *count += 1);
            mark_for_clearing(shard, *slot);
        }
        Ok(())
    }
}

pub struct RejectStream<'a> {
    env: &'a Environment<'a>,
    given: KeyedDriver<'a, CountGivenRows>,
    numbers_rows: bool,
}

impl<'a> RejectStream<'a> {
    pub fn new(setup: &Setup<'a>) -> Self {
        RejectStream {
            env: setup.env,
            given: setup.keyed(0, &Given::default(), CountGivenRows),
            numbers_rows: setup.start.numbers_rows,
        }
    }

    fn not_given_before(&self, mut failing: Vec<Reject>) -> Result<Vec<Reject>> {
        let mut earlier = self.take_given()?;
        let count = failing.len();
        let keys: Vec<Vec<u8>> = failing.iter().map(key_of).collect();
        self.given.apply(&[Routed::all(&Keys::from_bytes(keys.iter().map(Vec::as_slice)))])?;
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
            self.env.rejects.discount(repeated as u64);
            let message = format!("{repeated} row(s) of a table still fail; an earlier run gave them to `rejects`");
            self.env.host.warn(&message);
        }
        Ok(failing)
    }

    fn take_given(&self) -> Result<HashMap<Vec<u8>, i64>> {
        let read = |shard: &Shard<Given>, slots: &[u32]| -> Result<Vec<(Vec<u8>, i64)>> {
            Ok(slots.iter().map(|slot| (shard.key(*slot).to_vec(), *shard.values.get(*slot))).collect())
        };
        let mut given = HashMap::new();
        self.given.scan(read, |pieces| {
            given.extend(pieces.into_iter().flatten());
            Ok(())
        })?;
        self.given.clear()?;
        Ok(given)
    }
}

/// The stage that rejected the row is left out, since its name holds a line number, which an edit may change.
fn key_of(reject: &Reject) -> Vec<u8> {
    let mut key = Vec::new();
    if let Origin::Computed { raw, row_key, .. } = &reject.origin {
        put_bytes(row_key, &mut key);
        put_bytes(raw.as_bytes(), &mut key);
    }
    put_bytes(reject.message.as_bytes(), &mut key);
    key
}

impl Operator for RejectStream<'_> {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        out(batch)
    }

    /// The node has no port. The engine gives it one progress, which has `ended` only in the last round, when
    /// the tables give their final rows.
    fn advance(&mut self, inputs: PerPort<&Progress>, _: i64, out: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        let mut rejects = self.env.rejects.take();
        if progress.ended && self.env.durable {
            rejects = self.not_given_before(rejects)?;
        }
        let chunk = as_chunk(&rejects);
        out(Batch::new(vec![if self.numbers_rows { chunk.numbered(FIRST_ORDINAL) } else { chunk }], BatchKind::Rows))?;
        Ok(progress.clone())
    }
}

impl Checkpointed for RejectStream<'_> {}

impl Inspected for RejectStream<'_> {}
