//! Reads a table once, or again and again for the rows whose cursor column has moved on.
//!
//! A thread of its own talks to the server, so that a slow query or an outage never holds up the engine.

mod floats;
mod page;
mod progress;
mod query;
mod reader;
mod times;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use serde_json::Value as Json;
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Result, Source, spawn};
use weir_planner::{Field, OptionSpec, Options, Settings, SourceInfo};

use super::endpoint::{Endpoint, Line};
use crate::descriptor::{Checked, KEY, SourceConnector, period, required_schema, saved_position};
use crate::format::MessageDecoder;
use page::Page;
use progress::{Order, Position, Progress, is_infinite};
use query::Query;
use reader::{Message, Reader, Standing};

const EVERY: Duration = Duration::from_secs(1);

struct Schedule {
    cursor: Option<String>,
    /// None if the source ends after one pass.
    every: Option<Duration>,
}

impl Schedule {
    fn new(options: &Options) -> Checked<Schedule> {
        let cursor = options.read("cursor", |cursor| cursor.word().map(str::to_string))?;
        if let Some(value) = options.get("every").or(options.get("stop")).filter(|_| cursor.is_none()) {
            let hint = "name a column that rises with each new or changed row, as in `cursor: updated_at`";
            return Err(value.span.error("without `cursor:`, the table is read only once", hint));
        }
        let every = options.read("every", period)?.unwrap_or(EVERY);
        let stops = options.read("stop", |stop| stop.one_of("`stop`", &[("latest", ())]))?.is_some();
        Ok(Schedule { every: (cursor.is_some() && !stops).then_some(every), cursor })
    }
}

pub struct SqlSourceOptions {
    endpoint: Endpoint,
    schedule: Schedule,
    fields: Vec<Field>,
}

impl SourceConnector for SqlSourceOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        Endpoint::OPTIONS,
        &[OptionSpec::target("cursor"), OptionSpec::harmless("every"), OptionSpec::harmless("stop"), KEY],
    ];

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        Ok(SqlSourceOptions {
            endpoint: Endpoint::new(options)?,
            schedule: Schedule::new(options)?,
            fields: required_schema(options, declared)?,
        })
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: self.schedule.every.is_none(), tombstones: false })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        open_table(self.endpoint, self.schedule, source, opening)
    }
}

/// Connects, checks the table against the source's columns, and starts the thread that reads it.
fn open_table(
    endpoint: Endpoint,
    schedule: Schedule,
    source: &weir_planner::Source,
    opening: Opening,
) -> Result<Box<dyn Source>> {
    let Schedule { cursor, every } = schedule;
    let decoder = MessageDecoder::json(&source.fields, &source.used);
    let (link, mut line) = (endpoint.link(&opening), Line::new(&endpoint));
    let query =
        link.connect(|| line.with(|connection| Query::new(connection, &endpoint, source, cursor.as_deref(), &link)))?;
    let position = Position::resume(saved_position(&opening)?, query.way()).map_err(|failure| link.error(failure))?;
    if query.order == Order::Cursor && position.last.iter().any(|value| is_infinite(value.as_bytes())) {
        link.warn(
            "an earlier run moved the cursor to an infinite value, so no other row is read; use a new --state to read \
             the table from its start",
        );
    }
    let (sender, messages) = bounded(1);
    let reader = Reader {
        progress: Progress::new(query.order, position.clone()),
        query,
        page: Page::default(),
        page_rows: opening.settings.batch_rows,
        page_bytes: (opening.memory / 256).clamp(64 << 10, 4 << 20),
        sender,
    };
    // It is never joined: it may be waiting for a server that never answers.
    spawn("weir-sql", move || reader.run(&link, line, every))?;
    let name = endpoint.table.to_string().into();
    Ok(Box::new(TableSource { name, decoder, messages, position, standing: Standing::Behind }))
}

struct TableSource {
    name: Arc<str>,
    decoder: MessageDecoder,
    messages: Receiver<Result<Message>>,
    position: Position,
    standing: Standing,
}

impl Source for TableSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let started = Instant::now();
        let received = self.messages.recv_timeout(limits.latency);
        let mut delivery = Delivery { waited: started.elapsed(), ..Delivery::default() };
        match received {
            Ok(message) => {
                let Message { page, step, standing } = message?;
                delivery.slices.extend(page.decode(&self.decoder, &self.name));
                self.position.take(step);
                self.standing = standing;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Internal("a table's reader has gone".into())),
        }
        delivery.ended = self.standing == Standing::Ended;
        if !delivery.ended {
            let caught_up = self.standing == Standing::CaughtUp;
            delivery.partitions.push(Partition { id: 0, name: Arc::clone(&self.name), caught_up });
        }
        Ok(delivery)
    }

    fn position(&self) -> Json {
        serde_json::to_value(&self.position).unwrap_or_default()
    }
}
