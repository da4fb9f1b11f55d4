//! Runs a flow's `test` block: takes its plan through the steps `given`, `watermark`, `expect` and `restart`.
//!
//! The input ends just before the first `expect` that follows the last input, which closes all windows. If the last
//! input is a `watermark` step, the input never ends, so the test sees only what that watermark has closed. Each
//! `restart` takes a checkpoint and builds a new engine from it.

use std::sync::Arc;

use tempfile::TempDir;
use weir_planner::physical::{Op, Plan};
use weir_planner::{Column, GivenRow, Step};

use super::Difference;
use super::dry_run::{DryRun, SourceNode};
use super::expectations::check_expectation;
use super::given_rows::given_slice;
use crate::nodes::{OpProperties, StageFunction};
use crate::runtime::Engine;
use crate::{Connectors, Delivery, Error, Host, Partition, Result};

/// Runs a test, and returns how the rows differ at the first expectation that is not met. `None` means that it passed.
///
/// `file` is the name of the flow's file, for the origins of rows and for the report. No sink is opened. `connectors`
/// opens the bounded sources for which the test gives no rows.
pub fn run_test(
    plan: &Plan,
    steps: &[Step],
    file: &str,
    connectors: &dyn Connectors,
    host: &Arc<dyn Host>,
) -> Result<Option<Difference>> {
    let mut dry_run = DryRun::new(plan, connectors, host, host.now());
    for step in steps {
        let Step::Given { source, rows } = step else { continue };
        // A lookup is loaded before the first row, so it gets the rows of all its steps at once.
        let slices = dry_run.given.entry(*source).or_default();
        if let Some(columns) = source_columns(plan, *source) {
            slices.push(given_slice(rows, columns, file));
        }
    }
    let (given_sources, other_sources): (Vec<_>, Vec<_>) = dry_run
        .sources()
        .into_iter()
        .partition(|SourceNode { source, .. }| dry_run.given.contains_key(&source.options.span.start));

    let last_input = steps.iter().rposition(|step| matches!(step, Step::Given { .. } | Step::Watermark(_)));
    let input_stays_open = last_input.is_some_and(|last| matches!(steps[last], Step::Watermark(_)));
    let state_folder = if steps.iter().any(|step| matches!(step, Step::Restart)) {
        Some(TempDir::with_prefix("weir-").map_err(Error::io("create a folder in", &std::env::temp_dir()))?)
    } else {
        None
    };

    let indexed_steps: Vec<(usize, &Step)> = steps.iter().enumerate().collect();
    let mut input_has_ended = false;
    let mut failure = None;
    for (run_index, run_steps) in indexed_steps.split(|(_, step)| matches!(step, Step::Restart)).enumerate() {
        dry_run.run(state_folder.as_ref().map(TempDir::path), |engine| {
            // A source with no given rows is read whole in the first run if it is bounded, and is otherwise empty.
            for SourceNode { node, source } in &other_sources {
                if run_index == 0 && source.bounded {
                    engine.read_to_end(*node, source)?;
                } else {
                    end_source(engine, *node)?;
                }
            }

            for (index, step) in run_steps {
                match step {
                    Step::Given { source: offset, rows } => {
                        for SourceNode { node, source } in &given_sources {
                            if source.options.span.start == *offset {
                                deliver_given_rows(engine, *node, rows, file)?;
                            }
                        }
                    }
                    Step::Watermark(time) => raise_watermarks(engine, plan, *time)?,
                    Step::Expect(expectation) => {
                        if !input_has_ended && !input_stays_open && Some(*index) > last_input {
                            for given in &given_sources {
                                end_source(engine, given.node)?;
                            }
                            engine.conclude()?;
                            input_has_ended = true;
                        } else if !input_has_ended {
                            show_early_results(engine, plan)?;
                        }

                        let actual = dry_run.collectors[&expectation.sink].rows();
                        failure = check_expectation(expectation, engine.columns(expectation.sink), &actual, file);
                        if failure.is_some() {
                            break;
                        }
                    }
                    Step::Restart => {}
                }
            }
            Ok(())
        })?;
        if failure.is_some() {
            break;
        }
    }
    Ok(failure)
}

/// Delivers `rows` as the node `source`, whose one partition stays open.
fn deliver_given_rows(engine: &mut Engine, source: usize, rows: &[GivenRow], file: &str) -> Result<()> {
    let slices = vec![given_slice(rows, engine.columns(source), file)];
    let partitions = vec![Partition { id: 0, name: file.into(), caught_up: false }];
    engine.deliver(source, Delivery { slices, partitions, ..Delivery::default() })
}

fn end_source(engine: &mut Engine, source: usize) -> Result<()> {
    engine.deliver(source, Delivery { ended: true, ..Delivery::default() })
}

/// Raises every watermark of the plan to `time`, and runs a round so that windows close.
fn raise_watermarks(engine: &mut Engine, plan: &Plan, time: i64) -> Result<()> {
    for node in 0..plan.nodes.len() {
        engine.with_operator(node, |operator, _| {
            operator.raise_watermark(time);
            Ok(())
        })?;
    }
    engine.tick()
}

/// Releases the results of open windows that have the `early` option. With the clock frozen, they would never be due.
fn show_early_results(engine: &mut Engine, plan: &Plan) -> Result<()> {
    for (index, node) in plan.nodes.iter().enumerate() {
        if OpProperties::of(&node.op).function == (StageFunction::HoldsBack { shows_early: true }) {
            engine.with_operator(index, |operator, out| operator.release(out))?;
        }
    }
    engine.tick()
}

/// The columns of the source whose options start at `offset` in the flow's text, if the plan or one of its lookups
/// reads that source.
fn source_columns(plan: &Plan, offset: usize) -> Option<&[Column]> {
    plan.nodes.iter().find_map(|node| {
        if let Op::Source(source) = &node.op
            && source.options.span.start == offset
        {
            return Some(node.columns.as_slice());
        }
        let join = OpProperties::of(&node.op).lookup()?;
        source_columns(&join.lookup, offset)
    })
}
