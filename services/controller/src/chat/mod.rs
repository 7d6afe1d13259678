//! Tells a Google Chat or Slack channel of verdicts and regressions.
//!
//! A notice goes into an outbox in the library, where the next leader finds it. Its key is marked as said before it is
//! sent, so that nothing is said twice.

mod notice;
mod webhook;

use std::{collections::VecDeque, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use preflight_rpc::{LibraryClient, metrics::Counter};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, mpsc};
use tonic::Status;

use self::{notice::MESSAGE_BYTES, webhook::PACE};
pub use self::{
    notice::Notice,
    webhook::{BadUrl, Webhook},
};
use crate::state::State;

const OUTBOX: &str = "chat/outbox/";
const SAID: &str = "chat/said/";
const WAITS_FOR: Duration = Duration::from_hours(24);
const REMEMBERED_FOR: Duration = Duration::from_hours(30 * 24);
/// Notices that wait in memory, at each of two steps.
const BACKLOG: usize = 4_096;
const BETWEEN_NOTICES: &str = "\n\n";

static NOTICES: Counter<1> = Counter::new("chat_notices", "Notices that were posted to chat, or dropped", ["result"]);

/// Where notices are handed in. The default one says nothing.
#[derive(Debug, Clone, Default)]
pub struct Chat(Option<mpsc::Sender<Notice>>);

/// Delivers them.
pub struct Courier {
    webhook: Option<Webhook>,
    outbox: State,
    said: State,
    handed_in: Mutex<mpsc::Receiver<Notice>>,
}

/// With no webhook, nothing is said or stored.
pub fn open(webhook: Option<Webhook>, library: LibraryClient) -> (Chat, Courier) {
    let (sender, handed_in) = mpsc::channel(BACKLOG);
    let chat = Chat(webhook.is_some().then_some(sender));
    let [outbox, said] = [WAITS_FOR, REMEMBERED_FOR].map(|lifetime| State::new(library.clone()).expiring(lifetime));
    (chat, Courier { webhook, outbox, said, handed_in: Mutex::new(handed_in) })
}

impl Chat {
    /// Returns at once, whatever becomes of the notice.
    pub fn say(&self, notice: Notice) {
        if let Some(Err(refused)) = self.0.as_ref().map(|sender| sender.try_send(notice)) {
            NOTICES.inc(["dropped"]);
            tracing::warn!(subject = refused.into_inner().subject, "chat is too far behind, and drops a notice");
        }
    }
}

/// A notice in the outbox: when it came, its id, and its text.
type Letter = (Timestamp, String, String);

impl Courier {
    /// Never ends. It may be dropped at any time, and run again.
    pub async fn run(&self) {
        let Some(webhook) = &self.webhook else { return std::future::pending().await };
        let client = match webhook.client() {
            Ok(client) => client,
            Err(error) => {
                tracing::error!("chat is off: {}", preflight_rpc::status::root_cause(&error));
                return std::future::pending().await;
            }
        };
        let left = patiently(|| self.outbox.list::<Letter>(OUTBOX)).await;
        let mut left: Vec<_> = left.into_iter().map(|(_, letter)| letter).collect();
        left.sort();
        let (filed, to_send) = mpsc::channel(BACKLOG);
        tokio::join!(self.file(webhook, filed), self.send(webhook, &client, left.into(), to_send));
    }

    async fn file(&self, webhook: &Webhook, filed: mpsc::Sender<Letter>) {
        let mut handed_in = self.handed_in.lock().await;
        while let Some(notice) = handed_in.recv().await {
            let id = hex::encode(Sha256::digest(&notice.key));
            let (said, waiting) = (format!("{SAID}{id}"), format!("{OUTBOX}{id}"));
            if patiently(|| self.said.get::<String>(&said)).await.is_none() {
                let letter = (Timestamp::now(), id, notice.text(webhook.service()));
                patiently(|| self.outbox.put(&waiting, &letter)).await;
                filed.send(letter).await.ok();
            }
        }
        std::future::pending().await
    }

    async fn send(
        &self,
        webhook: &Webhook,
        client: &reqwest::Client,
        mut waiting: VecDeque<Letter>,
        mut filed: mpsc::Receiver<Letter>,
    ) {
        loop {
            if waiting.is_empty() {
                waiting.extend(filed.recv().await);
            }
            // Before and not after, since another leader may just have posted.
            tokio::time::sleep(PACE).await;
            let (mut texts, mut bytes) = (Vec::new(), 0);
            while let Some(letter) = waiting.pop_front().or_else(|| filed.try_recv().ok()) {
                let (_, id, text) = &letter;
                if bytes + text.len() > MESSAGE_BYTES && !texts.is_empty() {
                    waiting.push_front(letter);
                    break;
                } else if self.claim(id).await {
                    bytes += text.len() + BETWEEN_NOTICES.len();
                    texts.push(letter.2);
                }
            }
            if texts.is_empty() {
                continue;
            }
            let posted = webhook.post(client, &texts.join(BETWEEN_NOTICES)).await;
            NOTICES.add([if posted.is_ok() { "posted" } else { "dropped" }], texts.len() as f64);
            if let Err(failure) = posted {
                tracing::warn!(notices = texts.len(), "cannot post to {webhook:?}: {failure}");
            }
        }
    }

    /// Takes a notice out of the outbox, and says whether it is ours to send.
    async fn claim(&self, id: &str) -> bool {
        let (said, waiting, ours) = (format!("{SAID}{id}"), format!("{OUTBOX}{id}"), uuid::Uuid::new_v4().to_string());
        let mark = |holder: Option<String>| holder.or_else(|| Some(ours.clone()));
        let holder = patiently(|| self.said.update(&said, mark)).await;
        patiently(|| self.outbox.remove(&waiting)).await;
        holder.as_ref() == Some(&ours)
    }
}

/// Waits out a library that is down: without it, nothing can be said safely.
async fn patiently<T, F: Future<Output = Result<T, Status>>>(call: impl FnMut() -> F) -> T {
    let backoff = ExponentialBuilder::new().without_max_times();
    let complain = |status: &Status, _| tracing::warn!("chat waits for the library: {}", status.message());
    call.retry(backoff).notify(complain).await.expect("the retries never run out")
}
