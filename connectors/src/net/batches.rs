//! Publishes a sink's rows in batches, to a server that has no transactions.
//!
//! Rows are numbered from the state's first on, so a batch that is sent again, after a crash too, is known by its
//! place. A batch that is refused is halved until one row is to blame. So what comes before that row is written, and
//! the row can be named.

use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_exec::{Opening, Publisher, Result};
use weir_planner::{OptionSpec, Options};
use xxhash_rust::xxh3::xxh3_64;

use super::{Attempt, Failure, Link, Records, one_line, refusal_hint, skips_refused, timeout};
use crate::descriptor::{Checked, saved_position};

/// Passed by one row at most.
const FULL_BYTES: usize = 4 << 20;

pub struct Batch<'a> {
    /// The encoder's records; at least one.
    pub rows: &'a [&'a [u8]],
    /// The same in every run on one state, and in no other run.
    pub writer: u64,
    /// How many rows this writer has had before.
    pub first: u64,
    /// Whether some of the rows may have arrived already.
    pub in_doubt: bool,
}

pub enum Verdict {
    Taken,
    /// Something in the batch can never be written, and why.
    Refused(String),
    /// The server failed, and does not say whether the batch or its own health is the cause.
    Faulted(String),
}

pub trait Target: Send {
    fn send(&mut self, batch: &Batch) -> Attempt<Verdict>;

    /// A record, for people.
    fn show(&self, row: &[u8]) -> String {
        String::from_utf8_lossy(row).into_owned()
    }

    /// For records that cannot be read without knowing the stream's columns: a fingerprint of those.
    fn layout(&self) -> u64 {
        0
    }
}

pub struct Rules {
    rows: usize,
    skips_refused: bool,
    /// How long a batch may keep making the server fail.
    patience: Duration,
}

impl Rules {
    pub const OPTIONS: &[OptionSpec] = &[OptionSpec::harmless("batch"), OptionSpec::harmless("refused")];

    pub fn new(options: &Options, default_rows: usize) -> Checked<Rules> {
        let rows = options.read("batch", |batch| batch.int(1, 1_000_000))?;
        Ok(Rules {
            rows: rows.map_or(default_rows, |rows| rows as usize),
            skips_refused: skips_refused(options)?,
            patience: timeout(options)?,
        })
    }
}

#[derive(Deserialize)]
struct Position {
    rows: u64,
    layout: u64,
}

pub struct Batches {
    target: Box<dyn Target>,
    link: Link,
    rules: Rules,
    writer: u64,
    sent: u64,
    /// Of the output that an earlier run may have left.
    earlier_layout: Option<u64>,
    /// Whether output comes by way of a checkpoint, where it stays until it is written.
    output_waits: bool,
}

impl Batches {
    pub fn new(target: Box<dyn Target>, link: Link, rules: Rules, opening: &Opening) -> Result<Batches> {
        let name =
            opening.identity.clone().unwrap_or_else(|| format!("{:?} {}", SystemTime::now(), std::process::id()));
        let saved = saved_position::<Position>(opening)?;
        let (sent, earlier_layout) = saved.map_or((0, None), |saved| (saved.rows, Some(saved.layout)));
        Ok(Batches { target, link, rules, writer: xxh3_64(name.as_bytes()), sent, earlier_layout, output_waits: false })
    }

    fn send_all(&mut self, mut records: Records, in_doubt: bool) -> Result<()> {
        let (mut bytes, mut ranges) = (Vec::new(), Vec::<Range<usize>>::new());
        loop {
            while ranges.len() < self.rules.rows
                && bytes.len() < FULL_BYTES
                && let Some(record) = records.read()?
            {
                ranges.push(bytes.len()..bytes.len() + record.len());
                bytes.extend_from_slice(record);
            }
            if ranges.is_empty() {
                return Ok(());
            }
            let rows: Vec<&[u8]> = ranges.drain(..).map(|range| &bytes[range]).collect();
            self.send(&rows, in_doubt)?;
            bytes.clear();
        }
    }

    fn send(&mut self, rows: &[&[u8]], in_doubt: bool) -> Result<()> {
        match (self.offer(rows, in_doubt)?, rows) {
            (None, _) => {}
            (Some(why), [row]) => {
                let message = format!("cannot write the row {}: {why}", one_line(&self.target.show(row)));
                if !self.rules.skips_refused {
                    return Err(self.link.failed(&message, refusal_hint(self.output_waits)));
                }
                self.link.warn(&format!("{message}; it is skipped"));
            }
            (Some(_), _) => {
                let (earlier, later) = rows.split_at(rows.len() / 2);
                self.send(earlier, true)?;
                return self.send(later, true);
            }
        }
        self.sent += rows.len() as u64;
        Ok(())
    }

    /// Gives the reason if the rows are refused.
    fn offer(&mut self, rows: &[&[u8]], in_doubt: bool) -> Result<Option<String>> {
        let Batches { target, link, rules, writer, sent, .. } = self;
        let mut batch = Batch { rows, writer: *writer, first: *sent, in_doubt };
        let mut faulty_since: Option<Instant> = None;
        link.persist(|| {
            let verdict = target.send(&batch);
            batch.in_doubt = true;
            let since = faulty_since.take().unwrap_or_else(Instant::now);
            match verdict? {
                Verdict::Taken => Ok(None),
                Verdict::Refused(why) => Ok(Some(why)),
                Verdict::Faulted(why) if since.elapsed() < rules.patience => {
                    faulty_since = Some(since);
                    Err(Failure::passing(why))
                }
                Verdict::Faulted(why) => {
                    let (count, first) = (rows.len(), one_line(&target.show(rows[0])));
                    let hint = if count == 1 {
                        "mend the cause that the server's log gives; `timeout:` sets how long this is tried"
                    } else {
                        "see the server's log; `timeout:` sets how long this is tried, and `batch: 1` finds the row"
                    };
                    Err(Failure::lasting(
                        format!("a batch of {count} row(s) that starts with {first} keeps failing: {why}"),
                        hint,
                    ))
                }
            }
        })
    }
}

impl Publisher for Batches {
    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.send_all(Records::of(bytes), false)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }

    fn publish(&mut self, _epoch: u64, file: &Path, again: bool) -> Result<()> {
        if again && self.earlier_layout.is_some_and(|layout| layout != self.target.layout()) {
            let hint = "run the flow as it was until that output is written, then change it";
            return Err(self.link.failed("output with other columns still waits in the checkpoint", hint));
        }
        self.output_waits = true;
        self.send_all(Records::open(file)?, again)
    }

    fn position(&self) -> Json {
        json!({ "rows": self.sent, "layout": self.target.layout() })
    }
}
