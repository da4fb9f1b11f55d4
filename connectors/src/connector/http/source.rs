//! Reads an API as one partition. A thread fetches one page ahead, so that a slow server holds up no checkpoint.
//!
//! The stored position is a count of rows, because a page's URL may hold a secret or expire. A run that resumes within
//! a poll fetches that poll's pages again, and skips that many rows.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_exec::{Delivery, Error, Host, Limits, Opening, Partition, Result, Slice, Source, spawn};

use super::page::Page;
use super::page_fetcher::PageFetcher;
use crate::descriptor::saved_position;
use crate::format::MessageDecoder;

/// The longest wait for a page, after which the engine can check whether the run should stop.
const MAX_WAIT: Duration = Duration::from_millis(100);

/// Where the source would go on after a restart. The field names are part of the stored format.
#[derive(Default, Deserialize)]
struct HttpPosition {
    /// How many rows of the poll that is under way have been delivered.
    rows: usize,
    /// Whether the latest poll is complete.
    complete: bool,
}

/// A page that has been received, and not yet delivered in full.
struct CurrentPage {
    page: Arc<Page>,
    /// The index of its first row that has not been delivered.
    next_row: usize,
}

/// The running `http` source.
pub(crate) struct HttpSource {
    server: Arc<str>,
    host: Arc<dyn Host>,
    decoder: MessageDecoder,
    /// Whether the source has `every:`, and so never ends.
    repeats: bool,
    pages: Receiver<Result<Page>>,
    /// Nothing is sent on this channel. The fetching thread stops when it is dropped.
    _running: Sender<()>,
    current: Option<CurrentPage>,
    position: HttpPosition,
    /// How many of the rows still to come were delivered by an earlier run.
    to_skip: usize,
}

impl HttpSource {
    pub(crate) fn open(
        mut pages: PageFetcher,
        decoder: MessageDecoder,
        every: Option<Duration>,
        opening: &Opening,
    ) -> Result<Self> {
        let position: HttpPosition = saved_position(opening)?.unwrap_or_default();
        let (sender, receiver) = bounded(0);
        let (running, stopped) = bounded(0);
        let server = Arc::clone(&pages.server);
        if every.is_some() || !position.complete {
            // The first page is fetched here, so that a wrong URL fails before any sink is opened.
            let began = Instant::now();
            let first = pages.fetch()?;
            spawn("weir-http", move || fetch_all(pages, first, began, every, &sender, &stopped))?;
        }
        Ok(HttpSource {
            server,
            host: Arc::clone(opening.host),
            decoder,
            repeats: every.is_some(),
            pages: receiver,
            _running: running,
            current: None,
            to_skip: position.rows,
            position,
        })
    }

    fn has_ended(&self) -> bool {
        self.position.complete && !self.repeats
    }

    /// Waits up to `wait` for the next page, and makes it the current one.
    fn receive(&mut self, wait: Duration) -> Result<()> {
        match self.pages.recv_timeout(wait) {
            Ok(Ok(page)) => {
                let skipped = self.to_skip.min(page.rows.len());
                self.to_skip -= skipped;
                self.current = Some(CurrentPage { page: Arc::new(page), next_row: skipped });
            }
            Err(RecvTimeoutError::Timeout) => {}
            // When the run is asked to stop, the thread gives up waiting for the server. That loses nothing.
            _ if self.host.should_stop() => thread::sleep(wait),
            Ok(Err(error)) => return Err(error),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Internal("an API's reader has gone".into())),
        }
        Ok(())
    }

    /// Decodes up to `limit` more rows of the current page, if there is one.
    fn take(&mut self, limit: usize) -> Option<Slice> {
        let CurrentPage { page, next_row: start } = self.current.take()?;
        let end = page.rows.len().min(start.saturating_add(limit.max(1)));
        self.position = HttpPosition { rows: self.position.rows + end - start, complete: false };
        if end < page.rows.len() {
            self.current = Some(CurrentPage { page: Arc::clone(&page), next_row: end });
        } else if page.is_last {
            self.position = HttpPosition { rows: 0, complete: true };
            self.to_skip = 0;
        }
        if start == end {
            return None;
        }

        let decoded = self.decoder.decode(page.rows[start..end].iter().map(String::as_bytes));
        Some(Slice {
            columns: decoded.columns,
            partition: 0,
            locators: decoded.locators.into_iter().map(|locator| locator + start as u32).collect(),
            malformed: decoded.malformed.into_iter().map(|row| (row.locator + start as u32, row.reason)).collect(),
            provenance: page,
        })
    }
}

/// The fetching thread. It hands over one page after another, starting with `first`, whose poll `began` at that time.
/// It ends after an error, after the only poll, or when the source is dropped.
fn fetch_all(
    mut pages: PageFetcher,
    first: Page,
    mut began: Instant,
    every: Option<Duration>,
    sender: &Sender<Result<Page>>,
    stopped: &Receiver<()>,
) {
    let mut page = Ok(first);
    loop {
        let has_failed = page.is_err();
        let is_last = page.as_ref().is_ok_and(|page: &Page| page.is_last);
        if sender.send(page).is_err() || has_failed {
            return;
        }
        if is_last {
            let Some(every) = every else { return };
            if stopped.recv_timeout(every.saturating_sub(began.elapsed())) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            began = Instant::now();
        }
        page = pages.fetch();
    }
}

impl Source for HttpSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let started = Instant::now();
        if self.current.is_none() && !self.has_ended() {
            self.receive(limits.latency.min(MAX_WAIT))?;
        }
        let waited = started.elapsed();
        let slices = Vec::from_iter(self.take(limits.rows));

        let ended = self.has_ended();
        let mut partitions = Vec::new();
        if !ended {
            partitions.push(Partition { id: 0, name: self.server.clone(), caught_up: self.position.complete });
        }
        Ok(Delivery { slices, partitions, waited, ended, done: None })
    }

    fn position(&self) -> Json {
        json!({ "rows": self.position.rows, "complete": self.position.complete })
    }
}
