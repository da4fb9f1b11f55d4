//! Puts a stage's definition into words, piece by piece, so that a report can say which piece an edit has changed.

use serde::{Deserialize, Serialize};
use weir_values::duration_text;

use super::layout::{Layout, StoredValue};
use super::stream::StreamHashes;
use crate::fingerprint::{connector, hash, list};
use crate::logical::JoinMethod;
use crate::physical::{AggregateFunction, Node, Op, Plan};
use crate::{Assign, Lifetime, Placement, Watermark, Windows};

/// The facet that lists the sources before a stage.
pub const SOURCE_FACET: &str = "the source";
/// The facet that lists the filters before a stage.
pub const FILTER_FACET: &str = "the filter";
/// The facet that stands for all that no other one names.
pub const CATCH_ALL_FACET: &str = "a stage before it";

/// One piece of a stage's definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facet {
    /// The subject of a sentence, such as "the window".
    pub what: String,
    pub text: String,
    /// Covers what the text does not show, such as the value of a param or a source's options.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hash: Option<u64>,
}

#[derive(Default)]
struct Facets(Vec<Facet>);

impl Facets {
    fn add(&mut self, what: &str, text: String, hash: Option<u64>) {
        if !text.is_empty() {
            self.0.push(Facet { what: what.into(), text, hash });
        }
    }

    fn add_duration(&mut self, what: &str, micros: i64) {
        if micros != 0 {
            self.add(what, duration_text(micros), None);
        }
    }

    fn add_windows(&mut self, windows: &Windows) {
        let (size, step, offset) = windows.measures();
        let kind = match (windows.overlap(), windows.is_cumulative()) {
            (false, _) => "tumble",
            (true, false) => "hop",
            (true, true) => "cumulate",
        };
        self.add("the window", windows.length_text(size), None);
        self.add("the kind of window", kind.into(), None);
        self.add("the window's step", list(windows.overlap().then(|| windows.length_text(step))), None);
        self.add_duration("the window's offset", offset);
        self.add("the window's time zone", list(windows.wall_clock().map(|zone| zone.name())), None);
    }

    fn add_assigner(&mut self, assign: &Assign, columns: &[crate::Column]) {
        match &assign.placement {
            Placement::Windows(windows) | Placement::Panes(windows) => self.add_windows(windows),
            Placement::Session { gap } => {
                self.add_duration("the window", *gap);
                self.add("the kind of window", "session".into(), None);
            }
            Placement::InTime { .. } => {}
        }
        self.add("the window's time", quoted(assign.column.map(|column| columns[column].name.as_str())), None);
        self.add_duration("the lateness", assign.lateness);
    }

    fn add_layout(&mut self, layout: &Layout) {
        // The names of an own window's columns are in brackets.
        let keys = layout.keys.iter().map(|key| key.name.as_str()).filter(|name| !name.starts_with("(window "));
        self.add("the key", quoted(keys), None);
        if let Lifetime::Ttl { ttl, .. } = layout.lifetime {
            self.add_duration("the ttl", ttl);
        }
        for aggregate in layout.aggregates.iter().filter(|aggregate| aggregate.item.is_empty()) {
            if let AggregateFunction::Top { n, .. } = aggregate.aggregate.function {
                self.add("the number of rows", n.to_string(), None);
            }
            if let (Some(ranking), 1) = (aggregate.aggregate.ranking(), layout.aggregates.len()) {
                let describe = |(column, ascending): &(usize, bool)| {
                    let StoredValue { name, .. } = &aggregate.values[*column];
                    format!("`{name}`{}", if *ascending { " ascending" } else { "" })
                };
                let order: Vec<String> = ranking.terms.iter().map(describe).collect();
                self.add("the order", order.join(", "), Some(aggregate.hash));
            }
        }
    }
}

fn quoted<'n>(texts: impl IntoIterator<Item = &'n str>) -> String {
    texts.into_iter().map(|text| format!("`{text}`")).collect::<Vec<_>>().join(", ")
}

/// Only a node that keeps state made of a log has facets. Any other can be built again without a word.
pub(super) fn of_node(plan: &Plan, index: usize, layout: Option<&Layout>, inputs: &[StreamHashes]) -> Vec<Facet> {
    let node = &plan.nodes[index];
    let is_helper = matches!(&node.op, Op::FirstSeen(first_seen) if first_seen.value.is_some());
    if !node.op.is_keyed() || is_helper || matches!(node.op, Op::Gate { .. } | Op::LatestWindow(_)) {
        return Vec::new();
    }

    let mut facets = Facets::default();
    let before_node = plan.upstream_nodes(index).into_iter().filter(|upstream| *upstream != index);
    let ancestors: Vec<&Node> = before_node.map(|upstream| &plan.nodes[upstream]).collect();
    for helper in ancestors.iter().filter(|earlier| earlier.stage.offset == node.stage.offset) {
        if let Op::Assign(assign) = &helper.op {
            facets.add_assigner(assign, plan.input_of(helper));
        }
    }
    if let Some(layout) = layout {
        facets.add_layout(layout);
    }
    match &node.op {
        Op::Running(running) => {
            facets.add_duration("`over`", running.over.unwrap_or(0));
            facets.add("`rows`", list(running.rows), None);
        }
        Op::CountWindows(windows) => facets.add("the window", format!("{} rows", windows.size), None),
        Op::Match(pattern) => facets.add_duration("`within`", pattern.within.unwrap_or(0)),
        Op::StreamJoin(join) => {
            facets.add("the kind of join", join.join_type.name().into(), None);
            if let JoinMethod::Interval(bounds) = join.method {
                let text = format!("{} to {}", duration_text(bounds.lower), duration_text(bounds.upper));
                facets.add("the interval", text, None);
            }
        }
        _ => {}
    }

    // A connector's options may hold a password, so only their hash is kept.
    let (mut sources, mut source_hashes, mut filters, mut delays) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for earlier in ancestors {
        match &earlier.op {
            Op::Source(source) => {
                sources.push(source.options.kind.as_str());
                source_hashes.extend([earlier.identity.computes, connector::source_encoding(source)]);
            }
            Op::Filter(_) if earlier.stage.keyword() == "filter" => filters.push(earlier.stage.text.as_str()),
            Op::Watermark(Watermark { delay, .. }) => delays.push(duration_text(*delay)),
            _ => {}
        }
    }
    facets.add(SOURCE_FACET, quoted(sources), Some(hash!("{}", list(source_hashes))));
    facets.add(FILTER_FACET, quoted(filters), Some(hash!("{}", list(inputs.iter().map(|input| input.filters)))));
    facets.add("the watermark's delay", delays.join(", "), None);
    facets.add("the time zone", plan.settings.timezone.name().to_string(), None);
    facets.add(CATCH_ALL_FACET, "any".into(), Some(hash!("{}", list(inputs.iter().map(|input| input.history)))));
    facets.0
}
