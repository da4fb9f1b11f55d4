//! Finds file sinks that would write over the flow's own input, or over each other.
//!
//! Paths are compared as the files that they lead to, whether or not those exist yet. No file is opened.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use weir_dsl::Diagnostic;
use weir_planner::{Op, Plan, Sink, Source, Value};

use super::{FileSinkOptions, Writing};
use crate::connector::file::real_path::resolved;
use crate::connector::file::source::{Found, Pattern};
use crate::connector::file::{NAME, file_sources};
use crate::descriptor::{Checked, SinkConnector};

const NEW_PATH: &str = "give the sink a path that no source reads";

/// Refuses what would lose rows, and warns of a sink whose output a source would read.
pub fn check(plan: &Plan) -> Checked<Vec<Diagnostic>> {
    let mut outputs: Vec<Output> = Vec::new();
    for node in &plan.nodes {
        let Op::Sink(sink) = &node.op else { continue };
        let Some(output) = Output::of(sink, node.stage.line)? else { continue };
        if let Some(other) = outputs.iter().find(|other| other.collides_with(&output)) {
            let message = format!("the sink on line {} writes to {} too", other.line, output.value.text()?);
            let hint = "give each sink its own path, or `union` the streams and write them with one";
            return Err(output.value.span.error(message, hint));
        }
        outputs.push(output);
    }
    let mut warnings = Vec::new();
    if outputs.is_empty() {
        return Ok(warnings);
    }
    let lists = outputs.iter().any(|output| output.existing.is_some());
    for (source, is_live) in file_sources(plan) {
        let input = Input::of(source, is_live, lists)?;
        for output in &outputs {
            let warning = output.against(&input)?.filter(|warning| !warnings.contains(warning));
            warnings.extend(warning);
        }
    }
    Ok(warnings)
}

struct Input {
    pattern: Pattern,
    is_live: bool,
    /// Where the part of the pattern that has no wildcard leads.
    root: PathBuf,
    files: Vec<Found>,
}

impl Input {
    fn of(source: &Source, is_live: bool, lists: bool) -> Checked<Input> {
        let pattern = Pattern::new(&source.options.positional[0])?;
        // A pattern that cannot be listed stops the run before any sink starts.
        let files = if lists { pattern.list().unwrap_or_default() } else { Vec::new() };
        Ok(Input { root: resolved(&pattern.root()), pattern, is_live, files })
    }

    fn would_find(&self, path: &Path) -> bool {
        path.strip_prefix(&self.root).is_ok_and(|rest| self.pattern.matches_from_root(rest))
    }
}

struct Output<'a> {
    value: &'a Value,
    line: usize,
    writing: Writing,
    /// Resolved. For parts, that of the first.
    path: PathBuf,
    existing: Option<Metadata>,
}

impl<'a> Output<'a> {
    /// None unless it writes a regular file: a device or a pipe may be shared.
    fn of(sink: &'a Sink, line: usize) -> Checked<Option<Output<'a>>> {
        let Some(options) = sink.options.as_ref().filter(|options| options.kind == NAME) else { return Ok(None) };
        let (writing, written) = FileSinkOptions::parse(options, &[])?.writing(sink.emit);
        if fs::metadata(&written).is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        let path = resolved(&written);
        let existing = fs::metadata(&path).ok();
        Ok(Some(Output { value: &options.positional[0], line, writing, path, existing }))
    }

    fn is_file(&self, other: &Metadata) -> bool {
        self.existing.as_ref().is_some_and(|own| (own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    /// Only writing in place reaches through a hard link.
    fn collides_with(&self, other: &Output) -> bool {
        let in_place = self.writing == Writing::InPlace && other.writing == Writing::InPlace;
        self.path == other.path || (in_place && other.existing.as_ref().is_some_and(|file| self.is_file(file)))
    }

    fn against(&self, input: &Input) -> Checked<Option<Diagnostic>> {
        let in_place = self.writing == Writing::InPlace;
        let is_ours = |found: &Found| self.is_file(&found.metadata) && (in_place || resolved(&found.path) == self.path);
        let is_read = input.files.iter().any(is_ours);
        if !is_read && !input.would_find(&self.path) {
            return Ok(None);
        }
        let (name, pattern, is_glob) = (self.value.text()?, &input.pattern.text, input.pattern.is_glob());
        let file = format!("{name}, which the source of {pattern} reads");
        let message = match self.writing {
            Writing::InPlace if is_read || input.is_live || !is_glob => {
                return Err(self.value.span.error(format!("this sink would write over {file}"), NEW_PATH));
            }
            Writing::InPlace => format!("{name} matches {pattern}, so once it is there, this flow will be refused"),
            Writing::Parts if is_glob => format!("the parts of {name} match {pattern}, so they will be read as input"),
            Writing::Parts => return Ok(None),
            Writing::WhenStopped if is_read => {
                format!("this sink replaces {file}; if the run is stopped early, the rows not yet read are lost")
            }
            _ if is_read => format!("this sink replaces {file}, so the next run reads this one's result"),
            _ => format!("{name} matches {pattern}, so the next run reads this one's result"),
        };
        Ok(Some(self.value.span.error(message, NEW_PATH)))
    }
}
