//! The data set `auctions`.

use weir_exec::column::Builder;
use weir_planner::Type;

use super::site::{self, AUCTIONS_PER_ROUND, EVENTS_PER_ROUND, Event, EventRows, FIRST_ID, HOT_ID_SPAN, OPEN_AUCTIONS};
use super::text::{DRAWS_PER_TEXT, padding_length, write_letters, write_words};
use crate::input::synthetic::SeededRandom;

const FIRST_CATEGORY: u64 = 10;
const CATEGORIES: u64 = 5;
/// The mean size of an auction, which `extra` makes up.
const MEAN_BYTES: u64 = 500;
/// The bytes that Nexmark counts towards that size for an auction's numbers and times.
const FIXED_BYTES: u64 = 48;
/// The draws of auctions start here, so that an auction does not share random numbers with a person or a bid.
const FIRST_DRAW: u64 = 2 << 16;

#[derive(Clone, Copy)]
pub(super) struct Auctions {
    random: SeededRandom,
}

/// What a random number is for. A variant's number goes into the hash, so reordering them changes the rows.
enum AuctionDraw {
    ItemNameLength,
    ItemName,
    DescriptionLength,
    Description,
    InitialBid,
    Reserve,
    Duration,
    HotSeller,
    Seller,
    Category,
    ExtraLength,
    Extra,
}

impl AuctionDraw {
    #[inline]
    fn number(self) -> u64 {
        FIRST_DRAW + self as u64 * DRAWS_PER_TEXT
    }
}

impl EventRows for Auctions {
    const COLUMNS: &'static [(&'static str, Type)] = &[
        ("id", Type::Int),
        ("item_name", Type::String),
        ("description", Type::String),
        ("initial_bid", Type::Int),
        ("reserve", Type::Int),
        ("date_time", Type::Timestamp),
        ("expires", Type::Timestamp),
        ("seller", Type::Int),
        ("category", Type::Int),
        ("extra", Type::String),
    ];
    const ROW_BYTES: usize = 800;

    fn new(random: SeededRandom) -> Auctions {
        Auctions { random }
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match column_index {
            0 => builder.push_int((FIRST_ID + row) as i64),
            1 => self.push_words(builder, row, AuctionDraw::ItemName, self.item_name_length(row)),
            2 => self.push_words(builder, row, AuctionDraw::Description, self.description_length(row)),
            3 => builder.push_int(self.price(row, AuctionDraw::InitialBid)),
            4 => builder.push_int(self.price(row, AuctionDraw::InitialBid) + self.price(row, AuctionDraw::Reserve)),
            5 => builder.push_int(Event::Auction(row).timestamp()),
            6 => builder.push_int(self.expiry_millis(row) as i64 * 1000),
            7 => builder.push_int((FIRST_ID + self.seller(row)) as i64),
            8 => builder.push_int((FIRST_CATEGORY + self.pick(row, AuctionDraw::Category, CATEGORIES)) as i64),
            _ => builder.push_written(|out| self.write_extra(out, row)),
        }
    }
}

impl Auctions {
    #[inline]
    fn draw(&self, row: u64, draw: AuctionDraw) -> u64 {
        self.random.next_u64_for(row, draw.number())
    }

    /// Returns a random number in `0..count`.
    #[inline]
    fn pick(&self, row: u64, draw: AuctionDraw, count: u64) -> u64 {
        self.draw(row, draw) % count
    }

    fn price(&self, row: u64, draw: AuctionDraw) -> i64 {
        site::price(self.random.fraction(row, draw.number()))
    }

    fn item_name_length(&self, row: u64) -> u64 {
        3 + self.pick(row, AuctionDraw::ItemNameLength, 17)
    }

    fn description_length(&self, row: u64) -> u64 {
        3 + self.pick(row, AuctionDraw::DescriptionLength, 97)
    }

    fn push_words(&self, builder: &mut Builder, row: u64, draw: AuctionDraw, length: u64) {
        builder.push_written(|out| write_words(out, self.random, row, draw.number(), length));
    }

    /// Picks when an auction ends. On average it lasts as long as [`OPEN_AUCTIONS`] more take to open.
    fn expiry_millis(&self, row: u64) -> u64 {
        let number = Event::Auction(row).number();
        let opened = site::time_millis(number);
        let mean_duration = site::time_millis(number + OPEN_AUCTIONS * EVENTS_PER_ROUND / AUCTIONS_PER_ROUND) - opened;
        opened + 1 + self.pick(row, AuctionDraw::Duration, 2 * mean_duration)
    }

    /// Picks an auction's seller, counted from 0. Three auctions in four are the hot seller's.
    fn seller(&self, row: u64) -> u64 {
        let round = row / AUCTIONS_PER_ROUND;
        if self.pick(row, AuctionDraw::HotSeller, 4) > 0 {
            return round / HOT_ID_SPAN * HOT_ID_SPAN;
        }
        site::active_person(round, self.draw(row, AuctionDraw::Seller))
    }

    /// Appends the padding. It needs only the lengths of the other columns, so they are not made.
    fn write_extra(&self, out: &mut Vec<u8>, row: u64) {
        let bytes = FIXED_BYTES + self.item_name_length(row) + self.description_length(row);
        let length = padding_length(MEAN_BYTES - bytes, self.draw(row, AuctionDraw::ExtraLength));
        write_letters(out, self.random, row, AuctionDraw::Extra.number(), length);
    }
}
