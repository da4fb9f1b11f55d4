//! The subcommands, one to a file. Each has its `Arguments`, whose doc comments are its `--help`, and an `execute`.

pub(crate) mod check;
pub(crate) mod compile;
pub(crate) mod completions;
pub(crate) mod diff;
pub(crate) mod explain;
pub(crate) mod fmt;
pub(crate) mod man;
pub(crate) mod peek;
pub(crate) mod run;
pub(crate) mod schema;
pub(crate) mod state;
pub(crate) mod stop;
pub(crate) mod submit;
pub(crate) mod test;
