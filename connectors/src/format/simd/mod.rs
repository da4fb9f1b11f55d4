//! Searches for the bytes that matter to the CSV and JSON decoders, a block at a time.
//!
//! A search gives a mask, in which bit `i` stands for byte `i` of the block. [`Vectors`] has an implementation for each
//! [`InstructionSet`]. A loop that is generic over it is compiled for each, and the processor's widest is chosen at run
//! time, so one binary runs everywhere.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod portable;
#[cfg(target_arch = "x86_64")]
mod sse2;

use std::sync::LazyLock;

pub(crate) const BLOCK_BYTES: usize = 32;
pub(crate) type Block = [u8; BLOCK_BYTES];

/// What every processor of this architecture has. It serves the code that reads one row at a time, which would gain
/// nothing from wider vectors.
#[cfg(target_arch = "x86_64")]
pub(crate) const BASELINE: sse2::Sse2 = sse2::Sse2;
#[cfg(not(target_arch = "x86_64"))]
pub(crate) const BASELINE: portable::Portable = portable::Portable;

/// The searches. A value of such a type shows that the processor has its instructions.
pub(crate) trait Vectors: Copy {
    /// The places at which the two blocks have the same byte.
    fn equal(self, block: &Block, other: &Block) -> u32;

    /// The quotes, backslashes and control characters.
    fn string_stops(self, block: &Block) -> u32;

    /// The ASCII digits.
    fn digits(self, block: &Block) -> u32;

    #[inline(always)]
    fn find(self, block: &Block, byte: u8) -> u32 {
        self.equal(block, &[byte; BLOCK_BYTES])
    }
}

/// Work that can be done with any [`Vectors`].
pub(crate) trait VectorTask {
    type Output;

    /// This, and every function that it passes `vectors` to, must be `#[inline(always)]`. Only inlined code is compiled
    /// with the wider instructions.
    fn run(self, vectors: impl Vectors) -> Self::Output;
}

/// One of the implementations of [`Vectors`] that this processor can run.
#[derive(Clone, Copy)]
pub(crate) enum InstructionSet {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Sse2,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
}

impl InstructionSet {
    /// All that this processor has, by their names and from the narrowest to the widest.
    pub(crate) fn available() -> Vec<(&'static str, InstructionSet)> {
        let all = [
            Some(("portable", InstructionSet::Portable)),
            #[cfg(target_arch = "x86_64")]
            Some(("sse2", InstructionSet::Sse2)),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(|avx2| ("avx2", InstructionSet::Avx2(avx2))),
        ];
        all.into_iter().flatten().collect()
    }

    /// The widest, unless the variable `WEIR_VECTORS` names another.
    pub(crate) fn chosen() -> InstructionSet {
        static CHOSEN: LazyLock<InstructionSet> = LazyLock::new(|| {
            let wanted = std::env::var("WEIR_VECTORS").unwrap_or_default();
            let available = InstructionSet::available();
            let named = available.iter().find(|(name, _)| *name == wanted);
            named.or(available.last()).map_or(InstructionSet::Portable, |(_, set)| *set)
        });
        *CHOSEN
    }

    pub(crate) fn run<T: VectorTask>(self, task: T) -> T::Output {
        match self {
            InstructionSet::Portable => task.run(portable::Portable),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Sse2 => task.run(sse2::Sse2),
            #[cfg(target_arch = "x86_64")]
            InstructionSet::Avx2(avx2) => avx2.run(task),
        }
    }
}

/// The mask of those of the first 64 bytes of `text` that are among `wanted`.
#[inline(always)]
pub(crate) fn find_any<const N: usize>(vectors: impl Vectors, text: &[u8], wanted: [u8; N]) -> u64 {
    let Some(blocks) = text.first_chunk::<{ 2 * BLOCK_BYTES }>() else {
        return text.iter().rev().fold(0, |mask, byte| (mask << 1) | u64::from(wanted.contains(byte)));
    };
    let [low, high] = [0, 1].map(|index| &blocks.as_chunks().0[index]);
    let mut mask = 0;
    for byte in wanted {
        mask |= u64::from(vectors.find(low, byte)) | u64::from(vectors.find(high, byte)) << BLOCK_BYTES;
    }
    mask
}

/// Collects the offsets that masks stand for.
#[derive(Default)]
pub(crate) struct Offsets {
    /// This is longer than `length`, so that offsets can be written before it is known how many there are.
    buffer: Vec<u32>,
    length: usize,
}

impl Offsets {
    /// Empties the list, and makes room for the offsets in a text of `text_bytes`.
    pub(crate) fn reset(&mut self, text_bytes: usize) {
        self.buffer.resize(self.buffer.len().max(text_bytes + 2 * BLOCK_BYTES), 0);
        self.length = 0;
    }

    /// Appends the offsets of the bits in `mask`, whose first bit stands for the byte at `start`. They are written
    /// `STEP` at a time, so that the number of steps can be predicted where the number of bits cannot.
    #[inline(always)]
    pub(crate) fn push_mask<const STEP: usize>(&mut self, mut mask: u64, start: usize) {
        let mut at = self.length;
        self.length += mask.count_ones() as usize;
        loop {
            for offset in &mut self.buffer[at..at + STEP] {
                *offset = (start as u32).wrapping_add(mask.trailing_zeros());
                mask &= mask.wrapping_sub(1);
            }
            if mask == 0 {
                return;
            }
            at += STEP;
        }
    }

    #[inline(always)]
    pub(crate) fn as_slice(&self) -> &[u32] {
        &self.buffer[..self.length]
    }
}

/// A mask of the delimiters, newlines and quotes among the first 64 bytes.
#[inline(always)]
pub(crate) fn csv_structurals(bytes: &[u8], delimiter: u8) -> u64 {
    find_any(BASELINE, bytes, [delimiter, b'\n', b'"'])
}

/// The offset of the first quote, backslash or control character from `at` on, or else the length of `bytes`.
#[inline(always)]
pub(crate) fn string_stop(vectors: impl Vectors, bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes[at..].first_chunk() {
        match vectors.string_stops(block) {
            0 => at += BLOCK_BYTES,
            mask => return at + mask.trailing_zeros() as usize,
        }
    }
    last_string_stop(bytes, at)
}

/// Searches the last bytes of the input, which are too few for a block. The zeros that pad them are stops too.
#[inline(never)]
fn last_string_stop(bytes: &[u8], at: usize) -> usize {
    let mut block = [0; BLOCK_BYTES];
    block[..bytes.len() - at].copy_from_slice(&bytes[at..]);
    at + BASELINE.string_stops(&block).trailing_zeros() as usize
}

/// Returns how many digits `word` starts with, and their value. It does not branch on the count, which varies from row
/// to row.
#[inline(always)]
pub(crate) fn leading_digits(word: &[u8; 8]) -> (usize, u64) {
    const ONES: u64 = u64::MAX / 0xFF;
    // Each digit becomes its value, and any other byte becomes more than 9.
    let digits = u64::from_le_bytes(*word) ^ (ONES * u64::from(b'0'));
    let count = ((digits | digits.wrapping_add(ONES * (0x7F - 9))) & (ONES << 7)).trailing_zeros() / 8;
    // The shift drops the bytes after the digits. Each multiplication then joins neighbouring groups of digits.
    let aligned = digits.unbounded_shl(64 - 8 * count);
    let pairs = (aligned.wrapping_mul(10 << 8 | 1) >> 8) & 0x00FF_00FF_00FF_00FF;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_FFFF_0000_FFFF;
    (count as usize, fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::seeded;

    /// Makes each search once.
    struct AllSearches<'a>(&'a Block, &'a Block);

    impl VectorTask for AllSearches<'_> {
        type Output = [u32; 3];

        #[inline(always)]
        fn run(self, vectors: impl Vectors) -> [u32; 3] {
            let AllSearches(block, other) = self;
            [vectors.equal(block, other), vectors.string_stops(block), vectors.digits(block)]
        }
    }

    fn blocks() -> impl Strategy<Value = Block> {
        prop::array::uniform32(prop_oneof![any::<u8>(), prop::sample::select(b"\"\\/09: \x1F".to_vec())])
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn digits_and_strings_end_where_a_plain_loop_says(text in "[0-9]{0,9}[a/:é]{0,150}[\"\\\\]?.{8}") {
            let count = text.bytes().take(8).take_while(u8::is_ascii_digit).count();
            let value = text[..count].parse().unwrap_or(0);
            prop_assert_eq!(leading_digits(text.as_bytes().first_chunk().unwrap()), (count, value));
            let stop = text.bytes().position(|byte| byte < 0x20 || b"\"\\".contains(&byte));
            prop_assert_eq!(string_stop(BASELINE, text.as_bytes(), 0), stop.unwrap_or(text.len()));
        }

        #[test]
        fn every_instruction_set_agrees_with_a_plain_loop(block in blocks(), other in blocks()) {
            let plain = |hit: &dyn Fn(usize) -> bool| (0..BLOCK_BYTES).map(|at| u32::from(hit(at)) << at).sum::<u32>();
            let expected = [
                plain(&|at| block[at] == other[at]),
                plain(&|at| block[at] < 0x20 || b"\"\\".contains(&block[at])),
                plain(&|at| block[at].is_ascii_digit()),
            ];
            for (name, set) in InstructionSet::available() {
                prop_assert_eq!(set.run(AllSearches(&block, &other)), expected, "{}", name);
            }
        }
    }
}
