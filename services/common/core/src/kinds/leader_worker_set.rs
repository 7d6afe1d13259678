//! LeaderWorkerSet. One group is one slice.

use serde_json::Value;

use super::{
    Injection, Reader, Role, Slice, Supplied,
    ranked::{Ranked, variables},
};
use crate::{
    Refusal,
    json::Json,
    pod::{self, literal},
    shape::Platform,
    source,
    template::NAME,
};

const PATH: &str = "spec.leaderWorkerTemplate";
const TPU_VARIABLES: [&str; 2] = ["TPU_WORKER_HOSTNAMES", "TPU_WORKER_ID"];

pub(super) fn read(set: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let group = &set["spec"]["leaderWorkerTemplate"];
    let size = pod::count(group, PATH, "size")?.unwrap_or(1);
    let role = |name: &str, size| {
        let key = format!("{name}Template");
        let mut role = Role::new(name, format!("{PATH}.{key}"), &group[&key], 1, size)?;
        role.declare_claims(group["volumeClaimTemplates"].items().iter());
        Ok::<_, Refusal>(role)
    };
    let roles = match group.get("leaderTemplate") {
        Some(_) => vec![role("leader", 1)?, role("worker", size.saturating_sub(1))?],
        None => vec![role("worker", size)?],
    };
    let mut gang = Ranked::new(roles, false, reader)?;
    let groups = pod::count(&set["spec"], "spec", "replicas")?.unwrap_or(1).max(1);
    gang.shape.slices = gang.shape.slices.saturating_mul(groups);
    reader.notes.change("spec.replicas", groups, 1, "one group stands for all");

    let leader = gang.host(0, 0);
    let env = variables([
        ("LWS_LEADER_ADDRESS", literal(&leader)),
        ("LWS_GROUP_SIZE", literal(gang.size())),
        ("LWS_WORKER_INDEX", gang.rank()),
    ]);
    gang.supply(&env, Injection { initial: true, first: true }, reader);
    gang.check_host_numbers(true, reader);
    // GKE does this for an Indexed Job, but not across the Jobs of a JobSet.
    let sets_them = |container: &Value| TPU_VARIABLES.iter().any(|name| container["env"].named(name).is_some());
    let by_hand = gang.roles.iter().flat_map(|role| pod::containers(&role.template)).any(sets_them);
    if gang.shape.platform == Platform::Tpu && gang.roles.len() > 1 && !by_hand {
        let hosts: Vec<String> = gang.hosts().flat_map(|(_, hosts)| hosts).collect();
        let env = variables([(TPU_VARIABLES[0], literal(hosts.join(","))), (TPU_VARIABLES[1], gang.rank())]);
        gang.supply(&env, Injection::default(), reader);
    }
    let labels = [
        ("name", literal(NAME)),
        ("group-index", literal(0)),
        ("worker-index", gang.rank()),
        ("size", literal(gang.size())),
        ("leader-name", literal(leader.split('.').next().unwrap_or_default())),
    ];
    for role in &mut gang.roles {
        let supplied = |setting: &Value| Supplied { production: None, setting: Some(setting.clone()) };
        role.supplied.extend(
            labels.iter().map(|(key, setting)| (format!("leaderworkerset.sigs.k8s.io/{key}"), supplied(setting))),
        );
    }
    let name = source::name(set);
    Ok(gang.finish(&[(format!("{name}-0.{name}"), leader)], reader))
}
