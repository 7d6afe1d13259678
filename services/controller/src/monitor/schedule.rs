//! Decides which stored preflights are due to run again, and where.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use preflight_proto::v1::{Entry, Pool};

use super::{
    history::{self, ran_on},
    survey::Survey,
};

/// By pool, the node versions that it had when it was first seen or that have since been tested on it.
pub(super) type Tested = BTreeMap<String, BTreeSet<String>>;

/// Why a run is due, most pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    /// Nothing has run on the pool since its node version changed.
    PoolUpgraded,
    /// The preflight has not run on this node version.
    NewVersion,
    Schedule,
}

#[derive(Debug)]
pub(super) struct Due<'a> {
    pub reason: Reason,
    pub entry: &'a Entry,
    /// Any of them will do.
    pub pools: Vec<&'a str>,
    /// Empty if any will do.
    pub node_version: &'a str,
}

/// The record, less the pools and versions that have gone, and with the pools that are new.
pub(super) fn current(tested: &Tested, pools: &[Pool]) -> Tested {
    let mut current = Tested::new();
    for pool in pools {
        let known = |version: &&String| tested.get(&pool.name).is_none_or(|versions| versions.contains(*version));
        current.entry(pool.name.clone()).or_default().extend(pool.node_versions.iter().filter(known).cloned());
    }
    current
}

/// Most pressing first and, for one reason, whichever has waited longest. What has never passed here is left alone.
pub(super) fn due<'a>(survey: &'a Survey, tested: &Tested, interval: Duration) -> Vec<Due<'a>> {
    let mut found = Vec::new();
    for entry in survey.entries.iter().filter(|entry| !entry.unverified) {
        let (homes, runs) = (history::homes(entry, &survey.pools), history::tests(entry, &survey.cluster_id));
        let last = runs.first().map(|run| history::ended(run));
        let mut add = |reason, node_version, pools: Vec<&'a Pool>| {
            let pools = pools.into_iter().map(|pool| pool.name.as_str()).collect();
            // A pool is best tested by what is known to work.
            let doubtful = reason == Reason::PoolUpgraded && !runs.first().is_some_and(|run| history::passed(run));
            found.push(((reason, doubtful, last), Due { reason, entry, pools, node_version }));
        };
        for version in homes.iter().flat_map(|pool| &pool.node_versions).collect::<BTreeSet<_>>() {
            let having = || homes.iter().copied().filter(|pool| pool.node_versions.contains(version));
            let is_untested = |pool: &&Pool| tested.get(&pool.name).is_some_and(|known| !known.contains(version));
            let upgraded: Vec<_> = having().filter(is_untested).collect();
            if !upgraded.is_empty() {
                add(Reason::PoolUpgraded, version, upgraded);
            }
            if !runs.iter().any(|run| ran_on(run, version)) {
                add(Reason::NewVersion, version, having().collect());
            }
        }
        if !homes.is_empty() && last.is_some_and(|last| survey.now.duration_since(last).unsigned_abs() >= interval) {
            // By turns, so that every pool is tested in time.
            let turn = survey.now.as_second().unsigned_abs() / interval.as_secs().max(1) % homes.len() as u64;
            let (later, sooner) = homes.split_at(turn as usize);
            add(Reason::Schedule, "", [sooner, later].concat());
        }
    }
    found.sort_by_key(|(order, _)| *order);
    found.into_iter().map(|(_, due)| due).collect()
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Blame;

    use super::*;
    use crate::monitor::{fixtures::*, survey::name};

    const DAY: Duration = Duration::from_hours(24);

    fn plan(before: &[Pool], survey: &Survey) -> Vec<String> {
        let tested = current(&current(&Tested::new(), before), &survey.pools);
        let line =
            |due: Due<'_>| format!("{:?} {} {} {}", due.reason, name(due.entry), due.pools.join("+"), due.node_version);
        due(survey, &tested, DAY).into_iter().map(|due| line(due).trim().to_owned()).collect()
    }

    #[test]
    fn what_has_waited_longest_is_due_first_and_a_run_that_got_no_chips_does_not_count() {
        let entries = vec![
            entry("fresh", vec![pass(23, "v1")]),
            entry("old", vec![fail(25, "v1")]),
            entry("older", vec![inconclusive(1, Blame::Capacity, "PREEMPTED"), pass(50, "v1")]),
            Entry { unverified: true, ..entry("from-git", Vec::new()) },
        ];
        assert_eq!(plan(&[], &survey(vec![pool("a", "v1")], entries.clone())), ["Schedule older a", "Schedule old a"]);
        let unfit = vec![Pool { topology: "8x8".into(), ..pool("a", "v1") }, Pool { hosts: 3, ..pool("b", "v1") }];
        assert!(plan(&[], &survey(unfit, entries)).is_empty());
    }

    #[test]
    fn a_new_node_version_makes_every_preflight_due_on_it() {
        let entries = vec![entry("broken", vec![fail(2, "v1")]), entry("good", vec![pass(1, "v1")])];
        let now = survey(vec![pool("a", "v1"), pool("b", "v2")], entries);
        assert_eq!(
            plan(&[pool("a", "v1"), pool("b", "v1")], &now),
            ["PoolUpgraded good b v2", "PoolUpgraded broken b v2", "NewVersion broken b v2", "NewVersion good b v2"]
        );
    }

    #[test]
    fn a_pool_is_tested_after_its_upgrade_though_another_has_passed_on_that_version() {
        let now =
            survey(vec![pool("a", "v2"), pool("b", "v2"), pool("new", "v2")], vec![entry("x", vec![pass(1, "v2")])]);
        assert_eq!(plan(&[pool("a", "v2"), pool("b", "v1")], &now), ["PoolUpgraded x b v2"]);
    }

    #[test]
    fn pools_take_turns() {
        let mut now = survey(vec![pool("a", "v1"), pool("b", "v1")], vec![entry("x", vec![pass(30, "v1")])]);
        let today = plan(&[], &now);
        now.now += DAY;
        assert_ne!(plan(&[], &now), today);
    }
}
