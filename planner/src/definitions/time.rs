//! How a flow knows that time has passed.

/// Follows a timestamp column, and declares that no row will come that is more than `delay` behind the latest one.
#[derive(Clone, Debug)]
pub struct Watermark {
    pub column: usize,
    pub delay: i64,
    /// How long a partition may be silent before it stops holding the watermark back.
    pub idle: Option<i64>,
    /// Whether the watermark follows the wall clock while all partitions are idle.
    pub advance: bool,
    /// A row that is further than this ahead of the wall clock does not move the watermark.
    pub max_ahead: Option<i64>,
}

/// What tells a window that no more of its rows will come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Basis {
    Watermark,
    /// Nothing does, until the input ends.
    End,
    /// The wall clock, which also gives each row its time.
    Arrival,
    /// The start of the first window that is still open in the stage before.
    WindowStart,
    /// The end of the last window that the stage before has closed. The value is that stage's allowed lateness.
    WindowEnd(i64),
}
