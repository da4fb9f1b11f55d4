//! Plans a flow's text against the process's environment.
//!
//! Every diagnostic leaves here rendered and redacted. It starts with its severity, `error: ` or `warning: `.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_dsl::Diagnostic;
use weir_planner::{Catalog, FlowPlan, Invocation, Secrets};

use super::flow_file;

/// A flow before it has been parsed.
pub struct FlowText {
    /// What diagnostics call the flow. For a file, this is its path.
    pub name: String,
    pub text: String,
    /// The folder at which the flow's relative paths start.
    folder: PathBuf,
}

/// The values that replace a flow's own. Each is a name and the text of its value, as the planner takes them.
#[derive(Clone, Copy)]
pub struct Overrides<'a> {
    pub params: &'a [(String, String)],
    pub settings: &'a [(String, String)],
}

/// What came of planning a flow that has no error.
pub struct PlannerOutcome<T> {
    pub output: T,
    /// The planner's warnings, ready to be shown.
    pub warnings: Vec<String>,
    /// The values that the flow read with `env`. All that is shown about the flow must be redacted with them.
    pub secrets: Arc<Secrets>,
}

impl FlowText {
    /// Reads a flow's file. An error is a message with no severity before it.
    pub fn read(file: &Path) -> Result<FlowText, String> {
        let text = flow_file::read(file)?;
        let folder = file.parent().unwrap_or(Path::new("")).to_path_buf();
        Ok(FlowText { name: file.display().to_string(), text, folder })
    }

    /// A flow that has no file. Its relative paths start at the current folder.
    pub fn inline(name: &str, text: String) -> FlowText {
        FlowText { name: name.to_string(), text, folder: PathBuf::new() }
    }

    /// Plans the flow for a run. An error is a rendered diagnostic.
    pub fn plan(&self, catalog: &dyn Catalog, overrides: Overrides) -> Result<PlannerOutcome<FlowPlan>, String> {
        self.plan_with(overrides, |invocation| FlowPlan::new(invocation, catalog))
    }

    /// Calls `planner` on the flow, and collects the secrets that it reads. An error is a rendered diagnostic.
    pub fn plan_with<T>(
        &self,
        overrides: Overrides,
        planner: impl FnOnce(&Invocation) -> Result<(T, Vec<Diagnostic>), Diagnostic>,
    ) -> Result<PlannerOutcome<T>, String> {
        let secrets = RefCell::default();
        let outcome = planner(&Invocation {
            text: &self.text,
            folder: &self.folder,
            params: overrides.params,
            settings: overrides.settings,
            environment: &|name| std::env::var(name).ok(),
            secrets: &secrets,
        });
        let secrets: Secrets = secrets.into_inner();

        let (output, warnings) = outcome.map_err(|error| self.render("error", &error, &secrets))?;
        let warnings = warnings.iter().map(|warning| self.render("warning", warning, &secrets)).collect();
        Ok(PlannerOutcome { output, warnings, secrets: Arc::new(secrets) })
    }

    /// Renders a diagnostic with the line of this flow that it is about, and redacts it.
    pub fn render(&self, severity: &str, diagnostic: &Diagnostic, secrets: &Secrets) -> String {
        secrets.redact(&diagnostic.render(severity, &self.name, &self.text))
    }
}
