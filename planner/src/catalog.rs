//! What the planner asks of connectors. It learns all about a connector from a [`Catalog`].

use weir_dsl::Diagnostic;

use crate::{Column, Field, Options, Plan, Result, Settings};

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

    /// Says what a source's options mean, and where its data are.
    ///
    /// The default keeps a catalog that does not know this method working as it always has. A catalog that wraps
    /// another should pass this call on.
    fn describe_source(&self, options: &Options) -> ConnectorInfo {
        ConnectorInfo::as_in_first_release(options)
    }

    /// As [`Catalog::describe_source`], for a sink.
    fn describe_sink(&self, options: &Options) -> ConnectorInfo {
        ConnectorInfo::as_in_first_release(options)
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

/// What a catalog says of one source or sink. The plan keeps it, so it is known where no catalog is at hand.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ConnectorInfo {
    /// The named options that the connector takes. One that is not listed is treated as a secret.
    pub options: Vec<OptionSpec>,
    /// Whether a source finds its columns by their order and not by name, so that the order is part of fingerprints.
    pub reads_by_position: bool,
    pub location: DataLocation,
    /// What messages call the connector, if that is not its name in a flow: "PostgreSQL" for `postgres`.
    pub title: Option<&'static str>,
}

/// The only named options that were part of a fingerprint in the first release, whose planner knew them by name.
pub(crate) const FIRST_RELEASE_TARGETS: [&str; 6] = ["table", "database", "bucket", "measurement", "prefix", "zset"];
/// The sources that the first release let a `test` block read for real.
const FIRST_RELEASE_LOCAL_SOURCES: [&str; 3] = ["file", "generate", "nexmark"];

impl ConnectorInfo {
    /// What the first release took for granted of any connector. New connectors add nothing here.
    fn as_in_first_release(options: &Options) -> ConnectorInfo {
        let is_local = FIRST_RELEASE_LOCAL_SOURCES.contains(&options.kind.as_str());
        ConnectorInfo {
            options: FIRST_RELEASE_TARGETS.map(OptionSpec::target).to_vec(),
            location: if is_local { DataLocation::Local } else { DataLocation::Server },
            ..ConnectorInfo::default()
        }
    }

    pub(crate) fn role_of(&self, option: &str) -> OptionRole {
        self.options.iter().find(|spec| spec.name == option).map_or(OptionRole::Secret, |spec| spec.role)
    }
}

/// Where a connector's rows come from or go to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum DataLocation {
    /// The connector connects to a server, so a `test` block does not open it.
    #[default]
    Server,
    /// The rows are in this machine's files, or are made up.
    Local,
    /// The connector uses the process's standard input or output.
    StandardStream,
    /// The rows are thrown away.
    Nowhere,
}

/// One named option of a connector.
#[derive(Clone, Copy, Debug)]
pub struct OptionSpec {
    pub name: &'static str,
    role: OptionRole,
}

/// What a change to an option means for stored state. Fingerprints are stored, so an option must keep its role.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum OptionRole {
    Target,
    Encoding,
    Harmless,
    Secret,
}

impl OptionSpec {
    /// An option that says which data are read, or where rows are written. With another value, a stored position is
    /// of no use. The values that have no name always count in this way.
    pub const fn target(name: &'static str) -> OptionSpec {
        OptionSpec { name, role: OptionRole::Target }
    }

    /// An option that says how bytes are read as rows, or how rows are written. With another value the rows differ,
    /// but a stored position still holds.
    pub const fn encoding(name: &'static str) -> OptionSpec {
        OptionSpec { name, role: OptionRole::Encoding }
    }

    /// An option that may change between runs, such as how to reach a server, how fast to go or where to stop.
    pub const fn harmless(name: &'static str) -> OptionSpec {
        OptionSpec { name, role: OptionRole::Harmless }
    }

    /// An option that may hold a password or a token. It may change between runs, and not even its hash is stored.
    pub const fn secret(name: &'static str) -> OptionSpec {
        OptionSpec { name, role: OptionRole::Secret }
    }
}
