//! The rules of learned recipes.

use preflight_core::{mask::mask, recipe::Recipe};
use preflight_proto::v1::{LearnedRecipe, RecipeSubject};
use preflight_rpc::{convert, status::invalid};
use preflight_store::RecipeKey;
use tonic::Status;

use crate::{Library, failed};

/// The recipe with this text. Approval is of one text, so a harness needs it again after any change.
pub(crate) fn rewritten(stored: Option<&LearnedRecipe>, offered: LearnedRecipe) -> Result<LearnedRecipe, Status> {
    if let Some(same) = stored.filter(|stored| stored.text == offered.text) {
        return Ok(same.clone());
    }
    let parsed = Recipe::parse(&offered.text).map_err(|refusal| invalid(mask(&refusal.message)))?;
    if mask(&offered.text) != offered.text {
        return Err(invalid("the recipe holds a credential; remove it"));
    }
    let (awaits_approval, update_time) = (parsed.harness.is_some(), Some(convert::now()));
    Ok(LearnedRecipe { name: parsed.name.clone(), awaits_approval, approved: false, update_time, ..offered })
}

pub(crate) fn missing(name: &str) -> Status {
    Status::not_found(format!("there is no learned recipe {name:.80}; `preflight library recipes list` shows them"))
}

impl Library {
    /// Applies a rule, and starts again if someone else got there first.
    async fn amend_recipe(
        &self,
        key: RecipeKey,
        rule: impl Fn(Option<&LearnedRecipe>) -> Result<LearnedRecipe, Status>,
    ) -> Result<LearnedRecipe, Status> {
        loop {
            let stored = self.store.recipe(key.clone()).await.map_err(failed)?;
            let recipe = rule(stored.as_ref())?;
            if self.store.swap_recipe(stored, recipe.clone()).await.map_err(failed)? {
                return Ok(recipe);
            }
            let namesake = self.store.recipe(RecipeKey::Name(recipe.name.clone())).await.map_err(failed)?;
            if namesake.is_some_and(|namesake| namesake.subject != recipe.subject) {
                return Err(invalid(format!("the learned recipe of another program is named {}", recipe.name)));
            }
        }
    }

    pub(crate) async fn learn(
        &self,
        subject: RecipeSubject,
        text: String,
        derivation_id: String,
    ) -> Result<LearnedRecipe, Status> {
        let offered = LearnedRecipe { subject: Some(subject.clone()), text, derivation_id, ..Default::default() };
        self.amend_recipe(RecipeKey::Subject(subject), |stored| rewritten(stored, offered.clone())).await
    }

    pub(crate) async fn edit(
        &self,
        name: &str,
        text: &str,
        imported_over: Option<&str>,
    ) -> Result<LearnedRecipe, Status> {
        self.amend_recipe(RecipeKey::Name(name.to_owned()), |stored| {
            let before = stored.ok_or_else(|| missing(name))?.clone();
            let is_imported = imported_over.is_some() && before.text != text;
            if is_imported && imported_over != Some(&before.text) {
                return Err(invalid(format!("the learned recipe {name} has changed meanwhile, and is kept")));
            }
            let recipe = rewritten(stored, LearnedRecipe { text: text.to_owned(), edited: true, ..before })?;
            Ok(LearnedRecipe { awaits_approval: recipe.awaits_approval || is_imported, ..recipe })
        })
        .await
    }

    pub(crate) async fn approve(&self, name: &str, text: &str) -> Result<LearnedRecipe, Status> {
        self.amend_recipe(RecipeKey::Name(name.to_owned()), |stored| match stored.ok_or_else(|| missing(name))? {
            stored if stored.text == text => {
                Ok(LearnedRecipe { awaits_approval: false, approved: true, ..stored.clone() })
            }
            _ => Err(invalid(format!("the learned recipe {name} has changed; read it again, then approve it by name"))),
        })
        .await
    }
}
