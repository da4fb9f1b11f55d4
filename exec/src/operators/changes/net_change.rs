//! The net effect of any number of changes to one key.
//!
//! A key has at most one row, so its inserts and retractions alternate. Only the row that it had before the first
//! change, and the row that it has after the last, need to be kept.

use crate::data::chunk::ChangeKind;
use crate::data::codec::ValueReader;
use crate::state::StateValue;

/// A key's row before some changes and after them. None means that the key had no row, or has none.
///
/// `T` stands for a row in whatever form the caller has it, such as its bytes or its index in some columns.
#[derive(Default)]
pub(crate) struct NetChange<T> {
    pub old: Option<T>,
    pub new: Option<T>,
}

impl<T> NetChange<T> {
    /// Adds the key's next change.
    #[inline]
    pub(crate) fn apply(&mut self, kind: ChangeKind, row: T) {
        if kind.is_insert() {
            self.new = Some(row);
        } else if self.new.take().is_none() {
            // No insert is there to cancel, so this retracts the row from before the first change.
            self.old = Some(row);
        }
    }

    /// Gives `emit` the fewest changes that have this effect: none if `is_same` finds the two rows equal, and otherwise
    /// the retraction of the old row and then the insert of the new one.
    #[inline(always)]
    pub(crate) fn emit(self, is_same: impl FnOnce(&T, &T) -> bool, mut emit: impl FnMut(ChangeKind, T)) {
        if let (Some(old), Some(new)) = (&self.old, &self.new)
            && is_same(old, new)
        {
            return;
        }
        for (kind, row) in [(ChangeKind::Retraction, self.old), (ChangeKind::Insert, self.new)] {
            if let Some(row) = row {
                emit(kind, row);
            }
        }
    }
}

impl NetChange<Vec<u8>> {
    pub(crate) fn as_slices(&self) -> NetChange<&[u8]> {
        NetChange { old: self.old.as_deref(), new: self.new.as_deref() }
    }
}

impl<T: StateValue> StateValue for NetChange<T> {
    fn save(&self, out: &mut Vec<u8>) {
        self.old.save(out);
        self.new.save(out);
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let old = StateValue::load(bytes);
        let new = StateValue::load(bytes);
        NetChange { old, new }
    }

    #[inline]
    fn heap_bytes(&self) -> usize {
        self.old.heap_bytes() + self.new.heap_bytes()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_the_first_and_the_last_row_of_a_key_count(
            history in prop::collection::vec(prop::option::of(0..3u8), 1..8),
        ) {
            let mut net = NetChange::<Vec<u8>>::default();
            for step in history.windows(2) {
                for (kind, row) in [(ChangeKind::Retraction, step[0]), (ChangeKind::Insert, step[1])] {
                    if let Some(row) = row {
                        net.apply(kind, vec![row]);
                    }
                }
                // A checkpoint or a spill may come between any two batches.
                let mut stored = Vec::new();
                net.save(&mut stored);
                net = NetChange::load(&mut ValueReader::new(&stored));
            }

            let first = history[0];
            let last = history[history.len() - 1];
            let mut expected = Vec::new();
            if first != last {
                expected.extend(first.map(|row| (ChangeKind::Retraction, row)));
                expected.extend(last.map(|row| (ChangeKind::Insert, row)));
            }
            let mut emitted = Vec::new();
            net.emit(PartialEq::eq, |kind, row| emitted.push((kind, row[0])));
            prop_assert_eq!(emitted, expected);
        }
    }
}
