//! Tells apart nodes that compute the same.
//!
//! Two pipelines that differ only in a filter over a log have the same `computes` fingerprint, so either could restore
//! from the other's state. Three more things say which is which: the `exact` fingerprint, which covers the filters, the
//! name of the `let`, and the sinks downstream. The rules here weigh those, and the surest rule is tried first.

use super::StateMatching;
use crate::checkpoint::manifest::StoredNode;

/// What else a node has in common with a stored node that computes the same.
#[derive(Clone, Copy)]
pub(crate) struct Similarity {
    /// Whether their `exact` fingerprints are equal, so that the filters, delays and lookups before them are too.
    same_filters: bool,
    names: LetNames,
    /// Whether one of the sinks downstream of the node was also downstream of the stored node.
    shares_sink: bool,
}

/// How the names of the `let`s that two nodes are in compare.
#[derive(Clone, Copy, PartialEq)]
enum LetNames {
    Same,
    Different,
    NeitherHasOne,
    OnlyOneHasOne,
}

impl Similarity {
    /// Whether their filters, their sinks or their names show that they are one node. A match without that is a guess.
    pub(crate) fn is_conclusive(self) -> bool {
        self.same_filters || self.shares_sink || self.names == LetNames::Same
    }

    fn has_same_name_or_none(self) -> bool {
        matches!(self.names, LetNames::Same | LetNames::NeitherHasOne)
    }
}

/// One reason to take a node and a stored node that compute the same for one and the same.
pub(crate) struct MatchRule {
    pub accepts: fn(Similarity) -> bool,
    /// Whether the rule pairs a node with keyed state only if it accepts no other partner for either of the two.
    /// Otherwise, and always for sources and sinks, nodes are paired in the order of the plan and the manifest.
    pub must_be_unambiguous: bool,
}

/// The rules, surest first. Each is applied to all nodes of a role before the next is tried.
pub(crate) const MATCH_RULES: [MatchRule; 7] = [
    MatchRule {
        accepts: |pair| pair.same_filters && pair.has_same_name_or_none() && pair.shares_sink,
        must_be_unambiguous: false,
    },
    MatchRule { accepts: |pair| pair.names == LetNames::Same, must_be_unambiguous: true },
    MatchRule { accepts: |pair| pair.same_filters && pair.shares_sink, must_be_unambiguous: false },
    MatchRule { accepts: |pair| pair.same_filters && pair.has_same_name_or_none(), must_be_unambiguous: false },
    MatchRule { accepts: |pair| pair.same_filters, must_be_unambiguous: false },
    MatchRule { accepts: |pair| pair.shares_sink, must_be_unambiguous: true },
    // The last rule guesses. But a node with another name, other filters and other sinks is in another pipeline.
    MatchRule { accepts: |pair| pair.names != LetNames::Different, must_be_unambiguous: true },
];

impl StateMatching<'_> {
    pub(super) fn similarity(&self, node: usize, stored: &StoredNode) -> Similarity {
        let names = match (&self.plan.nodes[node].stage.stream, &stored.stream) {
            (Some(name), Some(stored_name)) if name == stored_name => LetNames::Same,
            (Some(_), Some(_)) => LetNames::Different,
            (None, None) => LetNames::NeitherHasOne,
            (Some(_), None) | (None, Some(_)) => LetNames::OnlyOneHasOne,
        };
        let was_downstream = |sink: &usize| stored.sinks.contains(&self.comparable_identities[*sink].computes);
        Similarity {
            same_filters: self.has_same_exact_fingerprint(node, stored),
            names,
            shares_sink: self.dependencies[node].sinks.iter().any(was_downstream),
        }
    }

    pub(super) fn has_same_exact_fingerprint(&self, node: usize, stored: &StoredNode) -> bool {
        self.comparable_identities[node].exact == stored.exact
    }
}
