//! One kubelet for every node: it watches bound pods, runs them, and reports their status.

mod logs;

use std::{
    collections::HashMap,
    net::TcpListener,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use http::Method;
use kube::{
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Host, PodRecord,
    cluster::api::Api,
    container::Networks,
    pod::{Chooser, Pod, Site, Status},
    process::RUNTIME,
    text,
};

pub(crate) struct Kubelet {
    pub port: u16,
    state: Arc<State>,
    _running: DropGuard,
}

struct State {
    api: Api,
    stopped: CancellationToken,
    networks: Arc<Networks>,
    choosers: Mutex<HashMap<String, Chooser>>,
    /// By UID, each with its place in the order of arrival.
    pods: Mutex<HashMap<String, (usize, Arc<Pod>)>>,
}

impl Kubelet {
    pub fn start(api: Api, tls: Arc<rustls::ServerConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let stopped = CancellationToken::new();
        let state = Arc::new(State {
            api,
            stopped: stopped.clone(),
            networks: Arc::default(),
            choosers: Mutex::default(),
            pods: Mutex::default(),
        });
        state.spawn(logs::serve(listener, tls, state.clone()));
        state.spawn(state.clone().watch());
        Self { port, state, _running: stopped.drop_guard() }
    }

    pub fn script(&self, namespace: &str, chooser: Chooser) {
        self.state.choosers.lock().unwrap().insert(namespace.to_owned(), chooser);
    }

    pub fn records(&self, namespace: &str) -> Vec<PodRecord> {
        self.state.pods_in(namespace).iter().map(PodRecord::of).collect()
    }

    /// Kills a namespace's pods, once its test has ended.
    pub fn forget(&self, namespace: &str) {
        self.state.choosers.lock().unwrap().remove(namespace);
        self.state.pods_in(namespace).iter().for_each(|pod| pod.stop(Duration::ZERO));
    }
}

impl State {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        RUNTIME.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    fn pods_in(&self, namespace: &str) -> Vec<Arc<Pod>> {
        let pods = self.pods.lock().unwrap();
        let mut pods: Vec<_> = pods.values().filter(|(_, pod)| pod.namespace() == namespace).collect();
        pods.sort_by_key(|(arrival, _)| arrival);
        pods.into_iter().map(|(_, pod)| pod.clone()).collect()
    }

    async fn watch(self: Arc<Self>) {
        let resource = ApiResource::erase::<k8s_openapi::api::core::v1::Pod>(&());
        let pods = kube::Api::<DynamicObject>::all_with(self.api.0.clone(), &resource);
        let mut events = watcher::watcher(pods, watcher::Config::default().fields("spec.nodeName!=")).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Apply(pod) | Event::InitApply(pod)) => self.sync(json!(pod)),
                Ok(Event::Delete(pod)) => {
                    if let Some((_, pod)) = self.pods.lock().unwrap().get(&pod.metadata.uid.unwrap_or_default()) {
                        pod.stop(Duration::ZERO);
                    }
                }
                Ok(Event::Init | Event::InitDone) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(200)).await,
            }
        }
    }

    fn sync(&self, object: Value) {
        let deleting = object["metadata"]["deletionGracePeriodSeconds"].as_u64();
        let mut pods = self.pods.lock().unwrap();
        let arrival = pods.len();
        let (_, pod) = pods.entry(text(&object["metadata"]["uid"]).to_owned()).or_insert_with(|| {
            let chooser = self.choosers.lock().unwrap().get(text(&object["metadata"]["namespace"])).cloned();
            let chooser = chooser.unwrap_or_else(|| Arc::new(Host::healthy));
            let pod = Pod::new(object, Site::Cluster(self.api.clone()), self.networks.clone());
            self.spawn(report(self.api.clone(), pod.clone(), pod.status.subscribe()));
            self.spawn(pod.clone().run(chooser));
            (arrival, pod)
        });
        if let Some(grace) = deleting {
            pod.deleted.cancel();
            pod.stop(Duration::from_secs(grace));
        }
    }
}

/// Writes each status until the last. A deleted pod stays in the API until its kubelet confirms that it has stopped.
async fn report(api: Api, pod: Arc<Pod>, mut changes: watch::Receiver<Status>) {
    let (path, uid) = (pod.path(), &pod.object["metadata"]["uid"]);
    while changes.changed().await.is_ok() {
        let (status, ended) = {
            let status = changes.borrow_and_update();
            (status.to_json(), status.ended.is_some())
        };
        let patch = json!({"metadata": {"uid": uid}, "status": status});
        match api.call(Method::PATCH, &format!("{path}/status"), &patch).await {
            // Gone, or replaced by another of the same name.
            Err(kube::Error::Api(refusal)) if refusal.code == 404 || refusal.message.contains("uid") => return,
            Err(error) => panic!("the status of {path} was refused: {error}"),
            Ok(_) if ended => break,
            Ok(_) => {}
        }
    }
    pod.deleted.cancelled().await;
    let _ = api.call(Method::DELETE, &path, &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})).await;
}
