//! The launcher and its guard, in pods that really run: real Python, JAX, PyTorch and Ray on CPUs that pose as chips.

mod guard;
mod jax;
mod overrides;
mod program;
mod ray;
mod recipes;
mod torch;

use preflight_core::launcher::{GUARD_FILE, LAUNCHER_FILE};
use preflight_testbed::{Image, LocalRun, PodRecord};
use serde_json::{Value, json};

use crate::support::{assert_says, repository};

const SALT: u64 = 1000;

/// An image with the trainers of `programs/` at `/programs`.
fn image(environment: &str) -> Image {
    Image::new(environment).folder("/programs", repository("integration-tests/launcher/programs"))
}

/// The pods of one slice, with the launcher mounted as a preflight mounts it.
struct Slice {
    hosts: u64,
    chips: u64,
    plan: Value,
    harness: String,
    env: Vec<Value>,
}

impl Slice {
    fn tpu(hosts: u64, chips: u64) -> Self {
        let plan = json!({
            "platform": "tpu", "mode": "direct", "processes": hosts, "local_devices": chips,
            "global_devices": hosts * chips, "steps": 1, "harness": false, "overrides": null,
        });
        let slice = Self { hosts, chips, plan, harness: String::new(), env: Vec::new() };
        slice.env("PREFLIGHT_NONCE", "this-run").env("PREFLIGHT_SALT", &SALT.to_string())
    }

    /// Replaces these fields of the plan.
    fn plan(mut self, fields: Value) -> Self {
        self.plan.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self
    }

    fn harness(self, code: &str) -> Self {
        Self { harness: code.to_owned(), ..self.plan(json!({"harness": true})) }
    }

    fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push(json!({"name": name, "value": value}));
        self
    }

    fn job(&self, command: &[&str]) -> LocalRun {
        // Kubernetes would expand `$(NAME)` and halve `$$`.
        let command: Vec<_> = command.iter().map(|word| word.replace('$', "$$")).collect();
        let pod = json!({
            "subdomain": "slice",
            "nodeSelector": {
                "cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice",
                "cloud.google.com/gke-tpu-topology": format!("{}x{}", self.hosts, self.chips),
            },
            "containers": [{
                "name": "main", "command": command, "env": self.env,
                "resources": {"limits": {"google.com/tpu": self.chips}},
                "volumeMounts": [
                    {"name": "launcher", "mountPath": "/preflight", "readOnly": true},
                    {"name": "scratch", "mountPath": "/tmp/preflight"},
                ],
            }],
            "volumes": [{"name": "launcher", "configMap": {"name": "slice"}}, {"name": "scratch", "emptyDir": {}}],
        });
        let files = json!({
            "launcher.py": LAUNCHER_FILE.1,
            "guard.sh": GUARD_FILE.1,
            "plan.json": self.plan.to_string(),
            "harness.py": self.harness,
        });
        let job = json!({
            "completionMode": "Indexed", "parallelism": self.hosts, "completions": self.hosts, "template": {"spec": pod},
        });
        let service = json!({"clusterIP": "None", "selector": {"job-name": "slice"}});
        let objects = [("Job", "spec", job), ("Service", "spec", service), ("ConfigMap", "data", files)];
        let documents =
            objects.map(|(kind, key, body)| json!({"kind": kind, "metadata": {"name": "slice"}, key: body}));
        LocalRun::of_manifest(&documents.map(|document| document.to_string()).join("\n---\n"))
    }

    /// Runs a script in which `launch` stands for `python3` under the launcher.
    fn run(&self, image: &Image, script: &str) -> Vec<Ending> {
        let image =
            image.clone().file("/usr/local/bin/launch", "#!/bin/sh\nexec python3 /preflight/launcher.py \"$@\"\n");
        self.job(&["bash", "-c", script]).run(&image).iter().map(Ending::of).collect()
    }

    fn run_one(&self, image: &Image, script: &str) -> Ending {
        self.run(image, script).remove(0)
    }
}

/// How one container ended.
struct Ending {
    code: i32,
    log: String,
    evidence: Vec<Value>,
}

impl Ending {
    fn of(pod: &PodRecord) -> Self {
        let log = pod.trainer().log();
        let lines = log.lines().filter_map(|line| line.strip_prefix("PREFLIGHT_EVIDENCE "));
        let evidence = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
        Self { code: pod.trainer().exit_code.unwrap(), log, evidence }
    }

    #[track_caller]
    fn assert_logs(&self, text: &str) {
        assert_says(&self.log, &[text]);
    }

    /// Asserts that the launcher failed one check, and returns its line.
    #[track_caller]
    fn failure(&self, stage: &str, error: &str) -> &Value {
        assert_eq!((self.code, self.evidence.len()), (86, 1), "{}", self.log);
        let line = &self.evidence[0];
        assert_eq!((&line["ok"], &line["stage"]), (&json!(false), &json!(stage)), "{}", self.log);
        assert!(line["error"].as_str().unwrap().contains(error), "{line}");
        line
    }
}

/// Asserts all that a pass needs of the evidence, for `processes` that each drive `local` devices.
#[track_caller]
fn assert_proves(endings: &[Ending], (platform, kind): (&str, &str), processes: u64, local: u64) {
    let logs: String = endings.iter().map(|ending| format!("exit {}:\n{}\n", ending.code, ending.log)).collect();
    assert!(endings.iter().all(|ending| ending.code == 0), "{logs}");
    let mut lines: Vec<_> = endings.iter().flat_map(|ending| ending.evidence.clone()).collect();
    lines.sort_by_key(|line| line["process_index"].as_u64());
    for line in &mut lines {
        let start = line.as_object_mut().unwrap().remove("start").unwrap();
        assert!(logs.contains(&format!("PREFLIGHT_START {}", start.as_str().unwrap())), "{logs}");
        line.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_seconds") && key != "matmul_ok");
    }
    let devices = processes * local;
    let line = |index| {
        json!({
            "v": 1, "nonce": "this-run", "ok": true, "engaged": true, "stage": "done", "platform": platform,
            "device_kind": [kind], "local_devices": local, "global_devices": devices, "process_index": index,
            "process_count": processes, "sum": [devices * (devices + 1) / 2 + devices * SALT],
        })
    };
    assert_eq!(lines, (0..processes).map(line).collect::<Vec<_>>(), "{logs}");
}

const TPU: (&str, &str) = ("tpu", "TPU v5 lite");

/// The least that engages the accelerator.
const USES_JAX: &str = "'import jax; jax.devices()'";
