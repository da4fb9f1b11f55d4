//! Replaces a file atomically: the new one takes its place only once it is whole. Dropped before that, it leaves
//! nothing behind.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A writer whose bytes appear at `path` when it is committed.
pub(crate) struct AtomicFile {
    path: PathBuf,
    /// This is made at the first write, so that a run that is killed before its end leaves no temporary file.
    pending: Option<PendingFile>,
}

/// The file that is being written.
struct PendingFile {
    file: File,
    /// The hidden name of the file. It is `None` for a device or a pipe, which is written to and not replaced.
    temporary: Option<TempPath>,
}

impl AtomicFile {
    pub(crate) fn new(path: &Path) -> io::Result<AtomicFile> {
        // A link is followed, so that it goes on pointing at the result.
        let path = if path.is_file() { path.canonicalize()? } else { path.to_path_buf() };
        fs::create_dir_all(folder_of(&path))?;
        // A trial finds a path that cannot be written before the work, not after it.
        let trial = PendingFile::new(&path)?;
        Ok(AtomicFile { path, pending: trial.temporary.is_none().then_some(trial) })
    }

    fn take_pending(&mut self) -> io::Result<PendingFile> {
        self.pending.take().map_or_else(|| PendingFile::new(&self.path), Ok)
    }

    /// Makes what was written durable, and renames it to the path.
    pub(crate) fn commit(&mut self) -> io::Result<()> {
        let PendingFile { file, temporary: Some(temporary) } = self.take_pending()? else { return Ok(()) };
        file.sync_all()?;
        Ok(temporary.persist(&self.path)?)
    }
}

impl PendingFile {
    fn new(path: &Path) -> io::Result<PendingFile> {
        let earlier = fs::metadata(path).ok();
        if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
            return Ok(PendingFile { file: File::create(path)?, temporary: None });
        }
        let permissions = earlier.map_or(Permissions::from_mode(0o666), |earlier| earlier.permissions());
        let made = tempfile::Builder::new().prefix(".weir-").permissions(permissions).tempfile_in(folder_of(path))?;
        let (file, temporary) = made.into_parts();
        Ok(PendingFile { file, temporary: Some(temporary) })
    }
}

impl Write for AtomicFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let pending = self.take_pending()?;
        self.pending.insert(pending).file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
