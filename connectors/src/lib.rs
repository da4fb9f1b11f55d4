//! The sources, sinks and formats that weir comes with, behind the planner's and the engine's traits.
//!
//! Each folder imports only from those below it:
//!
//! | Folder | Holds |
//! | --- | --- |
//! | `connector` | A folder for each connector: its options, and how its bytes travel |
//! | `input`, `output` | What several sources share, and what several sinks share |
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

pub use builtin::{Builtin, SameInput, WithoutSinks};
pub use descriptor::Dataset;
pub use net::http::post_json;
