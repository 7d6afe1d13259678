use preflight_core::{expectation::Removal, verdict::Outcome};
use serde::Deserialize;

use crate::{
    case::{Case, words},
    run::Run,
};

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    case: Case,
    code: Option<String>,
}

fn entries() -> Vec<Entry> {
    serde_saphyr::from_str(include_str!("cases.yaml")).unwrap()
}

#[test]
fn each_kind_of_failure_gets_its_outcome_blame_and_code() {
    let mut wrong = Vec::new();
    for Entry { case, code } in entries() {
        let verdict = case.play();
        let (outcome, blame) = words(&verdict);
        let found = verdict.findings.first().map(|finding| finding.code.clone());
        if outcome != case.verdict || blame != case.blame && !case.blame.is_empty() || found != code {
            wrong.push(format!("{}: {outcome} {blame} {found:?}", case.id));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_failure_in_a_log_passes_for_want_of_an_exit_code() {
    let failures =
        entries().into_iter().map(|entry| entry.case).filter(|it| it.place.is_empty() && it.verdict != "pass");
    for case in failures {
        let verdict = Run::running(case.platform(), 2).end(0, &case.sample, 0).finish().verdict();
        assert_ne!(verdict.outcome, Outcome::Pass, "{}", case.id);
    }
}

#[test]
fn the_launchers_word_of_a_failure_gives_the_verdict_that_the_containers_end_would() {
    let ended = entries().into_iter().map(|entry| entry.case).filter(|it| it.place.is_empty() && it.verdict != "pass");
    for case in ended {
        let Some(status) = case.exit_code.filter(|status| *status != 0) else { continue };
        let sample = format!("{}\n[rank0]: PREFLIGHT_FAILED {status}\n", case.sample);
        let mut run = Run::running(case.platform(), 2);
        run.expected.removals = vec![Removal::Slices(4)];
        let (early, late) = (run.log(0, &sample).wait(2000).decided().expect(&case.id), case.play());
        assert_eq!((early.outcome, &early.findings[0].code), (late.outcome, &late.findings[0].code), "{}", case.id);
    }
}
