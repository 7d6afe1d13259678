//! A run on quota that its job already holds. Sent through a queue again, it could wait for ever behind that job.

use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{Policy, labels};
use preflight_proto::v1::Reservation;
use serde_json::json;

use crate::{objects::each_template, spec::require_of_nodes};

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
