//! Bids with their auctions: each bid in category 10, with all that is known of its auction.

use std::sync::Arc;

use dbsp::utils::Tup2;
use serde_json::json;

use super::auction::Auction;
use super::{CATEGORY, timestamp};
use crate::row::row;
use crate::sink::Sink;
use crate::source::Lines;
use crate::text::Text;

row! {
    struct Bid {
        date_time: i64,
        price: i64,
        bidder: i64,
        channel: Text,
        url: Text,
        extra: Text,
    }
}

pub fn q20(lines: &Lines, sink: &Arc<Sink>) {
    let (auctions, bids) = lines.sides(|mut event, _, auctions, bids| {
        match &*event.text("kind")? {
            "auction" if event.int("category")? == CATEGORY => {
                auctions.push(event.int("id")?, Auction::decode(&mut event)?);
            }
            "bid" => bids.push(
                event.int("auction")?,
                Bid {
                    bidder: event.int("bidder")?,
                    price: event.int("price")?,
                    channel: event.text("channel")?.into(),
                    url: event.text("url")?.into(),
                    date_time: event.millis("date_time")?,
                    extra: event.text("extra")?.into(),
                },
            ),
            _ => {}
        }
        Ok(())
    });
    let joined = auctions.join_index(&bids, |&id, auction, bid| Some((id, Tup2(bid.clone(), auction.clone()))));
    sink.consume(&joined, |id, Tup2(bid, auction)| {
        json!({
            "auction": id,
            "bidder": bid.bidder,
            "price": bid.price,
            "channel": bid.channel.as_str(),
            "url": bid.url.as_str(),
            "bid_time": timestamp(bid.date_time),
            "bid_extra": bid.extra.as_str(),
            "item_name": auction.item_name.as_str(),
            "description": auction.description.as_str(),
            "initial_bid": auction.initial_bid,
            "reserve": auction.reserve,
            "auction_time": timestamp(auction.date_time),
            "expires": timestamp(auction.expires),
            "seller": auction.seller,
            "category": auction.category,
            "auction_extra": auction.extra.as_str(),
        })
    });
}
