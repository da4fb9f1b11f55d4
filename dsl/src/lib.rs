//! The syntax of the flow language: [`parse()`] turns a flow's text into the tree of [`ast`], and [`format()`] lays the
//! text out in the standard way.
//!
//! Parsing has three steps. `line_joining` decides where statements end, the grammar in `flow.pest` matches the result,
//! and `parse` builds the tree. No step moves a byte, so a [`Span`] always refers to the text as the user wrote it.
//!
//! The grammar is permissive. Names, types and options are checked by the planner, which can give better errors for
//! them.

pub mod ast;
mod characters;
mod diagnostic;
mod format;
mod inlining;
mod line_joining;
mod literal;
mod mistyped_characters;
mod parse;
mod passwords;
mod released;
#[doc(hidden)]
pub mod syntax;
#[cfg(test)]
mod tests;
mod traversal;

pub use characters::{printable, respell};
pub use diagnostic::{Diagnostic, Span, closest, line_and_column};
pub use format::format;
#[doc(hidden)]
pub use inlining::inline_functions;
pub use line_joining::MAX_FLOW_BYTES;
#[doc(hidden)]
pub use parse::parse as parse_syntax;
pub use parse::tokens::written_name;
pub use passwords::hide_passwords;
pub use released::parse;
