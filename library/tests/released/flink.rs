//! The exports of `weir_flink` in release 0.1.0.
//!
//! Never edit this file to make a change pass: it stands for callers whose code we cannot edit. See `main.rs`.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use weir_dsl::Diagnostic;
use weir_exec::{Connectors, Error, Host};
use weir_flink::{Cluster, Purpose, Script, Submission, translate, write_jars};
use weir_planner::{Plan, Secrets};

use crate::SendAndSync;

const _: fn(&Plan, &str, &Secrets, Purpose) -> Result<(Script, Vec<Diagnostic>), Diagnostic> = translate;
const _: fn(&Script, &Path, &dyn Fn(&str)) -> Result<(), Error> = write_jars;

all_variants!(Purpose { Printing, Submitting });

const _: fn(&str) -> Result<Cluster, &'static str> = Cluster::at;
const _: fn(&Cluster, &str) -> String = Cluster::page_of;
const _: fn(&Cluster, &str, Option<&str>) -> Result<String, Error> = Cluster::stop;

all_fields!(Submission<'a> {
    cluster: &'a Cluster,
    plan: &'a Plan,
    script: &'a Script,
    parallelism: Option<u32>,
    savepoint: Option<&'a str>,
    connectors: &'a dyn Connectors,
    host: Arc<dyn Host>,
    tell: &'a dyn Fn(&str),
});
const _: fn(&Submission) -> Result<Option<String>, Error> = |submission| submission.run();

implemented!(Copy: Purpose);
implemented!(PartialEq: Purpose);
implemented!(Default: Script);
implemented!(Display: Script);
implemented!(SendAndSync: Script, Cluster);
