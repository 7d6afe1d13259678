//! Follows a submitted run until the judge decides it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use kube::{ResourceExt, api::DynamicObject, runtime::watcher::Event};
use preflight_core::{
    expectation::{Duty, Expectation},
    json::Json,
    verdict::{Level, Verdict},
};
use preflight_judge::{
    Cause, Decision, Observations, Rules, Scanner, judge,
    observations::{Millis, Supply},
};
use serde_json::Value;
use tokio::{
    sync::{mpsc, watch as latest},
    task::JoinSet,
    time::Instant,
};

use crate::{
    alteration,
    api::Namespace,
    cluster::View,
    flights::Flight,
    logs::{Reader, Tap},
    nodes, observe, report,
    spec::containers,
    submit::Submitted,
    telemetry::Chips,
    watch::{self, Change, Update, now},
};

/// The judge is asked at least this often, for the sake of its deadlines.
const TICK: Duration = Duration::from_millis(100);
const PROGRESS_EVERY: Duration = Duration::from_millis(250);
/// A process that stood still for this long reads what it has missed, for as long again, before it judges.
const STALL: Duration = Duration::from_secs(3);

/// A run under way.
pub(crate) struct Follower<'a> {
    pub namespace: &'a Namespace,
    pub run: &'a Submitted,
    pub expected: &'a Expectation,
    pub seen: Observations,
    pub chips: Chips,
    /// From each image's name to the digest that ran.
    pub image_digests: BTreeMap<String, String>,
    /// The UIDs of the pods that have not ended, by name.
    pub live: BTreeMap<String, String>,
    /// The pods have been listed at least once.
    pub listed: bool,
    pub updates: mpsc::Receiver<Update>,
    sender: mpsc::Sender<Update>,
    nodes: latest::Receiver<View>,
    rules: Arc<Rules>,
    templates: BTreeMap<String, Value>,
    /// The spec of an unbound pod of each role, with all that admission added to it.
    unbound: BTreeMap<String, Value>,
    taps: BTreeMap<(String, String), Arc<Tap>>,
    /// While the pods are being listed: when that began, and those met so far.
    listing: Option<(Millis, BTreeSet<String>)>,
    workload_listed: bool,
    /// Why the pods may not be watched.
    pub forbidden: Option<String>,
    /// None once the run is decided.
    readers: Option<JoinSet<()>>,
    _watches: JoinSet<()>,
}

impl<'a> Follower<'a> {
    pub(crate) fn start(
        namespace: &'a Namespace,
        run: &'a Submitted,
        expected: &'a Expectation,
        rules: Arc<Rules>,
        nodes: latest::Receiver<View>,
        seen: Observations,
    ) -> Self {
        // Each log holds a connection, and the usual limit of 1,024 files is too low for the largest slices.
        if let Err(error) = rlimit::increase_nofile_limit(1 << 16) {
            tracing::warn!(%error, "could not raise the limit on open files");
        }
        let (sender, updates) = mpsc::channel(64);
        Self {
            _watches: watch::start(namespace, run, &sender),
            templates: run.plan.templates(),
            readers: Some(JoinSet::new()),
            chips: Chips::queued(expected),
            namespace,
            run,
            expected,
            seen,
            updates,
            sender,
            nodes,
            rules,
            image_digests: BTreeMap::new(),
            live: BTreeMap::new(),
            unbound: BTreeMap::new(),
            taps: BTreeMap::new(),
            listed: false,
            listing: None,
            workload_listed: false,
            forbidden: None,
        }
    }

    /// Returns the verdict, leaving `seen` as it was judged.
    pub(crate) async fn decide(&mut self, flight: &Flight) -> Verdict {
        let mut told = Instant::now() - PROGRESS_EVERY;
        let mut due = Instant::now();
        let (mut rest_until, mut has_caught_up) = (due, false);
        let verdict = loop {
            tokio::select! {
                biased;
                () = flight.cancelled() => break Cause::Cancelled.verdict(Level::Hardware, ""),
                () = tokio::time::sleep_until(due) => {}
                Some(update) = self.updates.recv() => {
                    self.apply(update);
                    due = due.min(rest_until);
                    continue;
                }
            }
            if let Some(why) = &self.forbidden {
                break Cause::NotPermitted.verdict(Level::Hardware, why);
            }
            let began = Instant::now();
            if began > due + STALL && !std::mem::replace(&mut has_caught_up, true) {
                (due, rest_until) = (began + STALL, began + STALL);
                continue;
            }
            has_caught_up = false;
            // What has already arrived may outrank what the judge would otherwise settle on.
            for _ in 0..self.updates.len() {
                self.updates.try_recv().into_iter().for_each(|update| self.apply(update));
            }
            self.look_at_nodes();
            let mut decision = judge(&self.seen, self.expected);
            if matches!(decision, Decision::Done(_)) {
                // Ordinary lines are no news, but a verdict shows them.
                self.taps.keys().cloned().collect::<Vec<_>>().iter().for_each(|key| self.copy_log(key));
                decision = judge(&self.seen, self.expected);
            }
            match decision {
                Decision::Done(verdict) => break verdict,
                Decision::Wait { phase, because } if told.elapsed() >= PROGRESS_EVERY => {
                    flight.tell(report::progress(report::phase(phase), because, &self.seen, self.expected));
                    told = began;
                }
                Decision::Wait { .. } => {}
            }
            // Judging takes longer the more hosts there are, and gets at most a fifth of the time.
            rest_until = Instant::now() + (began.elapsed() * 4).min(TICK * 3);
            due = rest_until.max(began + TICK);
        };
        self.readers = None;
        verdict
    }

    /// Keeps `seen` up to date while something else is awaited.
    pub(crate) async fn meanwhile<T>(&mut self, awaited: impl Future<Output = T>) -> T {
        let mut awaited = std::pin::pin!(awaited);
        loop {
            tokio::select! {
                biased;
                done = &mut awaited => return done,
                Some(update) = self.updates.recv() => self.apply(update),
            }
        }
    }

    pub(crate) fn apply(&mut self, update: Update) {
        self.seen.now = now();
        match update {
            Update::Pod(change) => self.apply_pods(change),
            Update::Event(change) => {
                if let Event::Apply(event) | Event::InitApply(event) = *change {
                    observe::event(&mut self.seen, &self.run.plan.name, &event);
                }
            }
            Update::Workload(change) => self.apply_workload(change),
            Update::Queue(workload) => observe::queue(&mut self.seen, &workload),
            Update::Log(pod, container) => self.copy_log(&(pod, container)),
            Update::Forbidden(why) => self.forbidden = Some(why),
        }
    }

    fn copy_log(&mut self, key: &(String, String)) {
        let container = self.seen.pods.get_mut(&key.0).and_then(|pod| pod.containers.get_mut(&key.1));
        if let Some((container, tap)) = container.zip(self.taps.get(key)) {
            container.log.clone_from(tap.scanner().log());
        }
    }

    fn apply_workload(&mut self, change: Change) {
        let gone = match *change {
            Event::Init => {
                self.workload_listed = false;
                false
            }
            Event::Apply(object) | Event::InitApply(object) if object.uid() == self.run.workload.uid() => {
                observe::workload(&mut self.seen, &object);
                self.workload_listed = true;
                false
            }
            Event::InitDone => !self.workload_listed,
            _ => true,
        };
        self.seen.deleted_at = self.seen.deleted_at.or(gone.then_some(self.seen.now));
    }

    fn apply_pods(&mut self, change: Change) {
        let now = self.seen.now;
        match *change {
            Event::Init => self.listing = Some((now, BTreeSet::new())),
            Event::InitApply(pod) => {
                // A list is in the order of names, which must not pass for the order of events.
                let (began, met) = self.listing.get_or_insert_default();
                met.insert(pod.name_any());
                let began = *began;
                self.apply_pod(&pod, began);
            }
            Event::InitDone => {
                let (began, met) = self.listing.take().unwrap_or_default();
                let missed: Vec<_> = self.seen.pods.keys().filter(|name| !met.contains(*name)).cloned().collect();
                missed.iter().for_each(|name| self.note_gone(name, began));
                self.listed = true;
            }
            Event::Apply(pod) => self.apply_pod(&pod, now),
            Event::Delete(pod) => {
                self.apply_pod(&pod, now);
                self.note_gone(&pod.name_any(), now);
            }
        }
    }

    fn note_gone(&mut self, name: &str, now: Millis) {
        self.live.remove(name);
        if let Some(pod) = self.seen.pods.get_mut(name) {
            pod.deleted_at.get_or_insert(now);
            pod.released_at.get_or_insert(now);
        }
    }

    /// Anyone can copy a label. A Job's pods name it as their owner; the other kinds put a controller in between.
    fn is_ours(&self, pod: &DynamicObject) -> bool {
        pod.owner_references().iter().any(|owner| match self.run.plan.kind() {
            "Job" => Some(&owner.uid) == self.run.workload.metadata.uid.as_ref(),
            _ => owner.name.contains(&self.run.plan.name),
        })
    }

    fn apply_pod(&mut self, object: &DynamicObject, now: Millis) {
        let name = object.name_any();
        let is_new = !self.seen.pods.contains_key(&name);
        if is_new && !self.is_ours(object) {
            return;
        }
        let spec = &object.data["spec"];
        let pod = self.seen.pods.entry(name.clone()).or_default();
        observe::pod(pod, object, now);
        if self.run.adopted && !self.listed {
            observe::backdate(pod, object);
        }
        if let Some(template) = self.templates.get(&pod.role).filter(|_| pod.altered.is_none()) {
            pod.altered =
                alteration::find(self.run.plan.kind(), &pod.role, template, spec, self.expected, &self.run.harmless);
        }
        if pod.unschedulable.is_some() {
            self.unbound.insert(pod.role.clone(), spec.clone());
        }
        match object.uid().filter(|_| observe::is_live(object)) {
            Some(uid) => self.live.insert(name.clone(), uid),
            None => self.live.remove(&name),
        };
        for status in observe::container_statuses(&object.data["status"]) {
            let image = containers(spec).find(|container| container["name"] == status["name"]);
            let digest = status["imageID"].text().rsplit('@').next().filter(|digest| !digest.is_empty());
            if let Some((container, digest)) = image.zip(digest) {
                self.image_digests.insert(container["image"].text().to_owned(), digest.to_owned());
            }
        }
        self.tap_logs(&name);
    }

    /// Starts reading each log of the pod that has begun, and tells the readers of those that have ended.
    fn tap_logs(&mut self, name: &str) {
        let (Some(readers), Some(pod)) = (&mut self.readers, self.seen.pods.get(name)) else { return };
        for due in self.expected.roles.iter().filter(|role| role.name == pod.role).flat_map(|role| &role.containers) {
            let Some(container) = pod.containers.get(&due.name).filter(|it| it.started_at.is_some()) else { continue };
            let key = (name.to_owned(), due.name.clone());
            let is_new = !self.taps.contains_key(&key);
            let tap = self.taps.entry(key).or_insert_with(|| Tap::new(Scanner::new(Arc::clone(&self.rules))));
            if container.exit.is_some() {
                tap.ended.cancel();
            }
            if is_new {
                let reader = Reader {
                    api: self.namespace.logs(),
                    pod: name.to_owned(),
                    container: due.name.clone(),
                    serves: due.duty == Duty::Serve,
                    tap: Arc::clone(tap),
                    updates: self.sender.clone(),
                };
                readers.spawn(reader.run());
            }
        }
    }

    /// Brings all that does not come as an update up to the present.
    pub(crate) fn look_at_nodes(&mut self) {
        let now = now();
        self.seen.now = now;
        self.chips.recount(&self.seen, self.expected);
        if preflight_judge::trainers_have_ended(&self.seen, self.expected) {
            self.taps.values().for_each(|tap| tap.ended.cancel());
        }
        let view = self.nodes.borrow();
        let Some(Ok(nodes)) = &*view else { return self.seen.supply.clear() };
        self.seen.pods.values_mut().for_each(|pod| observe::node(pod, nodes, now));
        self.unbound
            .retain(|role, _| self.seen.pods.values().any(|pod| pod.role == *role && pod.unschedulable.is_some()));
        let before = std::mem::take(&mut self.seen.supply);
        for (role, spec) in &self.unbound {
            let found = nodes::supply(nodes, spec, now);
            let unchanged =
                before.get(role).filter(|before| **before == Supply { since: before.since, ..found.clone() });
            self.seen.supply.insert(role.clone(), unchanged.cloned().unwrap_or(found));
        }
    }
}
