//! Reads and plans the flow that the command line names.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use weir_connectors::Builtin;
use weir_planner::{Invocation, Plan, Secrets};

use crate::arguments::FlowArguments;
use crate::{Failure, WRONG_USE, say};

pub struct Flow {
    pub plan: Plan,
    /// All that is shown about the flow passes through these.
    pub secrets: Arc<Secrets>,
}

impl Flow {
    /// Shows the planner's warnings.
    pub fn load(arguments: &FlowArguments) -> Result<Flow, Failure> {
        let (name, text) = match &arguments.file {
            Some(file) => {
                let unreadable = |error| Failure::new(WRONG_USE, format!("cannot read {}: {error}", file.display()));
                (file.display().to_string(), std::fs::read_to_string(file).map_err(unreadable)?)
            }
            None => ("-e".into(), arguments.text.clone().unwrap_or_default()),
        };
        let secrets = RefCell::default();
        let invocation = Invocation {
            text: &text,
            folder: arguments.file.as_deref().and_then(Path::parent).unwrap_or(Path::new("")),
            params: &arguments.params,
            settings: &arguments.settings,
            environment: &|name| std::env::var(name).ok(),
            secrets: &secrets,
        };
        let outcome = weir_planner::plan(&invocation, &Builtin);
        let secrets: Secrets = secrets.into_inner();
        let planned = outcome.map_err(|error| Failure {
            code: WRONG_USE,
            message: secrets.redact(&error.render("error", &name, &text)),
        })?;
        planned.warnings.iter().for_each(|warning| say(&secrets.redact(&warning.render("warning", &name, &text))));
        Ok(Flow { plan: planned.plan, secrets: Arc::new(secrets) })
    }
}
