//! The rows that are set aside, because they are malformed, make an operator fail, or come late.
//!
//! Rejects wait here until the end of their batch. If a pipeline reads the `rejects` stream, they become its rows.
//! Otherwise late rows are dropped with a warning, and any other reject stops the run.

mod malformed;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use weir_planner::physical::Node;
use weir_planner::{Column, Type};

use crate::data::chunk::{Chunk, ChunkSource};
use crate::data::column::Builder;
use crate::parallel::lock;
use crate::{Error, Host, Provenance};
pub(crate) use malformed::MalformedShare;

/// How many rejects are kept for monitoring, between two calls of [`Rejects::take_sample`].
const MAX_SAMPLED_REJECTS: usize = 5;
/// How many characters of a row's text a message quotes.
const MAX_QUOTED_CHARS: usize = 1000;

/// Why a row was rejected.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RejectReason {
    /// The source could not decode the row.
    Malformed,
    /// An operator failed on the row.
    Error,
    /// The row came after the watermark had passed it.
    Late,
}

impl RejectReason {
    /// The name that the `rejects` stream shows.
    pub(crate) fn name(self) -> &'static str {
        match self {
            RejectReason::Malformed => "malformed",
            RejectReason::Error => "error",
            RejectReason::Late => "late",
        }
    }
}

/// Where a rejected row came from.
#[derive(Clone)]
pub(crate) enum RejectOrigin {
    /// The row can be traced back to a source.
    Read {
        /// The offset in the flow of the stage that rejected the row.
        stage: usize,
        /// The number of the slice of input that the row was read in. Slices are counted in arrival order.
        slice: u64,
        locator: u32,
        provenance: Arc<dyn Provenance>,
    },
    /// The row was made by an operator.
    Computed {
        /// The name of the node that rejected the row.
        stage: String,
        /// The row as JSON.
        raw: String,
        /// The row's key in its table. It is empty for a log's row.
        row_key: Vec<u8>,
    },
}

/// What a message says of a row.
pub(crate) struct RowDescription {
    /// Where the row is from, such as `file:line` or a stage's name.
    pub location: String,
    /// The row's text.
    pub raw: String,
}

/// A row that has been set aside.
#[derive(Clone)]
pub(crate) struct Reject {
    pub reason: RejectReason,
    pub origin: RejectOrigin,
    pub message: String,
}

impl RejectOrigin {
    /// Returns the origin of a row that came into `node`, whose input has `columns`.
    pub(crate) fn of(chunk: &Chunk, row: usize, node: &Node, columns: &[Column]) -> RejectOrigin {
        match (&chunk.source, chunk.locator(row)) {
            (Some(ChunkSource { slice, provenance }), Some(locator)) => {
                RejectOrigin::Read { stage: node.stage.offset, slice: *slice, locator, provenance: provenance.clone() }
            }
            _ => RejectOrigin::Computed {
                stage: node.name(),
                raw: chunk.row_as_json(row, columns),
                row_key: chunk.row_keys().map_or_else(Vec::new, |keys| keys.value(row).to_vec()),
            },
        }
    }

    /// Returns where the row is from, and its text.
    pub(crate) fn describe(&self) -> RowDescription {
        match self {
            RejectOrigin::Read { locator, provenance, .. } => {
                let (location, raw) = provenance.describe(*locator);
                RowDescription { location, raw }
            }
            RejectOrigin::Computed { stage, raw, .. } => RowDescription { location: stage.clone(), raw: raw.clone() },
        }
    }

    /// The slice and the locator of a row that was read. They sort in arrival order.
    pub(crate) fn place(&self) -> Option<(u64, u32)> {
        if let RejectOrigin::Read { slice, locator, .. } = self { Some((*slice, *locator)) } else { None }
    }

    /// Rows that were read sort in arrival order. Computed rows come after them, in the order of their text.
    fn sort_key(&self) -> impl Ord {
        match self {
            RejectOrigin::Read { slice, locator, .. } => (*slice, *locator, ""),
            RejectOrigin::Computed { raw, .. } => (u64::MAX, 0, raw.as_str()),
        }
    }
}

/// Shortens a row's text to the length that a message may quote.
pub(crate) fn truncate_for_message(raw: &str) -> String {
    match raw.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}…", &raw[..end]),
        None => raw.to_string(),
    }
}

impl Reject {
    /// Returns the error with which the run stops, when no pipeline takes the row.
    pub(crate) fn into_error(self) -> Error {
        let origin = match self.origin {
            RejectOrigin::Computed { stage, raw, .. } if raw == "{}" => stage.to_string(),
            RejectOrigin::Computed { stage, raw, .. } => format!("{stage}, for the row {}", truncate_for_message(&raw)),
            read @ RejectOrigin::Read { .. } => read.describe().location,
        };
        Error::BadRow { origin, message: self.message }
    }
}

/// Returns the rows of the `rejects` stream, whose columns are the reason, the origin, the message and the raw text.
pub(crate) fn rejects_to_chunk(rejects: &[Reject], host: &dyn Host) -> Chunk {
    let mut builders = Builder::all(&[const { Type::String }; 4], rejects.len());
    for reject in rejects {
        let RowDescription { location, raw } = reject.origin.describe();
        // A message may quote a value that was computed from a secret.
        let message = host.redact(&reject.message);
        let texts = [reject.reason.name(), &location, &message, &raw];
        for (builder, text) in builders.iter_mut().zip(texts) {
            builder.push_text(text.as_bytes());
        }
    }
    Chunk::new(Builder::finish_all(builders), rejects.len())
}

/// How many rows a run has rejected so far.
pub(crate) struct RejectCounts {
    pub late: u64,
    /// The rows that were rejected for any reason but lateness.
    pub other: u64,
}

/// Collects and counts the rejects of a run. Any thread may add to it.
#[derive(Default)]
pub(crate) struct Rejects {
    /// Whether a pipeline reads the `rejects` stream.
    pub is_read: bool,
    /// The rejects that have been added since [`Rejects::take`] was last called.
    pending: Mutex<Vec<Reject>>,
    late_count: AtomicU64,
    /// How many rows were rejected for any reason but lateness.
    other_count: AtomicU64,
    /// A few recent rejects, for monitoring.
    sample: Mutex<Vec<Reject>>,
    /// Whether a sample has been asked for, and is not yet full.
    wants_sample: AtomicBool,
}

impl Rejects {
    pub(crate) fn new(is_read: bool) -> Self {
        Rejects { is_read, ..Rejects::default() }
    }

    pub(crate) fn add(&self, reject: Reject) {
        self.count_of(reject.reason).fetch_add(1, Relaxed);
        self.offer_to_sample(|| reject.clone());
        lock(&self.pending).push(reject);
    }

    fn offer_to_sample(&self, reject: impl FnOnce() -> Reject) {
        if self.wants_sample.load(Relaxed) {
            let mut sample = lock(&self.sample);
            sample.push(reject());
            self.wants_sample.store(sample.len() < MAX_SAMPLED_REJECTS, Relaxed);
        }
    }

    /// Returns the first few rejects since the last call. No sample is kept until this has been called once.
    pub(crate) fn take_sample(&self) -> Vec<Reject> {
        self.wants_sample.store(true, Relaxed);
        std::mem::take(&mut *lock(&self.sample))
    }

    /// Adds late `rows`, for each of which `reject` can build the reject. If no pipeline reads rejects, the rows are
    /// dropped and only counted, with a warning each time that their number gains a digit.
    pub(crate) fn add_late(&self, rows: &[u32], host: &dyn Host, reject: impl Fn(usize) -> Reject) {
        if self.is_read {
            for row in rows {
                self.add(reject(*row as usize));
            }
            return;
        }

        for row in rows.iter().take(MAX_SAMPLED_REJECTS) {
            self.offer_to_sample(|| reject(*row as usize));
        }
        let before = self.late_count.fetch_add(rows.len() as u64, Relaxed);
        let total = before + rows.len() as u64;
        if let Some(row) = rows.first()
            && before.checked_ilog10() != total.checked_ilog10()
        {
            let Reject { origin, message, .. } = reject(*row as usize);
            let location = origin.describe().location;
            host.warn(&format!("late rows are being dropped, {total} so far; {location}: {message}"));
        }
    }

    /// Whether the run will stop at the end of this batch, because a row was rejected and no pipeline reads rejects.
    pub(crate) fn is_fatal(&self) -> bool {
        !self.is_read && !lock(&self.pending).is_empty()
    }

    /// Removes and returns the pending rejects. They are sorted by origin, so threads have no part in their order.
    pub(crate) fn take(&self) -> Vec<Reject> {
        let mut rejects = std::mem::take(&mut *lock(&self.pending));
        rejects.sort_by(|a, b| a.origin.sort_key().cmp(&b.origin.sort_key()));
        rejects
    }

    /// Takes a [place](RejectOrigin::place) for some stages, by their offsets, and drops what each of them has rejected
    /// of the rows that were read after that place.
    pub(crate) fn withdraw_after(&self, last_places: &BTreeMap<usize, (u64, u32)>) {
        let is_beyond = |reject: &mut Reject| match &reject.origin {
            RejectOrigin::Read { stage, slice, locator, .. } => {
                last_places.get(stage).is_some_and(|last| (*slice, *locator) > *last)
            }
            RejectOrigin::Computed { .. } => false,
        };
        for reject in lock(&self.pending).extract_if(.., is_beyond) {
            self.count_of(reject.reason).fetch_sub(1, Relaxed);
        }
    }

    fn count_of(&self, reason: RejectReason) -> &AtomicU64 {
        if reason == RejectReason::Late { &self.late_count } else { &self.other_count }
    }

    /// Takes `rows` off the count of rejects, when it turns out that an earlier run has already rejected them.
    pub(crate) fn subtract_from_count(&self, rows: u64) {
        self.other_count.fetch_sub(rows, Relaxed);
    }

    pub(crate) fn counts(&self) -> RejectCounts {
        RejectCounts { late: self.late_count.load(Relaxed), other: self.other_count.load(Relaxed) }
    }
}
