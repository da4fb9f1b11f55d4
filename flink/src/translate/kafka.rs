//! Kafka topics, with the keys and messages that weir reads and writes.

use weir_connectors::meaning::Format as Kind;
use weir_planner::{Column, Field, Options, Source, Type, Value};
use weir_values::{TimeFormat, parse_timestamp};

use super::formats::{Format, KEYED_ROLES, READ_OPTIONS};
use super::query::Query;
use super::tables::{Table, unquoted};
use super::{KEEP_ON_WEIR, Result, Translator};
use crate::script::Library;
use crate::sql::{self, MILLISECOND};

const FORMAT: &str = "value.weir-message";
/// The columns that Flink gives as facts about a message, each with its name there.
const METADATA: [(&str, &str); 3] = [("_timestamp", "timestamp"), ("_partition", "partition"), ("_offset", "offset")];

fn is_in_value(field: &Field) -> bool {
    field.name != "_key" && !METADATA.iter().any(|(name, _)| *name == field.name)
}

/// Makes a new column the message's key, and gives its name.
fn key_column(table: &mut Table, is_primary: bool) -> String {
    let column = table.column("_message_key", "STRING");
    table.set("key.format", "raw");
    if is_primary {
        table.primary_key([&column])
    } else {
        table.set("key.fields", unquoted(&column))
    }
    table.set("value.fields-include", "EXCEPT_KEY");
    column
}

impl Translator<'_> {
    fn topic<'o>(&mut self, options: &'o Options, connector: &str, table: &mut Table) -> Result<Format<'o>> {
        self.script.libraries.insert(Library::Kafka);
        let brokers = options.required("brokers", "")?.list().iter().map(Value::text).collect::<Result<Vec<_>>>()?;
        table.set("connector", connector);
        table.set("topic", options.positional[0].text()?);
        table.set("properties.bootstrap.servers", brokers.join(","));
        self.kafka_properties(options, table)?;
        table.set("value.format", "weir-message");
        let given = options.read("format", Value::word)?.unwrap_or("json");
        let Some((_, kind)) = Kind::TEXT.into_iter().find(|(name, _)| *name == given) else {
            return self.refuse(&format!("the format `{given}` has no translation"), KEEP_ON_WEIR);
        };
        Ok(Format { options, kind, prefix: FORMAT, has_header: false })
    }

    /// `scan` is `startup` or `bounded`.
    fn position(&self, scan: &str, given: &Value, table: &mut Table) -> Result<()> {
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
            self.derived(text, "milliseconds", micros.div_euclid(MILLISECOND).to_string()),
        );
        Ok(())
    }

    pub(super) fn kafka_source(&mut self, source: &Source, table: &mut Table) -> Result<Query> {
        let options = &source.options;
        let format = self.topic(options, "kafka", table)?;
        self.only(
            options,
            &[&READ_OPTIONS[..], &["brokers", "options", "start", "stop", "key", "key_format", "group", "purged"]]
                .concat(),
        )?;
        table.set("properties.isolation.level", "read_committed");
        options.read("group", Value::text)?.into_iter().for_each(|group| table.set("properties.group.id", group));
        match options.get("start") {
            Some(start) => self.position("startup", start, table)?,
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
            Some(stop) => self.position("bounded", stop, table)?,
            None => table.set("scan.topic-partition-discovery.interval", "10 s"),
        }
        let fields = source.fields.iter().zip(source.used.iter().copied());
        let in_value: Vec<_> = fields.filter(|(field, _)| is_in_value(field)).collect();
        let roles: &[&str] = if source.tombstones { &KEYED_ROLES } else { &["arrival"] };
        let mut read = self.read(&format, options.positional[0].text()?, &in_value, roles, table)?.into_iter();
        let has_key = source.tombstones || source.fields.iter().any(|field| field.name == "_key");
        let key = if has_key { key_column(table, false) } else { String::new() };
        let mut columns = Vec::new();
        for field in &source.fields {
            columns.push(match METADATA.iter().find(|(name, _)| *name == field.name) {
                Some((name, fact)) => {
                    table.column(name, &format!("{} METADATA FROM '{fact}' VIRTUAL", sql::type_name(&field.ty)))
                }
                None if field.name == "_key" => self.cast(&key, &Type::String, &field.ty, false)?,
                None => read.next().unwrap_or_default(),
            });
        }
        if let Some(omitted) = source.tombstones.then(|| read.next()).flatten() {
            for (field, column) in source.fields.iter().zip(&mut columns).filter(|(field, _)| is_in_value(field)) {
                *column = self.or_from_key(options, field, column, &key, &omitted)?;
            }
            columns.extend(read.next());
        }
        let declared = source.fields.iter().position(|field| field.name == "_partition");
        let partition = (!self.streaming).then(|| match declared {
            Some(place) => columns[place].clone(),
            None => table.column("_partition", "INT METADATA FROM 'partition' VIRTUAL"),
        });
        let doubt = Some("Kafka's partitions are read side by side");
        Ok(Query { columns, order: read.collect(), partition, doubt, ..Query::default() })
    }

    /// Gives the value of the message's key, which is the table's last column, if it has one.
    pub(super) fn kafka_sink(
        &mut self,
        options: &Options,
        key: Option<Vec<(Column, String)>>,
        updates: bool,
        table: &mut Table,
    ) -> Result<Option<String>> {
        let format = self.topic(options, if updates { "upsert-kafka" } else { "kafka" }, table)?;
        self.only(options, &["brokers", "options", "format", "key", "emit", "expire"])?;
        format.write(table);
        self.kafka_transactions(options, table)?;
        if updates {
            // Joins an update's delete and insert into one message.
            table.set("sink.buffer-flush.max-rows", 10_000);
            table.set("sink.buffer-flush.interval", "1 s");
        }
        let Some(key) = key else { return Ok(None) };
        if key.iter().any(|(column, _)| sql::contains_type(&column.ty, &Type::Duration)) {
            return self.refuse("a duration in a message's key would be spelt otherwise", KEEP_ON_WEIR);
        }
        key_column(table, updates);
        Ok(Some(match &key[..] {
            [] => "'{}'".into(),
            [(_, only)] => format!("weir_write_key({only})"),
            _ => {
                let (columns, values): (Vec<_>, Vec<_>) = key.into_iter().unzip();
                format!("weir_write_key({})", sql::cast(&format!("ROW({})", sql::list(values)), &Type::Record(columns)))
            }
        }))
    }
}
