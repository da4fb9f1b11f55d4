//! What the runs of one `weir diff` share, so that each of them sees the same input.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

/// The key of a shared value. The type is part of the key, so two connectors cannot mistake each other's values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharedValueKey {
    type_id: TypeId,
    /// The strings by which the connector identifies one input.
    input: Vec<String>,
}

/// Fixes where each input ends, for all the runs that are compared.
pub(crate) struct FrozenInputs {
    /// A file that holds all of standard input.
    pub stdin: PathBuf,
    shared: Mutex<BTreeMap<SharedValueKey, Box<dyn Any + Send>>>,
}

impl FrozenInputs {
    pub(crate) fn new(stdin: PathBuf) -> FrozenInputs {
        FrozenInputs { stdin, shared: Mutex::default() }
    }

    /// Returns a clone of the handle that all readers of `input` share, and creates it on the first call. The first
    /// reader records in it where the input ends, so clones of `T` must share their content.
    pub(crate) fn shared<T: Any + Send + Clone + Default>(&self, input: Vec<String>) -> T {
        let key = SharedValueKey { type_id: TypeId::of::<T>(), input };
        let mut shared = self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = shared.entry(key).or_insert_with(|| Box::new(T::default()));
        handle.downcast_ref::<T>().expect("a value is filed under its own type").clone()
    }
}
