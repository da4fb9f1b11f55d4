//! `checkpoint.to`: a copy of the latest checkpoint in an object store. Its manifest is put last.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;
use url::Url;

use super::folder::{Folder, is_sst, number_in};
use super::manifest::{FILE_NAME, Manifest, StoredFile};
use crate::{Error, Result};

const PART: u64 = 8 << 20;
/// S3 takes 10,000.
const MOST_PARTS: u64 = 9_000;
const FORMS: &str = "write s3://bucket/prefix or file:///folder; S3's keys and endpoint come from the AWS_* variables";

pub struct Remote {
    url: String,
    store: Box<dyn ObjectStore>,
    prefix: Key,
    runtime: Runtime,
    /// What the store holds.
    pub uploaded: Option<Manifest>,
    /// Objects that may be in the store though no manifest needs them. None until the store has been listed.
    stale: Option<Vec<String>>,
    pub has_worked: bool,
}

/// Table files keep their names from one copy of RocksDB to the next, so they are uploaded once.
fn object_name(file: &StoredFile) -> String {
    match file.name.split_once('/') {
        Some((_, name)) if is_sst(name) => format!("spill-{name}"),
        _ => file.name.replace('/', "-"),
    }
}

fn open_store(url: &Url) -> std::result::Result<(Box<dyn ObjectStore>, Key), Box<dyn std::error::Error>> {
    match url.scheme() {
        _ if url.password().is_some() || url.query().is_some() => {
            Err("it may hold neither a password nor a query".into())
        }
        "file" => {
            let folder = url.to_file_path().map_err(|()| "it is not an absolute path")?;
            fs::create_dir_all(&folder)?;
            Ok((Box::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)), Key::default()))
        }
        "s3" => {
            let retry =
                RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
            let store = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry).build()?;
            Ok((Box::new(store), Key::from_url_path(url.path())?))
        }
        scheme => Err(format!("`{scheme}` stores are not supported").into()),
    }
}

impl Remote {
    pub fn open(url: &str) -> Result<Remote> {
        // The URL is not repeated, since a wrong one may hold a password.
        let wrong = |problem: &dyn Display| Error::outside(format!("`checkpoint.to` cannot be used: {problem}"), FORMS);
        let (store, prefix) =
            open_store(&Url::parse(url).map_err(|error| wrong(&error))?).map_err(|error| wrong(&error))?;
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|error| wrong(&error))?;
        let url = url.trim_end_matches('/').into();
        let mut remote = Remote { url, store, prefix, runtime, uploaded: None, stale: None, has_worked: false };
        let read = async { remote.store.get(&remote.key(FILE_NAME)).await?.bytes().await };
        remote.uploaded = match remote.runtime.block_on(read) {
            Ok(bytes) => Some(Manifest::decode(&bytes, Path::new(&remote.place(FILE_NAME)))?),
            Err(object_store::Error::NotFound { .. }) => None,
            Err(error) => return Err(remote.failed("read", FILE_NAME, error)),
        };
        Ok(remote)
    }

    fn key(&self, name: &str) -> Key {
        self.prefix.clone().join(name)
    }

    fn place(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    fn failed(&self, verb: &str, name: &str, error: object_store::Error) -> Error {
        let hint = "check `checkpoint.to`, the bucket, and the AWS_* variables that give the endpoint and keys";
        Error::outside(format!("cannot {verb} {}: {error}", self.place(name)), hint)
    }

    fn wait<T>(&self, verb: &str, name: &str, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|error| self.failed(verb, name, error))
    }

    /// Refuses a store that the folder's checkpoints would wrongly replace.
    pub fn check_follows(&self, local: &Manifest, folder: &Folder) -> Result<()> {
        let (url, folder) = (&self.url, folder.path.display());
        let hint = format!(
            "to go on from the store, remove {folder}; to go on from the folder, give `checkpoint.to` a new place"
        );
        match &self.uploaded {
            Some(theirs) if theirs.id != local.id => {
                Err(Error::outside(format!("{url} holds another state than {folder}"), hint))
            }
            Some(theirs) if theirs.epoch > local.epoch => {
                Err(Error::outside(format!("{url} holds a later checkpoint than {folder}"), hint))
            }
            _ => Ok(()),
        }
    }

    pub fn download(&self, file: &StoredFile, folder: &Folder) -> Result<()> {
        let (name, path) = (object_name(file), folder.path.join(&file.name));
        let unwritable = Error::io("write", &path);
        fs::create_dir_all(path.parent().unwrap_or(&folder.path)).map_err(unwritable)?;
        let mut out = File::create(&path).map_err(unwritable)?;
        for start in (0..file.bytes).step_by(PART as usize) {
            let part =
                self.wait("read", &name, self.store.get_range(&self.key(&name), start..file.bytes.min(start + PART)))?;
            out.write_all(&part).map_err(unwritable)?;
        }
        Ok(())
    }

    pub fn upload(&mut self, folder: &Folder, manifest: &Manifest) -> Result<()> {
        if self.uploaded.as_ref() == Some(manifest) {
            return Ok(());
        }
        let objects = |manifest: &Manifest| manifest.files().iter().map(object_name).collect::<Vec<_>>();
        let before = self.uploaded.as_ref().map(objects).unwrap_or_default();
        // After runs without the store, a name may have come to mean another file.
        let is_next = self.uploaded.as_ref().is_some_and(|uploaded| uploaded.epoch + 1 >= manifest.epoch);
        for file in manifest.files().iter().filter(|file| !is_next || !before.contains(&object_name(file))) {
            self.upload_file(file, folder)?;
        }
        self.wait("write", FILE_NAME, self.store.put(&self.key(FILE_NAME), manifest.encode()?.into()))?;
        self.stale.iter_mut().for_each(|stale| stale.extend(before.iter().cloned()));
        (self.uploaded, self.has_worked) = (Some(manifest.clone()), true);
        Ok(())
    }

    fn upload_file(&self, file: &StoredFile, folder: &Folder) -> Result<()> {
        let (name, path) = (object_name(file), folder.path.join(&file.name));
        let (key, input) = (self.key(&name), File::open(&path).map_err(Error::io("read", &path))?);
        let size = PART.max(file.bytes / MOST_PARTS);
        let next_part = || {
            let mut part = Vec::with_capacity(size.min(file.bytes) as usize);
            (&input).take(size).read_to_end(&mut part).map(|_| part).map_err(Error::io("read", &path))
        };
        if file.bytes <= size {
            return self.wait("write", &name, self.store.put(&key, next_part()?.into())).map(drop);
        }
        let mut upload = self.wait("write", &name, self.store.put_multipart(&key))?;
        let mut send = |_| {
            let part = next_part()?;
            self.wait("write", &name, async { upload.put_part(part.into()).await })
        };
        match (0..file.bytes.div_ceil(size)).try_for_each(&mut send) {
            Ok(()) => self.wait("write", &name, upload.complete()).map(drop),
            Err(error) => {
                _ = self.runtime.block_on(upload.abort());
                Err(error)
            }
        }
    }

    /// Removes weir's objects that the uploaded checkpoint does not need.
    pub fn prune(&mut self) -> Result<()> {
        let mut stale = self.stale.take().map_or_else(|| self.list(), Ok)?;
        let needed: Vec<String> =
            self.uploaded.iter().flat_map(Manifest::files).map(|file| object_name(&file)).collect();
        stale.retain(|name| !needed.contains(name));
        stale.sort();
        stale.dedup();
        for name in &stale {
            match self.runtime.block_on(self.store.delete(&self.key(name))) {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("remove", name, error)),
            }
        }
        self.stale = Some(Vec::new());
        Ok(())
    }

    fn list(&self) -> Result<Vec<String>> {
        let listing = self.wait("list", "", self.store.list_with_delimiter(Some(&self.prefix)))?;
        let names = listing.objects.iter().filter_map(|object| object.location.filename());
        Ok(names.filter(|name| number_in(name).is_some()).map(String::from).collect())
    }
}
