//! Who may join, hold and write a flight.

use std::time::Duration;

use jiff::Timestamp;
use preflight_proto::v1::{Flight, FlightReport, FlightStage, Outcome};
use preflight_rpc::convert;

use crate::lease::{Claim, has_come};

/// How long after its lease has lapsed a flight is still expected to be taken over.
const TAKEOVER: Duration = Duration::from_mins(1);

pub(super) fn has_ended(flight: &Flight) -> bool {
    flight.report.as_ref().is_some_and(|report| report.result.is_some())
}

/// Whether a check that is on no flight may join this one. `stored` is empty until someone has boarded.
pub(super) fn is_open(offer: &Flight, stored: &Flight, now: Timestamp) -> bool {
    let wanted = stored.name.is_empty() || !stored.riders.is_empty();
    wanted && !has_ended(stored) && !has_come(stored.lease_end_time.or(offer.create_time), now - TAKEOVER)
}

/// Whether the flight will never answer this derivation, which did not open it and so may try another.
pub(super) fn has_stranded(flight: &Flight, rider: &str) -> bool {
    let lost = flight.report.as_ref().is_some_and(|report| report.lost);
    flight.derivation_id != rider && !flight.left.iter().any(|id| id == rider) && (lost || flight.riders.is_empty())
}

fn open(flight: &mut Flight, offer: &Flight) {
    if flight.name.is_empty() {
        *flight = Flight { riders: vec![offer.derivation_id.clone()], ..offer.clone() };
    }
}

pub(super) fn join(flight: &mut Flight, offer: &Flight, rider: &str) {
    open(flight, offer);
    if !flight.riders.is_empty() && !flight.riders.iter().chain(&flight.left).any(|id| id == rider) {
        flight.riders.push(rider.to_owned());
    }
}

/// The riders that have `gone` for good do not keep the flight going for nobody.
pub(super) fn leave(flight: &mut Flight, offer: &Flight, rider: &str, gone: &[String]) {
    open(flight, offer);
    if !has_ended(flight) && !flight.riders.is_empty() && !flight.left.iter().any(|id| id == rider) {
        flight.riders.retain(|id| id != rider && !gone.contains(id));
        flight.left.extend(gone.iter().cloned().chain([rider.to_owned()]));
    }
}

pub(super) fn take_over(flight: &mut Flight, claim: &Claim, now: Timestamp) {
    if !has_ended(flight) && has_come(flight.lease_end_time, now) {
        (flight.holder, flight.lease_end_time) = (claim.holder.clone(), claim.end(now));
    }
}

/// A holder that was only slow keeps a lapsed lease, as long as nobody has acted on the lapse.
pub(super) fn save(flight: &mut Flight, claim: &Claim, report: &FlightReport, now: Timestamp) {
    let is_late = flight.report.as_ref().is_some_and(|stored| stored.sequence >= report.sequence);
    if flight.holder == claim.holder && !has_ended(flight) && !is_late {
        flight.report = Some(report.clone());
        flight.lease_end_time = if has_ended(flight) { Some(convert::timestamp(now)) } else { claim.end(now) };
    }
}

/// Whether it has made a run that the library lacks, or may yet.
pub(super) fn is_unsettled(flight: &Flight) -> bool {
    let lacks_run = |report: &FlightReport| report.stage() != FlightStage::Unspecified && !report.settled;
    !flight.name.is_empty() && (!has_ended(flight) || flight.report.as_ref().is_some_and(lacks_run))
}

/// When its run may have failed, if that is so and the library has not been told.
pub(super) fn doubt(flight: &Flight, now: Timestamp) -> Option<Timestamp> {
    let report = flight.report.as_ref().filter(|it| it.stage() != FlightStage::Unspecified && !it.settled)?;
    let failed = report.run.iter().flat_map(|run| &run.verdict).any(|verdict| verdict.outcome() == Outcome::Fail);
    let last_heard = flight.lease_end_time.and_then(convert::from_timestamp)?;
    (failed || last_heard <= now).then(|| last_heard.min(now))
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::{CheckResult, Lease, Run, Verdict};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn claim(holder: &str) -> Claim {
        Claim::read(Some(Lease { holder: holder.into(), duration: Some(convert::duration(Duration::from_secs(10))) }))
            .unwrap()
    }

    fn offer() -> Flight {
        let create_time = Some(convert::timestamp(at(0)));
        Flight { name: "run".into(), derivation_id: "opener".into(), create_time, ..Flight::default() }
    }

    fn held() -> Flight {
        let mut flight = Flight::default();
        join(&mut flight, &offer(), "rider");
        take_over(&mut flight, &claim("first"), at(0));
        flight
    }

    fn submitted(sequence: i64) -> FlightReport {
        FlightReport { sequence, stage: FlightStage::Submitted.into(), ..FlightReport::default() }
    }

    fn saved(mut flight: Flight, holder: &str, report: FlightReport, second: i64) -> Flight {
        save(&mut flight, &claim(holder), &report, at(second));
        flight
    }

    #[test]
    fn only_the_holders_latest_report_counts_and_a_result_is_final() {
        let mut flight = saved(held(), "first", submitted(2), 1);
        assert_eq!(saved(flight.clone(), "first", FlightReport { sequence: 1, ..Default::default() }, 2), flight);
        take_over(&mut flight, &claim("second"), at(10));
        assert_eq!(flight.holder, "first");
        take_over(&mut flight, &claim("second"), at(11));
        assert_eq!(saved(flight.clone(), "first", submitted(9), 12), flight);

        let ended = saved(flight, "second", FlightReport { result: Some(CheckResult::default()), ..submitted(3) }, 12);
        let mut later = saved(ended.clone(), "second", submitted(4), 13);
        take_over(&mut later, &claim("third"), at(99));
        leave(&mut later, &offer(), "rider", &[]);
        assert!(has_ended(&ended) && later == ended);
    }

    #[test]
    fn a_flight_is_cancelled_when_its_last_live_rider_leaves() {
        let mut flight = held();
        leave(&mut flight, &offer(), "opener", &[]);
        join(&mut flight, &offer(), "opener");
        assert_eq!(flight.riders, ["rider"]);

        let mut flight = held();
        leave(&mut flight, &offer(), "rider", &["opener".to_owned()]);
        join(&mut flight, &offer(), "late");
        assert!(flight.riders.is_empty() && !is_open(&offer(), &flight, at(1)));
        assert_eq!(["opener", "rider", "late"].map(|id| has_stranded(&flight, id)), [false, false, true]);
    }

    #[test]
    fn nobody_joins_a_flight_that_has_long_been_without_a_holder() {
        assert_eq!([69, 70].map(|second| is_open(&offer(), &held(), at(second))), [true, false]);
        assert_eq!([59, 60].map(|second| is_open(&offer(), &Flight::default(), at(second))), [true, false]);
    }

    #[test]
    fn a_run_casts_doubt_once_it_has_failed_or_gone_silent_and_until_it_is_recorded() {
        assert_eq!(doubt(&held(), at(99)), None);
        let running = saved(held(), "first", submitted(1), 0);
        assert_eq!((doubt(&running, at(9)), doubt(&running, at(99))), (None, Some(at(10))));

        let verdict = Some(Verdict { outcome: Outcome::Fail.into(), ..Verdict::default() });
        let failed = FlightReport { run: Some(Run { verdict, ..Run::default() }), ..submitted(2) };
        assert_eq!(doubt(&saved(running.clone(), "first", failed, 1), at(2)), Some(at(2)));

        for settled in [false, true] {
            let report = FlightReport { result: Some(CheckResult::default()), settled, ..submitted(2) };
            let ended = saved(running.clone(), "first", report, 3);
            assert_eq!((doubt(&ended, at(4)), is_unsettled(&ended)), ((!settled).then_some(at(3)), !settled));
        }
    }
}
