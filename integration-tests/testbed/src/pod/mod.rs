//! The life of one pod, with a cluster or without. Containers are never restarted.

mod environment;
mod host;
mod log;
mod play;
mod record;
mod script;
mod site;
mod status;

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

pub(crate) use environment::{INDEX, expand};
use futures::future::join_all;
pub use host::Host;
use http::Method;
pub(crate) use log::{Log, Query};
pub use record::{ContainerRecord, PodRecord};
pub(crate) use script::Exit;
pub use script::{Gate, Script};
use serde_json::{Value, json};
pub(crate) use site::{Site, Surroundings};
pub(crate) use status::Status;
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    container::{Folder, Networks},
    hardware::{GPU, TPU},
    items,
    process::RUNTIME,
    text,
};

pub(crate) type Chooser = Arc<dyn Fn(&Host) -> Script + Send + Sync>;

pub(crate) struct Pod {
    pub object: Value,
    pub address: String,
    pub status: watch::Sender<Status>,
    pub networks: Arc<Networks>,
    /// The API has been asked to delete it.
    pub deleted: CancellationToken,
    pub sigterm: CancellationToken,
    sigkill: CancellationToken,
    site: Site,
    logs: HashMap<String, Log>,
    folder: OnceLock<Folder>,
}

impl Pod {
    pub fn new(object: Value, site: Site, networks: Arc<Networks>) -> Arc<Self> {
        static NEXT_ADDRESS: AtomicU32 = AtomicU32::new(0x7f01_0001);
        let address = std::net::Ipv4Addr::from(NEXT_ADDRESS.fetch_add(1, Ordering::Relaxed)).to_string();
        Arc::new(Self {
            status: watch::Sender::new(Status::new(&object, &address)),
            logs: containers(&object).map(|spec| (text(&spec["name"]).to_owned(), Log::default())).collect(),
            object,
            address,
            site,
            networks,
            deleted: CancellationToken::new(),
            sigterm: CancellationToken::new(),
            sigkill: CancellationToken::new(),
            folder: OnceLock::new(),
        })
    }

    pub fn name(&self) -> &str {
        text(&self.object["metadata"]["name"])
    }

    pub fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    pub fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods/{}", self.namespace(), self.name())
    }

    pub fn log(&self, container: &str) -> &Log {
        &self.logs[container]
    }

    pub fn folder(&self) -> &Folder {
        self.folder.get_or_init(Folder::new)
    }

    /// The containers that hold chips, or if none does, all but the init containers.
    pub fn trainers(&self) -> Vec<&str> {
        let specs = items(&self.object["spec"]["containers"]);
        let any = specs.iter().any(|spec| accelerator_chips(spec) > 0);
        specs.iter().filter(|spec| !any || accelerator_chips(spec) > 0).map(|spec| text(&spec["name"])).collect()
    }

    /// SIGTERM now, and SIGKILL after the grace period.
    pub fn stop(&self, grace: Duration) {
        if grace.is_zero() {
            self.sigkill.cancel();
        }
        self.sigterm.cancel();
        let sigkill = self.sigkill.clone();
        RUNTIME.spawn(async move {
            sleep(grace).await;
            sigkill.cancel();
        });
    }

    fn grace(&self) -> Duration {
        Duration::from_secs(self.object["spec"]["terminationGracePeriodSeconds"].as_u64().unwrap_or(30))
    }

    fn fail(&self, reason: &str, message: &str, grace: Duration) {
        self.status.send_modify(|status| {
            status.failure.get_or_insert((reason.to_owned(), message.to_owned()));
        });
        self.stop(grace);
    }

    pub async fn run(self: Arc<Self>, chooser: Chooser) {
        let deadline = async {
            if let Some(seconds) = self.object["spec"]["activeDeadlineSeconds"].as_u64() {
                sleep(Duration::from_secs(seconds)).await;
                let message = "Pod was active on the node longer than the specified deadline";
                self.fail("DeadlineExceeded", message, self.grace());
            }
            std::future::pending().await
        };
        tokio::select! {
            () = self.run_containers(chooser) => {}
            () = deadline => {}
        }
        self.status.send_modify(|status| status.ended = Some(Instant::now()));
    }

    async fn run_containers(self: &Arc<Self>, chooser: Chooser) {
        let Some(around) = self.sigterm.run_until_cancelled(self.wait_for_references()).await else { return };
        let mut plans: Vec<_> = containers(&self.object)
            .map(|spec| {
                let host = self.host(spec, &around);
                (spec, chooser(&host), host)
            })
            .collect();
        if let Some(index) = plans.iter().position(|(_, script, _)| script.rejects_pod()) {
            self.status.send_modify(|status| status.rejected = true);
            let (spec, script, host) = plans.swap_remove(index);
            self.play(spec, script, host, &around).await;
            return;
        }
        let main = plans.split_off(items(&self.object["spec"]["initContainers"]).len());
        let mut sidecars = JoinSet::new();
        let mut initialized = true;
        for (spec, script, host) in plans {
            initialized = if is_sidecar(spec) {
                let (pod, owned_spec, around) = (self.clone(), spec.clone(), around.clone());
                sidecars.spawn(async move { pod.play(&owned_spec, script, host, &around).await });
                let mut status = self.status.subscribe();
                let started = status.wait_for(|status| status.why_not_started(text(&spec["name"])).is_none());
                self.sigterm.run_until_cancelled(started).await.is_some()
            } else {
                self.play(spec, script, host, &around).await == 0
            };
            if !initialized {
                break;
            }
        }
        if initialized {
            join_all(main.into_iter().map(|(spec, script, host)| self.play(spec, script, host, &around))).await;
        }
        self.stop(self.grace());
        sidecars.join_all().await;
    }

    async fn wait_for_references(&self) -> Surroundings {
        let mut first = true;
        loop {
            let missing = match self.site.surroundings(&self.object).await {
                Ok(around) => return around,
                Err(missing) => missing,
            };
            if matches!(self.site, Site::Local(_)) {
                self.logs.values().for_each(|log| log.write(&missing.message.clone().into()));
                self.stop(Duration::ZERO);
            } else if std::mem::take(&mut first) {
                self.status.send_modify(|status| {
                    for container in status.containers.iter_mut().filter(|_| missing.volume.is_none()) {
                        container.waiting = ("CreateContainerConfigError".to_owned(), missing.message.clone());
                    }
                });
                if let Some(volume) = missing.volume {
                    let message = format!("MountVolume.SetUp failed for volume {volume:?} : {}", missing.message);
                    self.event("FailedMount", &message).await;
                }
            }
            sleep(Duration::from_millis(500)).await;
        }
    }

    fn host(&self, spec: &Value, around: &Surroundings) -> Host {
        Host {
            pod: self.object.clone(),
            container: text(&spec["name"]).to_owned(),
            node: text(&self.object["spec"]["nodeName"]).to_owned(),
            node_labels: around.node_labels.clone(),
            index: text(&self.object["metadata"]["annotations"][INDEX]).parse().unwrap_or(0),
            hosts: around.job["parallelism"].as_u64().unwrap_or(1) as u32,
            chips: accelerator_chips(spec),
            env: environment::resolve(&self.object, spec, around, &self.address),
        }
    }

    async fn event(&self, reason: &str, message: &str) {
        let (name, namespace, uid) = (self.name(), self.namespace(), &self.object["metadata"]["uid"]);
        let event = json!({
            "metadata": {"generateName": format!("{name}.")},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", "name": name, "namespace": namespace, "uid": uid},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "kubelet", "host": self.object["spec"]["nodeName"]},
            "count": 1,
            "firstTimestamp": status::now(),
            "lastTimestamp": status::now(),
        });
        self.call(Method::POST, &format!("/api/v1/namespaces/{namespace}/events"), &event).await;
    }

    async fn call(&self, method: Method, path: &str, body: &Value) {
        if let Site::Cluster(api) = &self.site {
            // It is refused only if the pod or its namespace has just gone.
            let _ = api.call(method, path, body).await;
        }
    }
}

/// Init containers, and then the others.
pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["spec"]["initContainers"]).iter().chain(items(&pod["spec"]["containers"]))
}

fn is_sidecar(container: &Value) -> bool {
    container["restartPolicy"] == "Always"
}

fn accelerator_chips(container: &Value) -> u32 {
    let limits = &container["resources"]["limits"];
    let quantity = limits.get(TPU).or(limits.get(GPU));
    quantity.and_then(|quantity| quantity.to_string().trim_matches('"').parse().ok()).unwrap_or(0)
}
