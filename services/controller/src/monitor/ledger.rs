//! What the monitor has tried, kept so that neither it nor the next leader tries the same again too soon.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use preflight_proto::v1::{Blame, Derivation, DeriveRequest, Pool, State};
use preflight_rpc::ending;
use serde::{Deserialize, Serialize};

use super::{
    history, idle,
    schedule::{Due, Tested},
    survey::name,
};
use crate::derivations::slice_chips;

/// A preflight is tried on one pool at most this many times in an interval.
const TRIES_IN_AN_INTERVAL: u32 = 24;
/// It keeps the ledger within what the library stores under one key. Those that end soonest go first.
const MOST_RESTS: usize = 1_000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    pub tested: Tested,
    /// Until when a preflight is left alone: everywhere, by its name, or on one pool as it now is.
    pub rests: BTreeMap<String, Timestamp>,
    pub running: Option<Attempt>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Attempt {
    pub request: DeriveRequest,
    pub pool: String,
    node_version: String,
    /// The key of its rest on that pool.
    place: String,
    pub chips: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// It ran on the pool, and the run is in its history.
    Tested,
    /// It found no idle slice, gave way, or met a fault of ours.
    NoChips,
    OverBudget,
    /// It would end the same way again: it was refused, cancelled, or stopped before it reached a node.
    Untestable,
}

impl Ending {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Tested => "tested",
            Self::NoChips => "no_chips",
            Self::OverBudget => "over_budget",
            Self::Untestable => "untestable",
        }
    }

    pub(super) fn of(derivation: &Derivation, preflight: &str) -> Self {
        let verdict = derivation.verdict.clone().unwrap_or_default();
        let reached_nodes = verdict.hosts.iter().any(|host| !host.node.is_empty());
        match derivation.state() {
            State::Failed if ending::refusal(derivation).is_none() => Self::NoChips,
            _ if verdict.blame() == Blame::Capacity => Self::NoChips,
            State::Succeeded if reached_nodes && derivation.stored_name == preflight => Self::Tested,
            _ => Self::Untestable,
        }
    }
}

impl Ledger {
    /// The run to make for what is due, if one of its pools has a slice idle.
    pub(super) fn plan(&self, due: &Due<'_>, pools: &[Pool]) -> Option<Attempt> {
        let (preflight, shape) = (name(due.entry), due.entry.shape.as_ref()?);
        let place = |pool: &Pool| format!("{preflight} {} {}", pool.name, pool.node_versions.join(","));
        let is_open = |pool: &Pool| history::has_idle_slice(pool, shape) && !self.rests.contains_key(&place(pool));
        let pool = due.pools.iter().find_map(|name| pools.iter().find(|pool| pool.name == *name && is_open(pool)))?;
        let request = idle::request(&pool.name, due.node_version);
        (!self.rests.contains_key(preflight)).then(|| Attempt {
            request: DeriveRequest { preflight_name: preflight.to_owned(), ..request },
            pool: pool.name.clone(),
            place: place(pool),
            node_version: due.node_version.to_owned(),
            chips: slice_chips(Some(shape)),
        })
    }

    pub(super) fn note(&mut self, attempt: &Attempt, ending: Ending, now: Timestamp, interval: Duration) {
        self.running = None;
        let (key, rest) = match ending {
            Ending::OverBudget => return,
            Ending::Untestable => (attempt.request.preflight_name.clone(), interval),
            Ending::Tested | Ending::NoChips => (attempt.place.clone(), interval / TRIES_IN_AN_INTERVAL),
        };
        if ending == Ending::Tested && !attempt.node_version.is_empty() {
            self.tested.entry(attempt.pool.clone()).or_default().insert(attempt.node_version.clone());
        }
        if self.rests.len() >= MOST_RESTS
            && let Some((soonest, _)) = self.rests.iter().min_by_key(|(_, until)| **until)
        {
            self.rests.remove(&soonest.clone());
        }
        self.rests.insert(key, now.checked_add(rest).unwrap_or(Timestamp::MAX));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::monitor::{fixtures::*, schedule::Reason};

    /// The pool of the next attempt, when the first has ended so.
    fn next(idle_hosts: [i32; 2], ending: Option<Ending>) -> (Option<String>, Ledger) {
        let pools: Vec<_> = ["a", "b"]
            .iter()
            .zip(idle_hosts)
            .map(|(name, idle_hosts)| Pool { idle_hosts, ..pool(name, "v2") })
            .collect();
        let entry = entry("x", Vec::new());
        let due = Due { reason: Reason::PoolUpgraded, entry: &entry, pools: vec!["a", "b"], node_version: "v2" };
        let mut ledger = Ledger::default();
        if let Some(ending) = ending {
            ledger.note(&ledger.plan(&due, &pools).unwrap(), ending, NOW, Duration::from_hours(24));
        }
        (ledger.plan(&due, &pools).map(|attempt| attempt.pool), ledger)
    }

    #[test]
    fn only_a_pool_with_a_whole_slice_idle_is_tried() {
        assert_eq!(next([4, 4], None).0.unwrap(), "a");
        assert_eq!(next([3, 4], None).0.unwrap(), "b");
        assert_eq!(next([3, 0], None).0, None);
    }

    #[test]
    fn a_pool_that_gave_no_chips_rests_an_hour_and_a_preflight_that_cannot_run_a_day() {
        let (pool, ledger) = next([4, 4], Some(Ending::NoChips));
        assert_eq!((pool.unwrap(), ledger.rests["x a v2"]), ("b".to_owned(), NOW + Duration::from_hours(1)));
        assert!(ledger.tested.is_empty());

        let (pool, ledger) = next([4, 4], Some(Ending::Untestable));
        assert_eq!((pool, ledger.rests["x"]), (None, NOW + Duration::from_hours(24)));
        assert!(next([4, 4], Some(Ending::Tested)).1.tested["a"].contains("v2"));
        assert_eq!(next([4, 4], Some(Ending::OverBudget)).0.unwrap(), "a");
    }
}
