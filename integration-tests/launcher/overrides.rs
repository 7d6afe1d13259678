//! The launcher exports only the overrides that the image's MaxText knows, in each layout that MaxText has had.

use preflight_testbed::{Image, require};
use serde_json::json;

use super::{Ending, Slice, image};

const TRAINER: &str = "import os
print('got', *sorted(f'{name}={value}' for name, value in os.environ.items() if name.startswith('M_')), 'end')
raise SystemExit(7)";

const BASE: &str = "# profiler: commented out
steps: 150_001
monitor_goodput: True  # on unasked
jax_cache_dir: null
dcn_data_parallelism: -1
dcn_fsdp_parallelism: 1
nested:
  enable_wandb: true
";

const FROM_BASE: &str = "got M_DCN_DATA_PARALLELISM=1 M_DCN_FSDP_PARALLELISM=1 M_MONITOR_GOODPUT=false end";

fn maxtext(trainer: &str, configs: &str) -> Image {
    image("jax-old").file(trainer, TRAINER).file(&format!("{configs}/base.yml"), BASE)
}

fn newest() -> Image {
    let schema = "class Run(BaseModel):\n  code_only_path: str = Field('')\n";
    maxtext("/site/maxtext/trainers/pre_train/train.py", "/site/maxtext/configs")
        .file("/site/maxtext/__init__.py", "print('imported')")
        .file("/site/maxtext/configs/types.py", schema)
        .env("PYTHONPATH", "/site")
}

const NEWEST: &str = "launch -m maxtext.trainers.pre_train.train";

fn run(image: &Image, removed: &[&str], command: &str) -> Ending {
    let values = json!({
        "steps": "1", "monitor_goodput": "false", "enable_wandb": "false", "jax_cache_dir": "/tmp/preflight/cache",
        "profiler": "", "code_only_path": "", "dcn_*_parallelism": "1",
    });
    let overrides = json!({"env_prefix": "M_", "values": values, "added": ["steps"], "removed": removed});
    Slice::tpu(1, 1).plan(json!({"overrides": overrides})).run_one(image, &format!("{command} steps=1"))
}

#[test]
fn each_layout_gets_the_keys_that_it_knows_and_no_others() {
    require!(UserNamespaces);
    for (trainer, configs, command) in [
        ("MaxText/train.py", "MaxText/configs", "launch MaxText/train.py MaxText/configs/base.yml"),
        ("MaxText/train.py", "MaxText/configs", "launch -m MaxText.train MaxText/configs/base.yml"),
        (
            "src/MaxText/train.py",
            "src/MaxText/configs",
            "PYTHONPATH=src launch -m MaxText.train MaxText/configs/base.yml",
        ),
        ("src/MaxText/train.py", "src/maxtext/configs", "launch -m src.MaxText.train src/maxtext/configs/base.yml"),
    ] {
        let image = maxtext(&format!("/workspace/{trainer}"), &format!("/workspace/{configs}"));
        run(&image, &[], command).assert_logs(FROM_BASE);
    }
    for config in ["", "src/maxtext/configs/base.yml"] {
        let ending = run(&newest(), &[], &format!("{NEWEST} {config}"));
        ending.assert_logs(FROM_BASE);
        assert_eq!(ending.log.matches("imported").count(), 1);
    }
}

#[test]
fn a_jobs_own_file_adds_to_the_keys_of_those_that_it_extends() {
    require!(UserNamespaces);
    let image = newest()
        .file("/etc/job/run.yml", "\u{feff}base_config: \"team.yml\"\r\nprofiler: xplane\r\nmonitor_goodput: null\r\n")
        .file("/etc/job/team.yml", "base_config: base.yml\njax_cache_dir: gs://cache\n");
    let ending = run(&image, &["profiler"], &format!("{NEWEST} /etc/job/run.yml dcn_fsdp_parallelism=1"));
    ending.assert_logs("got M_DCN_DATA_PARALLELISM=1 M_JAX_CACHE_DIR=/tmp/preflight/cache M_PROFILER= end");
}

#[test]
fn an_added_argument_replaces_the_jobs_variable_and_other_variables_stay() {
    require!(UserNamespaces);
    let ending = run(&newest(), &[], &format!("M_STEPS=9000 M_MONITOR_GOODPUT=true M_TYPO=1 {NEWEST}"));
    ending.assert_logs(&FROM_BASE.replace(" end", " M_TYPO=1 end"));
}

#[test]
fn a_removed_key_fails_where_production_would_have() {
    require!(UserNamespaces);
    run(&newest(), &["profiler"], NEWEST).failure("config", "profiler, which is not a setting");
    run(&newest(), &["code_only_path"], &format!("M_CODE_ONLY_PATH= {NEWEST}")).failure("config", "both");
    run(&newest(), &["code_only_path"], NEWEST).assert_logs(FROM_BASE);
}

#[test]
fn with_no_configuration_only_removed_keys_are_exported() {
    require!(UserNamespaces);
    let image = image("python").file("/workspace/MaxText/train.py", TRAINER);
    let ending = run(&image, &["profiler"], "launch MaxText/train.py absent.yml");
    ending.assert_logs("got M_PROFILER= end");
    assert_eq!(ending.code, 7);
}
