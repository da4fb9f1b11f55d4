//! Lists the connectors, so that the `mod` line of a connector's folder is all that registers it.
//!
//! A macro could declare a module and list it in one line too, but rustfmt does not follow a module declared in one.

use std::path::Path;
use std::{env, fs, io};

const DECLARATIONS: &str = "src/connector/mod.rs";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={DECLARATIONS}");
    let mut lists = Vec::new();
    for line in fs::read_to_string(DECLARATIONS)?.lines() {
        let declared = line.split_once("mod ").filter(|(before, _)| before.is_empty() || before.starts_with("pub"));
        if let Some((folder, _)) = declared.and_then(|(_, rest)| rest.split_once(';')) {
            lists.push(format!("{folder}::CONNECTORS"));
        }
    }
    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("Cargo did not set OUT_DIR"))?;
    fs::write(Path::new(&out).join("connectors.rs"), format!("&[{}]", lists.join(", ")))
}
