//! Names the object that holds each of a checkpoint's files.
//!
//! An object's name is the file's path without folders, then a dot and the id of the run that uploaded it. So no run
//! overwrites another's objects. The store's manifest has extra fields that say which run that was for each file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::checkpoint::folder::is_sst;
use crate::checkpoint::manifest::{Manifest, StoredFile};
use crate::{Error, Result};

/// The fields that the store's manifest has beyond those of a folder's. A weir of format version 1 wrote none of them,
/// and the names of its objects end in no id.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Authorship {
    /// The id of the run that put the manifest.
    pub writer: Option<String>,
    /// The id of the run that uploaded each file, by the file's [`flat_name`].
    pub uploaders: BTreeMap<String, String>,
}

/// Gives a file's name without folders. An SST file keeps its name from one RocksDB checkpoint to the next, so the
/// epoch is left out of its flat name, and it is uploaded only once.
pub(crate) fn flat_name(file: &StoredFile) -> String {
    match file.name.split_once('/') {
        Some((_, name)) if is_sst(name) => format!("spill-{name}"),
        _ => file.name.replace('/', "-"),
    }
}

impl Authorship {
    /// Reads the fields from an encoded manifest, whose checksum must have been verified.
    pub(crate) fn decode(manifest: &[u8], path: &Path) -> Result<Authorship> {
        let body = manifest.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default();
        serde_json::from_slice(body).map_err(|error| Error::damaged(path, format!("cannot be read: {error}")))
    }

    pub(crate) fn object_name(&self, file: &StoredFile) -> String {
        let name = flat_name(file);
        match self.uploaders.get(&name) {
            Some(uploader) => format!("{name}.{uploader}"),
            None => name,
        }
    }

    pub(crate) fn object_names(&self, manifest: &Manifest) -> BTreeSet<String> {
        manifest.files().iter().map(|file| self.object_name(file)).collect()
    }
}
