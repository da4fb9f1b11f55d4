//! Adds to each row the columns of its matches in a lookup.

mod lookup;

use serde_json::Value as Json;

use super::fan_out::FanOut;
use super::{Checkpointed, Environment, Inspected, Operator, Out, Progress, Setup};
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};
use crate::{Error, Result};
pub use lookup::Lookup;

pub struct Join<'a> {
    plan: &'a weir_planner::Join,
    env: &'a Environment<'a>,
    name: String,
    lookup: Lookup,
    fan_out: FanOut<'a>,
    loaded_at: i64,
}

impl<'a> Join<'a> {
    pub fn new(mut setup: Setup<'a>, plan: &'a weir_planner::Join) -> Result<Self> {
        let mut lookup = setup.start.lookup.take().ok_or_else(|| Error::Internal("a lookup was not loaded".into()))?;
        lookup.report_rejects(setup.operator_state()?, &setup.env.rejects);
        let (env, fan_out) = (setup.env, FanOut::new(&setup, Port::FIRST));
        Ok(Join { plan, env, name: setup.node.name(), lookup, fan_out, loaded_at: env.host.now() })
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
}

impl Operator for Join<'_> {
    fn push(&mut self, _: Port, batch: Batch, now: i64, out: Out) -> Result<()> {
        self.refresh(now);
        self.fan_out.push(&self.lookup, batch, out)
    }

    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, _: Out) -> Result<Progress> {
        let progress = inputs[Port::FIRST];
        self.refresh(now);
        Ok(progress.clone())
    }

    fn conclude(&mut self, _: Out) -> Result<()> {
        self.fan_out.conclude()
    }
}

impl Checkpointed for Join<'_> {
    fn operator_state(&self) -> Json {
        self.lookup.fingerprint.into()
    }
}

impl Inspected for Join<'_> {
    fn peek(&self, batch: Batch, out: Out) -> Result<()> {
        self.fan_out.peek(&self.lookup, batch, out)
    }
}
