//! A cluster with Kueue's kinds and the controller's overlay, and one test's share of it.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    thread,
};

use kube::api::{DynamicObject, PostParams};
use preflight_core::{json::Json, labels::RUN};
use preflight_proto::v1::{Derivation, ListDerivationsResponse};
use preflight_testbed::{
    Cluster, Gate, Host, Options, PodRecord, Pool, Script,
    process::{block_on, eventually},
    tools,
};
use serde_json::{Value, json};

use super::{
    documented,
    kueue::{self, ASSIGN, CHECK, Kueue, QUEUE, TPU, is},
};
use crate::support::{Preflight, Running, Server, repository};

const ACCOUNT: &str = "system:serviceaccount:preflight-system:preflight-controller";
const V5E: &str = "tpu-v5-lite-podslice";
/// Each is a flavor, and a pool of one slice of two hosts whose nodes have the label `tier`.
const TIERS: [&str; 2] = ["reserved", "spot"];

pub struct Plane {
    pub cluster: Cluster,
    pub version: &'static str,
    /// The controller's own, with no other rights.
    kubeconfig: PathBuf,
    teams: AtomicU32,
}

impl Plane {
    /// `real` is a folder of real definitions. A kind that it lacks gets one that takes any content.
    pub fn start(version: &'static str, real: Option<&Path>) -> Self {
        let cluster = Cluster::start_with(&Options { fast: true });
        install(&cluster, real, ("jobset.x-k8s.io", "v1alpha2"), "JobSet", "Namespaced");
        install(&cluster, real, ("kueue.x-k8s.io", version), "Workload", "Namespaced");
        for kind in ["AdmissionCheck", "ClusterQueue", "ResourceFlavor"] {
            install(&cluster, real, ("kueue.x-k8s.io", version), kind, "Cluster");
        }
        cluster.kubectl(&["apply", "--kustomize", repository("deploy/overlays/controller").to_str().unwrap()]);
        crate::deploy::await_quota(&cluster);
        cluster.apply(&documented("kind: AdmissionCheck").replace("v1beta2", version));
        for tier in TIERS {
            cluster.add_pool(&Pool::tpu(tier, V5E, "2x4").label("tier", tier));
            let spec = json!({"nodeLabels": {"tier": tier}, "tolerations": [{"key": tier, "operator": "Exists"}]});
            cluster.apply(&object(version, "ResourceFlavor", tier, spec).to_string());
        }
        let may =
            |what: &[&str]| cluster.try_kubectl(&[&["auth", "can-i", "--as", ACCOUNT], what].concat(), "").is_ok();
        eventually("the roles are in force", || {
            may(&["list", "jobs"]) && may(&["create", "leases", "-n", "preflight-system"])
        });
        let kubeconfig = cluster.kubeconfig_of("preflight-system", "preflight-controller");
        Self { cluster, version, kubeconfig, teams: AtomicU32::new(0) }
    }
}

fn install(cluster: &Cluster, real: Option<&Path>, (group, version): (&str, &str), kind: &str, scope: &str) {
    let plural = kind.to_lowercase() + "s";
    let file = real.map(|folder| folder.join(format!("{group}_{plural}.yaml"))).filter(|file| file.exists());
    let definition = if let Some(file) = file {
        let as_json = ["create", "--dry-run=client", "--validate=false", "-o", "json", "-f", file.to_str().unwrap()];
        let mut definition: Value = serde_json::from_str(&cluster.kubectl(&as_json)).unwrap();
        // With no conversion webhook, an older version must be the one that is stored.
        let versions = definition["spec"]["versions"].as_array_mut().unwrap();
        versions.retain(|it| it["name"].as_str() <= Some(version));
        versions.last_mut().unwrap()["storage"] = true.into();
        definition
    } else {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let served =
            json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
        let spec =
            json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [served]});
        json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec})
    };
    cluster.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition);
    eventually("the kind is served", || cluster.get(&format!("/apis/{group}/{version}/{plural}")).is_some());
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("kueue.x-k8s.io/{version}"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A suspended MaxText Job of one slice, with its image pinned. Jobs with the same settings have one fingerprint.
pub fn job(name: &str, settings: &str) -> Value {
    let command = format!("python3 -m MaxText.train MaxText/configs/base.yml steps=9000 run_name={name} {settings}");
    let container = json!({
        "name": "main", "image": format!("registry.example/maxtext@sha256:{}", "5a".repeat(32)),
        "command": ["bash", "-c", command], "resources": {"limits": {TPU: "4"}},
    });
    let selector = json!({"cloud.google.com/gke-tpu-accelerator": V5E, "cloud.google.com/gke-tpu-topology": "2x4"});
    let pod = json!({"restartPolicy": "Never", "subdomain": name, "nodeSelector": selector, "containers": [container]});
    json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": {"name": name, "labels": {"kueue.x-k8s.io/queue-name": QUEUE}},
        "spec": {"suspend": true, "parallelism": 2, "completions": 2, "completionMode": "Indexed", "template": {"spec": pod}},
    })
}

/// The same job as a JobSet of several slices.
pub fn job_set(mut job: Value, slices: u32) -> Value {
    job["spec"].as_object_mut().unwrap().remove("suspend");
    job["spec"]["template"]["spec"].as_object_mut().unwrap().remove("subdomain");
    let replicated = json!({"name": "slice", "replicas": slices, "template": {"spec": job["spec"]}});
    let spec = json!({"suspend": true, "replicatedJobs": [replicated]});
    json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": job["metadata"], "spec": spec})
}

/// What the scheduler assigns to a job on one flavor.
pub fn on(tier: &str) -> Value {
    json!({"flavors": {TPU: tier}})
}

/// A namespace for a test's jobs, a queue with the check, and a library of its own.
pub struct Rig<'a> {
    pub cluster: &'a Cluster,
    pub version: &'static str,
    pub namespace: String,
    /// The user who runs the services, as the cluster's administrator.
    pub operator: Preflight,
    pub kueue: Option<Kueue>,
    plane: &'a Plane,
    earlier_pods: usize,
}

impl<'a> Rig<'a> {
    pub fn new(plane: &'a Plane) -> Self {
        let (cluster, version) = (&plane.cluster, plane.version);
        let namespace = format!("team-{}", plane.teams.fetch_add(1, Ordering::Relaxed));
        cluster.add_namespace(&namespace);
        cluster.script(Host::healthy);
        let kueue = Some(Kueue::start(cluster.client(), version, &namespace));
        let (operator, earlier_pods) = (Preflight::new().on(cluster), cluster.pods_run().len());
        let rig = Self { cluster, version, namespace, operator, kueue, plane, earlier_pods };
        rig.set_queue(1000, &[CHECK]);
        rig
    }

    pub fn set_queue(&self, chips: u32, checks: &[&str]) {
        let checks: Vec<_> = checks.iter().map(|name| json!({"name": name})).collect();
        let spec = json!({
            "admissionChecksStrategy": {"admissionChecks": checks},
            "resourceGroups": [{"flavors": [{"resources": [{"name": TPU, "nominalQuota": chips}]}]}],
        });
        self.cluster.apply(&object(self.version, "ClusterQueue", QUEUE, spec).to_string());
    }

    /// The other roles in one process, and in another a controller that enforces.
    pub fn enforce(&self, flags: &[&str]) -> (Server, Running) {
        let services = self.operator.serve(&[]);
        let controller = self.controller(&services, &[&["--gate", "enforce"], flags].concat());
        (services, controller)
    }

    pub fn controller(&self, services: &Server, flags: &[&str]) -> Running {
        self.controller_of(&services.url(), &[&["--token-file", &services.token_file], flags].concat())
    }

    pub fn controller_of(&self, url: &str, flags: &[&str]) -> Running {
        let user = Preflight::new().env("PREFLIGHT_KUBECONFIG", &self.plane.kubeconfig);
        let role =
            ["serve", "--role", "controller", "--listen", "127.0.0.1:0", "--leader-namespace", "preflight-system"];
        user.spawn(&[&role[..], &["--generator-url", url, "--library-url", url], flags].concat())
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.cluster.kubectl(&[&["--namespace", &self.namespace], arguments].concat())
    }

    /// Runs the command on the controller's page that holds these words, and gives its output.
    pub fn run_documented(&self, words: &str) -> String {
        let mut shell = Command::new("/bin/sh");
        shell.env_clear().env("PATH", tools::program("kubectl").parent().unwrap()).env("HOME", self.operator.home());
        let ran = shell.env("KUBECONFIG", self.cluster.kubeconfig()).args(["-c", &documented(words)]).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    }

    pub fn create(&self, job: &Value) -> Value {
        let [api_version, kind] = ["apiVersion", "kind"].map(|key| job[key].as_str().unwrap().to_lowercase());
        self.cluster.post(&format!("/apis/{api_version}/namespaces/{}/{kind}s", self.namespace), job.clone())
    }

    /// Creates a job and, as Kueue would, its Workload, which here has the same name.
    pub fn submit(&self, job: &Value, assignment: &Value) {
        self.create(&self.workload_of(&self.create(job), assignment));
    }

    pub fn workload_of(&self, job: &Value, assignment: &Value) -> Value {
        let (metadata, replicated) = (&job["metadata"], &job["spec"]["replicatedJobs"][0]);
        let spec = if replicated.is_null() { &job["spec"] } else { &replicated["template"]["spec"] };
        let set = json!({
            "name": replicated["name"].as_str().unwrap_or("main"),
            "count": spec["parallelism"].as_u64().unwrap() * replicated["replicas"].as_u64().unwrap_or(1),
            "template": {"spec": spec["template"]["spec"]},
        });
        let name = metadata["name"].as_str().unwrap();
        let mut workload = object(self.version, "Workload", name, json!({"queueName": QUEUE, "podSets": [set]}));
        workload["metadata"]["annotations"] = json!({ASSIGN: assignment.to_string()});
        workload["metadata"]["ownerReferences"] = json!([
            {"apiVersion": job["apiVersion"], "kind": job["kind"], "name": name, "uid": metadata["uid"], "controller": true},
        ]);
        workload
    }

    pub fn workload(&self, name: &str) -> Value {
        let path = format!("/apis/kueue.x-k8s.io/{}/namespaces/{}/workloads/{name}", self.version, self.namespace);
        self.cluster.get(&path).unwrap()
    }

    /// Changes a Workload's status, as a part of Kueue would that the stand-in does not play by itself.
    pub fn amend(&self, name: &str, change: impl Fn(&mut Value)) {
        let api = kueue::api(&self.cluster.client(), self.version, "Workload", Some(&self.namespace));
        eventually("the status is written", || {
            let mut workload = self.workload(name);
            change(&mut workload);
            let (api, name, object) =
                (api.clone(), name.to_owned(), serde_json::from_value::<DynamicObject>(workload).unwrap());
            block_on(async move { api.replace_status(&name, &PostParams::default(), &object).await.is_ok() })
        });
    }

    /// Preempts a job, which then stays in its queue.
    pub fn preempt(&self, name: &str) {
        self.amend(name, |workload| {
            kueue::evict(workload, "Preempted", "");
            workload["status"]["requeueState"] = json!({"requeueAt": "2999-01-01T00:00:00Z"});
        });
    }

    /// Our entry in a Workload's status.
    pub fn entry(&self, name: &str) -> Value {
        self.workload(name)["status"]["admissionChecks"]
            .items()
            .iter()
            .find(|it| it["name"] == CHECK)
            .cloned()
            .unwrap_or_default()
    }

    pub fn answers(&self, name: &str) -> Vec<Value> {
        self.kueue.as_ref().unwrap().answers(name)
    }

    /// Waits until Kueue has admitted or deactivated a job, and gives the gate's last answer as its state and message.
    pub fn settled(&self, name: &str) -> (String, String) {
        eventually("the job is admitted or deactivated", || {
            let workload = self.workload(name);
            is(&workload, "Admitted") || workload["spec"]["active"] == false && !is(&workload, "QuotaReserved")
        });
        let answer = self.answers(name).pop().unwrap_or_default();
        ["state", "message"].map(|key| answer[key].as_str().unwrap_or_default().to_owned()).into()
    }

    #[track_caller]
    pub fn is_admitted(&self, name: &str, phrases: &[&str]) {
        let (state, message) = self.settled(name);
        assert_eq!(state, "Ready", "{message}");
        super::assert_says(&message, phrases);
    }

    #[track_caller]
    pub fn is_rejected(&self, name: &str, phrases: &[&str]) {
        let (state, message) = self.settled(name);
        assert_eq!(state, "Rejected", "{message}");
        super::assert_says(&message, phrases);
    }

    /// Waits for the note of an event on a job.
    pub fn event(&self, name: &str, reason: &str) -> String {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.name={name},reason={reason}",
            self.namespace
        );
        let note = || self.cluster.get(&path).unwrap()["items"][0]["message"].as_str().map(str::to_owned);
        eventually("the event is recorded", || note().is_some());
        note().unwrap()
    }

    /// Has preflights run until the gate that this gives is opened, and then pass.
    pub fn hold_runs(&self) -> Gate {
        let gate = Gate::new();
        let held = gate.clone();
        self.cluster.script(move |host| Script::new().log("compiling").until(&held).then(host.healthy()));
        gate
    }

    /// Waits until the gate has a job's preflight running on both its hosts, and gives the preflight's Job.
    pub fn await_run(&self, name: &str) -> Value {
        eventually("the gate names the run", || self.entry(name)["message"].to_string().contains("derivations show"));
        let runs = |pod: &&Value| pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null();
        eventually("a preflight runs", || self.cluster.list("pods").iter().filter(runs).count() == 2);
        self.cluster.list("jobs").remove(0)
    }

    /// The pool of each preflight that has run in this test.
    pub fn runs(&self) -> Vec<String> {
        let pods = self.cluster.pods_run().split_off(self.earlier_pods);
        let (mut seen, run) = (HashSet::new(), |pod: &PodRecord| pod.object()["metadata"]["labels"][RUN].to_string());
        let first_of_each = pods.iter().filter(|pod| seen.insert(run(pod)));
        first_of_each.map(|pod| pod.node.rsplit_once('-').unwrap().0.to_owned()).collect()
    }

    pub fn derivations(&self, services: &Server) -> Vec<Derivation> {
        let listed = services.client().run(&["derivations", "list", "--limit", "5000", "-o", "json"]).exits(0);
        serde_json::from_str::<ListDerivationsResponse>(&listed.stdout).unwrap().derivations
    }

    pub fn policy(&self, text: &str) -> String {
        let base = fs::read_to_string(repository("deploy/base/policy.yaml")).unwrap();
        self.operator.file("policy.yaml", base + text)
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        self.kueue = None;
        let delete =
            |what: &[&str]| self.cluster.try_kubectl(&[&["delete", "--all", "--wait=false"], what].concat(), "").ok();
        delete(&["workloads,jobs", "--namespace", &self.namespace]);
        delete(&["leases", "--namespace", "preflight-system"]);
        // A server that was killed may have left a run.
        delete(&["jobs,configmaps,services"]);
        if thread::panicking() {
            return;
        }
        self.cluster.wait_until_empty();
        let refused: Vec<_> =
            self.cluster.requests().into_iter().filter(|it| it.user == ACCOUNT && it.code == Some(403)).collect();
        assert!(refused.is_empty(), "{refused:#?}");
    }
}
