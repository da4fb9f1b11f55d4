//! Files, standard input and generated rows.

mod batching;
mod feed;
pub mod file;
pub mod generate;
mod origin;
mod piece;
pub mod stdin;
mod text;
