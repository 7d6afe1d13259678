//! Runs that take only nodes which are idle now, and give them up to any other work.
//!
//! The gang is tied to those very nodes, so no autoscaler can help it by adding others.

mod demand;

use preflight_core::expectation::Expectation;
use preflight_judge::Cause;
use preflight_live::explain;
use preflight_proto::v1::IdleSlice;
use serde_json::Value;

use self::demand::Lookout;
use crate::{
    admission::Stop,
    api,
    cluster::Cluster,
    nodes::{Node, Nodes, pools_for},
    objects::{HOST_NAME, Plan},
    placement::{Busy, busy_nodes},
    spec::needs_one_pool,
};

pub(crate) fn is_idle(name: &str, node: &Node, busy: &Busy) -> bool {
    node.is_settled() && !busy.contains_key(name)
}

/// The host names of idle nodes that hold the gang, and that no other work waits for.
pub(crate) async fn claim(
    cluster: &Cluster,
    plan: &Plan,
    expected: &Expectation,
    asked: &IdleSlice,
) -> Result<Vec<String>, Stop> {
    let specs = plan.specs_with_chips();
    let pods = expected.hosts();
    let obstacle = |error| api::obstacle(&error, expected);

    let busy = busy_nodes(&cluster.namespace).await.map_err(obstacle)?;
    let chosen = cluster.with_nodes(|nodes| choose(nodes, &busy, &specs, pods, asked)).await;
    let chosen = chosen.map_err(|why| (Cause::NoIdleSlice, why))?.ok_or((Cause::NoIdleSlice, String::new()))?;
    let mut lookout = Lookout::start(&cluster.namespace.client, &plan.name, chosen.clone()).await.map_err(obstacle)?;
    if let Some(why) = lookout.survey().await {
        return Err((Cause::NoIdleSlice, why));
    }
    // A pod that was placed between the two looks was seen by neither.
    let busy = busy_nodes(&cluster.namespace).await.map_err(obstacle)?;
    if chosen.keys().any(|name| busy.contains_key(name)) {
        return Err((Cause::NoIdleSlice, String::new()));
    }
    Ok(chosen.values().map(|node| node.label(HOST_NAME).to_owned()).collect())
}

/// Ends, with the reason, when the run must give its nodes up.
pub(crate) async fn wanted(cluster: &Cluster, plan: &Plan) -> String {
    let watching = async {
        let is_ours = |node: &Node| plan.chosen.hosts.iter().any(|host| host == node.label(HOST_NAME));
        let ours = |nodes: &Nodes| {
            nodes.iter().filter(|(_, node)| is_ours(node)).map(|(name, node)| (name.clone(), node.clone())).collect()
        };
        let lookout = Lookout::start(&cluster.namespace.client, &plan.name, cluster.with_nodes(ours).await?).await;
        Ok(lookout.map_err(|error| explain(&error))?.watch().await)
    };
    watching.await.unwrap_or_else(|why: String| demand::blind(&why))
}

/// As few idle nodes of one pool as hold `pods` pods, whichever of the specs each has.
fn choose(nodes: &Nodes, busy: &Busy, specs: &[Value], pods: u32, asked: &IdleSlice) -> Option<Nodes> {
    let allows = |wanted: &str, value: &str| wanted.is_empty() || wanted == value;
    let mut pools = pools_for(nodes, specs.first()?).into_iter().filter(|(pool, _)| allows(&asked.pool, pool));
    pools.find_map(|(_, members)| {
        if specs.iter().any(needs_one_pool) && members.iter().any(|(name, _)| busy.contains_key(*name)) {
            return None;
        }
        let (mut chosen, mut room) = (Nodes::new(), 0u32);
        for (name, node) in members {
            let fits = specs.iter().map(|spec| if node.matches(name, spec) { node.room(spec) } else { 0 }).min()?;
            let can_be_named = !node.label(HOST_NAME).is_empty();
            if fits > 0 && can_be_named && is_idle(name, node, busy) && allows(&asked.node_version, &node.version) {
                chosen.insert(name.clone(), node.clone());
                room = room.saturating_add(fits);
            }
            if room >= pods {
                return Some(chosen);
            }
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::nodes::tests::{pool, spec};

    fn chosen(spec: Value, pods: u32, busy: &[&str], (pool_name, node_version): (&str, &str)) -> Option<Vec<String>> {
        let mut nodes: Nodes = pool("a", &[4, 4]).into_iter().chain(pool("b", &[4, 4, 4])).collect();
        for (name, node) in &mut nodes {
            node.labels.insert(HOST_NAME.to_owned(), name.clone());
            node.version = if name == "b-2" { "new" } else { "old" }.to_owned();
        }
        let busy = busy.iter().map(|name| (name.to_string(), false)).collect();
        let asked = IdleSlice { pool: pool_name.to_owned(), node_version: node_version.to_owned() };
        choose(&nodes, &busy, &[spec], pods, &asked).map(|nodes| nodes.into_keys().collect())
    }

    #[test]
    fn a_tpu_gang_takes_only_a_pool_in_which_nothing_runs() {
        assert_eq!(chosen(spec(), 2, &[], ("", "")).unwrap(), ["a-0", "a-1"]);
        assert_eq!(chosen(spec(), 2, &["a-1"], ("", "")).unwrap(), ["b-0", "b-1"]);
        assert_eq!(chosen(spec(), 2, &["a-1", "b-2"], ("", "")), None);
        assert_eq!(chosen(spec(), 4, &[], ("", "")), None);
    }

    #[test]
    fn other_gangs_take_as_few_idle_nodes_as_hold_them_in_the_pool_and_version_asked() {
        let small = || json!({"containers": [{"resources": {"limits": {"google.com/tpu": 2}}}]});
        assert_eq!(chosen(small(), 2, &["a-0"], ("", "")).unwrap(), ["a-1"]);
        assert_eq!(chosen(small(), 3, &["b-0"], ("b", "")).unwrap(), ["b-1", "b-2"]);
        assert_eq!(chosen(small(), 1, &[], ("", "new")).unwrap(), ["b-2"]);
        assert_eq!(chosen(small(), 1, &[], ("a", "new")), None);
    }
}
