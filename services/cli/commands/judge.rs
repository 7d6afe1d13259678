//! `preflight judge`: the verdict on a run's saved observations, with no cluster.

use std::path::{Path, PathBuf};

use preflight_checker::verdict_with_hosts;
use preflight_judge::Saved;
use preflight_proto::v1::{Derivation, Level, State};

use crate::{
    failure::{self, Failure, Result},
    flags::Globals,
    input,
    terminal::{self, report::Detail},
};

/// Several times what the largest slice leaves.
const MAX_BYTES: usize = 256 << 20;

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each hardware run leaves STATE_DIR/observations/RUN.json, where RUN is how its pods' names begin.

Example:
  preflight judge ~/.local/share/preflight/observations/preflight-3f2a9c0d1b7e4a65.json")]
pub struct Args {
    /// A run's saved observations, or - for standard input
    file: PathBuf,
}

pub fn run(Args { file }: &Args, globals: &Globals) -> Result {
    let saved = read(file).map_err(|failure| failure.concerning(input::title(file)))?;
    let derivation = Derivation {
        state: State::Succeeded.into(),
        level: Level::Hardware.into(),
        source: input::title(file),
        verdict: Some(verdict_with_hosts(&saved.verdict(), &saved.observations, &saved.expectation)),
        ..Derivation::default()
    };
    terminal::print_derivation(&derivation, globals.output, Detail::Everything)?;
    Ok(failure::exit_code(&derivation))
}

fn read(path: &Path) -> Result<Saved> {
    let bytes = input::bytes(path, MAX_BYTES)?
        .ok_or_else(|| Failure::usage(format!("it is larger than {} MiB", MAX_BYTES >> 20)))?;
    let saved: Saved = serde_json::from_slice(&bytes)
        .map_err(|error| Failure::usage(format!("these are not a run's saved observations: {error}")))?;
    if saved.format != Saved::FORMAT {
        return Err(Failure::usage(format!(
            "its format is {}, and this version reads {}",
            saved.format,
            Saved::FORMAT
        )));
    }
    Ok(saved)
}
