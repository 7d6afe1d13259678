//! Plays a report of a failure, or of harmless noise, as a run.

use preflight_core::{
    expectation::Removal,
    shape::Platform,
    verdict::{Level, Outcome, Verdict},
};
use preflight_judge::{judge_refusal, observations::Supply};
use serde::Deserialize;

use crate::run::Run;

#[derive(Debug, Deserialize)]
pub struct Case {
    pub id: String,
    /// `pod log`, `pod status`, `event`, `job condition` or `admission error`.
    #[serde(rename = "where", default)]
    pub place: String,
    #[serde(default)]
    pub accelerator: String,
    pub sample: String,
    pub exit_code: Option<i32>,
    /// `pass`, `fail` or `inconclusive`.
    pub verdict: String,
    #[serde(default)]
    pub blame: String,
}

/// A verdict's outcome and blame, in a case's words.
pub fn words(verdict: &Verdict) -> (&'static str, String) {
    let (outcome, blame) = match verdict.outcome {
        Outcome::Pass => ("pass", None),
        Outcome::Fail(blame) => ("fail", Some(blame)),
        Outcome::Inconclusive(blame) => ("inconclusive", blame),
    };
    (outcome, blame.map_or("none".to_owned(), |blame| format!("{blame:?}").to_lowercase()))
}

impl Case {
    pub fn platform(&self) -> Platform {
        if self.accelerator == "gpu" { Platform::Gpu } else { Platform::Tpu }
    }

    fn field(&self, name: &str) -> &str {
        self.sample.lines().find_map(|line| line.trim().strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
    }

    /// The verdict on a run of two hosts, cut down from four slices, whose first host shows the sample.
    pub fn play(&self) -> Verdict {
        let mut run = Run::running(self.platform(), 2);
        run.expected.removals = vec![Removal::Slices(4)];
        match (self.place.as_str(), self.exit_code) {
            ("admission error", _) => {
                let status = if self.sample.contains("denied") { 403 } else { 500 };
                return judge_refusal(status, &self.sample, &run.expected).verdict(Level::Admitted, &self.sample);
            }
            ("event" | "job condition", _) => return self.play_events(),
            ("pod status", code) => {
                let remark = run.remark(self.field("reason"), self.field("message"));
                match code {
                    Some(code) => _ = run.end(0, "", code),
                    None => run.pod(0).containers.clear(),
                }
                match run.container(0).exit.as_mut().filter(|_| self.sample.starts_with("terminated")) {
                    Some(exit) => exit.remark = remark,
                    None => run.pod(0).failed = Some(remark),
                }
            }
            _ if self.verdict == "pass" => _ = run.end(0, &format!("{}\n{}", self.sample, run.proof(0)), 0).finish(),
            (_, Some(code)) => _ = run.end(0, &self.sample, code),
            (_, None) => _ = run.log(0, &self.sample),
        }
        run.verdict()
    }

    /// Events come as `kubectl describe` shows them, or as a bare message.
    fn play_events(&self) -> Verdict {
        let mut run = Run::pending(self.platform(), 2);
        run.seen.supply.insert("gang".into(), Supply::default());
        let events: Vec<_> = match self.place.as_str() {
            "event" => self.sample.lines().map(|line| line.splitn(4, "  ").collect()).collect(),
            _ => vec![vec!["", self.field("reason"), "kueue", self.field("message")]],
        };
        for event in events {
            let (reason, from, message) = match event[..] {
                [_, reason, from, message] => (reason, from, message),
                _ => ("FailedScaleUp", "cluster-autoscaler", event[0]),
            };
            let of_pod = from == "kubelet" || from.contains("scheduler") || from.contains("autoscaler");
            if from == "kubelet" {
                (0..2).for_each(|host| run.bind(host));
            } else if !of_pod {
                run.seen.pods.clear();
            }
            run.seen.notice(if of_pod { "pod-0" } else { "job" }, reason, message);
        }
        if self.verdict == "pass" && run.wait(60_000).decided().is_none() {
            run.seen.pods = Run::running(self.platform(), 2).finish().seen.pods.clone();
        }
        run.verdict()
    }
}
