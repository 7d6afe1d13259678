//! A request's options, checked and with the defaults filled in.

use std::{sync::Arc, time::Duration};

use preflight_core::{
    recipe::Recipe,
    settings::{Choices, Grant, Timeouts},
    verdict::Level,
};
use preflight_proto::v1;
use tonic::Status;

use crate::status::invalid;

const MAX_STEPS: i32 = 10_000;
const MAX_RECIPES: usize = 100;
const MAX_TIMEOUT: Duration = Duration::from_hours(30 * 24);

/// Everything that a caller may choose.
#[derive(Debug, Clone)]
pub struct RunOptions {
    /// What the rules take. Its pools are empty.
    pub choices: Choices,
    /// Picks one workload from a source that holds several.
    pub workload: Option<String>,
    /// Set if the run may take only idle nodes, and must give way.
    pub idle_slice: Option<v1::IdleSlice>,
    /// How long to wait with no matching node and no word from an autoscaler.
    pub no_node_timeout: Duration,
    /// The oldest pass that may be reused.
    pub max_age: Duration,
    /// Reuse a pass even though an image is named by a tag.
    pub trust_tags: bool,
    /// Run even if a pass could be reused.
    pub no_reuse: bool,
    /// Take no chips, even if no pass can be reused.
    pub reuse_only: bool,
    /// Quota that the job already holds, to run on.
    pub reservation: Option<v1::Reservation>,
}

/// Reads a request's options. A value out of range is `INVALID_ARGUMENT`.
pub fn options(options: Option<&v1::Options>) -> Result<RunOptions, Status> {
    let unset = v1::Options::default();
    let options = options.unwrap_or(&unset);
    let defaults = Choices::default();
    let steps = match options.steps {
        0 => defaults.steps,
        steps @ 1..=MAX_STEPS => steps.unsigned_abs(),
        steps => return Err(invalid(format!("steps is {steps}; it must be from 1 to {MAX_STEPS}"))),
    };
    let timeouts = Timeouts {
        queue: timeout("queue_timeout", options.queue_timeout, defaults.timeouts.queue)?,
        start: timeout("start_timeout", options.start_timeout, defaults.timeouts.start)?,
        run: timeout("run_timeout", options.run_timeout, defaults.timeouts.run)?,
    };
    let max_age = options.max_age.map_or(Some(Duration::from_hours(24)), super::from_duration);
    let v1::Grant { host_access, caller_namespace } = options.grant.clone().unwrap_or_default();
    // What runs on idle slices is other people's work, which gains nothing from whoever starts it.
    let grant = Grant { host_access: host_access && options.idle_slice.is_none(), caller_namespace };
    Ok(RunOptions {
        choices: Choices { steps, recipes: recipes(&options.recipes)?, timeouts, grant, ..defaults },
        workload: Some(options.workload.clone()).filter(|workload| !workload.is_empty()),
        idle_slice: options.idle_slice.clone(),
        no_node_timeout: timeout("no_node_timeout", options.no_node_timeout, Duration::from_secs(45))?,
        max_age: max_age.ok_or_else(|| invalid("max_age must not be negative"))?,
        trust_tags: options.trust_tags,
        no_reuse: options.no_reuse,
        reuse_only: options.reuse_only,
        reservation: options.reservation.clone(),
    })
}

/// The level that a request asks for. Unset means hardware.
pub fn requested_level(level: i32) -> Result<Level, Status> {
    match v1::Level::try_from(level) {
        Ok(v1::Level::Static) => Ok(Level::Static),
        Ok(v1::Level::Admitted) => Ok(Level::Admitted),
        Ok(v1::Level::Hardware | v1::Level::Unspecified) => Ok(Level::Hardware),
        Err(_) => Err(invalid(format!("level {level} is not one that this server knows"))),
    }
}

fn recipes(texts: &[String]) -> Result<Vec<Arc<Recipe>>, Status> {
    if texts.len() > MAX_RECIPES {
        return Err(invalid(format!("there are {} recipes; at most {MAX_RECIPES} are accepted", texts.len())));
    }
    let parse = |(text, number): (&String, usize)| {
        Recipe::parse(text).map_err(|refusal| invalid(format!("recipe {number}: {refusal}")))
    };
    texts.iter().zip(1..).map(parse).collect()
}

/// Kubernetes counts deadlines in whole seconds, so less than one would mean none.
fn timeout(name: &str, given: Option<pbjson_types::Duration>, default: Duration) -> Result<Duration, Status> {
    given
        .map_or(Some(default), super::from_duration)
        .filter(|timeout| (Duration::from_secs(1)..=MAX_TIMEOUT).contains(timeout))
        .ok_or_else(|| invalid(format!("{name} must be from 1 second to 30 days")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unset_options_take_the_documented_defaults() {
        let options = options(None).unwrap();
        assert_eq!((options.choices.steps, options.choices.timeouts), (1, Timeouts::default()));
        assert_eq!((options.no_node_timeout.as_secs(), options.max_age.as_secs()), (45, 86_400));
        assert_eq!(requested_level(0).unwrap(), Level::Hardware);
    }

    #[test]
    fn a_value_out_of_range_is_refused_by_name() {
        let seconds = |seconds| Some(pbjson_types::Duration { seconds, nanos: 0 });
        for (name, given) in [
            ("steps", v1::Options { steps: -1, ..Default::default() }),
            ("run_timeout", v1::Options { run_timeout: seconds(0), ..Default::default() }),
            ("queue_timeout", v1::Options { queue_timeout: seconds(i64::MAX), ..Default::default() }),
            ("max_age", v1::Options { max_age: seconds(-1), ..Default::default() }),
        ] {
            let refusal = crate::status::refusal(&options(Some(&given)).unwrap_err()).unwrap();
            assert!(refusal.message.contains(name), "{refusal}");
        }
        assert!(requested_level(9).is_err());
    }
}
