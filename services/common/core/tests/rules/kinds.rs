//! Each kind of workload, and each way of stating a shape.

use preflight_core::{
    expectation::Duty,
    missing_references,
    shape::{Pool, Shape},
};
use serde_json::{Value, json};

use crate::fixtures::*;

const INDEX: &str = "metadata.annotations['batch.kubernetes.io/job-completion-index']";

fn size(shape: &Shape) -> (u32, u32, u32) {
    (shape.slices, shape.hosts_per_slice, shape.chips_per_host)
}

fn torchrun() -> Value {
    gpu_pod(&format!("torchrun --nproc_per_node=8 {MEGATRON}"))
}

#[test]
fn a_multislice_job_set_becomes_one_indexed_job_with_its_service() {
    let made = Case::script(TRAIN).made();
    assert_eq!(size(&made.verified.shape), (2, 4, 4));
    assert_eq!(Vec::from_iter(made.objects.iter().map(|object| &object["kind"])), ["ConfigMap", "Service", "Job"]);
    let (job, service) = (&made.workload()["spec"], &made.objects[1]);
    assert_eq!(
        (&job["parallelism"], &job["completions"], &job["completionMode"]),
        (&json!(4), &json!(4), &json!("Indexed"))
    );
    assert_eq!(
        (&made.pod()["subdomain"], &service["spec"]["clusterIP"]),
        (&service["metadata"]["name"], &json!("None"))
    );
    assert_eq!(made.counts(), (4, 4, 16));
    assert_eq!(made.verified.expectation.device_kinds, ["TPU v6 lite", "TPU v6e"]);
}

#[test]
fn replicas_that_count_hosts_stay_one_gang_and_keep_their_names() {
    let case = Case::of(job_set(&[replicated("w", 8, 1, tpu_pod(TRAIN))])).container(
        "env",
        json!([
            reads("ID", "jobset.sigs.k8s.io/job-index"),
            { "name": "PEERS", "value": "big-w-0-0.big.prod.svc:1,big-w-3-0.big:1" },
            { "name": "JAX_NUM_PROCESSES", "value": "8" },
        ]),
    );
    let made = case.made();
    assert_eq!(size(&made.verified.shape), (2, 4, 4));
    assert_eq!(made.named(made.workload()["metadata"]["name"].as_str().unwrap()), "NAME-w-0");
    assert_eq!(made.env("PEERS"), "NAME-w-0-0.NAME.test-preflight.svc:1,NAME-w-0-3.NAME:1");
    assert_eq!((made.env("ID"), made.env("JAX_NUM_PROCESSES")), (INDEX.into(), "4".into()));
}

#[test]
fn a_job_named_like_its_program_is_renamed_only_where_it_names_a_host() {
    let mut case = Case::script("python3 -m MaxText.train base.yml model_name=train-slice");
    case.objects[0]["metadata"]["name"] = "train".into();
    assert_eq!(case.made().launched()[..4], ["-m", "MaxText.train", "base.yml", "model_name=train-slice"]);
}

#[test]
fn two_trainers_in_a_pod_are_both_shrunk_and_both_give_proof() {
    let made = Case::script(TRAIN)
        .container("resources", json!({ "requests": { "google.com/tpu": "2" } }))
        .pod(|pod| {
            let mut second = pod["spec"]["containers"][0].clone();
            second["name"] = "second".into();
            pod["spec"]["containers"].as_array_mut().unwrap().push(second);
        })
        .made();
    assert_eq!(argv(&made.pod()["containers"][1]), made.argv());
    assert_eq!(made.counts(), (8, 2, 16));
}

#[test]
fn a_live_job_loses_what_ties_it_to_the_original_and_keeps_what_is_unknown() {
    let mut pod = tpu_pod(TRAIN);
    pod["metadata"] = json!({ "labels": { "controller-uid": "1", "job-name": "big", "team": "a" } });
    pod["spec"]["subdomain"] = "hosts".into();
    pod["spec"]["futureField"] = 7.into();
    pod["spec"]["containers"][0]["env"] = json!([{ "name": "FIRST", "value": "big-0.hosts:1" }]);
    let selector = json!({ "matchLabels": { "controller-uid": "1" } });
    let mut job = object(
        "batch/v1",
        "Job",
        json!({
            "parallelism": 4, "completions": 4, "completionMode": "Indexed", "suspend": true, "selector": selector, "novel": 1, "template": pod,
        }),
    );
    job["metadata"]["uid"] = "1".into();
    job["metadata"]["annotations"] = json!({ "kubectl.kubernetes.io/last-applied-configuration": "gs://prod" });
    let made = Case::of(json!({ "apiVersion": "v1", "kind": "List", "items": [job] })).made();
    assert!(
        ["controller-uid", "suspend", "uid:", "last-applied"].iter().all(|word| !made.text().contains(word)),
        "{}",
        made.text()
    );
    assert_eq!((&made.workload()["spec"]["novel"], &made.pod()["futureField"]), (&json!(1), &json!(7)));
    assert_eq!(made.env("FIRST"), "NAME-0.NAME:1");
}

#[test]
fn faults_that_reshaping_would_mend_fail_the_job() {
    let unwired = object("batch/v1", "Job", json!({ "parallelism": 4, "completions": 4, "template": tpu_pod(TRAIN) }));
    Case::of(unwired).stops("UNWIRED_GANG", "subdomain");
    let mut pod = gpu_pod(&format!("JAX_COORDINATOR_ADDRESS=big-0.big {TRAIN}"));
    pod["spec"]["subdomain"] = "big".into();
    let job =
        Case::of(object("batch/v1", "Job", json!({ "parallelism": 2, "completionMode": "Indexed", "template": pod })));
    let service = |job: &str| object("v1", "Service", json!({ "clusterIP": "None", "selector": { "job-name": job } }));
    job.clone().with(service("big")).made();
    job.with(service("other")).stops("UNWIRED_GANG", "selects them");
    let mut long = Case::script(TRAIN);
    long.objects[0]["metadata"]["name"] = "n".repeat(50).into();
    long.stops("NAME_TOO_LONG", "63");
}

#[test]
fn the_topology_may_come_from_affinity_an_annotation_or_a_machine_type() {
    let test = |key: &str, value: &str| json!({ "key": format!("cloud.google.com/gke-tpu-{key}"), "operator": "In", "values": [value] });
    let terms = json!({ "nodeSelectorTerms": [{ "matchExpressions": [test("accelerator", "tpu-v6e-slice"), test("topology", "4x4")] }] });
    let edits: [&dyn Fn(&mut Value); 2] = [
        &|pod| {
            pod["spec"]["nodeSelector"] = Value::Null;
            pod["spec"]["affinity"] =
                json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
        },
        &|pod| {
            pod["spec"]["nodeSelector"] = json!({ "node.kubernetes.io/instance-type": "ct6e-standard-4t" });
            pod["metadata"]["annotations"]["cloud.google.com/gke-tpu-slice-topology"] = "4x4".into();
        },
    ];
    for edit in edits {
        assert_eq!(Case::script(TRAIN).pod(edit).made().verified.shape, Case::script(TRAIN).made().verified.shape);
    }
}

#[test]
fn missing_labels_are_looked_up_or_refused_but_never_guessed() {
    let pool = |accelerator: &str, topology: &str| Pool {
        name: "p".into(),
        accelerator: accelerator.into(),
        topology: topology.into(),
        chips_per_host: 4,
    };
    let mut case = Case::script(TRAIN).pod(|pod| pod["spec"]["nodeSelector"] = Value::Null);
    assert!(case.derive().unwrap_err().wants_pools);
    case.choices.pools = vec![pool("tpu-v6e-slice", "4x4"), pool("tpu-v6e-slice", "8x8")];
    assert_eq!(case.made().pod()["nodeSelector"], tpu_pod("")["spec"]["nodeSelector"]);
    case.choices.pools.push(pool("tpu-v5p-slice", "2x2x4"));
    case.is_refused("several pools fit");
}

#[test]
fn a_gang_that_does_not_fill_its_topology_is_refused_and_an_unlisted_shape_warned_of() {
    Case::of(job_set(&[replicated("w", 1, 3, tpu_pod(TRAIN))])).is_refused("16 chips, but the gang is 3 pods of 4");
    let odd =
        Case::script(TRAIN).pod(|pod| pod["spec"]["nodeSelector"]["cloud.google.com/gke-tpu-topology"] = "2x8".into());
    assert_eq!(odd.made().verified.verdict.findings[0].code, "UNLISTED_SHAPE");
}

#[test]
fn two_replicated_jobs_of_one_name_are_refused() {
    for replicas in [1, 0] {
        let twins = [1, replicas].map(|replicas| replicated("slice", replicas, 4, tpu_pod(TRAIN)));
        Case::of(job_set(&twins)).is_refused("replicatedJobs[slice].template.spec.template: two kinds");
    }
}

#[test]
fn on_gpus_the_gang_is_the_slice_and_the_mesh_over_hosts_stays() {
    let made = Case::of(job_set(&[replicated("w", 1, 4, gpu_pod(&format!("{TRAIN} dcn_fsdp_parallelism=4")))])).made();
    assert_eq!((size(&made.verified.shape), made.counts()), ((1, 4, 8), (4, 8, 32)));
    assert!(made.script().contains("dcn_fsdp_parallelism=4") && !made.plan().to_string().contains("dcn"));
    assert!(made.pod()["affinity"].is_null());
}

#[test]
fn each_host_of_a_pytorch_job_is_renamed() {
    let mut pod = torchrun();
    pod["spec"]["containers"][0]["env"] =
        json!([{ "name": "PEERS", "value": "big-master-0,big-worker-1,big-worker-10.prod.svc" }]);
    let replicas = json!({ "Master": { "template": pod }, "Worker": { "replicas": 11, "template": pod } });
    let made = Case::of(object("kubeflow.org/v1", "PyTorchJob", json!({ "pytorchReplicaSpecs": replicas }))).made();
    assert_eq!(made.env("PEERS"), "NAME-0.NAME,NAME-2.NAME,NAME-11.NAME");
}

#[test]
fn a_pytorch_job_gets_the_variables_that_its_controller_would_set() {
    let replicas = |worker: Value| json!({ "Master": { "template": torchrun() }, "Worker": { "replicas": 3, "template": worker } });
    let job = |worker| {
        Case::of(object("kubeflow.org/v1", "PyTorchJob", json!({ "pytorchReplicaSpecs": replicas(worker) }))).made()
    };
    let alike = job(torchrun());
    assert_eq!((&alike.workload()["spec"]["parallelism"], alike.counts()), (&json!(4), (32, 1, 32)));
    assert_eq!(["MASTER_ADDR", "PET_NNODES", "RANK"].map(|name| alike.env(name)), ["NAME-0.NAME", "4", INDEX]);

    let mut other = torchrun();
    other["spec"]["containers"][0]["image"] = "example.com/other:1".into();
    let apart = job(other);
    let workers = &apart.workload()["spec"]["replicatedJobs"][1];
    let container = &workers["template"]["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (&workers["replicas"], apart.named(&env(container, "MASTER_ADDR"))),
        (&json!(3), "NAME-master-0-0.NAME".into())
    );
    assert!(env(container, "RANK").contains("job-global-index"));
}

#[test]
fn a_volcano_job_gets_its_plugins_variables_and_loses_its_volumes() {
    let script = format!("torchrun --nproc_per_node=8 --nnodes=$WORLD_SIZE --master_addr=big-master-0.big {MEGATRON}");
    let task = |name: &str, replicas: u32| json!({ "name": name, "replicas": replicas, "template": gpu_pod(&script) });
    let made = Case::of(object(
        "batch.volcano.sh/v1alpha1",
        "Job",
        json!({
            "queue": "prod",
            "plugins": { "pytorch": ["--port=99"], "svc": [] },
            "volumes": [{ "mountPath": "/data", "volumeClaimName": "corpus" }],
            "tasks": [task("worker", 2), task("master", 1)],
        }),
    ))
    .made();
    assert_eq!(
        ["MASTER_PORT", "VC_WORKER_HOSTS", "RANK"].map(|name| made.env(name)),
        ["99", "NAME-1.NAME,NAME-2.NAME", INDEX]
    );
    assert!(made.named(&made.script()).contains("--master_addr=NAME-0.NAME ") && !made.text().contains("corpus"));
}

#[test]
fn one_group_of_a_leader_worker_set_stands_for_all() {
    let spec = json!({ "replicas": 3, "leaderWorkerTemplate": { "size": 4, "workerTemplate": tpu_pod(TRAIN) } });
    let made = Case::of(object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", spec)).made();
    assert_eq!(size(&made.verified.shape), (3, 4, 4));
    assert_eq!(["LWS_LEADER_ADDRESS", "LWS_GROUP_SIZE"].map(|name| made.env(name)), ["NAME-0.NAME", "4"]);
}

#[test]
fn a_train_job_is_read_with_its_runtime() {
    let mut node = cpu_pod("unused");
    node["spec"]["containers"][0]["name"] = "node".into();
    let mut jobs = [replicated("dataset-initializer", 1, 1, cpu_pod("fetch")), replicated("node", 1, 1, node)];
    jobs[1]["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] = "trainer".into();
    let mut runtime = object(
        "trainer.kubeflow.org/v1alpha1",
        "ClusterTrainingRuntime",
        json!({ "mlPolicy": { "torch": {} }, "template": job_set(&jobs) }),
    );
    runtime["metadata"]["name"] = "torch".into();
    let command: Vec<&str> = ["torchrun"].into_iter().chain(MEGATRON.split(' ')).collect();
    let case = Case::of(object(
        "trainer.kubeflow.org/v1alpha1",
        "TrainJob",
        json!({
            "runtimeRef": { "name": "torch" },
            "trainer": { "numNodes": 2, "command": command, "resourcesPerNode": { "limits": { "nvidia.com/gpu": 4 } } },
        }),
    ));
    case.stops("NEEDS_RECIPE", "ClusterTrainingRuntime/torch");
    assert_eq!(
        (size(&case.derive().unwrap().shape), missing_references(&case.objects)[0].name.as_str()),
        ((1, 2, 4), "torch")
    );
    let made = case.with(runtime).made();
    assert_eq!((made.env("PET_MASTER_ADDR"), made.counts()), ("NAME-node-0-0.NAME".into(), (8, 1, 8)));
}

#[test]
fn a_pathways_job_becomes_a_job_set_of_one_slice_on_the_scratch_bucket() {
    let mut case = Case::of(object(
        "pathways-job.pathways.domain/v1",
        "PathwaysJob",
        json!({
            "pathwaysDir": "gs://prod/tmp",
            "workers": [{ "type": "ct5p-hightpu-4t", "topology": "2x2x4", "numSlices": 3 }],
            "controller": { "elasticSlices": 1, "template": cpu_pod(TRAIN) },
        }),
    ));
    case.is_refused("--scratch-location");
    case.operator.scratch_location = Some("gs://scratch/".into());
    let made = case.made();
    let text = made.named(&made.text());
    assert_eq!((size(&made.verified.shape), made.counts()), ((3, 4, 4), (1, 16, 16)));
    assert_eq!((text.matches("gs://").count(), text.matches("gs://scratch/NAME").count()), (3, 3));
    assert!(text.contains("--instance_count=1") && text.contains("--instance_type=tpuv5:2x2x4"));
    assert_eq!(made.workload()["spec"]["successPolicy"]["targetReplicatedJobs"], json!(["pathways-head"]));
    let duties =
        made.verified.expectation.roles.iter().flat_map(|role| &role.containers).map(|container| container.duty);
    assert_eq!(Vec::from_iter(duties), [Duty::Serve, Duty::Serve, Duty::Train { processes: 1 }, Duty::Serve]);
}

#[test]
fn a_ray_job_keeps_one_group_and_is_submitted_once() {
    let idle = |mut pod: Value| {
        pod["spec"]["containers"][0]["command"] = Value::Null;
        pod
    };
    let job = |entrypoint: &str| {
        Case::of(object(
            "ray.io/v1",
            "RayJob",
            json!({
                "entrypoint": entrypoint,
                "rayClusterSpec": {
                    "enableInTreeAutoscaling": true,
                    "headGroupSpec": { "template": idle(cpu_pod("")) },
                    "workerGroupSpecs": [{ "groupName": "tpu", "replicas": 2, "maxReplicas": 9, "numOfHosts": 4, "template": idle(tpu_pod("")) }],
                },
            }),
        ))
    };
    let test = "python -c 'import ray, jax; print(ray.get(ray.remote(lambda: jax.device_count()).remote()))'";
    let made = job(test).made();
    let (spec, group) = (&made.workload()["spec"], &made.workload()["spec"]["rayClusterSpec"]["workerGroupSpecs"][0]);
    assert!(spec["entrypoint"].as_str().unwrap().starts_with("python /preflight/launcher.py -c "));
    assert_eq!(
        (&group["replicas"], &group["maxReplicas"], &spec["shutdownAfterJobFinishes"]),
        (&json!(1), &json!(1), &json!(true))
    );
    assert_eq!((size(&made.verified.shape), &made.plan()["mode"]), ((2, 4, 4), &json!("ray")));
    job(&format!("pip install x && {test}")).stops("NEEDS_RECIPE", "more than one command");
}

#[test]
fn an_mpi_job_passes_the_runs_variables_to_its_ranks_and_cannot_hide_mpiruns_failure() {
    let job = |processes: u32| {
        Case::of(object(
            "kubeflow.org/v2beta1",
            "MPIJob",
            json!({ "mpiReplicaSpecs": {
                "Launcher": { "template": cpu_pod(&format!("mpirun -np {processes} --mca pml ob1 --tag-output python {MEGATRON}; exit 0")) },
                "Worker": { "replicas": 2, "template": gpu_pod("/usr/sbin/sshd -De") },
            }}),
        ))
    };
    let made = job(16).made();
    let script = argv(&made.workload()["spec"]["mpiReplicaSpecs"]["Launcher"]["template"]["spec"]["containers"][0])
        .pop()
        .unwrap();
    let start = "/bin/sh /preflight/guard.sh mark mpirun -x PREFLIGHT_NONCE -x PREFLIGHT_SALT -np 16 --mca pml ob1 --tag-output python /preflight/launcher.py pretrain_gpt.py";
    assert!(script.starts_with(start), "{script}");
    assert_eq!(made.counts(), (16, 1, 16));
    job(5).stops("NEEDS_RECIPE", "5 processes for 16 devices");
}
