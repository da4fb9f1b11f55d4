//! Rows as points of InfluxDB 1 or 2. A point is known by its tags and its time, so sending it again changes nothing.

mod lines;
mod shape;

use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE};
use url::Url;
use weir_exec::{Destination, Opening, Result};
use weir_planner::{Column, DataLocation, OptionSpec, Options, Sink, SinkInfo, Value};

use crate::descriptor::{
    Checked, Connector, Dataset, ShownOptions, SinkConnector, SinkDescriptor, TABLE_OPTIONS, unchecked,
};
use crate::net::batches::{Batch, Batches, Rules, Target, Verdict};
use crate::net::http::{Client, Endpoint, header_value};
use crate::net::{Attempt, Failure};
use lines::{LineEncoder, unfit};
use shape::PointOptions;

const URL: &str = "http://localhost:8086?db=metrics";
const EXAMPLE: &str = r#"influx("http://localhost:8086?db=metrics", measurement: "sales")"#;
/// What InfluxDB's manual advises.
const BATCH_ROWS: usize = 5000;

pub const CONNECTORS: &[Connector] = &[Connector {
    name: "influx",
    title: "InfluxDB",
    location: DataLocation::Server,
    dataset,
    source: None,
    sink: Some(SinkDescriptor::new::<InfluxOptions>(EXAMPLE)),
}];

fn dataset(shown: &ShownOptions) -> Dataset {
    Dataset::on_server(shown, None, &shown.given(&["database", "bucket", "measurement"]))
}

struct InfluxOptions {
    route: Route,
    rules: Rules,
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
        Endpoint::OPTIONS,
        Rules::OPTIONS,
        TABLE_OPTIONS,
    ];

    fn parse(options: &Options, columns: &[Column]) -> Checked<Self> {
        let route = Route::new(options)?;
        let rules = Rules::new(options, BATCH_ROWS)?;
        let point = PointOptions::parse(options, columns)?;
        // Columns that make no point even without the key's tags are refused before the run.
        point.shape(columns, &[])?;
        Ok(InfluxOptions { route, rules, point })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let shape = self.point.shape(columns, sink.key.as_deref().unwrap_or_default()).map_err(unchecked)?;
        let Route { endpoint, path, query } = self.route;
        let link = endpoint.link(&format!("influx measurement `{}`", shape.measurement), opening.host);
        let client = Client::new(endpoint).map_err(|why| link.error(why))?;
        let query: Vec<(&str, &str)> = query.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let writer = Writer { url: client.url(path, &query), client };
        // No points are enough to have the login and the database checked. Some versions then refuse them as too few.
        link.connect(|| match writer.post(Vec::new())? {
            Verdict::Faulted(why) => Err(Failure::passing(why)),
            Verdict::Taken | Verdict::Refused(_) => Ok(()),
        })?;
        let encoder = LineEncoder::new(&shape, columns, link.clone());
        Ok(Destination::Published(
            Box::new(encoder),
            Box::new(Batches::new(Box::new(writer), link, self.rules, &opening)?),
        ))
    }
}

/// Where points are posted. A bucket means version 2, and a database version 1.
struct Route {
    endpoint: Endpoint,
    path: &'static [&'static str],
    /// Beside what the URL's own query says.
    query: Vec<(&'static str, String)>,
}

impl Route {
    fn new(options: &Options) -> Checked<Route> {
        let mut endpoint = Endpoint::new(&options.positional[0], options, URL)?;
        if let Some(token) = options.get("token") {
            endpoint.headers.insert(AUTHORIZATION, header_value(&format!("Token {}", token.text()?), token)?);
        }
        let mut query: Vec<(&'static str, String)> = Vec::new();
        for (option, name) in [("database", "db"), ("retention", "rp"), ("bucket", "bucket"), ("org", "org")] {
            query.extend(options.read(option, Value::text)?.map(|value| (name, value.to_string())));
        }
        let has = |name: &str| {
            query.iter().any(|(known, _)| *known == name)
                || endpoint.address.url.query_pairs().any(|(known, _)| known == name)
        };
        let (path, microseconds): (&'static [&'static str], &str) =
            match (has("db"), has("rp"), has("bucket"), has("org") || has("orgID")) {
                (true, _, false, false) => (&["write"], "u"),
                (false, false, true, true) => (&["api", "v2", "write"], "us"),
                _ => {
                    let hint = "give `database:` for InfluxDB 1, or `bucket:`, `org:` and `token:` for InfluxDB 2";
                    return Err(options.span.error("`influx` needs either a database, or a bucket and its org", hint));
                }
            };
        query.push(("precision", microseconds.to_string()));
        Ok(Route { endpoint, path, query })
    }
}

struct Writer {
    client: Client,
    url: Url,
}

impl Writer {
    fn post(&self, lines: Vec<u8>) -> Attempt<Verdict> {
        let request = self.client.request(Method::POST, self.url.clone());
        let reply = self.client.send(request.header(CONTENT_TYPE, "text/plain; charset=utf-8").body(lines))?;
        let why = || self.client.describe(&reply);
        match reply.status.as_u16() {
            200..=299 => Ok(Verdict::Taken),
            413 | 500 if reply.asked_wait().is_some() => Err(self.client.failure(&reply)),
            400 | 413 | 422 => Ok(Verdict::Refused(why())),
            404 => Err(Failure::lasting(why(), "check the URL, and create the database or the bucket first")),
            500 if why().contains("retention policy not found") => Err(Failure::lasting(why(), "check `retention:`")),
            500 => Ok(Verdict::Faulted(why())),
            _ => Err(self.client.failure(&reply)),
        }
    }
}

impl Target for Writer {
    fn send(&mut self, batch: &Batch) -> Attempt<Verdict> {
        match batch.rows.iter().find_map(|row| unfit(row)) {
            Some((why, _)) => Ok(Verdict::Refused(why.to_string())),
            None => self.post(batch.rows.join(&b'\n')),
        }
    }

    fn show(&self, row: &[u8]) -> String {
        unfit(row).map_or_else(|| String::from_utf8_lossy(row).into_owned(), |(_, json)| json.to_string())
    }
}
