//! Fingerprints of sources and sinks. Every option counts, unless it is listed here as harmless.

use weir_dsl::ast::Literal;

use super::{hash, list};
use crate::{Column, Constant, Field, Options, Sink, Source, Type, Value};
use weir_values::TimeFormat;

/// These say how to reach a server, or how fast to go. Some hold secrets, of which not even a hash may be stored.
const HARMLESS: &[&str] = &["brokers", "options", "registry", "headers", "token", "tls", "ca", "timeout"];
/// These say where a source starts and stops, and how it waits. A `key` adds a stage with a fingerprint of its own.
const HARMLESS_FOR_SOURCES: &[&str] =
    &["follow", "every", "rate", "events", "start", "stop", "group", "purged", "replaced", "key"];
/// A sink's `emit` and `key` are hashed as the planner has settled them, and not as they are written.
const HARMLESS_FOR_SINKS: &[&str] =
    &["batch", "refused", "replaced", "roll_size", "roll_every", "emit", "key", "expire"];

/// These say how a source's bytes are read. They change its values, but its position still holds.
const READING: &[&str] = &[
    "format",
    "delimiter",
    "quote",
    "escape",
    "null",
    "decimal",
    "header",
    "encoding",
    "decimal_strings",
    "key_format",
];
/// These say where a sink writes, beside the values that have no name.
const TARGET: &[&str] = &["table", "database", "retention", "org", "bucket", "measurement", "prefix", "zset"];

/// Which data a source reads. A stored position is of use only for the same.
pub fn origin(source: &Source) -> String {
    // The fields are part of `reading`. The rest follows from the options, or from which columns later stages read.
    let Source { options, fields: _, used: _, inferred: _, bounded: _, tombstones: _ } = source;
    let counts = |name: &str| {
        // For `http`, this option says where the rows are in a reply.
        let is_a_limit = options.kind == "generate" && name == "rows";
        !is_a_limit && ![HARMLESS, HARMLESS_FOR_SOURCES, READING].concat().contains(&name)
    };
    format!("{} {}", unnamed(options), named(options, counts))
}

/// How a source's rows are read, and the lineage of each of its `columns`.
pub fn reading(source: &Source, columns: &[Column]) -> (u64, Vec<u64>) {
    let options = &source.options;
    let reading = hash!("{}", named(options, |name| READING.contains(&name)));
    let word = |name: &str| options.get(name).and_then(|value| value.spelling().ok());
    let is_headerless = word("header").as_deref() == Some("false");
    let is_a_line_of_cells = options.kind == "kafka" && matches!(word("format").as_deref(), Some("csv" | "tsv"));
    let lineage = |(place, column): (usize, &Column)| {
        let spelling = source.fields.get(place).map(field);
        let place = (is_headerless || is_a_line_of_cells).then_some(place);
        hash!("{column} {} {} {reading}", list(spelling), list(place))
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
    hash!("{} {}", unnamed(options), named(options, |name| TARGET.contains(&name)))
}

/// What a sink makes of rows with these `columns`.
pub fn encoding(sink: &Sink, columns: &[Column]) -> u64 {
    // `emit` is part of what the sink computes, and `by_key` and `rekeyed` follow from the rest. Whether expired rows
    // are deleted applies from now on.
    let Sink { options, emit: _, key, by_key: _, rekeyed: _, keeps_expired: _ } = sink;
    let counts = |name: &str| ![HARMLESS, HARMLESS_FOR_SINKS].concat().contains(&name);
    let options = options.as_ref().map(|options| named(options, counts));
    hash!("{} by {} with {}", list(columns), list(key.iter().flatten()), list(options))
}

fn unnamed(options: &Options) -> String {
    format!("{}({})", options.kind, list(options.positional.iter().map(value)))
}

/// The options that count, in an order that does not depend on how they were written.
fn named(options: &Options, counts: impl Fn(&str) -> bool) -> String {
    let mut names: Vec<&str> = options.names().filter(|name| counts(name)).collect();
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
