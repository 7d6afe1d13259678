//! Each path of the gate.

use std::{net::TcpStream, thread, time::Duration};

use preflight_proto::v1::{DeriveRequest, Options, Reservation};
use preflight_rpc::{Channel, Credentials, Token};
use preflight_testbed::{
    Host, Script,
    process::{block_on, eventually, free_ports},
};
use serde_json::{Value, json};

use super::{
    assert_says,
    kueue::{self, CHECK, is},
    rig::{Rig, job, job_set, on},
};
use crate::{
    monitor::channel,
    support::{repository, testdata},
};

const CRASH: &str = "Traceback (most recent call last):\n  File \"train.py\", line 12, in <module>\nKeyError: 'labels'";

/// Host 1 follows the script, and its peer waits for it.
fn on_one_host(rig: &Rig<'_>, script: Script) {
    rig.cluster
        .script(move |host| if host.index == 1 { script.clone() } else { Script::new().log("compiling").hang() });
}

/// The example of a job whose program no recipe knows.
fn unknown(name: &str) -> Value {
    let mut job = job(name, "");
    let example = preflight_core::yaml::read(&testdata("agents/job.yaml")).unwrap().remove(0);
    let container = &example["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["containers"][0];
    for key in ["image", "command"] {
        job["spec"]["template"]["spec"]["containers"][0][key] = container[key].clone();
    }
    job
}

pub fn a_job_that_takes_all_the_quota_is_tested_on_its_own_reservation(rig: Rig<'_>) {
    // Other preflights go through the very queue that the job has filled, and to the other pool.
    let policy =
        rig.policy("queue: training\nnodeSelector: {add: {cloud.google.com/gke-nodepool: spot}, drop: [tier]}\n");
    let services = rig.operator.serve(&["--cluster-policy", &policy]);
    rig.set_queue(16, &[CHECK]);
    let (_controller, held) = (rig.controller(&services, &["--gate", "enforce"]), rig.hold_runs());
    rig.submit(&job_set(job("large", ""), 2), &on("reserved"));

    let preflight = rig.await_run("large");
    rig.submit(&job("next", ""), &on("reserved"));
    assert_eq!(preflight["metadata"]["labels"]["kueue.x-k8s.io/queue-name"], Value::Null);
    assert_says(&preflight["spec"]["template"]["spec"]["tolerations"].to_string(), &["reserved"]);
    assert_eq!(rig.entry("large")["state"], "Pending");
    held.open();

    rig.is_admitted("large", &["one slice passed"]);
    assert_eq!(rig.runs(), ["reserved"]);
    assert!(!is(&rig.workload("next"), "QuotaReserved") && rig.answers("next").is_empty());
}

pub fn the_preflights_pods_are_gone_before_the_job_is_admitted(rig: Rig<'_>) {
    let (_running, held) = (rig.enforce(&[]), rig.hold_runs());
    rig.submit(&job("train", ""), &on("spot"));
    rig.await_run("train");
    let pod = rig.cluster.list("pods")[0]["metadata"]["name"].as_str().unwrap().to_owned();
    let keep = |finalizers: Value| {
        rig.cluster.kubectl(&[
            "patch",
            "pod",
            &pod,
            "--type=merge",
            "-p",
            &json!({"metadata": {"finalizers": finalizers}}).to_string(),
        ])
    };
    keep(json!(["example.com/slow-node"]));
    held.open();

    eventually("only that pod is left", || rig.cluster.leftovers() == [format!("pods/{pod}")]);
    // Time for a wrong answer to show itself.
    thread::sleep(Duration::from_millis(500));
    let state = rig.entry("train")["state"].take();
    keep(json!([]));
    assert_eq!(state, "Pending");
    rig.is_admitted("train", &["one slice passed"]);
}

pub fn a_fresh_pass_admits_with_no_run_but_only_on_its_own_flavor(rig: Rig<'_>) {
    let _running = rig.enforce(&[]);
    for (name, tier, answer) in
        [("a", "spot", "one slice passed"), ("b", "spot", "fresh pass"), ("c", "reserved", "one slice passed")]
    {
        rig.submit(&job(name, ""), &on(tier));
        rig.is_admitted(name, &[answer]);
    }
    assert_eq!(rig.runs(), ["spot", "reserved"]);
}

pub fn a_workload_may_have_no_flavors_or_a_topology(rig: Rig<'_>) {
    let _running = rig.enforce(&[]);
    rig.submit(&job("bare", ""), &json!({}));
    rig.is_admitted("bare", &["one slice passed"]);
    rig.submit(&job("partial", "per_device_batch_size=9"), &json!({"count": 1}));
    rig.is_admitted("partial", &["quota for 4 chips, and one slice has 8"]);

    for (pool, batch) in [("spot", 2), ("reserved", 3)] {
        let mut topology = json!({"levels": ["kubernetes.io/hostname"]});
        if rig.version == "v1beta1" {
            topology["domains"] =
                (0..2).map(|host| json!({"values": [format!("{pool}-{host}")], "count": 1})).collect();
        } else {
            let hosts = json!({"individual": {"prefix": format!("{pool}-"), "roots": ["0", "1"]}});
            topology["slices"] = json!([{"domainCount": 2, "valuesPerLevel": [hosts], "podCounts": {"universal": 1}}]);
        }
        rig.submit(&job(pool, &format!("per_device_batch_size={batch}")), &json!({"topologyAssignment": topology}));
        rig.is_admitted(pool, &["one slice passed"]);
    }
    assert_eq!(rig.runs()[1..], ["spot", "reserved"]);
}

pub fn a_broken_job_is_rejected_with_cause_pod_node_and_line(rig: Rig<'_>) {
    let chat = channel::Channel::open(channel::Service::Slack);
    let _running = rig.enforce(&["--chat-webhook-url", &chat.url]);
    on_one_host(&rig, Script::new().log(CRASH).exit(1));
    rig.submit(&job("broken", ""), &on("spot"));
    rig.is_rejected("broken", &["CRASH", "KeyError: 'labels'"]);
    let crashed = rig.cluster.pods_run().into_iter().rfind(|pod| pod.trainer().log().contains("KeyError")).unwrap();
    let evidence = [&*format!("Pod: {}", crashed.name), &*format!("Node: {}", crashed.node), "KeyError: 'labels'"]
        .map(str::to_owned);
    let evidence = evidence.each_ref().map(String::as_str);
    rig.is_rejected("broken", &evidence);
    assert_says(&rig.event("broken", "PreflightFailed"), &evidence);
    assert_says(&chat.hears("Job/broken"), &["Rejected", "KeyError"]);

    // A check that takes no chips rejects as well.
    rig.submit(&job_set(job("miscounted", "dcn_data_parallelism=4"), 2), &on("spot"));
    rig.is_rejected("miscounted", &["dcn_data_parallelism"]);
    assert_eq!(rig.runs().len(), 1);

    // The way past a rejection.
    rig.kubectl(&["annotate", "job", "broken", "preflight.internal/gate=skip"]);
    rig.kubectl(&["patch", "workload", "broken", "--type=merge", "-p", r#"{"spec":{"active":true}}"#]);
    rig.is_admitted("broken", &["opts out"]);
}

pub fn only_an_approved_recipe_rejects_and_no_model_is_called(rig: Rig<'_>) {
    let [generator, checker] =
        ["generator", "checker"].map(|agent| repository(&format!("testdata/agents/{agent}.jsonl")));
    let with_models =
        rig.operator.clone().env("PREFLIGHT_GENERATOR_SCRIPT", generator).env("PREFLIGHT_CHECKER_SCRIPT", checker);
    let services = with_models.serve(&[]);
    let _controller = rig.controller(&services, &["--gate", "enforce"]);
    rig.submit(&unknown("first"), &on("spot"));
    rig.is_admitted("first", &["no preflight can be derived", "NEEDS_RECIPE"]);
    assert!(rig.runs().is_empty() && rig.derivations(&services).iter().all(|it| it.usage.unwrap().model_calls == 0));

    // Someone asks, and a model learns the recipe.
    rig.cluster.script(|host| match host.chips {
        0 => Script::new(),
        _ => Script::new().log("update 1 of 1: loss 4.1589").evidence(&host.evidence()),
    });
    let mut example = unknown("example");
    example["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let learned = services.client().derive(&example.to_string(), &[]).exits(0).derivation().stored_name;

    on_one_host(&rig, Script::new().log(CRASH).exit(1));
    rig.submit(&unknown("second"), &on("spot"));
    rig.is_admitted("second", &["nobody has approved its recipe", "KeyError", "preflight library approve"]);
    services.client().run(&["library", "approve", &learned]).exits(0);
    rig.submit(&unknown("third"), &on("spot"));
    rig.is_rejected("third", &["KeyError"]);
}

pub fn the_clusters_faults_are_retried_by_kueue_a_bounded_number_of_times(rig: Rig<'_>) {
    let _running = rig.enforce(&["--gate-retries", "2", "--gate-retry-delay", "1s"]);
    on_one_host(&rig, Script::new().log("BAD_TPU_CHIP").exit(1));
    rig.submit(&job("unlucky", ""), &on("spot"));
    rig.is_admitted("unlucky", &["retries are used up", "HARDWARE_FAULT"]);
    let answers = rig.answers("unlucky");
    assert_eq!(answers.iter().map(|it| &it["state"]).collect::<Vec<_>>(), ["Retry", "Retry", "Ready"]);
    assert_eq!([&answers[0]["requeueAfterSeconds"], &answers[1]["requeueAfterSeconds"]], [1, 2]);
    assert_eq!(rig.runs().len(), 3);

    // An inconclusive run is repeated only when Kueue has found the job quota again.
    let _never_opened = rig.hold_runs();
    rig.submit(&job("preempted", ""), &on("spot"));
    rig.await_run("preempted");
    rig.set_queue(0, &[CHECK]);
    rig.cluster.script(Host::healthy);
    rig.cluster.kubectl(&["delete", "jobs", "--all", "--wait=false"]);
    eventually("the job is back in its queue", || !is(&rig.workload("preempted"), "QuotaReserved"));
    assert_eq!((rig.answers("preempted").remove(0)["state"].take(), rig.runs().len()), ("Retry".into(), 4));
    rig.set_queue(1000, &[CHECK]);
    rig.is_admitted("preempted", &["one slice passed"]);
}

pub fn what_cannot_or_need_not_be_tested_is_admitted_with_a_note(rig: Rig<'_>) {
    let _running = rig.enforce(&["--gate-min-chips", "12", "--namespace", &rig.namespace]);
    let large = |name| job_set(job(name, ""), 2);
    rig.submit(&job("small", ""), &on("spot"));
    rig.is_admitted("small", &["too small", "8 chips"]);

    let mut opted_out = large("opted-out");
    opted_out["metadata"]["annotations"] = json!({"preflight.internal/gate": "skip"});
    rig.submit(&opted_out, &on("spot"));
    rig.is_admitted("opted-out", &["opts out"]);

    let mut ours = large("ours");
    ours["metadata"]["labels"]["preflight.internal/run"] = "ours".into();
    rig.submit(&ours, &on("spot"));
    rig.is_admitted("ours", &["it is a preflight"]);

    let mut privileged = large("privileged");
    privileged["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]["spec"]["hostNetwork"] = true.into();
    rig.submit(&privileged, &on("spot"));
    rig.is_admitted("privileged", &["no preflight can be derived", "hostAccessFrom", &rig.namespace]);

    let mut orphan = rig.workload_of(&large("orphan"), &on("spot"));
    orphan["metadata"]["ownerReferences"].take();
    rig.create(&orphan);
    rig.is_admitted("orphan", &["belongs to no job"]);

    rig.submit(&large("unflavored"), &on("deleted"));
    rig.is_admitted("unflavored", &["ResourceFlavor deleted does not exist"]);
    assert!(rig.runs().is_empty());
}

pub fn our_own_faults_admit_with_a_note(rig: Rig<'_>) {
    let (services, _controller) = rig.enforce(&[]);
    on_one_host(&rig, Script::new().log("AccessDeniedException: 403 no access to the bucket").exit(1));
    rig.submit(&job("needs-a-bucket", ""), &on("spot"));
    rig.is_admitted("needs-a-bucket", &["Preflight could not do its work", "CLOUD_ACCESS"]);

    drop(services);
    rig.submit(&job("alone", ""), &on("spot"));
    rig.is_admitted("alone", &["Preflight could not do its work"]);
}

pub fn where_callers_are_reviewed_only_the_controller_may_use_a_reservation(rig: Rig<'_>) {
    let token = |account: &str, audience: &str| {
        let path = format!("/api/v1/namespaces/preflight-system/serviceaccounts/{account}/token");
        rig.cluster.post(&path, json!({"spec": {"audiences": [audience]}}))["status"]["token"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let [port] = free_ports();
    let (address, policy) =
        (format!("127.0.0.1:{port}"), rig.policy(&format!("allow: {{hostAccessFrom: [{}]}}", rig.namespace)));
    let _services =
        rig.operator.spawn(&["serve", "--auth", "kubernetes", "--listen", &address, "--cluster-policy", &policy]);
    eventually("the services listen", || TcpStream::connect(&address).is_ok());
    for role in ["generator", "library"] {
        rig.operator.file(role, token("preflight-controller", &format!("preflight-{role}")));
    }
    let (url, tokens) = (format!("http://{address}"), rig.operator.home().to_str().unwrap());
    let _controller =
        rig.controller_of(&url, &["--gate", "enforce", "--auth", "kubernetes", "--service-tokens", tokens]);
    let mut on_the_host = job("train", "");
    on_the_host["spec"]["template"]["spec"]["hostIPC"] = true.into();
    rig.submit(&on_the_host, &on("spot"));
    rig.is_admitted("train", &["one slice passed"]);

    let binding =
        ["create", "rolebinding", &rig.namespace, "--clusterrole=preflight-caller", "--namespace=preflight-system"];
    rig.cluster.kubectl(&[&binding[..], &["--serviceaccount=preflight-system:default"]].concat());
    let token = Token::parse(&token("default", "preflight")).unwrap();
    let options = Some(Options { reservation: Some(Reservation::default()), ..Options::default() });
    let request = DeriveRequest { source_manifest: job("jumper", "").to_string(), options, ..DeriveRequest::default() };
    eventually("a caller is refused a reservation", || {
        let credentials = Credentials { token: token.clone(), authority: None, allow_plaintext: false };
        let (url, request) = (url.clone(), request.clone());
        let refusal =
            block_on(async move { Channel::remote(&url, &credentials).unwrap().generator().derive(request).await });
        refusal.unwrap_err().message().contains("only the controller")
    });
}

pub fn holding_has_a_hard_limit(rig: Rig<'_>) {
    let (_running, _never_opened) = (rig.enforce(&["--gate-hold-limit", "4s"]), rig.hold_runs());
    rig.submit(&job("slow", ""), &on("spot"));
    rig.is_admitted("slow", &["limit on holding"]);
    assert_eq!(rig.cluster.list("jobs"), [] as [Value; 0]);
}

pub fn an_eviction_a_deletion_or_an_opt_out_ends_the_run(rig: Rig<'_>) {
    let (_running, _never_opened) = (rig.enforce(&[]), rig.hold_runs());
    let interrupt = |name: &str, how: &dyn Fn()| {
        rig.submit(&job(name, ""), &on("spot"));
        rig.await_run(name);
        how();
        rig.cluster.wait_until_empty();
    };
    interrupt("evicted", &|| rig.preempt("evicted"));
    interrupt("deleted", &|| drop(rig.kubectl(&["delete", "workload", "deleted"])));
    interrupt("urgent", &|| drop(rig.kubectl(&["annotate", "workload", "urgent", "preflight.internal/gate=skip"])));
    rig.is_admitted("urgent", &["opts out"]);
    assert_eq!((rig.entry("evicted")["state"].take(), rig.answers("evicted").len()), ("Pending".into(), 0));
    assert_eq!(rig.runs().len(), 3);
}

pub fn identical_jobs_share_a_run_which_moves_when_its_job_is_evicted(rig: Rig<'_>) {
    let (_running, held) = (rig.enforce(&[]), rig.hold_runs());
    rig.submit(&job("first", ""), &on("spot"));
    let first = rig.await_run("first")["metadata"]["name"].take();
    for name in ["second", "third"] {
        rig.submit(&job(name, ""), &on("spot"));
        eventually("it is held", || rig.entry(name)["message"] == "Held while one slice runs.");
    }
    rig.preempt("first");
    eventually("its run has gone", || rig.cluster.list("jobs").iter().all(|job| job["metadata"]["name"] != first));
    eventually("the next has begun", || rig.runs().len() == 2);
    held.open();
    rig.is_admitted("second", &["one slice passed"]);
    rig.is_admitted("third", &["one slice passed"]);
    assert_eq!(rig.runs().len(), 2);
}

pub fn shadow_mode_only_records(rig: Rig<'_>) {
    let services = rig.operator.serve(&[]);
    let _controller = rig.controller(&services, &["--gate", "shadow"]);
    on_one_host(&rig, Script::new().log(CRASH).exit(1));
    rig.submit(&job_set(job("miscounted", "dcn_data_parallelism=4"), 2), &on("spot"));
    rig.is_admitted("miscounted", &["shadow mode", "Rejected", "dcn_data_parallelism"]);
    rig.submit(&job("broken", ""), &on("spot"));
    rig.is_admitted("broken", &["shadow mode", "Held while one slice runs"]);
    assert!(rig.runs().is_empty());

    rig.amend("broken", |workload| kueue::set(workload, "Finished", true, "Failed", ""));
    assert_says(&rig.event("broken", "PreflightFailed"), &["The job ended as Failed", "Rejected", "KeyError"]);
    assert_eq!(rig.runs(), ["spot"]);
    assert_says(&rig.run_documented("get events"), &["PreflightFailed", "job/broken"]);
}
