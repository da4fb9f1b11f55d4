//! Gives a source's warnings about its input, without repeating one for each row or file.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use weir_exec::Host;

use crate::format::{Remark, RemarkKind};

/// A source gives no more warnings of one kind.
const MOST_OF_A_KIND: usize = 10;

/// A lookup with `refresh` opens its source again and again, and should warn once.
static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

pub struct Warning {
    kind: RemarkKind,
    subject: String,
    message: String,
}

impl Warning {
    /// `line` is that of the remark's row, if it has one.
    pub fn new(remark: Remark, name: &str, line: Option<u64>) -> Warning {
        let Remark { kind, subject, text, .. } = remark;
        let message = match line {
            Some(line) => format!("{name}:{line}: {text}"),
            None => format!("{name} {text}"),
        };
        // These have to be dealt with in each file, so each is named.
        let subject = match kind {
            RemarkKind::Totals | RemarkKind::DoubtfulHeader | RemarkKind::AwaitedHeader => name.into(),
            _ => subject,
        };
        Warning { kind, subject, message }
    }
}

pub struct Warnings {
    host: Arc<dyn Host>,
    subjects: Mutex<Vec<(RemarkKind, String)>>,
}

impl Warnings {
    pub fn new(host: &Arc<dyn Host>) -> Warnings {
        Warnings { host: Arc::clone(host), subjects: Mutex::default() }
    }

    /// Gives those whose subjects are new.
    pub fn give(&self, warnings: impl IntoIterator<Item = Warning>) {
        for Warning { kind, subject, message } in warnings {
            let mut subjects = self.subjects.lock().unwrap_or_else(PoisonError::into_inner);
            let of_kind = || subjects.iter().filter(|(given, _)| *given == kind);
            if of_kind().count() >= MOST_OF_A_KIND || of_kind().any(|(_, given)| *given == subject) {
                continue;
            }
            subjects.push((kind, subject));
            let is_new = GIVEN.lock().unwrap_or_else(PoisonError::into_inner).insert(message.clone());
            if is_new {
                self.host.warn(&message);
            }
        }
    }
}
