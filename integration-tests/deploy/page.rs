//! The commands of `docs/operations.md`.

use std::fs;

use crate::support::repository;

/// The shell blocks between a heading and the next, of which there must be `N`.
#[track_caller]
pub fn commands<const N: usize>(heading: &str) -> [String; N] {
    let page = fs::read_to_string(repository("docs/operations.md")).unwrap();
    let (_, rest) = page.split_once(&format!("# {heading}\n")).expect(heading);
    let section = rest.split("\n##").next().unwrap();
    let blocks = section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned());
    blocks.collect::<Vec<_>>().try_into().expect(heading)
}
