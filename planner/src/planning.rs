//! The planner's entry points. Each takes a flow through the same steps: parse, build, rewrite and lower.

use weir_dsl::Diagnostic;

use crate::explain::{chart, describe};
use crate::logical::LogicalPlan;
use crate::physical::Plan;
use crate::{Catalog, Invocation, Result, build, lower};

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
        warnings.extend(catalog.review_physical(&physical)?);
        Ok((FlowPlan { logical, physical }, warnings))
    }

    /// For the released functions that are given only a physical plan. It fails if the planner cannot have made that.
    pub fn from_released(plan: &crate::Plan) -> Result<FlowPlan> {
        let physical = plan.to_physical();
        match lower::raise(&physical) {
            Some(logical) => Ok(FlowPlan { logical, physical }),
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
