//! Proptest strategies for damaged input. The decoders' tests use them to check that no bytes cause a panic.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Byte sequences that decoders tend to get wrong. The last two encode Avro's largest int and its smallest long.
const EDGE_CASES: &[&[u8]] = &[
    b"-",
    b"\"",
    b"[",
    b"{",
    b"null",
    b"\\ud800",
    b"e999999999",
    b"99999999999999999999",
    b"\xFE\xFF\xFF\xFF\x0F",
    b"\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\xFF\x01",
];

/// A configuration with a fixed seed, so that every run tries the same cases.
pub(crate) fn seeded() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Nine times in ten, one of `samples` with up to three edits. Otherwise, random bytes.
pub(crate) fn damaged(samples: &[&[u8]]) -> impl Strategy<Value = Vec<u8>> + use<> {
    let samples: Vec<Vec<u8>> = samples.iter().map(|sample| sample.to_vec()).collect();
    let patch = prop_oneof![vec(any::<u8>(), 0..3), select(EDGE_CASES).prop_map(<[u8]>::to_vec)];
    let edit =
        (any::<Index>(), 0..3_usize, patch).prop_map(|(at, removed, inserted)| ByteEdit { at, removed, inserted });
    let edits = vec(edit, 0..4);
    let edited = (select(samples), edits).prop_map(|(sample, edits)| edits.into_iter().fold(sample, apply_edit));
    prop_oneof![1 => vec(any::<u8>(), 0..40), 9 => edited]
}

/// Replaces `removed` bytes at some offset with the `inserted` ones.
#[derive(Debug)]
struct ByteEdit {
    at: Index,
    removed: usize,
    inserted: Vec<u8>,
}

fn apply_edit(bytes: Vec<u8>, edit: ByteEdit) -> Vec<u8> {
    let (before, after) = bytes.split_at(edit.at.index(bytes.len() + 1));
    [before, edit.inserted.as_slice(), after.get(edit.removed..).unwrap_or_default()].concat()
}
