//! Puts the rows that a format has read in several groups back in the order of their messages.

use weir_exec::Result;
use weir_planner::Type;

use super::{MessageRows, PayloadColumns, gather_column};
use crate::format::DecodedRows;

/// The rows of some messages, in the order of those messages.
pub(crate) struct OrderedRows {
    /// The rows have a column for each wanted field, and their locators are the indexes of their messages.
    pub rows: DecodedRows,
    /// Whether each row deletes its key.
    pub deletes: Vec<bool>,
}

/// Merges the `groups` into one, ordered by message.
pub(crate) fn in_message_order(mut groups: Vec<MessageRows>, payload_columns: &PayloadColumns) -> Result<OrderedRows> {
    let mut malformed: Vec<_> = groups.iter_mut().flat_map(|group| group.rows.malformed.drain(..)).collect();
    malformed.sort_by_key(|row| row.locator);
    groups.retain(|group| !group.rows.locators.is_empty());

    let mut row_refs = Vec::new();
    for (index, group) in groups.iter().enumerate() {
        row_refs.extend((0..group.rows.locators.len()).map(|row| (index, row)));
    }
    let locator_of = |(group, row): &(usize, usize)| groups[*group].rows.locators[*row];
    row_refs.sort_by_key(locator_of);

    let mut columns = Vec::new();
    for (index, field) in payload_columns.fields.iter().enumerate() {
        let ty = if payload_columns.used[index] { &field.ty } else { &Type::Null };
        columns.push(gather_column(&groups, index, ty, &row_refs)?);
    }
    let locators = row_refs.iter().map(locator_of).collect();
    let deletes = row_refs.iter().map(|(group, _)| groups[*group].deletes).collect();
    Ok(OrderedRows { rows: DecodedRows { columns, locators, malformed }, deletes })
}
