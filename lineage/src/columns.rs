//! Follows the sources' columns through a logical plan, to each column of a sink that they make or influence.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use weir_connectors::Dataset;
use weir_planner::logical::{
    Grouping, JoinSide, LogicalNode, LogicalOp, LogicalPlan, LookupJoin, MatchAggregates, NamedExpr, PatternMatch,
    RowTime, StreamJoin, Window,
};
use weir_planner::physical::{Aggregate, AggregateFunction};
use weir_planner::{Column, DataLocation, Expr, ExprKind, Field, Fold, Options, Secrets};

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
    /// What each field depends on, for the columns that are records built in the flow, as by a `join` with `as`.
    fields: BTreeMap<usize, Vec<Dependencies>>,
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
            let input = |port: usize| node.inputs.get(port).map(|input| by_node[*input].clone()).unwrap_or_default();
            let mut lineage = input(0);
            self.apply(node, &mut lineage, input(1), secrets);
            // A column that the engine adds, such as a source's mark of a delete, depends on no column.
            lineage.columns.resize(node.columns.len(), Dependencies::new());
            by_node.push(lineage);
        }
        by_node.pop().unwrap_or_default()
    }

    /// Changes `lineage` from that of the first input of `node` to that of its output. `second` is that of its second
    /// input, and is empty if it has none.
    fn apply(&mut self, node: &LogicalNode, lineage: &mut NodeLineage, second: NodeLineage, secrets: &Secrets) {
        match &node.op {
            LogicalOp::Source(source) => {
                lineage.columns = self.add_input(Dataset::of(&source.options, secrets), &source.fields)
            }
            LogicalOp::Rejects => lineage.columns = node.columns.iter().map(|column| self.of_rejects(column)).collect(),
            LogicalOp::Filter(condition) => {
                lineage.rows.extend(through(&lineage.of_expr(condition), Influence::Filter))
            }
            LogicalOp::Project(exprs) => lineage.project(exprs),
            LogicalOp::Unnest(list) => lineage.columns[*list] = lineage.of_column(*list, Influence::Transformation),
            LogicalOp::LookupJoin(join) => lineage.lookup_join(join, self.follow(&join.lookup, secrets)),
            LogicalOp::Join(join) => lineage.stream_join(join, second),
            LogicalOp::Match(plan) => lineage.match_pattern(plan),
            LogicalOp::Union => lineage.unite(second),
            LogicalOp::RejectLate { .. } | LogicalOp::Limit(_) => {}
            // The first column is the window's end.
            LogicalOp::LatestWindow(_) => lineage.rows_depend_on(&[0], Influence::Filter),
            LogicalOp::Sort(sort) => {
                let terms: Vec<usize> = sort.terms.iter().map(|(column, _ascending)| *column).collect();
                lineage.rows_depend_on(&terms, Influence::Sort);
            }
            LogicalOp::ServiceLookup(lookup) => {
                let fields = self.add_input(dataset_of_service(&lookup.options, secrets), &lookup.fields);
                lineage.append_answer(fields, &lookup.key);
            }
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

    /// Records a source's or a service's dataset, and gives what each of its `fields` depends on, which is only itself.
    fn add_input(&mut self, dataset: Dataset, fields: &[Field]) -> Vec<Dependencies> {
        let known_columns = self.inputs.entry(dataset.clone()).or_default();
        let mut columns = Vec::new();
        for field in fields {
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

/// A Redis lookup without a prefix may read any key, so it is named for its whole server, as an HTTP API is.
fn dataset_of_service(options: &Options, secrets: &Secrets) -> Dataset {
    let mut dataset = Dataset::of(options, secrets);
    if dataset.name.is_empty() {
        dataset.name = "/".into();
    }
    dataset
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

    /// Appends the record that a service gives, which has these `fields`. The columns of `key` choose it.
    fn append_answer(&mut self, mut fields: Vec<Dependencies>, key: &[usize]) {
        let chosen_by = self.of_columns(key, Influence::Join);
        fields.iter_mut().for_each(|field| field.extend(chosen_by.iter().cloned()));
        self.columns.push(fields.iter().flat_map(|field| through(field, Influence::Transformation)).collect());
        self.fields.insert(self.columns.len() - 1, fields);
    }

    fn of_columns(&self, indices: &[usize], influence: Influence) -> Dependencies {
        indices.iter().flat_map(|index| self.of_column(*index, influence)).collect()
    }

    fn of_expr(&self, expr: &Expr) -> Dependencies {
        if let Some(index) = expr.as_column() {
            return self.of_column(index, Influence::Identity);
        }
        if let ExprKind::Field(index) = expr.kind
            && let Some(mut fields) = self.of_fields(&expr.args[0])
        {
            return fields.swap_remove(index);
        }
        let mut dependencies = Dependencies::new();
        for (index, arg) in expr.args.iter().enumerate() {
            let is_condition = matches!(expr.kind, ExprKind::If) && index == 0;
            let influence = if is_condition { Influence::Conditional } else { Influence::Transformation };
            dependencies.extend(through(&self.of_expr(arg), influence));
        }
        dependencies
    }

    /// The dependencies of each field of `record`, if those are known apart.
    fn of_fields(&self, record: &Expr) -> Option<Vec<Dependencies>> {
        match (&record.kind, &record.args[..]) {
            (ExprKind::Column(index), _) => self.fields.get(index).cloned(),
            (ExprKind::Record, values) => Some(values.iter().map(|value| self.of_expr(value)).collect()),
            (ExprKind::If, [condition, then, otherwise]) if matches!(otherwise.kind, ExprKind::Literal(_)) => {
                let condition = through(&self.of_expr(condition), Influence::Conditional);
                Some(self.of_fields(then)?.iter().map(|field| field | &condition).collect())
            }
            _ => None,
        }
    }

    /// The dependencies of the time that a join or a pattern goes by.
    fn of_time(&self, time: RowTime, influence: Influence) -> Dependencies {
        match time {
            RowTime::Event => through(&self.event_time, influence),
            RowTime::None | RowTime::Arrival | RowTime::WindowEnd { .. } => self.of_columns(&time.columns(), influence),
        }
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

    fn project(&mut self, exprs: &[NamedExpr]) {
        let fields = exprs.iter().enumerate().filter_map(|(index, (expr, _))| Some((index, self.of_fields(expr)?)));
        let fields = fields.collect();
        self.columns = exprs.iter().map(|(expr, _)| self.of_expr(expr)).collect();
        self.fields = fields;
    }

    fn unite(&mut self, other: NodeLineage) {
        self.fields.retain(|index, own| {
            let Some(others) = other.fields.get(index) else { return false };
            for (field, other_field) in own.iter_mut().zip(others) {
                field.extend(other_field.iter().cloned());
            }
            true
        });
        for (column, others) in self.columns.iter_mut().zip(other.columns) {
            column.extend(others);
        }
        self.rows.extend(other.rows);
        self.event_time.extend(other.event_time);
    }

    fn lookup_join(&mut self, join: &LookupJoin, lookup: NodeLineage) {
        for key in &join.on {
            self.rows_depend_on(&[key.left], Influence::Join);
            self.rows.extend(lookup.of_column(key.right, Influence::Join));
        }
        self.columns.extend(join.added.iter().map(|column| lookup.of_column(*column, Influence::Identity)));
        self.rows.extend(lookup.rows);
    }

    /// The result's event time is the first side's.
    fn stream_join(&mut self, join: &StreamJoin, mut second: NodeLineage) {
        self.match_rows_by(&join.sides[0]);
        second.match_rows_by(&join.sides[1]);
        self.rows.extend(second.rows);

        let first_width = self.columns.len();
        self.columns.extend(second.columns);
        self.fields.extend(second.fields.into_iter().map(|(index, fields)| (first_width + index, fields)));
        if let Some(condition) = &join.condition {
            self.rows.extend(through(&self.of_expr(condition), Influence::Join));
        }
        if !join.join_type.gives_pairs() {
            self.columns.truncate(first_width);
            self.fields.retain(|index, _| *index < first_width);
        }
    }

    /// Records what decides the matches of one side of a join, apart from the join's condition.
    fn match_rows_by(&mut self, side: &JoinSide) {
        self.rows_depend_on(&side.key, Influence::Join);
        self.rows_depend_on(side.is_deleted.as_slice(), Influence::Filter);
        self.rows.extend(self.of_time(side.time, Influence::Join));
    }

    fn match_pattern(&mut self, plan: &PatternMatch) {
        self.group_rows_by(&plan.keys);
        self.rows.extend(self.of_time(plan.time, Influence::Sort));
        let mut output: Vec<_> = plan.keys.iter().map(|key| self.of_column(*key, Influence::Identity)).collect();
        output.extend(self.of_match_aggregates(&plan.measures));

        // A condition reads the row, the step's index, and then what is remembered.
        let remembered = self.of_match_aggregates(&plan.remembered);
        self.columns.push(Dependencies::new());
        self.columns.extend(remembered);
        for condition in plan.steps.iter().filter_map(|step| step.condition.as_ref()) {
            self.rows.extend(through(&self.of_expr(condition), Influence::Filter));
        }
        self.columns = output;
        self.fields.clear();
    }

    fn of_match_aggregates(&self, all: &MatchAggregates) -> Vec<Dependencies> {
        // An argument that is only limited to one step's rows is not changed by that.
        let step_column = self.columns.len();
        let of_argument = |(expr, _name): &NamedExpr| match (&expr.kind, &expr.args[..]) {
            (ExprKind::If, [condition, value, _]) if condition.columns() == [step_column] => self.of_expr(value),
            _ => self.of_expr(expr),
        };
        let arguments = NodeLineage { columns: all.inputs.iter().map(of_argument).collect(), ..NodeLineage::default() };
        arguments.of_aggregates(&all.aggregates)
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
        self.fields.clear();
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
