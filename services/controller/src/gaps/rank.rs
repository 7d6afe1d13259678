//! Ranks what has not been tested by the chips at risk.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use preflight_proto::v1::{Entry, Pool, Run, Shape};

use super::{Gap, Kind, Test, demand::Demand};
use crate::{
    derivations::slice_chips,
    monitor::{
        Survey,
        history::{self, ran_on},
        survey::{fingerprint, name},
    },
};

/// The most chips first. A pass older than `max_age` is stale.
pub(super) fn rank(survey: &Survey, jobs: &[Demand], max_age: Duration) -> Vec<Gap> {
    let mut gaps = pool_gaps(survey);
    let mut by_preflight = HashMap::<&str, Vec<&Demand>>::new();
    for job in jobs {
        match job.fingerprint.as_str() {
            "" => gaps.push(job_gap(&[job], Kind::Underivable, job.obstacle.clone())),
            fingerprint => by_preflight.entry(fingerprint).or_default().push(job),
        }
    }
    for entry in &survey.entries {
        let jobs = by_preflight.remove(fingerprint(entry)).unwrap_or_default();
        gaps.extend(entry_gap(survey, entry, &jobs, max_age));
    }
    for jobs in by_preflight.values() {
        gaps.push(match jobs.iter().find(|job| !job.obstacle.is_empty()) {
            Some(failed) => job_gap(jobs, Kind::Failing, failed.obstacle.clone()),
            None => job_gap(jobs, Kind::NoPreflight, "No preflight of this job has passed".to_owned()),
        });
    }
    gaps.sort_by_cached_key(|gap| (Reverse(gap.chips_at_risk), gap.kind, gap.subject.clone()));
    gaps
}

fn chips(jobs: &[&Demand]) -> u64 {
    jobs.iter().map(|job| u64::from(slice_chips(Some(&job.shape))) * u64::from(job.shape.slices.unsigned_abs())).sum()
}

fn titles(jobs: &[&Demand]) -> Vec<String> {
    jobs.iter().map(|job| job.title.clone()).collect()
}

/// `jobs` is not empty, and all have one preflight.
fn job_gap(jobs: &[&Demand], kind: Kind, reason: String) -> Gap {
    let manifest = jobs.iter().find_map(|job| job.manifest.clone()).filter(|_| kind == Kind::NoPreflight);
    Gap {
        chips_at_risk: chips(jobs),
        kind,
        subject: jobs[0].title.clone(),
        shape: Shape { slices: 1, ..jobs[0].shape.clone() },
        reason,
        jobs: titles(jobs),
        test: manifest.map(Test::Derive),
        node_version: String::new(),
        run: None,
    }
}

fn entry_gap(survey: &Survey, entry: &Entry, jobs: &[&Demand], max_age: Duration) -> Option<Gap> {
    let (homes, runs) = (history::homes(entry, &survey.pools), history::tests(entry, &survey.cluster_id));
    if homes.is_empty() && jobs.is_empty() {
        return None;
    }
    let versions = || homes.iter().flat_map(|pool| &pool.node_versions);
    let latest_on = |version: &String| runs.iter().find(|run| ran_on(run, version));
    let failure = runs.first().into_iter().chain(versions().filter_map(latest_on)).find(|run| !history::passed(run));
    let age = |run: &Run| survey.now.duration_since(history::ended(run)).unsigned_abs();

    let mut node_version = String::new();
    let (kind, reason) = match (runs.first(), failure, versions().find(|version| latest_on(version).is_none())) {
        (_, Some(run), _) => (Kind::Failing, run.verdict.as_ref()?.summary.clone()),
        _ if entry.unverified => (Kind::Unverified, "It was imported, and has not passed here".to_owned()),
        (None, ..) => (Kind::Unverified, "It has not run on this cluster".to_owned()),
        (_, _, Some(version)) => {
            node_version.clone_from(version);
            (Kind::NewNodeVersion, format!("It has not run on node version {version}"))
        }
        (Some(run), ..) if age(run) >= max_age => {
            (Kind::Stale, format!("It last passed on {}", history::ended(run).strftime("%F at %R UTC")))
        }
        _ => return None,
    };
    let shape = Shape { slices: 1, ..entry.shape.clone()? };
    // A job's own manifest is better than what an import claims to be its preflight.
    let manifest = jobs.iter().find_map(|job| job.manifest.clone()).filter(|_| entry.unverified);
    Some(Gap {
        chips_at_risk: chips(jobs).max(slice_chips(Some(&shape)).into()),
        kind,
        subject: name(entry).to_owned(),
        shape,
        reason,
        jobs: titles(jobs),
        test: (kind != Kind::Failing)
            .then(|| manifest.map_or_else(|| Test::Stored(name(entry).to_owned()), Test::Derive)),
        node_version,
        run: None,
    })
}

/// One for each sort of hardware and node version on which nothing has passed.
fn pool_gaps(survey: &Survey) -> Vec<Gap> {
    let mut alike = BTreeMap::<_, Vec<&Pool>>::new();
    for pool in &survey.pools {
        for version in &pool.node_versions {
            alike.entry((&pool.accelerator, &pool.topology, pool.chips_per_host, version)).or_default().push(pool);
        }
    }
    let gap = |((.., version), pools): ((_, _, _, &String), Vec<&Pool>)| {
        let suits = |entry: &&Entry| entry.shape.as_ref().is_some_and(|shape| history::suits(pools[0], shape));
        let suited =
            || survey.entries.iter().filter(suits).map(|entry| (entry, history::tests(entry, &survey.cluster_id)));
        if suited().any(|(_, runs)| runs.iter().any(|run| history::passed(run) && ran_on(run, version))) {
            return None;
        }
        let working = suited().find(|(_, runs)| runs.first().is_some_and(|run| history::passed(run))).map(|it| it.0);
        let Pool { accelerator, topology, hosts, chips_per_host, .. } = pools[0].clone();
        let whole = Shape { accelerator, topology, slices: 1, hosts_per_slice: hosts, chips_per_host };
        Some(Gap {
            chips_at_risk: pools
                .iter()
                .map(|pool| i64::from(pool.hosts) * i64::from(chips_per_host))
                .sum::<i64>()
                .unsigned_abs(),
            kind: Kind::UntestedPool,
            subject: pools.iter().map(|pool| pool.name.as_str()).collect::<Vec<_>>().join(", "),
            shape: working.and_then(|entry| entry.shape.clone()).map_or(whole, |shape| Shape { slices: 1, ..shape }),
            reason: format!("No preflight has passed on this hardware at node version {version}"),
            jobs: Vec::new(),
            test: working.map(|entry| Test::Stored(name(entry).to_owned())),
            node_version: version.clone(),
            run: None,
        })
    };
    alike.into_iter().filter_map(gap).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::fixtures::*;

    fn job(title: &str, fingerprint: &str, slices: i32) -> Demand {
        let (title, fingerprint, manifest) = (title.to_owned(), fingerprint.to_owned(), Some("yaml".to_owned()));
        Demand { title, fingerprint, shape: shape(slices), manifest, obstacle: String::new() }
    }

    fn ranked(pools: Vec<Pool>, entries: Vec<Entry>, jobs: &[Demand]) -> Vec<String> {
        let line = |gap: Gap| format!("{} {:?} {} {:?}", gap.chips_at_risk, gap.kind, gap.subject, gap.test);
        rank(&survey(pools, entries), jobs, Duration::from_hours(24)).into_iter().map(line).collect()
    }

    #[test]
    fn the_chips_of_all_the_jobs_that_rely_on_a_preflight_decide_its_rank() {
        let entries = vec![
            entry("fresh", vec![pass(1, "v1")]),
            entry("stale", vec![pass(30, "v1")]),
            entry("unused", vec![pass(30, "v1")]),
            entry("broken", vec![fail(1, "v1"), pass(2, "v1")]),
            Entry { unverified: true, ..entry("imported", vec![Run { imported: true, ..pass(1, "v1") }]) },
            Entry { shape: Some(Shape { topology: "8x8".into(), ..shape(1) }), ..entry("homeless", Vec::new()) },
        ];
        let jobs = [
            job("huge", "fresh", 100),
            job("a", "stale", 3),
            job("b", "stale", 3),
            job("new", "new", 4),
            job("odd", "", 2),
            Demand { obstacle: "It crashed".into(), ..job("bad", "bad", 3) },
        ];
        assert_eq!(
            ranked(vec![pool("p", "v1")], entries, &jobs),
            [
                r#"96 Stale stale Some(Stored("stale"))"#,
                r#"64 NoPreflight new Some(Derive("yaml"))"#,
                "48 Failing bad None",
                "32 Underivable odd None",
                "16 Failing broken None",
                r#"16 Unverified imported Some(Stored("imported"))"#,
                r#"16 Stale unused Some(Stored("unused"))"#,
            ]
        );
    }

    #[test]
    fn hardware_on_which_nothing_has_passed_puts_all_its_pools_at_risk() {
        let big = Pool { topology: "8x8".into(), hosts: 16, ..pool("big", "v1") };
        assert_eq!(
            ranked(
                vec![pool("a", "v1"), pool("b", "v2"), pool("c", "v2"), big],
                vec![entry("x", vec![pass(1, "v1")])],
                &[]
            ),
            [
                "64 UntestedPool big None",
                r#"32 UntestedPool b, c Some(Stored("x"))"#,
                r#"16 NewNodeVersion x Some(Stored("x"))"#,
            ]
        );
    }
}
