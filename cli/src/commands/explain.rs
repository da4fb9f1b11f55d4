//! `weir explain`: shows the plan in words, as a chart or as lineage. With `--analyze` it also runs the flow.

use std::sync::Arc;
use std::time::Duration;

use clap::{Args, ValueEnum};
use indicatif::{HumanBytes, HumanCount};
use weir_connectors::Builtin;
use weir_exec::internal::Run;
use weir_exec::{Connectors, Destination, Monitor, Opening, Readings, RowSink, Rows, Service, Source};
use weir_planner::{Column, ServiceLookup};

use crate::arguments::FlowArguments;
use crate::failure::{Failure, WRONG_USE};
use crate::flow::{PlannedFlow, run_failure};
use crate::host::ProcessHost;
use crate::log::log_message;
use crate::monitoring::{MonitoredStage, StageRole, stages};
use crate::printable::printable;
use crate::stdout::print_unredacted;

#[derive(Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
    /// Run the flow without its sinks, and add each stage's rows and time
    #[arg(long)]
    analyze: bool,
    /// Words, a Mermaid chart, or an OpenLineage event with each column's lineage
    #[arg(long, value_enum, default_value = "text")]
    format: ExplainFormat,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExplainFormat {
    Text,
    Mermaid,
    Openlineage,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    if arguments.analyze && arguments.format != ExplainFormat::Text {
        return Err(Failure::new(WRONG_USE, "--analyze gives only text\nhint: leave out --format"));
    }
    let flow = PlannedFlow::load(&arguments.flow)?;
    let text = match arguments.format {
        ExplainFormat::Text if arguments.analyze => flow.secrets.redact(&analyze(&flow)?),
        ExplainFormat::Text => flow.secrets.redact(&flow.plan.explain()),
        // These two hide secrets themselves, and a second pass would break their quoting.
        ExplainFormat::Mermaid => flow.plan.mermaid(),
        ExplainFormat::Openlineage => weir_lineage::job_event(flow.lineage_job()),
    };
    // An inferred column takes its name from the data, so it may hold control characters.
    print_unredacted(&printable(&text))
}

/// Opens a flow's real sources, and throws away whatever its sinks are sent.
struct DiscardingSinks;

impl Connectors for DiscardingSinks {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> weir_exec::Result<Box<dyn Source>> {
        Connectors::source(&Builtin, source, opening)
    }

    fn sink(&self, _: &weir_planner::Sink, _: &[Column], _: Opening) -> weir_exec::Result<Destination> {
        Ok(Destination::Direct(Box::new(DiscardingSinks)))
    }

    fn service(&self, lookup: &ServiceLookup, opening: Opening) -> weir_exec::Result<Box<dyn Service>> {
        Builtin.service(lookup, opening)
    }
}

impl RowSink for DiscardingSinks {
    fn write(&mut self, _: &[Rows]) -> weir_exec::Result<()> {
        Ok(())
    }
}

/// Runs the flow, and gives the plan in words with a line of measurements under each stage's heading.
fn analyze(flow: &PlannedFlow) -> Result<String, Failure> {
    let plan = &flow.plan.physical;
    let monitor = Monitor::for_nodes(plan.nodes.len(), false);
    let stages = stages(&flow.plan.logical);
    let process = Arc::new(ProcessHost::new(flow)?.reporting_to(&monitor));
    if stages.iter().any(|stage| stage.role == StageRole::Source { is_bounded: false }) {
        log_message("a source is unbounded, so this measures until it ends, or until Ctrl-C");
    }
    let run = Run {
        plan,
        connectors: &DiscardingSinks,
        host: process.clone(),
        state: None,
        accept_state_loss: false,
        replay: false,
        keep_open: false,
    };
    let outcome = weir_exec::internal::run(&run);
    process.meter.finish(outcome.as_ref().ok());
    outcome.map_err(|error| run_failure(flow, &error))?;

    let readings = monitor.read();
    let total_time: Duration = stages.iter().map(|stage| stage.busy(&readings)).sum();
    let mut out = String::new();
    let mut remaining_stages = stages.iter();
    for line in flow.plan.explain().split_inclusive('\n') {
        out.push_str(line);
        // Only a stage's heading is not indented.
        if !line.starts_with(' ')
            && let Some(stage) = remaining_stages.next()
        {
            out.push_str(&measurements(stage, &readings, total_time));
        }
    }
    Ok(out)
}

fn measurements(stage: &MonitoredStage, readings: &Readings, total_time: Duration) -> String {
    let rows_in = HumanCount(stage.rows_in(readings));
    let rows_out = HumanCount(stage.rows_out(readings));
    let time = stage.busy(readings);
    let share = 100.0 * time.as_secs_f64() / total_time.as_secs_f64().max(1e-9);
    let state = stage.keyed(readings).map_or(String::new(), |keyed| {
        let exchanged = HumanCount(keyed.rows_exchanged);
        format!("; {exchanged} rows exchanged; {} keys held, in {}", HumanCount(keyed.keys), HumanBytes(keyed.bytes))
    });
    format!("   measured {rows_in} rows in, {rows_out} out; {time:.1?} ({share:.0}%){state}\n")
}
