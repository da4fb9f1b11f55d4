//! What the planner asks of a catalog beyond sources and sinks: imported files, Python, JSON and services.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::definitions::ServiceLookup;
use crate::{BoundFunction, Column, ColumnFunction, ConnectorInfo, Field, Options, Result, Type};

/// Like a [`Catalog`](crate::Catalog), it may read files, but connects to nothing and starts no process.
pub trait Extensions {
    /// Reads a file that a flow imports, and gives its canonical path and its text.
    fn read_import(&self, path: &Path) -> std::io::Result<(PathBuf, String)>;

    /// Checks the declaration of a Python function, and gives what calls it. Its identity covers its file's content.
    fn python_function(&self, declaration: &PythonDeclaration) -> Result<BoundFunction>;

    /// Gives a function of one column of strings, which reads each as a JSON source would read a value of `field`. A
    /// null gives null. A text that does not fit fails its row, or with `or_null` gives null.
    fn json_reader(&self, field: &Field, or_null: bool) -> Arc<dyn ColumnFunction>;

    /// Checks a `lookup` stage, and says what its options mean.
    fn check_service(&self, lookup: &ServiceLookup) -> Result<ConnectorInfo>;
}

/// `fn name(parameter: type, …) -> result = python(options)`
pub struct PythonDeclaration<'a> {
    pub name: &'a str,
    pub parameters: &'a [Column],
    pub result: &'a Type,
    pub options: &'a Options,
    /// The value of the setting `python`, if it is set: a program on the `PATH`, or a path.
    pub interpreter: Option<&'a Path>,
}
