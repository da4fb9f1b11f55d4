//! Finds the files that a path or a glob stands for.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{self, Component, Path, PathBuf};

use weir_exec::{Error, Result};
use weir_planner::Value;

use crate::descriptor::Checked;

const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone)]
pub struct Pattern {
    /// As it is written in the flow.
    pub text: String,
    /// What it is relative to; empty if it is absolute.
    base: PathBuf,
    glob: Option<String>,
}

pub struct Found {
    /// Relative if the pattern is, so that it is the same wherever weir is started.
    pub name: String,
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl Pattern {
    pub fn new(value: &Value) -> Checked<Pattern> {
        let text = value.text()?;
        let base = match Path::new(text).is_absolute() {
            true => PathBuf::new(),
            false => path::absolute(Path::new(".").join(value.folder())).map_err(|error| {
                value.span.error(format!("cannot find the current directory: {error}"), "run from one that exists")
            })?,
        };
        // A file may have brackets in its own name.
        let is_glob = text.contains(WILDCARDS) && !base.join(text).exists();
        if is_glob && let Err(error) = glob::Pattern::new(text) {
            let hint = "use `*`, `?`, `[a-z]`, or `**` for any depth of folders";
            return Err(value.span.error(format!("this is not a valid glob: {}", error.msg), hint));
        }
        let escaped = PathBuf::from(glob::Pattern::escape(&base.to_string_lossy()));
        let glob = is_glob.then(|| escaped.join(text).to_string_lossy().into_owned());
        Ok(Pattern { text: text.to_string(), base, glob })
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.base.join(name)
    }

    pub fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// The file itself, or the folder that a glob's wildcards start in.
    pub fn root(&self) -> PathBuf {
        self.path_of(self.split().0)
    }

    pub fn glob_from_root(&self) -> String {
        PathBuf::from_iter(Path::new(self.split().1).components()).to_string_lossy().into_owned()
    }

    /// Whether a file at `rest` from the root would be listed.
    pub fn matches_from_root(&self, rest: &Path) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(&self.glob_from_root()).is_ok_and(|wild| wild.matches_path_with(rest, options))
            && (is_hidden(Path::new(&self.text)) || !is_hidden(rest))
    }

    /// The text before the first name that has a wildcard, and the rest.
    fn split(&self) -> (&str, &str) {
        let Some(first) = self.text.find(WILDCARDS).filter(|_| self.is_glob()) else { return (self.text.as_str(), "") };
        self.text.split_at(self.text[..first].rfind('/').map_or(0, |slash| slash + 1))
    }

    /// In name order.
    pub fn list(&self) -> Result<Vec<Found>> {
        let Some(glob) = &self.glob else {
            return match self.look_at(self.path_of(&self.text))? {
                Some(found) if !found.metadata.is_file() => Err(Error::outside(
                    format!("{} is not a regular file", self.text),
                    "read a folder with a glob such as \"folder/*.csv\", and a pipe with `source stdin`",
                )),
                found => Ok(Vec::from_iter(found)),
            };
        };
        let (mut files, wants_hidden) = (Vec::new(), is_hidden(Path::new(&self.text)));
        for path in glob::glob(glob).map_err(|error| Error::outside(error, "check the glob"))? {
            let path = path.map_err(|error| {
                let folder = error.path().to_path_buf();
                Error::io("list", &folder)(error.into())
            })?;
            if wants_hidden || !is_hidden(&path) {
                files.extend(self.look_at(path)?.filter(|found| found.metadata.is_file()));
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    pub fn nothing_found(&self) -> Error {
        let problem = if self.glob.is_some() { "no file matches" } else { "there is no file" };
        let hint = match self.base.as_os_str().is_empty() {
            true => "check the path".to_string(),
            false => format!("check the path, which is relative to {}", self.base.display()),
        };
        Error::outside(format!("{problem} {}", self.text), hint)
    }

    fn look_at(&self, path: PathBuf) -> Result<Option<Found>> {
        let parts = path.strip_prefix(&self.base).unwrap_or(&path).components();
        let name: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        match fs::metadata(&path) {
            Ok(metadata) => Ok(Some(Found { name: name.to_string_lossy().into_owned(), path, metadata })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("open", &name)(error)),
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
