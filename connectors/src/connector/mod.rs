//! The connectors, each in a folder of its own. None of them imports another.
//!
//! To add one, make a folder whose `mod.rs` has a `CONNECTORS` constant, and declare it below. The build script reads
//! these `mod` lines and lists the constants. Hints name the connectors in the order of the lines, and the blank lines
//! keep rustfmt from sorting them.

pub(crate) mod file;
mod stdin;
pub(crate) mod stdout;

mod kafka;
pub(crate) mod sql;

mod redis;

mod clickhouse;
mod influx;

mod http;

mod generate;
mod nexmark;

mod discard;

use crate::descriptor::Connector;

/// The `CONNECTORS` of each folder above.
const BY_FOLDER: &[&[Connector]] = include!(concat!(env!("OUT_DIR"), "/connectors.rs"));

/// Every connector, in the order in which hints list them.
pub(crate) fn all() -> impl Iterator<Item = &'static Connector> {
    BY_FOLDER.iter().copied().flatten()
}

/// The connector that a flow calls `name`, if there is one.
pub(crate) fn named(name: &str) -> Option<&'static Connector> {
    all().find(|connector| connector.name == name)
}
