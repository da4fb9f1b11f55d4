//! Compares what two flows would leave in their sinks, for `weir diff`.
//!
//! Each flow is run to the end of its input, and only the rows that remain then are compared. The order in which they
//! came, and changes that were later undone, make no difference.

use std::cmp::Ordering;
use std::sync::Arc;

use weir_planner::Type;
use weir_planner::physical::{Node, Op, Plan};

use super::dry_run::DryRun;
use super::row_text::{are_close, json_object};
use super::{Difference, DifferingRow};
use crate::{Connectors, Host, Result};

/// The rows that one sink would end up with.
pub struct Output {
    sink: Node,
    /// The text of each row, in sorted order.
    rows: Vec<String>,
}

/// Runs `plan` to the end of its input, and returns the rows of each of its sinks. No sink is opened. The sources must
/// be bounded.
///
/// The engine's clock stands at `now`, in microseconds since 1970. Give the same time to two flows that are to be
/// compared.
pub fn outputs(plan: &Plan, connectors: &dyn Connectors, host: &Arc<dyn Host>, now: i64) -> Result<Vec<Output>> {
    let mut plan = plan.clone();
    for node in &mut plan.nodes {
        // Whether a partition seems idle is a matter of timing, which must not show up as a difference.
        if let Op::Watermark(watermark) = &mut node.op {
            watermark.idle = None;
            watermark.advance = false;
        }
        // A sink that does not write by key keeps every row of a table, even two with one key.
        if let Op::Sink(sink) = &mut node.op
            && !sink.by_key
        {
            sink.key = None;
            sink.rekeyed = false;
        }
    }

    let dry_run = DryRun::new(&plan, connectors, host, now);
    dry_run.run(None, |engine| {
        engine.read_all_sources()?;
        engine.conclude()
    })?;
    let outputs = dry_run
        .collectors
        .iter()
        .map(|(node, collector)| Output { sink: plan.nodes[*node].clone(), rows: collector.rows() });
    Ok(outputs.collect())
}

impl Output {
    fn column_index(&self, name: &str) -> Option<usize> {
        self.sink.columns.iter().position(|column| column.name == name)
    }

    /// Whether both sinks have columns of the same names, in any order.
    fn has_same_columns(&self, other: &Output) -> bool {
        self.sink.columns.len() == other.sink.columns.len()
            && other.sink.columns.iter().all(|column| self.column_index(&column.name).is_some())
    }

    /// Whether both sinks write to the same target.
    fn has_same_target(&self, other: &Output) -> bool {
        self.sink.identity.computes == other.sink.identity.computes
    }

    /// What a report calls the sink.
    fn name(&self) -> String {
        format!("{} on line {}", self.sink.stage.text, self.sink.stage.line)
    }

    fn row_as_json(&self, index: usize) -> String {
        json_object(self.sink.columns.iter().map(|column| column.name.as_str()).zip(self.rows[index].lines()))
    }

    fn all_rows_as_json(&self) -> impl Iterator<Item = String> {
        (0..self.rows.len()).map(|index| self.row_as_json(index))
    }

    /// The rows in the form in which they are compared, sorted. The sink must have every one of `columns`.
    fn comparable_rows(&self, columns: &[ComparedColumn]) -> Vec<ComparableRow> {
        let column_indexes: Vec<usize> = columns.iter().filter_map(|column| self.column_index(column.name)).collect();
        let mut rows = Vec::with_capacity(self.rows.len());
        for (index, text) in self.rows.iter().enumerate() {
            let cells: Vec<&str> = text.lines().collect();
            let mut row = ComparableRow { exact: String::new(), floats: Vec::new(), index };
            for (column_index, column) in column_indexes.iter().zip(columns) {
                let cell = cells[*column_index];
                if column.is_float
                    && let Ok(float) = cell.parse::<f64>()
                {
                    row.floats.push(float);
                } else if matches!(self.sink.columns[*column_index].ty, Type::Decimal(_, 1..)) {
                    // A decimal's scale is no part of its value, so trailing zeros are dropped.
                    row.exact.push_str(cell.trim_end_matches('0').trim_end_matches('.'));
                } else {
                    row.exact.push_str(cell);
                }
                row.exact.push('\n');
            }
            rows.push(row);
        }
        rows.sort_by(ComparableRow::order);
        rows
    }
}

/// A column that the old and the new sink both have.
struct ComparedColumn<'a> {
    name: &'a str,
    /// Whether it holds floats in either sink. Its values are then compared with a tolerance.
    is_float: bool,
}

/// A row, split into the cells that must be equal and those that need only be close.
struct ComparableRow {
    /// A line for each cell. The line of a float is empty.
    exact: String,
    floats: Vec<f64>,
    /// The row's index in [`Output::rows`].
    index: usize,
}

impl ComparableRow {
    fn order(&self, other: &ComparableRow) -> Ordering {
        self.exact.cmp(&other.exact).then_with(|| self.floats.partial_cmp(&other.floats).unwrap_or(Ordering::Equal))
    }

    fn is_close_to(&self, other: &ComparableRow) -> bool {
        self.exact == other.exact && self.floats.iter().zip(&other.floats).all(|(a, b)| are_close(*a, *b))
    }
}

/// Finds the rows that only one of two paired sinks has, by merging their sorted rows.
fn compare(old: &Output, new: &Output) -> Difference {
    if !old.has_same_columns(new) {
        let removed = old.all_rows_as_json().map(DifferingRow::OnlyInFirst);
        let added = new.all_rows_as_json().map(DifferingRow::OnlyInSecond);
        let title = format!("{}: its columns have changed, so every row differs", new.name());
        return Difference { title, rows: removed.chain(added).collect() };
    }

    let is_float = |name: &str| {
        old.sink.columns.iter().chain(&new.sink.columns).any(|column| column.name == name && column.ty == Type::Float)
    };
    let columns: Vec<ComparedColumn> = old
        .sink
        .columns
        .iter()
        .map(|column| ComparedColumn { name: &column.name, is_float: is_float(&column.name) })
        .collect();
    let mut old_rows = old.comparable_rows(&columns).into_iter().peekable();
    let mut new_rows = new.comparable_rows(&columns).into_iter().peekable();

    let mut rows = Vec::new();
    loop {
        let order = match (old_rows.peek(), new_rows.peek()) {
            (None, None) => break,
            (Some(a), Some(b)) if a.is_close_to(b) => Ordering::Equal,
            (Some(a), Some(b)) => a.order(b),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        match order {
            Ordering::Equal => {
                old_rows.next();
                new_rows.next();
            }
            Ordering::Less => {
                rows.extend(old_rows.next().map(|row| DifferingRow::OnlyInFirst(old.row_as_json(row.index))))
            }
            Ordering::Greater => {
                rows.extend(new_rows.next().map(|row| DifferingRow::OnlyInSecond(new.row_as_json(row.index))))
            }
        }
    }

    let removed = rows.iter().filter(|row| matches!(row, DifferingRow::OnlyInFirst(_))).count();
    let title = format!(
        "{}: {removed} row(s) only in the old flow (-), {} only in the new (+), {} in both",
        new.name(),
        rows.len() - removed,
        old.rows.len() - removed
    );
    Difference { title, rows }
}

/// Says whether a sink of the old flow may be paired with one of the new flow.
type PairingRule = fn(&Output, &Output) -> bool;

/// The rules by which sinks are paired, from the strictest down. Each is applied to the sinks that are still unpaired.
/// Where several fit, they are paired in the order in which the flows list them.
const PAIRING_RULES: [PairingRule; 4] = [
    |old, new| old.has_same_target(new) && old.has_same_columns(new),
    Output::has_same_target,
    Output::has_same_columns,
    |_, _| true,
];

/// Pairs the sinks of an old flow with those of a new one, and returns a difference for each whose rows differ. If
/// only one flow has a sink, all its rows differ. The order of rows and the rounding of floats are ignored.
pub fn compare_outputs(old: &[Output], new: &[Output]) -> Vec<Difference> {
    let mut unpaired_old: Vec<&Output> = old.iter().collect();
    let mut counterparts: Vec<Option<&Output>> = vec![None; new.len()];
    for may_pair in PAIRING_RULES {
        for (new_output, counterpart) in new.iter().zip(&mut counterparts) {
            if counterpart.is_none()
                && let Some(index) = unpaired_old.iter().position(|old_output| may_pair(old_output, new_output))
            {
                *counterpart = Some(unpaired_old.remove(index));
            }
        }
    }

    let mut differences = Vec::new();
    for (new_output, counterpart) in new.iter().zip(counterparts) {
        differences.push(match counterpart {
            Some(old_output) => compare(old_output, new_output),
            None => Difference {
                title: format!("{}: only the new flow has it", new_output.name()),
                rows: new_output.all_rows_as_json().map(DifferingRow::OnlyInSecond).collect(),
            },
        });
    }
    for old_output in unpaired_old {
        differences.push(Difference {
            title: format!("{}: only the old flow has it", old_output.name()),
            rows: old_output.all_rows_as_json().map(DifferingRow::OnlyInFirst).collect(),
        });
    }
    differences.retain(|difference| !difference.rows.is_empty());
    differences
}
