//! Turns a library's panic into an error for the input that caused it.
//!
//! Libraries that read files, messages and values sometimes panic on input that they should have refused. Such a panic
//! says nothing about weir's own state, so the run can report the input. Any other panic still ends the process.
//!
//! This is in the planner because it is the first crate to call such a library: it tries functions on their literals.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
}

/// Runs `call`. If it panics, returns the panic's message as the error.
///
/// Only panics of the calling thread are caught, so call this inside a rayon task and not around one. Whatever `call`
/// was changing when it panicked is half done, and must be thrown away.
pub fn catch_panic<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    let was_catching = IS_CATCHING.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(call));
    IS_CATCHING.set(was_catching);
    outcome.map_err(|payload| message_of(&*payload))
}

/// Whether this thread is inside [`catch_panic`]. A panic hook must then neither report the panic nor end the process.
pub fn is_catching_panics() -> bool {
    IS_CATCHING.get()
}

/// Returns a panic's message on one line. That of a failed assertion would otherwise have several.
fn message_of(payload: &(dyn Any + Send)) -> String {
    let literal = payload.downcast_ref::<&str>().copied();
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    let message = literal.or(formatted).unwrap_or("a library failed without a message");
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_its_message() {
        let width = std::hint::black_box(65);
        assert_eq!(catch_panic(|| width), Ok(65));
        assert_eq!(catch_panic::<()>(|| panic!("a literal")), Err("a literal".into()));
        assert_eq!(catch_panic::<()>(|| panic!("too wide:\n  {width}")), Err("too wide: 65".into()));
    }

    #[test]
    fn an_inner_call_leaves_the_outer_one_catching() {
        let after_inner = catch_panic(|| {
            _ = catch_panic::<()>(|| panic!("inner"));
            is_catching_panics()
        });
        assert_eq!(after_inner, Ok(true));
        assert!(!is_catching_panics());
    }
}
