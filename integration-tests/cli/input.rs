//! Files, standard input and live objects, good and bad.

use preflight_testbed::Cluster;

use super::{JOBSET, assert_says};
use crate::support::Preflight;

#[test]
fn bad_input_exits_2_with_its_place_and_cause() {
    let preflight = Preflight::new();
    let refusal = |arguments: &[&str]| {
        let refused = preflight.run(arguments).exits(2);
        assert_eq!(refused.stdout, "");
        refused.stderr
    };
    for (content, says) in [
        (JOBSET.replace("      replicas: 3", "\treplicas: 3").into_bytes(), "tab at line"),
        (JOBSET.replace("16x16", "16x17").into_bytes(), "16x17"),
        (b"apiVersion: v1\nkind: Service\nmetadata: {name: web}\n".to_vec(), "Service"),
        (b" \n".to_vec(), "empty"),
        (b"\x89PNG\r\n\x1a\n\0\xff".to_vec(), "UTF-8"),
    ] {
        assert_says(&refusal(&["derive", &preflight.file("bad.yaml", content)]), &["bad.yaml", says]);
    }
    assert_says(&refusal(&["derive", "jobs/absent.yaml"]), &["jobs/absent.yaml", "No such file"]);
    assert_says(&refusal(&["derive", "."]), &["directory"]);
    assert_says(&refusal(&["derive", "/dev/zero"]), &["/dev/zero", "MiB"]);

    let (job, broken) = (preflight.file("job.yaml", JOBSET), preflight.file("broken.yaml", "a: [\n"));
    for (flag, value, says) in [
        ("--recipe", broken.as_str(), "broken.yaml"),
        ("--cluster-policy", &broken, "broken.yaml"),
        ("--kubeconfig", "absent", "absent"),
        ("--steps", "0", "--steps"),
        ("--run-timeout", "30", "--run-timeout"),
        ("--run-timeout", "0s", "1 second"),
        ("--namespace", "Not/One", "--namespace"),
        ("--workload", "other", "gemma-pretrain"),
    ] {
        assert_says(&refusal(&["derive", &job, flag, value]), &[says]);
    }
    assert_says(&refusal(&["check", &broken, "--source", &job]), &["broken.yaml"]);
    assert_says(&refusal(&["library", "show", "../state/preflight"]), &["no preflight"]);
    assert_says(&preflight.run(&["derivations", "list"]).exits(0).stderr, &["Nothing has been derived"]);
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_preflight() {
    let preflight = Preflight::new();
    let clean = preflight.derive(JOBSET, &[]).exits(0).derivation().preflight;
    let text = format!("\u{feff}{}", JOBSET.replace('\n', "\r\n"));
    for bytes in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        let from_file = preflight.run(&["derive", &preflight.file("job.yaml", &bytes), "-o", "json"]);
        let from_stdin = preflight.run_with_input(&["derive", "-", "-o", "json"], &bytes);
        assert_eq!(from_file.exits(0).derivation().preflight, clean);
        assert_eq!(from_stdin.exits(0).derivation().preflight, clean);
    }
}

#[test]
fn of_several_workloads_one_must_be_picked() {
    let both = format!("{JOBSET}---\n{}", JOBSET.replace("name: gemma-pretrain", "name: gemma-anneal"));
    let preflight = Preflight::new();
    assert_says(&preflight.derive(&both, &[]).exits(2).stderr, &["gemma-pretrain", "gemma-anneal", "--workload"]);
    assert_eq!(
        preflight.derive(&both, &["--workload", "gemma-anneal"]).exits(0).derivation().source,
        "JobSet/gemma-anneal"
    );
}

const LIVE: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: tuning}
data: {LIBTPU_INIT_ARGS: --xla_tpu_scoped_vmem_limit_kib=81920}
---
apiVersion: batch/v1
kind: Job
metadata: {name: live}
spec:
  suspend: true
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        cloud.google.com/gke-tpu-accelerator: tpu-v6e-slice
        cloud.google.com/gke-tpu-topology: 2x2
      containers:
        - name: trainer
          image: registry.example/maxtext:1
          command: [python3, -m, MaxText.train, MaxText/configs/base.yml, steps=900]
          envFrom: [{configMapRef: {name: tuning}}]
          resources: {limits: {google.com/tpu: 4}}
";

#[test]
fn a_live_workload_comes_with_its_config_maps_and_is_only_read() {
    let cluster = Cluster::shared();
    cluster.apply(LIVE);
    let preflight = Preflight::new().env("KUBECONFIG", cluster.kubeconfig());
    let derive = |source, flags: &[&str]| {
        preflight.run(&[&["derive", source, "--context", "testbed", "--level", "static", "-o", "json"], flags].concat())
    };
    for source in ["job/live", "Job/live", "jobs.batch/live"] {
        let manifest = derive(source, &[]).exits(0).derivation().preflight.unwrap().manifest;
        assert_says(&manifest, &["scoped_vmem_limit_kib=81920"]);
    }
    assert_says(&derive("job/live", &["--source-namespace", "default"]).exits(2).stderr, &["not in namespace default"]);
    assert_says(&derive("gizmo/live", &[]).exits(2).stderr, &["no kind gizmo"]);

    // The server has no cluster: the client fetches with its own rights.
    let server = Preflight::new().serve(&[]);
    let flags = ["--server", &server.url(), "--token-file", &server.token_file];
    assert_eq!(derive("job/live", &flags).exits(0).derivation().source, "Job/live");
    assert!(cluster.requests().iter().all(|request| ["get", "list", "watch"].contains(&request.verb.as_str())));
}

#[test]
fn a_job_has_one_fingerprint_in_its_file_and_in_the_cluster() {
    let job = r#"
apiVersion: batch/v1
kind: Job
metadata: {name: respelled}
spec:
  suspend: true
  template:
    metadata: {labels: {team: vision}}
    spec:
      restartPolicy: Never
      hostNetwork: false
      nodeSelector: {cloud.google.com/gke-tpu-accelerator: tpu-v5-lite-podslice, cloud.google.com/gke-tpu-topology: 2x2}
      tolerations: [{key: google.com/tpu, operator: Exists}]
      volumes: [{name: shm, emptyDir: {medium: Memory, sizeLimit: 1024Mi}}]
      containers:
        - name: main
          image: registry.example/maxtext:nightly
          command: [python3, -m, MaxText.train, MaxText/configs/base.yml, steps=9000]
          ports: [{containerPort: 8471}]
          env: [{name: EMPTY, value: ""}, {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          volumeMounts: [{name: shm, mountPath: /dev/shm, readOnly: false}]
          resources: {limits: {google.com/tpu: 4, memory: 1.5Gi}, requests: {cpu: 0.5}}
"#;
    let cluster = Cluster::shared();
    cluster.apply(job);
    let preflight = Preflight::new().on(&cluster);
    let filed = preflight.derive(job, &["--level", "static"]).exits(0).derivation().preflight.unwrap();
    let live = preflight.run(&["derive", "job/respelled", "--level", "static", "-o", "json"]).exits(0);
    let live = live.derivation().preflight.unwrap();
    let jobs = [&filed, &live].map(|preflight| preflight.manifest.rsplit("---\n").next().unwrap());
    assert_eq!(filed.fingerprint, live.fingerprint, "\n{}\n{}", jobs[0], jobs[1]);
}
