//! Reports a source's warnings about its input, without repeating one for each row or file.
//!
//! A source reports one warning for each kind and subject, and only a few of each kind. No message is reported twice in
//! the life of the process.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use weir_exec::Host;

use crate::format::{InputWarning, InputWarningKind};

/// A source reports at most this many warnings of one kind.
const MAX_PER_KIND: usize = 10;

/// Every message that this process has reported. A lookup with `refresh` opens its source again and again, and should
/// warn only once.
static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// A warning that names its file and line, and has not been reported yet.
pub(crate) struct PendingWarning {
    kind: InputWarningKind,
    /// What the warning is about, such as a column or a file. A second warning of the same kind and subject is dropped.
    subject: String,
    message: String,
}

impl PendingWarning {
    /// `name` is the input's name, and `line` is the line of the row that the warning is about, if it is about one.
    pub(crate) fn new(warning: InputWarning, name: &str, line: Option<u64>) -> PendingWarning {
        let InputWarning { kind, subject, text, .. } = warning;
        let message = match line {
            Some(line) => format!("{name}:{line}: {text}"),
            None => format!("{name} {text}"),
        };
        // The user has to deal with these kinds in each file, so each file gets its own warning.
        let subject = match kind {
            InputWarningKind::Totals | InputWarningKind::UncertainHeader | InputWarningKind::AwaitedHeader => {
                name.into()
            }
            _ => subject,
        };
        PendingWarning { kind, subject, message }
    }
}

/// Passes one source's warnings to the host, and drops the repeats.
pub(crate) struct WarningReporter {
    host: Arc<dyn Host>,
    /// The subjects that have been reported, by kind.
    subjects: Mutex<Vec<ReportedSubject>>,
}

struct ReportedSubject {
    kind: InputWarningKind,
    subject: String,
}

impl WarningReporter {
    pub(crate) fn new(host: &Arc<dyn Host>) -> WarningReporter {
        WarningReporter { host: Arc::clone(host), subjects: Mutex::default() }
    }

    /// Reports those of the `warnings` whose subjects are new.
    pub(crate) fn report(&self, warnings: impl IntoIterator<Item = PendingWarning>) {
        for PendingWarning { kind, subject, message } in warnings {
            let mut subjects = self.subjects.lock().unwrap_or_else(PoisonError::into_inner);
            let of_kind = || subjects.iter().filter(|reported| reported.kind == kind);
            if of_kind().count() >= MAX_PER_KIND || of_kind().any(|reported| reported.subject == subject) {
                continue;
            }
            subjects.push(ReportedSubject { kind, subject });
            let is_new = REPORTED.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone());
            if is_new {
                self.host.warn(&message);
            }
        }
    }
}
