//! What the gate has under way for each Workload, and how often it has sent it back.
//!
//! Only the leader writes it, so it is read from the library once. Kueue's own `retryCount` would not do: older versions
//! have none, and retries would never end.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use preflight_proto::v1::Derivation;
use serde::{Deserialize, Serialize};
use tokio::{sync::OnceCell, time::timeout};
use tonic::{Code, Status};

use crate::state::State;

const PREFIX: &str = "gate/";
/// The checker gives pods a minute to go.
const CANCEL_LIMIT: Duration = Duration::from_secs(90);

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Page {
    /// A run that may be on the job's chips.
    pub run: Option<Run>,
    /// The ids of the holds that ended in a retry.
    pub retried: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    pub hold: String,
    pub derivation: String,
}

pub(super) struct Ledger {
    state: State,
    loaded: OnceCell<()>,
    /// By the Workload's UID.
    pages: Mutex<HashMap<String, Page>>,
}

impl Ledger {
    pub(super) fn new(state: State) -> Self {
        Self { state, loaded: OnceCell::new(), pages: Mutex::default() }
    }

    /// Reads what earlier leaders left, unless that has been done.
    pub(super) async fn load(&self) -> Result<(), Status> {
        let load = || async {
            let pages = self.state.list::<Page>(PREFIX).await?;
            self.pages().extend(pages.into_iter().map(|(key, page)| (key[PREFIX.len()..].to_owned(), page)));
            Ok(())
        };
        self.loaded.get_or_try_init(load).await.copied()
    }

    pub(super) fn page(&self, uid: &str) -> Page {
        self.pages().get(uid).cloned().unwrap_or_default()
    }

    pub(super) fn uids(&self) -> Vec<String> {
        self.pages().keys().cloned().collect()
    }

    /// Changes a page. No answer depends on the library's taking it: this leader remembers, at least.
    pub(super) async fn amend(&self, uid: &str, change: impl FnOnce(&mut Page)) {
        let (before, key) = (self.page(uid), format!("{PREFIX}{uid}"));
        let mut page = before.clone();
        change(&mut page);
        let saved = if page == before {
            Ok(())
        } else if page == Page::default() {
            self.pages().remove(uid);
            self.state.remove(&key).await
        } else {
            self.pages().insert(uid.to_owned(), page.clone());
            self.state.put(&key, &page).await
        };
        if let Err(status) = saved {
            tracing::warn!("the next leader will not know what the gate did for Workload {uid}: {}", status.message());
        }
    }

    /// Has `cancel` end the derivation on a page, if any. It stays there until its pods are known to be gone.
    pub(super) async fn end_run<F>(&self, uid: &str, cancel: impl FnOnce(String) -> F) -> bool
    where
        F: Future<Output = Result<Derivation, Status>>,
    {
        let Some(run) = self.page(uid).run else { return true };
        let cancelled = timeout(CANCEL_LIMIT, cancel(run.derivation.clone())).await;
        match cancelled.unwrap_or_else(|_| Err(Status::deadline_exceeded("no answer in time"))) {
            Err(status) if status.code() != Code::NotFound => {
                tracing::warn!("cannot end the derivation {}: {}", run.derivation, status.message());
                false
            }
            _ => {
                self.amend(uid, |page| page.run = None).await;
                true
            }
        }
    }

    /// Ends any run of another hold. A page has room for one, and a run that it lost would never be cancelled.
    pub(super) async fn make_way<F>(
        &self,
        uid: &str,
        hold: &str,
        cancel: impl FnOnce(String) -> F,
    ) -> Result<(), Status>
    where
        F: Future<Output = Result<Derivation, Status>>,
    {
        let is_clear = self.page(uid).run.is_none_or(|run| run.hold == hold) || self.end_run(uid, cancel).await;
        is_clear.ok_or_else(|| Status::unavailable("an earlier run for this job could not be ended"))
    }

    fn pages(&self) -> MutexGuard<'_, HashMap<String, Page>> {
        self.pages.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use preflight_rpc::Services;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_run_is_forgotten_only_once_it_is_known_to_have_ended() {
        let ledger = Ledger::new(State::new(Services::default().into_channel().library()));
        let run = Some(Run { hold: "hold".to_owned(), derivation: "derivation".to_owned() });
        for ending in [Ok(Derivation::default()), Err(Status::not_found(""))] {
            ledger.amend("job", |page| page.run.clone_from(&run)).await;
            assert!(!ledger.end_run("job", |_| ready(Err(Status::unavailable("")))).await);
            assert!(!ledger.end_run("job", |_| pending()).await);
            assert_eq!(ledger.page("job").run, run);

            assert!(ledger.end_run("job", |_| ready(ending)).await);
            assert_eq!(ledger.uids(), [""; 0]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_later_hold_may_run_only_once_the_earlier_run_has_ended() {
        let ledger = Ledger::new(State::new(Services::default().into_channel().library()));
        let run = Some(Run { hold: "earlier".to_owned(), derivation: "derivation".to_owned() });
        ledger.amend("job", |page| page.run.clone_from(&run)).await;
        let cancelled = |_| ready(Ok(Derivation::default()));
        ledger.make_way("job", "earlier", cancelled).await.unwrap();
        ledger.make_way("job", "later", |_| ready(Err(Status::unavailable("")))).await.unwrap_err();
        assert_eq!(ledger.page("job").run, run);

        ledger.make_way("job", "later", cancelled).await.unwrap();
        assert_eq!(ledger.page("job").run, None);
    }
}
