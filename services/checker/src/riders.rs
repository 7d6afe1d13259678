//! A derivation's side of a flight: boarding it, watching it from any checker, and leaving it.

use std::{sync::Arc, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use preflight_core::verdict::Level;
use preflight_judge::Cause;
use preflight_live::explain;
use preflight_proto::v1::{
    self, BoardFlightRequest, CancelCheckRequest, CheckResult, FlightStage, LeaveFlightsRequest, Outcome, Phase,
    Progress, Usage, check_response::Update,
};
use preflight_rpc::{convert, trace};
use tokio::sync::watch;
use tonic::{Code, Status};
use tracing::Instrument;

use crate::{
    Checker,
    check::Check,
    cluster::Cluster,
    flights::{self, Flight, View},
    objects, sweep,
};

/// How often to look at a flight that is held elsewhere.
const POLL: Duration = Duration::from_millis(250);

/// The result for a caller who left, or whose run was ended before it began.
fn cancelled() -> CheckResult {
    let verdict = Some(convert::verdict(&Cause::Cancelled.verdict(Level::Static, "")));
    CheckResult { verdict, usage: Some(Usage::default()), ..CheckResult::default() }
}

/// The first rider pays or, where all have left, the last to leave.
fn is_charged(flight: &v1::Flight, rider: &str) -> bool {
    flight.riders.first().or(flight.left.last()).is_some_and(|id| id == rider)
}

/// What one rider is told of a flight.
fn update(flight: &v1::Flight, rider: &str) -> Update {
    let (progress, result) = flight.report.as_ref().map_or((None, None), |it| (it.progress.clone(), it.result.clone()));
    match result {
        _ if !flight.riders.iter().any(|id| id == rider) => Update::Result(cancelled()),
        Some(result) if is_charged(flight, rider) => Update::Result(result),
        Some(result) => {
            let passed = result.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass);
            Update::Result(CheckResult { reused: passed, usage: Some(Usage::default()), ..result })
        }
        None => Update::Progress(progress.unwrap_or(Progress { phase: Phase::Checking.into(), ..Progress::default() })),
    }
}

/// Where a rider's next update comes from.
enum Seat {
    /// The flight is held here.
    Pilot(watch::Receiver<View>),
    /// It is held elsewhere, and boarding again takes it over if its holder has gone.
    Passenger(Box<Check>, Box<BoardFlightRequest>),
}

type Step = Result<(Update, Option<Seat>), Status>;

impl Checker {
    /// Joins the flight that answers this check, or opens it. The last update is the result.
    pub(crate) async fn ride(
        &self,
        check: Box<Check>,
        derivation_holder: String,
    ) -> Result<BoxStream<'static, Result<Update, Status>>, Status> {
        let (rider, site) = (check.derivation_id.clone(), check.cluster.site().await);
        // A cluster that cannot be told from another shares nothing.
        let key = objects::digest(&format!("{} {}", site.as_ref().unwrap_or(&check.name), check.key()));
        let offer = v1::Flight {
            name: check.name.clone(),
            derivation_id: rider.clone(),
            fingerprint: check.verified.preflight.fingerprint.clone(),
            site: site.unwrap_or_default(),
            ..v1::Flight::default()
        };
        let request = BoardFlightRequest { offer: Some(offer), key, lease: None, derivation_holder };
        let (first, seat) = self.board(check, Box::new(request)).await?;
        let (checker, span) = (self.clone(), tracing::Span::current());
        let later = stream::try_unfold(seat, move |seat| {
            let (checker, rider) = (checker.clone(), rider.clone());
            async move {
                let Some(seat) = seat else { return Ok(None) };
                checker.next(seat, &rider).await.map(Some)
            }
            .instrument(span.clone())
        });
        Ok(stream::iter([Ok(first)]).chain(later).boxed())
    }

    async fn next(&self, seat: Seat, rider: &str) -> Step {
        match seat {
            Seat::Pilot(mut view) => {
                view.changed().await.map_err(|_| flights::stopping())?;
                let update = update(view.borrow_and_update().as_ref().map_err(Status::clone)?, rider);
                let seat = matches!(update, Update::Progress(_)).then_some(Seat::Pilot(view));
                Ok((update, seat))
            }
            Seat::Passenger(check, request) => {
                tokio::time::sleep(POLL).await;
                trace::untraced(self.board(check, request)).await
            }
        }
    }

    async fn board(&self, mut check: Box<Check>, request: Box<BoardFlightRequest>) -> Step {
        let (flights, rider) = (&self.0.flights, check.derivation_id.clone());
        if flights.stopping.is_cancelled() {
            return Err(flights::stopping());
        }
        let claim = flights.claim();
        let boarding = BoardFlightRequest { lease: Some(claim.lease.clone()), ..(*request).clone() };
        let Some(flight) = self.0.library.clone().board_flight(boarding).await?.into_inner().flight else {
            return Ok((Update::Result(cancelled()), None));
        };
        let update = update(&flight, &rider);
        let seat = if matches!(update, Update::Result(_)) {
            None
        } else if flight.holder == claim.lease.holder {
            let (namespace, opened) =
                (check.cluster.namespace.clone(), flight.create_time.and_then(convert::from_timestamp));
            (check.name, check.derivation_id) = (flight.name.clone(), flight.derivation_id.clone());
            let work = move |flight: Arc<Flight>| async move { check.hardware(&flight, opened).await };
            Some(Seat::Pilot(flights.fly((flight, claim), namespace, work)))
        } else {
            Some(Seat::Passenger(check, request))
        };
        Ok((update, seat))
    }

    /// Takes a derivation off its flights, and returns what it spent once those that nobody else wants have ended.
    pub(crate) async fn leave(&self, request: CancelCheckRequest) -> Result<Usage, Status> {
        let CancelCheckRequest { derivation_id: rider, derivation_holder } = request;
        let request = LeaveFlightsRequest { derivation_id: rider.clone(), lease: None, derivation_holder };
        loop {
            let mut claim = self.0.flights.claim();
            if self.0.cluster.is_none() {
                claim.lease.duration = Some(convert::duration(Duration::ZERO));
            }
            let leaving = LeaveFlightsRequest { lease: Some(claim.lease.clone()), ..request.clone() };
            let flights = match self.0.library.clone().leave_flights(leaving).await {
                Ok(left) => left.into_inner().flights,
                Err(status) if status.code() == Code::Aborted => return Err(status),
                // A library that is down keeps no chips.
                Err(status) => {
                    futures::future::join_all(self.0.flights.held_for(&rider).iter().map(|it| it.stop())).await;
                    return Err(status);
                }
            };
            let Some(cluster) = &self.0.cluster else { return Ok(Usage::default()) };
            let (mut usage, mut all_ended) = (Usage::default(), true);
            for flight in flights.iter().filter(|flight| is_charged(flight, &rider)) {
                match self.wind_up(cluster, flight, &claim).await? {
                    Some(spent) => {
                        usage.slice_runs += spent.slice_runs;
                        usage.chip_seconds += spent.chip_seconds;
                    }
                    None => all_ended = false,
                }
            }
            if flights.is_empty() {
                sweep::cancel(&cluster.namespace, &rider).await.map_err(not_ended)?;
            }
            if all_ended {
                return Ok(usage);
            }
        }
    }

    /// What a flight that nobody wants has spent, if it has ended. Otherwise it is brought nearer to that.
    async fn wind_up(
        &self,
        cluster: &Cluster,
        flight: &v1::Flight,
        claim: &flights::Claim,
    ) -> Result<Option<Usage>, Status> {
        let (report, namespace) = (flight.report.clone().unwrap_or_default(), cluster.namespace.clone());
        if !flight.site.is_empty() && cluster.site().await.is_some_and(|site| site != flight.site) {
            return Err(Status::unavailable("this derivation's run is in another cluster or namespace"));
        }
        if let Some(result) = &report.result {
            let usage = result.usage.unwrap_or_default();
            // A run that could not be adopted is still there.
            if usage.slice_runs == 0 && report.stage() != FlightStage::Unspecified {
                sweep::end_run(&namespace, &flight.name).await.map_err(not_ended)?;
            }
            return Ok(Some(usage));
        }
        if flight.holder == claim.lease.holder {
            let slice_runs = (report.stage() == FlightStage::Submitted).into();
            let chip_seconds = report.progress.map_or(0.0, |progress| progress.chip_seconds);
            let usage = Some(Usage { slice_runs, chip_seconds, ..Usage::default() });
            let work = |flight: Arc<Flight>| async move {
                sweep::end_run(&namespace, &flight.name).await.map_err(not_ended)?;
                Ok(CheckResult { usage, ..cancelled() })
            };
            let mut view = self.0.flights.fly((flight.clone(), claim.clone()), cluster.namespace.clone(), work);
            while view.changed().await.is_ok() {}
            view.borrow().as_ref().map_err(Status::clone)?;
        } else if let Some(held) = self.0.flights.held(&flight.name) {
            held.stop().await;
        } else {
            tokio::time::sleep(POLL).await;
        }
        Ok(None)
    }
}

pub(crate) fn not_ended(error: kube::Error) -> Status {
    Status::unavailable(format!("cannot end the run: {}", explain(&error)))
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::{FlightReport, Verdict};

    use super::*;

    #[test]
    fn one_rider_is_charged_and_the_others_share_a_pass() {
        let verdict = Some(Verdict { outcome: Outcome::Pass.into(), ..Verdict::default() });
        let ran =
            CheckResult { verdict, usage: Some(Usage { slice_runs: 1, ..Usage::default() }), ..Default::default() };
        let flight = v1::Flight {
            riders: vec!["first".into(), "second".into()],
            left: vec!["opener".into()],
            report: Some(FlightReport { result: Some(ran.clone()), ..FlightReport::default() }),
            ..v1::Flight::default()
        };
        let shared = CheckResult { reused: true, usage: Some(Usage::default()), ..ran.clone() };
        let told = ["first", "second", "opener"].map(|rider| update(&flight, rider));
        assert_eq!(told, [ran, shared, cancelled()].map(Update::Result));
    }
}
