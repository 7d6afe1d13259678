//! Work that nobody waits for: each piece is done once, a few at a time, and put off while it cannot be done.

use std::time::Duration;

use preflight_proto::v1::{Derivation, DeriveRequest, LookupRequest, LookupResponse, Options};
use preflight_rpc::status;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use crate::{Context, derivations::slice_chips, state::State};

/// A job that ended longer ago than this gives no chore, so what was done need not be remembered for much longer.
pub(crate) const MAX_AGE: Duration = Duration::from_hours(30 * 24);
const AT_ONCE: usize = 4;
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_mins(10);

/// Why a chore was not done.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Undone {
    /// It will be tried again.
    #[error("{0}")]
    Later(String),
    /// Trying again would not help.
    #[error("{0}")]
    Never(String),
}

impl From<Status> for Undone {
    fn from(failure: Status) -> Self {
        // A request id that is taken: the job was derived, and one of its ConfigMaps has changed since.
        let is_final = status::refusal(&failure).is_some() || failure.code() == Code::AlreadyExists;
        if is_final { Self::Never(failure.message().to_owned()) } else { Self::Later(failure.message().to_owned()) }
    }
}

impl From<preflight_live::Error> for Undone {
    fn from(error: preflight_live::Error) -> Self {
        Self::Later(error.to_string())
    }
}

pub(crate) struct Chores {
    done: State,
    turns: Semaphore,
}

impl Chores {
    pub(crate) fn new(state: &State) -> Self {
        Self { done: state.expiring(2 * MAX_AGE), turns: Semaphore::new(AT_ONCE) }
    }

    /// Does a chore for a job, unless any leader has done the one with this key.
    pub(crate) async fn once<F>(&self, key: &str, job: &str, chore: impl Fn() -> F)
    where
        F: Future<Output = Result<(), Undone>>,
    {
        let mut pause = FIRST_PAUSE;
        loop {
            let attempt = async {
                let _turn = self.turns.acquire().await;
                if self.done.get::<bool>(key).await?.is_some() {
                    return Ok(());
                }
                match chore().await {
                    Err(Undone::Never(why)) => tracing::info!(job, "not derived: {why}"),
                    done_or_put_off => done_or_put_off?,
                }
                Ok::<_, Undone>(self.done.put(key, &true).await?)
            };
            let Err(why) = attempt.await else { return };
            if pause == FIRST_PAUSE {
                tracing::warn!("{job} is put off: {why}");
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}

impl Context {
    pub(crate) async fn look_up(&self, source: &str) -> Result<LookupResponse, Status> {
        let request = LookupRequest { source_manifest: source.to_owned(), options: None };
        Ok(self.generator.clone().lookup(request).await?.into_inner())
    }

    /// Derives a job that was looked up, as any caller would, but within the day's budget.
    pub(crate) async fn derive_unattended(
        &self,
        key: &str,
        source_manifest: String,
        found: &LookupResponse,
        options: Options,
    ) -> Result<Derivation, Undone> {
        let request =
            DeriveRequest { source_manifest, request_id: key.to_owned(), options: Some(options), ..Default::default() };
        let chips = slice_chips(found.shape.as_ref());
        let derivation = self.budget.derive(&self.generator, request, chips, &CancellationToken::new()).await?;
        derivation.ok_or_else(|| Undone::Later(format!("today's budget has no room for a slice of {chips} chips")))
    }
}
