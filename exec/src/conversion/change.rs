//! Compares the layout of stored state with the one that an edited flow has for the same node.
//!
//! Aggregates and columns are found by how they are computed, and not by their names or places.

use weir_planner::Lifetime;
use weir_planner::outline::{AggregateLayout, Layout, LayoutKind, SideLayout, StoredValue};
use weir_planner::physical::AggregateFunction;

use crate::aggregates::ranking_of;
use crate::data::codec::{RowWidening, Widening};

/// How stored state can serve a node.
#[derive(Clone)]
pub(crate) enum Fit {
    AsItIs,
    Converted(Box<LayoutChange>),
}

/// What becomes of each part of a node's state.
#[derive(Clone)]
pub(crate) struct LayoutChange {
    /// Converts the old key. Where panes become windows, the new key has the window before it.
    pub(super) key: RowWidening,
    /// For each new aggregate, the old one that it goes on from.
    pub aggregates: Vec<Option<KeptAggregate>>,
    /// For each input whose rows are stored whole, how they are converted. It is None for a table, which is read again.
    pub(super) sides: Vec<Option<SideChange>>,
    /// The names of the stored columns that the rows so far lack.
    pub new_columns: Vec<String>,
    /// The names of the stored columns that are dropped.
    pub lost_columns: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct KeptAggregate {
    /// The index of the old aggregate.
    pub from: usize,
    pub(super) argument: Option<Widening>,
    /// For a ranking aggregate, each column that it sorts by, and whether that is ascending.
    pub(super) terms: Vec<(Widening, bool)>,
    pub(super) payload: RowWidening,
}

#[derive(Clone)]
pub(super) struct SideChange {
    pub columns: RowWidening,
    pub waiting: RowWidening,
}

/// Finds each of the `new` values among the `old` ones. One that is not there, or whose type is narrower, is null.
pub(super) fn find_values(old: &[StoredValue], new: &[StoredValue]) -> RowWidening {
    let find = |new: &StoredValue| {
        let mut same = old.iter().enumerate().filter(|(_, old)| old.hash == new.hash);
        same.find_map(|(index, old)| Some((index, Widening::between(&old.ty, &new.ty)?)))
    };
    RowWidening {
        old_types: old.iter().map(|value| value.ty.clone()).collect(),
        columns: new.iter().map(find).collect(),
    }
}

fn are_same_values(old: &[StoredValue], new: &[StoredValue]) -> bool {
    old.iter().map(|value| (value.hash, &value.ty)).eq(new.iter().map(|value| (value.hash, &value.ty)))
}

/// Whether the stored bytes mean the same in both layouts.
fn is_same_layout(old: &Layout, new: &Layout) -> bool {
    let is_same_aggregate = |(old, new): (&AggregateLayout, &AggregateLayout)| {
        (old.hash, &old.aggregate, old.counts_marks) == (new.hash, &new.aggregate, new.counts_marks)
            && are_same_values(&old.values, &new.values)
    };
    let is_same_side = |(old, new): (&SideLayout, &SideLayout)| {
        old.time == new.time
            && are_same_values(&old.columns, &new.columns)
            && are_same_values(&old.waiting, &new.waiting)
    };
    // A join's timers are the times of its rows, whatever its TTL is.
    let has_same_timers = old.lifetime == new.lifetime || matches!(new.kind, LayoutKind::Join { .. });
    old.kind == new.kind
        && has_same_timers
        && are_same_values(&old.keys, &new.keys)
        && old.aggregates.len() == new.aggregates.len()
        && old.aggregates.iter().zip(&new.aggregates).all(is_same_aggregate)
        && old.sides.iter().zip(&new.sides).all(is_same_side)
}

/// The state of windows that give a log can become that of a table. The reverse is not so: a table still holds windows
/// that have been given out, which a log would give again.
fn can_become(old: LayoutKind, new: LayoutKind) -> bool {
    use LayoutKind::{Groups, Join, Panes, Sessions};
    old == new
        || matches!(
            (old, new),
            (Groups { gives_table: false } | Panes, Groups { gives_table: true })
                | (Sessions { gives_table: false }, Sessions { gives_table: true })
                | (Join { .. }, Join { .. })
        )
}

impl Fit {
    /// Gives None if no part of the `old` state is of use.
    ///
    /// `have_same_rows` says whether two old aggregates have counted the same rows.
    pub(crate) fn between(old: &Layout, new: &Layout, have_same_rows: impl Fn(usize, usize) -> bool) -> Option<Fit> {
        let has_event_ttl = |layout: &Layout| matches!(layout.lifetime, Lifetime::Ttl { by_event_time: true, .. });
        if has_event_ttl(old) && has_event_ttl(new) && old.event_time != new.event_time {
            return None;
        }
        if new.kind == LayoutKind::Sink || is_same_layout(old, new) {
            return Some(Fit::AsItIs);
        }
        LayoutChange::between(old, new, have_same_rows).map(|change| Fit::Converted(change.into()))
    }

    pub(crate) fn change(&self) -> Option<&LayoutChange> {
        if let Fit::Converted(change) = self { Some(change) } else { None }
    }
}

impl LayoutChange {
    /// As [`Fit::between`], but also for state that could be used as it is.
    pub(crate) fn between(old: &Layout, new: &Layout, have_same_rows: impl Fn(usize, usize) -> bool) -> Option<Self> {
        let key = find_values(&old.keys, new.keys.get(new.keys.len().checked_sub(old.keys.len())?..)?);
        let is_whole_key = key.columns.iter().all(|column| column.as_ref().is_some_and(|it| it.1.keeps_identity()));
        let aggregates = keep_aggregates(old, new, have_same_rows);
        let keeps_some = new.aggregates.is_empty() || aggregates.iter().any(Option::is_some);
        if !(can_become(old.kind, new.kind) && is_whole_key && keeps_some) {
            return None;
        }

        let side_change = |(old, new): (&SideLayout, &SideLayout)| {
            Some(SideChange {
                columns: find_values(&old.columns, &new.columns),
                waiting: find_values(&old.waiting, &new.waiting),
            })
        };
        let sides = old.sides.iter().zip(&new.sides).map(side_change).collect();
        let mut change = LayoutChange { key, aggregates, sides, new_columns: Vec::new(), lost_columns: Vec::new() };
        change.list_columns(old, new);
        Some(change)
    }

    /// Leaves out the stored rows of the inputs that are tables, since those are read again.
    pub(crate) fn without_sides(mut self, old: &Layout, new: &Layout, is_table: impl Fn(usize) -> bool) -> Self {
        for (_, side) in self.sides.iter_mut().enumerate().filter(|(index, _)| is_table(*index)) {
            *side = None;
        }
        self.list_columns(old, new);
        self
    }

    /// Whether the rows of some input are left out, and must be read again.
    pub(crate) fn refills_sides(&self) -> bool {
        self.sides.iter().any(Option::is_none)
    }

    /// Each new aggregate that goes on from an old one, with its index.
    pub(crate) fn kept_aggregates(&self) -> impl Iterator<Item = (usize, &KeptAggregate)> {
        self.aggregates.iter().enumerate().filter_map(|(index, kept)| Some((index, kept.as_ref()?)))
    }

    fn list_columns(&mut self, old: &Layout, new: &Layout) {
        let of_aggregates =
            self.kept_aggregates().filter(|(index, _)| new.aggregates[*index].aggregate.ranking().is_some());
        let of_aggregates = of_aggregates
            .map(|(index, kept)| (old.aggregates[kept.from].payload(), new.aggregates[index].payload(), &kept.payload));
        let of_sides = self.sides.iter().zip(old.sides.iter().zip(&new.sides));
        let of_sides = of_sides
            .filter_map(|(side, (old, new))| Some((&old.columns[..], &new.columns[..], &side.as_ref()?.columns)));

        let (mut added, mut lost) = (Vec::new(), Vec::new());
        for (old, new, RowWidening { columns, .. }) in of_aggregates.chain(of_sides) {
            added.extend(new.iter().zip(columns).filter(|(_, found)| found.is_none()).map(|(it, _)| it.name.clone()));
            let is_kept =
                |value: &StoredValue| columns.iter().flatten().any(|(index, _)| old[*index].hash == value.hash);
            lost.extend(old.iter().filter(|value| !is_kept(value)).map(|value| value.name.clone()));
        }
        (self.new_columns, self.lost_columns) = (added, lost);
    }
}

/// Finds the old aggregate that each new one goes on from.
///
/// The aggregates of one item are kept together or not at all. Otherwise an `avg` that is added beside a `sum` would
/// divide the sum of all rows by the count of the latest.
fn keep_aggregates(
    old: &Layout,
    new: &Layout,
    have_same_rows: impl Fn(usize, usize) -> bool,
) -> Vec<Option<KeptAggregate>> {
    let mut kept: Vec<Option<KeptAggregate>> = Vec::new();
    for item in new.aggregates.chunk_by(|a, b| !a.item.is_empty() && a.item == b.item) {
        let mut candidates: Vec<usize> = (0..old.aggregates.len()).collect();
        candidates.sort_by_key(|from| old.aggregates[*from].item != item[0].item);

        // Finds all of the item among the old aggregates that have counted the same rows as the one at `first`.
        let find_beside = |first: usize| {
            let mut found = vec![KeptAggregate::new(first, &old.aggregates[first], &item[0])?];
            for wanted in &item[1..] {
                let mut fitting = candidates.iter().copied().filter(|from| {
                    have_same_rows(first, *from) && is_free(old, *from, kept.iter().flatten().chain(&found))
                });
                let next = fitting.find_map(|from| KeptAggregate::new(from, &old.aggregates[from], wanted))?;
                found.push(next);
            }
            Some(found)
        };
        let mut firsts = candidates.iter().copied().filter(|from| is_free(old, *from, kept.iter().flatten()));
        match firsts.find_map(find_beside) {
            Some(found) => kept.extend(found.into_iter().map(Some)),
            None => kept.extend(item.iter().map(|_| None)),
        }
    }
    kept
}

/// Whether another aggregate may go on from the old one at `from`. A set of distinct values can serve only one.
fn is_free<'k>(old: &Layout, from: usize, mut kept: impl Iterator<Item = &'k KeptAggregate>) -> bool {
    !old.aggregates[from].counts_marks || !kept.any(|other| other.from == from)
}

impl KeptAggregate {
    /// Gives None unless the `new` aggregate can go on from the `old` one, whose index is `from`.
    fn new(from: usize, old: &AggregateLayout, new: &AggregateLayout) -> Option<KeptAggregate> {
        if old.hash != new.hash {
            return None;
        }
        let widening = |index: usize| Widening::between(&old.values.get(index)?.ty, &new.values[index].ty);
        let argument = match new.aggregate.input {
            Some(index) => Some(widening(index)?),
            None => None,
        };
        let is_possible = match (&old.aggregate.function, &new.aggregate.function) {
            (AggregateFunction::Top { n: old_n, .. }, AggregateFunction::Top { n, .. }) => n <= old_n,
            (_, AggregateFunction::CountDistinct) => argument.as_ref().is_some_and(Widening::keeps_identity),
            // A sketch has only the hashes of its values.
            (_, AggregateFunction::ApproxDistinct) => matches!(argument, Some(Widening::Same(_))),
            _ => true,
        };

        let (mut terms, mut payload) = (Vec::new(), find_values(&[], &[]));
        if let (Some(old_ranking), Some(ranking)) = (ranking_of(&old.aggregate), ranking_of(&new.aggregate)) {
            for (column, ascending) in ranking.terms {
                terms.push((widening(column)?, ascending));
            }
            let values = |layout: &AggregateLayout, columns: &[usize]| -> Vec<StoredValue> {
                columns.iter().map(|column| layout.values[*column].clone()).collect()
            };
            payload = find_values(&values(old, &old_ranking.payload), &values(new, &ranking.payload));
        }
        // Only a stage that picks whole rows can do without some of their columns.
        let has_result = new.item.is_empty() || payload.columns.iter().all(Option::is_some);
        (is_possible && has_result).then_some(KeptAggregate { from, argument, terms, payload })
    }
}
