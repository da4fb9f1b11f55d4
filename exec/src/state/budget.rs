//! The memory budget: how the `memory` setting is divided.
//!
//! The allocator does not enforce the shares. Whoever owns a share measures its own use and acts on that, as the store
//! does by spilling shards, so a share can be exceeded for a while.

use std::path::Path;

use weir_planner::Settings;

/// The budget of a flow that sets none, on a system that does not say how much memory it has.
const FALLBACK_BUDGET_BYTES: usize = 1 << 30;
/// A larger batch saves no work, and fits the processor's caches less well.
const MAX_BATCH_BYTES: usize = 64 << 20;
/// A narrower row counts as this wide, since its keys and changes take no less memory.
const MIN_ROW_BYTES: usize = 32;
/// The room that is allowed for memory which the allocator holds but has not handed out.
const ALLOCATOR_SLACK_BYTES: usize = 384 << 20;

/// The memory budget of a run and its shares, all in bytes.
#[derive(Clone, Copy)]
pub(crate) struct MemoryBudget {
    /// The budget of the whole process.
    pub total: usize,
    /// The share for the keys and values of all state tables, and the lookups of joins.
    pub state: usize,
    /// The share for RocksDB's caches and write buffers.
    pub spill: usize,
    /// The share for one batch of input. The batch's keys, partial results and changes take several times as much.
    pub batch: usize,
}

impl MemoryBudget {
    /// Divides the budget that the settings give, or else the default one.
    pub(crate) fn of(settings: &Settings) -> MemoryBudget {
        let total = memory_budget(settings);
        MemoryBudget {
            total,
            state: settings.state_memory.unwrap_or(total / 5 * 2),
            spill: total / 4,
            batch: MAX_BATCH_BYTES.min(total / 32),
        }
    }

    /// The most rows that a source should put in a batch.
    pub(crate) fn batch_rows(&self) -> usize {
        self.batch / MIN_ROW_BYTES
    }

    /// Whether, with this much state, the budget has no room left for the allocator to hold on to unused memory.
    pub(crate) fn is_tight(&self, state_bytes: usize) -> bool {
        state_bytes * 3 + ALLOCATOR_SLACK_BYTES >= self.total
    }
}

/// The bytes of memory that a flow with these settings may use: its `memory` setting, or else half of what the machine
/// or the process's cgroup has.
#[doc(hidden)]
pub fn memory_budget(settings: &Settings) -> usize {
    settings.memory.unwrap_or_else(|| {
        let available = machine_memory().into_iter().chain(cgroup_limit()).min();
        available.map_or(FALLBACK_BUDGET_BYTES, |available| available / 2)
    })
}

fn machine_memory() -> Option<usize> {
    // SAFETY: these calls take only numbers, and may be made at any time.
    let (pages, page_bytes) = unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    usize::try_from(pages).ok()?.checked_mul(usize::try_from(page_bytes).ok()?)
}

fn cgroup_limit() -> Option<usize> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&membership, Path::new("/sys/fs/cgroup"))
}

/// The lowest memory limit of the cgroups in `membership` and of all their ancestors.
///
/// `membership` is the text of `/proc/self/cgroup`, whose lines are `ID:CONTROLLERS:GROUP`.
fn lowest_limit(membership: &str, root: &Path) -> Option<usize> {
    let mut limits = Vec::new();
    for line in membership.lines() {
        let (hierarchy, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            // Version 2 of cgroups has one hierarchy, and version 1 has one for each set of controllers.
            [_, "", group] => (root.to_path_buf(), group),
            [_, controllers, group] if controllers.split(',').any(|it| it == "memory") => (root.join("memory"), group),
            _ => continue,
        };
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            let folder = hierarchy.join(ancestor);
            // Above `memory.high` a process is not killed, but it is slowed to a crawl.
            for file in ["memory.max", "memory.high", "memory.limit_in_bytes"] {
                limits.extend(read_limit(&folder.join(file), ""));
            }
            // Only this shows the limit of an ancestor that a container cannot see.
            limits.extend(read_limit(&folder.join("memory.stat"), "hierarchical_memory_limit "));
        }
    }
    limits.into_iter().min()
}

/// Reads the number after `label` at the start of a line. There is none if the file is missing or says `max`.
fn read_limit(file: &Path, label: &str) -> Option<usize> {
    std::fs::read_to_string(file).ok()?.lines().find_map(|line| line.strip_prefix(label)?.parse().ok())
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

        std::fs::write(root.path().join("a/b/memory.high"), "300\n").unwrap();
        assert_eq!(lowest_limit("0::/a/b\n", root.path()), Some(300));
    }

    #[test]
    fn version_1_keeps_the_limit_under_the_memory_controller() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(root.path().join("memory/a")).unwrap();
        std::fs::write(root.path().join("memory/a/memory.limit_in_bytes"), "700\n").unwrap();
        assert_eq!(lowest_limit("3:cpu:/b\n4:memory:/a\n", root.path()), Some(700));

        std::fs::write(root.path().join("memory/memory.stat"), "cache 1\nhierarchical_memory_limit 600\n").unwrap();
        assert_eq!(lowest_limit("4:cpu,memory:/a\n", root.path()), Some(600));
    }
}
