//! Implements the planner's [`Catalog`] and the engine's [`Connectors`] for the connectors that weir comes with.
//!
//! Each call finds the connector by the name in the flow, and is passed on to its descriptor. No connector is named
//! here, so adding one does not change this file.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;
use weir_dsl::Diagnostic;
use weir_exec::{Connectors, Destination, Error, Opening, Past, Result, Service, Source};
use weir_planner::physical::Plan;
use weir_planner::{
    BoundFunction, Catalog, Column, ColumnFunction, ConnectorInfo, Extensions, Field, Options, PythonDeclaration,
    Secrets, ServiceLookup, Settings, Sink, SinkInfo, SourceInfo,
};

use crate::descriptor::{
    Checked, Dataset, FrozenInputs, RedactedOptions, ServiceDescriptor, SinkDescriptor, SourceDescriptor,
    into_runtime_error,
};
use crate::{connector, format, python};

/// The connectors that weir comes with.
pub struct Builtin;

impl Catalog for Builtin {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
        find_source(options)?.check(options, declared, settings)
    }

    fn sink(&self, options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
        find_sink(options)?.check(options, columns)
    }

    fn review(&self, plan: &weir_planner::Plan) -> Checked<Vec<Diagnostic>> {
        self.review_physical(&plan.to_physical())
    }

    fn review_physical(&self, plan: &Plan) -> Checked<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for sink in connector::all().filter_map(|connector| connector.sink.as_ref()) {
            warnings.extend((sink.review)(plan)?);
        }
        warnings.extend(WithoutSinks.review_physical(plan)?);
        Ok(warnings)
    }

    fn extensions(&self) -> Option<&dyn Extensions> {
        Some(&Builtin)
    }

    fn describe_source(&self, options: &Options) -> ConnectorInfo {
        let mut info = common_info(options);
        if let Ok(source) = find_source(options) {
            info.options = source.options.concat();
            info.reads_by_position = (source.reads_by_position)(options);
        }
        info
    }

    fn describe_sink(&self, options: &Options) -> ConnectorInfo {
        let mut info = common_info(options);
        if let Ok(sink) = find_sink(options) {
            info.options = sink.options.concat();
        }
        info
    }
}

impl Extensions for Builtin {
    fn read_import(&self, path: &Path) -> std::io::Result<(PathBuf, String)> {
        // One byte more than a flow may have is enough for the parser to refuse the file.
        let mut text = String::new();
        File::open(path)?.take(weir_dsl::MAX_FLOW_BYTES as u64 + 1).read_to_string(&mut text)?;
        Ok((path.canonicalize()?, text))
    }

    fn python_function(&self, declaration: &PythonDeclaration) -> Checked<BoundFunction> {
        python::declare(declaration)
    }

    fn json_reader(&self, field: &Field, or_null: bool) -> Arc<dyn ColumnFunction> {
        format::json_cast::reader(field, or_null)
    }

    fn check_service(&self, lookup: &ServiceLookup) -> Checked<ConnectorInfo> {
        let service = find_service(&lookup.options)?;
        (service.check)(lookup)?;
        let mut info = common_info(&lookup.options);
        info.options = service.options.to_vec();
        Ok(info)
    }
}

impl Connectors for Builtin {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        find_source(&source.options).map_err(into_runtime_error)?.open(source, opening, None)
    }

    fn sink(&self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        let options = sink.options.as_ref().ok_or_else(|| Error::Internal("a lookup was opened as a sink".into()))?;
        find_sink(options).map_err(into_runtime_error)?.open(options, sink, columns, opening)
    }

    fn service(&self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        (find_service(&lookup.options).map_err(into_runtime_error)?.open)(lookup, opening)
    }

    fn past(&self, source: &weir_planner::Source, opening: Opening, until: &Json) -> Result<Past> {
        find_source(&source.options).map_err(into_runtime_error)?.past(source, opening, until)
    }

    fn moved_position(&self, source: &weir_planner::Source, opening: Opening) -> Result<Option<Json>> {
        find_source(&source.options).map_err(into_runtime_error)?.moved_position(source, opening)
    }

    fn deletes_from_final_table(&self, sink: &Sink) -> bool {
        sink.options.as_ref().and_then(|options| find_sink(options).ok()).is_some_and(|it| it.deletes_from_final_table)
    }

    fn statement_to_add(&self, sink: &Sink, added: &[Column]) -> Option<String> {
        let options = sink.options.as_ref()?;
        find_sink(options).ok()?.statement_to_add(options, added)
    }
}

/// The catalog for a plan whose sinks will not be opened, so that it does not matter where they would write.
pub struct WithoutSinks;

impl Catalog for WithoutSinks {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
        Catalog::source(&Builtin, options, declared, settings)
    }

    fn sink(&self, options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
        Catalog::sink(&Builtin, options, columns)
    }

    fn review(&self, plan: &weir_planner::Plan) -> Checked<Vec<Diagnostic>> {
        self.review_physical(&plan.to_physical())
    }

    fn review_physical(&self, plan: &Plan) -> Checked<Vec<Diagnostic>> {
        let mut warnings = Vec::new();
        for source in connector::all().filter_map(|connector| connector.source.as_ref()) {
            warnings.extend((source.review)(plan)?);
        }
        Ok(warnings)
    }

    fn extensions(&self) -> Option<&dyn Extensions> {
        Some(&Builtin)
    }

    fn describe_source(&self, options: &Options) -> ConnectorInfo {
        Builtin.describe_source(options)
    }

    fn describe_sink(&self, options: &Options) -> ConnectorInfo {
        Builtin.describe_sink(options)
    }
}

/// Opens sources for several runs that must see the same input, and come to an end.
///
/// A Kafka topic is read up to where it ended when the first run opened it. A followed file is read to its present end.
pub struct SameInput {
    inputs: FrozenInputs,
}

impl SameInput {
    /// `stdin` is a file that holds all of standard input, and that each run reads in its place.
    pub fn new(stdin: PathBuf) -> Self {
        SameInput { inputs: FrozenInputs::new(stdin) }
    }

    /// Whether `source` comes to an end when it is opened here.
    pub fn ends(source: &weir_planner::Source) -> bool {
        source.bounded || find_source(&source.options).is_ok_and(|descriptor| descriptor.ends_when_frozen)
    }
}

impl Connectors for SameInput {
    fn source(&self, source: &weir_planner::Source, opening: Opening) -> Result<Box<dyn Source>> {
        find_source(&source.options).map_err(into_runtime_error)?.open(source, opening, Some(&self.inputs))
    }

    fn sink(&self, sink: &Sink, columns: &[Column], opening: Opening) -> Result<Destination> {
        Connectors::sink(&Builtin, sink, columns, opening)
    }

    fn service(&self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>> {
        Builtin.service(lookup, opening)
    }
}

impl Dataset {
    /// The dataset of the source or sink that has these `options`, with the `secrets` hidden.
    pub fn of(options: &Options, secrets: &Secrets) -> Dataset {
        let redacted = RedactedOptions { unredacted: options, secrets };
        match connector::named(&options.kind) {
            Some(connector) => (connector.dataset)(&redacted),
            None => Dataset::internal(&redacted),
        }
    }
}

/// Finds the source that `options` name. The error suggests among the connectors that have a source.
pub(crate) fn find_source(options: &Options) -> Checked<&'static SourceDescriptor> {
    connector::named(&options.kind).and_then(|connector| connector.source.as_ref()).ok_or_else(|| {
        let sources = connector::all().filter(|connector| connector.source.is_some());
        Diagnostic::unknown(options.span, "source", &options.kind, sources.map(|connector| connector.name))
    })
}

/// Finds the sink that `options` name. The error suggests among the connectors that have a sink.
fn find_sink(options: &Options) -> Checked<&'static SinkDescriptor> {
    connector::named(&options.kind).and_then(|connector| connector.sink.as_ref()).ok_or_else(|| {
        let sinks = connector::all().filter(|connector| connector.sink.is_some());
        Diagnostic::unknown(options.span, "sink", &options.kind, sinks.map(|connector| connector.name))
    })
}

/// Finds the service that `options` name. The error suggests among the connectors that `lookup` can ask.
fn find_service(options: &Options) -> Checked<&'static ServiceDescriptor> {
    connector::named(&options.kind).and_then(|connector| connector.service.as_ref()).ok_or_else(|| {
        let services = connector::all().filter(|connector| connector.service.is_some());
        Diagnostic::unknown(options.span, "service", &options.kind, services.map(|connector| connector.name))
    })
}

/// The part of a description that a connector's source and sink share.
fn common_info(options: &Options) -> ConnectorInfo {
    let mut info = ConnectorInfo::default();
    if let Some(connector) = connector::named(&options.kind) {
        info.location = connector.location;
        info.title = Some(connector.title);
    }
    info
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_folder_is_listed_in_the_order_of_the_hints() {
        let sources = connector::all().filter(|connector| connector.source.is_some()).map(|connector| connector.name);
        let sinks = connector::all().filter(|connector| connector.sink.is_some()).map(|connector| connector.name);
        assert!(Vec::from_iter(sources).join(" ").starts_with("file stdin kafka mysql postgres http generate nexmark"));
        let sinks = Vec::from_iter(sinks).join(" ");
        assert!(sinks.starts_with("file stdout kafka mysql postgres redis clickhouse influx http discard"));
    }
}
