//! One run of a plan: opens its state and connectors, feeds the engine, and brings all to an orderly end.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_planner::{Emit, Op, Plan};

use super::monitoring::{Recorder, SinkProbe};
use super::{BetweenBatches, Engine, Feed, new_environment, resume};
use crate::checkpoint::{Checkpoints, State};
use crate::nodes::{OpProperties, Port, StoredState, input_ports, reads_rejects};
use crate::operators::{Environment, Start};
use crate::{Connectors, Destination, Host, Opening, Result, Stats};

/// How long the wall clock and signals may have to wait while no source speaks.
const TICK: Duration = Duration::from_millis(125);

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub connectors: &'a dyn Connectors,
    pub host: Arc<dyn Host>,
    /// Where to checkpoint, and to resume from.
    pub state: Option<&'a Path>,
    pub accept_state_loss: bool,
}

/// Runs until the input ends or the host asks for a stop. The first run in a process sets its number of threads.
pub fn run(run: &Run) -> Result<Stats> {
    let Run { plan, connectors, ref host, .. } = *run;
    let settings = &plan.settings;
    let mut state = run.state.map(|path| State::open(path, settings.checkpoint_to.as_deref())).transpose()?;
    let work = state.as_ref().map(State::work_folder);
    let mut env = new_environment(settings, connectors, host, work, reads_rejects(plan));
    env.durable = state.is_some();
    let mut starts = Start::all(plan, &env)?;
    let mut checkpoints = match &mut state {
        Some(state) => Some(Checkpoints::take_over(state, plan, &mut starts, host, run.accept_state_loss)?),
        None => None,
    };
    let mut feed = connect(plan, &env, &mut starts, checkpoints.as_mut())?;
    let mut engine = Engine::new(plan, &env, starts)?;
    engine.report_to(host.monitor());
    if let Some(checkpoints) = &mut checkpoints {
        resume(checkpoints, &mut engine, &feed)?;
    }

    let mut recorder = host.monitor().map(|monitor| Recorder::start(monitor, &env, &engine));
    let mut is_tight = false;
    let can_stop = |feed: &Feed| host.should_stop() && feed.positions().is_some();
    while !feed.has_ended() && !can_stop(&feed) {
        if !is_tight && env.memory.is_tight(env.store.bytes()) {
            host.economize();
            is_tight = true;
        }
        match feed.next(checkpoints.as_ref().map_or(TICK, |checkpoints| checkpoints.patience(TICK)))? {
            Some((source, delivery)) => {
                let (taken, has_rows) = (Instant::now(), delivery.rows() > 0);
                engine.deliver(source, delivery)?;
                recorder.iter().filter(|_| has_rows).for_each(|recorder| recorder.batch(feed.gathered_from, taken));
            }
            None => engine.tick()?,
        }
        let totals = engine.stats();
        host.progress(&totals, feed.done());
        if let Some(recorder) = &mut recorder {
            recorder.between_batches(&engine, totals, feed.is_behind())?;
        }
        if let Some(checkpoints) = &mut checkpoints {
            checkpoints.take_if_due(&BetweenBatches { engine: &engine, feed: &feed })?;
        }
    }
    recorder.iter().for_each(Recorder::ending);
    if feed.has_ended() {
        engine.conclude()?;
    }
    let checkpoints = checkpoints
        .map(|checkpoints| checkpoints.finish(&BetweenBatches { engine: &engine, feed: &feed }))
        .transpose()?;
    engine.close(feed.has_ended())?;
    recorder.iter_mut().for_each(|recorder| recorder.survey(&engine));

    let stats = Stats { checkpoints: checkpoints.unwrap_or(0), ..engine.full_stats() };
    if stats.late_rows > 0 && !env.rejects.is_read {
        host.warn(&format!(
            "{} late row(s) were dropped; a pipeline that reads `rejects` would get them",
            stats.late_rows
        ));
    }
    let is_final = |op: &Op| OpProperties::of(op).stores == StoredState::SinkPosition { is_final: true };
    if !feed.has_ended() && plan.nodes.iter().any(|node| is_final(&node.op)) {
        host.warn("the run was stopped before the end of its input, so no final table is written");
    }
    Ok(stats)
}

/// Sources come first, so that a missing input leaves every output as it was.
fn connect(
    plan: &Plan,
    env: &Environment,
    starts: &mut [Start],
    mut checkpoints: Option<&mut Checkpoints>,
) -> Result<Feed> {
    let opening = |start: &Start, checkpoints: Option<&Checkpoints>| {
        env.opening(checkpoints.map(|checkpoints| checkpoints.identity(start.state_id)), start.operator_state.clone())
    };
    let mut sources = Vec::new();
    for (index, (node, start)) in plan.nodes.iter().zip(&*starts).enumerate() {
        let Op::Source(source) = &node.op else { continue };
        let opened = env.connectors.source(source, opening(start, checkpoints.as_deref()))?;
        if let Some((checkpoints, acknowledger)) = checkpoints.as_deref_mut().zip(opened.acknowledger()) {
            checkpoints.acknowledge_to(start.state_id, acknowledger)?;
        }
        sources.push((index, source.bounded, opened));
    }
    for (index, (node, start)) in plan.nodes.iter().zip(starts).enumerate() {
        let Op::Sink(sink) = &node.op else { continue };
        let probe = env.host.monitor().map(|monitor| SinkProbe { monitor, node: index });
        let host = probe.as_ref().map_or_else(|| env.host.clone(), |probe| probe.host(env.host));
        let is_added = start.operator_state.is_none() && checkpoints.as_deref().is_some_and(Checkpoints::has_history);
        let opening = Opening {
            host: &host,
            has_missed_rows: is_added && sink.emit == Emit::Log,
            ..opening(start, checkpoints.as_deref())
        };
        let mut destination = env.connectors.sink(sink, input_ports(plan, node)[Port::FIRST].columns, opening)?;
        if let Some(probe) = probe {
            destination = probe.around(destination);
        }
        let sink = match (destination, checkpoints.as_deref_mut()) {
            (Destination::Published(encoder, publisher), Some(checkpoints)) => {
                checkpoints.outbox(start, encoder, publisher)?
            }
            (destination, _) => destination.immediate()?,
        };
        start.is_new |= sink.forgets();
        start.sink = Some(sink);
    }
    Feed::start(sources, env)
}
