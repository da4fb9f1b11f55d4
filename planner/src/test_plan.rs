//! The planned form of a `test` block: a plan, and the steps through which `weir test` takes it.
//!
//! The block has been checked against its flow, so every name is resolved and every value has its column's type.

use crate::physical::Plan;

/// One `test` block, ready to run.
pub struct FlowTest {
    pub name: String,
    /// The plan to run. Its only sinks are those that collect rows for the expectations.
    pub plan: Plan,
    pub steps: Vec<Step>,
}

/// One step of a test. The steps run in the order in which they are written.
pub enum Step {
    /// Feeds `rows` in place of a source. `source` is the offset in the flow's text at which the source's options
    /// start. Unlike a node's index, that offset is the same in the separate plan of a lookup.
    Given { source: usize, rows: Vec<GivenRow> },
    /// Compares a stream's rows so far with the expected ones.
    Expect(Expectation),
    /// Raises every watermark to this instant, in microseconds since 1970.
    Watermark(i64),
    /// Takes a checkpoint, and continues in a new engine that resumes from it.
    Restart,
}

/// One row of a `given` step.
pub struct GivenRow {
    /// The line of the flow on which the row is written.
    pub line: usize,
    /// The row as it is written in the flow.
    pub raw: String,
    /// A value for each of the source's columns, or the reason why the row is malformed.
    pub cells: Result<Vec<Cell>, String>,
}

/// The rows that an `expect` step requires a stream to have.
pub struct Expectation {
    pub stream: String,
    /// The line of the flow on which the step is written.
    pub line: usize,
    /// The index of the node that collects the stream's rows.
    pub sink: usize,
    /// Each row has an element for every column of the stream. It is `None` if the row does not name that column.
    pub rows: Vec<Vec<Option<Cell>>>,
}

/// One value of a test's row, which fits its column's type.
#[derive(Clone)]
pub enum Cell {
    Null,
    /// An int, or the integer that holds a timestamp, a duration, a date or a bool.
    Int(i64),
    Float(f64),
    /// The unscaled value, at the scale of the column.
    Decimal(i128),
    Text(String),
    List(Vec<Cell>),
    Record(Vec<Cell>),
}
