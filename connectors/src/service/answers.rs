//! Gathers the answers to one batch of keys, which come in any order, and makes them a column of records.
//!
//! An answer is a JSON object, so the decoder of the sources parses its values, and finds it malformed, by their rules.
//! Answers are decoded as they pile up, so that the members which the flow does not declare are not held for long.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, StructArray, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::Fields;
use arrow::error::ArrowError;
use weir_exec::{Error, Result, lock};
use weir_planner::{Column, ColumnResults, Field, Type};

use super::MAX_KEY_BYTES;
use crate::format::{DecodedRows, MessageDecoder};

/// The most bytes in one answer.
pub(crate) const MAX_ANSWER_BYTES: usize = 16 << 20;
/// The most bytes in one batch's decoded answers. This keeps every column within what Arrow's offsets can address.
const MAX_BATCH_BYTES: usize = 1 << 30;
/// Answers are decoded once this many bytes of them are waiting. Other calls wait meanwhile, so it is small.
const DECODE_AFTER_BYTES: usize = 256 << 10;

/// What a service says of one key.
pub(crate) enum Answer {
    /// The service has nothing for the key, so its record is null.
    Missing,
    /// The text of a JSON object.
    Json(Vec<u8>),
    /// The key's rows are rejected, for this reason.
    Failed(String),
}

impl Answer {
    pub(crate) fn too_large() -> Answer {
        Answer::Failed(format!("the answer is larger than {}MiB", MAX_ANSWER_BYTES >> 20))
    }

    pub(crate) fn key_too_long() -> Answer {
        Answer::Failed(format!("the key is longer than {}KiB", MAX_KEY_BYTES >> 10))
    }

    pub(crate) fn several_rows() -> Answer {
        Answer::Failed("the service has more than one row for this key".into())
    }
}

/// Where one key's answer is.
#[derive(Clone, PartialEq)]
enum Place {
    Missing,
    /// The answer has this index among those that wait to be decoded.
    Waiting(usize),
    /// The answer is this row of this part.
    Decoded {
        part: usize,
        row: usize,
    },
    Failed(String),
}

/// The answers to the keys of one batch. Several threads may set them at once.
pub(crate) struct Answers {
    fields: Fields,
    gathered: Mutex<Gathered>,
}

struct Gathered {
    decoder: MessageDecoder,
    /// One place for each key.
    places: Vec<Place>,
    /// The answers that are not decoded yet, one after another.
    text: Vec<u8>,
    /// For each of those, its key's index and where it lies in `text`.
    waiting: Vec<(usize, Range<usize>)>,
    /// Columns of decoded records. The first holds only a null, which stands in for every key without a record.
    parts: Vec<ArrayRef>,
    decoded_bytes: usize,
}

impl Answers {
    pub(crate) fn new(fields: &[Field]) -> Answers {
        let columns: Vec<Column> = fields.iter().map(Field::column).collect();
        let gathered = Gathered {
            decoder: MessageDecoder::json(fields, &vec![true; fields.len()]),
            places: Vec::new(),
            text: Vec::new(),
            waiting: Vec::new(),
            parts: vec![new_null_array(&Type::Record(columns.clone()).arrow(), 1)],
            decoded_bytes: 0,
        };
        Answers { fields: Type::arrow_fields(&columns), gathered: Mutex::new(gathered) }
    }

    /// Starts a batch of this many keys, all of which are [`Answer::Missing`] so far.
    pub(crate) fn begin(&self, keys: usize) {
        lock(&self.gathered).places = vec![Place::Missing; keys];
    }

    /// Sets the answer to the key with this index, in place of any that an earlier attempt gave.
    pub(crate) fn set(&self, key: usize, answer: Answer) -> Result<()> {
        let is_too_large = matches!(&answer, Answer::Json(json) if json.len() > MAX_ANSWER_BYTES);
        let answer = if is_too_large { Answer::too_large() } else { answer };
        let gathered = &mut *lock(&self.gathered);
        gathered.places[key] = match answer {
            Answer::Missing => Place::Missing,
            Answer::Failed(why) => Place::Failed(why),
            Answer::Json(json) => {
                gathered.waiting.push((key, gathered.text.len()..gathered.text.len() + json.len()));
                gathered.text.extend_from_slice(&json);
                Place::Waiting(gathered.waiting.len() - 1)
            }
        };
        if gathered.text.len() >= DECODE_AFTER_BYTES {
            gathered.decode_waiting(&self.fields)?;
        }
        Ok(())
    }

    /// Ends the batch, and returns its records in the order of the keys.
    pub(crate) fn finish(&self) -> Result<ColumnResults> {
        let gathered = &mut *lock(&self.gathered);
        gathered.decode_waiting(&self.fields)?;

        let mut picks = Vec::with_capacity(gathered.places.len());
        let mut failures = Vec::new();
        for (key, place) in gathered.places.drain(..).enumerate() {
            picks.push(if let Place::Decoded { part, row } = place { (part, row) } else { (0, 0) });
            if let Place::Failed(why) = place {
                failures.push((key, why));
            }
        }
        let parts: Vec<&dyn Array> = gathered.parts.iter().map(AsRef::as_ref).collect();
        let values = interleave(&parts, &picks).map_err(unbuildable)?;
        gathered.parts.truncate(1);
        gathered.decoded_bytes = 0;
        Ok(ColumnResults { values, failures })
    }
}

impl Gathered {
    fn decode_waiting(&mut self, fields: &Fields) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let texts = self.waiting.iter().map(|(_, range)| &self.text[range.clone()]);
        let DecodedRows { columns, locators, malformed } = self.decoder.decode(texts);
        let records =
            StructArray::try_new_with_length(fields.clone(), columns, None, locators.len()).map_err(unbuildable)?;

        let part = self.parts.len();
        let decoded = locators.into_iter().enumerate().map(|(row, locator)| (locator, Place::Decoded { part, row }));
        let failed = malformed
            .into_iter()
            .map(|row| (row.locator, Place::Failed(format!("the answer does not fit: {}", row.reason))));
        for (locator, place) in decoded.chain(failed) {
            let (key, _) = self.waiting[locator as usize];
            // The key may have been given another answer since.
            if self.places[key] == Place::Waiting(locator as usize) {
                self.places[key] = place;
            }
        }
        self.text.clear();
        self.waiting.clear();

        self.decoded_bytes += records.to_data().get_slice_memory_size().map_err(unbuildable)?;
        self.parts.push(Arc::new(records));
        if self.decoded_bytes > MAX_BATCH_BYTES {
            let message = format!("a lookup's answers to one batch are larger than {}GiB", MAX_BATCH_BYTES >> 30);
            return Err(Error::outside(message, "lower `batch.rows`, or declare fewer of the answer's fields"));
        }
        Ok(())
    }
}

fn unbuildable(error: ArrowError) -> Error {
    Error::Internal(format!("a lookup's answers cannot be made a column: {error}"))
}
