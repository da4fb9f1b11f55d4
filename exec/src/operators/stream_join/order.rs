//! The order in which a join gives the rows of a log, as a sort key for each row. `docs/joins.md` states the rules.

use weir_planner::logical::TimeBounds;

use super::clock::Round;
use super::{FIRST, SECOND, other_side};
use crate::data::chunk::Batch;
use crate::operators::AFTER_ALL_ROWS;

/// What decides the order of a join's rows, if they are a log's.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum JoinOrder {
    /// No later node depends on the order.
    Irrelevant,
    /// Rows are given out as they are made. That order is fixed if the sources are read one after another.
    #[default]
    OfArrival,
    /// The rows have ordinals, and those decide.
    OfSource,
    /// The rows' times decide, since the sources are files that are read in turns, and those depend on the batches.
    OfTime,
}

pub(super) const SORT_KEY_COLUMNS: usize = 4;
pub(super) type SortKey = [i64; SORT_KEY_COLUMNS];

/// In the order of the source, a sort key starts with an ordinal times this, plus what comes first for one ordinal: the
/// side of the later row, or [`AFTER_PAIRS`].
const TURNS_PER_ORDINAL: i64 = 4;
const AFTER_PAIRS: i64 = 2;

/// The ordinals of the rows that each side has got in this round. A row of an earlier round comes before them all.
pub(super) struct Arrivals {
    /// Nothing is recorded for a side unless this is set for it.
    is_recorded: [bool; 2],
    first_sequence_numbers: [i64; 2],
    ordinals: [Vec<u32>; 2],
}

impl Arrivals {
    pub(super) fn new(is_recorded: [bool; 2]) -> Self {
        Arrivals { is_recorded, first_sequence_numbers: [i64::MAX; 2], ordinals: Default::default() }
    }

    /// Notes the rows of `batch`, which are numbered from `first_sequence_number`.
    pub(super) fn record(&mut self, side: usize, first_sequence_number: i64, batch: &Batch) {
        if !self.is_recorded[side] {
            return;
        }
        self.first_sequence_numbers[side] = self.first_sequence_numbers[side].min(first_sequence_number);
        let ordinals = &mut self.ordinals[side];
        for chunk in &batch.chunks {
            let length = ordinals.len() + chunk.rows;
            ordinals.extend(chunk.ordinals());
            ordinals.resize(length, AFTER_ALL_ROWS);
        }
    }

    /// Makes all rows so far count as those of an earlier round.
    pub(super) fn forget(&mut self) {
        *self = Arrivals::new(self.is_recorded);
    }

    /// Whether the row has come in this round.
    #[inline]
    pub(super) fn is_new(&self, side: usize, sequence_number: i64) -> bool {
        sequence_number >= self.first_sequence_numbers[side]
    }

    /// It is -1 for a row of an earlier round.
    #[inline]
    fn ordinal(&self, side: usize, sequence_number: i64) -> i64 {
        if !self.is_new(side, sequence_number) {
            return -1;
        }
        self.ordinals[side][(sequence_number - self.first_sequence_numbers[side]) as usize].into()
    }

    /// The sequence number of the first row of this round whose ordinal is at least `ordinal`, if there is one.
    pub(super) fn first_from(&self, side: usize, ordinal: u32) -> Option<i64> {
        let before = self.ordinals[side].partition_point(|other| *other < ordinal);
        (before < self.ordinals[side].len()).then(|| self.first_sequence_numbers[side] + before as i64)
    }
}

/// Makes the sort keys of a join's rows.
#[derive(Clone, Copy)]
pub(super) enum SortKeys {
    BySource,
    /// A key starts with the second side's time, or the last that could match.
    ByTime(TimeBounds),
}

impl SortKeys {
    /// For the pair of rows with these sequence numbers, of which the second has this time.
    #[inline]
    pub(super) fn of_pair(self, arrivals: &Arrivals, numbers: [i64; 2], second_time: i64) -> SortKey {
        if let SortKeys::ByTime(_) = self {
            return [second_time, numbers[FIRST], numbers[SECOND], 0];
        }
        let ordinals = [FIRST, SECOND].map(|side| arrivals.ordinal(side, numbers[side]));
        let later = if ordinals[SECOND] >= ordinals[FIRST] { SECOND } else { FIRST };
        [ordinals[later] * TURNS_PER_ORDINAL + later as i64, numbers[later], numbers[other_side(later)], 0]
    }

    /// For a lone row that is given out when it comes, or when its `first_match` does.
    pub(super) fn of_lone_row(
        self,
        arrivals: &Arrivals,
        side: usize,
        time: i64,
        number: i64,
        first_match: Option<i64>,
    ) -> SortKey {
        match (self, first_match) {
            (SortKeys::ByTime(bounds), _) if side == FIRST => [time.saturating_add(bounds.upper), number, -1, 0],
            (SortKeys::ByTime(_), _) => [time, i64::MAX, number, 0],
            (SortKeys::BySource, Some(first_match)) => self.of_pair(arrivals, [number, first_match], 0),
            (SortKeys::BySource, None) => {
                [arrivals.ordinal(side, number) * TURNS_PER_ORDINAL + side as i64, number, -1, 0]
            }
        }
    }

    /// For a lone row that has waited in vain for a match.
    pub(super) fn of_expired_row(
        self,
        arrivals: &Arrivals,
        round: &Round,
        side: usize,
        time: i64,
        number: i64,
    ) -> SortKey {
        if let SortKeys::ByTime(_) = self {
            return self.of_lone_row(arrivals, side, time, number, None);
        }
        let awaited = round.last_matching_time(side, time);
        let ordinal = round.ordinal_when(|proved| proved[other_side(side)] > awaited);
        [
            arrivals.ordinal(side, number).max(ordinal.into()) * TURNS_PER_ORDINAL + AFTER_PAIRS,
            awaited,
            side as i64,
            number,
        ]
    }
}

/// The ordinal of a row that is sorted by its source, and whose sort key starts with `first`.
#[inline]
pub(super) fn ordinal_in(first: i64) -> u32 {
    (first / TURNS_PER_ORDINAL) as u32
}

/// The last number that the sort key of such a row can start with, if its ordinal is up to `ordinal`.
pub(super) fn last_key_of(ordinal: u32) -> i64 {
    i64::from(ordinal) * TURNS_PER_ORDINAL + AFTER_PAIRS
}
