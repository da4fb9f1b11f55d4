//! Nexmark's joins, over one file of people, auctions and bids.
//!
//! Every join keeps both of its sides. Events are filtered and cut down to the columns that a query needs while they
//! are decoded. Events are never retracted, so a maximum can be a `chain_aggregate`, which keeps only the best so far.

mod auction;
mod q20;
mod q3;
mod q4;
mod q9;

pub use q3::q3;
pub use q4::q4;
pub use q9::q9;
pub use q20::q20;

/// The category that q3 and q20 ask about.
const CATEGORY: i64 = 10;

fn timestamp(millis: i64) -> Option<String> {
    chrono::DateTime::from_timestamp_millis(millis).map(|time| time.naive_utc().to_string())
}
