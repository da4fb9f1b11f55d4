//! Adds to each row the columns of its matches in a lookup.

mod lookup;

use arrow::array::UInt32Array;
use arrow::compute::take;
use serde_json::Value as Json;

use super::{Environment, Operator, Out, Progress, Setup};
use crate::chunk::{Batch, Chunk};
use crate::state::Keys;
use crate::{Error, Result};
pub use lookup::Lookup;

pub struct Join<'a> {
    plan: &'a weir_planner::Join,
    env: &'a Environment<'a>,
    name: String,
    on: Vec<usize>,
    lookup: Lookup,
    loaded_at: i64,
}

impl<'a> Join<'a> {
    pub fn new(mut setup: Setup<'a>, plan: &'a weir_planner::Join) -> Result<Self> {
        let mut lookup = setup.start.lookup.take().ok_or_else(|| Error::Internal("a lookup was not loaded".into()))?;
        lookup.report_rejects(setup.memo()?, &setup.env.rejects);
        let on = plan.on.iter().map(|pair| pair.0).collect();
        Ok(Join { plan, env: setup.env, name: setup.node.name(), on, lookup, loaded_at: setup.env.host.now() })
    }

    fn refresh(&mut self, now: i64) {
        if self.plan.refresh.is_some_and(|every| now - self.loaded_at >= every) {
            match Lookup::load(self.plan, &self.name, self.env) {
                Ok(mut lookup) => {
                    lookup.report_rejects(Some(self.lookup.fingerprint), &self.env.rejects);
                    self.lookup = lookup;
                }
                // The file may be in the middle of being replaced.
                Err(error) => {
                    self.env.host.warn(&format!("{} keeps its old lookup, since reloading failed: {error}", self.name))
                }
            }
            self.loaded_at = self.env.host.now();
        }
    }

    fn apply(&self, chunk: Chunk) -> Result<Chunk> {
        let keys = Keys::of(&chunk.cells(&self.on), chunk.rows);
        let (mut rows, mut matches) = (Vec::with_capacity(chunk.rows), UInt32Array::builder(chunk.rows));
        for row in 0..chunk.rows {
            let found = self.lookup.matches(&keys, row);
            matches.append_slice(found);
            if found.is_empty() && self.plan.left {
                matches.append_null();
            }
            rows.extend(std::iter::repeat_n(row as u32, found.len().max(self.plan.left.into())));
        }
        let matches = matches.finish();
        let added = self.lookup.added.iter().map(|column| Ok(take(column, &matches, None)?));
        chunk.expand(rows, added.collect::<Result<_>>()?)
    }
}

impl Operator for Join<'_> {
    fn push(&mut self, batch: Batch, now: i64, out: Out) -> Result<()> {
        self.refresh(now);
        out(batch.map(|chunk| self.apply(chunk))?)
    }

    fn advance(&mut self, progress: Progress, now: i64, _: Out) -> Result<Progress> {
        self.refresh(now);
        Ok(progress)
    }

    fn memo(&self) -> Json {
        self.lookup.fingerprint.into()
    }
}
