//! A topic's `format:`, and the options that go with only some formats.

use weir_planner::{OptionSpec, Options};

use crate::descriptor::Checked;
use crate::format::Format;
use crate::net::http::Endpoint;

pub const REGISTRY_OPTIONS: &[OptionSpec] = &[
    OptionSpec::secret("registry"),
    OptionSpec::harmless("ca"),
    OptionSpec::secret("headers"),
    OptionSpec::harmless("timeout"),
];
const REGISTRY_EXAMPLE: &str = "http://localhost:8081";

const TEXT: &[&str] = &["json", "csv", "tsv"];
const ALL: [&str; 5] = ["json", "csv", "tsv", "debezium", "avro"];
/// Each option that not every format takes, and those that do.
const PARTICULAR: [(&str, &[&str]); 11] = [
    ("delimiter", TEXT),
    ("quote", TEXT),
    ("escape", TEXT),
    ("null", TEXT),
    ("decimal", TEXT),
    ("decimal_strings", &["debezium"]),
    ("registry", &["avro"]),
    ("ca", &["avro"]),
    ("headers", &["avro"]),
    ("timeout", &["avro"]),
    ("subject", &["avro"]),
];

pub enum Encoding {
    Text(Format),
    Debezium,
    /// With its schema registry.
    Avro(Box<Endpoint>),
}

impl Encoding {
    pub fn read(options: &Options) -> Checked<Encoding> {
        let name = options.read("format", |format| format.one_of("format", &ALL.map(|name| (name, name))))?;
        let name = name.unwrap_or("json");
        for (option, formats) in PARTICULAR {
            if let Some(value) = options.get(option).filter(|_| !formats.contains(&name)) {
                let hint = format!("remove it; it goes with `format: {}`", formats.join("` or `"));
                return Err(value.span.error(format!("`{option}:` means nothing in this format"), hint));
            }
        }
        if name != "avro" {
            options.read("key_format", |value| value.one_of("key format", &[("text", ())]))?;
        }
        Ok(match name {
            "avro" => {
                let url = options.required("registry", &format!("\"{REGISTRY_EXAMPLE}\""))?;
                Encoding::Avro(Box::new(Endpoint::new(url, options, REGISTRY_EXAMPLE)?))
            }
            "debezium" => Encoding::Debezium,
            "csv" => Encoding::Text(Format::Csv),
            "tsv" => Encoding::Text(Format::Tsv),
            _ => Encoding::Text(Format::Json),
        })
    }
}
