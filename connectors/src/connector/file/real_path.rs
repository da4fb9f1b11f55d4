//! Where a path leads.

use std::path::{self, Component, Path, PathBuf};

/// As many as Linux follows in one path.
const MOST_LINKS: usize = 40;

/// Like `canonicalize`, but the file, its folders and the targets of links need not exist.
pub fn resolved(path: &Path) -> PathBuf {
    let (mut real, mut links) = (PathBuf::new(), 0);
    descend(&mut real, &path::absolute(path).unwrap_or_else(|_| path.to_path_buf()), &mut links);
    real
}

fn descend(real: &mut PathBuf, path: &Path, links: &mut usize) {
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if *links < MOST_LINKS
            && let Ok(target) = real.read_link()
        {
            *links += 1;
            real.pop();
            descend(real, &target, links);
        }
    }
}
