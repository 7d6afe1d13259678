//! A preflight gets what the source's own controller would give its pods, and no more.

use serde_json::{Value, json};

use crate::fixtures::*;

fn torchrun(options: &str) -> Value {
    gpu_pod(&format!("torchrun --nproc_per_node=8 {options} {MEGATRON}"))
}

fn edited(mut case: Case, pointer: &str, value: Value) -> Case {
    let mut objects = Value::from(case.objects);
    let (parent, key) = pointer.rsplit_once('/').unwrap();
    objects.pointer_mut(parent).unwrap()[key] = value;
    case.objects = objects.as_array().unwrap().clone();
    case
}

fn volcano(plugins: Value, names: [&str; 2], pod: &Value) -> Case {
    let tasks = names.map(|name| json!({ "name": name, "replicas": 1, "template": pod }));
    Case::of(object("batch.volcano.sh/v1alpha1", "Job", json!({ "plugins": plugins, "tasks": tasks })))
}

fn leader_worker_set(group: Value) -> Case {
    Case::of(object("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", json!({ "leaderWorkerTemplate": group })))
}

fn with_init_container(mut pod: Value) -> Value {
    pod["spec"]["initContainers"] = json!([{ "name": "wait", "image": "busybox", "command": ["true"] }]);
    pod
}

#[test]
fn volcano_wires_only_the_tasks_and_names_that_its_plugins_know() {
    let ranked = torchrun("--nnodes=2 --master_addr=$MASTER_ADDR");
    volcano(json!({ "pytorch": [] }), ["chief", "worker"], &ranked).stops("UNWIRED_GANG", "named `master`");
    volcano(json!({ "pytorch": [] }), ["master", "workers"], &ranked).stops("UNWIRED_GANG", "`workers` no rank");
    let named = json!({ "pytorch": ["-master", "chief", "--workers=rest", "--world-size-calculation=gpus"] });
    let made = volcano(named, ["rest", "chief"], &with_init_container(ranked.clone())).made();
    assert_eq!(made.env("WORLD_SIZE"), "16");
    assert_eq!(made.named(&env(&made.pod()["initContainers"][0], "VC_CHIEF_HOSTS")), "NAME-0.NAME");

    let at = |plugins, host: &str| volcano(plugins, ["a", "b"], &torchrun(&format!("--nnodes=2 --master_addr={host}")));
    at(json!({ "svc": [] }), "big-a-0.big").made();
    at(json!({ "env": [] }), "big-a-0.big").stops("UNWIRED_GANG", "`svc` plugin");
    at(json!({ "svc": [] }), "big-a-0").stops("NEEDS_RECIPE", "meet at big-a-0");
    edited(at(json!({ "svc": [] }), "big-a-0.big"), "/0/spec/minAvailable", 3.into()).stops("INVALID_JOB", "2 pods");
}

#[test]
fn a_leader_worker_sets_variables_come_first_and_reach_init_containers() {
    let mut pod = with_init_container(torchrun("--nnodes=2 --node_rank=$JOB_COMPLETION_INDEX"));
    pod["spec"]["containers"][0]["env"] = json!([{ "name": "LEADER", "value": "$(LWS_LEADER_ADDRESS)" }]);
    let made = leader_worker_set(json!({ "size": 2, "workerTemplate": pod })).made();
    let names = made.pod()["containers"][0]["env"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names.take(4)), ["LWS_LEADER_ADDRESS", "LWS_GROUP_SIZE", "LWS_WORKER_INDEX", "LEADER"]);
    assert_eq!(env(&made.pod()["initContainers"][0], "LWS_GROUP_SIZE"), "2");
    assert_eq!(made.env("JOB_COMPLETION_INDEX"), "");
}

#[test]
fn a_rank_from_the_host_name_is_followed_only_where_the_hosts_keep_their_numbers() {
    let pod = torchrun("--nnodes=2 --node_rank=${HOSTNAME##*-}");
    leader_worker_set(json!({ "size": 2, "leaderTemplate": pod, "workerTemplate": pod })).made();
    leader_worker_set(json!({ "size": 2, "leaderTemplate": torchrun("--nnodes=2"), "workerTemplate": pod }))
        .stops("NEEDS_RECIPE", "numbered differently");
    volcano(json!({ "pytorch": [] }), ["master", "worker"], &torchrun("--nnodes=2 --log_dir=/tmp/${HOSTNAME##*-}"))
        .made();
    volcano(json!({ "svc": [] }), ["a", "b"], &pod).stops("NEEDS_RECIPE", "numbered differently");
}

#[test]
fn a_controllers_variable_replaces_the_sources_own() {
    let mut pod = torchrun("");
    pod["spec"]["containers"][0]["env"] = json!([{ "name": "WORLD_SIZE", "value": "16" }]);
    let replicas = json!({ "Master": { "template": pod }, "Worker": { "template": pod } });
    let job = Case::of(object("kubeflow.org/v1", "PyTorchJob", json!({ "pytorchReplicaSpecs": replicas })));
    assert_eq!(job.made().env("WORLD_SIZE"), "2");

    let mut pod = torchrun("--nnodes=$HOSTS");
    pod["spec"]["containers"][0]["env"] =
        json!([{ "name": "WORLD_SIZE", "value": "16" }, { "name": "HOSTS", "value": "$(WORLD_SIZE)" }]);
    volcano(json!({ "pytorch": [] }), ["master", "worker"], &pod).stops("NEEDS_RECIPE", "started for 16 hosts");
}

#[test]
fn a_jobs_service_must_have_its_subdomains_name_its_namespace_and_a_selector() {
    let mut pod = tpu_pod(TRAIN);
    pod["spec"]["subdomain"] = "big".into();
    let job = object("batch/v1", "Job", json!({ "parallelism": 4, "completionMode": "Indexed", "template": pod }));
    let case =
        Case::of(job).with(object("v1", "Service", json!({ "clusterIP": "None", "selector": { "job-name": "big" } })));
    case.made();
    for (pointer, value) in [("/1/metadata/namespace", json!("default")), ("/1/spec/selector", json!({}))] {
        edited(case.clone(), pointer, value).stops("UNWIRED_GANG", "selects them");
    }
    edited(case.clone(), "/1/metadata/name", "other".into()).stops("NEEDS_RECIPE", "comes with it is other");
    edited(case, "/0/spec/template/spec/restartPolicy", "Always".into()).stops("INVALID_JOB", "restartPolicy");
    let per_node = json!({ "alpha.jobset.sigs.k8s.io/exclusive-topology": "kubernetes.io/hostname" });
    edited(Case::script(TRAIN), "/0/metadata/annotations", per_node).stops("INVALID_JOB", "exclusive topology");
}

#[test]
fn a_train_job_needs_a_runtime_that_its_controller_can_read_and_shares_its_nodes_among_the_slices() {
    let mut node = tpu_pod(TRAIN);
    node["spec"]["containers"][0]["name"] = "node".into();
    node["spec"]["containers"][0]["resources"] = json!({ "limits": { "memory": "9Gi" } });
    let mut job = replicated("node", 2, 1, node);
    job["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] = "trainer".into();
    let version = "trainer.kubeflow.org/v1alpha1";
    let trainer = json!({ "numNodes": 8, "resourcesPerNode": { "limits": { "google.com/tpu": 4 } } });
    let case = Case::of(object(version, "TrainJob", json!({ "runtimeRef": { "name": "big" }, "trainer": trainer })))
        .with(object(
            version,
            "ClusterTrainingRuntime",
            json!({ "mlPolicy": { "jax": {} }, "template": job_set(&[job]) }),
        ));
    let made = case.made();
    assert_eq!((made.verified.shape.slices, made.env("JAX_NUM_PROCESSES")), (2, "unset".into()));
    assert_eq!(made.pod()["containers"][0]["resources"]["limits"], json!({ "memory": "9Gi", "google.com/tpu": 4 }));

    let spoiled = |pointer: &str, value| {
        edited(case.clone(), &pointer.replace("JOB", "/1/spec/template/spec/replicatedJobs/0"), value)
    };
    spoiled("JOB/template/metadata", json!({})).stops("INVALID_JOB", "no trainer");
    spoiled("JOB/template/spec/template/spec/containers/0/name", "main".into()).stops("INVALID_JOB", "no trainer");
    let renamed = edited(spoiled("JOB/name", "trainer".into()), "/0/spec/trainer/numNodes", 4.into());
    edited(renamed, "/1/spec/template/spec/replicatedJobs/0/replicas", 1.into()).stops("UNWIRED_GANG", "named `node`");
    spoiled("/0/spec/trainer/numNodes", 7.into()).stops("INVALID_JOB", "7 nodes");
    spoiled("/0/spec/trainer/numNodes", 4.into()).is_refused("the gang is 2 pods");
    let torch = spoiled("/1/spec/mlPolicy", json!({ "torch": {} }));
    edited(torch.clone(), "/0/spec/trainer/resourcesPerNode", json!({ "limits": { "nvidia.com/gpu": 8 } }))
        .stops("UNWIRED_GANG", "number its nodes from 0");
    edited(torch, "/0/spec/trainer/env", json!([{ "name": "PET_NNODES", "value": "4" }]))
        .stops("INVALID_JOB", "PET_NNODES");
}

#[test]
fn a_pathways_job_needs_its_main_container_and_a_bucket() {
    let mut case = Case::of(object(
        "pathways-job.pathways.domain/v1",
        "PathwaysJob",
        json!({
            "pathwaysDir": "gs://prod/tmp",
            "workers": [{ "type": "ct5p-hightpu-4t", "topology": "2x2x4" }],
            "controller": { "template": cpu_pod(TRAIN) },
        }),
    ));
    case.operator.scratch_location = Some("gs://scratch".into());
    case.made();
    edited(case.clone(), "/0/spec/controller/mainContainerName", "user".into()).stops("UNWIRED_GANG", "named `user`");
    edited(case, "/0/spec/pathwaysDir", Value::Null).stops("BAD_SETTING", "no bucket");
}

#[test]
fn a_ray_job_has_no_more_workers_than_it_allows_and_loses_productions_redis() {
    let pod = |mut pod: Value| {
        pod["spec"]["containers"][0]["command"] = Value::Null;
        pod
    };
    let mut head = pod(cpu_pod(""));
    head["spec"]["containers"][0]["env"] = json!([{ "name": "RAY_REDIS_ADDRESS", "value": "redis.prod:6379" }]);
    let cluster = json!({
        "headGroupSpec": { "template": head },
        "workerGroupSpecs": [{ "replicas": 4, "maxReplicas": 2, "template": pod(gpu_pod("")) }],
    });
    let entrypoint = "python -c 'import ray, jax; print(ray.get(ray.remote(lambda: jax.device_count()).remote()))'";
    let case = Case::of(object("ray.io/v1", "RayJob", json!({ "entrypoint": entrypoint, "rayClusterSpec": cluster })));
    let made = case.made();
    assert!(made.verified.shape.hosts_per_slice == 2 && !made.text().contains("redis"));
    edited(case, "/0/spec/ttlSecondsAfterFinished", 9.into()).stops("INVALID_JOB", "shutdownAfterJobFinishes");
}

#[test]
fn an_mpi_jobs_processes_may_be_counted_by_host() {
    let job = |options: &str| {
        let replicas = json!({
            "Launcher": { "template": cpu_pod(&format!("mpirun {options} python {MEGATRON}")) },
            "Worker": { "replicas": 2, "template": gpu_pod("/usr/sbin/sshd -De") },
        });
        Case::of(object("kubeflow.org/v2beta1", "MPIJob", json!({ "mpiReplicaSpecs": replicas })))
    };
    for (options, processes) in [("", 2), ("-npernode 8", 16), ("--map-by ppr:8:node:pe=2", 16)] {
        assert_eq!(job(options).made().counts().0, processes, "{options}");
    }
    assert_eq!(edited(job("--map-by ppr:4:socket"), "/0/spec/slotsPerWorker", 8.into()).made().counts().0, 16);
    job("-npernode $N").stops("NEEDS_RECIPE", "only at run time");
    edited(job(""), "/0/spec/mpiReplicaSpecs/Worker/replicas", Value::Null).stops("INVALID_JOB", "no `replicas`");
    edited(job(""), "/0/spec/mpiReplicaSpecs/Worker/restartPolicy", "ExitCode".into()).stops("INVALID_JOB", "ExitCode");
}
