//! What the data sets share: the order of the auction site's events, their times, and the choice of people and prices.
//!
//! The site sees 10,000 events a second, in rounds of one new person, three new auctions and 46 bids. An event's round
//! says what time it is, and which people and auctions there are to choose from.

use weir_exec::column::Builder;
use weir_planner::Type;

use crate::input::synthetic::{FIRST_TIME_MILLIS, SeededRandom};

pub(super) const AUCTIONS_PER_ROUND: u64 = 3;
pub(super) const BIDS_PER_ROUND: u64 = 46;
pub(super) const EVENTS_PER_ROUND: u64 = 1 + AUCTIONS_PER_ROUND + BIDS_PER_ROUND;
const EVENTS_PER_MILLISECOND: u64 = 10;
/// The id of the first auction, and of the first person.
pub(super) const FIRST_ID: u64 = 1000;
/// The hot auction, the hot seller and the hot bidder give way to others after this many new ones.
pub(super) const HOT_ID_SPAN: u64 = 100;
/// About how many auctions are open at once.
pub(super) const OPEN_AUCTIONS: u64 = 100;
/// A seller or a bidder who is not the hot one is among this many of the newest people.
const ACTIVE_PEOPLE: u64 = 1000;
/// An event may name one of the next few auctions or people, as though it had overtaken their events.
pub(super) const ID_LEAD: u64 = 10;

/// The columns of a data set, and the rule by which each value is made.
pub(super) trait EventRows: Copy + Send + Sync + 'static {
    const COLUMNS: &'static [(&'static str, Type)];
    /// About how many bytes of memory a row takes.
    const ROW_BYTES: usize;

    fn new(random: SeededRandom) -> Self;

    /// Appends to `builder` the value that the data set's row number `row` has in the column at `column_index`.
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder);
}

/// An event, with its row number among those of its kind.
#[derive(Clone, Copy)]
pub(super) enum Event {
    Person(u64),
    Auction(u64),
    Bid(u64),
}

impl Event {
    /// The event that has `number` among the events of all kinds.
    #[inline]
    pub(super) fn with_number(number: u64) -> Event {
        let round = number / EVENTS_PER_ROUND;
        match number % EVENTS_PER_ROUND {
            0 => Event::Person(round),
            place @ 1..=AUCTIONS_PER_ROUND => Event::Auction(round * AUCTIONS_PER_ROUND + place - 1),
            place => Event::Bid(round * BIDS_PER_ROUND + place - 1 - AUCTIONS_PER_ROUND),
        }
    }

    /// The event's number among the events of all kinds.
    #[inline]
    pub(super) fn number(self) -> u64 {
        match self {
            Event::Person(row) => row * EVENTS_PER_ROUND,
            Event::Auction(row) => row / AUCTIONS_PER_ROUND * EVENTS_PER_ROUND + 1 + row % AUCTIONS_PER_ROUND,
            Event::Bid(row) => row / BIDS_PER_ROUND * EVENTS_PER_ROUND + 1 + AUCTIONS_PER_ROUND + row % BIDS_PER_ROUND,
        }
    }

    /// The event's time, in microseconds since 1970.
    #[inline]
    pub(super) fn timestamp(self) -> i64 {
        time_millis(self.number()) as i64 * 1000
    }
}

/// The time of the event that has `number` among all events, in milliseconds since 1970.
#[inline]
pub(super) fn time_millis(number: u64) -> u64 {
    FIRST_TIME_MILLIS + number / EVENTS_PER_MILLISECOND
}

/// Uses `random` to pick one of the people who are active in `round`. Both people and rounds are counted from 0.
#[inline]
pub(super) fn active_person(round: u64, random: u64) -> u64 {
    let oldest = (round + 1).saturating_sub(ACTIVE_PEOPLE);
    oldest + random % (round + 1 + ID_LEAD - oldest)
}

/// Turns a random fraction into cents, from a dollar to a million, with every power of ten as likely as the next.
#[inline]
pub(super) fn price(fraction: f64) -> i64 {
    10f64.powf(2.0 + 6.0 * fraction).round() as i64
}
