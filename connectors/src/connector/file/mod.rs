//! Local files.

pub mod overlap;
pub mod real_path;
pub mod sink;
pub mod source;
