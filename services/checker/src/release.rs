//! Gives a decided run's chips back.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};

use crate::{api, follow::Follower, submit};

/// Past this, a pod that is still there is on a node that no longer answers.
pub(crate) const RELEASE_LIMIT: Duration = Duration::from_secs(60);
const DELETIONS_AT_ONCE: usize = 32;
const TICK: Duration = Duration::from_millis(100);

impl Follower<'_> {
    /// Deletes the run and waits until no pod of it holds chips. Says whether that came about.
    pub(crate) async fn release(&mut self) -> bool {
        // The workload goes first, or its controller would replace the pods.
        let (namespace, run) = (self.namespace, self.run);
        let chips = async {
            let removed = submit::remove(namespace, std::slice::from_ref(&run.workload)).await;
            tokio::time::timeout(RELEASE_LIMIT, self.remove_pods()).await.is_ok() && removed
        };
        tokio::join!(chips, submit::remove(namespace, &run.dependents)).0
    }

    /// The garbage collector would do this too, but at its rate limit: seconds for a gang of 64.
    async fn remove_pods(&mut self) {
        let pods = self.namespace.pods();
        let (mut asked, mut deletions) = (BTreeSet::new(), FuturesUnordered::new());
        loop {
            self.look_at_nodes();
            let unasked = self.live.iter().filter(|(name, _)| !asked.contains(*name));
            let next: Vec<_> =
                unasked.take(DELETIONS_AT_ONCE - deletions.len()).map(|(n, u)| (n.clone(), u.clone())).collect();
            for (name, uid) in next {
                asked.insert(name.clone());
                let pods = pods.clone();
                deletions.push(async move { api::delete(&pods, &name, Some(uid)).await });
            }
            if (self.listed || self.forbidden.is_some()) && deletions.is_empty() && !self.holds_chips() {
                return;
            }
            tokio::select! {
                Some(update) = self.updates.recv() => self.apply(update),
                Some(deleted) = deletions.next() => {
                    if let Err(error) = deleted {
                        tracing::debug!(error = api::explain(&error), "leaving a pod to the garbage collector");
                    }
                }
                () = tokio::time::sleep(TICK) => {}
            }
            while let Ok(update) = self.updates.try_recv() {
                self.apply(update);
            }
        }
    }

    pub(crate) fn holds_chips(&self) -> bool {
        let has_chips = |role: &String| self.expected.roles.iter().any(|it| it.name == *role && it.chips > 0);
        self.seen.pods.values().any(|pod| pod.bound_at.is_some() && pod.released_at.is_none() && has_chips(&pod.role))
    }
}
