//! The thread that runs a source's queries, and hands on their rows in pages.

use std::thread::sleep;
use std::time::Duration;

use crossbeam_channel::Sender;
use weir_exec::{Error, Result};

use super::floats;
use super::page::Page;
use super::progress::{Progress, Step};
use super::query::Query;
use crate::connector::sql::connection::{Cell, Connection};
use crate::connector::sql::endpoint::Line;
use crate::net::{Attempt, Link};

/// With this many rows at the last cursor value, reading them again at each poll is a burden.
const MANY_EQUAL: usize = 100_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Behind,
    CaughtUp,
    Ended,
}

pub struct Message {
    pub page: Page,
    pub step: Step,
    pub standing: Standing,
}

pub struct Reader {
    pub query: Query,
    pub progress: Progress,
    pub page: Page,
    pub page_rows: usize,
    pub page_bytes: usize,
    pub sender: Sender<Result<Message>>,
}

impl Reader {
    /// Ends with the table, with an error, or when no one listens any more.
    pub fn run(mut self, link: &Link, line: Line, every: Option<Duration>) {
        if let Err(error) = self.poll(link, line, every) {
            _ = self.sender.send(Err(error));
        }
    }

    fn poll(&mut self, link: &Link, mut line: Line, every: Option<Duration>) -> Result<()> {
        let mut has_warned = false;
        while !self.progress.position.is_done {
            link.persist(|| {
                let outcome = line.with(|connection| self.scan(connection));
                if outcome.is_err() {
                    self.send(Standing::Behind)?;
                }
                outcome
            })?;
            let Some(every) = every else { break };
            self.send(Standing::CaughtUp)?;
            let equal = self.progress.position.seen.len();
            if equal >= MANY_EQUAL && !has_warned {
                link.warn(&format!("{equal} rows share the last cursor value, and each poll reads them again"));
                has_warned = true;
            }
            sleep(every);
        }
        self.send(Standing::Ended)
    }

    /// One statement, so that the rows come from one snapshot.
    fn scan(&mut self, connection: &mut dyn Connection) -> Attempt<()> {
        self.progress.begin();
        let sql = self.query.after(&self.progress.position.last);
        connection.run(&sql, &mut |row| self.take(row))?;
        self.progress.end()
    }

    fn take(&mut self, row: &[Cell]) -> Attempt<()> {
        if self.query.floats.is_empty() {
            return self.take_exact(row, row);
        }
        let (rounded, doubles) = row.split_at(row.len() - self.query.floats.len());
        let respell = |(place, double): (&usize, &Cell)| Some((*place, floats::respelt(rounded[*place], *double)?));
        let respelt: Vec<(usize, String)> = self.query.floats.iter().zip(doubles).filter_map(respell).collect();
        let mut exact = rounded.to_vec();
        for (place, text) in &respelt {
            exact[*place] = Some(text.as_bytes());
        }
        self.take_exact(&exact, rounded)
    }

    /// `rounded` is the same row with its floats as the server spells them.
    fn take_exact(&mut self, row: &[Cell], rounded: &[Cell]) -> Attempt<()> {
        if self.progress.is_new(self.query.marks(row), row, rounded)? {
            self.page.push(&self.query, row, self.progress.position.rows);
            if self.page.rows() >= self.page_rows || self.page.bytes() >= self.page_bytes {
                self.send(Standing::Behind)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, standing: Standing) -> Result<()> {
        let message = Message { page: std::mem::take(&mut self.page), step: self.progress.step(), standing };
        self.sender.send(Ok(message)).map_err(|_| Error::OutputClosed)
    }
}
