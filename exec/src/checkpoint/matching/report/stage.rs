//! The part of a report that is about one source or keyed node: its verdict, and that of each aggregate and column.

use std::fmt::Write;

use weir_planner::outline::{AggregateLayout, Outline, SOURCE_FACET};
use weir_planner::physical::{Node, Op};

use crate::checkpoint::manifest::{Coverage, StateRole, StoredNode};
use crate::checkpoint::matching::coverage::NodeCoverage;
use crate::checkpoint::matching::differences::differences;
use crate::checkpoint::matching::{ManifestEntries, ReplayPlan, StateMatching};
use crate::nodes::{OpProperties, StateContents};
use crate::operators::StoredLimit;

const STOPPED_BY_LIMIT: &str = "has missed the rows that came once a `limit` after it was reached";

/// Where a node, an aggregate or a column gets its state from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    /// It goes on from stored state.
    Kept,
    /// It is filled from the rows of a table that is kept, rebuilt or replayed.
    Rebuilt,
    /// It is built from the sources' past.
    Replayed,
    /// It starts empty.
    New,
    /// The earlier flow had it, and this one does not.
    Lost,
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Verdict::Kept => "kept",
            Verdict::Rebuilt => "rebuilt",
            Verdict::Replayed => "replayed",
            Verdict::New => "new",
            Verdict::Lost => "lost",
        }
    }
}

pub(super) struct StageReport {
    pub node: usize,
    pub verdict: Verdict,
    pub label: String,
    role: StateRole,
    /// The aggregates and the stored columns, if they do not all share the node's verdict.
    parts: Vec<(Verdict, String)>,
    /// What this edit has changed in the definition.
    differences: Vec<String>,
    /// What else there is to know of the stored state.
    remarks: Vec<String>,
    /// Whether the state is not whole, and could be made so.
    pub gains_from_replay: bool,
}

/// Whether the report says of a node with this role that it is kept, rebuilt, new or lost.
pub(super) fn gets_verdict(role: StateRole) -> bool {
    role == StateRole::Source || role.is_keyed_node()
}

pub(super) fn state_contents(node: &Node) -> Option<StateContents> {
    OpProperties::of(&node.op).keyed.map(|keyed| keyed.contents)
}

/// Gives the reports in plan order.
pub(super) fn stage_reports(
    plain: &StateMatching,
    entries: &ManifestEntries,
    replay: Option<&ReplayPlan>,
) -> Vec<StageReport> {
    let matching = replay.map_or(plain, |replay| &replay.matching);
    let coverage = plain.coverage();
    let is_limit = |node: usize| matches!(plain.plan.nodes[node].op, Op::Limit(_));
    let mut reports: Vec<StageReport> = Vec::new();
    for (node, entry) in entries.iter().filter(|(node, entry)| gets_verdict(entry.role) || is_limit(*node)) {
        let has_earlier_rows =
            |table: &usize| reports.iter().any(|other| other.node == *table && other.verdict != Verdict::New);
        let can_be_rebuilt = entry.role == StateRole::KeyedFromTable
            && entry.is_rebuildable
            && matching.dependencies[node].upstream_tables.iter().all(has_earlier_rows);
        let is_replayed = replay.is_some_and(|replay| replay.builds(node) || replay.nodes[node].is_flushed);

        let verdict = match matching.stored_for(node) {
            _ if is_replayed && entry.role != StateRole::Source => Verdict::Replayed,
            Some(_) => Verdict::Kept,
            None if can_be_rebuilt => Verdict::Rebuilt,
            None => Verdict::New,
        };
        let can_replay = plain.has_past(node) && !plain.dependencies[node].depends_on_arrival;
        let mut report = StageReport {
            node,
            verdict,
            label: entry.label.clone(),
            role: entry.role,
            parts: Vec::new(),
            differences: Vec::new(),
            remarks: Vec::new(),
            gains_from_replay: can_replay && !coverage[node].is_settled() && replay.is_none(),
        };
        match plain.stored_for(node) {
            Some(stored) => report.compare_with_own_state(plain, stored, &coverage[node], replay),
            None => report.compare_with_lost_state(plain, entry),
        }
        reports.push(report);
    }
    reports
}

fn stored_limit(matching: &StateMatching, node: usize) -> Option<StoredLimit> {
    serde_json::from_value(matching.stored_for(node)?.operator_state.clone()).ok()
}

/// Whether `node` had stopped for a `limit`, and now has a sink that no limit which is still reached keeps from it.
fn is_woken(matching: &StateMatching, node: usize) -> bool {
    let is_still_reached = |later: usize| match matching.plan.nodes[later].op {
        Op::Limit(limit) => stored_limit(matching, later).is_some_and(|stored| stored.given >= limit),
        _ => false,
    };
    let wants_rows = |sink: &usize| !matching.plan.upstream_nodes(*sink).into_iter().any(is_still_reached);
    matching.stored_for(node).is_some_and(|stored| stored.coverage == Coverage::Stopped)
        && matching.dependencies[node].sinks.iter().any(wants_rows)
}

impl StageReport {
    fn compare_with_own_state(
        &mut self,
        plain: &StateMatching,
        stored: &StoredNode,
        coverage: &NodeCoverage,
        replay: Option<&ReplayPlan>,
    ) {
        let node = self.node;
        let new = &plain.outlined[node].outline;
        if plain.has_moved(node) && stored.role == StateRole::Source {
            let how =
                if plain.restarted_sources.contains(&node) { "starts afresh there" } else { "goes on where it was" };
            self.differences.push(format!("it reads from another place under the same `id:`, and {how}"));
        }
        self.remarks.extend(self.raised_limit(plain));
        let Some(old) = &stored.outline else { return };
        if plain.counts_past(node) {
            self.differences.extend(differences(old, new));
            if plain.may_reject_other_rows(node, stored) && self.differences.is_empty() {
                self.remarks
                    .push("other columns or expressions are evaluated before it, which may reject other rows".into());
            }
        }

        self.list_parts(plain, old, replay);
        let is_as_before = self.verdict == Verdict::Kept && self.differences.is_empty() && self.parts.is_empty();
        if is_as_before && self.remarks.is_empty() {
            self.remark_on_earlier_edits(new, coverage);
        } else if self.verdict == Verdict::Kept && stored.coverage == Coverage::Stopped {
            self.remarks.push(format!("it {STOPPED_BY_LIMIT}"));
        }
    }

    fn list_parts(&mut self, plain: &StateMatching, old: &Outline, replay: Option<&ReplayPlan>) {
        let (Some(old), Some(new)) = (&old.layout, &plain.outlined[self.node].outline.layout) else { return };
        let change = plain.matches[self.node].change.as_ref();
        let kept_in_replay = replay.and_then(|replay| replay.nodes[self.node].kept_aggregates.as_ref());
        let is_replayed = self.verdict == Verdict::Replayed;
        let empty = if is_replayed { Verdict::Replayed } else { Verdict::New };
        let item = |aggregate: &AggregateLayout| (!aggregate.item.is_empty()).then(|| format!("`{}`", aggregate.item));
        let column = |aggregate: &AggregateLayout| Some(format!("the column `{}`", aggregate.values.last()?.name));

        for (index, aggregate) in new.aggregates.iter().enumerate() {
            let is_kept = match (is_replayed, kept_in_replay.or(change)) {
                (true, _) if kept_in_replay.is_none() => false,
                (_, change) => change.is_none_or(|change| change.aggregates[index].is_some()),
            };
            let verdict = if is_kept { Verdict::Kept } else { empty };
            // A custom `reduce` has an aggregate for each column, and no items.
            let name = item(aggregate).or_else(|| column(aggregate).filter(|_| !is_kept && new.aggregates.len() > 1));
            self.parts.extend(name.map(|name| (verdict, name)));
        }
        if let Some(change) = change {
            let is_kept = |aggregate: &&AggregateLayout| {
                change.kept_aggregates().any(|(_, kept)| old.aggregates[kept.from].hash == aggregate.hash)
            };
            let lost = old.aggregates.iter().filter(|aggregate| !is_kept(aggregate));
            self.parts.extend(lost.map(|aggregate| {
                (Verdict::Lost, item(aggregate).or_else(|| column(aggregate)).unwrap_or("a column".into()))
            }));
            for (verdict, names) in [(empty, &change.new_columns), (Verdict::Lost, &change.lost_columns)] {
                self.parts.extend(names.iter().map(|name| (verdict, format!("the column `{name}`"))));
            }
        }
        self.parts.dedup();
        if self.parts.iter().all(|(verdict, _)| *verdict == self.verdict) {
            self.parts.clear();
        }
    }

    /// Says what is missing if the node is a `limit` that had been reached, and now wants more rows.
    fn raised_limit(&self, matching: &StateMatching) -> Option<String> {
        let Op::Limit(limit) = matching.plan.nodes[self.node].op else { return None };
        let StoredLimit { given, is_reached } = stored_limit(matching, self.node)?;
        (is_reached && given < limit && self.verdict == Verdict::Kept).then(|| {
            format!(
                "it was reached at {given} rows, and the rows that were read beyond those are passed over; \
                 to get them, start with a new state folder"
            )
        })
    }

    /// Says so if an earlier edit was run without a replay.
    fn remark_on_earlier_edits(&mut self, outline: &Outline, coverage: &NodeCoverage) {
        let remark = |subject: &str, coverage: Coverage| match coverage {
            Coverage::Whole => None,
            Coverage::Mixed => Some(format!("{subject} has counted earlier rows under another definition")),
            Coverage::Since(epoch) => Some(format!("{subject} has counted only the rows after checkpoint {epoch}")),
            Coverage::Stopped => Some(format!("{subject} {STOPPED_BY_LIMIT}")),
            Coverage::Partial => {
                Some(format!("{subject} is not what the past of the present sources alone would give"))
            }
        };
        self.remarks.extend(remark("it", coverage.node));
        let aggregates = outline.layout.iter().flat_map(|layout| &layout.aggregates);
        for (aggregate, part) in aggregates.zip(&coverage.aggregates).filter(|(_, part)| **part != coverage.node) {
            let subject = if aggregate.item.is_empty() { "it".into() } else { format!("`{}`", aggregate.item) };
            self.remarks.extend(remark(&subject, *part));
        }
        self.remarks.dedup();
    }

    /// Finds the lost stage that this one most likely is an edit of, and says how they differ.
    fn compare_with_lost_state(&mut self, plain: &StateMatching, entry: &StoredNode) {
        let Some(new) = entry.outline.as_ref().filter(|outline| !outline.facets.is_empty()) else { return };
        let keyword = |node: &StoredNode| node.label.split([' ', '(']).next().map(str::to_string);
        let is_candidate = |stored: &&StoredNode| {
            !plain.is_claimed(stored)
                && !stored.is_rebuildable
                && stored.role.is_keyed_node()
                && keyword(stored) == keyword(entry)
        };
        let distance = |stored: &&StoredNode| {
            let shares_sink = stored.sinks.iter().any(|sink| entry.sinks.contains(sink));
            let difference_count = stored.outline.as_ref().map_or(0, |old| differences(old, new).len());
            let kind = |node: &StoredNode| node.layout().map(|layout| std::mem::discriminant(&layout.kind));
            (
                stored.id() != entry.id(),
                stored.stream != entry.stream,
                !shares_sink,
                kind(stored) != kind(entry),
                difference_count,
            )
        };
        let Some(stored) = plain.manifest.nodes.iter().filter(is_candidate).min_by_key(distance) else { return };
        if entry.is_rebuildable {
            return;
        }
        let Some(old) = &stored.outline else {
            let remark =
                "the state is an earlier weir's, which is kept only whole; run the earlier flow once to upgrade it";
            return self.remarks.push(remark.into());
        };

        self.differences = differences(old, new);
        let items = |outline: &Outline| {
            let aggregates = outline.layout.iter().flat_map(|layout| &layout.aggregates);
            let mut items: Vec<String> =
                aggregates.filter(|it| !it.item.is_empty()).map(|it| format!("`{}`", it.item)).collect();
            items.dedup();
            items.join(", ")
        };
        if items(old) != items(new) && !items(old).is_empty() && !items(new).is_empty() {
            self.differences.push(format!("the aggregates went from {} to {}", items(old), items(new)));
        }
    }

    pub(super) fn loses_part(&self) -> bool {
        self.parts.iter().any(|(verdict, _)| *verdict == Verdict::Lost)
    }

    pub(super) fn starts_something_empty(&self) -> bool {
        let is_source = self.role == StateRole::Source;
        (self.verdict == Verdict::New && !is_source) || self.parts.iter().any(|(verdict, _)| *verdict == Verdict::New)
    }

    /// Formats the node's lines. Where the nodes of one stage have different verdicts, it says which node this is.
    pub(super) fn lines(&self, matching: &StateMatching, all: &[StageReport]) -> String {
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
        let is_silent_twin = self.differences.is_empty() && self.parts.is_empty() && self.remarks.is_empty();
        let follows_twin = all.iter().any(|other| other.node < self.node && other.label == self.label);
        if is_silent_twin && follows_twin && !has_mixed_verdicts {
            return String::new();
        }

        let mut text = format!("  {:<8} {part_of_stage}{}\n", self.verdict.word(), self.label);
        for (verdict, part) in &self.parts {
            _ = writeln!(text, "           {:<8} {part}", verdict.word());
        }
        for sentence in self.differences.iter().chain(&self.remarks) {
            _ = writeln!(text, "           {sentence}");
        }
        text
    }

    /// What a run says of this node as it starts.
    pub(super) fn warnings(&self, matching: &StateMatching) -> Vec<String> {
        let label = &self.label;
        let advice = if self.gains_from_replay { "; to count the past too, run with --replay" } else { "" };
        let mut warnings = Vec::from_iter(self.raised_limit(matching).map(|loss| format!("{label}: {loss}")));
        if self.verdict == Verdict::New && self.gains_from_replay {
            warnings.push(format!("{label} is new, and starts empty{advice}"));
        }
        if self.verdict == Verdict::Kept && is_woken(matching, self.node) {
            warnings.push(format!("{label} {STOPPED_BY_LIMIT}{advice}"));
        }
        for (verdict, part) in &self.parts {
            match verdict {
                Verdict::New => warnings.push(format!("{part} is new in {label}, and starts empty{advice}")),
                Verdict::Lost => warnings.push(format!("the flow has changed, so this is dropped: {part} in {label}")),
                Verdict::Kept | Verdict::Rebuilt | Verdict::Replayed => {}
            }
        }
        let has_moved = matching.has_moved(self.node);
        if has_moved && self.role == StateRole::Source {
            warnings.push(format!("{label}: {}", self.differences.join(", ")));
        } else if self.verdict == Verdict::Kept {
            warnings.extend(self.added_source_warnings(matching, advice));
            // An `id:` asks for the other source, but not for what else has changed with it.
            let is_asked_for = |sentence: &String| has_moved && sentence.starts_with(SOURCE_FACET);
            let changes: Vec<String> = self.differences.iter().filter(|it| !is_asked_for(it)).cloned().collect();
            if !changes.is_empty() && (self.gains_from_replay || has_moved) {
                let or_replayed = if self.gains_from_replay { ", and with --replay to the past too" } else { "" };
                warnings.push(format!(
                    "{label} is kept, and {}; that applies from now on{or_replayed}",
                    changes.join(", ")
                ));
            }
        }
        warnings
    }

    /// Says which rows a kept stage gets of each source that it did not read before.
    fn added_source_warnings(&self, matching: &StateMatching, advice: &str) -> Vec<String> {
        let Some(stored) = matching.stored_for(self.node).filter(|_| matching.has_moved(self.node)) else {
            return Vec::new();
        };
        let describe = |source: &usize| match matching.stored_for(*source) {
            None => Some("all the rows of a source that is new".to_string()),
            Some(source) if stored.sources.contains(&source.state_id) => None,
            Some(_) => Some(format!("only the rows still to come of a source that it did not read{advice}")),
        };
        let added = matching.dependencies[self.node].sources.iter().filter_map(describe);
        added.map(|rows| format!("{} is kept by an `id:`, and adds {rows}", self.label)).collect()
    }
}
