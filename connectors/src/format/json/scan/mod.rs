//! Finds the values of a group of JSON objects, going through all the rows together.
//!
//! A parser that reads one row after another waits at every value, since it must know where that ends before it can
//! go on, and it guesses wrong wherever rows differ. This one takes the first member of every row, then the second,
//! and so on. Each step is a short loop over the rows that need it, whose turns do not depend on each other. Rows are
//! sorted into lists by what comes next, where another parser would branch.
//!
//! The scanner takes only what is plainly valid, and explains nothing. A row that it does not complete is left to the
//! [`ObjectReader`], which defines what a row means.
//!
//! Most members take one step, in `predictions`. The others take the steps in `keys` and in `values`.

mod cursors;
mod key_table;
mod keys;
mod predictions;
mod tokens;
mod values;

use std::ops::Range;

use cursors::{Cursor, Cursors};
use key_table::KeyTable;
use predictions::{Outcomes, Prediction};
use tokens::Tokens;
pub(super) use tokens::{Form, MAX_TEXT_BYTES, Token};

use super::object::ObjectReader;
use super::syntax::JsonText;
use crate::format::SourceSchema;
use crate::format::simd::{InstructionSet, VectorTask, Vectors};

pub(super) const MAX_GROUP_ROWS: usize = 256;
/// With more used fields than this, the tokens of a group would not fit the processor's cache.
const MAX_COLUMNS: usize = 256;
/// Only this many first members of an object are predicted.
const MAX_PREDICTIONS: usize = 1024;
/// Where keys come in no fixed order, predictions cost more than they save. One that has failed for most rows is tried
/// again only in one group of this many.
const RETRY_INTERVAL: usize = 8;
/// But it is tried in each of this many first groups, since one model may be unlike most rows by chance.
const EARLY_GROUPS: usize = 3;

/// The rows of a group that have members left, by the step that each waits for.
#[derive(Default)]
struct Waiting {
    /// These stand at their opening brace, or after a value.
    between: Cursors,
    /// These do too, and no prediction has taken them.
    unpredicted: Cursors,
    /// These are past the value of the present member, and so wait for the next.
    finished: Cursors,
    values: WaitingValues,
}

/// The rows that stand at the first byte of a value, by its kind.
#[derive(Default)]
struct WaitingValues {
    strings: Cursors,
    numbers: Cursors,
    others: Cursors,
}

/// Scans one group after another, and learns the keys and their usual order as it goes.
pub(super) struct Scanner {
    instructions: InstructionSet,
    /// The indexes of the used fields. A field's *column* is its place here, counted from 1.
    used_fields: Vec<usize>,
    keys: KeyTable,
    /// What is expected before the value of an object's first member, of its second, and so on.
    predictions: Vec<Option<Prediction>>,
    groups_scanned: usize,
    waiting: Waiting,
    tokens: Tokens,
    /// For each row of the group, whether it has been scanned to its end.
    is_complete: [bool; MAX_GROUP_ROWS],
}

/// The rows that are scanned together.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    /// The text, which must be UTF-8 of at most [`MAX_TEXT_BYTES`]. A newline must follow each row but the last.
    pub json: JsonText<'a>,
    /// Where each row lies in the text. There are at most [`MAX_GROUP_ROWS`].
    pub rows: &'a [Range<usize>],
}

struct ScanTask<'a, 'f> {
    scanner: &'a mut Scanner,
    group: Group<'a>,
    reader: &'a ObjectReader<'f>,
}

impl Scanner {
    /// Returns `None` if the schema is too wide to gain from a scanner.
    pub(super) fn new(schema: &SourceSchema, instructions: InstructionSet) -> Option<Scanner> {
        let used_fields: Vec<usize> = schema.used_fields().map(|(index, _)| index).collect();
        (used_fields.len() <= MAX_COLUMNS).then(|| Scanner {
            instructions,
            keys: KeyTable::new(),
            groups_scanned: 0,
            predictions: Vec::new(),
            waiting: Waiting::default(),
            tokens: Tokens::new(used_fields.len() + 1),
            is_complete: [false; MAX_GROUP_ROWS],
            used_fields,
        })
    }

    /// Scans a group. `reader` says which field each key names.
    pub(super) fn scan(&mut self, group: Group, reader: &ObjectReader) {
        self.tokens.reset(group.rows.len());
        self.is_complete.fill(false);
        self.instructions.run(ScanTask { scanner: self, group, reader });
        self.groups_scanned += 1;
    }

    /// For each row of the last group, whether it is one valid object whose tokens are all known.
    pub(super) fn is_complete(&self) -> &[bool] {
        &self.is_complete
    }

    /// The index of each used field, with its token in each row of the last group.
    pub(super) fn columns(&self) -> impl Iterator<Item = (usize, &[Token])> {
        self.used_fields.iter().zip(&self.tokens.columns[1..]).map(|(field, tokens)| (*field, &tokens[..]))
    }

    /// Takes every row that stands between values across its next member, which has this number, or else to its end.
    #[inline(always)]
    fn read_member(&mut self, vectors: impl Vectors, group: Group, reader: &ObjectReader, member: usize) {
        let Waiting { between, unpredicted, finished, values } = &mut self.waiting;
        let row_count = between.len();
        let prediction = self.predictions.get(member).copied().flatten();
        if let Some(prediction) = prediction {
            let outcomes = Outcomes { finished, others: &mut values.others, missed: unpredicted };
            prediction.follow(vectors, group.json.bytes, between.take(), &mut self.tokens.columns, outcomes);
        } else {
            std::mem::swap(between, unpredicted);
        }

        // If most rows have missed, any of them is likely to be a better model.
        let model = unpredicted.middle().filter(|_| unpredicted.len() > row_count / 2 && member < MAX_PREDICTIONS);
        self.read_keys(vectors, group, reader, member == 0);
        if let Some(model) = model {
            self.predictions.resize(self.predictions.len().max(member + 1), None);
            let retries = self.groups_scanned < EARLY_GROUPS || self.groups_scanned.is_multiple_of(RETRY_INTERVAL);
            self.predictions[member] = retries.then(|| self.prediction_like(group.json, model, member == 0)).flatten();
        }

        let Waiting { between, finished, values, .. } = &mut self.waiting;
        values.read_all(vectors, group.json, &mut self.tokens.columns, finished);
        std::mem::swap(between, finished);
    }
}

impl VectorTask for ScanTask<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run(self, vectors: impl Vectors) {
        let ScanTask { scanner, group, reader } = self;
        let mut started = scanner.waiting.between.appender();
        for (row, range) in group.rows.iter().enumerate() {
            started.push_if(group.json.byte(range.start) == b'{', Cursor::new(range.start, row));
        }
        drop(started);

        let mut member = 0;
        while scanner.waiting.between.len() > 0 {
            scanner.read_member(vectors, group, reader, member);
            member += 1;
        }
    }
}
