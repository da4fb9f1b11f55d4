//! Local files, as a source and as a sink.

pub(crate) mod real_path;
mod sink;
pub(crate) mod source;

use weir_planner::physical::{Op, Plan};
use weir_planner::{DataLocation, Source};

use crate::descriptor::{Connector, Dataset, RedactedOptions, SinkDescriptor, SourceDescriptor};
use sink::FileSinkOptions;
use source::FileSourceOptions;

const NAME: &str = "file";

pub(crate) const CONNECTORS: &[Connector] = &[Connector {
    name: NAME,
    title: NAME,
    location: DataLocation::Local,
    dataset,
    source: Some(SourceDescriptor::new::<FileSourceOptions>(r#"file("sales-*.csv")"#)),
    sink: Some(SinkDescriptor::new::<FileSinkOptions>(r#"file("totals.csv")"#)),
    service: None,
}];

/// Names a file for lineage, by its absolute path where that is safe.
fn dataset(options: &RedactedOptions) -> Dataset {
    let path = options.target();
    Dataset { namespace: NAME.into(), name: absolute_path(options, &path).unwrap_or(path) }
}

/// Returns `None` if the path holds a secret. Making it absolute could change the secret's spelling, so that it would
/// no longer be redacted.
fn absolute_path(options: &RedactedOptions, shown_path: &str) -> Option<String> {
    let path = options.unredacted.positional.first().filter(|path| path.text().is_ok_and(|text| text == shown_path))?;
    Some(options.secrets.redact(&std::path::absolute(path.path().ok()?).ok()?.to_string_lossy()))
}

/// A file source of a plan.
struct PlannedSource<'a> {
    source: &'a Source,
    /// Whether it goes on looking for files during the run.
    is_live: bool,
}

/// Lists a plan's file sources, including those of its lookups.
fn file_sources(plan: &Plan) -> Vec<PlannedSource<'_>> {
    let mut sources = Vec::new();
    for node in &plan.nodes {
        match &node.op {
            Op::Source(source) if source.options.kind == NAME => {
                sources.push(PlannedSource { source, is_live: !source.bounded })
            }
            Op::Join(join) => {
                for PlannedSource { source, is_live } in file_sources(&join.lookup) {
                    sources.push(PlannedSource { source, is_live: is_live || join.refresh.is_some() });
                }
            }
            _ => {}
        }
    }
    sources
}
