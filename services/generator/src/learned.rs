//! A program that no recipe of the caller's knows, and what the library has learned about it.

use preflight_core::{
    authored::Brief,
    verdict::{Finding, NEEDS_RECIPE},
};
use preflight_proto::v1::{
    CheckRequest, Derivation, GetRecipeRequest, LearnedRecipe, RecipeSubject, get_recipe_request::Key,
};
use preflight_rpc::{convert, status};
use tonic::{Code, Status};

use crate::{
    Generator,
    plan::{Origin, Plan},
};

/// A job whose program a recipe could shrink, and that the caller has none for.
#[derive(Clone)]
pub(crate) struct Unknown {
    pub brief: Brief,
    /// The manifest that the agent may read. Never the request's own text, in which masking cannot find every credential.
    pub source: String,
    /// The source, level and options, with no candidate.
    pub request: CheckRequest,
    /// As the library had it when the plan was made.
    pub learned: Option<LearnedRecipe>,
}

pub(crate) fn needs_recipe(derivation: &Derivation) -> bool {
    derivation.verdict.iter().flat_map(|verdict| verdict.findings.first()).any(|first| first.code == NEEDS_RECIPE)
}

impl Unknown {
    pub(crate) fn under(&self, recipe: &str) -> CheckRequest {
        let mut request = self.request.clone();
        request.options.get_or_insert_default().recipes.insert(0, recipe.to_owned());
        request
    }
}

impl Generator {
    pub(crate) async fn learned(&self, brief: &Brief) -> Result<Option<LearnedRecipe>, Status> {
        let subject = RecipeSubject { image: brief.repository.clone(), program: brief.program.clone() };
        match self.library.clone().get_recipe(GetRecipeRequest { key: Some(Key::Subject(subject)) }).await {
            Ok(found) => Ok(found.into_inner().recipe),
            Err(status) if status.code() == Code::NotFound => Ok(None),
            Err(status) => Err(status),
        }
    }

    /// The plan made again under the program's learned recipe, if there is one that may be applied and that fits.
    pub(crate) async fn with_learned(&self, mut plan: Plan, origin: &Origin) -> Result<Plan, Status> {
        let Some(mut unknown) = plan.unknown.take() else { return Ok(plan) };
        unknown.learned = self.learned(&unknown.brief).await?;
        match &unknown.learned {
            None => {}
            Some(recipe) if recipe.awaits_approval => plan.notes.push(convert::finding(&awaits_approval(&recipe.name))),
            Some(recipe) => match self.draft(unknown.under(&recipe.text), origin.clone()).await {
                Ok(shrunk) if !needs_recipe(&shrunk.derivation) => {
                    plan = shrunk;
                    if !recipe.approved {
                        plan.derivation.unapproved_recipe.clone_from(&recipe.name);
                    }
                }
                Err(status) if status::refusal(&status).is_none() => return Err(status),
                _ => plan.notes.push(convert::finding(&failed(&recipe.name))),
            },
        }
        Ok(Plan { unknown: matches!(origin, Origin::Rules).then_some(unknown), ..plan })
    }
}

pub(crate) fn awaits_approval(name: &str) -> Finding {
    Finding::new(
        "RECIPE_AWAITS_APPROVAL",
        format!(
            "The learned recipe {name} has a harness or came from git, and is not applied until someone approves it."
        ),
        format!("Read it with `preflight library recipes show {name}`, then run `preflight library approve {name}`."),
    )
}

pub(crate) fn failed(name: &str) -> Finding {
    Finding::new(
        "LEARNED_RECIPE_FAILED",
        format!("The learned recipe {name} does not work for this job."),
        format!("A model replaces it if --provider names one. Or use `preflight library recipes edit {name} FILE`."),
    )
}
