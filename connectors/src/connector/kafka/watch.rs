//! Asks every second where a source's partitions end.
//!
//! That finds new partitions, and it tells a quiet topic from a broker that is away, which look the same to a reader.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use weir_exec::{Result, lock};

use super::link::{Consumer, Link};
use super::offsets;
use super::trouble::Trouble;
use super::worker::Worker;

pub const FRESH_FOR: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Sighting {
    /// When the question that gave `ends` was asked; None if the latest went unanswered.
    asked: Option<Instant>,
    ends: Vec<i64>,
    /// Each partition's earliest offset, when the newest of them was first seen.
    firsts: Vec<i64>,
}

pub struct Watch {
    link: Arc<Link>,
    sighting: Arc<Mutex<Sighting>>,
    _worker: Worker,
}

impl Watch {
    pub fn start(link: &Arc<Link>, consumer: Arc<Consumer>) -> Result<Watch> {
        let sighting = Arc::new(Mutex::new(Sighting::default()));
        let (line, shared, mut answered) = (Arc::clone(link), Arc::clone(&sighting), Instant::now());
        let worker = Worker::spawn("kafka-watch", move || match look(&consumer, line.topic(), &shared) {
            Ok(()) => answered = Instant::now(),
            Err(trouble) => {
                lock(&shared).asked = None;
                line.warn_if_stuck(answered, &trouble.text);
            }
        })?;
        Ok(Watch { link: Arc::clone(link), sighting, _worker: worker })
    }

    /// Where the partitions ended a moment ago. It is empty unless their brokers are known to be there.
    pub fn ends(&self) -> Vec<i64> {
        let sighting = lock(&self.sighting);
        let holds = sighting.asked.is_some_and(|asked| asked.elapsed() < FRESH_FOR && !self.link.broke_since(asked));
        if holds { sighting.ends.clone() } else { Vec::new() }
    }

    /// The earliest offset of each partition after the first `known`.
    pub fn newcomers(&self, known: usize) -> Vec<i64> {
        lock(&self.sighting).firsts.get(known..).unwrap_or_default().to_vec()
    }
}

fn look(consumer: &Consumer, topic: &str, sighting: &Mutex<Sighting>) -> std::result::Result<(), Trouble> {
    let asked = Instant::now();
    let ends = offsets::latest_of_all(consumer, topic)?;
    let has_grown = ends.len() > lock(sighting).firsts.len();
    let firsts = has_grown.then(|| offsets::earliest(consumer, topic, ends.len())).transpose()?;
    let mut sighting = lock(sighting);
    sighting.asked = Some(asked);
    sighting.ends = ends;
    if let Some(firsts) = firsts {
        sighting.firsts = firsts;
    }
    Ok(())
}
