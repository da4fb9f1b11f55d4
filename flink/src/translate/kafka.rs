//! Translates Kafka sources and sinks to tables of Flink's `kafka` and `upsert-kafka` connectors.
//!
//! The keys and values of messages are the same as weir reads and writes. A value goes through the jar's format
//! `weir-message`. A key is a column of raw text, which functions of the jar parse and write.

use weir_connectors::meaning::Format;
use weir_planner::{Column, Emit, Field, Options, Source, Type, Value};
use weir_values::{TimeFormat, parse_timestamp};

use super::diagnostics::{KEEP_ON_WEIR, Result};
use super::formats::{DeclaredField, FormatColumn, JarFormat, KEYED_TOPIC_COLUMNS, READ_OPTIONS};
use super::query::Query;
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::script::ConnectorLibrary;
use crate::sql::{self, MILLISECOND};

/// What the names of the value format's options start with.
const OPTION_PREFIX: &str = "value.weir-message";

/// One column of a sink's message key.
pub(super) struct KeyColumn {
    pub column: Column,
    pub sql: String,
}

/// Returns Flink's name for the message metadata that `field` holds, if it holds any.
fn metadata_name(field: &Field) -> Option<&'static str> {
    match field.name.as_str() {
        "_timestamp" => Some("timestamp"),
        "_partition" => Some("partition"),
        "_offset" => Some("offset"),
        _ => None,
    }
}

/// Whether `field` is read from a message's value, and not from its key or its metadata.
fn is_in_value(field: &Field) -> bool {
    field.name != "_key" && metadata_name(field).is_none()
}

/// One of Flink's two connectors for Kafka.
#[derive(Clone, Copy, PartialEq)]
enum KafkaConnector {
    /// `kafka`, which reads or writes a log.
    Append,
    /// `upsert-kafka`, which writes a table by its primary key.
    Upsert,
}

/// Adds a column for the message's key, and returns its name.
fn add_key_column(table: &mut FlinkTable, connector: KafkaConnector) -> String {
    let column = table.add_column("_message_key", "STRING");
    table.set("key.format", "raw");
    match connector {
        KafkaConnector::Upsert => table.primary_key([&column]),
        KafkaConnector::Append => table.set("key.fields", sql::unquote_identifier(&column)),
    }
    table.set("value.fields-include", "EXCEPT_KEY");
    column
}

impl Translator<'_> {
    /// Sets the options that sources and sinks share, and returns the format of the messages' values.
    fn set_topic_options<'o>(
        &mut self,
        options: &'o Options,
        connector: KafkaConnector,
        table: &mut FlinkTable,
    ) -> Result<JarFormat<'o>> {
        self.script.libraries.insert(ConnectorLibrary::Kafka);
        let brokers = options.required("brokers", "")?.list().iter().map(Value::text).collect::<Result<Vec<_>>>()?;
        table.set("connector", if connector == KafkaConnector::Upsert { "upsert-kafka" } else { "kafka" });
        table.set("topic", options.positional[0].text()?);
        table.set("properties.bootstrap.servers", brokers.join(","));
        self.kafka_properties(options, table)?;
        table.set("value.format", "weir-message");
        let given = options.read("format", Value::word)?.unwrap_or("json");
        let Some((_, kind)) = Format::TEXT.into_iter().find(|(name, _)| *name == given) else {
            return self.refuse(&format!("the format `{given}` has no translation"), KEEP_ON_WEIR);
        };
        Ok(JarFormat { options, kind, option_prefix: OPTION_PREFIX, has_header: false })
    }

    /// Sets where reading starts or stops. `scan` is Flink's word for which: `startup` or `bounded`.
    fn set_scan_position(&self, scan: &str, given: &Value, table: &mut FlinkTable) -> Result<()> {
        let text = given.word()?;
        if matches!(text, "earliest" | "latest") {
            table.set(&format!("scan.{scan}.mode"), format!("{text}-offset"));
            return Ok(());
        }
        let format = TimeFormat { zone: self.settings.timezone.clone(), ..TimeFormat::default() };
        let micros =
            parse_timestamp(text.as_bytes(), &format).map_err(|_| given.wrong("a time", "\"2026-01-01T00:00:00Z\""))?;
        table.set(&format!("scan.{scan}.mode"), "timestamp");
        table.set(
            &format!("scan.{scan}.timestamp-millis"),
            self.mask_derived(text, "milliseconds", micros.div_euclid(MILLISECOND).to_string()),
        );
        Ok(())
    }

    /// Fills in the `table` of a Kafka source, and returns a query of its columns, without a `FROM` yet.
    pub(super) fn kafka_source(&mut self, source: &Source, table: &mut FlinkTable) -> Result<Query> {
        let options = &source.options;
        let format = self.set_topic_options(options, KafkaConnector::Append, table)?;
        self.refuse_other_options(
            options,
            &[&READ_OPTIONS[..], &["brokers", "options", "start", "stop", "key", "key_format", "group", "purged"]]
                .concat(),
        )?;
        self.set_scan_options(source, table)?;
        self.declare_message_columns(source, &format, table)
    }

    /// Sets the options that say which messages a source reads.
    fn set_scan_options(&mut self, source: &Source, table: &mut FlinkTable) -> Result<()> {
        let options = &source.options;
        table.set("properties.isolation.level", "read_committed");
        if let Some(group) = options.read("group", Value::text)? {
            table.set("properties.group.id", group);
        }
        match options.get("start") {
            Some(start) => self.set_scan_position("startup", start, table)?,
            None => table.set("scan.startup.mode", "earliest-offset"),
        }
        let word = |name| options.read(name, Value::word);
        if !source.bounded && (word("purged")? != Some("skip") || word("start")? == Some("latest")) {
            self.warn(
                "if messages are purged before they are read, the job goes on from `start:` and does not stop",
                "keep the topic for longer than any outage; `purged: skip` accepts this",
            );
        }
        match options.get("stop") {
            Some(stop) => self.set_scan_position("bounded", stop, table)?,
            None => table.set("scan.topic-partition-discovery.interval", "10 s"),
        }
        Ok(())
    }

    /// Adds the columns of a Kafka source to its `table`, and returns a query of them.
    fn declare_message_columns(&self, source: &Source, format: &JarFormat, table: &mut FlinkTable) -> Result<Query> {
        let options = &source.options;
        let in_value: Vec<_> = DeclaredField::all_of(source).filter(|declared| is_in_value(declared.field)).collect();
        let added: &[FormatColumn] = if source.tombstones { &KEYED_TOPIC_COLUMNS } else { &[FormatColumn::Arrival] };
        let topic = options.positional[0].text()?;
        // These are taken in turn: the fields of the value, and then the columns that the format adds.
        let mut from_format = self.declare_format_columns(format, topic, &in_value, added, table)?.into_iter();
        let has_key = source.tombstones || source.fields.iter().any(|field| field.name == "_key");
        let key = if has_key { add_key_column(table, KafkaConnector::Append) } else { String::new() };

        let mut columns = Vec::new();
        for field in &source.fields {
            columns.push(match metadata_name(field) {
                Some(metadata) => {
                    let definition = format!("{} METADATA FROM '{metadata}' VIRTUAL", sql::type_name(&field.ty));
                    table.add_column(&field.name, &definition)
                }
                None if field.name == "_key" => self.cast(&key, &Type::String, &field.ty, false)?,
                None => from_format.next().unwrap_or_default(),
            });
        }
        if source.tombstones
            && let Some(omitted) = from_format.next()
        {
            for (field, column) in source.fields.iter().zip(&mut columns).filter(|(field, _)| is_in_value(field)) {
                *column = self.with_fallback_to_key(options, field, column, &key, &omitted)?;
            }
            let deleted = from_format.next();
            columns.extend(deleted);
        }

        // Only a batch job needs each row's partition, to compute its watermark.
        let source_partition = match source.fields.iter().position(|field| field.name == "_partition") {
            _ if self.streaming => None,
            Some(index) => Some(columns[index].clone()),
            None => Some(table.add_column("_partition", "INT METADATA FROM 'partition' VIRTUAL")),
        };
        let order_caveat = Some("Kafka's partitions are read side by side");
        Ok(Query { columns, order: from_format.collect(), source_partition, order_caveat, ..Query::default() })
    }

    /// Sets the options of a Kafka sink's `table`. If the sink has a `key`, adds a last column for the message's key,
    /// and returns the SQL for its value.
    pub(super) fn kafka_sink(
        &mut self,
        options: &Options,
        key: Option<Vec<KeyColumn>>,
        emit: Emit,
        table: &mut FlinkTable,
    ) -> Result<Option<String>> {
        let connector = if emit == Emit::Log { KafkaConnector::Append } else { KafkaConnector::Upsert };
        let format = self.set_topic_options(options, connector, table)?;
        self.refuse_other_options(options, &["brokers", "options", "format", "key", "emit", "expire"])?;
        format.set_sink_options(table);
        self.kafka_transactions(options, table)?;
        if connector == KafkaConnector::Upsert {
            // The buffer merges an update's delete and insert into one message.
            table.set("sink.buffer-flush.max-rows", 10_000);
            table.set("sink.buffer-flush.interval", "1 s");
        }

        let Some(key) = key else { return Ok(None) };
        if key.iter().any(|key| sql::contains_type(&key.column.ty, &Type::Duration)) {
            return self.refuse("a duration in a message's key would be spelt otherwise", KEEP_ON_WEIR);
        }
        add_key_column(table, connector);
        Ok(Some(match &key[..] {
            [] => "'{}'".into(),
            [only] => format!("weir_write_key({})", only.sql),
            _ => {
                let row = format!("ROW({})", sql::comma_separated(key.iter().map(|key| &key.sql)));
                let ty = Type::Record(key.iter().map(|key| key.column.clone()).collect());
                format!("weir_write_key({})", sql::cast(&row, &ty))
            }
        }))
    }
}
