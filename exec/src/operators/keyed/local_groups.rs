//! Groups one worker's rows by key, so that they can be combined before they go to their shards.
//!
//! Part of a key is often the same in all of a chunk's rows, as a window or a day is. Such columns are looked up once
//! for the chunk. What is left of the key is then mostly short enough to be compared as one number.

use std::collections::HashMap;

use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::data::keys::Keys;
use crate::state::KeyIndex;

/// In a smaller chunk, a column may be constant by chance.
const MIN_ROWS_FOR_CONSTANTS: usize = 64;

/// Numbers groups from 0, in the order of their first rows.
///
/// The rows of a group have one key. A key may have several groups, if its chunks differ in which columns are constant.
#[derive(Default)]
pub(crate) struct LocalGroups {
    /// The groups of the chunks that have the same constant columns, with the same values in them.
    families: HashMap<Vec<u8>, Family>,
    count: u32,
}

#[derive(Default)]
struct Family {
    /// Gives a slot to each value of the other columns.
    index: KeyIndex,
    /// The group of each slot.
    groups: Vec<u32>,
}

/// The groups of some rows.
#[derive(Default)]
pub(crate) struct GroupedRows {
    /// The group of each row.
    pub groups: Vec<u32>,
    /// The rows that are the first of a new group, in ascending order.
    pub first_rows: Vec<u32>,
}

impl GroupedRows {
    /// The keys of the first rows, which are in these `columns`.
    pub(crate) fn first_keys(&self, columns: &[Cells]) -> Keys {
        let mut keys = Keys::default();
        keys.push_all(self.first_rows.len(), |index, key| encode_row(columns, self.first_rows[index] as usize, key));
        keys
    }
}

impl LocalGroups {
    pub(crate) fn count(&self) -> usize {
        self.count as usize
    }

    /// Groups this many `rows` by these `columns`.
    pub(crate) fn group(&mut self, columns: &[Cells], rows: usize) -> GroupedRows {
        let mut constants = Vec::new();
        let mut varying = Vec::new();
        for cells in columns {
            let is_constant = rows >= MIN_ROWS_FOR_CONSTANTS && cells.is_constant();
            constants.push(is_constant.into());
            if is_constant { cells.encode(0, &mut constants) } else { varying.push(cells.clone()) }
        }

        let family = self.families.entry(constants).or_default();
        let mut grouped = GroupedRows::default();
        let GroupedRows { groups, first_rows } = &mut grouped;
        let looked_up_rows = if varying.is_empty() { 1 } else { rows };
        family.index.intern_all(&Keys::encode(&varying, looked_up_rows), 0..looked_up_rows as u32, groups, first_rows);
        groups.resize(rows, 0);

        family.groups.extend(self.count..self.count + first_rows.len() as u32);
        self.count += first_rows.len() as u32;
        // While only one family has groups, those are its slots.
        if family.groups.len() < self.count as usize {
            groups.iter_mut().for_each(|slot| *slot = family.groups[*slot as usize]);
        }
        grouped
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        // In each chunk, each column has one value or cycles through a few. The texts differ only in where they are cut.
        #[test]
        fn a_group_has_one_key(chunks in vec((1..3usize, 0..2usize, 1..4usize, 0..3usize, 60..70usize), 1..8)) {
            let mut local = LocalGroups::default();
            let mut keys_of_groups: Vec<Vec<u8>> = Vec::new();
            for (int_count, first_int, text_count, first_text, rows) in chunks {
                let ints = (0..rows).map(|row| (first_int + row % int_count) as i64);
                let texts = (0..rows).map(|row| ["aa", "a", "aaa"][(first_text + row % text_count) % 3]);
                let columns: [ArrayRef; 2] =
                    [Arc::new(Int64Array::from_iter_values(ints)), Arc::new(StringArray::from_iter_values(texts))];
                let cells = Cells::all(&columns);

                let grouped = local.group(&cells, rows);
                prop_assert!(grouped.first_rows.len() <= int_count * text_count);
                keys_of_groups.extend(grouped.first_keys(&cells).iter().map(<[u8]>::to_vec));
                let of_groups = grouped.groups.iter().map(|group| keys_of_groups[*group as usize].as_slice());
                prop_assert!(of_groups.eq(Keys::encode(&cells, rows).iter()));
            }
            prop_assert_eq!(local.count(), keys_of_groups.len());
        }
    }
}
