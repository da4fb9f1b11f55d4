//! `weir test`: runs a flow's `test` blocks, and prints a line for each. A test that fails does not stop the others.

use weir_connectors::Builtin;

use crate::arguments::FlowArguments;
use crate::console::Console;
use crate::failure::{FAILED, Failure};
use crate::flow::{report_diagnostics, text_named_by};
use crate::log::log_message;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let flow = text_named_by(&arguments.flow)?;
    let outcome =
        flow.plan_with(arguments.flow.overrides(), |invocation| weir_planner::plan_flow_tests(invocation, &Builtin));
    let planned = report_diagnostics(outcome)?;
    let tests = planned.output;
    if tests.is_empty() {
        log_message(&format!(
            "warning: {} has no tests\nhint: add one: test \"name\" {{ given … expect … }}",
            flow.name
        ));
        return Ok(());
    }

    let console = Console::hiding(vec![planned.secrets]);
    let host = console.host();
    let mut failed = 0usize;
    for test in &tests {
        let problem = match weir_exec::internal::run_test(&test.plan, &test.steps, &flow.name, &Builtin, &host) {
            Ok(difference) => difference.map(|difference| difference.to_string()),
            Err(error) => Some(format!("error: {error}")),
        };
        let verdict = if problem.is_some() { "FAILED" } else { "ok" };
        console.print([format!("{verdict:<6} {}", test.name)])?;
        if let Some(problem) = problem {
            failed += 1;
            console.print(problem.lines().map(|line| format!("  {line}")))?;
        }
    }

    if failed > 0 {
        return Err(Failure::new(FAILED, format!("{failed} of {} test(s) failed", tests.len())));
    }
    console.print([format!("{} test(s) passed", tests.len())])
}
