//! What the runs of one `weir diff` share, so that each of them sees the same input.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// Names a shared value. The type is part of the name, so two connectors cannot mistake each other's values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharedName {
    type_id: TypeId,
    input: Vec<String>,
}

pub struct FrozenInputs {
    /// A file that holds all of standard input.
    pub stdin: PathBuf,
    shared: Mutex<BTreeMap<SharedName, Box<dyn Any + Send>>>,
}

impl FrozenInputs {
    pub fn new(stdin: PathBuf) -> FrozenInputs {
        FrozenInputs { stdin, shared: Mutex::default() }
    }

    /// A clone of the one handle that all readers of `input` share. The first of them notes in it where the input ends.
    pub fn shared<T: Any + Send + Clone + Default>(&self, input: Vec<String>) -> T {
        let name = SharedName { type_id: TypeId::of::<T>(), input };
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = shared.entry(name).or_insert_with(|| Box::new(T::default()));
        handle.downcast_ref::<T>().expect("a value is filed under its own type").clone()
    }
}
