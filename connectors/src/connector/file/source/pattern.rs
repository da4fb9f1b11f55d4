//! Finds the files that a path or a glob stands for.
//!
//! A glob matches hidden files only if its own last name starts with a dot.

use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::path::{self, Component, Path, PathBuf};

use weir_exec::{Error, Result};
use weir_planner::Value;

use crate::descriptor::Checked;

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The path of a file source, which may be a glob.
#[derive(Clone)]
pub(crate) struct FilePattern {
    /// The pattern as it is written in the flow.
    pub text: String,
    /// The folder that the pattern is relative to. It is empty if the pattern is absolute.
    base: PathBuf,
    /// The absolute glob, or `None` if the pattern names one file.
    glob: Option<String>,
}

/// A file that matches a pattern.
pub(crate) struct MatchedFile {
    /// The file's name in positions and messages. It is relative if the pattern is, so that it is the same wherever
    /// weir is started.
    pub name: String,
    pub path: PathBuf,
    pub metadata: Metadata,
}

impl FilePattern {
    pub(crate) fn new(value: &Value) -> Checked<FilePattern> {
        let text = value.text()?;
        let base = if Path::new(text).is_absolute() {
            PathBuf::new()
        } else {
            path::absolute(Path::new(".").join(value.folder())).map_err(|error| {
                value.span.error(format!("cannot find the current directory: {error}"), "run from one that exists")
            })?
        };
        // A file may have brackets in its own name.
        let is_glob = text.contains(WILDCARDS) && !base.join(text).exists();
        if is_glob && let Err(error) = glob::Pattern::new(text) {
            let hint = "use `*`, `?`, `[a-z]`, or `**` for any depth of folders";
            return Err(value.span.error(format!("this is not a valid glob: {}", error.msg), hint));
        }
        let escaped = PathBuf::from(glob::Pattern::escape(&base.to_string_lossy()));
        let glob = is_glob.then(|| escaped.join(text).to_string_lossy().into_owned());
        Ok(FilePattern { text: text.to_string(), base, glob })
    }

    pub(crate) fn path_of(&self, name: &str) -> PathBuf {
        self.base.join(name)
    }

    pub(crate) fn is_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// The file itself, or the folder that a glob's wildcards start in.
    pub(crate) fn root(&self) -> PathBuf {
        self.path_of(&self.text[..self.root_length()])
    }

    /// The part of a glob that follows its root.
    pub(crate) fn glob_from_root(&self) -> String {
        let glob = Path::new(&self.text[self.root_length()..]);
        PathBuf::from_iter(glob.components()).to_string_lossy().into_owned()
    }

    /// Whether a file at `rest` from the root would be listed.
    pub(crate) fn matches_from_root(&self, rest: &Path) -> bool {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        glob::Pattern::new(&self.glob_from_root()).is_ok_and(|wild| wild.matches_path_with(rest, options))
            && (is_hidden(Path::new(&self.text)) || !is_hidden(rest))
    }

    /// The length of the text before the first name that has a wildcard.
    fn root_length(&self) -> usize {
        let Some(first) = self.text.find(WILDCARDS).filter(|_| self.is_glob()) else { return self.text.len() };
        self.text[..first].rfind('/').map_or(0, |slash| slash + 1)
    }

    /// Lists the matching regular files, in name order.
    pub(crate) fn list(&self) -> Result<Vec<MatchedFile>> {
        let Some(glob) = &self.glob else {
            return match self.look_at(self.path_of(&self.text))? {
                Some(found) if !found.metadata.is_file() => Err(Error::outside(
                    format!("{} is not a regular file", self.text),
                    "read a folder with a glob such as \"folder/*.csv\", and a pipe with `source stdin`",
                )),
                found => Ok(Vec::from_iter(found)),
            };
        };
        let mut files = Vec::new();
        let wants_hidden = is_hidden(Path::new(&self.text));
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

    pub(crate) fn nothing_found(&self) -> Error {
        let problem = if self.glob.is_some() { "no file matches" } else { "there is no file" };
        let hint = if self.base.as_os_str().is_empty() {
            "check the path".to_string()
        } else {
            format!("check the path, which is relative to {}", self.base.display())
        };
        Error::outside(format!("{problem} {}", self.text), hint)
    }

    /// Returns `None` if there is nothing at `path`.
    fn look_at(&self, path: PathBuf) -> Result<Option<MatchedFile>> {
        let parts = path.strip_prefix(&self.base).unwrap_or(&path).components();
        let name: PathBuf = parts.filter(|part| *part != Component::CurDir).collect();
        match fs::metadata(&path) {
            Ok(metadata) => Ok(Some(MatchedFile { name: name.to_string_lossy().into_owned(), path, metadata })),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::io("open", &name)(error)),
        }
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
