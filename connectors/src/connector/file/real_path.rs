//! Resolves the symbolic links and `..` in a path, so that two paths to one file compare equal.

use std::path::{self, Component, Path, PathBuf};

/// The most symbolic links that are followed in one path. Linux has the same limit.
const MAX_LINKS: usize = 40;

/// Works like `canonicalize`, except that the file, its folders and the targets of links need not exist.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let mut real = PathBuf::new();
    let mut links = 0;
    descend(&mut real, &path::absolute(path).unwrap_or_else(|_| path.to_path_buf()), &mut links);
    real
}

/// Appends `path` to `real`, and follows each link on the way. `links` counts those that have been followed.
fn descend(real: &mut PathBuf, path: &Path, links: &mut usize) {
    for part in path.components().filter(|part| *part != Component::CurDir) {
        if part == Component::ParentDir {
            real.pop();
            continue;
        }
        real.push(part);
        if *links < MAX_LINKS
            && let Ok(target) = real.read_link()
        {
            *links += 1;
            real.pop();
            descend(real, &target, links);
        }
    }
}
