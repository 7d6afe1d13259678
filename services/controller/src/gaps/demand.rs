//! The recent jobs: those in the cluster, and those that the history of derivations remembers.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use preflight_live::Kinds;
use preflight_proto::v1::{Derivation, ListDerivationsRequest, LookupRequest, Outcome, Shape};
use preflight_rpc::{GeneratorClient, convert};
use tonic::{Code, Status};

use crate::{jobs, monitor::idle};

const PAGE_SIZE: i32 = 1_000;
const MOST_PAGES: usize = 20;
const JOBS_AT_ONCE: usize = 8;

/// A recent job.
#[derive(Debug, Clone)]
pub(super) struct Demand {
    pub title: String,
    pub shape: Shape,
    /// Of its preflight. Empty if none can be derived.
    pub fingerprint: String,
    /// Why it has no preflight, or how that last failed. Empty otherwise.
    pub obstacle: String,
    /// Known only of a job that is in the cluster.
    pub manifest: Option<String>,
}

/// The latest derivation of each source, newest first.
pub(super) async fn remembered(generator: &GeneratorClient, since: Timestamp) -> Result<Vec<Demand>, Status> {
    let (mut generator, mut found, mut seen) = (generator.clone(), Vec::new(), HashSet::new());
    let mut request = ListDerivationsRequest { page_size: PAGE_SIZE, ..ListDerivationsRequest::default() };
    for _ in 0..MOST_PAGES {
        let page = generator.list_derivations(request.clone()).await?.into_inner();
        for derivation in page.derivations.into_iter().filter(|it| !it.imported && !idle::asked_for(it)) {
            if derivation.create_time.and_then(convert::from_timestamp).is_none_or(|created| created < since) {
                return Ok(found);
            } else if seen.insert(derivation.source.clone()) {
                found.extend(of_derivation(derivation));
            }
        }
        if page.next_page_token.is_empty() {
            break;
        }
        request.page_token = page.next_page_token;
    }
    Ok(found)
}

fn of_derivation(derivation: Derivation) -> Option<Demand> {
    let (fingerprint, verdict) =
        (derivation.preflight.unwrap_or_default().fingerprint, derivation.verdict.unwrap_or_default());
    let obstacle =
        if fingerprint.is_empty() || verdict.outcome() == Outcome::Fail { verdict.summary } else { String::new() };
    Some(Demand { title: derivation.source, shape: derivation.shape?, fingerprint, obstacle, manifest: None })
}

/// The namespaces' jobs that have not ended, or that ended since then, and after them the others that are remembered.
pub(super) async fn with_live(
    remembered: Vec<Demand>,
    (cluster, namespaces): (&kube::Client, &[String]),
    generator: &GeneratorClient,
    since: Timestamp,
) -> Result<Vec<Demand>, Status> {
    let unread = |error: preflight_live::Error| Status::unavailable(error.to_string());
    let kinds = Kinds::discover(cluster).await.map_err(unread)?;
    let listed = jobs::list(&kinds, namespaces).await.map_err(unread)?;
    let recent: Vec<_> = listed.into_iter().filter(|job| job.ended.is_none_or(|ended| ended >= since)).collect();
    let looked_up = stream::iter(&recent).map(|job| of_job(job, &kinds, generator)).buffered(JOBS_AT_ONCE);
    let mut found: Vec<Demand> = looked_up.try_collect::<Vec<_>>().await?.into_iter().flatten().collect();

    let failures: HashMap<_, _> = remembered.iter().rev().map(|job| (&job.fingerprint, &job.obstacle)).collect();
    for job in found.iter_mut().filter(|job| !job.fingerprint.is_empty()) {
        job.obstacle = failures.get(&job.fingerprint).map_or_default(|why| why.to_string());
    }
    let live: HashSet<_> = recent.iter().map(jobs::Job::title).collect();
    found.extend(remembered.into_iter().filter(|job| !live.contains(&job.title)));
    Ok(found)
}

/// `None`, with a warning, if not even its shape can be read.
async fn of_job(job: &jobs::Job, kinds: &Kinds, generator: &GeneratorClient) -> Result<Option<Demand>, Status> {
    let title = format!("{}/{}", job.namespace, job.title());
    let left_out = |why: &dyn std::fmt::Display| {
        tracing::warn!("{title} is left out: {why}");
        Ok(None)
    };
    let manifest = match job.source(kinds).await {
        Ok(manifest) => manifest,
        Err(error) => return left_out(&error),
    };
    let request = LookupRequest { source_manifest: manifest.clone(), ..LookupRequest::default() };
    let found = match generator.clone().lookup(request).await {
        Err(status) if status.code() == Code::InvalidArgument => return left_out(&status.message()),
        found => found?.into_inner(),
    };
    let obstacle = "No preflight can be derived; `preflight derive` says why".to_owned();
    Ok(found.shape.map(|shape| Demand {
        title,
        shape,
        fingerprint: found.fingerprint,
        obstacle,
        manifest: Some(manifest),
    }))
}
