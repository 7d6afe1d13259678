//! Names made from any text.

/// Lower-case letters and digits, with one dash for each run of anything else. It may be empty.
pub fn slug(text: &str, max_bytes: usize) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut slug = words.join("-").to_ascii_lowercase();
    slug.truncate(max_bytes);
    slug.trim_end_matches('-').to_owned()
}

/// The same as a DNS label, which cannot be empty.
pub(crate) fn label(text: &str, max_bytes: usize) -> String {
    Some(slug(text, max_bytes)).filter(|slug| !slug.is_empty()).unwrap_or_else(|| "job".to_owned())
}
