//! Strings that are cheap to copy, since dbsp copies a row at every operator and in every merge of its state.

use std::borrow::Cow;
use std::fmt;

use anyhow::{Result, ensure};
use rkyv::ser::Serializer;
use rkyv::string::{ArchivedString, StringResolver};
use rkyv::{Archive, Deserialize, Fallible, Serialize};
use size_of::{Context, SizeOf};

use crate::row::row;

row! {
    /// A string of up to 16 bytes, padded with zeros. It is held as two integers that sort as the string does.
    #[derive(Copy)]
    pub struct ShortText {
        head: u64,
        tail: u64,
    }
}

impl ShortText {
    pub fn new(text: &str) -> Result<Self> {
        ensure!(text.len() <= 16 && !text.ends_with('\0'), "{text:?} does not fit a key of 16 bytes");
        let mut bytes = [0; 16];
        bytes[..text.len()].copy_from_slice(text.as_bytes());
        let packed = u128::from_be_bytes(bytes);
        Ok(Self { head: (packed >> 64) as u64, tail: packed as u64 })
    }
}

impl fmt::Display for ShortText {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bytes = (u128::from(self.head) << 64 | u128::from(self.tail)).to_be_bytes();
        formatter.write_str(String::from_utf8_lossy(&bytes).trim_end_matches('\0'))
    }
}

/// A string of any length, which is never freed.
///
/// The joins keep every row to the end anyway, and counting references would cost a cache miss for each copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(&'static str);

impl Text {
    pub fn as_str(&self) -> &str {
        self.0
    }
}

impl From<Cow<'_, str>> for Text {
    fn from(text: Cow<str>) -> Self {
        Self(text.into_owned().leak())
    }
}

impl SizeOf for Text {
    fn size_of_children(&self, context: &mut Context) {
        context.add(self.0.len());
    }
}

// dbsp asks that every value can be stored, although these runs keep all state in memory.
impl Archive for Text {
    type Archived = ArchivedString;
    type Resolver = StringResolver;

    unsafe fn resolve(&self, position: usize, resolver: StringResolver, out: *mut ArchivedString) {
        // SAFETY: The caller makes the same promises about `position`, `resolver` and `out` that this function needs.
        unsafe { ArchivedString::resolve_from_str(self.0, position, resolver, out) }
    }
}

impl<S: Serializer + ?Sized> Serialize<S> for Text {
    fn serialize(&self, serializer: &mut S) -> Result<StringResolver, S::Error> {
        ArchivedString::serialize_from_str(self.0, serializer)
    }
}

impl<D: Fallible + ?Sized> Deserialize<Text, D> for ArchivedString {
    fn deserialize(&self, _: &mut D) -> Result<Text, D::Error> {
        Ok(Cow::from(self.as_str()).into())
    }
}
