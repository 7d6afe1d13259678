//! Carries out one container's script.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use super::{Exit, Host, Pod, Query, Script, Surroundings, script::Step, status::now};
use crate::container;

impl Pod {
    /// Returns the container's exit code.
    pub(super) async fn play(&self, spec: &Value, script: Script, host: Host, around: &Surroundings) -> i32 {
        let name = host.container.as_str();
        if script.starts_at_once() && !self.sigterm.is_cancelled() {
            self.start(name);
        }
        let stopped = async {
            self.sigterm.cancelled().await;
            if !self.has_started(name) {
                let message = "The container could not be located when the pod was terminated";
                return Exit::new(137, "ContainerStatusUnknown", message);
            }
            if script.ignores_sigterm {
                self.sigkill.cancelled().await;
            }
            Exit::code(if self.sigkill.is_cancelled() { 137 } else { 143 })
        };
        let steps = async {
            for step in &script.steps {
                if let Some(exit) = self.take(step, spec, &host, around).await {
                    return exit;
                }
            }
            if !self.has_started(name) {
                std::future::pending::<()>().await;
            }
            Exit::code(0)
        };
        let mut exit = tokio::select! {
            biased;
            exit = stopped => exit,
            exit = steps => exit,
        };
        if exit.code != 0 && exit.message.is_empty() && spec["terminationMessagePolicy"] == "FallbackToLogsOnError" {
            let tail = Query { tail_lines: Some(80), limit_bytes: Some(1 << 20), ..Query::default() };
            let tail = self.log(name).read(tail);
            exit.message = tail[tail.ceil_char_boundary(tail.len().saturating_sub(2048))..].to_owned();
        }
        self.log(name).end();
        let code = exit.code;
        self.status.send_modify(|status| status.container(name).exit = Some((exit, now())));
        code
    }

    async fn take(&self, step: &Step, spec: &Value, host: &Host, around: &Surroundings) -> Option<Exit> {
        let (name, log) = (host.container.as_str(), self.log(&host.container));
        match step {
            Step::Wait { reason, message } => {
                self.status.send_modify(|status| status.container(name).waiting = (reason.clone(), message.clone()));
            }
            Step::Start => self.start(name),
            Step::Write(bytes) => log.write(bytes),
            Step::Repeat(text, times) => log.repeat(text.clone(), *times),
            Step::Sleep(duration) => tokio::time::sleep(*duration).await,
            Step::Until(gate) => gate.0.cancelled().await,
            Step::Event { reason, message } => self.event(reason, message).await,
            Step::Condition { kind, reason, message } => {
                let condition = json!({
                    "type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now(),
                });
                // Straight to the API as well, so that it is there before any deletion that follows.
                let patch = json!({"status": {"conditions": [condition]}});
                self.call(Method::PATCH, &format!("{}/status", self.path()), &patch).await;
                self.status.send_modify(|status| status.conditions.push(condition));
            }
            Step::FailPod { reason, message } => self.fail(reason, message, Duration::ZERO),
            Step::DeletePod => self.call(Method::DELETE, &self.path(), &Value::Null).await,
            Step::DropLogStreams => log.drop_streams(),
            Step::LogsAvailable(available) => log.set_available(*available),
            Step::Run(image) => return Some(container::run(self, spec, host, around, image).await),
            Step::Exit(exit) => return Some(exit.clone()),
        }
        None
    }

    fn has_started(&self, name: &str) -> bool {
        self.status.borrow().why_not_started(name).is_none()
    }

    fn start(&self, name: &str) {
        if !self.has_started(name) {
            self.status.send_modify(|status| status.container(name).started = Some(now()));
        }
    }
}
