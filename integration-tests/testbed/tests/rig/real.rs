use std::fs;

use preflight_testbed::{Cluster, Image, LocalRun, Pool, Script, process::eventually, require};
use serde_json::json;

use crate::{V5E, gang, yaml};

const ALL_REDUCE: &str = "
import jax, numpy
device = jax.devices()[0]
total = jax.pmap(lambda x: jax.lax.psum(x, 'i'), 'i')(numpy.ones(jax.local_device_count()))
print('saw', device.platform, device.device_kind, jax.process_count(), int(total[0]))
";

#[test]
fn a_command_sees_its_variables_volumes_and_directory() {
    require!(UserNamespaces);
    let container = json!({
        "name": "main",
        "command": ["bash", "-c", "echo $(GREETING) $WORD $PWD $$$$; cat /config/word >/out/copy; report; exit 3"],
        "workingDir": "/deps",
        "env": [
            {"name": "GREETING", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['job-name']"}}},
            {"name": "WORD", "valueFrom": {"configMapKeyRef": {"name": "words", "key": "word"}}},
        ],
        "volumeMounts": [{"name": "config", "mountPath": "/config"}, {"name": "out", "mountPath": "/out"}],
    });
    let volumes = json!([{"name": "config", "configMap": {"name": "words"}}, {"name": "out", "emptyDir": {}}]);
    let template = json!({"spec": {"containers": [container], "volumes": volumes}});
    let words = json!({"kind": "ConfigMap", "metadata": {"name": "words"}, "data": {"word": "hi"}});
    let interfaces = "#!/usr/bin/env python3\nimport socket; print(socket.if_nameindex())";
    let pods =
        LocalRun::of_template(&template, &[words]).run(&Image::new("python").file("/usr/local/bin/report", interfaces));

    let main = pods[0].trainer();
    assert!(main.log().starts_with("local hi /deps 1\n[(1, 'lo')") && !main.log().contains("eth"), "{main:?}");
    assert_eq!(main.exit_code, Some(3));
    assert_eq!(fs::read_to_string(main.path("/out/copy")).unwrap(), "hi");
}

#[test]
fn peers_have_names_only_through_the_headless_service() {
    require!(UserNamespaces);
    let objects = gang(&["sh", "-c", "getent hosts gang-$TPU_WORKER_ID.gang"], json!({}));
    let exit_code = |objects| LocalRun::of_manifest(&yaml(objects)).run(&Image::new("python"))[1].trainer().exit_code;
    assert_eq!(exit_code(&objects), Some(0));
    assert_eq!(exit_code(&objects[1..]), Some(2));
}

#[test]
fn a_deleted_pod_that_ignores_sigterm_is_killed_after_its_grace_period() {
    require!(UserNamespaces);
    let cluster = Cluster::shared();
    cluster.add_pool(&Pool::tpu("a", V5E, "2x4"));
    let image = Image::new("python");
    cluster.script(move |_| Script::new().run(&image));
    let command = "[ $TPU_WORKER_ID = 0 ] && trap 'exit 5' TERM; echo up; sleep 999 & wait";
    cluster.apply(&yaml(&gang(&["bash", "-c", command], json!({"terminationGracePeriodSeconds": 3}))));
    eventually("both are up", || cluster.pods_run().iter().filter(|pod| pod.trainer().log() == "up\n").count() == 2);
    cluster.kubectl(&["delete", "job/gang", "service/gang"]);
    cluster.wait_until_empty();
    let mut codes: Vec<_> = cluster.pods_run().iter().map(|pod| pod.trainer().exit_code).collect();
    codes.sort();
    assert_eq!(codes, [Some(5), Some(137)]);
}

#[test]
fn two_hosts_of_real_jax_pose_as_one_slice() {
    require!(UserNamespaces);
    for (environment, chips) in [("jax-old", 1), ("maxtext", 4)] {
        let [service, mut job] = gang(&["python3", "-c", ALL_REDUCE], json!({}));
        job["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["google.com/tpu"] = json!(chips);
        let run = LocalRun::of_manifest(&yaml(&[service, job])).env("JAX_PLATFORMS", "tpu,cpu");
        for pod in run.run(&Image::new(environment)) {
            assert!(pod.trainer().log().contains(&format!("saw tpu TPU v5 lite 2 {}", 2 * chips)), "{pod:?}");
            assert_eq!(pod.trainer().exit_code, Some(0), "{pod:?}");
        }
    }
}

#[test]
fn without_a_tpu_or_when_told_to_jax_falls_back_to_the_cpu() {
    require!(UserNamespaces);
    let run = LocalRun::of_manifest(&yaml(&gang(&["python3", "-c", ALL_REDUCE], json!({})))).hosts(1);
    for image in [Image::new("jax-old").without_tpu(), Image::new("jax-old").env("JAX_PLATFORMS", "cpu")] {
        let pods = run.run(&image);
        assert!(pods[0].trainer().log().contains("saw cpu cpu 1"), "{pods:?}");
    }
}
