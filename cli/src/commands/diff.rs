//! `weir diff`: runs two flows on the same input, without their sinks, and lists the rows that differ.
//!
//! Both flows see the same rows and the same time, so any difference comes from the flows themselves.

use std::path::PathBuf;

use tempfile::NamedTempFile;
use weir::internal::{FlowText, Overrides};
use weir_connectors::SameInput;
use weir_dsl::syntax::Statement;
use weir_exec::Output;
use weir_planner::physical::{Op, Plan};
use weir_planner::{DataLocation, Source};

use crate::arguments::parse_assignment;
use crate::console::Console;
use crate::failure::{FAILED, Failure, WRONG_USE};
use crate::flow::{PlannedFlow, read_text};
use crate::log::log_message;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The flow as it was
    old: PathBuf,
    /// The flow as it is to be
    new: PathBuf,
    /// Give a param another value, in each flow that has it
    #[arg(long = "param", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    params: Vec<(String, String)>,
    /// Change a setting in both flows
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_assignment)]
    settings: Vec<(String, String)>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<(), Failure> {
    let old_text = read_text(&arguments.old)?;
    let new_text = read_text(&arguments.new)?;
    let old = plan_one_side(&old_text, &new_text, arguments)?;
    let new = plan_one_side(&new_text, &old_text, arguments)?;

    let saved_stdin = if reads_stdin(&old.plan.physical) || reads_stdin(&new.plan.physical) {
        Some(save_stdin().map_err(|error| Failure::new(FAILED, format!("cannot save standard input: {error}")))?)
    } else {
        None
    };
    let input = SameInput::new(saved_stdin.as_ref().map(|file| file.path().to_path_buf()).unwrap_or_default());

    let console = Console::hiding(vec![old.secrets.clone(), new.secrets.clone()]);
    let host = console.host();
    let now = host.now();
    let run = |flow: &PlannedFlow, text: &FlowText| -> Result<Vec<Output>, Failure> {
        let outputs = weir_exec::internal::outputs(&flow.plan.physical, &input, &host, now);
        outputs.map_err(|error| console.failure(FAILED, format!("running {}: {error}", text.name)))
    };
    let differences = weir_exec::compare_outputs(&run(&old, &old_text)?, &run(&new, &new_text)?);

    if differences.is_empty() {
        log_message("the two flows give the same rows");
        return Ok(());
    }
    console.print(differences.iter().map(ToString::to_string))?;
    // A difference is a result and not an error, so the message has no `error: `.
    Err(Failure { code: FAILED, message: format!("the rows of {} sink(s) differ", differences.len()) })
}

/// Plans `text` without the params that only `other` declares. Refuses it if one of its sources never ends.
fn plan_one_side(text: &FlowText, other: &FlowText, arguments: &Arguments) -> Result<PlannedFlow, Failure> {
    // A param that neither flow declares is left in, for the planner to refuse.
    let mut params = arguments.params.clone();
    params.retain(|(name, _)| declares_param(text, name) || !declares_param(other, name));
    let flow = PlannedFlow::plan_without_sinks(text, Overrides { params: &params, settings: &arguments.settings })?;

    for node in &flow.plan.physical.nodes {
        if let Op::Source(source) = &node.op
            && !SameInput::ends(source)
        {
            let message = format!(
                "{}:{}: this `{}` source never ends, so there is no result to compare\n\
                 hint: give it an end, such as `rows:`, or remove the `cursor:` or `every:` that keeps it polling",
                text.name, node.stage.line, source.options.kind
            );
            return Err(Failure::new(WRONG_USE, message));
        }
    }
    Ok(flow)
}

fn declares_param(flow: &FlowText, param: &str) -> bool {
    let is_declaration = |statement: &Statement| matches!(statement, Statement::Param(name, _) if name.text == param);
    weir_dsl::parse_syntax(&flow.text).is_ok_and(|statements| statements.iter().any(is_declaration))
}

fn reads_stdin(plan: &Plan) -> bool {
    let is_stdin = |source: &Source| source.options.connector().location == DataLocation::StandardStream;
    plan.nodes.iter().any(|node| matches!(&node.op, Op::Source(source) if is_stdin(source)))
}

/// Copies standard input to a temporary file, so that both flows can read it.
fn save_stdin() -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_prefix("weir-")?;
    std::io::copy(&mut std::io::stdin().lock(), &mut file)?;
    Ok(file)
}
