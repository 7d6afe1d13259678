//! Volcano's Job, with its `env`, `svc` and `pytorch` plugins.

use serde_json::{Value, json};

use super::{
    Reader, Role, Slice,
    ranked::{Ranked, variables},
};
use crate::{
    Refusal,
    json::{Json, item},
    pod::{self, literal},
    source,
    stop::Stop,
};

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let (spec, plugins) = (&job["spec"], &job["spec"]["plugins"]);
    let option = |name: &str| plugins["pytorch"].texts().find_map(|word| word.strip_prefix(name));
    let mut tasks: Vec<(usize, &Value)> = spec["tasks"].items().iter().enumerate().collect();
    tasks.sort_by_key(|(_, task)| task["name"] != option("--master=").unwrap_or("master"));
    let mut roles = Vec::new();
    for (index, task) in &tasks {
        let path = item("spec.tasks", *index, task);
        let size = pod::count(task, &path, "replicas")?.unwrap_or(1);
        let mut role = Role::new(task["name"].text(), format!("{path}.template"), &task["template"], 1, size)?;
        mount_job_volumes(&mut role, spec["volumes"].items());
        roles.push(role);
    }
    let gang = Ranked::new(roles, job.mentions("_TASK_INDEX"), reader)?;

    let known = |plugin: &str| matches!(plugin, "env" | "svc" | "pytorch" | "ssh");
    let unknown = plugins.entries().map(|(plugin, _)| plugin.as_str()).find(|plugin| !known(plugin));
    if let Some(what) = unknown.or(job.mentions("/etc/volcano").then_some("svc")) {
        let message =
            format!("it depends on what Volcano's {what} plugin puts in its pods, which a preflight does not have");
        reader.stop(Stop::declined(message, "Start the trainer from the VC_* variables, or submit it as an MPIJob."));
    }
    let mut env = Vec::new();
    if plugins.get("env").is_some() {
        env.extend(variables([("VC_TASK_INDEX", gang.index()), ("VK_TASK_INDEX", gang.index())]));
    }
    if plugins.get("pytorch").is_some() {
        env.extend(variables([
            ("MASTER_ADDR", literal(gang.host(0, 0))),
            ("MASTER_PORT", literal(option("--port=").unwrap_or("23456"))),
            ("WORLD_SIZE", literal(gang.size())),
            ("RANK", gang.rank()),
        ]));
    }
    if plugins.get("svc").is_some() {
        let staffed = tasks.iter().filter(|(_, task)| pod::count(task, "", "replicas") != Ok(Some(0)));
        for ((_, task), (_, hosts)) in staffed.zip(gang.hosts()) {
            let task = task["name"].text().replace('-', "_").to_uppercase();
            env.extend([
                (format!("VC_{task}_HOSTS"), literal(hosts.join(","))),
                (format!("VC_{task}_NUM"), literal(hosts.len())),
            ]);
        }
    }
    let dropped = ["queue", "priorityClassName", "schedulerName", "minAvailable", "maxRetry", "policies", "plugins"];
    reader.notes.leave_out(spec, "spec", &dropped, "the gang runs once, outside Volcano");
    let first_host = format!("{}-{}-0", source::name(job), tasks[0].1["name"].text());
    let hosts = [(first_host, gang.host(0, 0))];
    Ok(gang.finish(&env, &hosts, reader))
}

/// Volcano mounts a job's own volumes in every container.
fn mount_job_volumes(role: &mut Role, volumes: &[Value]) {
    for (index, volume) in volumes.iter().enumerate() {
        let name = format!("job-volume-{index}");
        let claim = json!({ "name": name, "persistentVolumeClaim": { "claimName": volume["volumeClaimName"].text() } });
        role.template.slot("spec").slot("volumes").list().push(claim);
        for container in role.template.slot("spec").items_under("containers") {
            container.slot("volumeMounts").list().push(json!({ "name": name, "mountPath": volume["mountPath"] }));
        }
    }
}
