//! The `nexmark` source: the Nexmark benchmark's bids, with the distributions of its generator's default settings.
//!
//! Nexmark's site sees 10,000 events a second, in rounds of one new person, three new auctions and 46 bids. Only the
//! bids are made here, but the round says what time it is, and which people and auctions there are to choose from.

use weir_exec::column::Builder;
use weir_planner::{DataLocation, OptionSpec, Options, Type};

use crate::descriptor::{Checked, Connector, Dataset, KEY, SourceDescriptor};
use crate::input::synthetic::{FIRST_TIME_MILLIS, SeededRandom, SyntheticRows, SyntheticSource, write_label};

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "nexmark",
    title: "nexmark",
    location: DataLocation::Local,
    dataset: Dataset::internal,
    source: Some(SourceDescriptor::new::<SyntheticSource<Bids>>("nexmark(bids, events: 1000000)")),
    sink: None,
}];

const EVENTS_PER_MILLISECOND: u64 = 10;
const AUCTIONS_PER_ROUND: u64 = 3;
const BIDS_PER_ROUND: u64 = 46;
const EVENTS_PER_ROUND: u64 = 1 + AUCTIONS_PER_ROUND + BIDS_PER_ROUND;
/// The id of the first auction, and of the first person.
const FIRST_ID: u64 = 1000;
/// The hot auction and the hot bidder give way to others after this many new ones.
const HOT_ID_SPAN: u64 = 100;
/// A bid that is not for the hot auction goes back at most this many auctions from the newest.
const OPEN_AUCTIONS: u64 = 100;
/// A bid that is not from the hot bidder goes back at most to this many of the newest people.
const ACTIVE_PEOPLE: u64 = 1000;
/// A bid may name one of the next few auctions or people, as though it had overtaken their events.
const ID_LEAD: u64 = 10;
/// The channels that half of all bids come through. Their numbers follow those of the other channels.
const HOT_CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];
const OTHER_CHANNELS: u64 = 10_000;
/// How many letters one 64-bit random number can give with an even distribution.
const LETTERS_PER_ROLL: u64 = 12;

/// The data set `bids`. A bid depends only on its row number and the seed.
#[derive(Clone, Copy)]
pub(crate) struct Bids {
    random: SeededRandom,
}

/// What a random number is for. A variant's number goes into the hash, so reordering them changes the rows.
enum BidDraw {
    HotAuction,
    Auction,
    HotBidder,
    Bidder,
    Price,
    HotChannel,
    Channel,
    Folder,
    HasChannelId,
    ExtraLength,
    Extra,
}

impl SyntheticRows for Bids {
    const NAME: &'static str = "nexmark";
    const COUNT: &'static str = "events";
    const OPTIONS: &'static [OptionSpec] =
        &[OptionSpec::harmless("events"), OptionSpec::harmless("rate"), OptionSpec::target("seed"), KEY];
    const COLUMNS: &'static [(&'static str, Type)] = &[
        ("auction", Type::Int),
        ("bidder", Type::Int),
        ("price", Type::Int),
        ("channel", Type::String),
        ("url", Type::String),
        ("date_time", Type::Timestamp),
        ("extra", Type::String),
    ];
    const ROW_BYTES: usize = 300;

    fn read(options: &Options) -> Checked<Bids> {
        options.positional[0].one_of("data set", &[("bids", ())])?;
        Ok(Bids { random: SeededRandom::read(options)? })
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match column_index {
            0 => builder.push_int((FIRST_ID + self.auction(row)) as i64),
            1 => builder.push_int((FIRST_ID + self.bidder(row)) as i64),
            2 => builder.push_int(self.price(row)),
            3 => builder.push_written(|out| write_channel(out, self.channel(row))),
            4 => builder.push_written(|out| self.write_url(out, self.channel(row))),
            5 => builder.push_int(event_time_millis(row) as i64 * 1000),
            _ => builder.push_written(|out| self.write_extra(out, row)),
        }
    }
}

impl Bids {
    /// Returns a random number in `0..count`.
    #[inline]
    fn pick(&self, row: u64, draw: BidDraw, count: u64) -> u64 {
        self.random.next_u64_for(row, draw as u64) % count
    }

    /// Picks a bid's auction, counted from 0. Half of all bids are for the hot auction.
    fn auction(&self, row: u64) -> u64 {
        let newest = (row / BIDS_PER_ROUND + 1) * AUCTIONS_PER_ROUND - 1;
        if self.pick(row, BidDraw::HotAuction, 2) > 0 {
            return newest / HOT_ID_SPAN * HOT_ID_SPAN;
        }
        let oldest = newest.saturating_sub(OPEN_AUCTIONS);
        oldest + self.pick(row, BidDraw::Auction, newest + 1 + ID_LEAD - oldest)
    }

    /// Picks a bid's bidder, counted from 0. Three bids in four come from the hot bidder.
    fn bidder(&self, row: u64) -> u64 {
        let newest = row / BIDS_PER_ROUND;
        if self.pick(row, BidDraw::HotBidder, 4) > 0 {
            return newest / HOT_ID_SPAN * HOT_ID_SPAN + 1;
        }
        let oldest = (newest + 1).saturating_sub(ACTIVE_PEOPLE);
        oldest + self.pick(row, BidDraw::Bidder, newest + 1 + ID_LEAD - oldest)
    }

    /// Picks a price in cents, from a dollar to a million, with every power of ten as likely as the next.
    fn price(&self, row: u64) -> i64 {
        10f64.powf(2.0 + 6.0 * self.random.fraction(row, BidDraw::Price as u64)).round() as i64
    }

    /// Picks the number of a bid's channel. Half of all bids come through a hot channel.
    fn channel(&self, row: u64) -> u64 {
        if self.pick(row, BidDraw::HotChannel, 2) > 0 {
            OTHER_CHANNELS + self.pick(row, BidDraw::Channel, HOT_CHANNELS.len() as u64)
        } else {
            self.pick(row, BidDraw::Channel, OTHER_CHANNELS)
        }
    }

    /// Appends a channel's URL, which is always the same for that channel.
    fn write_url(&self, out: &mut Vec<u8>, channel: u64) {
        out.extend_from_slice(b"https://www.example.com/");
        for folder in 0..3 {
            let mut random = self.random.next_u64_for(channel * 3 + folder, BidDraw::Folder as u64);
            let length = 3 + take_digit(&mut random, 2);
            for _ in 0..length {
                let is_gap = take_digit(&mut random, 13) == 0;
                out.push(if is_gap { b'_' } else { take_letter(&mut random) });
            }
            out.push(b'/');
        }
        out.extend_from_slice(b"item.htm?query=1");
        if channel < OTHER_CHANNELS && self.pick(channel, BidDraw::HasChannelId, 10) > 0 {
            let id = (channel as i32).reverse_bits().unsigned_abs();
            write_label(out, b"&channel_id=", u64::from(id));
        }
    }

    /// Appends random letters as padding, which brings a bid's numbers and time to about 100 bytes.
    fn write_extra(&self, out: &mut Vec<u8>, row: u64) {
        let length = 54 + self.pick(row, BidDraw::ExtraLength, 28);
        for part in 0..length.div_ceil(LETTERS_PER_ROLL) {
            // `Extra` is the last draw, so the numbers after it are free.
            let mut random = self.random.next_u64_for(row, BidDraw::Extra as u64 + part);
            let count = LETTERS_PER_ROLL.min(length - part * LETTERS_PER_ROLL);
            out.extend((0..count).map(|_| take_letter(&mut random)));
        }
    }
}

fn write_channel(out: &mut Vec<u8>, channel: u64) {
    match channel.checked_sub(OTHER_CHANNELS) {
        Some(hot) => out.extend_from_slice(HOT_CHANNELS[hot as usize].as_bytes()),
        None => write_label(out, b"channel-", channel),
    }
}

/// The time of a bid, in milliseconds since 1970. It follows from the bid's number among all events.
fn event_time_millis(row: u64) -> u64 {
    let event = row / BIDS_PER_ROUND * EVENTS_PER_ROUND + 1 + AUCTIONS_PER_ROUND + row % BIDS_PER_ROUND;
    FIRST_TIME_MILLIS + event / EVENTS_PER_MILLISECOND
}

/// Removes the lowest digit of `random` in the base `count`, and returns it.
#[inline]
fn take_digit(random: &mut u64, count: u64) -> u64 {
    let digit = *random % count;
    *random /= count;
    digit
}

#[inline]
fn take_letter(random: &mut u64) -> u8 {
    b'a' + take_digit(random, 26) as u8
}
