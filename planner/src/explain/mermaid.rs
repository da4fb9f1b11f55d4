//! A logical plan as a Mermaid flowchart. Each stage is a box, and each arrow says whether it carries a log or a table.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Write;

use crate::logical::{LogicalNode, LogicalOp, LogicalPlan, StageId};

#[derive(Default)]
struct Chart {
    /// The number of each stage's box. A stage that also feeds a lookup is drawn only once.
    numbers: HashMap<StageId, usize>,
    /// The Mermaid text of each box, by its number.
    boxes: BTreeMap<usize, String>,
    arrows: BTreeSet<Arrow>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Arrow {
    from: usize,
    to: usize,
    style: &'static str,
}

/// The chart holds only text that the flow itself has, so it shows no value of `env`. URLs lose their passwords.
pub(crate) fn chart(plan: &LogicalPlan) -> String {
    let mut chart = Chart::default();
    chart.add(plan, None);
    let mut out = String::from("flowchart TD\n");
    for (number, stage_box) in &chart.boxes {
        let _ = writeln!(out, "  s{number}{stage_box}");
    }
    for Arrow { from, to, style } in &chart.arrows {
        let _ = writeln!(out, "  s{from} {style} s{to}");
    }
    out
}

impl Chart {
    /// If `plan` is a lookup, `join` is the number of the stage that looks rows up in it.
    fn add(&mut self, plan: &LogicalPlan, join: Option<usize>) {
        for node in &plan.nodes {
            let to = self.number(node.stage_id);
            for input in node.inputs.iter().map(|input| &plan.nodes[*input]) {
                let from = self.number(input.stage_id);
                let style = if join == Some(to) {
                    "-.->|lookup|"
                } else if input.is_table {
                    "==>|table|"
                } else {
                    "-->|log|"
                };
                if from != to {
                    self.arrows.insert(Arrow { from, to, style });
                }
            }
            if let LogicalOp::LookupJoin(inner) = &node.op {
                self.add(&inner.lookup, Some(to));
            }
            // Each node replaces the box of the one before it, since only a stage's last node knows the stage's key.
            self.boxes.insert(to, stage_box(node));
        }
    }

    fn number(&mut self, stage: StageId) -> usize {
        let next = self.numbers.len() + 1;
        *self.numbers.entry(stage).or_insert(next)
    }
}

fn stage_box(node: &LogicalNode) -> String {
    let stage = &node.stage;
    let mut details = format!("line {}", stage.line);
    if let Some(stream) = &stage.stream {
        let _ = write!(details, ", in {stream}");
    }
    if let Some(key) = stage.key.as_ref().filter(|key| !key.is_empty()) {
        let _ = write!(details, ", keyed by {}", key.join(", "));
    }
    let label = format!("\"{}<br/>{}\"", escaped(&weir_dsl::hide_passwords(&stage.text)), escaped(&details));

    // The boxes where rows enter and leave have round ends.
    let is_endpoint = node.inputs.is_empty() || matches!(node.op, LogicalOp::Sink(_));
    if is_endpoint { format!("([{label}])") } else { format!("[{label}]") }
}

/// Mermaid reads a label as HTML, as Markdown and for its own directives, so all but a few marks become entities.
fn escaped(text: &str) -> String {
    let mut out = String::new();
    for c in text.chars() {
        // Within a word, `_` starts no emphasis.
        if c.is_alphanumeric() || " ,.=()+-/".contains(c) || (c == '_' && out.ends_with(char::is_alphanumeric)) {
            out.push(c);
        } else {
            let _ = write!(out, "#{};", u32::from(if c.is_control() { ' ' } else { c }));
        }
    }
    out
}
