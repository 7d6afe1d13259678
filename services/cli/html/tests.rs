use preflight_proto::v1::{Change, Event, Finding, Host, HostState, Outcome, Preflight, Run, Shape, Timeline, Verdict};

use super::*;

fn at(second: i64) -> Option<pbjson_types::Timestamp> {
    Some(pbjson_types::Timestamp { seconds: 1_800_000_000 + second, nanos: 0 })
}

/// A failed run, with `text` wherever someone else's words can stand.
fn filled_with(text: &str, hosts: usize) -> (Derivation, Details) {
    let own = || text.to_owned();
    let host = |index| Host {
        pod: format!("pf-llama-70b-48ede703-0123456789-{index}-abcde"),
        node: format!("gke-tpu-1a2b3c4d-{index:04}"),
        state: HostState::Succeeded.into(),
        step_seconds: Some(0.6),
        bind_time: at(10),
        start_time: at(30),
        end_time: at(90),
        ..Host::default()
    };
    let bad = Host { pod: own(), node: own(), state: HostState::Failed.into(), ..host(0) };
    let finding = Finding { code: own(), message: own(), pod: own(), node: own(), log_excerpt: own(), remedy: own() };
    let verdict = Verdict {
        outcome: Outcome::Fail.into(),
        summary: own(),
        findings: vec![finding],
        hosts: (1..hosts).map(host).chain([bad]).collect(),
        timeline: Some(Timeline { queue_time: at(1), start_time: at(10), run_time: at(30), decide_time: at(95) }),
        ..Verdict::default()
    };
    let changes = vec![Change { path: own(), from: own(), to: own(), reason: own() }];
    let manifest = format!("kind: {text}\n---\nsame: {text}\nnew: {text}\n");
    let derivation = Derivation {
        id: own(),
        source: own(),
        traceparent: format!("00-{text}"),
        shape: Some(Shape { accelerator: own(), topology: own(), ..Shape::default() }),
        preflight: Some(Preflight { name: own(), manifest, changes, ..Preflight::default() }),
        verdict: Some(verdict),
        recipe_skeleton: own(),
        create_time: at(0),
        end_time: at(97),
        ..Derivation::default()
    };
    let events = vec![Event { tool: own(), text: own(), ..Event::default() }];
    (derivation, Details { source_manifest: format!("old: {text} 1\nsame: {text}\n"), events, runs: Vec::new() })
}

fn written((derivation, details): &(Derivation, Details)) -> String {
    page(derivation, details, Timestamp::UNIX_EPOCH)
}

#[test]
fn no_field_can_add_markup_or_show_a_credential() {
    let page = written(&filled_with("\"><script>x</script>\u{202e}\x1b[2J HF_TOKEN=hunter22", 2));
    for banned in ["<script", "\u{202e}", "\x1b", "hunter22"] {
        assert!(!page.contains(banned), "{banned:?} is in:\n{page}");
    }
    assert!(page.matches("&lt;script&gt;").count() > 20);
}

#[test]
fn a_large_slice_and_a_large_manifest_make_a_small_page_that_still_shows_the_change() {
    let (mut derivation, mut details) = filled_with("x", 1024);
    let lines = |steps| -> String {
        let line =
            |index| format!("- {{name: SETTING_{index}, value: \"{}\"}}\n", if index == 20_000 { steps } else { "on" });
        (0..30_000).map(line).collect()
    };
    (details.source_manifest, derivation.preflight.as_mut().unwrap().manifest) = (lines("many"), lines("one"));
    assert!(details.source_manifest.len() > 1 << 20);

    let page = written(&(derivation.clone(), details.clone()));
    assert!(page.len() < 200_000, "{} bytes", page.len());
    assert!(
        page.contains("SETTING_20000,") && page.contains("19994 unchanged lines") && page.contains("1023 succeeded")
    );

    // Every other line differs, and there are thousands of everything.
    let preflight = derivation.preflight.as_mut().unwrap();
    preflight.manifest = lines("one").replace("0,", "0!").replace("5,", "5!");
    preflight.changes = vec![preflight.changes[0].clone(); 5000];
    details.events = vec![Event { text: "word ".repeat(800), ..Event::default() }; 1000];
    let page = written(&(derivation, details));
    assert!(page.len() < 1_200_000, "{} bytes", page.len());
    assert!(page.contains("4800 more changes") && page.contains("850 more steps"));
}

#[test]
fn the_timeline_gives_each_phase_its_length() {
    let (derivation, _) = filled_with("x", 2);
    let figures = |derivation: &Derivation| {
        let section = timeline::section(derivation, Timestamp::UNIX_EPOCH).into_string();
        let figures = section.split("class=\"figure\">").skip(1);
        figures.map(|rest| rest.split('<').next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(figures(&derivation), ["1.0 s", "9.0 s", "20.0 s", "1m05s", "2.0 s"]);
    let reused = Derivation { reused: true, create_time: at(5000), end_time: at(5001), ..derivation };
    assert_eq!(figures(&reused), ["9.0 s", "20.0 s", "1m05s"]);
}

#[test]
fn step_time_is_held_against_earlier_passes_only() {
    let (derivation, _) = filled_with("x", 4);
    let run = |second, outcome: Outcome, seconds| Run {
        end_time: at(second),
        step_seconds: Some(seconds),
        verdict: Some(Verdict { outcome: outcome.into(), ..Verdict::default() }),
        ..Run::default()
    };
    let runs = [
        run(500, Outcome::Pass, 0.1),
        run(96, Outcome::Pass, 0.1),
        run(-10, Outcome::Fail, 0.1),
        run(-20, Outcome::Pass, 0.4),
    ];
    let section = steps::section(&derivation, &runs).into_string();
    assert!(section.contains("50% longer") && !section.contains("0.100"), "{section}");
}
