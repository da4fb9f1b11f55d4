//! The MySQL and PostgreSQL source. It reads a table once, or polls it for rows whose cursor column has advanced.
//!
//! A reader thread talks to the server, so that a slow query or an outage never holds up the engine. It sends each page
//! of rows together with the position after them, so a checkpoint's position covers exactly the rows delivered.

mod edits;
pub(super) mod floats;
pub(super) mod page;
pub(super) mod postgres_text;
mod progress;
pub(super) mod query;
mod reader;
mod sample;

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, bounded};
use serde_json::Value as Json;
use weir_exec::{Delivery, Error, Limits, Opening, Partition, Past, Result, Source, spawn};
use weir_planner::{Field, OptionSpec, Options, Settings, SourceInfo};

use super::connection::Connection;
use super::endpoint::{LazyConnection, SqlEndpoint};
use crate::descriptor::{
    Checked, KEY, Sampler, SourceConnector, positive_duration, read_position, required_schema, saved_position,
};
use crate::format::MessageDecoder;
use page::RowPage;
use progress::{ResumeStrategy, ScanPosition, ScanProgress, is_infinite};
use query::ScanQuery;
use reader::{ReaderMessage, ReaderStatus, TableReader};

const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The options that say whether the table is polled, and how often.
struct PollSchedule {
    /// The name of a column that rises with each new or changed row.
    cursor: Option<String>,
    /// The pause between polls. It is `None` if the source ends after one pass.
    every: Option<Duration>,
}

impl PollSchedule {
    fn new(options: &Options) -> Checked<PollSchedule> {
        let cursor = options.read("cursor", |cursor| cursor.word().map(str::to_string))?;
        if let Some(value) = options.get("every").or(options.get("stop")).filter(|_| cursor.is_none()) {
            let hint = "name a column that rises with each new or changed row, as in `cursor: updated_at`";
            return Err(value.span.error("without `cursor:`, the table is read only once", hint));
        }
        let every = options.read("every", positive_duration)?.unwrap_or(DEFAULT_POLL_INTERVAL);
        let stops = options.read("stop", |stop| stop.one_of("`stop`", &[("latest", ())]))?.is_some();
        Ok(PollSchedule { every: (cursor.is_some() && !stops).then_some(every), cursor })
    }
}

/// The parsed options of a `mysql` or `postgres` source.
pub(crate) struct SqlSourceOptions {
    endpoint: SqlEndpoint,
    schedule: PollSchedule,
    /// The columns that the flow declares.
    fields: Vec<Field>,
}

impl SourceConnector for SqlSourceOptions {
    const OPTIONS: &[&[OptionSpec]] = &[
        SqlEndpoint::OPTIONS,
        &[OptionSpec::target("cursor"), OptionSpec::harmless("every"), OptionSpec::harmless("stop"), KEY],
    ];

    fn parse(options: &Options, declared: Option<Vec<Field>>, _settings: &Settings) -> Checked<Self> {
        Ok(SqlSourceOptions {
            endpoint: SqlEndpoint::new(options)?,
            schedule: PollSchedule::new(options)?,
            fields: required_schema(options, declared)?,
        })
    }

    fn sampler(_options: &Options) -> Option<Sampler> {
        Some(sample::sample)
    }

    fn info(self, _settings: &Settings) -> Checked<SourceInfo> {
        Ok(SourceInfo { fields: self.fields, bounded: self.schedule.every.is_none(), tombstones: false })
    }

    fn open(self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        Ok(Box::new(open_table(self.endpoint, self.schedule, source, opening, None)?))
    }

    fn past(self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        let until: ScanPosition = read_position(until)?;
        if until.rows == 0 {
            return Ok(Past { source: None, gap: None });
        }
        let (host, is_run) = (Arc::clone(opening.host), opening.identity.is_some());
        let mut past =
            open_table(self.endpoint, PollSchedule { every: None, ..self.schedule }, source, opening, Some(until))?;
        // A source with a key gives each row's latest version, so it has no need of the earlier ones.
        let mut gap = past.gap.take();
        if source.options.get("key").is_some() && gap.take().is_some() && is_run {
            host.warn(&format!(
                "{}: a row that has changed since the checkpoint is missing until the flow is live again",
                past.name
            ));
        }
        Ok(Past { source: Some(Box::new(past)), gap })
    }

    /// A copy of the table has the same cursors and keys, whichever server has it.
    fn moved_position(self, _source: &weir_planner::Source, opening: Opening) -> Result<Option<Json>> {
        Ok(opening.position)
    }
}

/// Connects, checks the table against the source's columns, and starts the thread that reads it. A replay
/// gives the position `until` which it reads.
fn open_table(
    endpoint: SqlEndpoint,
    schedule: PollSchedule,
    source: &weir_planner::Source,
    opening: Opening,
    mut until: Option<ScanPosition>,
) -> Result<TableSource> {
    let PollSchedule { cursor, every } = schedule;
    let decoder = MessageDecoder::json(&source.fields, &source.used);
    let retrier = endpoint.retrier(&opening);
    let mut lazy_connection = LazyConnection::new(&endpoint);
    let query_for = |connection: &mut dyn Connection, source: &weir_planner::Source| {
        ScanQuery::new(connection, &endpoint, source, cursor.as_deref(), &retrier)
    };
    let query = retrier.connect(|| lazy_connection.with(|connection| query_for(connection, source)))?;

    let mut position = ScanPosition::resume(saved_position(&opening)?, query.strategy_description())
        .map_err(|failure| retrier.error(failure))?;
    let gap = retrier.connect(|| {
        lazy_connection.with(|connection| {
            for position in until.iter_mut().chain([&mut position]) {
                edits::rehash_for_other_columns(connection, position, source, &retrier, query_for)?;
            }
            until.as_ref().map_or(Ok(None), |until| edits::gap_in_past(connection, &query, until))
        })
    })?;
    if query.strategy == ResumeStrategy::Cursor && position.last.iter().any(|value| is_infinite(value.as_bytes())) {
        retrier.warn(
            "an earlier run moved the cursor to an infinite value, so no other row is read; use a new --state to read \
             the table from its start",
        );
    }

    let (sender, messages) = bounded(1);
    let may_grow = query.strategy == ResumeStrategy::Cursor;
    let mut progress = ScanProgress::new(query.strategy, position.clone());
    progress.until = until;
    let reader = TableReader {
        progress,
        query: Arc::new(query),
        page: RowPage::default(),
        max_page_rows: opening.settings.batch_rows,
        max_page_bytes: (opening.memory / 256).clamp(64 << 10, 4 << 20),
        sender,
    };
    // The thread is never joined, since it may be waiting for a server that never answers.
    spawn("weir-sql", move || reader.run(&retrier, lazy_connection, every))?;

    let name = endpoint.table.to_string().into();
    Ok(TableSource { name, decoder, messages, position, status: ReaderStatus::Behind, may_grow, gap })
}

/// The engine's side of the source, which decodes the pages that the reader thread sends.
struct TableSource {
    /// The table's name, which also names the source's only partition.
    name: Arc<str>,
    decoder: MessageDecoder,
    messages: Receiver<Result<ReaderMessage>>,
    /// The position after the last page that was delivered.
    position: ScanPosition,
    status: ReaderStatus,
    /// Whether a later run reads the rows that the table has gained by then.
    may_grow: bool,
    /// In a replay, what the table no longer has of the past.
    gap: Option<String>,
}

impl Source for TableSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let started = Instant::now();
        let received = self.messages.recv_timeout(limits.latency);
        let mut delivery = Delivery { waited: started.elapsed(), ..Delivery::default() };
        match received {
            Ok(message) => {
                let ReaderMessage { page, update, status } = message?;
                delivery.slices.extend(page.decode(&self.decoder, &self.name));
                self.position.apply(update);
                self.status = status;
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Internal("a table's reader has gone".into())),
        }
        delivery.ended = self.status == ReaderStatus::Ended;
        if !delivery.ended {
            let caught_up = self.status == ReaderStatus::CaughtUp;
            delivery.partitions.push(Partition { id: 0, name: Arc::clone(&self.name), caught_up });
        }
        Ok(delivery)
    }

    fn position(&self) -> Json {
        serde_json::to_value(&self.position).unwrap_or_default()
    }

    fn may_grow(&self) -> bool {
        self.may_grow
    }
}
