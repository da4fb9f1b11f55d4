//! The state of one translation, and the walk over the plan that drives it.
//!
//! Nodes are translated in the plan's order, so each view is defined before any statement that reads it.

use std::collections::HashSet;

use weir_dsl::{Diagnostic, Span};
use weir_planner::logical::{LogicalNode, LogicalOp, LogicalPlan};
use weir_planner::{FlowPlan, Secrets, Settings, Stage};

use super::clock::Clock;
use super::constant_columns;
use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::query::Query;
use super::ttl::StateTtl;
use super::unsupported::{LATEST_WINDOW, SERVICE_LOOKUP, no_translation};
use crate::Script;

/// What a script is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The script is shown to the user. It has a placeholder for each secret, and Flink writes every sink.
    Printing,
    /// weir sends the script to a cluster. A bounded flow's rows for files and standard output come back to weir.
    Submitting,
}

pub(super) struct Translator<'a> {
    pub job_name: &'a str,
    /// A hash of the script, which tells this job from others of the same name.
    pub job_fingerprint: u64,
    pub settings: &'a Settings,
    pub secrets: &'a Secrets,
    pub purpose: Purpose,
    /// Whether the job runs in Flink's streaming mode, and not as a batch.
    pub streaming: bool,
    /// The clock of every time attribute in a streaming job.
    pub clock: Clock,
    /// The TTL of all state in a streaming job, except where a hint gives another.
    pub job_ttl: StateTtl,
    /// Whether a streaming job has a join that gives a table, whose changes of one key can come from several tasks.
    pub has_changing_join: bool,
    /// The names of the tables and views so far, without quotes.
    pub table_names: HashSet<String>,
    /// The stage that is being translated.
    pub stage: Stage,
    /// The text in the flow that refusals and warnings point at.
    pub span: Span,
    pub script: Script,
    pub warnings: Vec<Diagnostic>,
}

impl<'a> Translator<'a> {
    /// Translates `flow`. The result has the finished script and the warnings.
    pub(super) fn run(
        flow: &'a FlowPlan,
        job_name: &'a str,
        job_fingerprint: u64,
        secrets: &'a Secrets,
        purpose: Purpose,
    ) -> Result<Self> {
        let plan = &flow.logical;
        let streaming = !plan.is_bounded();
        let mut translator = Translator {
            job_name,
            job_fingerprint,
            settings: &flow.physical.settings,
            secrets,
            purpose,
            streaming,
            clock: Clock::of_job(plan),
            job_ttl: StateTtl::of_job(plan),
            has_changing_join: false,
            table_names: HashSet::new(),
            stage: Stage::default(),
            span: Span::default(),
            script: Script { is_bounded: !streaming, ..Script::default() },
            warnings: Vec::new(),
        };
        translator.translate_plan(plan)?;
        translator.choose_settings();
        Ok(translator)
    }

    /// Translates each node of `plan`, and returns the query of the last one.
    pub(super) fn translate_plan(&mut self, plan: &LogicalPlan) -> Result<Query> {
        let mut queries: Vec<Query> = Vec::new();
        for (index, node) in plan.nodes.iter().enumerate() {
            self.stage = node.stage.clone();
            self.span = node.span();
            let inputs: Vec<Query> = node.inputs.iter().map(|input| queries[*input].clone()).collect();
            let constant_columns = constant_columns::in_output_of(plan, node, &inputs);
            let mut query = Query { constant_columns, ..self.translate_node(plan, index, inputs)? };
            query.names = node.columns.iter().map(|column| column.name.clone()).collect();
            // A source or a sink has its comment on its table.
            if !matches!(node.op, LogicalOp::Source(_) | LogicalOp::Sink(_)) {
                self.add_stage_comment(&mut query);
            }

            // The end of a `let` becomes a view of that name, and a query that is read twice is written only once.
            let readers: Vec<&LogicalNode> =
                plan.nodes.iter().filter(|reader| reader.inputs.contains(&index)).collect();
            let is_read_outside = readers.iter().any(|reader| reader.stage.stream != node.stage.stream);
            if is_read_outside && let Some(name) = &node.stage.stream {
                query = self.create_named_view(query, name, &[]);
            } else if readers.len() > 1 {
                query = self.ensure_plain(query);
            }
            queries.push(query);
        }
        Ok(queries.pop().unwrap_or_default())
    }

    /// Translates the node at `index`, given the queries of its inputs.
    fn translate_node(&mut self, plan: &LogicalPlan, index: usize, inputs: Vec<Query>) -> Result<Query> {
        let node = &plan.nodes[index];
        let input = plan.input_columns(node);
        let reads_table_with_ttl = inputs.iter().any(|input| input.has_ttl);
        let mut inputs = inputs.into_iter();
        let mut query = inputs.next().unwrap_or_default();
        if let Some(window) = node.op.window() {
            query = self.assign_windows(query, window, plan.reads_table(node))?;
        }
        if node.op.is_keyed() && reads_table_with_ttl {
            let why = "it reads a table with a `ttl`, and Flink sends no deletes for expired rows";
            return self.refuse(why, KEEP_ON_WEIR);
        }
        if node.columns.iter().any(|column| column.name == "*") {
            return self.refuse("`*` there means every column, even in quotes", "give the column another name");
        }
        self.check_job_ttl(&node.op)?;

        match &node.op {
            LogicalOp::Source(source) => self.source(plan, index, source),
            LogicalOp::Rejects => self.refuse(
                "Flink has no log of rejected rows",
                "remove the pipelines that read `rejects`; a bad row then fails the job",
            ),
            LogicalOp::Filter(condition) => self.filter(query, condition),
            LogicalOp::Project(exprs) => self.project(query, exprs),
            LogicalOp::Unnest(column) => Ok(self.unnest(query, *column)),
            LogicalOp::LookupJoin(join) => self.lookup_join(query, join, input),
            LogicalOp::Join(join) => self.stream_join(plan, node, join, [query, inputs.next().unwrap_or_default()]),
            LogicalOp::Match(pattern) => self.match_pattern(plan, node, pattern, query),
            LogicalOp::Union if node.is_table => {
                Ok(self.union_of_tables(std::iter::once(query).chain(inputs).collect()))
            }
            LogicalOp::Union => Ok(self.union(std::iter::once(query).chain(inputs).collect())),
            LogicalOp::Watermark(watermark) => Ok(self.watermark(query, watermark)),
            LogicalOp::RejectLate { .. } => Ok(self.drop_late_rows(query)),
            // The rows were put in their windows above.
            LogicalOp::Window(_) => Ok(query),
            LogicalOp::Aggregate(aggregate) => self.group_aggregate(query, aggregate, input, node),
            LogicalOp::TopN(top) => self.top_n(query, top, input, node),
            // Flink's semi and anti joins keep each key of their second side only once by themselves.
            LogicalOp::Deduplicate(_) if node.stage.keyword() == "join" => Ok(query),
            LogicalOp::Deduplicate(keyed) => self.deduplicate(query, keyed, input),
            LogicalOp::Running(running) => self.running(query, running, input),
            LogicalOp::Fold(fold) => self.fold(query, fold, input),
            LogicalOp::Reorder => self.reorder(query),
            LogicalOp::Sort(sort) => Ok(self.sort(query, sort)),
            LogicalOp::Limit(rows) => Ok(self.limit(query, *rows)),
            LogicalOp::LatestWindow(_) => Err(no_translation(node, LATEST_WINDOW)),
            LogicalOp::ServiceLookup(_) => Err(no_translation(node, SERVICE_LOOKUP)),
            LogicalOp::Sink(sink) => self.sink(query, node.physical_output(), sink, input),
        }
    }
}
