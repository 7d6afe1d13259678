//! `batch/v1` Job.

use serde_json::Value;

use super::{Frame, INDEX, Reader, Rename, Role, Slice, measure::measure, service_renames};
use crate::{
    Refusal,
    changes::brief,
    json::Json,
    pod,
    shape::{Platform, Shape},
    source,
    stop::Stop,
    template::NAME,
};

pub(super) fn read(job: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let mut roles = vec![role("worker", &job["spec"], "spec", 1, reader)?];
    let shape = measure(&mut roles, reader)?;
    let subdomain = job["spec"]["template"]["spec"]["subdomain"].text();
    let service = source::find(reader.others, "Service", subdomain);
    let served = service.is_none_or(|service| selects(service, job));
    check_wiring(job["spec"]["completionMode"] == "Indexed" && !subdomain.is_empty() && served, &shape, job, reader);
    let misnamed = reader.others.iter().find(|other| other["kind"] == "Service" && source::name(other) != subdomain);
    if let Some(other) = misnamed.filter(|_| needs_wiring(&shape, job)) {
        reader.stop(Stop::declined(
            format!(
                "its pods' subdomain is {subdomain}, but the Service that comes with it is {}",
                source::name(other)
            ),
            "Make the two agree, or add the Service of the subdomain's name to the file.",
        ));
    }
    reader.notes.change(
        "spec.parallelism",
        job["spec"]["parallelism"].as_u64().filter(|_| shape.slices > 1),
        (shape.slices > 1).then_some(shape.hosts_per_slice),
        "one slice stands for all",
    );

    let mut renames = Vec::new();
    if !subdomain.is_empty() {
        let name = source::name(job);
        let pattern = format!(r"{}-({INDEX}\.{})", regex::escape(name), regex::escape(subdomain));
        renames.push(Rename { hint: name.to_owned(), pattern, replacement: format!("{NAME}-${{1}}") });
        renames.extend(service_renames(subdomain));
        if shape.hosts_per_slice > 1 && service.is_none() {
            reader.notes.does_not_cover(format!("the job's own headless Service, {subdomain}"));
        }
    }
    Ok(Slice { shape, frame: Frame::Job(NAME.to_owned()), roles, renames })
}

/// Whether a Service is headless, and selects a Job's pods.
pub(crate) fn selects(service: &Value, job: &Value) -> bool {
    let has = |(key, value): (&String, &Value)| match key.as_str() {
        "job-name" | "batch.kubernetes.io/job-name" => value == source::name(job),
        _ => {
            key.ends_with("job-completion-index")
                || brief(&job["spec"]["template"]["metadata"]["labels"][key]) == brief(value)
        }
    };
    let namespaces = service["metadata"]["namespace"].as_str().zip(job["metadata"]["namespace"].as_str());
    let selector = &service["spec"]["selector"];
    service["spec"]["clusterIP"] == "None"
        && namespaces.is_none_or(|(one, other)| one == other)
        && selector.entries().next().is_some()
        && selector.entries().all(has)
}

/// The role that a Job's spec describes. Its other fields survive, unless they allow retries or belong to one Job.
pub(super) fn role(
    name: &str,
    spec: &Value,
    path: &str,
    groups: u32,
    reader: &mut Reader<'_>,
) -> Result<Role, Refusal> {
    let parallelism = pod::count(spec, path, "parallelism")?.unwrap_or(1);
    let size = pod::count(spec, path, "completions")?.map_or(parallelism, |completions| completions.min(parallelism));
    let mut role = Role::new(name, format!("{path}.template"), &spec["template"], groups, size)?;
    if role.template["spec"]["restartPolicy"] == "Always" {
        reader.invalid(format!("{path}: a Job's pods may not have `restartPolicy: Always`"), "Use Never or OnFailure.");
    }
    role.fields = spec.without("template");
    let retries =
        ["podFailurePolicy", "backoffLimitPerIndex", "maxFailedIndexes", "podReplacementPolicy", "successPolicy"];
    reader.notes.remove(&mut role.fields, path, &retries, "every pod must succeed, and at its first try");
    let live = ["selector", "manualSelector", "suspend", "managedBy"];
    reader.notes.remove(&mut role.fields, path, &live, "it belongs to the production Job");
    Ok(role)
}

/// A preflight always has its hosts wired together, so it would pass a job that has not.
pub(super) fn check_wiring(wired: bool, shape: &Shape, workload: &Value, reader: &mut Reader<'_>) {
    if !wired && needs_wiring(shape, workload) {
        reader.unwired(
            "that takes an Indexed Job whose pods have a subdomain, and a Service of that name that selects them",
            "Set `completionMode: Indexed` and the pods' `subdomain`, with a headless Service of that name.",
        );
    }
}

fn needs_wiring(shape: &Shape, workload: &Value) -> bool {
    let by_hand = || ["TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"].iter().any(|name| workload.mentions(name));
    let names_hosts = workload.mentions(&format!("{}-", source::name(workload))) && workload.mentions("-0.");
    shape.hosts_per_slice > 1 && (names_hosts || shape.platform == Platform::Tpu && !by_hand())
}
