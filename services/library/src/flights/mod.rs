//! Flights: the hardware checks under way in every checker, and the results of those that have ended.
//!
//! Boarding writes the fingerprint's departures, the derivation's seats and then the flight. Each write decides a race
//! by itself, and a call that is repeated after a crash between two of them comes to the same flight.

mod chips;
mod rules;

use std::time::Duration;

use preflight_proto::v1::{
    BoardFlightRequest, ChipQueue, ClaimChipsRequest, ClaimChipsResponse, Departures, Flight, LeaveFlightsRequest,
    SaveFlightRequest, Seats,
};
use preflight_rpc::{convert, status::invalid};
use tonic::Status;

use crate::{
    Library,
    cells::Cell,
    failed, lacks,
    lease::{self, Claim, WORK_KEEPS},
};

const RESULT_KEEPS: Duration = WORK_KEEPS.saturating_mul(2);
const DOUBT_KEEPS: Duration = Duration::from_hours(30 * 24);

impl Cell for Flight {
    const PREFIX: &str = "flight/";

    fn lifetime(&self) -> Option<Duration> {
        Some(if rules::is_unsettled(self) { DOUBT_KEEPS } else { RESULT_KEEPS })
    }
}

impl Cell for Seats {
    const PREFIX: &str = "seats/";

    fn lifetime(&self) -> Option<Duration> {
        Some(RESULT_KEEPS * 2)
    }
}

impl Cell for Departures {
    const PREFIX: &str = "departures/";

    fn lifetime(&self) -> Option<Duration> {
        Some(DOUBT_KEEPS)
    }
}

impl Cell for ChipQueue {
    const PREFIX: &str = "chips";

    fn lifetime(&self) -> Option<Duration> {
        None
    }
}

fn names(departures: &Departures) -> impl Iterator<Item = &String> {
    departures.open.values().map(|offer| &offer.name).chain(&departures.unsettled)
}

impl Library {
    /// `None` if the derivation is cancelled.
    pub(crate) async fn board(&self, request: BoardFlightRequest) -> Result<Option<Flight>, Status> {
        let BoardFlightRequest { offer, key, lease, derivation_holder } = request;
        let own =
            offer.filter(|it| !it.name.is_empty() && !it.derivation_id.is_empty()).ok_or_else(|| lacks("offer"))?;
        let (claim, rider) = (Claim::read(lease).ok_or_else(|| lacks("lease"))?, &own.derivation_id);
        let mut stranded_by = None;
        loop {
            let mut seats: Seats = self.cell(rider).await?;
            let is_seated =
                |seats: &Seats| seats.flights.get(&own.name).is_some_and(|it| Some(it) != stranded_by.as_ref());
            if !seats.cancelled && !is_seated(&seats) {
                if !self.fence(rider, &derivation_holder).await? {
                    return Ok(None);
                }
                let offer = self.choose(&own, &key).await?;
                let seat = |seats: &mut Seats, _| {
                    if !seats.cancelled && !is_seated(seats) {
                        seats.flights.insert(own.name.clone(), offer.clone());
                    }
                };
                seats = self.change(rider, seat).await?;
            }
            let Some(offer) = seats.flights.remove(&own.name).filter(|_| !seats.cancelled) else { return Ok(None) };
            if offer.fingerprint != own.fingerprint {
                return Err(invalid("this derivation and attempt were already used for another candidate"));
            } else if offer.site != own.site && !offer.site.is_empty() && !own.site.is_empty() {
                return Err(Status::failed_precondition("this derivation's run is in another cluster or namespace"));
            }
            let join = |flight: &mut Flight, now| {
                rules::join(flight, &offer, rider);
                if flight.riders.contains(rider) {
                    rules::take_over(flight, &claim, now);
                }
            };
            let flight = self.change(&offer.name, join).await?;
            if !rules::has_stranded(&flight, rider) {
                return Ok(flight.riders.contains(rider).then_some(flight));
            }
            stranded_by = Some(offer);
        }
    }

    /// Refuses a generator that has lost the derivation. Says whether the derivation is still wanted.
    async fn fence(&self, derivation_id: &str, holder: &str) -> Result<bool, Status> {
        match if holder.is_empty() { None } else { self.find(derivation_id).await? } {
            Some(record) if record.holder != holder => Err(Status::aborted("another generator holds this derivation")),
            Some(record) => Ok(lease::running(&record)),
            None => Ok(true),
        }
    }

    /// The open flight for this key, which is `own` if there was none.
    async fn choose(&self, own: &Flight, key: &str) -> Result<Flight, Status> {
        loop {
            let (read, now) =
                (self.cell::<Departures>(&own.fingerprint).await?, self.store.now().await.map_err(failed)?);
            let mut next = Departures::default();
            for name in &read.unsettled {
                next.unsettled.extend(rules::is_unsettled(&self.cell(name).await?).then(|| name.clone()));
            }
            for (key, offer) in &read.open {
                let stored = self.cell(&offer.name).await?;
                if rules::is_open(offer, &stored, now) {
                    next.open.insert(key.clone(), offer.clone());
                } else if rules::is_unsettled(&stored) {
                    next.unsettled.push(offer.name.clone());
                }
            }
            if let Some(offer) = next.open.remove(key) {
                return Ok(offer);
            }
            let own = Flight { create_time: Some(convert::timestamp(now)), ..own.clone() };
            next.open.insert(key.to_owned(), own.clone());
            let swap = |stored: &mut Departures, _| {
                if *stored == read {
                    stored.clone_from(&next);
                }
            };
            if self.change(&own.fingerprint, swap).await? == next {
                return Ok(own);
            }
        }
    }

    pub(crate) async fn report(&self, request: SaveFlightRequest) -> Result<Flight, Status> {
        let SaveFlightRequest { name, lease, report } = request;
        let claim = Claim::read(lease).ok_or_else(|| lacks("lease"))?;
        let report = report.ok_or_else(|| lacks("report"))?;
        // The chips go first, since nobody comes back to a flight that has ended.
        if report.result.is_some() && self.cell::<Flight>(&name).await?.holder == claim.holder {
            self.change("", |queue, _| chips::give_back(queue, &name)).await?;
        }
        let flight = self.change(&name, |flight, now| rules::save(flight, &claim, &report, now)).await?;
        // This only spares later readers the flight.
        if report.result.is_some() && !rules::is_unsettled(&flight) {
            let strike = |departures: &mut Departures, _| departures.open.retain(|_, offer| offer.name != name);
            self.change(&flight.fingerprint, strike).await?;
        }
        Ok(flight)
    }

    pub(crate) async fn leave(&self, request: LeaveFlightsRequest) -> Result<Vec<Flight>, Status> {
        let LeaveFlightsRequest { derivation_id: rider, lease, derivation_holder } = request;
        let claim = Claim::read(lease).ok_or_else(|| lacks("lease"))?;
        self.fence(&rider, &derivation_holder).await?;
        let seats = self.change(&rider, |seats: &mut Seats, _| seats.cancelled = true).await?;
        let mut flights = Vec::new();
        for offer in seats.flights.values() {
            let mut gone = Vec::new();
            for other in self.cell::<Flight>(&offer.name).await?.riders.into_iter().filter(|id| *id != rider) {
                if self.find(&other).await?.as_ref().is_none_or(lease::running) {
                    break;
                }
                gone.push(other);
            }
            let leave = |flight: &mut Flight, now| {
                rules::leave(flight, offer, &rider, &gone);
                if flight.riders.is_empty() {
                    rules::take_over(flight, &claim, now);
                }
            };
            flights.push(self.change(&offer.name, leave).await?);
        }
        Ok(flights)
    }

    pub(crate) async fn queue(&self, request: ClaimChipsRequest) -> Result<ClaimChipsResponse, Status> {
        // A holder that wakes after its flight has ended must not take chips that nobody would give back.
        if rules::has_ended(&self.cell(&request.name).await?) {
            return Ok(ClaimChipsResponse::default());
        }
        let queue = self.change("", |queue, now| chips::claim(queue, &request, now)).await?;
        Ok(chips::standing(&queue, &request.name))
    }

    /// The latest time at which an unrecorded run of this preflight may have failed.
    pub(crate) async fn doubt(&self, fingerprint: &str) -> Result<Option<pbjson_types::Timestamp>, Status> {
        let mut latest = None;
        for name in names(&self.cell(fingerprint).await?) {
            let flight = self.cell(name).await?;
            if rules::is_unsettled(&flight) {
                latest = latest.max(rules::doubt(&flight, self.store.now().await.map_err(failed)?));
            }
        }
        Ok(latest.map(convert::timestamp))
    }
}
