//! What a format does for a source, and how the text formats do it.

use weir_exec::Result;
use weir_exec::column::Builder;
use weir_planner::{Field, Options, Type};

use super::key::{self, Object};
use super::messages::{Message, Messages};
use crate::Checked;
use crate::format::{Decoded, MessageDecoder};

/// The columns that come from a message's value.
#[derive(Clone, Default)]
pub struct Wanted {
    pub fields: Vec<Field>,
    pub used: Vec<bool>,
    /// Those that a delete must spell.
    pub in_key: Vec<bool>,
    /// How many columns the table's key has; None for a log.
    pub key_width: Option<usize>,
}

/// Rows of some of the messages. A locator is a message's index, and a column that was not read has the null type.
pub struct Run {
    pub rows: Decoded,
    pub deletes: bool,
}

impl Run {
    /// `rows` has been read from the messages at `indices`, and counts among those.
    pub fn among(indices: &[u32], mut rows: Decoded, deletes: bool) -> Run {
        let malformed = rows.malformed.iter_mut().map(|(locator, _)| locator);
        rows.locators.iter_mut().chain(malformed).for_each(|locator| *locator = indices[*locator as usize]);
        Run { rows, deletes }
    }

    pub fn refused(malformed: Vec<(u32, String)>) -> Run {
        Run { rows: Decoded { columns: Vec::new(), locators: Vec::new(), malformed }, deletes: false }
    }
}

pub trait Reader: Send + Sync {
    /// Called before any of these is read, on a thread that may wait.
    fn prepare(&mut self, _batch: &[Messages]) -> Result<()> {
        Ok(())
    }
    /// Each message is in one run, as a row or as malformed.
    fn read(&self, messages: &Messages) -> Result<Vec<Run>>;
}

pub struct TextReader {
    values: MessageDecoder,
    wanted: Wanted,
}

impl TextReader {
    pub fn new(options: &Options, wanted: &Wanted) -> Checked<TextReader> {
        Ok(TextReader { values: MessageDecoder::new(options, &wanted.fields, &wanted.used)?, wanted: wanted.clone() })
    }
}

impl Reader for TextReader {
    fn read(&self, messages: &Messages) -> Result<Vec<Run>> {
        let (valued, tombstones): (Vec<u32>, Vec<u32>) =
            (0..messages.count()).partition(|index| messages.get(*index).value.is_some());
        let rows = self.values.decode(valued.iter().map(|index| messages.get(*index).value.unwrap_or_default()));
        Ok(vec![Run::among(&valued, rows, false), self.wanted.text_tombstones(messages, &tombstones)])
    }
}

impl Wanted {
    /// Whether a delete has anything to spell: the table's key may be all facts, such as `_key`.
    pub fn has_key_columns(&self) -> bool {
        self.in_key.contains(&true)
    }

    /// The deletes of tombstones whose keys are [text](key).
    pub fn text_tombstones(&self, messages: &Messages, indices: &[u32]) -> Run {
        let builder = |(field, in_key): (&Field, &bool)| Builder::new(if *in_key { &field.ty } else { &Type::Null }, 0);
        let mut builders: Vec<Builder> = self.fields.iter().zip(&self.in_key).map(builder).collect();
        let (mut locators, mut malformed) = (Vec::new(), Vec::new());
        for index in indices {
            match self.push_tombstone(messages.get(*index), &mut builders) {
                Ok(()) => locators.push(*index),
                Err(why) => {
                    builders.iter_mut().for_each(|builder| builder.truncate(locators.len()));
                    malformed.push((*index, why));
                }
            }
        }
        Run { rows: Decoded { columns: Builder::finish_all(builders), locators, malformed }, deletes: true }
    }

    fn push_tombstone(&self, message: Message, builders: &mut [Builder]) -> std::result::Result<(), String> {
        let width = self.key_width.ok_or("the message is a tombstone, which only a source with `key: […]` can read")?;
        let bytes = message.key.ok_or("the message has neither a key nor a value")?;
        let is_object = width > 1 && self.has_key_columns();
        let object = is_object.then(|| Object::new(bytes)).transpose().map_err(unreadable_key)?;
        for ((field, in_key), into) in self.fields.iter().zip(&self.in_key).zip(builders) {
            match &object {
                _ if !in_key => into.push_null(),
                Some(object) => object.push(field, into).map_err(unreadable_key)?,
                None => key::read_plain(bytes, field, into).map_err(unreadable_key)?,
            }
        }
        Ok(())
    }
}

pub fn unreadable_key(why: String) -> String {
    format!("the tombstone's key cannot be read: {why}")
}
