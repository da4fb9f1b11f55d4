//! Checks `python("model.py", "risk", timeout: 1m)`, and reads the file.
//!
//! The file is read once. Workers are sent those bytes, so they run what the fingerprint covers.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use weir_planner::{PythonDeclaration, Type};
use xxhash_rust::xxh3::Xxh3;

use crate::descriptor::{Checked, positive_duration};

const EXAMPLE: &str = r#"python("model.py", "risk")"#;
const DEFAULT_INTERPRETER: &str = "python3";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_FILE_BYTES: u64 = 16 << 20;

/// All that is needed to start a worker for one function.
pub(super) struct Definition {
    /// The function's name in the flow.
    pub name: String,
    pub parameters: Vec<Type>,
    pub result: Type,
    pub interpreter: PathBuf,
    /// The file's absolute path.
    pub file: PathBuf,
    /// The file's content.
    pub source: Vec<u8>,
    /// The function's name in the file.
    pub function: String,
    /// How long the import, or one call, may take.
    pub timeout: Duration,
}

impl Definition {
    pub(super) fn read(declaration: &PythonDeclaration) -> Checked<Definition> {
        let options = declaration.options;
        options.expect(2, &["timeout"], EXAMPLE)?;
        if declaration.parameters.is_empty() {
            let hint = "it learns the number of rows from its arguments, so pass it a column";
            return Err(options.span.error("a Python function needs at least one parameter", hint));
        }

        let function = options.positional[1].text()?;
        if function.is_empty() || function.contains(|letter: char| letter.is_ascii() && !is_word_character(letter)) {
            return Err(options.positional[1].wrong("the name of a function in the file", r#""risk""#));
        }

        let path = options.positional[0].path()?;
        let unreadable = |error: io::Error| {
            let message = format!("cannot read {}: {error}", path.display());
            options.positional[0].span.error(message, "name a Python file; its path starts at the flow's folder")
        };
        Ok(Definition {
            name: declaration.name.to_string(),
            parameters: declaration.parameters.iter().map(|parameter| parameter.ty.clone()).collect(),
            result: declaration.result.clone(),
            interpreter: declaration.interpreter.unwrap_or(Path::new(DEFAULT_INTERPRETER)).to_path_buf(),
            source: read_source(&path).map_err(unreadable)?,
            file: std::path::absolute(&path).map_err(unreadable)?,
            function: function.to_string(),
            timeout: options.read("timeout", positive_duration)?.unwrap_or(DEFAULT_TIMEOUT),
        })
    }

    /// What stands for the function in fingerprints, which are stored, so the way it is made must not change. The
    /// path, the interpreter and the timeout are left out, so that a flow keeps its state on another machine.
    pub(super) fn identity(&self) -> String {
        let parameters: Vec<String> = self.parameters.iter().map(Type::to_string).collect();
        let mut hash = Xxh3::new();
        hash.update(format!("{}({}) -> {}\0", self.function, parameters.join(", "), self.result).as_bytes());
        hash.update(&self.source);
        format!("python:{:032x}", hash.digest128())
    }
}

fn is_word_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

fn read_source(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a named pipe would wait for a writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a file"));
    }
    let mut source = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut source)?;
    if source.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)));
    }
    Ok(source)
}
