//! Sets the properties of the Kafka clients in a Flink job.
//!
//! A flow's `options:` are written for librdkafka, and Flink uses Java's client. Each property is passed on under
//! Java's name if it means the same there, and is refused otherwise, so that none is silently ignored. This file also
//! sets up the transactions by which a sink writes exactly once.

use weir_planner::{Constant, Options, Value};
use weir_values::duration_text;

use super::diagnostics::Result;
use super::files::absolute_path;
use super::tables::FlinkTable;
use super::translator::Translator;
use crate::sql::MILLISECOND;

/// Property names that only librdkafka has, each with the name for the same property that both clients know.
const ALIASES: [(&str, &str); 7] = [
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.send.max.retries", "retries"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];
/// The properties that have the same name and meaning in both clients.
const SHARED_PROPERTIES: [&str; 11] = [
    "check.crcs",
    "client.id",
    "client.rack",
    "compression.type",
    "linger.ms",
    "max.in.flight.requests.per.connection",
    "max.partition.fetch.bytes",
    "retries",
    "sasl.mechanism",
    "security.protocol",
    TRANSACTION_TIMEOUT,
];
/// weir allows only one value for each of these properties, and the job has that value anyway.
const FIXED_PROPERTIES: [&str; 3] = ["acks", "enable.idempotence", "isolation.level"];
const TRANSACTION_TIMEOUT: &str = "transaction.timeout.ms";
/// The longest timeout that brokers allow by default. A job that is down for longer loses its last output.
const DEFAULT_TRANSACTION_TIMEOUT_MS: i64 = 900_000;
/// The Java package of Kafka's login modules, as it is named in Flink's shaded connector.
const LOGIN_MODULE_PACKAGE: &str = "org.apache.flink.kafka.shaded.org.apache.kafka.common.security";

/// Returns the names and values in the connector's `options:`.
fn properties(options: &Options) -> &[(String, Value)] {
    match options.get("options").map(|value| &value.constant) {
        Some(Constant::Record(properties)) => properties,
        _ => &[],
    }
}

/// Returns the name by which Java's client knows one of librdkafka's properties.
fn java_name(name: &str) -> &str {
    // librdkafka also accepts a topic's properties with this prefix.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == bare).map_or(bare, |(_, shared)| *shared)
}

/// Returns the first value that `options:` gives, under any name, for the property that Java calls `wanted`.
fn property(options: &Options, wanted: &str) -> Result<Option<String>> {
    let found = properties(options).iter().find(|(name, _)| java_name(name) == wanted);
    found.map(|(_, value)| value.spelling()).transpose()
}

impl Translator<'_> {
    /// Copies the connector's `options:` to the options of the Flink table.
    pub(super) fn kafka_properties(&self, options: &Options, table: &mut FlinkTable) -> Result<()> {
        let all = properties(options);
        for (index, (given_name, value)) in all.iter().enumerate() {
            let name = java_name(given_name);
            // A property may be given under two of its names, if both have the same value.
            if let Some((earlier, _)) = all[..index].iter().find(|(earlier, _)| java_name(earlier) == name) {
                if property(options, name)? != Some(value.spelling()?) && !FIXED_PROPERTIES.contains(&name) {
                    let why = format!("`{earlier}` and `{given_name}` are one property, with two values");
                    return self.refuse(&why, "remove one of them from `options:`");
                }
                continue;
            }
            match name {
                _ if SHARED_PROPERTIES.contains(&name) => table.set(&format!("properties.{name}"), value.spelling()?),
                _ if FIXED_PROPERTIES.contains(&name) => {}
                "ssl.ca.location" => {
                    table.set("properties.ssl.truststore.type", "PEM");
                    table.set("properties.ssl.truststore.location", absolute_path(value)?);
                }
                "sasl.username" => {
                    table.set("properties.sasl.jaas.config", self.jaas_config(options, &value.spelling()?)?)
                }
                // The password is part of the JAAS configuration, which is written for `sasl.username`.
                "sasl.password" => {}
                _ => {
                    return self.refuse(
                        &format!("Java's Kafka client has no `{given_name}`, or reads it otherwise"),
                        "remove it from `options:`",
                    );
                }
            }
        }
        Ok(())
    }

    /// Returns the JAAS configuration through which Java's client takes a SASL user and password.
    fn jaas_config(&self, options: &Options, user: &str) -> Result<String> {
        let is_plain = property(options, "sasl.mechanism")?.is_some_and(|mechanism| mechanism == "PLAIN");
        let module = if is_plain { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
        let quoted = |text: String| text.replace('\\', r"\\").replace('"', "\\\"");
        let user = quoted(self.mask(user));
        let password = quoted(self.mask_password(&property(options, "sasl.password")?.unwrap_or_default()));
        Ok(format!(r#"{LOGIN_MODULE_PACKAGE}.{module} required username="{user}" password="{password}";"#))
    }

    /// Makes a sink write exactly once, through Kafka transactions. Warns if a transaction could time out before its
    /// checkpoint commits it.
    pub(super) fn kafka_transactions(&mut self, options: &Options, table: &mut FlinkTable) -> Result<()> {
        table.set("sink.delivery-guarantee", "exactly-once");
        // Two sinks with one prefix would abort each other's transactions.
        let topic = options.positional[0].text()?;
        let prefix =
            format!("weir-{}-{topic}-{}-{:016x}", self.job_name, self.script.inserts.len(), self.job_fingerprint);
        table.set("sink.transactional-id-prefix", prefix);

        let chosen = property(options, TRANSACTION_TIMEOUT)?;
        if chosen.is_none() {
            table.set(&format!("properties.{TRANSACTION_TIMEOUT}"), DEFAULT_TRANSACTION_TIMEOUT_MS);
        }
        let timeout_ms = chosen.and_then(|digits| digits.parse::<i64>().ok()).unwrap_or(DEFAULT_TRANSACTION_TIMEOUT_MS);
        let timeout = timeout_ms.saturating_mul(MILLISECOND);
        // A transaction stays open for a whole interval, then while its checkpoint is taken, and through any restart.
        if self.streaming && self.checkpoint_interval() >= timeout / 2 {
            self.warn(
                &format!(
                    "output waits in an open transaction for `checkpoint.every` ({}), and is lost if that outlasts \
                     `{TRANSACTION_TIMEOUT}` ({}), as it may after a slow checkpoint or an outage",
                    duration_text(self.checkpoint_interval()),
                    duration_text(timeout)
                ),
                "keep `checkpoint.every` well under half of the timeout; to raise that, set it in `options:` and \
                 raise the brokers' `transaction.max.timeout.ms`",
            );
        }
        Ok(())
    }
}
