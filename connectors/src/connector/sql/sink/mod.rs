//! Writes a stream to a table: upserts and deletes if it has a key, and plain inserts if not.
//!
//! With `--state`, a checkpoint's output is one transaction that also records the checkpoint's number. So every
//! doubt, after a crash or a broken connection, is settled by beginning again and looking at that number.

mod changes;
mod create;
mod encode;
mod fit;
mod ledger;
mod refusals;
mod statements;
mod target;
mod writer;

use std::path::Path;

use serde_json::Value as Json;
use weir_exec::{Destination, Opening, Publisher, Result};
use weir_planner::{Column, Emit, OptionSpec, Options, Sink, SinkInfo};

use super::connection::{Connection, Fault};
use super::dialect::Dialect;
use super::endpoint::{Endpoint, Line};
use crate::descriptor::{Checked, SinkConnector, TABLE_OPTIONS, saved_position};
use crate::net::{Attempt, Link, Records, skips_refused};
use create::Layout;
use encode::ChangeEncoder;
use ledger::{Ledger, Stamp};
use refusals::Refusals;
use target::Target;
use writer::Writer;

pub struct SqlSinkOptions {
    endpoint: Endpoint,
    skips_refused: bool,
    /// Whether the flow gives `key:`, and does not leave it to the stream.
    has_key_option: bool,
}

impl SinkConnector for SqlSinkOptions {
    const OPTIONS: &[&[OptionSpec]] = &[Endpoint::OPTIONS, TABLE_OPTIONS, &[OptionSpec::harmless("refused")]];

    fn parse(options: &Options, _columns: &[Column]) -> Checked<Self> {
        Ok(SqlSinkOptions {
            endpoint: Endpoint::new(options)?,
            skips_refused: skips_refused(options)?,
            has_key_option: options.get("key").is_some(),
        })
    }

    fn info(&self) -> SinkInfo {
        SinkInfo { by_key: true }
    }

    fn open(self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        open_table(self, sink, columns, opening)
    }
}

/// Connects, creates the table if it is missing, and checks that the stream's columns fit it.
fn open_table(options: SqlSinkOptions, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
    let endpoint = options.endpoint;
    let (dialect, link, mut line) = (endpoint.dialect, endpoint.link(&opening), Line::new(&endpoint));
    let (layout, published) = (Layout::new(columns, sink.key.as_deref()), saved_position::<u64>(&opening)?);
    let identity = opening.identity.as_deref();
    let ledger = identity.map(|identity| Ledger::new(&endpoint, identity, published.unwrap_or(0)));
    let (description, shape) = link.connect(|| {
        line.with(|connection| {
            let table = create::if_missing(connection, dialect, &endpoint.table, &layout)?;
            let shape = fit::check(&table, &layout, dialect, &link)?;
            fit::check_engine(connection, dialect, &endpoint.table)?;
            ledger.iter().try_for_each(|ledger| ledger.prepare(connection))?;
            Ok((table, shape))
        })
    })?;
    let has_key = !layout.key.is_empty();
    let encoder = ChangeEncoder::new(dialect, shape.clone(), layout.key).for_table(&description);
    // The rows of a log with `key:` replace each other anyway, and the column's type says which ones do. In MySQL, nearly
    // every existing key merges spellings, so that brings only a warning.
    let replaces_rows = sink.emit == Emit::Log && options.has_key_option;
    let target = Target {
        dialect,
        table: endpoint.table.quoted(dialect),
        description,
        shape,
        skips_refused: options.skips_refused,
        keeps_spellings_apart: dialect == Dialect::Postgres && !replaces_rows,
        room: (opening.memory / 64).clamp(1 << 20, 16 << 20),
    };
    let publisher = TablePublisher { link, line, target, ledger, has_key };
    Ok(Destination::Published(Box::new(encoder), Box::new(publisher)))
}

struct TablePublisher {
    link: Link,
    line: Line,
    target: Target,
    /// With `--state`.
    ledger: Option<Ledger>,
    has_key: bool,
}

impl TablePublisher {
    /// Writes what `open` gives in one transaction. `in_doubt` says that it may have been committed before.
    fn deliver<'a>(
        &mut self,
        open: impl Fn() -> Result<Records<'a>>,
        stamp: Option<Stamp>,
        mut in_doubt: bool,
    ) -> Result<()> {
        let TablePublisher { link, line, target, ledger, has_key } = self;
        let (link, target, claim) = (&*link, &*target, ledger.as_ref().zip(stamp));
        let mut is_careful = false;
        // They outlive an attempt, since the next one may find that its commit went through.
        let mut refusals = Refusals::new(target.skips_refused, stamp.is_some());
        let mut transact = |connection: &mut dyn Connection| -> Attempt<()> {
            if in_doubt && claim.is_none() && !*has_key {
                link.warn("a commit got no answer, so its rows are sent again and may be doubled; --state prevents it");
                in_doubt = false;
            }
            loop {
                connection.begin()?;
                if let Some((ledger, stamp)) = claim
                    && !ledger.claim(connection, stamp, in_doubt, link)?
                {
                    return Ok(connection.rollback()?);
                }
                refusals = Refusals::new(target.skips_refused, stamp.is_some());
                let writer = Writer { connection: &mut *connection, target, is_careful, refusals: &mut refusals };
                let outcome = match writer.write_all(open()?) {
                    Ok(()) => {
                        // A deferred constraint refuses the commit itself, which leaves no doubt.
                        let committed = connection.commit();
                        in_doubt |= matches!(committed, Err(Fault::Other(_)));
                        committed
                    }
                    Err(Fault::Refused(why)) => connection.rollback().and(Err(Fault::Refused(why))),
                    Err(fault) => Err(fault),
                };
                match outcome {
                    Err(Fault::Refused(_)) if !is_careful => is_careful = true,
                    outcome => return Ok(outcome?),
                }
            }
        };
        link.persist(|| line.with(&mut transact))?;
        refusals.warn(link);
        Ok(())
    }
}

impl Publisher for TablePublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.deliver(|| Ok(Records::of(bytes)), None, false)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, epoch: u64, file: &Path, again: bool) -> Result<()> {
        self.deliver(|| Records::open(file), Some(Stamp::of(epoch, file)?), again)?;
        if let Some(ledger) = &mut self.ledger {
            ledger.published = epoch;
        }
        Ok(())
    }

    fn position(&self) -> Json {
        self.ledger.as_ref().map_or(Json::Null, |ledger| ledger.published.into())
    }
}
