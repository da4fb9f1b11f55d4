//! Pairs each key's old row with its new one, for a sink that must be told both, such as one that writes Debezium.

use weir_planner::Type;

use crate::Result;
use crate::data::chunk::Chunk;
use crate::nodes::Port;
use crate::operators::changes::{ChangeBuilder, ChangedRows, NetChange};
use crate::operators::keyed::{KeyedDriver, KeyedLogic, Routed, ShardRows, mark_for_clearing, route_chunks};
use crate::operators::{Setup, types};
use crate::state::{PerKey, Shard};

/// By the sink's key: the row that the sink was last sent, and the present one.
type OldAndNew = PerKey<NetChange<Vec<u8>>>;

struct NetUpdates;

impl KeyedLogic for NetUpdates {
    type State = OldAndNew;
    type Input = ChangedRows;
    type Output = ();

    fn on_rows(&self, shard: &mut Shard<OldAndNew>, rows: ShardRows<ChangedRows>, _: &mut ()) -> Result<()> {
        for group in rows.groups() {
            for (row, slot) in group.iter() {
                shard.values.update(slot, |net| group.input.apply_to(row, net));
                mark_for_clearing(shard, slot);
            }
        }
        Ok(())
    }
}

/// The keys that have changed since the sink was last written to.
pub struct PendingUpdates<'a> {
    driver: KeyedDriver<'a, NetUpdates>,
    key: &'a [usize],
    types: Vec<Type>,
}

impl<'a> PendingUpdates<'a> {
    pub fn new(setup: &Setup<'a>, key: &'a [usize]) -> Self {
        let driver = setup.keyed_scratch(0, &OldAndNew::default(), NetUpdates);
        PendingUpdates { driver, key, types: types(setup.columns(Port::FIRST)) }
    }

    /// Takes net changes with their old rows: for each key at most one retraction and one insert, in either order.
    pub fn add(&self, chunks: Vec<Chunk>) -> Result<()> {
        let mut retractions = Vec::new();
        let mut inserts = Vec::new();
        for chunk in chunks {
            let is_insert = chunk.change_kinds().into_inserts(chunk.rows);
            retractions.push(chunk.clone().filter(!&is_insert)?);
            inserts.push(chunk.filter(is_insert)?);
        }
        let route = |chunk: &Chunk| Ok(Routed::by_columns(chunk, self.key).with_input(ChangedRows::of(chunk)));
        for chunks in [retractions, inserts] {
            self.driver.apply(&route_chunks(&chunks, route)?)?;
        }
        Ok(())
    }

    pub fn drain(&self, take: impl FnMut(Vec<Chunk>) -> Result<()>) -> Result<()> {
        let pair = |shard: &Shard<OldAndNew>, slots: &[u32]| {
            let mut changes = ChangeBuilder::default();
            for slot in slots {
                changes.add(shard.values.get(*slot).as_slices());
            }
            Ok(changes.into_chunk(&self.types))
        };
        self.driver.scan(pair, take)?;
        self.driver.clear()
    }
}
