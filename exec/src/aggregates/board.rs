//! The best rows of a group, in order.
//!
//! A board holds *every* row that ranks above its floor, and none below. It is cut back now and then, which raises the
//! floor. When deletes leave too few rows to tell the result, it is *starving*, and is refilled with twice the room.

use std::collections::BTreeSet;

use super::Retraction;
use super::input::Input;
use super::kernel::Kernel;
use crate::data::codec::{Reader, put_bytes, put_int};
use crate::data::column::Builder;
use crate::state::Entry;

const LEAST_SPARE: usize = 16;
const MOST_DOUBLINGS: i64 = 12;
/// A row's share of the tree, and its allocation's overhead.
const ROW_OVERHEAD: usize = 40;
const FIRST_NODE: usize = 192;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Winner,
    /// One list, with the best last.
    List,
    Ranks {
        with_ties: bool,
    },
}

#[derive(Clone)]
pub struct Board {
    pub n: usize,
    pub shape: Shape,
    pub retraction: Retraction,
}

#[derive(Default)]
pub struct Held {
    /// Each is its rank, its payload, its lead in eight bytes, then where its terms and its rank end, in four each.
    rows: BTreeSet<Box<[u8]>>,
    /// The rank of the best row that was let go.
    floor: Option<Vec<u8>>,
    floor_lead: i64,
    doublings: i64,
    /// How many rows the last cut left, which ties can make many.
    left_by_cut: usize,
    heap: usize,
}

fn end_of(row: &[u8], from_back: usize) -> usize {
    row[row.len() - from_back..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
}

fn lead(row: &[u8]) -> i64 {
    row[row.len() - 16..].first_chunk().map_or(0, |bytes| i64::from_le_bytes(*bytes))
}

fn terms(row: &[u8]) -> &[u8] {
    &row[..end_of(row, 8)]
}

fn payload(row: &[u8]) -> Reader<'_> {
    Reader(&row[end_of(row, 4)..])
}

impl Held {
    #[inline]
    fn admits(&self, rank: &[u8]) -> bool {
        self.floor.as_ref().is_none_or(|floor| rank < floor.as_slice())
    }

    fn insert(&mut self, row: &[u8]) {
        self.heap += row.len() + ROW_OVERHEAD;
        self.rows.insert(row.into());
    }

    fn raise_floor(&mut self, floor: Vec<u8>, lead: i64) {
        self.heap -= self.rows.split_off(floor.as_slice()).iter().map(|row| row.len() + ROW_OVERHEAD).sum::<usize>();
        (self.floor, self.floor_lead) = (Some(floor), lead);
    }
}

impl Entry for Held {
    fn save(&self, out: &mut Vec<u8>) {
        put_int(self.doublings, out);
        self.floor.save(out);
        put_int(self.floor_lead, out);
        put_int(self.rows.len() as i64, out);
        self.rows.iter().for_each(|row| put_bytes(row, out));
    }

    fn load(bytes: &mut Reader) -> Self {
        let mut held =
            Held { doublings: bytes.int(), floor: Entry::load(bytes), floor_lead: bytes.int(), ..Held::default() };
        (0..bytes.size()).for_each(|_| held.insert(bytes.bytes()));
        held
    }

    #[inline]
    fn heap(&self) -> usize {
        self.heap + self.floor.heap() + if self.rows.is_empty() { 0 } else { FIRST_NODE }
    }
}

impl Board {
    /// The rows of the result, best first.
    fn shown<'a>(&self, held: &'a Held) -> impl Iterator<Item = &'a [u8]> {
        let (n, last_terms) = (self.n, self.tied_terms(held));
        let rows = held.rows.iter().enumerate();
        rows.take_while(move |(place, row)| *place < n || Some(terms(row)) == last_terms).map(|(_, row)| &**row)
    }

    fn tied_terms<'a>(&self, held: &'a Held) -> Option<&'a [u8]> {
        (self.shape == Shape::Ranks { with_ties: true })
            .then(|| held.rows.iter().nth(self.n - 1).map(|row| terms(row)))
            .flatten()
    }

    fn cut(&self, held: &mut Held) {
        let room = match self.retraction {
            Retraction::Never => self.n,
            Retraction::Refilled => self.n.saturating_add(LEAST_SPARE << held.doublings),
            Retraction::KeepsAll => usize::MAX,
        };
        let most = room.max(held.left_by_cut);
        if held.rows.len() > most.saturating_add(most / 2) {
            let first_to_go = held.rows.iter().nth(room.max(self.shown(held).count()));
            if let Some((floor, lead)) = first_to_go.map(|row| (row[..end_of(row, 4)].to_vec(), lead(row))) {
                held.raise_floor(floor, lead);
            }
            held.left_by_cut = held.rows.len();
        }
    }
}

impl Kernel for Board {
    type State = Held;

    #[inline]
    fn add(&self, held: &mut Held, input: &Input, row: usize, scratch: &mut Vec<u8>) {
        let lead = input.lead(row);
        if Some(lead) < self.least_lead(held) {
            return;
        }
        let terms_end = input.rank(row, scratch);
        if !held.admits(scratch) {
            return;
        }
        let rank_end = scratch.len();
        input.payload(row, scratch);
        scratch.extend(lead.to_le_bytes());
        scratch.extend([terms_end, rank_end].iter().flat_map(|end| (*end as u32).to_le_bytes()));
        if input.added.get(row) {
            held.insert(scratch);
            self.cut(held);
        } else if held.rows.remove(scratch.as_slice()) {
            held.heap -= scratch.len() + ROW_OVERHEAD;
        }
    }

    #[inline]
    fn least_lead(&self, held: &Held) -> Option<i64> {
        Some(if held.floor.is_some() { held.floor_lead } else { i64::MIN })
    }

    fn merge(&self, held: &mut Held, other: &Held) {
        if let Some(floor) = other.floor.as_ref().filter(|floor| held.admits(floor)) {
            held.raise_floor(floor.clone(), other.floor_lead);
        }
        for row in &other.rows {
            if !held.admits(row) {
                break;
            }
            held.insert(row);
        }
        self.cut(held);
    }

    fn write(&self, held: &Held, out: &mut [Builder]) {
        match (self.shape, held.rows.first()) {
            (Shape::Ranks { .. }, _) => {
                let Some((rank, columns)) = out.split_last_mut() else { return };
                for (place, row) in self.shown(held).enumerate() {
                    payload(row).row(columns);
                    rank.push_int(place as i64 + 1);
                }
            }
            (_, None) => out.iter_mut().for_each(Builder::push_null),
            (Shape::Winner, Some(best)) => payload(best).row(out),
            (Shape::List, _) => {
                self.shown(held).collect::<Vec<_>>().iter().rev().for_each(|row| payload(row).row(out[0].children()));
                out[0].close();
            }
        }
    }

    fn rows(&self, held: &Held) -> usize {
        if matches!(self.shape, Shape::Ranks { .. }) { self.shown(held).count() } else { 1 }
    }

    fn is_starving(&self, held: &Held) -> bool {
        let ties_with = |floor: &[u8]| self.tied_terms(held).is_some_and(|terms| floor.starts_with(terms));
        held.floor.as_ref().is_some_and(|floor| held.rows.len() < self.n || ties_with(floor))
    }

    fn reopen(&self, held: &mut Held) {
        *held = Held { doublings: (held.doublings + 1).min(MOST_DOUBLINGS), ..Held::default() };
    }
}
