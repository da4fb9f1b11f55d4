//! The InfluxDB sink, which writes rows as points to version 1 or 2.
//!
//! InfluxDB identifies a point by its measurement, its tags and its time, so sending a point again changes nothing.

mod lines;
mod point;

use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use url::Url;
use weir_exec::{Destination, Opening, Result};
use weir_planner::{Column, DataLocation, OptionSpec, Options, Sink, SinkInfo, Value};

use crate::descriptor::{
    Checked, Connector, Dataset, RedactedOptions, SinkConnector, SinkDescriptor, TABLE_OPTIONS, into_runtime_error,
};
use crate::net::batches::{BatchOptions, BatchOutcome, BatchPublisher, BatchTarget, RequestBatch};
use crate::net::http::{HttpClient, HttpEndpoint, header_value};
use crate::net::{Attempt, Failure};
use lines::{InvalidPoint, LineEncoder};
use point::PointOptions;

const EXAMPLE_URL: &str = "http://localhost:8086?db=metrics";
const EXAMPLE: &str = r#"influx("http://localhost:8086?db=metrics", measurement: "sales")"#;
/// The default of `batch:`, which is the size that InfluxDB's manual advises.
const DEFAULT_BATCH_ROWS: usize = 5000;

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: "influx",
    title: "InfluxDB",
    location: DataLocation::Server,
    dataset,
    source: None,
    sink: Some(SinkDescriptor::new::<InfluxOptions>(EXAMPLE)),
    service: None,
}];

/// Names the measurement for lineage, after its database or bucket if an option gives that.
fn dataset(options: &RedactedOptions) -> Dataset {
    Dataset::on_server(options, None, &options.values_of(&["database", "bucket", "measurement"]))
}

/// The parsed options of an `influx` sink.
struct InfluxOptions {
    route: WriteRoute,
    /// How large a batch is, and what happens to a row that is refused.
    batch_options: BatchOptions,
    point: PointOptions,
}

impl SinkConnector for InfluxOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        &[
            OptionSpec::target("measurement"),
            OptionSpec::encoding("time"),
            OptionSpec::encoding("tags"),
            OptionSpec::target("database"),
            OptionSpec::target("retention"),
            OptionSpec::target("bucket"),
            OptionSpec::target("org"),
            OptionSpec::secret("token"),
        ],
        HttpEndpoint::OPTIONS,
        BatchOptions::OPTIONS,
        TABLE_OPTIONS,
    ];

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let route = WriteRoute::new(options)?;
        let batch_options = BatchOptions::new(options, DEFAULT_BATCH_ROWS)?;
        let point = PointOptions::parse(options, columns)?;
        // The key is not known yet. Columns that cannot form a point even without the key's tags are refused now,
        // before the run.
        point.schema(columns, &[])?;
        Ok(InfluxOptions { route, batch_options, point })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let schema = self.point.schema(columns, sink.key.as_deref().unwrap_or_default()).map_err(into_runtime_error)?;
        let WriteRoute { endpoint, path, query } = self.route;
        let retrier = endpoint.retrier(&format!("influx measurement `{}`", schema.measurement), opening.host);
        let client = HttpClient::new(endpoint).map_err(|why| retrier.error(why))?;
        let query: Vec<(&str, &str)> = query.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let writer = PointWriter { url: client.url(path, &query), client };

        // A write of no points is enough to have the login and the database checked. Some versions then refuse it for
        // being empty, which does not matter.
        retrier.connect(|| match writer.post(Vec::new())? {
            BatchOutcome::Faulted(why) => Err(Failure::transient(why)),
            BatchOutcome::Written | BatchOutcome::Refused(_) => Ok(()),
        })?;

        let encoder = LineEncoder::new(&schema, columns, retrier.clone());
        let publisher = BatchPublisher::new(Box::new(writer), retrier, self.batch_options, &opening)?;
        Ok(Destination::Published(Box::new(encoder), Box::new(publisher)))
    }
}

/// Where points are posted. A bucket means version 2, and a database version 1.
struct WriteRoute {
    endpoint: HttpEndpoint,
    /// The segments of the write API's path.
    path: &'static [&'static str],
    /// The query parameters that are added to those of the URL.
    query: Vec<(&'static str, String)>,
}

impl WriteRoute {
    fn new(options: &Options) -> Checked<WriteRoute> {
        let mut endpoint = HttpEndpoint::new(&options.positional[0], options, EXAMPLE_URL)?;
        if let Some(token) = options.get("token") {
            endpoint.headers.insert(AUTHORIZATION, header_value(&format!("Token {}", token.text()?), token)?);
        }

        let mut query: Vec<(&'static str, String)> = Vec::new();
        for (option, name) in [("database", "db"), ("retention", "rp"), ("bucket", "bucket"), ("org", "org")] {
            if let Some(value) = options.read(option, Value::text)? {
                query.push((name, value.to_string()));
            }
        }

        let has_parameter = |name: &str| {
            query.iter().any(|(known, _)| *known == name)
                || endpoint.address.url.query_pairs().any(|(known, _)| known == name)
        };
        let (path, precision): (&'static [&'static str], &str) = match (
            has_parameter("db"),
            has_parameter("rp"),
            has_parameter("bucket"),
            has_parameter("org") || has_parameter("orgID"),
        ) {
            (true, _, false, false) => (&["write"], "u"),
            (false, false, true, true) => (&["api", "v2", "write"], "us"),
            _ => {
                let hint = "give `database:` for InfluxDB 1, or `bucket:`, `org:` and `token:` for InfluxDB 2";
                return Err(options.span.error("`influx` needs either a database, or a bucket and its org", hint));
            }
        };
        query.push(("precision", precision.to_string()));
        Ok(WriteRoute { endpoint, path, query })
    }
}

/// Posts batches of lines to the write API.
struct PointWriter {
    client: HttpClient,
    url: Url,
}

impl PointWriter {
    /// Posts `lines`, and judges the reply by its HTTP status.
    fn post(&self, lines: Vec<u8>) -> Attempt<BatchOutcome> {
        let request = self.client.request(Method::POST, self.url.clone());
        let reply = self.client.send(request.header(CONTENT_TYPE, "text/plain; charset=utf-8").body(lines))?;
        let why = || self.client.describe(&reply);
        match reply.status.as_u16() {
            200..=299 => Ok(BatchOutcome::Written),
            413 | 500 if reply.asked_wait().is_some() => Err(self.client.failure(&reply)),
            400 | 413 | 422 => Ok(BatchOutcome::Refused(why())),
            404 => Err(Failure::permanent(why(), "check the URL, and create the database or the bucket first")),
            500 if why().contains("retention policy not found") => Err(Failure::permanent(why(), "check `retention:`")),
            500 => Ok(BatchOutcome::Faulted(why())),
            _ => Err(self.client.failure(&reply)),
        }
    }
}

impl BatchTarget for PointWriter {
    fn send(&mut self, batch: &RequestBatch) -> Attempt<BatchOutcome> {
        match batch.rows.iter().find_map(|row| InvalidPoint::read(row)) {
            Some(InvalidPoint { why, .. }) => Ok(BatchOutcome::Refused(why.to_string())),
            None => self.post(batch.rows.join(&b'\n')),
        }
    }

    fn show(&self, row: &[u8]) -> String {
        match InvalidPoint::read(row) {
            Some(invalid) => invalid.row_json.to_string(),
            None => String::from_utf8_lossy(row).into_owned(),
        }
    }
}
