//! Hashes each node, and the stream that it gives, from the streams that it reads.

use super::layout::{aggregate_hashes, result_hashes};
use super::values::ValueHashes;
use crate::fingerprint::output_hashes::OutputHashes;
use crate::fingerprint::{connector, hash, hash_stored_rows, list, operator};
use crate::logical::{JoinMethod, JoinSide, RowTime, StreamJoin};
use crate::physical::{AggregateFunction, Node, Op, Plan};
use crate::{Assign, Basis, Fold, Identity, Keyed, Lifetime, Placement, Source};

/// The hashes of a node's output.
#[derive(Clone, Default)]
pub(super) struct StreamHashes {
    /// Covers which rows there are, but not the filters that only drop some of a log's.
    pub rows: u64,
    pub columns: Vec<ValueHashes>,
    /// The hash of the column that the watermark follows.
    pub event_time: u64,
    /// Also covers those filters, the watermark's delay and the lookups.
    pub exact: u64,
    /// For a table, covers all that decides its rows and their keys, from the last log on.
    pub derivation: u64,
    /// Covers all that decides which rows there are, but for the two below.
    pub history: u64,
    /// Covers the watermark's options, which matter only to a stage that goes by time.
    pub timing: u64,
    /// Covers what may reject a row.
    pub failures: u64,
    /// Covers the conditions of the `filter` stages so far, however they are spelt.
    pub filters: u64,
    pub follows_id: bool,
}

impl StreamHashes {
    /// The typed hashes, in the form in which an operator's whole definition is written.
    fn typed(&self) -> OutputHashes {
        let columns = self.columns.iter().map(|column| column.typed).collect();
        OutputHashes { rows: self.rows, columns, event_time: self.event_time, ..OutputHashes::default() }
    }

    fn pick(&self, indexes: &[usize]) -> Vec<ValueHashes> {
        indexes.iter().map(|index| self.columns[*index].clone()).collect()
    }
}

fn loose(values: &[ValueHashes]) -> String {
    list(values.iter().map(|value| value.loose))
}

fn typed(values: &[ValueHashes]) -> String {
    list(values.iter().map(|value| value.typed))
}

/// The end and the start of the windows that the assigner of the stream `rows` has made.
pub(super) fn window_columns(rows: u64) -> [ValueHashes; 2] {
    ["end", "start"].map(|bound| ValueHashes::named(&format!("the {bound} of {rows}")))
}

fn lifetime_text(lifetime: Lifetime, input: &StreamHashes) -> String {
    match lifetime {
        Lifetime::Forever => String::new(),
        Lifetime::Ttl { ttl, by_event_time } => {
            format!("ttl {ttl} {}", list(by_event_time.then_some(input.event_time)))
        }
        Lifetime::Window { lateness } => format!("window {lateness}"),
    }
}

/// An operator's definition, in two parts.
#[derive(Default)]
struct Definition {
    /// What the operator's state is about. State that differs in this is of no use.
    subject: String,
    /// What else decides which rows it gives.
    details: String,
}

pub(super) struct NodeHashes {
    pub identity: Identity,
    pub history: u64,
    pub output: StreamHashes,
}

impl NodeHashes {
    /// The lookup of a join counts as its second input.
    pub(super) fn of(plan: &Plan, node: &Node, inputs: &[StreamHashes]) -> NodeHashes {
        let none = StreamHashes::default();
        let input = inputs.first().unwrap_or(&none);
        let second = inputs.get(1).unwrap_or(&none);
        let of_all = |part: fn(&StreamHashes) -> u64| list(inputs.iter().map(part));
        let ports = &inputs[..node.inputs.len()];

        let Definition { subject, details } = definition(plan, node, input, second);
        let computes = match &node.op {
            // A position belongs to its target, whichever rows go there.
            Op::Source(_) | Op::Sink(_) => node.identity.computes,
            _ => hash!("{subject} of {}", list(ports.iter().map(|input| input.rows))),
        };
        let history = hash!("{computes} {details} after {}", of_all(|input| input.history));
        let exact = hash!("{computes} {} {}", of_all(|input| input.exact), operator::timing_options(&node.op));

        let mut output = StreamHashes {
            exact,
            history,
            timing: hash!("{}", of_all(|input| input.timing)),
            failures: hash!("{}", of_all(|input| input.failures)),
            filters: hash!("{}", list(ports.iter().map(|input| input.filters))),
            follows_id: inputs.iter().any(|input| input.follows_id),
            ..input.clone()
        };
        if inputs.len() == 1 {
            (output.timing, output.failures) = (input.timing, input.failures);
        }
        if ports.len() == 1 {
            output.filters = input.filters;
        }
        describe_output(plan, node, computes, [input, second], &mut output);

        let stored = stored_columns(&node.op, [input, second]);
        let mut derivation = 0;
        if plan.reads_table(node) {
            let whole_definition = match &node.op {
                // A join's `ttl` decides only what it forgets from now on.
                Op::StreamJoin(_) => format!("{subject} {stored}"),
                op => operator::definition(op, &input.typed(), &second.typed()),
            };
            output.derivation = hash!("{} {whole_definition}", list(ports.iter().map(|input| input.derivation)));
            derivation = output.derivation ^ hash_stored_rows(&node.op, plan.input_of(node), &input.typed());
        } else {
            output.derivation = if node.is_table { hash!("{}", table_shape(node, input)) } else { 0 };
        }
        NodeHashes { identity: Identity { computes, exact, derivation }, history: hash!("{history} {stored}"), output }
    }
}

/// The columns of the rows that `op` holds whole. They matter to its own state, but decide no row of its output.
fn stored_columns(op: &Op, inputs: [&StreamHashes; 2]) -> String {
    match op {
        Op::Reorder => typed(&inputs[0].columns),
        Op::StreamJoin(join) => {
            list(join.sides.iter().zip(inputs).map(|(side, input)| typed(&input.pick(&side.stored_and_key()))))
        }
        _ => String::new(),
    }
}

/// What decides the rows and the keys of a table that `node` makes of a log, and yet may change while its state is kept.
fn table_shape(node: &Node, input: &StreamHashes) -> String {
    let limits = node.op.aggregates().iter().filter_map(|aggregate| match aggregate.function {
        AggregateFunction::Top { n, .. } => Some(n),
        _ => None,
    });
    format!("{} {}", typed(&input.pick(node.op.keys())), list(limits))
}

fn definition(plan: &Plan, node: &Node, input: &StreamHashes, second: &StreamHashes) -> Definition {
    let hash_expr = |expr| ValueHashes::of_expr(expr, &input.columns);
    let only = |subject: String| Definition { subject, details: String::new() };
    let keyed = |name: &str, Keyed { keys, lifetime }: &Keyed| {
        let keys = input.pick(keys);
        let details = format!("{} {}", table_shape(node, input), lifetime_text(*lifetime, input));
        Definition { subject: format!("{name} by {}", loose(&keys)), details }
    };
    match &node.op {
        Op::Source(source) => {
            let mut required: Vec<&str> =
                source.fields.iter().filter(|field| field.not_null).map(|field| field.name.as_str()).collect();
            required.sort_unstable();
            let zone = plan.settings.timezone.name();
            let details = format!("{} {zone} {}", connector::source_encoding(source), list(required));
            Definition { subject: String::new(), details }
        }
        Op::Sink(_) => Definition { subject: String::new(), details: typed(&input.columns) },
        Op::Rejects => only("rejects".into()),
        Op::Filter(condition) => {
            let ValueHashes { loose, typed, .. } = hash_expr(condition);
            Definition { subject: format!("filter {loose}"), details: typed.to_string() }
        }
        Op::Project(_) => only("project".into()),
        Op::Unnest(column) => {
            let ValueHashes { loose, typed, .. } = input.columns[*column];
            Definition { subject: format!("unnest {loose}"), details: typed.to_string() }
        }
        Op::Join(join) => {
            let compared: Vec<ValueHashes> = join
                .on
                .iter()
                .flat_map(|(own, other)| [&input.columns[*own], &second.columns[*other]])
                .cloned()
                .collect();
            Definition { subject: format!("lookup {} {}", join.left, loose(&compared)), details: typed(&compared) }
        }
        Op::StreamJoin(join) => join_definition(join, node.is_table, [input, second]),
        Op::Match(_) | Op::CountWindows(_) | Op::Sort(_) => {
            only(operator::definition(&node.op, &input.typed(), &OutputHashes::default()))
        }
        Op::Union => only(format!("union at {} {}", input.event_time, second.event_time)),
        Op::Watermark(watermark) => Definition {
            subject: format!("watermark {}", input.columns[watermark.column].loose),
            details: operator::timing_options(&node.op),
        },
        Op::Assign(assign) => assigner_definition(assign, input),
        Op::FirstSeen(first_seen) => {
            let value = input.pick(first_seen.value.as_slice());
            let Definition { subject, details } = keyed("first seen", &first_seen.keyed);
            Definition { subject: format!("{subject}: {}", loose(&value)), details: details + &typed(&value) }
        }
        Op::Group(group) => keyed("groups", &group.keyed),
        // Windows that are merged from panes are the same as those that are kept one by one.
        Op::Spans(spans) => {
            let keys = [&window_columns(input.rows)[..], &input.pick(&spans.keys)].concat();
            Definition { subject: format!("groups by {}", loose(&keys)), details: table_shape(node, input) }
        }
        Op::Running(running) => {
            let frame = running.over.map(|over| format!("{over} at {}", input.event_time));
            let frame = frame.or(running.rows.map(|rows| format!("{rows} rows")));
            keyed(&format!("running over {}", list(frame)), &running.keyed)
        }
        Op::Fold(Fold { keyed: key, start, starts_from_row, step }) => {
            let start: Vec<_> = start.iter().map(|value| hash_expr(value).with_type(&value.ty)).collect();
            let step: Vec<_> = step.iter().map(|(value, _name)| hash_expr(value)).collect();
            keyed(&format!("fold from {} {starts_from_row}: {}", typed(&start), typed(&step)), key)
        }
        Op::Reorder => only(format!("reorder at {}", input.event_time)),
        Op::Gate { early: _ } => only("gate".into()),
        Op::LatestWindow(_) => only("latest window".into()),
        // A limit's count of the rows so far serves any number.
        Op::Limit(rows) => Definition { subject: "limit".into(), details: rows.to_string() },
        Op::ServiceLookup(_) => only("ask".into()),
    }
}

fn assigner_definition(Assign { column, basis, placement, lateness }: &Assign, input: &StreamHashes) -> Definition {
    let time = match (column, basis) {
        (Some(column), _) => input.columns[*column].loose.to_string(),
        (None, Basis::Arrival) => "arrival".into(),
        (None, _) => input.event_time.to_string(),
    };
    let placement = match placement {
        Placement::Windows(windows) | Placement::Panes(windows) => format!("windows {windows}"),
        Placement::Session { gap } => format!("session {gap}"),
        Placement::InTime { flushes } => format!("in time {flushes}"),
    };
    let details = format!("{lateness} {} {}", *basis == Basis::End, input.timing);
    Definition { subject: format!("assign {time} {placement}"), details }
}

fn join_definition(join: &StreamJoin, gives_table: bool, inputs: [&StreamHashes; 2]) -> Definition {
    let StreamJoin { join_type, method, sides, condition, keeps_first_key, fills_time: _ } = join;
    let (kind, limit) = match *method {
        JoinMethod::Plain => ("plain".into(), None),
        JoinMethod::PlainWithTtl(ttl) => ("plain".into(), Some(ttl)),
        JoinMethod::PlainInWindows { lateness } => ("in windows".into(), Some(lateness)),
        JoinMethod::Interval(bounds) => (format!("interval {} {}", bounds.lower, bounds.upper), None),
        JoinMethod::Window => ("window".into(), None),
        JoinMethod::AsOf => ("asof".into(), None),
        JoinMethod::Latest => ("latest".into(), None),
    };
    let pair = [&inputs[0].columns[..], &inputs[1].columns].concat();
    let condition = Vec::from_iter(condition.as_ref().map(|condition| ValueHashes::of_expr(condition, &pair)));

    let mut subject =
        format!("{} join {kind} {gives_table} {keeps_first_key} if {}", join_type.name(), loose(&condition));
    let mut details = format!("{} {}", list(limit), typed(&condition));
    for (JoinSide { key, time, stored: _, is_deleted }, input) in sides.iter().zip(inputs) {
        let time_text = row_time_text(*time, input);
        // The time of a `ttl` comes and goes with that option.
        let fixed_time =
            if matches!(method, JoinMethod::Plain | JoinMethod::PlainWithTtl(_)) { "" } else { &time_text };
        let is_deleted = loose(&input.pick(is_deleted.as_slice()));
        subject += &format!(" by {} at {fixed_time} {is_deleted}", loose(&input.pick(key)));
        let timing = list(time.has_watermark().then_some(input.timing));
        details += &format!(" by {} at {time_text} {timing}", typed(&input.pick(key)));
    }
    Definition { subject, details }
}

pub(super) fn row_time_text(time: RowTime, input: &StreamHashes) -> String {
    match time {
        RowTime::None => String::new(),
        RowTime::Arrival => "arrival".into(),
        RowTime::Event => input.event_time.to_string(),
        RowTime::WindowEnd { end, start: _ } => input.columns[end].loose.to_string(),
    }
}

fn describe_source(source: &Source, computes: u64, output: &mut StreamHashes) {
    let encoding = connector::source_encoding(source);
    let by_position = source.options.connector().reads_by_position;
    output.rows = hash!("{computes} {encoding}");
    let mut decoded = Vec::new();
    for (index, (field, is_used)) in source.fields.iter().zip(&source.used).enumerate() {
        let value = ValueHashes::of_field(field, &format!("{encoding} {}", list(by_position.then_some(index))));
        decoded.extend(is_used.then_some(value.typed));
        output.columns.push(value);
    }
    output.columns.extend(source.tombstones.then(|| ValueHashes::named("deleted")));
    decoded.sort_unstable();
    output.failures = hash!("{}", list(decoded));
}

/// Sets the rows and the columns of `output`, which starts with those of the first input.
fn describe_output(plan: &Plan, node: &Node, computes: u64, inputs: [&StreamHashes; 2], output: &mut StreamHashes) {
    let [input, second] = inputs;
    let own = |label: &str, value: &ValueHashes| {
        value.map(&|value| ValueHashes::combine(&format!("{label} of {computes}"), &[value]))
    };
    let as_if_absent = |output: &mut StreamHashes| (output.exact, output.history) = (input.exact, input.history);
    match &node.op {
        Op::Source(source) => describe_source(source, computes, output),
        // The sum is the same in any order.
        Op::Filter(condition) if node.stage.keyword() == "filter" => {
            output.filters = input.filters.wrapping_add(ValueHashes::of_expr(condition, &input.columns).loose);
        }
        Op::ServiceLookup(lookup) => {
            as_if_absent(output);
            let place = format!("{} {}", connector::service_target(lookup), typed(&input.pick(&lookup.key)));
            let fields = lookup.fields.iter().map(|field| (field.name.clone(), ValueHashes::of_field(field, &place)));
            let fields: Vec<(String, ValueHashes)> = fields.collect();
            let answer = ValueHashes::combine("answer", &fields.iter().map(|(_, field)| field).collect::<Vec<_>>());
            output.failures = input.failures.wrapping_add(answer.typed);
            output.columns.push(ValueHashes { fields, ..answer });
        }
        Op::LatestWindow(_) => output.rows = computes,
        Op::Limit(_)
        | Op::Sort(_)
        | Op::Filter(_)
        | Op::Fold(_)
        | Op::Reorder
        | Op::FirstSeen(crate::FirstSeen { value: None, .. }) => {}
        // These come and go with an aggregate or a `lateness`, and decide no row.
        Op::FirstSeen(_) | Op::Gate { .. } => as_if_absent(output),
        Op::Project(exprs) => {
            as_if_absent(output);
            output.columns = exprs.iter().map(|(expr, _name)| ValueHashes::of_expr(expr, &input.columns)).collect();
            // The sum is the same in any order, and is unchanged by a projection that cannot fail.
            let failing = exprs.iter().zip(&output.columns).filter(|((expr, _), _)| expr.may_fail());
            output.failures = failing.fold(input.failures, |sum, (_, value)| sum.wrapping_add(value.typed));
        }
        Op::Watermark(watermark) => {
            output.event_time = input.columns[watermark.column].loose;
            output.timing = hash!("{}", operator::timing_options(&node.op));
            output.history = input.history;
        }
        // A stage's `ttl` brings one of these, which drops late rows as a filter would.
        Op::Assign(Assign { placement: Placement::InTime { flushes }, .. }) => {
            output.exact = if *flushes { output.exact } else { input.exact };
        }
        Op::Assign(Assign { placement, .. }) => {
            output.rows = computes;
            if let Placement::Windows(_) = placement {
                let [end, start] = window_columns(computes);
                output.columns.extend([start, end]);
            }
        }
        Op::Unnest(column) => {
            output.rows = computes;
            output.columns[*column] = own("element", &input.columns[*column]);
        }
        Op::Join(join) => {
            output.rows = computes;
            output.columns.extend(join.added.iter().map(|added| own("looked up", &second.columns[*added])));
        }
        Op::StreamJoin(join) => {
            output.rows = computes;
            if join.join_type.gives_pairs() {
                output.columns.extend(second.columns.iter().map(|column| own("other side", column)));
            }
        }
        Op::Match(_) => {
            output.rows = computes;
            let hashed = OutputHashes::of(plan, node, computes, &[&input.typed()], &OutputHashes::default());
            output.columns = hashed.columns.iter().map(|column| ValueHashes::named(&column.to_string())).collect();
        }
        Op::Union => {
            output.rows = hash!("union of {} {}", input.rows, second.rows);
            let either = |(first, second)| ValueHashes::combine("either", &[first, second]);
            output.columns = input.columns.iter().zip(&second.columns).map(either).collect();
            output.event_time = hash!("{} or {}", input.event_time, second.event_time);
        }
        Op::Group(_) | Op::Spans(_) | Op::CountWindows(_) | Op::Running(_) => {
            if let Op::Running(_) = node.op {
                output.columns.clone_from(&input.columns);
            } else {
                output.rows = computes;
                let windows = if let Op::Spans(_) = node.op { window_columns(input.rows).to_vec() } else { Vec::new() };
                output.columns = windows.iter().chain(&input.pick(node.op.keys())).map(|key| own("key", key)).collect();
            }
            for aggregate in aggregate_hashes(plan, node, input) {
                output.columns.extend(result_hashes(&aggregate, input).iter().map(|result| own("result", result)));
            }
        }
        Op::Rejects | Op::Sink(_) if node.inputs.is_empty() => output.rows = computes,
        Op::Rejects | Op::Sink(_) => {}
    }

    // Any columns that have no hash yet are appended by the node itself.
    let appended = 0..node.columns.len().saturating_sub(output.columns.len());
    output.columns.extend(appended.map(|index| ValueHashes::named(&format!("column {index} of {computes}"))));
}
