//! Reads and plans the flow that the command line names, and logs the planner's warnings.
//!
//! The reading and planning are shared with the library. This file turns their outcomes into logs and failures.

use std::path::Path;
use std::sync::Arc;

use weir::internal::{FlowText, Overrides, PlannerOutcome};
use weir_connectors::{Builtin, WithoutSinks};
use weir_exec::Error;
use weir_flink::{Purpose, Script};
use weir_planner::{Catalog, FlowPlan, Secrets};

use crate::arguments::FlowArguments;
use crate::failure::{FAILED, Failure, WRONG_USE};
use crate::log::log_message;
use crate::python_output;

/// What messages call a flow that was given on the command line, after `-e`.
pub(crate) const INLINE_NAME: &str = "-e";

/// A flow that has been planned without an error.
pub(crate) struct PlannedFlow {
    /// The name of the flow's file without its extension, or "flow" if it has no file.
    pub name: String,
    pub plan: FlowPlan,
    /// The values that the flow read with `env`. All that is shown about the flow must be redacted with them.
    pub secrets: Arc<Secrets>,
}

impl PlannedFlow {
    /// Reads and plans the flow that the arguments name.
    pub(crate) fn load(arguments: &FlowArguments) -> Result<PlannedFlow, Failure> {
        PlannedFlow::plan(&text_named_by(arguments)?, &Builtin, arguments.overrides())
    }

    /// Plans a flow for a command that opens none of its sinks, so that it does not matter where they would write.
    pub(crate) fn plan_without_sinks(text: &FlowText, overrides: Overrides) -> Result<PlannedFlow, Failure> {
        PlannedFlow::plan(text, &WithoutSinks, overrides)
    }

    pub(crate) fn lineage_job(&self) -> weir_lineage::Job<'_> {
        weir_lineage::Job { name: &self.name, plan: &self.plan, secrets: &self.secrets }
    }

    fn plan(text: &FlowText, catalog: &dyn Catalog, overrides: Overrides) -> Result<PlannedFlow, Failure> {
        let planned = report_diagnostics(text.plan(catalog, overrides))?;
        let name = match Path::new(&text.name).file_stem() {
            Some(stem) if text.name != INLINE_NAME => stem.to_string_lossy().into_owned(),
            _ => "flow".to_string(),
        };
        Ok(PlannedFlow { name, plan: planned.output, secrets: planned.secrets })
    }
}

/// A planned flow, and its translation to Flink SQL.
pub(crate) struct FlinkFlow {
    pub flow: PlannedFlow,
    pub script: Script,
}

impl FlinkFlow {
    /// Reads, plans and translates the flow that the arguments name. Warns where Flink's answer may differ.
    pub(crate) fn load(arguments: &FlowArguments, purpose: Purpose) -> Result<FlinkFlow, Failure> {
        let text = text_named_by(arguments)?;
        let flow = PlannedFlow::plan(&text, &Builtin, arguments.overrides())?;
        let (script, warnings) = weir_flink::translate_flow(&flow.plan, &flow.name, &flow.secrets, purpose)
            .map_err(|error| Failure::wrong_flow(text.render("error", &error, &flow.secrets)))?;
        for warning in &warnings {
            log_message(&text.render("warning", warning, &flow.secrets));
        }
        Ok(FlinkFlow { flow, script })
    }
}

pub(crate) fn read_text(file: &Path) -> Result<FlowText, Failure> {
    FlowText::read(file).map_err(|message| Failure::new(WRONG_USE, message))
}

/// The text of the file that the arguments name, or the text that follows `-e`.
pub(crate) fn text_named_by(arguments: &FlowArguments) -> Result<FlowText, Failure> {
    if let Some(file) = &arguments.file {
        return read_text(file);
    }
    let text = arguments.text.clone().unwrap_or_default();
    if text.ends_with(".flow") && Path::new(&text).is_file() {
        let message = format!("-e takes the flow itself, and {text} is a file\nhint: leave out -e");
        return Err(Failure::new(WRONG_USE, message));
    }
    Ok(FlowText::inline(INLINE_NAME, text))
}

/// Logs the planner's warnings, or turns its error into a failure. What the flow's Python prints is logged from now on.
pub(crate) fn report_diagnostics<T>(outcome: Result<PlannerOutcome<T>, String>) -> Result<PlannerOutcome<T>, Failure> {
    let planned = outcome.map_err(Failure::wrong_flow)?;
    python_output::log_hiding(&planned.secrets);
    for warning in &planned.warnings {
        log_message(warning);
    }
    Ok(planned)
}

/// The failure for an error of the engine, with the flow's secrets redacted.
pub(crate) fn run_failure(flow: &PlannedFlow, error: &Error) -> Failure {
    let code = if matches!(error, Error::WouldLoseState { .. }) { WRONG_USE } else { FAILED };
    Failure::new(code, flow.secrets.redact(&error.to_string()))
}
