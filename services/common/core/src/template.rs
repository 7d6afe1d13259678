//! A preflight's objects with their name and deadlines left open. This is what a fingerprint covers, and what each run
//! is stamped from.

use std::convert::Infallible;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    canonical,
    expectation::StepProof,
    json::Json,
    launcher,
    memo::{Key, Memo},
    pod,
    settings::Timeouts,
    yaml,
};

/// Stands for the name of the preflight, or of one run.
pub(crate) const NAME: &str = "__preflight_name__";
/// Stands for the deadline of a pod that holds chips.
pub(crate) const POD_DEADLINE: &str = "__preflight_pod_deadline__";
/// Stands for the deadline of the workload, and of pods that wait with it for capacity.
pub(crate) const WORKLOAD_DEADLINE: &str = "__preflight_workload_deadline__";
/// The volume that holds the launcher.
pub(crate) const LAUNCHER_VOLUME: &str = "preflight";
/// The variables that tie evidence to one run.
pub(crate) const RUN_VARIABLES: [&str; 2] = ["PREFLIGHT_NONCE", "PREFLIGHT_SALT"];
/// Lets the checker's own clock run out first, so that it can say why.
const DEADLINE_SLACK_SECONDS: u64 = 5;

/// All that the checker sets for one run.
#[derive(Debug, Clone)]
pub struct Stamp<'a> {
    /// Begins the name of every object, and is the value of [`RUN`](crate::labels::RUN). A DNS label of at most 32 bytes.
    pub name: &'a str,
    /// `PREFLIGHT_NONCE`.
    pub nonce: &'a str,
    /// `PREFLIGHT_SALT`. Below 10,000, so that the sum fits 32 bits.
    pub salt: u32,
    /// The deadlines follow from these.
    pub timeouts: Timeouts,
}

/// The objects of one run.
#[derive(Debug, Clone, PartialEq)]
pub struct Objects {
    /// ConfigMaps and Services: created first, then given the workload as their owner.
    pub dependents: Vec<Value>,
    /// A Job, JobSet, RayJob or MPIJob.
    pub workload: Value,
}

pub(crate) fn hash(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

/// Up to the launcher's end, which is most of it, nearly every preflight's JSON is the same.
fn hash_with_launcher(blanked: &str) -> String {
    static BEGUN: Memo<Sha256> = Memo::new();
    let [before, launcher, after] = launcher::AS_JSON.fill(blanked);
    let begin = || Ok::<_, Infallible>(Sha256::new().chain_update(before).chain_update(launcher));
    let Ok(begun) = BEGUN.get_or_make(Key::of(before), begin);
    hex::encode(begun.chain_update(after).finalize())
}

fn deadlines(timeouts: Timeouts) -> (u64, u64) {
    let pod = (timeouts.start + timeouts.run).as_secs() + DEADLINE_SLACK_SECONDS;
    (pod, pod + timeouts.queue.as_secs())
}

/// A description with its placeholders filled in.
pub(crate) fn fill(text: &str, name: &str, timeouts: Timeouts) -> String {
    if !text.contains("__preflight_") {
        return text.to_owned();
    }
    let (pod, workload) = deadlines(timeouts);
    text.replace(NAME, name).replace(POD_DEADLINE, &pod.to_string()).replace(WORKLOAD_DEADLINE, &workload.to_string())
}

impl Objects {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Value> {
        self.dependents.iter().chain([&self.workload])
    }

    /// These objects with their placeholders filled in.
    pub(crate) fn render(&self, name: &str, timeouts: Timeouts) -> Self {
        let (pod, workload) = deadlines(timeouts);
        let mut objects = self.clone();
        for object in objects.dependents.iter_mut().chain([&mut objects.workload]) {
            object.each_mut(&mut |value| match value.text() {
                POD_DEADLINE => *value = pod.into(),
                WORKLOAD_DEADLINE => *value = workload.into(),
                text if text.contains(NAME) => *value = text.replace(NAME, name).into(),
                _ => {}
            });
        }
        objects
    }

    pub(crate) fn stamp(&self, stamp: &Stamp<'_>) -> Self {
        let mut objects = self.render(stamp.name, stamp.timeouts);
        objects.workload.each_mut(&mut |container| {
            let launches = container.at("volumeMounts").named(LAUNCHER_VOLUME).is_some();
            if container.at("image").is_string() && (launches || pod::accelerators(container).is_some()) {
                for (name, value) in RUN_VARIABLES.into_iter().zip([stamp.nonce, &stamp.salt.to_string()]) {
                    pod::set_env(container, name, &pod::literal(value));
                }
            }
        });
        objects
    }

    /// A hash of everything that runs, and of the proof that it must give. Spelling and the order of keys do not count.
    pub(crate) fn fingerprint(&self, proof: Option<&StepProof>) -> String {
        let Self { mut dependents, mut workload } = self.clone();
        canonical::respell(&mut workload);
        let is_blank = dependents.first_mut().is_some_and(launcher::blank);
        let mut whole = Value::Array(vec![dependents.into(), workload, serde_json::json!(proof)]);
        whole.sort_all_objects();
        let json = serde_json::to_string(&whole).expect("JSON values have a JSON form");
        if is_blank { hash_with_launcher(&json) } else { hash(&json) }
    }

    /// The objects as YAML documents.
    pub(crate) fn manifest(&self) -> String {
        let mut first = self.all().next().cloned();
        let is_blank = first.as_mut().is_some_and(launcher::blank);
        let yaml = yaml::write(first.iter().chain(self.all().skip(1)));
        if is_blank { launcher::AS_YAML.fill(&yaml).concat() } else { yaml }
    }
}

#[test]
fn the_launcher_is_written_and_hashed_as_any_other_file_would_be() {
    use serde_json::json;
    let (name, text) = launcher::LAUNCHER_FILE;
    let lookalike = format!("\n  {name}: \"\"\n{name}: \"\"\n\"{name}\":\"\"\n");
    for (first, second) in [(text, ""), (text, text), ("edited", text), ("", "")] {
        let map = |text| json!({ "data": { "a": lookalike, "b": lookalike.trim().replace('\n', "\r"), name: text, "z": "" } });
        let objects = Objects { dependents: vec![map(first), map(second)], workload: json!({ "metadata": {} }) };
        assert_eq!(objects.manifest(), yaml::write(objects.all()));
        assert_eq!(objects.fingerprint(None), hash(&json!([objects.dependents, objects.workload, null]).to_string()));
    }
}
