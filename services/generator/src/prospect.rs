//! What is known of a request at once. Identical requests that wait together share it.

use std::{
    mem,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use preflight_proto::{
    bulk,
    v1::{CheckResult, Derivation, DeriveRequest, RecallRequest, Record, Repeat, State},
};
use preflight_rpc::ending;
use prost::Message;
use tonic::Status;

use crate::{Generator, agent, check, plan::Plan};

/// Past this, a checker that has not said whether it knows the answer is asked for a whole check.
const RECALL_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct Prospect {
    pub plan: Plan,
    /// The hash of its request, once one with an id has come.
    pub request_digest: OnceLock<String>,
    /// The checker's result, if it has one at once.
    recalled: Option<CheckResult>,
    has_answered: AtomicBool,
    /// Its answers differ only in their ids and times, and so have one bulk.
    bulk_key: OnceLock<Vec<u8>>,
}

impl Generator {
    pub(crate) async fn prospect(&self, request: DeriveRequest) -> Result<Arc<Prospect>, Status> {
        let plan = self.plan(request).await?;
        let mut recalled = None;
        if plan.check.is_some() {
            let (mut checker, check) = (self.checker.clone(), plan.check.clone());
            let answer = tokio::time::timeout(RECALL_LIMIT, checker.recall(RecallRequest { check })).await;
            recalled = answer.ok().and_then(|answer| answer.ok()?.into_inner().result);
        }
        Ok(Arc::new(Prospect {
            plan,
            request_digest: OnceLock::new(),
            recalled,
            has_answered: false.into(),
            bulk_key: OnceLock::new(),
        }))
    }

    /// The derivation ended, if that takes neither the cluster nor a model.
    pub(crate) fn known_answer(
        &self,
        Prospect { plan, recalled, .. }: &Prospect,
        fresh: impl Fn() -> Derivation,
    ) -> Option<Derivation> {
        let mut derivation = (plan.check.is_none() || recalled.is_some()).then(fresh)?;
        match recalled {
            Some(result) => check::conclude(&mut derivation, result.clone()),
            None => ending::close(&mut derivation, State::Succeeded),
        }
        derivation.verdict.get_or_insert_default().findings.extend_from_slice(&plan.notes);
        let wants_agent = |unknown| !agent::stands(&mut derivation, unknown) && self.agents_for(unknown).is_some();
        (!plan.unknown.as_ref().is_some_and(wants_agent)).then_some(derivation)
    }

    /// Records a known answer without sending its bulk, unless it is the prospect's first. Says whether that worked.
    /// The derivation is taken apart to save copying it, and is whole again when this returns.
    pub(crate) async fn record_repeat(
        &self,
        prospect: &Prospect,
        ended: &mut Derivation,
        request_digest: &str,
    ) -> bool {
        if !prospect.has_answered.swap(true, Ordering::Relaxed) {
            return false;
        }
        let (mut rest, mut large) =
            (Record { derivation: Some(mem::take(ended)), ..Record::default() }, Record::default());
        bulk::swap(&mut rest, &mut large);
        let key = prospect.bulk_key.get_or_init(|| {
            large.source_manifest.clone_from(&prospect.plan.source_manifest);
            bulk::key(&large.encode_to_vec())
        });
        let repeat = Repeat {
            derivation: rest.derivation.clone(),
            request_digest: request_digest.to_owned(),
            bulk_key: key.clone(),
        };
        bulk::swap(&mut rest, &mut large);
        *ended = rest.derivation.unwrap_or_default();
        self.repeats.record(repeat).await
    }
}
