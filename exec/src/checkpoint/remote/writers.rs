//! The state folder's list of the runs whose checkpoints it goes on from.
//!
//! A run commits to its folder before it uploads. So a run that is fenced leaves a checkpoint there which never reached
//! the object store, and its epoch may be as high as the store's. Only this list shows that the two have diverged: the
//! run that wrote the store's manifest is not on it.

use std::fs;
use std::io::ErrorKind;

use crate::checkpoint::folder::{StateFolder, write_synced};
use crate::{Error, Result};

const WRITERS_FILE: &str = "store-writers";
/// The list keeps this many runs. Older ones matter only to a folder that goes back to a store which it had left.
const MAX_WRITERS: usize = 100;

/// Reads the runs' ids, oldest first. It gives None for a folder that has never kept the list.
pub(crate) fn read(folder: &StateFolder) -> Result<Option<Vec<String>>> {
    let path = folder.path.join(WRITERS_FILE);
    match fs::read_to_string(&path) {
        Ok(text) => Ok(Some(text.lines().map(String::from).collect())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::io("read", &path)(error)),
    }
}

/// Puts the runs `added` at the end of the list, and replaces the file atomically and durably.
pub(crate) fn add(folder: &StateFolder, added: Vec<String>) -> Result<()> {
    let mut writers = read(folder)?.unwrap_or_default();
    writers.retain(|writer| !added.contains(writer));
    writers.extend(added);
    let first_kept = writers.len().saturating_sub(MAX_WRITERS);
    let text = writers[first_kept..].join("\n") + "\n";

    let path = folder.path.join(WRITERS_FILE);
    let draft = path.with_extension("new");
    write_synced(&draft, text.as_bytes())
        .and_then(|()| fs::rename(&draft, &path))
        .map_err(Error::io("write", &path))?;
    // With no files given, this syncs only the folder, which makes the rename durable.
    folder.sync(&[])
}
