//! The sources that a run is followed from, all feeding one channel.

use std::{pin::pin, sync::LazyLock, time::Duration};

use futures::StreamExt;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
    runtime::watcher::{self, Event},
};
use preflight_judge::observations::Millis;
use preflight_live::{code, explain, json::condition};
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use crate::{
    api::{self, Namespace},
    objects,
    submit::Submitted,
};

const RETRY: Duration = Duration::from_millis(300);
const QUEUE_POLL: Duration = Duration::from_secs(5);

pub(crate) type Change = Box<Event<DynamicObject>>;

/// Something new about a run.
pub(crate) enum Update {
    Pod(Change),
    Event(Change),
    Workload(Change),
    /// Kueue's Workload for the run.
    Queue(Box<DynamicObject>),
    /// The log of this pod's container has news.
    Log(String, String),
    /// The pods may not be watched.
    Forbidden(String),
}

/// Milliseconds since the Unix epoch, on a clock that never steps.
pub(crate) fn now() -> Millis {
    static ORIGIN: LazyLock<(Instant, i64)> =
        LazyLock::new(|| (Instant::now(), jiff::Timestamp::now().as_millisecond()));
    let (instant, wall) = *ORIGIN;
    wall.unsigned_abs() + instant.elapsed().as_millis() as Millis
}

/// Starts the watches of a run. They stop when the set is dropped.
pub(crate) fn start(namespace: &Namespace, run: &Submitted, updates: &mpsc::Sender<Update>) -> JoinSet<()> {
    // Small pages, because a page of pods is held whole.
    let all = watcher::Config::default().page_size(100);
    let pods = all.clone().labels(&objects::selector(&run.plan.name));
    let workload = all.clone().fields(&format!("metadata.name={}", run.workload.name_any()));
    let events = all.fields("reason!=Scheduled,reason!=SuccessfulCreate,reason!=Created,reason!=Started");

    let mut tasks = JoinSet::new();
    tasks.spawn(forward(namespace.pods(), pods, updates.clone(), Update::Pod, true));
    tasks.spawn(forward(namespace.api_of(&run.workload), workload, updates.clone(), Update::Workload, false));
    tasks.spawn(forward(namespace.api("v1", "Event"), events, updates.clone(), Update::Event, false));
    let spec = &run.workload.data["spec"];
    if spec["suspend"] == true || spec["runPolicy"]["suspend"] == true {
        tasks.spawn(poll_queue(namespace.clone(), run.workload.uid().unwrap_or_default(), updates.clone()));
    }
    tasks
}

/// The watcher resumes, or lists again, by itself after an error.
async fn forward(
    api: Api<DynamicObject>,
    config: watcher::Config,
    updates: mpsc::Sender<Update>,
    wrap: fn(Change) -> Update,
    essential: bool,
) {
    let mut events = pin!(watcher::watcher(api, config));
    let mut ever_watched = false;
    while let Some(event) = events.next().await {
        let update = match event {
            Ok(event) => {
                ever_watched |= matches!(event, Event::Apply(_));
                wrap(Box::new(event))
            }
            // An API server that is starting refuses everyone until it has read its roles.
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if essential && !ever_watched && code(&error) == Some(403) =>
            {
                Update::Forbidden(explain(&error))
            }
            Err(error) => {
                tracing::debug!(%error, "a watch broke");
                tokio::time::sleep(if essential { RETRY } else { RETRY * 5 }).await;
                continue;
            }
        };
        if updates.send(update).await.is_err() {
            return;
        }
    }
}

/// Reads why Kueue holds a suspended run, until it no longer does.
async fn poll_queue(namespace: Namespace, uid: String, updates: mpsc::Sender<Update>) {
    let params = ListParams::default().labels(&format!("kueue.x-k8s.io/job-uid={uid}"));
    for version in ["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"] {
        let api = namespace.api(version, "Workload");
        while let Ok(found) = api::call(api::PATIENTLY, || api.list(&params)).await {
            for workload in found {
                let admitted = condition(&workload.data["status"], "Admitted", "True").is_some();
                if updates.send(Update::Queue(Box::new(workload))).await.is_err() || admitted {
                    return;
                }
            }
            tokio::time::sleep(QUEUE_POLL).await;
        }
    }
}
