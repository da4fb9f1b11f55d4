//! Checks ordered rows against plain maps, while their shards spill to RocksDB and are restored.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{OrderedRows, OrderedTable, RowValue};
use crate::data::codec::ValueReader;
use crate::state::any_table::AnyTable;
use crate::state::test_store::TestCheckpoints;
use crate::state::{JournalKind, StateStore};
use crate::testing::seeded;

type Model = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Debug)]
enum ScriptStep {
    /// Gives some keys a value, or removes them.
    Set {
        keys: Vec<Vec<u8>>,
        value: Option<u8>,
    },
    ReadFrom(Vec<u8>),
    Truncate(Vec<u8>),
    MakeRoom,
    Checkpoint(JournalKind),
    /// Drops the store as a crash would, and restores the last checkpoint into one with this memory limit.
    Restart {
        limit: usize,
    },
}

fn memory_limits() -> impl Strategy<Value = usize> {
    select(vec![0, 2000, 1 << 30])
}

fn steps() -> impl Strategy<Value = ScriptStep> {
    use ScriptStep::*;
    // Some keys are prefixes of others, and some end in the largest byte.
    let key = || vec(select(vec![0, 1, 255]), 0..4);
    prop_oneof![
        8 => (vec(key(), 1..8), prop::option::weighted(0.7, any::<u8>())).prop_map(|(keys, value)| Set { keys, value }),
        3 => key().prop_map(ReadFrom),
        1 => key().prop_map(Truncate),
        3 => Just(MakeRoom),
        2 => select(vec![JournalKind::Incremental, JournalKind::Incremental, JournalKind::Full]).prop_map(Checkpoint),
        1 => memory_limits().prop_map(|limit| Restart { limit }),
    ]
}

fn read_from(rows: &OrderedRows, table: &OrderedTable, from: &[u8]) -> Model {
    let mut found = Vec::new();
    rows.for_each(table, from, |key, value| {
        found.push((key.to_vec(), value.to_vec()));
        true
    });
    assert!(found.is_sorted_by(|(key, _), (next_key, _)| key < next_key));
    found.into_iter().collect()
}

fn add_table(store: &StateStore) -> std::sync::Arc<OrderedTable> {
    store.add_ordered_table(0, true)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..seeded() })]

    #[test]
    fn ordered_rows_equal_a_map(limit in memory_limits(), script in vec(steps(), 1..80)) {
        let mut checkpoints = TestCheckpoints::new();
        let (mut store, mut table) = checkpoints.open(limit, add_table);
        let mut rows = OrderedRows::create(&table);
        let mut model = Model::new();

        // The next handle in the same shard must never be read or changed along with the first.
        let mut neighbour = std::iter::repeat_with(|| OrderedRows::create(&table)).nth(255).unwrap();
        neighbour.insert(&table, &[], b"neighbour");

        let mut saved_handle = Vec::new();
        let mut saved_model = Model::new();
        let first_checkpoint = ScriptStep::Checkpoint(JournalKind::Incremental);
        for step in std::iter::once(first_checkpoint).chain(script).chain([ScriptStep::ReadFrom(Vec::new())]) {
            match step {
                ScriptStep::Set { keys, value } => {
                    for key in keys {
                        // A large value takes another way into the journal.
                        let new = value.map(|byte| vec![byte; if byte >= 200 { 600 } else { usize::from(byte % 20) }]);
                        let old = rows.update(&table, &key, |_| new.as_deref().map(RowValue::from_slice));
                        let expected = if let Some(new) = new { model.insert(key, new) } else { model.remove(&key) };
                        prop_assert_eq!(old.as_deref(), expected.as_deref());
                    }
                }
                ScriptStep::ReadFrom(from) => {
                    prop_assert_eq!(read_from(&rows, &table, &from), model.clone().split_off(&from));
                }
                ScriptStep::Truncate(from) => {
                    rows.truncate(&table, &from);
                    model.split_off(&from);
                }
                ScriptStep::MakeRoom => store.make_room().unwrap(),
                ScriptStep::Checkpoint(kind) => {
                    checkpoints.take(&store, kind);
                    saved_handle.clear();
                    rows.save(&mut saved_handle);
                    saved_model = model.clone();
                }
                ScriptStep::Restart { limit } => {
                    (store, table) = checkpoints.open(limit, add_table);
                    rows = OrderedRows::load(&mut ValueReader::new(&saved_handle));
                    model = saved_model.clone();
                }
            }
            prop_assert_eq!(rows.len(), model.len());
            // The neighbour's row and the next id are there too.
            prop_assert_eq!(table.len(), model.len() as u64 + 2);
        }
        prop_assert_eq!(read_from(&neighbour, &table, &[]), Model::from([(Vec::new(), b"neighbour".to_vec())]));
    }
}

/// These rows are enough to be written as files, and to spill before the store is asked to make room.
#[test]
fn many_rows_of_one_key_spill_in_parts_and_leave_nothing_behind() {
    const ROWS: u32 = 100_000;
    let mut checkpoints = TestCheckpoints::new();
    let (store, table) = checkpoints.open(0, add_table);
    let _first_shard = OrderedRows::create(&table);
    let mut rows = OrderedRows::create(&table);

    for number in (0..ROWS).map(|index| index * 7919 % ROWS) {
        rows.insert(&table, &number.to_be_bytes(), &number.to_le_bytes());
        assert!(store.bytes() < 5 << 20);
    }
    assert!(table.spilled(1).is_some());
    let expected: Model = (0..ROWS).map(|number| (number.to_be_bytes().into(), number.to_le_bytes().into())).collect();
    assert!(read_from(&rows, &table, &[]) == expected);

    rows.discard(&table);
    checkpoints.take(&store, JournalKind::Incremental);
    assert!(table.spilled(1).is_none());
    assert_eq!(table.len(), 1);
}
