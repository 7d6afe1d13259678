//! What traces, metrics and logs are told of a derivation.

use preflight_proto::v1::{Blame, Derivation, Level, Outcome, State};
use preflight_rpc::{
    access::Role,
    convert,
    metrics::{Counter, Histogram},
    trace,
};
use tracing::Span;

static ENDED: Counter<3> = Counter::new("derivations", "Derivations that ended", ["outcome", "level", "blame"]);
static REUSED: Counter<0> = Counter::new("derivations_reused", "Passes that took no run of their own", []);
static SECONDS: Histogram<1> = Histogram::new("derivation_seconds", "Time from a request to its verdict", ["level"]);

/// Begins at zero the series that alerts watch, whose first increase would otherwise go unseen.
pub(crate) fn declare() {
    REUSED.add([], 0.0);
    for level in [Level::Static, Level::Admitted, Level::Hardware].map(level) {
        for (outcome, blame) in [("pass", "none"), ("error", "none"), ("fail", "cluster"), ("inconclusive", "cluster")]
        {
            ENDED.add([outcome, level, blame], 0.0);
        }
    }
}

/// One holder's work on a derivation, in the trace of the call that began it, whichever generator had that.
pub(crate) fn span(derivation: &Derivation) -> Span {
    let span = tracing::info_span!(parent: None, "derivation", preflight.derivation.id = derivation.id);
    trace::adopt(&span, Role::Generator, &derivation.traceparent);
    span
}

/// Counts a derivation that this generator has ended, and describes it on the current span.
pub(crate) fn ended(derivation: &Derivation) {
    let Some(verdict) = &derivation.verdict else { return };
    let labels @ [outcome, decided_at, blame] = [outcome(derivation), level(verdict.level()), blame(verdict.blame())];
    ENDED.inc(labels);
    REUSED.add([], u8::from(derivation.reused).into());
    let [began, ended] = [derivation.create_time, derivation.end_time].map(|it| it.and_then(convert::from_timestamp));
    if let Some(Ok(time)) = began.zip(ended).map(|(began, ended)| ended.duration_since(began).try_into()) {
        SECONDS.observe([level(derivation.level())], time);
    }
    trace::describe(&[
        ("preflight.derivation.id", &derivation.id),
        ("preflight.source", &derivation.source),
        ("preflight.outcome", outcome),
        ("preflight.level", decided_at),
        ("preflight.blame", blame),
        ("preflight.finding", verdict.findings.first().map_or("", |finding| &finding.code)),
        ("preflight.reused", if derivation.reused { "true" } else { "false" }),
    ]);
}

/// The same, with a line in the log. An answer that took no work gets none, as there may be thousands a second.
pub(crate) fn ended_after_work(derivation: &Derivation) {
    ended(derivation);
    let (id, source) = (&derivation.id, &derivation.source);
    tracing::info!(derivation = id, source, outcome = outcome(derivation), "derivation ended");
}

/// An inconclusive verdict is told apart by its cause, since only some call for an operator.
fn outcome(derivation: &Derivation) -> &'static str {
    let verdict = derivation.verdict.as_ref();
    let first = verdict.and_then(|verdict| verdict.findings.first()).map(|finding| finding.code.as_str());
    match (derivation.state(), verdict.map(|verdict| verdict.outcome())) {
        (State::Cancelled, _) => "cancelled",
        _ if matches!(first, Some("NO_FRESH_PASS" | "INPUT_REFUSED")) => "not_run",
        (State::Failed, _) => "error",
        (_, Some(Outcome::Pass)) => "pass",
        (_, Some(Outcome::Fail)) => "fail",
        _ => "inconclusive",
    }
}

fn level(level: Level) -> &'static str {
    match level {
        Level::Static => "static",
        Level::Admitted => "admitted",
        Level::Hardware | Level::Unspecified => "hardware",
    }
}

fn blame(blame: Blame) -> &'static str {
    match blame {
        Blame::Unspecified => "none",
        Blame::Workload => "workload",
        Blame::Cluster => "cluster",
        Blame::Capacity => "capacity",
        Blame::Derivation => "derivation",
    }
}
