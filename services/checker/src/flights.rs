//! The flights that this checker holds. A flight is one hardware check, leased from the library.
//!
//! The lease fences all that another checker could not undo. Objects are created only while it holds, and deleted only
//! once the library has accepted the verdict under it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use preflight_proto::v1::{self, CheckResult, FlightReport, FlightStage, Lease, Progress, SaveFlightRequest};
use preflight_rpc::{LibraryClient, convert, lease, status, trace};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{
    sync::{CancellationToken, WaitForCancellationFuture},
    task::{AbortOnDropHandle, TaskTracker},
};
use tonic::Status;
use tracing::Instrument;

use crate::{api::Namespace, sweep};

/// Progress is repeated this often, so that an hour in a queue does not look like a dead stream.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// How long a step waits for a library that cannot be reached.
const PATIENCE: Duration = Duration::from_mins(1);
const RETRY: Duration = Duration::from_millis(250);
/// How long a checker that broke off a submission watches for what that may have left.
const AFTERCARE: Duration = Duration::from_hours(2);

/// A flight as its holder knows it, or why its riders must ask again.
pub(crate) type View = Result<v1::Flight, Status>;

/// A claim that has been sent to the library.
#[derive(Clone)]
pub(crate) struct Claim {
    pub lease: Lease,
    made: Instant,
}

/// One tenure of a flight.
pub(crate) struct Flight {
    pub name: String,
    /// What earlier holders had reported.
    pub inherited: FlightReport,
    pub view: watch::Sender<View>,
    library: LibraryClient,
    holder: String,
    lease: Duration,
    own: Mutex<Own>,
    news: Notify,
    cancel: CancellationToken,
    superseded: CancellationToken,
    ended: CancellationToken,
}

struct Own {
    report: FlightReport,
    riders: Vec<String>,
    /// Counted from when the last renewal was sent, so it passes before the library's own end does.
    valid_until: Instant,
    told: Option<Instant>,
    was_cut_off: bool,
    is_creating: bool,
}

fn lease(holder: &str, duration: Duration) -> Lease {
    Lease { holder: holder.to_owned(), duration: Some(convert::duration(duration)) }
}

pub(crate) fn stopping() -> Status {
    Status::unavailable("the checker is shutting down")
}

fn superseded() -> Status {
    Status::unavailable("another checker has taken the run over")
}

impl Flight {
    fn own(&self) -> MutexGuard<'_, Own> {
        self.own.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn tell(&self, progress: Progress) {
        let mut own = self.own();
        if own.report.progress.as_ref() == Some(&progress) && own.told.is_some_and(|at| at.elapsed() < HEARTBEAT) {
            return;
        }
        (own.report.progress, own.told) = (Some(progress.clone()), Some(Instant::now()));
        self.view.send_modify(|view| {
            view.iter_mut().for_each(|flight| flight.report.get_or_insert_default().progress = Some(progress.clone()));
        });
    }

    /// Ends once nobody wants the check any more.
    pub(crate) fn cancelled(&self) -> WaitForCancellationFuture<'_> {
        self.cancel.cancelled()
    }

    /// The same, for work that takes a token.
    pub(crate) fn cancellation(&self) -> &CancellationToken {
        &self.cancel
    }

    /// Cancels the check, and returns when this tenure has ended.
    pub(crate) async fn stop(&self) {
        self.cancel.cancel();
        self.ended.cancelled().await;
    }

    /// Whether the library has been out of reach during this tenure.
    pub(crate) fn was_cut_off(&self) -> bool {
        let own = self.own();
        own.was_cut_off || own.valid_until <= Instant::now()
    }

    /// Whether it is in the midst of what is better finished than handed over.
    fn is_engaged(&self) -> bool {
        let own = self.own();
        own.is_creating || own.report.run.is_some() || own.report.result.is_some() || self.cancel.is_cancelled()
    }

    /// Changes the report, which is saved soon.
    pub(crate) fn note(&self, change: impl FnOnce(&mut FlightReport)) {
        change(&mut self.own().report);
        self.news.notify_one();
    }

    /// Changes the report, and returns once the library has accepted it from us.
    pub(crate) async fn commit(&self, change: impl FnOnce(&mut FlightReport)) -> Result<(), Status> {
        change(&mut self.own().report);
        self.persist(|| self.save(self.lease, PATIENCE)).await?;
        if self.superseded.is_cancelled() { Err(superseded()) } else { Ok(()) }
    }

    /// Repeats a call to the library. One that refuses is tried for as long as a lease lasts.
    pub(crate) async fn persist<T, F>(&self, mut call: impl FnMut() -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let began = Instant::now();
        loop {
            let status = match call().await {
                Ok(answer) => return Ok(answer),
                Err(status) => status,
            };
            let patience = if status::is_broken_link(&status) { PATIENCE } else { self.lease };
            if began.elapsed() > patience || self.cancel.run_until_cancelled(sleep(RETRY)).await.is_none() {
                return Err(status);
            }
        }
    }

    /// Does `creation` under the lease, and breaks it off the moment that another checker could take over.
    pub(crate) async fn create<T>(&self, creation: impl Future<Output = T>) -> Result<T, Status> {
        self.commit(|report| report.set_stage(FlightStage::Submitting)).await?;
        self.own().is_creating = true;
        let mut creation = std::pin::pin!(creation);
        let valid_until = || self.own().valid_until;
        // The clock is read at every step, since after a pause a timer may be the last to wake.
        let fenced = std::future::poll_fn(|context| match valid_until() > Instant::now() {
            true => creation.as_mut().poll(context).map(Some),
            false => std::task::Poll::Ready(None),
        });
        let lapsed = async {
            while valid_until() > Instant::now() {
                sleep_until(valid_until()).await;
            }
        };
        let created = tokio::select! { created = fenced => created, () = lapsed => None };
        self.own().is_creating = created.is_none();
        created.ok_or_else(|| Status::unavailable("the checker's lease lapsed while it was creating the run"))
    }

    /// Sends the whole report, and returns the flight as stored.
    async fn save(&self, duration: Duration, limit: Duration) -> Result<v1::Flight, Status> {
        let report = {
            let mut own = self.own();
            own.report.sequence += 1;
            Some(own.report.clone())
        };
        let request = SaveFlightRequest { name: self.name.clone(), lease: Some(lease(&self.holder, duration)), report };
        let (sent, mut library) = (Instant::now(), self.library.clone());
        let answer = lease::within(limit, library.save_flight(request)).await;
        let mut own = self.own();
        let stored = answer.inspect_err(|_| own.was_cut_off = true)?.into_inner().flight.unwrap_or_default();
        if stored.holder == self.holder {
            own.valid_until = own.valid_until.max(sent + duration);
        } else {
            self.superseded.cancel();
        }
        if stored.riders.is_empty() && !stored.name.is_empty() {
            self.cancel.cancel();
        }
        if own.riders != stored.riders {
            own.riders.clone_from(&stored.riders);
            self.view.send_modify(|view| view.iter_mut().for_each(|flight| flight.riders.clone_from(&stored.riders)));
        }
        Ok(stored)
    }

    async fn renew_until_superseded(&self) {
        let mut failed = false;
        while !self.superseded.is_cancelled() {
            // Many flights may be waiting for chips, and those have little to tell.
            let waiting = self.own().report.stage() == FlightStage::Unspecified;
            timeout(self.lease / if waiting { 4 } else { 10 }, self.news.notified()).await.ok();
            let saved = self.save(self.lease, lease::renewal_limit(self.lease, failed)).await;
            failed = saved.is_err();
            let Err(status) = saved else { continue };
            tracing::debug!("cannot renew the lease of {}: {}", self.name, status.message());
            // The run is still followed, but its riders may find a checker that can reach the library.
            if status::is_broken_link(&status) && self.own().valid_until <= Instant::now() {
                self.view.send_replace(Err(status)).ok();
            }
        }
    }

    /// Gives the flight its result, and returns it as its riders are to see it.
    async fn land(&self, result: CheckResult) -> View {
        {
            let report = &mut self.own().report;
            (report.result, report.run) = (Some(result), None);
        }
        match self.persist(|| self.save(self.lease, PATIENCE)).await {
            Ok(stored) if stored.holder != self.holder => Err(superseded()),
            Ok(stored) => Ok(stored),
            Err(status) if status::is_broken_link(&status) => Err(status),
            // No other checker could do better with a library that is broken.
            Err(_) => {
                let report = Some(self.own().report.clone());
                self.view.borrow().clone().map(|flight| v1::Flight { report, ..flight })
            }
        }
    }

    /// A request that was broken off may still arrive, after the next holder has cleaned up.
    async fn tidy_up(&self, namespace: &Namespace) {
        loop {
            let stored = self.save(Duration::ZERO, self.lease).await;
            if stored.is_ok_and(|flight| flight.report.is_some_and(|report| report.result.is_some()))
                && sweep::end_run(namespace, &self.name).await.is_ok()
            {
                return;
            }
            sleep(self.lease / 4).await;
        }
    }
}

/// The flights held here, by name.
pub(crate) struct Flights {
    library: LibraryClient,
    lease: Duration,
    held: Arc<Mutex<HashMap<String, Arc<Flight>>>>,
    tasks: TaskTracker,
    pub stopping: CancellationToken,
}

impl Flights {
    pub(crate) fn new(library: LibraryClient, lease: Duration) -> Self {
        Self { library, lease, held: Arc::default(), tasks: TaskTracker::new(), stopping: CancellationToken::new() }
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim { lease: lease(&uuid::Uuid::new_v4().to_string(), self.lease), made: Instant::now() }
    }

    pub(crate) fn held(&self, name: &str) -> Option<Arc<Flight>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// Those that, when the library last answered, nobody but this derivation wanted.
    pub(crate) fn held_for(&self, derivation_id: &str) -> Vec<Arc<Flight>> {
        let held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.values().filter(|flight| flight.own().riders == [derivation_id]).cloned().collect()
    }

    /// Does the work of a flight that was granted to `claim`. It goes on whether or not anyone listens.
    pub(crate) fn fly<F>(
        &self,
        (granted, claim): (v1::Flight, Claim),
        namespace: Namespace,
        work: impl FnOnce(Arc<Flight>) -> F,
    ) -> watch::Receiver<View>
    where
        F: Future<Output = Result<CheckResult, Status>> + Send + 'static,
    {
        let inherited = granted.report.clone().unwrap_or_default();
        let own = Own {
            report: inherited.clone(),
            riders: granted.riders.clone(),
            valid_until: claim.made + self.lease,
            told: None,
            was_cut_off: false,
            is_creating: false,
        };
        let flight = Arc::new(Flight {
            name: granted.name.clone(),
            inherited,
            view: watch::Sender::new(Ok(granted)),
            library: self.library.clone(),
            holder: claim.lease.holder,
            lease: self.lease,
            own: Mutex::new(own),
            news: Notify::new(),
            cancel: CancellationToken::new(),
            superseded: CancellationToken::new(),
            ended: CancellationToken::new(),
        });
        let (view, held, stopping) = (flight.view.subscribe(), Arc::clone(&self.held), self.stopping.clone());
        held.lock().unwrap_or_else(PoisonError::into_inner).insert(flight.name.clone(), Arc::clone(&flight));
        let work = AbortOnDropHandle::new(tokio::spawn(work(Arc::clone(&flight)).in_current_span()));
        let tenure = async move {
            let end = see_through(&flight, work, &stopping).await;
            if end.is_err() {
                flight.save(Duration::ZERO, flight.lease / 2).await.ok();
            }
            flight.view.send_replace(end).ok();
            held.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, other| !Arc::ptr_eq(other, &flight));
            flight.ended.cancel();
            if flight.own().is_creating {
                stopping.run_until_cancelled(timeout(AFTERCARE, flight.tidy_up(&namespace))).await;
            }
        };
        self.tasks.spawn(trace::untraced(tenure));
        view
    }

    /// Finishes the flights that are decided, and gives up the others for any checker to adopt.
    pub(crate) async fn shut_down(&self) {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

async fn see_through(
    flight: &Flight,
    work: AbortOnDropHandle<Result<CheckResult, Status>>,
    stop: &CancellationToken,
) -> View {
    let landed = async {
        let result = work.await.map_err(|error| Status::internal(format!("the check broke down: {error}")))?;
        flight.land(result?).await
    };
    let handed_over = async {
        stop.cancelled().await;
        while flight.is_engaged() {
            sleep(RETRY).await;
        }
    };
    tokio::select! {
        biased;
        view = landed => view,
        () = flight.renew_until_superseded() => Err(superseded()),
        () = handed_over => Err(stopping()),
    }
}
