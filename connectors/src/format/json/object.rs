//! Reads an object's members into the builders of their fields.
//!
//! Rows mostly repeat the keys of the row before, so the bytes from one value to the next are predicted, and checked
//! with one comparison. A wrong prediction costs speed, never correctness. Of two equal keys the last wins, and a key
//! that matches a field exactly beats one that matches loosely.
//!
//! A field is *used* if the flow reads it. The values of other fields are skipped, and their builders get nothing.

use weir_exec::column::Builder;
use weir_planner::Field;

use super::syntax::{JsonResult, JsonText, MemberOffsets, NextItem};
use super::value::ValueReader;
use crate::format::find_name;
use crate::format::numbers::NumberStyle;

/// The longest run of bytes that can be predicted.
const PREDICTED_BYTES: usize = 32;
/// Only this many first members of an object are predicted.
const MAX_PREDICTED_KEYS: usize = 1024;
/// How many unknown keys each reader records for warnings.
const MAX_UNKNOWN_KEYS: usize = 16;
/// The cache of recent keys has 2 to the power of this many entries.
const KEY_CACHE_BITS: u32 = 7;
/// Where keys come in no fixed order, updating the predictions costs more than it saves. So after this many objects,
/// only one object in this many updates them.
const LEARNING_INTERVAL: u64 = 16;

/// The used field that a key names.
#[derive(Clone, Copy)]
struct FieldMatch {
    /// The field's index in the schema.
    field: usize,
    /// Whether the key is exactly the field's name, and not only when case and outer spaces are ignored.
    exact: bool,
}

/// Bytes that are expected next, such as `,"key":`, and the field that their key names.
#[derive(Clone)]
struct KeyPrediction {
    /// The expected bytes, padded with zeros.
    words: [u64; 4],
    /// All ones in each byte of `words` that must match.
    masks: [u64; 4],
    length: usize,
    /// None if the key names no used field, so that its value is skipped.
    target: Option<FieldMatch>,
}

#[inline(always)]
fn to_words(window: &[u8; PREDICTED_BYTES]) -> [u64; 4] {
    let chunks = window.as_chunks::<8>().0;
    std::array::from_fn(|index| u64::from_le_bytes(chunks[index]))
}

impl KeyPrediction {
    fn new(bytes: &[u8], target: Option<FieldMatch>) -> KeyPrediction {
        // If `bytes` is too long, these stay as they are and nothing matches: input under a zero mask is never ones.
        let mut pattern = [1; PREDICTED_BYTES];
        let mut mask = [0; PREDICTED_BYTES];
        if bytes.len() <= PREDICTED_BYTES {
            pattern.fill(0);
            pattern[..bytes.len()].copy_from_slice(bytes);
            mask[..bytes.len()].fill(0xFF);
        }
        KeyPrediction { words: to_words(&pattern), masks: to_words(&mask), length: bytes.len(), target }
    }

    /// Whether `rest` starts with the expected bytes.
    #[inline(always)]
    fn matches(&self, rest: &[u8]) -> bool {
        let found = match rest.first_chunk() {
            Some(window) if self.length <= PREDICTED_BYTES / 2 => {
                let found = to_words(window);
                return ((found[0] & self.masks[0]) ^ self.words[0]) | ((found[1] & self.masks[1]) ^ self.words[1])
                    == 0;
            }
            Some(window) => to_words(window),
            None => padded(rest),
        };
        let difference = |index: usize| (found[index] & self.masks[index]) ^ self.words[index];
        (difference(0) | difference(1) | difference(2) | difference(3)) == 0
    }
}

/// Pads the last bytes of the input with zeros. No prediction holds a zero byte, so none can match in the padding.
#[inline(never)]
fn padded(rest: &[u8]) -> [u64; 4] {
    let mut window = [0; PREDICTED_BYTES];
    window[..rest.len()].copy_from_slice(rest);
    to_words(&window)
}

/// A key that names no field.
pub(crate) struct UnknownKey {
    /// The key, after the names of the records around it, as in `address.zip`.
    pub path: String,
    /// The offset of the key's opening quote.
    pub at: usize,
}

/// What a key stands for.
pub(super) enum KeyMeaning {
    /// It names the used field with this index in the schema.
    Used(usize),
    Skipped,
    /// It names no field, and reading an object that has it would record it.
    YetToRecord,
}

/// The reader of one field, and whether the current object has given the field a value.
struct FieldState<'f> {
    reader: ValueReader<'f>,
    used: bool,
    /// The number of the object that last gave the field a value.
    filled_by_object: u64,
    /// Whether that value's key matched the field's name exactly.
    exact: bool,
}

/// Reads objects of one record type, and learns the order of their keys as it goes.
pub(crate) struct ObjectReader<'f> {
    field_states: Vec<FieldState<'f>>,
    used_count: usize,
    /// The bytes expected before the value of an object's first member, of its second, and so on.
    predictions: Vec<KeyPrediction>,
    /// A direct-mapped cache of recent keys, with their quotes. It saves a search by name when a prediction fails.
    key_cache: Vec<Option<KeyPrediction>>,
    /// The number of the current object, counting from 1.
    object_number: u64,
    /// The first keys that name no field. It is None unless they are being recorded.
    unknown_keys: Option<Vec<UnknownKey>>,
}

impl<'f> ObjectReader<'f> {
    pub(crate) fn new(fields: &'f [Field], used: &[bool], numbers: NumberStyle) -> Self {
        let field_states = fields.iter().zip(used).map(|(field, used)| FieldState {
            reader: ValueReader::new(field, numbers),
            used: *used,
            filled_by_object: 0,
            exact: false,
        });
        let used_count = used.iter().filter(|used| **used).count();
        ObjectReader {
            field_states: field_states.collect(),
            used_count,
            predictions: Vec::new(),
            key_cache: Vec::new(),
            object_number: 0,
            unknown_keys: None,
        }
    }

    /// From now on, the keys that name no field are recorded, at any depth. Call it before the first `read`, since a
    /// key that is already predicted or cached is not looked up again.
    pub(crate) fn record_unknown_keys(&mut self) {
        self.unknown_keys = Some(Vec::new());
        for inner in self.field_states.iter_mut().filter_map(|state| state.reader.object_reader()) {
            inner.record_unknown_keys();
        }
    }

    /// Returns the keys that were recorded, and stops recording.
    pub(crate) fn take_unknown_keys(&mut self) -> Vec<UnknownKey> {
        let mut keys = self.unknown_keys.take().unwrap_or_default();
        for state in &mut self.field_states {
            let field = state.reader.field;
            let inner = state.reader.object_reader().map(ObjectReader::take_unknown_keys).unwrap_or_default();
            for UnknownKey { path, at } in inner {
                keys.push(UnknownKey { path: format!("{}.{path}", field.name), at });
            }
        }
        keys
    }

    /// The reader of the field with this index in the schema.
    pub(super) fn value_reader(&mut self, field: usize) -> &mut ValueReader<'f> {
        &mut self.field_states[field].reader
    }

    /// What a key stands for, given its text without escapes.
    pub(super) fn meaning_of(&self, key: &[u8]) -> KeyMeaning {
        let key = std::str::from_utf8(key).unwrap_or_default();
        let would_record =
            |keys: &Vec<UnknownKey>| keys.len() < MAX_UNKNOWN_KEYS && keys.iter().all(|recorded| recorded.path != key);
        match find_name(key, self.field_states.iter().map(|state| state.reader.field.name.as_str())) {
            Some(field) if self.field_states[field].used => KeyMeaning::Used(field),
            None if self.unknown_keys.as_ref().is_some_and(would_record) => KeyMeaning::YetToRecord,
            _ => KeyMeaning::Skipped,
        }
    }

    /// Reads the object whose opening brace is at `at`, and pushes one value to the builder of each used field. Returns
    /// the offset after the object. `builders` has one for each field, used or not. After an error, only some of them
    /// may have got their value.
    pub(crate) fn read(&mut self, json: &JsonText, mut at: usize, builders: &mut [Builder]) -> JsonResult {
        self.object_number += 1;
        let mut index = 0;
        let mut filled = 0;
        let end = loop {
            let (value_at, target) = match self.predictions.get(index) {
                Some(next) if next.matches(&json.bytes[at..]) => (json.skip_space(at + next.length), next.target),
                _ if json.byte(at) == b'}' => break at + 1,
                _ => match json.next_member(at, index == 0)? {
                    NextItem::Item(member) => (member.value, self.learn(json, at, &member, index)),
                    NextItem::End(end) => break end,
                },
            };
            index += 1;
            let Some(FieldMatch { field, exact }) = target else {
                at = json.skip_value(value_at)?;
                continue;
            };
            let state = &mut self.field_states[field];
            let builder = &mut builders[field];
            if state.filled_by_object != self.object_number {
                filled += 1;
            } else if exact || !state.exact {
                // The field is named twice in this object, and the later value replaces the earlier.
                builder.truncate(builder.rows() - 1);
            } else {
                at = json.skip_value(value_at)?;
                continue;
            }
            state.filled_by_object = self.object_number;
            state.exact = exact;
            at = state.reader.read(json, value_at, builder)?;
        };

        // A used field that no member named is null.
        if filled < self.used_count {
            for (state, builder) in self.field_states.iter().zip(builders) {
                if state.used && state.filled_by_object != self.object_number {
                    state.reader.push_null(builder)?;
                }
            }
        }
        Ok(end)
    }

    /// Looks up a key that was not predicted, and predicts it for the next object.
    #[inline(never)]
    fn learn(&mut self, json: &JsonText, at: usize, member: &MemberOffsets, index: usize) -> Option<FieldMatch> {
        let target = self.find_target(json, member);
        if self.object_number > LEARNING_INTERVAL && !self.object_number.is_multiple_of(LEARNING_INTERVAL) {
            return target;
        }
        let prediction = KeyPrediction::new(&json.bytes[at..member.value], target);
        if index < self.predictions.len() {
            self.predictions[index] = prediction;
        } else if index < MAX_PREDICTED_KEYS {
            self.predictions.push(prediction);
        }
        target
    }

    /// Finds the used field that a member's key names: in the cache, or else by name.
    #[inline(always)]
    fn find_target(&mut self, json: &JsonText, member: &MemberOffsets) -> Option<FieldMatch> {
        let quoted = &json.bytes[member.open..=member.close];
        let [first, middle, last] = [1, quoted.len() / 2, quoted.len() - 2].map(|at| quoted[at]);
        let hash = u32::from_le_bytes([first, middle, last, quoted.len() as u8]).wrapping_mul(0x9E37_79B9);
        let index = (hash >> (32 - KEY_CACHE_BITS)) as usize;
        if let Some(Some(cached)) = self.key_cache.get(index)
            && cached.matches(&json.bytes[member.open..])
        {
            return cached.target;
        }

        let key = json.unescaped(member.open, member.close);
        let target = match self.meaning_of(&key) {
            KeyMeaning::Used(field) => {
                Some(FieldMatch { field, exact: self.field_states[field].reader.field.name.as_bytes() == &*key })
            }
            KeyMeaning::Skipped => None,
            KeyMeaning::YetToRecord => {
                let unknown = UnknownKey { path: String::from_utf8_lossy(&key).into(), at: member.open };
                self.unknown_keys.get_or_insert_default().push(unknown);
                None
            }
        };
        // The first object is often the only one, so the cache is not allocated for it.
        if self.object_number > 1 {
            self.key_cache.resize(1 << KEY_CACHE_BITS, None);
            self.key_cache[index] = Some(KeyPrediction::new(quoted, target));
        }
        target
    }
}
