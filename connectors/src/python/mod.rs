//! Calls the functions that a flow declares in Python.

use weir_planner::{BoundFunction, PythonDeclaration};

use crate::descriptor::Checked;

pub(crate) fn declare(declaration: &PythonDeclaration) -> Checked<BoundFunction> {
    Err(declaration.options.span.error("Python functions are not built yet", "write the function in the flow"))
}
