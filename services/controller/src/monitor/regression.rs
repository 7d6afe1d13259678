//! Finds the preflights that used to pass, and now do not or have slowed.

use std::collections::BTreeSet;

use jiff::Timestamp;
use preflight_proto::v1::{Entry, Run};
use serde::Serialize;

use super::{
    history::{self, has_changed_pace, is_sound, passed, ran_on},
    survey::Survey,
};
use crate::chat::Notice;

const NODES_NAMED: usize = 16;

/// A preflight that has got worse on this cluster.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Regression {
    /// Its name in the library.
    pub preflight: String,
    /// How it has got worse.
    pub change: Change,
    /// One sentence for a person.
    pub summary: String,
    /// The nodes at fault or, if none stands out, all that the run used.
    pub nodes: Vec<String>,
    /// Of the run that shows it.
    pub node_versions: Vec<String>,
    /// Of the last good run.
    pub earlier_node_versions: Vec<String>,
    /// The derivation of the run that shows it.
    pub derivation_id: String,
    /// When that run ended.
    pub end_time: Timestamp,
    /// Names the last good run, and so stays the same for as long as the trouble lasts. Empty once that is forgotten.
    #[serde(skip)]
    pub(super) since: String,
}

/// The ways to get worse.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    /// It fails, or gets chips and never ends.
    Fails,
    /// Its step takes longer, or one host lags.
    Slowed,
}

impl Survey {
    /// The regressions that stand, newest first.
    pub fn regressions(&self) -> Vec<Regression> {
        let mut found: Vec<_> = self.entries.iter().filter_map(|entry| self.regression(entry)).collect();
        found.sort_by_key(|regression| std::cmp::Reverse(regression.end_time));
        found
    }

    /// A pass on the old node version does not clear a failure on the new, so each version's latest run counts.
    pub(crate) fn regression(&self, entry: &Entry) -> Option<Regression> {
        let runs = history::tests(entry, &self.cluster_id);
        let homes = history::homes(entry, &self.pools);
        let versions = homes.iter().flat_map(|pool| &pool.node_versions);
        let latest = versions.filter_map(|version| runs.iter().position(|run| ran_on(run, version)));
        let latest: BTreeSet<_> = latest.chain((!runs.is_empty() && !homes.is_empty()).then_some(0)).collect();
        latest.into_iter().find_map(|at| compare(entry, runs[at], &runs[at + 1..]))
    }
}

fn compare(entry: &Entry, run: &Run, earlier: &[&Run]) -> Option<Regression> {
    let verdict = run.verdict.as_ref()?;
    let is_good = if passed(run) { is_sound } else { passed };
    let mut good = earlier.iter().filter(|earlier| is_good(earlier));
    let before = good.clone().find(|it| it.node_versions == run.node_versions).or_else(|| good.next());

    let (change, summary, named): (_, _, Vec<_>) = if passed(run) {
        let times =
            run.step_seconds.zip(before?.step_seconds).filter(|(now, then)| has_changed_pace(run) && now > then);
        let longer = times.map(|(now, then)| format!("A step takes {now:.2} s, against {then:.2} s before"));
        let summary = longer.or_else(|| Some(history::stragglers(run).next()?.message.clone()))?;
        (Change::Slowed, summary, history::stragglers(run).collect())
    } else {
        // The pass that entered it in the library may since have made room for later runs.
        let pass_is_forgotten = !entry.runs.iter().any(|run| !run.imported && passed(run)) && !entry.unverified;
        if before.is_none() && !pass_is_forgotten {
            return None;
        }
        (Change::Fails, verdict.summary.clone(), history::findings(run).take(1).collect())
    };
    let known = |nodes: Vec<&String>| BTreeSet::from_iter(nodes.into_iter().filter(|node| !node.is_empty()).cloned());
    let mut nodes = known(named.iter().map(|finding| &finding.node).collect());
    if nodes.is_empty() {
        nodes = known(verdict.hosts.iter().map(|host| &host.node).collect());
    }
    Some(Regression {
        preflight: super::survey::name(entry).to_owned(),
        change,
        summary,
        nodes: nodes.into_iter().collect(),
        node_versions: run.node_versions.clone(),
        earlier_node_versions: before.map_or_default(|run| run.node_versions.clone()),
        derivation_id: run.derivation_id.clone(),
        end_time: history::ended(run),
        since: before.map_or_default(|run| run.id.clone()),
    })
}

impl Regression {
    /// The nodes, or the first of them and how many more.
    pub fn some_nodes(&self) -> String {
        let (named, others) = self.nodes.split_at(self.nodes.len().min(NODES_NAMED));
        named.join(", ") + &if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) }
    }

    /// The node version, and the earlier one if that was another.
    pub fn versions(&self) -> String {
        let [now, then] = [&self.node_versions, &self.earlier_node_versions].map(|versions| versions.join(", "));
        if then.is_empty() || now == then { now } else { format!("{now} (was {then})") }
    }

    pub(super) fn notice(&self) -> Notice {
        let headline = match self.change {
            Change::Fails => "No longer passes",
            Change::Slowed => "Has slowed",
        };
        Notice {
            key: format!("regression/{:?}/{}", self.change, self.since),
            headline: headline.to_owned(),
            subject: self.preflight.clone(),
            lines: vec![
                self.summary.clone(),
                format!("Nodes: {}", self.some_nodes()),
                format!("Node version: {}", self.versions()),
                format!("preflight derivations show {}", self.derivation_id),
            ],
        }
    }
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Blame;

    use super::*;
    use crate::monitor::fixtures::*;

    fn found(versions: &[&str], runs: Vec<Run>) -> Option<Regression> {
        let pools = versions.iter().map(|version| pool(version, version)).collect();
        survey(pools, vec![entry("a", runs)]).regressions().pop()
    }

    #[test]
    fn a_failure_after_a_pass_names_its_node_and_both_versions_until_it_passes_again() {
        let regression = found(&["v2"], vec![fail(1, "v2"), pass(9, "v1")]).unwrap();
        assert_eq!((regression.change, regression.some_nodes()), (Change::Fails, "n-1".to_owned()));
        assert_eq!(regression.versions(), "v2 (was v1)");
        let later = found(&["v2"], vec![fail(0, "v2"), fail(1, "v2"), pass(9, "v1")]).unwrap();
        assert_eq!(later.notice().key, regression.notice().key);
        assert_eq!(found(&["v2"], vec![pass(0, "v2"), fail(1, "v2"), pass(9, "v1")]), None);
    }

    #[test]
    fn a_pass_on_the_old_version_does_not_clear_a_failure_on_the_new() {
        let runs = || vec![pass(0, "v1"), fail(1, "v2"), pass(9, "v1")];
        assert_eq!(found(&["v1", "v2"], runs()).unwrap().node_versions, ["v2"]);
        assert_eq!(found(&["v1"], runs()), None);
    }

    #[test]
    fn a_run_that_never_ends_counts_and_one_that_lost_its_chips_does_not() {
        let after = |run| found(&["v1"], vec![run, pass(9, "v1")]).map(|regression| regression.nodes);
        assert_eq!(after(inconclusive(1, Blame::Unspecified, "RUN_TIMEOUT")).unwrap(), ["n-0", "n-1"]);
        assert_eq!(after(inconclusive(1, Blame::Capacity, "PREEMPTED")), None);
        assert_eq!(after(inconclusive(1, Blame::Unspecified, "CANCELLED")), None);
    }

    #[test]
    fn runs_from_elsewhere_say_nothing_of_this_cluster() {
        let elsewhere = |run| Run { cluster_id: "there".into(), ..run };
        assert_eq!(found(&["v1"], vec![elsewhere(fail(1, "v1")), pass(9, "v1")]), None);
        assert_eq!(found(&["v1"], vec![Run { imported: true, ..fail(1, "v1") }, pass(9, "v1")]), None);
        assert_eq!(found(&["v1"], vec![fail(1, "v1"), elsewhere(pass(9, "v1"))]), None);
    }

    #[test]
    fn a_longer_step_or_a_lagging_host_is_a_slowdown_and_a_shorter_step_is_not() {
        let after = |run| found(&["v1"], vec![run, pass(9, "v1")]).map(|it| (it.change, it.summary, it.nodes.len()));
        let paced = |seconds| Run { step_seconds: Some(seconds), ..warned(pass(1, "v1"), "STEP_TIME_CHANGED", "") };
        assert_eq!(after(paced(3.0)), Some((Change::Slowed, "A step takes 3.00 s, against 1.00 s before".into(), 2)));
        assert_eq!(after(paced(0.2)), None);
        assert_eq!(after(warned(pass(1, "v1"), "STRAGGLER", "n-1")), Some((Change::Slowed, "STRAGGLER".into(), 1)));
        assert_eq!(after(Run { step_seconds: Some(1.1), ..pass(1, "v1") }), None);
    }
}
