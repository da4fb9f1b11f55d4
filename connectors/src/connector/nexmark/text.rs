//! Makes the random text of names, descriptions and padding.
//!
//! A text takes its random numbers from a run of consecutive draws, so the draws after its first must be kept free.

use crate::input::synthetic::SeededRandom;

/// How many draws to keep for one text. The longest needs 45.
pub(super) const DRAWS_PER_TEXT: u64 = 64;
/// How many letters one 64-bit random number can give with an even distribution.
const LETTERS_PER_DRAW: u64 = 12;
/// The same for characters that may also be a space, which take more bits.
const CHARACTERS_PER_DRAW: u64 = 6;
/// One character in this many is a gap between words.
pub(super) const GAP_ODDS: u64 = 13;

/// Appends `length` random letters.
pub(super) fn write_letters(out: &mut Vec<u8>, random: SeededRandom, row: u64, first_draw: u64, length: u64) {
    for part in 0..length.div_ceil(LETTERS_PER_DRAW) {
        let mut digits = random.next_u64_for(row, first_draw + part);
        let count = LETTERS_PER_DRAW.min(length - part * LETTERS_PER_DRAW);
        out.extend((0..count).map(|_| take_letter(&mut digits)));
    }
}

/// Appends `length` random letters and spaces. Neither the first nor the last is a space.
pub(super) fn write_words(out: &mut Vec<u8>, random: SeededRandom, row: u64, first_draw: u64, length: u64) {
    let mut digits = 0;
    for place in 0..length {
        if place.is_multiple_of(CHARACTERS_PER_DRAW) {
            digits = random.next_u64_for(row, first_draw + place / CHARACTERS_PER_DRAW);
        }
        let is_gap = take_digit(&mut digits, GAP_ODDS) == 0 && place > 0 && place + 1 < length;
        out.push(if is_gap { b' ' } else { take_letter(&mut digits) });
    }
}

/// Uses `random` to pick a length for an event's padding, within a fifth of `mean`. `mean` must be at least 3.
#[inline]
pub(super) fn padding_length(mean: u64, random: u64) -> u64 {
    let spread = (mean + 2) / 5;
    mean - spread + random % (2 * spread)
}

/// Removes the lowest digit of `random` in the base `count`, and returns it.
#[inline]
pub(super) fn take_digit(random: &mut u64, count: u64) -> u64 {
    let digit = *random % count;
    *random /= count;
    digit
}

#[inline]
pub(super) fn take_letter(random: &mut u64) -> u8 {
    b'a' + take_digit(random, 26) as u8
}
