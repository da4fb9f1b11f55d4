//! JSON over HTTP as a source, a sink, and the service of a `lookup`.
//!
//! The source reads the pages of an API, once or at intervals. One reading of all the pages, from the first to the
//! last, is called a poll. The sink posts rows in batches.

mod link_header;
mod page;
mod page_fetcher;
mod paging;
mod sample;
mod service;
mod sink;
mod source;
mod url_template;

use std::time::Duration;

use weir_exec::{Destination, Opening, Result, Source};
use weir_planner::{Column, DataLocation, Field, OptionSpec, Options, Settings, Sink, SinkInfo, SourceInfo};

use crate::descriptor::{
    Checked, Connector, Dataset, KEY, RedactedOptions, Sampler, ServiceDescriptor, SinkConnector, SinkDescriptor,
    SourceConnector, SourceDescriptor, TABLE_OPTIONS, host_and_path, positive_duration, required_schema,
};
use crate::format::MessageDecoder;
use crate::net::batches::{BatchOptions, BatchPublisher};
use crate::net::http::{HttpClient, HttpEndpoint};
use page_fetcher::PageFetcher;
use paging::PagingOptions;
use service::HttpServiceOptions;
use sink::{BodyFormat, HttpTarget, JsonEncoder};
use source::HttpSource;

/// This URL and the next are examples, for hints.
const SOURCE_URL: &str = "https://api.example.com/orders";
const SINK_URL: &str = "https://hooks.example.com/alerts";

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "http",
    title: "HTTP",
    location: DataLocation::Server,
    dataset,
    source: Some(SourceDescriptor::new::<HttpSourceOptions>(r#"http("https://api.example.com/orders", every: 1m)"#)),
    sink: Some(SinkDescriptor::new::<HttpSinkOptions>(r#"http("https://hooks.example.com/alerts")"#)),
    service: Some(ServiceDescriptor::new::<HttpServiceOptions>()),
}];

/// Names the server for lineage. The path is left out, since APIs and webhooks keep tokens there.
fn dataset(options: &RedactedOptions) -> Dataset {
    let url = options.target();
    let scheme = if url.starts_with("http://") { "http" } else { "https" };
    let (host, _) = host_and_path(&url);
    Dataset { namespace: format!("{scheme}://{host}"), name: "/".into() }
}

/// The checked options of an `http` source.
struct HttpSourceOptions {
    endpoint: HttpEndpoint,
    paging: PagingOptions,
    fields: Vec<Field>,
    /// How often the API is polled. It is None if the API is read only once.
    every: Option<Duration>,
}

impl SourceConnector for HttpSourceOptions {
    const OPTIONS: &[&[OptionSpec]] =
        &[HttpEndpoint::OPTIONS, PagingOptions::OPTIONS, &[OptionSpec::harmless("every"), KEY]];

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        Ok(HttpSourceOptions {
            endpoint: HttpEndpoint::new(&options.positional[0], options, SOURCE_URL)?,
            paging: PagingOptions::new(options)?,
            fields: required_schema(options, declared)?,
            every: options.read("every", positive_duration)?,
        })
    }

    fn sampler(_options: &Options) -> Option<Sampler> {
        Some(sample::sample)
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: self.every.is_none(), tombstones: false })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        let retrier = self.endpoint.retrier("http source", opening.host);
        let client = HttpClient::new(HttpEndpoint { follows_redirects: true, ..self.endpoint })
            .map_err(|why| retrier.error(why))?;
        let pages = PageFetcher::new(client, retrier, self.paging);
        let decoder = MessageDecoder::json(&source.fields, &source.used);
        Ok(Box::new(HttpSource::open(pages, decoder, self.every, &opening)?))
    }
}

/// The checked options of an `http` sink.
struct HttpSinkOptions {
    endpoint: HttpEndpoint,
    body: BodyFormat,
    batch_options: BatchOptions,
}

impl SinkConnector for HttpSinkOptions {
    const OPTIONS: &[&[OptionSpec]] =
        &[HttpEndpoint::OPTIONS, BatchOptions::OPTIONS, TABLE_OPTIONS, &[OptionSpec::encoding("body")]];

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let endpoint = HttpEndpoint::new(&options.positional[0], options, SINK_URL)?;
        let body = BodyFormat::new(options)?;
        let batch_options = body.batch_options(options)?;
        if columns.iter().any(|column| column.name == "_op") {
            let message = "`http` keeps the name `_op` for a table's changes";
            return Err(options.span.error(message, "rename it with `select`"));
        }
        Ok(HttpSinkOptions { endpoint, body, batch_options })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let retrier = self.endpoint.retrier("http sink", opening.host);
        let client = HttpClient::new(self.endpoint).map_err(|why| retrier.error(why))?;
        let publisher =
            BatchPublisher::new(Box::new(HttpTarget::new(client, self.body)), retrier, self.batch_options, &opening)?;
        let encoder = JsonEncoder::new(columns, sink.emit);
        Ok(Destination::Published(Box::new(encoder), Box::new(publisher)))
    }
}
