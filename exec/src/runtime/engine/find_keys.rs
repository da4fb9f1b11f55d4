//! Finds out whether a table query names whole keys of the aggregation that keeps its rows.
//!
//! Only those keys then need to be read. Their rows still go through the query's conditions, so a key too many does no
//! harm. Whenever a key might be missed, the whole table is read instead.

use weir_planner::Type;
use weir_planner::physical::Op;
use weir_values::TimeFormat;

use super::Engine;
use crate::TableQuery;
use crate::data::codec::NULL;
use crate::data::column::{Builder, Cells};
use crate::data::keys::Keys;

/// A query with more possible keys than this reads the whole table. Each string that is `null` doubles their number.
const MAX_KEYS: usize = 256;

impl Engine<'_> {
    /// The keys, in the nearest node that keeps the table's rows, of all the rows that can meet the query's conditions.
    /// Returns `None` if the conditions do not tell.
    pub(crate) fn keys_of_query(&self, query: &TableQuery) -> Option<Keys> {
        // Each condition is followed upstream for as long as its column is only passed on.
        let mut conditions: Vec<(usize, &str)> =
            query.conditions.iter().map(|(column, text)| (*column, text.as_str())).collect();
        let mut index = query.node;
        while !self.has_current_rows(index) {
            let node = &self.plan.nodes[index];
            let [input] = node.inputs[..] else { return None };
            match &node.op {
                Op::Project(exprs) => {
                    let in_input = |(column, text): (usize, _)| Some((exprs[column].0.as_column()?, text));
                    conditions = conditions.into_iter().filter_map(in_input).collect();
                }
                Op::Join(_) => conditions.retain(|(column, _)| *column < self.plan.nodes[input].columns.len()),
                Op::Filter(_) | Op::Gate { .. } => {}
                _ => return None,
            }
            index = input;
        }

        let node = &self.plan.nodes[index];
        let Op::Group(group) = &node.op else { return None };
        // Without a key there is one group, which may be a long top-N.
        if group.keyed.keys.is_empty() {
            return None;
        }
        let mut keys = vec![Vec::new()];
        for (column, planned) in node.columns[..group.keyed.keys.len()].iter().enumerate() {
            let (_, text) = conditions.iter().find(|(tested, _)| *tested == column)?;
            let values = values_printed_as(text, &planned.ty)?;
            keys = keys.iter().flat_map(|key| values.iter().map(move |value| [&key[..], value].concat())).collect();
            if keys.len() > MAX_KEYS {
                return None;
            }
        }
        Some(Keys::from_bytes(keys.iter().map(Vec::as_slice)))
    }
}

/// The encoded values of type `ty` that a condition with this `text` matches, or `None` if they are not known.
fn values_printed_as(text: &str, ty: &Type) -> Option<Vec<Vec<u8>>> {
    let mut values = Vec::new();
    if text == "null" {
        values.push(vec![NULL]);
    }
    if text != "null" || *ty == Type::String || ty.is_bytes() {
        let mut builder = Builder::new(ty, 1);
        builder.push_parsed(text.as_bytes(), &TimeFormat::default()).ok()?;
        let mut encoded = Vec::new();
        Cells::new(&builder.finish()).encode(0, &mut encoded);
        values.push(encoded);
    }
    Some(values)
}
