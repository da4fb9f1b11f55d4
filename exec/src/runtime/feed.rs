//! Reads each source on a thread of its own, one delivery ahead of the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, SendTimeoutError, Sender, bounded};
use serde_json::Value as Json;

use super::monitoring::LagGauge;
use crate::operators::Environment;
use crate::{Delivery, Error, Limits, Monitor, Result, Source, spawn};

/// Asking a source for its position may take one part in this many of its time, unless a checkpoint is waiting.
const POSITION_SHARE: u32 = 50;
/// How long sources get to close their connections.
const CLOSING_TIME: Duration = Duration::from_secs(2);
/// How often a source that the engine leaves waiting looks how far behind it is.
const GAUGE_EVERY: Duration = Duration::from_millis(500);

struct Parcel {
    delivery: Delivery,
    position: Option<Json>,
    gathered_from: Instant,
    /// Known only where there is a monitor.
    is_behind: bool,
}

type Message = Result<Parcel>;

pub fn limits(env: &Environment, sources: usize) -> Limits {
    Limits {
        rows: env.settings.batch_rows,
        bytes: env.memory.batch / sources,
        latency: Duration::from_micros(env.settings.batch_latency as u64),
    }
}

struct Reader {
    node: usize,
    is_bounded: bool,
    deliveries: Receiver<Message>,
    /// After all that the engine has been given, if that is known.
    position: Option<Json>,
    has_ended: bool,
    is_behind: bool,
    done: Option<f64>,
}

pub struct Feed {
    readers: Vec<Reader>,
    wants_positions: Arc<AtomicBool>,
    /// Nothing is sent on these: each side notices when the other has gone.
    running: Option<Sender<()>>,
    closed: Receiver<()>,
    monitor: Option<Arc<Monitor>>,
    /// Since when the engine has been asking for the next delivery.
    asked: Option<Instant>,
    /// When the source of the latest delivery began to gather it.
    pub gathered_from: Instant,
}

fn read(
    source: &mut dyn Source,
    limits: Limits,
    wants_position: &AtomicBool,
    deliveries: &Sender<Message>,
    mut gauge: Option<LagGauge>,
) {
    let mut next_position = Instant::now();
    loop {
        let gathered_from = Instant::now();
        let mut message = source.poll(limits).map(|delivery| {
            let asked = Instant::now();
            let position =
                (delivery.ended || wants_position.load(Relaxed) || asked >= next_position).then(|| source.position());
            if position.is_some() {
                next_position = asked + asked.elapsed() * POSITION_SHARE;
            }
            let is_behind = gauge.as_mut().is_some_and(|gauge| gauge.observe(source.extent(), &delivery, false));
            Parcel { delivery, position, gathered_from, is_behind }
        });
        let is_last = message.as_ref().map_or(true, |parcel| parcel.delivery.ended);
        loop {
            message = match deliveries.send_timeout(message, GAUGE_EVERY) {
                Ok(()) => break,
                Err(SendTimeoutError::Timeout(message)) => message,
                Err(SendTimeoutError::Disconnected(_)) => return,
            };
            if let (Some(gauge), Ok(parcel)) = (&mut gauge, &message) {
                gauge.observe(source.extent(), &parcel.delivery, true);
            }
        }
        if is_last {
            return;
        }
    }
}

impl Feed {
    /// Each source comes with its node, and whether it is bounded.
    pub fn start(sources: Vec<(usize, bool, Box<dyn Source>)>, env: &Environment) -> Result<Feed> {
        let (limits, wants_positions) = (limits(env, sources.len().max(1)), Arc::new(AtomicBool::new(false)));
        let ((running, stopped), (open, closed)) = (bounded(0), bounded::<()>(0));
        let (monitor, mut readers) = (env.host.monitor(), Vec::new());
        for (node, is_bounded, mut source) in sources {
            let (sender, deliveries) = bounded(0);
            readers.push(Reader {
                node,
                is_bounded,
                deliveries,
                position: Some(source.position()),
                has_ended: false,
                is_behind: false,
                done: None,
            });
            let (wanted, stopped, open) = (wants_positions.clone(), stopped.clone(), open.clone());
            let gauge = monitor.clone().map(|monitor| LagGauge::new(monitor, node));
            let work = move || {
                read(&mut *source, limits, &wanted, &sender, gauge);
                // A source that has ended is still told of the last checkpoint.
                _ = stopped.recv();
                drop((source, open));
            };
            spawn("source", work)?;
        }
        Ok(Feed {
            readers,
            wants_positions,
            running: Some(running),
            closed,
            monitor,
            asked: None,
            gathered_from: Instant::now(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.readers.iter().all(|reader| reader.has_ended)
    }

    /// Whether input is waiting to be read.
    pub fn is_behind(&self) -> bool {
        self.readers.iter().any(|reader| reader.is_behind && !reader.has_ended)
    }

    /// The next delivery and its source's node. Bounded sources are read one after another, so their order is fixed.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<(usize, Delivery)>> {
        let asked = *self.asked.get_or_insert_with(Instant::now);
        let first_bounded = self.readers.iter().position(|reader| reader.is_bounded && !reader.has_ended);
        let has_turn = |place: &usize| {
            !self.readers[*place].has_ended && (!self.readers[*place].is_bounded || first_bounded == Some(*place))
        };
        let (places, mut select) = ((0..self.readers.len()).filter(has_turn).collect::<Vec<_>>(), Select::new());
        places.iter().for_each(|place| _ = select.recv(&self.readers[*place].deliveries));
        let Ok(ready) = select.select_timeout(timeout) else { return Ok(None) };
        let place = places[ready.index()];
        let Parcel { delivery, position, gathered_from, is_behind } = ready
            .recv(&self.readers[place].deliveries)
            .map_err(|_| Error::Internal("a source stopped without a word".into()))??;
        let reader = &mut self.readers[place];
        (self.asked, self.gathered_from, reader.is_behind) = (None, gathered_from, is_behind);
        if let Some(monitor) = &self.monitor {
            monitor.update(|readings| {
                let source = &mut readings.nodes[reader.node];
                source.rows_in += delivery.rows() as u64;
                source.busy += if is_behind { asked.elapsed() } else { Duration::ZERO };
                source.behind_since.take_if(|_| delivery.ended);
            });
        }
        if position.is_some() || !delivery.slices.is_empty() {
            reader.position = position;
        }
        (reader.has_ended, reader.done) = (delivery.ended, if delivery.ended { Some(1.0) } else { delivery.done });
        Ok(Some((reader.node, delivery)))
    }

    /// Each source's node and position. If one is not known, the next deliveries will bring it.
    pub fn positions(&self) -> Option<Vec<(usize, Json)>> {
        let positions: Option<Vec<_>> =
            self.readers.iter().map(|reader| Some((reader.node, reader.position.clone()?))).collect();
        self.wants_positions.store(positions.is_none(), Relaxed);
        positions
    }

    /// The share of the input that has been read, if all of it is bounded.
    pub fn done(&self) -> Option<f64> {
        let is_known = self.readers.iter().all(|reader| reader.is_bounded)
            && self.readers.iter().any(|reader| reader.done.is_some());
        is_known.then(|| self.readers.iter().filter_map(|reader| reader.done).sum::<f64>() / self.readers.len() as f64)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.readers.clear();
        self.running = None;
        _ = self.closed.recv_timeout(CLOSING_TIME);
    }
}
