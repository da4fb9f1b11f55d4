//! Tells a person what a changed flow keeps and loses.

use weir_planner::{Emit, Node, Op};

use super::carry::{Carry, label};
use super::manifest::{Manifest, Role, Stage};
use super::{closed_windows, upgrade};
use crate::nodes::{OpProperties, StateContents};

#[derive(Default)]
pub struct Report {
    /// A line for each stage.
    pub text: String,
    pub losses: Vec<String>,
    /// The sinks that hold an earlier flow's table, and will be sent another.
    pub resent: Vec<String>,
    /// Warnings about state that is kept, but may not be what the flow's author expects.
    pub doubts: Vec<String>,
    /// Removing a pipeline says plainly that its state is to go. A stage that stands in for another does not.
    pub needs_consent: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Kept,
    Rebuilt,
    New,
}

struct Line {
    node: usize,
    verdict: Verdict,
    label: String,
}

impl Report {
    pub fn of(carry: &Carry, stored: &Manifest) -> Report {
        let mut report = Report::default();
        let stages = carry.stages();
        let lines = verdicts(carry, &stages);
        let unclaimed: Vec<&Stage> =
            stored.stages.iter().filter(|stage| !carry.taken.contains(&stage.state_id)).collect();

        for stage in &unclaimed {
            if matches!(stage.role, Role::Source | Role::Keyed | Role::Derived) && !stage.rebuildable {
                report.losses.push(stage.label.clone());
            } else if stage.outbox.is_some() {
                report.add_unasked_loss(format!("output that waits for {}", stage.label));
            }
        }
        report.needs_consent |= !report.losses.is_empty() && lines.iter().any(|line| line.verdict != Verdict::Kept);
        let resent = stages.iter().filter(|(node, stage)| is_resent(carry, *node, stage, &unclaimed));
        report.resent = resent.map(|(_, stage)| stage.label.clone()).collect();
        for stage in closed_windows::missing(carry, stored) {
            report.add_unasked_loss(format!("the closed windows, which a final table needs, of {}", stage.label));
        }
        for stage in half_kept(carry, &lines) {
            report.add_unasked_loss(format!("the rows, which its table needs, of {}", stage.label));
        }
        report.add_doubts(carry);

        let mut text: Vec<String> = lines.iter().map(|line| line.text(carry, &lines)).collect();
        text.extend(report.losses.iter().map(|loss| format!("  lost     {loss} of the earlier flow\n")));
        // One stage of the flow may be several nodes.
        text.dedup();
        report.losses.dedup();
        report.doubts.dedup();
        Report { text: text.concat(), ..report }
    }

    /// A loss that no edit plainly asks for needs consent.
    fn add_unasked_loss(&mut self, loss: String) {
        self.losses.push(loss);
        self.needs_consent = true;
    }

    fn add_doubts(&mut self, carry: &Carry) {
        for node in &carry.guessed {
            let Some(old) = carry.seats[*node].stored else { continue };
            self.doubts.push(format!(
                "{} goes on from the state of {} of the earlier flow, though its filter and its sink differ; \
                 to start it empty, first run the flow once without it",
                label(&carry.plan.nodes[*node]),
                old.label,
            ));
        }
        for node in if carry.upgrades { upgrade::kept_with_old_results(carry) } else { Vec::new() } {
            self.doubts.push(format!(
                "{} holds percentiles or times as an earlier weir computed them, and cannot be rebuilt; what it makes \
                 of the windows that are open now may be off",
                label(&carry.plan.nodes[node]),
            ));
        }
    }
}

impl Line {
    /// Where the parts of one stage have different verdicts, it says which part this is.
    fn text(&self, carry: &Carry, all: &[Line]) -> String {
        let is_split = all.iter().any(|other| other.label == self.label && other.verdict != self.verdict);
        let part = match contents_of(&carry.plan.nodes[self.node]) {
            _ if !is_split => "",
            Some(StateContents::HeldRows) => "the held rows of ",
            Some(StateContents::FoldStates) => "the running states of ",
            Some(StateContents::OpenWindows) => "the open windows of ",
            Some(StateContents::Results) | None => "the results of ",
        };
        let verdict = match self.verdict {
            Verdict::Kept => "kept",
            Verdict::Rebuilt => "rebuilt",
            Verdict::New => "new",
        };
        format!("  {verdict:<8} {part}{}\n", self.label)
    }
}

fn contents_of(node: &Node) -> Option<StateContents> {
    OpProperties::of(&node.op).keyed.map(|keyed| keyed.contents)
}

fn verdicts(carry: &Carry, stages: &[(usize, Stage)]) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    for (node, stage) in stages {
        let has_rows = |parent: &usize| lines.iter().any(|line| line.node == *parent && line.verdict != Verdict::New);
        let has_old_table = carry.outlines[*node].parents.iter().all(has_rows);
        let verdict = match (stage.role, carry.seats[*node].stored) {
            (Role::Source | Role::Keyed | Role::Derived, Some(_)) => Verdict::Kept,
            (Role::Derived, None) if has_old_table && stage.rebuildable => Verdict::Rebuilt,
            (Role::Source | Role::Keyed | Role::Derived, None) => Verdict::New,
            _ => continue,
        };
        lines.push(Line { node: *node, verdict, label: stage.label.clone() });
    }
    lines
}

/// Whether `node` is a sink that has been sent a table, and is about to be sent another.
fn is_resent(carry: &Carry, node: usize, stage: &Stage, unclaimed: &[&Stage]) -> bool {
    let (Op::Sink(sink), seat) = (&carry.plan.nodes[node].op, carry.seats[node]) else { return false };
    match seat.stored {
        Some(_) => seat.is_new,
        // Its `emit` has changed. A file is begun afresh then, but a store keeps what it has.
        None => sink.by_key && sink.emit != Emit::Log && unclaimed.iter().any(|old| old.target == stage.target),
    }
}

/// The folds that are kept, though the table of their states is new: `emit: rows` has become `emit: state`.
fn half_kept<'a>(carry: &Carry<'a>, lines: &[Line]) -> Vec<&'a Stage> {
    let nodes = &carry.plan.nodes;
    let has_new_table = |fold: &&Line| {
        let is_of_its_stage = |line: &Line| nodes[line.node].stage.offset == nodes[fold.node].stage.offset;
        contents_of(&nodes[fold.node]) == Some(StateContents::FoldStates)
            && lines.iter().any(|line| line.verdict == Verdict::New && line.node > fold.node && is_of_its_stage(line))
    };
    lines.iter().filter(has_new_table).filter_map(|fold| carry.seats[fold.node].stored).collect()
}
