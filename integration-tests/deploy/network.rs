//! Who may reach whom. No network plugin that enforces policies runs here, so this reads them as Kubernetes defines them.

use std::{collections::BTreeMap, net::Ipv4Addr};

use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::core::{Selector, SelectorExt};
use preflight_testbed::Cluster;
use serde_json::{Value, json};

use super::installed;

type Labels = BTreeMap<String, String>;

enum End {
    Pod { namespace: Labels, labels: Labels },
    Outside(Ipv4Addr),
}

const NAME: &str = "kubernetes.io/metadata.name";

fn pod(namespace: &Value, labels: &Value) -> End {
    let read = |labels: &Value| serde_json::from_value(labels.clone()).unwrap();
    End::Pod { namespace: read(namespace), labels: read(labels) }
}

fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    Selector::try_from(selector.clone().unwrap_or_default()).unwrap().matches(labels)
}

fn is_peer(peer: &NetworkPolicyPeer, home: &str, end: &End) -> bool {
    match (&peer.ip_block, end) {
        (None, End::Pod { namespace, labels }) => {
            let elsewhere = peer.namespace_selector.is_none() && namespace[NAME] != home;
            !elsewhere && selects(&peer.namespace_selector, namespace) && selects(&peer.pod_selector, labels)
        }
        (Some(block), End::Outside(address)) => {
            assert_eq!(block.except, None);
            let (base, length) = block.cidr.split_once('/').unwrap();
            let difference = base.parse::<Ipv4Addr>().unwrap().to_bits() ^ address.to_bits();
            difference.leading_zeros() >= length.parse().unwrap()
        }
        _ => false,
    }
}

fn covers(range: &NetworkPolicyPort, port: i32) -> bool {
    let Some(IntOrString::Int(first)) = range.port else { panic!("{range:?} has no number") };
    range.protocol.as_deref() == Some("TCP") && (first..=range.end_port.unwrap_or(first)).contains(&port)
}

/// Whether the policies of `own` let TCP pass in one direction, `Ingress` or `Egress`.
fn lets(policies: &[NetworkPolicy], direction: &str, own: &End, other: &End, port: i32) -> bool {
    let End::Pod { namespace, labels } = own else { return true };
    let home = &namespace[NAME];
    let local = policies.iter().filter(|policy| policy.metadata.namespace.as_ref() == Some(home));
    let specs: Vec<_> = (local.filter_map(|policy| policy.spec.clone()))
        .filter(|spec| spec.policy_types.iter().flatten().any(|kind| kind == direction))
        .filter(|spec| selects(&spec.pod_selector, labels))
        .collect();
    let mut rules = specs.iter().cloned().flat_map(|spec| -> Vec<_> {
        match direction {
            "Ingress" => spec.ingress.into_iter().flatten().map(|rule| (rule.from, rule.ports)).collect(),
            _ => spec.egress.into_iter().flatten().map(|rule| (rule.to, rule.ports)).collect(),
        }
    });
    specs.is_empty()
        || rules.any(|(peers, ports)| {
            peers.is_none_or(|peers| peers.iter().any(|peer| is_peer(peer, home, other)))
                && ports.is_none_or(|ports| ports.iter().any(|range| covers(range, port)))
        })
}

fn ends(cluster: &Cluster) -> BTreeMap<&'static str, End> {
    let namespace = |name| cluster.get(&format!("/api/v1/namespaces/{name}")).unwrap()["metadata"]["labels"].clone();
    let ours = |home, path| {
        let workload = cluster.get(&format!("/apis/apps/v1/namespaces/{home}/{path}")).unwrap();
        pod(&namespace(home), &workload["spec"]["template"]["metadata"]["labels"])
    };
    // A job's labels survive in its preflight, so a test pod can carry ours.
    let posing = json!({"app.kubernetes.io/name": "preflight", "app.kubernetes.io/component": "checker"});
    BTreeMap::from([
        ("generator", ours("preflight-system", "deployments/preflight-generator")),
        ("checker", ours("preflight-system", "deployments/preflight-checker")),
        ("library", ours("preflight-system", "deployments/preflight-library")),
        ("controller", ours("preflight-system", "deployments/preflight-controller")),
        ("redis", ours("preflight-system", "statefulsets/preflight-redis")),
        ("executor", ours("preflight-sandbox", "deployments/preflight-sandbox-executor")),
        ("test", pod(&namespace("test-preflight"), &posing)),
        ("caller", pod(&namespace("default"), &posing)),
        ("dns", pod(&namespace("kube-system"), &json!({}))),
        ("monitoring", pod(&json!({NAME: "monitoring", "preflight.internal/monitoring": "true"}), &json!({}))),
        ("api-server", End::Outside(Ipv4Addr::new(10, 0, 0, 2))),
        ("internet", End::Outside(Ipv4Addr::new(203, 0, 113, 1))),
    ])
}

#[test]
fn the_policies_allow_the_connections_that_the_roles_need_and_no_others() {
    let cluster = installed("overlays/controller");
    let list = cluster.get("/apis/networking.k8s.io/v1/networkpolicies").unwrap();
    let policies: Vec<NetworkPolicy> = serde_json::from_value(list["items"].clone()).unwrap();
    let ends = ends(&cluster);
    let reaching = |target: &str, port| {
        let sources =
            ["caller", "checker", "controller", "executor", "generator", "library", "monitoring", "redis", "test"];
        let reaches = |source: &&str| {
            let (from, to) = (&ends[source], &ends[target]);
            lets(&policies, "Egress", from, to, port) && lets(&policies, "Ingress", to, from, port)
        };
        sources.into_iter().filter(reaches).collect::<Vec<_>>().join(" ")
    };

    for (target, port, sources) in [
        ("generator", 50051, "caller checker controller generator library monitoring"),
        ("checker", 50051, "controller generator"),
        ("library", 50051, "checker controller generator"),
        ("executor", 50051, "checker generator"),
        ("redis", 6379, "library"),
        ("test", 8471, "test"),
        ("generator", 9090, "monitoring"),
        ("executor", 9090, "monitoring"),
        ("generator", 50052, ""),
        // Callers and monitoring are not ours to confine.
        ("dns", 53, "caller checker controller executor generator library monitoring test"),
        ("monitoring", 4317, "caller checker controller executor generator library monitoring"),
        ("api-server", 443, "caller checker controller executor generator library monitoring"),
        ("internet", 443, "caller checker controller generator library monitoring"),
        ("internet", 80, "caller monitoring"),
        ("internet", 53, "caller monitoring"),
    ] {
        assert_eq!(reaching(target, port), sources, "{target}:{port}");
    }
}
