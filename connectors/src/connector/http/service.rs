//! An API as the service of a `lookup`: each key is one `GET`.
//!
//! A few threads drive all the requests of a stage, since a thread for each would cost more than the requests do. They
//! also run between batches, and so notice when the server closes a kept connection.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, AsArray, StringArray};
use reqwest::header::{ACCEPT, HeaderValue};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;
use url::Url;
use weir_exec::{Error, Opening, Result, Service, lock, spawn};
use weir_planner::{ColumnResults, OptionSpec, ServiceLookup};
use weir_values::excerpt;

use super::page::rows_of;
use super::paging::document_of;
use super::url_template::UrlTemplate;
use crate::descriptor::{Checked, ServiceConnector};
use crate::net::http::{AsyncHttpClient, FirstContact, HttpEndpoint, Reply};
use crate::net::{Attempt, Failure, Retrier};
use crate::service::{Answer, Answers, MAX_ANSWER_BYTES};

const DEFAULT_CONCURRENCY: usize = 64;
/// One thread makes about 20,000 requests a second, which is enough for this many calls of 10ms each.
const CALLS_PER_THREAD: usize = 128;
/// The client takes no URL of this length or more.
const URL_LIMIT: usize = u16::MAX as usize;

/// The checked options of a `lookup` by `http`.
pub(super) struct HttpServiceOptions {
    endpoint: HttpEndpoint,
    template: UrlTemplate,
}

impl ServiceConnector for HttpServiceOptions {
    const OPTIONS: &[OptionSpec] = &[OptionSpec::secret("headers"), OptionSpec::harmless("ca")];
    const EXAMPLE: &str = r#"http(concat("https://api.example.com/geo/", ip))"#;

    fn parse(lookup: &ServiceLookup, timeout: Option<Duration>) -> Checked<Self> {
        let url = &lookup.options.positional[0];
        let template =
            UrlTemplate::new(&lookup.url_pieces).map_err(|error| url.span.error(error.message, error.hint))?;
        let mut endpoint = HttpEndpoint::new(url, &lookup.options, "https://api.example.com/geo/")?;
        endpoint.timeout = timeout.unwrap_or(endpoint.timeout);
        endpoint.max_reply_bytes = MAX_ANSWER_BYTES;
        endpoint.follows_redirects = true;
        endpoint.headers.entry(ACCEPT).or_insert(HeaderValue::from_static("application/json"));
        Ok(HttpServiceOptions { endpoint, template })
    }

    /// Makes no request to test the server, since there is no URL without a key.
    fn open(self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        let retrier = self.endpoint.retrier("http lookup", opening.host);
        let concurrency = lookup.concurrency.unwrap_or(DEFAULT_CONCURRENCY);
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut threads = Vec::new();
        for _ in 0..concurrency.div_ceil(CALLS_PER_THREAD).min(cores) {
            let mut client = AsyncHttpClient::new_async(self.endpoint.clone()).map_err(|why| retrier.error(why))?;
            client.hide(self.template.secrets());
            threads.push(RequestThread::start(client)?);
        }

        let caller = Caller {
            template: self.template,
            retrier,
            answers: Answers::new(&lookup.fields),
            first_contact: FirstContact::default(),
            paused_until: Mutex::new(Instant::now()),
        };
        Ok(Box::new(HttpService { caller: Arc::new(caller), concurrency, threads }))
    }
}

/// A thread that makes requests. It has a client of its own, so that no connection is shared between threads.
struct RequestThread {
    client: Arc<AsyncHttpClient>,
    runtime: Handle,
    /// Nothing is sent on this channel. The thread stops when it is dropped.
    _running: oneshot::Sender<()>,
}

impl RequestThread {
    fn start(client: AsyncHttpClient) -> Result<RequestThread> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|source| Error::Io { action: "start a client".into(), source })?;
        let handle = runtime.handle().clone();
        let (running, stopped) = oneshot::channel();
        spawn("weir-lookup", move || _ = runtime.block_on(stopped))?;
        Ok(RequestThread { client: Arc::new(client), runtime: handle, _running: running })
    }
}

/// The engine's side of the service, which hands each batch to the threads that make the requests.
struct HttpService {
    caller: Arc<Caller>,
    concurrency: usize,
    /// There is at least one.
    threads: Vec<RequestThread>,
}

impl Service for HttpService {
    fn ask(&mut self, keys: &[ArrayRef], rows: usize) -> Result<ColumnResults> {
        let columns: Option<Vec<StringArray>> = keys.iter().map(|column| column.as_string_opt().cloned()).collect();
        let columns = columns.ok_or_else(|| Error::Internal("a value in a URL is not a string".into()))?;
        let batch = Arc::new(KeyBatch { columns, rows, next_row: AtomicUsize::new(0) });

        self.caller.answers.begin(rows);
        let mut tasks = JoinSet::new();
        for thread in self.threads.iter().cycle().take(self.concurrency.min(rows)) {
            let task = Arc::clone(&self.caller).ask_in_turn(Arc::clone(&thread.client), Arc::clone(&batch));
            tasks.spawn_on(task, &thread.runtime);
        }
        let (sender, receiver) = crossbeam_channel::bounded(1);
        self.threads[0].runtime.spawn(async move { _ = sender.send(join_all(tasks).await) });
        receiver.recv().map_err(|_| Error::Internal("a lookup's thread has gone".into()))??;
        let mut results = self.caller.answers.finish()?;
        // An answer that does not fit is quoted, and the server may have echoed the request in it.
        for (_, cause) in &mut results.failures {
            *cause = self.threads[0].client.without_secrets(cause);
        }
        Ok(results)
    }
}

/// The keys of one batch, which the tasks take in turn.
struct KeyBatch {
    columns: Vec<StringArray>,
    rows: usize,
    next_row: AtomicUsize,
}

impl KeyBatch {
    fn take_row(&self) -> Option<usize> {
        Some(self.next_row.fetch_add(1, Ordering::Relaxed)).filter(|row| *row < self.rows)
    }

    fn values(&self, row: usize) -> impl Iterator<Item = &str> {
        self.columns.iter().map(move |column| column.value(row))
    }
}

/// Waits for all the tasks. The first error cancels the others.
async fn join_all(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(|panic| Error::Internal(format!("a lookup's request has failed: {panic}")))??;
    }
    Ok(())
}

/// What the requests of one stage share.
struct Caller {
    template: UrlTemplate,
    retrier: Retrier,
    answers: Answers,
    first_contact: FirstContact,
    /// A server that asks for a wait means it for every key, so no request starts before this time.
    paused_until: Mutex<Instant>,
}

/// What one request has brought.
enum Outcome {
    Answered(Answer),
    /// The server failed, and does not say whether the key or its own health is the cause.
    Faulted(String),
}

impl Caller {
    /// The work of one task, which asks for one key after another until the batch has none left.
    async fn ask_in_turn(self: Arc<Self>, client: Arc<AsyncHttpClient>, batch: Arc<KeyBatch>) -> Result<()> {
        while let Some(row) = batch.take_row() {
            let answer = self.ask(&client, &batch, row).await?;
            self.answers.set(row, answer)?;
        }
        Ok(())
    }

    /// Asks for the key in this `row`, with retries.
    async fn ask(&self, client: &AsyncHttpClient, batch: &KeyBatch, row: usize) -> Result<Answer> {
        let Some(url) = self.template.fill(batch.values(row)) else { return Ok(Answer::Missing) };
        if url.len() >= URL_LIMIT {
            return Ok(Answer::Failed("the URL is too long: it must be shorter than 64KiB".into()));
        }
        let url = Url::parse(&url).map_err(|error| Error::Internal(format!("a lookup's URL is not valid: {error}")))?;

        let mut backoff = self.retrier.backoff();
        let mut faulty_since: Option<Instant> = None;
        loop {
            let outcome = self.request(client, url.clone()).await;
            let since = faulty_since.take().unwrap_or_else(Instant::now);
            let failure = match outcome {
                Ok(Outcome::Answered(answer)) => return Ok(answer),
                Ok(Outcome::Faulted(why)) if since.elapsed() < client.endpoint.timeout => {
                    faulty_since = Some(since);
                    Failure::transient(why)
                }
                Ok(Outcome::Faulted(why)) => {
                    let key: Vec<String> = batch.values(row).map(excerpt).collect();
                    Failure::permanent(
                        format!("the call for {} keeps failing: {why}", key.join(", ")),
                        "mend the cause that the server's log gives; `timeout:` sets how long this is tried",
                    )
                }
                Err(failure) => failure,
            };
            let pause = backoff.after(failure)?;
            while let Some(step) = pause.next_sleep()? {
                sleep(step).await;
            }
        }
    }

    /// Makes one attempt, and judges the reply's status as the sink does.
    async fn request(&self, client: &AsyncHttpClient, url: Url) -> Attempt<Outcome> {
        while let Some(left) = self.pause_left() {
            sleep(left).await;
        }
        self.first_contact.begin();
        let reply = self.first_contact.judge(client.get(url).await)?;

        let failure = match reply.status.as_u16() {
            204 | 404 | 410 => return Ok(Outcome::Answered(Answer::Missing)),
            200..=299 => return Ok(Outcome::Answered(read_answer(client, &reply))),
            409 | 413 | 500 if reply.asked_wait().is_some() => client.failure(&reply),
            // 414 is to a URL what 413 is to a body.
            400 | 413 | 414 | 422 => return Ok(Outcome::Answered(Answer::Failed(client.describe(&reply)))),
            409 | 500 => return Ok(Outcome::Faulted(client.describe(&reply))),
            _ => client.failure(&reply),
        };
        if let Failure::Transient { wait: Some(wait), .. } = &failure
            && let Some(until) = Instant::now().checked_add(*wait)
        {
            let mut paused_until = lock(&self.paused_until);
            *paused_until = until.max(*paused_until);
        }
        Err(failure)
    }

    fn pause_left(&self) -> Option<Duration> {
        lock(&self.paused_until).checked_duration_since(Instant::now())
    }
}

/// Finds the one row in a successful reply. As for the source, that is an object, or an array of them.
fn read_answer(client: &AsyncHttpClient, reply: &Reply) -> Answer {
    if reply.body.len() > MAX_ANSWER_BYTES {
        return Answer::too_large();
    }
    let document = document_of(reply, |words| client.quote(words));
    match document.and_then(|document| document.map_or(Ok(Vec::new()), |document| rows_of(&document))) {
        Ok(rows) if rows.len() > 1 => Answer::several_rows(),
        Ok(mut rows) => rows.pop().map_or(Answer::Missing, |row| Answer::Json(row.into_bytes())),
        Err(Failure::Permanent { why, .. } | Failure::Transient { why, .. }) => Answer::Failed(why),
        Err(Failure::Other(error)) => Answer::Failed(error.to_string()),
    }
}
