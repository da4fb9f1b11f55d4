//! What parts are called: `sales.csv.gz` gives `sales-00000001.csv.gz`, so that name order is the order of the rows.
//!
//! Every other file starts with a dot and has an ending of its own, so that no reader's pattern matches it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::connector::file::sink::atomic_file::folder_of;
use crate::format::Compression;

/// Makes the paths of one sink's parts and hidden files.
pub(crate) struct PartNames {
    pub folder: PathBuf,
    stem: String,
    /// The extensions with their dots, such as `.csv.gz`.
    extensions: String,
}

impl PartNames {
    /// Returns `None` if `path` does not end in a file's name.
    pub(crate) fn new(path: &Path) -> Option<PartNames> {
        let name = path.file_name()?.to_str()?;
        let plain = if Compression::of_path(path).is_some() { Path::new(path.file_stem()?) } else { path };
        let stem = plain.file_stem()?.to_str()?;
        let extensions = name.strip_prefix(stem)?.to_string();
        Some(PartNames { folder: folder_of(path).to_path_buf(), stem: stem.to_string(), extensions })
    }

    /// A glob of all the parts, for messages.
    pub(crate) fn pattern(&self) -> String {
        self.folder.join(format!("{}-*{}", self.stem, self.extensions)).display().to_string()
    }

    pub(crate) fn part(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{}-{number:08}{}", self.stem, self.extensions))
    }

    /// The hidden path of a part that is still in progress.
    pub(crate) fn draft(&self, number: u64) -> PathBuf {
        self.hidden(&format!("{number}.draft"))
    }

    pub(crate) fn journal(&self, number: u64) -> PathBuf {
        self.hidden(&format!("{number}.journal"))
    }

    pub(crate) fn hidden(&self, ending: &str) -> PathBuf {
        self.folder.join(format!(".{}{}.{ending}", self.stem, self.extensions))
    }

    /// The number of the last part that is there, or zero.
    pub(crate) fn highest(&self) -> io::Result<u64> {
        let number = |name: &str| {
            let digits = name.strip_prefix(&self.stem)?.strip_prefix('-')?.strip_suffix(&self.extensions)?;
            digits.parse::<u32>().ok().filter(|_| digits.len() >= 8)
        };
        let mut highest = 0;
        for entry in fs::read_dir(&self.folder)? {
            highest = highest.max(entry?.file_name().to_str().and_then(number).unwrap_or(0));
        }
        Ok(highest.into())
    }

    /// Makes the folder's new and changed names durable.
    pub(crate) fn sync(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }
}
