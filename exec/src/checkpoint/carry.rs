//! Finds the stored state of each node in a flow that may have changed.
//!
//! Keyed stages choose first, and bring along the positions of the sources that fed them, since the two must agree.

use std::collections::BTreeSet;

use serde_json::Value as Json;
use weir_planner::{Identity, Node, Op, Plan, sink_identity, version_1_identities};

use super::manifest::{Manifest, Role, Stage};
use super::outline::{Outline, outlines};
use super::upgrade;
use crate::nodes::StateId;

#[derive(Clone, Copy, Default)]
pub struct Seat<'a> {
    pub state_id: StateId,
    pub stored: Option<&'a Stage>,
    pub is_new: bool,
}

pub struct Carry<'a> {
    pub plan: &'a Plan,
    stored: &'a Manifest,
    pub outlines: Vec<Outline>,
    /// Each node's identity in the version of the stored state.
    pub known_as: Vec<Identity>,
    knows_lookups: bool,
    /// Whether state of version 1 is about to be used.
    pub upgrades: bool,
    pub seats: Vec<Seat<'a>>,
    /// The state ids of the stored stages that have found a node.
    pub taken: BTreeSet<StateId>,
    pub next_state_id: StateId,
    /// The nodes that were given a stage for no better reason than that both compute the same.
    pub guessed: Vec<usize>,
}

/// What a node has in common with a stored stage that computes the same.
#[derive(Clone, Copy)]
struct Likeness {
    exact: bool,
    /// Whether both have one `let`, or both have none.
    stream: bool,
    named: bool,
    /// Whether each has a `let`, and not the same one.
    renamed: bool,
    sink: bool,
}

impl Likeness {
    /// Whether their filters, their sinks or their names say that they are one stage.
    fn is_evident(self) -> bool {
        self.exact || self.sink || (self.stream && self.named)
    }
}

type Test = fn(Likeness) -> bool;

/// How twins are told apart, surest first. The flag says that a keyed stage's match must be the only one.
const ROUNDS: [(Test, bool); 7] = [
    (|like| like.exact && like.stream && like.sink, false),
    (|like| like.stream && like.named, true),
    (|like| like.exact && like.sink, false),
    (|like| like.exact && like.stream, false),
    (|like| like.exact, false),
    (|like| like.sink, true),
    // With another name, another filter and another sink, it is another pipeline.
    (|like| !like.renamed, true),
];

/// A connector's options may hold a password, so they are not stored.
pub fn label(node: &Node) -> String {
    let line = node.stage.line;
    if let Op::Source(source) = &node.op {
        format!("the position of `source {}` on line {line}", source.options.kind)
    } else if let Op::Sink(sink) = &node.op {
        format!("`sink {}` on line {line}", sink.options.as_ref().map_or("", |options| &options.kind))
    } else {
        format!("`{}` on line {line}", node.stage.text)
    }
}

impl<'a> Carry<'a> {
    /// For a run that goes on from `stored`.
    pub fn new(plan: &'a Plan, stored: &'a Manifest, lookups: Option<&[u64]>) -> Self {
        Carry::matching(plan, stored, lookups, stored.version == 1)
    }

    /// For looking at what is stored, which includes the stages that an upgrade would build again.
    pub fn as_stored(plan: &'a Plan, stored: &'a Manifest) -> Self {
        Carry::matching(plan, stored, None, false)
    }

    fn matching(plan: &'a Plan, stored: &'a Manifest, lookups: Option<&[u64]>, upgrades: bool) -> Self {
        let mut carry = Carry {
            plan,
            stored,
            outlines: outlines(plan, lookups),
            known_as: match stored.version {
                1 => version_1_identities(plan),
                _ => plan.nodes.iter().map(|node| node.identity).collect(),
            },
            guessed: Vec::new(),
            upgrades,
            knows_lookups: lookups.is_some(),
            seats: vec![Seat::default(); plan.nodes.len()],
            taken: BTreeSet::new(),
            next_state_id: stored.next_state_id,
        };
        for role in [Role::Keyed, Role::Sink, Role::FinalSink, Role::Source] {
            for (is_like, must_be_unique) in ROUNDS {
                carry.match_round(role, is_like, must_be_unique && role == Role::Keyed);
            }
        }
        (0..plan.nodes.len()).for_each(|node| carry.match_follower(node));
        carry.give_state_ids();
        carry
    }

    fn computes_the_same(&self, node: usize, stage: &Stage) -> bool {
        self.outlines[node].role == Some(stage.role) && self.known_as[node].computes == stage.computes
    }

    fn free_stages(&self, node: usize) -> impl Iterator<Item = &'a Stage> {
        self.stored
            .stages
            .iter()
            .filter(move |stage| self.computes_the_same(node, stage) && !self.taken.contains(&stage.state_id))
    }

    fn seat(&mut self, node: usize, stage: &'a Stage) {
        self.seats[node].stored = Some(stage);
        self.taken.insert(stage.state_id);
        if matches!(stage.role, Role::Keyed | Role::Derived) {
            for (helper, state_id) in self.outlines[node].helpers.iter().zip(&stage.helpers) {
                self.seats[*helper].stored = self.stored.stage(*state_id);
            }
        }
    }

    fn likeness(&self, node: usize, stage: &Stage) -> Likeness {
        let stream = &self.plan.nodes[node].stage.stream;
        Likeness {
            exact: self.known_as[node].exact == stage.exact,
            stream: *stream == stage.stream,
            named: stage.stream.is_some(),
            renamed: stream.is_some() && stage.stream.is_some() && *stream != stage.stream,
            sink: self.outlines[node].sinks.iter().any(|sink| stage.sinks.contains(&self.known_as[*sink].computes)),
        }
    }

    fn match_round(&mut self, role: Role, is_like: Test, must_be_unique: bool) {
        let nodes = &self.plan.nodes;
        for node in 0..nodes.len() {
            if self.outlines[node].role != Some(role) || self.seats[node].stored.is_some() {
                continue;
            }
            let candidates: Vec<&Stage> =
                self.free_stages(node).filter(|stage| is_like(self.likeness(node, stage))).collect();
            let Some(stage) = candidates.first() else { continue };
            let is_rival = |other: &usize| {
                self.seats[*other].stored.is_none()
                    && self.computes_the_same(*other, stage)
                    && is_like(self.likeness(*other, stage))
            };
            if must_be_unique && (candidates.len() > 1 || (0..nodes.len()).filter(is_rival).count() > 1) {
                continue;
            }
            let fits = match role {
                Role::Keyed => self.bind_sources(node, stage),
                // A sink keeps its own position even if its sources are others now.
                Role::Sink => {
                    self.bind_sources(node, stage);
                    true
                }
                // A final table does not depend on how far its sink had come, so that sink has no say in the positions.
                _ => true,
            };
            if fits {
                self.seat(node, stage);
                if role == Role::Keyed && !self.likeness(node, stage).is_evident() {
                    self.guessed.push(node);
                }
            }
        }
    }

    /// Gives `node`'s sources the positions that `stage` had reached, unless one of them has another already.
    fn bind_sources(&mut self, node: usize, stage: &Stage) -> bool {
        let (ours, theirs) = (
            self.outlines[node].sources.clone(),
            stage.sources.iter().filter_map(|state_id| self.stored.stage(*state_id)),
        );
        let pairs: Vec<(usize, &Stage)> = ours.iter().copied().zip(theirs).collect();
        let agrees = |(source, stored): &(usize, &Stage)| {
            self.computes_the_same(*source, stored)
                && self.seats[*source].stored.is_none_or(|bound| bound.operator_state == stored.operator_state)
        };
        if ours.len() != stage.sources.len() || !pairs.iter().all(agrees) {
            return false;
        }
        for (source, stored) in pairs {
            self.taken.insert(stored.state_id);
            self.seats[source].stored.get_or_insert(stored);
        }
        true
    }

    fn were(&self, nodes: &[usize], state_ids: &[StateId]) -> bool {
        nodes
            .iter()
            .map(|node| self.seats[*node].stored.map(|stage| stage.state_id))
            .eq(state_ids.iter().copied().map(Some))
    }

    /// Whether `stage` has seen just the changes that `node`'s table input has given out.
    fn had_the_same_table(&self, node: usize, stage: &Stage) -> bool {
        let outline = &self.outlines[node];
        self.known_as[node].derivation == stage.derivation
            && !(self.upgrades && upgrade::needs_table_again(self, node))
            && (!self.knows_lookups || outline.lookups == stage.lookups)
            && self.were(&outline.parents, &stage.parents)
    }

    /// For the nodes whose state is only of use beside that of the nodes before them.
    fn match_follower(&mut self, node: usize) {
        let is_exact = |stage: &&Stage| stage.exact == self.known_as[node].exact;
        let found = match self.outlines[node].role {
            Some(Role::Derived | Role::Checks) => {
                self.free_stages(node).find(|stage| self.had_the_same_table(node, stage))
            }
            // Twins may share operator state.
            Some(Role::OperatorState) => {
                let fits = |stage: &&Stage| {
                    self.computes_the_same(node, stage) && self.were(&self.outlines[node].sources, &stage.sources)
                };
                let fitting = self.stored.stages.iter().filter(fits);
                fitting.min_by_key(|stage| (!is_exact(stage), self.taken.contains(&stage.state_id)))
            }
            _ => None,
        };
        found.into_iter().for_each(|stage| self.seat(node, stage));
    }

    /// A stored state id is never given out again. Nodes that store nothing get those above the rest, for this run
    /// only.
    fn give_state_ids(&mut self) {
        let mut used = BTreeSet::new();
        for node in 0..self.seats.len() {
            let (Some(role), stored) = (self.outlines[node].role, self.seats[node].stored) else { continue };
            self.seats[node].is_new = match stored {
                Some(stage) => role == Role::Sink && !self.had_the_same_table(node, stage),
                None => !matches!(role, Role::OperatorState | Role::FinalSink),
            };
            let kept = stored.map(|stage| stage.state_id).filter(|state_id| used.insert(*state_id));
            self.seats[node].state_id = kept.unwrap_or_else(|| self.next_state_id.allocate());
        }
        let mut temporary_ids = self.next_state_id;
        for (seat, outline) in self.seats.iter_mut().zip(&self.outlines) {
            if outline.role.is_none() {
                seat.state_id = temporary_ids.allocate();
            }
        }
    }

    /// What checkpoints of this flow record, each with its node.
    pub fn stages(&self) -> Vec<(usize, Stage)> {
        let state_ids = |nodes: &[usize]| nodes.iter().map(|node| self.seats[*node].state_id).collect();
        let describe = |(index, (node, outline)): (usize, (&Node, &Outline))| {
            let role = outline.role?;
            let is_reported = !matches!(role, Role::Helper | Role::Checks | Role::OperatorState);
            let sink = sink_identity(self.plan, node);
            let sinks: BTreeSet<u64> =
                outline.sinks.iter().map(|sink| self.plan.nodes[*sink].identity.computes).collect();
            let stage = Stage {
                state_id: self.seats[index].state_id,
                role,
                label: if is_reported { label(node) } else { node.name() },
                stream: node.stage.stream.clone(),
                computes: node.identity.computes,
                exact: node.identity.exact,
                derivation: node.identity.derivation,
                lookups: outline.lookups,
                rebuildable: outline.rebuildable,
                sources: state_ids(&outline.sources),
                parents: state_ids(&outline.parents),
                helpers: state_ids(&outline.helpers),
                sinks: sinks.into_iter().collect(),
                operator_state: Json::Null,
                outbox: None,
                keys: None,
                target: sink.as_ref().map(|sink| sink.target),
                encoding: sink.as_ref().map(|sink| sink.encoding),
                sent: self.seats[index].stored.and_then(|stage| stage.sent),
            };
            Some((index, stage))
        };
        self.plan.nodes.iter().zip(&self.outlines).enumerate().filter_map(describe).collect()
    }
}
