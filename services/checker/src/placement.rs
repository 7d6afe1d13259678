//! Keeps a TPU gang off pools where it could get only some of its hosts.
//!
//! The pods' own anti-affinity keeps them from pools that hold another Job's pods. It knows nothing of other pods that
//! hold chips, nor of hosts that are missing, and the first pod to be bound commits the whole gang to its pool.

use std::collections::BTreeMap;

use kube::{
    Api, ResourceExt,
    api::{DynamicObject, ListParams},
};
use preflight_core::json::Json;
use serde_json::Value;

use crate::{
    api::{self, Namespace},
    nodes::{Nodes, pools_for},
    spec::holds_chips,
};

const JOB_LABEL: &str = "job-name";

/// The nodes whose chips are held, each with whether a Job's pod holds them.
pub(crate) type Busy = BTreeMap<String, bool>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Submit, keeping away from these pools.
    Avoid(Vec<String>),
    /// Submit nothing yet, for this reason: part of the gang would be bound and then sit idle.
    Hold(String),
}

pub(crate) fn place(nodes: &Nodes, busy: &Busy, spec: &Value, hosts: u32) -> Placement {
    let (mut any_whole, mut unfit, mut partly_used) = (false, Vec::new(), None);
    for (pool, members) in pools_for(nodes, spec).into_iter().filter(|(pool, _)| !pool.is_empty()) {
        let held = || members.iter().filter_map(|(name, _)| busy.get(*name));
        let free =
            members.iter().filter(|(name, node)| !busy.contains_key(*name) && node.is_open() && node.room(spec) > 0);
        let free = free.count();
        if held().any(|by_job| *by_job) {
            continue;
        } else if free >= hosts as usize {
            any_whole = true;
            continue;
        } else if free > 0 && held().count() > 0 {
            partly_used = Some(format!("other pods hold {} of the {} hosts of {pool}", held().count(), members.len()));
        }
        unfit.push(pool.to_owned());
    }
    match partly_used {
        _ if any_whole => Placement::Avoid(unfit),
        Some(why) => Placement::Hold(why),
        // Any of them may yet come free or grow, and an autoscaler acts only on pods that exist.
        None => Placement::Avoid(Vec::new()),
    }
}

/// Looks at the pods of every namespace.
pub(crate) async fn busy_nodes(namespace: &Namespace) -> kube::Result<Busy> {
    let pods = Api::<DynamicObject>::all_with(namespace.client.clone(), &api::resource("v1", "Pod"));
    let mut params =
        ListParams::default().fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed").limit(250);
    let mut busy = Busy::new();
    loop {
        let page = api::call(api::BRIEFLY, || pods.list(&params)).await?;
        for pod in page.items.iter().filter(|pod| holds_chips(&pod.data["spec"])) {
            *busy.entry(pod.data["spec"]["nodeName"].text().to_owned()).or_default() |=
                pod.labels().contains_key(JOB_LABEL);
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(busy),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nodes::tests::{pool, spec};

    fn placed(b: &[u32], busy: &[(&str, bool)]) -> Placement {
        let nodes = pool("a", &[4, 4]).into_iter().chain(pool("b", b)).collect();
        place(&nodes, &busy.iter().map(|(node, by_job)| (node.to_string(), *by_job)).collect(), &spec(), 2)
    }

    #[test]
    fn a_pool_that_is_partly_held_or_short_of_a_host_is_avoided() {
        assert_eq!(placed(&[4, 4], &[("b-0", false)]), Placement::Avoid(vec!["b".to_owned()]));
        assert_eq!(placed(&[4], &[]), Placement::Avoid(vec!["b".to_owned()]));
        assert_eq!(placed(&[4, 3], &[]), Placement::Avoid(vec!["b".to_owned()]));
    }

    #[test]
    fn a_pool_that_a_job_holds_stays_open_for_when_the_job_ends() {
        assert_eq!(placed(&[4, 4], &[("b-0", true)]), Placement::Avoid(Vec::new()));
    }

    #[test]
    fn nothing_is_submitted_while_it_could_get_only_part_of_a_pool() {
        std::assert_matches!(placed(&[], &[("a-1", false)]), Placement::Hold(_));
        assert_eq!(placed(&[], &[("a-0", false), ("a-1", false)]), Placement::Avoid(Vec::new()));
    }
}
