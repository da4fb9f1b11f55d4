//! Spreads work over rayon's threads, unless handing it over would cost more than doing it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::Result;

const LEAST_ROWS: usize = 2048;

/// Keeps the order of `items`, which together stand for about `rows` rows of work.
pub fn map<T: Send, U: Send>(
    items: Vec<T>,
    rows: usize,
    each: impl Fn(T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    match rows < LEAST_ROWS || items.len() < 2 {
        true => items.into_iter().map(each).collect(),
        false => items.into_par_iter().map(each).collect(),
    }
}

/// A panic ends the process, so a poisoned lock needs no handling of its own.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
