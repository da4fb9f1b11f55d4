//! The local phase of an aggregation: each range's rows become inputs that are ready to be merged, shard by shard.

use arrow::buffer::ScalarBuffer;
use weir_planner::Aggregate;

use super::exchange::{Keyed, Range, RoutedRange};
use super::routed::Routed;
use crate::Result;
use crate::aggregates::{Accumulators, Inputs, Positions};
use crate::data::chunk::Chunk;
use crate::data::codec::put_int;
use crate::data::keys::Keys;
use crate::state::{KeyIndex, Values};

/// Two numbers that go with each row, and what a partial result makes of them.
#[derive(Clone, Copy)]
pub enum Marks {
    None,
    /// The first time and the largest.
    Ttl {
        now: Option<i64>,
    },
    /// The smallest time and the largest. Rows within one stretch of `gap` are surely in one session.
    Session {
        gap: i64,
    },
    /// The pane and its first open window.
    Panes,
}

enum Source {
    Rows(Inputs),
    Partial(Accumulators),
}

/// Rows, or partial results of rows, that can be added to accumulators.
pub struct AggregateInput {
    pub marks: [ScalarBuffer<i64>; 2],
    source: Source,
}

impl AggregateInput {
    /// Puts the rows in their shards' order now, while the chunk is in the cache.
    fn of_rows(
        mut routed: Routed<()>,
        chunk: &Chunk,
        position: i64,
        marks: [ScalarBuffer<i64>; 2],
        aggregates: &[Aggregate],
    ) -> Result<Routed<AggregateInput>> {
        let order = routed.renumber();
        let arranged = |marks: ScalarBuffer<i64>| {
            if marks.is_empty() { marks } else { order.iter().map(|row| marks[*row as usize]).collect() }
        };
        let marks = marks.map(arranged);
        let positions = match aggregates.iter().any(Inputs::needs_positions) {
            true => Positions::Each(order.iter().map(|row| position + i64::from(*row)).collect()),
            false => Positions::From(0),
        };
        let read: Vec<usize> = aggregates.iter().flat_map(Aggregate::reads).collect();
        let inputs = Inputs::new(aggregates, &chunk.only(&read).take(order)?, positions);
        Ok(routed.with_input(AggregateInput { marks, source: Source::Rows(inputs) }))
    }

    /// Sets the flags of the rows that may change their slots.
    pub fn flag_contenders(&self, accumulators: &Accumulators, rows: &[u32], slots: &[u32], flags: &mut [bool]) {
        match &self.source {
            Source::Rows(inputs) => accumulators.flag_contenders(inputs, rows, slots, flags),
            Source::Partial(_) => flags.fill(true),
        }
    }

    pub fn add_to(&self, accumulators: &mut Accumulators, rows: &[u32], slots: &[u32]) {
        match &self.source {
            Source::Rows(inputs) => accumulators.update(inputs, rows, slots),
            Source::Partial(partial) => accumulators.merge(partial, rows, slots),
        }
    }
}

impl Marks {
    fn of(self, chunk: &Chunk) -> [ScalarBuffer<i64>; 2] {
        let appended = |from_back: usize| chunk.ints(chunk.columns.len() - from_back);
        match self {
            Marks::None => [Vec::new().into(), Vec::new().into()],
            Marks::Ttl { now } => [(); 2].map(|()| chunk.times(now)),
            Marks::Session { .. } => [appended(1), appended(1)],
            Marks::Panes => [appended(2), appended(1)],
        }
    }

    /// What keeps apart the rows of one key that must not be combined.
    fn local_keys(self, keys: &Keys, marks: &[ScalarBuffer<i64>; 2], rows: &[u32]) -> Option<Keys> {
        let mut local = matches!(self, Marks::Session { .. } | Marks::Panes).then(Keys::default)?;
        local.push_all(rows.len(), |place, key| {
            let row = rows[place] as usize;
            keys.write(row, key);
            match self {
                Marks::Session { gap } => put_int(marks[0][row].div_euclid(gap), key),
                _ => [marks[0][row], marks[1][row] - marks[0][row]].into_iter().for_each(|mark| put_int(mark, key)),
            }
        });
        Some(local)
    }
}

struct Partial {
    index: KeyIndex,
    keys: Keys,
    marks: [Vec<i64>; 2],
    accumulators: Accumulators,
    rows: usize,
}

impl Partial {
    fn add(&mut self, keys: &Keys, inputs: &Inputs, kind: Marks, marks: &[ScalarBuffer<i64>; 2], rows: &[u32]) {
        let (mut slots, mut created) = (Vec::new(), Vec::new());
        match kind.local_keys(keys, marks, rows) {
            Some(local) => self.index.intern_all(&local, 0..rows.len() as u32, &mut slots, &mut created),
            None => self.index.intern_all(keys, rows.iter().copied(), &mut slots, &mut created),
        }
        for row in created.iter().map(|place| rows[*place as usize] as usize) {
            self.keys.set(self.keys.len(), keys, row);
            self.marks.iter_mut().zip(marks).for_each(|(ours, theirs)| ours.extend(theirs.get(row)));
        }
        if matches!(kind, Marks::Ttl { .. } | Marks::Session { .. }) {
            for (time, slot) in rows.iter().zip(&slots).map(|(row, slot)| (marks[0][*row as usize], *slot as usize)) {
                self.marks[1][slot] = self.marks[1][slot].max(time);
                if matches!(kind, Marks::Session { .. }) {
                    self.marks[0][slot] = self.marks[0][slot].min(time);
                }
            }
        }
        self.accumulators.grow(self.keys.len());
        self.accumulators.update(inputs, rows, &slots);
        self.rows += rows.len();
    }
}

/// Combines the rows that the range's route names into accumulators of the same kind as `like`, and routes the rest.
pub fn preaggregate(
    range: Range,
    aggregates: &[Aggregate],
    like: &Accumulators,
    kind: Marks,
) -> Result<RoutedRange<AggregateInput>> {
    let (index, keys, marks) = Default::default();
    let mut partial = Partial { index, keys, marks, accumulators: like.fresh(), rows: 0 };
    let mut rows = Vec::new();
    for Keyed { chunk, keys, position } in range.chunks {
        let inputs = Inputs::new(aggregates, &chunk, Positions::From(position));
        let marks = kind.of(&chunk);
        let (combined, direct) = range.route.divide(&keys);
        partial.add(&keys, &inputs, kind, &marks, &combined);
        if !direct.is_empty() {
            let routed = Routed::new(&keys, direct.iter().copied());
            rows.push(AggregateInput::of_rows(routed, &chunk, position, marks, aggregates)?);
        }
    }

    let partials = (partial.rows > 0).then(|| {
        let marks = partial.marks.map(Into::into);
        Routed::all(&partial.keys).with_input(AggregateInput { marks, source: Source::Partial(partial.accumulators) })
    });
    Ok(RoutedRange { rows, partials, combined_rows: partial.rows, combined_results: partial.keys.len() })
}
