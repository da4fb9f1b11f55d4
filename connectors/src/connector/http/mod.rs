//! JSON over HTTP as a source and a sink.

mod link_header;
mod page;
mod pages;
mod paging;
mod sink;
mod source;

use weir_exec::{Destination, Opening, Result, Source};
use weir_planner::{Column, Emit, Field, Options, Settings, SinkInfo, SourceInfo};

use crate::descriptor::{Checked, options_of, period, required_schema, unchecked};
use crate::format::MessageDecoder;
use crate::net::batches::{Batches, Rules};
use crate::net::http::{Client, Endpoint};
use pages::Pages;
use paging::Paging;
use sink::{Body, JsonEncoder, Poster};
use source::HttpSource;

const SOURCE_URL: &str = "https://api.example.com/orders";
const SINK_URL: &str = "https://hooks.example.com/alerts";

pub fn check_source(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<SourceInfo> {
    let names = [Endpoint::OPTIONS, Paging::OPTIONS, &["every", "key"]].concat();
    options.expect(1, &names, &format!("http(\"{SOURCE_URL}\", every: 1m)"))?;
    Endpoint::new(&options.positional[0], options, SOURCE_URL)?;
    Paging::new(options)?;
    let fields = required_schema(options, declared)?;
    Ok(SourceInfo { fields, bounded: options.read("every", period)?.is_none(), tombstones: false })
}

pub fn check_sink(options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
    options.expect(1, &[Endpoint::OPTIONS, Rules::OPTIONS, &["body"]].concat(), &format!("http(\"{SINK_URL}\")"))?;
    Endpoint::new(&options.positional[0], options, SINK_URL)?;
    Body::new(options)?.rules(options)?;
    if columns.iter().any(|column| column.name == "_op") {
        return Err(options.span.error("`http` keeps the name `_op` for a table's changes", "rename it with `select`"));
    }
    Ok(SinkInfo { by_key: true })
}

pub fn source(source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
    let options = &source.options;
    let endpoint = Endpoint::new(&options.positional[0], options, SOURCE_URL).map_err(unchecked)?;
    let link = endpoint.link("http source", opening.host);
    let client = Client::new(Endpoint { follows_redirects: true, ..endpoint }).map_err(|why| link.error(why))?;
    let pages = Pages::new(client, link, Paging::new(options).map_err(unchecked)?);
    let decoder = MessageDecoder::new(options, &source.fields, &source.used).map_err(unchecked)?;
    let every = options.read("every", period).map_err(unchecked)?;
    Ok(Box::new(HttpSource::open(pages, decoder, every, &opening)?))
}

pub fn sink(sink: &weir_planner::Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
    let options = options_of(sink)?;
    let endpoint = Endpoint::new(&options.positional[0], options, SINK_URL).map_err(unchecked)?;
    let body = Body::new(options).map_err(unchecked)?;
    let link = endpoint.link("http sink", opening.host);
    let client = Client::new(endpoint).map_err(|why| link.error(why))?;
    let poster = Box::new(Poster::new(client, body));
    let publisher = Batches::new(poster, link, body.rules(options).map_err(unchecked)?, &opening)?;
    Ok(Destination::Published(Box::new(JsonEncoder::new(columns, sink.emit == Emit::Changes)), Box::new(publisher)))
}
