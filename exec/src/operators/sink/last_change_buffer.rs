//! Buffers a table's changes until the next checkpoint, and keeps only the last change of each key.
//!
//! A sink that writes by key publishes all of a checkpoint's changes together, so nobody could see the earlier ones.
//! The buffer is emptied before every checkpoint, so it is never stored.

use smallvec::SmallVec;
use weir_planner::Type;

use crate::Result;
use crate::data::chunk::Chunk;
use crate::data::codec::Records;
use crate::nodes::Port;
use crate::operators::changes::{ChangedRows, decode_changes};
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing, route_chunks};
use crate::operators::{OperatorSetup, column_types};
use crate::state::{PerKey, Shard};

/// The last change of each value of the sink's key, as an encoded change.
type LastChanges = PerKey<SmallVec<[u8; 32]>>;

struct KeepLastChange;

impl KeyedLogic for KeepLastChange {
    type State = LastChanges;
    /// The encoded changes.
    type Input = Records;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<LastChanges>, rows: ShardRows<Records>, _: &mut ()) -> Result<()> {
        rows.store_records(&mut shard.values);
        for slot in rows.new_slots() {
            mark_for_clearing(shard, slot);
        }
        Ok(())
    }
}

pub(crate) struct LastChangeBuffer<'a> {
    driver: KeyedDriver<'a, KeepLastChange>,
    /// The indexes of the columns of the sink's key.
    key: &'a [usize],
    types: Vec<Type>,
}

impl<'a> LastChangeBuffer<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, key: &'a [usize]) -> Self {
        let driver = setup.keyed_scratch(0, &LastChanges::default(), KeepLastChange);
        LastChangeBuffer { driver, key, types: column_types(setup.columns(Port::FIRST)) }
    }

    /// Takes a table's changes in their order. Each replaces any earlier change of its key.
    pub(crate) fn add(&self, chunks: Vec<Chunk>) -> Result<()> {
        let route = |chunk: &Chunk| {
            let changes = ChangedRows::of(chunk);
            Ok(Routed::by_columns(chunk, self.key)
                .with_records(&changes.cells, |row, out| changes.put_change(row, out)))
        };
        self.driver.apply(&route_chunks(&chunks, route)?)
    }

    /// Gives `write` the buffered changes, in no order, and empties the buffer.
    pub(crate) fn drain(&self, write: impl FnMut(Vec<Chunk>) -> Result<()>) -> Result<()> {
        let decode = |shard: &Shard<LastChanges>, slots: &[u32]| {
            Ok(decode_changes(slots.len(), |index| shard.values.get(slots[index]), &self.types))
        };
        self.driver.scan(decode, write)?;
        self.driver.clear()
    }
}
