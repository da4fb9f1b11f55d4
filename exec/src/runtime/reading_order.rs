//! Decides which sources are read now, and which must wait.
//!
//! - Bounded sources are read one after another, in the order of the plan, so that their rows come in the same order in
//!   every run. Those of a time join take turns instead, unless a `union` or another join fixes their order.
//! - The sources of a time join's side that is ahead wait, for as long as the side that is behind has rows to read.
//! - The sources of a `latest` join's first side wait until those of its other side have caught up.
//!
//! Sources are named by the indexes of their nodes.

use std::collections::{BTreeMap, BTreeSet};

use weir_planner::logical::JoinMethod;
use weir_planner::physical::{Op, Plan};

use crate::nodes::sources_of_each_node;
use crate::operators::Progress;

/// What the order of reading needs to know of a source.
#[derive(Clone, Copy)]
pub(crate) struct SourceStatus {
    pub has_ended: bool,
    /// Whether it has been read up to where it stood when the run began.
    pub has_caught_up: bool,
    /// Whether it is likely to have more rows at once.
    pub has_more: bool,
}

struct TimeJoin {
    /// The nodes that give its sides.
    inputs: [usize; 2],
    /// The sources that only the first side has, and those that only the second has.
    own_sources: [Vec<usize>; 2],
    /// How far the second side's time should be after the first's: as little as lets their rows match.
    offset: i64,
}

pub(crate) struct ReadingOrder {
    /// For each source, whether it is bounded.
    is_bounded: BTreeMap<usize, bool>,
    /// Each has a source, and one that must have caught up before it is read. A bounded one catches up by ending.
    waits: BTreeSet<(usize, usize)>,
    time_joins: Vec<TimeJoin>,
    /// For each source, the least of those that time joins connect it with, itself included.
    groups: BTreeMap<usize, usize>,
}

impl ReadingOrder {
    pub(crate) fn new(plan: &Plan) -> Self {
        let source_at = |node: usize| {
            if let Op::Source(source) = &plan.nodes[node].op { Some((node, source.bounded)) } else { None }
        };
        let is_bounded: BTreeMap<usize, bool> = (0..plan.nodes.len()).filter_map(source_at).collect();
        let groups = is_bounded.keys().map(|source| (*source, *source)).collect();
        let mut order = ReadingOrder { is_bounded, waits: BTreeSet::new(), time_joins: Vec::new(), groups };
        // Without a join, the rule for bounded sources is all that there is.
        if plan.nodes.iter().any(|node| matches!(node.op, Op::StreamJoin(_))) {
            order.add_rules_of(plan);
        }
        order
    }

    fn add_rules_of(&mut self, plan: &Plan) {
        let mut sources = sources_of_each_node(plan);
        for sources in &mut sources {
            sources.retain(|source| self.is_bounded.contains_key(source));
        }

        // Each has a source and one that it is to wait for. Catching up comes first, since it decides which rows there are.
        let (mut catch_ups, mut fixed_orders) = (Vec::new(), Vec::new());
        for node in &plan.nodes {
            let &[first, second] = node.inputs.as_slice() else { continue };
            let own_sources =
                [(first, second), (second, first)].map(|(own, other)| Vec::from_iter(&sources[own] - &sources[other]));
            let pairs = |firsts: &[usize], seconds: &[usize]| -> Vec<(usize, usize)> {
                firsts.iter().flat_map(|first| seconds.iter().map(|second| (*first, *second))).collect()
            };
            match &node.op {
                Op::StreamJoin(join) if join.is_time_join() => {
                    self.unite_groups(&(&sources[first] | &sources[second]));
                    let offset = join.time_bounds().map_or(0, |bounds| bounds.upper.min(0).max(bounds.lower));
                    self.time_joins.push(TimeJoin { inputs: [first, second], own_sources, offset });
                }
                Op::StreamJoin(join) if join.method == JoinMethod::Latest => {
                    catch_ups.extend(pairs(&Vec::from_iter(sources[first].clone()), &own_sources[1]));
                }
                // The order of a table's changes is no part of the answer.
                _ if node.is_table => {}
                _ => {
                    for (a, b) in
                        pairs(&Vec::from_iter(sources[first].clone()), &Vec::from_iter(sources[second].clone()))
                    {
                        if a != b && self.is_bounded[&a] && self.is_bounded[&b] {
                            fixed_orders.push((a.max(b), a.min(b)));
                        }
                    }
                }
            }
        }
        fixed_orders.sort_unstable();
        fixed_orders.dedup();
        let may_circle = !catch_ups.is_empty();
        for (source, awaited) in catch_ups.into_iter().chain(fixed_orders) {
            if !(may_circle && self.waits_for(awaited, source)) {
                self.waits.insert((source, awaited));
            }
        }
    }

    /// The sources that `source` itself must wait for.
    fn awaited_by(&self, source: usize) -> impl Iterator<Item = usize> {
        self.waits.range((source, 0)..(source + 1, 0)).map(|(_, awaited)| *awaited)
    }

    /// Whether `source` waits for `other`, perhaps through further sources.
    fn waits_for(&self, source: usize, other: usize) -> bool {
        let mut reached = BTreeSet::from([source]);
        let mut unvisited = vec![source];
        while let Some(next) = unvisited.pop() {
            unvisited.extend(self.awaited_by(next).filter(|awaited| reached.insert(*awaited)));
        }
        reached.contains(&other)
    }

    fn unite_groups(&mut self, sources: &BTreeSet<usize>) {
        let united: BTreeSet<usize> = sources.iter().map(|source| self.groups[source]).collect();
        for group in self.groups.values_mut().filter(|group| united.contains(group)) {
            *group = united.first().copied().unwrap_or(*group);
        }
    }

    /// The sources that may be read now. `progress` has that of each node's output.
    pub(crate) fn readable(&self, status_of: impl Fn(usize) -> SourceStatus, progress: &[Progress]) -> Vec<usize> {
        let is_free = |source: &usize| {
            !status_of(*source).has_ended && self.awaited_by(*source).all(|awaited| status_of(awaited).has_caught_up)
        };
        let mut free: Vec<usize> = self.is_bounded.keys().copied().filter(is_free).collect();
        let current_group = free.iter().find(|source| self.is_bounded[source]).map(|source| self.groups[source]);
        free.retain(|source| !self.is_bounded[source] || Some(self.groups[source]) == current_group);

        let mut readable = free.clone();
        for TimeJoin { inputs, own_sources, offset } in &self.time_joins {
            let [first, second] = inputs.map(|input| &progress[input]);
            let first_is_ahead =
                first.watermark != i64::MIN && first.watermark.saturating_add(*offset) > second.watermark;
            let [behind, ahead] = if first_is_ahead { [1, 0] } else { [0, 1] };
            if own_sources[behind].iter().any(|source| free.contains(source) && status_of(*source).has_more) {
                readable.retain(|source| !own_sources[ahead].contains(source));
            }
        }
        // Several joins may each wait for a source that another holds back.
        if readable.iter().any(|source| status_of(*source).has_more) || readable.len() == free.len() {
            readable
        } else {
            free
        }
    }

    /// All sources, in an order in which each can be read to its end before the next.
    pub(crate) fn one_after_another(&self) -> Vec<usize> {
        let mut order: Vec<usize> = Vec::new();
        let is_next = |order: &[usize], source: usize| {
            !order.contains(&source) && self.awaited_by(source).all(|it| order.contains(&it))
        };
        while let Some(next) = self.is_bounded.keys().copied().find(|source| is_next(&order, *source)) {
            order.push(next);
        }
        order
    }
}
