//! Publishes a sink's rows in batches, to a server that has no transactions.
//!
//! Rows are sent in order, and at least once. They are numbered from the first that the sink has written with this
//! `--state`, so a row that is sent again, even after a crash, has the same number. It is up to the [`BatchTarget`] to
//! drop repeats by that. A batch here is one request's rows, and a record is one row as the sink's encoder wrote it.
//!
//! A batch that the server refuses is split in halves until a single row is to blame. That way all the rows before it
//! are written, and the error can name the row.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_exec::{Opening, Publisher, Result};
use weir_planner::{OptionSpec, Options};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Attempt, Failure, RecordReader, RefusedRowSource, Retrier, one_line, refusal_hint, skips_refused, timeout,
};
use crate::descriptor::{Checked, saved_position};

/// A batch ends with the row that takes it to this many bytes.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// The rows of one request, and what a server needs to recognise them if they come twice.
pub(crate) struct RequestBatch<'a> {
    /// The encoder's records. There is at least one.
    pub rows: &'a [&'a [u8]],
    /// Identifies the sink. It is the same in every run on one state, and in no other run.
    pub writer: u64,
    /// The number of the first row, which is how many rows this writer has had before it.
    pub first_row: u64,
    /// Whether some of the rows may have arrived already.
    pub in_doubt: bool,
}

/// What a server has made of a batch.
pub(crate) enum BatchOutcome {
    /// All the rows are written.
    Written,
    /// Something in the batch can never be written, for this reason.
    Refused(String),
    /// The server failed, and does not say whether the batch or its own health is the cause.
    Faulted(String),
}

/// A server to which batches can be sent. This is all that a sink without transactions has to implement.
pub(crate) trait BatchTarget: Send {
    /// Makes one attempt to write the batch. The caller does the retries.
    fn send(&mut self, batch: &RequestBatch) -> Attempt<BatchOutcome>;

    /// Renders a record for an error or a warning.
    fn show(&self, row: &[u8]) -> String {
        String::from_utf8_lossy(row).into_owned()
    }

    /// A hash of the stream's columns, if the records cannot be read without knowing those. It is stored, so that
    /// records which wait in a checkpoint are never sent as if they had other columns.
    fn columns_hash(&self) -> u64 {
        0
    }

    /// A function that rewrites the output before it is cut into batches, if the target has one.
    fn rewriter(&self) -> Option<Rewriter> {
        None
    }
}

/// Reads some records, and returns those to send in their place. It returns none only at the end.
pub(crate) type Rewriter = fn(&mut RecordReader) -> Result<Vec<u8>>;

/// A sink's options for batching.
pub(crate) struct BatchOptions {
    /// The most rows in one batch.
    rows: usize,
    /// Whether the sink has `refused: skip`.
    skips_refused: bool,
    /// How long a batch is retried while its outcome is `Faulted`.
    fault_timeout: Duration,
}

impl BatchOptions {
    pub(crate) const OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("batch"), OptionSpec::harmless("refused")];

    /// Reads [`BatchOptions::OPTIONS`] and `timeout:`.
    pub(crate) fn new(options: &Options, default_rows: usize) -> Checked<BatchOptions> {
        let rows = options.read("batch", |batch| batch.int(1, 1_000_000))?;
        Ok(BatchOptions {
            rows: rows.map_or(default_rows, |rows| rows as usize),
            skips_refused: skips_refused(options)?,
            fault_timeout: timeout(options)?,
        })
    }
}

/// Where the sink would go on after a restart. The field names are part of the stored format.
#[derive(Deserialize)]
struct BatchPosition {
    /// How many rows have been written or skipped.
    rows: u64,
    /// The value of [`BatchTarget::columns_hash`].
    layout: u64,
}

/// The publisher that cuts records into batches, and sends them to a [`BatchTarget`] in order.
pub(crate) struct BatchPublisher {
    target: Box<dyn BatchTarget>,
    retrier: Retrier,
    batch_options: BatchOptions,
    /// See [`RequestBatch::writer`].
    writer: u64,
    /// How many rows have been written or skipped, in all runs on this state.
    sent: u64,
    /// The [`BatchTarget::columns_hash`] of any output that an earlier run has left in the checkpoint.
    earlier_columns_hash: Option<u64>,
    /// Whether output comes by way of a checkpoint, where it stays until it is written. This only chooses the hint for
    /// a refused row.
    row_source: RefusedRowSource,
}

impl BatchPublisher {
    pub(crate) fn new(
        target: Box<dyn BatchTarget>,
        retrier: Retrier,
        batch_options: BatchOptions,
        opening: &Opening,
    ) -> Result<BatchPublisher> {
        // A run without state has no identity, so it makes up one that no other run has.
        let name =
            opening.identity.clone().unwrap_or_else(|| format!("{:?} {}", SystemTime::now(), std::process::id()));
        let saved = saved_position::<BatchPosition>(opening)?;
        let sent = saved.as_ref().map_or(0, |saved| saved.rows);
        let earlier_columns_hash = saved.map(|saved| saved.layout);
        Ok(BatchPublisher {
            target,
            retrier,
            batch_options,
            writer: xxh3_64(name.as_bytes()),
            sent,
            earlier_columns_hash,
            row_source: RefusedRowSource::Stream,
        })
    }

    /// Sends all the `records`, in batches. `in_doubt` says that an earlier run may have sent some of them.
    fn send_all(&mut self, mut records: RecordReader, in_doubt: bool) -> Result<()> {
        let Some(rewrite) = self.target.rewriter() else { return self.send_in_batches(records, in_doubt) };
        loop {
            let rewritten = rewrite(&mut records)?;
            if rewritten.is_empty() {
                return Ok(());
            }
            self.send_in_batches(RecordReader::from_bytes(&rewritten), in_doubt)?;
        }
    }

    fn send_in_batches(&mut self, mut records: RecordReader, in_doubt: bool) -> Result<()> {
        let mut bytes = Vec::new();
        let mut ranges: Vec<Range<usize>> = Vec::new();
        loop {
            while ranges.len() < self.batch_options.rows
                && bytes.len() < MAX_BATCH_BYTES
                && let Some(record) = records.read()?
            {
                ranges.push(bytes.len()..bytes.len() + record.len());
                bytes.extend_from_slice(record);
            }
            if ranges.is_empty() {
                return Ok(());
            }
            let rows: Vec<&[u8]> = ranges.drain(..).map(|range| &bytes[range]).collect();
            self.send_or_split(&rows, in_doubt)?;
            bytes.clear();
        }
    }

    /// Sends one batch. If it is refused, its halves are sent in turn.
    fn send_or_split(&mut self, rows: &[&[u8]], in_doubt: bool) -> Result<()> {
        match (self.send_with_retries(rows, in_doubt)?, rows) {
            (None, _) => {}
            (Some(why), [row]) => {
                let message = format!("cannot write the row {}: {why}", one_line(&self.target.show(row)));
                if !self.batch_options.skips_refused {
                    return Err(self.retrier.failed(&message, refusal_hint(self.row_source)));
                }
                self.retrier.warn(&format!("{message}; it is skipped"));
            }
            (Some(_), _) => {
                // The server may have written some rows of the batch that it refused, so both halves are in doubt.
                let (earlier, later) = rows.split_at(rows.len() / 2);
                self.send_or_split(earlier, true)?;
                return self.send_or_split(later, true);
            }
        }
        self.sent += rows.len() as u64;
        Ok(())
    }

    /// Sends one batch, with retries. It returns the server's reason if the batch is refused, and None if it is
    /// written.
    fn send_with_retries(&mut self, rows: &[&[u8]], in_doubt: bool) -> Result<Option<String>> {
        let BatchPublisher { target, retrier, batch_options, writer, sent, .. } = self;
        let mut batch = RequestBatch { rows, writer: *writer, first_row: *sent, in_doubt };
        let mut faulty_since: Option<Instant> = None;
        retrier.retry(|| {
            let outcome = target.send(&batch);
            batch.in_doubt = true;
            let since = faulty_since.take().unwrap_or_else(Instant::now);
            match outcome? {
                BatchOutcome::Written => Ok(None),
                BatchOutcome::Refused(why) => Ok(Some(why)),
                BatchOutcome::Faulted(why) if since.elapsed() < batch_options.fault_timeout => {
                    faulty_since = Some(since);
                    Err(Failure::transient(why))
                }
                BatchOutcome::Faulted(why) => {
                    let count = rows.len();
                    let first = one_line(&target.show(rows[0]));
                    let hint = if count == 1 {
                        "mend the cause that the server's log gives; `timeout:` sets how long this is tried"
                    } else {
                        "see the server's log; `timeout:` sets how long this is tried, and `batch: 1` finds the row"
                    };
                    Err(Failure::permanent(
                        format!("a batch of {count} row(s) that starts with {first} keeps failing: {why}"),
                        hint,
                    ))
                }
            }
        })
    }
}

impl Publisher for BatchPublisher {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.send_all(RecordReader::from_bytes(bytes), false)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, _epoch: u64, file: &Path, again: bool) -> Result<()> {
        if again && self.earlier_columns_hash.is_some_and(|hash| hash != self.target.columns_hash()) {
            let hint = "run the flow as it was until that output is written, then change it";
            return Err(self.retrier.failed("output with other columns still waits in the checkpoint", hint));
        }
        self.row_source = RefusedRowSource::Checkpoint;
        self.send_all(RecordReader::open(file)?, again)
    }

    fn position(&self) -> Json {
        json!({ "rows": self.sent, "layout": self.target.columns_hash() })
    }
}
