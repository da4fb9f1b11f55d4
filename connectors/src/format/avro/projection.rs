//! Splits a block of a file into its datums, and cuts the fields that the flow does not use out of them.
//!
//! `arrow-avro` never sees an unused field, so nothing in one can make a row malformed, and it costs no more than a
//! scan of its bytes. The same scan estimates what the used fields will cost to decode, and refuses a block for which
//! that is out of all proportion.

use std::sync::Arc;

use super::DecodeResult;
use super::container::{ContainerError, ContainerResult};
use super::datum_layout::{DatumLayout, MAX_EMPTY_ITEMS, skip_values};
use super::schema::{RecordSchema, WriterSchema};

/// How many more datums than bytes a block may have. Only a record of nulls, or of no fields, takes no bytes.
const MAX_EMPTY_DATUMS: usize = 1 << 17;
/// How many values that take no bytes the used arrays and maps may hold for each byte of a block. Each row may add
/// [`MAX_EMPTY_ITEMS`] more.
const MAX_EMPTY_VALUES_PER_BYTE: usize = 16;
/// The limit on the estimated memory of one block's used columns.
const MAX_DECODED_BLOCK_BYTES: usize = 1 << 30;
/// The memory that a row takes apart from its columns, for its locator and the ends of its datum.
const ROW_OVERHEAD_BYTES: usize = 12;
/// A guess at how many times a block's bytes are in memory: as they are, without the unused fields, and as text.
const COPIES_OF_BLOCK: usize = 3;

/// Datums that follow each other, with the boundaries between them.
pub(crate) struct DatumBuffer {
    bytes: Arc<Vec<u8>>,
    /// The offset in `bytes` at which each datum ends.
    ends: Vec<u32>,
}

impl DatumBuffer {
    /// The memory that the datums hold, in bytes.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.ends.as_slice())
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn datum(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }
}

/// A block that is decompressed and split into datums.
pub(crate) struct UnpackedBlock {
    /// The datums as they are in the file.
    pub(super) whole: DatumBuffer,
    /// The datums without their unused fields. It is None if that leaves the same bytes.
    pub(super) projected: Option<DatumBuffer>,
    /// An estimate of the memory that the block takes once it is decoded, these buffers included.
    pub memory_estimate: usize,
}

/// Consecutive fields of a record that are all used, or all unused. Fields that take no bytes are left out.
struct FieldRun {
    layouts: Vec<Arc<DatumLayout>>,
    is_used: bool,
}

/// The part of a file's schema that a flow uses.
pub(super) struct FileProjection {
    /// The schema of the datums once their unused fields are cut out.
    pub schema: WriterSchema,
    /// The fields of each branch of the schema, as the file has them. A single record counts as branch 0.
    branches: Vec<Vec<FieldRun>>,
    /// Whether any unused field takes bytes.
    cuts_bytes: bool,
    /// An estimate of the memory that a decoded row takes, without its text and the items of its arrays and maps.
    pub row_bytes: usize,
}

impl FileProjection {
    /// `used_columns` are the names of the declared columns that the flow uses.
    pub(super) fn new(whole: &WriterSchema, used_columns: &[&str]) -> DecodeResult<FileProjection> {
        let mut branches = Vec::new();
        let mut column_bytes = 0;
        let mut project = |record: Option<&RecordSchema>| -> DecodeResult<Option<RecordSchema>> {
            let Some(record) = record else {
                branches.push(Vec::new());
                return Ok(None);
            };
            let mut used: Vec<usize> = used_columns.iter().filter_map(|name| record.field_index(name)).collect();
            used.sort_unstable();
            used.dedup();

            let fields = record.layout.fields();
            let used_bytes = used.iter().map(|index| fields[*index].base_bytes).fold(0, usize::saturating_add);
            column_bytes = used_bytes.max(column_bytes);
            branches.push(field_runs(fields, &used));
            record.select(&used).map(Some)
        };
        let schema = match whole {
            WriterSchema::Single(record) => {
                WriterSchema::Single(project(Some(record))?.expect("a record is projected to a record"))
            }
            WriterSchema::Union(records) => {
                WriterSchema::Union(records.iter().map(|record| project(record.as_ref())).collect::<DecodeResult<_>>()?)
            }
        };
        let cuts_bytes = branches.iter().flatten().any(|run| !run.is_used);
        Ok(FileProjection { schema, branches, cuts_bytes, row_bytes: column_bytes.saturating_add(ROW_OVERHEAD_BYTES) })
    }

    /// Splits a decompressed `block` into `count` datums, which must fill it exactly.
    pub(super) fn split(&self, block: Arc<Vec<u8>>, count: usize) -> ContainerResult<UnpackedBlock> {
        let mismatch = || format!("its bytes are not {count} row(s) of the file's schema");
        if count > block.len() + MAX_EMPTY_DATUMS {
            return Err(mismatch().into());
        }
        let mut decoded_bytes = count.saturating_mul(self.row_bytes);
        check_decoded_bytes(decoded_bytes)?;

        let mut empty_values = 0_usize;
        let mut ends = Vec::with_capacity(count);
        let mut projected_bytes = Vec::new();
        let mut projected_ends = Vec::new();
        let mut rest = block.as_slice();
        for _ in 0..count {
            let value = self.schema.split_branch(rest).map_err(|_| mismatch())?;
            let runs = self.branches.get(value.branch).ok_or_else(mismatch)?;
            if self.cuts_bytes {
                // The index of a union's branch is kept.
                projected_bytes.extend_from_slice(&rest[..rest.len() - value.bytes.len()]);
            }
            rest = value.bytes;

            for run in runs {
                let start = rest;
                let cost = skip_values(&run.layouts, &mut rest).ok_or_else(mismatch)?;
                if !run.is_used {
                    continue;
                }
                decoded_bytes = decoded_bytes.saturating_add(cost.decoded_bytes);
                empty_values = empty_values.saturating_add(cost.empty_values);
                if self.cuts_bytes {
                    projected_bytes.extend_from_slice(&start[..start.len() - rest.len()]);
                }
            }
            ends.push((block.len() - rest.len()) as u32);
            if self.cuts_bytes {
                projected_ends.push(projected_bytes.len() as u32);
            }
        }
        if !rest.is_empty() {
            return Err(mismatch().into());
        }
        check_empty_values(empty_values, block.len(), count)?;
        check_decoded_bytes(decoded_bytes)?;

        Ok(UnpackedBlock {
            memory_estimate: block.len() * COPIES_OF_BLOCK + decoded_bytes,
            whole: DatumBuffer { bytes: block, ends },
            projected: self.cuts_bytes.then(|| DatumBuffer { bytes: Arc::new(projected_bytes), ends: projected_ends }),
        })
    }
}

/// Groups a record's `fields` into runs. `used` has the indexes of the used ones, in ascending order.
fn field_runs(fields: &[Arc<DatumLayout>], used: &[usize]) -> Vec<FieldRun> {
    let mut runs: Vec<FieldRun> = Vec::new();
    for (index, layout) in fields.iter().enumerate().filter(|(_, layout)| !layout.takes_no_bytes) {
        let is_used = used.binary_search(&index).is_ok();
        match runs.last_mut() {
            Some(run) if run.is_used == is_used => run.layouts.push(Arc::clone(layout)),
            _ => runs.push(FieldRun { layouts: vec![Arc::clone(layout)], is_used }),
        }
    }
    runs
}

fn check_empty_values(empty_values: usize, block_bytes: usize, rows: usize) -> ContainerResult<()> {
    let limit = block_bytes * MAX_EMPTY_VALUES_PER_BYTE + rows.min(MAX_EMPTY_DATUMS) * MAX_EMPTY_ITEMS;
    if empty_values <= limit {
        return Ok(());
    }
    let cause = format!("its arrays and maps hold {empty_values} values that take no bytes, and the limit is {limit}");
    Err(ContainerError::unsupported(cause, "leave out the column whose items are nulls or empty records"))
}

fn check_decoded_bytes(decoded_bytes: usize) -> ContainerResult<()> {
    if decoded_bytes <= MAX_DECODED_BLOCK_BYTES {
        return Ok(());
    }
    let limit = MAX_DECODED_BLOCK_BYTES >> 30;
    Err(ContainerError::block_too_large(format!("its rows would take more than {limit}GiB once decoded")))
}
