//! Follows the sources' columns through a plan, to the columns of each sink that they make or influence.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use weir_planner::{
    Aggregate, AggregateFunction, Basis, Column, Expr, ExprKind, Fold, Node, Op, Placement, Plan, Secrets,
};

use super::datasets::Dataset;

/// OpenLineage's subtypes. The first three are direct: the value is made from the column's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum How {
    Identity,
    Transformation,
    Aggregation,
    Conditional,
    Filter,
    GroupBy,
    Join,
    Sort,
    Window,
}

impl How {
    pub fn is_direct(self) -> bool {
        self <= How::Aggregation
    }
}

/// A source's column.
pub type Origin = Rc<(Dataset, String)>;
pub type Origins = BTreeSet<(Origin, How)>;

#[derive(Default)]
pub struct Output {
    pub columns: Vec<(Column, Origins)>,
    /// What decides which rows there are, and their order.
    pub rows: Origins,
}

/// Sources or sinks that name the same dataset are merged.
#[derive(Default)]
pub struct Lineage {
    pub inputs: BTreeMap<Dataset, Vec<Column>>,
    pub outputs: BTreeMap<Dataset, Output>,
}

/// Where one node's output comes from.
#[derive(Clone, Default)]
struct Trace {
    columns: Vec<Origins>,
    rows: Origins,
    /// The watermark's column.
    time: Origins,
}

impl Lineage {
    pub fn of(plan: &Plan, secrets: &Secrets) -> Lineage {
        let mut lineage = Lineage::default();
        lineage.follow(plan, secrets);
        lineage
    }

    /// Gives the trace of the last node, which in a lookup is its result.
    fn follow(&mut self, plan: &Plan, secrets: &Secrets) -> Trace {
        let mut traces: Vec<Trace> = Vec::new();
        for node in &plan.nodes {
            let mut inputs = node.inputs.iter().map(|input| traces[*input].clone());
            let mut trace = inputs.next().unwrap_or_default();
            inputs.for_each(|other| trace.unite(other));
            match &node.op {
                Op::Source(source) => {
                    let dataset = Dataset::of(&source.options, secrets);
                    let known = self.inputs.entry(dataset.clone()).or_default();
                    for field in &source.fields {
                        if known.iter().all(|column| column.name != field.name) {
                            known.push(field.column());
                        }
                        trace.columns.push(Origins::from([(origin(&dataset, &field.name), How::Identity)]));
                    }
                }
                Op::Rejects => trace.columns = node.columns.iter().map(|column| self.of_reject(column)).collect(),
                Op::Join(join) => {
                    let lookup = self.follow(&join.lookup, secrets);
                    for (ours, theirs) in &join.on {
                        trace.depend_on(&[*ours], How::Join);
                        trace.rows.extend(lookup.column(*theirs, How::Join));
                    }
                    trace.columns.extend(join.added.iter().map(|column| lookup.column(*column, How::Identity)));
                    trace.rows.extend(lookup.rows);
                }
                Op::Sink(sink) => {
                    if let Some(options) = sink.options.as_ref().filter(|options| options.kind != "discard") {
                        self.outputs.entry(Dataset::of(options, secrets)).or_default().add(node, &trace);
                    }
                }
                op => trace.apply(op),
            }
            trace.columns.resize(node.columns.len(), Origins::new());
            traces.push(trace);
        }
        traces.pop().unwrap_or_default()
    }

    /// A reject may quote any column of any source, and those all come before it in the plan.
    fn of_reject(&self, column: &Column) -> Origins {
        let mut origins = Origins::new();
        if matches!(column.name.as_str(), "raw" | "message") {
            for (dataset, columns) in &self.inputs {
                origins.extend(columns.iter().map(|column| (origin(dataset, &column.name), How::Transformation)));
            }
        }
        origins
    }
}

fn origin(dataset: &Dataset, column: &str) -> Origin {
    Rc::new((dataset.clone(), column.to_string()))
}

impl Output {
    fn add(&mut self, sink: &Node, trace: &Trace) {
        self.rows.extend(trace.rows.iter().cloned());
        for (column, origins) in sink.columns.iter().zip(&trace.columns) {
            match self.columns.iter_mut().find(|(known, _)| known.name == column.name) {
                Some((_, known)) => known.extend(origins.iter().cloned()),
                None => self.columns.push((column.clone(), origins.clone())),
            }
        }
    }
}

/// The same origins after one more step. A sum that is copied stays a sum, and an influence never becomes direct.
fn through(origins: &Origins, how: How) -> Origins {
    let after = |before: How| if how.is_direct() { before.max(how) } else { how };
    origins.iter().map(|(origin, before)| (Rc::clone(origin), after(*before))).collect()
}

impl Trace {
    fn column(&self, index: usize, how: How) -> Origins {
        self.columns.get(index).map(|origins| through(origins, how)).unwrap_or_default()
    }

    fn several(&self, indices: &[usize], how: How) -> Origins {
        indices.iter().flat_map(|index| self.column(*index, how)).collect()
    }

    fn depend_on(&mut self, indices: &[usize], how: How) {
        let origins = self.several(indices, how);
        self.rows.extend(origins);
    }

    fn expr(&self, expr: &Expr) -> Origins {
        if let Some(index) = expr.as_column() {
            return self.column(index, How::Identity);
        }
        let is_choice = matches!(expr.kind, ExprKind::If);
        let how = |place: usize| if is_choice && place == 0 { How::Conditional } else { How::Transformation };
        expr.args.iter().enumerate().flat_map(|(place, arg)| through(&self.expr(arg), how(place))).collect()
    }

    fn unite(&mut self, other: Trace) {
        self.columns.iter_mut().zip(other.columns).for_each(|(ours, theirs)| ours.extend(theirs));
        self.rows.extend(other.rows);
        self.time.extend(other.time);
    }

    fn apply(&mut self, op: &Op) {
        // A window's end and start are keys too, and were counted as the rows were placed in it.
        let mut grouping = self.several(op.keys(), How::GroupBy);
        grouping.retain(|(origin, _)| !self.rows.contains(&(Rc::clone(origin), How::Window)));
        self.rows.extend(grouping);
        let keys: Vec<Origins> = op.keys().iter().map(|key| self.column(*key, How::Identity)).collect();
        match op {
            Op::Filter(condition) => self.depend_on(&condition.columns(), How::Filter),
            Op::Project(exprs) => self.columns = exprs.iter().map(|(expr, _)| self.expr(expr)).collect(),
            Op::Unnest(index) => self.columns[*index] = self.column(*index, How::Transformation),
            Op::Watermark(watermark) => self.time = self.column(watermark.column, How::Identity),
            Op::Reorder => self.rows.extend(through(&self.time, How::Sort)),
            Op::Assign(assign) if !matches!(assign.placement, Placement::InTime { .. }) => {
                let time = match assign.column {
                    Some(index) => self.column(index, How::Transformation),
                    None if assign.basis == Basis::Arrival => Origins::new(),
                    None => through(&self.time, How::Transformation),
                };
                self.rows.extend(through(&time, How::Window));
                self.columns.extend([time.clone(), time]);
            }
            Op::FirstSeen(first) => {
                let mark = self.several(first.value.as_slice(), How::Transformation);
                self.columns.push(mark);
            }
            Op::Group(group) => self.columns = [keys, self.aggregates(&group.aggregates)].concat(),
            Op::Spans(spans) => {
                // The input ends with the row's pane or time, from which the window's end and start are made.
                let window = vec![self.columns.last().cloned().unwrap_or_default(); 2];
                self.columns = [window, keys, self.aggregates(&spans.aggregates)].concat();
            }
            Op::Running(running) => {
                let results = self.aggregates(&running.aggregates);
                self.columns.extend(results);
            }
            Op::Fold(fold) => self.fold(fold),
            _ => {}
        }
    }

    fn aggregates(&self, aggregates: &[Aggregate]) -> Vec<Origins> {
        let mut columns = Vec::new();
        for aggregate in aggregates {
            let Some(ranking) = aggregate.ranking() else {
                columns.push(self.several(aggregate.input.as_slice(), How::Aggregation));
                continue;
            };
            let terms: Vec<usize> = ranking.terms.iter().map(|(term, _)| *term).collect();
            let guard = aggregate.input.filter(|guard| !terms.contains(guard) && !ranking.payload.contains(guard));
            let choice = &self.several(&terms, How::Sort) | &self.several(guard.as_slice(), How::Conditional);
            columns.extend(ranking.payload.iter().map(|index| &self.column(*index, How::Identity) | &choice));
            columns.extend(matches!(aggregate.function, AggregateFunction::Top { .. }).then_some(choice));
        }
        columns
    }

    /// The state's columns feed each other from row to row, so their origins are gathered until none is new.
    fn fold(&mut self, fold: &Fold) {
        let (width, mut has_grown) = (self.columns.len(), true);
        let start: Vec<Origins> = fold.start.iter().map(|expr| self.expr(expr)).collect();
        self.columns.extend(start);
        while std::mem::take(&mut has_grown) {
            for (place, (expr, _)) in fold.step.iter().enumerate() {
                let how = if expr.as_column().is_some() { How::Identity } else { How::Aggregation };
                for found in through(&self.expr(expr), how) {
                    has_grown |= self.columns[width + place].insert(found);
                }
            }
        }
    }
}
