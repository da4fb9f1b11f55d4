//! A `test` block, checked against its flow: a plan, and the steps to take it through.

use crate::Plan;

pub struct Test {
    pub name: String,
    /// Its only sinks are those of the expectations.
    pub plan: Plan,
    pub steps: Vec<Step>,
}

pub enum Step {
    /// A source is known by the start of its options' span, which is the same in a lookup's plan.
    Given {
        source: usize,
        rows: Vec<GivenRow>,
    },
    Expect(Expectation),
    Watermark(i64),
    Restart,
}

pub struct GivenRow {
    pub line: usize,
    pub raw: String,
    /// One for each of the source's columns, or why the row is malformed.
    pub cells: Result<Vec<Cell>, String>,
}

pub struct Expectation {
    pub stream: String,
    pub line: usize,
    /// The node that collects the stream's rows.
    pub sink: usize,
    /// Each has a place for every column, which is empty if the row does not name it.
    pub rows: Vec<Vec<Option<Cell>>>,
}

/// A value that fits its column's type.
#[derive(Clone)]
pub enum Cell {
    Null,
    /// Also a timestamp, duration, date or bool.
    Int(i64),
    Float(f64),
    Decimal(i128),
    Text(String),
    List(Vec<Cell>),
    Record(Vec<Cell>),
}
