//! The local phase of an aggregation: each range's rows become parts that are ready to be merged, shard by shard.

use arrow::buffer::ScalarBuffer;
use weir_planner::Aggregate;

use super::exchange::{Exchange, Keyed, Range, Route};
use super::routed::Routed;
use crate::aggregates::{Accumulators, Inputs, Positions};
use crate::data::chunk::Chunk;
use crate::data::codec::put_int;
use crate::data::keys::Keys;
use crate::state::{KeyIndex, Values};
use crate::{Result, parallel};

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

pub struct Part {
    pub routed: Routed,
    pub marks: [ScalarBuffer<i64>; 2],
    source: Source,
}

impl Part {
    /// Puts the rows in their shards' order now, while the chunk is in the cache.
    fn of_rows(
        mut routed: Routed,
        chunk: &Chunk,
        position: i64,
        marks: [ScalarBuffer<i64>; 2],
        aggregates: &[Aggregate],
    ) -> Result<Part> {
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
        Ok(Part { routed, marks, source: Source::Rows(inputs) })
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

/// The parts come in arrival order, as far as any one key can tell.
pub fn preaggregate(
    exchange: &mut Exchange,
    ranges: Vec<Range>,
    aggregates: &[Aggregate],
    like: &Accumulators,
    kind: Marks,
) -> Result<Vec<Part>> {
    let rows = ranges.iter().map(Range::rows).sum();
    let each = |Range { chunks, route }| {
        let (index, keys, marks) = Default::default();
        let (mut parts, mut partial) =
            (Vec::new(), Partial { index, keys, marks, accumulators: like.fresh(), rows: 0 });
        for Keyed { chunk, keys, position } in chunks {
            let (inputs, marks) = (Inputs::new(aggregates, &chunk, Positions::From(position)), kind.of(&chunk));
            let (combined, direct) = route.divide(&keys);
            partial.add(&keys, &inputs, kind, &marks, &combined);
            if !direct.is_empty() {
                parts.push(Part::of_rows(
                    Routed::new(&keys, direct.iter().copied()),
                    &chunk,
                    position,
                    marks,
                    aggregates,
                )?);
            }
        }
        let counts = (partial.rows, partial.keys.len());
        if partial.rows > 0 {
            parts.push(Part {
                routed: Routed::all(partial.keys),
                marks: partial.marks.map(Into::into),
                source: Source::Partial(partial.accumulators),
            });
        }
        Ok((parts, counts))
    };
    let mut all = Vec::new();
    for (worker, (parts, (rows, results))) in parallel::map(ranges, rows, each)?.into_iter().enumerate() {
        exchange.combined(worker, rows, results);
        all.extend(parts);
    }
    exchange.sent(all.iter().map(|part| &part.routed));
    Ok(all)
}

impl Route {
    /// The rows that are combined, and the others.
    pub fn divide(&self, keys: &Keys) -> (Vec<u32>, Vec<u32>) {
        let all = || (0..keys.len() as u32).collect();
        let Route::Hot(hot) = self else {
            return if matches!(self, Route::All) { (all(), Vec::new()) } else { (Vec::new(), all()) };
        };
        // Without a branch, since it could not be predicted.
        let (mut sides, mut lengths) = ([vec![0; keys.len()], vec![0; keys.len()]], [0; 2]);
        for row in 0..keys.len() {
            let side = usize::from(match hot.len() {
                1 => hot.keys().same(0, keys, row),
                _ => hot.find(keys, row).is_some(),
            });
            sides[side][lengths[side]] = row as u32;
            lengths[side] += 1;
        }
        let [mut direct, mut combined] = sides;
        direct.truncate(lengths[0]);
        combined.truncate(lengths[1]);
        (combined, direct)
    }
}
