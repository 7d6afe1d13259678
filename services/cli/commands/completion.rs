//! `preflight completion`.

use std::process::ExitCode;

use clap_complete::Shell;

use crate::{failure::Result, terminal};

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  source <(preflight completion bash)
  preflight completion zsh > \"${fpath[1]}/_preflight\"
  preflight completion fish > ~/.config/fish/completions/preflight.fish")]
pub struct Args {
    /// The shell to write it for
    shell: Shell,
}

pub fn run(args: &Args, mut grammar: clap::Command) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut grammar, "preflight", &mut script);
    terminal::print(&String::from_utf8_lossy(&script))?;
    Ok(ExitCode::SUCCESS)
}
