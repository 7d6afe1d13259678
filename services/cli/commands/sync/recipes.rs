//! Syncs learned recipes. Each is for one program, and its text can be changed on either side.

use std::collections::BTreeMap;

use preflight_core::slug;
use preflight_proto::v1::{DeleteRecipeRequest, LearnedRecipe, ListRecipesRequest, UpdateRecipeRequest, item};
use tonic::Code;

use super::{
    Checked,
    decide::{Sides, Step, decide},
    report::{Action, Kind::Recipe},
    round::{Round, digest, removed},
    shelf::{self, Pair, Shelf, with_plain_line_ends},
};
use crate::{commands::gather, failure::Result};

const STEM_BYTES: usize = 48;

fn key(recipe: &LearnedRecipe) -> String {
    let subject = recipe.subject.clone().unwrap_or_default();
    format!("recipe/{}", digest(&format!("{}\n{}", subject.image, subject.program)))
}

fn version(recipe: &LearnedRecipe) -> String {
    digest(with_plain_line_ends(&recipe.text).trim_end())
}

fn stem(recipe: &LearnedRecipe) -> String {
    Some(slug(&recipe.name, STEM_BYTES)).filter(|stem| !stem.is_empty()).unwrap_or("recipe".to_owned())
}

/// Approval belongs to one library, and so is neither written nor read.
fn provenance(recipe: &LearnedRecipe) -> LearnedRecipe {
    let LearnedRecipe { subject, derivation_id, edited, update_time, .. } = recipe.clone();
    LearnedRecipe { subject, derivation_id, edited, update_time, ..LearnedRecipe::default() }
}

fn decode(Pair { yaml, json }: Pair) -> Checked<LearnedRecipe> {
    let read: LearnedRecipe =
        serde_json::from_str(&json).map_err(|error| format!("the .json file is malformed: {error}"))?;
    if read.subject.as_ref().is_none_or(|subject| subject.image.is_empty() || subject.program.is_empty()) {
        return Err("the .json file needs a subject, with an image and a program".to_owned());
    }
    Ok(LearnedRecipe { text: yaml, ..provenance(&read) })
}

impl Round<'_> {
    pub async fn recipes(&mut self) -> Result<()> {
        let mut shelf = Shelf::new(self.tree, format!("{}recipes/", self.folder))?;
        let (listed, _) = gather(None, async |page_size, page_token| {
            let page = self.library.list_recipes(ListRecipesRequest { page_size, page_token }).await?.into_inner();
            Ok((page.recipes, page.next_page_token))
        })
        .await?;
        let mut here: BTreeMap<_, _> = listed.into_iter().map(|recipe| (key(&recipe), recipe)).collect();

        let (mut there, mut all_read) = (BTreeMap::new(), true);
        for name in shelf.names() {
            let theirs = shelf.read(&mut self.reader, name).await?.and_then(decode);
            all_read &= theirs.is_ok();
            let done = match theirs {
                Ok(theirs) => match there.insert(key(&theirs), name) {
                    None => self.meet_recipe(&shelf, name, here.remove(&key(&theirs)), theirs).await?,
                    Some(first) => Err(format!("{first} is for the same program; remove one of them")),
                },
                Err(fault) => Err(fault),
            };
            done.unwrap_or_else(|fault| self.note(Action::Skipped, Recipe, &shelf.path(name), fault));
        }
        for ours in here.values() {
            self.offer_recipe(&mut shelf, ours, all_read).await?;
        }
        Ok(())
    }

    /// Deals with one that the repository has.
    async fn meet_recipe(
        &mut self,
        shelf: &Shelf<'_>,
        name: &str,
        ours: Option<LearnedRecipe>,
        theirs: LearnedRecipe,
    ) -> Result<Checked<()>> {
        let (key, here, there) = (key(&theirs), ours.as_ref().map(version), version(&theirs));
        let agreed = self.agreed.get(&key).map(String::as_str);
        match decide(Sides { here: here.as_deref(), there: Some(&there), agreed }) {
            Step::Agreed => drop(self.agreed.insert(key, there)),
            Step::Pull => {
                return Ok(self.pull_recipe(ours, theirs).await?.map(|name| {
                    self.agreed.insert(key, there);
                    self.note(Action::Pulled, Recipe, &name, "waits for `preflight library approve`");
                }));
            }
            Step::Diverged => self.keep_both(shelf.path(name), &ours.unwrap_or_default())?,
            _ if !self.may_push => {}
            Step::Push => return self.push_recipe(shelf, name, &ours.unwrap_or_default()),
            Step::DeletedHere | Step::DeletedThere => {
                shelf.delete(&mut self.changes, name)?;
                self.promised.push((key, None));
                self.note(Action::RemovedThere, Recipe, name, "");
            }
        }
        Ok(Ok(()))
    }

    /// Deals with one that only the library has, unless it is among the files that could not be read.
    async fn offer_recipe(&mut self, shelf: &mut Shelf<'_>, ours: &LearnedRecipe, all_read: bool) -> Result<()> {
        let (key, here, name) = (key(ours), version(ours), &ours.name);
        match decide(Sides { here: Some(&here), there: None, agreed: self.agreed.get(&key).map(String::as_str) }) {
            Step::DeletedThere if !all_read => {}
            Step::DeletedThere if ours.awaits_approval => {
                removed(self.library.delete_recipe(DeleteRecipeRequest { name: name.clone() }).await)?;
                self.agreed.remove(&key);
                self.note(Action::RemovedHere, Recipe, name, "");
            }
            Step::DeletedThere => self.note(Action::Kept, Recipe, name, "removed there, but it is in use here"),
            _ if !self.may_push => {}
            _ => {
                let numbered = (2..).map(|number| format!("{}-{number}", stem(ours)));
                let file = shelf.claim([stem(ours)].into_iter().chain(numbered));
                let pushed = self.push_recipe(shelf, &file, ours)?;
                pushed.unwrap_or_else(|fault| self.note(Action::Skipped, Recipe, name, fault));
            }
        }
        Ok(())
    }

    /// Gives its name in the library, where it awaits approval, or why the library would not take it.
    async fn pull_recipe(&mut self, ours: Option<LearnedRecipe>, theirs: LearnedRecipe) -> Result<Checked<String>> {
        let Some(ours) = ours else {
            let held_back = item::Item::Recipe(LearnedRecipe { awaits_approval: true, ..theirs });
            return Ok(self.import(held_back).await?.map(|result| result.name));
        };
        let request = UpdateRecipeRequest { name: ours.name, text: theirs.text, imported_over: Some(ours.text) };
        Ok(match self.library.update_recipe(request).await {
            Err(status) if matches!(status.code(), Code::InvalidArgument | Code::NotFound) => {
                Err(status.message().to_owned())
            }
            updated => Ok(updated?.into_inner().recipe.unwrap_or_default().name),
        })
    }

    /// The library takes no recipe that holds a credential, so there is none to look for.
    fn push_recipe(&mut self, shelf: &Shelf<'_>, file: &str, ours: &LearnedRecipe) -> Result<Checked<()>> {
        let pair = Pair { yaml: ours.text.clone(), json: format!("{:#}\n", serde_json::json!(provenance(ours))) };
        Ok(shelf.write(&mut self.changes, file, &pair)?.map(|()| {
            self.promised.push((key(ours), Some(version(ours))));
            self.note(Action::Pushed, Recipe, &ours.name, "");
        }))
    }

    /// Each side keeps its text, and the repository gets a copy of ours for a person to merge.
    fn keep_both(&mut self, theirs: String, ours: &LearnedRecipe) -> Result<()> {
        let mut detail = format!("{theirs}.yaml has another text");
        if self.may_push {
            let copy = format!("{}conflicts/{}-{}.yaml", self.folder, stem(ours), &version(ours)[..8]);
            if !self.tree.contains_key(&copy) {
                shelf::check_folder(self.tree, &copy)?;
                self.changes.write(&copy, &ours.text)?;
            }
            detail += &format!("; this library's is in {copy}");
        }
        self.note(Action::Conflict, Recipe, &ours.name, detail);
        Ok(())
    }
}
