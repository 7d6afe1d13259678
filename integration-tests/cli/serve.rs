//! `preflight serve`, called by the command line and by grpcurl.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, process::Command};

use preflight_proto::v1::{DeriveResponse, State};
use preflight_testbed::{process::try_run, tools};
use serde_json::{Value, json};

use super::{
    JOBSET, assert_says, cluster_with,
    hardware::{assert_chips_released, assert_hardware_pass, start_held},
    pinned, small,
};
use crate::support::{Preflight, Running, Server};

const DERIVE: &str = "preflight.v1.GeneratorService/Derive";

fn grpcurl(arguments: &[&str]) -> Result<String, String> {
    try_run(Command::new(tools::program("grpcurl")).env_clear().arg("-plaintext").args(arguments))
}

fn call(server: &Server, method: &str, request: &Value) -> Result<String, String> {
    let authorization = format!("authorization: Bearer {}", server.token);
    grpcurl(&["-H", &authorization, "-d", &request.to_string(), &server.address, method])
}

/// Starts `serve` on a port of the system's choosing, and returns its URL.
fn listen(preflight: &Preflight, flags: &[&str]) -> (Running, String) {
    let mut server = preflight.spawn(&[&["serve", "--listen", "127.0.0.1:0"], flags].concat());
    let url = server.await_address("Serving");
    (server, url)
}

#[test]
fn grpcurl_gets_a_hardware_pass_on_sixty_four_hosts_and_then_reuses_it() {
    let cluster = cluster_with("16x16");
    let operator = Preflight::new().on(&cluster);
    let server = operator.serve(&[]);
    let derive = |request_id| {
        let answer = call(&server, DERIVE, &json!({"source_manifest": pinned(JOBSET), "request_id": request_id}));
        serde_json::from_str::<DeriveResponse>(&answer.unwrap()).unwrap().derivation.unwrap()
    };
    let first = derive("first");
    assert_hardware_pass(&first, 1);
    cluster.wait_until_empty();
    assert_eq!(operator.library_files().len(), 2);

    assert_eq!(derive("first"), first);
    assert_hardware_pass(&derive("second"), 0);
    assert_eq!(cluster.pods_run().len(), 64);
}

#[test]
fn reflection_and_health_are_open_and_the_rest_wants_the_token() {
    let server = Preflight::new().serve(&[]);
    let services = ["GeneratorService", "CheckerService", "LibraryService", "SandboxService", "grpc.health.v1.Health"];
    assert_says(&grpcurl(&[&server.address, "list"]).unwrap(), &services);
    assert_says(&grpcurl(&[&server.address, "describe", "preflight.v1.DeriveRequest"]).unwrap(), &["source_manifest"]);
    assert_says(&grpcurl(&[&server.address, "grpc.health.v1.Health/Check"]).unwrap(), &["SERVING"]);
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert_says(&call(&server, &method, &json!({"list_services": ""})).unwrap(), &services);
    }

    assert_says(&grpcurl(&[&server.address, DERIVE]).unwrap_err(), &["Unauthenticated"]);
    let stranger = server.client();
    let wrong = stranger.file("token", "wrong");
    assert_says(&stranger.derive(JOBSET, &["--token-file", &wrong]).exits(3).stderr, &["refused the token"]);
    assert_says(&call(&server, DERIVE, &json!({"source_manifest": "a: ["})).unwrap_err(), &["InvalidArgument"]);
}

#[test]
fn no_caller_of_a_whole_server_can_store_a_pass() {
    let server = Preflight::new().serve(&[]);
    for method in ["RecordRun", "OpenDerivation", "RecordRepeats", "SaveDerivation"] {
        let refused = call(&server, &format!("preflight.v1.LibraryService/{method}"), &json!({})).unwrap_err();
        assert_says(&refused, &["PermissionDenied"]);
    }
}

#[test]
fn with_no_token_file_it_makes_a_private_one_and_says_where() {
    let preflight = Preflight::new();
    let (server, url) = listen(&preflight, &[]);
    let path = preflight.state_dir().join("token");
    let token = fs::read_to_string(&path).unwrap();
    assert_eq!((path.metadata().unwrap().permissions().mode() & 0o777, token.trim().len()), (0o600, 64));
    assert!(server.stderr().contains(path.to_str().unwrap()) && !server.stderr().contains(token.trim()));
    preflight.derive(JOBSET, &["--server", &url, "--level", "static"]).exits(0);
    assert_says(&Preflight::new().derive(JOBSET, &["--server", &url]).exits(2).stderr, &["--token-file"]);

    listen(&preflight, &[]);
    assert_eq!(fs::read_to_string(&path).unwrap(), token);
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    listen(&preflight, &[]);
    assert_ne!(fs::read_to_string(&path).unwrap(), token);
}

#[test]
fn tls_serves_only_clients_that_trust_the_certificate() {
    let preflight = Preflight::new();
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    let certificate = preflight.file("cert.pem", own.cert.pem());
    let key = preflight.file("key.pem", own.signing_key.serialize_pem());
    let (_server, url) = listen(&preflight, &["--tls-cert", &certificate, "--tls-key", &key]);
    let derive = |authority| preflight.derive(JOBSET, &["--server", &url, "--tls-ca", authority, "--level", "static"]);
    derive(&certificate).exits(0);
    let stranger = preflight.file("other.pem", other.cert.pem());
    assert_says(&derive(&stranger).exits(3).stderr, &["certificate"]);
}

#[test]
fn a_bad_setting_is_named_before_the_port_is_tried() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let (preflight, url) = (Preflight::new(), format!("http://{address}"));
    let (empty, text) = (preflight.file("empty", "\n"), preflight.file("text", "a: [\n"));
    let cases: [(&[&str], &str); 6] = [
        (&["--token-file", &empty], "empty"),
        (&["--role", "generator,library"], "--checker-url"),
        (&["--role", "library", "--library-url", &url], "give one"),
        (&["--library-url", "ftp://localhost"], "--library-url"),
        (&["--cluster-policy", &text], "text"),
        (&["--tls-cert", &text, "--tls-key", &text], "TLS"),
    ];
    for (flags, says) in cases {
        assert_says(&preflight.run(&[&["serve", "--listen", &address], flags].concat()).exits(2).stderr, &[says]);
    }
    assert_says(&preflight.run(&["serve", "--listen", &address]).exits(3).stderr, &["cannot listen", &address]);
}

#[test]
fn a_client_cannot_make_the_operators_choices() {
    let server = Preflight::new().serve(&["--namespace", "theirs", "--steps", "4"]);
    let client = server.client();
    for flag in ["--namespace", "--service-account", "--cluster-policy", "--scratch-location", "--context"] {
        assert_says(&client.derive(JOBSET, &[flag, "mine"]).exits(2).stderr, &[flag, "--server"]);
    }
    let derived = client.derive(JOBSET, &["--level", "static"]).exits(0).derivation();
    assert_says(&derived.preflight.unwrap().manifest, &["namespace: theirs", "steps=4"]);
}

#[test]
fn host_access_runs_with_ones_own_credentials_and_not_with_a_servers() {
    let cluster = cluster_with("4x4");
    let privileged = small().replace("restartPolicy: Never", "restartPolicy: Never\n              hostNetwork: true");
    let preflight = Preflight::new().on(&cluster);
    preflight.derive(&privileged, &["--level", "admitted"]).exits(0);
    let server = preflight.serve(&[]);
    assert_says(&server.client().derive(&privileged, &[]).exits(2).stderr, &["hostNetwork"]);
    assert!(cluster.pods_run().is_empty());
}

#[test]
fn roles_in_separate_processes_finish_a_run_whose_checker_was_killed() {
    let cluster = cluster_with("4x4");
    let (keeper, operator) = (Preflight::new(), Preflight::new().on(&cluster));
    let token = keeper.file("token", "shared");
    let (_library, library) = listen(&keeper, &["--role", "library", "--token-file", &token]);
    let checker_flags = ["--role", "checker", "--library-url", &library, "--token-file", &token];
    let (first_checker, checker) = listen(&operator, &checker_flags);
    let (_generator, generator) = listen(
        &Preflight::new().env("PREFLIGHT_NAMESPACE", cluster.namespace()),
        &["--role", "generator", "--library-url", &library, "--checker-url", &checker, "--token-file", &token],
    );

    let (running, gate) = start_held(&cluster, &Preflight::new(), &["--server", &generator, "--token-file", &token]);
    drop(first_checker);
    let _second =
        operator.spawn(&[&["serve", "--listen", checker.trim_start_matches("http://")], &checker_flags[..]].concat());
    gate.open();
    assert_hardware_pass(&running.wait().exits(0).derivation(), 1);
    assert_eq!((cluster.pods_run().len(), keeper.library_files().len()), (4, 2));
}

#[test]
fn stopping_the_server_or_its_client_releases_the_chips() {
    let cluster = cluster_with("4x4");
    let server = Preflight::new().on(&cluster).serve(&[]);
    for stop_server in [false, true] {
        let (client, _gate) = start_held(&cluster, &server.client(), &[]);
        if stop_server { &server.process } else { &client }.signal(libc::SIGTERM);
        assert_eq!(client.wait().exits(3).derivation().state(), State::Cancelled);
        assert_chips_released(&cluster);
    }
    server.process.wait().exits(0);
}

#[test]
fn a_server_that_is_down_is_not_a_broken_manifest() {
    let server = Preflight::new().serve(&[]);
    server.process.signal(libc::SIGKILL);
    let client = server.client();
    let token = client.file("token", &server.token);
    server.process.wait();
    let outcome = client.derive(JOBSET, &["--token-file", &token]).exits(3);
    assert!(outcome.stdout.is_empty() && outcome.stderr.starts_with("error: cannot reach"), "{outcome:?}");
}
