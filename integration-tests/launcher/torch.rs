//! The probe on real PyTorch: CUDA's code over gloo with CPUs posing as GPUs, and XLA on its CPU backend.

use preflight_testbed::{Image, require};
use serde_json::json;

use super::{Ending, Slice, assert_proves, image, recipes::recipe};

const GPU: (&str, &str) = ("gpu", "Simulated GPU");
const TORCHRUN: &str =
    "torchrun --nproc_per_node=2 --master_addr=127.0.0.1 /preflight/launcher.py /programs/torch_trainer.py";

/// Runs a command on one host of two GPUs, which the plan divides among `processes`.
fn on_gpus(processes: u64, command: &str) -> Ending {
    let plan = json!({"platform": "gpu", "processes": processes, "local_devices": 2 / processes});
    let image = image("torch").env("PYTHONPATH", "/programs/cuda_on_cpu").env("GPUS", "2");
    Slice::tpu(1, 2).plan(plan).env("GLOO_SOCKET_IFNAME", "lo").run_one(&image, command)
}

#[test]
#[ignore = "slow"]
fn each_rank_of_torchrun_proves_its_gpu_whatever_it_does_with_its_group() {
    require!(UserNamespaces);
    for ending in ["", "destroy", "no-group"] {
        assert_proves(&[on_gpus(2, &format!("{TORCHRUN} {ending}"))], GPU, 2, 1);
    }
}

#[test]
#[ignore = "slow"]
fn one_process_proves_all_gpus_of_its_host_even_through_spawned_ranks() {
    require!(UserNamespaces);
    for way in ["", "spawn", "spawn destroy"] {
        let ending = on_gpus(1, &format!("launch /programs/torch_trainer.py {way}"));
        assert_eq!(ending.evidence[0]["matmul_ok"], json!([true, true]), "{}", ending.log);
        assert_proves(&[ending], GPU, 1, 2);
    }
}

#[test]
#[ignore = "slow"]
fn a_rank_that_crashes_through_its_cleanup_keeps_its_traceback() {
    require!(UserNamespaces);
    let ending = on_gpus(2, &format!("{TORCHRUN} crash destroy"));
    ending.assert_logs("RuntimeError: the trainer's own fault");
    assert_eq!((ending.code, ending.evidence.len()), (1, 0), "{}", ending.log);
}

#[test]
#[ignore = "slow"]
fn pytorch_that_stays_on_the_cpu_is_not_engaged() {
    require!(UserNamespaces);
    let ending = on_gpus(1, "launch /programs/torch_trainer.py on-cpu");
    assert_eq!(ending.failure("platform", "on a GPU")["engaged"], false);
}

fn xla_image() -> Image {
    let image = image("torch-xla");
    // PyTorch/XLA's wheel links to libpython.
    let libraries = image.site_packages().join("../..");
    image.env("LD_LIBRARY_PATH", libraries.to_str().unwrap()).env("PJRT_DEVICE", "CPU")
}

#[test]
#[ignore = "slow"]
fn pytorch_xla_is_probed_in_each_of_its_modes() {
    require!(UserNamespaces);
    // XLA's CPU backend cannot all-reduce between threads, so the spawned process has one device.
    for (mode, devices) in [("plain", 4), ("spmd", 4), ("spawn", 1)] {
        let slice =
            Slice::tpu(1, devices).plan(json!({"platform": "cpu"})).env("CPU_NUM_DEVICES", &devices.to_string());
        let endings = slice.run(&xla_image(), &format!("launch /programs/xla_trainer.py {mode}"));
        assert_proves(&endings, ("cpu", "cpu"), 1, devices);
    }
    let ending = Slice::tpu(1, 1).run_one(&xla_image(), "launch /programs/xla_trainer.py plain");
    assert_eq!(ending.failure("platform", "ran on cpu")["engaged"], false);
}

#[test]
#[ignore = "slow"]
fn hugging_faces_trainer_takes_two_full_batches_saves_nothing_and_shows_nan() {
    require!(UserNamespaces);
    let recipe = recipe("huggingface-language-model");
    let rules = recipe.arguments.iter().filter_map(|rule| Some((&rule.keys[0], rule.set.as_ref()?)));
    let arguments: String = rules.map(|(key, value)| format!(" --{key} {value}")).collect();
    let arguments = arguments.replace("{steps}", "1").replace("{scratch}", "/tmp/preflight");
    let proof = regex::Regex::new(recipe.proof.unwrap().pattern.as_str()).unwrap();
    let slice = Slice::tpu(1, 1).plan(json!({"platform": "cpu"})).harness(&recipe.harness.unwrap());
    for poison in [false, true] {
        let trainer = "launch /programs/run_clm.py --per_device_train_batch_size 3 --optim adamw_torch";
        let script = format!("{trainer} --poison {poison} {arguments} && find /tmp/preflight/output -type f");
        let ending = slice.run_one(&xla_image(), &script);
        let finite = proof.captures_iter(&ending.log).map(|step| step["loss"].parse::<f64>().unwrap().is_finite());
        assert_eq!(finite.collect::<Vec<_>>(), [!poison; 2], "{}", ending.log);
        assert_eq!(ending.log.matches("batch 3\n").count(), 2, "{}", ending.log);
        assert!(!ending.log.contains("/tmp/preflight/output/"), "{}", ending.log);
        assert_eq!(ending.log.contains("the norm of the gradient is nan"), poison, "{}", ending.log);
        assert_proves(&[ending], ("cpu", "cpu"), 1, 1);
    }
}
