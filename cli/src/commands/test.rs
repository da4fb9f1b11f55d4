//! `weir test`: runs a flow's `test` blocks.

use weir_connectors::Builtin;

use crate::arguments::FlowArguments;
use crate::flow::{Console, FlowText};
use crate::{FAILED, Failure, say};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    flow: FlowArguments,
}

pub fn execute(arguments: Arguments) -> Result<(), Failure> {
    let (flow, FlowArguments { params, settings, .. }) = (FlowText::named_by(&arguments.flow)?, &arguments.flow);
    let (tests, secrets) =
        flow.plan_with(params, settings, |invocation| weir_planner::plan_tests(invocation, &Builtin))?;
    if tests.is_empty() {
        say(&format!("warning: {} has no tests\nhint: add one: test \"name\" {{ given … expect … }}", flow.name));
        return Ok(());
    }
    let console = Console(vec![secrets]);
    let (host, mut failed) = (console.host(), 0usize);
    for test in &tests {
        let problem = match weir_exec::run_test(test, &flow.name, &Builtin, &host) {
            Ok(unmet) => unmet.map(|difference| difference.to_string()),
            Err(error) => Some(format!("error: {error}")),
        };
        failed += usize::from(problem.is_some());
        console.print([format!("{:<6} {}", if problem.is_some() { "FAILED" } else { "ok" }, test.name)])?;
        console.print(problem.iter().flat_map(|problem| problem.lines()).map(|line| format!("  {line}")))?;
    }
    match failed {
        0 => console.print([format!("{} test(s) passed", tests.len())]),
        _ => Err(Failure::new(FAILED, format!("{failed} of {} test(s) failed", tests.len()))),
    }
}
