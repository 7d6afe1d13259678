//! JobSets, RayJobs and MPIJobs, under stand-ins for their controllers.

use std::{
    collections::BTreeMap,
    env, fs,
    sync::{Arc, Mutex},
};

use preflight_testbed::Options;
use serde_json::Value;

use super::*;

const TRAIN: &str = "python3 -m MaxText.train MaxText/configs/base.yml steps=9000";

/// A kind that the checker runs, with a source that becomes one.
struct Kind {
    api_version: &'static str,
    name: &'static str,
    source: Value,
    /// The processes that give evidence, of 16 devices in all.
    processes: u32,
    /// What stands before each line that is relayed.
    prefix: &'static str,
    /// Makes the pods, as the kind's controller does.
    control: fn(&Cluster, &Value),
}

fn pod(command: &[&str], on_tpus: bool) -> Value {
    let mut spec = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": IMAGE}]});
    if !command.is_empty() {
        spec["containers"][0]["command"] = json!(command);
    }
    if on_tpus {
        spec["containers"][0]["resources"] = json!({"limits": {"google.com/tpu": 4}});
        spec["nodeSelector"] =
            json!({"cloud.google.com/gke-tpu-accelerator": V5E, "cloud.google.com/gke-tpu-topology": "4x4"});
    }
    json!({"spec": spec})
}

fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "pretrain"}, "spec": spec})
}

fn kinds() -> [Kind; 3] {
    let pathways = json!({
        "pathwaysDir": "gs://runs/pathways",
        "workers": [{"type": "ct5lp-hightpu-4t", "topology": "4x4", "numSlices": 2}],
        "controller": {"template": pod(&["bash", "-c", &format!("{TRAIN} enable_single_controller=True")], false)},
    });
    let workers =
        json!({"groupName": "tpu", "replicas": 1, "numOfHosts": 4, "rayStartParams": {}, "template": pod(&[], true)});
    let cluster =
        json!({"headGroupSpec": {"rayStartParams": {}, "template": pod(&[], false)}, "workerGroupSpecs": [workers]});
    let mpi = json!({"slotsPerWorker": 1, "mpiReplicaSpecs": {
        "Launcher": {"replicas": 1, "template": pod(&["bash", "-c", &format!("mpirun -np 4 {TRAIN}")], false)},
        "Worker": {"replicas": 4, "template": pod(&[], true)},
    }});
    [
        Kind {
            api_version: "jobset.x-k8s.io/v1alpha2",
            name: "JobSet",
            source: object("pathways-job.pathways.domain/v1", "PathwaysJob", pathways),
            processes: 1,
            prefix: "",
            control: control_job_set,
        },
        Kind {
            api_version: "ray.io/v1",
            name: "RayJob",
            source: object("ray.io/v1", "RayJob", json!({"entrypoint": TRAIN, "rayClusterSpec": cluster})),
            processes: 4,
            prefix: "\x1b[36m(Worker pid=7, ip=10.0.0.2)\x1b[0m ",
            control: control_ray_job,
        },
        Kind {
            api_version: "kubeflow.org/v2beta1",
            name: "MPIJob",
            source: object("kubeflow.org/v2beta1", "MPIJob", mpi),
            processes: 4,
            prefix: "[1,0]<stdout>:",
            control: control_mpi_job,
        },
    ]
}

/// Creates a Job or a pod that the workload owns.
fn create(cluster: &Cluster, owner: &Value, suffix: &str, path: &str, mut child: Value) {
    let (name, uid) = (owner["metadata"]["name"].as_str().unwrap(), &owner["metadata"]["uid"]);
    child["metadata"]["name"] = json!(format!("{name}-{suffix}"));
    child["metadata"]["ownerReferences"] = json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid, "controller": true}]);
    cluster.post(&path.replace("{}", cluster.namespace()), child);
}

fn create_job(cluster: &Cluster, owner: &Value, suffix: &str, job: Value) {
    create(cluster, owner, suffix, "/apis/batch/v1/namespaces/{}/jobs", job);
}

/// Starts servers under a command of the operator's own, and then the pod that relays their output.
fn serve_then_relay(cluster: &Cluster, owner: &Value, servers: Vec<&Value>, relay: &Value) {
    for (i, template) in servers.iter().enumerate() {
        let mut pod = (*template).clone();
        pod["spec"]["containers"][0]["command"] = json!(["serve"]);
        create(cluster, owner, &format!("server-{i}"), "/api/v1/namespaces/{}/pods", pod);
    }
    await_running(cluster, servers.len());
    create_job(cluster, owner, "relay", json!({"spec": {"backoffLimit": 0, "template": relay}}));
}

fn control_job_set(cluster: &Cluster, set: &Value) {
    for job in set["spec"]["replicatedJobs"].as_array().unwrap() {
        assert_eq!(job["replicas"], 1);
        create_job(cluster, set, &format!("{}-0", job["name"].as_str().unwrap()), job["template"].clone());
    }
}

fn control_ray_job(cluster: &Cluster, job: &Value) {
    let (head, workers) =
        (&job["spec"]["rayClusterSpec"]["headGroupSpec"], &job["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]);
    let hosts = workers["replicas"].as_u64().unwrap() * workers["numOfHosts"].as_u64().unwrap();
    let servers = (0..hosts).map(|_| &workers["template"]).chain([&head["template"]]).collect();
    serve_then_relay(cluster, job, servers, &job["spec"]["submitterPodTemplate"]);
}

fn control_mpi_job(cluster: &Cluster, job: &Value) {
    let replicas = &job["spec"]["mpiReplicaSpecs"];
    let servers =
        (0..replicas["Worker"]["replicas"].as_u64().unwrap()).map(|_| &replicas["Worker"]["template"]).collect();
    serve_then_relay(cluster, job, servers, &replicas["Launcher"]["template"]);
}

impl Kind {
    fn resource(&self) -> String {
        format!("{}/{}s", self.api_version, self.name.to_lowercase())
    }

    /// The kind's definition from among the real ones, or else one that takes any content.
    fn install(&self, cluster: &Cluster, real: &[String]) {
        let name = format!("name: {}s.{}\n", self.name.to_lowercase(), self.api_version.split('/').next().unwrap());
        let Some(definition) = real.iter().find(|text| text.contains(&name)) else {
            return cluster.define(self.api_version, self.name);
        };
        cluster.apply(definition);
        let list = format!("/apis/{}", self.resource());
        eventually("the kind is served", || cluster.try_kubectl(&["get", "--raw", &list], "").is_ok());
    }

    /// The one container that trains or relays logs all the evidence. `server` is what those that hold chips do.
    fn run(&self, cluster: &Cluster, server: Script) -> support::Outcome {
        let (processes, prefix, env) = (self.processes, self.prefix, Arc::new(Mutex::new(BTreeMap::new())));
        cluster.script(move |host| {
            let mut env = env.lock().unwrap();
            env.extend(host.env.clone());
            let relays = host.pod["spec"]["containers"][0]["name"] == *host.container
                && (host.name().contains("-relay-") || host.name().contains("-pathways-head-"));
            if host.chips > 0 {
                return server.clone();
            } else if !relays {
                return busy();
            }
            let sum = 136 + 16 * env["PREFLIGHT_SALT"].parse::<u32>().unwrap();
            (0..processes).fold(Script::new().log(format!("{prefix}{}", Host::step_line(0))), |script, index| {
                let evidence = json!({
                    "v": 1, "nonce": env["PREFLIGHT_NONCE"], "ok": true, "engaged": true, "stage": "done",
                    "platform": "tpu", "device_kind": ["TPU v5 lite"], "local_devices": 16 / processes,
                    "global_devices": 16, "process_index": index, "process_count": processes, "sum": [sum],
                });
                script.log(format!("{prefix}PREFLIGHT_EVIDENCE {evidence}"))
            })
        });
        let before = cluster.pods_run().len();
        let mut running = Preflight::new()
            .on(cluster)
            .start_derive(&self.source.to_string(), &["--scratch-location", "gs://scratch"]);
        eventually("the workload is created", || running.has_ended() || !cluster.list(&self.resource()).is_empty());
        cluster.list(&self.resource()).iter().for_each(|workload| (self.control)(cluster, workload));
        let ended = running.wait();
        assert!(cluster.pods_run().len() > before, "{ended:?}");
        let on_chips = cluster.pods_run().into_iter().filter(|pod| pod.node.starts_with("a-"));
        assert!(on_chips.into_iter().all(|pod| pod.ended.is_some()));
        eventually("the workload has gone", || cluster.list(&self.resource()).is_empty());
        // The garbage collector is slow to learn of a new kind.
        cluster.kubectl(&["delete", "jobs,pods", "--all", "--ignore-not-found"]);
        cluster.wait_until_empty();
        ended
    }
}

fn each_kind_is_judged_by_its_pods(real: &[String]) {
    let cluster = Cluster::start_with(&Options { fast: true });
    cluster.add_pool(&slice("a"));
    cluster.add_pool(&Pool::cpu("cpu", 1));
    for kind in kinds() {
        let absent =
            Preflight::new().on(&cluster).derive(&kind.source.to_string(), &["--scratch-location", "gs://scratch"]);
        is_inconclusive(absent, Blame::Cluster, "KIND_NOT_INSTALLED");
        kind.install(&cluster, real);
        kind.run(&cluster, busy()).exits(0);
        fails(kind.run(&cluster, Script::new().log("Fatal Python error: Aborted").hang()), Blame::Workload, "CRASH");
    }
}

#[test]
fn each_kind_passes_on_relayed_proof_and_fails_on_a_crashed_server() {
    each_kind_is_judged_by_its_pods(&[]);
}

#[test]
#[ignore = "slow"]
fn each_kind_runs_under_its_real_definition() {
    let Some(folder) = env::var_os("PREFLIGHT_TEST_CRDS") else {
        return preflight_testbed::skip::report("a folder of real CRDs in PREFLIGHT_TEST_CRDS");
    };
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let yaml = files.filter(|path| path.extension().is_some_and(|extension| extension == "yaml"));
    each_kind_is_judged_by_its_pods(&yaml.map(|path| fs::read_to_string(path).unwrap()).collect::<Vec<_>>());
}
