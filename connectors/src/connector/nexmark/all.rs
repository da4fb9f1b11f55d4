//! The data set `all`: the people, auctions and bids as one stream, in the order in which the site sees them.
//!
//! A row has its `kind`, its own data set's columns under the same names, and nulls in the rest. The columns are flat,
//! and not a record for each kind, because a source learns which columns a flow reads but not which fields of a record.

use weir_exec::column::Builder;
use weir_planner::Type;

use super::auctions::Auctions;
use super::bids::Bids;
use super::people::People;
use super::site::{Event, EventRows};
use crate::input::synthetic::SeededRandom;

const COLUMN_COUNT: usize = 21;
const ALL_COLUMNS: &[(&str, Type); COLUMN_COUNT] = &[
    ("kind", Type::String),
    ("id", Type::Int),
    ("name", Type::String),
    ("email_address", Type::String),
    ("credit_card", Type::String),
    ("city", Type::String),
    ("state", Type::String),
    ("item_name", Type::String),
    ("description", Type::String),
    ("initial_bid", Type::Int),
    ("reserve", Type::Int),
    ("expires", Type::Timestamp),
    ("seller", Type::Int),
    ("category", Type::Int),
    ("auction", Type::Int),
    ("bidder", Type::Int),
    ("price", Type::Int),
    ("channel", Type::String),
    ("url", Type::String),
    ("date_time", Type::Timestamp),
    ("extra", Type::String),
];

#[derive(Clone, Copy)]
pub(super) struct AllEvents {
    people: Widened<People>,
    auctions: Widened<Auctions>,
    bids: Widened<Bids>,
}

impl EventRows for AllEvents {
    const COLUMNS: &'static [(&'static str, Type)] = ALL_COLUMNS;
    const ROW_BYTES: usize = 450;

    fn new(random: SeededRandom) -> AllEvents {
        AllEvents { people: Widened::new(random), auctions: Widened::new(random), bids: Widened::new(random) }
    }

    #[inline]
    fn push(&self, column_index: usize, number: u64, builder: &mut Builder) {
        match (column_index, Event::with_number(number)) {
            (0, Event::Person(_)) => builder.push_text(b"person"),
            (0, Event::Auction(_)) => builder.push_text(b"auction"),
            (0, Event::Bid(_)) => builder.push_text(b"bid"),
            (_, Event::Person(row)) => self.people.push(column_index, row, builder),
            (_, Event::Auction(row)) => self.auctions.push(column_index, row, builder),
            (_, Event::Bid(row)) => self.bids.push(column_index, row, builder),
        }
    }
}

/// One kind's rows, in the columns of `all`.
#[derive(Clone, Copy)]
struct Widened<E> {
    rows: E,
    /// For each column of `all`, the index of the kind's own column of that name.
    own_indices: [Option<u8>; COLUMN_COUNT],
}

impl<E: EventRows> Widened<E> {
    fn new(random: SeededRandom) -> Widened<E> {
        let own_index = |column_index: usize| {
            let (wanted, _) = &ALL_COLUMNS[column_index];
            E::COLUMNS.iter().position(|(name, _)| name == wanted).map(|index| index as u8)
        };
        Widened { rows: E::new(random), own_indices: std::array::from_fn(own_index) }
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match self.own_indices[column_index] {
            Some(own_index) => self.rows.push(usize::from(own_index), row, builder),
            None => builder.push_null(),
        }
    }
}
