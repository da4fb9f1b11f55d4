//! What all the clients of one source or sink share: the endpoint, the retry policy and the errors seen so far.
//!
//! A broker that has never answered is probably named wrongly, so the first request gives up after a few seconds. After
//! that, retriable errors are retried for as long as the run lasts, with a warning now and then. Every error and
//! warning names the topic and the brokers, and has its secrets hidden.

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

use super::endpoint::KafkaEndpoint;
use super::error::{ClientError, ErrorCode, KafkaAttempt, KafkaFailure};
use crate::connector::kafka::topic_ids;

/// How long one request may take before it is made again.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// How long a broker has to answer for the first time.
pub(crate) const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a wait lasts before the first warning.
const WARN_AFTER: Duration = Duration::from_secs(3);
/// The shortest time between two warnings of retries.
const WARN_EVERY: Duration = Duration::from_secs(30);
/// How long a run that was asked to stop still waits for a broker.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// Limits one call of [`serve_events`], so that a flood of debug lines cannot keep a source from reading rows.
const MAX_EVENTS_AT_ONCE: usize = 10_000;

pub(crate) type Consumer = BaseConsumer<ClientCallbacks>;

/// One source's or sink's access to its topic. It outlives the librdkafka clients that are made from it.
pub(crate) struct TopicConnection {
    pub endpoint: KafkaEndpoint,
    pub host: Arc<dyn Host>,
    reported: Mutex<ReportedErrors>,
}

/// The errors that the clients have reported through their callbacks, outside any request.
#[derive(Default)]
struct ReportedErrors {
    /// The latest failure of a connection. It says more than the timeout in which a request then ends.
    disconnect: Option<Disconnect>,
    /// The latest failure of authentication or TLS.
    login_error: Option<ClientError>,
    /// librdkafka's complaint about a response that was too large for it to receive.
    oversized_response: Option<String>,
    /// When the user was last warned of a retry.
    last_warning: Option<Instant>,
}

/// A connection to a broker that has broken, or could not be made.
struct Disconnect {
    at: Instant,
    reason: String,
}

impl Disconnect {
    fn now(reason: String) -> Disconnect {
        Disconnect { at: Instant::now(), reason }
    }
}

impl TopicConnection {
    pub(crate) fn new(endpoint: KafkaEndpoint, host: &Arc<dyn Host>) -> Arc<TopicConnection> {
        Arc::new(TopicConnection { endpoint, host: Arc::clone(host), reported: Mutex::default() })
    }

    pub(crate) fn topic(&self) -> &str {
        &self.endpoint.topic
    }

    /// Makes the callbacks for one new client.
    pub(crate) fn callbacks(self: &Arc<Self>) -> ClientCallbacks {
        ClientCallbacks {
            connection: Arc::clone(self),
            undelivered: Mutex::default(),
            topic_id: Mutex::default(),
            served_events: AtomicUsize::new(0),
        }
    }

    /// Creates a consumer. It does not wait for a broker.
    pub(crate) fn consumer(self: &Arc<Self>, config: &ClientConfig) -> Result<Consumer> {
        config.create_with_context(self.callbacks()).map_err(|error| self.error(error))
    }

    /// Repeats the first request for a few seconds. `ask` makes that request, within the timeout that it is given.
    ///
    /// A topic that is still missing after `topic_grace` is an error, with `topic_hint` as its hint.
    pub(crate) fn connect<T>(
        &self,
        topic_grace: Duration,
        topic_hint: &str,
        mut ask: impl FnMut(Duration) -> std::result::Result<T, ClientError>,
    ) -> Result<T> {
        let started = Instant::now();
        loop {
            let error = match ask(Duration::from_secs(1)) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };

            let login_error = lock(&self.reported).login_error.take();
            if let Some(login_error) = login_error {
                let hint = login_error.login_hint().unwrap_or_default();
                return Err(self.failed(&format!("cannot log in: {}", login_error.text), hint));
            }
            if error.is_fatal() {
                return Err(self.error(error));
            }
            if error.is_missing_topic() && started.elapsed() >= topic_grace {
                return Err(self.failed("the topic does not exist", topic_hint));
            }
            if started.elapsed() >= FIRST_CONTACT_TIMEOUT {
                let hint = "check `brokers:`, that the broker is running, and `security.protocol` in `options:`";
                return Err(self.failed(&format!("cannot reach the broker: {}", self.cause(&error.text)), hint));
            }
            sleep(RETRY_PAUSE);
        }
    }

    /// Repeats `attempt` until it succeeds or meets a fatal error, or the run is asked to stop.
    pub(crate) fn retry<T>(&self, mut attempt: impl FnMut() -> KafkaAttempt<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(KafkaFailure::Kafka(error)) if !error.is_fatal() => self.keep_waiting(started, &error.text)?,
                Err(failure) => return Err(self.error(failure)),
            }
            self.host.retrying();
            sleep(RETRY_PAUSE);
        }
    }

    /// A loop that waits for a broker calls this on each turn, with the time `since` which it has made no progress. It
    /// warns now and then, and returns an error only if the run was asked to stop and [`STOP_GRACE`] is over.
    pub(crate) fn keep_waiting(&self, since: Instant, why: &str) -> Result<()> {
        self.warn_if_stuck(since, why);
        if since.elapsed() >= STOP_GRACE && self.host.should_stop() {
            let hint = "with --state nothing is lost: run the same command once the broker is back";
            return Err(self.failed(&format!("stopped while waiting for the broker: {}", self.cause(why)), hint));
        }
        Ok(())
    }

    /// Warns of a retry if the latest progress, at `since`, was at least [`WARN_AFTER`] ago.
    pub(crate) fn warn_if_stuck(&self, since: Instant, why: &str) {
        if since.elapsed() >= WARN_AFTER {
            self.warn_of_retry(why);
        }
    }

    /// Warns at most once in [`WARN_EVERY`], however often it is called.
    pub(crate) fn warn_of_retry(&self, why: &str) {
        let mut reported = lock(&self.reported);
        if reported.last_warning.is_none_or(|at| at.elapsed() >= WARN_EVERY) {
            reported.last_warning = Some(Instant::now());
            drop(reported);
            self.warn(&format!("{}; retrying", self.cause(why)));
        }
    }

    pub(crate) fn warn(&self, message: &str) {
        self.host.warn(&self.with_context(message));
    }

    /// Warns if a table's topic has gained partitions. `before` is the earlier count, or 0 if none is known.
    pub(crate) fn warn_of_moved_keys(&self, before: usize, now: usize) {
        if before > 0 && now > before {
            self.warn(&format!(
                "the table's topic has grown from {before} to {now} partitions, which moves keys; their earlier rows \
                 stay where they were, and a reader that replays the topic may take those for the latest"
            ));
        }
    }

    /// Fails if a response was too large to receive. librdkafka would disconnect and fetch it again, for ever.
    pub(crate) fn check_response_size(&self) -> Result<()> {
        let Some(why) = lock(&self.reported).oversized_response.take() else { return Ok(()) };
        let hint =
            "raise `message.max.bytes` in `options:` above that size, and `receive.message.max.bytes` if it is set";
        Err(self.failed(&format!("a batch of messages is too large to fetch: {why}"), hint))
    }

    /// Whether a connection to any broker has failed at `instant` or later.
    pub(crate) fn disconnected_since(&self, instant: Instant) -> bool {
        lock(&self.reported).disconnect.as_ref().is_some_and(|disconnect| disconnect.at >= instant)
    }

    /// Turns a failure into an error that ends the run.
    pub(crate) fn error(&self, failure: impl Into<KafkaFailure>) -> Error {
        match failure.into() {
            KafkaFailure::Kafka(error) => {
                self.failed(&error.text, error.fatal_hint().unwrap_or("check the broker's log"))
            }
            KafkaFailure::Fatal(error) => error,
        }
    }

    /// Makes an error that ends the run, and names the topic.
    pub(crate) fn failed(&self, message: &str, hint: &str) -> Error {
        Error::outside(self.with_context(message), hint)
    }

    /// Puts the topic and the brokers before `message`, and hides its secrets.
    fn with_context(&self, message: &str) -> String {
        format!("kafka topic `{}` at {}: {}", self.topic(), self.endpoint.brokers, self.endpoint.redact(message))
    }

    /// Adds the reason for a recent disconnect, if there was one, to the `symptom`.
    fn cause(&self, symptom: &str) -> String {
        match &lock(&self.reported).disconnect {
            Some(Disconnect { at, reason }) if at.elapsed() < WARN_EVERY => format!("{symptom}, after {reason}"),
            _ => symptom.to_string(),
        }
    }
}

/// Whether librdkafka has refused a response for its size. Before a connection is up, the same complaint means that the
/// other end speaks another protocol.
fn is_oversized_response(reason: &str) -> bool {
    reason.contains("receive.message.max.bytes") && reason.contains("in state UP")
}

/// Polls a consumer's main queue, so that its waiting errors and log lines reach its callbacks.
pub(crate) fn serve_events(consumer: &Consumer) {
    let served_events = || consumer.context().served_events.load(Ordering::Relaxed);
    for _ in 0..MAX_EVENTS_AT_ONCE {
        let before = served_events();
        if consumer.poll(Duration::ZERO).is_none() && served_events() == before {
            return;
        }
    }
}

/// The callbacks of one librdkafka client, which receive its log, its errors and its delivery reports.
pub(crate) struct ClientCallbacks {
    connection: Arc<TopicConnection>,
    /// Why a producer has given up on a message, if it has.
    undelivered: Mutex<Option<ClientError>>,
    /// The id of the topic that this client fetches from, as its log last gave it.
    topic_id: Mutex<Option<String>>,
    /// Counts log lines and statistics, since a poll that serves one of those looks like a poll that found nothing.
    served_events: AtomicUsize,
}

impl ClientCallbacks {
    /// Why this producer has given up on a message, if it has.
    pub(crate) fn undelivered(&self) -> Option<ClientError> {
        lock(&self.undelivered).clone()
    }

    /// Whether this client has switched to another topic than the one with `topic_id`.
    ///
    /// librdkafka follows a topic that is created again, and keeps its old offsets. It says so only in [its
    /// log](KafkaEndpoint::log_metadata), but it does so before it fetches anything from the new topic.
    pub(crate) fn has_switched_topic(&self, topic_id: Option<&str>) -> bool {
        lock(&self.topic_id).as_deref().zip(topic_id).is_some_and(|(logged, expected)| logged != expected)
    }
}

impl ClientContext for ClientCallbacks {
    fn log(&self, _level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.served_events.fetch_add(1, Ordering::Relaxed);
        if let Some((_, change)) = message.split_once(" changed id from ")
            && let Some((_, topic_id)) = change.split_once(" to ")
        {
            *lock(&self.topic_id) = topic_ids::canonical_topic_id(topic_id);
        }
        if self.connection.endpoint.wants_debug_log() {
            self.connection.warn(&format!("{facility} {message}"));
        }
    }

    fn stats_raw(&self, _statistics: &[u8]) {
        self.served_events.fetch_add(1, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let error = ClientError { text: reason.to_string(), ..error.into() };
        let mut reported = lock(&self.connection.reported);
        if error.login_hint().is_some() {
            reported.disconnect = Some(Disconnect::now(error.text.clone()));
            reported.login_error = Some(error);
        } else if error.code == ErrorCode::BadMessage && is_oversized_response(reason) {
            reported.oversized_response = Some(error.text);
        } else if matches!(
            error.code,
            ErrorCode::BrokerTransportFailure | ErrorCode::Resolve | ErrorCode::OperationTimedOut
        ) {
            reported.disconnect = Some(Disconnect::now(error.text));
        } else if error.code == ErrorCode::AllBrokersDown {
            // This error only sums up the failures before it, so their reason is kept.
            let reason = reported.disconnect.take().map_or(error.text, |earlier| earlier.reason);
            reported.disconnect = Some(Disconnect::now(reason));
        }
    }
}

impl ConsumerContext for ClientCallbacks {}

impl ProducerContext for ClientCallbacks {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, _opaque: ()) {
        let Err((error, _)) = result else { return };
        let error = ClientError::from(error.clone());
        let mut undelivered = lock(&self.undelivered);
        // One refused message fails the rest of its transaction, and the reports of those may come first. So a fatal
        // error replaces any earlier one.
        if undelivered.is_none() || error.is_fatal() {
            *undelivered = Some(ClientError { text: format!("a message was refused: {}", error.text), ..error });
        }
    }
}
