//! Refuses a stage that Flink cannot run as weir does, or warns of a difference. Both point at the current stage.
//!
//! In the messages, "there" means on Flink, and "live" means in a streaming job.

use weir_dsl::{Diagnostic, Span};
use weir_planner::{Options, Stage};

use super::translator::Translator;

pub(super) type Result<T> = std::result::Result<T, Diagnostic>;

/// The hint for a refusal that no change to the flow can get around.
pub(super) const KEEP_ON_WEIR: &str = "run this flow with `weir run`, or see what Flink runs in docs/scaling-out.md";

pub(super) fn refusal(span: Span, why: &str, hint: &str) -> Diagnostic {
    span.error(format!("this cannot run on Flink: {why}"), hint)
}

/// Of several functions that are planned alike, names the one that `stage` has. It names them all if the stage's text
/// has none, as when the call is in the body of a `fn`.
pub(super) fn as_written(stage: &Stage, names: &[&str]) -> String {
    let words: Vec<&str> = stage.text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let has_any = names.iter().any(|name| words.contains(name));
    let written = names.iter().filter(|name| !has_any || words.contains(name));
    written.map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" or ")
}

impl Translator<'_> {
    pub(super) fn refuse<T>(&self, why: &str, hint: &str) -> Result<T> {
        Err(refusal(self.span, why, hint))
    }

    /// Refuses a connector's call if it has an option that is not `known`, since the job would ignore that option.
    pub(super) fn refuse_other_options(&self, options: &Options, known: &[&str]) -> Result<()> {
        match options.names().find(|name| !known.contains(name)) {
            Some(name) => self.refuse(&format!("`{}` has no `{name}:` there", options.kind), KEEP_ON_WEIR),
            None => Ok(()),
        }
    }

    /// Adds a warning, unless the current stage already has the same one.
    pub(super) fn warn(&mut self, difference: &str, hint: &str) {
        let warning = self.span.error(format!("on Flink, {difference}"), hint);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Warns that the stage's answer depends on arrival order, if there is a `caveat` about that order.
    pub(super) fn warn_of_arrival_order(&mut self, caveat: Option<&str>) {
        if let Some(caveat) = caveat {
            self.warn(
                &format!("arrival order may differ here: {caveat}"),
                "this matters only for ties and for rows of one key that come from different places",
            );
        }
    }
}
