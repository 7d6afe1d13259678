//! JobSet. One replicated job becomes an Indexed Job; several stay a JobSet.

use serde_json::Value;

use super::{Frame, INDEX, Reader, Rename, Role, Slice, Supplied, job, measure::measure, service_renames};
use crate::{
    Refusal,
    json::{Json, item},
    pod,
    shape::Platform,
    source,
    stop::Stop,
    template::NAME,
};

pub(super) const LABELS: &str = "jobset.sigs.k8s.io/";

/// A replicated job as production has it, before it is cut down to one slice.
struct Replicated {
    name: String,
    path: String,
    groups: u32,
}

impl Replicated {
    fn of(role: &Role) -> Self {
        Self { name: role.name.clone(), path: role.path.clone(), groups: role.groups }
    }
}

pub(super) fn read(set: &Value, reader: &mut Reader<'_>) -> Result<Slice, Refusal> {
    let (spec, name) = (&set["spec"], source::name(set));
    if spec["replicatedJobs"].items().is_empty() {
        return Err(Refusal::at("spec.replicatedJobs", "there must be a list of replicated jobs"));
    }
    let subdomain = spec["network"]["subdomain"].as_str().unwrap_or(name);
    let mut roles = Vec::new();
    for (index, replicated) in spec["replicatedJobs"].items().iter().enumerate() {
        let path = item("spec.replicatedJobs", index, replicated);
        let groups = pod::count(replicated, &path, "replicas")?.unwrap_or(1);
        let job = &replicated["template"]["spec"];
        let mut role = job::role(replicated["name"].text(), job, &format!("{path}.template.spec"), groups, reader)?;
        role.declare_claims(spec["volumeClaimPolicies"].items().iter().flat_map(|policy| policy["templates"].items()));
        check_name_length(name, replicated["name"].text(), &role, reader);
        roles.push(role);
    }
    let production = Vec::from_iter(roles.iter().map(Replicated::of));
    let unindexed = roles.iter().any(|role| role.chips() > 0 && role.fields["completionMode"] == "NonIndexed");
    let subdomains = roles.iter().filter_map(|role| role.template["spec"]["subdomain"].as_str());
    let services = Vec::from_iter(subdomains.chain([subdomain]).flat_map(service_renames));
    let shape = measure(&mut roles, reader)?;
    job::check_wiring(!unindexed && spec["network"]["enableDNSHostnames"] != false, &shape, set, reader);

    let per_node =
        set["metadata"]["annotations"]["alpha.jobset.sigs.k8s.io/exclusive-topology"] == "kubernetes.io/hostname";
    if shape.platform == Platform::Tpu && per_node && roles.iter().any(|role| role.chips() > 0 && role.size > 1) {
        let message = "its exclusive topology is one node, which cannot hold the hosts of a slice";
        reader.invalid(message, "Set the annotation to cloud.google.com/gke-nodepool.");
    }

    let flat = matches!(roles.as_slice(), [only] if only.groups == 1 || only.size == 1);
    let mut renames = Vec::new();
    let mut reads_names =
        set.mentions(&format!("{LABELS}jobset-name")) || set.mentions(&format!("{LABELS}coordinator"));
    for (replicated, before) in spec["replicatedJobs"].items().iter().zip(&production) {
        let Some(role) = roles.iter_mut().find(|role| role.path == before.path) else { continue };
        let path = item("spec.replicatedJobs", 0, replicated);
        reader.notes.change(&format!("{path}.replicas"), before.groups, role.groups, "one slice stands for all");
        let prefix = format!("{name}-{}-", replicated["name"].text());
        reads_names |= set.mentions(&prefix) || reader.others.iter().any(|other| other.mentions(&prefix));
        renames.extend(host_renames(&prefix, role, flat));
        supply_labels(role, before, flat);
    }
    renames.extend(services);

    let frame = if flat {
        let dropped: Vec<&str> =
            spec.entries().map(|(key, _)| key.as_str()).filter(|key| *key != "replicatedJobs").collect();
        reader.notes.leave_out(spec, "spec", &dropped, "one slice runs once, as a plain Job");
        // A job that puts its hosts' names together from a JobSet's parts finds them under the same pattern.
        Frame::Job(if reads_names { format!("{NAME}-{}-0", roles[0].name) } else { NAME.to_owned() })
    } else {
        Frame::JobSet(surviving_spec(spec, &production, reader))
    };
    Ok(Slice { shape, frame, roles, renames })
}

fn host_renames(prefix: &str, role: &Role, flat: bool) -> [Rename; 2] {
    let (before, job) = (format!("(^|[^A-Za-z0-9-]){}", regex::escape(prefix)), format!("${{1}}{NAME}-{}-", role.name));
    // Where replicas count hosts, the index of the Job becomes that of the pod.
    let indexes = if flat && role.groups > 1 { "0-${2}" } else { "${2}-${3}" };
    [
        Rename {
            hint: prefix.into(),
            pattern: format!("{before}({INDEX})-({INDEX})"),
            replacement: format!("{job}{indexes}"),
        },
        Rename { hint: prefix.into(), pattern: format!("{before}([0-9]+-?)?$"), replacement: format!("{job}${{2}}") },
    ]
}

fn supply_labels(role: &mut Role, production: &Replicated, flat: bool) {
    let index = if role.groups > 1 { pod::completion_index() } else { pod::literal(0) };
    let replicas = (Some(production.groups.to_string()), pod::literal(role.groups));
    let labels = [
        (&["jobset-name", "jobset-uid", "job-key"][..], (None, pod::literal(NAME))),
        (&["replicatedjob-name"], (None, pod::literal(&role.name))),
        (&["replicatedjob-replicas", "global-replicas", "group-replicas"], replicas),
        (&["job-index", "job-global-index", "job-group-index"], (None, index)),
        (&["restart-attempt"], (None, pod::literal(0))),
        (&["group-name"], (None, pod::literal("default"))),
        (&["coordinator"], (None, pod::literal(format!("{NAME}-{}-0-0.{NAME}", role.name)))),
    ];
    for (keys, (production, setting)) in labels {
        let supplied = Supplied { production, setting: flat.then_some(setting) };
        role.supplied.extend(keys.iter().map(|key| (format!("{LABELS}{key}"), supplied.clone())));
    }
}

fn surviving_spec(spec: &Value, production: &[Replicated], reader: &mut Reader<'_>) -> Value {
    let mut kept = spec.without("replicatedJobs");
    reader.notes.remove(
        &mut kept,
        "spec",
        &["suspend", "managedBy", "volumeClaimPolicies"],
        "it belongs to the production JobSet",
    );
    let mut named = spec["replicatedJobs"].items().iter().zip(production);
    if let Some((_, role)) = named.find(|(replicated, _)| replicated["name"] == spec["coordinator"]["replicatedJob"]) {
        *kept.slot("coordinator").slot("replicatedJob") = role.name.as_str().into();
    }
    if spec["replicatedJobs"].items().iter().any(|replicated| replicated["dependsOn"].is_array()) {
        let reason = "the roles start in the order that `dependsOn` gave them";
        reader.notes.set(kept.slot("startupPolicy"), "spec.startupPolicy", "startupPolicyOrder", "InOrder", reason);
    }
    kept
}

/// JobSet's webhook refuses a name that a preflight's shorter one would get past.
fn check_name_length(set: &str, replicated: &str, role: &Role, reader: &mut Reader<'_>) {
    let job = format!("{set}-{replicated}-{}", role.groups.saturating_sub(1));
    let indexed = role.fields["completionMode"] != "NonIndexed" && !role.fields["completions"].is_null();
    let longest = if indexed { format!("{job}-{}-xxxxx", role.size.saturating_sub(1)) } else { job };
    if longest.len() > 63 {
        reader.stop(Stop::broken(
            "NAME_TOO_LONG",
            format!("JobSet would refuse this job, since `{longest}` is longer than 63 characters"),
            "Shorten the name of the JobSet, or of its replicated job.",
        ));
    }
}
