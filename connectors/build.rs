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
        if let Some(folder) = declared_module(line) {
            lists.push(format!("{folder}::CONNECTORS"));
        }
    }

    let out = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("Cargo did not set OUT_DIR"))?;
    fs::write(Path::new(&out).join("connectors.rs"), format!("&[{}]", lists.join(", ")))
}

/// The name of the module that `line` declares, as in `mod kafka;` or `pub mod file;`.
fn declared_module(line: &str) -> Option<&str> {
    let (visibility, rest) = line.split_once("mod ")?;
    let (name, _) = rest.split_once(';')?;
    (visibility.is_empty() || visibility.starts_with("pub")).then_some(name)
}
