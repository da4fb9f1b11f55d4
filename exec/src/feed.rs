//! Reads each source on a thread of its own, one delivery ahead of the engine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Select, Sender, bounded};
use serde_json::Value as Json;

use crate::operators::Environment;
use crate::{Delivery, Error, Limits, Result, Source};

/// Asking a source for its position may take one part in this many of its time, unless a checkpoint is waiting.
const POSITION_SHARE: u32 = 50;
/// How long sources get to close their connections.
const CLOSING_TIME: Duration = Duration::from_secs(2);

type Message = Result<(Delivery, Option<Json>)>;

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
    done: Option<f64>,
}

pub struct Feed {
    readers: Vec<Reader>,
    wants_positions: Arc<AtomicBool>,
    /// Nothing is sent on these: each side notices when the other has gone.
    running: Option<Sender<()>>,
    closed: Receiver<()>,
}

fn read(source: &mut dyn Source, limits: Limits, wants_position: &AtomicBool, deliveries: &Sender<Message>) {
    let mut next_position = Instant::now();
    loop {
        let message = source.poll(limits).map(|delivery| {
            let asked = Instant::now();
            let position =
                (delivery.ended || wants_position.load(Relaxed) || asked >= next_position).then(|| source.position());
            if position.is_some() {
                next_position = asked + asked.elapsed() * POSITION_SHARE;
            }
            (delivery, position)
        });
        let is_last = message.as_ref().map_or(true, |(delivery, _)| delivery.ended);
        if deliveries.send(message).is_err() || is_last {
            return;
        }
    }
}

impl Feed {
    /// Each source comes with its node, and whether it is bounded.
    pub fn start(sources: Vec<(usize, bool, Box<dyn Source>)>, env: &Environment) -> Result<Feed> {
        let (limits, wants_positions) = (limits(env, sources.len().max(1)), Arc::new(AtomicBool::new(false)));
        let ((running, stopped), (open, closed)) = (bounded(0), bounded::<()>(0));
        let mut readers = Vec::new();
        for (node, is_bounded, mut source) in sources {
            let (sender, deliveries) = bounded(0);
            readers.push(Reader {
                node,
                is_bounded,
                deliveries,
                position: Some(source.position()),
                has_ended: false,
                done: None,
            });
            let (wanted, stopped, open) = (wants_positions.clone(), stopped.clone(), open.clone());
            let work = move || {
                read(&mut *source, limits, &wanted, &sender);
                // A source that has ended is still told of the last checkpoint.
                _ = stopped.recv();
                drop((source, open));
            };
            let thread = std::thread::Builder::new().name("source".into()).spawn(work);
            thread.map_err(|source| Error::Io { action: "start a thread".into(), source })?;
        }
        Ok(Feed { readers, wants_positions, running: Some(running), closed })
    }

    pub fn has_ended(&self) -> bool {
        self.readers.iter().all(|reader| reader.has_ended)
    }

    /// The next delivery and its source's node. Bounded sources are read one after another, so their order is fixed.
    pub fn next(&mut self, timeout: Duration) -> Result<Option<(usize, Delivery)>> {
        let first_bounded = self.readers.iter().position(|reader| reader.is_bounded && !reader.has_ended);
        let has_turn = |place: &usize| {
            !self.readers[*place].has_ended && (!self.readers[*place].is_bounded || first_bounded == Some(*place))
        };
        let (places, mut select) = ((0..self.readers.len()).filter(has_turn).collect::<Vec<_>>(), Select::new());
        places.iter().for_each(|place| _ = select.recv(&self.readers[*place].deliveries));
        let Ok(ready) = select.select_timeout(timeout) else { return Ok(None) };
        let place = places[ready.index()];
        let (delivery, position) = ready
            .recv(&self.readers[place].deliveries)
            .map_err(|_| Error::Internal("a source stopped without a word".into()))??;
        let reader = &mut self.readers[place];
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
