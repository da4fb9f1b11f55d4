//! Opens a plan's sources and sinks at their stored positions, and ties them to the checkpoints.

use weir_planner::Emit;
use weir_planner::physical::{Op, Plan};

use super::monitoring::SinkMetrics;
use super::source_readers::OpenedSource;
use crate::checkpoint::CheckpointCoordinator;
use crate::nodes::is_only_looked_up;
use crate::operators::{Duty, Environment, NodeStart, TableStart};
use crate::{Destination, EarlyFilter, Opening, Result};

/// Opens each source of the plan. With `keeps_open`, the engine is not told when one ends.
pub(super) fn open_sources(
    plan: &Plan,
    env: &Environment,
    starts: &[NodeStart],
    mut checkpoints: Option<&mut CheckpointCoordinator>,
    keeps_open: bool,
) -> Result<Vec<OpenedSource>> {
    let mut sources = Vec::new();
    for (index, (node, start)) in plan.nodes.iter().zip(starts).enumerate() {
        let Op::Source(planned) = &node.op else { continue };
        let mut source = env.connectors.source(planned, opening_for(env, start, checkpoints.as_deref()))?;
        if let Some(filter) = EarlyFilter::after(plan, index) {
            source.offer_filter(filter);
        }
        let acknowledger = source.acknowledger();
        if let Some(checkpoints) = checkpoints.as_deref_mut()
            && let Some(acknowledger) = acknowledger
        {
            checkpoints.add_acknowledger(start.state_id, acknowledger)?;
        }
        let is_bounded = planned.bounded;
        let stays_open = keeps_open && is_bounded && !is_only_looked_up(plan, index);
        sources.push(OpenedSource { node: index, is_bounded, stays_open, source });
    }
    Ok(sources)
}

/// Puts each sink that is to be sent rows into its node's entry of `starts`.
pub(super) fn open_sinks(
    plan: &Plan,
    env: &Environment,
    starts: &mut [NodeStart],
    mut checkpoints: Option<&mut CheckpointCoordinator>,
) -> Result<()> {
    for (index, (node, start)) in plan.nodes.iter().zip(starts).enumerate() {
        let (Op::Sink(planned), Duty::Works) = (&node.op, start.duty) else { continue };
        let metrics = env.host.monitor().map(|monitor| SinkMetrics { monitor, node: index });
        let host = metrics.as_ref().map_or_else(|| env.host.clone(), |metrics| metrics.wrap_host(env.host));
        let opening = Opening { host: &host, ..opening_for(env, start, checkpoints.as_deref()) };

        let mut destination = env.connectors.sink(planned, plan.input_of(node), opening)?;
        if let Some(metrics) = metrics {
            destination = metrics.wrap_destination(destination);
        }
        let sink = match (destination, checkpoints.as_deref_mut()) {
            (Destination::Published(encoder, publisher), Some(checkpoints)) => {
                checkpoints.add_outbox(start, encoder, publisher)?
            }
            (destination, _) => destination.immediate()?,
        };

        // A sink that keeps nothing between runs is backfilled in every run, as a new sink is.
        if sink.forgets() && planned.emit == Emit::Changes && start.table_start == TableStart::UpToDate {
            start.needs_existing_rows = true;
            start.table_start = TableStart::Backfilled;
        }
        start.sink = Some(sink);
    }
    Ok(())
}

/// What to open a node's connector with. A connector's operator state is its position.
pub(super) fn opening_for<'e>(
    env: &'e Environment,
    start: &NodeStart,
    checkpoints: Option<&CheckpointCoordinator>,
) -> Opening<'e> {
    let identity = checkpoints.map(|checkpoints| checkpoints.connector_id(start.state_id));
    Opening { has_missed_rows: start.has_missed_rows, ..env.opening(identity, start.operator_state.clone()) }
}
