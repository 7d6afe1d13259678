//! What one container does.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::Image;

/// What one container does, step by step.
///
/// The container starts at once, unless the script begins (events and conditions aside) with [`Script::waiting`] or
/// [`Script::fail_pod`]. A running container exits 0 when its script ends; a waiting one waits for ever. When its pod
/// is stopped it exits 143, unless it [ignores SIGTERM](Script::ignore_sigterm).
#[derive(Clone, Default)]
pub struct Script {
    pub(super) steps: Vec<Step>,
    pub(super) ignores_sigterm: bool,
}

#[derive(Clone)]
pub(super) enum Step {
    Wait { reason: String, message: String },
    Start,
    Write(Bytes),
    Repeat(Bytes, u64),
    Sleep(Duration),
    Until(Gate),
    Event { reason: String, message: String },
    Condition { kind: String, reason: String, message: String },
    FailPod { reason: String, message: String },
    DeletePod,
    DropLogStreams,
    LogsAvailable(bool),
    Run(Image),
    Exit(Exit),
}

#[derive(Clone)]
pub(crate) struct Exit {
    pub code: i32,
    pub reason: String,
    pub message: String,
}

impl Exit {
    pub fn new(code: i32, reason: &str, message: &str) -> Self {
        Self { code, reason: reason.to_owned(), message: message.to_owned() }
    }

    pub fn code(code: i32) -> Self {
        Self::new(code, if code == 0 { "Completed" } else { "Error" }, "")
    }
}

/// Holds scripts at a step until the test lets them go on.
#[derive(Debug, Clone, Default)]
pub struct Gate(pub(super) CancellationToken);

impl Gate {
    /// A closed gate.
    pub fn new() -> Self {
        Self::default()
    }

    /// Opens it for good.
    pub fn open(&self) {
        self.0.cancel();
    }
}

impl Script {
    /// A container that exits 0 and says nothing.
    pub fn new() -> Self {
        Self::default()
    }

    fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Goes on with another script's steps, such as `host.healthy()`.
    pub fn then(mut self, next: Script) -> Self {
        self.steps.extend(next.steps);
        self.ignores_sigterm |= next.ignores_sigterm;
        self
    }

    /// Shows a waiting reason, such as `ImagePullBackOff`, until a step logs, runs, exits or [starts](Script::start).
    pub fn waiting(self, reason: &str, message: &str) -> Self {
        self.step(Step::Wait { reason: reason.to_owned(), message: message.to_owned() })
    }

    /// Starts a waiting container.
    pub fn start(self) -> Self {
        self.step(Step::Start)
    }

    /// Logs text, and a newline.
    pub fn log(self, line: impl AsRef<str>) -> Self {
        self.bytes(format!("{}\n", line.as_ref()))
    }

    /// Logs an evidence line, usually an altered [`Host::evidence`](crate::Host::evidence).
    pub fn evidence(self, evidence: &Value) -> Self {
        self.log(format!("PREFLIGHT_EVIDENCE {evidence}"))
    }

    /// Logs exactly these bytes.
    pub fn bytes(self, bytes: impl Into<Vec<u8>>) -> Self {
        self.start().step(Step::Write(bytes.into().into()))
    }

    /// Logs `text` many times while holding it once. With a newline at its end it makes many lines; with none, one
    /// huge line.
    pub fn repeat(self, text: &str, times: u64) -> Self {
        assert!(!text.trim_suffix('\n').contains('\n'), "repeat takes one line");
        self.start().step(Step::Repeat(Bytes::from(text.to_owned()), times))
    }

    /// Pauses.
    pub fn sleep(self, duration: Duration) -> Self {
        self.step(Step::Sleep(duration))
    }

    /// Pauses until the gate opens.
    pub fn until(self, gate: &Gate) -> Self {
        self.step(Step::Until(gate.clone()))
    }

    /// Stays as it is, running or waiting, until the pod is stopped.
    pub fn hang(self) -> Self {
        self.until(&Gate::new())
    }

    /// Records a Warning event about the pod, such as `FailedMount`.
    pub fn event(self, reason: &str, message: &str) -> Self {
        self.step(Step::Event { reason: reason.to_owned(), message: message.to_owned() })
    }

    /// Sets a pod condition, such as `DisruptionTarget`, to true.
    pub fn condition(self, kind: &str, reason: &str, message: &str) -> Self {
        self.step(Step::Condition { kind: kind.to_owned(), reason: reason.to_owned(), message: message.to_owned() })
    }

    /// The kubelet kills the pod and fails it with this `status.reason`, such as `Evicted`. As a first step it is a
    /// rejection, such as `UnexpectedAdmissionError`: no container starts or gets a status.
    pub fn fail_pod(self, reason: &str, message: &str) -> Self {
        self.step(Step::FailPod { reason: reason.to_owned(), message: message.to_owned() }).hang()
    }

    /// Someone deletes the pod, as preemption does after setting `DisruptionTarget`.
    pub fn delete_pod(self) -> Self {
        self.step(Step::DeletePod).hang()
    }

    /// Ends the log streams that are open now, though the container runs on.
    pub fn drop_log_streams(self) -> Self {
        self.step(Step::DropLogStreams)
    }

    /// While false, new requests for the log get status 500.
    pub fn logs_available(self, available: bool) -> Self {
        self.step(Step::LogsAvailable(available))
    }

    /// Really runs the container's command in `image`, as process 1, and exits as it does.
    pub fn run(self, image: &Image) -> Self {
        self.ignore_sigterm().start().step(Step::Run(image.clone()))
    }

    /// Exits.
    pub fn exit(self, code: i32) -> Self {
        self.start().step(Step::Exit(Exit::code(code)))
    }

    /// Is killed for using too much memory.
    pub fn oom_killed(self) -> Self {
        self.start().step(Step::Exit(Exit::new(137, "OOMKilled", "")))
    }

    /// When its pod is stopped, goes on for the whole grace period and then exits 137, as a process 1 with no handler does.
    pub fn ignore_sigterm(self) -> Self {
        Self { ignores_sigterm: true, ..self }
    }

    pub(super) fn starts_at_once(&self) -> bool {
        let first = self.steps.iter().find(|step| !matches!(step, Step::Event { .. } | Step::Condition { .. }));
        !matches!(first, Some(Step::Wait { .. } | Step::FailPod { .. }))
    }

    pub(super) fn rejects_pod(&self) -> bool {
        matches!(self.steps.first(), Some(Step::FailPod { .. }))
    }
}
