//! Builds the observations of a run, step by step.

use preflight_core::{
    expectation::{self, Duty, Expectation, Role, StepProof},
    shape::Platform,
    verdict::Verdict,
};
use preflight_judge::{
    Decision, Observations, Rules, Scanner, judge,
    log::{Log, Reach},
    observations::{Container, Exit, Limits, Millis, Pod, Remark},
};
use serde_json::{Value, json};

pub const STEP: &str = "completed step: 0, seconds: 0.5, TFLOP/s/device: 101.2, loss: 9.871";
pub const SECOND: Millis = 1000;

/// A gang of 4-chip hosts named `pod-0` and so on, on `node-0` and so on.
#[derive(Debug, Clone)]
pub struct Run {
    pub expected: Expectation,
    pub seen: Observations,
}

impl Run {
    /// Submitted, with no pod yet.
    pub fn submitted(platform: Platform, hosts: u32) -> Self {
        let containers = vec![expectation::Container { name: "main".into(), duty: Duty::Train { processes: 1 } }];
        let pattern = r"completed step: (?<step>\d+), seconds: (?<seconds>[^,\s]+),.*\bloss: (?<loss>[^,\s]+)".into();
        let expected = Expectation {
            platform,
            device_kinds: vec!["chip".into()],
            processes: hosts,
            local_devices: 4,
            global_devices: 4 * hosts,
            roles: vec![Role { name: "gang".into(), pods: hosts, chips: 4, starts_late: false, containers }],
            step: Some(StepProof { pattern, every_host: true, steps: 1 }),
            removals: Vec::new(),
            not_covered: vec!["real data".into()],
        };
        let limits = Limits { queue: 3600 * SECOND, start: 900 * SECOND, run: 1800 * SECOND, no_node: 45 * SECOND };
        Self {
            expected,
            seen: Observations { nonce: "n0nce".into(), salt: 7, limits, one_pool: true, ..Observations::default() },
        }
    }

    /// With every pod made, and none bound.
    pub fn pending(platform: Platform, hosts: u32) -> Self {
        let mut run = Self::submitted(platform, hosts);
        let unschedulable = Some("0/9 nodes are available".to_owned());
        let pod = Pod { role: "gang".into(), unschedulable, ..Pod::default() };
        run.seen.pods = (0..hosts).map(|host| (format!("pod-{host}"), pod.clone())).collect();
        run
    }

    /// With every pod running.
    pub fn running(platform: Platform, hosts: u32) -> Self {
        let mut run = Self::pending(platform, hosts);
        for host in 0..hosts {
            run.bind(host);
            run.container(host).started_at = Some(0);
        }
        run
    }

    pub fn bind(&mut self, host: u32) {
        let bound_at = Some(self.seen.now);
        let pod = self.pod(host);
        (pod.node, pod.pool, pod.bound_at, pod.unschedulable) = (format!("node-{host}"), "pool".into(), bound_at, None);
    }

    pub fn pod(&mut self, host: u32) -> &mut Pod {
        self.seen.pods.get_mut(&format!("pod-{host}")).unwrap()
    }

    pub fn container(&mut self, host: u32) -> &mut Container {
        self.pod(host).containers.entry("main".into()).or_default()
    }

    pub fn remark(&self, reason: &str, message: &str) -> Remark {
        Remark { reason: reason.into(), message: message.into(), at: self.seen.now }
    }

    pub fn evidence(&self, host: u32) -> Value {
        let n = self.expected.global_devices;
        json!({
            "v": 1, "nonce": self.seen.nonce, "ok": true, "engaged": true, "stage": "done",
            "platform": self.expected.platform, "device_kind": ["chip"], "local_devices": 4, "global_devices": n,
            "process_index": host, "process_count": self.expected.processes, "sum": [n * (n + 1) / 2 + n * self.seen.salt],
        })
    }

    /// What a good host logs.
    pub fn proof(&self, host: u32) -> String {
        format!("{STEP}\nPREFLIGHT_EVIDENCE {}\n", self.evidence(host))
    }

    pub fn scanner(&self) -> Scanner {
        Scanner::new(Rules::new(&self.expected, &self.seen.nonce).unwrap())
    }

    pub fn scan(&self, text: &str, reach: Reach) -> Log {
        let mut scanner = self.scanner();
        scanner.feed(text.as_bytes(), self.seen.now);
        scanner.close(reach);
        scanner.log().clone()
    }

    /// The host logs this, and runs on.
    pub fn log(&mut self, host: u32, text: &str) -> &mut Self {
        self.container(host).log = self.scan(text, Reach::Partial);
        self
    }

    /// The host logs this, and exits.
    pub fn end(&mut self, host: u32, text: &str, code: i32) -> &mut Self {
        let exit =
            Exit { code, remark: self.remark(if code == 0 { "Completed" } else { "Error" }, ""), finished_at: None };
        self.pod(host).failed = (code != 0).then(|| self.remark("", ""));
        let log = self.scan(text, Reach::Whole);
        let container = self.container(host);
        (container.log, container.exit) = (log, Some(exit));
        self
    }

    /// Every host that is still running ends well.
    pub fn finish(&mut self) -> &mut Self {
        for host in 0..self.expected.processes {
            if self.container(host).exit.is_none() {
                self.end(host, &self.proof(host), 0);
            }
        }
        self
    }

    pub fn wait(&mut self, millis: Millis) -> &mut Self {
        self.seen.now += millis;
        self
    }

    pub fn decided(&self) -> Option<Verdict> {
        match judge(&self.seen, &self.expected) {
            Decision::Done(verdict) => Some(verdict),
            Decision::Wait { .. } => None,
        }
    }

    /// Lets time pass until there is a verdict.
    pub fn verdict(&mut self) -> Verdict {
        let began = self.seen.now;
        loop {
            match self.decided() {
                Some(verdict) => return verdict,
                None => self.wait(if self.seen.now - began < 2 * SECOND { 100 } else { SECOND }),
            };
        }
    }
}
