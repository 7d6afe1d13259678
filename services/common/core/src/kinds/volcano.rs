//! Volcano's Job, with its `env`, `svc` and `pytorch` plugins.

use serde_json::{Value, json};

use super::{
    Injection, Reader, Role, Slice,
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
    let master = option(&plugins["pytorch"], "master").unwrap_or("master");
    let mut tasks: Vec<(usize, &Value)> = spec["tasks"].items().iter().enumerate().collect();
    tasks.sort_by_key(|(_, task)| task["name"] != master);
    let mut roles = Vec::new();
    for (index, task) in &tasks {
        let path = item("spec.tasks", *index, task);
        let size = pod::count(task, &path, "replicas")?.unwrap_or(1);
        let mut role = Role::new(task["name"].text(), format!("{path}.template"), &task["template"], 1, size)?;
        mount_job_volumes(&mut role, spec["volumes"].items());
        roles.push(role);
    }
    let pods = roles.iter().fold(0, |pods, role| role.size.saturating_add(pods));
    let mut gang = Ranked::new(roles, job.mentions("_TASK_INDEX"), reader)?;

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
    // Volcano adds the `svc` plugin to a job that has the `pytorch` one.
    let has_service = plugins.get("svc").or(plugins.get("pytorch")).is_some();
    if has_service {
        let staffed = tasks.iter().filter(|(_, task)| pod::count(task, "", "replicas") != Ok(Some(0)));
        for ((_, task), (_, hosts)) in staffed.zip(gang.hosts()) {
            let task = task["name"].text().replace('-', "_").to_uppercase();
            env.extend([
                (format!("VC_{task}_HOSTS"), literal(hosts.join(","))),
                (format!("VC_{task}_NUM"), literal(hosts.len())),
            ]);
        }
    }
    gang.supply(&env, Injection { initial: true, first: false }, reader);
    if let Some(options) = plugins.get("pytorch") {
        supply_ranks(&mut gang, options, &Vec::from_iter(tasks.iter().map(|(_, task)| *task)), master, reader);
    }
    gang.check_host_numbers(false, reader);
    if let Some(least) = pod::count(spec, "spec", "minAvailable")?.filter(|least| *least > pods) {
        reader.invalid(format!("`minAvailable` is {least}, but its tasks have {pods} pods"), "Lower `minAvailable`.");
    }
    let dropped = ["queue", "priorityClassName", "schedulerName", "minAvailable", "maxRetry", "policies", "plugins"];
    reader.notes.leave_out(spec, "spec", &dropped, "the gang runs once, outside Volcano");
    // Other pods can resolve it only under the job's Service.
    let service = if gang.size() > 1 { format!(".{}", source::name(job)) } else { String::new() };
    let first_host = format!("{}-{}-0{service}", source::name(job), tasks[0].1["name"].text());
    if !has_service && gang.size() > 1 && reader.mentions(&first_host) {
        reader.unwired(format!("without the `svc` plugin, {first_host} names no pod"), "Add `svc: []` to `plugins`.");
    }
    let hosts = [(first_host, gang.host(0, 0))];
    Ok(gang.finish(&hosts, reader))
}

/// An argument of a plugin, which Go's flags take with one dash or two, and with `=` or as two words.
fn option<'a>(arguments: &'a Value, name: &str) -> Option<&'a str> {
    let mut parts = arguments.texts().flat_map(|word| word.splitn(2, '='));
    parts.find(|part| part.starts_with('-') && part.trim_start_matches('-') == name).and_then(|_| parts.next())
}

/// The `pytorch` plugin does nothing without its master task, and ranks only that and its worker tasks.
fn supply_ranks(gang: &mut Ranked, options: &Value, tasks: &[&Value], master: &str, reader: &mut Reader<'_>) {
    let remedy = "Name the tasks in the plugin's `--master` and `--worker` arguments.";
    if tasks[0]["name"] != master {
        let sets_it = |container: &Value| container["env"].named("MASTER_ADDR").is_some();
        let by_hand = reader.mentions("MASTER_ADDR=") || pod::containers(&tasks[0]["template"]).any(sets_it);
        if gang.size() > 1 && reader.mentions("MASTER_ADDR") && !by_hand {
            reader.unwired(format!("the `pytorch` plugin sets nothing, since no task is named `{master}`"), remedy);
        }
        return;
    }
    let workers = option(options, "workers").or(option(options, "worker")).unwrap_or("worker");
    let is_ranked = |task: &Value| workers.split(',').any(|name| task["name"] == name.trim());
    let trains = |task: &Value| pod::chips(&task["template"]) > 0 && pod::count(task, "", "replicas") != Ok(Some(0));
    if let Some(task) = tasks[1..].iter().find(|task| trains(task) && !is_ranked(task)) {
        reader.unwired(format!("the `pytorch` plugin gives the task `{}` no rank", task["name"].text()), remedy);
    }
    let each = if option(options, "world-size-calculation") == Some("gpus") { gang.shape.chips_per_host } else { 1 };
    let env = variables([
        ("MASTER_ADDR", literal(gang.host(0, 0))),
        ("MASTER_PORT", literal(option(options, "port").unwrap_or("23456"))),
        ("WORLD_SIZE", literal(gang.size() * each)),
        ("RANK", gang.rank()),
    ]);
    gang.supply(&env, Injection::default(), reader);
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
