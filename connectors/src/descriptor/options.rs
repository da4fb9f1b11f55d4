//! Reads the kinds of option that several connectors take.

use std::time::Duration;

use weir_dsl::Diagnostic;
use weir_planner::{Column, Field, OptionSpec, Options, Value};

use super::Checked;

/// The option `key:`, which the planner reads. A source's key adds a stage with a fingerprint of its own, and a sink's
/// is hashed as the planner has settled it, so the option itself does not count.
pub const KEY: OptionSpec = OptionSpec::harmless("key");

/// The options by which any sink is told how to write a table. The planner reads them, and hashes what it settles.
pub const TABLE_OPTIONS: &[OptionSpec] = &[KEY, OptionSpec::harmless("emit"), OptionSpec::harmless("expire")];

/// Refuses an option that is in none of the `groups`, and any other number of values without a name than `unnamed`.
pub(super) fn expect(options: &Options, unnamed: usize, groups: &[&[OptionSpec]], example: &str) -> Checked<()> {
    let names: Vec<&str> = groups.iter().copied().flatten().map(|spec| spec.name).collect();
    options.expect(unnamed, &names, example)
}

/// For a source whose columns cannot be inferred, as on a server, to which a check does not connect.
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
