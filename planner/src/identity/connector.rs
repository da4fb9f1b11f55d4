//! Fingerprints of sources and sinks. The catalog says which options count, and for what.
//!
//! Fingerprints are stored with the state, so the text that is hashed here must never change.

use weir_dsl::ast::Literal;

use super::{hash, list};
use crate::catalog::OptionRole;
use crate::{Column, Constant, Field, Options, Sink, Source, Type, Value};
use weir_values::TimeFormat;

/// Which data a source reads. A stored position is of use only for the same.
pub fn origin(source: &Source) -> String {
    // The fields are part of `reading`. The rest follows from the options, or from which columns later stages read.
    let Source { options, fields: _, used: _, inferred: _, bounded: _, tombstones: _ } = source;
    format!("{} {}", unnamed(options), named(options, &[OptionRole::Target]))
}

/// How a source's rows are read, and the lineage of each of its `columns`.
pub fn reading(source: &Source, columns: &[Column]) -> (u64, Vec<u64>) {
    let options = &source.options;
    let reading = hash!("{}", named(options, &[OptionRole::Encoding]));
    let by_position = options.connector().reads_by_position;
    let lineage = |(index, column): (usize, &Column)| {
        let spelling = source.fields.get(index).map(field);
        hash!("{column} {} {} {reading}", list(spelling), list(by_position.then_some(index)))
    };
    (reading, columns.iter().enumerate().map(lineage).collect())
}

/// How a field's values are spelt.
fn field(declared: &Field) -> String {
    // The caller has the name and the type. `not null` only drops rows, as a filter does.
    let Field { name: _, ty, not_null: _, time: TimeFormat { zone, unit_places, pattern }, children } = declared;
    if !matches!(ty, Type::Timestamp | Type::Date) {
        return format!("[{}]", list(children.iter().map(field)));
    }
    // A change of the `timezone` setting applies from now on.
    let own_zone = zone.is_declared().then(|| zone.name());
    format!("{} {} {}", list(own_zone), list(*unit_places), list(pattern.as_deref().map(quoted)))
}

/// Where a sink writes.
pub fn target(sink: &Sink) -> u64 {
    let Some(options) = &sink.options else { return 0 };
    hash!("{} {}", unnamed(options), named(options, &[OptionRole::Target]))
}

/// What a sink makes of rows with these `columns`.
pub fn encoding(sink: &Sink, columns: &[Column]) -> u64 {
    // `emit` is part of what the sink computes, and `by_key` and `rekeyed` follow from the rest. Whether expired rows
    // are deleted applies from now on.
    let Sink { options, emit: _, key, by_key: _, rekeyed: _, keeps_expired: _ } = sink;
    let options = options.as_ref().map(|options| named(options, &[OptionRole::Target, OptionRole::Encoding]));
    hash!("{} by {} with {}", list(columns), list(key.iter().flatten()), list(options))
}

/// The connector's name, and the values that have no name.
fn unnamed(options: &Options) -> String {
    format!("{}({})", options.kind, list(options.positional.iter().map(value)))
}

/// The options that have one of the `roles`, in an order that does not depend on how they were written.
fn named(options: &Options, roles: &[OptionRole]) -> String {
    let mut names: Vec<&str> =
        options.names().filter(|name| roles.contains(&options.connector().role_of(name))).collect();
    names.sort_unstable();
    list(names.into_iter().filter_map(|name| Some(format!("{name}: {}", value(options.get(name)?)))))
}

/// A word is the same in quotes, and so is a number, which `env` can only give as text.
fn value(given: &Value) -> String {
    let text = match &given.constant {
        Constant::List(values) => return format!("[{}]", list(values.iter().map(value))),
        Constant::Record(entries) => {
            return format!("{{{}}}", list(entries.iter().map(|(name, entry)| format!("{name}: {}", value(entry)))));
        }
        Constant::Word(text) | Constant::Literal(Literal::String(text)) => without_login(text.clone()),
        Constant::Literal(Literal::Null) => "null".into(),
        Constant::Literal(Literal::Bool(value)) => value.to_string(),
        Constant::Literal(Literal::Integer(value)) => value.to_string(),
        Constant::Literal(Literal::Float(value)) => value.to_string(),
        Constant::Literal(Literal::Decimal { unscaled, scale }) => {
            (*unscaled as f64 / 10f64.powi((*scale).into())).to_string()
        }
        Constant::Literal(Literal::Duration(micros)) => format!("{micros}us"),
        Constant::Literal(Literal::Size(bytes)) => format!("{bytes}B"),
    };
    quoted(&text)
}

/// With its length, so that no text can pass for two.
fn quoted(text: &str) -> String {
    format!("{}:{text}", text.len())
}

/// A new password does not make it another server, and not even its hash is stored.
pub fn without_login(text: String) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text };
    let login = rest.split(['/', '?']).next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[login..])
}
