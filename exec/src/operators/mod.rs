//! The running code of each kind of plan node.
//!
//! Every operator implements [`Operator`], whose documentation is the contract between it and the engine. One that
//! keeps state by key does so through the driver in `keyed`, and one that nets a table's changes uses `changes`. One
//! that makes several rows of one uses `flat_map`, and one that can fail on a row hands that row to `failing_rows`.

mod changes;
mod contract;
mod count_windows;
mod failing_rows;
mod filter_project;
mod first_seen;
mod flat_map;
mod fold;
mod group_aggregate;
mod keyed;
mod latest_window;
mod limit;
mod lookup_join;
mod merged_windows;
mod order_analysis;
mod ordered_buffer;
mod pattern;
mod progress;
mod reject_stream;
mod reorder;
mod running_aggregate;
mod service_lookup;
mod setup;
mod sink;
mod sort;
mod stream_join;
mod two_sides;
mod union;
mod unnest;
mod watermark;
mod window_assigner;
mod window_trigger;

use weir_planner::physical::Op;
use weir_planner::{Column, Type};

use crate::Result;
use crate::data::chunk::Batch;
use crate::nodes::{PerPort, Port};
use contract::{Checkpointed, Inspected};
pub(crate) use contract::{Operator, OutputCollector, Satisfied};
use filter_project::{FilterProject, RowExpressions};
pub(crate) use limit::StoredLimit;
use lookup_join::LookupTable;
pub(crate) use progress::{AFTER_ALL_ROWS, FinishedPartition, Progress, ProgressMark, ProgressStep};
pub(crate) use setup::{Duty, Environment, NodeStart, OperatorSetup};
pub(crate) use sink::{StaleRows, TableStart};
pub(crate) use stream_join::JoinOrder;

/// What operators store, for the code that converts it when a flow is edited.
pub(crate) mod stored {
    pub(crate) use super::keyed::lifetime::window_end;
    pub(crate) use super::merged_windows::{PartialWindow, PartialWindows, Role, drain_windows_of_key};
    pub(crate) use super::reorder::HELD_ROWS_TABLE;
    pub(crate) use super::running_aggregate::{FrameRows, RunningState, lifetime_with_frame};
    pub(crate) use super::stream_join::{EXTRA_TABLE, PAGES_TABLE, pairs_keep_time};
}

pub(crate) fn column_types(columns: &[Column]) -> Vec<Type> {
    columns.iter().map(|column| column.ty.clone()).collect()
}

/// The types of the columns at `indexes`.
fn column_types_at(columns: &[Column], indexes: &[usize]) -> Vec<Type> {
    indexes.iter().map(|index| columns[*index].ty.clone()).collect()
}

/// Stands in for a source, so that every node has an operator. The engine itself hands a source's rows and progress to
/// its consumers. It also stands in for a node that has no part in a replay.
struct Placeholder;

impl Operator for Placeholder {
    fn push(&mut self, _: Port, batch: Batch, _: i64, out: OutputCollector) -> Result<()> {
        out(batch)
    }

    fn advance(&mut self, _: PerPort<&Progress>, _: i64, _: OutputCollector) -> Result<Progress> {
        Ok(Progress::default())
    }
}

impl Checkpointed for Placeholder {}

impl Inspected for Placeholder {}

/// Builds the operator for a node.
pub(crate) fn build<'a>(setup: OperatorSetup<'a>) -> Result<Box<dyn Operator + 'a>> {
    Ok(match &setup.node.op {
        Op::Source(_) => Box::new(Placeholder),
        _ if setup.start.duty == Duty::StandsStill => Box::new(Placeholder),
        Op::Sink(plan) if setup.start.duty == Duty::Gathers => {
            Box::new(sink::GatheredTable::new(&setup, plan, setup.start.state_id, true))
        }
        Op::Rejects => Box::new(reject_stream::RejectStream::new(&setup)),
        Op::Union => Box::new(union::Union::new(&setup)?),
        Op::Filter(condition) => Box::new(FilterProject::new(&setup, RowExpressions::Filter(condition))),
        Op::Project(exprs) => Box::new(FilterProject::new(&setup, RowExpressions::Project(exprs))),
        Op::Unnest(column) => Box::new(unnest::Unnest::new(&setup, *column)),
        Op::Join(plan) => Box::new(lookup_join::LookupJoin::new(setup, plan)?),
        Op::StreamJoin(plan) => Box::new(stream_join::StreamJoin::new(&setup, plan)?),
        Op::Match(plan) => Box::new(pattern::PatternOperator::new(&setup, plan)?),
        Op::Watermark(plan) => Box::new(watermark::WatermarkGenerator::new(&setup, plan)?),
        Op::Assign(plan) => Box::new(window_assigner::WindowAssigner::new(&setup, plan)?),
        Op::FirstSeen(plan) => Box::new(first_seen::FirstSeenOperator::new(&setup, plan)?),
        Op::Group(plan) => Box::new(group_aggregate::GroupAggregate::new(&setup, plan)?),
        Op::Spans(plan) => Box::new(merged_windows::MergedWindowAggregate::new(&setup, plan)?),
        Op::Running(plan) => Box::new(running_aggregate::RunningAggregate::new(&setup, plan)?),
        Op::Fold(plan) => Box::new(fold::FoldOperator::new(&setup, plan)?),
        Op::Reorder => Box::new(reorder::Reorder::new(&setup)?),
        Op::Gate { early } => Box::new(window_trigger::WindowTrigger::new(&setup, *early)?),
        Op::CountWindows(plan) => Box::new(count_windows::CountWindowAggregate::new(&setup, plan)?),
        Op::LatestWindow(windows) => Box::new(latest_window::LatestWindow::new(&setup, windows)?),
        Op::Sort(plan) => Box::new(sort::SortOperator::new(&setup, plan)?),
        Op::Limit(rows) => Box::new(limit::Limit::new(&setup, *rows)?),
        Op::ServiceLookup(plan) => Box::new(service_lookup::ServiceLookupOperator::new(&setup, plan)?),
        Op::Sink(plan) => Box::new(sink::SinkOperator::new(setup, plan)?),
    })
}
