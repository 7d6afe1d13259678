//! Pathways' servers repeat the number of slices, and cannot start without a bucket.

use serde_json::Value;

use super::cast::is_pathways_server;
use crate::{
    Refusal, changes::Notes, json::Json, kinds::Role, pod, settings::Operator, shape::Shape, stop::Stop, template::NAME,
};

const ONE_SLICE: &str = "there is one slice";

pub(super) fn one_slice(roles: &mut [Role], shape: &Shape, operator: &Operator, notes: &mut Notes) -> Result<(), Stop> {
    let servers =
        roles.iter().flat_map(|role| pod::containers(&role.template)).filter(|container| is_pathways_server(container));
    for word in servers.flat_map(|server| server["command"].texts().chain(server["args"].texts())) {
        let count = |option: &str| word.strip_prefix(option)?.parse::<u32>().ok();
        let miscounts = count("--instance_count=").is_some_and(|count| count != shape.slices)
            || count("--num_elastic_slices=") > Some(shape.slices);
        if word == "--gcs_scratch_location=" {
            return Err(Stop::broken("BAD_SETTING", "Pathways is given no bucket", "Give the job a `pathwaysDir`."));
        }
        if miscounts {
            let message = format!("Pathways is told `{word}`, but the job has {} slices", shape.slices);
            return Err(Stop::broken("BAD_SETTING", message, "Make the count agree with the workers' replicas."));
        }
    }
    let Some(scratch) = &operator.scratch_location else {
        return Err(Refusal::new(
            "Pathways cannot start without a bucket, and production's is not used: give --scratch-location",
        )
        .into());
    };
    let location = format!("--gcs_scratch_location={}/{NAME}", scratch.trim_end_matches('/').replace('$', "$$"));
    for role in roles {
        pod::each_container(&mut role.template, &role.path, |path, container| {
            if !is_pathways_server(container) {
                return;
            }
            for list in ["command", "args"] {
                container.retain_under(list, |_, word| {
                    let (to, reason) = match word.text().split('=').next() {
                        Some("--gcs_scratch_location") => {
                            (location.as_str().into(), "Pathways writes to the operator's scratch bucket")
                        }
                        Some("--instance_count") => ("--instance_count=1".into(), ONE_SLICE),
                        Some("--num_elastic_slices") => (Value::Null, ONE_SLICE),
                        _ => return true,
                    };
                    notes.change(&format!("{path}.{list}"), std::mem::replace(word, to.clone()), to, reason);
                    !word.is_null()
                });
            }
            if let Some(count) =
                container["env"].named("MEGASCALE_NUM_SLICES").and_then(|variable| variable.get("value")).cloned()
            {
                pod::set_env(container, "MEGASCALE_NUM_SLICES", &pod::literal(1));
                notes.change(&format!("{path}.env[MEGASCALE_NUM_SLICES]"), count, "1", ONE_SLICE);
            }
        });
    }
    Ok(())
}
