//! Checks a [`RowList`] against a plain map, with rows large enough to fill many pages.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;
use crate::state::{SpillStore, StateStore};

#[derive(Clone, Debug)]
enum Step {
    /// Adds the rows with these numbers that are missing, and removes the others.
    Toggle(Vec<i64>),
    /// Removes the rows up to this time, except that every seventh stays if the flag is set.
    Expire(i64, bool),
    SaveAndLoad,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => prop::collection::btree_set(0..300i64, 1..60).prop_map(|numbers| Step::Toggle(Vec::from_iter(numbers))),
        1 => (0..110i64, any::<bool>()).prop_map(|(time, keeps_some)| Step::Expire(time, keeps_some)),
        1 => Just(Step::SaveAndLoad),
    ];
    prop::collection::vec(step, 1..25)
}

/// In a table, the times have another order than the row keys.
fn time_of(number: i64, order: RowOrder) -> i64 {
    if order == RowOrder::ByPosition { number / 3 } else { number * 37 % 100 }
}

fn row_of(number: i64, order: RowOrder) -> Vec<u8> {
    let mut key = Vec::new();
    put_int(number, &mut key);
    let values = |out: &mut Vec<u8>| out.extend(std::iter::repeat_n(7, (number * number % 150) as usize));
    let mut row = Vec::new();
    let row_key = (order == RowOrder::ByRowKey).then_some(&key[..]);
    StoredRow::put(Position::new(time_of(number, order), number), 0, row_key, values, &mut row);
    row
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn a_list_holds_the_rows_that_a_map_does(steps in steps(), is_table: bool, spills: bool) {
        let order = if is_table { RowOrder::ByRowKey } else { RowOrder::ByPosition };
        let store = StateStore::new(if spills { 0 } else { 1 << 30 }, SpillStore::new(None, 16 << 20));
        let pages = Pages { table: store.add_ordered_table(0, false), order };
        let mut list = RowList::default();
        let mut model = BTreeMap::new();

        for step in steps {
            match step {
                Step::Toggle(numbers) => {
                    let bytes: Vec<u8> = numbers.iter().flat_map(|number| row_of(*number, order)).collect();
                    if !list.try_append(&pages, &bytes) {
                        let changes: Vec<StoredRow> = StoredRow::all_in(&bytes).collect();
                        list.merge(&pages, &changes, |old, changes, out| {
                            if old.is_none() {
                                out.extend_from_slice(changes[0].bytes());
                            }
                        });
                    }
                    for number in numbers {
                        if model.remove(&number).is_none() {
                            model.insert(number, row_of(number, order));
                        }
                    }
                }
                Step::Expire(time, keeps_some) => {
                    let stays = |number: i64| keeps_some && number % 7 == 0;
                    let next_time = list.rewrite_up_to(&pages, Position::end_of(time), |row, out| {
                        if stays(row.sequence_number()) {
                            out.extend_from_slice(row.bytes());
                        }
                    });
                    model.retain(|number, _| time_of(*number, order) > time || stays(*number));
                    let later_times = model.keys().map(|number| time_of(*number, order)).filter(|it| *it > time);
                    prop_assert!(next_time <= later_times.min().unwrap_or(i64::MAX));
                }
                Step::SaveAndLoad => {
                    let mut saved = Vec::new();
                    list.save(&mut saved);
                    list = RowList::load(&mut ValueReader::new(&saved));
                }
            }
            store.make_room().unwrap();

            let mut runs = Vec::new();
            list.read_backwards(&pages, Position::LAST, |run| {
                runs.insert(0, run.to_vec());
                true
            });
            prop_assert_eq!(runs.concat(), model.values().flatten().copied().collect::<Vec<u8>>());
            prop_assert_eq!(list.is_empty(), model.is_empty());
        }

        list.rewrite_up_to(&pages, Position::LAST, |_, _| {});
        prop_assert!(list.is_empty());
        // Only the row with the next unused id may be left.
        prop_assert!(pages.table.len() <= 1);
    }
}
