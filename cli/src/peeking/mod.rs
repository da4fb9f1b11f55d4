//! What `weir peek` and `weir schema` share: finding the columns of the source that the command line names.

mod schema_text;
mod source_text;

use std::io::IsTerminal;
use std::sync::Arc;

use weir::internal::PlannerOutcome;
use weir_connectors::peek::{KnownSource, PeekedSource, Sample};
use weir_planner::Secrets;

use crate::console::Console;
use crate::failure::{FAILED, Failure, WRONG_USE};
use crate::flow::report_diagnostics;
use crate::log::log_message;
use crate::printable::printable;
use schema_text::schema_text;
pub(crate) use source_text::SourceArguments;
use source_text::SourceText;

/// A source whose columns have been found.
pub(crate) struct InspectedSource {
    source: KnownSource,
    sample: Option<Sample>,
    secrets: Arc<Secrets>,
    /// The schema to paste after the source, with a line break at its end.
    pub schema: String,
}

impl InspectedSource {
    /// Plans the source, so that the columns are exactly those that a run would get. It connects only if the source
    /// needs a schema and has none.
    pub(crate) fn new(arguments: &SourceArguments) -> Result<InspectedSource, Failure> {
        let mut text = SourceText::new(arguments)?;
        let mut sample = None;
        let mut planned = plan(&text, arguments, None)?;
        let console = Console::hiding(vec![Arc::clone(&planned.secrets)]);
        if let PeekedSource::Unsampled(source) = &planned.output {
            let taken = source.sample(&console.host()).map_err(|error| console.failure(FAILED, error))?;
            if taken.needs_lines {
                let hint = "in a flow, add `format: lines` to the source, or name the format that they have";
                log_message(&format!("warning: the data are not JSON, so they are read as lines\nhint: {hint}"));
                text.add_option("format: lines");
            }
            planned = plan(&text, arguments, Some(&taken))?;
            sample = Some(taken);
        }
        let PeekedSource::Known(source) = planned.output else {
            return Err(Failure::new(FAILED, "a fault in weir: a source has no columns after it was sampled"));
        };

        // Only its own text has all that a declared schema says, such as the formats of its times.
        let declared = text.declared_schema.map(|schema| format!("{schema}\n"));
        let schema = declared.or_else(|| schema_text(&source.columns()));
        let schema = schema
            .ok_or_else(|| console.failure(WRONG_USE, format!("no column of {} can be declared", arguments.source)))?;
        Ok(InspectedSource { source, sample, secrets: planned.secrets, schema: printable(&schema) })
    }

    /// Reads up to `limit` rows, as lines that are ready for standard output.
    pub(crate) fn first_rows(&self, limit: usize) -> Result<Vec<String>, Failure> {
        let console = Console::hiding(vec![Arc::clone(&self.secrets)]);
        let is_terminal = std::io::stdout().is_terminal();
        self.source
            .first_rows(limit, self.sample.as_ref(), &self.secrets, is_terminal, &console.host())
            .map_err(|error| console.failure(FAILED, error))
    }
}

fn plan(
    text: &SourceText,
    arguments: &SourceArguments,
    sample: Option<&Sample>,
) -> Result<PlannerOutcome<PeekedSource>, Failure> {
    report_diagnostics(text.flow.plan_with(arguments.overrides(), |invocation| {
        let (source, warnings) = PeekedSource::plan(invocation, sample).map_err(|error| arguments.reword(error))?;
        Ok((source, warnings.into_iter().map(|warning| arguments.reword(warning)).collect()))
    }))
}
