//! Follows Kueue's objects, and keeps one task at a time on each Workload that needs one.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use futures::{FutureExt, StreamExt};
use kube::{
    ResourceExt,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event, watcher},
    },
};
use tokio::task::{Id, JoinSet};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Gate, Mode,
    hearing::Hearing,
    kueue::CONTROLLER,
    ledger::Page,
    shadow,
    workload::{Hold, Workload},
};

const PAUSE: Duration = Duration::from_secs(2);

/// Returns when Kueue no longer serves this version of its API.
pub(super) async fn run(gate: Arc<Gate>) {
    let events = |api| watcher(api, watcher::Config::default()).default_backoff().boxed();
    let (mut checks, mut workloads) =
        (events(gate.kueue.checks.everywhere()), events(gate.kueue.workloads.everywhere()));
    let mut dispatcher = Dispatcher::new(Arc::clone(&gate));
    let forever = ConstantBuilder::new().with_delay(PAUSE).without_max_times();
    let mut loading = std::pin::pin!((|| gate.ledger.load()).retry(forever).fuse());
    loop {
        let watched = tokio::select! {
            Some(event) = checks.next() => event.map(|event| dispatcher.on_check(event)),
            Some(event) = workloads.next() => event.map(|event| dispatcher.on_workload(event)),
            Some(ended) = dispatcher.tasks.join_next_with_id() => {
                let (id, latest) = ended.unwrap_or_else(|panic| (panic.id(), None));
                dispatcher.on_task_end(id, latest);
                continue;
            }
            Some(_) = dispatcher.errands.join_next() => continue,
            _ = &mut loading => {
                dispatcher.attend_to_all();
                continue;
            }
        };
        match watched {
            Err(watcher::Error::InitialListFailed(error) | watcher::Error::WatchStartFailed(error))
                if preflight_live::code(&error) == Some(404) =>
            {
                return;
            }
            Err(watcher::Error::WatchError(status)) if status.code == 404 => return,
            Err(error) => tracing::warn!("cannot watch Kueue's objects: {error}"),
            Ok(()) => {}
        }
    }
}

/// A watch that starts over lists everything again, and says nothing of what has gone meanwhile.
#[derive(Default)]
struct Listing {
    is_complete: bool,
    seen: HashSet<String>,
}

struct Task {
    /// What it is to answer. `None` if it only tidies up.
    hold: Option<Hold>,
    ended: CancellationToken,
}

struct Dispatcher {
    gate: Arc<Gate>,
    /// The names of the AdmissionChecks that are ours.
    ours: BTreeSet<String>,
    checks_listed: Listing,
    /// This and the rest are by UID.
    workloads: HashMap<String, Arc<Workload>>,
    workloads_listed: Listing,
    busy: HashMap<String, Task>,
    caught_up: HashSet<String>,
    uids: HashMap<Id, String>,
    /// Each gives its Workload as it last saw it.
    tasks: JoinSet<Option<Arc<Workload>>>,
    errands: JoinSet<()>,
}

impl Dispatcher {
    fn new(gate: Arc<Gate>) -> Self {
        let (ours, checks_listed, workloads, workloads_listed, busy, caught_up, uids, tasks, errands) =
            Default::default();
        Self { gate, ours, checks_listed, workloads, workloads_listed, busy, caught_up, uids, tasks, errands }
    }

    fn on_check(&mut self, event: Event<DynamicObject>) {
        match event {
            Event::Init => self.checks_listed.seen.clear(),
            Event::Apply(check) | Event::InitApply(check) if check.data["spec"]["controllerName"] == CONTROLLER => {
                self.checks_listed.seen.insert(check.name_any());
                self.ours.insert(check.name_any());
                let gate = Arc::clone(&self.gate);
                self.errands.spawn(async move { gate.kueue.activate(&gate.kueue.checks.document(check)).await });
            }
            Event::Apply(_) | Event::InitApply(_) => return,
            Event::Delete(check) => drop(self.ours.remove(&check.name_any())),
            Event::InitDone => {
                let seen = std::mem::take(&mut self.checks_listed.seen);
                self.ours.retain(|name| seen.contains(name));
                self.checks_listed.is_complete = true;
            }
        }
        self.attend_to_all();
    }

    fn on_workload(&mut self, event: Event<DynamicObject>) {
        let read = |object| Arc::new(Workload::read(&self.gate.kueue.workloads.document(object)));
        match event {
            Event::Init => self.workloads_listed.seen.clear(),
            Event::Apply(object) => self.learn(read(object)),
            Event::InitApply(object) => {
                self.workloads_listed.seen.extend(object.uid());
                self.learn(read(object));
            }
            Event::Delete(object) => {
                let uid = object.uid().unwrap_or_default();
                self.workloads.remove(&uid);
                self.attend_to(&uid);
            }
            Event::InitDone => {
                let seen = std::mem::take(&mut self.workloads_listed.seen);
                self.workloads.retain(|uid, _| seen.contains(uid));
                self.workloads_listed.is_complete = true;
                self.attend_to_all();
            }
        }
    }

    fn on_task_end(&mut self, id: Id, latest: Option<Arc<Workload>>) {
        let uid = self.uids.remove(&id).unwrap_or_default();
        let had_hold = self.busy.remove(&uid).is_some_and(|task| task.hold.is_some());
        match latest.filter(|latest| latest.uid == uid && self.workloads.contains_key(&uid)) {
            Some(latest) => return self.learn(latest),
            None if had_hold => drop(self.workloads.remove(&uid)),
            None => {}
        }
        self.attend_to(&uid);
    }

    /// The watch may lag behind a task's own write, and must not have a hold answered twice.
    fn learn(&mut self, workload: Arc<Workload>) {
        let uid = workload.uid.clone();
        if !self.workloads.get(&uid).is_some_and(|known| known.is_newer_than(&workload)) {
            self.workloads.insert(uid.clone(), workload);
        }
        self.attend_to(&uid);
    }

    fn attend_to_all(&mut self) {
        let known = self.workloads.keys().chain(self.busy.keys()).cloned();
        for uid in known.chain(self.gate.ledger.uids()).collect::<Vec<_>>() {
            self.attend_to(&uid);
        }
    }

    fn attend_to(&mut self, uid: &str) {
        // Until then a run that an earlier leader began would look unwanted.
        if !self.checks_listed.is_complete || !self.workloads_listed.is_complete {
            return;
        }
        let (gate, workload) = (Arc::clone(&self.gate), self.workloads.get(uid).cloned());
        let hold = workload.as_ref().and_then(|workload| workload.hold(&self.ours));
        match &workload {
            Some(workload) if gate.settings().mode == Mode::Shadow && shadow::is_due(workload) => {
                if self.caught_up.insert(uid.to_owned()) {
                    self.errands.spawn(shadow::catch_up(Arc::clone(&gate), Arc::clone(workload)));
                }
            }
            _ => drop(self.caught_up.remove(uid)),
        }
        if let Some(task) = self.busy.get(uid) {
            if task.hold != hold {
                task.ended.cancel();
            }
            return;
        }

        let (ended, page) = (CancellationToken::new(), gate.ledger.page(uid));
        let task = match (workload, hold.clone()) {
            (Some(workload), Some(hold)) => {
                let span = tracing::info_span!("gate", job = workload.subject());
                self.tasks.spawn(Hearing::new(gate, workload, hold).conduct(ended.clone()).instrument(span))
            }
            (Some(_), None) if page.run.is_some() => self.tasks.spawn(tidy(gate, uid.to_owned(), true)),
            (None, _) if page != Page::default() => self.tasks.spawn(tidy(gate, uid.to_owned(), false)),
            _ => return,
        };
        self.uids.insert(task.id(), uid.to_owned());
        self.busy.insert(uid.to_owned(), Task { hold, ended });
    }
}

/// Ends the run of a Workload that waits for us no more, since its chips are no longer the job's.
async fn tidy(gate: Arc<Gate>, uid: String, exists: bool) -> Option<Arc<Workload>> {
    if !gate.vacate(&uid).await {
        tokio::time::sleep(PAUSE).await;
    } else if !exists {
        gate.ledger.amend(&uid, |page| *page = Page::default()).await;
    }
    None
}
