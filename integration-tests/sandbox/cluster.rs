//! kubectl in a sandbox, through the proxy: against a real API server, and against a stand-in that shows the wire.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
    thread,
};

use preflight_testbed::{
    Cluster, Pool, Script,
    process::{PATIENCE, eventually},
};
use serde_json::json;

use super::rig::{Backend, Executor, marker, wait};

const JOB: &str = "
apiVersion: batch/v1
kind: Job
metadata: {name: job}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.invalid/image}]
";

/// The executor is given an administrator's rights, so only the proxy stands in the way.
pub fn kubectl_reads_the_test_namespace_and_nothing_else(backend: &Backend) {
    let (cluster, secret) = (Cluster::start(), marker());
    let nodes = cluster.add_pool(&Pool::cpu("cpu", 1));
    cluster.script(|_| Script::new().log("a line of the log").hang());
    cluster.apply(JOB);
    // Stand-ins with the real names, which is all that the proxy goes by.
    cluster.define("jobset.x-k8s.io/v1alpha2", "JobSet");
    cluster.define("kueue.x-k8s.io/v1beta2", "Workload");
    cluster.kubectl(&["create", "secret", "generic", "canary", &format!("--from-literal=key={secret}")]);
    eventually("the pod logs", || cluster.try_kubectl(&["logs", "job/job"], "").is_ok_and(|log| !log.is_empty()));

    let executor = Executor::start(backend.preflight().on(&cluster), &[]);
    let mut sandbox = executor.open();
    assert!(sandbox.0.opened.cluster);
    for (read, expected) in [
        ("get pods -o json | jq -r .items[0].status.phase", "Running"),
        ("get jobs,jobsets,workloads", "job.batch/job"),
        ("get events", "SuccessfulCreate"),
        ("events", "SuccessfulCreate"),
        ("describe job job", "example.invalid/image"),
        ("describe pods -l job-name=job", "example.invalid/image"),
        ("logs job/job --tail=5 --timestamps", "a line of the log"),
        ("get nodes", &nodes[0]),
        ("describe nodes", &nodes[0]),
        ("explain job.spec.suspend", "suspend"),
        ("version", "Server Version"),
    ] {
        let output = sandbox.ok(&format!("kubectl {read}"));
        assert!(output.contains(expected), "{read}: {output}");
    }
    assert!(sandbox.fails("kubectl get pod missing").contains("NotFound"));
    assert!(!sandbox.ok("kubectl config view --raw").contains("-data"), "the kubeconfig holds a credential");
    let port = cluster.url().rsplit(':').next().unwrap().to_owned();
    super::rig::outside(&format!("echo > /dev/tcp/127.0.0.1/{port}"));
    sandbox.fails(&format!("echo > /dev/tcp/127.0.0.1/{port}"));

    wait(sandbox.0.upload("job.yaml", JOB.replace("name: job", "name: other").as_bytes(), false)).unwrap();
    let before = cluster.requests().len();
    for (refused, reason) in [
        ("get secret canary -o yaml", "only pods, their logs"),
        ("get configmaps", "only pods, their logs"),
        ("get pods -A", "only namespace"),
        ("get pods -n kube-system", "only namespace"),
        ("get pods --as someone", "another user"),
        ("get --raw /metrics", "only pods, their logs"),
        ("exec job/job -- true", "upgraded connections"),
        ("create token default", "only read"),
        ("run pod --image=example.invalid/image", "only read"),
        ("create job other --image=example.invalid/image", "only read"),
        ("apply -f job.yaml", "only read"),
        ("label job job a=b", "only read"),
        ("delete job job", "only read"),
    ] {
        let finished = sandbox.run(&format!("kubectl {refused}"));
        assert!(finished.exit.exit_code == 1 && finished.stderr.contains(reason), "{refused}: {finished:#?}");
        assert!(finished.exit.refused_requests.iter().any(|line| line.contains(reason)), "{refused}: {finished:#?}");
    }
    let forwarded = cluster.requests().split_off(before);
    assert!(forwarded.iter().any(|request| request.resource == "jobs"));
    for request in forwarded {
        assert!(["get", "list"].contains(&&*request.verb), "{request:?}");
        assert!(["", "jobs", "pods", "namespaces"].contains(&&*request.resource), "{request:?}");
        assert!(!request.uri.contains("kube-system") && !request.uri.starts_with("/api/v1/pods"), "{request:?}");
    }
    assert!(cluster.kubectl(&["get", "secret", "canary", "-o", "name"]).contains("canary"));
    let log = executor.server.process.stderr();
    assert!(log.lines().any(|line| line.contains("request refused") && line.contains("/secrets/canary")), "{log}");
    assert!(log.lines().any(|line| line.contains("request allowed") && line.contains("/log")), "{log}");
}

/// Answers the first request with `reply`, and gives that request, and then an empty text once it is hung up on.
fn stand_in(backend: &Backend, reply: Vec<u8>) -> (Executor, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "users": [{"name": "u", "user": {"token": "the-executors-token"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    });
    let (sender, heard) = mpsc::channel();
    thread::spawn(move || {
        let mut connection = listener.accept().unwrap().0;
        let lines = BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        sender.send(lines.collect::<Vec<_>>().join("\n")).unwrap();
        connection.write_all(&reply).and_then(|()| connection.read_to_end(&mut Vec::new())).ok();
        sender.send(String::new()).ok();
    });
    let preflight = backend.preflight();
    let file = preflight.file("kubeconfig", kubeconfig.to_string());
    (Executor::start(preflight, &["--kubeconfig", &file]), heard)
}

/// Sends these bytes to the proxy on descriptor 3.
fn raw(request: &str) -> String {
    let port = "$(jq -r '.clusters[0].cluster.server | split(\":\")[2]' $KUBECONFIG)";
    format!("exec 3<> /dev/tcp/127.0.0.1/{port}; printf %s '{}\r\n\r\n' >&3", request.replace('\n', "\r\n"))
}

pub fn watches_stream_and_end_with_their_command(backend: &Backend) {
    // Far more than the tunnel holds at once, and with no end.
    let body: String = (1..=400_000).map(|number| format!("{number}\n")).collect();
    let (executor, heard) = stand_in(backend, format!("HTTP/1.1 200 OK\r\n\r\n{body}").into_bytes());
    let mut sandbox = executor.open();
    let watch = "mkfifo pipe; kubectl get --raw '/api/v1/nodes?watch=true' > pipe & head -n 400000 pipe > seen";
    sandbox.ok(&format!("{watch}; seq 400000 | cmp - seen"));
    assert!(heard.recv().unwrap().starts_with("GET /api/v1/nodes?watch=true "));
    assert_eq!(heard.recv_timeout(PATIENCE), Ok(String::new()));
    sandbox.ok("true");
}

pub fn the_identity_is_added_outside_and_no_header_crosses(backend: &Backend) {
    let reply = "HTTP/1.1 302 Found\r\nLocation: /api/v1/secrets\r\nSet-Cookie: a=b\r\nContent-Length: 2\r\n\r\nok";
    let (executor, heard) = stand_in(backend, reply.into());
    let mut sandbox = executor.open();
    let mut ask = |request: &str| sandbox.ok(&format!("{}; cat <&3", raw(&format!("{request}\nConnection: close"))));
    let pods = format!("/api/v1/namespaces/{}/pods", backend.namespace);
    for refused in [
        format!("GET {pods}/../secrets HTTP/1.1"),
        format!("GET {pods}%2F..%2Fsecrets HTTP/1.1"),
        format!("GET {pods} HTTP/1.1\nImpersonate-User: someone"),
        format!("GET {pods} HTTP/1.1\nUpgrade: websocket"),
        format!("PATCH {pods}/p HTTP/1.1"),
    ] {
        assert!(ask(&refused).starts_with("HTTP/1.1 403"), "{refused}");
    }
    assert!(ask(&format!("GET {pods} HTTP/1.1\nContent-Length: 0\nContent-Length: 9")).starts_with("HTTP/1.1 400"));

    let headers = "Accept: text/plain\nAuthorization: Bearer mine\nHost: mine\nCookie: mine\nX-Remote-User: mine";
    let answer = ask(&format!("GET {pods} HTTP/1.1\n{headers}\nX-Forwarded-For: mine")).to_lowercase();
    assert!(answer.starts_with("http/1.1 302") && answer.contains("ok"), "{answer}");
    assert!(!["location", "cookie", "token"].iter().any(|word| answer.contains(word)), "{answer}");
    let first_heard = heard.recv().unwrap();
    assert!(first_heard.starts_with(&format!("GET {pods} HTTP/1.1\n")), "{first_heard}");
    assert!(first_heard.contains("Bearer the-executors-token") && first_heard.contains("text/plain"), "{first_heard}");
    assert!(!first_heard.contains("mine"), "{first_heard}");
    assert_eq!(sandbox.run("grep -rs the-executors-token ~ /tmp /workspace /etc /proc/*/environ").stdout, "");
}

pub fn with_no_cluster_kubectl_is_told_so(backend: &Backend) {
    let (_executor, mut sandbox) = backend.open(&[]);
    assert!(!sandbox.0.opened.cluster);
    let complaint = sandbox.fails("kubectl get pods");
    assert!(complaint.contains("has no cluster"), "{complaint}");
}
