//! Finds the shape of a workload, and cuts its roles down to one slice.

use std::collections::HashSet;

use super::{Reader, Role};
use crate::{
    Refusal,
    changes::distinct,
    json::Json,
    labels, pod,
    shape::{Platform, Shape},
    source::title,
    stop::Stop,
    tpu::{self, Generation},
    verdict::Finding,
};

/// The most pods in a workload: more than any cluster has nodes.
const MAX_PODS: u32 = 100_000;
const MAX_ROLES: usize = 64;

pub(super) fn measure(roles: &mut Vec<Role>, reader: &mut Reader<'_>) -> Result<Shape, Refusal> {
    let mut paths = HashSet::new();
    if let Some(twin) = roles.iter().find(|role| !paths.insert(&role.path)) {
        return Err(Refusal::at(&twin.path, "two kinds of pod have this name; give each its own"));
    }
    roles.retain(|role| role.pods() > 0);
    if roles.len() > MAX_ROLES || roles.iter().fold(0, |pods, role| role.pods().saturating_add(pods)) > MAX_PODS {
        return Err(Refusal::at("spec", format!("there are more than {MAX_ROLES} kinds of pod, or {MAX_PODS} pods")));
    }
    let hosts: Vec<&Role> = roles.iter().filter(|role| role.chips() > 0).collect();
    let platform =
        |role: &Role| pod::containers(&role.template).find_map(pod::accelerators).map(|(platform, _)| platform);
    let Some((first, platform)) = hosts.first().and_then(|first| Some((*first, platform(first)?))) else {
        let cause = format!(
            "no pod asks for {} or {}, so there is no accelerator to test",
            labels::TPU_RESOURCE,
            labels::GPU_RESOURCE
        );
        return Err(Refusal::at(&title(reader.workload), cause));
    };
    let hardware = |role: &Role| {
        let selected =
            [labels::TPU_ACCELERATOR, labels::GPU_ACCELERATOR].map(|label| pod::selected(&role.template, label));
        (role.chips(), selected.map(|value| value.map(str::to_owned)), topology(role).map(str::to_owned))
    };
    if let Some(other) = hosts.iter().find(|role| hardware(role) != hardware(first)) {
        let cause =
            format!("its accelerators differ from those of {}, and a preflight tests one kind of host", first.path);
        return Err(Refusal::at(&other.path, cause));
    }
    let shape = Shape {
        platform,
        accelerator: pod::selected(&first.template, labels::GPU_ACCELERATOR).unwrap_or_default().to_owned(),
        topology: String::new(),
        slices: 1,
        hosts_per_slice: hosts.iter().map(|role| role.pods()).sum(),
        chips_per_host: first.chips(),
    };
    match platform {
        Platform::Gpu => Ok(shape),
        Platform::Tpu => one_slice(roles, shape, reader),
    }
}

fn topology(role: &Role) -> Option<&str> {
    let annotated = role.template["metadata"]["annotations"][labels::TPU_SLICE_TOPOLOGY].as_str();
    annotated.or_else(|| pod::selected(&role.template, labels::TPU_TOPOLOGY))
}

/// `gang` counts every host as one slice.
fn one_slice(roles: &mut Vec<Role>, gang: Shape, reader: &mut Reader<'_>) -> Result<Shape, Refusal> {
    let mut hosts: Vec<&mut Role> = roles.iter_mut().filter(|role| role.chips() > 0).collect();
    let (accelerator, topology) = tpu_labels(&mut hosts, &gang, reader)?;
    let place = hosts[0].path.clone();
    let chips =
        tpu::chips(&topology).ok_or_else(|| Refusal::at(&place, format!("`{topology}` is not a TPU topology")))?;
    let needed = (chips / gang.chips_per_host).max(1);
    if !fits(&hosts, &gang, chips) {
        let size = hosts.iter().map(|role| role.size).max().filter(|size| *size > 1).unwrap_or(gang.hosts_per_slice);
        let cause = format!(
            "topology {topology} has {chips} chips, but the gang is {size} pods of {} chips",
            gang.chips_per_host
        );
        return Err(Refusal::at(&place, cause));
    }
    if !Generation::labelled(&accelerator).is_some_and(|generation| generation.offers(&topology, gang.chips_per_host)) {
        let message =
            format!("GKE is not known to offer {accelerator} as {topology} with {} chips a host", gang.chips_per_host);
        reader.notes.warnings.push(Finding::new(
            "UNLISTED_SHAPE",
            message,
            "Check the two TPU labels against the node pool's.",
        ));
    }

    let slices = gang.hosts_per_slice / needed;
    if slices > 1 {
        if hosts[1..].iter().any(|role| role.template["spec"] != hosts[0].template["spec"]) {
            let message = "its slices run different pods, so no one of them stands for the job";
            reader.stop(Stop::declined(message, "Give each kind of slice a manifest of its own."));
        }
        (hosts[0].groups, hosts[0].size) = if hosts[0].size == 1 { (needed, 1) } else { (1, needed) };
        roles.retain(|role| role.chips() == 0 || role.path == place);
    }
    Ok(Shape { accelerator, topology, slices, hosts_per_slice: needed, ..gang })
}

/// Whether the pods make whole slices of so many chips. Replicas may count slices, or the hosts of one.
fn fits(hosts: &[&mut Role], gang: &Shape, chips: u32) -> bool {
    let needed = chips / gang.chips_per_host;
    let whole =
        |role: &&mut Role| role.size == needed || needed == 1 || role.size == 1 && role.groups.is_multiple_of(needed);
    let in_parts = hosts.len() > 1 && gang.hosts_per_slice == needed;
    needed > 0 && chips.is_multiple_of(gang.chips_per_host) && (in_parts || hosts.iter().all(whole))
}

/// The accelerator and topology. What the source leaves out is taken from the one known pool that fits, and written in.
fn tpu_labels(hosts: &mut [&mut Role], gang: &Shape, reader: &mut Reader<'_>) -> Result<(String, String), Refusal> {
    let template = &hosts[0].template;
    let machine = pod::selected(template, "node.kubernetes.io/instance-type").and_then(Generation::of_machine);
    let accelerator = pod::selected(template, labels::TPU_ACCELERATOR).or(machine.map(|(known, _)| known.accelerator));
    let (topology, pool_name) = (topology(hosts[0]), pod::selected(template, labels::NODE_POOL));
    if let (Some(accelerator), Some(topology)) = (accelerator, topology) {
        return Ok((accelerator.to_owned(), topology.to_owned()));
    }
    let agrees = |given: Option<&str>, actual: &str| given.is_none_or(|given| given == actual);
    let fitting = reader.pools.iter().filter(|pool| {
        agrees(accelerator, &pool.accelerator)
            && agrees(topology, &pool.topology)
            && agrees(pool_name, &pool.name)
            && pool.chips_per_host == gang.chips_per_host
            && tpu::chips(&pool.topology).is_some_and(|chips| fits(hosts, gang, chips))
    });
    let found = distinct(fitting.map(|pool| (pool.accelerator.clone(), pool.topology.clone())));
    let missing = [(labels::TPU_ACCELERATOR, accelerator.is_none()), (labels::TPU_TOPOLOGY, topology.is_none())];
    let [(accelerator, topology)] = found.as_slice() else {
        let names: Vec<&str> = missing.iter().filter(|(_, missing)| *missing).map(|(label, _)| *label).collect();
        let pools: Vec<String> =
            found.iter().map(|(accelerator, topology)| format!("{accelerator} {topology}")).collect();
        let known = if pools.is_empty() {
            "no known pool fits".into()
        } else {
            format!("several pools fit ({})", pools.join(", "))
        };
        let cause = format!("it gives no one value of {}, and {known}; add the selector", names.join(" or "));
        return Err(Refusal {
            wants_pools: true,
            ..Refusal::at(&format!("{}.spec.nodeSelector", hosts[0].path), cause)
        });
    };
    for role in hosts {
        let (path, selector) =
            (format!("{}.spec.nodeSelector", role.path), role.template.slot("spec").slot("nodeSelector"));
        for ((label, _), value) in missing.into_iter().zip([accelerator, topology]).filter(|((_, missing), _)| *missing)
        {
            reader.notes.set(
                selector,
                &path,
                label,
                value.as_str(),
                "looked up: the only known pool that fits the job has it",
            );
        }
    }
    Ok((accelerator.clone(), topology.clone()))
}
