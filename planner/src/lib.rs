//! Checks a flow's names and types, and turns it into a plan. It does no I/O: a [`Catalog`] answers for connectors.
//!
//! | Step | Module | Gives |
//! | --- | --- | --- |
//! | Check each stage, and type its expressions | `build`, `bind` | The `logical` plan: what the flow computes |
//! | Improve that plan | `rewrite` | A logical plan with the same results |
//! | Choose the engine's operators | `lower` | The `physical` plan: how the flow runs |
//! | Hash what each node computes | `fingerprint` | The fingerprints by which stored state finds its node |

mod bind;
mod budget;
mod build;
mod catalog;
mod column_function;
mod connector_info;
mod definitions;
mod explain;
mod expr;
mod extensions;
mod fingerprint;
mod functions;
#[doc(hidden)]
pub mod logical;
mod lower;
mod options;
mod panics;
#[doc(hidden)]
pub mod physical;
mod planning;
mod released;
mod released_aggregates;
mod released_plan;
mod rewrite;
mod secrets;
mod settings;
mod test_plan;
#[cfg(test)]
mod tests;
pub mod text;
mod windows;

pub use build::Invocation;
pub use catalog::{Catalog, SinkInfo, SourceInfo};
pub use connector_info::{ConnectorInfo, DataLocation, OptionSpec};
pub use definitions::{Basis, Emit, Fold, Keyed, Lifetime, Ranking, Sink, Source, Stage, Watermark};
pub use expr::{Expr, ExprKind, Function};
pub use options::{Constant, Options, Value};
pub use physical::{Assign, Demand, FirstSeen, Identity, Placement};
pub use released::{Planned, Test, explain, mermaid, plan, plan_tests};
pub use released_aggregates::{Aggregate, AggregateFunction, Group, Running, Spans};
pub use released_plan::{Join, Node, Op, Plan};
pub use secrets::Secrets;
pub use settings::Settings;
pub use test_plan::{Cell, Expectation, GivenRow, Step};
pub use weir_dsl::ast::{Arithmetic, Comparison};
pub use weir_values::{Column, Field, Type, UTC};
pub use windows::Windows;

// These are shared between weir's own crates, and are no part of the stable interface.
#[doc(hidden)]
pub use {
    bind::function_names,
    build::plan_flow_tests,
    column_function::{BoundFunction, ColumnFunction, ColumnResults, FunctionFault},
    definitions::ServiceLookup,
    extensions::{Extensions, PythonDeclaration},
    fingerprint::{SinkIdentity, outline, sink_identity, version_1_identities},
    lower::AggregationStrategy,
    panics::{catch_panic, is_catching_panics},
    planning::FlowPlan,
    test_plan::FlowTest,
};

type Result<T> = std::result::Result<T, weir_dsl::Diagnostic>;
