//! Tells the user what an edited flow keeps and loses, and decides whether the loss needs their consent.
//!
//! Removing a pipeline says plainly that its state is to go, so a flow that only loses state runs, with a warning. A
//! flow that loses some state and also has a stage that is not kept may have changed a stage by accident, so it needs
//! `--accept-state-loss`. So does any loss that no edit plainly asks for, such as that of unpublished output.

use weir_planner::Emit;
use weir_planner::physical::{Node, Op};

use super::closed_windows::lacking_closed_windows;
use super::entries::report_label;
use super::{ManifestEntries, StateMatching, upgrade};
use crate::checkpoint::manifest::{StateRole, StoredNode};
use crate::nodes::{OpProperties, StateContents};

/// What a matching means for the user.
#[derive(Default)]
pub(crate) struct ChangeReport {
    /// The report as it is printed: a line for each source and keyed stage, and then one for each loss.
    pub text: String,
    /// Describes each piece of stored state that is dropped.
    pub losses: Vec<String>,
    /// The labels of the sinks that hold an earlier flow's table, and will be sent another.
    pub resent_sinks: Vec<String>,
    /// Warnings about state that is kept, but may not be what the flow's author expects.
    pub warnings: Vec<String>,
    /// Whether the flow may run only with `--accept-state-loss`.
    pub needs_consent: bool,
}

/// How a node of the new flow gets its state.
#[derive(Clone, Copy, PartialEq)]
enum StateVerdict {
    /// It goes on from stored state.
    Kept,
    /// It is filled from the rows of a table that is kept or rebuilt.
    Rebuilt,
    /// It starts empty.
    New,
}

/// The verdict on one source or keyed node, which is one line of the report.
struct NodeVerdict {
    node: usize,
    verdict: StateVerdict,
    label: String,
}

impl ChangeReport {
    pub(crate) fn of(matching: &StateMatching) -> ChangeReport {
        let entries = matching.manifest_entries();
        let verdicts = node_verdicts(matching, &entries);
        let unclaimed: Vec<&StoredNode> =
            matching.manifest.nodes.iter().filter(|stored| !matching.is_claimed(stored)).collect();

        let mut report = ChangeReport::default();
        for stored in &unclaimed {
            if gets_verdict(stored.role) && !stored.is_rebuildable {
                report.losses.push(stored.label.clone());
            } else if stored.outbox.is_some() {
                report.add_loss_needing_consent(format!("output that waits for {}", stored.label));
            }
        }
        if !report.losses.is_empty() && verdicts.iter().any(|line| line.verdict != StateVerdict::Kept) {
            report.needs_consent = true;
        }
        for stored in lacking_closed_windows(matching, &entries) {
            let dropped = if stored.label.starts_with("`join") { "forgotten rows" } else { "closed windows" };
            let loss = format!("the {dropped}, which a final table needs, of {}", stored.label);
            report.add_loss_needing_consent(loss);
        }
        for stored in folds_kept_without_their_table(matching, &verdicts) {
            report.add_loss_needing_consent(format!("the rows, which its table needs, of {}", stored.label));
        }

        for (node, entry) in entries.iter() {
            if is_resent_sink(matching, node, entry, &unclaimed) {
                report.resent_sinks.push(entry.label.clone());
            }
        }
        report.add_warnings(matching);

        let mut lines: Vec<String> = verdicts.iter().map(|verdict| verdict.line(matching, &verdicts)).collect();
        lines.extend(report.losses.iter().map(|loss| format!("  lost     {loss} of the earlier flow\n")));
        // One stage of the flow may be several nodes, which all have its label.
        lines.dedup();
        report.losses.dedup();
        report.warnings.dedup();
        report.text = lines.concat();
        report
    }

    fn add_loss_needing_consent(&mut self, loss: String) {
        self.losses.push(loss);
        self.needs_consent = true;
    }

    fn add_warnings(&mut self, matching: &StateMatching) {
        for &node in &matching.guessed_nodes {
            let Some(stored) = matching.stored_for(node) else { continue };
            self.warnings.push(format!(
                "{} goes on from the state of {} of the earlier flow, though its filter and its sink differ; \
                 to start it empty, first run the flow once without it",
                report_label(&matching.plan.nodes[node]),
                stored.label,
            ));
        }

        if matching.is_upgrade {
            for node in upgrade::nodes_kept_with_old_results(matching) {
                self.warnings.push(format!(
                    "{} holds percentiles or times as an earlier weir computed them, and cannot be rebuilt; what it \
                     makes of the windows that are open now may be off",
                    report_label(&matching.plan.nodes[node]),
                ));
            }
        }
    }
}

impl NodeVerdict {
    /// Formats the report's line. Where the nodes of one stage have different verdicts, it says which node this is.
    fn line(&self, matching: &StateMatching, all: &[NodeVerdict]) -> String {
        let has_mixed_verdicts = all.iter().any(|other| other.label == self.label && other.verdict != self.verdict);
        let part_of_stage = match state_contents(&matching.plan.nodes[self.node]) {
            _ if !has_mixed_verdicts => "",
            Some(StateContents::HeldRows) => "the held rows of ",
            Some(StateContents::JoinedRows) => "the rows of ",
            Some(StateContents::PartialMatches) => "the partial matches of ",
            Some(StateContents::FoldStates) => "the running states of ",
            Some(StateContents::OpenWindows) => "the open windows of ",
            Some(StateContents::Results) | None => "the results of ",
        };
        let verdict = match self.verdict {
            StateVerdict::Kept => "kept",
            StateVerdict::Rebuilt => "rebuilt",
            StateVerdict::New => "new",
        };
        format!("  {verdict:<8} {part_of_stage}{}\n", self.label)
    }
}

/// Whether the report says of a node with this role that it is kept, rebuilt, new or lost.
fn gets_verdict(role: StateRole) -> bool {
    role == StateRole::Source || role.is_keyed_node()
}

fn state_contents(node: &Node) -> Option<StateContents> {
    OpProperties::of(&node.op).keyed.map(|keyed| keyed.contents)
}

/// Gives the verdicts in plan order.
fn node_verdicts(matching: &StateMatching, entries: &ManifestEntries) -> Vec<NodeVerdict> {
    let mut verdicts: Vec<NodeVerdict> = Vec::new();
    for (node, entry) in entries.iter().filter(|(_, entry)| gets_verdict(entry.role)) {
        let has_earlier_rows =
            |table: &usize| verdicts.iter().any(|other| other.node == *table && other.verdict != StateVerdict::New);
        let can_be_rebuilt = entry.role == StateRole::KeyedFromTable
            && entry.is_rebuildable
            && matching.dependencies[node].upstream_tables.iter().all(has_earlier_rows);

        let verdict = if matching.stored_for(node).is_some() {
            StateVerdict::Kept
        } else if can_be_rebuilt {
            StateVerdict::Rebuilt
        } else {
            StateVerdict::New
        };
        verdicts.push(NodeVerdict { node, verdict, label: entry.label.clone() });
    }
    verdicts
}

/// Whether `node`, which `entry` describes, is a sink that has been sent one table and is about to be sent another.
fn is_resent_sink(matching: &StateMatching, node: usize, entry: &StoredNode, unclaimed: &[&StoredNode]) -> bool {
    let Op::Sink(sink) = &matching.plan.nodes[node].op else { return false };
    let matched = matching.matches[node];
    if matched.stored.is_some() {
        return matched.needs_existing_rows;
    }

    // A new sink with the target of a stored one is that sink with another `emit`. A file is begun afresh then, but a
    // sink that writes by key keeps the rows that it has.
    sink.by_key && sink.emit != Emit::Log && unclaimed.iter().any(|stored| stored.sink_target == entry.sink_target)
}

/// Gives the stored folds that are kept although the table of their states is new, and so lacks the earlier keys. That
/// happens when `emit: rows` has become `emit: state`.
fn folds_kept_without_their_table<'a>(matching: &StateMatching<'a>, verdicts: &[NodeVerdict]) -> Vec<&'a StoredNode> {
    let nodes = &matching.plan.nodes;
    let mut folds = Vec::new();
    for fold in verdicts.iter().map(|verdict| verdict.node) {
        let is_new_table_of_fold = |later: &NodeVerdict| {
            later.verdict == StateVerdict::New
                && later.node > fold
                && nodes[later.node].stage.offset == nodes[fold].stage.offset
        };
        if state_contents(&nodes[fold]) == Some(StateContents::FoldStates)
            && verdicts.iter().any(is_new_table_of_fold)
            && let Some(stored) = matching.stored_for(fold)
        {
            folds.push(stored);
        }
    }
    folds
}
