//! Calls the functions that a flow declares in Python, in worker processes.
//!
//! A worker serves one call at a time. A call takes an idle worker or starts one, so there are never more workers than
//! threads that call at once.
//!
//! | File | Job |
//! | --- | --- |
//! | `declaration.rs` | Checks a declaration, and reads its file |
//! | `worker.rs` | Talks to one worker, and words its failures |
//! | `process.rs`, `output.rs` | Run the interpreter with a time limit, and pass on what it prints |
//! | `protocol.rs` | The messages, and the Arrow IPC in them |
//! | `ranges.rs` | Finds results that Arrow can hold and weir cannot |
//! | `worker.py`, `calls.py` | The other side: they load the function, call it and convert its results |

mod declaration;
mod output;
mod process;
mod protocol;
mod ranges;
mod worker;

use std::sync::{Arc, Mutex, OnceLock};

use arrow::array::ArrayRef;
use weir_exec::lock;
use weir_planner::{BoundFunction, ColumnFunction, ColumnResults, FunctionFault, PythonDeclaration};
use weir_values::from_standard_arrow;

use crate::descriptor::Checked;
use declaration::Definition;
pub use output::redirect_python_output;
use worker::Worker;

/// Checks a declaration and reads its file. No process is started until the function is called.
pub(crate) fn declare(declaration: &PythonDeclaration) -> Checked<BoundFunction> {
    let definition = Definition::read(declaration)?;
    Ok(BoundFunction {
        name: definition.name.clone(),
        identity: definition.identity(),
        implementation: Arc::new(PythonFunction { definition, idle: Mutex::default(), fault: OnceLock::new() }),
    })
}

struct PythonFunction {
    definition: Definition,
    idle: Mutex<Vec<Worker>>,
    /// The first fault. The rest of a batch's calls still come after it, and must not each wait for a worker to hang.
    fault: OnceLock<FunctionFault>,
}

impl PythonFunction {
    fn call_worker(&self, args: &[ArrayRef], rows: usize) -> Result<ColumnResults, FunctionFault> {
        let definition = &self.definition;
        let request = protocol::encode_arguments(args, &definition.parameters)?;
        let idle = lock(&self.idle).pop();
        let mut worker = match idle {
            Some(worker) => worker,
            None => Worker::start(definition)?,
        };
        let ColumnResults { values, failures } = worker.call(definition, &request, rows)?;
        lock(&self.idle).push(worker);

        let ColumnResults { values, failures } = ranges::fail_rows_out_of_range(values, failures)?;
        Ok(ColumnResults { values: from_standard_arrow(&values, &definition.result)?, failures })
    }
}

impl ColumnFunction for PythonFunction {
    fn call(&self, args: &[ArrayRef], rows: usize) -> Result<ColumnResults, FunctionFault> {
        if let Some(fault) = self.fault.get() {
            return Err(fault.clone());
        }
        self.call_worker(args, rows).map_err(|fault| self.fault.get_or_init(|| fault).clone())
    }
}

impl std::fmt::Debug for PythonFunction {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.definition.identity())
    }
}
