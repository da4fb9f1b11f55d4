//! A blocking client for the object store that `checkpoint.to` names, which is S3 or a folder.
//!
//! It wraps the asynchronous `object_store` crate in a runtime of its own, and knows nothing of checkpoints. All its
//! objects are directly under one prefix.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path as ObjectPath;
use object_store::{ObjectStore, ObjectStoreExt, PutMode, RetryConfig, UpdateVersion};
use tokio::runtime::Runtime;
use url::Url;

use crate::{Error, Result};

/// Larger objects are downloaded and uploaded in parts, so that they are never in memory whole.
const PART_BYTES: u64 = 8 << 20;
/// The parts of a very large upload grow to keep to about this many, since S3 takes at most 10,000.
const MAX_PARTS: u64 = 9_000;
/// Cloudflare R2 and Google Cloud Storage take one write a second to a key.
pub(crate) const PAUSE_WHEN_THROTTLED: Duration = Duration::from_millis(1100);
const URL_HINT: &str =
    "write s3://bucket/prefix or file:///folder; S3's keys and endpoint come from the AWS_* variables";

/// Reads and writes the objects under one URL.
pub(crate) struct ObjectClient {
    /// The URL without a trailing slash, for messages.
    pub url: String,
    /// The folder that a `file://` URL names.
    pub folder: Option<PathBuf>,
    objects: Box<dyn ObjectStore>,
    prefix: ObjectPath,
    runtime: Runtime,
}

/// The contents and the ETag that a small object had at one moment.
pub(crate) struct FetchedObject {
    pub bytes: Vec<u8>,
    pub e_tag: Option<String>,
}

impl ObjectClient {
    pub(crate) fn open(url: &str) -> Result<ObjectClient> {
        // The URL is not repeated, since a wrong one may hold a password.
        ObjectClient::connect(url)
            .map_err(|error| Error::outside(format!("`checkpoint.to` cannot be used: {error}"), URL_HINT))
    }

    fn connect(text: &str) -> std::result::Result<ObjectClient, Box<dyn std::error::Error>> {
        let url = Url::parse(text)?;
        if url.password().is_some() || url.query().is_some() {
            return Err("it may hold neither a password nor a query".into());
        }

        let objects: Box<dyn ObjectStore>;
        let mut prefix = ObjectPath::default();
        let mut folder = None;
        match url.scheme() {
            "file" => {
                let path = url.to_file_path().map_err(|()| "it is not an absolute path")?;
                fs::create_dir_all(&path)?;
                objects = Box::new(LocalFileSystem::new_with_prefix(&path)?.with_fsync(true));
                folder = Some(path);
            }
            "s3" => {
                let retry =
                    RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() };
                let builder = AmazonS3Builder::from_env().with_url(url.as_str()).with_retry(retry);
                // Objects are removed one at a time anyway, and not every store has the call that removes many.
                objects = Box::new(builder.with_disable_bulk_delete(true).build()?);
                prefix = ObjectPath::from_url_path(url.path())?;
            }
            scheme => return Err(format!("`{scheme}` stores are not supported").into()),
        }

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(ObjectClient { url: text.trim_end_matches('/').into(), folder, objects, prefix, runtime })
    }

    fn key(&self, name: &str) -> ObjectPath {
        self.prefix.clone().join(name)
    }

    /// Gives an object's URL, for messages.
    pub(crate) fn object_url(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    /// Makes the error for a request that failed, with a hint. `verb` says what was tried, such as "read".
    pub(crate) fn request_error(&self, verb: &str, name: &str, cause: impl Display) -> Error {
        // This is how Alibaba OSS refuses a bucket's name in the path.
        let hint = if cause.to_string().contains("SecondLevelDomainForbidden") {
            "put the bucket's name in AWS_ENDPOINT's host, and set AWS_VIRTUAL_HOSTED_STYLE_REQUEST=true"
        } else {
            "check `checkpoint.to`, the bucket, and the AWS_* variables that give the endpoint and keys"
        };
        Error::outside(format!("cannot {verb} {}: {cause}", self.object_url(name)), hint)
    }

    /// Runs a request to its end. `verb` and `name` are for its error.
    fn run_request<T>(&self, verb: &str, name: &str, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        self.runtime.block_on(work).map_err(|error| self.request_error(verb, name, error))
    }

    /// Reads a small object whole. It gives None if there is no such object.
    pub(crate) fn read(&self, name: &str) -> Result<Option<FetchedObject>> {
        self.run_request("read", name, async {
            match self.objects.get(&self.key(name)).await {
                Ok(found) => {
                    let e_tag = found.meta.e_tag.clone();
                    Ok(Some(FetchedObject { bytes: found.bytes().await?.to_vec(), e_tag }))
                }
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                Err(error) => Err(error),
            }
        })
    }

    /// Writes a small object, and gives its new ETag. The error is that of `object_store`, so that the caller can tell
    /// why a put was refused.
    pub(crate) fn put(&self, name: &str, bytes: &[u8], mode: PutMode) -> object_store::Result<Option<String>> {
        let key = self.key(name);
        self.runtime.block_on(self.objects.put_opts(&key, bytes.to_vec().into(), mode.into())).map(|put| put.e_tag)
    }

    /// Copies an object of `size` bytes to the file at `path`.
    pub(crate) fn download(&self, name: &str, size: u64, path: &Path) -> Result<()> {
        let unwritable = Error::io("write", path);
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent).map_err(unwritable)?;
        }
        let mut out = File::create(path).map_err(unwritable)?;
        for start in (0..size).step_by(PART_BYTES as usize) {
            let part = self.run_request(
                "read",
                name,
                self.objects.get_range(&self.key(name), start..size.min(start + PART_BYTES)),
            )?;
            out.write_all(&part).map_err(unwritable)?;
        }
        Ok(())
    }

    /// Copies the file at `path`, which has `size` bytes, to an object.
    pub(crate) fn upload(&self, name: &str, size: u64, path: &Path) -> Result<()> {
        let key = self.key(name);
        let input = File::open(path).map_err(Error::io("read", path))?;
        let part_size = PART_BYTES.max(size / MAX_PARTS);
        let read_next_part = || {
            let mut part = Vec::with_capacity(part_size.min(size) as usize);
            (&input).take(part_size).read_to_end(&mut part).map(|_| part).map_err(Error::io("read", path))
        };
        if size <= part_size {
            return self.run_request("write", name, self.objects.put(&key, read_next_part()?.into())).map(drop);
        }

        let mut upload = self.run_request("write", name, self.objects.put_multipart(&key))?;
        let mut upload_next_part = |_| {
            let part = read_next_part()?;
            self.run_request("write", name, async { upload.put_part(part.into()).await })
        };
        match (0..size.div_ceil(part_size)).try_for_each(&mut upload_next_part) {
            Ok(()) => self.run_request("write", name, upload.complete()).map(drop),
            Err(error) => {
                _ = self.runtime.block_on(upload.abort());
                Err(error)
            }
        }
    }

    /// Removes an object. It is no error if the object is gone already.
    pub(crate) fn remove(&self, name: &str) -> Result<()> {
        match self.runtime.block_on(self.objects.delete(&self.key(name))) {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.request_error("remove", name, error)),
        }
    }

    /// Gives the names of the objects that are directly under the prefix.
    pub(crate) fn list(&self) -> Result<Vec<String>> {
        let listing = self.run_request("list", "", self.objects.list_with_delimiter(Some(&self.prefix)))?;
        Ok(listing.objects.iter().filter_map(|object| object.location.filename()).map(String::from).collect())
    }
}

/// The mode of a put that succeeds only if the object still has this ETag.
pub(crate) fn if_match(e_tag: Option<String>) -> PutMode {
    PutMode::Update(UpdateVersion { e_tag, version: None })
}

pub(crate) fn asks_to_slow_down(error: &object_store::Error) -> bool {
    has_status(error, 429) || has_status(error, 503)
}

/// Whether the response had this HTTP status. `object_store` gives the status only in its error's message.
pub(crate) fn has_status(error: &object_store::Error, status: u16) -> bool {
    error.to_string().contains(&format!("status code: {status} "))
}
