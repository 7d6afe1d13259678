//! Whether preflights can run in a cluster, with the credentials at hand.

use futures::future::try_join_all;
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec},
    core::v1::{Namespace, ServiceAccount},
};
use kube::{Api, Client, api::PostParams};
use preflight_core::settings::Operator;
use preflight_proto::v1::DescribeClusterRequest;
use preflight_rpc::{CheckerClient, Services};
use tonic::Code;

use super::{Check, ask, patiently};
use crate::{failure::Result, flags::Globals, wiring};

/// What a run of a Job takes in the test namespace, as a resource, its group, and verbs.
const IN_THE_NAMESPACE: [(&str, &str, &[&str]); 6] = [
    ("jobs", "batch", &["create", "get", "list", "watch", "delete"]),
    ("configmaps", "", &["create", "get", "list", "patch", "delete"]),
    ("services", "", &["create", "get", "list", "patch", "delete"]),
    ("pods", "", &["create", "list", "watch", "delete"]),
    ("pods/log", "", &["get"]),
    ("events", "", &["list", "watch"]),
];

/// `None` if no cluster is named.
pub async fn connect(globals: &Globals) -> std::result::Result<Option<(Client, Check)>, Check> {
    let connected = async {
        let Some(client) = globals.cluster.client().await? else { return Ok(None) };
        // Anyone may read the version, so it says nothing of the credentials.
        ask(client.list_core_api_versions()).await?;
        let version = ask(client.apiserver_version()).await?.git_version;
        Result::Ok(Some((client, Check::ok("cluster", format!("Kubernetes {version} answers")))))
    };
    let remedy = "See that kubectl works with the same --context or --kubeconfig.";
    connected.await.map_err(|failure| Check::problem("cluster", failure, remedy))
}

pub async fn examine(client: &Client, operator: &Operator, globals: &Globals) -> [Check; 3] {
    let library = Services::default().into_channel().library();
    let checker = preflight_checker::Checker::new(
        wiring::checker_config(globals, operator.clone(), Some(client.clone()), None),
        library,
    );
    [
        namespace(client, operator).await,
        rights(client, &operator.namespace).await,
        pools(Services::default().checker(checker).into_channel().checker()).await,
    ]
}

async fn namespace(client: &Client, Operator { namespace, service_account, .. }: &Operator) -> Check {
    if let Ok(None) = ask(Api::<Namespace>::all(client.clone()).get_opt(namespace)).await {
        let remedy = "`kubectl apply -k deploy/test-namespace` makes test-preflight, and --namespace names another.";
        return Check::problem("namespace", format!("{namespace} does not exist"), remedy);
    }
    match ask(Api::<ServiceAccount>::namespaced(client.clone(), namespace).get_opt(service_account)).await {
        Ok(Some(_)) => Check::ok("namespace", format!("{namespace} exists, with the account {service_account}")),
        Ok(None) => Check::problem(
            "namespace",
            format!("{namespace} has no account {service_account}"),
            format!("kubectl create serviceaccount {service_account} --namespace {namespace}"),
        ),
        Err(failure) => Check::skipped("namespace", failure),
    }
}

async fn rights(client: &Client, namespace: &str) -> Check {
    let local = IN_THE_NAMESPACE.iter().flat_map(|(resource, group, verbs)| {
        verbs.iter().map(move |verb| (*verb, *resource, *group, Some(namespace), None))
    });
    let wide = [
        ("list", "nodes", "", None, None),
        ("watch", "nodes", "", None, None),
        ("get", "namespaces", "", Some("kube-system"), Some("kube-system")),
    ];
    let reviews = local.chain(wide).map(|(verb, path, group, namespace, name)| async move {
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let attributes = ResourceAttributes {
            verb: Some(verb.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            group: Some(group.to_owned()),
            namespace: namespace.map(str::to_owned),
            name: name.map(str::to_owned),
            ..Default::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), non_resource_attributes: None };
        let (api, review) = (Api::all(client.clone()), SelfSubjectAccessReview { spec, ..Default::default() });
        let allowed = ask(api.create(&PostParams::default(), &review)).await?.status.is_some_and(|it| it.allowed);
        Result::Ok((!allowed).then(|| format!("{verb} {path}{}", name.map_or_default(|it| format!("/{it}")))))
    });
    match try_join_all(reviews).await.map(|lacking| lacking.into_iter().flatten().collect::<Vec<_>>()) {
        Ok(lacking) if lacking.is_empty() => Check::ok("rights", format!("enough to run preflights in {namespace}")),
        Ok(lacking) => Check::problem(
            "rights",
            format!("these credentials may not {}", lacking.join(", ")),
            "Ask for the rules in deploy/base/checker-rbac.yaml, or use --server, which needs none of them.",
        ),
        Err(failure) => Check::problem("rights", failure, "See that `kubectl auth can-i --list` works."),
    }
}

pub async fn pools(mut checker: CheckerClient) -> Check {
    let described = patiently(async { Ok(checker.describe_cluster(DescribeClusterRequest::default()).await) }).await;
    let pools = match described {
        Ok(Ok(described)) => described.into_inner().pools,
        Ok(Err(status)) if status.code() == Code::FailedPrecondition => {
            let remedy = "Start the checker with --context, --kubeconfig or --in-cluster.";
            return Check::warning("pools", "no cluster is named, so only the static level can be verified", remedy);
        }
        Ok(Err(status)) if status.code() == Code::PermissionDenied => return Check::skipped("pools", status.message()),
        Ok(Err(status)) => return Check::problem("pools", status.message(), UNDESCRIBED),
        Err(failure) => return Check::problem("pools", failure, UNDESCRIBED),
    };
    if pools.is_empty() {
        let remedy = "Add a TPU or GPU node pool, unless an autoscaler makes one on demand.";
        return Check::warning("pools", "the cluster has no nodes with accelerators now", remedy);
    }
    let lines = pools.iter().map(|pool| {
        let kind = format!("{} {}", pool.accelerator, pool.topology);
        format!("{}: {}, {} hosts", pool.name, kind.trim_end(), pool.hosts)
    });
    Check::ok("pools", lines.collect::<Vec<_>>().join("\n"))
}

const UNDESCRIBED: &str = "See that the checker runs, and may read nodes and the namespace kube-system.";
