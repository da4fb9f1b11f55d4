//! Rows as Redis hashes, or as the members of sorted sets. Every command sets or removes, so a replay changes nothing.

mod commands;
mod server;

use weir_exec::{Destination, Error, Opening, Result};
use weir_planner::{Column, Options, SinkInfo};

use crate::descriptor::{Checked, options_of, unchecked};
use crate::net::Link;
use crate::net::batches::{Batches, Rules};
use commands::{CommandEncoder, Layout};
use server::{Endpoint, Server};

const EXAMPLE: &str = r#"redis("redis://localhost:6379", prefix: "user:")"#;
const OPTIONS: &[&str] = &["prefix", "zset", "member", "score", "ca", "timeout"];
/// Other clients wait while a batch is applied.
const BATCH_ROWS: usize = 1000;

pub fn check_sink(options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
    options.expect(1, &[OPTIONS, Rules::OPTIONS].concat(), EXAMPLE)?;
    Endpoint::new(options)?;
    Layout::new(options, columns)?;
    Rules::new(options, BATCH_ROWS)?;
    Ok(SinkInfo { by_key: true })
}

pub fn sink(sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
    let options = options_of(sink)?;
    let key = sink.key.as_deref().ok_or_else(|| {
        Error::outside("`redis` names each row by its key, and this stream has none", "choose one with `key: […]`")
    })?;
    let layout = Layout::new(options, columns).map_err(unchecked)?;
    let encoder = CommandEncoder::new(layout, columns, key)?;
    let endpoint = Endpoint::new(options).map_err(unchecked)?;
    let link = Link::new("redis", &endpoint.address, opening.host);
    let mut server = Server::new(&endpoint).map_err(|why| link.error(why))?;
    link.connect(|| server.reach())?;
    let rules = Rules::new(options, BATCH_ROWS).map_err(unchecked)?;
    Ok(Destination::Published(Box::new(encoder), Box::new(Batches::new(Box::new(server), link, rules, &opening)?)))
}
