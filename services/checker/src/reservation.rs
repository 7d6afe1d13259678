//! A run on quota that its job already holds. Sent through a queue again, it could wait for ever behind that job.

use std::time::Duration;

use futures::{StreamExt, stream};
use kube::{
    ResourceExt,
    api::{DynamicObject, ListParams},
};
use preflight_core::{Policy, labels};
use preflight_proto::v1::Reservation;
use serde_json::json;

use crate::{
    api::{self, Namespace},
    objects::{self, each_template, require_of_nodes},
    release::RELEASE_LIMIT,
};

const DELETIONS_AT_ONCE: usize = 32;
const POLL: Duration = Duration::from_millis(100);

/// Moves a workload from where the cluster policy sends preflights to where the job will run.
pub(crate) fn occupy(workload: &mut DynamicObject, reservation: &Reservation, policy: &Policy) {
    workload.labels_mut().remove(labels::QUEUE);
    each_template(&mut workload.data, &mut |template| {
        let spec = &mut template["spec"];
        if let Some(selector) = spec.get_mut("nodeSelector").and_then(|selector| selector.as_object_mut()) {
            selector.retain(|key, _| !policy.selects_by(key));
        }
        for label in &reservation.node_labels {
            require_of_nodes(spec, &json!({"key": label.key, "operator": "In", "values": label.values}));
        }
    });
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
            let unasked = left.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
            let delete = |pod: kube::core::PartialObjectMeta<DynamicObject>| async move {
                // The garbage collector takes what we cannot.
                api::delete(pods, &pod.name_any(), pod.uid()).await.ok();
            };
            stream::iter(unasked).for_each_concurrent(DELETIONS_AT_ONCE, delete).await;
            tokio::time::sleep(POLL).await;
        }
    };
    api::within(RELEASE_LIMIT, gone).await.is_ok()
}
