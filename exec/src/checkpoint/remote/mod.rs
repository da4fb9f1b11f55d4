//! Keeps a copy of the latest checkpoint in the object store that `checkpoint.to` names.
//!
//! The files are uploaded first and the manifest is put last, so the store always holds a whole checkpoint.
//!
//! Two runs may use one store by mistake, as when a machine that was given up for lost comes back. Three rules keep
//! them from harming each other:
//!
//! - A run replaces the manifest before it publishes anything, and only if no other run has done so meanwhile. If one
//!   has, this run is *fenced*, and stops.
//! - An object's name ends in the id of the run that uploaded it, so no run overwrites another's.
//! - A run removes only objects that it knew of before it replaced the manifest, and which that manifest does not need.
//!   No later manifest can need those.

mod authorship;
mod client;
mod fence;
mod probe;
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::folder::{StateFolder, number_in_file_name};
use super::manifest::{MANIFEST_FILE, Manifest, StoredFile};
use super::random::random_id;
use crate::{Error, Host, Result};
use authorship::{Authorship, flat_name};
use client::ObjectClient;
use fence::{Fence, FenceOutcome};

/// One run's view of the copy in the object store.
pub(crate) struct RemoteCopy {
    client: ObjectClient,
    fence: Fence,
    /// A random id that tells this run from every other.
    run_id: String,
    /// The checkpoint that the store held when this run last read or replaced its manifest.
    pub uploaded: Option<Manifest>,
    /// Which runs wrote the manifest and the files of `uploaded`.
    authorship: Authorship,
    /// The objects that this run has uploaded for a manifest that is not in the store yet.
    pending_objects: BTreeSet<String>,
    /// The objects that may be in the store and may no longer be needed. Pruning spares those that still are.
    prune_candidates: BTreeSet<String>,
    /// Whether this run has listed the store's objects, which it does once.
    has_listed: bool,
    /// Why the listing failed. That does not stop a commit, and is reported by the next pruning.
    listing_error: Option<Error>,
    is_fenced: bool,
    has_warned_of_weak_fence: bool,
}

impl RemoteCopy {
    /// Connects to the store and reads its manifest, if it has one. It writes no object yet.
    pub(crate) fn open(url: &str) -> Result<RemoteCopy> {
        let client = ObjectClient::open(url)?;
        let found = client.read(MANIFEST_FILE)?;
        let mut uploaded = None;
        let mut authorship = Authorship::default();
        if let Some(found) = &found {
            let manifest_url = client.object_url(MANIFEST_FILE);
            uploaded = Some(Manifest::decode(&found.bytes, Path::new(&manifest_url))?);
            authorship = Authorship::decode(&found.bytes, Path::new(&manifest_url))?;
        }

        let run_id = random_id();
        Ok(RemoteCopy {
            client,
            fence: Fence::new(run_id.clone(), found),
            run_id,
            uploaded,
            authorship,
            pending_objects: BTreeSet::new(),
            prune_candidates: BTreeSet::new(),
            has_listed: false,
            listing_error: None,
            is_fenced: false,
            has_warned_of_weak_fence: false,
        })
    }

    fn has_put_manifest(&self) -> bool {
        self.authorship.writer.as_ref() == Some(&self.run_id)
    }

    /// Whether a failed upload should be tried again. A store that has taken a checkpoint in this run is waited for,
    /// but one that never has is probably set up wrongly.
    pub(crate) fn is_worth_retrying(&self) -> bool {
        self.has_put_manifest() && !self.is_fenced
    }

    /// Checks that the folder's checkpoint `local` is the store's or a successor of it. Otherwise an upload would
    /// destroy a checkpoint that the folder knows nothing of.
    pub(crate) fn check_may_be_replaced_by(&self, local: &Manifest, folder: &StateFolder) -> Result<()> {
        let Some(theirs) = self.uploaded.as_ref().filter(|theirs| *theirs != local) else { return Ok(()) };
        let has_diverged = match (writers::read(folder)?, &self.authorship.writer) {
            (Some(known_writers), Some(writer)) => !known_writers.contains(writer),
            _ => false,
        };

        let url = &self.client.url;
        let folder = folder.path.display();
        let message = if theirs.id != local.id {
            format!("{url} holds another state than {folder}")
        } else if theirs.epoch > local.epoch {
            format!("{url} holds a later checkpoint than {folder}")
        } else if has_diverged {
            format!("another weir has taken over {url} since {folder} was last used with it")
        } else {
            return Ok(());
        };
        let hint = format!(
            "to go on from the store, remove {folder}; to go on from the folder, give `checkpoint.to` a new place"
        );
        Err(Error::outside(message, hint))
    }

    /// Copies one file of the store's checkpoint into `folder`.
    pub(crate) fn download(&self, file: &StoredFile, folder: &StateFolder) -> Result<()> {
        let name = self.authorship.object_name(file);
        self.client.download(&name, file.bytes, &folder.path.join(&file.name)).map_err(|error| {
            // If the manifest has changed, the cause is that another run is going on, and has pruned this checkpoint.
            match self.client.read(MANIFEST_FILE) {
                Ok(found) if !self.fence.is_expected(found.as_ref()) => self.fenced_error(folder),
                _ => error,
            }
        })
    }

    fn fenced_error(&self, folder: &StateFolder) -> Error {
        let url = &self.client.url;
        let folder = folder.path.display();
        Error::outside(
            format!(
                "another weir has taken over {url}, or its checkpoint was removed, so this run is fenced and stops"
            ),
            format!("let one machine use the store; to go on here, stop the other, remove {folder} and run again"),
        )
    }

    /// Makes `manifest` the store's checkpoint, or fails if this run is fenced. The first call of a run takes the store
    /// over, even if the store holds `manifest` already.
    pub(crate) fn upload(&mut self, folder: &StateFolder, manifest: &Manifest, host: &dyn Host) -> Result<()> {
        if !self.has_put_manifest() {
            writers::add(folder, self.authorship.writer.iter().chain([&self.run_id]).cloned().collect())?;
        }
        let authorship = self.upload_files(folder, manifest)?;
        self.list_once();

        let bytes = manifest.encode_with(&authorship)?;
        if self.fence.replace(&self.client, bytes)? == FenceOutcome::Fenced {
            self.is_fenced = true;
            // If this fails, what is left is pruned by the next run that starts.
            _ = self.remove_pending_objects();
            return Err(self.fenced_error(folder));
        }

        let previous_objects = self.needed_objects();
        self.prune_candidates.extend(previous_objects);
        self.pending_objects.clear();
        self.uploaded = Some(manifest.clone());
        self.authorship = authorship;

        if self.fence.is_weak() && !self.has_warned_of_weak_fence {
            self.has_warned_of_weak_fence = true;
            host.warn(&format!(
                "{} has no conditional puts, so a second machine on it may go unnoticed; let only one use it",
                self.client.url
            ));
        }
        Ok(())
    }

    /// Uploads those of the manifest's files that the store lacks, and returns the authorship of all of them.
    fn upload_files(&mut self, folder: &StateFolder, manifest: &Manifest) -> Result<Authorship> {
        // The store's files are reused only if it has this epoch or the one before. After runs without the store, a
        // name may have come to mean another file.
        let previous = self.uploaded.as_ref().filter(|uploaded| uploaded.epoch + 1 >= manifest.epoch);
        let in_store: BTreeSet<String> =
            previous.iter().flat_map(|previous| previous.files()).map(|file| flat_name(&file)).collect();

        let mut authorship = Authorship { writer: Some(self.run_id.clone()), uploaders: BTreeMap::new() };
        for file in manifest.files() {
            let name = flat_name(&file);
            if in_store.contains(&name) {
                if let Some(uploader) = self.authorship.uploaders.get(&name) {
                    authorship.uploaders.insert(name, uploader.clone());
                }
                continue;
            }

            authorship.uploaders.insert(name, self.run_id.clone());
            let object = authorship.object_name(&file);
            if !self.pending_objects.contains(&object) {
                self.client.upload(&object, file.bytes, &folder.path.join(&file.name))?;
                self.pending_objects.insert(object);
            }
        }
        Ok(authorship)
    }

    /// Removes what this run uploaded in vain before it was fenced, except what the store's manifest needs. If this
    /// run's put succeeded and only the reply was lost, the run that took over has gone on from that manifest.
    fn remove_pending_objects(&self) -> Result<()> {
        let Some(found) = self.client.read(MANIFEST_FILE)? else { return Ok(()) };
        let manifest_url = self.client.object_url(MANIFEST_FILE);
        let manifest = Manifest::decode(&found.bytes, Path::new(&manifest_url))?;
        let needed = Authorship::decode(&found.bytes, Path::new(&manifest_url))?.object_names(&manifest);
        for name in self.pending_objects.difference(&needed) {
            self.client.remove(name)?;
        }
        Ok(())
    }

    /// Finds the objects that earlier runs left behind. It must be called before the manifest is put, since a listing
    /// made after that could hold the files of a run that has taken over.
    fn list_once(&mut self) {
        if self.has_listed {
            return;
        }
        match self.client.list() {
            Ok(names) => {
                self.prune_candidates.extend(names.into_iter().filter(|name| number_in_file_name(name).is_some()));
                self.has_listed = true;
                self.listing_error = None;
            }
            Err(error) => self.listing_error = Some(error),
        }
    }

    /// The names of the objects that make up the uploaded checkpoint.
    fn needed_objects(&self) -> BTreeSet<String> {
        self.uploaded.as_ref().map(|uploaded| self.authorship.object_names(uploaded)).unwrap_or_default()
    }

    /// Removes weir's objects that the uploaded checkpoint does not need. The latest upload must have succeeded.
    pub(crate) fn prune(&mut self) -> Result<()> {
        self.prune_candidates = &self.prune_candidates - &self.needed_objects();
        while let Some(name) = self.prune_candidates.first() {
            self.client.remove(name)?;
            self.prune_candidates.pop_first();
        }
        self.listing_error.take().map_or(Ok(()), Err)
    }
}
