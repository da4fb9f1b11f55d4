//! The sources, sinks and formats that weir comes with, behind the planner's and the engine's traits.
//!
//! [`Builtin`] is the way in: the planner asks it to check a source or a sink, and the engine asks it to open one.
//!
//! Each folder imports only from those below it in this table:
//!
//! | Folder | Holds |
//! | --- | --- |
//! | `peek` | Finds the columns and the first rows of any source, for `weir peek` |
//! | `connector` | A folder for each connector: its options, and how its bytes travel |
//! | `python` | Calls the functions that a flow declares in Python, in worker processes |
//! | `input`, `output`, `service` | What several sources share, what several sinks do, and what several lookups do |
//! | `format` | How rows are encoded: CSV, JSON, Debezium, Avro and Parquet |
//! | `net` | Addresses, retries, TLS and the HTTP client |
//! | `descriptor` | The traits that a connector implements |

mod builtin;
mod connector;
mod descriptor;
mod format;
#[cfg(test)]
mod fuzz;
mod input;
pub mod meaning;
mod net;
mod output;
#[doc(hidden)]
pub mod peek;
mod python;
mod service;

pub use builtin::{Builtin, SameInput, WithoutSinks};
pub use net::http::post_json;

// These are exported only for weir's own crates. They are no promise, and may change or go in any release.
#[doc(hidden)]
pub use descriptor::Dataset;
#[doc(hidden)]
pub use python::redirect_python_output;
