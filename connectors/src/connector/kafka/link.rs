//! One connector's line to its brokers: quick to give up at the start, patient ever after.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use weir_exec::{Error, Host, Result, lock};

use super::endpoint::Endpoint;
use super::ids;
use super::trouble::{Attempt, Code, Failure, Trouble};

/// How long one request may take before it is made again.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
pub const RETRY_PAUSE: Duration = Duration::from_millis(100);
pub const FIRST_CONTACT: Duration = Duration::from_secs(8);
const WARN_AFTER: Duration = Duration::from_secs(3);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// How long a run that was asked to stop still waits for a broker.
const LAST_CHANCE: Duration = Duration::from_secs(10);
/// So that a flood of debug lines cannot keep a source from its rows.
const MOST_EVENTS_AT_ONCE: usize = 10_000;

pub type Consumer = BaseConsumer<Listener>;

pub struct Link {
    pub endpoint: Endpoint,
    pub host: Arc<dyn Host>,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    /// The latest connection that failed. It says more than the timeout that a request then ends in.
    broken: Option<(Instant, String)>,
    denied: Option<Trouble>,
    /// Of an answer that librdkafka found too large to take.
    oversized: Option<String>,
    warned: Option<Instant>,
}

impl Link {
    pub fn new(endpoint: Endpoint, host: &Arc<dyn Host>) -> Arc<Link> {
        Arc::new(Link { endpoint, host: Arc::clone(host), heard: Mutex::default() })
    }

    pub fn topic(&self) -> &str {
        &self.endpoint.topic
    }

    pub fn listener(self: &Arc<Self>) -> Listener {
        Listener {
            link: Arc::clone(self),
            undelivered: Mutex::default(),
            topic_id: Mutex::default(),
            notices: AtomicUsize::new(0),
        }
    }

    pub fn consumer(self: &Arc<Self>, config: &ClientConfig) -> Result<Consumer> {
        config.create_with_context(self.listener()).map_err(|error| self.error(error))
    }

    /// Repeats the first request, `ask`, for a few seconds. The topic is given `topic_grace` to appear.
    pub fn connect<T>(
        &self,
        topic_grace: Duration,
        topic_hint: &str,
        mut ask: impl FnMut(Duration) -> std::result::Result<T, Trouble>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let trouble = match ask(Duration::from_secs(1)) {
                Ok(answer) => return Ok(answer),
                Err(trouble) => trouble,
            };
            let denied = lock(&self.heard).denied.take();
            if let Some(denied) = denied {
                let hint = denied.login_remedy().unwrap_or_default();
                return Err(self.failed(&format!("cannot log in: {}", denied.text), hint));
            } else if trouble.remedy().is_some() {
                return Err(self.error(trouble));
            } else if trouble.is_missing_topic() && started.elapsed() >= topic_grace {
                return Err(self.failed("the topic does not exist", topic_hint));
            } else if started.elapsed() >= FIRST_CONTACT {
                let hint = "check `brokers:`, that the broker is running, and `security.protocol` in `options:`";
                return Err(self.failed(&format!("cannot reach the broker: {}", self.cause(&trouble.text)), hint));
            }
            sleep(RETRY_PAUSE);
        }
    }

    /// Repeats `attempt` until it succeeds, or fails in a way that will last.
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Failure::Kafka(trouble)) if trouble.remedy().is_none() => self.endure(started, &trouble.text)?,
                Err(failure) => return Err(self.error(failure)),
            }
            self.host.retrying();
            sleep(RETRY_PAUSE);
        }
    }

    /// Called again and again while nothing has moved `since`. It ends the wait only if the run was asked to stop.
    pub fn endure(&self, since: Instant, why: &str) -> Result<()> {
        self.warn_if_stuck(since, why);
        if since.elapsed() >= LAST_CHANCE && self.host.should_stop() {
            let hint = "with --state nothing is lost: run the same command once the broker is back";
            return Err(self.failed(&format!("stopped while waiting for the broker: {}", self.cause(why)), hint));
        }
        Ok(())
    }

    pub fn warn_if_stuck(&self, since: Instant, why: &str) {
        if since.elapsed() >= WARN_AFTER {
            self.warn_of_retry(why);
        }
    }

    /// Warns only now and then, however often it is called.
    pub fn warn_of_retry(&self, why: &str) {
        let mut heard = lock(&self.heard);
        if heard.warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
            heard.warned = Some(Instant::now());
            drop(heard);
            self.warn(&format!("{}; retrying", self.cause(why)));
        }
    }

    pub fn warn(&self, message: &str) {
        self.host.warn(&self.about(message));
    }

    /// For a topic that holds a table, and had `before` partitions when it was last seen, if it was.
    pub fn warn_of_moved_keys(&self, before: usize, now: usize) {
        if before > 0 && now > before {
            self.warn(&format!(
                "the table's topic has grown from {before} to {now} partitions, which moves keys; their earlier rows \
                 stay where they were, and a reader that replays the topic may take those for the latest"
            ));
        }
    }

    /// librdkafka would hang up on such an answer, and ask for it again, for ever.
    pub fn check_answer_size(&self) -> Result<()> {
        let Some(why) = lock(&self.heard).oversized.take() else { return Ok(()) };
        let hint =
            "raise `message.max.bytes` in `options:` above that size, and `receive.message.max.bytes` if it is set";
        Err(self.failed(&format!("a batch of messages is too large to fetch: {why}"), hint))
    }

    pub fn broke_since(&self, instant: Instant) -> bool {
        lock(&self.heard).broken.as_ref().is_some_and(|(at, _)| *at >= instant)
    }

    pub fn error(&self, failure: impl Into<Failure>) -> Error {
        match failure.into() {
            Failure::Kafka(trouble) => self.failed(&trouble.text, trouble.remedy().unwrap_or("check the broker's log")),
            Failure::Final(error) => error,
        }
    }

    pub fn failed(&self, message: &str, hint: &str) -> Error {
        Error::outside(self.about(message), hint)
    }

    fn about(&self, message: &str) -> String {
        format!("kafka topic `{}` at {}: {}", self.topic(), self.endpoint.brokers, self.endpoint.scrubbed(message))
    }

    fn cause(&self, symptom: &str) -> String {
        match &lock(&self.heard).broken {
            Some((at, text)) if at.elapsed() < WARN_EVERY => format!("{symptom}, after {text}"),
            _ => symptom.to_string(),
        }
    }
}

/// Before a connection is up, the same words mean that the other end speaks another protocol.
fn is_oversized_answer(reason: &str) -> bool {
    reason.contains("receive.message.max.bytes") && reason.contains("in state UP")
}

/// Hands a consumer's waiting errors and log lines to its listener.
pub fn serve_events(consumer: &Consumer) {
    let notices = || consumer.context().notices.load(Ordering::Relaxed);
    for _ in 0..MOST_EVENTS_AT_ONCE {
        let before = notices();
        if consumer.poll(Duration::ZERO).is_none() && notices() == before {
            return;
        }
    }
}

/// Takes what one client reports on its own accord.
pub struct Listener {
    link: Arc<Link>,
    undelivered: Mutex<Option<Trouble>>,
    /// The id of the topic that this client fetches from, as its log last gave it.
    topic_id: Mutex<Option<String>>,
    /// Counts log lines and statistics, since a poll that takes one looks like a poll that found nothing.
    notices: AtomicUsize,
}

impl Listener {
    /// Why a message of this producer was given up, if any was.
    pub fn undelivered(&self) -> Option<Trouble> {
        lock(&self.undelivered).clone()
    }

    /// Whether this client has gone over to another topic than the one with `topic_id`.
    ///
    /// librdkafka follows a topic that is created again, and keeps its old offsets. It says so only in
    /// [its log](Endpoint::log_metadata), but it does so before it fetches anything from the new topic.
    pub fn has_left(&self, topic_id: Option<&str>) -> bool {
        lock(&self.topic_id).as_deref().zip(topic_id).is_some_and(|(logged, expected)| logged != expected)
    }
}

impl ClientContext for Listener {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.notices.fetch_add(1, Ordering::Relaxed);
        if let Some((_, topic_id)) = message.split_once(" changed id from ").and_then(|(_, ids)| ids.split_once(" to "))
        {
            *lock(&self.topic_id) = ids::as_kafka_spells(topic_id);
        }
        if self.link.endpoint.wants_debug_log() {
            self.link.warn(&format!("{facility} {message}"));
        }
    }

    fn stats_raw(&self, _statistics: &[u8]) {
        self.notices.fetch_add(1, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let trouble = Trouble { text: reason.to_string(), ..error.into() };
        let mut heard = lock(&self.link.heard);
        if trouble.login_remedy().is_some() {
            heard.broken = Some((Instant::now(), trouble.text.clone()));
            heard.denied = Some(trouble);
        } else if trouble.code == Code::BadMessage && is_oversized_answer(reason) {
            heard.oversized = Some(trouble.text);
        } else if matches!(trouble.code, Code::BrokerTransportFailure | Code::Resolve | Code::OperationTimedOut) {
            heard.broken = Some((Instant::now(), trouble.text));
        } else if trouble.code == Code::AllBrokersDown {
            // This only sums up the failures before it, whose words are kept.
            let text = heard.broken.take().map_or(trouble.text, |(_, text)| text);
            heard.broken = Some((Instant::now(), text));
        }
    }
}

impl ConsumerContext for Listener {}

impl ProducerContext for Listener {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, _opaque: ()) {
        let Err((error, _)) = result else { return };
        let trouble = Trouble::from(error.clone());
        let mut undelivered = lock(&self.undelivered);
        // One refused message takes the rest of its transaction with it, and their reports may come first.
        if undelivered.is_none() || trouble.remedy().is_some() {
            *undelivered = Some(Trouble { text: format!("a message was refused: {}", trouble.text), ..trouble });
        }
    }
}
