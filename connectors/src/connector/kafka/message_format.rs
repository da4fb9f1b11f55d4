//! Reads the `format:` of a Kafka source or sink, and refuses any option that means nothing in that format.

use weir_planner::{OptionSpec, Options};

use crate::descriptor::Checked;
use crate::format::Format;
use crate::net::http::HttpEndpoint;

/// The options that say how to reach a schema registry.
pub(crate) const REGISTRY_OPTIONS: &[OptionSpec] = &[
    OptionSpec::secret("registry"),
    OptionSpec::harmless("ca"),
    OptionSpec::secret("headers"),
    OptionSpec::harmless("timeout"),
];
const REGISTRY_EXAMPLE: &str = "http://localhost:8081";

const TEXT_FORMATS: &[&str] = &["json", "csv", "tsv"];
const FORMATS: [&str; 6] = ["json", "csv", "tsv", "debezium", "avro", "lines"];
/// Each option that only some formats take, with the names of those formats.
const FORMAT_SPECIFIC_OPTIONS: [(&str, &[&str]); 11] = [
    ("delimiter", TEXT_FORMATS),
    ("quote", TEXT_FORMATS),
    ("escape", TEXT_FORMATS),
    ("null", TEXT_FORMATS),
    ("decimal", TEXT_FORMATS),
    ("decimal_strings", &["debezium"]),
    ("registry", &["avro"]),
    ("ca", &["avro"]),
    ("headers", &["avro"]),
    ("timeout", &["avro"]),
    ("subject", &["avro"]),
];

/// How the values of a topic's messages are encoded.
pub(crate) enum TopicFormat {
    Text(Format),
    Debezium,
    /// Avro in Confluent's wire format. The endpoint is that of the schema registry.
    Avro(Box<HttpEndpoint>),
}

impl TopicFormat {
    /// Reads `format:`, whose default is JSON.
    pub(crate) fn read(options: &Options) -> Checked<TopicFormat> {
        let name = options.read("format", |format| format.one_of("format", &FORMATS.map(|name| (name, name))))?;
        let name = name.unwrap_or("json");
        for (option, formats) in FORMAT_SPECIFIC_OPTIONS {
            if let Some(value) = options.get(option).filter(|_| !formats.contains(&name)) {
                let hint = format!("remove it; it goes with `format: {}`", formats.join("` or `"));
                return Err(value.span.error(format!("`{option}:` means nothing in this format"), hint));
            }
        }

        if name != "avro" {
            // Only Avro has a choice of key formats, so this only checks the option.
            options.read("key_format", |value| value.one_of("key format", &[("text", ())]))?;
        }

        Ok(match name {
            "avro" => {
                let url = options.required("registry", &format!("\"{REGISTRY_EXAMPLE}\""))?;
                TopicFormat::Avro(Box::new(HttpEndpoint::new(url, options, REGISTRY_EXAMPLE)?))
            }
            "debezium" => TopicFormat::Debezium,
            "csv" => TopicFormat::Text(Format::Csv),
            "tsv" => TopicFormat::Text(Format::Tsv),
            "lines" => TopicFormat::Text(Format::Lines),
            _ => TopicFormat::Text(Format::Json),
        })
    }
}
