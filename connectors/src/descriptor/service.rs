//! What a connector says of itself as the service of a `lookup` stage.

use std::time::Duration;

use weir_exec::{Opening, Result, Service};
use weir_planner::{OptionSpec, ServiceLookup};

use super::{Checked, into_runtime_error};

/// A service's typed options, from which it is checked and opened.
pub(crate) trait ServiceConnector: Sized {
    /// The named options that the call takes, beside `key:`. Any other is refused before `parse`.
    const OPTIONS: &[OptionSpec];
    /// The call as a flow would write it, for hints.
    const EXAMPLE: &str;

    /// Reads the options, and checks them, the key and the fields. It connects to nothing.
    ///
    /// `timeout` is the stage's, if the flow gives one.
    fn parse(lookup: &ServiceLookup, timeout: Option<Duration>) -> Checked<Self>;

    fn open(self, lookup: &ServiceLookup, opening: Opening) -> Result<Box<dyn Service>>;
}

/// A [`ServiceConnector`] with its type erased, so that all services fit in one list.
pub(crate) struct ServiceDescriptor {
    /// The named options that the call takes, beside `key:`.
    pub options: &'static [OptionSpec],
    /// Checks the options, the key and the fields. It connects to nothing.
    pub check: fn(&ServiceLookup) -> Checked<()>,
    pub open: fn(&ServiceLookup, Opening) -> Result<Box<dyn Service>>,
}

impl ServiceDescriptor {
    pub(crate) const fn new<S: ServiceConnector>() -> ServiceDescriptor {
        ServiceDescriptor {
            options: S::OPTIONS,
            check: |lookup| parse::<S>(lookup).map(drop),
            open: |lookup, opening| parse::<S>(lookup).map_err(into_runtime_error)?.open(lookup, opening),
        }
    }
}

fn parse<S: ServiceConnector>(lookup: &ServiceLookup) -> Checked<S> {
    let options = &lookup.options;
    for (name, example) in [("concurrency", "64"), ("cache", "10m"), ("timeout", "5s")] {
        if let Some(value) = options.get(name) {
            let hint = format!("put it after the fields: with ({name}: {example})");
            return Err(value.span.error(format!("`{name}` is an option of the `lookup` stage"), hint));
        }
    }
    let names: Vec<&str> = S::OPTIONS.iter().map(|spec| spec.name).collect();
    options.expect(1, &names, S::EXAMPLE)?;
    S::parse(lookup, lookup.timeout.map(|micros| Duration::from_micros(micros.max(1).unsigned_abs())))
}
