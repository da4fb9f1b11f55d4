//! How the `memory` setting is shared out.

use std::path::Path;

use weir_planner::Settings;

const DEFAULT: usize = 1 << 30;
/// A larger one saves nothing, and is further from the cache.
const LARGEST_BATCH: usize = 64 << 20;
const ALLOCATOR_SLACK: usize = 384 << 20;

#[derive(Clone, Copy)]
pub struct Memory {
    pub whole: usize,
    /// For the keys and values of all tables.
    pub state: usize,
    /// For RocksDB's caches and write buffers.
    pub spill: usize,
    /// For one batch of input. Its keys, partial results and changes take several times as much.
    pub batch: usize,
    /// For one `join`'s lookup.
    pub lookup: usize,
}

impl Memory {
    pub fn of(settings: &Settings) -> Memory {
        let whole =
            settings.memory.unwrap_or_else(|| cgroup_limit().map_or(DEFAULT, |limit| DEFAULT.min(limit / 4 * 3)));
        let state = settings.state_memory.unwrap_or(whole / 5 * 2);
        Memory { whole, state, spill: whole / 4, batch: LARGEST_BATCH.min(whole / 32), lookup: whole / 2 }
    }

    /// Whether, with this much state, the budget has no room left for what an allocator keeps in hand.
    pub fn is_tight(&self, state: usize) -> bool {
        state * 3 + ALLOCATOR_SLACK >= self.whole
    }
}

fn cgroup_limit() -> Option<usize> {
    lowest_limit(&std::fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// Of the groups in `membership` and all above them, in both versions of cgroups.
fn lowest_limit(membership: &str, root: &Path) -> Option<usize> {
    let files = membership.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some((root.to_path_buf(), group, "memory.max")),
        [_, "memory", group] => Some((root.join("memory"), group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = files.flat_map(|(root, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |group| root.join(group).join(file))
    });
    files.filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok()).min()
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
}
