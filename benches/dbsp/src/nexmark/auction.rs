//! An auction with all of its columns, as q9 and q20 give it.

use std::sync::Arc;

use anyhow::Result;

use crate::json::Object;
use crate::row::row;
use crate::text::Text;

row! {
    pub struct Auction {
        pub date_time: i64,
        pub expires: i64,
        pub initial_bid: i64,
        pub reserve: i64,
        pub seller: i64,
        pub category: i64,
        pub item_name: Text,
        pub description: Text,
        pub extra: Text,
    }
}

impl Auction {
    /// The auction is shared, so that joining it to a bid copies only a pointer.
    pub fn decode(event: &mut Object) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            item_name: event.text("item_name")?.into(),
            description: event.text("description")?.into(),
            initial_bid: event.int("initial_bid")?,
            reserve: event.int("reserve")?,
            expires: event.millis("expires")?,
            seller: event.int("seller")?,
            category: event.int("category")?,
            date_time: event.millis("date_time")?,
            extra: event.text("extra")?.into(),
        }))
    }
}
