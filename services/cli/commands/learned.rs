//! `preflight library recipes`, `approve` and `notes`: what the agents have learned.

use std::path::PathBuf;

use preflight_core::recipe::Recipe;
use preflight_proto::v1::{
    ApproveRecipeRequest, DeleteNoteRequest, DeleteRecipeRequest, GetEntryRequest, GetRecipeRequest, LearnedRecipe,
    ListRecipesRequest, ListRecipesResponse, SearchNotesRequest, UpdateRecipeRequest, get_entry_request,
    get_recipe_request::Key,
};
use preflight_rpc::LibraryClient;
use tonic::{Code, Status};

use crate::{
    failure::{Failure, Result},
    flags::{Format, Globals},
    input,
    terminal::{self, agents},
    wiring,
};

#[derive(Debug, clap::Subcommand)]
pub enum Recipes {
    /// List the learned recipes, newest first
    #[command(visible_alias = "ls")]
    #[command(after_help = "Example:\n  preflight library recipes list")]
    List,
    /// Show one; -o yaml prints only its text
    #[command(visible_aliases = ["get", "describe"])]
    #[command(after_help = "Example:\n  preflight library recipes show my-trainer -o yaml > recipe.yaml")]
    Show { name: String },
    /// Replace one's text with a file's, or with standard input for -
    #[command(after_help = "Example:\n  preflight library recipes edit my-trainer recipe.yaml")]
    Edit { name: String, file: PathBuf },
    /// Remove some, so that their programs are unknown again
    #[command(visible_alias = "delete")]
    #[command(after_help = "Example:\n  preflight library recipes rm my-trainer")]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
}

#[derive(Debug, clap::Subcommand)]
pub enum Notes {
    /// List the notes that best match any of the words or, with none, the newest
    #[command(visible_aliases = ["list", "ls"])]
    #[command(after_help = "Example:\n  preflight library notes search tokenizer")]
    Search {
        #[arg(value_name = "WORD")]
        words: Vec<String>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(i32).range(1..=1000))]
        limit: i32,
    },
    /// Remove some, so that no model reads them again
    #[command(visible_alias = "delete")]
    #[command(after_help = "Example:\n  preflight library notes rm ID")]
    Rm {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
    },
}

async fn get(library: &mut LibraryClient, name: &str) -> std::result::Result<LearnedRecipe, Status> {
    let found = library.get_recipe(GetRecipeRequest { key: Some(Key::Name(name.to_owned())) }).await?;
    Ok(found.into_inner().recipe.unwrap_or_default())
}

pub async fn recipes(command: &Recipes, globals: &Globals) -> Result<()> {
    let mut library = wiring::library(globals)?;
    match command {
        Recipes::List => {
            let json = globals.wants_json()?;
            let (recipes, next_page_token) = super::gather(None, async |page_size, page_token| {
                let page = library.list_recipes(ListRecipesRequest { page_size, page_token }).await?.into_inner();
                Ok((page.recipes, page.next_page_token))
            })
            .await?;
            if recipes.is_empty() && !json {
                terminal::note("No recipe has been learned. One is when a model's preflight passes on hardware.");
                return Ok(());
            }
            terminal::print_as(json, &ListRecipesResponse { recipes, next_page_token }, |it| {
                agents::recipes(&it.recipes)
            })
        }
        Recipes::Show { name } => match (get(&mut library, name).await?, globals.output) {
            (recipe, Format::Yaml) => terminal::print(&recipe.text),
            (recipe, _) => terminal::print_as(globals.wants_json()?, &recipe, agents::recipe),
        },
        Recipes::Edit { name, file } => {
            let request = UpdateRecipeRequest { name: name.clone(), text: input::read(file)?, imported_over: None };
            let recipe = library.update_recipe(request).await?.into_inner().recipe.unwrap_or_default();
            let rest = if recipe.awaits_approval { "; it waits for `library approve`" } else { "" };
            terminal::note(&format!("changed {name}{rest}"));
            Ok(())
        }
        Recipes::Rm { names } => {
            for name in names {
                library.delete_recipe(DeleteRecipeRequest { name: name.clone() }).await?;
                terminal::note(&format!("removed {name}"));
            }
            Ok(())
        }
    }
}

/// `name` is the recipe's, or that of a stored preflight which was made with it.
pub async fn approve(name: &str, globals: &Globals) -> Result<()> {
    let (json, mut library) = (globals.wants_json()?, wiring::library(globals)?);
    let request = match get(&mut library, name).await {
        Ok(LearnedRecipe { name, text, .. }) => ApproveRecipeRequest { name, text },
        Err(missing) if missing.code() == Code::NotFound => {
            let key = Some(get_entry_request::Key::Name(name.to_owned()));
            let entry = library.get_entry(GetEntryRequest { key }).await.map_err(|_| missing)?.into_inner().entry;
            let text = entry.unwrap_or_default().recipe;
            let recipe = Recipe::parse(&text).map_err(|_| Failure::usage(format!("{name} has no learned recipe")))?;
            ApproveRecipeRequest { name: recipe.name.clone(), text }
        }
        Err(status) => return Err(status.into()),
    };
    let recipe = library.approve_recipe(request).await?.into_inner().recipe.unwrap_or_default();
    terminal::print_as(json, &recipe, agents::recipe)?;
    terminal::note(&format!("approved {}", recipe.name));
    Ok(())
}

pub async fn notes(command: &Notes, globals: &Globals) -> Result<()> {
    let (json, mut library) = (globals.wants_json()?, wiring::library(globals)?);
    match command {
        Notes::Search { words, limit } => {
            let request = SearchNotesRequest { query: words.join(" "), limit: *limit };
            let found = library.search_notes(request).await?.into_inner();
            if found.notes.is_empty() && !json {
                terminal::note("There is no such note.");
            }
            terminal::print_as(json, &found, |found| agents::notes(&found.notes))
        }
        Notes::Rm { ids } => {
            for id in ids {
                library.delete_note(DeleteNoteRequest { id: id.clone() }).await?;
                terminal::note(&format!("removed {id}"));
            }
            Ok(())
        }
    }
}
