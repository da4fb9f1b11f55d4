//! Puts the rows that a format has read in several groups back in the order of their messages.

use weir_exec::Result;
use weir_planner::Type;

use super::{Run, Wanted, merged};
use crate::format::Decoded;

/// The rows of some messages, in the order of those messages.
pub struct OrderedRows {
    /// The rows have a column for each wanted field, and their locators are the indexes of their messages.
    pub rows: Decoded,
    /// Whether each row deletes its key.
    pub deletes: Vec<bool>,
}

/// Merges the groups in `runs` into one, ordered by message.
pub fn in_message_order(mut runs: Vec<Run>, wanted: &Wanted) -> Result<OrderedRows> {
    let mut malformed: Vec<_> = runs.iter_mut().flat_map(|run| run.rows.malformed.drain(..)).collect();
    malformed.sort_by_key(|(locator, _)| *locator);
    runs.retain(|run| !run.rows.locators.is_empty());

    let mut picks = Vec::new();
    for (index, run) in runs.iter().enumerate() {
        picks.extend((0..run.rows.locators.len()).map(|row| (index, row)));
    }
    let locator_of = |(run, row): &(usize, usize)| runs[*run].rows.locators[*row];
    picks.sort_by_key(locator_of);

    let mut columns = Vec::new();
    for (index, field) in wanted.fields.iter().enumerate() {
        let ty = if wanted.used[index] { &field.ty } else { &Type::Null };
        columns.push(merged(&runs, index, ty, &picks)?);
    }
    let locators = picks.iter().map(locator_of).collect();
    let deletes = picks.iter().map(|(run, _)| runs[*run].deletes).collect();
    Ok(OrderedRows { rows: Decoded { columns, locators, malformed }, deletes })
}
