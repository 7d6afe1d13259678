//! The index by which the stores find parts of words.
//!
//! Every three bytes in a row give a mark, and each mark has a bitmap of the entries that have it. An entry can hold a
//! word only if it has all the word's marks, so a search intersects a few bitmaps and reads only the entries that are
//! left. Unlike lists of entries, bitmaps stay quick where common words never meet, as in most of a lookup's searches.

use std::collections::BTreeSet;

/// There are 2¹³ marks, so the index takes at most a kilobyte an entry. Changing this changes the format.
pub(crate) const BITS: u32 = 13;

/// The marks of a text's words.
pub(crate) fn of(text: &str) -> BTreeSet<u32> {
    let triples = text.split(' ').flat_map(|word| word.as_bytes().windows(3));
    // Fibonacci hashing.
    let hash = |bytes: &[u8]| u32::from_be_bytes([0, bytes[0], bytes[1], bytes[2]]).wrapping_mul(0x9e37_79b9);
    triples.map(|bytes| hash(bytes) >> (32 - BITS)).collect()
}
