//! Leader election on a Kubernetes Lease.
//!
//! No clocks are compared. A candidate takes a lease that it has itself seen unchanged for the whole duration, and a
//! leader that cannot renew stands down before that can have happened.

use std::time::Duration;

use backon::Retryable;
use k8s_openapi::jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{Api, ResourceExt, api::PostParams};
use preflight_live::{code, explain};
use preflight_rpc::metrics::Gauge;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::derivations::backoff;

const NAME: &str = "preflight-controller";
/// A lease that is given up is taken within this time, however long it would have lasted.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

static LEADS: Gauge<0> = Gauge::new("controller_leader", "Whether this controller leads", []);

/// How replicas agree on a leader.
#[derive(Debug, Clone)]
pub struct Election {
    /// Where the Lease is.
    pub namespace: String,
    /// This replica's name, which no other process has.
    pub identity: String,
    /// How long after a leader's death the next one begins.
    pub duration: Duration,
}

/// Runs `work` during each term as leader, until `stop`. The lease is then given up, so that nobody waits it out.
pub(crate) async fn campaign<F: Future>(
    cluster: &kube::Client,
    election: &Election,
    stop: &CancellationToken,
    work: impl Fn() -> F,
) {
    let leases = Api::namespaced(cluster.clone(), &election.namespace);
    let mut candidate = Candidate { leases, election, seen: (None, Instant::now()), complaint: None };
    LEADS.set([], 0);
    let terms = async {
        loop {
            let won = candidate.win().await;
            let _leads = LEADS.hold([], 1);
            tracing::info!("this controller now leads");
            tokio::select! {
                biased;
                () = candidate.keep(won) => tracing::warn!("this controller has lost its lease, and stands by"),
                _ = work() => return,
            }
        }
    };
    stop.run_until_cancelled(terms).await;
    // A renewal that was already on its way may still get there first.
    let resigning = (|| candidate.resign()).retry(backoff(candidate.pause())).when(|error| code(error) == Some(409));
    timeout(candidate.term(), resigning).await.ok();
}

struct Candidate<'a> {
    leases: Api<Lease>,
    election: &'a Election,
    /// The lease's last resource version, and when we first saw it.
    seen: (Option<String>, Instant),
    /// The last error that was logged, so that it is not logged at every try.
    complaint: Option<String>,
}

impl Candidate<'_> {
    fn pause(&self) -> Duration {
        (self.election.duration / 7).min(LONGEST_PAUSE)
    }

    /// How long a renewal lets us lead.
    fn term(&self) -> Duration {
        self.election.duration * 2 / 3
    }

    /// Returns when the lease is ours, with the time at which we asked for it.
    async fn win(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            if timeout(self.term(), self.claim()).await == Ok(Some(true)) {
                return asked;
            }
            sleep(self.pause()).await;
        }
    }

    /// Returns when the lease may be another's.
    async fn keep(&mut self, mut renewed: Instant) {
        loop {
            let (deadline, pause) = (renewed + self.term(), self.pause());
            let renewal = async {
                sleep(pause).await;
                (Instant::now(), self.claim().await)
            };
            match timeout_at(deadline, renewal).await {
                Ok((asked, Some(true))) => renewed = asked,
                Ok((_, None)) => {}
                Ok((_, Some(false))) | Err(_) => return,
            }
        }
    }

    /// Takes or renews the lease if that is allowed, and says whether it is ours. `None` if that is not known.
    async fn claim(&mut self) -> Option<bool> {
        let claimed = self.try_claim().await;
        let complaint = claimed.as_ref().err().filter(|error| code(error) != Some(409)).map(explain);
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("cannot claim the Lease {NAME} in {}: {cause}", self.election.namespace);
        }
        self.complaint = complaint;
        claimed.ok()
    }

    async fn try_claim(&mut self) -> kube::Result<bool> {
        let mut lease = self.leases.get_opt(NAME).await?.unwrap_or_default();
        if lease.resource_version() != self.seen.0 {
            self.seen = (lease.resource_version(), Instant::now());
        }
        let (spec, now) = (lease.spec.get_or_insert_default(), MicroTime(Timestamp::now()));
        let holder = spec.holder_identity.replace(self.election.identity.clone()).unwrap_or_default();
        if holder != self.election.identity {
            let duration = Duration::from_secs(spec.lease_duration_seconds.unwrap_or_default().unsigned_abs().into());
            if !holder.is_empty() && self.seen.1.elapsed() < duration {
                return Ok(false);
            }
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.election.duration.as_secs_f64().ceil() as i32);
        // The resource version makes this fail if another candidate has written since.
        match lease.metadata.name.replace(NAME.to_owned()) {
            Some(_) => self.leases.replace(NAME, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(true)
    }

    async fn resign(&self) -> kube::Result<()> {
        let mut lease = self.leases.get(NAME).await?;
        if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.election.identity) {
            self.leases.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
