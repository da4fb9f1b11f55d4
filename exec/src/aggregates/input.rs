//! A chunk as each aggregate sees it, and the order in which an aggregate ranks the chunk's rows.
//!
//! A row has two measures of how good it is. Its *sort key* is exact: bytes that are smaller for a better row. Its
//! *score* is cheap: one integer that is never smaller for a better row. Rows with different scores need no sort keys
//! to be compared. Both measures are stored in state, so neither may change.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BinaryArray, NullArray};
use arrow::buffer::ScalarBuffer;
use weir_planner::Ranking;
use weir_planner::physical::{Aggregate, AggregateFunction};

use crate::Result;
use crate::data::chunk::{ChangeKinds, Chunk};
use crate::data::codec::{encode_row, invert, put_int, put_sort_term};
use crate::data::column::{Cells, Kind};
use crate::data::prefetch::prefetch_start;

/// The sequence numbers of a chunk's rows. They count rows in their order of arrival at the stage, and break ties.
#[derive(Clone)]
pub(crate) enum SequenceNumbers {
    /// The rows are numbered consecutively, starting from this number.
    StartingAt(i64),
    /// Each row has its number listed.
    Listed(Arc<[i64]>),
}

/// One chunk, prepared for each of a stage's aggregates.
pub(crate) struct KernelInputs(Vec<KernelInput>);

impl KernelInputs {
    pub(crate) fn new(aggregates: &[Aggregate], chunk: &Chunk, sequence_numbers: SequenceNumbers) -> Self {
        let prepare = |aggregate| KernelInput::new(aggregate, chunk, sequence_numbers.clone());
        KernelInputs(aggregates.iter().map(prepare).collect())
    }

    /// Prepares these `rows` of a chunk, which are then numbered in that order. Their payloads are not copied, since
    /// most rows lose, and the others are copied into state anyway.
    pub(crate) fn of_rows(
        aggregates: &[Aggregate],
        chunk: &Chunk,
        rows: Vec<u32>,
        sequence_numbers: SequenceNumbers,
    ) -> Result<Self> {
        let ordering = aggregates.iter().filter_map(ranking_of).flat_map(|ranking| ranking.terms).map(|term| term.0);
        let copied_columns: Vec<usize> = aggregates.iter().filter_map(|it| it.input).chain(ordering).collect();
        let has_other_payload =
            |ranking: &Ranking| ranking.payload.iter().any(|column| !copied_columns.contains(column));
        let late_payloads: Vec<_> = aggregates.iter().map(|it| ranking_of(it).filter(has_other_payload)).collect();
        let payload_rows = late_payloads.iter().any(Option::is_some).then(|| ScalarBuffer::from(rows.clone()));

        let mut inputs =
            KernelInputs::new(aggregates, &chunk.keep_columns(&copied_columns).take(rows)?, sequence_numbers);
        for (input, ranking) in inputs.0.iter_mut().zip(late_payloads) {
            if let Some(ranking) = ranking {
                input.payload = chunk.cells(&ranking.payload);
                input.payload_rows = payload_rows.clone();
            }
        }
        Ok(inputs)
    }

    /// Gives `visit` each column of each payload that was not copied, with the index there of each of `rows`.
    #[inline(always)]
    pub(crate) fn for_each_payload_cell(&self, rows: &[u32], visit: impl Fn(&Cells, usize)) {
        for input in &self.0 {
            let Some(payload_rows) = &input.payload_rows else { continue };
            for cells in &input.payload {
                rows.iter().for_each(|row| visit(cells, payload_rows[*row as usize] as usize));
            }
        }
    }

    /// Whether `aggregate` ranks rows. If no aggregate of a stage does, its sequence numbers are never read.
    pub(crate) fn needs_sequence_numbers(aggregate: &Aggregate) -> bool {
        ranking_of(aggregate).is_some()
    }

    /// Asks the processor to fetch the first of these `rows`, in the columns that are read for every row.
    #[inline]
    pub(crate) fn prefetch(&self, rows: Range<usize>) {
        for input in &self.0 {
            input.order_by.first().map_or(&input.argument, |column| &column.cells).prefetch(rows.clone());
            if let SequenceNumbers::Listed(numbers) = &input.sequence_numbers {
                prefetch_start(&numbers[rows.clone()]);
            }
            if let Some(payload_rows) = &input.payload_rows {
                prefetch_start(&payload_rows[rows.clone()]);
            }
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &KernelInput> {
        self.0.iter()
    }
}

/// The columns of one chunk that one aggregate reads.
pub(crate) struct KernelInput {
    /// The aggregate's argument. It is an empty column if there is none, as in `count()`.
    pub argument: Cells,
    /// Whether each row is an insert or a retraction.
    pub change_kinds: ChangeKinds,
    /// Whether the aggregate ranks rows.
    pub is_ranked: bool,
    argument_has_nulls: bool,
    /// The columns that rank the rows, most significant first.
    order_by: Vec<OrderByColumn>,
    /// Whether a tie goes to the larger sequence number or row key, and not to the smaller.
    prefers_later: bool,
    /// The columns that a ranking aggregate outputs for the rows that it picks.
    payload: Vec<Cells>,
    /// The index of each row in `payload`, if that has the rows in another order.
    payload_rows: Option<ScalarBuffer<u32>>,
    /// A table's row keys, which break ties in place of the sequence numbers.
    row_keys: Option<BinaryArray>,
    sequence_numbers: SequenceNumbers,
}

/// A column that ranks rows, and its direction.
struct OrderByColumn {
    cells: Cells,
    ascending: bool,
}

/// How `aggregate` ranks rows, if it does. The plan leaves this implicit for `min`, `max`, `last_n` and `lag`.
pub(crate) fn ranking_of(aggregate: &Aggregate) -> Option<Ranking> {
    let payload = || aggregate.input.into_iter().collect();
    let by_argument = |ascending: bool| Ranking {
        terms: aggregate.input.map(|column| (column, ascending)).into_iter().collect(),
        prefers_later: false,
        payload: payload(),
    };
    match aggregate.function {
        AggregateFunction::Min => Some(by_argument(true)),
        AggregateFunction::Max => Some(by_argument(false)),
        AggregateFunction::LastN(_) | AggregateFunction::Lag | AggregateFunction::LagBy(_) => {
            Some(Ranking { terms: Vec::new(), prefers_later: true, payload: payload() })
        }
        _ => aggregate.ranking().cloned(),
    }
}

/// The first seven bytes of `text`, padded with zeros, as an integer that orders as they do and is never negative.
fn text_prefix(text: &str) -> i64 {
    (0..7).fold(0, |bits, index| bits << 8 | i64::from(text.as_bytes().get(index).copied().unwrap_or(0)))
}

/// The nearest number of 64 bits that can be negated.
#[inline(always)]
fn narrowed(value: i128) -> i64 {
    i64::try_from(value).unwrap_or(if value < 0 { i64::MIN } else { i64::MAX }).max(-i64::MAX)
}

impl KernelInput {
    fn new(aggregate: &Aggregate, chunk: &Chunk, sequence_numbers: SequenceNumbers) -> Self {
        let cells_of = |column: usize| Cells::new(&chunk.columns[column]);
        let argument = aggregate.input.map_or_else(|| Cells::new(&NullArray::new(0)), cells_of);
        let ranking = ranking_of(aggregate);
        let terms = ranking.iter().flat_map(|ranking| &ranking.terms);
        let order_by = terms.map(|&(column, ascending)| OrderByColumn { cells: cells_of(column), ascending }).collect();

        KernelInput {
            argument_has_nulls: argument.has_nulls(),
            argument,
            change_kinds: chunk.change_kinds(),
            is_ranked: ranking.is_some(),
            order_by,
            prefers_later: ranking.as_ref().is_some_and(|ranking| ranking.prefers_later),
            payload: ranking.map_or_else(Vec::new, |ranking| chunk.cells(&ranking.payload)),
            payload_rows: None,
            row_keys: chunk.row_keys().cloned(),
            sequence_numbers,
        }
    }

    /// Whether every row is an insert, and has an argument that is not null.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        !self.argument_has_nulls && self.change_kinds.are_all_inserts()
    }

    /// Whether the aggregate ignores the row, because its argument is null.
    #[inline]
    pub(crate) fn skips(&self, row: usize) -> bool {
        self.argument_has_nulls && self.argument.is_null(row)
    }

    #[inline(always)]
    fn sequence_number(&self, row: usize) -> i64 {
        match &self.sequence_numbers {
            SequenceNumbers::StartingAt(first) => first + row as i64,
            SequenceNumbers::Listed(numbers) => numbers[row],
        }
    }

    /// A number that is never smaller for a better row. It comes from the first column that ranks the rows, or from the
    /// sequence number if there is no such column. Rows with equal scores must be compared by their sort keys.
    #[inline(always)]
    pub(crate) fn score(&self, row: usize) -> i64 {
        let (value, ascending) = match self.order_by.first() {
            // Only the row key orders these rows, so they all get the same score.
            None if self.row_keys.is_some() => return 0,
            None => (self.sequence_number(row), !self.prefers_later),
            Some(column) if column.cells.is_null(row) => return i64::MIN,
            Some(OrderByColumn { cells: Cells { kind: Kind::Text(text), .. }, ascending }) => {
                (text_prefix(text.value(row)), *ascending)
            }
            Some(OrderByColumn { cells, ascending }) => (narrowed(cells.sortable_int(row)), *ascending),
        };
        if ascending { -value } else { value }
    }

    /// Each of `rows` comes with an item. `visit` is given that, and the row's [score](KernelInput::score).
    #[inline(always)]
    pub(crate) fn for_each_score<T>(&self, rows: impl Iterator<Item = (u32, T)>, mut visit: impl FnMut(T, i64)) {
        match self.order_by.first() {
            Some(OrderByColumn { cells, ascending }) if !cells.has_nulls() && !matches!(cells.kind, Kind::Text(_)) => {
                let sign = if *ascending { -1 } else { 1 };
                cells.for_each_sortable_int(rows, |item, value| visit(item, sign * narrowed(value)));
            }
            _ => rows.for_each(|(row, item)| visit(item, self.score(row as usize))),
        }
    }

    /// Appends the row's sort key, whose bytes are smaller for a better row.
    ///
    /// The key holds the columns that rank the rows, and then the tie-breaker: the row key or the sequence number.
    /// Returns the index in `out` at which the tie-breaker starts.
    #[inline]
    pub(crate) fn write_sort_key(&self, row: usize, out: &mut Vec<u8>) -> usize {
        for OrderByColumn { cells, ascending } in &self.order_by {
            put_sort_term(cells, row, *ascending, out);
        }

        let order_by_end = out.len();
        match &self.row_keys {
            Some(keys) => out.extend_from_slice(keys.value(row)),
            None => put_int(self.sequence_number(row), out),
        }
        if self.prefers_later {
            invert(&mut out[order_by_end..]);
        }
        order_by_end
    }

    /// Appends the row's values in the columns that the aggregate outputs.
    #[inline]
    pub(crate) fn write_payload(&self, row: usize, out: &mut Vec<u8>) {
        encode_row(&self.payload, self.payload_rows.as_ref().map_or(row, |rows| rows[row] as usize), out);
    }
}
