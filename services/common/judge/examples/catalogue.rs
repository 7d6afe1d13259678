//! Scores the judge on a catalogue of failure reports: `cargo run -p preflight-judge --example catalogue -- FOLDER`.
//!
//! FOLDER holds `failures.json`, a list of cases as `tests/judge/case.rs` reads them, and perhaps `logs/*.log`, for
//! each of which the finding is printed.

#[path = "../tests/judge/case.rs"]
mod case;
#[path = "../tests/judge/run.rs"]
mod run;

use std::{env, error::Error, fs, path::PathBuf, process::ExitCode};

use preflight_core::{shape::Platform, verdict::Verdict};
use serde::Deserialize;

use crate::{
    case::{Case, words},
    run::Run,
};

#[derive(Deserialize)]
struct Entry {
    #[serde(flatten)]
    case: Case,
    #[serde(default)]
    blame_clear_from_sample: bool,
}

fn brief(verdict: &Verdict) -> String {
    let (outcome, blame) = words(verdict);
    format!("{outcome}/{blame} {}", verdict.findings.first().map_or("", |finding| &finding.code))
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let folder = PathBuf::from(env::args().nth(1).ok_or("name the catalogue's folder")?);
    let entries: Vec<Entry> = serde_json::from_slice(&fs::read(folder.join("failures.json"))?)?;
    let mut wrong = 0;
    for Entry { case, blame_clear_from_sample } in &entries {
        let verdict = case.play();
        let (outcome, blame) = words(&verdict);
        // A catalogue of production failures has no word for a fault of the shrinking, and counts it as the job's.
        let blamed = blame == case.blame || (blame.as_str(), case.blame.as_str()) == ("derivation", "workload");
        let right = outcome == case.verdict && (blamed || !blame_clear_from_sample);
        wrong += usize::from(!right);
        println!("{:5} {:28} {}", if right { "ok" } else { "WRONG" }, case.id, brief(&verdict));
    }
    println!("{} of {} right", entries.len() - wrong, entries.len());

    let mut logs: Vec<_> =
        fs::read_dir(folder.join("logs")).into_iter().flatten().flatten().map(|it| it.path()).collect();
    logs.sort();
    for path in logs.iter().filter(|path| path.extension().is_some_and(|extension| extension == "log")) {
        let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
        let host = || Run::running(Platform::Tpu, 1);
        let proven = format!("{text}\n{}", host().proof(0));
        let [failed, bare, proven] =
            [(&text, 1), (&text, 0), (&proven, 0)].map(|(text, code)| brief(&host().end(0, text, code).verdict()));
        println!("{}\n  exit 1: {failed} | exit 0: {bare} | exit 0 with proof added: {proven}", path.display());
    }
    Ok(if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
