//! The memory budget: how the `memory` setting is divided, and how much of its share keyed state has used.
//!
//! The allocator does not enforce the shares. Whoever owns a share measures its own use and acts on that, as the store
//! does by spilling shards, so a share can be exceeded for a while.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use weir_planner::Settings;

/// The budget of a flow that sets none, unless its cgroup allows less.
const DEFAULT_BUDGET_BYTES: usize = 1 << 30;
/// A larger batch saves no work, and fits the processor's caches less well.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// The room that is allowed for memory which the allocator holds but has not handed out.
const ALLOCATOR_SLACK_BYTES: usize = 384 << 20;

/// The memory budget of a run and its shares, all in bytes.
#[derive(Clone, Copy)]
pub(crate) struct MemoryBudget {
    /// The budget of the whole process.
    pub total: usize,
    /// The share for the keys and values of all state tables.
    pub state: usize,
    /// The share for RocksDB's caches and write buffers.
    pub spill: usize,
    /// The share for one batch of input. The batch's keys, partial results and changes take several times as much.
    pub batch: usize,
    /// The share for the lookup table of one `join`.
    pub lookup: usize,
}

impl MemoryBudget {
    /// Divides the budget that the settings give, or else the default one.
    pub(crate) fn of(settings: &Settings) -> MemoryBudget {
        let total = settings.memory.unwrap_or_else(default_budget);
        MemoryBudget {
            total,
            state: settings.state_memory.unwrap_or(total / 5 * 2),
            spill: total / 4,
            batch: MAX_BATCH_BYTES.min(total / 32),
            lookup: total / 2,
        }
    }

    /// Whether, with this much state, the budget has no room left for the allocator to hold on to unused memory.
    pub(crate) fn is_tight(&self, state_bytes: usize) -> bool {
        state_bytes * 3 + ALLOCATOR_SLACK_BYTES >= self.total
    }
}

/// The running total of the bytes that a store's shards hold in memory, and the limit on it.
pub(super) struct StateAccount {
    limit: usize,
    used: AtomicUsize,
}

impl StateAccount {
    pub(crate) fn new(limit: usize) -> Self {
        StateAccount { limit, used: AtomicUsize::new(0) }
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Records that a shard which held `before` bytes now holds `after`.
    pub(crate) fn record_resize(&self, before: usize, after: usize) {
        if before != after {
            // The addition wraps too, so a shard that shrank is subtracted.
            self.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }

    /// Whether the total would be over the limit with `extra_bytes` added to it.
    pub(crate) fn is_exceeded_with(&self, extra_bytes: usize) -> bool {
        self.used() + extra_bytes > self.limit
    }
}

fn default_budget() -> usize {
    match cgroup_limit() {
        Some(limit) => DEFAULT_BUDGET_BYTES.min(limit / 4 * 3),
        None => DEFAULT_BUDGET_BYTES,
    }
}

fn cgroup_limit() -> Option<usize> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&membership, Path::new("/sys/fs/cgroup"))
}

/// The lowest memory limit of the cgroups in `membership` and of all their ancestors.
///
/// `membership` is the text of `/proc/self/cgroup`, whose lines are `ID:CONTROLLERS:GROUP`.
fn lowest_limit(membership: &str, root: &Path) -> Option<usize> {
    let mut limit_files = Vec::new();
    for line in membership.lines() {
        let (hierarchy, group, file_name) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            // Version 2 of cgroups has one hierarchy, and version 1 has one for each controller.
            [_, "", group] => (root.to_path_buf(), group, "memory.max"),
            [_, "memory", group] => (root.join("memory"), group, "memory.limit_in_bytes"),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            limit_files.push(hierarchy.join(ancestor).join(file_name));
        }
    }
    limit_files.iter().filter_map(|file| read_limit(file)).min()
}

/// Returns `None` if the file is missing or holds no number, as when it says `max`.
fn read_limit(file: &Path) -> Option<usize> {
    std::fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("a/b")).unwrap();
        for (file, limit) in [("memory.max", "900\n"), ("a/memory.max", "500\n"), ("a/b/memory.max", "max\n")] {
            std::fs::write(root.path().join(file), limit).unwrap();
        }
        assert_eq!(lowest_limit("0::/a/b\n", root.path()), Some(500));
        assert_eq!(lowest_limit("0::/\n", root.path()), Some(900));
        assert_eq!(lowest_limit("3:cpu:/a\n", root.path()), None);
    }

    #[test]
    fn version_1_keeps_the_limit_under_the_memory_controller() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("memory/a")).unwrap();
        std::fs::write(root.path().join("memory/a/memory.limit_in_bytes"), "700\n").unwrap();
        assert_eq!(lowest_limit("3:cpu:/b\n4:memory:/a\n", root.path()), Some(700));
    }
}
