//! An installation whose pods are local processes, each with only the files that its pod would be given.

use std::{collections::HashMap, fs, path::PathBuf};

use k8s_openapi::api::core::v1::Secret;
use preflight_rpc::{Authority, Channel, Credentials, Token};
use preflight_testbed::{Cluster, Options, Pool, process::eventually};
use serde_json::json;

use crate::support::{Preflight, Running, repository};

pub const SYSTEM: &str = "preflight-system";
/// Each comes after those that it calls.
pub const ROLES: [&str; 4] = ["library", "sandbox-executor", "checker", "generator"];

pub fn namespace_of(role: &str) -> &'static str {
    if role == "sandbox-executor" { "preflight-sandbox" } else { SYSTEM }
}

pub struct Installation {
    pub pods: HashMap<&'static str, Pod>,
    pub cluster: Cluster,
    /// Has the cluster's own credentials.
    pub operator: Preflight,
}

pub struct Pod {
    pub url: String,
    pub probes: String,
    pub files: Preflight,
    pub process: Running,
}

impl Installation {
    /// As after `kubectl apply -k deploy`: no Secrets yet, and nothing running.
    pub fn applied() -> Self {
        let cluster = Cluster::start_with(&Options { fast: true });
        cluster.kubectl(&["apply", "--kustomize", repository("deploy").to_str().unwrap()]);
        crate::deploy::await_quota(&cluster);
        let installation = Self { pods: HashMap::new(), operator: Preflight::new().on(&cluster), cluster };
        for role in ROLES {
            let account = format!("{}:preflight-{role}", namespace_of(role));
            installation.wait_for_right(&account, "create", "authentication.k8s.io", "tokenreviews");
        }
        installation
    }

    /// Running, on one pool of this topology, with this cluster policy.
    pub fn running(topology: &str, policy: &str) -> Self {
        let mut installation = Self::applied();
        installation.cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", topology));
        installation.operator.run(&["certificates"]).exits(0);
        installation.start(policy);
        installation
    }

    pub fn start(&mut self, policy: &str) {
        ROLES.into_iter().for_each(|role| self.start_pod(role, policy));
    }

    /// Any earlier pod of the role is killed.
    pub fn start_pod(&mut self, role: &'static str, policy: &str) {
        let files = Preflight::new();
        self.mount(role, &files);
        let kubeconfig = self.cluster.kubeconfig_of(namespace_of(role), &format!("preflight-{role}"));
        let mut pod = files.clone().env("PREFLIGHT_KUBECONFIG", kubeconfig);
        pod = pod.env("PREFLIGHT_CLUSTER_POLICY", files.file("policy.yaml", policy));
        for called in calls(role) {
            let variable = format!("PREFLIGHT_{}_URL", called.trim_end_matches("-executor").to_uppercase());
            pod = pod.env(&variable, &self.pods[called].url);
        }
        let command = format!(
            "serve --role {role} --auth kubernetes --listen 127.0.0.1:0 --health-listen 127.0.0.1:0 \
                 --tls-cert tls.crt --tls-key tls.key --tls-ca ca.crt --service-tokens . --sandbox none"
        );
        let mut process = pod.spawn(&command.split_whitespace().collect::<Vec<_>>());
        let [url, probes] = ["Serving", "Probes"].map(|phrase| process.await_address(phrase));
        self.pods.insert(role, Pod { url, probes, files, process });
    }

    /// Writes a role's Secret and projected tokens as they are now, as a kubelet would.
    pub fn mount(&self, role: &str, files: &Preflight) {
        let tokens = calls(role).iter().map(|called| (called.to_string(), self.token_of(role, called)));
        for (name, text) in self.secret(namespace_of(role), &format!("preflight-{role}-tls")).into_iter().chain(tokens)
        {
            fs::rename(files.file("draft", text), files.home().join(name)).unwrap();
        }
    }

    pub fn secret(&self, namespace: &str, name: &str) -> HashMap<String, String> {
        let found = self.cluster.get(&format!("/api/v1/namespaces/{namespace}/secrets/{name}")).unwrap();
        let data = serde_json::from_value::<Secret>(found).unwrap().data.unwrap();
        data.into_iter().map(|(key, bytes)| (key, String::from_utf8(bytes.0).unwrap())).collect()
    }

    pub fn token(&self, namespace: &str, account: &str, audience: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let made = self.cluster.post(&path, json!({"spec": {"audiences": [audience]}}));
        made["status"]["token"].as_str().unwrap().to_owned()
    }

    /// What `role` shows to `called`.
    pub fn token_of(&self, role: &str, called: &str) -> String {
        self.token(namespace_of(role), &format!("preflight-{role}"), &format!("preflight-{called}"))
    }

    /// A new account that is bound to these of the `preflight-` ClusterRoles, and its token.
    pub fn caller(&self, namespace: &str, account: &str, roles: &[&str]) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.cluster.post(&path, json!({"metadata": {"name": account}}));
        for role in roles {
            let binding = json!({
                "metadata": {"name": format!("{account}-{role}")},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("preflight-{role}")},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace}],
            });
            self.cluster.post(&format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{SYSTEM}/rolebindings"), binding);
            let verb = if *role == "host-access" { "use-host-access" } else { "get" };
            self.wait_for_right(&format!("{namespace}:{account}"), verb, "preflight.internal", "derivations");
        }
        self.token(namespace, account, "preflight")
    }

    pub fn wait_for_right(&self, account: &str, verb: &str, group: &str, resource: &str) {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{account}"),
            "resourceAttributes": {"namespace": SYSTEM, "verb": verb, "group": group, "resource": resource},
        }});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        eventually("a binding is in force", || self.cluster.post(path, review.clone())["status"]["allowed"] == true);
    }

    /// The authority's certificate as it is published now.
    pub fn authority(&self) -> PathBuf {
        let map = self.cluster.get(&format!("/api/v1/namespaces/{SYSTEM}/configmaps/preflight-ca")).unwrap();
        self.operator.file("ca.crt", map["data"]["ca.crt"].as_str().unwrap()).into()
    }

    /// Someone who has only this token, and the generator's address.
    pub fn user(&self, token: &str) -> Preflight {
        let user = Preflight::new().env("PREFLIGHT_SERVER", &self.pods["generator"].url);
        let (token, authority) = (user.file("token", token), user.file("ca.crt", fs::read(self.authority()).unwrap()));
        user.env("PREFLIGHT_TOKEN_FILE", token).env("PREFLIGHT_TLS_CA", authority)
    }

    /// Needs a runtime.
    pub fn channel(&self, role: &str, token: &str) -> Channel {
        let authority = Some(Authority::read(&self.pods[role].files.home().join("ca.crt")).unwrap());
        let credentials = Credentials { token: Token::parse(token).unwrap(), authority, allow_plaintext: false };
        Channel::remote(&self.pods[role].url, &credentials).unwrap()
    }
}

fn calls(role: &str) -> &'static [&'static str] {
    match role {
        "generator" => &["library", "sandbox-executor", "checker"],
        "checker" => &["library", "sandbox-executor"],
        _ => &[],
    }
}
