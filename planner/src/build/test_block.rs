//! Plans a flow's `test` blocks.
//!
//! Each test gets a plan of its own, with only the streams that it needs. That plan has none of the flow's sinks. A
//! test connects to nothing, so it is refused if it needs a bounded source on a server and gives no rows for it.

use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, ExprKind, Name, TestStep};
use weir_dsl::syntax::{self, StageKind, Statement};
use weir_values::{TimeFormat, parse_timestamp};

use super::definitions::Program;
use super::params::{self, UnsetParam};
use super::{Invocation, PlanBuilder, test_rows};
use crate::FlowTest;
use crate::logical::{LogicalOp, LogicalPlan};
use crate::lower::lower;
use crate::{Catalog, Cell, DataLocation, Emit, Expectation, Field, GivenRow, Result, Sink, Source, Step, Type, Value};

/// The first word of a kind of step, and an example of it for hints.
struct StepSyntax {
    keyword: &'static str,
    example: &'static str,
}

const EXPECT_EXAMPLE: &str = "expect totals = [{ total: 9 }]";
const STEPS: [StepSyntax; 4] = [
    StepSyntax { keyword: "given", example: "given sales = [{ amount: 9 }]" },
    StepSyntax { keyword: "expect", example: EXPECT_EXAMPLE },
    StepSyntax { keyword: "watermark", example: r#"watermark "2026-01-01T10:00:00Z""# },
    StepSyntax { keyword: "restart", example: "restart" },
];
/// How many cells cost one unit of the plan's budget. A row has a cell for each column, even one that it leaves out.
const CELLS_PER_UNIT: usize = 4;

/// What becomes of a given row that does not fit its source's schema.
#[derive(Clone, Copy, PartialEq)]
enum OnMalformedRow {
    /// It is a mistake in the test.
    Fail,
    /// It is fed to the flow, which rejects it. This is so if the test has an expectation about rejects.
    Reject,
}

/// Returns the flow's tests, and the warnings about the flow.
pub fn plan_flow_tests(invocation: &Invocation, catalog: &dyn Catalog) -> Result<(Vec<FlowTest>, Vec<Diagnostic>)> {
    let program = Program::read(invocation, catalog)?;
    plan_all(&program, invocation, catalog).map_err(|error| {
        // If the error is about a param that was skipped, the reason why it was skipped is the better message.
        let is_param = error.span.is_some_and(|span| invocation.text[span.start..].starts_with('$'));
        params::evaluate_params(&program.statements, invocation, UnsetParam::Fail)
            .err()
            .filter(|_| is_param)
            .unwrap_or(error)
    })
}

fn plan_all(
    program: &Program,
    invocation: &Invocation,
    catalog: &dyn Catalog,
) -> Result<(Vec<FlowTest>, Vec<Diagnostic>)> {
    let statements = &program.statements;
    let constants = params::evaluate_params(statements, invocation, UnsetParam::Skip)?;
    let (settings, interpreter) = params::evaluate_settings(statements, &constants, invocation.settings)?;
    let declarations = program.declare(&constants, &settings, interpreter.as_deref())?;
    let mut builder = PlanBuilder::new(invocation.text, &constants, &settings, catalog, &declarations);
    builder.for_tests = true;
    builder.add_statements(statements)?;
    let mut tests = Vec::new();
    for statement in statements {
        if let Statement::Test(test) = statement {
            tests.push(builder.plan_test(test)?);
        }
    }
    Ok((tests, builder.warnings))
}

/// Whether one of `steps` gives rows in place of `source`.
fn is_given(steps: &[Step], source: &Source) -> bool {
    steps.iter().any(|step| matches!(step, Step::Given { source: given, .. } if *given == source.options.span.start))
}

/// Whether a test may read the source for real, because it connects to nothing.
fn is_local(source: &Source) -> bool {
    source.options.connector().location == DataLocation::Local
}

/// Fails if the test would have to read a bounded source from a server, in `plan` or in one of its lookups.
fn refuse_connections(plan: &LogicalPlan, steps: &[Step], test: &Name) -> Result<()> {
    for node in &plan.nodes {
        if let LogicalOp::LookupJoin(join) = &node.op {
            refuse_connections(&join.lookup, steps, test)?;
        }
        if let LogicalOp::ServiceLookup(_) = node.op {
            let message = format!("this test needs the `lookup` on line {}, and connects to nothing", node.stage.line);
            return Err(test.span.error(message, "name the stream before it with `let`, and test that"));
        }
        if let LogicalOp::Source(source) = &node.op
            && source.bounded
            && !is_local(source)
            && !is_given(steps, source)
        {
            let message = format!("this test needs the source on line {}, and connects to nothing", node.stage.line);
            let name = node.stage.stream.as_deref().unwrap_or("NAME");
            return Err(test.span.error(message, format!("write out its rows: given {name} = […]")));
        }
    }
    Ok(())
}

impl PlanBuilder<'_> {
    /// Builds a pipeline up to its sink, and records the node that the sink would read.
    pub(super) fn pipeline_without_sink(&mut self, pipeline: &syntax::Pipeline) -> Result<()> {
        let stages = match pipeline.stages.split_last() {
            Some((syntax::Stage { kind: StageKind::Sink(_), .. }, before)) => before,
            _ => &pipeline.stages[..],
        };
        self.current.stage.stream = None;
        let end = self.pipeline(&pipeline.head, stages)?.node;
        self.pipeline_ends.push(end);
        Ok(())
    }

    fn plan_test(&mut self, test: &ast::Test) -> Result<FlowTest> {
        self.current.stage.stream = None;
        let mut steps = test.steps.iter().map(|step| self.plan_step(step, test)).collect::<Result<Vec<_>>>()?;

        // The test's plan has the nodes that these roots need.
        let sink = |step: &Step| if let Step::Expect(expected) = step { Some(expected.sink) } else { None };
        let mut roots: Vec<usize> = steps.iter().filter_map(sink).collect();
        if roots.is_empty() {
            return Err(test.name.span.error("this test expects nothing", format!("add a step: {EXPECT_EXAMPLE}")));
        }
        if self.expects_rejects(test) {
            // Any pipeline that the given rows go through may reject them.
            let is_fed = self
                .graph
                .downstream_of(|node| matches!(&node.op, LogicalOp::Source(source) if is_given(&steps, source)));
            roots.extend(self.pipeline_ends.iter().filter(|end| is_fed[**end]));
        }
        // If any pipeline of the flow reads `rejects`, the test's plan has that node too.
        let has_rejects = self.graph.downstream_of(|node| matches!(node.op, LogicalOp::Rejects));
        if self.pipeline_ends.iter().any(|end| has_rejects[*end]) {
            roots.extend(self.streams.get("rejects").map(|rejects| rejects.node));
        }
        let mut logical = self.subplan(&roots, test.name.span)?;
        refuse_connections(&logical, &steps, &test.name)?;
        let plan = lower(&mut logical, self.settings);

        // Each expectation has named its sink among all of the flow's nodes, and must name it in the test's own plan.
        for step in &mut steps {
            let Step::Expect(expected) = step else { continue };
            let stage = self.graph.nodes[expected.sink].stage_id;
            let sink = logical.nodes.iter().find(|node| node.stage_id == stage);
            expected.sink = sink.map_or(0, |sink| sink.physical_output());
        }
        Ok(FlowTest { name: test.name.text.clone(), plan, steps })
    }

    /// Whether the test has an expectation about `rejects`, or about a stream that is computed from it.
    fn expects_rejects(&self, test: &ast::Test) -> bool {
        let has_rejects = self.graph.downstream_of(|node| matches!(node.op, LogicalOp::Rejects));
        test.steps.iter().filter(|step| step.word.text == "expect").flat_map(|step| &step.stream).any(|name| {
            name.text == "rejects" || self.streams.get(&name.text).is_some_and(|stream| has_rejects[stream.node])
        })
    }

    fn plan_step(&mut self, step: &TestStep, test: &ast::Test) -> Result<Step> {
        let word = &step.word;
        match (word.text.as_str(), &step.stream, &step.value) {
            ("given", Some(name), Some(rows)) => {
                let malformed = if self.expects_rejects(test) { OnMalformedRow::Reject } else { OnMalformedRow::Fail };
                self.given_step(name, rows, malformed)
            }
            ("expect", Some(name), Some(rows)) => self.expectation(name, rows).map(Step::Expect),
            ("watermark", None, Some(time)) => self.watermark_step(time),
            ("restart", None, None) => Ok(Step::Restart),
            _ => Err(match STEPS.iter().find(|syntax| syntax.keyword == word.text) {
                Some(StepSyntax { keyword, example }) => {
                    word.span.error(format!("`{keyword}` is not written like this"), format!("for example: {example}"))
                }
                None => Diagnostic::unknown(word.span, "step", &word.text, STEPS.map(|syntax| syntax.keyword)),
            }),
        }
    }

    fn watermark_step(&self, time: &ast::Expr) -> Result<Step> {
        if !self.graph.nodes.iter().any(|node| matches!(node.op, LogicalOp::Watermark(_))) {
            return Err(time.span.error("this flow has no watermark to move", "add `watermark ts - 5s` to its source"));
        }
        let value = self.constants.value(time)?;
        let time = parse_timestamp(value.text()?.as_bytes(), &self.settings.time_format());
        time.map(Step::Watermark).map_err(|_| value.wrong("a time", r#""2026-01-01T10:00:00Z""#))
    }

    /// Evaluates a list of rows, and charges the budget for `width` cells in each.
    fn evaluate_rows(&self, list: &ast::Expr, width: usize) -> Result<Vec<Value>> {
        let ExprKind::List(rows) = &list.kind else {
            return Err(list.span.error("expected a list of rows here", "for example: [{ amount: 9 }]"));
        };
        self.constants.budget.spend(rows.len() * width / CELLS_PER_UNIT, list.span)?;
        rows.iter().map(|row| self.constants.value(row)).collect()
    }

    /// Plans `given name = list`. The rows replace the source that the stream `name` starts from.
    fn given_step(&mut self, name: &Name, list: &ast::Expr, malformed: OnMalformedRow) -> Result<Step> {
        let end = self.named_stream(name)?.node;
        let mut node = end;
        while let Some(input) = self.graph.nodes[node].inputs.first() {
            node = *input;
        }
        let LogicalOp::Source(source) = &self.graph.nodes[node].op else {
            let hint = "give rows to a `let` that starts with `source`";
            return Err(name.span.error(format!("`{}` has no source to replace", name.text), hint));
        };
        let mut fields = source.fields.clone();
        if source.tombstones {
            fields.push(Field::plain("_deleted", Type::Bool, &TimeFormat::default()));
        }

        let mut rows = Vec::new();
        // Each row's line is counted on from that of the row before, which starts at `previous_start`.
        let mut line = 1;
        let mut previous_start = 0;
        for row in self.evaluate_rows(list, fields.len())? {
            line += self.text[previous_start..row.span.start].matches('\n').count();
            previous_start = row.span.start;
            let values = test_rows::values_by_field(&row, &fields).map_err(|mut error| {
                if node != end {
                    error.hint = format!("`given` feeds the source that `{}` starts from; {}", name.text, error.hint);
                }
                error
            })?;
            let mut cells = match test_rows::cells(&row, &values, &fields) {
                Err(misfit) if malformed == OnMalformedRow::Reject => Err(misfit.message),
                cells => Ok(cells?),
            };
            // A row deletes its key only if it says so.
            if let Ok([.., deleted @ Cell::Null]) = cells.as_deref_mut()
                && source.tombstones
            {
                *deleted = Cell::Int(0);
            }
            rows.push(GivenRow { line, raw: self.text[row.span.start..row.span.end].into(), cells });
        }
        Ok(Step::Given { source: source.options.span.start, rows })
    }

    /// Plans `expect name = list`, and adds the sink that collects the rows of the stream `name`.
    fn expectation(&mut self, name: &Name, list: &ast::Expr) -> Result<Expectation> {
        let stream = self.named_stream(name)?;
        let time_format = self.settings.time_format();
        let fields: Vec<Field> =
            stream.columns.iter().map(|column| Field::plain(&column.name, column.ty.clone(), &time_format)).collect();
        let expected_cells = |row: &Value| -> Result<Vec<Option<Cell>>> {
            let values = test_rows::values_by_field(row, &fields)?.into_iter().zip(&fields);
            values.map(|(value, field)| value.map(|value| test_rows::cell(value, field)).transpose()).collect()
        };
        let rows = self.evaluate_rows(list, fields.len())?.iter().map(expected_cells).collect::<Result<_>>()?;

        // A retraction does not repeat a volatile value, so only the key can find its row.
        let key = stream.key().filter(|_| stream.has_volatile_column());
        let emit = if stream.is_table { Emit::Changes } else { Emit::Log };
        self.enter_stage(name.span);
        let sink = self.chain_node(LogicalOp::Sink(Sink::collecting(emit, key)), stream).node;
        Ok(Expectation { stream: name.text.clone(), line: self.current.stage.line, sink, rows })
    }
}
