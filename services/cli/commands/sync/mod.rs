//! `preflight library sync`: preflights, their provenance and recipes go both ways with a git repository.
//!
//! It runs where it is typed, with that user's git credentials, and reaches the library only through its service.

mod decide;
mod git;
mod memory;
mod preflights;
mod recipes;
mod report;
mod round;
mod shelf;

use std::{process::ExitCode, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use preflight_controller::state::State;
use preflight_rpc::LibraryClient;

use self::{
    git::{Changes, Repository},
    memory::Memory,
    report::Report,
    round::{Round, digest},
};
use crate::{
    failure::{Failure, Result},
    flags::Globals,
    signals, terminal, wiring,
};

const ATTEMPTS: u32 = 8;
const PAUSE_AFTER_A_LOST_RACE: Duration = Duration::from_millis(250);
/// Tells a repository from another that was made at the same address, in which nothing has been deleted.
const MARK: &str = ".preflight-library";

/// A value, or why one preflight or recipe is skipped. The sync goes on.
type Checked<T> = std::result::Result<T, String>;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A URL or a folder, as `git clone` takes it
    #[arg(env = "PREFLIGHT_REPOSITORY", hide_env_values = true, value_parser = NonEmptyStringValueParser::new())]
    repository: String,
    /// Made if it does not exist [default: the repository's default branch]
    #[arg(long, env = "PREFLIGHT_BRANCH", value_name = "NAME")]
    branch: Option<String>,
    /// Where in the repository the library is [default: its top]
    #[arg(long, env = "PREFLIGHT_FOLDER", value_name = "PATH", value_parser = folder)]
    folder: Option<String>,
    /// Change nothing in the repository
    #[arg(long, env = "PREFLIGHT_PULL_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    pull_only: bool,
}

/// Gives it with a slash at the end.
fn folder(text: &str) -> std::result::Result<String, &'static str> {
    let is_plain = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    };
    let path = text.trim_start_matches("./").trim_end_matches('/');
    path.split('/').all(is_plain).then(|| format!("{path}/")).ok_or("expected a relative path, such as infra/preflight")
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let (json, library) = (globals.wants_json()?, wiring::library(globals)?);
    let (mut report, interruption) = (Report::default(), signals::interruption()?);
    // A signal must not leave the copy behind, which may hold a URL with its password.
    let ended = interruption.run_until_cancelled(sync(args, &library, &mut report)).await;
    let ended = ended.unwrap_or_else(|| Err(Failure::unable("interrupted; the next sync does the rest")));
    if ended.is_err() {
        report.items.retain(|item| item.action.changes_library());
    }
    if ended.is_ok() || !report.items.is_empty() {
        terminal::print_as(json, &report, Report::page)?;
    }
    ended.map(|()| if report.needs_attention() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

async fn sync(args: &Args, library: &LibraryClient, report: &mut Report) -> Result<()> {
    let repository = Repository::open(&args.repository, args.branch.as_deref()).await?;
    let folder = args.folder.as_deref().unwrap_or_default();
    let place = digest(&format!("{}\n{}\n{folder}", repository.address, repository.branch));
    // Read before the repository, or what another sync pushes meanwhile would seem to have been deleted there.
    let mut memory = Memory::load(State::new(library.clone()), format!("sync/{place}/")).await?;
    let mut tip = repository.fetch().await?;
    for attempt in 1..=ATTEMPTS {
        report.items.retain(|item| item.action.changes_library());
        let (tree, mut reader) = (repository.tree(tip.as_deref()).await?, repository.reader()?);
        let mark_path = format!("{folder}{MARK}");
        let mark = shelf::read(&tree, &mut reader, &mark_path).await?.ok().map(|text| digest(text.trim()));
        let (library, agreed, changes) = (library.clone(), memory.agreed(mark.as_deref()), Changes::new()?);
        let may_push = !args.pull_only;
        let mut round =
            Round { library, tree: &tree, reader, folder, may_push, changes, report, agreed, promised: Vec::new() };
        round.preflights().await?;
        round.recipes().await?;

        let Round { mut changes, mut agreed, promised, .. } = round;
        if let Some(mark) = &mark {
            memory.save(mark, &agreed).await?;
        }
        if changes.is_empty() {
            return Ok(());
        }
        let mark = match mark {
            Some(mark) => mark,
            None => {
                let id = uuid::Uuid::new_v4().to_string();
                changes.write(&mark_path, &format!("{id}\n")).map(|()| digest(&id))?
            }
        };
        let commit = repository.commit(tip.as_deref(), changes, &report.commit_message()).await?;
        let Err(refusal) = repository.push(&commit).await else {
            for (key, version) in promised {
                match version {
                    Some(version) => agreed.insert(key, version),
                    None => agreed.remove(&key),
                };
            }
            report.commit = Some(commit);
            return memory.save(&mark, &agreed).await;
        };
        tokio::time::sleep(PAUSE_AFTER_A_LOST_RACE * attempt).await;
        let newer = repository.fetch().await?;
        if newer == tip {
            return Err(refusal);
        }
        tip = newer;
    }
    Err(Failure::unable(format!("others pushed to the branch during each of {ATTEMPTS} attempts; sync again")))
}
