//! Reports of real derivations, as Chromium shows them. `PREFLIGHT_TEST_SCREENSHOTS` names a folder to keep them in.

use std::{env, fs, path::Path, time::Duration};

use preflight_testbed::{Host, Script, require};
use serde_json::json;

use super::{browser::Browser, report, stepping};
use crate::{
    agents,
    cli::{CREDENTIAL, cluster_with, small},
    support::{Preflight, assert_says, testdata},
};

const HALTED: &str =
    "jax.errors.JaxRuntimeError: INTERNAL: Accelerator device halted prematurely, observed errors are: [Hardware]";
const HOSTILE: &str =
    "</pre></td><script>document.title='owned'</script><img src=x onerror=\"document.title='owned'\">";

fn keep(file: &str, content: impl FnOnce() -> Vec<u8>) {
    if let Some(folder) = env::var_os("PREFLIGHT_TEST_SCREENSHOTS") {
        fs::write(Path::new(&folder).join(file), content()).unwrap();
    }
}

/// Opens the page, checks what must hold of every report, and gives its text.
fn view(browser: &mut Browser, name: &str, page: &str) -> String {
    keep(&format!("{name}.html"), || page.into());
    browser.open(page);
    for (width, scheme) in [(375, "light"), (375, "dark"), (1100, "dark"), (1100, "light")] {
        browser.view(width, scheme);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth"), width, "{name} is wider than the screen");
        let red = browser.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]");
        assert_eq!(red.as_u64().unwrap() < 128, scheme == "dark");
        keep(&format!("{name}-{width}-{scheme}.png"), || browser.screenshot("footer"));
    }
    assert_eq!(
        (browser.requests(), browser.evaluate("document.querySelectorAll('script, img, a, link').length")),
        (1, json!(0))
    );
    browser.evaluate("document.body.textContent").as_str().unwrap().to_owned()
}

/// Hosts take a few seconds, and not all the same.
fn starting(host: &Host) -> Script {
    let pause = Duration::from_millis(800 + u64::from(host.index * 37 % 16) * 80);
    Script::new().waiting("ContainerCreating", "").sleep(pause).start().sleep(Duration::from_secs(5))
}

#[test]
#[ignore = "slow"]
fn sixty_four_hosts_read_well_in_a_pass_and_with_one_bad() {
    require!(Chromium);
    let (cluster, job, mut browser) = (cluster_with("16x16"), testdata("maxtext-jobset.yaml"), Browser::start());
    let preflight = Preflight::new().on(&cluster);
    let mut page = String::new();
    for seconds in [0.412, 0.405, 0.431] {
        cluster.script(move |host| starting(host).then(stepping(host, seconds + f64::from(host.index % 5) / 1000.0)));
        page = report(&preflight, &preflight.derive(&job, &[]).exits(0).derivation());
        cluster.wait_until_empty();
    }
    assert_says(&view(&mut browser, "pass", &page), &["Submit the job", "64 succeeded", "6% longer"]);

    cluster.script(|host| match host.index {
        17 => starting(host).log(HALTED).exit(1),
        _ => starting(host).hang(),
    });
    let failed = preflight.derive(&job, &[]).exits(1);
    let text = view(&mut browser, "fail", &report(&preflight, &failed.derivation()));
    let finding = &failed.verdict().findings[0];
    assert_says(&text, &[&finding.remedy, &finding.node, HALTED, "1 failed"]);
    assert_eq!(
        browser.evaluate("[...document.querySelectorAll('.map .failed')].map(it => it.textContent)"),
        json!(["17"])
    );
    keep("report.png", || browser.screenshot("#findings"));
}

#[test]
#[ignore = "slow"]
fn markup_in_a_log_a_manifest_or_a_models_reply_stays_text() {
    require!(Chromium);
    let (cluster, mut browser) = (agents::cluster(), Browser::start());
    let crash = format!("Fatal Python error: {HOSTILE} HF_TOKEN={CREDENTIAL} {}", "unbroken".repeat(60));
    cluster.script(move |_| Script::new().log(&crash).exit(1));
    let job = agents::job().replacen("metadata:\n", &format!("metadata:\n  annotations: {{note: {HOSTILE:?}}}\n"), 1);
    let replies = [json!({"text": HOSTILE}), agents::call(HOSTILE, json!({})), agents::good(), agents::done()];
    let preflight = agents::scripted(&Preflight::new().on(&cluster), &replies, &[agents::accept()]);
    let page = report(&preflight, &preflight.derive(&job, &[]).derivation());

    // The escaping must hold by itself, as where a viewer drops the policy.
    for page in [page.replace("Content-Security-Policy", "no-policy"), page.clone()] {
        assert!(!view(&mut browser, "hostile", &page).contains(CREDENTIAL));
        assert_ne!(browser.evaluate("document.title"), "owned");
        for part in ["findings", "manifests", "agents"] {
            let text = browser.evaluate(&format!("document.getElementById('{part}').textContent"));
            assert_says(text.as_str().unwrap(), &["<script>document.title="]);
        }
    }
    // And the policy must hold by itself too.
    browser.open(&page.replace("<main>", &format!("<main>{HOSTILE}")));
    assert_ne!(browser.evaluate("document.title"), "owned");
}

#[test]
#[ignore = "slow"]
fn a_megabyte_of_manifest_makes_a_small_page() {
    require!(Chromium);
    let settings: String =
        (0..12_000).map(|index| format!("    example.com/setting-{index}: {}\n", "v".repeat(60))).collect();
    let job = small().replacen("metadata:\n", &format!("metadata:\n  annotations:\n{settings}"), 1);
    assert!(job.len() > 1 << 20);
    let preflight = Preflight::new();
    let page = report(&preflight, &preflight.derive(&job, &[]).exits(0).derivation());
    assert_says(&view(&mut Browser::start(), "large", &page), &["steps=250000", "steps=1", "unchanged lines"]);
    assert!(page.len() < 400_000, "{} bytes", page.len());
}
