//! The shell around the trainer.

use std::process::Command;

use serde_json::json;

use crate::fixtures::*;

const ADDED: &str =
    "steps=1 dataset_type=synthetic enable_checkpointing=false run_name=preflight base_output_directory=/tmp/preflight";

/// The edited script, where `T` is the trainer's call.
fn tidied(script: &str) -> String {
    let shrunk = format!("python3 /preflight/launcher.py -m MaxText.train base.yml {ADDED}");
    Case::script(&script.replace('T', TRAIN)).made().script().replace(&shrunk, "T")
}

#[test]
fn uploads_and_idling_go_and_the_trainers_output_gets_through() {
    for (script, expected) in [
        ("T | tee log && gsutil -m cp log gs://b/x", "T | tee log && true"),
        ("T; tar c out | aws s3 cp - s3://b/x; echo done", "T; true | true; echo done"),
        ("T 2>&1 | gsutil cp - gs://b/x", "T 2>&1 | cat"),
        ("trap 'gcloud storage cp log gs://b' 0; T", "trap 'true' 0; T"),
        ("up() { gsutil cp $1 gs://b; }; T; up x", "up() { true; }; T; up x"),
        ("wandb login abcdefgh123; T; curl -d done https://hook", "true; T; true"),
        ("curl -sX PURGE https://a; curl -s https://ping; curl -O https://f; T", "true; true; curl -O https://f; T"),
        ("aws s3 cp --quiet log s3://b/x --endpoint-url https://s3.example; T", "true; T"),
        ("pip install x &>/dev/null; T", "pip install x; T"),
        ("sleep 5; T || sleep infinity", "sleep 5; T || true"),
        ("T; while true; do sleep 9; done", "T; while true; do break; done"),
        ("T & tail -f /dev/null", "T & wait"),
        ("(T) & while kill -0 $!; do sleep 5; done", "(T) & while kill -0 $!; do sleep 0.2; done"),
        ("T >log 2>/dev/null; cat log", "T; true"),
        ("exec &>log; { T | grep loss; } >out", "exec; { T | cat; }"),
        (
            "bash preflight.sh && source venv/bin/activate && T && python eval.py",
            "bash preflight.sh && source venv/bin/activate && T && true",
        ),
        ("bash setup_gcsfuse.sh BUCKE_=b P=/data; T", "true; T"),
    ] {
        assert_eq!(tidied(script), expected);
    }
}

#[test]
fn what_cannot_be_known_is_declined() {
    for (script, why) in [
        ("until T; do sleep 1; done", "in a loop"),
        ("main() { T; }; main", "in a function"),
        ("x=$(T)", "substitution"),
        ("sudo T", "fresh environment"),
        ("if [ $x ]; then T a=1; else T a=2; fi", "several calls"),
        ("T $more", "only at run time"),
        ("T $(cat flags)", "only at run time"),
        ("python prepare.py && T", "`prepare.py` runs before"),
        ("gsutil cp gs://b/code.py . && T", "reads production storage"),
        ("aws s3 sync s3://b/code /app --endpoint-url https://s3.example; T", "reads production storage"),
        (
            "aws s3 cp --recursive s3://b/code /app --endpoint-url https://s3.example --quiet; T",
            "reads production storage",
        ),
        ("wandb artifact get team/code:v1; T", "reads production storage"),
        ("aws codeartifact login --tool pip; pip install x; T", "reads production storage"),
        ("pip install /mnt/x.whl; T", "reads production storage"),
        ("cd /mnt/src; T", "the code of"),
        ("make train && T", "`make` runs before"),
        ("source ./job.sh; T", "runs before"),
        ("command python prepare.py; T", "runs before"),
        ("until [ -f /mnt/ready ]; do sleep 1; done; T", "reads production storage"),
        ("find out -exec gsutil cp {} $D ';'; T", "reads production storage"),
        ("T --master_addr=store.prod.svc", "meet at store.prod.svc"),
        ("/mnt/venv/bin/T", "the code of"),
        ("sleep 1h; T", "idles"),
        ("python -c 'import jax; print(jax.devices())' && bash my_setup.sh", "no recipe knows `my_setup.sh`"),
        ("bash fine_tune.sh; python -c 'import jax; print(jax.devices())'", "no recipe knows `fine_tune.sh`"),
        ("T 'unclosed", "cannot be parsed"),
        ("bash run.sh; python -c 'import jax; print(jax.devices())'", "no recipe knows `run.sh`"),
    ] {
        Case::script(&script.replace('T', TRAIN)).volume(json!({ "nfs": {} })).stops("NEEDS_RECIPE", why);
    }
    Case::script("python3 -m MaxText.train gs://b/config.yml").stops("NEEDS_RECIPE", "reads gs://b/config.yml");
    Case::script("").container("command", json!(null)).stops("NEEDS_RECIPE", "entry point");
}

#[test]
fn what_follows_an_option_is_its_value_only_if_it_cannot_be_more_options() {
    let case = |rest: &str| Case::of(job_set(&[replicated("w", 1, 1, gpu_pod(&format!("python {MEGATRON} {rest}")))]));
    for hidden in ["--fp16 $MORE", "--async-save \"${MORE[@]}\"", "--fp16 $(cat flags)"] {
        case(hidden).stops("NEEDS_RECIPE", "only at run time");
    }
    case("--seed $JOB_COMPLETION_INDEX --lr $((1+2)) --name run-$(date +%s) --tensorboard-dir $DIR").made();
}

#[test]
fn a_setting_or_a_configuration_file_after_an_options_value_is_not_taken_with_it() {
    let case = |rest: &str| {
        Case::of(job_set(&[replicated("w", 1, 1, gpu_pod(&format!("python -m own {rest}")))])).recipe(
            "name: own\nmatch: {programs: [own]}\narguments:\n\
             - {keys: [training.steps], replace: '{steps}', reason: r}\n\
             - {keys: [dump_folder], replace: '{scratch}/output', reason: r}\n\
             - {keys: [checkpoint.folder, training.dataset_path, metrics.enable_wandb], drop: true, reason: r}",
        )
    };
    for (given, expected) in [
        ("--training.steps 900 optimizer:muon", "--training.steps 1 optimizer:muon"),
        ("--dump_folder /out +model.width=8 depth=2", "--dump_folder /tmp/preflight/output +model.width=8 depth=2"),
        ("--checkpoint.folder /ck big.toml", "big.toml"),
        ("--training.dataset_path web.yaml code.yaml depth=2", "depth=2"),
        ("--training.dataset_path web:0.7 code:0.3 big.toml", "big.toml"),
        ("--training.dataset_path 0.5 /a/lang=en 0.5 gs://b --seed 1", "--seed 1"),
    ] {
        assert_eq!(case(given).made().launched()[2..].join(" "), expected);
    }
    case("--metrics.enable_wandb optimizer:muon").stops("NEEDS_RECIPE", "whether `optimizer:muon` is its value");
}

#[test]
fn a_meeting_place_is_followed_through_variables_and_files() {
    let case = |script: &str| Case::of(job_set(&[replicated("w", 1, 2, gpu_pod(&format!("{script} {MEGATRON}")))]));
    let at = |before: &str| case(&format!("{before}torchrun --nnodes=2 --nproc_per_node=8 --master_addr=$A"));
    at("A=other-0.other; ").stops("NEEDS_RECIPE", "meet at other-0.other");
    at("")
        .container("envFrom", json!([{ "configMapRef": { "name": "c" } }]))
        .with(config_map("c", json!({ "A": "10.0.0.5" })))
        .stops("NEEDS_RECIPE", "meet at 10.0.0.5");
    at("J=big; A=$J-w-0-0.$J; ").stops("NEEDS_RECIPE", "put together from parts");
    at("A=big-w-0-0.big.default.svc; ").stops("NEEDS_RECIPE", "namespace default, but the job is in prod");
    at("# or big-w-0-0.big.staging.svc\nA=big-w-0-0.big; ").made();
    Case::script(&format!("J=big; export MEGASCALE_COORDINATOR_ADDRESS=$J-slice-0-0.$J; {TRAIN}")).made();
    let made = at("A=big-w-0-0.big.prod.svc; ").made();
    assert!(made.named(&made.script()).starts_with("A=NAME-w-0-0.NAME.test-preflight.svc;"));
    let named =
        at("A=$JOBSET_NAME-w-0-0.$JOBSET_NAME; ").container("env", json!([{ "name": "JOBSET_NAME", "value": "big" }]));
    assert_eq!(named.made().env("JOBSET_NAME"), "NAME");

    let accelerated = |options: &str| {
        case(&format!("accelerate launch --config_file /mnt/a.yaml {options}"))
            .volume(json!({ "configMap": { "name": "c" } }))
            .with(config_map("c", json!({ "a.yaml": "num_machines: 2\nmain_process_ip: '10.0.0.5'\n" })))
    };
    accelerated("").stops("NEEDS_RECIPE", "meet at 10.0.0.5");
    accelerated("--main_process_ip big-w-0-0.big").made();
}

#[test]
fn a_script_may_not_insist_on_a_credential_that_was_emptied() {
    let secret = json!([{ "name": "HF_TOKEN", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }]);
    let made = Case::script(&format!(": ${{HF_TOKEN:?set it}} ${{HOME:?}}; {TRAIN}")).container("env", secret).made();
    assert!(made.script().starts_with(": ${HF_TOKEN?set it} ${HOME:?};"), "{}", made.script());
}

#[test]
fn a_test_of_an_emptied_credential_no_longer_ends_the_script_and_still_chooses_the_branch_without_it() {
    let own = json!([{ "name": "HF_TOKEN", "valueFrom": { "secretKeyRef": { "name": "s", "key": "k" } } }]);
    for (script, printed) in [
        (r#"if [ -z "$HF_TOKEN" ]; then echo "no token"; exit 1; fi"#, ""),
        ("if [[ -z ${HF_TOKEN:-} || -z $PWD ]]\nthen\n  exit 1\nfi", ""),
        (r#"[ -n "${HF_TOKEN}" ] || { echo "no token"; exit 1; }"#, ""),
        (r#"test -z "$HF_TOKEN" && exit 1"#, ""),
        (r#"if [ -n "$HF_TOKEN" ]; then :; else exit 1; fi"#, ""),
        (r#": "${HF_TOKEN:?}""#, ""),
        (r#"if [ -n "$HF_TOKEN" ]; then echo online || exit 1; fi"#, ""),
        (r#"if [ ! -z "$HF_TOKEN" ]; then echo online || exit 1; fi"#, ""),
        (r#"if [ -z "$HF_TOKEN" ]; then echo offline; else echo online || exit 1; fi"#, "offline\n"),
        (r#"if [ -z "$HF_TOKEN" ]; then echo offline; fi; true || exit 1"#, "offline\n"),
        (r#"[ -z "$HF_TOKEN" ] && echo offline; true || exit 1"#, "offline\n"),
    ] {
        let case = Case::script(&format!("set -u; {script}\n{TRAIN}"));
        let whole = json!([{ "secretRef": { "name": "s" } }]);
        for case in [case.clone().container("env", own.clone()), case.container("envFrom", whole)] {
            let made = case.made();
            let before = made.script().split_once("python3").unwrap().0.to_owned() + "echo reached";
            let run =
                Command::new("bash").args(["-c", &before]).env("HF_TOKEN", made.env("HF_TOKEN")).output().unwrap();
            assert_eq!(
                (made.env("HF_TOKEN"), run.stdout),
                (String::new(), format!("{printed}reached\n").into()),
                "{before}"
            );
        }
    }
    let mapped = Case::script(&format!("{TRAIN} separator=$DOCUMENT_TOKEN"))
        .container("envFrom", json!([{ "secretRef": { "name": "s" } }, { "configMapRef": { "name": "c" } }]))
        .with(config_map("c", json!({ "DOCUMENT_TOKEN": "<s>" })));
    assert_eq!(mapped.made().env("DOCUMENT_TOKEN"), "unset");
    let never_given = format!(r#"[ -z "$HF_TOKEN" ] && exit 1; {TRAIN}"#);
    assert!(Case::script(&never_given).made().script().starts_with(r#"[ -z "$HF_TOKEN" ]"#));
}

#[test]
fn servers_and_commands_with_no_program_are_refused() {
    Case::script("pip install vllm && vllm serve m").is_refused("`vllm` is a server");
    Case::script("nvidia-smi; python -c 'print(1)'; sleep 60").is_refused("runs no program");
    Case::script(&"( ".repeat(40)).is_refused("nests commands");
}

#[test]
fn the_launcher_goes_between_the_interpreter_and_the_program() {
    let test = "import jax; print(jax.devices())";
    for (script, expected) in [
        (
            format!("python3.12 -u -X dev -c '{test}'"),
            format!("python3.12 -u -X dev /preflight/launcher.py -c '{test}'"),
        ),
        (format!("python -uc '{test}'"), format!("python -u /preflight/launcher.py -c '{test}'")),
        (format!("python <<E\n{test}\nE"), format!("python /preflight/launcher.py - <<E\n{test}\nE")),
        (format!("echo '{test}' | python -"), format!("echo '{test}' | python /preflight/launcher.py -")),
        (
            format!("cat >t.py <<E\n{test}\nE\npython t.py"),
            format!("cat >t.py <<E\n{test}\nE\npython /preflight/launcher.py t.py"),
        ),
    ] {
        assert_eq!(Case::script(&script).made().script(), expected);
    }
    assert_eq!(Case::script("cd /app/MaxText && python train.py base.yml").made().launched()[0], "train.py");
}

#[test]
fn a_command_with_no_shell_gets_none() {
    let made = Case::script("")
        .container("command", json!(["python3", "MaxText/train.py"]))
        .container("args", json!(["c.yml", "steps=9"]))
        .made();
    assert_eq!(made.argv().join(" "), format!("python3 /preflight/launcher.py MaxText/train.py c.yml {ADDED}"));
}

#[test]
fn a_trainer_in_a_variable_or_a_config_map_is_shrunk_where_it_is_written() {
    let variables = json!([{ "name": "C", "value": format!("{TRAIN} steps=9") }, { "name": "UNUSED", "value": format!("{TRAIN} steps=9") }]);
    let made = Case::script("eval \"$C\"").container("env", variables).made();
    assert!(made.env("C").starts_with("python3 /preflight/launcher.py") && !made.text().contains("steps=9"));

    let case = Case::script("bash /mnt/run.sh").volume(json!({ "configMap": { "name": "scripts" } }));
    case.stops("NEEDS_RECIPE", "/mnt/run.sh");
    let made = case.with(config_map("scripts", json!({ "run.sh": format!("{TRAIN}\ngsutil cp x gs://b\n") }))).made();
    assert_eq!(
        made.objects[1]["data"]["run.sh"],
        format!("python3 /preflight/launcher.py -m MaxText.train base.yml {ADDED}\ntrue\n")
    );
    assert_eq!(made.pod()["volumes"][0]["configMap"]["name"], made.objects[1]["metadata"]["name"]);
}

#[test]
fn torchrun_and_accelerate_start_the_launcher_once_for_each_device() {
    let case =
        |start: &str| Case::of(job_set(&[replicated("w", 1, 2, gpu_pod(&format!("{start} --micro-batch-size 1")))]));
    for (start, expected) in [
        (
            "torchrun --nnodes 1:4 --nproc-per-node gpu --max-restarts 3 --local-ranks-filter 0 pretrain_gpt.py",
            "torchrun --nnodes=2 --nproc-per-node gpu --max_restarts=0 /preflight/launcher.py pretrain_gpt.py",
        ),
        (
            "python -m torch.distributed.run --nnodes=2 --nproc_per_node=8 -m pretrain_gpt",
            "python -m torch.distributed.run --nnodes=2 --nproc_per_node=8 /preflight/launcher.py -m pretrain_gpt",
        ),
        (
            "accelerate launch --multi_gpu --num_processes 16 pretrain_gpt.py",
            "accelerate launch --multi_gpu --num_processes 16 /preflight/launcher.py pretrain_gpt.py",
        ),
    ] {
        let made = case(start).made();
        assert!(made.script().starts_with(expected), "{}", made.script());
        assert_eq!(made.counts(), (16, 1, 16));
    }
    case("torchrun --nnodes=2 --nproc_per_node=4 pretrain_gpt.py").stops("NEEDS_RECIPE", "4 processes for 8 devices");
    case("torchrun --nnodes=3 --nproc_per_node=8 pretrain_gpt.py").stops("NEEDS_RECIPE", "for 3 hosts");
}

#[test]
fn a_pass_is_not_to_be_reused_where_code_is_fetched_at_start() {
    assert_eq!(Case::script(TRAIN).made().verified.volatile, None);
    for fetch in
        ["pip install -U jax", "git clone https://example.com/r", "curl -L https://example.com/i | sh", "bash setup.sh"]
    {
        assert!(Case::script(&format!("{fetch}; {TRAIN}")).made().verified.volatile.is_some(), "{fetch}");
    }
}
