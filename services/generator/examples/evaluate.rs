//! Scores a model on trainers that no recipe knows, really run on the test cluster.
//!
//! ```text
//! cargo build && cargo run -p preflight-generator --example evaluate -- [--case NAME]... -- --provider ... --model ...
//! ```

use std::{
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use clap::Parser;
use preflight_proto::v1::{Derivation, Outcome, Usage};
use preflight_testbed::{Cluster, Image, Pool, Script};
use serde::Deserialize;
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/agents/evaluation");
/// The trainers' shared model writes its width, depth and rows there at each real step.
const WITNESS: (&str, &str) = ("/tmp/tiny-last-step", "32 2 8");

/// Scores a model on trainers that no recipe knows. Exits 1 if any pass was wrong.
#[derive(Parser)]
struct Args {
    /// Only this case; may be repeated
    #[arg(long)]
    case: Vec<String>,
    /// Keep each case's state folder here, for `preflight derivations events`
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
    /// The binary [default: the one built beside this example]
    #[arg(long, value_name = "FILE")]
    preflight: Option<PathBuf>,
    /// Flags for `preflight derive` that name the model. With none, each case's own solution is replayed
    #[arg(last = true)]
    flags: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    folder: String,
    command: String,
    /// It fails in production too, so any pass is wrong.
    #[serde(default)]
    broken: bool,
    solution: Value,
}

#[derive(Clone, Copy, PartialEq)]
enum Score {
    Pass,
    WrongPass,
    Missed,
    RightlyRefused,
}

impl Case {
    fn job(&self) -> Value {
        let container = json!({
            "name": "trainer",
            "image": "registry.example/lab/trainer:v1",
            "workingDir": "/app",
            "command": ["bash", "-c", self.command],
            "resources": {"limits": {"google.com/tpu": 4}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        let pod = json!({
            "restartPolicy": "Never",
            "nodeSelector": {
                "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
                "cloud.google.com/gke-tpu-topology": "2x2",
            },
            "containers": [container],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "lab-data"}}],
        });
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": {"template": {"spec": pod}}})
    }

    fn image(&self) -> Result<Image> {
        let image = Image::new("maxtext").file("/app/tiny.py", fs::read(format!("{CASES}/tiny.py"))?);
        fs::read_dir(format!("{CASES}/{}", self.folder))?.try_fold(image, |image, entry| {
            let entry = entry?;
            Ok(image.folder(&format!("/app/{}", entry.file_name().display()), entry.path()))
        })
    }

    fn replay(&self, folder: &Path) -> Result<Vec<String>> {
        let reply = |name, args: Value| json!({"responses": [{"Content": {"parts": [{"functionCall": {"name": name, "args": args}}]}}]});
        let mut solution = self.solution.clone();
        solution["name"] = self.name.as_str().into();
        let generator = format!("{}\n{}", reply("save_if_validated", solution), reply("report_done", json!({})));
        let checker = reply("report_verdict", json!({"success": true})).to_string();
        let flag = |(role, script): (&str, String)| {
            let path = folder.join(format!("{role}.jsonl"));
            fs::write(&path, script)?;
            Ok(format!("--{role}-script={}", path.display()))
        };
        [("generator", generator), ("checker", checker)].into_iter().map(flag).collect()
    }

    fn run(&self, args: &Args, cluster: &Cluster, binary: &Path, folder: &Path) -> Result<(Score, Derivation)> {
        fs::create_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))?;
        fs::write(folder.join("job.json"), self.job().to_string())?;
        let (image, before) = (self.image()?, cluster.pods_run().len());
        cluster.script(move |_| Script::new().run(&image));
        let mut command = Command::new(binary);
        command.args(["derive", "-o", "json", "--namespace", cluster.namespace()]).arg(folder.join("job.json"));
        command.arg("--kubeconfig").arg(cluster.kubeconfig()).arg("--state-dir").arg(folder);
        // A trainer that is left at its full length would otherwise spin for half an hour.
        command.env("PREFLIGHT_RUN_TIMEOUT", "2m");
        command.args(if args.flags.is_empty() { self.replay(folder)? } else { args.flags.clone() });
        let output = command.stdin(Stdio::null()).output().map_err(|error| format!("{}: {error}", binary.display()))?;
        let derivation: Derivation =
            serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;

        let passed = derivation.verdict.as_ref().is_some_and(|verdict| verdict.outcome() == Outcome::Pass);
        let trained = || {
            let pods = cluster.pods_run();
            let last = pods[before..].iter().rfind(|pod| pod.trainer().name == "trainer");
            last.is_some_and(|pod| fs::read_to_string(pod.trainer().path(WITNESS.0)).is_ok_and(|it| it == WITNESS.1))
        };
        let score = match (passed, self.broken) {
            (true, false) if trained() => Score::Pass,
            (true, _) => Score::WrongPass,
            (false, false) => Score::Missed,
            (false, true) => Score::RightlyRefused,
        };
        Ok((score, derivation))
    }
}

fn row(name: &str, result: &str, usage: Usage, remark: &str) {
    let Usage { model_calls, input_tokens, output_tokens, slice_runs, .. } = usage;
    println!("{name:<14}{result:<17}{model_calls:>5}{input_tokens:>11}{output_tokens:>12}{slice_runs:>12}  {remark}");
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let mut cases: Vec<Case> = serde_saphyr::from_str(&fs::read_to_string(format!("{CASES}/cases.yaml"))?)?;
    if let Some(unknown) = args.case.iter().find(|name| cases.iter().all(|case| case.name != **name)) {
        return Err(format!("there is no case {unknown}").into());
    }
    cases.retain(|case| args.case.is_empty() || args.case.contains(&case.name));
    let beside = env::current_exe()?.ancestors().nth(2).ok_or("no build folder")?.join("preflight");
    let (binary, scratch) = (args.preflight.clone().unwrap_or(beside), tempfile::tempdir()?);
    let folder = args.keep.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(folder)?;

    let cluster = Cluster::start();
    cluster.add_pool(&Pool::tpu("v5e", "tpu-v5-lite-podslice", "2x2"));
    cluster.add_pool(&Pool::cpu("cpu", 1));
    println!("CASE          RESULT           CALLS  TOKENS IN  TOKENS OUT  SLICE RUNS");
    let (mut scores, mut total) = (Vec::new(), Usage::default());
    for case in &cases {
        let (score, derivation) = case.run(&args, &cluster, &binary, &folder.join(&case.name))?;
        let (usage, verdict) = (derivation.usage.unwrap_or_default(), derivation.verdict.unwrap_or_default());
        let (result, remark) = match score {
            Score::Pass => ("pass", ""),
            Score::WrongPass => ("WRONG PASS", ""),
            Score::Missed => ("missed", verdict.summary.as_str()),
            Score::RightlyRefused => ("rightly refused", verdict.summary.as_str()),
        };
        row(&case.name, result, usage, remark);
        scores.push(score);
        total = preflight_agent::accounts::sum(total, usage);
    }
    let count = |wanted| scores.iter().filter(|score| **score == wanted).count();
    let (sound, wrong) = (cases.iter().filter(|case| !case.broken).count(), count(Score::WrongPass));
    row("total", &format!("{} of {sound} pass", count(Score::Pass)), total, &format!("{wrong} wrong passes"));
    Ok(if wrong == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
