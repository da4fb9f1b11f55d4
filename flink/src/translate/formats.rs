//! Sets the options of `weir-file` and `weir-message`, the jar's formats for CSV and JSON.
//!
//! Those formats parse values by weir's rules. What a flow's schema says and an SQL type cannot, such as a time's
//! pattern, is passed to them as a JSON *note* for each column.

use serde_json::{Map, Value as Json, json};
use weir_connectors::meaning::{Format, delimiters};
use weir_planner::{Field, Options, Source, Type, Value};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::strftime::{self, Direction};
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::sql;

/// The options of a source that belong to its format.
pub(super) const READ_OPTIONS: [&str; 5] = ["format", "delimiter", "null", "decimal", "header"];

/// A column that is not in the data, and that the format adds to each row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FormatColumn {
    /// Names, in JSON, the key columns that a message's value leaves out, as a tombstone does with all of them. It is
    /// null for CSV.
    Omitted,
    /// Whether the message deletes its key.
    Deleted,
    /// A number that orders the rows by arrival.
    Arrival,
}

/// The columns that the format adds to the rows of a keyed topic.
pub(super) const KEYED_TOPIC_COLUMNS: [FormatColumn; 3] =
    [FormatColumn::Omitted, FormatColumn::Deleted, FormatColumn::Arrival];

impl FormatColumn {
    /// Returns the name by which the jar knows this column.
    fn role(self) -> &'static str {
        match self {
            FormatColumn::Omitted => "omitted",
            FormatColumn::Deleted => "deleted",
            FormatColumn::Arrival => "arrival",
        }
    }

    fn sql_type(self) -> &'static str {
        match self {
            FormatColumn::Omitted => "STRING",
            FormatColumn::Deleted => "BOOLEAN",
            FormatColumn::Arrival => "BIGINT",
        }
    }
}

/// A field of a source's schema.
pub(super) struct DeclaredField<'a> {
    pub field: &'a Field,
    /// Whether any stage uses the field.
    is_used: bool,
}

impl<'a> DeclaredField<'a> {
    pub(super) fn all_of(source: &'a Source) -> impl Iterator<Item = DeclaredField<'a>> {
        source.fields.iter().zip(&source.used).map(|(field, &is_used)| DeclaredField { field, is_used })
    }
}

/// One of the jar's formats, as a source or a sink uses it.
pub(super) struct JarFormat<'a> {
    /// The options of the source or sink.
    pub options: &'a Options,
    /// How rows are encoded. It is never Parquet.
    pub kind: Format,
    /// What the names of the format's options start with in Flink.
    pub option_prefix: &'static str,
    pub has_header: bool,
}

impl JarFormat<'_> {
    pub(super) fn set_sink_options(&self, table: &mut FlinkTable) {
        if self.kind != Format::Json {
            table.set(
                &format!("{}.csv", self.option_prefix),
                json!({ "delimiters": char::from(self.kind.delimiter()), "header": self.has_header }),
            );
        }
    }
}

impl Translator<'_> {
    /// Adds to a source's `table` the `fields` that are in the data, then the `added` columns, and the format's
    /// options. Returns the quoted names of all those columns. `origin` is the path or the topic, for the job's error
    /// messages.
    pub(super) fn declare_format_columns(
        &self,
        format: &JarFormat,
        origin: &str,
        fields: &[DeclaredField],
        added: &[FormatColumn],
        table: &mut FlinkTable,
    ) -> Result<Vec<String>> {
        let JarFormat { options, option_prefix: prefix, .. } = format;
        let key = if added == KEYED_TOPIC_COLUMNS { key_names(options)? } else { Vec::new() };
        if !key.is_empty() {
            table.set(&format!("{prefix}.key"), json!(key));
        }

        let mut columns = Vec::new();
        let mut notes = Map::new();
        for DeclaredField { field, is_used } in fields {
            columns.push(table.add_column(&field.name, &sql::type_name(&field.ty)));
            // A key column that is declared `not null` is checked only later, since the message's key may have it.
            let field = &Field { not_null: field.not_null && !key.contains(&field.name.as_str()), ..(*field).clone() };
            let note =
                if *is_used { self.field_note(field)? } else { Map::from_iter([("role".into(), json!("unused"))]) };
            if !note.is_empty() {
                notes.insert(field.name.clone(), note.into());
            }
        }
        for added_column in added {
            let role = added_column.role();
            let column = table.add_column(&format!("_{role}"), added_column.sql_type());
            notes.insert(sql::unquote_identifier(&column), json!({ "role": role }));
            columns.push(column);
        }

        table.set(&format!("{prefix}.origin"), origin);
        table.set(&format!("{prefix}.columns"), Json::from(notes));
        if let Some(decimal_mark) = options.read("decimal", Value::word)? {
            table.set(&format!("{prefix}.decimal"), if decimal_mark == "," { "COMMA" } else { "POINT" });
        }
        if format.kind != Format::Json {
            let delimiters = delimiters(options, format.kind, format.has_header)?;
            let mut csv = json!({ "delimiters": delimiters, "header": format.has_header });
            if let Some(nulls) = options.get("null") {
                csv["null"] =
                    nulls.list().iter().map(|null| Ok(self.mask(&null.spelling()?))).collect::<Result<_>>()?;
            }
            table.set(&format!("{prefix}.csv"), csv);
        }
        Ok(columns)
    }

    /// Returns the SQL for a field of a keyed topic. If it is a key column and its `column` is null, it may be read
    /// from the message's `key`. `omitted` is the column [`FormatColumn::Omitted`].
    pub(super) fn with_fallback_to_key(
        &self,
        options: &Options,
        field: &Field,
        column: &str,
        key: &str,
        omitted: &str,
    ) -> Result<String> {
        let names = key_names(options)?;
        if !names.contains(&field.name.as_str()) {
            return Ok(column.to_string());
        }
        let is_text = options.get("key_format").is_some();
        let note = json!({ "name": field.name, "key": names, "text": is_text, "column": self.field_note(field)? });
        let ty = sql::type_literal(&field.ty);
        let note = sql::string_literal(&note.to_string());
        Ok(format!("CASE WHEN {column} IS NULL THEN weir_read_key({key}, {ty}, {note}, {omitted}) ELSE {column} END"))
    }

    /// Returns what the format must know about `field` apart from its type. The note is empty if there is nothing.
    fn field_note(&self, field: &Field) -> Result<Map<String, Json>> {
        let mut note = Map::new();
        if field.not_null {
            note.insert("required".into(), json!(true));
        }
        if matches!(field.ty, Type::Timestamp | Type::Date) {
            let time = &field.time;
            if !time.zone.is_utc() {
                note.insert("zone".into(), json!(time.zone.name()));
            }
            if let Some(places) = time.unit_places {
                note.insert("unit".into(), json!(places));
            }
            if let Some(given) = &time.pattern {
                let Some(pattern) = strftime::for_java(given, Direction::Reading) else {
                    return self.refuse(&format!("Java cannot read the `format:` of `{}`", field.name), KEEP_ON_WEIR);
                };
                note.insert("pattern".into(), self.mask_derived(given, "Java pattern", pattern).into());
            }
        }

        let mut child_notes = Map::new();
        for child in &field.children {
            let child_note = self.field_note(child)?;
            if !child_note.is_empty() {
                child_notes.insert(child.name.clone(), child_note.into());
            }
        }
        if !child_notes.is_empty() {
            note.insert("fields".into(), child_notes.into());
        }
        Ok(note)
    }
}

/// Returns the names in a source's `key:` option.
fn key_names(options: &Options) -> Result<Vec<&str>> {
    options.get("key").map(Value::list).unwrap_or_default().iter().map(Value::word).collect()
}
