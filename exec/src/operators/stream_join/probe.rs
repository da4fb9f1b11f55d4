//! Finds the candidates of a batch's rows: the other side's stored rows that have their key, and a time within bounds.
//!
//! Candidates are copied out of their shards, so that any worker can pair them. The rows that share a large key share one
//! copy. If the copies of a batch would outgrow their memory, each half of it is probed by itself, and the candidates of a
//! single row that has too many go through an external sort.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_planner::logical::{JoinMethod, TimeBounds};

use super::pairs::Pairing;
use super::side::{SideChunk, SideSchema};
use super::{FIRST, PREFETCH_DISTANCE, SECOND, StreamJoin, other_side};
use crate::data::codec::{put_keyed, split_keyed};
use crate::data::prefetch::prefetch;
use crate::operators::OutputCollector;
use crate::operators::keyed::{ReadRow, Routed};
use crate::state::sorter::SorterFeed;
use crate::state::{Pages, PerKey, Position, RowList, RowOrder, Shard, StoredRow};
use crate::{Result, parallel};

/// A list with no more bytes than this is copied for each row, since that costs less than sharing the copy.
const MAX_UNSHARED_BYTES: usize = 256;
/// The copies of one probe may take the memory of this many batches.
const MAX_BATCH_SHARES: usize = 2;
const CACHE_LINE_BYTES: usize = 64;

/// The positions of the stored rows that a row can match.
pub(super) type Wanted = RangeInclusive<Position>;

/// Copies of stored rows.
#[derive(Default)]
pub(super) struct Candidates {
    bytes: Vec<u8>,
    /// Where each row starts in `bytes`. The rows of one key are listed in their order.
    offsets: Vec<u32>,
    pub longest_row: usize,
}

impl Candidates {
    #[inline]
    pub(super) fn row(&self, index: u32) -> StoredRow<'_> {
        StoredRow::first_in(&self.bytes[self.offsets[index as usize] as usize..])
    }

    pub(super) fn len(&self) -> u32 {
        self.offsets.len() as u32
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn push(&mut self, row: StoredRow) {
        self.offsets.push(self.bytes.len() as u32);
        self.bytes.extend_from_slice(row.bytes());
        self.longest_row = self.longest_row.max(row.bytes().len());
    }

    /// Asks the processor to fetch where the rows of `far` start, and the first row of `near`.
    #[inline]
    pub(super) fn prefetch(all: &[Candidates], far: Option<&Found>, near: Option<&Found>) {
        if let Some(far) = far.filter(|found| !found.rows.is_empty()) {
            prefetch(all[far.copy as usize].offsets.as_ptr().wrapping_add(far.rows.start as usize));
        }
        if let Some(near) = near.filter(|found| !found.rows.is_empty()) {
            let copy = &all[near.copy as usize];
            let row = copy.bytes.as_ptr().wrapping_add(copy.offsets[near.rows.start as usize] as usize);
            prefetch(row);
            prefetch(row.wrapping_add(CACHE_LINE_BYTES - 1));
        }
    }

    /// Those of `rows` that are `wanted`. They must be sorted by position. With `wants_last`, only the last is wanted.
    #[inline]
    pub(super) fn narrow(&self, rows: &Range<u32>, wanted: &Wanted, wants_last: bool) -> Range<u32> {
        let offsets = &self.offsets[rows.start as usize..rows.end as usize];
        let position = |offset: &u32| StoredRow::first_in(&self.bytes[*offset as usize..]).position();
        let end = rows.start + offsets.partition_point(|offset| position(offset) <= *wanted.end()) as u32;
        if !wants_last {
            return rows.start + offsets.partition_point(|offset| position(offset) < *wanted.start()) as u32..end;
        }
        // A version's count says whether it is a delete.
        let has_version = end > rows.start && self.row(end - 1).count() == 0;
        end - u32::from(has_version)..end
    }
}

/// Where a row's candidates are among the copies of a probe.
#[derive(Clone, Default)]
pub(super) struct Found {
    /// The index of the [`Candidates`].
    pub copy: u32,
    pub rows: Range<u32>,
    /// If this is not set, they may include more than that one row wants.
    pub is_exact: bool,
}

/// What a routed row asks of its shard. The first row of a hot key asks for what all that key's rows want.
struct Request {
    /// The row wants nothing if the first of these is after the last.
    first: Position,
    last: Position,
    row: u32,
    /// Whether the shard is to pick the row's own candidates from a shared copy, while that is in the processor's cache.
    wants_exact: bool,
}

impl Request {
    #[inline]
    fn new(row: u32, wanted: Option<Wanted>, wants_exact: bool) -> Self {
        let (first, last) = wanted.map_or((Position::LAST, Position::FIRST), Wanted::into_inner);
        Request { first, last, row, wants_exact }
    }

    fn wanted(&self) -> Wanted {
        self.first..=self.last
    }
}

/// The rows of one chunk that are probed together.
#[derive(Clone)]
pub(super) struct ProbedRows {
    pub chunk: usize,
    pub rows: Range<u32>,
}

/// What one task has copied, and for which routed rows.
#[derive(Default)]
struct Copied {
    candidates: Candidates,
    /// Each has the index of a [`ProbedRows`], one of its routed rows, and that row's candidates.
    found: Vec<(u32, u32, Found)>,
}

/// How rows are read from the other side's lists.
struct ListReader<'a> {
    pages: &'a Pages,
    /// Whether a row wants only the last stored row up to the end of its [`Wanted`].
    wants_last: bool,
}

impl ListReader<'_> {
    /// Gives `take` the wanted rows of each run of `list`, last run first, until it returns false. With `wants_last`, the
    /// rows start at the last one up to the start of `wanted`.
    #[inline]
    fn read(&self, list: &RowList, wanted: &Wanted, mut take: impl FnMut(&[u8]) -> bool) {
        if self.pages.order == RowOrder::ByRowKey || *wanted == (Position::FIRST..=Position::LAST) {
            return list.read_backwards(self.pages, Position::LAST, take);
        }
        list.read_backwards(self.pages, *wanted.end(), |run| {
            let (mut start, mut end) = (0, 0);
            for row in StoredRow::all_in(run).take_while(|row| row.position() <= *wanted.end()) {
                if self.wants_last && row.position() <= *wanted.start() {
                    start = end;
                }
                end += row.bytes().len();
                if !self.wants_last && row.position() < *wanted.start() {
                    start = end;
                }
            }
            take(&run[start..end]) && StoredRow::first_in(run).position() > *wanted.start()
        });
    }

    /// Copies the wanted rows of `list`, and returns where they are. It stops early once `limit` bytes are passed.
    #[inline]
    fn copy(&self, list: &RowList, wanted: &Wanted, limit: usize, into: &mut Candidates) -> Range<u32> {
        let first = into.offsets.len();
        self.read(list, wanted, |rows| {
            let run_start = into.offsets.len();
            for row in StoredRow::all_in(rows) {
                into.push(row);
            }
            into.offsets[run_start..].reverse();
            into.bytes.len() <= limit
        });
        into.offsets[first..].reverse();
        first as u32..into.len()
    }
}

impl StreamJoin<'_> {
    /// Whether a row meets only the last of the stored rows that it wants.
    pub(super) fn wants_last(&self) -> bool {
        self.plan.method == JoinMethod::AsOf || self.plan.sides[SECOND].is_deleted.is_some()
    }

    /// What each row of `chunk`, which is of `side`, wants. A row that can match nothing wants None.
    pub(super) fn wanted_by<'c>(
        &'c self,
        side: usize,
        chunk: &'c SideChunk,
    ) -> impl Fn(usize) -> Option<Wanted> + Sync + use<'c> {
        let times = SideSchema::times(&chunk.values);
        let ordinals = chunk.values.ordinals();
        let bounds = self.plan.time_bounds().filter(|_| !self.sides[other_side(side)].is_table);
        let (method, wants_last, arrivals) = (self.plan.method, self.wants_last(), &self.output.arrivals);
        move |row: usize| {
            if chunk.has_key.as_ref().is_some_and(|has_key| !has_key.value(row)) || !chunk.counts[row].is_known() {
                return None;
            }
            let time = times[row];
            let last = match (method, bounds) {
                (_, Some(TimeBounds { lower, upper })) => {
                    let (from, to) = if side == FIRST { (lower, upper) } else { (-upper, -lower) };
                    return Some(
                        Position::new(time.saturating_add(from), 0)..=Position::end_of(time.saturating_add(to)),
                    );
                }
                (JoinMethod::AsOf, _) => Position::end_of(time),
                (JoinMethod::Latest, _) => match ordinals.get(row).and_then(|it| arrivals.first_from(SECOND, *it)) {
                    Some(0) => return None,
                    Some(too_late) => Position::new(0, too_late - 1),
                    None => Position::end_of(0),
                },
                _ => Position::LAST,
            };
            Some(if wants_last { last..=last } else { Position::FIRST..=last })
        }
    }

    /// Pairs the rows of `chunks`, which are of `side`, with their matches, and counts those. `routed` is of `chunks`.
    pub(super) fn probe(
        &mut self,
        side: usize,
        chunks: &mut [SideChunk],
        routed: &[Routed<()>],
        pairing: Pairing,
        out: OutputCollector,
    ) -> Result<()> {
        let whole = |(chunk, it): (usize, &SideChunk)| ProbedRows { chunk, rows: 0..it.values.rows as u32 };
        let probed: Vec<ProbedRows> = chunks.iter().enumerate().map(whole).collect();
        self.probe_rows(side, chunks, &probed, routed, pairing, out)
    }

    fn probe_rows(
        &mut self,
        side: usize,
        chunks: &mut [SideChunk],
        probed: &[ProbedRows],
        routed: &[Routed<()>],
        pairing: Pairing,
        out: OutputCollector,
    ) -> Result<()> {
        if let Some((candidates, found)) = self.copy_candidates(side, chunks, probed, routed)? {
            let parts = self.cut_into_parts(side, chunks, probed, &candidates, found)?;
            return self.pair(side, chunks, &candidates, parts, pairing, out);
        }
        if let [only] = probed
            && only.rows.len() == 1
        {
            return self.probe_large_row(side, chunks, only, pairing, out);
        }

        let halves = match probed {
            [ProbedRows { chunk, rows }] => {
                let middle = rows.start.midpoint(rows.end);
                [rows.start..middle, middle..rows.end].map(|rows| vec![ProbedRows { chunk: *chunk, rows }])
            }
            _ => [probed[..probed.len() / 2].to_vec(), probed[probed.len() / 2..].to_vec()],
        };
        for half in halves {
            let routed: Vec<Routed<()>> = half.iter().map(|it| chunks[it.chunk].route(it.rows.clone())).collect();
            self.probe_rows(side, chunks, &half, &routed, pairing, out)?;
        }
        Ok(())
    }

    /// Returns the copies and, for each of `probed`, what each row has found. Returns None if they would be too large.
    #[expect(clippy::type_complexity)]
    fn copy_candidates(
        &self,
        side: usize,
        chunks: &[SideChunk],
        probed: &[ProbedRows],
        routed: &[Routed<()>],
    ) -> Result<Option<(Vec<Candidates>, Vec<Vec<Found>>)>> {
        let wanted_by: Vec<_> = probed.iter().map(|it| self.wanted_by(side, &chunks[it.chunk])).collect();
        let rows = probed.iter().map(|it| it.rows.len()).sum();
        let narrows_in_shard = !self.takes_shortcuts();
        let requests = parallel::map(
            probed.iter().zip(routed).zip(wanted_by).collect(),
            rows,
            |((probed, routed), wanted_by)| {
                let hot_keys: Vec<&[u32]> = chunks[probed.chunk].hot_rows_in(&probed.rows).collect();
                let request = |row: &u32| match hot_keys.iter().find(|rows| rows[0] == *row) {
                    Some(rows) => {
                        Request::new(*row, rows.iter().filter_map(|row| wanted_by(*row as usize)).reduce(hull), false)
                    }
                    None => Request::new(*row, wanted_by(*row as usize), narrows_in_shard),
                };
                Ok(routed.all_rows().iter().map(request).collect::<Vec<Request>>())
            },
        )?;

        let other = &self.sides[other_side(side)].rows;
        let reader = ListReader { pages: &other.logic.pages, wants_last: self.wants_last() };
        let limit = MAX_BATCH_SHARES * self.env.memory.batch;
        let total_bytes = AtomicUsize::new(0);
        let read_shard = |shard: &Shard<PerKey<RowList>>, rows: &[ReadRow], copied: &mut Copied| {
            let before = copied.candidates.bytes();
            let Some(room) = limit.checked_sub(total_bytes.load(Relaxed)) else { return };
            copy_from_shard(&reader, shard, rows, &requests, before + room, copied);
            total_bytes.fetch_add(copied.candidates.bytes() - before, Relaxed);
        };
        let tasks = other.read(routed, Copied::default, read_shard)?;
        if total_bytes.into_inner() > limit {
            return Ok(None);
        }

        let mut found: Vec<Vec<Found>> = probed.iter().map(|it| vec![Found::default(); it.rows.len()]).collect();
        let mut candidates = Vec::new();
        for (copy, task) in (0..).zip(tasks) {
            for (index, row, of_row) in task.found {
                found[index as usize][(row - probed[index as usize].rows.start) as usize] = Found { copy, ..of_row };
            }
            candidates.push(task.candidates);
        }
        Ok(Some((candidates, found)))
    }

    /// Pairs one row with its candidates, a part at a time.
    fn probe_large_row(
        &mut self,
        side: usize,
        chunks: &mut [SideChunk],
        probed: &ProbedRows,
        pairing: Pairing,
        out: OutputCollector,
    ) -> Result<()> {
        let chunk = &chunks[probed.chunk];
        let other = &self.sides[other_side(side)].rows;
        let reader = ListReader { pages: &other.logic.pages, wants_last: self.wants_last() };
        let sorter = other.new_sorter();
        let Some(wanted) = self.wanted_by(side, chunk)(probed.rows.start as usize) else { return Ok(()) };
        let sort_rows = |shard: &Shard<PerKey<RowList>>, rows: &[ReadRow], feed: &mut SorterFeed| {
            for ReadRow { slot, .. } in rows {
                reader.read(shard.values.get(*slot), &wanted, |rows| {
                    for row in StoredRow::all_in(rows) {
                        let sort_key = row.sort_key(reader.pages.order);
                        feed.push(|out| put_keyed(sort_key, |out| out.extend_from_slice(row.bytes()), out));
                    }
                    true
                });
            }
        };
        for feed in other.read(&[chunk.route(probed.rows.clone())], || SorterFeed::new(&sorter), sort_rows)? {
            feed.finish()?;
        }

        sorter.drain(|records| {
            let mut candidates = Candidates::default();
            for record in records {
                candidates.push(StoredRow::first_in(split_keyed(record).1));
            }
            let found = vec![vec![Found { copy: 0, rows: 0..candidates.len(), is_exact: false }]];
            let candidates = [candidates];
            let mut parts = self.cut_into_parts(side, chunks, std::slice::from_ref(probed), &candidates, found)?;
            for part in &mut parts {
                part.has_whole_rows = false;
                part.ends_split_row = false;
            }
            self.pair(side, chunks, &candidates, parts, pairing, out)
        })?;
        let padded = self.output.pad_if_unmatched(&chunks[probed.chunk], probed.rows.start)?;
        self.output.emit(padded, out)
    }
}

fn hull(a: Wanted, b: Wanted) -> Wanted {
    *a.start().min(b.start())..=*a.end().max(b.end())
}

/// Copies the candidates of `rows`, until `copied` has more than `limit` bytes.
fn copy_from_shard(
    reader: &ListReader,
    shard: &Shard<PerKey<RowList>>,
    rows: &[ReadRow],
    requests: &[Vec<Request>],
    limit: usize,
    copied: &mut Copied,
) {
    let Copied { candidates, found } = copied;
    let request_of = |row: &ReadRow| &requests[row.routed as usize][row.place as usize];
    let mut note = |row: &ReadRow, copied: Range<u32>, candidates: &Candidates| {
        let request = request_of(row);
        let narrows = request.wants_exact && reader.pages.order == RowOrder::ByPosition;
        let rows = if narrows { candidates.narrow(&copied, &request.wanted(), reader.wants_last) } else { copied };
        if !rows.is_empty() {
            found.push((row.routed, request.row, Found { copy: 0, rows, is_exact: request.wants_exact }));
        }
    };

    let mut with_large_keys = Vec::new();
    for (turn, row) in rows.iter().enumerate() {
        let later = |distance: usize| rows.get(turn + distance).map(|row| &row.slot);
        shard.values.prefetch(later(PREFETCH_DISTANCE), later(PREFETCH_DISTANCE / 2));
        let (list, wanted) = (shard.values.get(row.slot), request_of(row).wanted());
        if wanted.is_empty() || candidates.bytes() > limit {
            continue;
        }
        if list.rows_in_tail().is_some_and(|rows| rows.len() <= MAX_UNSHARED_BYTES) {
            note(row, reader.copy(list, &wanted, limit, candidates), candidates);
        } else {
            with_large_keys.push(*row);
        }
    }

    with_large_keys.sort_unstable_by_key(|row| row.slot);
    for of_key in with_large_keys.chunk_by(|a, b| a.slot == b.slot) {
        let wanted = of_key.iter().map(|row| request_of(row).wanted()).reduce(hull);
        let Some(wanted) = wanted.filter(|_| candidates.bytes() <= limit) else { continue };
        let shared = reader.copy(shard.values.get(of_key[0].slot), &wanted, limit, candidates);
        for row in of_key {
            note(row, shared.clone(), candidates);
        }
    }
}
