//! A derivation as JUnit XML: one test case, which passes only if the command would exit 0.

use std::fmt::Write;

use preflight_proto::v1::{Derivation, Outcome, Verdict};
use preflight_rpc::convert;
use quick_junit::{NonSuccessKind, Property, Report, TestCase, TestCaseStatus, TestSuite};

use crate::{
    failure::{self, Failure, Result},
    terminal::{
        self, inert,
        report::{self, Detail},
        words,
    },
};

pub fn print(derivation: &Derivation) -> Result<()> {
    terminal::print(&of_derivation(derivation)?)
}

/// A command that came to no verdict leaves a report too, since a CI system may take a missing one for a pass.
pub fn print_failure(failure: &Failure) -> Result<()> {
    let mut status = TestCaseStatus::non_success(NonSuccessKind::Error);
    status.set_type("NO_VERDICT").set_message(inert(&failure.to_string()));
    terminal::print(&document(TestCase::new("no verdict", status), TestSuite::new("preflight"))?)
}

fn of_derivation(derivation: &Derivation) -> Result<String> {
    let name = format!("{} at the {} level", derivation.source, words::of_enum(derivation.level().as_str_name()));
    let mut case = TestCase::new(inert(&name), status(derivation));
    case.set_system_out(inert(&report::derivation(derivation, Detail::Outcome).render(false)));
    let [began, ended] = [derivation.create_time, derivation.end_time].map(|it| it.and_then(convert::from_timestamp));
    case.time = began.zip(ended).and_then(|(began, ended)| ended.duration_since(began).try_into().ok());

    let verdict = derivation.verdict.clone().unwrap_or_default();
    let mut suite = TestSuite::new("preflight");
    suite.add_properties([
        Property::new("derivation", &derivation.id),
        Property::new("outcome", verdict.outcome().as_str_name()),
        Property::new("level", verdict.level().as_str_name()),
        Property::new("blame", verdict.blame().as_str_name()),
        Property::new("reused", derivation.reused.to_string()),
    ]);
    document(case, suite)
}

fn status(derivation: &Derivation) -> TestCaseStatus {
    if failure::passed(derivation) {
        return TestCaseStatus::success();
    }
    let unended = Verdict { summary: "The derivation has not ended.".to_owned(), ..Verdict::default() };
    let verdict = derivation.verdict.as_ref().unwrap_or(&unended);
    let kind = if verdict.outcome() == Outcome::Fail { NonSuccessKind::Failure } else { NonSuccessKind::Error };
    let mut findings = String::new();
    for finding in &verdict.findings {
        let parts = [&finding.message, &finding.pod, &finding.node, &finding.log_excerpt, &finding.remedy];
        let _ = writeln!(findings, "{}", finding.code);
        findings.extend(parts.iter().flat_map(|part| part.lines()).map(|line| format!("  {line}\n")));
    }
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(verdict.findings.first().map_or("NO_VERDICT", |finding| &finding.code))
        .set_message(inert(&verdict.summary))
        .set_description(inert(&findings));
    status
}

fn document(mut case: TestCase, mut suite: TestSuite) -> Result<String> {
    let mut report = Report::new("preflight");
    (report.time, suite.time) = (case.time, case.time);
    case.set_classname("preflight");
    suite.add_test_case(case);
    report.add_test_suite(suite).to_string().map_err(Failure::unable)
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::{Finding, Level, State};

    use super::*;

    fn ended(state: State, outcome: Outcome, level: Level) -> Derivation {
        let finding = Finding { log_excerpt: "]]></failure>\u{ffff}\0\x1b[2J & on".into(), ..Finding::default() };
        let verdict =
            Verdict { outcome: outcome.into(), level: level.into(), findings: vec![finding], ..Default::default() };
        Derivation { state: state.into(), level: Level::Hardware.into(), verdict: Some(verdict), ..Default::default() }
    }

    #[test]
    fn only_a_pass_at_the_level_asked_passes_and_nothing_is_skipped() {
        let running = Derivation { state: State::Running.into(), ..Default::default() };
        for (derivation, expected) in [
            (ended(State::Succeeded, Outcome::Pass, Level::Hardware), None),
            (ended(State::Succeeded, Outcome::Pass, Level::Static), Some("error")),
            (ended(State::Succeeded, Outcome::Fail, Level::Hardware), Some("failure")),
            (ended(State::Succeeded, Outcome::Inconclusive, Level::Hardware), Some("error")),
            (ended(State::Cancelled, Outcome::Inconclusive, Level::Hardware), Some("error")),
            (running, Some("error")),
        ] {
            let xml = of_derivation(&derivation).unwrap();
            let parsed = roxmltree::Document::parse(&xml).unwrap();
            let names = parsed.descendants().map(|node| node.tag_name().name());
            let marks: Vec<_> = names.filter(|name| ["failure", "error", "skipped"].contains(name)).collect();
            assert_eq!(marks, Vec::from_iter(expected), "{xml}");
        }
    }
}
