//! A test's view of a control plane: its namespace, its nodes and its identity.

pub(crate) mod api;
pub(crate) mod audit;
pub(crate) mod certificates;
pub(crate) mod control_plane;
mod pool;

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, LazyLock},
};

pub use audit::Request;
use control_plane::ControlPlane;
use futures::{StreamExt, stream};
use http::Method;
pub use pool::Pool;
use serde_json::{Value, json};

use crate::{
    Gate, Host, PodRecord, Script, items,
    process::{block_on, eventually},
    text, tools,
};

const TENANT: &str = "testbed/namespace";

/// How to start a control plane.
#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Lifts the rate limits of the controller manager and the scheduler, which are otherwise the stock ones.
    pub fast: bool,
}

/// A namespace on a real control plane, with node pools that only it uses.
pub struct Cluster {
    plane: Arc<ControlPlane>,
    shared: bool,
    namespace: String,
    user: String,
    kubeconfig: PathBuf,
    /// For the rig's own calls, which the audit log leaves out.
    rig_kubeconfig: PathBuf,
}

impl Cluster {
    /// A fresh namespace on the control plane that this process's tests share, which has fast rate limits.
    ///
    /// Its pods land only on its own pools, but other tests' nodes and CRDs can be seen. A test that depends on which
    /// nodes exist, restarts the API server or changes anything cluster-wide needs [`Cluster::start`].
    pub fn shared() -> Self {
        static PLANE: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| ControlPlane::start(&Options { fast: true }));
        Self::join(PLANE.clone(), true)
    }

    /// A control plane of one's own at stock rate limits, with the namespace `test-preflight`. It stops when dropped.
    pub fn start() -> Self {
        Self::start_with(&Options::default())
    }

    /// As [`Cluster::start`], with options.
    pub fn start_with(options: &Options) -> Self {
        Self::join(ControlPlane::start(options), false)
    }

    fn join(plane: Arc<ControlPlane>, shared: bool) -> Self {
        let user = plane.next_tester();
        let namespace = if shared { user.replace("tester", "test") } else { "test-preflight".to_owned() };
        let kubeconfig = plane.files.kubeconfig(&user, &plane.files.token(&user), &namespace);
        let rig_kubeconfig = plane.files.kubeconfig(&format!("rig.{user}"), &plane.files.token("rig"), &namespace);
        let cluster = Self { plane, shared, namespace, user, kubeconfig, rig_kubeconfig };
        cluster.add_namespace(&cluster.namespace);
        cluster
    }

    /// Serves a kind that takes any fields.
    pub fn define(&self, api_version: &str, kind: &str) {
        let ((group, version), plural) = (api_version.split_once('/').unwrap(), kind.to_lowercase() + "s");
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        });
        let (kind, metadata) = ("CustomResourceDefinition", json!({"name": format!("{plural}.{group}")}));
        let definition =
            json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec});
        self.apply(&definition.to_string());
        eventually("the kind is served", || self.try_kubectl(&["get", &format!("{plural}.{group}")], "").is_ok());
    }

    /// The test's namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// An administrator's kubeconfig. Its one context, `testbed`, is current and names [`Cluster::namespace`].
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubeconfig holding only a token of a ServiceAccount, which must exist.
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        self.plane.files.kubeconfig(&format!("{namespace}.{account}"), &self.token(namespace, account), &self.namespace)
    }

    /// A token of a ServiceAccount, which must exist.
    pub fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        text(&self.post(&path, json!({"spec": {}}))["status"]["token"]).to_owned()
    }

    /// The API server's address, `https://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.plane.files.api_port)
    }

    /// A client with full rights, for any runtime. Its requests are not among [`Cluster::requests`].
    pub fn client(&self) -> kube::Client {
        control_plane::client(&self.rig_kubeconfig)
    }

    /// Creates a namespace, and waits until it accepts pods.
    pub fn add_namespace(&self, name: &str) {
        let mut namespace = json!({"metadata": {"name": name}});
        if self.shared {
            let selector = format!("{TENANT}={}", self.namespace);
            namespace["metadata"]["annotations"] = json!({"scheduler.alpha.kubernetes.io/node-selector": selector});
        }
        self.post("/api/v1/namespaces", namespace);
        let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
        eventually("the namespace has its default account", || self.get(&account).is_some());
    }

    /// Adds nodes and returns their names, `POOL-0` and so on. On the shared control plane the pool's name is
    /// prefixed with the namespace.
    pub fn add_pool(&self, pool: &Pool) -> Vec<String> {
        let mut pool = pool.clone().label(TENANT, &self.namespace);
        if self.shared {
            pool.name = format!("{}-{}", self.namespace, pool.name);
        }
        let nodes: Vec<_> = (0..pool.hosts).map(|index| pool.node(index, self.plane.kubelet.port)).collect();
        let names = nodes.iter().map(|node| text(&node["metadata"]["name"]).to_owned()).collect();
        let api = self.plane.api.clone();
        block_on(stream::iter(nodes).for_each_concurrent(16, move |node| {
            let api = api.clone();
            async move { drop(api.call(Method::POST, "/api/v1/nodes", &node).await.unwrap()) }
        }));
        names
    }

    /// Decides what each container does, for pods of the namespace that start from now on. The default is
    /// [`Host::healthy`]. The closure must not block, nor call the cluster.
    pub fn script(&self, choose: impl Fn(&Host) -> Script + Send + Sync + 'static) {
        self.plane.kubelet.script(&self.namespace, Arc::new(choose));
    }

    /// As [`Cluster::script`], but each container starts and then waits until the gate opens.
    pub fn hold(&self, choose: impl Fn(&Host) -> Script + Send + Sync + 'static) -> Gate {
        let gate = Gate::new();
        let held = gate.clone();
        self.script(move |host| Script::new().until(&held).then(choose(host)));
        gate
    }

    /// Every pod of the namespace that has ever reached a node, deleted ones included, in order of arrival.
    pub fn pods_run(&self) -> Vec<PodRecord> {
        self.plane.kubelet.records(&self.namespace)
    }

    /// The requests made so far with [`Cluster::kubeconfig`], or by the namespace's ServiceAccounts; on a control
    /// plane of one's own, by any account. The methods here add none.
    pub fn requests(&self) -> Vec<Request> {
        let accounts = format!("system:serviceaccount:{}:", self.namespace);
        let mut requests = audit::read(&self.plane.files.path("audit.log"));
        requests.retain(|request| !self.shared || request.user == self.user || request.user.starts_with(&accounts));
        requests
    }

    /// Kills the API server, breaking every watch and log stream. Pods run on.
    pub fn stop_api_server(&self) {
        assert!(!self.shared, "stopping the API server needs Cluster::start");
        self.plane.stop_api_server();
    }

    /// Starts the API server again on the same port, and waits until it is ready.
    pub fn start_api_server(&self) {
        self.plane.start_api_server();
    }

    /// Runs kubectl in the namespace, with full rights and this input. Returns its output, or else its complaint.
    pub fn try_kubectl(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut kubectl = Command::new(tools::program("kubectl"));
        kubectl.env_clear().env("KUBECONFIG", &self.rig_kubeconfig).env("HOME", self.plane.files.path(&self.user));
        kubectl.args(arguments);
        let mut child = kubectl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // If kubectl ends without reading, its complaint says why.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Runs kubectl, which must succeed, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.try_kubectl(arguments, "").unwrap_or_else(|complaint| panic!("kubectl {arguments:?}: {complaint}"))
    }

    /// Applies YAML or JSON documents, server-side.
    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        let applied = self.try_kubectl(&["apply", "--server-side", "--force-conflicts", "-f", "-"], manifest);
        applied.unwrap_or_else(|complaint| panic!("kubectl apply: {complaint}"));
    }

    /// The object or list at an API path, if there is one.
    pub fn get(&self, path: &str) -> Option<Value> {
        let (api, path) = (self.plane.api.clone(), path.to_owned());
        block_on(async move { api.get(&path).await })
    }

    /// Creates an object at an API path, and returns the answer.
    #[track_caller]
    pub fn post(&self, path: &str, object: Value) -> Value {
        let (api, path) = (self.plane.api.clone(), path.to_owned());
        block_on(async move { api.call(Method::POST, &path, &object).await }).unwrap()
    }

    /// The namespace's objects of one sort: `pods`, `jobs`, or in full, `jobset.x-k8s.io/v1alpha2/jobsets`.
    pub fn list(&self, resource: &str) -> Vec<Value> {
        let (group, plural) = match resource.rsplit_once('/') {
            Some((group, plural)) => (format!("apis/{group}"), plural),
            None if resource == "jobs" => ("apis/batch/v1".to_owned(), resource),
            None => ("api/v1".to_owned(), resource),
        };
        let list = self.get(&format!("/{group}/namespaces/{}/{plural}", self.namespace));
        items(&list.unwrap_or_else(|| panic!("cannot list {resource}"))["items"]).to_vec()
    }

    /// The Jobs, pods, Services and ConfigMaps now in the namespace, as `jobs/NAME`, less those that Kubernetes adds.
    pub fn leftovers(&self) -> Vec<String> {
        let named = |resource| {
            self.list(resource)
                .into_iter()
                .map(move |object| format!("{resource}/{}", text(&object["metadata"]["name"])))
        };
        let all = ["jobs", "pods", "services", "configmaps"].into_iter().flat_map(named);
        all.filter(|name| name != "configmaps/kube-root-ca.crt").collect()
    }

    /// Waits until there are no [`Cluster::leftovers`]: deletion may finish behind a verdict.
    #[track_caller]
    pub fn wait_until_empty(&self) {
        eventually("the namespace is empty", || self.leftovers().is_empty());
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.plane.kubelet.forget(&self.namespace);
        if self.shared {
            let api = self.plane.api.clone();
            let paths = [
                format!("/api/v1/namespaces/{}", self.namespace),
                format!("/api/v1/nodes?labelSelector={TENANT}%3D{}", self.namespace),
            ];
            crate::process::RUNTIME.spawn(async move {
                for path in paths {
                    let _ = api.call(Method::DELETE, &path, &Value::Null).await;
                }
            });
        }
    }
}
