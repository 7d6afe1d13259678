//! Gives a decided run's chips back.

use std::{collections::BTreeSet, time::Duration};

use futures::{
    StreamExt,
    stream::{self, FuturesUnordered},
};
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use preflight_live::explain;

use crate::{
    api::{self, Namespace},
    follow::Follower,
    objects, submit,
};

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

    /// Goes by the watch, which also tells when each pod let its chips go.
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
                deletions.push(delete_pod(&pods, name, Some(uid)));
            }
            if (self.listed || self.forbidden.is_some()) && deletions.is_empty() && !self.holds_chips() {
                return;
            }
            tokio::select! {
                Some(update) = self.updates.recv() => self.apply(update),
                Some(()) = deletions.next() => {}
                () = tokio::time::sleep(TICK) => {}
            }
            while let Ok(update) = self.updates.try_recv() {
                self.apply(update);
            }
        }
    }

    pub(crate) fn holds_chips(&self) -> bool {
        let has_chips = |role: &String| self.expected.has_chips(role);
        self.seen.pods.values().any(|pod| pod.bound_at.is_some() && pod.released_at.is_none() && has_chips(&pod.role))
    }
}

/// Waits until a deleted run has no pod left, not even one that has ended. Says whether that came about.
pub(crate) async fn vacate(namespace: &Namespace, run: &str) -> bool {
    let (pods, params) = (&namespace.pods(), ListParams::default().labels(&objects::selector(run)));
    let gone = async {
        loop {
            let left = api::call(api::PATIENTLY, || pods.list_metadata(&params)).await?.items;
            if left.is_empty() {
                return Ok(());
            }
            let unasked = stream::iter(left.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()));
            unasked.for_each_concurrent(DELETIONS_AT_ONCE, |pod| delete_pod(pods, pod.name_any(), pod.uid())).await;
            tokio::time::sleep(TICK).await;
        }
    };
    api::within(RELEASE_LIMIT, gone).await.is_ok()
}

/// The garbage collector would do this too, but at its rate limit: seconds for a gang of 64.
async fn delete_pod(pods: &Api<DynamicObject>, name: String, uid: Option<String>) {
    if let Err(error) = api::delete(pods, &name, uid).await {
        tracing::debug!(error = explain(&error), "leaving a pod to the garbage collector");
    }
}
