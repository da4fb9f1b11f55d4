//! How RocksDB is set up for a given share of memory.
//!
//! Three quarters of the share are for the block cache and the filters of runs together. Each of the two column
//! families has two write buffers, of a sixteenth each.

use rocksdb::{BlockBasedIndexType, BlockBasedOptions, Cache, DBCompressionType, LruCacheOptions, Options};

use super::Family;

/// Most pages go straight to files, so their write buffer can be small.
const MAX_PAGES_WRITE_BUFFER_BYTES: usize = 4 << 20;

/// The size of the block cache, while filters and indexes outside it have `taken` so many bytes.
///
/// It never gets all of the three quarters. Its blocks come and go, and leave gaps that the allocator cannot give back.
pub(super) fn cache_bytes(memory: usize, taken: usize) -> usize {
    (memory / 4 * 3).saturating_sub(taken).clamp(memory / 8, memory / 2)
}

/// How much memory the filters of runs may take.
pub(super) fn filter_bytes(memory: usize) -> usize {
    memory / 8 * 5
}

pub(super) fn new_block_cache(memory: usize) -> Cache {
    let mut cache = LruCacheOptions::default();
    cache.set_capacity(cache_bytes(memory, 0));
    cache.set_num_shard_bits(2);
    Cache::new_lru_cache_opts(&cache)
}

/// The size at which an SST file is ended.
pub(super) fn file_bytes(memory: usize) -> u64 {
    (memory as u64 / 4).clamp(2 << 20, 64 << 20)
}

/// The options of one column family. They also have those of the whole database.
pub(super) fn for_family(family: Family, memory: usize, block_cache: &Cache) -> Options {
    let mut blocks = BlockBasedOptions::default();
    blocks.set_block_cache(block_cache);
    blocks.set_bloom_filter(10.0, false);

    let mut options = Options::default();
    let mut write_buffer_bytes = (memory / 16).clamp(1 << 20, 256 << 20);
    match family {
        Family::Rows => {
            // Filters and indexes grow with the rows, so they live in the cache, in parts that are quick to load again.
            blocks.set_cache_index_and_filter_blocks(true);
            blocks.set_index_type(BlockBasedIndexType::TwoLevelIndexSearch);
            blocks.set_partition_filters(true);
        }
        Family::Pages => {
            // Each page gets a block of its own. A file's index and filter are a two-hundredth of its size, and stay in
            // memory while it is open.
            blocks.set_block_size(1 << 10);
            blocks.set_index_block_restart_interval(4);
            write_buffer_bytes = write_buffer_bytes.min(MAX_PAGES_WRITE_BUFFER_BYTES);
        }
    }

    options.create_if_missing(true);
    options.create_missing_column_families(true);
    options.set_block_based_table_factory(&blocks);
    options.set_write_buffer_size(write_buffer_bytes);
    options.set_max_write_buffer_number(2);
    options.set_memtable_prefix_bloom_ratio(0.02);
    options.set_memtable_whole_key_filtering(true);
    options.set_target_file_size_base(file_bytes(memory));
    options.set_max_bytes_for_level_base(write_buffer_bytes as u64 * 8);
    // Entries are short and compact already, and each lookup would have to decompress a whole block.
    options.set_compression_type(DBCompressionType::None);
    // Many systems allow a process 1,024 open files. With few shards, the table cache can use all that it is allowed.
    options.set_max_open_files(400);
    options.set_table_cache_num_shard_bits(1);
    // Every checkpoint copies the manifest, which would otherwise grow to a gigabyte.
    options.set_max_manifest_file_size(1 << 20);
    // A compaction has a buffer of this size for each file that it reads.
    options.set_compaction_readahead_size(256 << 10);
    options.set_keep_log_file_num(1);
    options.set_log_level(rocksdb::LogLevel::Warn);
    options.set_avoid_unnecessary_blocking_io(true);
    options
}
