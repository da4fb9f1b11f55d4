//! What the planner asks of connectors. It learns all about a connector from a [`Catalog`].

use weir_dsl::Diagnostic;

use crate::{Column, ConnectorInfo, Extensions, Field, Options, Plan, Result, Settings, physical};

/// Checks connectors' options. It may read a file to infer its schema, but connects to nothing.
pub trait Catalog {
    /// Checks a source's options, and gives its columns. `declared` is the schema that follows it in the flow.
    fn source(&self, options: &Options, declared: Option<Vec<Field>>, settings: &Settings) -> Result<SourceInfo>;

    /// Checks a sink's options against the `columns` that it will be given.
    fn sink(&self, options: &Options, columns: &[Column]) -> Result<SinkInfo>;

    /// Checks what only the whole plan shows, such as two sinks on one file. Gives warnings.
    fn review(&self, _plan: &Plan) -> Result<Vec<Diagnostic>> {
        Ok(Vec::new())
    }

    /// As [`Catalog::review`], for any plan. By default, a plan that that method cannot be given is not reviewed.
    #[doc(hidden)]
    fn review_physical(&self, plan: &physical::Plan) -> Result<Vec<Diagnostic>> {
        Plan::from_physical(plan.clone()).map_or(Ok(Vec::new()), |plan| self.review(&plan))
    }

    /// What is needed for imports, Python functions, casts of JSON and `lookup`. Without it, those are refused.
    #[doc(hidden)]
    fn extensions(&self) -> Option<&dyn Extensions> {
        None
    }

    /// Says what a source's options mean, and where its data are.
    ///
    /// The default keeps a catalog that does not know this method working as it always has. A catalog that wraps
    /// another should pass this call on.
    fn describe_source(&self, options: &Options) -> ConnectorInfo {
        ConnectorInfo::as_in_first_release(&options.kind)
    }

    /// As [`Catalog::describe_source`], for a sink.
    fn describe_sink(&self, options: &Options) -> ConnectorInfo {
        ConnectorInfo::as_in_first_release(&options.kind)
    }
}

/// What a source gives, as far as the planner needs to know.
pub struct SourceInfo {
    pub fields: Vec<Field>,
    /// Whether the source comes to an end.
    pub bounded: bool,
    /// Whether the source can say that a key was deleted.
    pub tombstones: bool,
}

/// What a sink takes, as far as the planner needs to know.
pub struct SinkInfo {
    /// Whether the sink upserts and deletes by key. Any other sink takes `emit:`.
    pub by_key: bool,
}
