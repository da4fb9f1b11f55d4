//! A plan as a Mermaid flowchart: a box for each stage, and on each arrow whether a log or a table passes along it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::{Node, Op, Plan, Stage};

#[derive(Default)]
struct Chart<'a> {
    /// Each stage's number, by its place and text. One that also feeds a lookup is drawn once.
    numbers: BTreeMap<(usize, &'a str), usize>,
    boxes: BTreeMap<usize, String>,
    arrows: BTreeSet<(usize, usize, &'static str)>,
}

/// It holds only text that the flow itself has, so no value of `env`, and no URL's password.
pub fn mermaid(plan: &Plan) -> String {
    let mut chart = Chart::default();
    chart.add(plan, None);
    let mut out = String::from("flowchart TD\n");
    for (number, shape) in &chart.boxes {
        let _ = writeln!(out, "  s{number}{shape}");
    }
    for (from, to, arrow) in &chart.arrows {
        let _ = writeln!(out, "  s{from} {arrow} s{to}");
    }
    out
}

impl<'a> Chart<'a> {
    /// `join` is the number of the stage whose lookup `plan` is.
    fn add(&mut self, plan: &'a Plan, join: Option<usize>) {
        for node in &plan.nodes {
            let own = self.number(&node.stage);
            for input in node.inputs.iter().map(|input| &plan.nodes[*input]) {
                let from = self.number(&input.stage);
                let arrow = match (join == Some(own), input.is_table) {
                    (true, _) => "-.->|lookup|",
                    (false, true) => "==>|table|",
                    (false, false) => "-->|log|",
                };
                self.arrows.extend((from != own).then_some((from, own, arrow)));
            }
            if let Op::Join(inner) = &node.op {
                self.add(&inner.lookup, Some(own));
            }
            // The last node of a stage knows its key.
            self.boxes.insert(own, shape(node));
        }
    }

    fn number(&mut self, stage: &'a Stage) -> usize {
        let next = self.numbers.len() + 1;
        *self.numbers.entry((stage.offset, stage.text.as_str())).or_insert(next)
    }
}

fn shape(node: &Node) -> String {
    let stage = &node.stage;
    let mut about = format!("line {}", stage.line);
    if let Some(stream) = &stage.stream {
        let _ = write!(about, ", in {stream}");
    }
    if let Some(key) = stage.key.as_ref().filter(|key| !key.is_empty()) {
        let _ = write!(about, ", keyed by {}", key.join(", "));
    }
    let label = format!("\"{}<br/>{}\"", escaped(&weir_dsl::hide_passwords(&stage.text)), escaped(&about));
    let is_end = matches!(node.op, Op::Source(_) | Op::Rejects | Op::Sink(_));
    if is_end { format!("([{label}])") } else { format!("[{label}]") }
}

/// Labels are read as HTML, Markdown and Mermaid's own directives, so all but a few marks become entities.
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
