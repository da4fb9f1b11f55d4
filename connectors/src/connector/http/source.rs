//! An API as one partition. A thread fetches a page ahead, so that a slow server holds up no checkpoint.
//!
//! The position is a count of rows, because a page's URL may hold a secret or expire. A run that resumes within a poll
//! fetches its pages again, and passes over that many rows.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use weir_exec::{Delivery, Error, Host, Limits, Opening, Partition, Result, Slice, Source, spawn};

use super::page::Page;
use super::pages::Pages;
use crate::descriptor::saved_position;
use crate::format::MessageDecoder;

/// The longest wait before the engine can look whether the run should stop.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Default, Deserialize)]
struct Position {
    /// Of the poll that is under way.
    rows: usize,
    /// Whether the latest poll is complete.
    complete: bool,
}

pub struct HttpSource {
    server: Arc<str>,
    host: Arc<dyn Host>,
    decoder: MessageDecoder,
    polls: bool,
    pages: Receiver<Result<Page>>,
    /// Nothing is sent: the thread notices when it has gone.
    _running: Sender<()>,
    /// With the place of its first row that is not delivered yet.
    current: Option<(Arc<Page>, usize)>,
    position: Position,
    to_skip: usize,
}

impl HttpSource {
    pub fn open(mut pages: Pages, decoder: MessageDecoder, every: Option<Duration>, opening: &Opening) -> Result<Self> {
        let position: Position = saved_position(opening)?.unwrap_or_default();
        let ((sender, receiver), (running, stopped)) = (bounded(0), bounded(0));
        let server = Arc::clone(&pages.server);
        if every.is_some() || !position.complete {
            // Fetched here, so that a wrong URL fails before any sink is opened.
            let (began, first) = (Instant::now(), pages.fetch()?);
            spawn("weir-http", move || fetch_all(pages, (began, first), every, &sender, &stopped))?;
        }
        Ok(HttpSource {
            server,
            host: Arc::clone(opening.host),
            decoder,
            polls: every.is_some(),
            pages: receiver,
            _running: running,
            current: None,
            to_skip: position.rows,
            position,
        })
    }

    fn has_ended(&self) -> bool {
        self.position.complete && !self.polls
    }

    fn receive(&mut self, wait: Duration) -> Result<()> {
        match self.pages.recv_timeout(wait) {
            Ok(Ok(page)) => {
                let skipped = self.to_skip.min(page.rows.len());
                self.to_skip -= skipped;
                self.current = Some((Arc::new(page), skipped));
            }
            Err(RecvTimeoutError::Timeout) => {}
            // The thread gives up waiting for the server then, which loses nothing.
            _ if self.host.should_stop() => thread::sleep(wait),
            Ok(Err(error)) => return Err(error),
            Err(RecvTimeoutError::Disconnected) => return Err(Error::Internal("an API's reader has gone".into())),
        }
        Ok(())
    }

    /// The next rows of the current page, if there is one.
    fn take(&mut self, most: usize) -> Option<Slice> {
        let (page, start) = self.current.take()?;
        let end = page.rows.len().min(start.saturating_add(most.max(1)));
        self.position = Position { rows: self.position.rows + end - start, complete: false };
        if end < page.rows.len() {
            self.current = Some((Arc::clone(&page), end));
        } else if page.is_last {
            (self.position, self.to_skip) = (Position { rows: 0, complete: true }, 0);
        }
        if start == end {
            return None;
        }
        let decoded = self.decoder.decode(page.rows[start..end].iter().map(String::as_bytes));
        Some(Slice {
            columns: decoded.columns,
            partition: 0,
            locators: decoded.locators.into_iter().map(|locator| locator + start as u32).collect(),
            malformed: decoded.malformed.into_iter().map(|(locator, why)| (locator + start as u32, why)).collect(),
            provenance: page,
        })
    }
}

fn fetch_all(
    mut pages: Pages,
    (mut began, first): (Instant, Page),
    every: Option<Duration>,
    sender: &Sender<Result<Page>>,
    stopped: &Receiver<()>,
) {
    let mut page = Ok(first);
    loop {
        let is_last = page.as_ref().ok().map(|page: &Page| page.is_last);
        match (sender.send(page), is_last, every) {
            (Ok(()), Some(false), _) => {}
            (Ok(()), Some(true), Some(every)) => {
                if stopped.recv_timeout(every.saturating_sub(began.elapsed())) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                began = Instant::now();
            }
            _ => return,
        }
        page = pages.fetch();
    }
}

impl Source for HttpSource {
    fn poll(&mut self, limits: Limits) -> Result<Delivery> {
        let started = Instant::now();
        if self.current.is_none() && !self.has_ended() {
            self.receive(limits.latency.min(LONGEST_WAIT))?;
        }
        let waited = started.elapsed();
        let slices = Vec::from_iter(self.take(limits.rows));
        let (ended, caught_up) = (self.has_ended(), self.position.complete);
        let partitions = Vec::from_iter((!ended).then(|| Partition { id: 0, name: self.server.clone(), caught_up }));
        Ok(Delivery { slices, partitions, waited, ended, done: None })
    }

    fn position(&self) -> Json {
        json!({ "rows": self.position.rows, "complete": self.position.complete })
    }
}
