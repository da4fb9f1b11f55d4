//! The description of one source or sink: where its data are, and what a change to each option means for state.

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
    /// What the first release took for granted of the connector named `kind`. New connectors add nothing here.
    pub(crate) fn as_in_first_release(kind: &str) -> ConnectorInfo {
        let is_local = FIRST_RELEASE_LOCAL_SOURCES.contains(&kind);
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
