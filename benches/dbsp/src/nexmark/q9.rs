//! Winning bids: each auction, with the earliest of the highest bids that came while it was open.

use std::sync::Arc;

use dbsp::utils::Tup2;
use serde_json::json;

use super::auction::Auction;
use super::timestamp;
use crate::row::row;
use crate::sink::Sink;
use crate::source::Lines;
use crate::text::Text;

row! {
    struct Bid {
        arrival: u64,
        date_time: i64,
        price: i64,
        bidder: i64,
        extra: Text,
    }
}

impl Bid {
    fn beats(&self, other: &Self) -> bool {
        (other.price, self.date_time, self.arrival) < (self.price, other.date_time, other.arrival)
    }
}

pub fn q9(lines: &Lines, sink: &Arc<Sink>) {
    let (auctions, bids) = lines.sides(|mut event, arrival, auctions, bids| {
        match &*event.text("kind")? {
            "auction" => auctions.push(event.int("id")?, Auction::decode(&mut event)?),
            "bid" => bids.push(
                event.int("auction")?,
                Bid {
                    arrival,
                    bidder: event.int("bidder")?,
                    price: event.int("price")?,
                    date_time: event.millis("date_time")?,
                    extra: event.text("extra")?.into(),
                },
            ),
            _ => {}
        }
        Ok(())
    });
    let winners = auctions
        .join_index(&bids, |&id, auction, bid| {
            let is_open = (auction.date_time..=auction.expires).contains(&bid.date_time);
            is_open.then(|| (id, Tup2(bid.clone(), auction.clone())))
        })
        // The join has put all of an auction's bids on one worker, so they need no second exchange.
        .mark_sharded()
        .chain_aggregate(
            |first, _| first.clone(),
            |best, next, _| if next.0.beats(&best.0) { next.clone() } else { best },
        );
    sink.consume(&winners, |id, Tup2(bid, auction)| {
        json!({
            "id": id,
            "item_name": auction.item_name.as_str(),
            "description": auction.description.as_str(),
            "initial_bid": auction.initial_bid,
            "reserve": auction.reserve,
            "date_time": timestamp(auction.date_time),
            "expires": timestamp(auction.expires),
            "seller": auction.seller,
            "category": auction.category,
            "extra": auction.extra.as_str(),
            "auction": id,
            "bidder": bid.bidder,
            "price": bid.price,
            "bid_time": timestamp(bid.date_time),
            "bid_extra": bid.extra.as_str(),
        })
    });
}
