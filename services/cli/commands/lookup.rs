//! `preflight lookup`.

use std::{path::PathBuf, process::ExitCode};

use preflight_proto::v1::{LookupRequest, Options};

use crate::{
    failure::{Failure, Result},
    flags::{self, Globals, ReuseFlags, RuleFlags, TimeoutFlags},
    input::{self, Source, SourceFlags},
    terminal::{self, listing},
    wiring::{self, ClusterUse},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The production job: a file, - for standard input, or KIND/NAME in a cluster
    source: PathBuf,
    #[command(flatten)]
    selection: SourceFlags,
    #[command(flatten)]
    rules: RuleFlags,
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let json = globals.wants_json()?;
    let options = flags::options(&args.rules, &ReuseFlags::default(), &TimeoutFlags::default())?;
    let source = Source::open(&args.source)?;
    let mut generator = wiring::generator(globals, ClusterUse::for_source(&source)).await?;
    let request = LookupRequest {
        source_manifest: source.manifest(&args.selection, &globals.cluster).await?,
        options: Some(Options { workload: args.selection.workload.clone().unwrap_or_default(), ..options }),
    };
    let found = generator.lookup(request).await;
    let found = found.map_err(|status| Failure::from(status).concerning(input::title(&args.source)))?;
    terminal::print_as(json, found.get_ref(), listing::lookup)?;
    Ok(ExitCode::SUCCESS)
}
