//! Acts on the matching of stored state to a flow: hands the state to the nodes, or refuses the flow.
//!
//! A run and `weir check --state` go by the same report. State is never dropped in silence: the user gets either an
//! error or a warning that names it.

use std::path::Path;

use weir_planner::physical::Plan;

use super::folder::read_manifest;
use super::manifest::Manifest;
use super::matching::{ChangeReport, StateMatching};
use crate::nodes::{ExternalDependency, OpProperties};
use crate::operators::NodeStart;
use crate::{Error, Host, Result};

/// Says, stage by stage, what a run of `plan` would keep of the state in `folder`. It changes nothing there.
pub fn check_state(plan: &Plan, folder: &Path) -> Result<String> {
    let stored = read_manifest(folder)?.unwrap_or_else(Manifest::blank);
    let report = ChangeReport::of(&StateMatching::for_run(plan, &stored, None));
    if report.needs_consent {
        return Err(Error::WouldLoseState { report: report.text });
    }

    let mut text = report.text;
    for warning in &report.warnings {
        text += &format!("warning: {warning}\n");
    }
    Ok(text)
}

/// Matches `stored` to `plan`, and gives each node's entry in `starts` its state id and its stored operator state.
///
/// It fails if a loss of state needs the user's consent and `accepts_loss` does not give it.
pub(crate) fn restore_nodes<'a>(
    plan: &'a Plan,
    stored: &'a Manifest,
    starts: &mut [NodeStart],
    host: &dyn Host,
    accepts_loss: bool,
) -> Result<StateMatching<'a>> {
    let matching = StateMatching::for_run(plan, stored, Some(&external_fingerprints(plan, starts)));
    let report = ChangeReport::of(&matching);
    if report.needs_consent && !accepts_loss {
        return Err(Error::WouldLoseState { report: report.text });
    }

    for loss in &report.losses {
        host.warn(&format!("the flow has changed, so this is dropped: {loss}"));
    }
    for warning in &report.warnings {
        host.warn(warning);
    }
    for sink in &report.resent_sinks {
        warn_of_resending(host, sink);
    }

    for (start, matched) in starts.iter_mut().zip(&matching.matches) {
        start.state_id = matched.state_id;
        start.needs_existing_rows = matched.needs_existing_rows;
        start.operator_state =
            matched.stored.map(|stored| stored.operator_state.clone()).filter(|state| !state.is_null());
    }
    Ok(matching)
}

/// Gives, for each node, a fingerprint of its [`ExternalDependency`]. These values go into the manifest.
fn external_fingerprints(plan: &Plan, starts: &[NodeStart]) -> Vec<u64> {
    let time_zone = crc32fast::hash(plan.settings.timezone.name().as_bytes());
    let mut fingerprints = Vec::new();
    for (start, node) in starts.iter().zip(&plan.nodes) {
        fingerprints.push(match OpProperties::of(&node.op).depends_on {
            ExternalDependency::Nothing => 0,
            ExternalDependency::TimeZone => time_zone.into(),
            // A sink that begins to keep track of shared keys needs all the table's rows for that.
            ExternalDependency::KeySharing => start.shares_key().into(),
            ExternalDependency::Lookup(_) => start.lookup.as_ref().map_or(0, |lookup| lookup.fingerprint),
        });
    }
    fingerprints
}

/// Warns that a sink which holds one table is about to be sent another.
pub(crate) fn warn_of_resending(host: &dyn Host, sink_label: &str) {
    host.warn(&format!(
        "{sink_label} is sent its table anew; rows that it got earlier and that the flow no longer gives stay in it"
    ));
}
