//! Hands the pages of one column of one row group to the `parquet` crate's decoders.
//!
//! A page's checksum does not cover its header, and the decoders reserve memory for as many values as the header
//! counts. Memory that runs out ends the process, so the count is checked first.

use std::sync::Arc;

use parquet::arrow::arrow_reader::RowGroups;
use parquet::basic::Compression;
use parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::snappy;

/// One column of one row group, presented as if the file held nothing else.
pub(crate) struct ColumnPages<'a, R> {
    pub file: &'a R,
    pub metadata: &'a ParquetMetaData,
    pub group: &'a RowGroupMetaData,
    pub first_leaf: usize,
}

impl<R: ChunkReader + Clone + 'static> RowGroups for ColumnPages<'_, R> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.group.column(self.first_leaf + leaf);
        let is_snappy = chunk.compression() == Compression::SNAPPY;
        let left_to_crate = if is_snappy { Compression::UNCOMPRESSED } else { chunk.compression() };
        let chunk = chunk.clone().into_builder().set_compression(left_to_crate).build()?;
        let pages = SerializedPageReader::new(Arc::new(self.file.clone()), &chunk, self.num_rows(), None)?;
        let pages = CheckedPages { pages, chunk_values: chunk.num_values(), is_snappy };
        Ok(Box::new(OneChunk { pages: Some(Box::new(pages)) }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// Yields the page reader of one column chunk, as the `parquet` crate expects an iterator over chunks.
struct OneChunk {
    pages: Option<Box<dyn PageReader>>,
}

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.pages.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}

/// A page reader that refuses a page whose header counts more values than it can hold.
struct CheckedPages<R: ChunkReader> {
    pages: SerializedPageReader<R>,
    /// How many values the footer counts in all the data pages together.
    chunk_values: i64,
    /// Whether the pages come still compressed, with Snappy.
    is_snappy: bool,
}

/// Decompresses a page of Snappy that was read as if it were not compressed.
fn decompress_page(page: &mut Page) -> Result<()> {
    // In the second version of a data page, the levels come first and are never compressed.
    let (buffer, level_bytes) = match page {
        Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
        Page::DataPageV2 { is_compressed: false, .. } => return Ok(()),
        Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
            (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
        }
    };
    let bytes = buffer.split_at_checked(level_bytes).and_then(|(levels, values)| snappy::decompress(levels, values));
    *buffer = bytes.ok_or_else(|| ParquetError::General("a page is not valid Snappy data".into()))?.into();
    Ok(())
}

impl<R: ChunkReader> PageReader for CheckedPages<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.pages.get_next_page()? else { return Ok(None) };
        if self.is_snappy {
            decompress_page(&mut page)?;
        }
        // The smallest entry of a dictionary is one bit.
        let max_values = if page.is_dictionary_page() { page.buffer().len() as i64 * 8 } else { self.chunk_values };
        let values = page.num_values();
        if i64::from(values) > max_values {
            return Err(ParquetError::General(format!(
                "a page counts {values} values, and can hold at most {max_values}"
            )));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }
}

impl<R: ChunkReader> Iterator for CheckedPages<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}
