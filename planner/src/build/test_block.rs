//! Plans `test` blocks. Each gets a plan of just the streams that it looks at, and none of the flow's sinks.

use weir_dsl::Diagnostic;
use weir_dsl::ast::{self, ExprKind, Name, StageKind, Statement, TestStep};

use super::{Builder, Invocation, params, test_rows};
use crate::logical::{LogicalOp, LogicalPlan};
use crate::lower::lower;
use crate::{
    Catalog, Cell, DataLocation, Emit, Expectation, Field, GivenRow, Result, Sink, Source, Step, Test, Type, Value,
};
use weir_values::{TimeFormat, parse_timestamp};

/// Each step's word, and how it is written.
const STEPS: [(&str, &str); 4] = [
    ("given", "given sales = [{ amount: 9 }]"),
    ("expect", "expect totals = [{ total: 9 }]"),
    ("watermark", r#"watermark "2026-01-01T10:00:00Z""#),
    ("restart", "restart"),
];
/// A row has a cell for each column, even one that it leaves out.
const CELLS_IN_PART: usize = 4;

/// The flow's tests, and its warnings.
pub fn plan_tests(invocation: &Invocation, catalog: &dyn Catalog) -> Result<(Vec<Test>, Vec<Diagnostic>)> {
    let statements = weir_dsl::parse(invocation.text)?;
    plan_all(&statements, invocation, catalog).map_err(|error| {
        // A param that was left out turns out to be needed, so say what it lacks.
        let is_param = error.span.is_some_and(|span| invocation.text[span.start..].starts_with('$'));
        params::constants(&statements, invocation, false).err().filter(|_| is_param).unwrap_or(error)
    })
}

fn plan_all(
    statements: &[Statement],
    invocation: &Invocation,
    catalog: &dyn Catalog,
) -> Result<(Vec<Test>, Vec<Diagnostic>)> {
    let constants = params::constants(statements, invocation, true)?;
    let settings = params::settings(statements, &constants, invocation.settings)?;
    let mut builder = Builder::new(invocation.text, &constants, &settings, catalog);
    builder.for_tests = true;
    builder.add_statements(statements)?;
    let mut tests = Vec::new();
    for statement in statements {
        if let Statement::Test(test) = statement {
            tests.push(builder.test(test)?);
        }
    }
    Ok((tests, builder.warnings))
}

fn is_given(steps: &[Step], source: &Source) -> bool {
    steps.iter().any(|step| matches!(step, Step::Given { source: given, .. } if *given == source.options.span.start))
}

/// Whether a test may read the source for real, because it connects to nothing.
fn is_local(source: &Source) -> bool {
    source.options.connector().location == DataLocation::Local
}

fn refuse_connections(plan: &LogicalPlan, steps: &[Step], test: &Name) -> Result<()> {
    plan.nodes.iter().try_for_each(|node| match &node.op {
        LogicalOp::LookupJoin(join) => refuse_connections(&join.lookup, steps, test),
        LogicalOp::Source(source) if source.bounded && !is_local(source) && !is_given(steps, source) => {
            let message = format!("this test needs the source on line {}, and connects to nothing", node.stage.line);
            let name = node.stage.stream.as_deref().unwrap_or("NAME");
            Err(test.span.error(message, format!("write out its rows: given {name} = […]")))
        }
        _ => Ok(()),
    })
}

impl Builder<'_> {
    pub(super) fn pipeline_without_sink(&mut self, pipeline: &ast::Pipeline) -> Result<()> {
        let stages = match pipeline.stages.split_last() {
            Some((ast::Stage { kind: StageKind::Sink(_), .. }, before)) => before,
            _ => &pipeline.stages[..],
        };
        self.current.stage.stream = None;
        let end = self.pipeline(&pipeline.head, stages)?.node;
        self.pipeline_ends.push(end);
        Ok(())
    }

    fn test(&mut self, test: &ast::Test) -> Result<Test> {
        self.current.stage.stream = None;
        let mut steps = test.steps.iter().map(|step| self.step(step, test)).collect::<Result<Vec<_>>>()?;
        let sink = |step: &Step| if let Step::Expect(expected) = step { Some(expected.sink) } else { None };
        let mut roots: Vec<usize> = steps.iter().filter_map(sink).collect();
        if roots.is_empty() {
            return Err(test.name.span.error("this test expects nothing", format!("add a step: {}", STEPS[1].1)));
        }
        if self.looks_at_rejects(test) {
            // Any pipeline that the given rows go through may reject them.
            let is_fed = self
                .graph
                .downstream_of(|node| matches!(&node.op, LogicalOp::Source(source) if is_given(&steps, source)));
            roots.extend(self.pipeline_ends.iter().filter(|end| is_fed[**end]));
        }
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
        Ok(Test { name: test.name.text.clone(), plan, steps })
    }

    fn looks_at_rejects(&self, test: &ast::Test) -> bool {
        let has_rejects = self.graph.downstream_of(|node| matches!(node.op, LogicalOp::Rejects));
        test.steps.iter().filter(|step| step.word.text == "expect").flat_map(|step| &step.stream).any(|name| {
            name.text == "rejects" || self.streams.get(&name.text).is_some_and(|stream| has_rejects[stream.node])
        })
    }

    fn step(&mut self, step: &TestStep, test: &ast::Test) -> Result<Step> {
        let word = &step.word;
        match (word.text.as_str(), &step.stream, &step.value) {
            ("given", Some(name), Some(rows)) => self.given(name, rows, self.looks_at_rejects(test)),
            ("expect", Some(name), Some(rows)) => self.expectation(name, rows).map(Step::Expect),
            ("watermark", None, Some(time)) => self.watermark_step(time),
            ("restart", None, None) => Ok(Step::Restart),
            _ => Err(match STEPS.iter().find(|(known, _)| *known == word.text) {
                Some((known, form)) => {
                    word.span.error(format!("`{known}` is not written like this"), format!("for example: {form}"))
                }
                None => Diagnostic::unknown(word.span, "step", &word.text, STEPS.map(|(known, _)| known)),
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

    fn rows(&self, list: &ast::Expr, width: usize) -> Result<Vec<Value>> {
        let ExprKind::List(rows) = &list.kind else {
            return Err(list.span.error("expected a list of rows here", "for example: [{ amount: 9 }]"));
        };
        self.constants.budget.spend(rows.len() * width / CELLS_IN_PART, list.span)?;
        rows.iter().map(|row| self.constants.value(row)).collect()
    }

    /// With `keeps_misfits`, a row that does not fit the schema is malformed, and no mistake in the test.
    fn given(&mut self, name: &Name, list: &ast::Expr, keeps_misfits: bool) -> Result<Step> {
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
        fields.extend(source.tombstones.then(|| Field::plain("_deleted", Type::Bool, &TimeFormat::default())));
        let (mut rows, mut line, mut counted) = (Vec::new(), 1, 0);
        for row in self.rows(list, fields.len())? {
            line += self.text[counted..row.span.start].matches('\n').count();
            counted = row.span.start;
            let values = test_rows::named(&row, &fields).map_err(|mut error| {
                if node != end {
                    error.hint = format!("`given` feeds the source that `{}` starts from; {}", name.text, error.hint);
                }
                error
            })?;
            let mut cells = match test_rows::cells(&row, &values, &fields) {
                Err(misfit) if keeps_misfits => Err(misfit.message),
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

    fn expectation(&mut self, name: &Name, list: &ast::Expr) -> Result<Expectation> {
        let (stream, time) = (self.named_stream(name)?, self.settings.time_format());
        let fields: Vec<Field> =
            stream.columns.iter().map(|column| Field::plain(&column.name, column.ty.clone(), &time)).collect();
        let row = |row: &Value| -> Result<Vec<Option<Cell>>> {
            let values = test_rows::named(row, &fields)?.into_iter().zip(&fields);
            values.map(|(value, field)| value.map(|value| test_rows::cell(value, field)).transpose()).collect()
        };
        let rows = self.rows(list, fields.len())?.iter().map(row).collect::<Result<_>>()?;
        // A delete does not repeat a volatile value, so only the key can find its row.
        let key = stream.key().filter(|_| stream.has_volatile_column());
        let emit = if stream.is_table { Emit::Changes } else { Emit::Log };
        self.enter_stage(name.span);
        let sink = self.chain_node(LogicalOp::Sink(Sink::collecting(emit, key)), stream).node;
        Ok(Expectation { stream: name.text.clone(), line: self.current.stage.line, sink, rows })
    }
}
