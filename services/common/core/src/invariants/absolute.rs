//! The invariants that can be held against the source alone, with no knowledge of the rules.

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::Value;

use super::violation;
use crate::{
    command::LAUNCHER,
    glob,
    json::{Json, field, item},
    kinds::{self, Workload},
    launcher::{GUARD_FILE, LAUNCHER_FILE},
    mask, pod,
    rules::is_allowed_volume,
    settings::{Choices, Operator},
    shape::Shape,
    source::title,
    storage::{BUCKET, within},
    verdict::Finding,
};

/// What a source allows its preflight, as it stands before any rule has touched it.
pub(crate) struct Bounds {
    shape: Shape,
    images: BTreeSet<String>,
    host_access: bool,
}

impl Bounds {
    pub(crate) fn of(source: &Workload) -> Self {
        let templates = || source.roles.iter().map(|role| &role.template);
        Self {
            shape: source.shape.clone(),
            images: templates().flat_map(pod::containers).map(|it| it["image"].text().to_owned()).collect(),
            host_access: templates().any(|template| pod::host_access(template).is_some()),
        }
    }
}

pub(super) fn check(
    objects: &[&Value],
    workload: &Value,
    source: &Bounds,
    operator: &Operator,
    choices: &Choices,
) -> Vec<Finding> {
    let mut findings = Vec::from_iter(shape(workload, &source.shape, choices));
    workload.walk("", &mut |path, template| {
        if template.at("spec").at("containers").is_array() {
            pod(template, path, source, operator, &mut findings);
        }
    });
    let mut launched = workload.mentions(LAUNCHER);
    for &object in objects {
        let name = title(object);
        if !std::ptr::eq(object, workload) && !matches!(object["kind"].text(), "ConfigMap" | "Service") {
            findings.push(violation(
                "UNEXPECTED_OBJECT",
                &name,
                "a preflight has only a workload, ConfigMaps and a Service",
            ));
        }
        if object["metadata"]["namespace"].as_str().is_some_and(|namespace| namespace != operator.namespace) {
            findings.push(violation(
                "WRONG_IDENTITY",
                &name,
                format!("it is not in the namespace {}", operator.namespace),
            ));
        }
        let mut rest = Cow::Borrowed(object);
        if object["data"][LAUNCHER_FILE.0].is_string() {
            rest = Cow::Owned(object.without("data"));
            for (file, _) in [LAUNCHER_FILE, GUARD_FILE].iter().filter(|(file, text)| object["data"][file] != **text) {
                findings.push(violation("LAUNCHER_CHANGED", &name, format!("{file} is not this version's")));
            }
        }
        launched |= rest["data"].mentions(LAUNCHER);
        strings(&rest, if std::ptr::eq(object, workload) { "" } else { &name }, operator, &mut findings);
    }
    if !launched {
        findings.push(violation(
            "LAUNCHER_CHANGED",
            &title(workload),
            "no command runs under the launcher, so no run could give proof",
        ));
    }
    findings
}

fn shape(workload: &Value, source: &Shape, choices: &Choices) -> Option<Finding> {
    let slice = Shape { slices: 1, ..source.clone() };
    let what = match kinds::shape_of(workload, &choices.pools) {
        Ok(candidate) if candidate == slice => return None,
        Ok(candidate) => format!("it asks for {candidate}, and must ask for {slice}"),
        Err(refusal) => refusal.message,
    };
    Some(violation("SHAPE_CHANGED", &title(workload), what))
}

fn pod(template: &Value, path: &str, source: &Bounds, operator: &Operator, findings: &mut Vec<Finding>) {
    let (spec, path) = (&template["spec"], field(path, "spec"));
    for container in pod::containers(template).filter(|container| !source.images.contains(container["image"].text())) {
        let what = format!("the source does not use {}", container["image"].text());
        findings.push(violation("IMAGE_CHANGED", &item(&field(&path, "containers"), 0, container), what));
    }
    if let Some(how) = pod::host_access(template).filter(|_| !source.host_access) {
        findings.push(violation(
            "MORE_PRIVILEGE",
            &path,
            format!("it has host access ({how}), and the source has none"),
        ));
    }
    if spec["serviceAccountName"].as_str().unwrap_or("default") != operator.service_account
        || spec["automountServiceAccountToken"] != false
    {
        findings.push(violation(
            "WRONG_IDENTITY",
            &path,
            format!("it must run as {}, with no token mounted", operator.service_account),
        ));
    }
    for volume in spec["volumes"].items().iter().filter(|volume| !is_allowed_volume(volume, &operator.policy)) {
        let code = if volume["secret"].is_object() { "CREDENTIAL_SURVIVES" } else { "STORAGE_SURVIVES" };
        findings.push(violation(
            code,
            &item(&field(&path, "volumes"), 0, volume),
            "the cluster policy does not allow this volume",
        ));
    }
    if spec["restartPolicy"] != "Never" {
        findings.push(violation("RETRIES", &field(&path, "restartPolicy"), "it must be Never"));
    }
    if !spec["activeDeadlineSeconds"].is_u64() {
        findings.push(violation("UNBOUNDED", &path, "the pod has no deadline"));
    }
}

fn strings(object: &Value, root: &str, operator: &Operator, findings: &mut Vec<Finding>) {
    let mut masked = object.clone();
    mask::mask_object(&mut masked);
    if masked != *object {
        findings.push(violation("CREDENTIAL_SURVIVES", &title(object), "it holds a literal credential"));
    }
    let is_scratch = |url: &str| operator.scratch_location.as_ref().is_some_and(|scratch| within(scratch, url));
    object.walk(root, &mut |path, value| {
        if let Some(url) = BUCKET.find_iter(value.text()).find(|url| !is_scratch(url.as_str())) {
            findings.push(violation("STORAGE_SURVIVES", path, format!("it names {}", url.as_str())));
        }
        let secret = ["secretKeyRef", "secretRef"].iter().find_map(|key| value.at(key).at("name").as_str());
        if let Some(name) = secret.filter(|name| !glob::any(&operator.policy.allow.secrets, name)) {
            findings.push(violation(
                "CREDENTIAL_SURVIVES",
                path,
                format!("the cluster policy does not allow the Secret {name}"),
            ));
        }
    });
}
