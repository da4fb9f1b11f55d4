//! Checks every kernel against a naive model, for each clause of the contract on `AggregateKernel`.
//!
//! The model keeps a key's rows in a list, and computes each result from scratch. Results are compared as text. The
//! accumulators go through their stored bytes between steps, so every test also covers saving and loading.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use proptest::prelude::*;
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, Ranking, Type};

use super::{
    Accumulators, KernelInputs, Overflow, RetractionMode, RunningStep, SequenceNumbers, Sliding, output_types,
    write_ranked_row,
};
use crate::data::chunk::{ChangeKinds, Chunk, Tag};
use crate::data::codec::ValueReader;
use crate::data::column::{Builder, Cells};
use crate::state::SlotValues;

// The indexes of the input's columns. `INT`, `FLOAT` and `DECIMAL` are all made from `TestRow::number`.
const ID: usize = 0;
const INT: usize = 1;
const FLOAT: usize = 2;
const DECIMAL: usize = 3;
const TEXT: usize = 4;

/// Makes decimals too large for 64 bits, so that their scores tie and only their sort keys order them.
const DECIMAL_FACTOR: i128 = 10i128.pow(25);
/// Makes floats that are exact, as are their sums and squares, so that the model has no rounding error.
const FLOAT_FACTOR: f64 = 0.25;
/// Some of these share their first seven bytes, which is all that a score sees.
const TEXTS: &[&str] = &["", "a", "b", "é", "prefix-", "prefix-a", "prefix-b"];
/// The slot that the tests use. It is not the first, so that a mix-up of slots shows.
const SLOT: u32 = 1;

#[derive(Clone, Copy, Debug)]
struct TestRow {
    /// The row's sequence number in a log, and its row key in a table.
    id: i64,
    number: Option<i64>,
    text: Option<&'static str>,
}

impl TestRow {
    fn float(&self) -> Option<f64> {
        self.number.map(|number| number as f64 * FLOAT_FACTOR)
    }

    fn decimal(&self) -> Option<i128> {
        self.number.map(|number| i128::from(number) * DECIMAL_FACTOR)
    }

    /// The value in `column` as weir prints it, or `None` for a null.
    fn printed(&self, column: usize) -> Option<String> {
        match column {
            ID => Some(self.id.to_string()),
            INT => self.number.map(|number| number.to_string()),
            FLOAT => self.float().map(print_float),
            DECIMAL => self.decimal().map(|decimal| decimal.to_string()),
            _ => self.text.map(String::from),
        }
    }
}

fn print_float(value: f64) -> String {
    ryu::Buffer::new().format(value).to_string()
}

/// Generates rows in a random order. There are enough to make a top-N buffer evict, and many of them tie.
fn shuffled_rows() -> impl Strategy<Value = Vec<TestRow>> {
    // The numbers near 4,000 are closer together than a percentile's buckets are wide.
    let number = prop_oneof![-3..4i64, 4000..4020i64, -4020..-4000i64];
    let values = (prop::option::weighted(0.9, number), prop::option::weighted(0.9, prop::sample::select(TEXTS)));
    let numbered = prop::collection::vec(values, 0..90).prop_map(|values| {
        values.into_iter().zip(0..).map(|((number, text), id)| TestRow { id, number, text }).collect::<Vec<_>>()
    });
    numbered.prop_shuffle()
}

fn input_columns() -> Vec<Column> {
    let types = [Type::Int, Type::Int, Type::Float, Type::Decimal(38, 0), Type::String];
    types.into_iter().map(|ty| Column::new("column", ty)).collect()
}

/// Aggregates that between them reach every kernel.
fn all_aggregates() -> Vec<Aggregate> {
    use AggregateFunction::*;

    let of = |function, column| Aggregate { function, input: Some(column) };
    let of_rows = |function| Aggregate { function, input: None };
    let ranking = |terms: &[(usize, bool)], prefers_later| Ranking {
        terms: terms.to_vec(),
        prefers_later,
        payload: vec![ID, TEXT],
    };

    let mut aggregates = vec![
        of_rows(Count),
        of(Count, TEXT),
        of(Stddev, FLOAT),
        of(Variance, FLOAT),
        of(CountDistinct, TEXT),
        of(ApproxDistinct, INT),
        of(LastN(3), INT),
        of(Lag, TEXT),
        of(LagBy(3), TEXT),
        of(Best(ranking(&[], false)), INT),
        of_rows(Best(ranking(&[], true))),
        of_rows(Best(ranking(&[(TEXT, false), (INT, true)], false))),
        of_rows(Best(ranking(&[(DECIMAL, true)], true))),
        of_rows(Top { ranking: ranking(&[(INT, false)], false), n: 3, with_ties: false }),
        of_rows(Top { ranking: ranking(&[(TEXT, true)], true), n: 2, with_ties: true }),
    ];
    aggregates.extend([INT, FLOAT, DECIMAL].map(|column| of(Sum, column)));
    aggregates.extend([INT, FLOAT, DECIMAL, TEXT].map(|column| of(Min, column)));
    aggregates.extend([INT, FLOAT, DECIMAL, TEXT].map(|column| of(Max, column)));
    aggregates.extend([0.0, 0.5, 1.0].map(|quantile| of(Percentile(quantile), FLOAT)));
    aggregates.extend([0.0, 0.25, 1.0].map(|share| of(ExactPercentile(share), FLOAT)));
    aggregates
}

/// Output rows, with each value as weir prints it.
type PrintedRows = Vec<Vec<String>>;

/// What a stage reads, which decides the kernel that an aggregate gets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum TestStream {
    Log,
    /// A log whose rows are retracted as they leave an `over` frame.
    SlidingFrame,
    FinalTable,
    ChangingTable,
}

/// One aggregate over one kind of stream.
#[derive(Debug)]
struct Scenario {
    aggregate: Aggregate,
    stream: TestStream,
}

fn scenarios(streams: &[TestStream]) -> Vec<Scenario> {
    let over = |&stream| all_aggregates().into_iter().map(move |aggregate| Scenario { aggregate, stream });
    streams.iter().flat_map(over).collect()
}

/// The model. It shares no code with the kernels.
mod model {
    use super::*;

    /// What the scenario's aggregate should output for a key that holds `rows`.
    pub(super) fn result(scenario: &Scenario, rows: &[TestRow]) -> PrintedRows {
        use AggregateFunction::*;

        // `ID` is never null, so it serves as the argument of an aggregate that has none.
        let argument = scenario.aggregate.input.unwrap_or(ID);
        let mut rows: Vec<TestRow> = rows.iter().copied().filter(|row| row.printed(argument).is_some()).collect();
        rows.sort_by_key(|row| row.id);
        let values: Vec<String> = rows.iter().filter_map(|row| row.printed(argument)).collect();
        let floats: Vec<f64> = rows.iter().filter_map(TestRow::float).collect();
        let first_by = |ascending| rows.iter().min_by(|a, b| compare(a, b, &[(argument, ascending)]));

        let value = match &scenario.aggregate.function {
            Top { ranking, n, with_ties } => return top(rows, ranking, *n, *with_ties),
            Best(ranking) => return vec![payload(ranked(rows, ranking).first(), ranking)],
            Count => Some(rows.len().to_string()),
            // A sketch of so few values is exact.
            CountDistinct | ApproxDistinct => Some(values.iter().collect::<BTreeSet<_>>().len().to_string()),
            _ if rows.is_empty() => None,
            Sum => {
                let sum = rows.iter().filter_map(|row| row.number).sum();
                TestRow { id: 0, number: Some(sum), text: None }.printed(argument)
            }
            Min => first_by(true).and_then(|row| row.printed(argument)),
            Max => first_by(false).and_then(|row| row.printed(argument)),
            Stddev => variance(&floats).map(f64::sqrt).map(print_float),
            Percentile(quantile) => Some(print_float(percentile(floats, *quantile, scenario.stream))),
            LastN(n) => Some(format!("[{}]", values[values.len().saturating_sub(*n)..].join(","))),
            Lag => values.last().cloned(),
            Correlation => unreachable!("its argument is a record, which these rows lack"),
            LagBy(n) => values.iter().nth_back(n - 1).cloned(),
            Variance => variance(&floats).map(print_float),
            ExactPercentile(share) => Some(print_float(interpolated_percentile(floats, *share))),
        };
        vec![vec![or_null(value)]]
    }

    fn or_null(value: Option<String>) -> String {
        value.unwrap_or_else(|| "null".into())
    }

    fn compare_values<T: Ord>(a: Option<T>, b: Option<T>, ascending: bool) -> Ordering {
        match (a, b) {
            (Some(a), Some(b)) if ascending => a.cmp(&b),
            (Some(a), Some(b)) => b.cmp(&a),
            (a, b) => a.is_none().cmp(&b.is_none()),
        }
    }

    fn compare(a: &TestRow, b: &TestRow, terms: &[(usize, bool)]) -> Ordering {
        let by_term = |&(column, ascending): &(usize, bool)| match column {
            TEXT => compare_values(a.text, b.text, ascending),
            _ => compare_values(a.number, b.number, ascending),
        };
        terms.iter().map(by_term).fold(Ordering::Equal, Ordering::then)
    }

    /// Puts the best row first. `rows` must be in the order of their ids, which the stable sort keeps among ties.
    fn ranked(mut rows: Vec<TestRow>, ranking: &Ranking) -> Vec<TestRow> {
        if ranking.prefers_later {
            rows.reverse();
        }
        rows.sort_by(|a, b| compare(a, b, &ranking.terms));
        rows
    }

    fn payload(row: Option<&TestRow>, ranking: &Ranking) -> Vec<String> {
        ranking.payload.iter().map(|column| or_null(row.and_then(|row| row.printed(*column)))).collect()
    }

    fn top(rows: Vec<TestRow>, ranking: &Ranking, n: usize, with_ties: bool) -> PrintedRows {
        let rows = ranked(rows, ranking);
        let mut output = Vec::new();
        for (index, row) in rows.iter().enumerate() {
            if index < n || (with_ties && compare(row, &rows[n - 1], &ranking.terms).is_eq()) {
                output.push([payload(Some(row), ranking), vec![(index + 1).to_string()]].concat());
            }
        }
        output
    }

    fn variance(values: &[f64]) -> Option<f64> {
        let count = values.len() as f64;
        // This sum counts each pair of values twice.
        let differences: f64 = values.iter().flat_map(|a| values.iter().map(move |b| (a - b) * (a - b))).sum();
        (values.len() >= 2).then(|| differences / 2.0 / (count * (count - 1.0)))
    }

    fn interpolated_percentile(mut values: Vec<f64>, share: f64) -> f64 {
        values.sort_by(f64::total_cmp);
        let position = share * (values.len() - 1) as f64;
        values[position.floor() as usize] * (1.0 - position.fract())
            + values[position.ceil() as usize] * position.fract()
    }

    fn percentile(mut values: Vec<f64>, quantile: f64, stream: TestStream) -> f64 {
        let edge_of = |value: f64| f64::from_bits(value.to_bits() >> 44 << 44);
        values.sort_by(f64::total_cmp);
        let rank = ((quantile * values.len() as f64).ceil() as usize).max(1);
        let edge = edge_of(values[rank - 1]);
        let clamped = edge.clamp(values[0], values[values.len() - 1]);
        if clamped == edge || stream == TestStream::Log {
            return clamped;
        }

        // The floats of one bucket are evenly spaced, so the mean of their bits is the bits of their mean.
        values.retain(|value| edge_of(*value) == edge);
        let bits: u128 = values.iter().map(|value| u128::from(value.to_bits())).sum();
        f64::from_bits((bits / values.len() as u128) as u64)
    }
}

thread_local! {
    /// With so low a limit, the states of these tests are now inline and now in the table.
    static OVERFLOW: Overflow = Overflow { table: crate::testing::ordered_table(), max_inline_rows: 1 };
}

impl Scenario {
    fn aggregates(&self) -> &[Aggregate] {
        std::slice::from_ref(&self.aggregate)
    }

    /// Makes empty accumulators whose last slot is [`SLOT`].
    fn accumulators(&self) -> Accumulators {
        let columns = input_columns();
        let overflow = &OVERFLOW.with(Overflow::clone);
        let mut accumulators = match self.stream {
            TestStream::Log => Accumulators::for_log(self.aggregates(), &columns, RetractionMode::Never, overflow),
            TestStream::SlidingFrame => {
                Accumulators::for_log(self.aggregates(), &columns, RetractionMode::OldestFirst, overflow)
            }
            TestStream::FinalTable => {
                Accumulators::for_table(self.aggregates(), &columns, RetractionMode::Never, overflow)
            }
            TestStream::ChangingTable => {
                Accumulators::for_table(self.aggregates(), &columns, RetractionMode::Refilled, overflow)
            }
        };
        accumulators.grow(SLOT as usize + 1);
        accumulators
    }

    fn inserts(&self, rows: &[TestRow]) -> KernelInputs {
        self.inputs(rows, ChangeKinds::from_inserts(None))
    }

    fn retractions(&self, rows: &[TestRow]) -> KernelInputs {
        self.inputs(rows, ChangeKinds::retractions(rows.len()))
    }

    fn inputs(&self, rows: &[TestRow], kinds: ChangeKinds) -> KernelInputs {
        let decimals: Decimal128Array = rows.iter().map(TestRow::decimal).collect();
        let columns: Vec<ArrayRef> = vec![
            Arc::new(rows.iter().map(|row| row.id).collect::<Int64Array>()),
            Arc::new(rows.iter().map(|row| row.number).collect::<Int64Array>()),
            Arc::new(rows.iter().map(TestRow::float).collect::<Float64Array>()),
            Arc::new(decimals.with_precision_and_scale(38, 0).unwrap()),
            Arc::new(rows.iter().map(|row| row.text).collect::<StringArray>()),
        ];
        let chunk = Chunk::new(columns, rows.len()).with_change_kinds(kinds);
        match self.stream {
            TestStream::Log | TestStream::SlidingFrame => KernelInputs::new(
                self.aggregates(),
                &chunk,
                SequenceNumbers::Listed(rows.iter().map(|row| row.id).collect()),
            ),
            TestStream::FinalTable | TestStream::ChangingTable => {
                let row_keys = BinaryArray::from_iter_values(rows.iter().map(|row| row.id.to_be_bytes()));
                KernelInputs::new(
                    self.aggregates(),
                    &chunk.with_tag(Tag::RowKey, row_keys),
                    SequenceNumbers::StartingAt(0),
                )
            }
        }
    }

    fn insert(&self, accumulators: &mut Accumulators, rows: &[TestRow]) {
        accumulators.update(&self.inserts(rows), &indexes(rows), &vec![SLOT; rows.len()]);
    }

    fn retract(&self, accumulators: &mut Accumulators, rows: &[TestRow]) {
        accumulators.update(&self.retractions(rows), &indexes(rows), &vec![SLOT; rows.len()]);
    }

    /// Refills [`SLOT`] from all of its `rows`, as an operator would.
    fn refill(&self, accumulators: &mut Accumulators, rows: &[TestRow]) {
        let inputs = self.inserts(rows);
        let input = inputs.iter().next().unwrap();
        let mut ranked = BTreeSet::new();
        for row in (0..rows.len()).filter(|row| !input.skips(*row)) {
            let mut bytes = Vec::new();
            write_ranked_row(input, row, &mut bytes);
            ranked.insert(bytes);
        }
        accumulators.refill(SLOT, |_, from, visit| _ = ranked.range(from.to_vec()..).all(|row| visit(row)));
    }

    fn builders(&self) -> Vec<Builder> {
        Builder::all(&output_types(self.aggregates(), &input_columns()), 0)
    }

    /// Asserts that `slot` gives the model's result for `rows`.
    #[track_caller]
    fn assert_holds(&self, accumulators: &Accumulators, slot: u32, rows: &[TestRow]) {
        let mut builders = self.builders();
        accumulators.write(&[slot], &mut builders);
        let expected = model::result(self, rows);
        assert_eq!(print(builders), expected, "{self:?}");
        assert_eq!(accumulators.output_rows(slot), expected.len(), "{self:?}");
    }
}

fn indexes(rows: &[TestRow]) -> Vec<u32> {
    (0..rows.len() as u32).collect()
}

fn print(builders: Vec<Builder>) -> PrintedRows {
    let arrays = Builder::finish_all(builders);
    let columns = Cells::all(&arrays);
    (0..arrays[0].len()).map(|row| columns.iter().map(|cells| cells.shown(row)).collect()).collect()
}

/// Takes the state in [`SLOT`] through its stored bytes, and checks that loading reads all of them and changes none.
fn reloaded(accumulators: &Accumulators) -> Accumulators {
    let mut bytes = Vec::new();
    accumulators.save(SLOT, &mut bytes);

    let mut loaded = accumulators.empty_like();
    loaded.grow(SLOT as usize + 1);
    let mut reader = ValueReader::new(&bytes);
    loaded.load(SLOT, &mut reader);
    assert!(reader.is_empty());

    let mut saved_again = Vec::new();
    loaded.save(SLOT, &mut saved_again);
    assert_eq!(saved_again, bytes);
    loaded
}

fn check_inserts(scenario: &Scenario, rows: &[TestRow], batch_size: usize) {
    let table = OVERFLOW.with(|overflow| overflow.table.clone());
    let rows_before = table.len();
    let mut accumulators = scenario.accumulators();
    let mut inserted = Vec::new();
    for batch in rows.chunks(batch_size) {
        scenario.insert(&mut accumulators, batch);
        inserted.extend_from_slice(batch);
        accumulators = reloaded(&accumulators);
        scenario.assert_holds(&accumulators, SLOT, &inserted);
    }
    accumulators.discard(SLOT);
    scenario.assert_holds(&reloaded(&accumulators), SLOT, &[]);
    // Only the table's next id may have been added.
    assert!(table.len() <= rows_before.max(1), "{scenario:?}");
}

/// Inserts only the rows that are flagged as able to change the state, and expects the result of all rows.
fn check_skipping_unflagged_rows(scenario: &Scenario, rows: &[TestRow], batch_size: usize) {
    let mut accumulators = scenario.accumulators();
    for batch in rows.chunks(batch_size) {
        let mut flags = vec![false; batch.len()];
        accumulators.flag_candidates(&scenario.inserts(batch), &indexes(batch), &vec![SLOT; batch.len()], &mut flags);
        let flagged: Vec<TestRow> = batch.iter().zip(flags).filter(|(_, flag)| *flag).map(|(row, _)| *row).collect();
        scenario.insert(&mut accumulators, &flagged);
    }
    scenario.assert_holds(&accumulators, SLOT, rows);
}

/// Merges the state of each batch into one slot, and then that slot into another that has rows of its own.
fn check_merging(scenario: &Scenario, rows: &[TestRow], batch_size: usize) {
    let (first_half, second_half) = rows.split_at(rows.len() / 2);
    let mut merged = scenario.accumulators();
    for batch in first_half.chunks(batch_size).chain([&[][..]]) {
        let mut partial = scenario.accumulators();
        scenario.insert(&mut partial, batch);
        merged.merge(&reloaded(&partial), &[SLOT], &[0]);
    }
    scenario.insert(&mut merged, second_half);
    for accumulator in merged.sliding(Sliding::Subtraction) {
        accumulator.merge_within(0, SLOT);
        accumulator.subtract_within(0, SLOT);
    }
    scenario.assert_holds(&merged, 0, first_half);
    scenario.assert_holds(&merged, SLOT, second_half);

    merged.absorb_within(0, SLOT);
    scenario.assert_holds(&merged, SLOT, rows);
    scenario.assert_holds(&merged, 0, &[]);
}

/// Inserts all rows and retracts them batch by batch, with refills as an operator would give them. One row of each
/// batch is inserted again, so that inserts also reach a state that has lost rows. Returns the number of refills.
fn check_retractions(scenario: &Scenario, rows: &[TestRow], batch_size: usize) -> usize {
    let mut present = rows.to_vec();
    present.sort_by_key(|row| row.id);
    let mut accumulators = scenario.accumulators();
    scenario.insert(&mut accumulators, &present);

    let mut refills = 0;
    while !present.is_empty() {
        let is_present = |row: &&TestRow| present.iter().any(|other| other.id == row.id);
        let batch: Vec<TestRow> = rows.iter().filter(is_present).take(batch_size).copied().collect();
        let (leaving, returning) = batch.split_at((batch.len() - 1).max(1));
        scenario.retract(&mut accumulators, &batch);
        scenario.insert(&mut accumulators, returning);
        present.retain(|row| leaving.iter().all(|other| other.id != row.id));

        accumulators = reloaded(&accumulators);
        if accumulators.needs_refill(SLOT) {
            scenario.refill(&mut accumulators, &present);
            refills += 1;
        }
        scenario.assert_holds(&accumulators, SLOT, &present);
    }
    refills
}

/// Retracts rows in a partial state that never had them, and merges it with the state that has.
fn check_partial_retractions(scenario: &Scenario, rows: &[TestRow]) {
    let (leaving, staying) = rows.split_at(rows.len() / 3);
    let (old_rows, new_rows) = rows.split_at(2 * rows.len() / 3);
    for is_old_first in [true, false] {
        let mut old = scenario.accumulators();
        scenario.insert(&mut old, old_rows);
        let mut changes = scenario.accumulators();
        scenario.retract(&mut changes, leaving);
        scenario.insert(&mut changes, new_rows);

        let (into, from) = if is_old_first { (old, changes) } else { (changes, old) };
        let mut merged = reloaded(&into);
        merged.merge(&reloaded(&from), &[SLOT], &[SLOT]);
        scenario.assert_holds(&merged, SLOT, staying);
    }
}

/// Checks each row's running value. In a sliding frame, it covers the last `frame_rows` rows. The key is reset once.
fn check_running_values(scenario: &Scenario, rows: &[TestRow], frame_rows: usize) {
    let mut steps = Vec::new();
    let mut expected = Vec::new();
    let mut frame_start = 0;
    for index in 0..rows.len() {
        if index == rows.len() / 2 {
            steps.push(RunningStep::Reset { slot: SLOT });
            frame_start = index;
        }
        if scenario.stream == TestStream::SlidingFrame && index - frame_start == frame_rows {
            steps.push(RunningStep::Retract { row: frame_start as u32, slot: SLOT });
            frame_start += 1;
        }
        steps.push(RunningStep::Add { row: index as u32, slot: SLOT });
        let frame_end = if scenario.aggregate.function.is_lag() { index } else { index + 1 };
        expected.extend(model::result(scenario, &rows[frame_start..frame_end]));
    }

    let mut builders = scenario.builders();
    scenario.accumulators().write_running(&scenario.inserts(rows), &scenario.retractions(rows), &steps, &mut builders);
    assert_eq!(print(builders), expected, "{scenario:?}");
}

const ALL_STREAMS: &[TestStream] =
    &[TestStream::Log, TestStream::SlidingFrame, TestStream::FinalTable, TestStream::ChangingTable];

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, ..crate::testing::seeded() })]

    #[test]
    fn inserts_in_any_order_give_the_models_result(rows in shuffled_rows(), batch_size in 4..40usize) {
        for scenario in scenarios(ALL_STREAMS) {
            check_inserts(&scenario, &rows, batch_size);
        }
    }

    #[test]
    fn a_row_that_is_not_flagged_changes_nothing(rows in shuffled_rows(), batch_size in 4..20usize) {
        for scenario in scenarios(ALL_STREAMS) {
            check_skipping_unflagged_rows(&scenario, &rows, batch_size);
        }
    }

    #[test]
    fn partial_states_merge_in_any_order(rows in shuffled_rows(), batch_size in 2..40usize) {
        for scenario in scenarios(ALL_STREAMS) {
            check_merging(&scenario, &rows, batch_size);
        }
    }

    #[test]
    fn retracted_rows_leave_no_trace(rows in shuffled_rows(), batch_size in 3..12usize) {
        for scenario in scenarios(&[TestStream::ChangingTable]) {
            check_retractions(&scenario, &rows, batch_size);
        }
    }

    #[test]
    fn a_partial_state_may_retract_rows_that_it_never_had(rows in shuffled_rows()) {
        for scenario in scenarios(&[TestStream::ChangingTable]) {
            let is_ranking = KernelInputs::needs_sequence_numbers(&scenario.aggregate);
            if !is_ranking {
                check_partial_retractions(&scenario, &rows);
            }
        }
    }

    #[test]
    fn running_values_follow_their_frame(mut rows in shuffled_rows(), frame_rows in 1..30usize) {
        rows.sort_by_key(|row| row.id);
        for scenario in scenarios(&[TestStream::Log, TestStream::SlidingFrame]) {
            check_running_values(&scenario, &rows, frame_rows);
        }
    }
}

#[test]
fn retracting_the_best_rows_first_needs_a_refill_only_when_the_spare_rows_are_gone() {
    let rows: Vec<TestRow> = (0..200).map(|id| TestRow { id, number: Some(id), text: None }).collect();
    let aggregate = Aggregate { function: AggregateFunction::Min, input: Some(INT) };
    let scenario = Scenario { aggregate, stream: TestStream::ChangingTable };
    // The buffer starts with 17 rows, and each refill brings as many again.
    assert_eq!(check_retractions(&scenario, &rows, 1), 11);
}
