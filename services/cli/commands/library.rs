//! `preflight library`.

use std::{path::PathBuf, process::ExitCode};

use preflight_proto::v1::{
    DeleteEntryRequest, GetEntryRequest, ListEntriesRequest, ListEntriesResponse, get_entry_request::Key,
};

use super::{gaps, learned, sync, transfer};
use crate::{
    failure::Result,
    flags::{Format, Globals},
    terminal::{self, listing},
    wiring,
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the stored preflights, newest first
    #[command(visible_alias = "ls")]
    #[command(after_help = "Example:\n  preflight library list --limit 20")]
    List(Limit),
    /// Show one, with its runs and changes; -o yaml prints its manifest
    #[command(visible_aliases = ["get", "describe"])]
    #[command(after_help = "Example:\n  preflight library show llama-preflight -o yaml > preflight.yaml")]
    Show { name: String },
    /// List those whose name, source, shape, images or features hold every word
    #[command(after_help = "Example:\n  preflight library search llama 16x16")]
    Search {
        #[arg(required = true, value_name = "WORD")]
        words: Vec<String>,
        #[command(flatten)]
        limit: Limit,
    },
    /// Remove preflights and their runs
    #[command(visible_alias = "delete")]
    #[command(after_help = "Example:\n  preflight library rm llama-preflight")]
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// The recipes that agents have learned
    #[command(subcommand)]
    #[command(after_help = "Example:\n  preflight library recipes list")]
    Recipes(learned::Recipes),
    /// Let a learned recipe with a harness be applied; read it first
    #[command(after_help = "Example:\n  preflight library approve my-trainer")]
    Approve {
        /// The recipe's name, or that of a preflight made with it
        name: String,
    },
    /// What agents have noted for later derivations
    #[command(subcommand)]
    #[command(after_help = "Example:\n  preflight library notes search tokenizer")]
    Notes(learned::Notes),
    /// Write everything to one file: preflights, runs, recipes, notes, derivations and events
    #[command(after_help = "Example:\n  preflight library export library.jsonl")]
    Export {
        /// Where to write it, or - for standard output
        #[arg(default_value = "-")]
        file: PathBuf,
    },
    /// Add what an export holds. It enters unverified, and replaces nothing
    #[command(after_help = "Example:\n  preflight library import library.jsonl --redis-url redis://localhost")]
    Import {
        /// The export, or - for standard input
        file: PathBuf,
    },
    /// Send preflights and recipes both ways with a git repository
    #[command(after_help = "\
Examples:
  preflight library sync git@git.example.com:ml/preflights.git
  preflight library sync ~/src/infra --folder preflight --pull-only")]
    Sync(sync::Args),
    /// Rank what should be tested next, by chips at risk
    #[command(after_help = "\
Examples:
  preflight library gaps --context test --watch-namespace training
  preflight library gaps --context test --run 3")]
    Gaps(gaps::Args),
    /// List the preflights that used to pass, and now fail or have slowed
    #[command(after_help = "Example:\n  preflight library regressions --context test")]
    Regressions,
}

#[derive(Debug, clap::Args)]
pub struct Limit {
    /// The most to list [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
}

pub async fn run(command: &Command, globals: &Globals) -> Result {
    match command {
        Command::List(limit) => list("", limit, globals).await?,
        Command::Search { words, limit } => list(&words.join(" "), limit, globals).await?,
        Command::Show { name } => {
            let request = GetEntryRequest { key: Some(Key::Name(name.clone())) };
            let entry = wiring::library(globals)?.get_entry(request).await?.into_inner().entry.unwrap_or_default();
            match globals.output {
                Format::Yaml => terminal::print(&entry.preflight.unwrap_or_default().manifest)?,
                _ => terminal::print_as(globals.wants_json()?, &entry, listing::entry)?,
            }
        }
        Command::Recipes(command) => learned::recipes(command, globals).await?,
        Command::Approve { name } => learned::approve(name, globals).await?,
        Command::Notes(command) => learned::notes(command, globals).await?,
        Command::Export { file } => transfer::export(file, globals).await?,
        Command::Import { file } => transfer::import(file, globals).await?,
        Command::Sync(args) => return sync::run(args, globals).await,
        Command::Gaps(args) => return gaps::gaps(args, globals).await,
        Command::Regressions => return gaps::regressions(globals).await,
        Command::Rm { names } => {
            let mut library = wiring::library(globals)?;
            for name in names {
                library.delete_entry(DeleteEntryRequest { name: name.clone() }).await?;
                terminal::note(&format!("removed {name}"));
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(query: &str, limit: &Limit, globals: &Globals) -> Result<()> {
    let (json, mut library) = (globals.wants_json()?, wiring::library(globals)?);
    let (entries, next_page_token) = super::gather(limit.limit, async |page_size, page_token| {
        let request = ListEntriesRequest { query: query.to_owned(), page_size, page_token };
        let page = library.list_entries(request).await?.into_inner();
        Ok((page.entries, page.next_page_token))
    })
    .await?;
    if entries.is_empty() && !json {
        let empty = "The library is empty. A preflight enters it when it passes on hardware.";
        terminal::note(if query.is_empty() { empty } else { "No stored preflight has all of those words." });
        return Ok(());
    }
    terminal::print_as(json, &ListEntriesResponse { entries, next_page_token }, |list| listing::entries(&list.entries))
}
