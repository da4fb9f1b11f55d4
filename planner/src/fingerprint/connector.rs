//! Hashes sources and sinks. The catalog gives each option a role, which says whether it is hashed as part of the
//! target, as part of the encoding, or not at all.
//!
//! Fingerprints are stored with the state, so the text that is hashed here must never change.

use weir_dsl::ast::Literal;
use weir_values::TimeFormat;

use super::{hash, list};
use crate::connector_info::OptionRole;
use crate::{Column, Constant, Field, Options, ServiceLookup, Sink, Source, Type, Value};

/// Writes which data a source reads. A stored position is valid only for the same data.
pub(super) fn source_target(source: &Source) -> String {
    // `source_columns` covers the fields. The rest follows from the options, or from which columns later stages read.
    let Source { options, fields: _, used: _, inferred: _, bounded: _, tombstones: _ } = source;
    format!("{} {}", positional_options(options), named_options(options, &[OptionRole::Target]))
}

/// Hashes the options that say how a source's rows are decoded.
pub(super) fn source_encoding(source: &Source) -> u64 {
    hash!("{}", named_options(&source.options, &[OptionRole::Encoding]))
}

/// Returns a hash for each of a source's `columns`. `encoding` is the source's [`source_encoding`].
pub(super) fn source_columns(source: &Source, columns: &[Column], encoding: u64) -> Vec<u64> {
    let by_position = source.options.connector().reads_by_position;
    let hash_column = |(index, column): (usize, &Column)| {
        let formats = source.fields.get(index).map(time_formats);
        hash!("{column} {} {} {encoding}", list(formats), list(by_position.then_some(index)))
    };
    columns.iter().enumerate().map(hash_column).collect()
}

/// Writes the formats in which the dates and timestamps of a field are parsed, including nested ones.
pub(crate) fn time_formats(declared: &Field) -> String {
    // The caller hashes the name and the type. `not null` only drops rows, as a filter does.
    let Field { name: _, ty, not_null: _, time: TimeFormat { zone, unit_places, pattern }, children } = declared;
    if !matches!(ty, Type::Timestamp | Type::Date) {
        return format!("[{}]", list(children.iter().map(time_formats)));
    }
    // A zone that comes from the `timezone` setting is left out, since a change of that setting keeps the state.
    let own_zone = zone.is_declared().then(|| zone.name());
    format!("{} {} {}", list(own_zone), list(*unit_places), list(pattern.as_deref().map(with_length)))
}

/// Writes which service a `lookup` asks. Of a URL's query only the parameters that a row fills in count, since
/// a fixed one may be a token.
pub(super) fn service_target(lookup: &ServiceLookup) -> String {
    let options = &lookup.options;
    let url = without_login(lookup.url_pieces.join("{}"));
    let (path, query) = url.split_once('?').unwrap_or((&url, ""));
    let filled_in = query.split('&').filter(|parameter| parameter.contains("{}"));
    let address = if path.is_empty() {
        positional_options(options)
    } else {
        std::iter::once(path).chain(filled_in).map(with_length).collect()
    };
    let key_names = list(lookup.key_columns.iter().map(|column| with_length(&column.name)));
    format!("{address} {} {key_names}", named_options(options, &[OptionRole::Target, OptionRole::Encoding]))
}

/// Hashes where a sink writes.
pub(super) fn sink_target(sink: &Sink) -> u64 {
    let Some(options) = &sink.options else { return 0 };
    hash!("{} {}", positional_options(options), named_options(options, &[OptionRole::Target]))
}

/// Hashes how a sink writes rows that have these `columns`.
pub(super) fn sink_encoding(sink: &Sink, columns: &[Column]) -> u64 {
    // `emit` is part of what the sink computes, and `by_key` and `rekeyed` follow from the rest. Whether expired rows
    // are deleted can be changed without losing state.
    let Sink { options, emit: _, key, by_key: _, rekeyed: _, keeps_expired: _ } = sink;
    let options = options.as_ref().map(|options| named_options(options, &[OptionRole::Target, OptionRole::Encoding]));
    hash!("{} by {} with {}", list(columns), list(key.iter().flatten()), list(options))
}

/// Writes the connector's name and its positional values.
fn positional_options(options: &Options) -> String {
    format!("{}({})", options.kind, list(options.positional.iter().map(value_text)))
}

/// Writes the options that have one of the `roles`. They are sorted, so that their order in the flow does not matter.
fn named_options(options: &Options, roles: &[OptionRole]) -> String {
    let mut names: Vec<&str> =
        options.names().filter(|name| roles.contains(&options.connector().role_of(name))).collect();
    names.sort_unstable();
    list(names.into_iter().filter_map(|name| Some(format!("{name}: {}", value_text(options.get(name)?)))))
}

/// Writes an option's value. A word or a number gives the same text with quotes as without, since `env` can give it
/// only as text.
fn value_text(given: &Value) -> String {
    let text = match &given.constant {
        Constant::List(values) => return format!("[{}]", list(values.iter().map(value_text))),
        Constant::Record(entries) => {
            return format!(
                "{{{}}}",
                list(entries.iter().map(|(name, entry)| format!("{name}: {}", value_text(entry))))
            );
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
    with_length(&text)
}

/// Puts the length before `text`, so that a text with commas cannot be mistaken for several.
fn with_length(text: &str) -> String {
    format!("{}:{text}", text.len())
}

/// Removes the user and the password from `text`, if it is a URL. A new password then does not make it another server,
/// and not even a hash of the password is stored.
pub(super) fn without_login(text: String) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text };
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let host_start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}://{}", &rest[host_start..])
}
