//! `batch/v1` Job.

use serde_json::Value;

use super::{Frame, INDEX, Reader, Rename, Role, Slice, measure::measure, service_renames};
use crate::{
    Refusal,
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
    check_wiring(job["spec"]["completionMode"] == "Indexed" && !subdomain.is_empty(), &shape, job, reader);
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
        if shape.hosts_per_slice > 1 {
            reader.notes.does_not_cover(format!("the job's own headless Service, {subdomain}"));
        }
    }
    Ok(Slice { shape, frame: Frame::Job(NAME.to_owned()), roles, renames })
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
    role.fields = spec.clone();
    role.fields.remove("template");
    let retries =
        ["podFailurePolicy", "backoffLimitPerIndex", "maxFailedIndexes", "podReplacementPolicy", "successPolicy"];
    reader.notes.remove(&mut role.fields, path, &retries, "every pod must succeed, and at its first try");
    let live = ["selector", "manualSelector", "suspend", "managedBy"];
    reader.notes.remove(&mut role.fields, path, &live, "it belongs to the production Job");
    Ok(role)
}

/// A preflight always has its hosts wired together, so it would pass a job that has not.
pub(super) fn check_wiring(wired: bool, shape: &Shape, workload: &Value, reader: &mut Reader<'_>) {
    let by_hand = ["TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES"].iter().any(|name| workload.mentions(name));
    if shape.platform == Platform::Tpu && shape.hosts_per_slice > 1 && !wired && !by_hand {
        reader.stop(Stop::broken(
            "UNWIRED_GANG",
            "GKE tells TPU hosts of one another only in an Indexed Job whose pods have a subdomain, and this is not one",
            "Set `completionMode: Indexed` and the pods' `subdomain`, with a headless Service of that name.",
        ));
    }
}
