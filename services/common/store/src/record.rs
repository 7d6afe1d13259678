//! How every store keeps derivations, and for how long.

use std::time::Duration;

use jiff::Timestamp;
use preflight_proto::{
    bulk,
    v1::{Record, State},
};
use prost::Message;

use crate::Result;

/// How many derivations one write may drop, so that no write is slow after a burst or a lowered limit.
pub(crate) const DROPPED_AT_ONCE: u32 = 16;

/// How much history is kept. Each derivation that ends drops the earliest past the limit, with their events.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    /// How many ended derivations that spent chips or model calls are kept, and how many that spent nothing. They are
    /// counted apart, so that a flood of static checks cannot push out the record of a run.
    pub derivations: u32,
    /// None goes sooner than this after its end, so that its caller can still fetch it.
    pub grace: Duration,
}

impl Default for Retention {
    fn default() -> Self {
        Self { derivations: 10_000, grace: Duration::from_mins(1) }
    }
}

/// Which index a record is in. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Running = 0,
    Free = 1,
    Paid = 2,
}

/// A record, taken apart for storing. Times are in microseconds.
pub(crate) struct Row {
    pub id: String,
    /// An imported derivation has none, so that no request is answered from a file.
    pub request_id: Option<String>,
    /// Its place in the history is the first free one from here.
    pub created: i64,
    pub standing: Standing,
    /// When its lease ends, or when it ended.
    pub until: i64,
    /// Those of its standing that ended by then may go when it is written. An import drops nothing.
    pub drops_until: Option<i64>,
    pub summary: Vec<u8>,
    /// The record, less its bulk.
    pub rest: Vec<u8>,
    /// A record with only its [`bulk`].
    pub bulk: Vec<u8>,
    /// The bulk is stored once, under this.
    pub hash: Vec<u8>,
}

impl Row {
    /// The record is taken apart to save copying it, and is whole again when this returns.
    pub(crate) fn new(record: &mut Record, retention: Retention, now: Timestamp) -> Self {
        let (now, mut large) = (now.as_microsecond(), Record::default());
        bulk::swap(record, &mut large);
        let (bulk, summary, rest) = (large.encode_to_vec(), summary(record).encode_to_vec(), record.encode_to_vec());
        bulk::swap(record, &mut large);
        let derivation = record.derivation.get_or_insert_default();

        let past = |time: Option<_>| time.map_or(now, |time| microseconds(time).clamp(1, now));
        let spent = derivation.usage.is_some_and(|usage| usage.slice_runs > 0 || usage.model_calls > 0);
        let (standing, until) = match derivation.state() {
            State::Running => (Standing::Running, record.lease_end_time.map_or(0, microseconds)),
            _ => (if spent { Standing::Paid } else { Standing::Free }, past(derivation.end_time)),
        };
        let drops = standing != Standing::Running && !derivation.imported;
        Self {
            id: derivation.id.clone(),
            request_id: Some(derivation.request_id.clone()).filter(|id| !id.is_empty() && !derivation.imported),
            created: past(derivation.create_time),
            standing,
            until,
            drops_until: drops.then(|| now.saturating_sub(retention.grace.as_micros().try_into().unwrap_or(i64::MAX))),
            summary,
            rest,
            hash: bulk::key(&bulk),
            bulk,
        }
    }

    /// The rows of records that come with the key of their bulk in place of it.
    pub(crate) fn of_repeats(repeats: Vec<(Record, Vec<u8>)>, retention: Retention, now: Timestamp) -> Vec<Self> {
        let row = |(mut rest, hash)| Self { hash, bulk: Vec::new(), ..Self::new(&mut rest, retention, now) };
        repeats.into_iter().map(row).collect()
    }
}

/// Puts the two parts of a [`Row`] together again.
pub(crate) fn join(rest: &[u8], bulk: &[u8]) -> Result<Record> {
    let mut record = Record::decode(rest)?;
    record.merge(bulk)?;
    Ok(record)
}

/// What may move to another library: what happened, without the lease or the means to carry on.
pub fn history(record: Record) -> Record {
    Record { derivation: record.derivation, source_manifest: record.source_manifest, ..Record::default() }
}

fn microseconds(time: pbjson_types::Timestamp) -> i64 {
    time.seconds.saturating_mul(1_000_000).saturating_add(i64::from(time.nanos / 1000))
}

/// A record as lists show it: without manifests, changes and hosts.
pub fn summary(record: &Record) -> Record {
    let mut record = record.clone();
    bulk::swap(&mut record, &mut Record::default());
    if let Some(derivation) = &mut record.derivation {
        derivation.recipe_skeleton.clear();
        if let Some(verdict) = &mut derivation.verdict {
            verdict.not_covered.clear();
            verdict.findings.truncate(1);
        }
        if let Some(progress) = &mut derivation.progress {
            progress.hosts.clear();
        }
    }
    record
}
