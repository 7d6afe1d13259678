//! What should be tested next, from the cluster's pools, recent jobs and the library.

mod demand;
mod rank;

use std::time::Duration;

use jiff::Timestamp;
use preflight_proto::v1::{DeriveRequest, Shape, Verdict};
use preflight_rpc::{CheckerClient, GeneratorClient, LibraryClient, ending};
use serde::Serialize;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::{
    budget::Budget,
    derivations::slice_chips,
    monitor::{Survey, history, idle, survey},
};

/// Something that has not been tested.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    /// Those of the recent jobs that rely on it, and at least one slice's. For pools, all that they have.
    pub chips_at_risk: u64,
    /// What is lacking.
    pub kind: Kind,
    /// A stored preflight, a job, or pools.
    pub subject: String,
    /// One slice.
    pub shape: Shape,
    /// One sentence for a person.
    pub reason: String,
    /// The recent jobs that rely on it.
    pub jobs: Vec<String>,
    /// What came of trying to close it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<Attempt>,
    #[serde(skip)]
    test: Option<Test>,
    /// The version to test on. Empty if any will do.
    #[serde(skip)]
    node_version: String,
}

/// The kinds of gap, gravest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Kind {
    /// Its preflight did not pass when it last ran.
    Failing,
    /// No preflight can be derived for the job, as when no recipe knows its program.
    Underivable,
    /// The library has no preflight of the job.
    NoPreflight,
    /// Nothing has passed on such hardware at its node version.
    UntestedPool,
    /// The preflight is stored, and has not passed on this cluster.
    Unverified,
    /// The preflight has not run on a node version that it could now get.
    NewNodeVersion,
    /// Its last pass is old.
    Stale,
}

/// What came of trying to close a gap.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Attempt {
    /// Nothing was started, for this reason.
    Skipped(String),
    /// A derivation was made.
    Ended {
        /// Its id.
        derivation_id: String,
        /// Its verdict.
        verdict: Box<Verdict>,
    },
}

/// What would close a gap.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Test {
    /// A stored preflight, by name.
    Stored(String),
    /// A job's manifest.
    Derive(String),
}

/// The services that are asked.
pub struct Clients {
    /// Has the history, looks jobs up, and runs.
    pub generator: GeneratorClient,
    /// Describes the cluster.
    pub checker: CheckerClient,
    /// Has the preflights.
    pub library: LibraryClient,
}

impl Clients {
    /// The gaps, by chips at risk. Recent jobs are those derived within `window`, and those of the namespaces given.
    pub async fn gaps(
        &self,
        live: Option<(&kube::Client, &[String])>,
        window: Duration,
        max_age: Duration,
    ) -> Result<Vec<Gap>, Status> {
        let survey = Survey::take(&self.checker, &self.library).await?;
        let since = survey.now.checked_sub(window).unwrap_or(Timestamp::MIN);
        let mut jobs = demand::remembered(&self.generator, since).await?;
        if let Some(live) = live {
            jobs = demand::with_live(jobs, live, &self.generator, since).await?;
        }
        Ok(rank::rank(&survey, &jobs, max_age))
    }

    /// Tests the first `most` gaps that can be tested now, one at a time, on idle slices and within the budget.
    pub async fn close(
        &self,
        gaps: &mut [Gap],
        most: usize,
        budget: &Budget,
        cancel: &CancellationToken,
        mut on_start: impl FnMut(&Gap),
    ) -> Result<(), Status> {
        let (mut made, mut pools) = (Vec::<(Test, String, Attempt)>::new(), None);
        for gap in gaps {
            let Some(test) = gap.test.clone() else { continue };
            let covers = |version: &str| gap.node_version.is_empty() || gap.node_version == version;
            if let Some((.., attempt)) = made.iter().find(|(made, version, _)| *made == test && covers(version)) {
                gap.run = Some(attempt.clone());
                continue;
            } else if made.len() >= most || cancel.is_cancelled() {
                continue;
            }
            if pools.is_none() {
                pools = Some(survey::pools(&self.checker, true).await?.1);
            }
            let mut idle = pools.iter().flatten().filter(|pool| history::has_idle_slice(pool, &gap.shape));
            let attempt = if idle.any(|pool| pool.node_versions.iter().any(|version| covers(version))) {
                on_start(gap);
                self.attempt(gap, test.clone(), budget, cancel).await?
            } else {
                Attempt::Skipped("no slice is idle".to_owned())
            };
            if matches!(attempt, Attempt::Ended { .. }) {
                made.push((test, gap.node_version.clone(), attempt.clone()));
                pools = None;
            }
            gap.run = Some(attempt);
        }
        Ok(())
    }

    async fn attempt(
        &self,
        gap: &Gap,
        test: Test,
        budget: &Budget,
        cancel: &CancellationToken,
    ) -> Result<Attempt, Status> {
        let request = idle::request("", &gap.node_version);
        let request = match test {
            Test::Stored(preflight_name) => DeriveRequest { preflight_name, ..request },
            Test::Derive(source_manifest) => DeriveRequest { source_manifest, ..request },
        };
        Ok(match budget.derive(&self.generator, request, slice_chips(Some(&gap.shape)), cancel).await {
            Ok(Some(ended)) => match ending::refusal(&ended) {
                Some(refusal) => Attempt::Skipped(refusal.message().to_owned()),
                None => Attempt::Ended { derivation_id: ended.id, verdict: ended.verdict.unwrap_or_default().into() },
            },
            Ok(None) => Attempt::Skipped("today's budget has no room for it".to_owned()),
            Err(status) if matches!(status.code(), Code::InvalidArgument | Code::NotFound) => {
                Attempt::Skipped(status.message().to_owned())
            }
            Err(status) => return Err(status),
        })
    }
}
