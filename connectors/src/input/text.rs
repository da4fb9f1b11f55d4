//! Decodes one text, many pieces at a time.
//!
//! Each piece is decoded on the guess that a row starts where it does. In CSV a quote may still be open there; the
//! piece before it shows that, and then the guess is dropped and the piece is decoded again behind the open row.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use crc32fast::Hasher;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use weir_exec::{Error, Inheritance, Result, Slice};

use super::batching::Round;
use super::origin::TextOrigin;
use super::piece::{MOST_ROW_BYTES, Piece, Span};
use super::reading::Reading;
use super::warnings::Warning;
use crate::format::debezium::{ChangeLines, DecodedChanges};
use crate::format::{
    Decoded, DecodedLines, HEAD, Header, LastRow, Leeway, Refusal, Remark, RemarkKind, TextDecoder, misspelt_fields,
    whole_lines,
};

/// The length, newlines and CRC-32 of a stretch of text. In Parquet, `offset` counts rows and `crc` is the file's.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mark {
    pub offset: u64,
    pub lines: u64,
    pub crc: u32,
}

impl Mark {
    fn of(bytes: &[u8], checksums: bool) -> Mark {
        let lines = count_lines(bytes);
        Mark { offset: bytes.len() as u64, lines, crc: if checksums { crc32fast::hash(bytes) } else { 0 } }
    }

    fn pass(&mut self, next: Mark) {
        let mut hasher = Hasher::new_with_initial_len(self.crc, self.offset);
        hasher.combine(&Hasher::new_with_initial_len(next.crc, next.offset));
        *self = Mark { offset: self.offset + next.offset, lines: self.lines + next.lines, crc: hasher.finalize() };
    }
}

struct Attempt {
    decoded: Decoded,
    /// The rows that only the table can complete. Only change events have any.
    inheritances: Vec<Inheritance>,
    taken: Mark,
    open_row: Vec<u8>,
    /// Each with the number of lines that stand before its row in the piece.
    remarks: Vec<(Remark, u64)>,
    /// Whether the piece gives the text a new last row, and the remark on that row if it holds totals.
    has_last_row: bool,
    totals: Option<(Remark, u64)>,
}

pub struct Text {
    pub name: Arc<str>,
    pub partition: u32,
    /// All that has been delivered.
    pub mark: Mark,
    reading: Reading,
    decoder: Option<Arc<TextDecoder>>,
    /// The lines after the mark that cannot be decoded yet, for want of a header or a closing quote.
    waiting: Vec<u8>,
    is_sample: bool,
    /// The header that the file had before it was truncated, or when an earlier run read it.
    earlier_header: Option<Header>,
    /// Whether it starts after the NULs that a truncation left.
    pub follows_nuls: bool,
    /// Those that the next round will carry.
    warnings: Vec<Warning>,
    /// The warning to give if the text ends here, with a row of totals.
    totals: Option<Warning>,
}

impl Text {
    pub fn new(name: &str, partition: u32, reading: &Reading) -> Text {
        let (name, reading) = (name.into(), reading.clone());
        Text {
            name,
            partition,
            mark: Mark::default(),
            reading,
            decoder: None,
            waiting: Vec::new(),
            is_sample: false,
            earlier_header: None,
            follows_nuls: false,
            warnings: Vec::new(),
            totals: None,
        }
    }

    /// The rows go under `header`, unless the text starts with one of its own.
    pub fn inherit_header(&mut self, header: Option<Header>) {
        self.earlier_header = header;
    }

    pub fn header(&self) -> Option<&Header> {
        self.decoder.as_deref().and_then(TextDecoder::header).or(self.earlier_header.as_ref())
    }

    /// The head of the first of a source's texts to offer is searched for misspelt fields.
    pub fn offer_as_sample(&mut self) {
        self.is_sample = self.reading.claim_sample();
    }

    fn leeway(&self) -> Leeway<'_> {
        Leeway {
            names_beside: self.reading.column_search.as_deref(),
            is_growing: self.reading.is_growing,
            earlier: self.earlier_header.as_ref(),
            follows_nuls: self.follows_nuls,
        }
    }

    /// `head` is the start of the text, whose names are held against the schema.
    fn start_decoding(&mut self, mut decoder: TextDecoder, head: &[u8]) {
        let format = &self.reading.format;
        let mut remarks = decoder.header().map(|header| header.remarks(&format.schema)).unwrap_or_default();
        remarks.extend(decoder.take_header_remarks());
        if mem::take(&mut self.is_sample) {
            let misspelt = match &self.reading.changes {
                Some(changes) => changes.misspelt_fields(head),
                None => misspelt_fields(head, format),
            };
            for text in misspelt {
                remarks.push(Remark { kind: RemarkKind::MisspeltField, subject: text.clone(), at: None, text });
            }
        }
        self.warnings.extend(remarks.into_iter().map(|remark| Warning::new(remark, &self.name, None)));
        self.decoder = Some(Arc::new(decoder));
    }

    pub fn unreadable(&self, error: io::Error) -> Error {
        Error::io("read", Path::new(&*self.name))(error)
    }

    /// Goes on from an earlier run's mark, if `reader` starts with what that run read. The reader is left at the mark,
    /// unless it is `trusted`; then only its head is read.
    pub fn resume(&mut self, reader: &mut impl BufRead, mark: Mark, trusted: bool) -> Result<bool> {
        let mut head = Vec::new();
        reader
            .by_ref()
            .take(mark.offset.min(HEAD as u64))
            .read_to_end(&mut head)
            .map_err(|error| self.unreadable(error))?;
        if !trusted && !is_as_marked(&head, reader, mark).map_err(|error| self.unreadable(error))? {
            return Ok(false);
        }
        let is_all = mark.offset <= HEAD as u64;
        let (format, leeway) = (&self.reading.format, self.leeway());
        let refused = |refusal: Refusal| refusal.of(&self.name);
        let mut decoder = match &self.earlier_header {
            Some(header) if mark.offset > 0 => format.under(header, &leeway).map_err(refused)?,
            _ => None,
        };
        if decoder.is_none() {
            let begun = format.begin(whole_lines(&head, is_all), is_all, &leeway).map_err(refused)?;
            decoder = begun.map(|(decoder, _)| decoder);
        }
        if let Some(decoder) = decoder {
            self.start_decoding(decoder, &head);
        }
        self.mark = mark;
        Ok(true)
    }

    pub fn decode(&mut self, pieces: Vec<Piece>) -> Result<Round> {
        self.refuse_long_lines(&pieces)?;
        let has_grown = !pieces.is_empty();
        let ends = pieces.last().is_some_and(|piece| piece.ends);
        let (mut round, mut pieces) = (Round::default(), VecDeque::from(pieces));
        let Some(decoder) = self.find_decoder(&mut pieces)? else {
            if has_grown && self.reading.is_growing {
                let remark = self.reading.format.remark_on_waiting(&self.waiting, &self.leeway());
                round.warnings.extend(remark.map(|remark| Warning::new(remark, &self.name, None)));
            }
            return Ok(round);
        };
        let guesses: Vec<_> = pieces.par_iter().map(|piece| self.attempt(&decoder, piece)).collect();
        for (piece, guess) in pieces.into_iter().zip(guesses) {
            if self.waiting.is_empty() {
                self.accept(&decoder, piece, guess?, &mut round);
            } else {
                self.hold(&piece)?;
                let joined = Piece::held(mem::take(&mut self.waiting), piece.ends);
                self.settle(&decoder, joined, &mut round)?;
            }
            // A quote that stays open so long is a stray one, and costs only its own line.
            if self.waiting.len() > MOST_ROW_BYTES {
                let held = Piece::held(mem::take(&mut self.waiting), true);
                self.settle(&decoder, held, &mut round)?;
            }
        }
        round.warnings = mem::take(&mut self.warnings);
        round.warnings.extend(self.totals.take_if(|_| ends));
        Ok(round)
    }

    fn refuse_long_lines(&self, pieces: &[Piece]) -> Result<()> {
        let failed = |error: io::Error| self.unreadable(error);
        for (place, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.span.size() > MOST_ROW_BYTES) {
            let Some(within) = piece.span.with_bytes(long_line).map_err(failed)? else { continue };
            let mut line = self.mark.lines + count_lines(&self.waiting) + within;
            for earlier in &pieces[..place] {
                line += earlier.span.with_bytes(count_lines).map_err(failed)?;
            }
            return Err(line_too_long(&self.name, line));
        }
        Ok(())
    }

    /// Takes pieces until the header is found, and puts back what follows it.
    fn find_decoder(&mut self, pieces: &mut VecDeque<Piece>) -> Result<Option<Arc<TextDecoder>>> {
        while self.decoder.is_none()
            && let Some(piece) = pieces.pop_front()
        {
            self.hold(&piece)?;
            let begun = self.reading.format.begin(&self.waiting, piece.ends, &self.leeway());
            if let Some((decoder, start)) = begun.map_err(|refusal| refusal.of(&self.name))? {
                let head = Bytes::from(mem::take(&mut self.waiting));
                self.mark.pass(Mark::of(&head[..start], self.reading.checksums));
                pieces.push_front(Piece::held(head.slice(start..), piece.ends));
                self.start_decoding(decoder, &head);
            }
        }
        Ok(self.decoder.clone())
    }

    fn hold(&mut self, piece: &Piece) -> Result<()> {
        let copied = piece.span.with_bytes(|bytes| self.waiting.extend_from_slice(bytes));
        copied.map_err(|error| self.unreadable(error))
    }

    fn attempt(&self, decoder: &TextDecoder, piece: &Piece) -> Result<Attempt> {
        if let Some(changes) = &self.reading.changes {
            let attempt = piece.span.with_bytes(|lines| self.attempt_changes(changes, lines));
            return attempt.map_err(|error| self.unreadable(error))?;
        }
        let attempt = piece.span.with_bytes(|lines| {
            let DecodedLines { rows, taken, remarks, last_row } = decoder.decode(lines, piece.ends);
            let placed = |remark: Remark| {
                let lines_above = count_lines(&lines[..remark.at.unwrap_or(0)]);
                (remark, lines_above)
            };
            Attempt {
                decoded: rows,
                inheritances: Vec::new(),
                taken: Mark::of(&lines[..taken], self.reading.checksums),
                open_row: lines[taken..].to_vec(),
                remarks: remarks.into_iter().map(placed).collect(),
                has_last_row: last_row.is_some(),
                totals: last_row.and_then(|row| match row {
                    LastRow::Ordinary => None,
                    LastRow::Totals(remark) => Some(placed(remark)),
                }),
            }
        });
        attempt.map_err(|error| self.unreadable(error))
    }

    /// An event never spans lines, so all of the lines are taken.
    fn attempt_changes(&self, changes: &ChangeLines, lines: &[u8]) -> Result<Attempt> {
        let DecodedChanges { rows, inheritances } = changes.decode(lines)?;
        Ok(Attempt {
            decoded: rows,
            inheritances,
            taken: Mark::of(lines, self.reading.checksums),
            open_row: Vec::new(),
            remarks: Vec::new(),
            has_last_row: false,
            totals: None,
        })
    }

    fn settle(&mut self, decoder: &Arc<TextDecoder>, piece: Piece, round: &mut Round) -> Result<()> {
        let attempt = self.attempt(decoder, &piece)?;
        self.accept(decoder, piece, attempt, round);
        Ok(())
    }

    fn accept(&mut self, decoder: &Arc<TextDecoder>, piece: Piece, attempt: Attempt, round: &mut Round) {
        let (Decoded { columns, locators, malformed }, lines_before) = (attempt.decoded, self.mark.lines);
        self.mark.pass(attempt.taken);
        self.waiting = attempt.open_row;
        let warning = |(remark, above): (Remark, u64)| Warning::new(remark, &self.name, Some(lines_before + above + 1));
        self.warnings.extend(attempt.remarks.into_iter().map(warning));
        if attempt.has_last_row {
            self.totals = attempt.totals.map(warning);
        }
        if locators.is_empty() && malformed.is_empty() {
            return;
        }
        round.text += attempt.taken.offset as usize;
        match &piece.span {
            Span::Held(bytes) => round.held += bytes.len(),
            Span::InFile(..) => round.open_files = 1,
        }
        let origin =
            TextOrigin::new(self.name.clone(), lines_before, decoder.clone(), piece.span, attempt.inheritances);
        let provenance = Arc::new(origin);
        round.slices.push(Slice { columns, partition: self.partition, locators, malformed, provenance });
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// The number, from 1, of the first line that is too long.
fn long_line(text: &[u8]) -> Option<u64> {
    text.split(|byte| *byte == b'\n').position(|line| line.len() > MOST_ROW_BYTES).map(|before| before as u64 + 1)
}

pub fn line_too_long(name: &str, line: u64) -> Error {
    Error::outside(
        format!("{name}:{line}: the line is longer than {} MiB", MOST_ROW_BYTES >> 20),
        "check `format:`, and that each row ends as the first does",
    )
}

/// Reads on from the end of `head` to the mark.
fn is_as_marked(head: &[u8], reader: &mut impl BufRead, mark: Mark) -> io::Result<bool> {
    let (mut hasher, mut left, mut last) = (Hasher::new(), mark.offset - head.len() as u64, head.last().copied());
    hasher.update(head);
    while left > 0 {
        let block = reader.fill_buf()?;
        let length = left.min(block.len() as u64) as usize;
        if length == 0 {
            return Ok(false);
        }
        hasher.update(&block[..length]);
        (left, last) = (left - length as u64, Some(block[length - 1]));
        reader.consume(length);
    }
    // A last line that had no newline must not have become longer.
    let is_between_lines =
        matches!(last, None | Some(b'\n')) || matches!(reader.fill_buf()?.first(), None | Some(b'\r' | b'\n'));
    Ok(hasher.finalize() == mark.crc && is_between_lines)
}
