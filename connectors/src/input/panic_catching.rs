//! Turns a panic of a library that decompresses or transcodes text into an error for its file.
//!
//! After a panic every read fails, so that damaged input is never taken for a shorter text.

use std::io::{self, ErrorKind, Read};

use weir_exec::catch_panic;

/// A reader that returns `InvalidData` where the `inner` one panics.
pub(crate) struct PanicCatchingReader<R> {
    inner: R,
    /// The message of the inner reader's panic. That reader is not called again, since it stopped halfway.
    panic: Option<String>,
}

impl<R> PanicCatchingReader<R> {
    pub(crate) fn new(inner: R) -> Self {
        PanicCatchingReader { inner, panic: None }
    }
}

impl<R: Read> Read for PanicCatchingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let outcome = match self.panic.take() {
            Some(panic) => Err(panic),
            None => catch_panic(|| self.inner.read(buffer)),
        };
        outcome.unwrap_or_else(|panic| {
            let error = io::Error::new(ErrorKind::InvalidData, format!("its bytes are not valid ({panic})"));
            self.panic = Some(panic);
            Err(error)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reader that panics at the first call, and then claims that the text has ended.
    struct PanicsOnce {
        has_panicked: bool,
    }

    impl Read for PanicsOnce {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            assert!(std::mem::replace(&mut self.has_panicked, true), "distance too far back");
            Ok(0)
        }
    }

    #[test]
    fn a_panic_is_an_error_and_never_the_end_of_the_text() {
        let mut reader = PanicCatchingReader::new(b"one\n".chain(PanicsOnce { has_panicked: false }));
        let mut text = String::new();
        for _ in 0..2 {
            let error = reader.read_to_string(&mut text).unwrap_err();
            assert_eq!(error.to_string(), "its bytes are not valid (distance too far back)");
        }
        assert_eq!(text, "one\n");
    }
}
