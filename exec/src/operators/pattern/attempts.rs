//! The partial matches of one key.
//!
//! Each row that the pattern can start with begins an *attempt*, and attempts are independent of each other. Neighbouring
//! ones whose paths have the same future form a *group*, which is moved over a row only once. So a long run of rows that
//! could each start a match costs no more for each row than a short one.
//!
//! The key's *held rows* are those that have changed any path since its first attempt began. They are numbered from 0,
//! and a path's mark is the number of the last row that it took.

use std::collections::VecDeque;

use super::automaton::{Automaton, Memory, Path};
use crate::data::codec::{ValueReader, put_bytes, put_int};
use crate::state::{Pages, Position, RowList, StateValue, StoredRow};

/// Stands for the number of a held row where there is none.
const NO_ROW: i64 = -1;
/// The `end` of a group whose attempts are over, and each of which knows its own end.
const SETTLED: i64 = -2;

#[derive(Clone, Copy)]
struct Attempt {
    first_row: i64,
    /// The time and the sequence number of that row.
    time: i64,
    sequence_number: i64,
    /// The last held row when the attempt joined its group, and the last row of its best match by then.
    joined_at: i64,
    earlier_end: i64,
}

struct Group {
    /// It is empty once the attempts are over. Those that are left then have a match, and wait for earlier ones.
    paths: Vec<Path>,
    /// The last row with which a path reached the pattern's end.
    end: i64,
    attempts: VecDeque<Attempt>,
}

impl Group {
    /// The last row of the best match that `attempt` would have if it were over now.
    fn end_of(&self, attempt: &Attempt, rules: &Rules) -> i64 {
        let end = match self.paths.iter().find(|path| path.is_waiting()) {
            Some(waiting) => waiting.mark,
            None if rules.has_closing_not => return NO_ROW,
            None => self.end,
        };
        if end > attempt.joined_at { end } else { attempt.earlier_end }
    }

    /// If the attempts have just ended, drops those that have no match.
    fn drop_failed(&mut self, rules: &Rules) {
        if self.paths.is_empty() && self.end != SETTLED {
            let mut attempts = std::mem::take(&mut self.attempts);
            for attempt in &mut attempts {
                attempt.earlier_end = self.end_of(attempt, rules);
            }
            attempts.retain(|attempt| attempt.earlier_end != NO_ROW);
            self.attempts = attempts;
            self.end = SETTLED;
        }
    }

    fn can_take_in(&self, later: &Group) -> bool {
        // An attempt remembers only one end of its own, and each waiting path may have another.
        self.paths.len() == later.paths.len()
            && self.paths.iter().zip(&later.paths).all(|(own, other)| own.has_same_future(other))
            && self.paths.iter().filter(|path| path.is_waiting()).count() <= 1
    }
}

/// What a search goes by.
pub(super) struct Rules {
    pub automaton: Automaton,
    pub within: Option<i64>,
    pub allows_overlap: bool,
    pub has_closing_not: bool,
    pub pages: Pages,
}

/// What has decided a match. Matches are given out in the order of the first three fields.
#[derive(Clone, Copy)]
pub(super) struct Decision {
    pub time: i64,
    /// Whether that was a row, and not the time running out.
    pub is_row: bool,
    /// That of the row, or of the first row of the attempt whose time has run out.
    pub sequence_number: i64,
    pub ordinal: Option<u32>,
}

/// A match that is to be given out.
pub(super) struct FoundMatch {
    pub decision: Decision,
    /// The sequence number of its first row.
    pub sequence_number: i64,
    /// These three are numbers of held rows. The last was the latest when the match was decided.
    pub first_row: i64,
    pub last_row: i64,
    pub last_seen_row: i64,
}

/// A row as the search sees it.
#[derive(Clone, Copy)]
pub(super) struct SearchedRow<'r> {
    pub bytes: &'r [u8],
    pub time: i64,
    pub sequence_number: i64,
    pub ordinal: Option<u32>,
}

#[derive(Default)]
pub(super) struct KeyAttempts {
    groups: VecDeque<Group>,
    pub rows: RowList,
    next_row: i64,
}

impl KeyAttempts {
    fn first(&self) -> Option<&Attempt> {
        self.groups.front()?.attempts.front()
    }

    /// The time of the first row of the earliest attempt, if there is one.
    pub(super) fn first_time(&self) -> Option<i64> {
        self.first().map(|attempt| attempt.time)
    }

    /// The number that the next held row will get.
    pub(super) fn next_row(&self) -> i64 {
        self.next_row
    }

    pub(super) fn attempt_count(&self) -> i64 {
        self.groups.iter().map(|group| group.attempts.len() as i64).sum()
    }

    pub(super) fn path_count(&self) -> usize {
        self.groups.iter().map(|group| group.paths.len()).sum()
    }

    pub(super) fn held_rows(&self) -> i64 {
        self.first().map_or(0, |attempt| self.next_row - attempt.first_row)
    }

    /// The paths that the next row meets, apart from the one of a new attempt.
    pub(super) fn paths(&self) -> impl Iterator<Item = &[Path]> {
        self.groups.iter().map(|group| &group.paths[..])
    }

    /// Takes the key's next row. `answer` is as for [`Automaton::advance`], for [`KeyAttempts::paths`] and then a new attempt.
    pub(super) fn take_row(
        &mut self,
        row: SearchedRow,
        rules: &Rules,
        answer: &mut impl FnMut() -> Option<Memory>,
        scratch: &mut Scratch,
        found: &mut Vec<FoundMatch>,
    ) {
        let number = self.next_row;
        let mut has_changed = false;
        for group in &mut self.groups {
            let advance = rules.automaton.advance(&mut group.paths, false, row.bytes, answer, |_, _| number);
            has_changed |= advance.has_changed;
            group.end = advance.accepted.unwrap_or(group.end);
        }

        scratch.paths.push(Automaton::start(NO_ROW));
        let accepted = rules.automaton.advance(&mut scratch.paths, true, row.bytes, answer, |_, _| number).accepted;
        if accepted.is_some() || !scratch.paths.is_empty() {
            let SearchedRow { time, sequence_number, .. } = row;
            let attempt = Attempt { first_row: number, time, sequence_number, joined_at: NO_ROW, earlier_end: NO_ROW };
            let paths = std::mem::take(&mut scratch.paths);
            self.groups.push_back(Group { paths, end: accepted.unwrap_or(NO_ROW), attempts: [attempt].into() });
        } else if !has_changed {
            return;
        }

        self.next_row += 1;
        self.tidy_groups(rules);
        if !self.groups.is_empty() {
            scratch.row.clear();
            StoredRow::put(Position::new(0, number), 0, None, |out| out.extend_from_slice(row.bytes), &mut scratch.row);
            self.rows.try_append(&rules.pages, &scratch.row);
        }
        let decision =
            Decision { time: row.time, is_row: true, sequence_number: row.sequence_number, ordinal: row.ordinal };
        self.give_finished(decision, rules, found);
    }

    /// Drops the attempts that have failed, and joins the neighbouring groups that have the same future.
    fn tidy_groups(&mut self, rules: &Rules) {
        let last_row = self.next_row - 1;
        self.groups.retain_mut(|group| {
            group.drop_failed(rules);
            !group.attempts.is_empty()
        });

        let mut kept = 0;
        for index in 1..self.groups.len() {
            if !self.groups[kept].can_take_in(&self.groups[index]) {
                kept += 1;
                self.groups.swap(kept, index);
                continue;
            }
            // Behind the earliest attempt, which nothing but its paths can end, one with no match yet can never count.
            let is_hopeless = kept == 0 && rules.within.is_none() && !rules.allows_overlap;
            for attempt in std::mem::take(&mut self.groups[index].attempts) {
                let earlier_end = self.groups[index].end_of(&attempt, rules);
                if !is_hopeless || earlier_end != NO_ROW {
                    self.groups[kept].attempts.push_back(Attempt { joined_at: last_row, earlier_end, ..attempt });
                }
            }
        }
        self.groups.truncate(kept + 1);
    }

    /// Ends the first attempt of the group at `index`, and gives out its match if it has one.
    fn end_attempt(&mut self, index: usize, decision: Decision, rules: &Rules, found: &mut Vec<FoundMatch>) {
        let group = &mut self.groups[index];
        let Some(attempt) = group.attempts.pop_front() else { return };
        let last_row = group.end_of(&attempt, rules);
        if group.attempts.is_empty() {
            self.groups.remove(index);
        }
        if last_row == NO_ROW {
            return;
        }

        let Attempt { first_row, sequence_number, .. } = attempt;
        found.push(FoundMatch { decision, sequence_number, first_row, last_row, last_seen_row: self.next_row - 1 });
        while !rules.allows_overlap && self.first().is_some_and(|next| next.first_row <= last_row) {
            self.groups[0].attempts.pop_front();
            self.groups.pop_front_if(|group| group.attempts.is_empty());
        }
    }

    /// Gives out the matches of the attempts that are over, unless an earlier attempt may still take their rows.
    fn give_finished(&mut self, decision: Decision, rules: &Rules, found: &mut Vec<FoundMatch>) {
        let mut index = 0;
        while let Some(group) = self.groups.get(index) {
            if group.paths.is_empty() {
                self.end_attempt(index, decision, rules, found);
            } else if rules.allows_overlap {
                index += 1;
            } else {
                break;
            }
        }
    }

    /// Ends the attempts that a row with this `time` would be too late for.
    #[inline]
    pub(super) fn time_out(&mut self, time: i64, rules: &Rules, found: &mut Vec<FoundMatch>) {
        let Some(within) = rules.within else { return };
        while let Some(attempt) = self.first().filter(|attempt| attempt.time + within <= time) {
            let decision = Decision {
                time: attempt.time + within,
                is_row: false,
                sequence_number: attempt.sequence_number,
                ordinal: None,
            };
            self.end_attempt(0, decision, rules, found);
            self.give_finished(decision, rules, found);
        }
    }

    /// Ends the attempts that have a match, and the earlier ones that those wait for. The others may go on in another run.
    pub(super) fn end_input(&mut self, rules: &Rules, found: &mut Vec<FoundMatch>) {
        let decision = Decision { time: i64::MAX, is_row: false, sequence_number: 0, ordinal: None };
        if rules.allows_overlap {
            return self.end_each_with_match(decision, rules, found);
        }
        let with_match =
            |group: &Group| group.attempts.iter().rfind(|it| group.end_of(it, rules) != NO_ROW).map(|it| it.first_row);
        let Some(last) = self.groups.iter().rev().find_map(with_match) else { return };
        while self.first().is_some_and(|attempt| attempt.first_row <= last) {
            self.end_attempt(0, decision, rules, found);
        }
    }

    fn end_each_with_match(&mut self, decision: Decision, rules: &Rules, found: &mut Vec<FoundMatch>) {
        let last_seen_row = self.next_row - 1;
        for group in &mut self.groups {
            for attempt in std::mem::take(&mut group.attempts) {
                let Attempt { first_row, sequence_number, .. } = attempt;
                match group.end_of(&attempt, rules) {
                    NO_ROW => group.attempts.push_back(attempt),
                    last_row => {
                        found.push(FoundMatch { decision, sequence_number, first_row, last_row, last_seen_row })
                    }
                }
            }
        }
        self.groups.retain(|group| !group.attempts.is_empty());
    }

    /// Drops the held rows that no attempt needs any more.
    pub(super) fn drop_unneeded_rows(&mut self, pages: &Pages) {
        let needed_from = self.first().map_or(i64::MAX, |attempt| attempt.first_row);
        let starts_earlier =
            |rows: &[u8]| !rows.is_empty() && StoredRow::first_in(rows).sequence_number() < needed_from;
        if needed_from > 0 && self.rows.rows_in_tail().is_none_or(starts_earlier) {
            self.rows.rewrite_up_to(pages, Position::new(0, needed_from - 1), |_, _| {});
        }
    }
}

/// Buffers that are used again for each row.
#[derive(Default)]
pub(super) struct Scratch {
    paths: Vec<Path>,
    row: Vec<u8>,
}

impl StateValue for KeyAttempts {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.next_row, out);
        self.rows.save(out);
        put_int(self.groups.len() as i64, out);
        for group in &self.groups {
            for number in [group.end, group.paths.len() as i64, group.attempts.len() as i64] {
                put_int(number, out);
            }
            for path in &group.paths {
                put_int(path.choice.into(), out);
                put_bytes(&path.memory, out);
                put_int(path.mark, out);
            }
            for &Attempt { first_row, time, sequence_number, joined_at, earlier_end } in &group.attempts {
                for number in [first_row, time, sequence_number, joined_at, earlier_end] {
                    put_int(number, out);
                }
            }
        }
    }

    fn load(bytes: &mut ValueReader) -> Self {
        let load_path = |bytes: &mut ValueReader| Path {
            choice: bytes.int() as u32,
            memory: bytes.bytes().to_vec(),
            mark: bytes.int(),
        };
        let load_attempt = |bytes: &mut ValueReader| {
            let [first_row, time, sequence_number, joined_at, earlier_end] = std::array::from_fn(|_| bytes.int());
            Attempt { first_row, time, sequence_number, joined_at, earlier_end }
        };
        let load_group = |bytes: &mut ValueReader| {
            let [end, paths, attempts] = std::array::from_fn(|_| bytes.int());
            let paths = (0..paths).map(|_| load_path(bytes)).collect();
            Group { paths, end, attempts: (0..attempts).map(|_| load_attempt(bytes)).collect() }
        };
        let next_row = bytes.int();
        let rows = RowList::load(bytes);
        KeyAttempts { groups: (0..bytes.size()).map(|_| load_group(bytes)).collect(), rows, next_row }
    }

    fn heap_bytes(&self) -> usize {
        let of_group = |group: &Group| {
            group.paths.capacity() * size_of::<Path>()
                + group.paths.iter().map(|path| path.memory.heap_bytes()).sum::<usize>()
                + group.attempts.capacity() * size_of::<Attempt>()
        };
        self.rows.heap_bytes()
            + self.groups.capacity() * size_of::<Group>()
            + self.groups.iter().map(of_group).sum::<usize>()
    }
}
