//! Rows that could not be read, computed or placed in time. They wait here until the end of their batch.

mod malformed;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use weir_planner::{Column, Node, Type};

use crate::data::chunk::Chunk;
use crate::data::column::Builder;
use crate::parallel::lock;
use crate::{Error, Host, Provenance};
pub use malformed::MalformedShare;

const MOST_SAMPLED: usize = 5;
/// In characters.
const MOST_QUOTED: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Malformed,
    Error,
    Late,
}

impl Reason {
    pub fn name(self) -> &'static str {
        match self {
            Reason::Malformed => "malformed",
            Reason::Error => "error",
            Reason::Late => "late",
        }
    }
}

#[derive(Clone)]
pub enum Origin {
    Read {
        slice: u64,
        locator: u32,
        provenance: Arc<dyn Provenance>,
    },
    /// `row_key` is empty unless the row is a table's.
    Computed {
        stage: String,
        raw: String,
        row_key: Vec<u8>,
    },
}

#[derive(Clone)]
pub struct Reject {
    pub reason: Reason,
    pub origin: Origin,
    pub message: String,
}

impl Origin {
    /// Of a row that came into `node`, whose input has `columns`.
    pub fn of(chunk: &Chunk, row: usize, node: &Node, columns: &[Column]) -> Origin {
        match (&chunk.source, chunk.locator(row)) {
            (Some((slice, provenance)), Some(locator)) => {
                Origin::Read { slice: *slice, locator, provenance: provenance.clone() }
            }
            _ => Origin::Computed {
                stage: node.name(),
                raw: chunk.row_as_json(row, columns),
                row_key: chunk.row_keys().map_or_else(Vec::new, |keys| keys.value(row).to_vec()),
            },
        }
    }

    /// Where the row is from, and its text.
    pub fn describe(&self) -> (String, String) {
        match self {
            Origin::Read { locator, provenance, .. } => provenance.describe(*locator),
            Origin::Computed { stage, raw, .. } => (stage.clone(), raw.clone()),
        }
    }

    fn order(&self) -> (u64, u32, &str) {
        match self {
            Origin::Read { slice, locator, .. } => (*slice, *locator, ""),
            Origin::Computed { raw, .. } => (u64::MAX, 0, raw),
        }
    }
}

/// A row's text as a message quotes it.
pub fn abridged(raw: &str) -> String {
    raw.char_indices().nth(MOST_QUOTED).map_or_else(|| raw.to_string(), |(end, _)| format!("{}…", &raw[..end]))
}

impl Reject {
    pub fn into_error(self) -> Error {
        let origin = match self.origin {
            Origin::Computed { stage, raw, .. } if raw == "{}" => stage.to_string(),
            Origin::Computed { stage, raw, .. } => format!("{stage}, for the row {}", abridged(&raw)),
            read => read.describe().0,
        };
        Error::BadRow { origin, message: self.message }
    }
}

/// As the rows of the `rejects` stream.
pub fn as_chunk(rejects: &[Reject]) -> Chunk {
    let mut builders = Builder::all(&[const { Type::String }; 4], rejects.len());
    for reject in rejects {
        let (origin, raw) = reject.origin.describe();
        let texts = [reject.reason.name(), &origin, &reject.message, &raw];
        builders.iter_mut().zip(texts).for_each(|(builder, text)| builder.push_text(text.as_bytes()));
    }
    Chunk::new(Builder::finish_all(builders), rejects.len())
}

#[derive(Default)]
pub struct Rejects {
    /// Whether a pipeline reads them.
    pub is_read: bool,
    pending: Mutex<Vec<Reject>>,
    late: AtomicU64,
    others: AtomicU64,
    sample: Mutex<Vec<Reject>>,
    wants_sample: AtomicBool,
}

impl Rejects {
    pub fn new(is_read: bool) -> Self {
        Rejects { is_read, ..Rejects::default() }
    }

    pub fn add(&self, reject: Reject) {
        if reject.reason == Reason::Late { &self.late } else { &self.others }.fetch_add(1, Relaxed);
        self.offer_to_sample(|| reject.clone());
        lock(&self.pending).push(reject);
    }

    fn offer_to_sample(&self, reject: impl FnOnce() -> Reject) {
        if self.wants_sample.load(Relaxed) {
            let mut sample = lock(&self.sample);
            sample.push(reject());
            self.wants_sample.store(sample.len() < MOST_SAMPLED, Relaxed);
        }
    }

    /// The first few since the last call. None are kept before the first.
    pub fn take_sample(&self) -> Vec<Reject> {
        self.wants_sample.store(true, Relaxed);
        std::mem::take(&mut *lock(&self.sample))
    }

    /// Where nothing reads them they are only counted, with a warning each time their number gains a digit.
    pub fn add_late(&self, rows: &[u32], host: &dyn Host, reject: impl Fn(usize) -> Reject) {
        if self.is_read {
            return rows.iter().for_each(|row| self.add(reject(*row as usize)));
        }
        rows.iter().take(MOST_SAMPLED).for_each(|row| self.offer_to_sample(|| reject(*row as usize)));
        let before = self.late.fetch_add(rows.len() as u64, Relaxed);
        let total = before + rows.len() as u64;
        if let Some(row) = rows.first().filter(|_| before.checked_ilog10() != total.checked_ilog10()) {
            let Reject { origin, message, .. } = reject(*row as usize);
            host.warn(&format!("late rows are being dropped, {total} so far; {}: {message}", origin.describe().0));
        }
    }

    /// Whether the run will stop at the end of this batch.
    pub fn is_fatal(&self) -> bool {
        !self.is_read && !lock(&self.pending).is_empty()
    }

    /// In arrival order.
    pub fn take(&self) -> Vec<Reject> {
        let mut rejects = std::mem::take(&mut *lock(&self.pending));
        rejects.sort_by(|a, b| a.origin.order().cmp(&b.origin.order()));
        rejects
    }

    /// Takes back the count of rows that have turned out to be rejected already.
    pub fn discount(&self, rows: u64) {
        self.others.fetch_sub(rows, Relaxed);
    }

    /// The late rows, and the others.
    pub fn counts(&self) -> (u64, u64) {
        (self.late.load(Relaxed), self.others.load(Relaxed))
    }
}
