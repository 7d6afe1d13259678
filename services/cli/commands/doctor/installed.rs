//! What `kubectl apply -k deploy` and `preflight certificates` have put in a cluster.

use std::time::Duration;

use clap::ValueEnum;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    core::v1::{Pod, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, PostParams},
    core::Selector,
};
use preflight_rpc::access::{GROUP, Role};

use super::{Check, ask};
use crate::{
    failure::Result,
    installation::{self, REDIS, SYSTEM_NAMESPACE, Service, value},
};

const SOON: Duration = Duration::from_hours(30 * 24);
const REINSTALL: &str = "Apply the manifests again: kubectl apply -k deploy";
const CERTIFICATES: &str = "Run `preflight certificates` on this cluster.";

/// A Deployment or a StatefulSet.
struct Workload {
    service: Service,
    role: Option<Role>,
    wanted: i32,
    ready: i32,
    pods: Option<Selector>,
}

pub async fn examine(client: &Client) -> Vec<Check> {
    let workloads = match workloads(client).await {
        Ok(workloads) if workloads.is_empty() => {
            return vec![Check::skipped("installation", "the services do not run in this cluster")];
        }
        Ok(workloads) => workloads,
        Err(failure) => return vec![Check::skipped("installation", failure)],
    };
    let mut checks = Vec::new();
    for role in [Role::Generator, Role::Checker, Role::SandboxExecutor, Role::Library] {
        if !workloads.iter().any(|workload| workload.role == Some(role)) {
            checks.push(Check::problem(&role.full_name(), "it has no Deployment", REINSTALL));
        }
    }
    for workload in &workloads {
        checks.push(pods(client, workload).await);
    }
    checks.push(secrets(client, &workloads).await.unwrap_or_else(|failure| Check::skipped("secrets", failure)));
    checks.push(accounts(client, &workloads).await.unwrap_or_else(|failure| Check::skipped("accounts", failure)));
    checks
}

async fn workloads(client: &Client) -> Result<Vec<Workload>> {
    let mut found = Vec::new();
    for &role in Role::value_variants() {
        let service = Service::from(role);
        let api = Api::<Deployment>::namespaced(client.clone(), service.namespace);
        if let Some(Deployment { spec: Some(spec), status, .. }) = ask(api.get_opt(&service.name)).await? {
            let (wanted, ready) = (spec.replicas.unwrap_or(1), status.and_then(|it| it.ready_replicas).unwrap_or(0));
            found.push(Workload { service, role: Some(role), wanted, ready, pods: spec.selector.try_into().ok() });
        }
    }
    let api = Api::<StatefulSet>::namespaced(client.clone(), SYSTEM_NAMESPACE);
    if let Some(StatefulSet { spec: Some(spec), status, .. }) = ask(api.get_opt(REDIS)).await? {
        let (wanted, ready) = (spec.replicas.unwrap_or(1), status.and_then(|it| it.ready_replicas).unwrap_or(0));
        found.push(Workload {
            service: Service::redis(),
            role: None,
            wanted,
            ready,
            pods: spec.selector.try_into().ok(),
        });
    }
    Ok(found)
}

async fn pods(client: &Client, workload: &Workload) -> Check {
    let Workload { service: Service { name, namespace }, wanted, ready, .. } = workload;
    let count = format!("{ready} of {wanted} pods are ready");
    if *ready > 0 && ready >= wanted {
        return Check::ok(name, count);
    }
    let selected = ListParams::default().labels_from(&workload.pods.clone().unwrap_or_default());
    let pods = ask(Api::<Pod>::namespaced(client.clone(), namespace).list(&selected)).await;
    let (detail, remedy) = match pods.iter().flatten().find_map(|pod| Some((pod.name_any(), trouble(pod)?))) {
        Some((pod, trouble)) => (
            format!("{count}; {trouble}"),
            format!("`kubectl describe pod {pod} --namespace {namespace}`, and its log, say more."),
        ),
        None if *wanted == 0 => (count, "Scale it up.".to_owned()),
        None => (count, format!("`kubectl get events --namespace {namespace}` says why.")),
    };
    if *ready > 0 { Check::warning(name, detail, remedy) } else { Check::problem(name, detail, remedy) }
}

fn trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let waiting = status.container_statuses.iter().flatten().find_map(|it| it.state.as_ref()?.waiting.clone());
    let unmet = || status.conditions.iter().flatten().find(|it| it.status == "False").cloned();
    let (reason, message) =
        waiting.map(|it| (it.reason, it.message)).or_else(|| unmet().map(|it| (it.reason, it.message)))?;
    Some([reason, message].into_iter().flatten().collect::<Vec<_>>().join(": "))
}

async fn secrets(client: &Client, workloads: &[Workload]) -> Result<Check> {
    let read =
        async |namespace, name: &str| ask(Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name)).await;
    let (mut certificates, mut problems) = (Vec::new(), Vec::new());
    for Workload { service, role, .. } in workloads {
        match read(service.namespace, &service.secret()).await? {
            Some(secret) => certificates.push((service.host(), secret)),
            None => problems.push(format!("secret/{} is missing", service.secret())),
        }
        if role.is_none() && read(service.namespace, REDIS).await?.is_none_or(|it| value(&it, "password").is_empty()) {
            problems.push(format!("secret/{REDIS} has no password"));
        }
    }
    // Each service must trust each other's certificate.
    let flaws = |later| {
        let flaws = certificates.iter().filter_map(|(host, secret)| {
            let flaw = |(_, peer): &(_, Secret)| installation::flaw(secret, value(peer, "ca.crt"), host, later);
            Some(format!("secret/{}: {}", secret.name_any(), certificates.iter().find_map(flaw)?))
        });
        flaws.collect::<Vec<_>>()
    };
    problems.extend(flaws(Duration::ZERO));
    Ok(if !problems.is_empty() {
        Check::problem("secrets", problems.join("\n"), CERTIFICATES)
    } else if !flaws(SOON).is_empty() {
        Check::warning("secrets", "a certificate expires within 30 days", CERTIFICATES)
    } else {
        Check::ok("secrets", "the services trust each other's certificates, for at least 30 more days")
    })
}

/// Whether the services may review their callers, and are known to each other.
async fn accounts(client: &Client, workloads: &[Workload]) -> Result<Check> {
    let mut lacking = Vec::new();
    for (role, Service { name, namespace }) in workloads.iter().filter_map(|it| Some((it.role?, &it.service))) {
        let mut needs = Vec::new();
        if role != Role::Controller {
            needs.push(("create", "authentication.k8s.io", "tokenreviews", None));
            needs.push(("create", "authorization.k8s.io", "subjectaccessreviews", None));
        }
        if !matches!(role, Role::Library | Role::SandboxExecutor) {
            let right = role.right();
            needs.push((right.verb, GROUP, right.resource, right.name));
        }
        for (verb, group, resource, object) in needs {
            let attributes = ResourceAttributes {
                verb: Some(verb.to_owned()),
                group: Some(group.to_owned()),
                resource: Some(resource.to_owned()),
                name: object.map(str::to_owned),
                namespace: object.map(|_| SYSTEM_NAMESPACE.to_owned()),
                ..Default::default()
            };
            let user = Some(format!("system:serviceaccount:{namespace}:{name}"));
            let spec = SubjectAccessReviewSpec { user, resource_attributes: Some(attributes), ..Default::default() };
            let (api, review) = (Api::all(client.clone()), SubjectAccessReview { spec, ..Default::default() });
            if !ask(api.create(&PostParams::default(), &review)).await?.status.is_some_and(|status| status.allowed) {
                lacking.push(format!("{name} may not {verb} {resource}.{group}"));
            }
        }
    }
    Ok(match lacking.is_empty() {
        true => Check::ok("accounts", "the services may review their callers, and call each other"),
        false => Check::problem("accounts", lacking.join("\n"), REINSTALL),
    })
}
