//! A file that takes the place of another only once it is whole. Dropped before that, it leaves nothing behind.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

pub struct Replacement {
    path: PathBuf,
    /// Made at the first write, so that a run that is killed before its end leaves none.
    draft: Option<Draft>,
}

struct Draft {
    file: File,
    /// None for a device or a pipe, which is written to and not replaced.
    temporary: Option<TempPath>,
}

impl Replacement {
    pub fn new(path: &Path) -> io::Result<Replacement> {
        // A link is followed, so that it goes on pointing at the result.
        let path = if path.is_file() { path.canonicalize()? } else { path.to_path_buf() };
        fs::create_dir_all(folder_of(&path))?;
        // A trial finds a path that cannot be written before the work, not after it.
        let trial = Draft::new(&path)?;
        Ok(Replacement { path, draft: trial.temporary.is_none().then_some(trial) })
    }

    fn take_draft(&mut self) -> io::Result<Draft> {
        self.draft.take().map_or_else(|| Draft::new(&self.path), Ok)
    }

    pub fn commit(&mut self) -> io::Result<()> {
        let Draft { file, temporary: Some(temporary) } = self.take_draft()? else { return Ok(()) };
        file.sync_all()?;
        Ok(temporary.persist(&self.path)?)
    }
}

impl Draft {
    fn new(path: &Path) -> io::Result<Draft> {
        let earlier = fs::metadata(path).ok();
        if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
            return Ok(Draft { file: File::create(path)?, temporary: None });
        }
        let permissions = earlier.map_or(Permissions::from_mode(0o666), |earlier| earlier.permissions());
        let made = tempfile::Builder::new().prefix(".weir-").permissions(permissions).tempfile_in(folder_of(path))?;
        let (file, temporary) = made.into_parts();
        Ok(Draft { file, temporary: Some(temporary) })
    }
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let draft = self.take_draft()?;
        self.draft.insert(draft).file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
