//! What each role and each kind of caller can and cannot do.

use std::collections::BTreeMap;

use preflight_proto::v1::{DeriveRequest, Grant, Level, Options, Outcome, Reservation, State};
use preflight_rpc::Channel;
use preflight_testbed::{Host, process::eventually};
use tokio::runtime::Runtime;
use tonic::{
    Code, Status,
    body::Body,
    codegen::{Service, http},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};

use super::rig::{Installation, ROLES, SYSTEM};
use crate::{
    cli::{pinned, small},
    support::{Preflight, assert_says, plain_channel, repository},
};

/// The code of a call that carries no message, and so does nothing once it is let in.
async fn knock(mut channel: Channel, path: &str) -> Code {
    let request = http::Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    let response = channel.call(request.body(Body::empty()).unwrap()).await.unwrap();
    Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code())
}

fn server_of(path: &str) -> &'static str {
    let service = path.trim_start_matches("/preflight.v1.").to_lowercase();
    ROLES.into_iter().find(|role| service.starts_with(role.trim_end_matches("-executor"))).unwrap()
}

const GET_ENTRY: &str = "/preflight.v1.LibraryService/GetEntry";
const RECORD_RUN: &str = "/preflight.v1.LibraryService/RecordRun";
const DERIVE: &str = "/preflight.v1.GeneratorService/Derive";

#[test]
fn each_call_is_open_to_just_those_who_need_it() {
    let (installation, runtime) = (Installation::running("4x4", "{}"), Runtime::new().unwrap());
    let _entered = runtime.enter();
    let code = |role, token: &str, path| runtime.block_on(knock(installation.channel(role, token), path));

    let rules = repository("deploy/components/controller/rbac.yaml");
    installation.cluster.apply(&std::fs::read_to_string(rules).unwrap());
    installation.cluster.kubectl(&["create", "serviceaccount", "preflight-controller", "--namespace", SYSTEM]);
    let mut channels = Vec::new();
    for role in ROLES.into_iter().chain(["controller"]) {
        channels.push((role, ROLES.map(|called| installation.channel(called, &installation.token_of(role, called)))));
    }
    let mut tokens = BTreeMap::new();
    for name in ["viewer", "caller", "curator", "admin", "host-access", "stranger"] {
        let token = installation.caller("default", name, &[name][..usize::from(name != "stranger")]);
        channels.push((name, ROLES.map(|called| installation.channel(called, &token))));
        tokens.insert(name, token);
    }
    let mut admitted = BTreeMap::new();
    for path in preflight_proto::METHODS {
        let server = ROLES.iter().position(|role| *role == server_of(path)).unwrap();
        let let_in = channels.iter().filter(|(name, channels)| {
            let code = runtime.block_on(knock(channels[server].clone(), path));
            std::assert_matches!(code, Code::PermissionDenied | Code::Internal | Code::Ok, "{name}, {path}: {code}");
            code != Code::PermissionDenied
        });
        let names: Vec<_> = let_in.map(|(name, _)| *name).collect();
        for powerless in ["library", "sandbox-executor", "host-access", "stranger"] {
            assert!(!names.contains(&powerless), "{powerless} may call {path}");
        }
        admitted.insert(path.rsplit('/').next().unwrap(), names.join(" "));
    }
    for (call, who) in [
        ("RecordRun", "checker"),
        ("OpenSandbox", "checker generator"),
        ("AppendEvent", "checker generator"),
        ("Check", "generator"),
        ("InspectImage", "generator"),
        ("SaveDerivation", "generator"),
        ("AddNote", "generator"),
        ("Derive", "controller caller admin"),
        ("StartDerivation", "controller caller admin"),
        ("CancelDerivation", "controller caller admin"),
        ("GetDerivation", "controller viewer caller curator admin"),
        ("GetEntry", "checker generator controller viewer caller curator admin"),
        ("UpdateRecipe", "curator admin"),
        ("ApproveRecipe", "curator admin"),
        ("DeleteEntry", "curator admin"),
        ("ImportItems", "admin"),
        ("SwapSlot", "controller admin"),
        ("CleanupSandboxes", ""),
    ] {
        assert_eq!(admitted[call], who, "{call}");
    }

    // Only the controller may skip the queue.
    let options = Some(Options { reservation: Some(Reservation::default()), ..Default::default() });
    let reserved =
        DeriveRequest { source_manifest: small(), level: Level::Static.into(), options, ..Default::default() };
    let derive =
        |token: &str| runtime.block_on(installation.channel("generator", token).generator().derive(reserved.clone()));
    assert_eq!(derive(&tokens["admin"]).unwrap_err().code(), Code::PermissionDenied);
    derive(&installation.token_of("controller", "generator")).unwrap();

    // A token is good only where it was meant to go.
    let for_sandbox = installation.token_of("checker", "sandbox-executor");
    assert_eq!(code("library", &for_sandbox, RECORD_RUN), Code::Unauthenticated);
    assert_eq!(
        code("library", &installation.cluster.token(SYSTEM, "preflight-checker"), RECORD_RUN),
        Code::Unauthenticated
    );
    let as_a_caller = installation.token(SYSTEM, "preflight-checker", "preflight");
    assert_eq!(code("library", &as_a_caller, RECORD_RUN), Code::PermissionDenied);
    assert_eq!(
        code("generator", &installation.token("default", "admin", "preflight-generator"), DERIVE),
        Code::PermissionDenied
    );
    for token in [&for_sandbox, &tokens["admin"]] {
        let complaint = installation.cluster.try_kubectl(&["--token", token, "get", "--raw", "/api"], "").unwrap_err();
        assert_says(&complaint, &["logged in"]);
    }

    // The generator lends a relayed call none of its own rights.
    assert_eq!(code("generator", &tokens["viewer"], GET_ENTRY), Code::Internal);
    assert_eq!(code("generator", &tokens["stranger"], GET_ENTRY), Code::PermissionDenied);
    assert_eq!(code("generator", &installation.token_of("checker", "generator"), RECORD_RUN), Code::PermissionDenied);

    // The rights of a deleted account end, and with no API server nobody is let in.
    installation.cluster.kubectl(&["delete", "serviceaccount", "viewer", "--namespace", "default"]);
    eventually("the token is refused", || code("library", &tokens["viewer"], GET_ENTRY) == Code::Unauthenticated);
    installation.cluster.stop_api_server();
    eventually("the last answer has lapsed", || code("generator", &tokens["admin"], DERIVE) == Code::Unavailable);
    assert_eq!(code("generator", "never-seen", DERIVE), Code::Unavailable);
}

#[test]
fn host_access_needs_its_own_right_even_to_reuse_a_pass() {
    let policy = "allow: {hostAccessFrom: [training]}";
    let mut installation = Installation::running("4x4", policy);
    installation.cluster.add_namespace("training");
    let job = pinned(&small()).replace("restartPolicy: Never", "restartPolicy: Never\n              hostNetwork: true");
    let plain_token = installation.caller("default", "plain", &["caller"]);
    let granted_token = installation.caller("default", "granted", &["caller", "host-access"]);

    // The grant outlives both the caller and the generator that heard of it.
    let (gate, leaving) = (installation.cluster.hold(Host::healthy), installation.user(&granted_token));
    let caller = leaving.start_derive(&job, &[]);
    eventually("the run has begun", || installation.cluster.pods_run().len() == 4);
    drop(caller);
    installation.start_pod("generator", policy);
    gate.open();
    let (plain, granted) = (installation.user(&plain_token), installation.user(&granted_token));
    let only = || plain.derivations().remove(0);
    eventually("the new generator has ended it", || only().state() != State::Running);
    let passed = plain.run(&["derivations", "show", &only().id, "-o", "json"]).derivation();
    let verdict = passed.verdict.unwrap();
    assert_eq!((verdict.outcome(), verdict.level()), (Outcome::Pass, Level::Hardware), "{verdict:?}");
    let name = passed.preflight.unwrap().name;
    assert!(granted.derive(&job, &[]).exits(0).derivation().reused);
    let listed = installation.user(&installation.caller("training", "listed", &["caller"]));
    assert!(listed.derive(&job, &[]).exits(0).derivation().reused);

    plain.derive(&job, &["--level", "static"]).exits(0);
    let mut claimed = preflight_core::yaml::read(&job).unwrap();
    claimed.iter_mut().for_each(|object| object["metadata"]["namespace"] = "training".into());
    for refused in
        [plain.derive(&job, &[]), plain.derive(&preflight_core::yaml::write(&claimed), &[]), plain.run(&["run", &name])]
    {
        assert_says(&refused.exits(2).stderr, &["hostNetwork", "use-host-access"]);
    }
    let grant = Some(Grant { host_access: true, caller_namespace: Some("training".into()) });
    let options = Some(Options { grant, ..Default::default() });
    let request = DeriveRequest { source_manifest: job.clone(), options, ..Default::default() };
    let forged = Runtime::new().unwrap().block_on(async {
        let shared = Preflight::new().on(&installation.cluster).serve(&[]);
        let channels = [installation.channel("generator", &plain_token), shared.channel()];
        let mut answers = Vec::new();
        for channel in channels {
            answers.push(channel.generator().derive(request.clone()).await.unwrap_err());
        }
        answers
    });
    forged.iter().for_each(|status| assert_says(status.message(), &["hostNetwork"]));
    assert_eq!(installation.cluster.pods_run().len(), 4);

    // Library commands reach the library through the generator, as far as their user's rights go.
    assert_says(&plain.run(&["library", "list"]).exits(0).stdout, &[&name]);
    let refused = plain.run(&["library", "rm", &name]).exits(3);
    assert_says(&refused.stderr, &["default:plain", "delete preflights.preflight.internal"]);
    installation.user(&installation.caller("default", "curator", &["curator"])).run(&["library", "rm", &name]).exits(0);
    assert!(installation.pods["library"].files.library_files().is_empty());

    // The port for probes has no TLS, and so offers nothing else.
    Runtime::new().unwrap().block_on(async {
        let probes = plain_channel(&installation.pods["generator"].probes, &plain_token);
        for service in ["", "liveness"] {
            let health = HealthClient::new(probes.clone()).check(HealthCheckRequest { service: service.into() }).await;
            assert_eq!(health.unwrap().get_ref().status(), ServingStatus::Serving);
        }
        assert_eq!(knock(probes, DERIVE).await, Code::Unimplemented);
    });
}
