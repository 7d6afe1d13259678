//! Makes text from a cluster fit to show and store: masked first, then capped, so that no cut splits a credential.

use preflight_core::mask::mask;

const LINE_BYTES: usize = 400;
const EXCERPT_BYTES: usize = 4000;

/// The start of the text, in at most so many bytes.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

fn capped(line: &str) -> String {
    let printable = head(line, LINE_BYTES).chars().filter(|c| *c == '\t' || !c.is_control());
    printable.chain((line.len() > LINE_BYTES).then_some('…')).collect()
}

/// The text on one line.
pub(crate) fn sentence(text: &str) -> String {
    capped(&mask(text).split_whitespace().collect::<Vec<_>>().join(" "))
}

/// As many of the last lines as fit.
pub(crate) fn lines(text: &str) -> String {
    let mut room = EXCERPT_BYTES;
    let fits = |line: &String| room.checked_sub(line.len() + 1).map(|left| room = left).is_some();
    let mut kept: Vec<_> = mask(text).lines().rev().map(capped).take_while(fits).collect();
    kept.reverse();
    kept.join("\n")
}
