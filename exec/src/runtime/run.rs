//! One run of a plan, from opening its state and connectors to its last checkpoint.
//!
//! The main loop takes one delivery at a time through the engine. Everything else (metrics, table queries, checkpoints
//! and stopping) happens between two deliveries, when no batch is in flight.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_planner::physical::Plan;

use super::connect::{open_sinks, open_sources};
use super::held_open::ClosingWarning;
use super::memory_watch::MemoryWatch;
use super::monitoring::MetricsRecorder;
use super::replay::run_replay;
use super::{BetweenBatches, Engine, SourceReaders, new_environment, resume};
use crate::checkpoint::{CheckpointCoordinator, EditFlags, OpenedState, Takeover};
use crate::nodes::{OpProperties, StoredState, reads_rejects};
use crate::operators::{Environment, NodeStart};
use crate::parallel::task_times;
use crate::{Connectors, Error, Host, Result, Stats};

/// The longest wait for a delivery. It bounds how late timers on the wall clock fire, and how late a request to stop is
/// noticed, while no source delivers anything.
pub(super) const TICK: Duration = Duration::from_millis(125);
/// A replay is of no use if a lookup that its tables were made with has changed by its end. It is repeated this often.
const MAX_REPEATED_REPLAYS: usize = 3;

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
    /// Whether to build what the stored state lacks from the sources' past, before going on (`--replay`).
    pub replay: bool,
    /// Whether the end of bounded input stops the run as a signal would, and leaves windows open (`--keep-open`).
    pub keep_open: bool,
}

/// Runs a plan until its input ends or the host asks for a stop, and returns what it has done.
///
/// This blocks the calling thread, which becomes the engine's thread. The pool of worker threads is global, so the
/// first run in a process sets its size.
pub fn run(run: &Run) -> Result<Stats> {
    let stats = run_with_replays(run)?;
    task_times::write()?;
    Ok(stats)
}

/// Replays the past if an edit calls for that, and then reads on.
fn run_with_replays(run: &Run) -> Result<Stats> {
    let Run { plan, connectors, ref host, .. } = *run;
    let remote_url = plan.settings.checkpoint_to.as_deref();
    let mut state = run.state.map(|path| OpenedState::open(path, remote_url)).transpose()?;
    let mut flags = EditFlags { replays: run.replay, accepts_loss: run.accept_state_loss, is_announced: false };
    let mut replayed = Stats::default();

    for _ in 0..=MAX_REPEATED_REPLAYS {
        let spill_folder = state.as_ref().map(OpenedState::work_folder);
        let mut env = new_environment(&plan.settings, connectors, host, spill_folder, reads_rejects(plan));
        env.has_checkpoints = state.is_some();
        let mut memory_watch = MemoryWatch::default();
        memory_watch.check(&env, None);
        let mut starts = NodeStart::for_plan(plan, &env)?;
        let Some(mut opened) = state else { return run_live(run, &env, starts, None, memory_watch) };

        let mut takeover = Takeover::prepare(&opened, plan, &env, &mut starts, flags)?;
        let orders = takeover.replay.take();
        let checkpoints = CheckpointCoordinator::new(&mut opened, takeover, plan, host);
        let Some(orders) = orders else {
            let stats = run_live(run, &env, starts, Some(checkpoints), memory_watch);
            // RocksDB must be closed before its folder is removed.
            drop(env);
            return Ok(with_totals_of(stats?, &replayed));
        };

        let stats = run_replay(plan, &env, starts, checkpoints, orders);
        drop(env);
        replayed = with_totals_of(stats?, &replayed);
        if host.should_stop() {
            return Ok(replayed);
        }
        state = Some(opened.reopen(remote_url)?);
        (flags.replays, flags.is_announced) = (true, true);
    }
    Err(Error::outside("a lookup changes faster than the past can be replayed", "replay while the lookup stands still"))
}

/// Adds what a replay has done to the `stats` of the run after it.
fn with_totals_of(mut stats: Stats, replayed: &Stats) -> Stats {
    stats.rows_in += replayed.rows_in;
    stats.rows_out += replayed.rows_out;
    stats.checkpoints += replayed.checkpoints;
    stats
}

/// Reads the sources from their positions on.
fn run_live<'a>(
    run: &Run<'a>,
    env: &'a Environment<'a>,
    mut starts: Vec<NodeStart>,
    mut checkpoints: Option<CheckpointCoordinator>,
    mut memory_watch: MemoryWatch,
) -> Result<Stats> {
    let Run { plan, ref host, .. } = *run;
    // Opening a sink may change its output. The sources come first, so that a missing input leaves every output as it was.
    let opened = open_sources(plan, env, &starts, checkpoints.as_mut(), run.keep_open)?;
    open_sinks(plan, env, &mut starts, checkpoints.as_mut())?;
    let stops_when_caught_up = run.keep_open && opened.iter().any(|source| source.is_bounded);
    let mut closing_warning = ClosingWarning::new(plan, env, &opened);
    let mut sources = SourceReaders::start(opened, plan, env, host.monitor())?;
    let mut engine = Engine::new(plan, env, starts)?;
    engine.report_to(host.monitor());
    if let Some(checkpoints) = &mut checkpoints {
        resume(checkpoints, &mut engine, &sources)?;
    }

    let mut recorder = host.monitor().map(|monitor| MetricsRecorder::start(monitor, env, &engine));
    // The last checkpoint needs every source's position, so a stop waits for the deliveries that bring them.
    let can_stop = |sources: &SourceReaders| {
        (host.should_stop() || (stops_when_caught_up && sources.have_caught_up())) && sources.positions().is_some()
    };
    while !sources.have_ended() && !can_stop(&sources) {
        memory_watch.check(env, sources.fraction_read());

        let timeout = checkpoints.as_ref().map_or(TICK, |checkpoints| checkpoints.max_wait_for_input(TICK));
        if let Some(received) = sources.receive(timeout, engine.progress())? {
            let received_at = Instant::now();
            let has_rows = received.delivery.rows() > 0;
            if has_rows {
                closing_warning.before_rows_of(received.node);
            }
            engine.deliver(received.node, received.delivery)?;
            if has_rows && let Some(recorder) = &recorder {
                recorder.record_batch(received.poll_started_at, received_at);
            }
        } else {
            engine.tick()?;
        }

        sources.abandon_unless(|node| engine.is_wanted(node));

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
    memory_watch.check(env, sources.fraction_read());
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
