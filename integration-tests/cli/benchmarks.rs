//! Prints how long a static derivation takes as a whole process, beside kubectl's simplest edit of the same file.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use preflight_testbed::tools;

use crate::support::{Preflight, testdata};

const ROUNDS: usize = 21;

fn time(mut command: Command) -> Duration {
    let began = Instant::now();
    assert!(command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success(), "{command:?}");
    began.elapsed()
}

#[test]
#[ignore = "slow"]
fn static_derivation_against_kubectl() {
    let preflight = Preflight::new();
    let sample = testdata("maxtext-jobset.yaml");
    let variable = |index| format!("                    - {{name: SETTING_{index}, value: {}}}\n", "x".repeat(480));
    let env =
        format!("                  env:\n{}                  resources:", String::from_iter((0..1900).map(variable)));
    for manifest in [sample.clone(), sample.replace("                  resources:", &env)] {
        let file = preflight.file("job.yaml", &manifest);
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let mut kubectl = Command::new(tools::program("kubectl"));
            kubectl
                .env_clear()
                .env("HOME", preflight.home())
                .args(["label", "--local", "-f", &file, "a=b", "-o", "yaml"]);
            theirs.push(time(kubectl));
            ours.push(time(preflight.command(&["derive", &file, "-o", "yaml"])));
        }
        let [ours, theirs] = [ours, theirs].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
        println!(
            "{} bytes: derive {ours:.1?}, kubectl {theirs:.1?}, {:.2}x",
            manifest.len(),
            theirs.div_duration_f64(ours)
        );
    }
}
