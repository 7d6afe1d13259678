//! Progress, verdicts and library records, as the contracts hold them.

use std::collections::BTreeSet;

use preflight_core::{
    Verified,
    expectation::Expectation,
    verdict::{Outcome, Verdict},
};
use preflight_judge::{
    Host, HostState, Observations, Phase, Timeline, chip_seconds, hosts, observations::Millis, step_seconds,
};
use preflight_proto::v1;
use preflight_rpc::convert;

pub(crate) fn phase(phase: Phase) -> v1::Phase {
    match phase {
        Phase::Queued => v1::Phase::Queued,
        Phase::Starting => v1::Phase::Starting,
        Phase::Running => v1::Phase::Running,
    }
}

fn state(state: HostState) -> v1::HostState {
    match state {
        HostState::Pending => v1::HostState::Pending,
        HostState::Starting => v1::HostState::Starting,
        HostState::Running => v1::HostState::Running,
        HostState::Succeeded => v1::HostState::Succeeded,
        HostState::Failed => v1::HostState::Failed,
        HostState::Stopped => v1::HostState::Stopped,
    }
}

pub(crate) fn progress(phase: v1::Phase, detail: String, seen: &Observations, expected: &Expectation) -> v1::Progress {
    let gang = expected.hosts();
    let known = hosts(seen, expected).into_iter().filter(|host| host.chips > 0).map(|host| state(host.state));
    let hosts = known.chain(std::iter::repeat(v1::HostState::Pending)).take(gang as usize).map(i32::from).collect();
    let timeline = (seen.queued_at > 0).then(|| timeline(seen, expected));
    v1::Progress { phase: phase.into(), detail, hosts, chip_seconds: chip_seconds(seen, expected), timeline }
}

fn time(at: Millis) -> pbjson_types::Timestamp {
    convert::timestamp(jiff::Timestamp::from_millisecond(at.cast_signed()).unwrap_or_default())
}

fn timeline(seen: &Observations, expected: &Expectation) -> v1::Timeline {
    let Timeline { queued_at, bound_at, started_at } = preflight_judge::timeline(seen, expected);
    let [queue_time, start_time, run_time] = [Some(queued_at), bound_at, started_at].map(|at| at.map(time));
    v1::Timeline { queue_time, start_time, run_time, decide_time: None }
}

/// A hardware verdict, with what each pod of its run came to.
pub fn verdict_with_hosts(verdict: &Verdict, seen: &Observations, expected: &Expectation) -> v1::Verdict {
    let culprit = verdict.findings.first().filter(|_| matches!(verdict.outcome, Outcome::Fail(_)));
    let host = |host: Host| {
        let state = match host.state {
            _ if culprit.is_some_and(|finding| finding.pod == host.pod) && !host.node.is_empty() => {
                v1::HostState::Failed
            }
            // A server's part is done once the trainers' is.
            HostState::Running if verdict.outcome == Outcome::Pass => v1::HostState::Succeeded,
            HostState::Starting | HostState::Running => v1::HostState::Stopped,
            other => state(other),
        };
        v1::Host {
            pod: host.pod,
            node: host.node,
            state: state.into(),
            exit_code: host.exit_code,
            devices: convert::count(host.devices),
            step_seconds: host.step_seconds,
            bind_time: host.bound_at.map(time),
            start_time: host.started_at.map(time),
            end_time: host.ended_at.map(time),
        }
    };
    v1::Verdict {
        hosts: hosts(seen, expected).into_iter().map(host).collect(),
        timeline: Some(v1::Timeline { decide_time: Some(time(seen.now)), ..timeline(seen, expected) }),
        ..convert::verdict(verdict)
    }
}

/// What the library keeps of a run, less its names.
pub(crate) fn run(verdict: &v1::Verdict, seen: &Observations, expected: &Expectation) -> v1::Run {
    let on_chips = seen.pods.values().filter(|pod| expected.has_chips(&pod.role));
    let versions: BTreeSet<_> = on_chips.map(|pod| pod.node_version.clone()).filter(|it| !it.is_empty()).collect();
    let logs = seen.pods.values().flat_map(|pod| pod.containers.values()).map(|container| &container.log);
    v1::Run {
        verdict: Some(verdict.clone()),
        node_versions: versions.into_iter().collect(),
        evidence: logs.flat_map(|log| &log.evidence).map(|line| line.text.clone()).collect(),
        step_seconds: step_seconds(seen, expected),
        end_time: Some(convert::now()),
        ..v1::Run::default()
    }
}

/// What the library keeps of the candidate that ran.
pub(crate) fn entry(verified: &Verified, source: &str, steps: u32) -> v1::Entry {
    v1::Entry {
        preflight: Some(convert::preflight(&verified.preflight)),
        shape: Some(convert::shape(&verified.shape)),
        source: source.to_owned(),
        source_manifest: verified.masked_source(),
        features: verified.preflight.features.clone(),
        images: verified.preflight.images.clone(),
        steps: convert::count(steps),
        recipe: verified.recipe.clone().unwrap_or_default(),
        ..v1::Entry::default()
    }
}
