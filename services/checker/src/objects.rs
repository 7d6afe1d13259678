//! The objects of a run: their names, their marks, and the pod templates within them.

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};
use preflight_core::{Stamp, Verified, json::Json, labels, settings::Timeouts};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::spec::{holds_chips, needs_one_pool, require_of_nodes};

/// On each object that a checker made, and on no preflight that was created by hand. Its value stands for the derivation.
pub(crate) const MADE_FOR: &str = "preflight.internal/derivation";
/// When, by the run's own deadlines, the object should be long gone: this many seconds after its creation.
pub(crate) const LIFETIME: &str = "preflight.internal/lifetime-seconds";
/// What was chosen for the run, so that another checker can stamp the same objects.
const CHOSEN: &str = "preflight.internal/chosen";

/// The label that tells nodes apart. It need not be a node's name.
pub(crate) const HOST_NAME: &str = "kubernetes.io/hostname";

/// The kinds of workload, as API version and kind.
pub(crate) const WORKLOADS: [(&str, &str); 4] = [
    ("batch/v1", "Job"),
    ("jobset.x-k8s.io/v1alpha2", "JobSet"),
    ("ray.io/v1", "RayJob"),
    ("kubeflow.org/v2beta1", "MPIJob"),
];

/// A short stand-in for a text, fit for a name or a label.
pub(crate) fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

/// The name of an attempt's objects. A repeated request thus finds the run that the first one made.
pub(crate) fn run_name(derivation_id: &str, attempt: i32) -> String {
    format!("preflight-{}", digest(&format!("{attempt}/{derivation_id}")))
}

/// An object with the marks by which it is cancelled and swept.
pub(crate) fn marked(object: Value, derivation_id: &str, lifetime_seconds: u64) -> serde_json::Result<DynamicObject> {
    let mut object: DynamicObject = serde_json::from_value(object)?;
    object.labels_mut().insert(MADE_FOR.to_owned(), digest(derivation_id));
    object.annotations_mut().insert(LIFETIME.to_owned(), lifetime_seconds.to_string());
    Ok(object)
}

/// What the checker chooses for one run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Chosen {
    pub nonce: String,
    pub salt: u32,
    /// Node pools to keep away from.
    pub avoid: Vec<String>,
    /// The only nodes to use, by their host name labels. Empty means any.
    pub hosts: Vec<String>,
}

impl Chosen {
    pub(crate) fn fresh() -> Self {
        let random = uuid::Uuid::new_v4;
        // Never zero, which a preflight that is run by hand uses.
        let salt = random().as_fields().0 % 9_999 + 1;
        Self { nonce: random().simple().to_string(), salt, avoid: Vec::new(), hosts: Vec::new() }
    }

    /// What was chosen for a workload that is in the cluster.
    pub(crate) fn of(workload: &DynamicObject) -> Option<Self> {
        let (nonce, salt, avoid, hosts) = serde_json::from_str(workload.annotations().get(CHOSEN)?).ok()?;
        Some(Self { nonce, salt, avoid, hosts }).filter(|chosen| chosen.salt < 10_000)
    }
}

/// The objects of one run, ready to create.
#[derive(Debug, Clone)]
pub(crate) struct Plan {
    pub name: String,
    pub chosen: Chosen,
    pub dependents: Vec<DynamicObject>,
    pub workload: DynamicObject,
}

impl Plan {
    pub(crate) fn new(
        verified: &Verified,
        (name, derivation_id): (&str, &str),
        timeouts: Timeouts,
        chosen: Chosen,
    ) -> serde_json::Result<Self> {
        let mut objects = verified.stamp(&Stamp { name, nonce: &chosen.nonce, salt: chosen.salt, timeouts });
        for (key, operator, values) in [(labels::NODE_POOL, "NotIn", &chosen.avoid), (HOST_NAME, "In", &chosen.hosts)] {
            if !values.is_empty() {
                let rule = json!({"key": key, "operator": operator, "values": values});
                each_template(&mut objects.workload, &mut |template| require_of_nodes(&mut template["spec"], &rule));
            }
        }
        let lifetime = (timeouts.queue + timeouts.start + timeouts.run).as_secs();
        let mark = |object| marked(object, derivation_id, lifetime);
        let dependents = objects.dependents.into_iter().map(mark).collect::<serde_json::Result<_>>()?;
        let mut workload = mark(objects.workload)?;
        workload
            .annotations_mut()
            .insert(CHOSEN.to_owned(), json!([chosen.nonce, chosen.salt, chosen.avoid, chosen.hosts]).to_string());
        Ok(Self { name: name.to_owned(), chosen, dependents, workload })
    }

    pub(crate) fn kind(&self) -> &str {
        self.workload.types.as_ref().map_or("", |types| &types.kind)
    }

    /// The template of the pods that must share one node pool, if any must.
    pub(crate) fn one_pool_template(&self) -> Option<Value> {
        self.templates().into_values().find(|template| needs_one_pool(&template["spec"]))
    }

    /// The specs of the pods that hold chips.
    pub(crate) fn specs_with_chips(&self) -> Vec<Value> {
        self.templates().into_values().map(|mut template| template["spec"].take()).filter(holds_chips).collect()
    }

    /// The pod templates, by role.
    pub(crate) fn templates(&self) -> BTreeMap<String, Value> {
        let mut templates = BTreeMap::new();
        each_template(&mut self.workload.data.clone(), &mut |template| {
            templates.insert(template["metadata"]["labels"][labels::ROLE].text().to_owned(), template.clone());
        });
        templates
    }
}

/// Each kind keeps its pod templates elsewhere, but all carry a role.
pub(crate) fn each_template(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    value.each_mut(&mut |value| {
        if value.at("spec").at("containers").is_array() && value["metadata"]["labels"][labels::ROLE].is_string() {
            visit(value);
        }
    });
}

/// The selector of a run's objects and pods.
pub(crate) fn selector(run: &str) -> String {
    format!("{}={run}", labels::RUN)
}
