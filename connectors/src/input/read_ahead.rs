//! Reads text that can only be read in order, such as a pipe or a compressed file, on a thread of its own.
//!
//! The thread keeps a little ahead, so that decompressing overlaps with decoding and a wait for a pipe can be given up.
//! It always says how the text ended. If it goes without a word it has panicked, which is an error and never the end of
//! the input.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Select, Sender};
use weir_exec::{Error, Result};

use super::lines::ByteStream;
use super::segment::{LineBuffer, TextSegment};

/// The thread waits once this many blocks are unread.
const MAX_BLOCKS_AHEAD: usize = 32;

/// What the thread sends: any number of blocks, and then one of the other two.
enum ReadEvent {
    Block(Vec<u8>),
    End,
    Failed(io::Error),
}

/// The receiving end of the thread, which cuts its blocks into segments of whole lines.
pub(crate) struct ReadAhead {
    /// The input's name, for errors.
    name: PathBuf,
    events: Receiver<ReadEvent>,
    buffer: LineBuffer,
    /// Whether the thread has reported the end of the text.
    has_ended: bool,
}

impl ReadAhead {
    /// Starts a thread that calls `open` and reads the text. The thread is never joined, since it may be waiting for
    /// input that never comes.
    pub(crate) fn start(
        name: &str,
        open: impl FnOnce() -> io::Result<ByteStream> + Send + 'static,
    ) -> Result<ReadAhead> {
        let (sender, events) = crossbeam_channel::bounded(MAX_BLOCKS_AHEAD);
        let read = move || {
            let last = match open().and_then(|reader| send_blocks(reader, &sender)) {
                Ok(()) => ReadEvent::End,
                Err(error) => ReadEvent::Failed(error),
            };
            let _ = sender.send(last);
        };
        thread::Builder::new().name("weir-feed".into()).spawn(read).map_err(Error::io("read", Path::new(name)))?;
        Ok(ReadAhead { name: name.into(), events, buffer: LineBuffer::default(), has_ended: false })
    }

    /// Waits for more text or the end, unless a whole line is there already. Returns `false` if neither came in time.
    pub(crate) fn wait(&self, longest: Duration) -> bool {
        let mut select = Select::new();
        select.recv(&self.events);
        self.buffer.has_line() || select.ready_timeout(longest).is_ok()
    }

    /// Whether the thread is as far ahead as it may be, and so holds up whoever writes the text.
    pub(crate) fn is_full(&self) -> bool {
        self.events.is_full()
    }

    /// Waits for about `size` bytes of whole lines, or for the end of the text. At the `deadline` it returns the whole
    /// lines that have come, if there are any.
    pub(crate) fn next_segment(&mut self, size: usize, deadline: Option<Instant>) -> Result<Option<TextSegment>> {
        while !self.has_ended {
            if self.buffer.size() >= size
                && let Some(segment) = self.buffer.next_segment(size)
            {
                return Ok(Some(segment));
            }
            let received = match deadline {
                Some(deadline) => self.events.recv_deadline(deadline),
                None => self.events.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Ok(ReadEvent::Block(block)) => {
                    // Only a backlog is sure to fill the room.
                    if !self.events.is_empty() {
                        self.buffer.make_room_for(size + block.len());
                    }
                    self.buffer.push(&block);
                }
                Ok(ReadEvent::End) => self.has_ended = true,
                Ok(ReadEvent::Failed(error)) => return Err(Error::io("read", &self.name)(error)),
                Err(RecvTimeoutError::Timeout) => return Ok(self.buffer.next_segment(size)),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::Internal(format!("the thread that reads {} has gone", self.name.display())));
                }
            }
        }
        Ok(Some(self.buffer.last_segment()))
    }
}

/// Sends the text until it ends, or until nobody is left to receive it.
fn send_blocks(mut reader: ByteStream, sender: &Sender<ReadEvent>) -> io::Result<()> {
    loop {
        let block = reader.fill_buf()?.to_vec();
        reader.consume(block.len());
        if block.is_empty() || sender.send(ReadEvent::Block(block)).is_err() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufReader, Read};

    use super::*;

    /// Reads a line and a half, and then `rest`. Unlike `buffered`, this lets a panic of `rest` kill the thread.
    fn read_ahead(rest: impl Read + Send + 'static) -> ReadAhead {
        let reader: ByteStream = Box::new(BufReader::new(b"one\ntw".chain(rest)));
        ReadAhead::start("input", move || Ok(reader)).unwrap()
    }

    /// A reader whose every read has the outcome of the function.
    struct Scripted {
        read: fn() -> io::Result<usize>,
    }

    impl Read for Scripted {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            (self.read)()
        }
    }

    #[test]
    fn the_end_stays_the_end_after_the_thread_has_gone() {
        let mut input = read_ahead(io::empty());
        for expected in ["one\ntw", ""] {
            let segment = input.next_segment(100, None).unwrap().unwrap();
            assert!(segment.is_last);
            assert_eq!(segment.data.with_bytes(<[u8]>::to_vec).unwrap(), expected.as_bytes());
        }
    }

    #[test]
    fn a_dead_thread_is_an_internal_error_and_not_the_end() {
        for deadline in [None, Some(Instant::now() + Duration::from_secs(600))] {
            let mut input = read_ahead(Scripted { read: || panic!("a bug") });
            assert!(!input.next_segment(1, deadline).unwrap().unwrap().is_last);
            assert!(input.wait(Duration::from_secs(600)));
            assert!(matches!(input.next_segment(1, deadline), Err(Error::Internal(_))));
        }
    }

    #[test]
    fn a_failed_read_is_an_error_of_the_input() {
        let mut input = read_ahead(Scripted { read: || Err(io::Error::other("no disk")) });
        assert!(matches!(input.next_segment(100, None), Err(Error::Io { .. })));
    }
}
