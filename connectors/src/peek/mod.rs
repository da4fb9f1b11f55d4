//! Finds the columns and the first rows of any source, for `weir peek` and `weir schema`.
//!
//! A flow of just that source is planned. If the source needs a schema and has none, its data are sampled, and the flow
//! is planned again with the columns of the sample. The rows then come from the source itself, as in a run, so they
//! show what a flow with that schema would read.

mod first_rows;
mod shown_rows;

use std::cell::RefCell;
use std::sync::Arc;

use weir_dsl::Diagnostic;
use weir_exec::{Host, Opening, Result, memory_budget};
use weir_planner::physical::{Op, Plan};
use weir_planner::{
    Catalog, Column, ConnectorInfo, Extensions, Field, FlowPlan, Invocation, Options, Secrets, Settings, SinkInfo,
    Source, SourceInfo, Type,
};
use weir_values::TimeFormat;

use crate::builtin::{WithoutSinks, find_source};
pub use crate::descriptor::Sample;
use crate::descriptor::{Checked, FrozenInputs, Sampler, into_runtime_error};

/// What planning has found out about the one source of a flow.
pub enum PeekedSource {
    Known(KnownSource),
    Unsampled(UnsampledSource),
}

/// A source whose columns are known.
pub struct KnownSource {
    source: Source,
    settings: Settings,
}

/// A source whose options are right, and whose columns only its data can tell.
pub struct UnsampledSource {
    options: Options,
    settings: Settings,
    sampler: Sampler,
}

impl PeekedSource {
    /// Plans a flow of one source, and gives its warnings too. A source that needs a schema takes that of `sample`.
    pub fn plan(invocation: &Invocation, sample: Option<&Sample>) -> Checked<(PeekedSource, Vec<Diagnostic>)> {
        let catalog = PeekingCatalog { sample, unsampled: RefCell::default() };
        let outcome = FlowPlan::new(invocation, &catalog);
        if let Some(unsampled) = catalog.unsampled.into_inner() {
            return Ok((PeekedSource::Unsampled(unsampled), Vec::new()));
        }

        let (FlowPlan { physical: Plan { nodes, settings, .. }, .. }, warnings) = outcome?;
        let source =
            nodes.into_iter().find_map(|node| if let Op::Source(source) = node.op { Some(source) } else { None });
        let mut source = source.ok_or_else(|| Diagnostic::without_span("there is no source", "name one"))?;
        source.used = vec![true; source.fields.len()];
        source.inferred &= sample.is_none();
        Ok((PeekedSource::Known(KnownSource { source, settings }), warnings))
    }
}

impl UnsampledSource {
    pub fn sample(&self, host: &Arc<dyn Host>) -> Result<Sample> {
        (self.sampler)(&self.options, &opening(&self.settings, host))
    }
}

impl KnownSource {
    pub fn columns(&self) -> Vec<Column> {
        self.source.fields.iter().map(Field::column).collect()
    }

    /// Reads up to `limit` rows, and returns them as lines for a terminal or else as JSON, without the `secrets`.
    /// `sample` must be the one with which the source was planned.
    pub fn first_rows(
        &self,
        limit: usize,
        sample: Option<&Sample>,
        secrets: &Secrets,
        is_terminal: bool,
        host: &Arc<dyn Host>,
    ) -> Result<Vec<String>> {
        let position = sample.and_then(|sample| sample.position.clone());
        // A source that has been sampled has rows to give, so it need not wait for more.
        let frozen = sample.map(|sample| {
            FrozenInputs::new(sample.stdin.as_ref().map(|file| file.path().to_path_buf()).unwrap_or_default())
        });
        let descriptor = find_source(&self.source.options).map_err(into_runtime_error)?;
        let opening = Opening { position, ..opening(&self.settings, host) };
        let mut source = descriptor.open(&self.source, opening, frozen.as_ref())?;
        let rows = first_rows::read(source.as_mut(), limit, host.as_ref())?;
        shown_rows::lines(&rows, &self.source, secrets, is_terminal)
    }
}

/// It has no identity, so the source takes part in no checkpoint and acknowledges nothing.
fn opening<'a>(settings: &'a Settings, host: &'a Arc<dyn Host>) -> Opening<'a> {
    Opening { settings, host, memory: memory_budget(settings), identity: None, position: None, has_missed_rows: false }
}

/// Gives a source that lacks a schema that of the `sample`. Without one, it notes the source and stops the planner.
struct PeekingCatalog<'a> {
    sample: Option<&'a Sample>,
    unsampled: RefCell<Option<UnsampledSource>>,
}

impl Catalog for PeekingCatalog<'_> {
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Checked<SourceInfo> {
        let descriptor = find_source(options)?;
        let sampler = (descriptor.sampler)(options).filter(|_| declared.is_none());
        match (descriptor.check(options, declared, settings), sampler, self.sample) {
            (Err(_), Some(_), Some(sample)) => descriptor.check(options, Some(sample.fields.clone()), settings),
            (Err(error), Some(sampler), None) => {
                // Any schema will do to have the options checked before anything connects.
                let stand_in = Field::plain("line", Type::String, &TimeFormat::default());
                descriptor.check(options, Some(vec![stand_in]), settings)?;
                let unsampled = UnsampledSource { options: options.clone(), settings: settings.clone(), sampler };
                self.unsampled.replace(Some(unsampled));
                Err(error)
            }
            (outcome, ..) => outcome,
        }
    }

    fn sink(&self, options: &Options, columns: &[Column]) -> Checked<SinkInfo> {
        WithoutSinks.sink(options, columns)
    }

    fn review_physical(&self, plan: &Plan) -> Checked<Vec<Diagnostic>> {
        WithoutSinks.review_physical(plan)
    }

    fn extensions(&self) -> Option<&dyn Extensions> {
        WithoutSinks.extensions()
    }

    fn describe_source(&self, options: &Options) -> ConnectorInfo {
        WithoutSinks.describe_source(options)
    }

    fn describe_sink(&self, options: &Options) -> ConnectorInfo {
        WithoutSinks.describe_sink(options)
    }
}
