use std::fs;

use preflight_core::verdict::Outcome;
use preflight_judge::Cause;

use crate::support::repository;

#[test]
fn every_code_has_an_entry_with_its_outcome_and_blame() {
    let page = fs::read_to_string(repository("docs/findings.md")).unwrap();
    for cause in Cause::ALL {
        let (outcome, blame) = match cause.outcome() {
            Outcome::Pass => ("warning", None),
            Outcome::Fail(blame) => ("fail", Some(blame)),
            Outcome::Inconclusive(blame) => ("inconclusive", blame),
        };
        let blame = blame.map_or("none".to_owned(), |blame| format!("{blame:?}").to_lowercase());
        let row = format!("| `{}` | {outcome} | {blame} |", cause.code());
        assert!(page.contains(&row), "docs/findings.md lacks {row}");
    }
}
