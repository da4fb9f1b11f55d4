//! Follows the sources' columns through a logical plan, to each column of a sink that they make or influence.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use weir_connectors::Dataset;
use weir_planner::logical::{Grouping, LogicalNode, LogicalOp, LogicalPlan, LookupJoin, Window};
use weir_planner::{Aggregate, AggregateFunction, Column, DataLocation, Expr, ExprKind, Fold, Secrets, Source};

/// How a source's column bears on a result. These are OpenLineage's subtypes of a transformation.
///
/// The first three are direct: the result is made from the column's value. Among those, a later one outweighs an
/// earlier one, so a sum that is copied is still an aggregation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Influence {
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

impl Influence {
    pub(crate) fn is_direct(self) -> bool {
        self <= Influence::Aggregation
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SourceColumn {
    pub dataset: Dataset,
    pub name: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Dependency {
    pub source: Rc<SourceColumn>,
    pub influence: Influence,
}

pub(crate) type Dependencies = BTreeSet<Dependency>;

pub(crate) struct OutputColumn {
    pub column: Column,
    pub dependencies: Dependencies,
}

/// What is written to one dataset.
#[derive(Default)]
pub(crate) struct OutputLineage {
    pub columns: Vec<OutputColumn>,
    /// What decides which rows there are, and their order.
    pub rows: Dependencies,
}

/// Sources that name the same dataset are merged here, and so are sinks.
#[derive(Default)]
pub(crate) struct FlowLineage {
    pub inputs: BTreeMap<Dataset, Vec<Column>>,
    pub outputs: BTreeMap<Dataset, OutputLineage>,
}

/// What one node's output depends on.
#[derive(Clone, Default)]
struct NodeLineage {
    columns: Vec<Dependencies>,
    /// What decides which rows there are, and their order.
    rows: Dependencies,
    /// What the watermark's column depends on. It is kept apart, since a `select` may drop that column.
    event_time: Dependencies,
}

impl FlowLineage {
    pub(crate) fn of(plan: &LogicalPlan, secrets: &Secrets) -> FlowLineage {
        let mut lineage = FlowLineage::default();
        lineage.follow(plan, secrets);
        lineage
    }

    /// Records the sources and sinks of `plan`. Gives the lineage of its last node, which is a lookup's result.
    fn follow(&mut self, plan: &LogicalPlan, secrets: &Secrets) -> NodeLineage {
        let mut by_node: Vec<NodeLineage> = Vec::new();
        for node in &plan.nodes {
            let inputs = node.inputs.iter().map(|input| by_node[*input].clone());
            let mut lineage = inputs.reduce(NodeLineage::united).unwrap_or_default();
            self.apply(node, &mut lineage, secrets);
            // A column that the engine adds, such as a source's mark of a delete, depends on no column.
            lineage.columns.resize(node.columns.len(), Dependencies::new());
            by_node.push(lineage);
        }
        by_node.pop().unwrap_or_default()
    }

    /// Changes `lineage` from that of the input of `node` to that of its output.
    fn apply(&mut self, node: &LogicalNode, lineage: &mut NodeLineage, secrets: &Secrets) {
        match &node.op {
            LogicalOp::Source(source) => lineage.columns = self.add_input(source, secrets),
            LogicalOp::Rejects => lineage.columns = node.columns.iter().map(|column| self.of_rejects(column)).collect(),
            LogicalOp::Filter(condition) => lineage.rows_depend_on(&condition.columns(), Influence::Filter),
            LogicalOp::Project(exprs) => {
                lineage.columns = exprs.iter().map(|(expr, _)| lineage.of_expr(expr)).collect()
            }
            LogicalOp::Unnest(list) => lineage.columns[*list] = lineage.of_column(*list, Influence::Transformation),
            LogicalOp::LookupJoin(join) => lineage.join(join, self.follow(&join.lookup, secrets)),
            LogicalOp::Union | LogicalOp::RejectLate { .. } => {}
            LogicalOp::Watermark(watermark) => {
                lineage.event_time = lineage.of_column(watermark.column, Influence::Identity);
            }
            LogicalOp::Window(window) => {
                let bounds = lineage.assign_windows(window);
                lineage.columns.extend(bounds);
            }
            LogicalOp::Aggregate(aggregate) => lineage.group(&aggregate.grouping, &aggregate.aggregates),
            LogicalOp::TopN(top) => lineage.group(&top.grouping, &[top.as_aggregate()]),
            LogicalOp::Deduplicate(keyed) => lineage.group_rows_by(&keyed.keys),
            LogicalOp::Running(running) => {
                lineage.group_rows_by(&running.keyed.keys);
                let results = lineage.of_aggregates(&running.aggregates);
                lineage.columns.extend(results);
            }
            LogicalOp::Fold(fold) => {
                lineage.group_rows_by(&fold.keyed.keys);
                lineage.fold(fold);
            }
            LogicalOp::Reorder => lineage.rows.extend(through(&lineage.event_time, Influence::Sort)),
            LogicalOp::Sink(sink) => {
                if let Some(options) = &sink.options
                    && options.connector().location != DataLocation::Nowhere
                {
                    self.outputs.entry(Dataset::of(options, secrets)).or_default().add(&node.columns, lineage);
                }
            }
        }
    }

    /// Records a source's dataset, and gives what each of its fields depends on, which is only itself.
    fn add_input(&mut self, source: &Source, secrets: &Secrets) -> Vec<Dependencies> {
        let dataset = Dataset::of(&source.options, secrets);
        let known_columns = self.inputs.entry(dataset.clone()).or_default();
        let mut columns = Vec::new();
        for field in &source.fields {
            if known_columns.iter().all(|column| column.name != field.name) {
                known_columns.push(field.column());
            }
            columns.push(Dependencies::from([dependency(&dataset, &field.name, Influence::Identity)]));
        }
        columns
    }

    /// A reject may quote any column of any source. All sources are known by now, since `rejects` comes after them.
    fn of_rejects(&self, column: &Column) -> Dependencies {
        let mut dependencies = Dependencies::new();
        if matches!(column.name.as_str(), "raw" | "message") {
            for (dataset, columns) in &self.inputs {
                for column in columns {
                    dependencies.insert(dependency(dataset, &column.name, Influence::Transformation));
                }
            }
        }
        dependencies
    }
}

fn dependency(dataset: &Dataset, column: &str, influence: Influence) -> Dependency {
    Dependency { source: Rc::new(SourceColumn { dataset: dataset.clone(), name: column.to_string() }), influence }
}

/// The same dependencies after one more step. An influence that was indirect never becomes direct.
fn through(dependencies: &Dependencies, step: Influence) -> Dependencies {
    let after_step = |Dependency { source, influence }: &Dependency| Dependency {
        source: Rc::clone(source),
        influence: if step.is_direct() { step.max(*influence) } else { step },
    };
    dependencies.iter().map(after_step).collect()
}

impl OutputLineage {
    /// Adds what one sink writes.
    fn add(&mut self, columns: &[Column], lineage: &NodeLineage) {
        self.rows.extend(lineage.rows.iter().cloned());
        for (column, dependencies) in columns.iter().zip(&lineage.columns) {
            match self.columns.iter_mut().find(|known| known.column.name == column.name) {
                Some(known) => known.dependencies.extend(dependencies.iter().cloned()),
                None => self.columns.push(OutputColumn { column: column.clone(), dependencies: dependencies.clone() }),
            }
        }
    }
}

impl NodeLineage {
    /// The dependencies of a result that the column at `index` has this `influence` on.
    fn of_column(&self, index: usize, influence: Influence) -> Dependencies {
        self.columns.get(index).map(|dependencies| through(dependencies, influence)).unwrap_or_default()
    }

    fn of_columns(&self, indices: &[usize], influence: Influence) -> Dependencies {
        indices.iter().flat_map(|index| self.of_column(*index, influence)).collect()
    }

    fn of_expr(&self, expr: &Expr) -> Dependencies {
        if let Some(index) = expr.as_column() {
            return self.of_column(index, Influence::Identity);
        }
        let mut dependencies = Dependencies::new();
        for (index, arg) in expr.args.iter().enumerate() {
            let is_condition = matches!(expr.kind, ExprKind::If) && index == 0;
            let influence = if is_condition { Influence::Conditional } else { Influence::Transformation };
            dependencies.extend(through(&self.of_expr(arg), influence));
        }
        dependencies
    }

    /// The dependencies of each column that `aggregates` give.
    fn of_aggregates(&self, aggregates: &[Aggregate]) -> Vec<Dependencies> {
        let mut columns = Vec::new();
        for aggregate in aggregates {
            let Some(ranking) = aggregate.ranking() else {
                columns.push(self.of_columns(aggregate.input.as_slice(), Influence::Aggregation));
                continue;
            };
            // A picked value is copied from its row, and also depends on whatever picked that row.
            let terms: Vec<usize> = ranking.terms.iter().map(|(column, _ascending)| *column).collect();
            let guard = aggregate.input.filter(|guard| !terms.contains(guard) && !ranking.payload.contains(guard));
            let mut choice = self.of_columns(&terms, Influence::Sort);
            choice.extend(self.of_columns(guard.as_slice(), Influence::Conditional));
            columns.extend(ranking.payload.iter().map(|index| &self.of_column(*index, Influence::Identity) | &choice));
            if let AggregateFunction::Top { .. } = aggregate.function {
                // This is the rank.
                columns.push(choice);
            }
        }
        columns
    }

    fn rows_depend_on(&mut self, indices: &[usize], influence: Influence) {
        let dependencies = self.of_columns(indices, influence);
        self.rows.extend(dependencies);
    }

    fn united(mut self, other: NodeLineage) -> NodeLineage {
        for (column, others) in self.columns.iter_mut().zip(other.columns) {
            column.extend(others);
        }
        self.rows.extend(other.rows);
        self.event_time.extend(other.event_time);
        self
    }

    fn join(&mut self, join: &LookupJoin, lookup: NodeLineage) {
        for key in &join.on {
            self.rows_depend_on(&[key.left], Influence::Join);
            self.rows.extend(lookup.of_column(key.right, Influence::Join));
        }
        self.columns.extend(join.added.iter().map(|column| lookup.of_column(*column, Influence::Identity)));
        self.rows.extend(lookup.rows);
    }

    /// Gives the dependencies of the window's two bounds.
    fn assign_windows(&mut self, window: &Window) -> Vec<Dependencies> {
        let time = self.of_columns(window.time_column.as_slice(), Influence::Transformation);
        self.rows.extend(through(&time, Influence::Window));
        vec![time; 2]
    }

    /// A window's bounds may be among the `keys`. They are left out, since their time counts as the window's already.
    fn group_rows_by(&mut self, keys: &[usize]) {
        for key in self.of_columns(keys, Influence::GroupBy) {
            if !self.rows.contains(&Dependency { influence: Influence::Window, ..key.clone() }) {
                self.rows.insert(key);
            }
        }
    }

    fn group(&mut self, grouping: &Grouping, aggregates: &[Aggregate]) {
        let mut columns = grouping.own_window().map_or(Vec::new(), |window| self.assign_windows(window));
        let keys = grouping.keyed().keys;
        self.group_rows_by(&keys);
        columns.extend(keys.iter().map(|key| self.of_column(*key, Influence::Identity)));
        columns.extend(self.of_aggregates(aggregates));
        self.columns = columns;
    }

    /// The state's columns feed each other from row to row, so their dependencies are gathered until none is new.
    fn fold(&mut self, fold: &Fold) {
        let first_state_column = self.columns.len();
        let start: Vec<Dependencies> = fold.start.iter().map(|expr| self.of_expr(expr)).collect();
        self.columns.extend(start);
        let mut has_grown = true;
        while has_grown {
            has_grown = false;
            for (index, (expr, _name)) in fold.step.iter().enumerate() {
                let influence = if expr.as_column().is_some() { Influence::Identity } else { Influence::Aggregation };
                for dependency in through(&self.of_expr(expr), influence) {
                    has_grown |= self.columns[first_state_column + index].insert(dependency);
                }
            }
        }
    }
}
