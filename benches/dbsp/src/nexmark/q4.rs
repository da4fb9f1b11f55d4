//! Average price for a category: the mean of its auctions' winning bids.

use std::sync::Arc;

use dbsp::utils::Tup2;
use serde_json::json;

use crate::row::row;
use crate::sink::Sink;
use crate::source::Lines;

row! {
    struct Auction {
        date_time: i64,
        expires: i64,
        category: i64,
    }
}

row! {
    /// The time is first because bids arrive in its order, which makes them quicker to sort.
    struct Bid {
        date_time: i64,
        price: i64,
    }
}

pub fn q4(lines: &Lines, sink: &Arc<Sink>) {
    let (auctions, bids) = lines.sides(|mut event, _, auctions, bids| {
        match &*event.text("kind")? {
            "auction" => auctions.push(
                event.int("id")?,
                Auction {
                    expires: event.millis("expires")?,
                    category: event.int("category")?,
                    date_time: event.millis("date_time")?,
                },
            ),
            "bid" => bids
                .push(event.int("auction")?, Bid { price: event.int("price")?, date_time: event.millis("date_time")? }),
            _ => {}
        }
        Ok(())
    });
    let means = auctions
        .join_index(&bids, |&id, auction, bid| {
            let is_open = (auction.date_time..=auction.expires).contains(&bid.date_time);
            is_open.then_some((Tup2(id, auction.category), bid.price))
        })
        // The join has put all of an auction's bids on one worker, so they need no second exchange.
        .mark_sharded()
        .chain_aggregate(|&price, _| price, |highest, &price, _| highest.max(price))
        .map_index(|(&Tup2(_, category), &winning)| (category, winning))
        .aggregate_linear_postprocess(|&winning| Tup2(winning, 1_i64), |Tup2(sum, count)| sum / count);
    sink.consume(&means, |category, mean| json!({ "category": category, "mean": mean }));
}
