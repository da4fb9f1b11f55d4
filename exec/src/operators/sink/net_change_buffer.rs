//! Pairs each key's old row with its new one, for a sink that must be sent both, such as one that writes Debezium.
//!
//! However often a key changes while it is buffered, the sink gets at most one insert, update or delete for it. The
//! buffer is emptied before every checkpoint, so it is never stored.

use weir_planner::Type;

use crate::Result;
use crate::data::chunk::Chunk;
use crate::nodes::Port;
use crate::operators::changes::{ChangeBuilder, ChangedRows, NetChange};
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing, route_chunks};
use crate::operators::{OperatorSetup, column_types};
use crate::state::{PerKey, Shard};

/// For each value of the sink's key, the encoded row that the sink was last sent, and the present one.
type NetChanges = PerKey<NetChange<Vec<u8>>>;

struct AccumulateNetChanges;

impl KeyedLogic for AccumulateNetChanges {
    type State = NetChanges;
    type Input = ChangedRows;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<NetChanges>, rows: ShardRows<ChangedRows>, _: &mut ()) -> Result<()> {
        for run in rows.runs() {
            for (row, slot) in run.iter() {
                shard.values.update(slot, |net| run.input.apply_to(row, net));
                mark_for_clearing(shard, slot);
            }
        }
        Ok(())
    }
}

/// The keys that have changed since the sink was last written to.
pub(crate) struct NetChangeBuffer<'a> {
    driver: KeyedDriver<'a, AccumulateNetChanges>,
    /// The indexes of the columns of the sink's key.
    key: &'a [usize],
    types: Vec<Type>,
}

impl<'a> NetChangeBuffer<'a> {
    pub(crate) fn new(setup: &OperatorSetup<'a>, key: &'a [usize]) -> Self {
        let driver = setup.keyed_scratch(0, &NetChanges::default(), AccumulateNetChanges);
        NetChangeBuffer { driver, key, types: column_types(setup.columns(Port::FIRST)) }
    }

    /// Takes net changes with their old rows: for each key at most one retraction and one insert, in either order.
    pub(crate) fn add(&self, chunks: Vec<Chunk>) -> Result<()> {
        let mut retractions = Vec::new();
        let mut inserts = Vec::new();
        for chunk in chunks {
            let is_insert = chunk.change_kinds().into_inserts(chunk.rows);
            retractions.push(chunk.clone().filter(!&is_insert)?);
            inserts.push(chunk.filter(is_insert)?);
        }

        // The retractions go first, so that none is taken to undo the insert that it came with.
        let route = |chunk: &Chunk| Ok(Routed::by_columns(chunk, self.key).with_input(ChangedRows::of(chunk)));
        for chunks in [retractions, inserts] {
            self.driver.apply(&route_chunks(&chunks, route)?)?;
        }
        Ok(())
    }

    /// Gives `write` the net change of each key, an old row directly before its new one, and empties the buffer.
    pub(crate) fn drain(&self, write: impl FnMut(Vec<Chunk>) -> Result<()>) -> Result<()> {
        let decode = |shard: &Shard<NetChanges>, slots: &[u32]| {
            let mut changes = ChangeBuilder::default();
            for slot in slots {
                changes.add(shard.values.get(*slot).as_slices());
            }
            Ok(changes.into_chunk(&self.types))
        };
        self.driver.scan(decode, write)?;
        self.driver.clear()
    }
}
