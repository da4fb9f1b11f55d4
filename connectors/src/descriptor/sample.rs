//! How a source that needs a schema finds its columns for `weir peek`, which may connect where `weir check` may not.

use serde_json::Value as Json;
use tempfile::NamedTempFile;
use weir_exec::{Opening, Result};
use weir_planner::{Field, Options};
use weir_values::TimeFormat;

/// Looks at a source's data, and changes nothing there. The options have been checked.
pub(crate) type Sampler = fn(&Options, &Opening) -> Result<Sample>;

/// What the start of a source's data shows.
#[doc(hidden)]
#[derive(Default)]
pub struct Sample {
    pub(crate) fields: Vec<Field>,
    /// Whether the source names no format and its data are not JSON, so that it needs `format: lines`.
    pub needs_lines: bool,
    /// The position at which the sample began, if the source would otherwise begin elsewhere when it is opened again.
    pub(crate) position: Option<Json>,
    /// What has been taken from standard input, which cannot be read again.
    pub(crate) stdin: Option<NamedTempFile>,
}

impl Sample {
    pub(crate) fn of(fields: Vec<Field>) -> Sample {
        Sample { fields, ..Sample::default() }
    }

    pub(crate) fn of_plain_lines() -> Sample {
        Sample { needs_lines: true, ..Sample::default() }
    }

    /// How the sampled fields read times.
    pub(crate) fn time_format(opening: &Opening) -> TimeFormat {
        TimeFormat { zone: opening.settings.timezone.clone(), ..TimeFormat::default() }
    }
}
