//! Reads the kinds of argument that several connectors take.

use std::time::Duration;

use weir_dsl::Diagnostic;
use weir_exec::{Error, Result};
use weir_planner::{Column, Field, Options, Sink, Value};

use super::Checked;

pub fn options_of(sink: &Sink) -> Result<&Options> {
    sink.options.as_ref().ok_or_else(|| Error::Internal("a lookup was opened as a sink".into()))
}

/// For a source on a server, whose columns cannot be inferred because a check does not connect.
pub fn required_schema(options: &Options, declared: Option<Vec<Field>>) -> Checked<Vec<Field>> {
    declared.ok_or_else(|| {
        let article = if options.kind == "http" { "an" } else { "a" };
        let message = format!("{article} `{}` source needs a schema", options.kind);
        options.span.error(message, "list its columns after it, as { name: type, … }")
    })
}

/// A duration that is longer than zero.
pub fn period(value: &Value) -> Checked<Duration> {
    Ok(Duration::from_micros(value.duration(1)?.unsigned_abs()))
}

/// Where the column that `name` names stands among `columns`.
pub fn place_of(name: &Value, columns: &[Column]) -> Checked<usize> {
    let (word, names) = (name.word()?, columns.iter().map(|column| column.name.as_str()));
    names.clone().position(|known| known == word).ok_or_else(|| Diagnostic::unknown(name.span, "column", word, names))
}
