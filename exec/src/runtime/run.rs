//! One run of a plan, from opening its state and connectors to its last checkpoint.
//!
//! The main loop takes one delivery at a time through the engine. Everything else (metrics, table queries, checkpoints
//! and stopping) happens between two deliveries, when no batch is in flight.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_planner::Emit;
use weir_planner::physical::{Op, Plan};

use super::memory_watch::MemoryWatch;
use super::monitoring::{MetricsRecorder, SinkMetrics};
use super::source_readers::OpenedSource;
use super::{BetweenBatches, Engine, SourceReaders, new_environment, resume};
use crate::checkpoint::{CheckpointCoordinator, OpenedState};
use crate::nodes::{OpProperties, Port, StoredState, input_ports, reads_rejects};
use crate::operators::{Environment, NodeStart};
use crate::{Connectors, Destination, Host, Opening, Result, Stats};

/// The longest wait for a delivery. It bounds how late timers on the wall clock fire, and how late a request to stop is
/// noticed, while no source delivers anything.
const TICK: Duration = Duration::from_millis(125);

/// The arguments of [`run`].
pub struct Run<'a> {
    pub plan: &'a Plan,
    /// Opens the sources and sinks that the plan names.
    pub connectors: &'a dyn Connectors,
    pub host: Arc<dyn Host>,
    /// The folder to resume from and to write checkpoints to (`--state`). With `None`, the run starts from nothing and
    /// takes no checkpoints.
    pub state: Option<&'a Path>,
    /// Whether to drop stored state that the plan can no longer use (`--accept-state-loss`). Otherwise such a run fails
    /// with [`Error::WouldLoseState`](crate::Error::WouldLoseState) before it processes a row.
    pub accept_state_loss: bool,
}

/// Runs a plan until its input ends or the host asks for a stop, and returns what it has done.
///
/// This blocks the calling thread, which becomes the engine's thread. The pool of worker threads is global, so the
/// first run in a process sets its size.
pub fn run(run: &Run) -> Result<Stats> {
    let Run { plan, connectors, ref host, .. } = *run;
    let settings = &plan.settings;

    let mut state = run.state.map(|path| OpenedState::open(path, settings.checkpoint_to.as_deref())).transpose()?;
    let spill_folder = state.as_ref().map(OpenedState::work_folder);
    let mut env = new_environment(settings, connectors, host, spill_folder, reads_rejects(plan));
    env.has_checkpoints = state.is_some();
    let mut memory_watch = MemoryWatch::default();
    memory_watch.check(&env, None);
    let mut starts = NodeStart::for_plan(plan, &env)?;
    let mut checkpoints = match &mut state {
        Some(state) => Some(CheckpointCoordinator::new(state, plan, &mut starts, host, run.accept_state_loss)?),
        None => None,
    };

    let mut sources = connect(plan, &env, &mut starts, checkpoints.as_mut())?;
    let mut engine = Engine::new(plan, &env, starts)?;
    engine.report_to(host.monitor());
    if let Some(checkpoints) = &mut checkpoints {
        resume(checkpoints, &mut engine, &sources)?;
    }

    let mut recorder = host.monitor().map(|monitor| MetricsRecorder::start(monitor, &env, &engine));
    // The last checkpoint needs every source's position, so a stop waits for the deliveries that bring them.
    let can_stop = |sources: &SourceReaders| host.should_stop() && sources.positions().is_some();
    while !sources.have_ended() && !can_stop(&sources) {
        memory_watch.check(&env, sources.fraction_read());

        let timeout = checkpoints.as_ref().map_or(TICK, |checkpoints| checkpoints.max_wait_for_input(TICK));
        if let Some(received) = sources.receive(timeout, engine.progress())? {
            let received_at = Instant::now();
            let has_rows = received.delivery.rows() > 0;
            engine.deliver(received.node, received.delivery)?;
            if has_rows && let Some(recorder) = &recorder {
                recorder.record_batch(received.poll_started_at, received_at);
            }
        } else {
            engine.tick()?;
        }

        let totals = engine.stats();
        host.progress(&totals, sources.fraction_read());
        if let Some(recorder) = &mut recorder {
            recorder.between_batches(&engine, totals, sources.have_backlog())?;
        }
        if let Some(checkpoints) = &mut checkpoints {
            checkpoints.take_if_due(&BetweenBatches { engine: &engine, sources: &sources })?;
        }
    }

    if let Some(recorder) = &recorder {
        recorder.begin_ending();
    }
    let input_has_ended = sources.have_ended();
    if input_has_ended {
        engine.conclude()?;
    }
    memory_watch.check(&env, sources.fraction_read());
    let checkpoint_count = match checkpoints {
        Some(checkpoints) => checkpoints.finish(&BetweenBatches { engine: &engine, sources: &sources })?,
        None => 0,
    };
    engine.close(input_has_ended)?;
    if let Some(recorder) = &mut recorder {
        recorder.collect_readings(&engine);
    }

    let stats = Stats { checkpoints: checkpoint_count, ..engine.full_stats() };
    if stats.late_rows > 0 && !env.rejects.is_read {
        host.warn(&format!(
            "{} late row(s) were dropped; a pipeline that reads `rejects` would get them",
            stats.late_rows
        ));
    }
    if !input_has_ended && has_final_sink(plan) {
        host.warn("the run was stopped before the end of its input, so no final table is written");
    }
    Ok(stats)
}

/// Whether one of the plan's sinks takes a table's final rows.
fn has_final_sink(plan: &Plan) -> bool {
    plan.nodes.iter().any(|node| OpProperties::of(&node.op).stores == StoredState::SinkPosition { is_final: true })
}

/// Opens the sources and the sinks, puts each sink into its node's entry of `starts`, and starts to read.
///
/// Opening a sink may change its output. The sources are opened first, so that a missing input leaves every output as
/// it was.
fn connect(
    plan: &Plan,
    env: &Environment,
    starts: &mut [NodeStart],
    mut checkpoints: Option<&mut CheckpointCoordinator>,
) -> Result<SourceReaders> {
    let sources = open_sources(plan, env, starts, checkpoints.as_deref_mut())?;
    open_sinks(plan, env, starts, checkpoints)?;
    SourceReaders::start(sources, plan, env)
}

fn open_sources(
    plan: &Plan,
    env: &Environment,
    starts: &[NodeStart],
    mut checkpoints: Option<&mut CheckpointCoordinator>,
) -> Result<Vec<OpenedSource>> {
    let mut sources = Vec::new();
    for (index, (node, start)) in plan.nodes.iter().zip(starts).enumerate() {
        let Op::Source(planned) = &node.op else { continue };
        let source = env.connectors.source(planned, opening_for(env, start, checkpoints.as_deref()))?;
        let acknowledger = source.acknowledger();
        if let Some(checkpoints) = checkpoints.as_deref_mut()
            && let Some(acknowledger) = acknowledger
        {
            checkpoints.add_acknowledger(start.state_id, acknowledger)?;
        }
        sources.push(OpenedSource { node: index, is_bounded: planned.bounded, source });
    }
    Ok(sources)
}

fn open_sinks(
    plan: &Plan,
    env: &Environment,
    starts: &mut [NodeStart],
    mut checkpoints: Option<&mut CheckpointCoordinator>,
) -> Result<()> {
    for (index, (node, start)) in plan.nodes.iter().zip(starts).enumerate() {
        let Op::Sink(planned) = &node.op else { continue };
        let metrics = env.host.monitor().map(|monitor| SinkMetrics { monitor, node: index });
        let host = metrics.as_ref().map_or_else(|| env.host.clone(), |metrics| metrics.wrap_host(env.host));
        let joins_existing_state =
            start.operator_state.is_none() && checkpoints.as_deref().is_some_and(CheckpointCoordinator::has_history);
        let opening = Opening {
            host: &host,
            has_missed_rows: joins_existing_state && planned.emit == Emit::Log,
            ..opening_for(env, start, checkpoints.as_deref())
        };

        let mut destination = env.connectors.sink(planned, input_ports(plan, node)[Port::FIRST].columns, opening)?;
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
        start.needs_existing_rows |= sink.forgets();
        start.sink = Some(sink);
    }
    Ok(())
}

/// What to open a node's connector with. A connector's operator state is its position.
fn opening_for<'e>(
    env: &'e Environment,
    start: &NodeStart,
    checkpoints: Option<&CheckpointCoordinator>,
) -> Opening<'e> {
    let identity = checkpoints.map(|checkpoints| checkpoints.connector_id(start.state_id));
    env.opening(identity, start.operator_state.clone())
}
