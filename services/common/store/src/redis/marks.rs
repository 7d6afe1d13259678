//! The index by which Redis finds parts of words.
//!
//! Every three bytes in a row give a mark. An entry can hold a word only if its text has all the word's marks, so a
//! search intersects a few bitmaps, and compares only the entries that are left.

use std::collections::BTreeSet;

/// There are 2¹³ marks, so the index takes a kilobyte an entry. Changing this changes the format.
const BITS: u32 = 13;

/// The marks of a text's words, as numbers with spaces between.
pub(super) fn of(text: &str) -> String {
    let triples = text.split(' ').flat_map(|word| word.as_bytes().windows(3));
    // Fibonacci hashing.
    let hash = |bytes: &[u8]| u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]).wrapping_mul(0x9e37_79b9);
    let marks: BTreeSet<_> = triples.map(|bytes| hash(bytes) >> (32 - BITS)).collect();
    marks.iter().map(u32::to_string).collect::<Vec<_>>().join(" ")
}
