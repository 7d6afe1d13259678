//! The shim that keeps a runtime healthy, really serving.

use std::process::Command;

use preflight_image::Settings;
use preflight_testbed::{require, tools};

use super::rig::{SHIM, output, plan};

/// One connection serves every request, so a body that was not drained would spoil the next answer.
const CLIENT: &str = r#"
import http.client, socket, subprocess, sys, time

subprocess.Popen([sys.executable, "-I", sys.argv[1]])
for _ in range(1200):
    try:
        idle = socket.create_connection(("127.0.0.2", 8080))
        break
    except ConnectionRefusedError:
        time.sleep(0.05)
connection = http.client.HTTPConnection("127.0.0.2", 8080, timeout=60)
for request in [
    ("GET", "/ping"),
    ("POST", "/invocations", b"x" * 3_000_000),
    ("POST", "/invocations", iter([b"a\r\n", b"b" * 70_000])),
    ("GET", "/other"),
    ("POST", "/ping", b"x"),
    ("GET", "/ping?now"),
]:
    connection.request(*request)
    reply = connection.getresponse()
    print(reply.status, reply.read().decode())
"#;

#[test]
fn the_shim_answers_pings_on_every_address_and_drains_invocations() {
    require!(UserNamespaces);
    let staged = plan(Settings::default()).stage(&std::env::temp_dir()).unwrap();
    // In a network of its own, since its port is fixed. It ends with the client.
    let mut jail = Command::new(tools::program("bwrap"));
    jail.args(["--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]);
    jail.arg(tools::environment("python").join("bin/python")).args(["-c", CLIENT]).arg(staged.path().join(SHIM));
    let healthy = r#"200 {"status":"Healthy"}"#;
    assert_eq!(output(&mut jail), [healthy, "200 {}", "200 {}", "404 {}", "404 {}", healthy].join("\n"));
}
