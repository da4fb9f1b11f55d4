//! Turns the matches that the search has found into rows.
//!
//! The search knows only where a match starts and ends, since attempts share their paths. So the match's one attempt is
//! run again over its held rows, and this time each path's mark leads back through the steps that took its rows.

use super::attempts::{Decision, FoundMatch};
use super::automaton::{Automaton, Memory, Path};
use super::conditions::{Failures, Questions, StepRow};
use super::search::PatternSearch;
use crate::Result;
use crate::data::codec::{Records, ValueReader, encode_row, put_int};
use crate::data::column::Cells;
use crate::state::{Position, RowList, RowOrder, StoredRow};

/// Matches are given out once their rows take this much memory.
const MAX_GATHERED_BYTES: usize = 1 << 20;
/// How many rows are decoded and aggregated at once.
const MAX_AGGREGATED_ROWS: usize = 1 << 13;
/// The links of paths that have failed are kept until there are this many links in all.
const MIN_COLLECTED_LINKS: usize = 1 << 16;
/// The mark of a path that has taken no row.
const NO_TRAIL: i64 = -1;
const NO_ORDINAL: i64 = -1;

/// Reads the start of a record of [`PatternSearch::found`]. The match's columns follow.
pub(super) fn read_decision(record: &mut ValueReader) -> Decision {
    let [time, is_row, sequence_number, _first_sequence_number, ordinal] = std::array::from_fn(|_| record.int());
    Decision { time, is_row: is_row != 0, sequence_number, ordinal: u32::try_from(ordinal).ok() }
}

/// A row that a path has taken.
struct TrailLink {
    /// The index of the link before this one, or [`NO_TRAIL`].
    before: i64,
    /// The index of the row among those that are gathered.
    row: u32,
    step: u32,
}

/// One match, while its attempt is run again.
struct Rerun {
    /// The indexes of the gathered rows that the attempt is yet to see, last first.
    rows: std::iter::Rev<std::ops::Range<usize>>,
    paths: Vec<Path>,
    is_new: bool,
    /// The last link of the match.
    trail: i64,
}

/// Gathers matches with their rows, and gives them out some at a time.
pub(super) struct MatchRows<'s, 'a> {
    search: &'s PatternSearch<'a>,
    /// For each match, the start of its record: its sort key, its ordinal and its key's values.
    heads: Records,
    reruns: Vec<Rerun>,
    /// The held rows of each match, last first.
    rows: Records,
}

impl<'s, 'a> MatchRows<'s, 'a> {
    pub(super) fn new(search: &'s PatternSearch<'a>) -> Self {
        MatchRows { search, heads: Records::default(), reruns: Vec::new(), rows: Records::default() }
    }

    /// Adds a match of the encoded `key`, whose held rows are `held`.
    pub(super) fn add(&mut self, key: &[u8], found: &FoundMatch, held: &RowList) -> Result<()> {
        let Decision { time, is_row, sequence_number, ordinal } = found.decision;
        self.heads.push(|out| {
            for number in
                [time, is_row.into(), sequence_number, found.sequence_number, ordinal.map_or(NO_ORDINAL, i64::from)]
            {
                put_int(number, out);
            }
            out.extend_from_slice(key);
        });

        let last = if self.search.waits_with_memory { found.last_seen_row } else { found.last_row };
        let first_index = self.rows.len();
        held.read_backwards(&self.search.rules.pages, Position::new(0, last), |run| {
            let up_to_last = StoredRow::all_in(run).take_while(|row| row.sequence_number() <= last);
            let wanted: Vec<StoredRow> = up_to_last.filter(|row| row.sequence_number() >= found.first_row).collect();
            for row in wanted.into_iter().rev() {
                self.rows.push(|out| out.extend_from_slice(row.bytes()));
            }
            StoredRow::first_in(run).sequence_number() > found.first_row
        });
        let rows = (first_index..self.rows.len()).rev();
        self.reruns.push(Rerun { rows, paths: vec![Automaton::start(NO_TRAIL)], is_new: true, trail: NO_TRAIL });
        if self.rows.bytes() > MAX_GATHERED_BYTES { self.give_out() } else { Ok(()) }
    }

    /// Gives the matches so far to the search's sorter.
    pub(super) fn give_out(&mut self) -> Result<()> {
        let MatchRows { search, heads, mut reruns, rows } = std::mem::replace(self, MatchRows::new(self.search));
        if reruns.is_empty() {
            return Ok(());
        }
        let links = run_again(search, &mut reruns, &rows)?;

        let mut taken = Vec::with_capacity(rows.len());
        let mut slots = Vec::with_capacity(rows.len());
        for (slot, rerun) in (0..).zip(&reruns) {
            let first = taken.len();
            let link_at = |index: i64| usize::try_from(index).ok().map(|index| &links[index]);
            let trail = std::iter::successors(link_at(rerun.trail), |link| link_at(link.before));
            taken.extend(trail.map(|link| step_row(&rows, link.row as usize, link.step as usize)));
            taken[first..].reverse();
            slots.resize(taken.len(), slot);
        }

        let mut accumulators = search.measures.new_accumulators(reruns.len());
        let mut has_failed = vec![false; reruns.len()];
        let now = search.env.host.now();
        for (taken, slots) in taken.chunks(MAX_AGGREGATED_ROWS).zip(slots.chunks(MAX_AGGREGATED_ROWS)) {
            let decoded = search.measures.decode(taken);
            let failures = search.measures.add(&mut accumulators, taken, &decoded, slots, now)?;
            let is_first_of_match =
                |(row, _): &(usize, String)| !std::mem::replace(&mut has_failed[slots[*row] as usize], true);
            search
                .failures
                .reject_inserts(&decoded, failures.into_iter().filter(is_first_of_match).collect::<Failures>());
        }

        let all_slots: Vec<u32> = (0..reruns.len() as u32).collect();
        let results = Cells::all(&search.measures.results(&accumulators, &all_slots));
        let mut records = Records::default();
        for slot in (0..reruns.len()).filter(|slot| !has_failed[*slot]) {
            records.push(|out| {
                heads.write(slot, out);
                encode_row(&results, slot, out);
            });
        }
        search.found.add(records)
    }
}

fn step_row(rows: &Records, index: usize, step: usize) -> StepRow<'_> {
    let row = StoredRow::first_in(rows.get(index));
    StepRow { bytes: row.body(RowOrder::ByPosition).1.remaining(), number: row.sequence_number(), step }
}

/// Runs each match's attempt over its rows, and sets its trail. Returns the links of all trails.
fn run_again(search: &PatternSearch, reruns: &mut [Rerun], rows: &Records) -> Result<Vec<TrailLink>> {
    let automaton = &search.rules.automaton;
    let mut links = Vec::with_capacity(rows.len());
    let mut unfinished: Vec<usize> = (0..reruns.len()).collect();
    let mut link_limit = MIN_COLLECTED_LINKS.max(2 * rows.len());
    while !unfinished.is_empty() {
        if links.len() > link_limit {
            drop_unreachable_links(&mut links, reruns);
            link_limit = link_limit.max(2 * links.len());
        }

        let mut memories = None;
        if search.conditions.remembers() {
            let mut questions = Questions::default();
            for rerun in unfinished.iter().map(|index| &reruns[*index]) {
                let Some(row) = rerun.rows.clone().next().map(|index| step_row(rows, index, 0)) else { continue };
                automaton.for_each_question(&rerun.paths, row.bytes, |memory, step| {
                    questions.rows.push(StepRow { step, ..row });
                    questions.memories.push(memory);
                });
            }
            // The search has rejected the rows on which a condition fails.
            memories = Some(search.conditions.answer(&questions)?.memories.into_iter());
        }

        let mut answer = || memories.as_mut().map_or(Some(Memory::new()), |memories| memories.next().flatten());
        unfinished.retain(|index| {
            let rerun = &mut reruns[*index];
            let Some(index) = rerun.rows.next() else { return false };
            let add_link = |before: i64, step: usize| {
                links.push(TrailLink { before, row: index as u32, step: step as u32 });
                links.len() as i64 - 1
            };
            let is_new = std::mem::take(&mut rerun.is_new);
            let advance =
                automaton.advance(&mut rerun.paths, is_new, step_row(rows, index, 0).bytes, &mut answer, add_link);
            let waiting = rerun.paths.iter().find(|path| path.is_waiting()).map(|path| path.mark);
            rerun.trail = advance.accepted.or(waiting).unwrap_or(rerun.trail);
            true
        });
    }
    Ok(links)
}

/// Keeps only the links that some path or trail leads back through, and gives those their new indexes.
fn drop_unreachable_links(links: &mut Vec<TrailLink>, reruns: &mut [Rerun]) {
    let mut marks: Vec<&mut i64> = Vec::new();
    for Rerun { paths, trail, .. } in reruns {
        marks.extend(paths.iter_mut().map(|path| &mut path.mark).chain([trail]).filter(|mark| **mark != NO_TRAIL));
    }
    let mut is_reached = vec![false; links.len()];
    for mark in &marks {
        let mut index = **mark;
        while index != NO_TRAIL && !std::mem::replace(&mut is_reached[index as usize], true) {
            index = links[index as usize].before;
        }
    }

    // A link comes after the one before it, so that one already has its new index.
    let mut new_indexes: Vec<i64> = Vec::with_capacity(links.len());
    let mut kept = 0;
    links.retain_mut(|link| {
        let is_kept = is_reached[new_indexes.len()];
        if link.before != NO_TRAIL {
            link.before = new_indexes[link.before as usize];
        }
        new_indexes.push(kept);
        kept += i64::from(is_kept);
        is_kept
    });
    for mark in marks {
        *mark = new_indexes[*mark as usize];
    }
}
