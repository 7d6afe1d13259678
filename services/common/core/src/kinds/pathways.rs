//! PathwaysJob. It has no deadlines, so it is read as the JobSet that its controller would make.

use serde_json::{Value, json};

use super::{Reader, Slice, jobset};
use crate::{
    Refusal,
    json::Json,
    labels,
    pod::{self, annotation, literal},
    source,
    tpu::{self, Generation},
};

const IMAGES: &str = "us-docker.pkg.dev/cloud-tpu-v2-images/pathways";
const MANAGER: &str = "--resource_manager_address=$(PATHWAYS_HEAD):29001";

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let (spec, workers) = (&job["spec"], &job["spec"]["workers"][0]);
    if !spec["controller"]["template"].is_object() {
        return Err(Refusal::at(
            "spec.controller.template",
            "it only starts Pathways' servers, and has no program to run",
        ));
    }
    let known =
        Generation::of_machine(workers["type"].text()).and_then(|(tpu, chips)| Some((tpu, tpu.pathways?, chips)));
    let (generation, version, chips) =
        known.ok_or(Refusal::at("spec.workers[0].type", "this is not a machine type that Pathways runs on"))?;
    let topology = workers["topology"].text();
    let total = tpu::chips(topology).ok_or(Refusal::at("spec.workers[0].topology", "this is not a TPU topology"))?;
    let slices = pod::count(workers, "spec.workers[0]", "numSlices")?.unwrap_or(1);
    let hosts = (total / chips.max(1)).max(1);

    let instance = format!("--instance_type={version}{}:{topology}", if chips == 8 { "1t" } else { "" });
    let head = head(spec, &[&format!("--instance_count={slices}"), &instance], reader)?;
    let mut worker = worker(spec, chips);
    let selector = worker.slot("spec").slot("nodeSelector");
    *selector = workers["nodeSelector"].clone();
    *selector.slot(labels::TPU_ACCELERATOR) = generation.accelerator.into();
    *selector.slot(labels::TPU_TOPOLOGY) = topology.into();

    let replicated = |name: &str, replicas: u32, size: u32, template: Value| {
        let job = json!({ "parallelism": size, "completions": size, "template": template });
        json!({ "name": name, "replicas": replicas, "template": { "spec": job } })
    };
    let set = json!({
        "metadata": { "name": source::name(job) },
        "spec": {
            "coordinator": { "replicatedJob": "pathways-head" },
            "startupPolicy": { "startupPolicyOrder": "InOrder" },
            "replicatedJobs": [replicated("pathways-head", 1, 1, head), replicated("worker", slices, hosts, worker)],
        },
    });
    let elastic = ["elasticSlices", "deploymentMode"];
    reader.notes.leave_out(
        &spec["controller"],
        "spec.controller",
        &elastic,
        "one slice runs once, with the head on a node of its own",
    );
    jobset::read(&set, reader)
}

fn head(spec: &Value, instances: &[&str], reader: &mut Reader<'_>) -> Result<Value, Refusal> {
    let mut template = pod::read_template(&spec["controller"]["template"], "spec.controller.template")?;
    let main = spec["controller"]["mainContainerName"].as_str().unwrap_or("main");
    let pod = template.slot("spec");
    let containers = pod.items_under("containers");
    let at = containers.iter().position(|container| container["name"] == main);
    if at.is_none() && !reader.mentions("JAX_BACKEND_TARGET") {
        let why = format!("the controller points only a container named `{main}` at Pathways, and there is none");
        reader.unwired(why, "Give the trainer's container as `mainContainerName`.");
    }
    for (name, setting) in [
        ("PATHWAYS_HEAD", coordinator()),
        ("JAX_PLATFORMS", literal("proxy")),
        ("XCLOUD_ENVIRONMENT", literal("GCP")),
        ("JAX_BACKEND_TARGET", literal("grpc://$(PATHWAYS_HEAD):29000")),
    ] {
        at.map(|at| pod::set_env(&mut containers[at], name, &setting));
    }
    let arguments = [&["--node_type=resource_manager"], instances].concat();
    let env = [("HOST_ADDRESS", coordinator()), ("TPU_SKIP_MDS_QUERY", literal("true"))];
    let manager = server(spec, ("pathways-rm", "pathways_server", "server"), 29001, &arguments, &env);
    let proxy = server(spec, ("pathways-proxy", "proxy_server", "proxy_server"), 29000, &[MANAGER], &[]);
    for (mut sidecar, cpu, memory) in [(manager, "8", "32G"), (proxy, "16", "100G")] {
        sidecar["restartPolicy"] = "Always".into();
        sidecar["resources"] = json!({ "limits": { "cpu": cpu, "memory": memory } });
        pod.slot("initContainers").list().push(sidecar);
    }
    pod["hostNetwork"] = true.into();
    pod["dnsPolicy"] = "ClusterFirstWithHostNet".into();
    Ok(template)
}

fn worker(spec: &Value, chips: u32) -> Value {
    let env = [
        ("TPU_MIN_LOG_LEVEL", literal(0)),
        ("TF_CPP_MIN_LOG_LEVEL", literal(0)),
        ("XCLOUD_ENVIRONMENT", literal("GCP")),
        ("MEGASCALE_GRPC_ENABLE_XOR_TRACER", literal("false")),
        ("MEGASCALE_NUM_SLICES", literal(1)),
        ("MEGASCALE_SLICE_ID", literal(0)),
        ("MEGASCALE_COORDINATOR_ADDRESS", coordinator()),
    ];
    let mounts = json!([{ "name": "shared-tmp", "mountPath": "/tmp" }]);
    let mut container = server(spec, ("pathways-worker", "worker", "server"), 29005, &[MANAGER], &env);
    container["resources"] = json!({ "limits": { labels::TPU_RESOURCE: chips } });
    container["volumeMounts"] = mounts.clone();
    let mut pod = json!({
        "containers": [container],
        "volumes": [{ "name": "shared-tmp", "emptyDir": {} }],
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
    });
    if let Some(image) = component(spec, "colocated_python_sidecar").get("image") {
        let env = json!([{ "name": "GRPC_SERVER_ADDRESS", "value": "'0.0.0.0:50051'" }]);
        pod["initContainers"] = json!([
            { "name": "colocated-python-sidecar", "image": image, "env": env, "volumeMounts": mounts, "restartPolicy": "Always" }
        ]);
    }
    json!({ "spec": pod })
}

/// One of Pathways' stock servers, given by its container's name, its component type and its image.
fn server(
    spec: &Value,
    (name, kind, image): (&str, &str, &str),
    port: u16,
    arguments: &[&str],
    env: &[(&str, Value)],
) -> Value {
    let custom = component(spec, kind);
    let stock = format!("{IMAGES}/{image}:{}", spec["pathwaysVersion"].as_str().unwrap_or("latest"));
    let fixed = [format!("--server_port={port}"), format!("--gcs_scratch_location={}", spec["pathwaysDir"].text())];
    let given = arguments.iter().copied().chain(custom["customFlags"].texts());
    let arguments: Vec<&str> = fixed.iter().map(String::as_str).chain(given).collect();
    let image = custom["image"].as_str().unwrap_or(&stock);
    let mut container = json!({ "name": name, "image": image, "imagePullPolicy": "Always", "args": arguments });
    let label = |key| annotation(&format!("{}{key}", jobset::LABELS));
    let common = [
        ("PATHWAYS_HEAD", coordinator()),
        ("JOBSET_NAME", label("jobset-name")),
        ("REPLICATED_JOB_NAME", label("replicatedjob-name")),
    ];
    for (name, setting) in common.iter().chain(env) {
        pod::set_env(&mut container, name, setting);
    }
    container.slot("env").list().extend_from_slice(custom["customEnv"].items());
    container
}

fn component<'a>(spec: &'a Value, kind: &str) -> &'a Value {
    spec["customComponents"].items().iter().find(|component| component["componentType"] == kind).unwrap_or(&Value::Null)
}

fn coordinator() -> Value {
    annotation(&format!("{}coordinator", jobset::LABELS))
}
