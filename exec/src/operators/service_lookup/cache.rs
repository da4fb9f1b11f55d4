//! The answers that a `lookup` may use again, within a limit on their memory.
//!
//! There are two generations. When the newer is full it replaces the older, so the answers that go are the oldest.

use std::collections::HashMap;

/// What an entry takes beyond its key and its answer.
const ENTRY_BYTES: usize = 96;

struct Entry {
    /// The time on the wall clock from which the answer is too old.
    expires_at: i64,
    answer: Box<[u8]>,
}

pub(super) struct AnswerCache {
    max_age: i64,
    max_generation_bytes: usize,
    newer: HashMap<Box<[u8]>, Entry>,
    newer_bytes: usize,
    older: HashMap<Box<[u8]>, Entry>,
}

impl AnswerCache {
    pub(super) fn new(max_age: i64, max_bytes: usize) -> Self {
        let (newer, older) = Default::default();
        AnswerCache { max_age, max_generation_bytes: max_bytes / 2, newer, newer_bytes: 0, older }
    }

    pub(super) fn get(&self, key: &[u8], now: i64) -> Option<&[u8]> {
        let entry = self.newer.get(key).or_else(|| self.older.get(key))?;
        (now < entry.expires_at).then_some(&entry.answer)
    }

    pub(super) fn insert(&mut self, key: &[u8], answer: &[u8], now: i64) {
        self.newer_bytes += ENTRY_BYTES + key.len() + answer.len();
        self.newer.insert(key.into(), Entry { expires_at: now.saturating_add(self.max_age), answer: answer.into() });
        if self.newer_bytes > self.max_generation_bytes {
            self.older = std::mem::take(&mut self.newer);
            self.newer_bytes = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_lasts_until_it_is_too_old_or_crowded_out() {
        let mut cache = AnswerCache::new(10, 20 * ENTRY_BYTES);
        cache.insert(b"first", b"1", 0);
        assert_eq!(cache.get(b"first", 9), Some(&b"1"[..]));
        assert_eq!(cache.get(b"first", 10), None);

        (0..25u8).for_each(|key| cache.insert(&[key], b"", 0));
        assert_eq!(cache.get(b"first", 0), None);
        assert!((15..25u8).all(|key| cache.get(&[key], 0).is_some()));
    }
}
