//! Checks a flow's statements, and builds its logical plan a stage at a time.
//!
//! Each kind of stage is a method of [`PlanBuilder`] that takes the [`Stream`] before the stage, adds nodes, and gives the
//! stream after it. `stages` chooses the method.

mod aggregate;
mod associative;
mod definitions;
mod endpoints;
mod fold;
mod grouping;
mod join;
mod likely_mistakes;
mod ordering;
mod params;
mod pattern;
mod rowwise;
mod service;
mod stage_names;
mod stages;
mod stream;
mod test_block;
mod test_rows;
mod time;
mod top_n;
mod union;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use weir_dsl::ast::{self, Head};
use weir_dsl::syntax::{self, StageKind, Statement};
use weir_dsl::{Diagnostic, Span};

use crate::bind::{Binder, Declarations, NameScope};
use crate::budget::PlanSize;
use crate::logical::{LogicalNode, LogicalOp, LogicalPlan, StageId, StageNames};
use crate::lower::lowered_sizes;
use crate::options::ConstantEvaluator;
use crate::{Catalog, Column, Result, Secrets, Settings, Stage, Type, rewrite};
use definitions::Program;
use endpoints::UndecidedSink;
use params::UnsetParam;
use stream::Stream;
pub use test_block::plan_flow_tests;

/// A flow, and what the command line and the environment add to it.
pub struct Invocation<'a> {
    pub text: &'a str,
    /// The folder that the flow's relative paths start from.
    pub folder: &'a Path,
    pub params: &'a [(String, String)],
    pub settings: &'a [(String, String)],
    /// Gives the value of an environment variable.
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    /// Collects each value that `env` gives as soon as it is read, so that an error can be redacted too.
    pub secrets: &'a RefCell<Secrets>,
}

/// A flow that has been checked, with its logical plan.
pub(crate) struct CheckedFlow {
    pub logical: LogicalPlan,
    pub settings: Settings,
    pub warnings: Vec<Diagnostic>,
}

/// Each physical node calls the next one, so the number of nodes bounds the depth of the engine's stack.
const MAX_PHYSICAL_NODES: usize = 5_000;

struct PlanBuilder<'a> {
    text: &'a str,
    constants: &'a ConstantEvaluator<'a>,
    settings: &'a Settings,
    catalog: &'a dyn Catalog,
    declarations: &'a Declarations<'a>,
    /// Every node so far, whether or not a sink will need it.
    graph: LogicalPlan,
    /// How many physical nodes those will be lowered to.
    physical_nodes: usize,
    /// The streams that `let` has named.
    streams: BTreeMap<String, Stream>,
    warnings: Vec<Diagnostic>,
    current: CurrentStage,
    stages_entered: usize,
    /// The line of the stage that has each `id:`.
    id_lines: BTreeMap<String, usize>,
    /// Whether every source so far comes to an end.
    all_bounded: bool,
    /// Whether any log so far has a `limit`.
    has_limit: bool,
    undecided_sinks: Vec<UndecidedSink>,
    /// Whether the flow is planned for its tests, which leave its sinks out.
    for_tests: bool,
    /// When planning for tests, the nodes that the flow's sinks would read.
    pipeline_ends: Vec<usize>,
    /// When planning for tests, the sources that have no end in a run, though their stand-ins count as bounded.
    live_stand_ins: Vec<usize>,
}

/// The stage that is being built.
#[derive(Clone, Default)]
struct CurrentStage {
    id: StageId,
    span: Span,
    stage: Stage,
    names: Arc<StageNames>,
}

pub(crate) fn flow(invocation: &Invocation, catalog: &dyn Catalog) -> Result<CheckedFlow> {
    let program = Program::read(invocation, catalog)?;
    let constants = params::evaluate_params(&program.statements, invocation, UnsetParam::Fail)?;
    let (settings, interpreter) = params::evaluate_settings(&program.statements, &constants, invocation.settings)?;
    let declarations = program.declare(&constants, &settings, interpreter.as_deref())?;
    let mut builder = PlanBuilder::new(invocation.text, &constants, &settings, catalog, &declarations);
    builder.add_statements(&program.statements)?;
    builder.decide_emits();

    let sinks = builder.sinks();
    if sinks.is_empty() {
        let end = invocation.text.trim_end().len();
        let hint = "add one: `source file(\"…\") | …`, or a `let`'s name";
        return Err(Span { start: end, end }.error("this flow has no pipeline to run", hint));
    }
    let logical = rewrite::optimize(&builder.graph, &sinks);
    let warnings = builder.warnings;
    Ok(CheckedFlow { logical, settings, warnings })
}

impl<'a> PlanBuilder<'a> {
    fn new(
        text: &'a str,
        constants: &'a ConstantEvaluator<'a>,
        settings: &'a Settings,
        catalog: &'a dyn Catalog,
        declarations: &'a Declarations<'a>,
    ) -> Self {
        PlanBuilder {
            text,
            constants,
            settings,
            catalog,
            declarations,
            graph: LogicalPlan::default(),
            physical_nodes: 0,
            streams: BTreeMap::new(),
            warnings: Vec::new(),
            current: CurrentStage::default(),
            stages_entered: 0,
            id_lines: BTreeMap::new(),
            all_bounded: true,
            has_limit: false,
            undecided_sinks: Vec::new(),
            for_tests: false,
            pipeline_ends: Vec::new(),
            live_stand_ins: Vec::new(),
        }
    }

    fn add_statements(&mut self, statements: &[Statement]) -> Result<()> {
        for statement in statements {
            match statement {
                Statement::Let(name, pipeline) => self.define_stream(name, pipeline)?,
                Statement::Pipeline(pipeline) if self.for_tests => self.pipeline_without_sink(pipeline)?,
                Statement::Pipeline(pipeline) => self.pipeline_with_sink(pipeline)?,
                Statement::Param(..)
                | Statement::Set(..)
                | Statement::Test(_)
                | Statement::Function(_)
                | Statement::Import(_) => {}
            }
        }
        Ok(())
    }

    fn define_stream(&mut self, name: &ast::Name, pipeline: &syntax::Pipeline) -> Result<()> {
        if name.text == "rejects" || self.streams.contains_key(&name.text) {
            let message = format!("there already is a stream called `{}`", name.text);
            return Err(name.span.error(message, "choose another name"));
        }
        self.current.stage.stream = Some(name.text.clone());
        let stream = self.pipeline(&pipeline.head, &pipeline.stages)?;
        self.streams.insert(name.text.clone(), stream);
        Ok(())
    }

    /// A pipeline that names no sink writes to standard output.
    fn pipeline_with_sink(&mut self, pipeline: &syntax::Pipeline) -> Result<()> {
        self.current.stage.stream = None;
        if let Some((last @ syntax::Stage { kind: StageKind::Sink(call), .. }, before)) = pipeline.stages.split_last() {
            let stream = self.pipeline(&pipeline.head, before)?;
            self.enter_connector("sink", call, last.span);
            self.stage_options(last)?;
            return self.sink(stream, self.constants.call(call)?);
        }
        let stream = self.pipeline(&pipeline.head, &pipeline.stages)?;
        self.enter_stage(pipeline.stages.last().map_or(pipeline.span, |last| last.span));
        self.current.stage.text = "sink stdout()".into();
        self.sink(stream, self.constants.options("stdout", self.current.span, &[])?)
    }

    fn pipeline(&mut self, head: &Head, stages: &[syntax::Stage]) -> Result<Stream> {
        let mut stream = match head {
            Head::Source(call, schema) => self.source(call, schema.as_deref())?,
            Head::Stream(name) => self.named_stream(name)?,
        };
        self.check_size()?;
        for stage in stages {
            self.enter_stage(stage.span);
            let hints = self.warn_of_likely_mistakes(&stream, &stage.kind);
            stream = self.add_stage(stream, stage).map_err(|error| hints.improve(error))?;
            self.check_size()?;
        }
        Ok(stream)
    }

    /// The stream of a `let`, or `rejects`, whose node is added when it is first named.
    fn named_stream(&mut self, name: &ast::Name) -> Result<Stream> {
        if name.text == "rejects" && !self.streams.contains_key("rejects") {
            let outer = self.current.clone();
            self.enter_stage(name.span);
            let columns = ["reason", "origin", "message", "raw"].map(|name| Column::new(name, Type::String));
            let rejects = self.add_node(LogicalOp::Rejects, &[], Stream::log(columns.to_vec(), self.all_bounded));
            self.streams.insert("rejects".into(), rejects);
            self.current = outer;
        }
        let Some(stream) = self.streams.get(&name.text) else {
            let lets = self.streams.keys().map(String::as_str).filter(|known| *known != "rejects");
            return Err(Diagnostic::unknown(name.span, "stream", &name.text, lets.chain(["rejects", "source"])));
        };
        self.constants.budget.spend(stream.columns.plan_size(), name.span)?;
        Ok(stream.clone())
    }

    /// Makes the stage that is written at `span` the one that new nodes belong to.
    fn enter_stage(&mut self, span: Span) {
        let stage = Stage {
            text: self.on_one_line(span),
            line: weir_dsl::line_and_column(self.text, span.start).0,
            offset: span.start,
            stream: self.current.stage.stream.take(),
            ..Stage::default()
        };
        self.current = CurrentStage { id: StageId(self.stages_entered), span, stage, names: Arc::default() };
        self.stages_entered += 1;
    }

    /// The text at `span`, without its line breaks and the lines that are comments.
    fn on_one_line(&self, span: Span) -> String {
        let lines = self.text[span.start..span.end].lines().map(str::trim).filter(|line| !line.starts_with('#'));
        lines.collect::<Vec<_>>().join(" ")
    }

    /// A connector's options may hold passwords, so its stage's text has only the first value, such as the topic.
    fn enter_connector(&mut self, keyword: &str, call: &ast::Call, span: Span) {
        self.enter_stage(span);
        let target = call.args.iter().find(|arg| arg.name.is_none()).map(|arg| arg.value.span);
        let target = target.map_or("", |span| &self.text[span.start..span.end]);
        self.current.stage.text = format!("{keyword} {}({target})", call.name.text);
    }

    /// An error about the stage that is being built.
    fn stage_error(&self, message: impl Into<String>, hint: impl Into<String>) -> Diagnostic {
        self.current.span.error(message, hint)
    }

    fn binder<'b>(&'b self, scope: NameScope<'b>) -> Binder<'b> {
        let PlanBuilder { constants, settings, declarations, .. } = *self;
        Binder { constants, settings, declarations, scope, aggregation: None }
    }

    /// Adds a node that reads the nodes `inputs`. `output` describes what it gives.
    fn add_node(&mut self, op: LogicalOp, inputs: &[usize], output: Stream) -> Stream {
        let key = output.key().map(|key| key.iter().map(|column| output.columns[*column].name.clone()).collect());
        let node = LogicalNode {
            op,
            inputs: inputs.to_vec(),
            columns: output.columns.clone(),
            is_table: output.is_table,
            stage_id: self.current.id,
            stage: Stage { key, ..self.current.stage.clone() },
            names: self.current.names.clone(),
            lowered: 0..0,
        };
        for size in lowered_sizes(&node, self.graph.input_columns(&node)) {
            self.physical_nodes += 1;
            self.constants.budget.spend_unchecked(size);
            // Counting stops at the first limit that is passed, so that the next check names that one.
            if self.check_size().is_err() {
                break;
            }
        }
        self.graph.nodes.push(node);
        Stream { node: self.graph.nodes.len() - 1, ..output }
    }

    /// Adds a node that reads `stream`. The caller has already changed `stream` to describe the node's output.
    fn chain_node(&mut self, op: LogicalOp, stream: Stream) -> Stream {
        self.add_node(op, &[stream.node], stream)
    }

    /// Refuses a plan that has grown too large. Code that adds nodes in a loop calls this in each round.
    fn check_size(&self) -> Result<()> {
        if self.physical_nodes > MAX_PHYSICAL_NODES {
            let message = format!("this flow has too many stages: its plan has more than {MAX_PHYSICAL_NODES} steps");
            return Err(self.stage_error(message, "split it into several flows"));
        }
        self.constants.budget.check(self.current.span)
    }

    /// A plan of its own for a lookup or a test, with a copy of the nodes that `roots` need.
    fn subplan(&self, roots: &[usize], span: Span) -> Result<LogicalPlan> {
        let plan = rewrite::optimize(&self.graph, roots);
        self.constants.budget.spend(plan.plan_size(), span)?;
        Ok(plan)
    }
}
