//! The build side of a lookup join: a bounded stream that is run to its end, and held in memory or on disk.
//!
//! A key's matches come in the order in which they were read. A key that has a null in it matches nothing.

use std::sync::{Arc, Mutex};

use xxhash_rust::xxh3::Xxh3;

use super::in_memory::{INDEX_BYTES_PER_ROW, LookupInMemory};
use super::on_disk::LookupOnDisk;
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::codec::encode_row;
use crate::data::column::Cells;
use crate::operators::Environment;
use crate::operators::flat_map::FlatMapFunction;
use crate::parallel::lock;
use crate::rejects::{Reject, Rejects};
use crate::state::sorter::Sorter;
use crate::state::{Reservation, StateStore};
use crate::{Result, RowSink, Rows};

/// A larger lookup goes to disk however much memory there is, since the offsets in a column of text have 31 bits.
const MAX_COLUMN_BYTES_IN_MEMORY: usize = 1 << 30;

enum LookupRows {
    /// The rows count as state, and so leave less memory to the state tables.
    InMemory(LookupInMemory, Reservation),
    OnDisk(LookupOnDisk),
}

pub(crate) struct LookupTable {
    rows: LookupRows,
    /// A hash of all that was read, the rejected rows included.
    pub fingerprint: u64,
    /// The rows that were rejected while the table was loaded, until they are reported.
    rejects: Vec<Reject>,
}

impl LookupTable {
    /// Runs the lookup's plan, with a store and rejects of its own and without checkpoints. The table may use the
    /// `replaced_bytes` of memory that an older one is about to give up.
    pub(crate) fn load(
        join: &weir_planner::physical::Join,
        outer: &Environment,
        replaced_bytes: usize,
    ) -> Result<LookupTable> {
        let collected = Arc::new(Mutex::new(CollectedRows {
            table_key: join.on.iter().map(|(_, table_column)| *table_column).collect(),
            added: join.added.clone(),
            max_bytes: outer.store.reservable_bytes() + replaced_bytes,
            chunks: Vec::new(),
            row_count: 0,
            column_bytes: 0,
            sorter: Sorter::new(&outer.store),
            sorted_rows: 0,
            hasher: Xxh3::new(),
        }));
        let store = StateStore::new(outer.memory.state / 2, outer.store.spill.temporary_sibling());
        let env = Environment { store, rejects: Rejects::new(outer.rejects.is_read), has_checkpoints: false, ..*outer };
        (env.run_bounded_plan)(&join.lookup, &env, Box::new(LookupCollector(collected.clone())))?;
        let rejects = env.rejects.take();
        // The plan's state is freed before its rows are copied.
        drop(env);

        let mut collected = lock(&collected);
        for reject in &rejects {
            collected.hasher.update(reject.origin.describe().raw.as_bytes());
        }
        let rows = if collected.sorted_rows > 0 {
            let spill = outer.store.spill.temporary_sibling();
            LookupRows::OnDisk(LookupOnDisk::new(join, collected.sorter.take(), spill)?)
        } else {
            let rows = LookupInMemory::new(join, std::mem::take(&mut collected.chunks))?;
            let reservation = outer.store.reserve(rows.bytes());
            LookupRows::InMemory(rows, reservation)
        };
        Ok(LookupTable { rows, fingerprint: collected.hasher.digest(), rejects })
    }

    pub(super) fn rows(&self) -> &dyn FlatMapFunction {
        match &self.rows {
            LookupRows::InMemory(rows, _) => rows,
            LookupRows::OnDisk(rows) => rows,
        }
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        matches!(self.rows, LookupRows::OnDisk(_))
    }

    pub(super) fn reserved_bytes(&self) -> usize {
        match &self.rows {
            LookupRows::InMemory(_, reservation) => reservation.bytes(),
            LookupRows::OnDisk(_) => 0,
        }
    }

    /// Whether a row can have more than one match.
    pub(crate) fn has_duplicate_keys(&self) -> bool {
        match &self.rows {
            LookupRows::InMemory(rows, _) => rows.has_duplicate_keys(),
            LookupRows::OnDisk(rows) => rows.has_duplicate_keys(),
        }
    }

    /// Adds the table's rejected rows to the run's `rejects`, unless the table that was loaded before this one had the
    /// same contents, and so has reported them.
    pub(crate) fn report_rejects(&mut self, previous_fingerprint: Option<u64>, rejects: &Rejects) {
        let own_rejects = std::mem::take(&mut self.rejects);
        if previous_fingerprint != Some(self.fingerprint) {
            for reject in own_rejects {
                rejects.add(reject);
            }
        }
    }
}

/// The rows that a lookup's plan has given so far. They are kept as chunks until they outgrow the memory that they may
/// take, and from then on all go to the sorter.
struct CollectedRows {
    /// The indexes of the key's columns, and of the columns that the join appends.
    table_key: Vec<usize>,
    added: Vec<usize>,
    max_bytes: usize,
    chunks: Vec<Chunk>,
    row_count: usize,
    column_bytes: usize,
    sorter: Sorter,
    /// How many of the rows have gone to the sorter.
    sorted_rows: usize,
    /// Hashes all that has been read.
    hasher: Xxh3,
}

impl CollectedRows {
    fn add(&mut self, batch: Batch) -> Result<()> {
        let mut bytes = Vec::new();
        for chunk in &batch.chunks {
            let cells = Cells::all(&chunk.columns);
            for row in 0..chunk.rows {
                bytes.clear();
                encode_row(&cells, row, &mut bytes);
                self.hasher.update(&bytes);
            }
        }
        self.row_count += batch.rows();
        self.column_bytes += batch.bytes();
        self.chunks.extend(batch.chunks);

        // While the chunks are concatenated, every row is in memory twice.
        let needed_bytes = 2 * self.column_bytes + INDEX_BYTES_PER_ROW * self.row_count;
        if needed_bytes > self.max_bytes || self.column_bytes > MAX_COLUMN_BYTES_IN_MEMORY {
            for chunk in std::mem::take(&mut self.chunks) {
                self.sorter.add(LookupOnDisk::records(&self.table_key, &self.added, &chunk, self.sorted_rows))?;
                self.sorted_rows += chunk.rows;
            }
        }
        Ok(())
    }
}

/// The sink of a lookup's plan.
struct LookupCollector(Arc<Mutex<CollectedRows>>);

impl RowSink for LookupCollector {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        let chunks = rows.iter().map(|rows| Chunk::new(rows.columns.clone(), rows.count)).collect();
        lock(&self.0).add(Batch::new(chunks, BatchKind::Rows))
    }
}
