//! The launcher around a Ray driver, on a real cluster of a head and two workers.

use preflight_testbed::require;
use serde_json::json;

use super::{Ending, Slice, TPU, assert_proves, image};

fn drive(arguments: &str) -> Ending {
    let slice = Slice::tpu(1, 2).plan(json!({"mode": "ray", "processes": 2, "global_devices": 4}));
    slice.run_one(&image("ray"), &format!("sh /programs/ray_cluster.sh launch /programs/ray_driver.py {arguments}"))
}

#[test]
#[ignore = "slow"]
fn the_driver_proves_each_host() {
    require!(UserNamespaces);
    let ending = drive("");
    ending.assert_logs("devices [4, 4]");
    assert_proves(&[ending], TPU, 2, 2);
}

#[test]
#[ignore = "slow"]
fn a_host_that_held_chips_and_never_used_them_fails() {
    require!(UserNamespaces);
    let ending = drive("idle");
    ending.assert_logs("devices [2, 0]");
    assert_eq!(ending.failure("platform", "never started JAX")["engaged"], false);
}
