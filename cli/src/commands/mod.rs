//! The subcommands, one to a file. Each has its `Arguments`, whose doc comments are its `--help`, and an `execute`.

pub mod check;
pub mod compile;
pub mod completions;
pub mod diff;
pub mod explain;
pub mod fmt;
pub mod man;
pub mod run;
pub mod schema;
pub mod state;
pub mod stop;
pub mod submit;
pub mod test;
