//! Where a topic is, and the librdkafka properties of its clients.
//!
//! A user's properties override weir's defaults, but not the few that a guarantee rests on.

use std::env;
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use weir_planner::{Constant, Options, Value};

use super::trouble::Trouble;
use crate::descriptor::Checked;

const ALL_REPLICAS: &str = "a message that not every replica has can be lost";
const COMMITS_EARLY: &str = "offsets are committed only once a checkpoint holds them";
const USE_BROKERS: &str = "the address is given by `brokers:`";

/// Each property that weir sets itself, the spellings of the value that it gets, and why it gets no other.
const FIXED: [(&str, &[&str], &str); 13] = [
    ("bootstrap.servers", &[], USE_BROKERS),
    ("metadata.broker.list", &[], USE_BROKERS),
    ("group.id", &[], "a source's group is given by `group:`, and a sink needs one of its own"),
    ("transactional.id", &[], "it comes from the state folder, so that a new run shuts out the one before"),
    ("enable.auto.commit", &["false"], COMMITS_EARLY),
    ("auto.commit.enable", &["false"], COMMITS_EARLY),
    ("auto.offset.reset", &["error"], "a reset would skip or repeat messages silently; see `start:` and `purged:`"),
    ("isolation.level", &["read_committed"], "messages of aborted transactions would be read"),
    ("enable.partition.eof", &["true"], "`stop:` and `idle:` need to know where a partition ends"),
    ("enable.idempotence", &["true"], "a retry could double or reorder messages"),
    ("acks", &["all", "-1"], ALL_REPLICAS),
    ("request.required.acks", &["all", "-1"], ALL_REPLICAS),
    ("partitioner", &["murmur2_random"], "a key must stay on the partition that Java clients choose for it"),
];

const SECRET_MARKS: [&str; 6] = ["password", "passphrase", "secret", "key.pem", "oauthbearer.config", "jaas"];
const LONGEST_TOPIC_NAME: usize = 249;
/// As much as librdkafka takes in one fetch, which only a compressed message can exceed.
const LARGEST_READ: usize = 100_000_000;
/// About what librdkafka allocates for a queued message, beside its bytes.
const MESSAGE_OVERHEAD: usize = 400;
/// Long enough for a large checkpoint's output, and within what brokers allow by default.
const TRANSACTION_TIMEOUT_MS: usize = 300_000;

pub struct Endpoint {
    pub topic: String,
    pub brokers: String,
    properties: Vec<(String, String)>,
}

impl Endpoint {
    /// `options` has one value without a name.
    pub fn new(options: &Options) -> Checked<Endpoint> {
        let topic = options.positional[0].text()?;
        let legal = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
        if topic.is_empty() || topic.len() > LONGEST_TOPIC_NAME || !topic.chars().all(legal) {
            return Err(options.positional[0].wrong("a topic's name, of letters, digits and . _ -", r#""sales""#));
        }
        let addresses = options.required("brokers", r#""localhost:9092""#)?;
        let brokers = addresses.list().iter().map(Value::text).collect::<Checked<Vec<_>>>()?.join(",");
        if brokers.trim_matches([' ', ',']).is_empty() {
            return Err(addresses.wrong("a broker's address", r#""localhost:9092""#));
        }
        let properties = options.read("options", properties)?.unwrap_or_default();
        Ok(Endpoint { topic: topic.to_string(), brokers, properties })
    }

    /// Its queues and one fetch together take about a sixteenth of `memory`.
    pub fn consumer_config(&self, group: &str, memory: usize) -> ClientConfig {
        // A fetch grows many times over when it is unpacked into messages.
        let fetch_bytes = (memory / 256).min(16 << 20).max(self.largest_message());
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

    /// Has a consumer of `config` log what its [`Listener`](super::link::Listener) learns the topic's id from.
    pub fn log_metadata(&self, config: &mut ClientConfig) {
        let contexts = match self.property("debug") {
            Some(chosen) if !chosen.is_empty() => format!("metadata,{chosen}"),
            _ => "metadata".to_string(),
        };
        config.set("debug", contexts).set_log_level(RDKafkaLogLevel::Debug);
    }

    /// Its queue takes about a sixteenth of `memory`.
    pub fn producer_config(&self, transactional_id: Option<&str>, memory: usize) -> ClientConfig {
        let queue_bytes = (memory / 32).min(256 << 20).max(2 * self.largest_message());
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

    pub fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(self.number("transaction.timeout.ms").unwrap_or(TRANSACTION_TIMEOUT_MS) as u64)
    }

    /// How long a transaction's message may wait to be delivered. librdkafka allows no more than the transaction has.
    pub fn delivery_timeout(&self) -> Duration {
        let chosen = self.number("message.timeout.ms").filter(|millis| *millis > 0);
        chosen.map_or(self.transaction_timeout(), |millis| Duration::from_millis(millis as u64))
    }

    /// The most bytes that a source reads as one message.
    pub fn largest_read(&self) -> usize {
        self.largest_message().max(LARGEST_READ)
    }

    pub fn wants_debug_log(&self) -> bool {
        self.property("debug").is_some()
    }

    /// `text` without any password that the properties hold.
    pub fn scrubbed(&self, text: &str) -> String {
        let secrets = self.properties.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        secrets.fold(text.to_string(), |text, (_, value)| text.replace(value.as_str(), "[secret]"))
    }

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

    fn largest_message(&self) -> usize {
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
    SECRET_MARKS.iter().any(|mark| name.contains(mark))
}

fn properties(record: &Value) -> Checked<Vec<(String, String)>> {
    let Constant::Record(entries) = &record.constant else {
        return Err(record.wrong("librdkafka properties", r#"{ "security.protocol": "ssl" }"#));
    };
    let mut properties = Vec::new();
    for (name, value) in entries {
        let text = value.spelling()?;
        // librdkafka also knows a topic's properties under this prefix.
        let bare = name.strip_prefix("topic.").unwrap_or(name);
        match FIXED.iter().find(|(fixed, ..)| *fixed == bare) {
            Some((_, same, _)) if same.contains(&text.as_str()) => {}
            Some((.., reason)) => {
                return Err(value.span.error(format!("`{name}` cannot be set: {reason}"), "remove it from `options:`"));
            }
            None => {
                check_property(name, &text, value)?;
                // Under two names, it would be left to chance whether this or weir's default wins.
                let is_timeout = matches!(bare, "delivery.timeout.ms" | "message.timeout.ms");
                properties.push((if is_timeout { "message.timeout.ms".to_string() } else { name.clone() }, text));
            }
        }
    }
    Ok(properties)
}

fn check_property(name: &str, text: &str, value: &Value) -> Checked<()> {
    // Setting this one runs the libraries that it names, which a check must not do.
    if name == "plugin.library.paths" {
        return Ok(());
    }
    let Err(error) = ClientConfig::new().set(name, text).create_native_config() else { return Ok(()) };
    let why = Trouble::from(error).text;
    let why = if is_secret(name) && !text.is_empty() { why.replace(text, "[secret]") } else { why };
    Err(value.span.error(format!("librdkafka refuses `{name}`: {why}"), "its CONFIGURATION.md lists the properties"))
}
