//! Records the keys that a table's sink is sent, and after an edit finds those that its new table lacks.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, new_null_array};
use weir_planner::physical::{Node, Plan};
use weir_planner::{Column, Type};

use super::gathered_table::{GatheredTable, Standing};
use crate::data::chunk::{Batch, BatchKind, Chunk};
use crate::data::codec::{Records, ValueReader, Widening, decode_rows, encode_row};
use crate::data::column::Cells;
use crate::nodes::{OpProperties, Port};
use crate::operators::keyed::lifetime::window_end;
use crate::operators::{Environment, OperatorSetup, column_types};
use crate::parallel::{self, lock};
use crate::state::sent_keys::{KeyCount, MAY_BE_CLOSED, STAYS_OPEN, SentKeys, net_counts};
use crate::state::sorter::Sorter;
use crate::{Result, Rows};

/// The `closes_at` that marks a key of the new table among the earlier ones. Its record is the first of its key.
const IN_NEW_TABLE: i64 = i64::MIN;
const DELETES_PER_CHUNK: usize = 8192;

/// Which of the rows that a sink was sent earlier are deleted if its new table lacks them.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum StaleRows {
    /// The new table covers all the past.
    All,
    /// Only those that the earlier table still had go. Closed windows and expired rows stay, since
    /// the new table has no word on them.
    #[default]
    OnlyOpen,
}

/// When a table stops holding a row that still stands in its sink.
#[derive(Clone, Copy)]
enum Forgetting {
    Never,
    WithWindow { lateness: i64 },
    AtUnknownTime,
}

impl Forgetting {
    fn of_table_read_by<'p>(plan: &'p Plan, node: &'p Node) -> Forgetting {
        let of_input = |input: usize| match OpProperties::of(&plan.nodes[input].op).table {
            Some(table) if !table.forgets_rows => Forgetting::Never,
            Some(table) => {
                table.window_lateness.map_or(Forgetting::AtUnknownTime, |lateness| Forgetting::WithWindow { lateness })
            }
            None => Forgetting::of_table_read_by(plan, &plan.nodes[input]),
        };
        let forgets = |input: &usize| !matches!(of_input(*input), Forgetting::Never);
        match node.inputs[..] {
            [input] => of_input(input),
            // The row keys of a union do not start with a window.
            _ if node.is_table && node.inputs.iter().any(forgets) => Forgetting::AtUnknownTime,
            _ => Forgetting::Never,
        }
    }
}

pub(super) struct KeyTracker<'a> {
    env: &'a Environment<'a>,
    plan: &'a weir_planner::Sink,
    node: &'a Node,
    sent: Arc<Mutex<SentKeys>>,
    columns: &'a [Column],
    /// The columns of the sink's key, or all columns if it has none.
    key: Vec<usize>,
    has_key: bool,
    joins_key_columns: bool,
    forgetting: Forgetting,
}

impl<'a> KeyTracker<'a> {
    pub(super) fn new(setup: &OperatorSetup<'a>, plan: &'a weir_planner::Sink, sent: Arc<Mutex<SentKeys>>) -> Self {
        let columns = setup.columns(Port::FIRST);
        let key = setup.start.listed_key_of(plan, columns);
        let forgetting = Forgetting::of_table_read_by(setup.plan, setup.node);
        KeyTracker {
            env: setup.env,
            plan,
            node: setup.node,
            sent,
            columns,
            key,
            has_key: setup.start.key_of(plan).is_some(),
            joins_key_columns: setup.start.joins_key_columns,
            forgetting,
        }
    }

    fn key_columns(&self) -> Vec<Column> {
        self.key.iter().map(|column| self.columns[*column].clone()).collect()
    }

    /// Whether the sink may have rows from before the table that it is about to be sent.
    pub(super) fn has_earlier_rows(&self) -> bool {
        let stored = &lock(&self.sent).stored;
        !stored.files.is_empty() || stored.is_incomplete
    }

    /// For a sink that has no rows yet, whose key may differ from what an earlier flow had.
    pub(super) fn start_empty(&self) {
        lock(&self.sent).start_again(self.key_columns());
    }

    pub(super) fn advance(&self, watermark: i64) {
        if let Forgetting::WithWindow { lateness } = self.forgetting {
            let stored = &mut lock(&self.sent).stored;
            stored.closed_until = stored.closed_until.max(watermark.saturating_sub(lateness));
        }
    }

    /// Records the keys that a batch of the table's rows or changes adds to the sink or takes from it.
    pub(super) fn note(&self, batch: &Batch) -> Result<()> {
        let are_kept = batch.kind == BatchKind::Expiry && self.plan.keeps_expired;
        let counts =
            parallel::map(batch.chunks.iter().collect(), batch.rows(), |chunk| Ok(self.counts_of(chunk, are_kept)))?;
        counts.iter().try_for_each(|records| lock(&self.sent).add(records))
    }

    fn counts_of(&self, chunk: &Chunk, are_kept: bool) -> Records {
        let (cells, kinds) = (chunk.cells(&self.key), chunk.change_kinds());
        let row_key = |row: usize| chunk.row_keys().map_or(&[][..], |keys| keys.value(row));
        let has_own_key = self.has_key && !self.plan.rekeyed;
        let (mut records, mut key, mut next_key) = (Records::default(), Vec::new(), Vec::new());
        let (mut rows, replaced) = (0..chunk.rows, chunk.replaced_rows());
        while let Some(row) = rows.next() {
            // An update is a retraction and then an insert. It is by far the most common change, and moves no key.
            let is_update = replaced.value(row);
            key.clear();
            next_key.clear();
            if !(is_update && has_own_key) {
                encode_row(&cells, row, &mut key);
                if is_update {
                    encode_row(&cells, row + 1, &mut next_key);
                }
            }
            if is_update && (has_own_key || key == next_key) {
                rows.next();
                continue;
            }

            let closes_at = match self.forgetting {
                Forgetting::Never => STAYS_OPEN,
                Forgetting::WithWindow { .. } => window_end(row_key(row)),
                Forgetting::AtUnknownTime => MAY_BE_CLOSED,
            };
            records.push(|out| KeyCount { key: &key, closes_at, count: kinds.sign(row) }.put(out));
            if are_kept {
                records.push(|out| KeyCount { key: &key, closes_at: MAY_BE_CLOSED, count: 1 }.put(out));
            }
        }
        records
    }

    fn warn(&self, reason: &str) {
        self.env.host.warn(&format!(
            "{} is sent its table anew; {reason}, so rows that it got earlier and that the flow no longer gives may stay \
             in it",
            self.node.name()
        ));
    }

    /// Whether rows that were sent under the `old` key, which differs, can be named by the present one. It warns if some cannot.
    fn can_name_rows(&self, old: &[Column]) -> bool {
        let new = self.key_columns();
        let old_type = |column: &Column| old.iter().find(|it| it.name == column.name).map(|it| &it.ty);
        let has_same_names = old.len() == new.len() && new.iter().all(|column| old_type(column).is_some());
        let is_spelt_alike = |column: &Column| {
            old_type(column).is_some_and(|old| matches!(Widening::between(old, &column.ty), Some(Widening::Same(_))))
        };
        if self.joins_key_columns || !(has_same_names && new.iter().all(is_spelt_alike)) {
            self.warn(if self.has_key { "its key has changed" } else { "it has no key, and other columns" });
        }
        // A reader of a file goes by the present key, and finds in the earlier rows what columns of it they have.
        has_same_names || (!self.plan.by_key && self.has_key)
    }

    /// Gives `sorter` the earlier keys, in the columns and types of the present key. Returns which windows had closed.
    fn take_earlier_keys(&self, sorter: &Sorter) -> Result<i64> {
        let new = self.key_columns();
        let mut sent = lock(&self.sent);
        let old = sent.start_again(new.clone());
        if old.is_incomplete {
            self.warn("no list was kept of all that it was sent before");
        }
        if old.columns == new {
            sent.read(&old.files, |records| sorter.add(records))?;
        } else if self.can_name_rows(&old.columns) {
            sent.read(&old.files, |records| sorter.add(with_other_columns(&records, &old.columns, &new)))?;
        }
        Ok(old.closed_until)
    }

    /// Gives `delete` the rows that the sink was sent earlier and that `table` lacks, and forgets all earlier keys but
    /// those that stay. The caller then sends the table, and has its keys noted.
    pub(super) fn delete_stale_rows(
        &self,
        table: &GatheredTable,
        stale: StaleRows,
        mut delete: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let sorter = Sorter::new(&self.env.store);
        let closed_until = self.take_earlier_keys(&sorter)?;
        // Without a key, a row is not replaced by being sent again, so every earlier one must go.
        for standing in [Standing::Present, Standing::Expired].into_iter().filter(|_| self.has_key) {
            table.read(standing, |chunks| chunks.iter().try_for_each(|chunk| sorter.add(self.marks_of(chunk))))?;
        }

        let (mut deletes, mut staying) = (Records::default(), Records::default());
        // The latest key that the sink is to have, or that has been deleted.
        let mut settled: Option<Vec<u8>> = None;
        net_counts(sorter, |earlier| {
            let stays = stale == StaleRows::OnlyOpen && earlier.closes_at <= closed_until;
            if earlier.closes_at == IN_NEW_TABLE {
                settled = Some(earlier.key.to_vec());
            } else if stays {
                staying.push(|out| earlier.put(out));
            } else if earlier.count > 0 && settled.as_deref() != Some(earlier.key) {
                let copies = if self.has_key { 1 } else { earlier.count };
                for _ in 0..copies {
                    deletes.push(|out| out.extend_from_slice(earlier.key));
                }
                settled = self.has_key.then(|| earlier.key.to_vec());
            }
            if deletes.len() + staying.len() >= DELETES_PER_CHUNK {
                lock(&self.sent).add(&std::mem::take(&mut staying))?;
                delete(self.as_deletes(&std::mem::take(&mut deletes)))?;
            }
            Ok(())
        })?;
        let mut sent = lock(&self.sent);
        sent.stored.closed_until = closed_until;
        sent.add(&staying)?;
        delete(self.as_deletes(&deletes))
    }

    /// A record for each row of the new table, which sorts before the earlier records of its key.
    fn marks_of(&self, chunk: &Chunk) -> Records {
        let (cells, mut records, mut key) = (chunk.cells(&self.key), Records::default(), Vec::new());
        for row in 0..chunk.rows {
            key.clear();
            encode_row(&cells, row, &mut key);
            records.push(|out| KeyCount { key: &key, closes_at: IN_NEW_TABLE, count: 1 }.put(out));
        }
        records
    }

    /// Makes deletes that have only their keys, and nulls in all other columns.
    fn as_deletes(&self, keys: &Records) -> Rows {
        let count = keys.len();
        let mut columns: Vec<ArrayRef> = self.columns.iter().map(|it| new_null_array(&it.ty.arrow(), count)).collect();
        for (column, values) in self.key.iter().zip(decode_rows(keys.iter(), &column_types(&self.key_columns()))) {
            columns[*column] = values;
        }
        Rows { columns, count, upserts: Some(arrow::buffer::BooleanBuffer::new_unset(count)) }
    }
}

/// Rewrites the keys of `records` from the columns `old` to `new`, which are found by name. One that `old` lacks is null.
/// A key that has no equal in the new types is left out.
fn with_other_columns(records: &Records, old: &[Column], new: &[Column]) -> Records {
    let counts: Vec<KeyCount> = records.iter().map(KeyCount::read).collect();
    let decoded = decode_rows(counts.iter().map(|count| count.key), &column_types(old));
    let mut is_lost = vec![false; counts.len()];
    let mut convert = |column: &Column| -> ArrayRef {
        let nulls = || new_null_array(&column.ty.arrow(), counts.len());
        let Some(index) = old.iter().position(|it| it.name == column.name) else { return nulls() };
        let converted = cast_values(&decoded[index], &old[index].ty, &column.ty).unwrap_or_else(nulls);
        let (before, after) = (Cells::new(&decoded[index]), Cells::new(&converted));
        for (row, is_lost) in is_lost.iter_mut().enumerate() {
            *is_lost |= after.is_null(row) && !before.is_null(row);
        }
        converted
    };
    let cells = Cells::all(&new.iter().map(&mut convert).collect::<Vec<_>>());

    let (mut rewritten, mut key) = (Records::default(), Vec::new());
    for (row, count) in counts.iter().enumerate().filter(|(row, _)| !is_lost[*row]) {
        key.clear();
        encode_row(&cells, row, &mut key);
        rewritten.push(|out| KeyCount { key: &key, ..*count }.put(out));
    }
    rewritten
}

/// Converts values to another type, if that is wider or is a kind of number too.
fn cast_values(values: &ArrayRef, from: &Type, to: &Type) -> Option<ArrayRef> {
    let Some(widening) = Widening::between(from, to) else {
        return (from.is_number() && to.is_number()).then(|| arrow::compute::cast(values, &to.arrow()).ok())?;
    };
    let (cells, mut widened, mut old) = (Cells::new(values), Records::default(), Vec::new());
    for row in 0..values.len() {
        old.clear();
        cells.encode(row, &mut old);
        widened.push(|out| widening.value(&mut ValueReader::new(&old), out));
    }
    decode_rows(widened.iter(), std::slice::from_ref(to)).pop()
}
