//! Sources to start from, and what the rules make of them.

use std::sync::Arc;

use preflight_core::{
    Derived, Draft, Policy, Refusal, Rejection, Source, Verified, derive,
    recipe::Recipe,
    settings::{Choices, Operator},
    verdict::{Finding, Verdict},
    verify, yaml,
};
use preflight_shell::{Process, Trace};
use serde_json::{Value, json};

pub const TRAIN: &str = "python3 -m MaxText.train base.yml";
pub const MEGATRON: &str = "pretrain_gpt.py --micro-batch-size 1 --data-path /data/x";

/// A pod of one container that runs a script on four TPU chips of a 4x4 slice.
pub fn tpu_pod(script: &str) -> Value {
    json!({ "spec": {
        "nodeSelector": { "cloud.google.com/gke-tpu-accelerator": "tpu-v6e-slice", "cloud.google.com/gke-tpu-topology": "4x4" },
        "containers": [{
            "name": "main",
            "image": "example.com/trainer:1",
            "command": ["bash", "-c", script],
            "resources": { "limits": { "google.com/tpu": 4 } },
        }],
    }})
}

pub fn gpu_pod(script: &str) -> Value {
    let mut pod = cpu_pod(script);
    pod["spec"]["containers"][0]["resources"] = json!({ "limits": { "nvidia.com/gpu": 8 } });
    pod
}

pub fn cpu_pod(script: &str) -> Value {
    json!({ "spec": { "containers": [{ "name": "main", "image": "example.com/trainer:1", "command": ["bash", "-c", script] }] } })
}

pub fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": "big", "namespace": "prod" }, "spec": spec })
}

pub fn replicated(name: &str, replicas: u32, hosts: u32, pod: Value) -> Value {
    json!({ "name": name, "replicas": replicas, "template": { "spec": { "parallelism": hosts, "completions": hosts, "template": pod } } })
}

pub fn job_set(replicated: &[Value]) -> Value {
    object("jobset.x-k8s.io/v1alpha2", "JobSet", json!({ "replicatedJobs": replicated }))
}

pub fn config_map(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data })
}

/// A source, with the choices that it is derived under.
#[derive(Debug, Clone)]
pub struct Case {
    pub objects: Vec<Value>,
    pub operator: Operator,
    pub choices: Choices,
}

impl Case {
    pub fn of(workload: Value) -> Self {
        Self { objects: vec![workload], operator: Operator::default(), choices: Choices::default() }
    }

    /// A JobSet of two slices that runs a script.
    pub fn script(script: &str) -> Self {
        Self::of(job_set(&[replicated("slice", 2, 4, tpu_pod(script))]))
    }

    /// Edits the JobSet's first pod template.
    pub fn pod(mut self, edit: impl FnOnce(&mut Value)) -> Self {
        edit(&mut self.objects[0]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]);
        self
    }

    /// Sets a field of its first container.
    pub fn container(self, key: &str, value: Value) -> Self {
        self.pod(|pod| pod["spec"]["containers"][0][key] = value)
    }

    /// Mounts a volume at `/mnt`.
    pub fn volume(self, mut volume: Value) -> Self {
        volume["name"] = "v".into();
        self.pod(|pod| pod["spec"]["volumes"] = json!([volume]))
            .container("volumeMounts", json!([{ "name": "v", "mountPath": "/mnt" }]))
    }

    pub fn with(mut self, object: Value) -> Self {
        self.objects.push(object);
        self
    }

    pub fn recipe(mut self, text: &str) -> Self {
        self.choices.recipes.push(Recipe::parse(text).unwrap());
        self
    }

    pub fn policy(mut self, text: &str) -> Self {
        self.operator.policy = Policy::parse(text).unwrap();
        self
    }

    pub fn source(&self) -> Result<Source, Refusal> {
        Source::read(&yaml::write(&self.objects), None)
    }

    pub fn derive(&self) -> Result<Derived, Refusal> {
        derive(&self.source()?, &self.operator, &self.choices)
    }

    pub fn verify(&self, candidate: &[Value]) -> Result<Verified, Rejection> {
        verify(&self.source().unwrap(), &yaml::write(candidate), &self.operator, &self.choices)
            .map(Arc::unwrap_or_clone)
    }

    /// The preflight, which must meet the invariants.
    #[track_caller]
    pub fn made(&self) -> Made {
        let Draft::Ready(draft) = self.derive().unwrap().draft else { panic!("{:?}", self.stopped()) };
        let objects = yaml::read(&draft.manifest).unwrap();
        let [verified, parsed] =
            [draft.manifest.clone(), format!("# Not the draft, letter for letter.\n{}", draft.manifest)]
                .map(|text| verify(&self.source().unwrap(), &text, &self.operator, &self.choices).unwrap());
        assert!(format!("{verified:?}") == format!("{parsed:?}"), "the short way to verify gives another result");
        assert_eq!(verified.preflight, draft);
        Made { verified: Arc::unwrap_or_clone(verified), objects }
    }

    #[track_caller]
    pub fn stopped(&self) -> (Verdict, Option<String>) {
        match self.derive().unwrap().draft {
            Draft::Stopped { verdict, recipe_skeleton } => (verdict, recipe_skeleton),
            Draft::Ready(draft) => panic!("it derived: {:#?}", draft.changes),
        }
    }

    /// Asserts that there is no preflight, for a reason with this code that says `why`.
    #[track_caller]
    pub fn stops(&self, code: &str, why: &str) {
        let Finding { code: found, message, .. } = self.stopped().0.findings.remove(0);
        assert!(found == code && message.contains(why), "{found}: {message}");
    }

    #[track_caller]
    pub fn is_refused(&self, why: &str) {
        let message = self.derive().map(|derived| derived.shape).unwrap_err().message;
        assert!(message.contains(why), "{message}");
    }
}

pub struct Made {
    pub verified: Verified,
    pub objects: Vec<Value>,
}

impl Made {
    pub fn workload(&self) -> &Value {
        self.objects.last().unwrap()
    }

    /// The pod spec of a Job.
    pub fn pod(&self) -> &Value {
        &self.workload()["spec"]["template"]["spec"]
    }

    pub fn argv(&self) -> Vec<String> {
        argv(&self.pod()["containers"][0])
    }

    pub fn script(&self) -> String {
        self.argv().pop().unwrap()
    }

    /// The words after the launcher, as the shell will pass them.
    pub fn launched(&self) -> Vec<String> {
        let guard = if self.argv()[1] == "/preflight/guard.sh" { 3 } else { 0 };
        let trace = Trace::of(Process { argv: self.argv().split_off(guard), ..Process::default() }).unwrap();
        let words = trace
            .calls
            .iter()
            .flat_map(|call| call.arguments().skip_while(|word| *word != "/preflight/launcher.py").skip(1));
        words.map(String::from).collect()
    }

    /// A variable of the Job's first container, with the preflight's name as `NAME`.
    pub fn env(&self, name: &str) -> String {
        self.named(&env(&self.pod()["containers"][0], name))
    }

    pub fn named(&self, text: &str) -> String {
        text.replace(&self.verified.preflight.name, "NAME")
    }

    pub fn plan(&self) -> Value {
        serde_json::from_str(self.objects[0]["data"]["plan.json"].as_str().unwrap()).unwrap()
    }

    /// Everything but the launcher, as YAML.
    pub fn text(&self) -> String {
        yaml::write(&self.objects[1..])
    }

    /// Processes, the devices of each, and devices in all.
    pub fn counts(&self) -> (u32, u32, u32) {
        let expected = &self.verified.expectation;
        (expected.processes, expected.local_devices, expected.global_devices)
    }
}

pub fn argv(container: &Value) -> Vec<String> {
    let words = ["command", "args"].into_iter().flat_map(|key| container[key].as_array().into_iter().flatten());
    words.map(|word| word.as_str().unwrap().to_owned()).collect()
}

/// A variable's value, or the field that it reads, or `unset`.
pub fn env(container: &Value, name: &str) -> String {
    let variable = container["env"].as_array().into_iter().flatten().find(|variable| variable["name"] == name);
    let value = variable
        .and_then(|variable| variable["value"].as_str().or(variable["valueFrom"]["fieldRef"]["fieldPath"].as_str()));
    value.unwrap_or("unset").to_owned()
}

pub fn reads(name: &str, label: &str) -> Value {
    json!({ "name": name, "valueFrom": { "fieldRef": { "fieldPath": format!("metadata.labels['{label}']") } } })
}
