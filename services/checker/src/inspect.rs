//! Runs a short command in a workload's image, in a pod with no chips.

use std::time::Duration;

use futures::{AsyncReadExt, TryFutureExt};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams, LogParams},
};
use preflight_core::{Source, authored, json::Json, mask::mask};
use preflight_live::explain;
use preflight_proto::v1::{InspectImageRequest, InspectImageResponse};
use preflight_rpc::{
    convert::{self, RunOptions},
    status,
};
use tokio::time::Instant;
use tonic::Status;

use crate::{
    Checker,
    api::{self, Namespace},
    objects,
    service::refused,
    submit,
};

const COMMAND_LIMIT: Duration = Duration::from_mins(2);
const MAX_COMMAND_BYTES: usize = 16 << 10;
const MAX_OUTPUT_BYTES: i64 = 1 << 20;
/// Reasons for waiting that more waiting will not end.
const HOPELESS: [&str; 5] =
    ["ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError", "CreateContainerError"];

fn unable(error: kube::Error) -> Status {
    Status::failed_precondition(mask(&explain(&error)))
}

impl Checker {
    pub(crate) async fn inspect(&self, request: InspectImageRequest) -> Result<InspectImageResponse, Status> {
        let cluster = self.0.cluster.clone().ok_or_else(|| Status::failed_precondition("no cluster is named"))?;
        if request.command.trim().is_empty() || request.command.len() > MAX_COMMAND_BYTES {
            return Err(status::invalid(format!("a command has from 1 to {MAX_COMMAND_BYTES} bytes")));
        }
        let mut options = convert::options(request.options.as_ref())?;
        options.choices.pools = self.pools().await.unwrap_or_default();
        let name = format!("preflight-look-{}", objects::digest(&uuid::Uuid::new_v4().to_string()));
        let lifetime = (options.choices.timeouts.start + COMMAND_LIMIT).as_secs();
        let planned = Source::read(&request.source_manifest, options.workload.as_deref()).and_then(|source| {
            authored::inspection(&source, &self.0.operator, &options.choices, &name, &request.command, lifetime)
        });
        let job = objects::marked(planned.map_err(refused)?.workload, &request.derivation_id, lifetime)
            .map_err(|error| Status::internal(error.to_string()))?;

        // A task of its own, so that a caller who leaves still has the Job removed.
        let (mut answer, answered) = tokio::sync::oneshot::channel();
        tokio::spawn(async move {
            let namespace = &cluster.namespace;
            let looked = async {
                let made = submit::create(namespace, &job).await.map_err(unable)?;
                let looked = tokio::select! {
                    () = answer.closed() => Err(Status::cancelled("the caller left")),
                    looked = look(namespace, &name, &options) => looked,
                };
                submit::remove(namespace, &[made]).await;
                looked
            };
            let looked = looked.await;
            answer.send(looked).ok();
        });
        answered.await.map_err(|_| Status::internal("the inspection broke down"))?
    }
}

async fn look(namespace: &Namespace, job: &str, options: &RunOptions) -> Result<InspectImageResponse, Status> {
    let (pods, params) = (namespace.pods(), ListParams::default().labels(&objects::selector(job)));
    let (began, mut running_since) = (Instant::now(), None);
    loop {
        let pod = api::call(api::BRIEFLY, || pods.list(&params)).await.map_err(unable)?.items.pop();
        let state = pod.as_ref().map_or(State::Unplaced("no pod was made for it".to_owned()), state);
        let exit_code = match state {
            State::Ended(code) => Some(Some(code)),
            State::Running => {
                (running_since.get_or_insert_with(Instant::now).elapsed() > COMMAND_LIMIT).then_some(None)
            }
            State::Stuck(why) => return Err(Status::failed_precondition(mask(&why))),
            State::Unplaced(why) if began.elapsed() > options.no_node_timeout => {
                return Err(Status::failed_precondition(why));
            }
            _ if began.elapsed() > options.choices.timeouts.start => {
                return Err(Status::failed_precondition("its pod did not start in time"));
            }
            State::Unplaced(_) | State::Starting => None,
        };
        if let Some((exit_code, pod)) = exit_code.zip(pod) {
            return Ok(InspectImageResponse { exit_code, output: output(namespace, &pod.name_any()).await? });
        }
        tokio::time::sleep((began.elapsed() / 5).clamp(Duration::from_millis(100), Duration::from_secs(2))).await;
    }
}

enum State {
    Unplaced(String),
    Starting,
    Stuck(String),
    Running,
    Ended(i32),
}

fn state(pod: &DynamicObject) -> State {
    let status = &pod.data["status"];
    let container = &status["containerStatuses"][0]["state"];
    let why = |value: &serde_json::Value| format!("{}: {}", value["reason"].text(), value["message"].text());
    if let Some(code) = container["terminated"]["exitCode"].as_i64() {
        State::Ended(convert::count(code))
    } else if status["phase"] == "Failed" {
        State::Stuck(why(status))
    } else if container["running"].is_object() {
        State::Running
    } else if HOPELESS.contains(&container["waiting"]["reason"].text()) {
        State::Stuck(why(&container["waiting"]))
    } else if pod.data["spec"]["nodeName"].is_string() {
        State::Starting
    } else {
        State::Unplaced(status["conditions"].items().first().map_or("no node took its pod".to_owned(), why))
    }
}

async fn output(namespace: &Namespace, pod: &str) -> Result<String, Status> {
    let pods = namespace.logs();
    let params = LogParams { limit_bytes: Some(MAX_OUTPUT_BYTES), ..LogParams::default() };
    // As bytes, since a command may print anything.
    let read = || {
        pods.log_stream(pod, &params).and_then(async |log| {
            let (mut log, mut bytes) = (Box::pin(log.take(MAX_OUTPUT_BYTES.unsigned_abs())), Vec::new());
            log.read_to_end(&mut bytes).await.map(|_| bytes).map_err(kube::Error::ReadEvents)
        })
    };
    Ok(mask(&String::from_utf8_lossy(&api::call(api::BRIEFLY, read).await.map_err(unable)?)).into_owned())
}
