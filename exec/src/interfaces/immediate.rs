//! Without `--state`, output is sent as soon as it is encoded.

use crate::{Destination, Encoder, Publisher, Result, RowSink, Rows, parallel};

/// How many pieces each thread encodes before they are handed on.
const PIECES_PER_THREAD: usize = 4;

/// Encodes in parallel, and gives `take` the bytes in order.
pub fn encode(encoder: &dyn Encoder, rows: &[Rows], mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    for group in rows.chunks(PIECES_PER_THREAD * rayon::current_num_threads()) {
        let encoded = parallel::map(group.iter().collect(), group.iter().map(|rows| rows.count).sum(), |rows| {
            let mut bytes = Vec::new();
            encoder.encode(rows, &mut bytes);
            Ok(bytes)
        })?;
        encoded.iter().try_for_each(|bytes| take(bytes))?;
    }
    Ok(())
}

struct Immediate {
    encoder: Box<dyn Encoder>,
    publisher: Box<dyn Publisher>,
}

impl Destination {
    /// As a sink that waits for no checkpoint.
    pub fn immediate(self) -> Result<Box<dyn RowSink>> {
        match self {
            Destination::Direct(sink) => Ok(sink),
            Destination::Published(encoder, mut publisher) => {
                publisher.resume()?;
                Ok(Box::new(Immediate { encoder, publisher }))
            }
        }
    }
}

impl RowSink for Immediate {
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
