//! The data set `bids`.

use weir_exec::column::Builder;
use weir_planner::Type;

use super::site::{
    self, AUCTIONS_PER_ROUND, BIDS_PER_ROUND, Event, EventRows, FIRST_ID, HOT_ID_SPAN, ID_LEAD, OPEN_AUCTIONS,
};
use super::text::{GAP_ODDS, padding_length, take_digit, take_letter, write_letters};
use crate::input::synthetic::{SeededRandom, write_label};

/// The channels that half of all bids come through. Their numbers follow those of the other channels.
const HOT_CHANNELS: [&str; 4] = ["Google", "Facebook", "Baidu", "Apple"];
const OTHER_CHANNELS: u64 = 10_000;
/// The mean length of `extra`, which brings a bid's numbers and time to 100 bytes.
const MEAN_PADDING: u64 = 68;

#[derive(Clone, Copy)]
pub(super) struct Bids {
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
    /// This must stay last, since the text also takes the draws after it.
    Extra,
}

impl EventRows for Bids {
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

    fn new(random: SeededRandom) -> Bids {
        Bids { random }
    }

    #[inline]
    fn push(&self, column_index: usize, row: u64, builder: &mut Builder) {
        match column_index {
            0 => builder.push_int((FIRST_ID + self.auction(row)) as i64),
            1 => builder.push_int((FIRST_ID + self.bidder(row)) as i64),
            2 => builder.push_int(site::price(self.random.fraction(row, BidDraw::Price as u64))),
            3 => builder.push_written(|out| write_channel(out, self.channel(row))),
            4 => builder.push_written(|out| self.write_url(out, self.channel(row))),
            5 => builder.push_int(Event::Bid(row).timestamp()),
            _ => builder.push_written(|out| self.write_extra(out, row)),
        }
    }
}

impl Bids {
    #[inline]
    fn draw(&self, row: u64, draw: BidDraw) -> u64 {
        self.random.next_u64_for(row, draw as u64)
    }

    /// Returns a random number in `0..count`.
    #[inline]
    fn pick(&self, row: u64, draw: BidDraw, count: u64) -> u64 {
        self.draw(row, draw) % count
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

    /// Picks a bid's bidder, counted from 0. Three bids in four come from the hot bidder, who follows the hot seller.
    fn bidder(&self, row: u64) -> u64 {
        let round = row / BIDS_PER_ROUND;
        if self.pick(row, BidDraw::HotBidder, 4) > 0 {
            return round / HOT_ID_SPAN * HOT_ID_SPAN + 1;
        }
        site::active_person(round, self.draw(row, BidDraw::Bidder))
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
            let mut random = self.draw(channel * 3 + folder, BidDraw::Folder);
            let length = 3 + take_digit(&mut random, 2);
            for _ in 0..length {
                let is_gap = take_digit(&mut random, GAP_ODDS) == 0;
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

    fn write_extra(&self, out: &mut Vec<u8>, row: u64) {
        let length = padding_length(MEAN_PADDING, self.draw(row, BidDraw::ExtraLength));
        write_letters(out, self.random, row, BidDraw::Extra as u64, length);
    }
}

fn write_channel(out: &mut Vec<u8>, channel: u64) {
    match channel.checked_sub(OTHER_CHANNELS) {
        Some(hot) => out.extend_from_slice(HOT_CHANNELS[hot as usize].as_bytes()),
        None => write_label(out, b"channel-", channel),
    }
}
