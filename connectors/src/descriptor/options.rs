//! Reads the kinds of option that several connectors take.

use std::time::Duration;

use weir_dsl::Diagnostic;
use weir_planner::{Column, Field, OptionSpec, Options, Value};

use super::Checked;

/// The option `key:`, which the planner reads. Its text is left out of the connector's fingerprint: a source's key adds
/// a stage with a fingerprint of its own, and for a sink the planner hashes the key that it has resolved.
pub(crate) const KEY: OptionSpec = OptionSpec::harmless("key");

/// The options that tell any sink how to write a table. The planner reads them, and hashes the values that it resolves.
pub(crate) const TABLE_OPTIONS: &[OptionSpec] = &[KEY, OptionSpec::harmless("emit"), OptionSpec::harmless("expire")];

/// Fails if a named option is in none of the `groups`, or if the number of positional values is not `positional`.
pub(super) fn check_names(
    options: &Options,
    positional: usize,
    groups: &[&[OptionSpec]],
    example: &str,
) -> Checked<()> {
    let names: Vec<&str> = groups.iter().copied().flatten().map(|spec| spec.name).collect();
    options.expect(positional, &names, example)
}

/// Returns the declared columns, or fails if there are none. It is for a source whose columns cannot be inferred, such
/// as one on a server, since checking a flow connects to nothing.
pub(crate) fn required_schema(options: &Options, declared: Option<Vec<Field>>) -> Checked<Vec<Field>> {
    declared.ok_or_else(|| {
        let article = if options.kind == "http" { "an" } else { "a" };
        let message = format!("{article} `{}` source needs a schema", options.kind);
        let hint =
            format!("list its columns after it, as {{ name: type, … }}; `weir peek '{}(…)'` prints them", options.kind);
        options.span.error(message, hint)
    })
}

/// Reads a duration that must be longer than zero.
pub(crate) fn positive_duration(value: &Value) -> Checked<Duration> {
    Ok(Duration::from_micros(value.duration(1)?.unsigned_abs()))
}

/// The index in `columns` of the column that an option's value names.
pub(crate) fn column_index(name: &Value, columns: &[Column]) -> Checked<usize> {
    let word = name.word()?;
    let names = columns.iter().map(|column| column.name.as_str());
    names.clone().position(|known| known == word).ok_or_else(|| Diagnostic::unknown(name.span, "column", word, names))
}
