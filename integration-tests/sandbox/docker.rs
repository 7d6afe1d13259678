//! What is particular to Docker.

use super::{
    engine::{Image, containers},
    rig::{Backend, marker, outside},
};

#[test]
fn a_missing_engine_or_an_unfit_image_runs_nothing_and_names_the_remedy() {
    let Some(backend) = Backend::find("docker") else { return };
    let exec = ["sandbox", "exec", "echo ran"];
    assert_eq!(backend.preflight().run(&exec).exits(0).stdout, "ran\n");

    let with_volume = Image::build("", "--change 'VOLUME /data'");
    let no_socket = format!("unix://{}/missing", backend.temporary.path().display());
    for (variable, value, remedy) in [
        ("DOCKER_HOST", &*no_socket, "Start Docker"),
        ("PREFLIGHT_SANDBOX_IMAGE", &marker(), "docker pull"),
        ("PREFLIGHT_SANDBOX_IMAGE", &with_volume.0, "declares a volume"),
        ("PREFLIGHT_SANDBOX_SELF_CONTAINED", "true", "also has preflight"),
    ] {
        let outcome = backend.preflight().env(variable, value).run(&exec).exits(3);
        assert!(outcome.stdout.is_empty() && outcome.stderr.contains(remedy), "{outcome:#?}");
    }
    assert_eq!(containers(&backend), [""; 0]);
}

#[test]
fn cleanup_removes_only_our_own_abandoned_containers() {
    let (Some(ours), Some(others)) = (Backend::find("docker"), Backend::find("docker")) else { return };
    let (_executor, mut sandbox) = ours.open(&[]);
    for backend in [&ours, &others] {
        let (namespace, image) = (&backend.namespace, &backend.image.as_ref().unwrap().0);
        outside(&format!("docker create --label preflight.internal/sandbox={namespace} {image} true"));
    }
    let left_after = |flags: &[&str]| {
        ours.preflight().run(&[&["sandbox", "cleanup"], flags].concat()).exits(0);
        containers(&ours).len()
    };
    assert_eq!([left_after(&[]), left_after(&["--min-age", "0", "--dry-run"])], [2, 2]);
    assert_eq!(left_after(&["--min-age", "0"]), 1);
    sandbox.ok("true");
    assert_eq!(containers(&others).len(), 1);
    others.preflight().run(&["sandbox", "cleanup", "--min-age", "0"]).exits(0);
}

#[test]
#[ignore = "slow"]
fn a_self_contained_image_needs_nothing_from_this_machine() {
    let Some(backend) = Backend::find("docker") else { return };
    let image = Image::build(env!("CARGO_BIN_EXE_preflight"), "");
    let preflight = backend.preflight().env("PREFLIGHT_SANDBOX_IMAGE", &image.0);
    let exec = ["sandbox", "exec", "--sandbox-self-contained", "test ! -e /opt/preflight && echo ran"];
    assert_eq!(preflight.run(&exec).exits(0).stdout, "ran\n");
}
