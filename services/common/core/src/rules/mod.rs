//! The rules that turn one slice of a source into a preflight.

mod assemble;
mod cast;
mod config_maps;
mod credentials;
mod demands;
mod pathways;
mod placement;
mod proof;
mod rendezvous;
mod spelling;
mod trainers;
mod volumes;

use std::{collections::BTreeMap, sync::Arc};

use self::cast::Mode;
pub(crate) use self::{assemble::MAX_GRACE_SECONDS, volumes::is_allowed as is_allowed_volume};
use crate::{
    Objects, Refusal, Source,
    changes::Notes,
    expectation::Expectation,
    glob,
    kinds::{Role, Workload},
    pod,
    recipe::Recipe,
    settings::{Choices, Grant, Operator},
    shape::Shape,
    stop::Stop,
    verdict::Finding,
};

/// A preflight, with its name and deadlines still open.
#[derive(Debug, Clone)]
pub(crate) struct Built {
    pub template: Arc<Objects>,
    pub shape: Shape,
    pub expectation: Expectation,
    pub notes: Notes,
    pub features: BTreeMap<String, String>,
    pub recipe: Arc<Recipe>,
    /// Why it may not go to a cluster.
    pub forbidden: Option<Refusal>,
}

pub(crate) fn build(
    source: &Source,
    workload: Workload,
    operator: &Operator,
    choices: &Choices,
) -> Result<Built, Stop> {
    let Workload { shape, mut frame, mut roles, renames, mut notes, obstacle } = workload;
    if let Some(stop) = obstacle {
        return Err(stop);
    }
    let mode = Mode::of(&frame, &roles);
    let mut emptied = Vec::new();
    for role in &mut roles {
        cast::dismiss_sidecars(role, mode, source, &mut notes);
        emptied.push(volumes::replace(role, &operator.policy, &mut notes)?);
        credentials::remove(role, source, operator, &mut notes);
    }
    let job = trainers::Job { source, shape: &shape, mode, choices };
    let trained = trainers::shrink(&job, &mut frame, &mut roles, &emptied, &mut notes)?;
    let mut maps = config_maps::copy(source, &mut roles, &trained.files, &mut notes)?;
    let addresses = rendezvous::Addresses::of(&trained.shrunk.meets_at, &roles, &maps);
    spelling::rewrite(&mut frame, &mut roles, &mut maps, &renames, source, operator, &mut notes)?;
    addresses.check(&roles, &maps)?;
    if mode == Mode::Pathways {
        pathways::one_slice(&mut roles, &shape, operator, &mut notes)?;
    }

    let expectation = proof::expectation(&job, &mut roles, &trained, &mut notes);
    let launcher = proof::launcher_files(&job, &expectation, &trained.shrunk);
    for role in &mut roles {
        placement::place(role, &shape, source.name(), &operator.policy, &mut notes);
    }
    let model_harness = trained.shrunk.recipe.has_model_harness();
    let forbidden = ungranted_host_access(&roles, source, operator, &choices.grant, model_harness);
    if let Some(refusal) = &forbidden {
        let remedy = "Until then, any level above the static one is refused.";
        notes.warnings.push(Finding::new("HOST_ACCESS_NOT_GRANTED", &refusal.message, remedy));
    }
    let metadata = placement::workload_metadata(source, &operator.policy, &mut notes);
    let parts = assemble::Parts { frame, roles, metadata, launcher, maps, expectation: &expectation };
    let template = assemble::objects(parts, source, operator, &mut notes).into();

    let shrunk = trained.shrunk;
    let mut features = shrunk.kept;
    let kind = source.workload["kind"].as_str().unwrap_or_default().to_owned();
    features.extend([
        ("kind".into(), kind),
        ("recipe".into(), shrunk.recipe.name.clone()),
        ("program".into(), shrunk.program),
    ]);
    Ok(Built { template, shape, expectation, notes, features, recipe: shrunk.recipe, forbidden })
}

/// Nobody gains rights through a preflight, and a pod with host access can take over its node.
fn ungranted_host_access(
    roles: &[Role],
    source: &Source,
    operator: &Operator,
    grant: &Grant,
    model_harness: bool,
) -> Option<Refusal> {
    let namespace = grant.caller_namespace.as_deref().or(source.namespace()).unwrap_or("default");
    let granted = operator.own_credentials || grant.host_access;
    if granted && !model_harness || glob::any(&operator.policy.allow.host_access_from, namespace) {
        return None;
    }
    let (role, how) = roles.iter().find_map(|role| Some((role, pod::host_access(&role.template)?)))?;
    let (why, otherwise) = match model_harness {
        true => ("a model's harness does not get", "Shrink the program by its arguments alone"),
        false if grant.caller_namespace.is_some() => (
            "this caller is not granted",
            "Ask for the verb `use-host-access` on derivations.preflight.internal (the role preflight-host-access)",
        ),
        false => ("this server does not grant", "Run it from the command line with your own credentials"),
    };
    let cause = format!(
        "the job has host access ({how}), which {why}. {otherwise}, or have the operator list `{namespace}` under \
         `allow.hostAccessFrom` in the cluster policy"
    );
    Some(Refusal::at(&role.path, cause))
}
