//! `preflight derivations report`, and JUnit output.

mod browser;
mod junit;
mod rendered;

use preflight_proto::v1::Derivation;
use preflight_testbed::{Host, Script, process::eventually};

use crate::{
    agents,
    cli::{CREDENTIAL, cluster_with, small},
    support::{Preflight, assert_says},
};

fn report(preflight: &Preflight, derivation: &Derivation) -> String {
    preflight.run(&["derivations", "report", &derivation.id]).exits(0).stdout
}

/// A healthy host whose step takes this long.
fn stepping(host: &Host, seconds: f64) -> Script {
    Script::new().log(Host::step_line(0).replace("0.412", &format!("{seconds:.3}"))).evidence(&host.evidence())
}

#[test]
fn a_static_derivation_shows_its_source_and_reasons_and_no_credential() {
    let preflight = Preflight::new();
    let derivation = preflight.derive(&small(), &[]).exits(0).derivation();
    let page = report(&preflight, &derivation);

    assert_says(
        &page,
        &["at the static level", "Nothing has run on hardware", "Not covered", "steps=250000", "steps=1"],
    );
    assert_says(&page, &["The source beside the preflight", "one slice stands for all", "default-src 'none'"]);
    assert!(small().contains(CREDENTIAL) && !page.contains(CREDENTIAL) && !page.contains("id=\"hosts\""));
    preflight.run(&["derivations", "report", "nothing"]).exits(2);
}

#[test]
fn a_server_reports_on_a_run_while_it_lasts_and_against_the_one_before() {
    let cluster = cluster_with("4x4");
    let server = Preflight::new().on(&cluster).serve(&[]);
    let client = server.client();
    cluster.script(|host| stepping(host, 0.4));
    client.derive(&small(), &[]).exits(0);
    cluster.wait_until_empty();

    let gate = cluster.hold(|host| stepping(host, 0.5));
    let running = client.start_derive(&small(), &[]);
    eventually("the report shows the hosts running", || {
        let page = report(&client, &client.derivations()[0]);
        ["in the running phase", "4 running", "id=\"timeline\""].iter().all(|phrase| page.contains(phrase))
    });
    gate.open();

    let page = report(&client, &running.wait().exits(0).derivation());
    assert_says(&page, &["at the hardware level", "4 succeeded", "25% longer", "Queued", "Starting", "Releasing"]);
}

#[test]
fn an_unknown_program_shows_a_recipe_to_fill_in_or_the_agents_steps() {
    let preflight = Preflight::new();
    let stopped = preflight.derive(&agents::job(), &[]).exits(3).derivation();
    assert_says(&report(&preflight, &stopped), &["Inconclusive", "NEEDS_RECIPE", "id=\"recipe\"", "--updates 500000"]);

    let scripted = agents::scripted(&preflight, &[agents::good(), agents::done()], &[agents::accept()]);
    let page = report(&preflight, &scripted.derive(&agents::job(), &[]).exits(0).derivation());
    assert_says(&page, &["3 calls", "save_if_validated", "report_verdict", "--random-tokens"]);
}
