//! What is known of the cluster: its identity, and its nodes from a watch that starts on first use.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::OnceLock,
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::DynamicObject,
    runtime::watcher::{self, Event},
};
use preflight_core::{labels, quantity::ONE};
use preflight_live::code;
use preflight_proto::v1::Pool;
use preflight_rpc::{convert, status::root_cause};
use tokio::sync::{OnceCell, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    api::{self, Namespace},
    idle,
    nodes::{Node, Nodes},
    placement::Busy,
    sweep,
};

const FIRST_LIST: Duration = Duration::from_secs(40);
const RETRY: Duration = Duration::from_secs(1);

/// The nodes, or why they cannot be read now.
pub(crate) type View = Option<Result<Nodes, String>>;

pub(crate) struct Cluster {
    pub namespace: Namespace,
    id: OnceCell<String>,
    nodes: OnceLock<(watch::Receiver<View>, AbortOnDropHandle<()>)>,
    sweeper: OnceLock<AbortOnDropHandle<()>>,
}

impl Cluster {
    pub(crate) fn new(client: Client, namespace: &str) -> Self {
        let namespace = Namespace { client, name: namespace.to_owned() };
        Self { namespace, id: OnceCell::new(), nodes: OnceLock::new(), sweeper: OnceLock::new() }
    }

    pub(crate) fn start_sweeping(&self) {
        self.sweeper.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(sweep::forever(self.namespace.clone()))));
    }

    /// The UID of `kube-system` or, without the right to read that, of an object that every namespace is given.
    pub(crate) async fn id(&self) -> kube::Result<&str> {
        let read = async || {
            let namespaces =
                Api::<DynamicObject>::all_with(self.namespace.client.clone(), &api::resource("v1", "Namespace"));
            let object = match api::call(api::BRIEFLY, || namespaces.get("kube-system")).await {
                Err(error) if code(&error) == Some(403) => {
                    api::bounded(self.namespace.api("v1", "ConfigMap").get("kube-root-ca.crt")).await
                }
                answer => answer,
            };
            object.map(|object| object.uid().unwrap_or_default())
        };
        self.id.get_or_try_init(read).await.map(String::as_str)
    }

    /// Tells this cluster's namespace from any other, if the cluster can be asked.
    pub(crate) async fn site(&self) -> Option<String> {
        Some(format!("{}/{}", self.id().await.ok()?, self.namespace.name))
    }

    /// The nodes as they change, once they have first been listed.
    pub(crate) async fn nodes(&self) -> watch::Receiver<View> {
        let (view, _) = self.nodes.get_or_init(|| {
            let (sender, view) = watch::channel(None);
            (view, AbortOnDropHandle::new(tokio::spawn(keep_nodes(self.namespace.client.clone(), sender))))
        });
        let mut view = view.clone();
        if tokio::time::timeout(FIRST_LIST, view.wait_for(Option::is_some)).await.is_err() {
            tracing::warn!("the nodes have not been listed in {FIRST_LIST:?}");
        }
        view
    }

    /// Asks something of the nodes, or says why they cannot be read.
    pub(crate) async fn with_nodes<T>(&self, ask: impl FnOnce(&Nodes) -> T) -> Result<T, String> {
        match &*self.nodes().await.borrow() {
            Some(nodes) => nodes.as_ref().map(ask).map_err(String::clone),
            None => Err("no answer in time".to_owned()),
        }
    }
}

async fn keep_nodes(client: Client, view: watch::Sender<View>) {
    let api = Api::<DynamicObject>::all_with(client, &api::resource("v1", "Node"));
    loop {
        // A fresh watcher after each error, because only a new list shows when the view is whole again.
        let mut events = pin!(watcher::watcher(api.clone(), watcher::Config::default().page_size(100)));
        let mut listed = Nodes::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(node)) => drop(listed.insert(node.name_any(), Node::read(&node))),
                Ok(Event::InitDone) => drop(view.send_replace(Some(Ok(std::mem::take(&mut listed))))),
                Ok(Event::Apply(node)) => change(&view, node.name_any(), Some(Node::read(&node))),
                Ok(Event::Delete(node)) => change(&view, node.name_any(), None),
                Err(error) => {
                    view.send_replace(Some(Err(root_cause(&error))));
                    break;
                }
            }
        }
        tokio::time::sleep(RETRY).await;
    }
}

fn change(view: &watch::Sender<View>, name: String, node: Option<Node>) {
    view.send_if_modified(|view| match (view, node) {
        (Some(Ok(nodes)), Some(node)) => nodes.insert(name, node.clone()) != Some(node),
        (Some(Ok(nodes)), None) => nodes.remove(&name).is_some(),
        _ => false,
    });
}

/// The pools that have accelerators. Their idle hosts are counted if the busy nodes are given.
pub(crate) fn pools(nodes: &Nodes, busy: Option<&Busy>) -> Vec<Pool> {
    let mut pools = BTreeMap::<_, (Vec<&Node>, i32)>::new();
    for (name, node) in nodes.iter().filter(|(_, node)| node.chips() > 0 || !node.accelerator().is_empty()) {
        let (members, idle) =
            pools.entry((node.pool(), node.accelerator(), node.label(labels::TPU_TOPOLOGY))).or_default();
        members.push(node);
        *idle += i32::from(busy.is_some_and(|busy| idle::is_idle(name, node, busy)));
    }
    let describe = |((name, accelerator, topology), (nodes, idle_hosts)): ((&str, &str, &str), (Vec<&Node>, _))| Pool {
        idle_hosts,
        name: name.to_owned(),
        accelerator: accelerator.to_owned(),
        topology: topology.to_owned(),
        hosts: convert::count(nodes.len()),
        chips_per_host: nodes.iter().map(|node| convert::count(node.chips() / ONE)).max().unwrap_or_default(),
        node_versions: Vec::from_iter(nodes.iter().map(|node| node.version.clone()).collect::<BTreeSet<_>>()),
    };
    pools.into_iter().map(describe).collect()
}
