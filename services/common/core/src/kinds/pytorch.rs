//! Kubeflow's PyTorchJob.

use serde_json::Value;

use super::{
    Injection, Reader, Role, Slice,
    ranked::{Ranked, variables},
};
use crate::{
    Refusal,
    changes::brief,
    json::Json,
    pod::{self, literal},
    source,
};

const DEFAULT_PORT: u64 = 23456;
/// Each name is looked for in every string of the source.
const MAX_RENAMED_HOSTS: usize = 256;

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let spec = &job["spec"];
    let mut roles = Vec::new();
    for name in ["Master", "Worker"] {
        if let Some(replica) = spec["pytorchReplicaSpecs"].get(name) {
            let path = format!("spec.pytorchReplicaSpecs.{name}");
            let size = pod::count(replica, &path, "replicas")?.unwrap_or(1);
            roles.push(Role::new(name, format!("{path}.template"), &replica["template"], 1, size)?);
        }
    }
    let mut gang = Ranked::new(roles, false, reader)?;
    let first = &gang.roles[0];
    let ports = first.template["spec"]["containers"][0]["ports"].named("pytorchjob-port");
    let port = ports.and_then(|port| port["containerPort"].as_u64()).unwrap_or(DEFAULT_PORT);
    let (elastic, host) = (&spec["elasticPolicy"], gang.host(0, 0));

    let mut env = variables([("PET_NNODES", literal(gang.size()))]);
    let per_node = spec.get("nprocPerNode").or(elastic.get("nProcPerNode")).map(brief);
    env.extend(per_node.iter().map(|count| ("PET_NPROC_PER_NODE".to_owned(), literal(count))));
    if first.name == "master" {
        let processes =
            per_node.and_then(|count| count.parse::<u64>().ok()).unwrap_or(1).saturating_mul(gang.size().into());
        env.extend(variables([
            ("MASTER_ADDR", literal(&host)),
            ("MASTER_PORT", literal(port)),
            ("PET_MASTER_ADDR", literal(&host)),
            ("PET_MASTER_PORT", literal(port)),
            ("WORLD_SIZE", literal(processes)),
            ("RANK", gang.rank()),
            ("PET_NODE_RANK", gang.rank()),
        ]));
    }
    if elastic.is_object() {
        env.extend(variables([
            ("PET_RDZV_BACKEND", literal("c10d")),
            ("PET_RDZV_ENDPOINT", literal(format!("{host}:{port}"))),
        ]));
        if elastic["rdzvHost"].is_string() || elastic["rdzvBackend"].text().starts_with("etcd") {
            reader.notes.does_not_cover("the job's own rendezvous server: the hosts meet on the first of them instead");
        }
    }
    reader.notes.leave_out(spec, "spec", &["elasticPolicy", "runPolicy"], "the whole gang runs once, at its full size");
    let mut hosts = Vec::new();
    for (role, addresses) in gang.hosts() {
        let prefix = format!("{}-{role}-", source::name(job));
        if reader.mentions(&prefix) {
            let named = addresses.into_iter().take(MAX_RENAMED_HOSTS).enumerate();
            hosts.extend(named.map(|(index, address)| (format!("{prefix}{index}"), address)));
        }
    }
    gang.supply(&env, Injection::default(), reader);
    gang.check_host_numbers(false, reader);
    Ok(gang.finish(&hosts, reader))
}
