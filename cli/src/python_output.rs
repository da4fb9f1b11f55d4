//! Logs what a flow's Python functions print. A worker has weir's environment, so its lines are redacted.

use std::sync::{Arc, Mutex};

use weir_exec::lock;
use weir_planner::Secrets;

/// The secrets of every flow that this process has planned.
static SECRETS: Mutex<Vec<Arc<Secrets>>> = Mutex::new(Vec::new());

/// Sends Python's output to the log from now on, and hides these `secrets` in it too.
pub(crate) fn log_hiding(secrets: &Arc<Secrets>) {
    lock(&SECRETS).push(Arc::clone(secrets));
    weir_connectors::redirect_python_output(log_line);
}

fn log_line(line: &str) {
    let line = lock(&SECRETS).iter().fold(line.to_string(), |line, secrets| secrets.redact(&line));
    tracing::info!("python: {line}");
}
