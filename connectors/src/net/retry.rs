//! Retries a connector's requests to its server, and words its errors and warnings.
//!
//! A server that has never answered is probably named wrongly, so the first request gives up after a few seconds. After
//! that, transient failures are retried with exponential backoff for as long as the run lasts. Every message names the
//! server, and has its password hidden.

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use weir_exec::{Error, Host, Result, catch_panic, lock};

use super::Address;

/// How long a server has to answer for the first time.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
/// How soon a pause notices a request to stop.
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How long retries last before the first warning.
const WARN_AFTER: Duration = Duration::from_secs(1);
/// The shortest time between two warnings of retries.
const WARN_EVERY: Duration = Duration::from_secs(30);
/// How long a run that was asked to stop still waits for a server.
const STOP_GRACE: Duration = Duration::from_secs(5);

/// The outcome of one try at a request.
pub(crate) type Attempt<T> = std::result::Result<T, Failure>;

/// Why one try has failed, and whether another may succeed.
pub(crate) enum Failure {
    /// The failure is transient. It is worth a retry, though not before any `wait` that the server asked for.
    Transient { why: String, wait: Option<Duration> },
    /// The failure is permanent: the server would say the same again.
    Permanent { why: String, hint: String },
    /// The server is not the cause, and the run ends with this error.
    Other(Error),
}

impl Failure {
    pub(crate) fn transient(why: impl Display) -> Failure {
        Failure::Transient { why: why.to_string(), wait: None }
    }

    /// The failure of a server that has answered that it cannot serve just now. Since it has answered,
    /// [`Retrier::connect`] does not give up on it.
    pub(crate) fn busy(why: impl Display) -> Failure {
        Failure::Transient { why: why.to_string(), wait: Some(Duration::ZERO) }
    }

    pub(crate) fn permanent(why: impl Display, hint: impl Display) -> Failure {
        Failure::Permanent { why: why.to_string(), hint: hint.to_string() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error)
    }
}

/// Retries one connector's requests, and names its server in messages. It holds no connection itself.
#[derive(Clone)]
pub(crate) struct Retrier {
    subject: String,
    address: Address,
    host: Arc<dyn Host>,
    /// When this or any clone of it last warned of a retry.
    warned: Arc<Mutex<Option<Instant>>>,
}

impl Retrier {
    /// Every message starts with `subject`, such as "mysql table `sales`", and the address.
    pub(crate) fn new(subject: impl Display, address: &Address, host: &Arc<dyn Host>) -> Retrier {
        Retrier {
            subject: subject.to_string(),
            address: address.clone(),
            host: Arc::clone(host),
            warned: Arc::default(),
        }
    }

    /// Like [`Retrier::retry`], for the first request. It gives up after a few seconds if the server has not answered.
    pub(crate) fn connect<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        let started = Instant::now();
        let mut has_answered = false;
        self.retry(|| {
            let outcome = attempt();
            // A server that asks for a wait has answered, even if it hangs up on a later attempt.
            has_answered |= matches!(outcome, Err(Failure::Transient { wait: Some(_), .. }));
            match outcome {
                Err(Failure::Transient { why, .. }) if !has_answered && started.elapsed() >= FIRST_CONTACT_TIMEOUT => {
                    let hint = "check the URL, and that the server is running";
                    Err(Failure::permanent(format!("cannot reach the server: {why}"), hint))
                }
                outcome => outcome,
            }
        })
    }

    /// Repeats `attempt` until it succeeds or fails permanently, or the run is asked to stop.
    pub(crate) fn retry<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
        let mut backoff = self.backoff();
        loop {
            let pause = match catching_panics(&mut attempt) {
                Ok(value) => return Ok(value),
                Err(failure) => backoff.after(failure)?,
            };
            while let Some(step) = pause.next_sleep()? {
                sleep(step);
            }
        }
    }

    /// Starts the retries of one request, for a caller that cannot block in [`Retrier::retry`].
    pub(crate) fn backoff(&self) -> Backoff<'_> {
        Backoff { retrier: self, started: Instant::now(), next: FIRST_BACKOFF }
    }

    /// Warns at most once in [`WARN_EVERY`], however often it is called.
    pub(crate) fn warn_of_retry(&self, why: &str) {
        let mut warned = lock(&self.warned);
        if warned.is_none_or(|warned| warned.elapsed() >= WARN_EVERY) {
            *warned = Some(Instant::now());
            self.warn(&format!("{why}; retrying"));
        }
    }

    pub(crate) fn warn(&self, message: &str) {
        self.host.warn(&self.with_context(message));
    }

    /// Turns a failure into an error that ends the run.
    pub(crate) fn error(&self, failure: Failure) -> Error {
        match failure {
            Failure::Transient { why, .. } => self.failed(&why, "check that the server is running"),
            Failure::Permanent { why, hint } => self.failed(&why, &hint),
            Failure::Other(error) => error,
        }
    }

    /// Makes an error that ends the run, and names the server.
    pub(crate) fn failed(&self, message: &str, hint: &str) -> Error {
        Error::outside(self.with_context(message), hint)
    }

    /// Puts the subject and the address before `message`, and hides its secrets.
    fn with_context(&self, message: &str) -> String {
        format!("{} at {}: {}", self.subject, self.address, self.address.redact(message))
    }
}

/// Decides the pauses between the attempts at one request.
pub(crate) struct Backoff<'a> {
    retrier: &'a Retrier,
    /// When the first attempt was made.
    started: Instant,
    next: Duration,
}

impl<'a> Backoff<'a> {
    /// Returns the pause to make after `failure`, and warns if it is time to. Fails unless the failure is transient.
    pub(crate) fn after(&mut self, failure: Failure) -> Result<Pause<'a>> {
        let Backoff { retrier, started, next } = *self;
        let Failure::Transient { why, wait } = failure else { return Err(retrier.error(failure)) };
        retrier.host.retrying();

        let length = next.max(wait.unwrap_or_default());
        if length > MAX_BACKOFF {
            retrier.warn_of_retry(&format!("{why}; it asks for a wait of {:.0}s", length.as_secs_f64()));
        } else if started.elapsed() + length >= WARN_AFTER {
            retrier.warn_of_retry(&why);
        }
        self.next = (next * 2).min(MAX_BACKOFF);
        Ok(Pause { retrier, first_attempt: started, failed_at: Instant::now(), length, why })
    }
}

/// The wait before a retry. It is slept in short steps, so that it notices a request to stop.
pub(crate) struct Pause<'a> {
    retrier: &'a Retrier,
    first_attempt: Instant,
    failed_at: Instant,
    length: Duration,
    why: String,
}

impl Pause<'_> {
    /// How long to sleep before asking again, or `None` once the pause is over. Fails if the run should stop instead.
    pub(crate) fn next_sleep(&self) -> Result<Option<Duration>> {
        let Some(left) = self.length.checked_sub(self.failed_at.elapsed()) else { return Ok(None) };
        if self.first_attempt.elapsed() >= STOP_GRACE && self.retrier.host.should_stop() {
            let hint = "with --state nothing is lost: run the same command once the server is back";
            return Err(self.retrier.failed(&format!("stopped while waiting for the server: {}", self.why), hint));
        }
        Ok(Some(left.min(STOP_CHECK_INTERVAL)))
    }
}

/// Runs `attempt`, and turns a panic into a permanent failure. A client library may panic on a response that breaks its
/// protocol, and its state is unknown afterwards.
fn catching_panics<T>(attempt: impl FnOnce() -> Attempt<T>) -> Attempt<T> {
    catch_panic(attempt).unwrap_or_else(|panic| {
        let hint = "check what server this is, and any proxy before it";
        Err(Failure::permanent(format!("the server's answer cannot be read: {panic}"), hint))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_panic_is_a_permanent_failure() {
        let outcome = catching_panics::<()>(|| panic!("a length is negative"));
        assert!(matches!(outcome, Err(Failure::Permanent { why, .. }) if why.ends_with("a length is negative")));
    }
}
