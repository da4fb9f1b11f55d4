//! Runs a sink's encoder on the worker threads, and joins it straight to its publisher in a run without checkpoints.
//!
//! However the work is spread, the bytes come out in the order of the rows.

use crate::{Destination, Encoder, Publisher, Result, RowSink, Rows, parallel};

/// How many [`Rows`] are encoded for each thread before their bytes are handed on. This bounds the memory that encoded
/// bytes take.
const CHUNKS_PER_THREAD: usize = 4;

/// Encodes the elements of `rows` in parallel, and calls `consume` with the bytes of each, in order, on this thread. It
/// stops at the first error from `consume`.
pub fn encode(encoder: &dyn Encoder, rows: &[Rows], mut consume: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    for group in rows.chunks(CHUNKS_PER_THREAD * rayon::current_num_threads()) {
        let row_count = group.iter().map(|rows| rows.count).sum();
        let encoded = parallel::map(group.iter().collect(), row_count, |rows| {
            let mut bytes = Vec::new();
            encoder.encode(rows, &mut bytes);
            Ok(bytes)
        })?;
        for bytes in &encoded {
            consume(bytes)?;
        }
    }
    Ok(())
}

/// Sends output as soon as it has been encoded.
struct WriteThroughSink {
    encoder: Box<dyn Encoder>,
    publisher: Box<dyn Publisher>,
}

impl Destination {
    /// Makes a sink that sends its rows at once, without waiting for a checkpoint. A publisher has
    /// [`Publisher::resume`] called here, and then gets its bytes through [`Publisher::write`].
    pub fn immediate(self) -> Result<Box<dyn RowSink>> {
        match self {
            Destination::Direct(sink) => Ok(sink),
            Destination::Published(encoder, mut publisher) => {
                publisher.resume()?;
                Ok(Box::new(WriteThroughSink { encoder, publisher }))
            }
        }
    }
}

impl RowSink for WriteThroughSink {
    fn write(&mut self, rows: &[Rows]) -> Result<()> {
        encode(&*self.encoder, rows, |bytes| self.publisher.write(bytes))
    }

    fn finish(&mut self, _complete: bool) -> Result<()> {
        self.publisher.finish()
    }

    fn wants_old_rows(&self) -> bool {
        self.encoder.wants_old_rows()
    }
}
