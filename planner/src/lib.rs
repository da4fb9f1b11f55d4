//! Checks a flow's names and types, and turns it into a plan. It does no I/O: a [`Catalog`] answers for connectors.

mod bind;
mod budget;
mod build;
mod catalog;
mod explain;
mod expr;
mod identity;
mod link;
mod mermaid;
mod options;
mod panics;
mod plan;
mod secrets;
mod settings;
mod test_plan;
#[cfg(test)]
mod tests;

mod windows;

pub use bind::function_names;
pub use build::{Invocation, Planned, plan, plan_tests};
pub use catalog::{Catalog, SinkInfo, SourceInfo};
pub use explain::explain;
pub use expr::{Expr, ExprKind, Function};
#[doc(hidden)]
pub use identity::{SinkIdentity, sink_identity, version_1_identities};
pub use mermaid::mermaid;
pub use options::{Constant, Options, Value};
pub use panics::{catch_panic, is_catching_panics};
pub use plan::*;
pub use secrets::Secrets;
pub use settings::Settings;
pub use test_plan::{Cell, Expectation, GivenRow, Step, Test};
pub use weir_dsl::ast::{Arithmetic, Comparison};
pub use weir_values as text;
pub use weir_values::{Column, Field, Type, UTC};
pub use windows::Windows;

type Result<T> = std::result::Result<T, weir_dsl::Diagnostic>;
