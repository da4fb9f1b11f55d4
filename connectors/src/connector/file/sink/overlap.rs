//! Finds file sinks that would write over the flow's own input, or over each other.
//!
//! Paths are compared as the files that they lead to, whether or not those exist yet. No file is opened.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use weir_dsl::Diagnostic;
use weir_planner::physical::{Op, Plan};
use weir_planner::{Sink, Value};

use super::{FileSinkOptions, WriteMode};
use crate::connector::file::real_path::resolved;
use crate::connector::file::source::{FilePattern, MatchedFile};
use crate::connector::file::{NAME, PlannedSource, file_sources};
use crate::descriptor::Checked;

const NEW_PATH: &str = "give the sink a path that no source reads";

/// Refuses what would lose rows, and warns of a sink whose output a source would read.
pub(crate) fn check(plan: &Plan) -> Checked<Vec<Diagnostic>> {
    let mut outputs: Vec<SinkFile> = Vec::new();
    for node in &plan.nodes {
        let Op::Sink(sink) = &node.op else { continue };
        let Some(output) = SinkFile::of(sink, node.stage.line)? else { continue };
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
    let must_list = outputs.iter().any(|output| output.existing.is_some());
    for source in file_sources(plan) {
        let input = SourceFiles::of(source, must_list)?;
        for output in &outputs {
            if let Some(warning) = output.check_against(&input)?
                && !warnings.contains(&warning)
            {
                warnings.push(warning);
            }
        }
    }
    Ok(warnings)
}

/// The files that one source reads.
struct SourceFiles {
    pattern: FilePattern,
    /// Whether the source goes on looking for files during the run.
    is_live: bool,
    /// Where the part of the pattern that has no wildcard leads.
    root: PathBuf,
    /// The files that match now. They are listed only if some sink's file exists already.
    files: Vec<MatchedFile>,
}

impl SourceFiles {
    fn of(PlannedSource { source, is_live }: PlannedSource, must_list: bool) -> Checked<SourceFiles> {
        let pattern = FilePattern::new(&source.options.positional[0])?;
        // A pattern that cannot be listed stops the run before any sink starts.
        let files = if must_list { pattern.list().unwrap_or_default() } else { Vec::new() };
        Ok(SourceFiles { root: resolved(&pattern.root()), pattern, is_live, files })
    }

    /// Whether the source would read a file at `path`, if there were one.
    fn would_find(&self, path: &Path) -> bool {
        path.strip_prefix(&self.root).is_ok_and(|rest| self.pattern.matches_from_root(rest))
    }
}

/// The file that one sink writes.
struct SinkFile<'a> {
    /// The path as the flow gives it.
    value: &'a Value,
    /// The sink's line in the flow.
    line: usize,
    write_mode: WriteMode,
    /// The resolved path of the file, or of the first part.
    path: PathBuf,
    /// What is at that path now, if anything.
    existing: Option<Metadata>,
}

impl<'a> SinkFile<'a> {
    /// Returns `None` unless the sink writes a regular file. A device or a pipe may be shared.
    fn of(sink: &'a Sink, line: usize) -> Checked<Option<SinkFile<'a>>> {
        let Some(options) = sink.options.as_ref().filter(|options| options.kind == NAME) else { return Ok(None) };
        let (write_mode, written) = FileSinkOptions::read(options)?.write_mode(sink.emit);
        if fs::metadata(&written).is_ok_and(|found| !found.is_file()) {
            return Ok(None);
        }
        let path = resolved(&written);
        let existing = fs::metadata(&path).ok();
        Ok(Some(SinkFile { value: &options.positional[0], line, write_mode, path, existing }))
    }

    fn is_file(&self, other: &Metadata) -> bool {
        self.existing.as_ref().is_some_and(|own| (own.dev(), own.ino()) == (other.dev(), other.ino()))
    }

    /// Whether two sinks write the same file. Only writing in place reaches through a hard link.
    fn collides_with(&self, other: &SinkFile) -> bool {
        let in_place = self.write_mode == WriteMode::InPlace && other.write_mode == WriteMode::InPlace;
        self.path == other.path || (in_place && other.existing.as_ref().is_some_and(|file| self.is_file(file)))
    }

    /// Fails if this sink would destroy the source's input. Returns a warning if the source would read its output.
    fn check_against(&self, input: &SourceFiles) -> Checked<Option<Diagnostic>> {
        let in_place = self.write_mode == WriteMode::InPlace;
        let is_ours =
            |found: &MatchedFile| self.is_file(&found.metadata) && (in_place || resolved(&found.path) == self.path);
        let is_read = input.files.iter().any(is_ours);
        if !is_read && !input.would_find(&self.path) {
            return Ok(None);
        }
        let name = self.value.text()?;
        let pattern = &input.pattern.text;
        let is_glob = input.pattern.is_glob();
        let file = format!("{name}, which the source of {pattern} reads");
        let message = match self.write_mode {
            WriteMode::InPlace if is_read || input.is_live || !is_glob => {
                return Err(self.value.span.error(format!("this sink would write over {file}"), NEW_PATH));
            }
            WriteMode::InPlace => format!("{name} matches {pattern}, so once it is there, this flow will be refused"),
            WriteMode::Parts if is_glob => {
                format!("the parts of {name} match {pattern}, so they will be read as input")
            }
            WriteMode::Parts => return Ok(None),
            WriteMode::WhenStopped if is_read => {
                format!("this sink replaces {file}; if the run is stopped early, the rows not yet read are lost")
            }
            _ if is_read => format!("this sink replaces {file}, so the next run reads this one's result"),
            _ => format!("{name} matches {pattern}, so the next run reads this one's result"),
        };
        Ok(Some(self.value.span.error(message, NEW_PATH)))
    }
}
