//! Feeds a file's lines to a circuit.
//!
//! The circuit's input is a range of bytes for each worker, which reads and decodes the lines that start in it. That
//! spreads decoding over all cores, and spares the copy and the exchange of rows that dbsp's own input handles make.

use std::cell::RefCell;
use std::fs::File;
use std::mem;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Error, Result};
use dbsp::utils::Tup2;
use dbsp::{DBData, InputHandle, OrdIndexedZSet, RootCircuit, Stream, ZWeight};
use memchr::{memchr, memchr_iter};

use crate::json::Object;

/// A block of this size is still in the processor's cache when it is decoded.
const BLOCK_BYTES: u64 = 256 * 1024;

/// A stream of changes to rows, which are indexed by a key.
pub type Keyed<K, V> = Stream<RootCircuit, OrdIndexedZSet<K, V>>;

/// The file, and the progress of all workers through it.
pub struct Source {
    file: File,
    length: u64,
    rows: AtomicU64,
    error: OnceLock<Error>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        let length = file.metadata()?.len();
        Ok(Self { file, length, rows: AtomicU64::new(0), error: OnceLock::new() })
    }

    pub fn rows(&self) -> u64 {
        self.rows.load(Ordering::Relaxed)
    }

    /// The first error that a worker met. An operator cannot return one, so it is kept here.
    pub fn error(&self) -> Option<&Error> {
        self.error.get()
    }

    /// Cuts the file into ranges of whole lines. Each has about `rows` lines, judged by the file's first block.
    pub fn ranges(&self, rows: u64) -> Result<impl Iterator<Item = Range<u64>>> {
        let mut sample = vec![0; BLOCK_BYTES.min(self.length) as usize];
        self.file.read_exact_at(&mut sample, 0)?;
        let bytes = rows.saturating_mul(sample.len() as u64) / memchr_iter(b'\n', &sample).count().max(1) as u64;
        let mut ranges = Vec::new();
        let mut start = 0;
        while start < self.length {
            let end = self.end_of_line(start.saturating_add(bytes - 1))?;
            ranges.push(start..end);
            start = end;
        }
        Ok(ranges.into_iter())
    }

    /// The offset just past the line that holds the byte at `offset`.
    fn end_of_line(&self, mut offset: u64) -> Result<u64> {
        let mut buffer = [0; 1024];
        while offset < self.length {
            let ahead = &mut buffer[..(self.length - offset).min(1024) as usize];
            self.file.read_exact_at(ahead, offset)?;
            if let Some(newline) = memchr(b'\n', ahead) {
                return Ok(offset + newline as u64 + 1);
            }
            offset += ahead.len() as u64;
        }
        Ok(self.length)
    }

    fn read(&self, range: &Range<u64>, mut decode: impl FnMut(Object, u64) -> Result<()>) -> Result<()> {
        let mut buffer = Vec::new();
        let mut offset = range.start;
        while offset < range.end {
            let end = self.end_of_line(offset + BLOCK_BYTES)?.min(range.end);
            buffer.resize((end - offset) as usize, 0);
            self.file.read_exact_at(&mut buffer, offset)?;
            let mut block = str::from_utf8(&buffer).with_context(|| format!("the lines from byte {offset}"))?;
            let mut rows = 0;
            while !block.is_empty() {
                let (line, rest) = block.split_at(memchr(b'\n', block.as_bytes()).map_or(block.len(), |at| at + 1));
                Object::new(line)
                    .and_then(|object| decode(object, offset))
                    .with_context(|| format!("the line at byte {offset}"))?;
                block = rest;
                offset += line.len() as u64;
                rows += 1;
            }
            self.rows.fetch_add(rows, Ordering::Relaxed);
        }
        Ok(())
    }
}

/// The rows that one worker inserts into one table in a transaction.
#[derive(Clone, Default)]
pub struct Inserts<K, V>(Vec<Tup2<Tup2<K, V>, ZWeight>>);

impl<K: DBData, V: DBData> Inserts<K, V> {
    pub fn push(&mut self, key: K, value: V) {
        self.0.push(Tup2(Tup2(key, value), 1));
    }

    fn into_batch(self) -> OrdIndexedZSet<K, V> {
        OrdIndexedZSet::from_tuples((), self.0)
    }
}

/// One worker's share of the lines.
pub struct Lines {
    source: Arc<Source>,
    ranges: Stream<RootCircuit, Range<u64>>,
}

impl Lines {
    pub fn new(circuit: &RootCircuit, source: Arc<Source>) -> (Self, InputHandle<Range<u64>>) {
        let (ranges, handle) = circuit.add_input_stream();
        (Self { source, ranges }, handle)
    }

    /// Makes a table of the lines.
    pub fn table<K: DBData, V: DBData>(&self, decode: impl Fn(Object) -> Result<(K, V)> + 'static) -> Keyed<K, V> {
        self.decoded(move |object, _, rows: &mut Inserts<K, V>| decode(object).map(|(key, row)| rows.push(key, row)))
            .apply(|rows| rows.take().into_batch())
    }

    /// Makes the two sides of a join in one pass. `decode` is also given the line's offset, as its order of arrival.
    pub fn sides<K: DBData, L: DBData, R: DBData>(
        &self,
        decode: impl Fn(Object, u64, &mut Inserts<K, L>, &mut Inserts<K, R>) -> Result<()> + 'static,
    ) -> (Keyed<K, L>, Keyed<K, R>) {
        let both = self.decoded(move |object, offset, (left, right): &mut (Inserts<K, L>, Inserts<K, R>)| {
            decode(object, offset, left, right)
        });
        let left = both.apply(|both| mem::take(&mut both.borrow_mut().0).into_batch());
        let right = both.apply(|both| mem::take(&mut both.borrow_mut().1).into_batch());
        (left, right)
    }

    /// The cell lets the operators that follow take the rows, which they would otherwise have to copy.
    fn decoded<T: Clone + Default + 'static>(
        &self,
        decode: impl Fn(Object, u64, &mut T) -> Result<()> + 'static,
    ) -> Stream<RootCircuit, Rc<RefCell<T>>> {
        let source = self.source.clone();
        self.ranges.apply(move |range| {
            let mut rows = T::default();
            if let Err(error) = source.read(range, |object, offset| decode(object, offset, &mut rows)) {
                source.error.get_or_init(|| error);
            }
            Rc::new(RefCell::new(rows))
        })
    }
}
