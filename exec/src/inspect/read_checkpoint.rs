//! Reads a state folder without taking its lock, and without changing it.
//!
//! That is safe while a flow runs, because a manifest is replaced atomically and the files that it names never change.
//! Those files may be removed once a later checkpoint is committed. The read then fails, and starts again from the
//! later checkpoint.

use std::path::Path;

use crate::checkpoint::{Manifest, StateRole, StoredNode, check_sizes, read_manifest};
use crate::{Error, Result};

const MAX_ATTEMPTS: usize = 20;

fn latest_manifest(folder: &Path) -> Result<Manifest> {
    read_manifest(folder)?.ok_or_else(|| {
        let message = format!("there is no checkpoint in {}", folder.display());
        Error::outside(message, "name the folder that a run was given as --state")
    })
}

/// Calls `read` with the latest checkpoint in `folder`, and returns its result. `read` is called again if the
/// checkpoint is replaced while it works.
pub(crate) fn read_checkpoint<T>(folder: &Path, read: impl Fn(&Manifest) -> Result<T>) -> Result<T> {
    let mut manifest = latest_manifest(folder)?;
    for _ in 0..MAX_ATTEMPTS {
        let error = match check_sizes(folder, &manifest).and_then(|()| read(&manifest)) {
            Err(error @ (Error::Io { .. } | Error::Damaged { .. })) => error,
            outcome => return outcome,
        };
        // If the checkpoint is still the latest, no run has removed its files, and the error is a real one.
        let earlier = std::mem::replace(&mut manifest, latest_manifest(folder)?);
        if earlier == manifest {
            return Err(error);
        }
    }
    let message = format!("the checkpoints in {} are replaced faster than they can be read", folder.display());
    Err(Error::outside(message, "stop the run first, or raise its `checkpoint.every`"))
}

/// The stored nodes that have keyed state.
pub(crate) fn keyed_stages(manifest: &Manifest) -> impl Iterator<Item = &StoredNode> {
    manifest.nodes.iter().filter(|stage| {
        matches!(stage.role, StateRole::KeyedFromLog | StateRole::KeyedFromTable | StateRole::DistinctValues)
    })
}
