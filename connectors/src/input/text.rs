//! Decodes one text input, many segments at a time.
//!
//! Each segment is decoded speculatively, on the guess that a row starts where the segment does. In CSV a quote may
//! still be open there. The segment before it shows that, and then the result is dropped and the segment is decoded
//! again behind the open row. So the rows are the same wherever the text was cut.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use weir_exec::{Error, Inheritance, Result, Slice, run_tasks};

use super::batching::ReadRound;
use super::context::ReadContext;
use super::provenance::TextProvenance;
use super::segment::{MAX_ROW_BYTES, SegmentData, TextSegment};
use super::warnings::PendingWarning;
use crate::format::debezium::{ChangeLineDecoder, DecodedChanges};
use crate::format::{
    CsvHeader, DecodedLines, DecodedRows, HEAD_BYTES, HeaderContext, InputWarning, InputWarningKind, LastRow,
    MalformedRow, TextDecoder, TextStart, UnreadableInput, misspelled_field_warnings, whole_lines,
};

/// How far an input has been read: the length, the number of newlines and the CRC-32 of the text so far. It is stored
/// in checkpoints.
///
/// In Parquet, `offset` counts rows and `crc` is that of the whole file. In Avro, `lines` counts rows.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ReadPosition {
    pub offset: u64,
    pub lines: u64,
    pub crc: u32,
}

impl ReadPosition {
    /// The position at the end of `bytes`. Its CRC is zero unless `checksums` are wanted.
    fn of(bytes: &[u8], checksums: bool) -> ReadPosition {
        let lines = count_lines(bytes);
        ReadPosition { offset: bytes.len() as u64, lines, crc: if checksums { crc32fast::hash(bytes) } else { 0 } }
    }

    /// Moves past text that follows, which `next` measures from its own start.
    fn advance(&mut self, next: ReadPosition) {
        let mut hasher = Hasher::new_with_initial_len(self.crc, self.offset);
        hasher.combine(&Hasher::new_with_initial_len(next.crc, next.offset));
        *self =
            ReadPosition { offset: self.offset + next.offset, lines: self.lines + next.lines, crc: hasher.finalize() };
    }
}

/// The result of decoding one segment on the guess that a row starts where it does.
struct DecodedSegment {
    decoded: DecodedRows,
    /// The rows that only the table can complete. Only change events have any.
    inheritances: Vec<Inheritance>,
    /// Measures the text that was decoded, which is all but the `open_row`.
    consumed: ReadPosition,
    /// The lines at the segment's end that belong to a row whose quote is still open.
    open_row: Vec<u8>,
    /// The warnings about the segment's rows.
    warnings: Vec<SegmentWarning>,
    /// Whether the segment gives the text a new last row.
    has_last_row: bool,
    /// The warning about that last row, if it seems to hold totals.
    totals: Option<SegmentWarning>,
}

/// A warning about a row of a segment, whose own first line is not known yet.
struct SegmentWarning {
    warning: InputWarning,
    /// How many lines stand before the row in the segment.
    lines_above: u64,
}

/// The state of decoding one file, or standard input. It must be given the text's segments in order.
pub(crate) struct TextInput {
    pub name: Arc<str>,
    pub partition: u32,
    /// The end of all that has been delivered.
    pub position: ReadPosition,
    context: ReadContext,
    /// This is `None` until the header, or the lack of one, has been seen.
    decoder: Option<Arc<TextDecoder>>,
    /// The lines after `position` that cannot be decoded yet, for want of a header or a closing quote.
    waiting: Vec<u8>,
    /// Whether the head of this text is yet to be searched for misspelled fields.
    is_sample: bool,
    /// The header that the file had before it was truncated, or when an earlier run read it.
    earlier_header: Option<CsvHeader>,
    /// Whether the text starts after the NULs that a truncation left.
    pub follows_nuls: bool,
    /// Whether `position` is at the end of a line that had no newline when an earlier run read it.
    pub lacks_line_end: bool,
    /// The warnings that the next round will carry.
    warnings: Vec<PendingWarning>,
    /// The warning to give if the text ends here, with a row of totals.
    totals: Option<PendingWarning>,
}

impl TextInput {
    pub(crate) fn new(name: &str, partition: u32, context: &ReadContext) -> TextInput {
        TextInput {
            name: name.into(),
            partition,
            position: ReadPosition::default(),
            context: context.clone(),
            decoder: None,
            waiting: Vec::new(),
            is_sample: false,
            earlier_header: None,
            follows_nuls: false,
            lacks_line_end: false,
            warnings: Vec::new(),
            totals: None,
        }
    }

    /// Has the rows read under `header`, unless the text starts with a header of its own.
    pub(crate) fn inherit_header(&mut self, header: Option<CsvHeader>) {
        self.earlier_header = header;
    }

    pub(crate) fn header(&self) -> Option<&CsvHeader> {
        self.decoder.as_deref().and_then(TextDecoder::header).or(self.earlier_header.as_ref())
    }

    /// Whether the text is of Debezium's change events.
    pub(crate) fn holds_changes(&self) -> bool {
        self.context.changes.is_some()
    }

    /// Offers this text to be searched for misspelled fields. Only the first of a source's texts to offer is taken.
    pub(crate) fn offer_as_sample(&mut self) {
        self.is_sample = self.context.claim_sample();
    }

    /// What the search for this text's header needs to know beside the text itself.
    fn header_context(&self) -> HeaderContext<'_> {
        HeaderContext {
            search_other_files: self.context.column_search.as_deref(),
            is_growing: self.context.is_growing,
            header_before_truncation: self.earlier_header.as_ref(),
            follows_nuls: self.follows_nuls,
        }
    }

    /// Adopts `decoder`, and warns of names in `head`, the start of the text, that do not fit the schema.
    fn start_decoding(&mut self, mut decoder: TextDecoder, head: &[u8]) {
        let format = &self.context.format;
        let mut warnings = decoder.header().map(|header| header.warnings(&format.schema)).unwrap_or_default();
        warnings.extend(decoder.take_header_warnings());
        if mem::take(&mut self.is_sample) {
            let misspelled = match &self.context.changes {
                Some(changes) => changes.misspelled_field_warnings(head),
                None => misspelled_field_warnings(head, format),
            };
            for text in misspelled {
                warnings.push(InputWarning {
                    kind: InputWarningKind::MisspelledField,
                    subject: text.clone(),
                    at: None,
                    text,
                });
            }
        }
        self.warnings.extend(warnings.into_iter().map(|warning| PendingWarning::new(warning, &self.name, None)));
        self.decoder = Some(Arc::new(decoder));
    }

    pub(crate) fn unreadable(&self, error: io::Error) -> Error {
        Error::io("read", Path::new(&*self.name))(error)
    }

    /// Goes on from an earlier run's `position`. Returns `false` if `reader` does not start with what that run read.
    ///
    /// The reader is left at the position. But a file that `is_unchanged` is not checked, and then only its head is
    /// read.
    pub(crate) fn resume(
        &mut self,
        reader: &mut impl BufRead,
        position: ReadPosition,
        is_unchanged: bool,
    ) -> Result<bool> {
        let mut head = Vec::new();
        reader
            .by_ref()
            .take(position.offset.min(HEAD_BYTES as u64))
            .read_to_end(&mut head)
            .map_err(|error| self.unreadable(error))?;
        if !is_unchanged {
            match compare_up_to(position, &head, reader).map_err(|error| self.unreadable(error))? {
                Comparison::Changed => return Ok(false),
                Comparison::Same { lacks_line_end } => self.lacks_line_end = lacks_line_end,
            }
        }
        let is_all = position.offset <= HEAD_BYTES as u64;
        let format = &self.context.format;
        let header_context = self.header_context();
        let to_error = |unreadable: UnreadableInput| unreadable.into_error(&self.name);
        let mut decoder = match &self.earlier_header {
            Some(header) if position.offset > 0 => {
                format.decoder_for_header(header, &header_context).map_err(to_error)?
            }
            _ => None,
        };
        if decoder.is_none() {
            let begun = format.begin(whole_lines(&head, is_all), is_all, &header_context).map_err(to_error)?;
            decoder = begun.map(|start| start.decoder);
        }
        if let Some(decoder) = decoder {
            self.start_decoding(decoder, &head);
        }
        self.position = position;
        Ok(true)
    }

    /// Decodes the next segments in parallel. Lines that cannot be decoded yet wait for the next call.
    pub(crate) fn decode(&mut self, segments: Vec<TextSegment>) -> Result<ReadRound> {
        self.refuse_long_lines(&segments)?;
        let has_grown = !segments.is_empty();
        let ends = segments.last().is_some_and(|segment| segment.is_last);
        let mut round = ReadRound::default();
        let mut segments = VecDeque::from(segments);
        let Some(decoder) = self.find_decoder(&mut segments)? else {
            if has_grown && self.context.is_growing {
                let warning = self.context.format.warning_while_waiting(&self.waiting, &self.header_context());
                if let Some(warning) = warning {
                    round.warnings.push(PendingWarning::new(warning, &self.name, None));
                }
            }
            return Ok(round);
        };
        if self.lacks_line_end && matches!(*decoder, TextDecoder::Lines(_)) {
            self.skip_late_line_end(&mut segments)?;
        }
        let speculated = run_tasks(segments.iter().collect(), |segment| self.decode_segment(&decoder, segment));
        for (segment, decoded) in segments.into_iter().zip(speculated) {
            if self.waiting.is_empty() {
                self.accept(&decoder, segment, decoded?, &mut round);
            } else {
                self.add_to_waiting(&segment)?;
                let joined = TextSegment::in_memory(mem::take(&mut self.waiting), segment.is_last);
                self.decode_and_accept(&decoder, joined, &mut round)?;
            }
            // A quote that stays open so long is a stray one, and costs only its own line.
            if self.waiting.len() > MAX_ROW_BYTES {
                let held = TextSegment::in_memory(mem::take(&mut self.waiting), true);
                self.decode_and_accept(&decoder, held, &mut round)?;
            }
        }
        round.warnings = mem::take(&mut self.warnings);
        if ends && let Some(totals) = self.totals.take() {
            round.warnings.push(totals);
        }
        Ok(round)
    }

    /// Skips the end of a line that has already been delivered, which would otherwise be read as a blank line.
    fn skip_late_line_end(&mut self, segments: &mut VecDeque<TextSegment>) -> Result<()> {
        let Some(first) = segments.front_mut().filter(|segment| segment.data.size() > 0) else { return Ok(()) };
        let text = first.data.with_bytes(Bytes::copy_from_slice).map_err(|error| self.unreadable(error))?;
        let length = match text[..] {
            [b'\r', b'\n', ..] => 2,
            [b'\n', ..] | [b'\r'] => 1,
            _ => 0,
        };
        self.lacks_line_end = text[..] == [b'\r'];
        self.position.advance(ReadPosition::of(&text[..length], self.context.checksums));
        first.data = SegmentData::InMemory(text.slice(length..));
        Ok(())
    }

    /// Fails, with the line's number, if a segment holds a line that is longer than a row may be.
    fn refuse_long_lines(&self, segments: &[TextSegment]) -> Result<()> {
        let failed = |error: io::Error| self.unreadable(error);
        for (index, segment) in segments.iter().enumerate().filter(|(_, segment)| segment.data.size() > MAX_ROW_BYTES) {
            let Some(within) = segment.data.with_bytes(long_line).map_err(failed)? else { continue };
            let mut line = self.position.lines + count_lines(&self.waiting) + within;
            for earlier in &segments[..index] {
                line += earlier.data.with_bytes(count_lines).map_err(failed)?;
            }
            return Err(line_too_long(&self.name, line));
        }
        Ok(())
    }

    /// Takes segments until the header is found, and puts back what follows it. Returns `None` if more text is needed.
    fn find_decoder(&mut self, segments: &mut VecDeque<TextSegment>) -> Result<Option<Arc<TextDecoder>>> {
        while self.decoder.is_none()
            && let Some(segment) = segments.pop_front()
        {
            self.add_to_waiting(&segment)?;
            let begun = self.context.format.begin(&self.waiting, segment.is_last, &self.header_context());
            if let Some(TextStart { decoder, first_row }) =
                begun.map_err(|unreadable| unreadable.into_error(&self.name))?
            {
                let head = Bytes::from(mem::take(&mut self.waiting));
                self.position.advance(ReadPosition::of(&head[..first_row], self.context.checksums));
                segments.push_front(TextSegment::in_memory(head.slice(first_row..), segment.is_last));
                self.start_decoding(decoder, &head);
            }
        }
        Ok(self.decoder.clone())
    }

    /// Appends a segment to the lines that are waiting.
    fn add_to_waiting(&mut self, segment: &TextSegment) -> Result<()> {
        let copied = segment.data.with_bytes(|bytes| self.waiting.extend_from_slice(bytes));
        copied.map_err(|error| self.unreadable(error))
    }

    /// Decodes a segment as if a row started there. This changes nothing, so the result may be dropped.
    fn decode_segment(&self, decoder: &TextDecoder, segment: &TextSegment) -> Result<DecodedSegment> {
        if let Some(changes) = &self.context.changes {
            let attempt = segment.data.with_bytes(|lines| self.decode_changes(changes, lines));
            return attempt.map_err(|error| self.unreadable(error))?;
        }
        let attempt = segment.data.with_bytes(|lines| {
            let DecodedLines { rows, consumed, warnings, last_row } = decoder.decode(lines, segment.is_last);
            let with_line = |warning: InputWarning| {
                let lines_above = count_lines(&lines[..warning.at.unwrap_or(0)]);
                SegmentWarning { warning, lines_above }
            };
            DecodedSegment {
                decoded: rows,
                inheritances: Vec::new(),
                consumed: ReadPosition::of(&lines[..consumed], self.context.checksums),
                open_row: lines[consumed..].to_vec(),
                warnings: warnings.into_iter().map(with_line).collect(),
                has_last_row: last_row.is_some(),
                totals: last_row.and_then(|row| match row {
                    LastRow::Ordinary => None,
                    LastRow::Totals(warning) => Some(with_line(warning)),
                }),
            }
        });
        attempt.map_err(|error| self.unreadable(error))
    }

    /// Decodes Debezium's events. An event never spans lines, so all of the lines are consumed.
    fn decode_changes(&self, changes: &ChangeLineDecoder, lines: &[u8]) -> Result<DecodedSegment> {
        let DecodedChanges { rows, inheritances } = changes.decode(lines)?;
        Ok(DecodedSegment {
            decoded: rows,
            inheritances,
            consumed: ReadPosition::of(lines, self.context.checksums),
            open_row: Vec::new(),
            warnings: Vec::new(),
            has_last_row: false,
            totals: None,
        })
    }

    /// Decodes and accepts a segment that is known to start with a row.
    fn decode_and_accept(
        &mut self,
        decoder: &Arc<TextDecoder>,
        segment: TextSegment,
        round: &mut ReadRound,
    ) -> Result<()> {
        let attempt = self.decode_segment(decoder, &segment)?;
        self.accept(decoder, segment, attempt, round);
        Ok(())
    }

    /// Moves past a segment that was rightly decoded, and adds its rows to `round`.
    fn accept(
        &mut self,
        decoder: &Arc<TextDecoder>,
        segment: TextSegment,
        attempt: DecodedSegment,
        round: &mut ReadRound,
    ) {
        let DecodedRows { columns, locators, malformed } = attempt.decoded;
        let lines_before = self.position.lines;
        self.position.advance(attempt.consumed);
        self.waiting = attempt.open_row;
        let pending = |found: SegmentWarning| {
            PendingWarning::new(found.warning, &self.name, Some(lines_before + found.lines_above + 1))
        };
        self.warnings.extend(attempt.warnings.into_iter().map(pending));
        if attempt.has_last_row {
            self.totals = attempt.totals.map(pending);
        }
        if locators.is_empty() && malformed.is_empty() {
            return;
        }
        round.text_bytes += attempt.consumed.offset as usize;
        match &segment.data {
            SegmentData::InMemory(bytes) => round.held_bytes += bytes.len(),
            SegmentData::InFile { .. } => round.open_files = 1,
        }
        let provenance =
            TextProvenance::new(self.name.clone(), lines_before, decoder.clone(), segment.data, attempt.inheritances);
        let provenance = Arc::new(provenance);
        let malformed = MalformedRow::into_pairs(malformed);
        round.slices.push(Slice { columns, partition: self.partition, locators, malformed, provenance });
    }
}

fn count_lines(text: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', text).count() as u64
}

/// Returns the number, counted from 1, of the first line that is too long.
fn long_line(text: &[u8]) -> Option<u64> {
    text.split(|byte| *byte == b'\n').position(|line| line.len() > MAX_ROW_BYTES).map(|before| before as u64 + 1)
}

pub(crate) fn line_too_long(name: &str, line: u64) -> Error {
    Error::outside(
        format!("{name}:{line}: the line is longer than {} MiB", MAX_ROW_BYTES >> 20),
        "check `format:`, and that each row ends as the first does",
    )
}

/// Whether a text starts with what an earlier run read.
enum Comparison {
    Changed,
    Same { lacks_line_end: bool },
}

/// Compares the text up to `position` with what an earlier run read. `reader` stands at the end of `head`, and is read
/// up to the position.
fn compare_up_to(position: ReadPosition, head: &[u8], reader: &mut impl BufRead) -> io::Result<Comparison> {
    let mut hasher = Hasher::new();
    let mut left = position.offset - head.len() as u64;
    let mut last = head.last().copied();
    hasher.update(head);
    while left > 0 {
        let block = reader.fill_buf()?;
        let length = left.min(block.len() as u64) as usize;
        if length == 0 {
            return Ok(Comparison::Changed);
        }
        hasher.update(&block[..length]);
        left -= length as u64;
        last = Some(block[length - 1]);
        reader.consume(length);
    }
    // A last line that had no newline must not have become longer.
    let lacks_line_end = !matches!(last, None | Some(b'\n'));
    let is_between_lines = !lacks_line_end || matches!(reader.fill_buf()?.first(), None | Some(b'\r' | b'\n'));
    let is_same = hasher.finalize() == position.crc && is_between_lines;
    Ok(if is_same { Comparison::Same { lacks_line_end } } else { Comparison::Changed })
}
