//! Translates a logical plan to Flink SQL: a table for each source and sink, and views for the stages between them.
//!
//! A bounded flow becomes a batch job, in which every table is computed once. Any other flow becomes a streaming job,
//! whose windows and ordered stages must have one of the few forms that Flink SQL can run on endless input. A stage
//! that would give another answer than in weir is refused, or gets a warning.
//!
//! `translator` walks the plan, and calls a method for each operator. Those methods are in the other files, by subject.
//! Each takes the `Query` of its input, and returns the `Query` of its output.

mod aggregates;
mod clock;
mod constant_columns;
mod databases;
mod diagnostics;
mod expr;
mod files;
mod fold;
mod formats;
mod functions;
mod group;
mod join;
mod kafka;
mod kafka_properties;
mod keys;
mod lookup_join;
mod ordering;
mod pattern;
mod query;
mod rowwise;
mod running;
mod secrets;
mod sessions;
mod settings;
mod sinks;
mod sources;
mod strftime;
mod tables;
mod translator;
mod ttl;
mod unsupported;
mod upstream;
mod views;
mod watermarks;
mod windows;

use weir_dsl::Diagnostic;
use weir_planner::{FlowPlan, Plan, Secrets};

use crate::Script;
use diagnostics::Result;
pub use translator::Purpose;
use translator::Translator;

/// Translates a physical plan, as `weir_planner::plan` gives it. `name` names the job. The warnings say where the job's
/// answer may differ from weir's.
pub fn translate(plan: &Plan, name: &str, secrets: &Secrets, purpose: Purpose) -> Result<(Script, Vec<Diagnostic>)> {
    translate_flow(&FlowPlan::from_released(plan)?, name, secrets, purpose)
}

/// Does the same as [`translate`], for a caller that has the flow's logical plan.
pub fn translate_flow(
    flow: &FlowPlan,
    name: &str,
    secrets: &Secrets,
    purpose: Purpose,
) -> Result<(Script, Vec<Diagnostic>)> {
    unsupported::check(&flow.logical, !flow.logical.is_bounded())?;
    // A script names its Kafka transactions by its own fingerprint, so that is taken from a draft.
    let draft = Translator::run(flow, name, 0, secrets, purpose)?.script;
    let finished = Translator::run(flow, name, draft.fingerprint(), secrets, purpose)?;
    Ok((finished.script, finished.warnings))
}
