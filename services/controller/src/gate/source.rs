//! From a Workload to the job that it stands for, as that job will run.

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use preflight_core::{json::Json, yaml};
use preflight_live::{Error, Kinds, group_of};
use preflight_proto::v1::Reservation;
use serde_json::Value;

use super::{
    Gate,
    decision::{Decision, Reason},
    flavors::{self, Flavors},
    workload::{self, Workload},
};
use crate::{derivations::backoff, jobs};

/// Long enough for an API server to restart.
const PATIENCE: Duration = Duration::from_secs(90);

pub(super) struct Source {
    pub manifest: String,
    pub reservation: Reservation,
}

impl Gate {
    /// The error is the decision on a job that is not to be derived.
    pub(super) async fn source(&self, workload: &Workload) -> Result<Source, Decision> {
        if !jobs::is_workload(&workload.owner) {
            return Err(Reason::NotDerived.because("The Workload belongs to no job of a kind that Preflight reads."));
        }
        let fetched = (|| self.fetch(workload)).retry(backoff(PATIENCE)).when(Error::is_passing).await;
        let (mut objects, flavors) = fetched.map_err(|error| Reason::OwnFault.because(error))?;
        let job = objects.first().ok_or_else(|| Reason::NotDerived.because("The Workload's job does not exist."))?;
        let mut assigned = workload.pod_sets.iter().flat_map(|set| &set.flavors);

        if jobs::is_preflight(job) && workload.namespace == self.context.config.test_namespace {
            return Err(Reason::OwnPreflight.because(""));
        } else if workload::opts_out(job) {
            return Err(Reason::OptedOut.because(""));
        } else if let Some(name) = assigned.find(|name| !flavors.contains_key(*name)) {
            return Err(Reason::OwnFault.because(format!("The job's ResourceFlavor {name} does not exist.")));
        }
        let reservation = flavors::apply(&mut objects, &workload.pod_sets, &flavors)
            .map_err(|set| Reason::NotDerived.because(format!("The job has no pod template for the pod set {set}.")))?;
        Ok(Source { manifest: yaml::write(&objects), reservation })
    }

    /// The job and what it refers to, or nothing if it is gone; and its flavors.
    async fn fetch(&self, workload: &Workload) -> Result<(Vec<Value>, Flavors), Error> {
        let _turn = self.inquiries.acquire().await;
        let objects = async {
            let owner = &workload.owner;
            let (group, kind) = (group_of(owner["apiVersion"].text()), owner["kind"].text());
            let kinds = self.kinds_with(group, kind).await?;
            let Some(kind) = kinds.find(group, kind) else { return Ok(Vec::new()) };
            match kind.get(&workload.namespace, owner["name"].text()).await? {
                Some(job) if job["metadata"]["uid"] == owner["uid"] => kinds.bundle(job).await,
                _ => Ok(Vec::new()),
            }
        };
        tokio::try_join!(objects, self.kueue.flavors(workload))
    }

    /// The cluster's kinds, discovered again if this one may have been installed since.
    async fn kinds_with(&self, group: &str, kind: &str) -> Result<Arc<Kinds>, Error> {
        let mut kinds = self.kinds.lock().await;
        if kinds.find(group, kind).is_none() {
            *kinds = Arc::new(Kinds::discover(&self.context.cluster).await?);
        }
        Ok(Arc::clone(&kinds))
    }
}
