//! Keeps reviews of tokens and rights few: each answer is remembered briefly, and wrong tokens are rationed.

use std::{
    future::ready,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::authentication::v1::UserInfo;
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tonic::Status;

use super::{Right, memo::Memo};
use crate::status;

/// How long an answer holds, and so how long a right outlives its removal.
const FRESH: Duration = Duration::from_secs(10);
/// How long to leave an API server alone that did not answer.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a token that was accepted is spared the ration.
const FAMILIAR: Duration = Duration::from_hours(1);
/// The wrong tokens from one address that are reviewed in each [`FRESH`].
const RATION: usize = 20;

/// Whose a token is.
#[derive(Debug)]
pub(super) struct User {
    pub info: UserInfo,
    /// Those of ours that the token is for.
    pub audiences: Vec<String>,
}

#[tonic::async_trait]
pub(super) trait Authorizer: Send + Sync {
    async fn identify(&self, token: String) -> Result<Option<User>, Status>;
    async fn allows(&self, user: UserInfo, right: Right) -> Result<bool, Status>;
}

/// A user, for as long as their token's review holds.
pub(super) struct Session {
    pub user: User,
    authorizer: Arc<dyn Authorizer>,
    rights: Memo<Right, Result<bool, Status>>,
}

impl Session {
    pub(super) fn name(&self) -> &str {
        self.user.info.username.as_deref().unwrap_or_default()
    }

    pub(super) async fn may(&self, right: Right) -> Result<bool, Status> {
        let ask = || {
            let (authorizer, user) = (self.authorizer.clone(), self.user.info.clone());
            async move { with_lifetime(authorizer.allows(user, right).await) }
        };
        self.rights.get(right, ask).await
    }
}

fn with_lifetime<T>(answer: Result<T, Status>) -> (Result<T, Status>, Duration) {
    let lifetime = if answer.is_ok() { FRESH } else { PAUSE };
    (answer, lifetime)
}

type Key = [u8; 32];

pub(super) struct Reviewer {
    authorizer: Arc<dyn Authorizer>,
    sessions: Memo<Key, Result<Option<Arc<Session>>, Status>>,
    accepted: Memo<Key, ()>,
    rations: Memo<Option<IpAddr>, Arc<Ration>>,
}

impl Reviewer {
    pub(super) fn new(authorizer: Arc<dyn Authorizer>) -> Arc<Self> {
        Arc::new(Self { authorizer, sessions: Memo::default(), accepted: Memo::default(), rations: Memo::default() })
    }

    /// `None` if the token is not accepted.
    pub(super) async fn session(
        self: &Arc<Self>,
        token: &str,
        peer: Option<IpAddr>,
    ) -> Result<Option<Arc<Session>>, Status> {
        let key = Sha256::digest(token).into();
        let ration = match self.accepted.has(&key) {
            true => None,
            false => Some(self.rations.get(peer, || ready((Arc::new(Ration::full()), FRESH))).await),
        };
        // Refused here, a flood leaves nothing in memory that could push other callers out.
        if ration.as_ref().is_some_and(|ration| ration.turns.is_closed()) {
            return Err(exhausted());
        }
        let ask = || {
            let (reviewer, token) = (self.clone(), token.to_owned());
            async move { with_lifetime(reviewer.review(key, token, ration).await) }
        };
        self.sessions.get(key, ask).await
    }

    async fn review(
        &self,
        key: Key,
        token: String,
        ration: Option<Arc<Ration>>,
    ) -> Result<Option<Arc<Session>>, Status> {
        let identifying = self.authorizer.identify(token);
        let user = match ration {
            Some(ration) => ration.allow(identifying).await?,
            None => identifying.await?,
        };
        let Some(user) = user else { return Ok(None) };
        self.accepted.get(key, || ready(((), FAMILIAR))).await;
        Ok(Some(Arc::new(Session { user, authorizer: self.authorizer.clone(), rights: Memo::default() })))
    }
}

/// A review takes a turn, and one of a wrong token never gives it back.
struct Ration {
    turns: Semaphore,
    spent: AtomicUsize,
}

impl Ration {
    fn full() -> Self {
        Self { turns: Semaphore::new(RATION), spent: AtomicUsize::new(0) }
    }

    async fn allow(&self, review: impl Future<Output = Result<Option<User>, Status>>) -> Result<Option<User>, Status> {
        let turn = self.turns.acquire().await.map_err(|_| exhausted())?;
        let user = review.await?;
        if user.is_none() {
            turn.forget();
            if self.spent.fetch_add(1, Relaxed) + 1 == RATION {
                self.turns.close();
            }
        }
        Ok(user)
    }
}

fn exhausted() -> Status {
    status::overloaded("too many wrong tokens have come from this address; try again shortly".to_owned(), FRESH)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use futures::future::join_all;
    use tokio::time::{advance, sleep};
    use tonic::Code;

    use super::*;
    use crate::access::table::DERIVE;

    /// Accepts the tokens that start with `good`.
    #[derive(Default)]
    struct Counting {
        asked: AtomicUsize,
        away: AtomicBool,
        revoked: AtomicBool,
    }

    impl Counting {
        async fn answer<T>(&self, answer: T) -> Result<T, Status> {
            self.asked.fetch_add(1, Relaxed);
            sleep(Duration::from_millis(5)).await;
            if self.away.load(Relaxed) { Err(Status::unavailable("away")) } else { Ok(answer) }
        }
    }

    #[tonic::async_trait]
    impl Authorizer for Counting {
        async fn identify(&self, token: String) -> Result<Option<User>, Status> {
            self.answer(token.starts_with("good").then(|| User { info: UserInfo::default(), audiences: Vec::new() }))
                .await
        }

        async fn allows(&self, _: UserInfo, _: Right) -> Result<bool, Status> {
            self.answer(!self.revoked.load(Relaxed)).await
        }
    }

    fn start() -> (Arc<Counting>, Arc<Reviewer>) {
        let counting = Arc::new(Counting::default());
        (counting.clone(), Reviewer::new(counting))
    }

    async fn derives(reviewer: &Arc<Reviewer>, token: impl AsRef<str>, peer: u8) -> Result<bool, Code> {
        let session = reviewer.session(token.as_ref(), Some([192, 0, 2, peer].into())).await;
        let session = session.map_err(|status| status.code())?.ok_or(Code::Unauthenticated)?;
        session.may(DERIVE).await.map_err(|status| status.code())
    }

    #[tokio::test(start_paused = true)]
    async fn two_thousand_calls_at_once_cost_two_reviews_and_a_removed_right_lapses() {
        let (api, reviewer) = start();
        assert_eq!(join_all((0..2000).map(|_| derives(&reviewer, "good", 1))).await, [Ok(true); 2000]);
        assert_eq!(api.asked.load(Relaxed), 2);
        api.revoked.store(true, Relaxed);
        advance(FRESH).await;
        assert_eq!(derives(&reviewer, "good", 1).await, Ok(false));
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_api_server_nobody_is_let_in_on_an_old_answer() {
        let (api, reviewer) = start();
        assert_eq!(derives(&reviewer, "good", 1).await, Ok(true));
        api.away.store(true, Relaxed);
        advance(FRESH).await;
        assert_eq!(join_all((0..100).map(|_| derives(&reviewer, "good", 1))).await, [Err(Code::Unavailable); 100]);
        assert_eq!(api.asked.load(Relaxed), 3);
        api.away.store(false, Relaxed);
        advance(PAUSE).await;
        assert_eq!(derives(&reviewer, "good", 1).await, Ok(true));
    }

    #[tokio::test(start_paused = true)]
    async fn wrong_tokens_are_rationed_and_shut_out_neither_other_addresses_nor_known_callers() {
        let (api, reviewer) = start();
        let fleet = join_all((0..100).map(|number| derives(&reviewer, format!("good{number}"), 1))).await;
        assert_eq!(fleet, [Ok(true); 100]);
        advance(FRESH).await;
        api.asked.store(0, Relaxed);

        let answers = join_all((0..1000).map(|number| derives(&reviewer, format!("bad{number}"), 1))).await;
        let count = |code| answers.iter().filter(|answer| **answer == Err(code)).count();
        assert_eq!((count(Code::Unauthenticated), count(Code::ResourceExhausted)), (RATION, 1000 - RATION));
        for number in 0..10_000 {
            assert_eq!(derives(&reviewer, format!("worse{number}"), 1).await, Err(Code::ResourceExhausted));
        }
        assert_eq!(api.asked.load(Relaxed), RATION);
        assert_eq!(derives(&reviewer, "good0", 1).await, Ok(true));
        assert_eq!(derives(&reviewer, "good and elsewhere", 2).await, Ok(true));
        advance(FRESH).await;
        assert_eq!(derives(&reviewer, "good and new", 1).await, Ok(true));
    }
}
