//! A layout says what the entries of a node's state hold, so that a later flow can read them without the earlier plan.

use serde::{Deserialize, Serialize};

use super::stream::{StreamHashes, row_time_text};
use super::values::ValueHashes;
use crate::fingerprint::operator::function_name;
use crate::fingerprint::{hash, list};
use crate::logical::JoinMethod;
use crate::physical::{Aggregate, AggregateFunction, Node, Op, Plan};
use crate::{Column, FirstSeen, Lifetime, Placement, Ranking, Type};

/// A value that is stored, or that an aggregate reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredValue {
    /// The name is only for messages.
    pub name: String,
    /// Covers how the value is computed, but not the types that can be widened.
    pub hash: u64,
    #[serde(rename = "type")]
    pub ty: Type,
}

/// What one node's state holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub kind: LayoutKind,
    /// The columns of an entry's key.
    pub keys: Vec<StoredValue>,
    pub lifetime: Lifetime,
    /// The hash of the column that the watermark follows.
    pub event_time: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aggregates: Vec<AggregateLayout>,
    /// The rows that are stored whole, for each input.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sides: Vec<SideLayout>,
}

/// Which operator's entries a layout describes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LayoutKind {
    Groups {
        gives_table: bool,
    },
    Panes,
    Sessions {
        gives_table: bool,
    },
    Running {
        has_frame: bool,
    },
    Fold,
    /// A set of keys. If it holds distinct values, the value is the last column of the key.
    SeenKeys,
    HeldRows,
    /// `forgets` says whether rows are dropped while the results that they are in still stand.
    Join {
        forgets: bool,
    },
    /// A sink stores no rows, but has been sent these columns, with this key.
    Sink,
}

/// The rows that are stored of one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SideLayout {
    pub columns: Vec<StoredValue>,
    /// For a join, covers what gives each row its time. It is empty if the rows have none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub time: String,
    /// For the first side of an `asof` join, the columns of a row that waits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<StoredValue>,
}

/// One aggregate of a stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateLayout {
    /// The item that the aggregate is part of, as it is written. It is empty if the stage has no items.
    pub item: String,
    /// Covers the function and the values that it goes by. It leaves out the limit of a top-N, and the columns of a
    /// stage that picks whole rows.
    pub hash: u64,
    /// Covers those too, and all types.
    pub history: u64,
    /// The aggregate, whose columns are indexes into `values`.
    pub aggregate: Aggregate,
    /// What the aggregate reads, in the order of [`Aggregate::reads`].
    pub values: Vec<StoredValue>,
    /// Whether this counts distinct values that an earlier node holds. It is then stored as a plain count.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub counts_marks: bool,
}

impl AggregateLayout {
    /// The columns that `aggregate` refers to.
    pub fn columns(&self) -> Vec<Column> {
        self.values.iter().map(|value| Column::new(&value.name, value.ty.clone())).collect()
    }

    /// The values that a ranking aggregate gives for the rows that it picks.
    pub fn payload(&self) -> &[StoredValue] {
        let length = self.aggregate.ranking().map_or(0, |ranking| ranking.payload.len());
        &self.values[self.values.len() - length..]
    }
}

/// One of a node's aggregates, as the flow has it.
pub(super) struct HashedAggregate {
    /// Its columns are those of the node's input.
    aggregate: Aggregate,
    counts_marks: bool,
    hashes: ValueHashes,
}

/// The column whose distinct values a helper before `node` marks in the column `mark`, if one does.
fn marked_column<'p>(plan: &'p Plan, mut node: &'p Node, mark: usize) -> Option<usize> {
    loop {
        node = &plan.nodes[*node.inputs.first()?];
        let Op::FirstSeen(FirstSeen { value: Some(value), .. }) = node.op else { return None };
        if node.columns.len() == mark + 1 {
            return Some(value);
        }
    }
}

pub(super) fn aggregate_hashes(plan: &Plan, node: &Node, input: &StreamHashes) -> Vec<HashedAggregate> {
    let aggregates = node.op.aggregates();
    let hash_aggregate = |planned: &Aggregate| {
        let distinct = planned.input.and_then(|mark| marked_column(plan, node, mark));
        let aggregate = match distinct {
            Some(value) => Aggregate { function: AggregateFunction::CountDistinct, input: Some(value) },
            None => planned.clone(),
        };
        let order = |Ranking { terms, prefers_later, payload: _ }: &Ranking| {
            format!("{} {prefers_later}", list(terms.iter().map(|(_, ascending)| ascending)))
        };
        let name = function_name(&aggregate.function);
        let function = match &aggregate.function {
            AggregateFunction::Best(ranking) => format!("{name} {}", order(ranking)),
            AggregateFunction::Top { ranking, n: _, with_ties } => format!("{name} {with_ties} {}", order(ranking)),
            _ => name,
        };

        let mut reads = aggregate.reads();
        let picks_whole_rows = aggregates.len() == 1 && aggregate.input.is_none();
        if let Some(ranking) = aggregate.ranking().filter(|_| picks_whole_rows) {
            reads.truncate(ranking.terms.len());
        }
        let values: Vec<&ValueHashes> = reads.iter().map(|column| &input.columns[*column]).collect();
        HashedAggregate {
            hashes: ValueHashes::combine(&function, &values),
            counts_marks: distinct.is_some(),
            aggregate,
        }
    };
    aggregates.iter().map(hash_aggregate).collect()
}

/// The hashes of the columns that an aggregate gives.
pub(super) fn result_hashes(hashed: &HashedAggregate, input: &StreamHashes) -> Vec<ValueHashes> {
    let picked = |ranking: &Ranking| -> Vec<ValueHashes> {
        let of_best_row = |value: &ValueHashes| ValueHashes::combine("picked", &[&hashed.hashes, value]);
        ranking.payload.iter().map(|column| input.columns[*column].map(&of_best_row)).collect()
    };
    match &hashed.aggregate.function {
        AggregateFunction::Best(ranking) => picked(ranking),
        AggregateFunction::Top { ranking, .. } => {
            [picked(ranking), vec![ValueHashes::combine("rank", &[&hashed.hashes])]].concat()
        }
        AggregateFunction::Percentile(share) | AggregateFunction::ExactPercentile(share) => {
            vec![ValueHashes::combine(&share.to_bits().to_string(), &[&hashed.hashes])]
        }
        _ => vec![hashed.hashes.clone()],
    }
}

fn stored_values(
    indexes: impl IntoIterator<Item = usize>,
    columns: &[Column],
    input: &StreamHashes,
) -> Vec<StoredValue> {
    let describe = |index: usize| StoredValue {
        name: columns[index].name.clone(),
        hash: input.columns[index].loose,
        ty: columns[index].ty.clone(),
    };
    indexes.into_iter().map(describe).collect()
}

/// The same aggregate over only the columns that it reads, in the order of [`Aggregate::reads`].
fn over_own_columns(mut aggregate: Aggregate) -> Aggregate {
    // The same state serves any share.
    if let AggregateFunction::Percentile(share) | AggregateFunction::ExactPercentile(share) = &mut aggregate.function {
        *share = 0.0;
    }
    for (index, column) in aggregate.reads_mut().into_iter().enumerate() {
        *column = index;
    }
    aggregate
}

/// For each column that the node at `index` gives, the first of its stage's items that reads it.
fn items_by_column(plan: &Plan, index: usize) -> Vec<String> {
    let node = &plan.nodes[index];
    let mut items = vec![String::new(); node.columns.len()];
    let mut rest_of_stage = plan.nodes[index + 1..].iter().take_while(|later| later.stage.offset == node.stage.offset);
    let keeps_columns = |op: &Op| matches!(op, Op::Gate { .. } | Op::LatestWindow(_) | Op::Running(_));
    let Some(Op::Project(results)) = rest_of_stage.find(|later| !keeps_columns(&later.op)).map(|it| &it.op) else {
        return items;
    };
    for (name, text) in node.names.items.iter().rev() {
        for (expr, _) in results.iter().filter(|(_, result)| result == name) {
            for column in expr.columns().into_iter().filter(|column| *column < node.columns.len()) {
                items[column].clone_from(text);
            }
        }
    }
    items
}

fn aggregate_layouts(plan: &Plan, index: usize, input: &StreamHashes) -> Vec<AggregateLayout> {
    let node = &plan.nodes[index];
    let columns = plan.input_of(node);
    let hashed = aggregate_hashes(plan, node, input);
    let items = items_by_column(plan, index);
    let width = |hashed: &HashedAggregate| hashed.aggregate.output(columns).len();
    let mut next_column = node.columns.len() - hashed.iter().map(width).sum::<usize>();

    let mut layouts = Vec::new();
    for hashed in hashed {
        let item = items.get(next_column).cloned().unwrap_or_default();
        next_column += width(&hashed);
        let HashedAggregate { aggregate, counts_marks, hashes } = hashed;
        let mut all_read: Vec<u64> = aggregate.reads().iter().map(|column| input.columns[*column].typed).collect();
        all_read.sort_unstable();
        layouts.push(AggregateLayout {
            item,
            hash: hashes.loose,
            history: hash!("{} {}", hashes.typed, list(all_read)),
            values: stored_values(aggregate.reads(), columns, input),
            aggregate: over_own_columns(aggregate),
            counts_marks,
        });
    }
    layouts
}

impl Layout {
    /// Which of the stage's nodes of distinct values serves the aggregate at `index`, if one does.
    pub fn distinct_set_of(&self, index: usize) -> Option<usize> {
        let earlier = self.aggregates[..index].iter().filter(|aggregate| aggregate.counts_marks).count();
        self.aggregates[index].counts_marks.then_some(earlier)
    }

    /// Gives None for a node whose state is used either as it is or not at all.
    pub(super) fn of(plan: &Plan, index: usize, inputs: &[StreamHashes]) -> Option<Layout> {
        let node = &plan.nodes[index];
        let input = inputs.first()?;
        let columns = plan.input_of(node);
        let whole_rows = || {
            let columns = stored_values(0..columns.len(), columns, input);
            vec![SideLayout { columns, time: String::new(), waiting: Vec::new() }]
        };

        let mut keys = node.op.keys().to_vec();
        let mut lifetime = node.op.keyed().map_or(Lifetime::Forever, |keyed| keyed.lifetime);
        let mut sides = Vec::new();
        let kind = match &node.op {
            Op::Group(_) => LayoutKind::Groups { gives_table: node.is_table },
            Op::Spans(spans) if matches!(spans.placement, Placement::Panes(_)) => LayoutKind::Panes,
            Op::Spans(_) => LayoutKind::Sessions { gives_table: node.is_table },
            Op::Running(running) => LayoutKind::Running { has_frame: running.has_frame() },
            Op::Fold(_) => LayoutKind::Fold,
            Op::FirstSeen(first_seen) => {
                keys.extend(first_seen.value);
                LayoutKind::SeenKeys
            }
            Op::Reorder => {
                sides = whole_rows();
                LayoutKind::HeldRows
            }
            Op::Sink(sink) => {
                keys = sink.key.clone().unwrap_or_else(|| (0..columns.len()).collect());
                sides = whole_rows();
                LayoutKind::Sink
            }
            Op::StreamJoin(join) => {
                if let JoinMethod::PlainWithTtl(ttl) = join.method {
                    lifetime = Lifetime::Ttl { ttl, by_event_time: join.is_time_join() };
                }
                for ((side, input), producer) in join.sides.iter().zip(inputs).zip(&node.inputs) {
                    let columns = &plan.nodes[*producer].columns;
                    let waits = join.method == JoinMethod::AsOf && sides.is_empty();
                    sides.push(SideLayout {
                        columns: stored_values(side.stored.iter().copied(), columns, input),
                        time: row_time_text(side.time, input),
                        waiting: if waits { stored_values(side.stored_and_key(), columns, input) } else { Vec::new() },
                    });
                }
                LayoutKind::Join { forgets: join.forgets_rows() }
            }
            Op::Source(_)
            | Op::Rejects
            | Op::Filter(_)
            | Op::Project(_)
            | Op::Unnest(_)
            | Op::Join(_)
            | Op::Match(_)
            | Op::CountWindows(_)
            | Op::LatestWindow(_)
            | Op::Sort(_)
            | Op::Limit(_)
            | Op::ServiceLookup(_)
            | Op::Union
            | Op::Watermark(_)
            | Op::Assign(_)
            | Op::Gate { .. } => return None,
        };
        Some(Layout {
            kind,
            keys: stored_values(keys, columns, input),
            lifetime,
            event_time: input.event_time,
            aggregates: aggregate_layouts(plan, index, input),
            sides,
        })
    }
}
