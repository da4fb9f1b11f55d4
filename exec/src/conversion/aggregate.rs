//! Converts the state that one aggregate has for one key.

use arrow::datatypes::i256;
use weir_planner::Column;
use weir_planner::outline::Layout;
use weir_planner::physical::{Aggregate, AggregateFunction};

use super::Converter;
use super::change::KeptAggregate;
use crate::aggregates::{Accumulators, Overflow, RankedRow, RetractionMode, StatePart};
use crate::data::codec::{ValueReader, Widening, invert, nearest_float, put_int};

/// The aggregates of `layout` as an operator runs them, over one list of columns.
pub(super) fn stored_aggregates(layout: &Layout) -> (Vec<Aggregate>, Vec<Column>) {
    let (mut aggregates, mut columns) = (Vec::new(), Vec::new());
    for stored in &layout.aggregates {
        let mut aggregate = stored.aggregate.clone();
        for index in aggregate.reads_mut() {
            *index += columns.len();
        }
        if stored.counts_marks {
            aggregate.function = AggregateFunction::Count;
        }
        aggregates.push(aggregate);
        columns.extend(stored.columns());
    }
    (aggregates, columns)
}

impl Converter<'_> {
    /// Adds the old node's overflow table to the store.
    pub(super) fn old_overflow(&self) -> Overflow {
        Overflow::new(self.store.add_ordered_table(self.conversion.old.state_id.table_id(Overflow::TABLE), false))
    }

    /// Makes accumulators without slots that can load the old node's.
    pub(super) fn old_accumulators(&self, retraction: RetractionMode, overflow: &Overflow) -> Accumulators {
        let (aggregates, columns) = stored_aggregates(&self.conversion.old.layout);
        Accumulators::for_log(&aggregates, &columns, retraction, overflow)
    }

    /// Replaces the state of each kept aggregate in a slot of `new` with what a slot of `old` has for it.
    ///
    /// A set of distinct values that has a node of its own on one side only is left to `groups`, but for its count.
    pub(super) fn convert_aggregates(
        &self,
        (old, old_slot): (&Accumulators, u32),
        (new, slot): (&mut Accumulators, u32),
    ) {
        let conversion = self.conversion;
        for (index, kept) in conversion.change.kept_aggregates() {
            new.discard_one(index, slot);
            match (
                conversion.old.layout.aggregates[kept.from].counts_marks,
                conversion.new.layout.aggregates[index].counts_marks,
            ) {
                (true, false) => {}
                (false, true) => {
                    let (mut count, mut saved) = (0, Vec::new());
                    old.export(kept.from, old_slot, &mut |_| count += 1);
                    put_int(count, &mut saved);
                    new.import(index, slot, StatePart::Saved(&saved));
                }
                _ => old
                    .export(kept.from, old_slot, &mut |part| kept.convert(part, |part| new.import(index, slot, part))),
            }
        }
    }
}

impl KeptAggregate {
    /// Gives `take` the part with its values in the new aggregate's types.
    pub(super) fn convert(&self, part: StatePart, take: impl FnOnce(StatePart)) {
        let mut bytes = Vec::new();
        take(match (part, &self.argument) {
            (StatePart::Sum { sum, count }, Some(Widening::Scale(factor))) => {
                StatePart::Sum { sum: sum.wrapping_mul(i256::from_i128(*factor)), count }
            }
            (StatePart::Sum { sum, count }, Some(Widening::ToFloat(scale))) => {
                StatePart::FloatSum { sum: nearest_float(sum, *scale), count }
            }
            (StatePart::Extreme(value), Some(widening)) => StatePart::Extreme(widening.number(value)),
            (StatePart::Distinct { value, count }, Some(widening)) => {
                widening.value(&mut ValueReader::new(value), &mut bytes);
                StatePart::Distinct { value: &bytes, count }
            }
            (StatePart::Row(row), _) => StatePart::Row(self.convert_row(row, &mut bytes)),
            _ => part,
        });
    }

    /// Writes the row's sort key and payload to `bytes`, in the form that `KernelInput` gives them.
    fn convert_row<'b>(&self, row: RankedRow, bytes: &'b mut Vec<u8>) -> RankedRow<'b> {
        let mut score = row.score;
        let mut rest = row.sort_key;
        for (index, (widening, ascending)) in self.terms.iter().enumerate() {
            let is_null = rest[0] != 0;
            bytes.push(rest[0]);
            let mut plain = rest[1..].to_vec();
            if !ascending {
                invert(&mut plain);
            }
            let start = bytes.len();
            let mut reader = ValueReader::new(&plain);
            widening.value(&mut reader, bytes);
            rest = &rest[rest.len() - reader.remaining().len()..];

            if index == 0 && !is_null && matches!(widening, Widening::Scale(_) | Widening::ToFloat(_)) {
                let value =
                    ValueReader::new(&bytes[start..]).int128().clamp((-i64::MAX).into(), i64::MAX.into()) as i64;
                score = if *ascending { -value } else { value };
            }
            if !ascending {
                invert(&mut bytes[start..]);
            }
        }

        let order_by_end = bytes.len();
        bytes.extend_from_slice(rest);
        let sort_key_length = bytes.len();
        self.payload.row(&mut ValueReader::new(row.payload), bytes);
        let (sort_key, payload) = bytes.split_at(sort_key_length);
        RankedRow { score, sort_key, order_by_end, payload }
    }
}
