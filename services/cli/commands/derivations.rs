//! `preflight derivations`.

use std::{
    fs,
    io::{self, IsTerminal},
    process::ExitCode,
};

use jiff::Timestamp;
use preflight_proto::v1::{
    CancelDerivationRequest, GetDerivationRequest, GetDerivationResponse, ListDerivationsRequest,
    ListDerivationsResponse, ListEventsRequest, ListEventsResponse,
};

use crate::{
    failure::{Failure, Result},
    flags::{Format, Globals},
    html, junit,
    terminal::{self, Page, listing, report::Detail},
    wiring::{self, ClusterUse},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List derivations, newest first
    #[command(visible_alias = "ls")]
    #[command(after_help = "Example:\n  preflight derivations list --limit 10")]
    List {
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show one, with its changes and every finding
    #[command(visible_aliases = ["get", "describe"])]
    #[command(after_help = "Example:\n  preflight derivations show ID -o json")]
    Show { id: String },
    /// Print every prompt, reply, tool call and verdict of its agents
    #[command(after_help = "Example:\n  preflight derivations events ID | less")]
    Events { id: String },
    /// Write one as a self-contained HTML page: to standard output or, on a terminal, to preflight-ID.html
    #[command(after_help = "Example:\n  preflight derivations report ID > report.html")]
    Report { id: String },
    /// End one, whichever process runs it, and wait until its chips are released
    #[command(after_help = "Example:\n  preflight derivations cancel ID --context test")]
    Cancel { id: String },
}

pub async fn run(command: &Command, globals: &Globals) -> Result {
    match command {
        Command::List { limit } => list(*limit, globals).await?,
        Command::Show { id } => {
            let found = get(id, false, globals).await?;
            terminal::print_derivation(&found.derivation.unwrap_or_default(), globals.output, Detail::Everything)?;
        }
        Command::Events { id } => events(id, globals).await?,
        Command::Report { id } => report(id, globals).await?,
        Command::Cancel { id } => {
            let format = if globals.wants_json()? { Format::Json } else { Format::Text };
            let mut generator = wiring::generator(globals, ClusterUse::Runs).await?;
            let ended = generator.cancel_derivation(CancelDerivationRequest { id: id.clone() }).await?.into_inner();
            terminal::print_derivation(&ended.derivation.unwrap_or_default(), format, Detail::Outcome)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn get(id: &str, with_details: bool, globals: &Globals) -> Result<GetDerivationResponse> {
    let mut generator = wiring::generator(globals, ClusterUse::None).await?;
    Ok(generator.get_derivation(GetDerivationRequest { id: id.to_owned(), with_details }).await?.into_inner())
}

async fn report(id: &str, globals: &Globals) -> Result<()> {
    if globals.output == Format::Junit {
        return junit::print(&get(id, false, globals).await?.derivation.unwrap_or_default());
    }
    let (json, found) = (globals.wants_json()?, get(id, true, globals).await?);
    if json {
        return terminal::print_as(json, &found, |_| Page::default());
    }
    let page = html::page(&found.derivation.unwrap_or_default(), &found.details.unwrap_or_default(), Timestamp::now());
    if !io::stdout().is_terminal() {
        return terminal::print(&page);
    }
    let file = format!("preflight-{}.html", id.replace('/', "_"));
    fs::write(&file, page).map_err(|error| Failure::unable(format!("cannot write {file}: {error}")))?;
    terminal::note(&format!("The report is in {file}"));
    Ok(())
}

async fn list(limit: u32, globals: &Globals) -> Result<()> {
    let (json, mut generator) = (globals.wants_json()?, wiring::generator(globals, ClusterUse::None).await?);
    let (derivations, next_page_token) = super::gather(Some(limit), async |page_size, page_token| {
        let page = generator.list_derivations(ListDerivationsRequest { page_size, page_token }).await?.into_inner();
        Ok((page.derivations, page.next_page_token))
    })
    .await?;
    if derivations.is_empty() && !json {
        terminal::note("Nothing has been derived yet.");
        return Ok(());
    }
    let list = ListDerivationsResponse { derivations, next_page_token };
    terminal::print_as(json, &list, |list| listing::derivations(&list.derivations))?;
    if !list.next_page_token.is_empty() {
        terminal::note("There are older ones; --limit lists more.");
    }
    Ok(())
}

async fn events(id: &str, globals: &Globals) -> Result<()> {
    let (json, mut library) = (globals.wants_json()?, wiring::library(globals)?);
    let (events, next_page_token) = super::gather(None, async |page_size, page_token| {
        let request = ListEventsRequest { derivation_id: id.to_owned(), page_size, page_token };
        let page = library.list_events(request).await?.into_inner();
        Ok((page.events, page.next_page_token))
    })
    .await?;
    if events.is_empty() && !json {
        terminal::note("No agent took part in this derivation.");
    }
    terminal::print_as(json, &ListEventsResponse { events, next_page_token }, |it| terminal::agents::events(&it.events))
}
