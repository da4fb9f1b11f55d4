//! What two flows would leave in their sinks, and the rows in which that differs.

use std::cmp::Ordering;
use std::sync::Arc;

use weir_planner::{Node, Op, Plan, Type};

use super::Difference;
use super::collector::{are_close, object};
use super::rig::Rig;
use crate::{Connectors, Host, Result};

/// The rows that one sink would end up with.
pub struct Output {
    sink: Node,
    rows: Vec<String>,
}

/// Runs `plan` to the end of its input, with the clock stopped at `now` and no sink opened.
pub fn outputs(plan: &Plan, connectors: &dyn Connectors, host: &Arc<dyn Host>, now: i64) -> Result<Vec<Output>> {
    let mut plan = plan.clone();
    for node in &mut plan.nodes {
        // Whether a partition seems silent is a matter of timing.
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
    let rig = Rig::new(&plan, connectors, host, now);
    rig.run(None, |engine| {
        rig.sources().into_iter().try_for_each(|(node, source)| engine.read_to_end(node, source))?;
        engine.conclude()
    })?;
    let outputs = rig
        .collectors
        .iter()
        .map(|(node, collector)| Output { sink: plan.nodes[*node].clone(), rows: collector.rows() });
    Ok(outputs.collect())
}

impl Output {
    fn position(&self, name: &str) -> Option<usize> {
        self.sink.columns.iter().position(|column| column.name == name)
    }

    fn has_columns_of(&self, other: &Output) -> bool {
        self.sink.columns.len() == other.sink.columns.len()
            && other.sink.columns.iter().all(|column| self.position(&column.name).is_some())
    }

    fn has_target_of(&self, other: &Output) -> bool {
        self.sink.identity.computes == other.sink.identity.computes
    }

    fn shown(&self, sign: char, row: &str) -> (char, String) {
        (sign, object(self.sink.columns.iter().map(|column| column.name.as_str()).zip(row.lines())))
    }

    fn name(&self) -> String {
        format!("{} on line {}", self.sink.stage.text, self.sink.stage.line)
    }

    fn all(&self, sign: char, title: String) -> Difference {
        Difference { title, rows: self.rows.iter().map(|row| self.shown(sign, row)).collect() }
    }

    /// Sorted. `layout` has the name of each column to compare, and whether either side holds floats in it.
    fn forms(&self, layout: &[(&str, bool)]) -> Vec<Form> {
        let places: Vec<usize> = layout.iter().filter_map(|(name, _)| self.position(name)).collect();
        let form = |(row, text): (usize, &String)| {
            let cells: Vec<&str> = text.lines().collect();
            let mut form = Form { exact: String::new(), floats: Vec::new(), row };
            for (place, (_, is_float)) in places.iter().zip(layout) {
                let (cell, ty) = (cells[*place], &self.sink.columns[*place].ty);
                match cell.parse::<f64>().ok().filter(|_| *is_float) {
                    Some(float) => form.floats.push(float),
                    // A decimal's scale is no part of its value.
                    None if matches!(ty, Type::Decimal(_, 1..)) => {
                        form.exact.push_str(cell.trim_end_matches('0').trim_end_matches('.'));
                    }
                    None => form.exact.push_str(cell),
                }
                form.exact.push('\n');
            }
            form
        };
        let mut forms: Vec<Form> = self.rows.iter().enumerate().map(form).collect();
        forms.sort_by(Form::order);
        forms
    }
}

/// A row as it is compared.
struct Form {
    exact: String,
    floats: Vec<f64>,
    row: usize,
}

impl Form {
    fn order(&self, other: &Form) -> Ordering {
        self.exact.cmp(&other.exact).then_with(|| self.floats.partial_cmp(&other.floats).unwrap_or(Ordering::Equal))
    }

    fn is_like(&self, other: &Form) -> bool {
        self.exact == other.exact && self.floats.iter().zip(&other.floats).all(|(a, b)| are_close(*a, *b))
    }
}

fn compare(old: &Output, new: &Output) -> Difference {
    if !old.has_columns_of(new) {
        let mut difference = old.all('-', format!("{}: its columns have changed, so every row differs", new.name()));
        difference.rows.extend(new.rows.iter().map(|row| new.shown('+', row)));
        return difference;
    }
    let has_floats = |name: &str| {
        old.sink.columns.iter().chain(&new.sink.columns).any(|column| column.name == name && column.ty == Type::Float)
    };
    let layout: Vec<(&str, bool)> =
        old.sink.columns.iter().map(|column| (column.name.as_str(), has_floats(&column.name))).collect();
    let (mut olds, mut news) = (old.forms(&layout).into_iter().peekable(), new.forms(&layout).into_iter().peekable());
    let mut rows = Vec::new();
    loop {
        let order = match (olds.peek(), news.peek()) {
            (None, None) => break,
            (Some(a), Some(b)) if a.is_like(b) => Ordering::Equal,
            (Some(a), Some(b)) => a.order(b),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        match order {
            Ordering::Equal => _ = (olds.next(), news.next()),
            Ordering::Less => rows.extend(olds.next().map(|form| old.shown('-', &old.rows[form.row]))),
            Ordering::Greater => rows.extend(news.next().map(|form| new.shown('+', &new.rows[form.row]))),
        }
    }
    let gone = rows.iter().filter(|(sign, _)| *sign == '-').count();
    let title = format!(
        "{}: {gone} row(s) only in the old flow (-), {} only in the new (+), {} in both",
        new.name(),
        rows.len() - gone,
        old.rows.len() - gone
    );
    Difference { title, rows }
}

type Likeness = fn(&Output, &Output) -> bool;

/// How a sink finds its counterpart. Among equals, the first takes the first.
const ROUNDS: [Likeness; 4] =
    [|a, b| a.has_target_of(b) && a.has_columns_of(b), Output::has_target_of, Output::has_columns_of, |_, _| true];

/// One for each sink whose rows differ.
pub fn compare_outputs(old: &[Output], new: &[Output]) -> Vec<Difference> {
    let mut left: Vec<&Output> = old.iter().collect();
    let mut counterparts: Vec<Option<&Output>> = vec![None; new.len()];
    for is_like in ROUNDS {
        for (output, counterpart) in new.iter().zip(&mut counterparts).filter(|(_, found)| found.is_none()) {
            *counterpart = left.iter().position(|old| is_like(old, output)).map(|place| left.remove(place));
        }
    }
    let paired = new.iter().zip(counterparts).map(|(new, old)| match old {
        Some(old) => compare(old, new),
        None => new.all('+', format!("{}: only the new flow has it", new.name())),
    });
    let removed = left.iter().map(|old| old.all('-', format!("{}: only the old flow has it", old.name())));
    paired.chain(removed).filter(|difference| !difference.rows.is_empty()).collect()
}
