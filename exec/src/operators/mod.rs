//! The running code of each kind of plan node.
//!
//! Every operator implements [`Operator`], whose documentation is the contract between it and the engine. One that
//! keeps state by key does so through the driver in `keyed`, and one that nets a table's changes uses `changes`. One
//! that makes several rows of one uses `flat_map`, and one that can fail on a row hands that row to `failures`.

mod assign;
mod changes;
mod contract;
mod failures;
mod filter_project;
mod first_seen;
mod flat_map;
mod fold;
mod gate;
mod group;
mod keyed;
mod lookup_join;
mod progress;
mod reject_stream;
mod reorder;
mod running;
mod setup;
mod sink;
mod spans;
mod union;
mod unnest;
mod watermark;

use weir_planner::{Column, Op, Type};

use crate::Result;
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};
use contract::{Checkpointed, Inspected};
pub use contract::{Operator, Out};
use filter_project::{FilterProject, RowExpressions};
use lookup_join::LookupTable;
pub use progress::{AFTER_ALL_ROWS, Finished, Progress, Step};
pub use setup::{Environment, Setup, Start};

pub fn types(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|column| column.ty.clone()).collect()
}

/// The types of the columns at `indexes`.
fn types_at(columns: &[Column], indexes: &[usize]) -> Vec<Type> {
    indexes.iter().map(|index| columns[*index].ty.clone()).collect()
}

/// Stands in for a source, so that every node has an operator. The engine itself hands a source's rows and progress to
/// its consumers.
struct SourcePlaceholder;

impl Operator for SourcePlaceholder {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: Out) -> Result<()> {
        out(batch)
    }

    fn advance(&mut self, _: PerPort<&Progress>, _: i64, _: Out) -> Result<Progress> {
        Ok(Progress::default())
    }
}

impl Checkpointed for SourcePlaceholder {}

impl Inspected for SourcePlaceholder {}

/// Builds the operator for a node.
pub fn build<'a>(setup: Setup<'a>) -> Result<Box<dyn Operator + 'a>> {
    Ok(match &setup.node.op {
        Op::Source(_) => Box::new(SourcePlaceholder),
        Op::Rejects => Box::new(reject_stream::RejectStream::new(&setup)),
        Op::Union => Box::new(union::Union::new(&setup)?),
        Op::Filter(condition) => Box::new(FilterProject::new(&setup, RowExpressions::Filter(condition))),
        Op::Project(exprs) => Box::new(FilterProject::new(&setup, RowExpressions::Project(exprs))),
        Op::Unnest(column) => Box::new(unnest::Unnest::new(&setup, *column)),
        Op::Join(plan) => Box::new(lookup_join::LookupJoin::new(setup, plan)?),
        Op::Watermark(plan) => Box::new(watermark::WatermarkGenerator::new(&setup, plan)?),
        Op::Assign(plan) => Box::new(assign::WindowAssigner::new(&setup, plan)?),
        Op::FirstSeen(plan) => Box::new(first_seen::FirstSeen::new(&setup, plan)?),
        Op::Group(plan) => Box::new(group::Group::new(&setup, plan)?),
        Op::Spans(plan) => Box::new(spans::Spans::new(&setup, plan)?),
        Op::Running(plan) => Box::new(running::Running::new(&setup, plan)?),
        Op::Fold(plan) => Box::new(fold::Fold::new(&setup, plan)?),
        Op::Reorder => Box::new(reorder::Reorder::new(&setup)?),
        Op::Gate { early } => Box::new(gate::Gate::new(&setup, *early)?),
        Op::Sink(plan) => Box::new(sink::SinkOperator::new(setup, plan)?),
    })
}
