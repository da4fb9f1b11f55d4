//! Walks a logical plan, and writes a table for each source and sink and a view for each step between them.
//!
//! A bounded flow becomes a batch job, whose every table is final. Any other becomes a streaming job, whose windows and
//! ordered stages must have the few shapes that Flink can run with no end in sight.

mod aggregates;
mod clock;
mod constants;
mod databases;
mod expr;
mod files;
mod fold;
mod formats;
mod functions;
mod group;
mod join;
mod kafka;
mod kafka_properties;
mod query;
mod rowwise;
mod running;
mod settings;
mod sinks;
mod sources;
mod strftime;
mod tables;
mod ttl;
mod watermarks;
mod windows;

use std::collections::HashSet;

use weir_dsl::{Diagnostic, Span, hide_passwords};
use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};
use weir_planner::{FlowPlan, Plan, Secrets, Settings, Stage, Value};

use crate::{Script, sql};
use clock::Clock;
use query::Query;

type Result<T> = std::result::Result<T, Diagnostic>;

const KEEP_ON_WEIR: &str = "run this flow with `weir run`, or see what Flink runs in docs/scaling-out.md";

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Secrets are placeholders, and Flink writes every sink.
    Printing,
    /// A bounded flow's rows for files and standard output come back to weir.
    Submitting,
}

struct Translator<'a> {
    name: &'a str,
    /// Tells this job from others of the same name.
    fingerprint: u64,
    settings: &'a Settings,
    secrets: &'a Secrets,
    purpose: Purpose,
    streaming: bool,
    clock: Clock,
    /// For all of a streaming job's state, unless a hint says otherwise.
    ttl: Option<i64>,
    /// Of tables and views.
    taken: HashSet<String>,
    /// The stage being translated.
    stage: Stage,
    span: Span,
    script: Script,
    warnings: Vec<Diagnostic>,
}

/// Translates a physical plan, as `weir_planner::plan` gives it. `name` names the job. The warnings say where the job's
/// answer may differ from weir's.
pub fn translate(plan: &Plan, name: &str, secrets: &Secrets, purpose: Purpose) -> Result<(Script, Vec<Diagnostic>)> {
    translate_flow(&FlowPlan::from_physical(plan)?, name, secrets, purpose)
}

/// As [`translate`], for a caller that has the flow's logical plan.
pub fn translate_flow(
    flow: &FlowPlan,
    name: &str,
    secrets: &Secrets,
    purpose: Purpose,
) -> Result<(Script, Vec<Diagnostic>)> {
    // A script names its Kafka transactions by its own fingerprint, so that is taken from a draft.
    let (draft, _) = translate_with(0, flow, name, secrets, purpose)?;
    translate_with(draft.fingerprint(), flow, name, secrets, purpose)
}

fn translate_with(
    fingerprint: u64,
    flow: &FlowPlan,
    name: &str,
    secrets: &Secrets,
    purpose: Purpose,
) -> Result<(Script, Vec<Diagnostic>)> {
    let plan = &flow.logical;
    let streaming = !plan.is_bounded();
    let mut translator = Translator {
        name,
        fingerprint,
        settings: &flow.physical.settings,
        secrets,
        purpose,
        streaming,
        clock: Clock::of_job(plan),
        ttl: ttl::of_job(plan),
        taken: HashSet::new(),
        stage: Stage::default(),
        span: Span::default(),
        script: Script { is_bounded: !streaming, ..Script::default() },
        warnings: Vec::new(),
    };
    translator.walk(plan)?;
    translator.choose_settings();
    Ok((translator.script, translator.warnings))
}

impl Translator<'_> {
    /// Translates each node of `plan`, and gives the query of the last one.
    fn walk(&mut self, plan: &LogicalPlan) -> Result<Query> {
        let mut queries: Vec<Query> = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            self.stage = node.stage.clone();
            self.span = node.span();
            let inputs: Vec<Query> = node.inputs.iter().map(|input| queries[*input].clone()).collect();
            let constants = constants::after(plan, node, &inputs);
            let mut query = Query { constants, ..self.node(plan, index, inputs)? };
            query.names = node.columns.iter().map(|column| column.name.clone()).collect();
            if !matches!(node.op, LogicalOp::Source(_) | LogicalOp::Sink(_)) {
                self.note_stage(&mut query);
            }

            // The end of a `let` becomes a view of that name, and a query that is read twice is written only once.
            let readers: Vec<&LogicalNode> =
                plan.nodes.iter().filter(|reader| reader.inputs.contains(&index)).collect();
            let is_read_outside = readers.iter().any(|reader| reader.stage.stream != node.stage.stream);
            if let Some(name) = node.stage.stream.as_ref().filter(|_| is_read_outside) {
                query = self.named_view(query, name, &[]);
            } else if readers.len() > 1 {
                query = self.view(query);
            }
            queries.push(query);
        }
        Ok(queries.pop().unwrap_or_default())
    }

    /// Translates the node at `index`, given the queries of its inputs.
    fn node(&mut self, plan: &LogicalPlan, index: usize, inputs: Vec<Query>) -> Result<Query> {
        let node = &plan.nodes[index];
        let input = plan.input_columns(node);
        let mut inputs = inputs.into_iter();
        let mut query = inputs.next().unwrap_or_default();
        if let Some(window) = node.op.window() {
            query = self.assign_windows(query, window, plan.reads_table(node))?;
        }
        if node.op.is_keyed() && query.expires {
            let why = "it reads a table with a `ttl`, and Flink sends no deletes for expired rows";
            return self.refuse(why, KEEP_ON_WEIR);
        }
        if node.columns.iter().any(|column| column.name == "*") {
            return self.refuse("`*` there means every column, even in quotes", "give the column another name");
        }
        self.check_one_ttl(&node.op)?;

        match &node.op {
            LogicalOp::Source(source) => self.source(plan, index, source),
            LogicalOp::Rejects => self.refuse(
                "Flink has no log of rejected rows",
                "remove the pipelines that read `rejects`; a bad row then fails the job",
            ),
            LogicalOp::Filter(condition) => self.filter(query, condition),
            LogicalOp::Project(exprs) => self.project(query, exprs),
            LogicalOp::Unnest(column) => Ok(self.unnest(query, *column)),
            LogicalOp::LookupJoin(join) => self.join(query, join, input),
            LogicalOp::Union => Ok(self.union(std::iter::once(query).chain(inputs).collect())),
            LogicalOp::Watermark(watermark) => Ok(self.watermark(query, watermark)),
            LogicalOp::RejectLate { .. } => self.drop_late_rows(query),
            // The rows were put in their windows above.
            LogicalOp::Window(_) => Ok(query),
            LogicalOp::Aggregate(aggregate) => self.group_aggregate(query, aggregate, input, node.is_table),
            LogicalOp::TopN(top) => self.top_n(query, top, input, node.is_table),
            LogicalOp::Deduplicate(keyed) => self.first_rows(query, keyed, input),
            LogicalOp::Running(running) => self.running(query, running, input),
            LogicalOp::Fold(fold) => self.fold(query, fold, input),
            LogicalOp::Reorder => self.reorder(query),
            LogicalOp::Sink(sink) => self.sink(query, node.physical_output(), sink, input),
        }
    }

    fn refuse<T>(&self, why: &str, hint: &str) -> Result<T> {
        Err(self.span.error(format!("this cannot run on Flink: {why}"), hint))
    }

    fn warn(&mut self, difference: &str, hint: &str) {
        let warning = self.span.error(format!("on Flink, {difference}"), hint);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// `text` as it may be shown: in a printed script, with a placeholder for each value from `env`.
    fn shown(&self, text: &str) -> String {
        match self.purpose {
            Purpose::Printing => self.secrets.with_placeholders(text),
            Purpose::Submitting => text.to_string(),
        }
    }

    fn text(&self, text: &str) -> String {
        sql::text(&self.shown(text))
    }

    /// `value`, or if that is worked out from a secret, a placeholder that says what to work out.
    fn derived(&self, from: &str, what: &str, value: String) -> String {
        match self.shown(from) {
            shown if shown == from => value,
            shown => format!("${{{what} of {}}}", hide_passwords(&shown).replace("${", "$").replace('}', "")),
        }
    }

    /// A password is never printed, even one that the flow spells out.
    fn password(&self, password: &str) -> String {
        match self.shown(password) {
            shown if shown == password && self.purpose == Purpose::Printing => "${PASSWORD}".into(),
            shown => shown,
        }
    }

    fn absolute(&self, path: &Value) -> Result<String> {
        let path = path.path()?;
        Ok(std::path::absolute(&path).unwrap_or(path).display().to_string())
    }

    fn zone(&self) -> String {
        self.text(sql::zone_name(&self.settings.timezone))
    }

    fn unused_name(&mut self, wanted: &str) -> String {
        query::unique(wanted, &mut self.taken)
    }
}
