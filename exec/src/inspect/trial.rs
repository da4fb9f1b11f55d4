//! Takes a plan through the steps of a test.

use std::sync::Arc;

use tempfile::TempDir;
use weir_planner::{Column, Op, Plan, Step, Test};

use super::Difference;
use super::rig::Rig;
use super::written::{judge, slice};
use crate::nodes::{OpProperties, StageFunction};
use crate::runtime::Engine;
use crate::{Connectors, Delivery, Error, Host, Partition, Result};

/// The first expectation that is not met, if any. `file` names the flow in the origins of rows.
pub fn run_test(
    test: &Test,
    file: &str,
    connectors: &dyn Connectors,
    host: &Arc<dyn Host>,
) -> Result<Option<Difference>> {
    let (plan, steps) = (&test.plan, &test.steps);
    let mut rig = Rig::new(plan, connectors, host, host.now());
    for step in steps {
        let Step::Given { source, rows } = step else { continue };
        // A lookup is loaded before the first row, so it gets all its rows at once.
        rig.given.entry(*source).or_default().extend(columns_of(plan, *source).map(|all| slice(rows, all, file)));
    }
    let (given, others): (Vec<_>, Vec<_>) =
        rig.sources().into_iter().partition(|(_, source)| rig.given.contains_key(&source.options.span.start));
    let last_input = steps.iter().rposition(|step| matches!(step, Step::Given { .. } | Step::Watermark(_)));
    let stays_open = last_input.is_some_and(|last| matches!(steps[last], Step::Watermark(_)));
    let restarts = steps.iter().any(|step| matches!(step, Step::Restart));
    let folder = restarts.then(|| TempDir::with_prefix("weir-")).transpose();
    let folder = folder.map_err(Error::io("create a folder in", &std::env::temp_dir()))?;

    let numbered: Vec<(usize, &Step)> = steps.iter().enumerate().collect();
    let (mut has_ended, mut unmet) = (false, None);
    for (run, steps) in numbered.split(|(_, step)| matches!(step, Step::Restart)).enumerate() {
        rig.run(folder.as_ref().map(TempDir::path), |engine| {
            for (node, source) in &others {
                if run == 0 && source.bounded { engine.read_to_end(*node, source)? } else { end(engine, *node)? }
            }
            for (place, step) in steps {
                match step {
                    Step::Given { source, rows } => {
                        for (node, _) in given.iter().filter(|(_, known)| known.options.span.start == *source) {
                            let slices = vec![slice(rows, &plan.nodes[*node].columns, file)];
                            let partitions = vec![Partition { id: 0, name: file.into(), caught_up: false }];
                            engine.deliver(*node, Delivery { slices, partitions, ..Delivery::default() })?;
                        }
                    }
                    Step::Watermark(time) => raise_watermarks(engine, plan, *time)?,
                    Step::Expect(expected) => {
                        if !has_ended && !stays_open && Some(*place) > last_input {
                            given.iter().try_for_each(|(node, _)| end(engine, *node))?;
                            engine.conclude()?;
                            has_ended = true;
                        } else if !has_ended {
                            show_early_results(engine, plan)?;
                        }
                        let found = rig.collectors[&expected.sink].rows();
                        unmet = judge(expected, &plan.nodes[expected.sink].columns, &found, file);
                        if unmet.is_some() {
                            break;
                        }
                    }
                    Step::Restart => {}
                }
            }
            Ok(())
        })?;
        if unmet.is_some() {
            break;
        }
    }
    Ok(unmet)
}

fn end(engine: &mut Engine, source: usize) -> Result<()> {
    engine.deliver(source, Delivery { ended: true, ..Delivery::default() })
}

fn raise_watermarks(engine: &mut Engine, plan: &Plan, time: i64) -> Result<()> {
    for node in 0..plan.nodes.len() {
        engine.with_operator(node, |operator, _| {
            operator.raise_watermark(time);
            Ok(())
        })?;
    }
    engine.tick()
}

/// With the clock stopped, they would never be due.
fn show_early_results(engine: &mut Engine, plan: &Plan) -> Result<()> {
    for (index, node) in plan.nodes.iter().enumerate() {
        if OpProperties::of(&node.op).function == (StageFunction::HoldsBack { shows_early: true }) {
            engine.with_operator(index, |operator, out| operator.release(out))?;
        }
    }
    engine.tick()
}

/// Those of a given source, if the plan or one of its lookups reads it.
fn columns_of(plan: &Plan, given: usize) -> Option<&[Column]> {
    plan.nodes.iter().find_map(|node| {
        if let Op::Source(source) = &node.op
            && source.options.span.start == given
        {
            return Some(node.columns.as_slice());
        }
        columns_of(&OpProperties::of(&node.op).lookup()?.lookup, given)
    })
}
