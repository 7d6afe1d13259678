//! The probe, on real JAX.

use preflight_testbed::require;
use serde_json::json;

use super::{Slice, TPU, USES_JAX, assert_proves, image};

#[test]
fn two_hosts_prove_one_slice() {
    require!(UserNamespaces);
    // The mesh is in another order than the probe's, and both settings outlive the trainer.
    let trainer = "import jax, numpy
jax.set_mesh(jax.sharding.Mesh(numpy.array(jax.devices()[::-1]), ('data',)))
jax.config.update('jax_transfer_guard', 'disallow')
print('no newline', end='')";
    let endings = Slice::tpu(2, 2).run(&image("maxtext"), &format!("launch -c \"{trainer}\""));
    assert_proves(&endings, TPU, 2, 2);
    assert_eq!(endings[0].evidence[0]["matmul_ok"], json!([true, true]));
}

#[test]
fn python_3_9_with_old_jax_is_probed_before_its_trainer_shuts_down() {
    require!(UserNamespaces);
    let trainer = "import jax; jax.distributed.initialize(); jax.devices(); jax.distributed.shutdown()";
    assert_proves(&Slice::tpu(2, 1).run(&image("jax-old"), &format!("launch -c '{trainer}'")), TPU, 2, 1);
}

#[test]
fn a_crash_after_shutting_down_prints_no_evidence() {
    require!(UserNamespaces);
    let trainer = "import jax; jax.devices(); jax.distributed.shutdown(); raise SystemExit(5)";
    let ending = Slice::tpu(1, 1).run_one(&image("jax-old"), &format!("launch -c '{trainer}'"));
    assert_eq!((ending.code, ending.evidence.len()), (5, 0), "{}", ending.log);
}

#[test]
fn by_hand_it_needs_no_nonce_or_salt() {
    require!(UserNamespaces);
    let script = format!("unset PREFLIGHT_NONCE PREFLIGHT_SALT; launch -c {USES_JAX}");
    let ending = Slice::tpu(1, 4).run_one(&image("jax-old"), &script);
    assert_eq!((ending.code, &ending.evidence[0]["sum"]), (0, &json!([10])), "{}", ending.log);
}

#[test]
fn importing_jax_is_not_engaging_it() {
    require!(UserNamespaces);
    let ending = Slice::tpu(1, 1).run_one(&image("jax-old"), "launch -c 'import jax'");
    assert_eq!(ending.failure("platform", "without starting JAX")["engaged"], false);
}

#[test]
fn training_on_the_cpu_fails() {
    require!(UserNamespaces);
    let ending = Slice::tpu(1, 1).run_one(&image("jax-old").without_tpu(), &format!("launch -c {USES_JAX}"));
    let line = ending.failure("platform", "ran on cpu");
    assert_eq!((&line["engaged"], &line["platform"]), (&json!(false), &json!("cpu")));
}

#[test]
fn a_host_that_joined_no_others_fails() {
    require!(UserNamespaces);
    let slice = Slice::tpu(1, 2).plan(json!({"processes": 2, "global_devices": 4}));
    slice.run_one(&image("jax-old"), &format!("launch -c {USES_JAX}")).failure("init", "joined 2 devices");
}

#[test]
fn a_device_that_computes_wrongly_fails() {
    require!(UserNamespaces);
    // A chip that is off by one, in results of this many dimensions.
    let run = |dimensions: u8| {
        let trainer = format!(
            "import jax; jax.devices(); jit = jax.jit
jax.jit = lambda f, **options: jit(lambda x: f(x) + (f(x).ndim == {dimensions}), **options)"
        );
        Slice::tpu(1, 2).run_one(&image("jax-old"), &format!("launch -c '{trainer}'"))
    };
    assert_eq!(run(0).failure("allreduce", "not 2003")["sum"], json!([2004]));
    assert_eq!(run(2).failure("matmul", "[0, 1]")["matmul_ok"], json!([false, false]));
}

#[test]
fn a_pathways_controller_speaks_for_the_slice_and_names_the_chips_behind_the_proxy() {
    require!(UserNamespaces);
    // Pathways' servers are not public. This gives JAX's devices the name that its proxy backend may give them.
    let controller = "import jax; jax.devices(); jax.Device.platform = property(lambda _: 'proxy')";
    let slice = Slice::tpu(1, 8).plan(json!({"mode": "pathways"}));
    assert_proves(&slice.run(&image("maxtext"), &format!("launch -c \"{controller}\"")), TPU, 1, 8);
}

#[test]
fn a_harness_runs_first_and_can_patch_what_is_imported_later() {
    require!(UserNamespaces);
    let image = image("jax-old").file("/workspace/loop.py", "def train(steps): print('trained', steps)");
    let slice = Slice::tpu(1, 1).plan(json!({"steps": 3})).harness("intercept('loop', 'train', lambda f, _: f(steps))");
    let endings = slice.run(&image, "launch -c 'import jax; jax.devices(); from loop import train; train(9000)'");
    endings[0].assert_logs("trained 3\n");
    assert_proves(&endings, TPU, 1, 1);
}

#[test]
fn a_harness_that_breaks_or_gives_up_is_not_the_trainers_fault() {
    require!(UserNamespaces);
    let run = |harness| Slice::tpu(1, 1).harness(harness).run_one(&image("python"), "launch -c 'import csv'");
    run("1 / 0").failure("harness", "ZeroDivisionError");
    run("after_import('csv', lambda module: module.renamed)").failure("harness", "AttributeError");
    run("after_import('csv', lambda _: give_up('too old'))").failure("harness", "too old");
}
