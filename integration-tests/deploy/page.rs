//! The commands of `docs/operations.md`.

use crate::support::page;

/// The shell blocks between a heading and the next, of which there must be `N`.
#[track_caller]
pub fn commands<const N: usize>(heading: &str) -> [String; N] {
    let text = page::read("docs/operations.md");
    let (_, rest) = text.split_once(&format!("# {heading}\n")).expect(heading);
    let section = rest.split("\n##").next().unwrap();
    page::commands(section).map(str::to_owned).collect::<Vec<_>>().try_into().expect(heading)
}
