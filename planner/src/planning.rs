//! The planner's entry points. Each takes a flow through the same steps: parse, build, rewrite and lower.

use weir_dsl::Diagnostic;

use crate::explain::{chart, describe};
use crate::logical::LogicalPlan;
use crate::{Catalog, Invocation, Plan, Result, build, lower};

/// A flow's logical plan, and the physical plan that it was lowered to.
#[derive(Clone, Debug)]
pub struct FlowPlan {
    pub logical: LogicalPlan,
    pub physical: Plan,
}

impl FlowPlan {
    /// Checks and plans a flow. It also gives the flow's warnings.
    pub fn new(invocation: &Invocation, catalog: &dyn Catalog) -> Result<(FlowPlan, Vec<Diagnostic>)> {
        let build::CheckedFlow { mut logical, settings, mut warnings } = build::flow(invocation, catalog)?;
        let physical = lower::lower(&mut logical, &settings);
        warnings.extend(catalog.review(&physical)?);
        Ok((FlowPlan { logical, physical }, warnings))
    }

    /// For the released functions that are given only a physical plan. It fails if the planner cannot have made that.
    pub fn from_physical(physical: &Plan) -> Result<FlowPlan> {
        match lower::raise(physical) {
            Some(logical) => Ok(FlowPlan { logical, physical: physical.clone() }),
            None => Err(Diagnostic::without_span("no flow has this plan", "use a plan as `plan` gives it")),
        }
    }

    /// The plan in words: for each stage its columns, its phases, how a hot key is spread, and its state.
    pub fn explain(&self) -> String {
        describe(&self.logical, &self.physical)
    }

    /// The plan as a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        chart(&self.logical)
    }
}

pub struct Planned {
    pub plan: Plan,
    pub warnings: Vec<Diagnostic>,
}

/// Checks a flow, and gives the plan that the engine runs.
pub fn plan(invocation: &Invocation, catalog: &dyn Catalog) -> Result<Planned> {
    let (flow, warnings) = FlowPlan::new(invocation, catalog)?;
    Ok(Planned { plan: flow.physical, warnings })
}

/// The plan in words, as `weir explain` prints it.
pub fn explain(plan: &Plan) -> String {
    FlowPlan::from_physical(plan).map_or_else(|error| error.message, |flow| flow.explain())
}

/// The plan as a Mermaid flowchart. It shows no value of `env`, and no password of a URL.
pub fn mermaid(plan: &Plan) -> String {
    FlowPlan::from_physical(plan).map_or_else(|error| error.message, |flow| flow.mermaid())
}
