//! What traces and metrics are told of a run.

use std::time::{Duration, UNIX_EPOCH};

use preflight_core::expectation::Expectation;
use preflight_judge::{Observations, Timeline, chip_seconds, observations::Millis, timeline};
use preflight_rpc::{
    metrics::{Counter, Gauge, Held, Histogram},
    trace,
};

use crate::watch::now;

static CHIPS: Gauge<1> = Gauge::new("chips", "Chips that runs wait for, or hold", ["state"]);
static CHIP_SECONDS: Counter<0> = Counter::new("chip_seconds", "Chips held by runs that ended, times seconds", []);
static RUNS: Counter<1> = Counter::new("slice_runs", "Runs that ended, by what became of their chips", ["chips"]);
static PHASES: Histogram<1> = Histogram::new("phase_seconds", "Time that a run spent in a phase", ["phase"]);

/// Begins at zero the series that alerts watch, whose first increase would otherwise go unseen.
pub(crate) fn declare() {
    CHIP_SECONDS.add([], 0.0);
    RUNS.add(["released"], 0.0);
    RUNS.add(["stranded"], 0.0);
    Chips::none();
}

/// One run's chips, which count until this is dropped.
pub(crate) struct Chips {
    queued: Held,
    held: Held,
}

impl Chips {
    fn none() -> Self {
        Self { queued: CHIPS.hold(["queued"], 0), held: CHIPS.hold(["held"], 0) }
    }

    pub(crate) fn queued(expected: &Expectation) -> Self {
        let mut chips = Self::none();
        chips.recount(&Observations::default(), expected);
        chips
    }

    pub(crate) fn recount(&mut self, seen: &Observations, expected: &Expectation) {
        let (mut queued, mut held) = (0, 0);
        for role in &expected.roles {
            let bound = seen.pods.values().filter(|pod| pod.role == role.name && pod.bound_at.is_some());
            let chips = |pods: usize| pods as i64 * i64::from(role.chips);
            queued += chips((role.pods as usize).saturating_sub(bound.clone().count()));
            held += chips(bound.filter(|pod| pod.released_at.is_none()).count());
        }
        self.queued.resize(queued);
        self.held.resize(held);
    }

    /// Records a run that was decided at `decided_at`, and whose pods have just gone, or been given up on.
    pub(crate) fn settle(&mut self, seen: &Observations, expected: &Expectation, decided_at: Millis, released: bool) {
        *self = Self::none();
        RUNS.inc([if released { "released" } else { "stranded" }]);
        CHIP_SECONDS.add([], chip_seconds(seen, expected));

        let Timeline { queued_at, bound_at, started_at } = timeline(seen, expected);
        let [bound_at, started_at] = [bound_at, started_at].map(|at| at.filter(|at| *at <= decided_at));
        let mut end = now();
        for (phase, start) in
            [("release", Some(decided_at)), ("run", started_at), ("start", bound_at), ("queue", Some(queued_at))]
        {
            let Some(start) = start.map(|start| start.min(end)) else { continue };
            PHASES.observe([phase], Duration::from_millis(end - start));
            let [from, to] = [start, end].map(|at| UNIX_EPOCH + Duration::from_millis(at));
            trace::past_span(phase, from, to);
            end = start;
        }
    }
}
