//! The properties of Flink's Kafka clients: librdkafka's from `options:` in Java's terms, and those of transactions.

use weir_planner::{Constant, Options, Value};
use weir_values::duration_text;

use super::tables::Table;
use super::{Result, Translator};
use crate::sql::MILLISECOND;

/// Names that only librdkafka has, each with the one that it shares with Java's client.
const ALIASES: [(&str, &str); 7] = [
    ("compression.codec", "compression.type"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.send.max.retries", "retries"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];
/// The properties that librdkafka and Java's client share.
const SAME_PROPERTIES: [&str; 11] = [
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
/// weir lets each of these have one value only, and the job has that value anyway.
const FIXED_PROPERTIES: [&str; 3] = ["acks", "enable.idempotence", "isolation.level"];
const TRANSACTION_TIMEOUT: &str = "transaction.timeout.ms";
/// The most that brokers allow by default. A job that is down for longer loses its last output.
const TRANSACTION_TIMEOUT_MS: i64 = 900_000;
const LOGIN_MODULES: &str = "org.apache.flink.kafka.shaded.org.apache.kafka.common.security";

fn properties(options: &Options) -> &[(String, Value)] {
    match options.get("options").map(|value| &value.constant) {
        Some(Constant::Record(properties)) => properties,
        _ => &[],
    }
}

fn java_name(name: &str) -> &str {
    // librdkafka also knows a topic's properties under this prefix.
    let bare = name.strip_prefix("topic.").unwrap_or(name);
    ALIASES.iter().find(|(alias, _)| *alias == bare).map_or(bare, |(_, shared)| *shared)
}

/// `wanted` is Java's name.
fn property(options: &Options, wanted: &str) -> Result<Option<String>> {
    let found = properties(options).iter().find(|(name, _)| java_name(name) == wanted);
    found.map(|(_, value)| value.spelling()).transpose()
}

impl Translator<'_> {
    pub(super) fn kafka_properties(&self, options: &Options, table: &mut Table) -> Result<()> {
        let all = properties(options);
        for (place, (given, value)) in all.iter().enumerate() {
            let name = java_name(given);
            if let Some((earlier, _)) = all[..place].iter().find(|(earlier, _)| java_name(earlier) == name) {
                if property(options, name)? != Some(value.spelling()?) && !FIXED_PROPERTIES.contains(&name) {
                    let why = format!("`{earlier}` and `{given}` are one property, with two values");
                    return self.refuse(&why, "remove one of them from `options:`");
                }
                continue;
            }
            match name {
                _ if SAME_PROPERTIES.contains(&name) => table.set(&format!("properties.{name}"), value.spelling()?),
                _ if FIXED_PROPERTIES.contains(&name) => {}
                "ssl.ca.location" => {
                    table.set("properties.ssl.truststore.type", "PEM");
                    table.set("properties.ssl.truststore.location", self.absolute(value)?);
                }
                "sasl.username" => table.set("properties.sasl.jaas.config", self.login(options, &value.spelling()?)?),
                "sasl.password" => {}
                _ => {
                    return self.refuse(
                        &format!("Java's Kafka client has no `{given}`, or reads it otherwise"),
                        "remove it from `options:`",
                    );
                }
            }
        }
        Ok(())
    }

    fn login(&self, options: &Options, user: &str) -> Result<String> {
        let is_plain = property(options, "sasl.mechanism")?.is_some_and(|mechanism| mechanism == "PLAIN");
        let module = if is_plain { "plain.PlainLoginModule" } else { "scram.ScramLoginModule" };
        let quoted = |text: String| text.replace('\\', r"\\").replace('"', "\\\"");
        let user = quoted(self.shown(user));
        let password = quoted(self.password(&property(options, "sasl.password")?.unwrap_or_default()));
        Ok(format!(r#"{LOGIN_MODULES}.{module} required username="{user}" password="{password}";"#))
    }

    /// Has a sink write exactly once.
    pub(super) fn kafka_transactions(&mut self, options: &Options, table: &mut Table) -> Result<()> {
        table.set("sink.delivery-guarantee", "exactly-once");
        // Two sinks with one prefix would abort each other's transactions.
        let topic = options.positional[0].text()?;
        let prefix = format!("weir-{}-{topic}-{}-{:016x}", self.name, self.script.inserts.len(), self.fingerprint);
        table.set("sink.transactional-id-prefix", prefix);

        let chosen = property(options, TRANSACTION_TIMEOUT)?;
        if chosen.is_none() {
            table.set(&format!("properties.{TRANSACTION_TIMEOUT}"), TRANSACTION_TIMEOUT_MS);
        }
        let timeout_ms = chosen.and_then(|digits| digits.parse::<i64>().ok()).unwrap_or(TRANSACTION_TIMEOUT_MS);
        let timeout = timeout_ms.saturating_mul(MILLISECOND);
        // A transaction stays open for a whole interval, then while its checkpoint is taken, and through any restart.
        if self.streaming && self.checkpoint_every() >= timeout / 2 {
            self.warn(
                &format!(
                    "output waits in an open transaction for `checkpoint.every` ({}), and is lost if that outlasts \
                     `{TRANSACTION_TIMEOUT}` ({}), as it may after a slow checkpoint or an outage",
                    duration_text(self.checkpoint_every()),
                    duration_text(timeout)
                ),
                "keep `checkpoint.every` well under half of the timeout; to raise that, set it in `options:` and \
                 raise the brokers' `transaction.max.timeout.ms`",
            );
        }
        Ok(())
    }
}
