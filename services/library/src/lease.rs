//! Who may write a derivation, and what becomes of one whose holder has died.
//!
//! A lease that lapses is open to a repeat of the request and, if the work is recorded, to any generator. If nobody
//! comes, a reader ends the derivation. One that has ended never changes.

use std::time::Duration;

use jiff::Timestamp;
use preflight_proto::v1::{Derivation, Lease, Record, State};
use preflight_rpc::{convert, ending};

const LONGEST: Duration = Duration::from_hours(1);
/// How long recorded work waits for a generator. The results of its flights must outlast this.
pub(crate) const WORK_KEEPS: Duration = Duration::from_hours(12);
/// How long a cancellation waits for a generator to take the derivation over and release its chips.
const CANCELLATION_KEEPS: Duration = Duration::from_secs(10);

pub(crate) struct Claim {
    pub holder: String,
    duration: Duration,
}

impl Claim {
    pub(crate) fn read(lease: Option<Lease>) -> Option<Self> {
        let Lease { holder, duration } = lease.filter(|lease| !lease.holder.is_empty())?;
        Some(Self { holder, duration: convert::from_duration(duration?)?.min(LONGEST) })
    }

    pub(crate) fn end(&self, now: Timestamp) -> Option<pbjson_types::Timestamp> {
        Some(convert::timestamp(now + self.duration))
    }

    pub(crate) fn grant(&self, record: Record, now: Timestamp) -> Record {
        let wait = if record.work.is_some() { WORK_KEEPS } else { self.duration };
        Record {
            holder: self.holder.clone(),
            lease_end_time: self.end(now),
            abandon_time: self.end(now + wait),
            ..record
        }
    }

    pub(crate) fn take_over(&self, record: &Record, now: Timestamp) -> Option<Record> {
        (running(record) && has_come(record.lease_end_time, now)).then(|| self.grant(record.clone(), now))
    }

    /// A holder that was only slow keeps a lapsed lease, as long as nobody has acted on the lapse.
    pub(crate) fn save(&self, record: &Record, derivation: &Derivation, now: Timestamp) -> Option<Record> {
        (running(record) && record.holder == self.holder).then(|| {
            let work = record.work.as_ref().filter(|_| derivation.state() == State::Running).cloned();
            self.grant(Record { derivation: Some(derivation.clone()), work, ..record.clone() }, now)
        })
    }
}

pub(crate) fn flagged(record: &Record) -> Option<Record> {
    (running(record) && !record.cancel_requested).then(|| Record { cancel_requested: true, ..record.clone() })
}

/// The record ended, if its holder has gone and nobody has come to finish it.
pub(crate) fn abandoned(record: &Record, now: Timestamp) -> Option<Record> {
    let wait = if record.work.is_some() { CANCELLATION_KEEPS } else { Duration::ZERO };
    let unwanted = record.cancel_requested && has_come(record.lease_end_time, now - wait);
    if !running(record) || !(unwanted || has_come(record.abandon_time, now)) {
        return None;
    }
    let mut record = Record { work: None, ..record.clone() };
    let state = if record.cancel_requested { State::Cancelled } else { State::Failed };
    ending::cut_short(record.derivation.as_mut()?, state, ending::abandoned());
    Some(record)
}

pub(crate) fn running(record: &Record) -> bool {
    record.derivation.as_ref().is_some_and(|derivation| derivation.state() == State::Running)
}

/// An end that is not set has come.
pub(crate) fn has_come(end: Option<pbjson_types::Timestamp>, now: Timestamp) -> bool {
    end.and_then(convert::from_timestamp).is_none_or(|time| time <= now)
}

#[cfg(test)]
mod tests {
    use preflight_proto::v1::Outcome;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn claim(holder: &str) -> Claim {
        Claim { holder: holder.into(), duration: Duration::from_secs(10) }
    }

    fn held() -> Record {
        let derivation = Derivation { state: State::Running.into(), ..Default::default() };
        claim("first").grant(Record { derivation: Some(derivation), ..Default::default() }, at(0))
    }

    #[test]
    fn a_lapsed_lease_passes_on_and_shuts_the_old_holder_out() {
        let derivation = held().derivation.unwrap();
        assert_eq!(claim("second").take_over(&held(), at(9)), None);
        assert_eq!(claim("second").save(&held(), &derivation, at(11)), None);

        let renewed = claim("first").save(&held(), &derivation, at(11)).unwrap();
        assert_eq!(claim("second").take_over(&renewed, at(12)), None);

        let taken = claim("second").take_over(&held(), at(10)).unwrap();
        assert_eq!(claim("first").save(&taken, &derivation, at(11)), None);
    }

    #[test]
    fn an_abandoned_derivation_ends_inconclusive_for_good() {
        assert_eq!(abandoned(&held(), at(19)), None);
        let ended = abandoned(&held(), at(20)).unwrap();
        let derivation = ended.derivation.clone().unwrap();
        assert_eq!((derivation.state(), derivation.verdict.unwrap().outcome()), (State::Failed, Outcome::Inconclusive));

        assert_eq!(claim("first").save(&ended, &held().derivation.unwrap(), at(21)), None);
        assert_eq!(claim("second").take_over(&ended, at(21)), None);
        assert_eq!((abandoned(&ended, at(99)), flagged(&ended)), (None, None));
    }

    #[test]
    fn recorded_work_waits_for_a_generator_and_goes_when_the_derivation_ends() {
        let record = claim("first").grant(Record { work: Some(Default::default()), ..held() }, at(0));
        assert_eq!(abandoned(&record, at(3600)), None);
        assert_eq!(abandoned(&record, at(13 * 3600)).unwrap().work, None);
        assert_eq!(abandoned(&flagged(&record).unwrap(), at(19)), None);
        assert!(abandoned(&flagged(&record).unwrap(), at(20)).is_some());

        let save = |state: State| {
            claim("first").save(&record, &Derivation { state: state.into(), ..Default::default() }, at(1)).unwrap().work
        };
        assert_eq!((save(State::Running).is_some(), save(State::Succeeded)), (true, None));
    }

    #[test]
    fn cancelling_waits_only_for_a_live_holder() {
        let record = flagged(&held()).unwrap();
        assert_eq!(abandoned(&record, at(9)), None);
        assert_eq!(abandoned(&record, at(10)).unwrap().derivation.unwrap().state(), State::Cancelled);
    }
}
