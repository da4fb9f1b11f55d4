//! Questions about a table's rows. Any thread may ask; the engine answers between two batches.

use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use weir_planner::Column;

use super::{Monitor, Phase};
use crate::data::chunk::Chunk;
use crate::data::column::Cells;
use crate::parallel::lock;

pub struct TableQuery {
    /// One of the plan's, which gives a table.
    pub node: usize,
    /// Columns, each with the text that it must read as.
    pub conditions: Vec<(usize, String)>,
    pub offset: usize,
    pub limit: usize,
}

#[non_exhaustive]
pub struct TablePage {
    /// JSON objects, in key order.
    pub rows: Vec<String>,
    /// How many rows meet the conditions.
    pub total: usize,
}

pub(crate) struct Question {
    pub query: TableQuery,
    pub deadline: Instant,
    answer: Sender<Result<TablePage, String>>,
    /// The rows with the smallest keys so far, up to the end of the page.
    first: BinaryHeap<(Vec<u8>, String)>,
    total: usize,
}

impl Monitor {
    /// Waits for the engine's answer. An error says in plain words why there is none.
    pub fn table(&self, query: TableQuery, patience: Duration) -> Result<TablePage, String> {
        if self.update(|readings| readings.phase) != Phase::Running {
            return Err("the flow is starting or ending".into());
        }
        let ((answer, answered), now) = (bounded(1), Instant::now());
        let mut questions = lock(&self.questions);
        questions.retain(|question| question.deadline > now);
        questions.push(Question { query, deadline: now + patience, answer, first: BinaryHeap::new(), total: 0 });
        drop(questions);
        answered.recv_timeout(patience).unwrap_or_else(|_| Err("the flow is too busy to read this table now".into()))
    }
}

impl Question {
    pub fn consider(&mut self, chunk: &Chunk, columns: &[Column]) {
        let TableQuery { conditions, offset, limit, .. } = &self.query;
        let conditions: Vec<(Cells, &str)> =
            conditions.iter().map(|(column, text)| (Cells::new(&chunk.columns[*column]), text.as_str())).collect();
        let (keys, room, mut text) = (chunk.row_keys(), offset.saturating_add(*limit), Vec::new());
        for row in 0..chunk.rows {
            let holds = |(cells, wanted): &(Cells, &str)| {
                text.clear();
                cells.write_text(row, &mut text);
                if cells.is_null(row) { *wanted == "null" } else { text == wanted.as_bytes() }
            };
            if !conditions.iter().all(holds) {
                continue;
            }
            self.total += 1;
            let key = keys.map_or(&[][..], |keys| keys.value(row));
            if self.first.len() < room || self.first.peek().is_some_and(|(last, _)| key < last.as_slice()) {
                self.first.push((key.to_vec(), chunk.row_as_json(row, columns)));
                if self.first.len() > room {
                    self.first.pop();
                }
            }
        }
    }

    /// Never waits: there is room for the answer, whether or not anyone still wants it.
    pub fn answer(self, failure: Option<String>) {
        let rows = self.first.into_sorted_vec().into_iter().skip(self.query.offset).map(|(_, row)| row).collect();
        _ = self.answer.try_send(failure.map_or(Ok(TablePage { rows, total: self.total }), Err));
    }
}
