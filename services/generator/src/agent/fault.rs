//! Whether other edits could change what came of a candidate.

use preflight_core::recipe::Recipe;
use preflight_proto::v1::{Blame, Finding, Outcome, Verdict};

/// Failures blamed on the job that wrong edits can cause too. Others, such as running out of memory, only a change to
/// the job could mend.
const PERHAPS_THE_EDITS: [&str; 7] =
    ["BAD_CONFIG", "CRASH", "NON_ZERO_EXIT", "FILE_MISSING", "TRAINING_STOPPED", "NON_FINITE_LOSS", "STORAGE_FULL"];

/// The recipe is known to be at fault.
pub(super) fn is_the_recipes(verdict: &Verdict) -> bool {
    // A reviewer that said nothing has found no fault to correct.
    (verdict.outcome(), verdict.blame()) == (Outcome::Fail, Blame::Derivation) && code(verdict) != "NO_VERDICT"
}

/// Another candidate may do better. That is never so after trouble with capacity, the cluster or a link.
pub(super) fn invites_edits(verdict: &Verdict) -> bool {
    is_the_recipes(verdict) || is_doubtful(verdict)
}

fn is_doubtful(verdict: &Verdict) -> bool {
    (verdict.outcome(), verdict.blame()) == (Outcome::Fail, Blame::Workload)
        && PERHAPS_THE_EDITS.contains(&code(verdict))
}

fn code(verdict: &Verdict) -> &str {
    verdict.findings.first().map_or("", |finding| &finding.code)
}

/// A program that refuses an argument which the recipe touched says nothing against the job.
pub(super) fn assign_blame(verdict: &mut Verdict, recipe: &str) {
    let Ok(recipe) = Recipe::parse(recipe) else { return };
    let keys: Vec<_> = recipe.arguments.iter().flat_map(|rule| &rule.keys).map(|key| plain(key)).collect();
    if is_doubtful(verdict) && verdict.findings.first().is_some_and(|finding| names_any(finding, &keys)) {
        verdict.set_blame(Blame::Derivation);
    }
}

/// Only the deciding line counts, since a usage message lists every argument.
fn names_any(finding: &Finding, keys: &[String]) -> bool {
    let line = finding.log_excerpt.lines().last().unwrap_or(&finding.message);
    line.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c))
        .filter(|word| word.starts_with("--") || finding.code == "BAD_CONFIG")
        .any(|word| keys.contains(&plain(word)))
}

fn plain(key: &str) -> String {
    key.trim_matches(['-', '+', '.']).replace('-', "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECIPE: &str = "{name: a, match: {programs: [a]}, arguments: [{keys: [fake-data], flag: true, reason: r}]}";

    fn verdict(outcome: Outcome, blame: Blame, code: &str, log: &str) -> Verdict {
        let finding = Finding { code: code.into(), log_excerpt: log.into(), ..Finding::default() };
        Verdict { outcome: outcome.into(), blame: blame.into(), findings: vec![finding], ..Verdict::default() }
    }

    #[test]
    fn only_a_failure_that_edits_can_cause_invites_edits() {
        for (outcome, blame, code, invites) in [
            (Outcome::Fail, Blame::Derivation, "CLOUD_ACCESS", true),
            (Outcome::Fail, Blame::Workload, "CRASH", true),
            (Outcome::Fail, Blame::Workload, "DEVICE_OUT_OF_MEMORY", false),
            (Outcome::Fail, Blame::Derivation, "NO_VERDICT", false),
            (Outcome::Fail, Blame::Cluster, "BAD_CHIP", false),
            (Outcome::Inconclusive, Blame::Capacity, "STOCK_OUT", false),
            (Outcome::Inconclusive, Blame::Derivation, "NOT_REVIEWED", false),
        ] {
            assert_eq!(invites_edits(&verdict(outcome, blame, code, "")), invites, "{code}");
        }
    }

    #[test]
    fn the_recipe_is_blamed_only_for_an_argument_of_its_own() {
        for (log, blame) in [
            ("usage: a [--width W]\na: error: unrecognized arguments: --fake_data", Blame::Derivation),
            ("usage: a [--fake-data]\na: error: unrecognized arguments: --widht 3", Blame::Workload),
        ] {
            let mut verdict = verdict(Outcome::Fail, Blame::Workload, "NON_ZERO_EXIT", log);
            assign_blame(&mut verdict, RECIPE);
            assert_eq!(verdict.blame(), blame, "{log}");
        }
    }
}
