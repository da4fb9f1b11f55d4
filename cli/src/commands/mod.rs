//! The subcommands, one to a file.

pub mod diff;
pub mod explain;
pub mod fmt;
pub mod run;
pub mod schema;
pub mod state;
pub mod test;
