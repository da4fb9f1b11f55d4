//! Says where a topic is, and builds the librdkafka configuration of its consumers and producers.
//!
//! The properties in a flow's `options:` override weir's defaults. The few properties on which a guarantee rests cannot
//! be changed, and the check of the flow says why.

use std::env;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use weir_planner::{Constant, Options, Value};

use super::error::ClientError;
use crate::descriptor::Checked;

const ALL_REPLICAS: &str = "a message that not every replica has can be lost";
const COMMITS_EARLY: &str = "offsets are committed only once a checkpoint holds them";
const USE_BROKERS: &str = "the address is given by `brokers:`";

/// A librdkafka property that weir sets itself, and that a flow cannot change.
struct FixedProperty {
    name: &'static str,
    /// The ways to write the value that weir gives it. A flow may repeat that value, to no effect.
    accepted: &'static [&'static str],
    /// Why it can have no other value.
    reason: &'static str,
}

const fn fixed(name: &'static str, accepted: &'static [&'static str], reason: &'static str) -> FixedProperty {
    FixedProperty { name, accepted, reason }
}

const FIXED_PROPERTIES: [FixedProperty; 13] = [
    fixed("bootstrap.servers", &[], USE_BROKERS),
    fixed("metadata.broker.list", &[], USE_BROKERS),
    fixed("group.id", &[], "a source's group is given by `group:`, and a sink needs one of its own"),
    fixed("transactional.id", &[], "it comes from the state folder, so that a new run shuts out the one before"),
    fixed("enable.auto.commit", &["false"], COMMITS_EARLY),
    fixed("auto.commit.enable", &["false"], COMMITS_EARLY),
    fixed(
        "auto.offset.reset",
        &["error"],
        "a reset would skip or repeat messages silently; see `start:` and `purged:`",
    ),
    fixed("isolation.level", &["read_committed"], "messages of aborted transactions would be read"),
    fixed("enable.partition.eof", &["true"], "`stop:` and `idle:` need to know where a partition ends"),
    fixed("enable.idempotence", &["true"], "a retry could double or reorder messages"),
    fixed("acks", &["all", "-1"], ALL_REPLICAS),
    fixed("request.required.acks", &["all", "-1"], ALL_REPLICAS),
    fixed("partitioner", &["murmur2_random"], "a key must stay on the partition that Java clients choose for it"),
];

/// A property holds a secret if its name contains one of these.
const SECRET_NAME_PARTS: [&str; 6] = ["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"];
const MAX_TOPIC_NAME: usize = 249;
/// The most bytes that librdkafka takes in one fetch. Only a compressed message can be larger.
const MAX_FETCH_BYTES: usize = 100_000_000;
/// Roughly how many bytes librdkafka allocates for a queued message, on top of its key and value.
const MESSAGE_OVERHEAD: usize = 400;
/// The default timeout is long enough for a large checkpoint's output, and within what brokers allow by default.
const TRANSACTION_TIMEOUT_MS: usize = 300_000;

/// A topic, the brokers that serve it, and the flow's settings for its clients.
pub(crate) struct KafkaEndpoint {
    pub topic: String,
    /// The bootstrap servers, separated by commas.
    pub brokers: String,
    /// The name and value of each librdkafka property in `options:`.
    properties: Vec<(String, String)>,
}

impl KafkaEndpoint {
    /// Reads the topic's name, `brokers:` and `options:`. The caller has checked that there is one value without a
    /// name.
    pub(crate) fn new(options: &Options) -> Checked<KafkaEndpoint> {
        let topic = options.positional[0].text()?;
        let legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        if topic.is_empty() || topic.len() > MAX_TOPIC_NAME || !topic.chars().all(legal) {
            return Err(options.positional[0].wrong("a topic's name, of letters, digits and . _ -", r#""sales""#));
        }

        let addresses = options.required("brokers", r#""localhost:9092""#)?;
        let brokers = addresses.list().iter().map(Value::text).collect::<Checked<Vec<_>>>()?.join(",");
        if brokers.trim_matches([' ', ',']).is_empty() {
            return Err(addresses.wrong("a broker's address", r#""localhost:9092""#));
        }

        let properties = options.read("options", properties)?.unwrap_or_default();
        Ok(KafkaEndpoint { topic: topic.to_string(), brokers, properties })
    }

    /// Configures a consumer whose queues and one fetch together take about a sixteenth of the `memory` budget.
    pub(crate) fn consumer_config(&self, group: &str, memory: usize) -> ClientConfig {
        // A fetch grows many times over when it is unpacked into messages.
        let fetch_bytes = (memory / 256).min(16 << 20).max(self.max_message_bytes());
        let mut config = self.config(&[
            ("queued.min.messages", (memory / 32 / MESSAGE_OVERHEAD).clamp(1_000, 1_000_000)),
            ("queued.max.messages.kbytes", (memory / 64 / 1024).clamp(256, 256 << 10)),
            ("fetch.max.bytes", fetch_bytes),
            // By default a full queue stops fetching for a second, in which it would be emptied many times.
            ("fetch.queue.backoff.ms", 2),
            ("fetch.wait.max.ms", 50),
            // A broker sends its files as they are on disk, so only the reader can notice damage.
            ("check.crcs", 1),
        ]);
        config
            .set("group.id", group)
            .set("enable.auto.commit", "false")
            .set("auto.offset.reset", "error")
            .set("isolation.level", "read_committed")
            .set("enable.partition.eof", "true");
        config
    }

    /// Turns on the debug log of metadata in a consumer's `config`. librdkafka reports a change of the topic's id only
    /// there, and [`ClientCallbacks`](super::connection::ClientCallbacks) watches for it.
    pub(crate) fn log_metadata(&self, config: &mut ClientConfig) {
        let contexts = match self.property("debug") {
            Some(chosen) if !chosen.is_empty() => format!("metadata,{chosen}"),
            _ => "metadata".to_string(),
        };
        config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
    }

    /// Configures a producer whose queue takes about a sixteenth of the `memory` budget.
    pub(crate) fn producer_config(&self, transactional_id: Option<&str>, memory: usize) -> ClientConfig {
        let queue_bytes = (memory / 32).min(256 << 20).max(2 * self.max_message_bytes());
        let mut config = self.config(&[
            ("queue.buffering.max.messages", (memory / 32 / MESSAGE_OVERHEAD).clamp(1_000, 1_000_000)),
            ("queue.buffering.max.kbytes", queue_bytes / 1024),
            match transactional_id {
                Some(_) => ("transaction.timeout.ms", TRANSACTION_TIMEOUT_MS),
                // Nothing else holds a copy of the message, so it is never given up.
                None => ("message.timeout.ms", 0),
            },
        ]);
        config
            .set("enable.idempotence", "true")
            .set("partitioner", "murmur2_random")
            .set("delivery.report.only.error", "true");
        if let Some(id) = transactional_id {
            config.set("transactional.id", id);
        }
        config
    }

    pub(crate) fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(self.number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS) as u64)
    }

    /// How long a transaction's message may wait to be delivered. librdkafka allows no more than the transaction has.
    pub(crate) fn delivery_timeout(&self) -> Duration {
        let chosen = self.number("message.timeout.ms").filter(|millis| *millis > 0);
        chosen.map_or(self.transaction_timeout(), |millis| Duration::from_millis(millis as u64))
    }

    /// The most bytes that a source reads as one message.
    pub(crate) fn max_read_bytes(&self) -> usize {
        self.max_message_bytes().max(MAX_FETCH_BYTES)
    }

    /// Whether the flow sets librdkafka's `debug`, in which case the log is shown as warnings.
    pub(crate) fn wants_debug_log(&self) -> bool {
        self.property("debug").is_some()
    }

    /// Returns `text` with every secret from the properties hidden.
    pub(crate) fn redact(&self, text: &str) -> String {
        let secrets = self.properties.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(text.to_string(), |text, (_, value)| text.replace(value.as_str(), "[secret]"))
    }

    /// Builds what all clients' configurations share. The flow's properties override the `defaults`.
    fn config(&self, defaults: &[(&str, usize)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.brokers).set("client.id", "weir");
        if self.property("reconnect.backoff.ms").is_none() {
            config.set("reconnect.backoff.max.ms", "1000");
        }
        if self.property("ssl.ca.pem").is_none() {
            // The bundled OpenSSL does not know where this system keeps its authorities.
            let chosen = env::var("SSL_CERT_FILE").ok().filter(|file| !file.is_empty());
            config.set("ssl.ca.location", chosen.as_deref().unwrap_or("probe"));
        }
        config.extend(defaults.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        config.extend(self.properties.iter().cloned());
        config.set_log_level(if self.wants_debug_log() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Critical });
        config
    }

    fn max_message_bytes(&self) -> usize {
        self.number("message.max.bytes").unwrap_or(1_000_000)
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.property(name)?.parse().ok()
    }

    fn property(&self, name: &str) -> Option<&str> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }
}

fn is_secret(name: &str) -> bool {
    SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
}

/// Reads and checks the record in `options:`.
fn properties(record: &Value) -> Checked<Vec<(String, String)>> {
    let Constant::Record(entries) = &record.constant else {
        return Err(record.wrong("librdkafka properties", r#"{ "security.protocol": "ssl" }"#));
    };
    let mut properties = Vec::new();
    for (name, value) in entries {
        let text = value.spelling()?;
        // librdkafka also knows a topic's properties under this prefix.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        match FIXED_PROPERTIES.iter().find(|property| property.name == bare) {
            Some(property) if property.accepted.contains(&text.as_str()) => {}
            Some(FixedProperty { reason, .. }) => {
                return Err(value.span.error(format!("`{name}` cannot be set: {reason}"), "remove it from `options:`"));
            }
            None => {
                check_property(name, &text, value)?;
                // This property has two names. If the flow used one and weir's default the other, either might win.
                let is_timeout = matches!(bare, "delivery.timeout.ms" | "message.timeout.ms");
                properties.push((if is_timeout { "message.timeout.ms".to_string() } else { name.clone() }, text));
            }
        }
    }
    Ok(properties)
}

/// Asks librdkafka whether it accepts `text` for the property `name`. An error points at `value`.
fn check_property(name: &str, text: &str, value: &Value) -> Checked<()> {
    // Setting this one runs the libraries that it names, which a check must not do.
    if name == "plugin.library.paths" {
        return Ok(());
    }
    let Err(error) = ClientConfig::new().set(name, text).create_native_config() else { return Ok(()) };
    let why = ClientError::from(error).text;
    let why = if is_secret(name) && !text.is_empty() { why.replace(text, "[secret]") } else { why };
    Err(value.span.error(format!("librdkafka refuses `{name}`: {why}"), "its CONFIGURATION.md lists the properties"))
}
