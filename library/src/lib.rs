//! Runs a flow from a Rust program.
