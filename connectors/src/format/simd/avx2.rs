//! The searches with AVX2, in which a block is one register.

use std::arch::x86_64::*;

use super::{Block, VectorTask, Vectors};

/// Only [`Avx2::detect`] makes one, so having one shows that the processor has the instructions.
#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    /// The instructions that count bits came with AVX2, and matter as much here.
    pub(super) fn detect() -> Option<Avx2> {
        let has_all = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        has_all.then_some(Avx2(()))
    }

    pub(super) fn run<T: VectorTask>(self, task: T) -> T::Output {
        #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
        fn run_with_features<T: VectorTask>(vectors: Avx2, task: T) -> T::Output {
            task.run(vectors)
        }
        // SAFETY: `self` shows that the processor has these features.
        unsafe { run_with_features(self, task) }
    }
}

impl Vectors for Avx2 {
    #[inline(always)]
    fn equal(self, block: &Block, other: &Block) -> u32 {
        // SAFETY: `self` shows that the processor has AVX2, and each unaligned load reads just one block.
        unsafe {
            let (bytes, others) =
                (_mm256_loadu_si256(block.as_ptr().cast()), _mm256_loadu_si256(other.as_ptr().cast()));
            _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, others)) as u32
        }
    }

    #[inline(always)]
    fn string_stops(self, block: &Block) -> u32 {
        // SAFETY: `self` shows that the processor has AVX2, and the unaligned load reads just the block.
        unsafe {
            let bytes = _mm256_loadu_si256(block.as_ptr().cast());
            let quotes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'"' as i8));
            let backslashes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
            let controls = _mm256_cmpeq_epi8(bytes, _mm256_min_epu8(bytes, _mm256_set1_epi8(0x1F)));
            _mm256_movemask_epi8(_mm256_or_si256(_mm256_or_si256(quotes, backslashes), controls)) as u32
        }
    }

    #[inline(always)]
    fn digits(self, block: &Block) -> u32 {
        // SAFETY: `self` shows that the processor has AVX2, and the unaligned load reads just the block.
        unsafe {
            let values = _mm256_sub_epi8(_mm256_loadu_si256(block.as_ptr().cast()), _mm256_set1_epi8(b'0' as i8));
            _mm256_movemask_epi8(_mm256_cmpeq_epi8(values, _mm256_min_epu8(values, _mm256_set1_epi8(9)))) as u32
        }
    }
}
