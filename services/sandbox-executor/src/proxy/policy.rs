//! Which requests a sandbox may make of the cluster: an allow-list of reads.
//!
//! The API server reads `%73ecrets`, `secrets/` and `/watch/.../secrets` all as Secrets. So a target is accepted only
//! in its one plain spelling, and the one forwarded is rebuilt from its parts.

use std::collections::BTreeSet;

use http::{Method, header, request::Parts};

/// By API group.
const NAMESPACED: &[(&str, &str)] = &[
    ("", "pods"),
    ("", "events"),
    ("events.k8s.io", "events"),
    ("batch", "jobs"),
    ("jobset.x-k8s.io", "jobsets"),
    ("kueue.x-k8s.io", "workloads"),
    ("kueue.x-k8s.io", "localqueues"),
];

#[rustfmt::skip]
const PARAMETERS: &[&str] = &[
    "timeout", "hash", "pretty", "includeObject", "labelSelector", "fieldSelector", "limit", "continue",
    "resourceVersion", "resourceVersionMatch", "watch", "allowWatchBookmarks", "sendInitialEvents", "timeoutSeconds",
    "container", "follow", "previous", "sinceSeconds", "sinceTime", "timestamps", "tailLines", "limitBytes", "stream",
];

/// Why a request is not forwarded.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the sandbox can only read the cluster; only the checker creates, changes or deletes")]
    Write,
    #[error("exec, attach, port-forward and other upgraded connections are not allowed")]
    Upgrade,
    #[error("acting as another user is not allowed")]
    Impersonation,
    #[error("a read has no body")]
    Body,
    #[error("the path must be plain, with no host, escape, empty or dot segment, or trailing slash")]
    Path,
    #[error("the query parameter {0:?} is unknown or repeated")]
    Parameter(String),
    #[error("only namespace {0} can be read")]
    Namespace(String),
    #[error("the only subresource that can be read is pods/log")]
    Subresource,
    #[error("only pods, their logs, events, Jobs, JobSets, Kueue workloads and local queues, and nodes can be read")]
    Resource,
    #[error("the sandbox-executor has no cluster; name one with --context, --kubeconfig or --in-cluster")]
    NoCluster,
}

/// The path and query to forward, if the request is allowed.
pub fn judge(request: &Parts, namespace: &str) -> Result<String, Refusal> {
    let Parts { method, uri, headers, .. } = request;
    // kubectl exec arrives first as a GET.
    if method == Method::CONNECT || headers.contains_key(header::UPGRADE) {
        return Err(Refusal::Upgrade);
    }
    if method != Method::GET {
        return Err(Refusal::Write);
    }
    if headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
        return Err(Refusal::Impersonation);
    }
    if headers.contains_key(header::TRANSFER_ENCODING)
        || headers.get_all(header::CONTENT_LENGTH).iter().any(|n| n != "0")
    {
        return Err(Refusal::Body);
    }

    let path = uri.path().strip_prefix('/').filter(|_| uri.authority().is_none()).ok_or(Refusal::Path)?;
    let segments: Vec<_> = path.split('/').collect();
    if !segments.iter().all(|segment| is_plain(segment)) {
        return Err(Refusal::Path);
    }
    allow(&segments, namespace)?;
    let query = query(uri.query().unwrap_or_default())?;
    Ok(format!("/{}{}{query}", segments.join("/"), if query.is_empty() { "" } else { "?" }))
}

fn is_plain(segment: &str) -> bool {
    segment.starts_with(|c: char| c.is_ascii_alphanumeric())
        && segment.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}

fn allow(segments: &[&str], namespace: &str) -> Result<(), Refusal> {
    let (group, rest) = match segments {
        ["version" | "api" | "apis"] | ["api", _] | ["apis", _] | ["apis", _, _] => return Ok(()),
        ["openapi", "v2"] | ["openapi", "v3", ..] => return Ok(()),
        ["api", "v1", rest @ ..] => ("", rest),
        ["apis", group, _version, rest @ ..] => (*group, rest),
        _ => return Err(Refusal::Resource),
    };
    let listed = |resource: &str| NAMESPACED.contains(&(group, resource));
    match (group, rest) {
        ("", ["nodes"] | ["nodes", _]) => Ok(()),
        ("", ["nodes", ..]) => Err(Refusal::Subresource),
        (_, ["namespaces", other, ..]) if *other != namespace => Err(Refusal::Namespace(namespace.into())),
        // kubectl asks for the namespace to tell a missing object from a missing namespace.
        ("", ["namespaces", _] | ["namespaces", _, "pods", _, "log"]) => Ok(()),
        (_, ["namespaces", _, resource] | ["namespaces", _, resource, _]) if listed(resource) => Ok(()),
        (_, ["namespaces", _, resource, ..]) if listed(resource) => Err(Refusal::Subresource),
        (_, [resource, ..]) if listed(resource) => Err(Refusal::Namespace(namespace.into())),
        _ => Err(Refusal::Resource),
    }
}

fn query(text: &str) -> Result<String, Refusal> {
    let (mut seen, mut rebuilt) = (BTreeSet::new(), form_urlencoded::Serializer::new(String::new()));
    for (key, value) in form_urlencoded::parse(text.as_bytes()) {
        if !PARAMETERS.contains(&&*key) || !seen.insert(key.clone()) {
            return Err(Refusal::Parameter(key.chars().take(64).collect()));
        }
        rebuilt.append_pair(&key, &value);
    }
    Ok(rebuilt.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(method: &str, target: &str, headers: &[(&str, &str)]) -> Result<String, Refusal> {
        let request = http::Request::builder().method(method).uri(target);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        judge(&request.body(()).unwrap().into_parts().0, "test")
    }

    const PODS: &str = "/api/v1/namespaces/test/pods";

    #[test]
    fn the_listed_reads_are_forwarded_as_they_are() {
        for target in [
            "/version",
            "/api?timeout=32s",
            "/apis/batch/v1",
            "/openapi/v3/apis/batch/v1?hash=AB12",
            "/api/v1/nodes/node-1.example",
            "/api/v1/namespaces/test",
            "/api/v1/namespaces/test/pods?labelSelector=a%3Db%2Cc&watch=true",
            "/api/v1/namespaces/test/pods/secrets",
            "/api/v1/namespaces/test/pods/p/log?container=c&follow=true",
            "/api/v1/namespaces/test/events",
            "/apis/events.k8s.io/v1/namespaces/test/events",
            "/apis/batch/v1/namespaces/test/jobs/j",
            "/apis/jobset.x-k8s.io/v1alpha2/namespaces/test/jobsets",
            "/apis/kueue.x-k8s.io/v1beta2/namespaces/test/workloads",
            "/apis/kueue.x-k8s.io/v1beta1/namespaces/test/localqueues/q",
        ] {
            assert_eq!(judged("GET", target, &[]).as_deref(), Ok(target));
        }
    }

    #[test]
    fn every_other_target_is_refused_with_its_reason() {
        let namespace = || Refusal::Namespace("test".into());
        for (target, refusal) in [
            ("/api/v1/namespaces/test/secrets", Refusal::Resource),
            ("/api/v1/namespaces/test/configmaps/c", Refusal::Resource),
            ("/api/v1/namespaces/test/serviceaccounts/default/token", Refusal::Resource),
            ("/api/v1/secrets", Refusal::Resource),
            ("/api/v1/namespaces", Refusal::Resource),
            ("/api/v1/watch/namespaces/test/pods", Refusal::Resource),
            ("/api/v1/proxy/nodes/n", Refusal::Resource),
            ("/apis/other.example/v1/namespaces/test/pods", Refusal::Resource),
            ("/apis/other.example/v1/nodes", Refusal::Resource),
            ("/metrics", Refusal::Resource),
            ("/logs/kube-apiserver.log", Refusal::Resource),
            ("/debug/pprof", Refusal::Resource),
            ("/api/v1/pods", namespace()),
            ("/apis/batch/v1/jobs", namespace()),
            ("/api/v1/namespaces/test2/pods", namespace()),
            ("/api/v1/namespaces/kube-system", namespace()),
            ("/api/v1/namespaces/test/pods/p/exec", Refusal::Subresource),
            ("/api/v1/namespaces/test/pods/p/proxy/x", Refusal::Subresource),
            ("/api/v1/namespaces/test/pods/p/log/x", Refusal::Subresource),
            ("/apis/batch/v1/namespaces/test/jobs/j/status", Refusal::Subresource),
            ("/api/v1/nodes/n/proxy/configz", Refusal::Subresource),
            ("/api/v1/namespaces/test/%73ecrets", Refusal::Path),
            ("/api/v1/namespaces/test%2Fsecrets", Refusal::Path),
            ("/api/v1/namespaces/test/pods/", Refusal::Path),
            ("/api/v1/namespaces/test/pods/../secrets", Refusal::Path),
            ("/api/v1/namespaces/test/pods/.", Refusal::Path),
            ("/api/v1/namespaces/test/pods/a;b", Refusal::Path),
            ("/api/v1/namespaces/test/pods/a\\b", Refusal::Path),
            ("/openapi/v3/../../api/v1/secrets", Refusal::Path),
            ("//api/v1/nodes", Refusal::Path),
            ("http://elsewhere.invalid/api/v1/nodes", Refusal::Path),
            ("/api/v1/nodes?limit=1&limit=2", Refusal::Parameter("limit".into())),
            ("/api/v1/nodes?path=x", Refusal::Parameter("path".into())),
        ] {
            assert_eq!(judged("GET", target, &[]), Err(refusal), "{target}");
        }
    }

    #[test]
    fn only_a_bare_get_is_a_read() {
        for method in ["POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS", "get"] {
            assert_eq!(judged(method, PODS, &[]), Err(Refusal::Write), "{method}");
        }
        assert_eq!(judged("CONNECT", "elsewhere.invalid:443", &[]), Err(Refusal::Upgrade));
        assert_eq!(judged("GET", PODS, &[("Upgrade", "websocket")]), Err(Refusal::Upgrade));
        assert_eq!(judged("GET", PODS, &[("Impersonate-Group", "g")]), Err(Refusal::Impersonation));
        assert_eq!(judged("GET", PODS, &[("Content-Length", "0"), ("Content-Length", "5")]), Err(Refusal::Body));
        assert_eq!(judged("GET", PODS, &[("Transfer-Encoding", "chunked")]), Err(Refusal::Body));
    }

    #[test]
    fn a_value_cannot_become_a_second_parameter() {
        let forwarded = judged("GET", "/api/v1/nodes?limit=1;path=x%26y", &[]);
        assert_eq!(forwarded.as_deref(), Ok("/api/v1/nodes?limit=1%3Bpath%3Dx%26y"));
    }
}
