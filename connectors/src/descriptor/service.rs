//! What a connector says of itself as the service of a `lookup` stage.

use weir_exec::{Opening, Result, Service};
use weir_planner::{OptionSpec, ServiceLookup};

use super::Checked;

pub(crate) struct ServiceDescriptor {
    /// The named options that the call takes, beside `key:`.
    pub options: &'static [OptionSpec],
    /// Checks the options, the key and the fields. It connects to nothing.
    pub check: fn(&ServiceLookup) -> Checked<()>,
    pub open: fn(&ServiceLookup, Opening) -> Result<Box<dyn Service>>,
}
