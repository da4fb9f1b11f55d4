//! The contract between the engine and an operator.
//!
//! [`Operator`] is the flow of data. [`Checkpointed`] and [`Inspected`] hold what happens beside it, and every one of
//! their methods has a default for an operator that has nothing to save or to show.

use serde_json::Value as Json;

use super::Progress;
use crate::data::chunk::Batch;
use crate::data::keys::Keys;
use crate::nodes::{PerPort, Port};
use crate::{EarlyFilter, Error, NodeReadings, Result, StageStats, Stats};

/// The collector of an operator's output. It pushes a batch through the later operators before it returns.
pub(crate) type OutputCollector<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

/// Says that an operator wants no more rows.
#[derive(Clone, Copy)]
pub(crate) struct Satisfied {
    /// The [ordinal](crate::data::chunk::Tag::Ordinal) of the last row that it took, if that had one.
    pub last_ordinal: Option<u32>,
}

/// The running code of a node.
///
/// # Order
///
/// The engine calls operators on one thread, in rounds. A round begins when a source delivers a batch, or when some
/// time has passed without one. `now` is the wall clock, which is read once for each round.
///
/// 1. The batch is pushed through the plan, depth first. An operator may get any number of calls of
///    [`push`](Operator::push), none of them empty. The batches of one port come in the order in which their producer
///    gave them. Ports may take turns in any way.
/// 2. Every operator gets one call of [`advance`](Operator::advance), in the order of the plan. By then its producers
///    have advanced, and all that they gave out in this round has been pushed. So rows always come before the progress
///    that covers them.
///
/// A checkpoint is taken only between two rounds. Rows may also be pushed between rounds, when a stored table is
/// dumped or held rows are released.
///
/// # Eviction of state
///
/// The store may spill any shard that is not in use, which renumbers the shard's slots. So a slot is valid only during
/// the call of the keyed driver that gave it.
///
/// # End of input
///
/// `Progress::ended` says that a port will bring no more rows of a log, and no more changes, in this run. It stays set
/// in every later round. A later run over the same state may find more input.
///
/// When every source has ended there is one last round, in which [`conclude`](Operator::conclude) directly follows each
/// operator's `advance`. A table's final rows are pushed in that round. A run that is stopped early has no such round.
/// Either way the last checkpoint comes next, and then [`close`](Operator::close). After an error, nothing is called.
pub(crate) trait Operator: Checkpointed + Inspected {
    /// Takes a batch that has come in at `port`.
    fn push(&mut self, port: Port, batch: Batch, now: i64, out: OutputCollector) -> Result<()>;

    /// Takes the progress of each port, gives out the rows that are now due, and returns the progress of the output.
    fn advance(&mut self, inputs: PerPort<&Progress>, now: i64, out: OutputCollector) -> Result<Progress>;

    /// Whether the operator will ignore all further input, as a `limit` that is reached does.
    fn satisfied(&self) -> Option<Satisfied> {
        None
    }

    /// Gives out what could not be known before the end of all input.
    fn conclude(&mut self, _out: OutputCollector) -> Result<()> {
        Ok(())
    }

    /// Ends the run. `complete` says that all input has ended.
    fn close(&mut self, _complete: bool) -> Result<()> {
        Ok(())
    }
}

/// How an operator takes part in checkpoints, and in resuming a flow that has changed.
///
/// State tables need nothing here: the store saves them, and fills them after the operator has been built. When a run
/// resumes, the nodes that are new to the flow then catch up, through `release`, `dump` and `backfill_finished` in
/// that order.
pub(crate) trait Checkpointed {
    /// Writes out whatever is in neither a state table nor the operator state, and would be lost in a crash.
    fn before_checkpoint(&mut self) -> Result<()> {
        Ok(())
    }

    /// What a checkpoint must hold beside the state tables. The next run finds it in `OperatorSetup::operator_state`.
    fn operator_state(&self) -> Json {
        Json::Null
    }

    /// Gives out the changes that the operator is holding back.
    fn release(&mut self, _out: OutputCollector) -> Result<()> {
        Ok(())
    }

    /// Gives out all the rows of the table that the operator keeps.
    fn dump(&mut self, _out: OutputCollector) -> Result<()> {
        Ok(())
    }

    /// Tells the operator that the nodes which are new to the flow have been given the stored tables.
    fn backfill_finished(&mut self) {}

    /// Closes all that the same node had closed when it gave the `earlier` operator state. This is called at the end of
    /// a replay, whose last round then gives out what is due.
    fn catch_up_with(&mut self, _earlier: &Json) {}
}

/// How metrics, table queries and a flow's tests reach an operator, between two rounds.
pub(crate) trait Inspected {
    /// Adds the operator's share to the totals of the run. This is called after every batch, so it must be cheap.
    fn add_totals(&self, _totals: &mut Stats) {}

    /// Fills in the readings that only the operator knows.
    fn measure(&self, _readings: &mut NodeReadings) {}

    /// The copy of a later filter by which the operator drops rows early, if it does. Metrics count them all the same.
    fn early_filter(&self) -> Option<&EarlyFilter> {
        None
    }

    /// How rows were spread over the workers, for an operator that has an exchange.
    fn stage_stats(&self) -> Option<StageStats> {
        None
    }

    /// Gives out what `push` would, without changing or reporting anything. A table query calls this on an operator
    /// that has a lookup table, which is too large to copy. For any other operator it pushes to a temporary copy.
    fn push_read_only(&self, _batch: Batch, _out: OutputCollector) -> Result<()> {
        Err(Error::Internal("a stage without a lookup was asked to peek".into()))
    }

    /// Gives out those rows of [`Checkpointed::dump`] that have one of these distinct `keys`, without reading the
    /// others. Only a hash aggregation can.
    fn dump_keys(&self, _keys: &Keys, _out: OutputCollector) -> Result<()> {
        Err(Error::Internal("a stage without groups was asked for one".into()))
    }

    /// Gives `visit` a JSON object for each thing that the operator stores, if that is no table that it could dump. The
    /// operator must be a copy, which is dropped afterwards.
    fn list_state(&mut self, _visit: &mut dyn FnMut(String)) -> Result<()> {
        Err(Error::Internal("a stage was asked to list state that it can dump".into()))
    }

    /// Raises the watermark to `time`, for the `watermark` step of a flow's test. A test's rows are all in partition 0.
    fn raise_watermark(&mut self, _time: i64) {}
}
