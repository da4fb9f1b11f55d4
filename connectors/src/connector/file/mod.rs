//! Local files, as a source and as a sink.

pub mod real_path;
mod sink;
pub mod source;

use weir_planner::{DataLocation, Op, Plan, Source};

use crate::descriptor::{Connector, Dataset, ShownOptions, SinkDescriptor, SourceDescriptor};
use sink::FileSinkOptions;
use source::FileSourceOptions;

const NAME: &str = "file";

pub const CONNECTORS: &[Connector] = &[Connector {
    name: NAME,
    title: NAME,
    location: DataLocation::Local,
    dataset,
    source: Some(SourceDescriptor::new::<FileSourceOptions>(r#"file("sales-*.csv")"#)),
    sink: Some(SinkDescriptor::new::<FileSinkOptions>(r#"file("totals.csv")"#)),
}];

fn dataset(shown: &ShownOptions) -> Dataset {
    let path = shown.target();
    Dataset { namespace: NAME.into(), name: absolute_path(shown, &path).unwrap_or(path) }
}

/// None where the path holds a secret, which making it absolute could respell.
fn absolute_path(shown: &ShownOptions, shown_path: &str) -> Option<String> {
    let path = shown.options.positional.first().filter(|path| path.text().is_ok_and(|text| text == shown_path))?;
    Some(shown.secrets.redact(&std::path::absolute(path.path().ok()?).ok()?.to_string_lossy()))
}

/// A plan's file sources, those of lookups too, each with whether it goes on looking for files during the run.
fn file_sources(plan: &Plan) -> Vec<(&Source, bool)> {
    let mut sources = Vec::new();
    for node in &plan.nodes {
        match &node.op {
            Op::Source(source) if source.options.kind == NAME => sources.push((source, !source.bounded)),
            Op::Join(join) => {
                let inner = file_sources(&join.lookup).into_iter();
                sources.extend(inner.map(|(source, is_live)| (source, is_live || join.refresh.is_some())));
            }
            _ => {}
        }
    }
    sources
}
