//! Derivations: the rules of [`lease`], applied to the store.

use jiff::Timestamp;
use preflight_proto::v1::{Derivation, OpenDerivationRequest, Record, Repeat};
use preflight_store::{RecordKey, Revised};
use tonic::{Code, Status};

use crate::{
    Library, failed, lacks,
    lease::{self, Claim},
};

/// How many lapsed derivations one claim looks at.
const LAPSED_AT_ONCE: u16 = 8;

pub(crate) fn key_of(record: &Record) -> RecordKey {
    RecordKey::Id(record.derivation.as_ref().map_or_default(|derivation| derivation.id.clone()))
}

/// The record for anyone but a generator that is taking it over.
pub(crate) fn without_work(record: Record) -> Record {
    Record { work: None, ..record }
}

impl Library {
    /// Applies a rule, which returns `None` to change nothing, and starts again if someone else got there first.
    pub(crate) async fn amend(
        &self,
        key: RecordKey,
        rule: impl Fn(&Record, Timestamp) -> Option<Record>,
    ) -> Result<Record, Status> {
        loop {
            let Some(Revised { record, revision }) = self.store.record(key.clone()).await.map_err(failed)? else {
                let (RecordKey::Id(id) | RecordKey::RequestId(id)) = key;
                return Err(Status::not_found(format!("there is no derivation {id:.80}")));
            };
            if !lease::running(&record) {
                return Ok(record);
            }
            let Some(record) = rule(&record, self.store.now().await.map_err(failed)?) else { return Ok(record) };
            if self.store.replace_record(Revised { record: record.clone(), revision }).await.map_err(failed)? {
                return Ok(record);
            }
        }
    }

    pub(crate) async fn load(&self, key: RecordKey) -> Result<Record, Status> {
        self.amend(key, lease::abandoned).await.map(without_work)
    }

    /// `None` for a derivation that no generator has recorded, as when a checker is called directly.
    pub(crate) async fn find(&self, id: &str) -> Result<Option<Record>, Status> {
        match self.load(RecordKey::Id(id.to_owned())).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    pub(crate) async fn open(&self, request: OpenDerivationRequest) -> Result<Record, Status> {
        let OpenDerivationRequest { derivation, request_digest, lease, work, source_manifest } = request;
        let derivation = derivation.filter(|derivation| !derivation.id.is_empty()).ok_or_else(|| lacks("id"))?;
        let claim = Claim::read(lease);
        let mut offered = Record {
            derivation: Some(derivation),
            request_digest: request_digest.clone(),
            source_manifest,
            ..Record::default()
        };
        if lease::running(&offered) {
            let claim = claim.as_ref().ok_or_else(|| lacks("lease"))?;
            offered = claim.grant(Record { work, ..offered }, self.store.now().await.map_err(failed)?);
        }
        let offered_key = key_of(&offered);
        let record = self.store.insert_record(offered).await.map_err(failed)?.record;
        if record.request_digest != request_digest {
            return Err(Status::already_exists("this request_id was already used for another request; use a new one"));
        }
        if claim.is_none() && key_of(&record) == offered_key {
            // The caller has the rest.
            let derivation =
                record.derivation.map(|it| Derivation { id: it.id, state: it.state, ..Derivation::default() });
            return Ok(Record { derivation, request_digest, ..Record::default() });
        }
        let Some(claim) = claim.filter(|claim| lease::running(&record) && claim.holder != record.holder) else {
            return Ok(without_work(record));
        };
        let record = self.amend(key_of(&record), |record, now| claim.take_over(record, now)).await?;
        Ok(if record.holder == claim.holder { record } else { without_work(record) })
    }

    pub(crate) async fn repeat(&self, repeats: Vec<Repeat>) -> Result<Vec<bool>, Status> {
        let ended = |Repeat { derivation, request_digest, bulk_key }| {
            let derivation = derivation.filter(|derivation| !derivation.id.is_empty()).ok_or_else(|| lacks("id"))?;
            let rest = Record { derivation: Some(derivation), request_digest, ..Record::default() };
            if lease::running(&rest) {
                return Err(Status::invalid_argument("the derivation has not ended"));
            }
            Ok((rest, bulk_key))
        };
        self.store.insert_repeats(repeats.into_iter().map(ended).collect::<Result<_, _>>()?).await.map_err(failed)
    }

    pub(crate) async fn save(&self, derivation: Derivation, claim: Claim) -> Result<Record, Status> {
        let key = RecordKey::Id(derivation.id.clone());
        self.amend(key, |record, now| claim.save(record, &derivation, now)).await.map(without_work)
    }

    pub(crate) async fn claim(&self, claim: Claim) -> Result<Option<Record>, Status> {
        let rule = |record: &Record, now| {
            lease::abandoned(record, now).or_else(|| claim.take_over(record, now).filter(|it| it.work.is_some()))
        };
        let now = self.store.now().await.map_err(failed)?;
        for lapsed in self.store.lapsed_records(now, LAPSED_AT_ONCE).await.map_err(failed)? {
            let record = self.amend(key_of(&lapsed.record), rule).await?;
            if record.holder == claim.holder {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }
}
