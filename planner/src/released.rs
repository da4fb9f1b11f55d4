//! The entry points that the first release exported. They give its form of a plan, and so refuse a flow that needs a
//! newer operator.

use weir_dsl::Diagnostic;

use crate::{Catalog, FlowPlan, FlowTest, Invocation, Plan, Result, Step, plan_flow_tests};

pub struct Planned {
    pub plan: Plan,
    pub warnings: Vec<Diagnostic>,
}

/// Checks a flow, and gives the plan that the engine runs.
pub fn plan(invocation: &Invocation, catalog: &dyn Catalog) -> Result<Planned> {
    let (flow, warnings) = FlowPlan::new(invocation, catalog)?;
    Ok(Planned { plan: Plan::from_physical(flow.physical)?, warnings })
}

/// The plan in words, as `weir explain` prints it.
pub fn explain(plan: &Plan) -> String {
    FlowPlan::from_released(plan).map_or_else(|error| error.message, |flow| flow.explain())
}

/// The plan as a Mermaid flowchart. It shows no value of `env`, and no password of a URL.
pub fn mermaid(plan: &Plan) -> String {
    FlowPlan::from_released(plan).map_or_else(|error| error.message, |flow| flow.mermaid())
}

/// One `test` block, ready to run.
pub struct Test {
    pub name: String,
    /// The plan to run. Its only sinks are those that collect rows for the expectations.
    pub plan: Plan,
    pub steps: Vec<Step>,
}

/// Returns the flow's tests, and the warnings about the flow.
pub fn plan_tests(invocation: &Invocation, catalog: &dyn Catalog) -> Result<(Vec<Test>, Vec<Diagnostic>)> {
    let (tests, warnings) = plan_flow_tests(invocation, catalog)?;
    let convert = |FlowTest { name, plan, steps }| Ok(Test { name, plan: Plan::from_physical(plan)?, steps });
    Ok((tests.into_iter().map(convert).collect::<Result<_>>()?, warnings))
}
