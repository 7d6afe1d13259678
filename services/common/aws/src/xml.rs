//! As much XML as replies and errors need.

/// The text of the first element of this name.
pub fn text(body: &[u8], tag: &str) -> Option<String> {
    let document = roxmltree::Document::parse(str::from_utf8(body).ok()?).ok()?;
    Some(document.descendants().find(|node| node.tag_name().name() == tag)?.text()?.into())
}
