//! What the engine's thread does for the monitor between two batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::data::chunk::Chunk;
use crate::observation::{Monitor, Phase, Question, RecentReject};
use crate::operators::Environment;
use crate::parallel::lock;
use crate::runtime::Engine;
use crate::{Error, Result, Stats};

const SURVEY_EVERY: Duration = Duration::from_millis(100);
const MOST_REJECTS: usize = 20;
/// After a table is read, it rests this many times as long as that took: while input is waiting, and while none is.
const REST_WHEN_BEHIND: u32 = 64;
const REST: u32 = 4;

pub struct Recorder<'a> {
    monitor: Arc<Monitor>,
    env: &'a Environment<'a>,
    surveyed: Instant,
    /// By node: when it was last read, and how long that took.
    reads: BTreeMap<usize, (Instant, Duration)>,
}

impl<'a> Recorder<'a> {
    pub fn start(monitor: Arc<Monitor>, env: &'a Environment<'a>, engine: &Engine) -> Self {
        let mut recorder = Recorder { monitor, env, surveyed: Instant::now(), reads: BTreeMap::new() };
        recorder.survey(engine);
        recorder.monitor.update(|readings| readings.phase = Phase::Running);
        recorder
    }

    /// The engine has just finished a batch that it took at `taken`.
    pub fn batch(&self, gathered_from: Instant, taken: Instant) {
        self.monitor.update(|readings| {
            readings.batch_time.record(taken.elapsed());
            readings.batch_latency.record(gathered_from.elapsed());
        });
    }

    pub fn between_batches(&mut self, engine: &Engine, totals: Stats, is_behind: bool) -> Result<()> {
        self.monitor.update(|readings| readings.totals = totals);
        if self.surveyed.elapsed() >= SURVEY_EVERY {
            self.survey(engine);
        }
        let rest = if is_behind { REST_WHEN_BEHIND } else { REST };
        let is_rested = |node: usize| self.reads.get(&node).is_none_or(|(at, took)| at.elapsed() >= *took * rest);
        let mut due = BTreeMap::<usize, Vec<Question>>::new();
        for question in lock(&self.monitor.questions).extract_if(.., |question| is_rested(question.query.node)) {
            if question.deadline > Instant::now() {
                due.entry(question.query.node).or_default().push(question);
            }
        }
        due.into_iter().try_for_each(|(node, questions)| self.answer(engine, node, questions))
    }

    /// One pass over a table answers all who wait for it.
    fn answer(&mut self, engine: &Engine, node: usize, mut questions: Vec<Question>) -> Result<()> {
        let (started, columns) = (Instant::now(), engine.columns(node));
        let mut consider = |chunk: &Chunk| questions.iter_mut().for_each(|question| question.consider(chunk, columns));
        let failure = match engine.read_table(node, &mut consider) {
            // The flow's own state can no longer be trusted.
            Err(error @ Error::Spill(_)) => return Err(error),
            outcome => outcome.err().map(|error| error.to_string()),
        };
        questions.into_iter().for_each(|question| question.answer(failure.clone()));
        self.reads.insert(node, (Instant::now(), started.elapsed()));
        Ok(())
    }

    pub fn ending(&self) {
        self.monitor.update(|readings| readings.phase = Phase::Ending);
        let waiting = std::mem::take(&mut *lock(&self.monitor.questions));
        waiting.into_iter().for_each(|question| question.answer(Some("the flow is ending".into())));
    }

    /// Takes the readings that cost too much to take after every batch.
    pub fn survey(&mut self, engine: &Engine) {
        let sampled = if self.monitor.keeps_rejects { self.env.rejects.take_sample() } else { Vec::new() };
        let (time, mut rejects) = (self.env.host.now(), Vec::new());
        for reject in sampled {
            let (origin, raw) = reject.origin.describe();
            rejects.push(RecentReject { time, reason: reject.reason.name(), origin, message: reject.message, raw });
        }
        self.monitor.update(|readings| {
            readings.totals = engine.stats();
            engine.survey(&mut readings.nodes);
            rejects.into_iter().for_each(|reject| readings.rejects.push_front(reject));
            readings.rejects.truncate(MOST_REJECTS);
        });
        self.surveyed = Instant::now();
    }
}
