//! `library export` and `library import`.

use std::{fs, os::unix::fs::PermissionsExt};

use preflight_proto::v1::{Entry, Level, item};
use serde_json::{Value, json};

use super::*;
use crate::cli::{cluster_with, small};

const HARNESS: &str = include_str!("harness.yaml");

fn export(user: &Preflight) -> String {
    user.run(&["library", "export"]).exits(0).stdout
}

fn items(export: &str) -> Vec<item::Item> {
    export.lines().filter_map(|line| serde_json::from_str::<Item>(line).ok()?.item).collect()
}

fn file_of(items: &[Value]) -> String {
    archive(items.iter().map(|item| serde_json::from_value(item.clone()).unwrap()), items.len()).collect()
}

#[track_caller]
fn import(user: &Preflight, export: &str, code: i32) -> (Value, String) {
    let outcome = user.run_with_input(&["library", "import", "-", "-o", "json"], export).exits(code);
    (serde_json::from_str(&outcome.stdout).unwrap_or_default(), outcome.stderr)
}

fn recipe(name: &str, program: &str) -> Value {
    let (subject, text) = (json!({"image": "lab/train", "program": program}), HARNESS.replace("NAME", name));
    json!({"recipe": {"subject": subject, "text": text, "approved": true}})
}

fn entry(name: &str, fingerprint: &str) -> Value {
    json!({"entry": {"preflight": {"name": name, "fingerprint": fingerprint, "manifest": "kind: Job"}}})
}

#[test]
fn a_library_moves_whole_between_the_stores_and_its_passes_must_be_earned_again() {
    let (cluster, job) = (cluster_with("4x4"), small());
    let derive = |user: &Preflight| user.derive(&job, &["--trust-tags"]).exits(0).derivation();
    let (first, redis) = (Preflight::new().on(&cluster), Redis::start());
    let name = derive(&first).stored_name;
    assert!(derive(&first).reused);
    let others = [
        recipe("stub", "train.py"),
        json!({"note": {"id": "n", "text": "Stub it."}}),
        json!({"record": {"derivation": {"id": "d", "state": "STATE_RUNNING", "createTime": "2020-01-01T00:00:00Z"}}}),
        json!({"event": {"id": "2", "derivationId": "d", "text": "first"}}),
        json!({"event": {"id": "1", "derivationId": "d", "text": "second"}}),
    ];
    import(&first, &file_of(&others), 0);
    first.run(&["library", "approve", "stub"]).exits(0);
    let exported = export(&first);

    let second = on_redis(&redis).on(&cluster);
    let tally = |outcome: &str| {
        let kinds = [("preflight", 1), ("recipe", 1), ("note", 1), ("derivation", 3), ("event", 2)];
        Value::from_iter(kinds.map(|(kind, count)| (kind, json!({outcome: count}))))
    };
    assert_eq!(import(&second, &exported, 0).0, tally("added"));
    assert_eq!(import(&second, &exported, 0).0, tally("unchanged"));
    assert_eq!((import(&first, &exported, 0).0, export(&first)), (tally("unchanged"), exported.clone()));

    let mut expected = items(&exported);
    for item in &mut expected {
        match item {
            item::Item::Entry(entry) => {
                (entry.unverified, entry.level, entry.runs[0].imported) = (true, Level::Unspecified.into(), true);
            }
            item::Item::Recipe(recipe) => (recipe.awaits_approval, recipe.approved) = (true, false),
            item::Item::Record(record) => record.derivation.as_mut().unwrap().imported = true,
            _ => {}
        }
    }
    assert_eq!(items(&export(&second)), expected);
    let server = Preflight::new().serve(&[]);
    import(&server.client(), &export(&second), 0);
    assert_eq!(items(&export(&server.client())), expected);

    assert_says(&second.run(&["library", "list"]).exits(0).stdout, &["pass (imported)"]);
    let again = derive(&second);
    assert_eq!((again.reused, again.usage.unwrap().slice_runs, &again.stored_name), (false, 1, &name));
    let shown = second.run(&["library", "show", &name, "-o", "json"]).exits(0).stdout;
    let shown: Entry = serde_json::from_str(&shown).unwrap();
    assert_eq!((shown.unverified, shown.level(), shown.runs.len()), (false, Level::Hardware, 2));
    assert!(derive(&second).reused);
}

#[test]
fn what_conflicts_or_is_invalid_is_named_and_replaces_nothing() {
    let redis = Redis::start();
    for user in [Preflight::new(), on_redis(&redis)] {
        import(&user, &file_of(&[entry("a", "f1"), recipe("ours", "a.py")]), 0);
        let before = items(&export(&user));
        let mut with_a_run = entry("renamed", "f1");
        with_a_run["entry"]["runs"] = json!([{"id": "r"}]);
        let offered = [
            entry("../A", "f2"),
            with_a_run,
            entry("nameless", ""),
            recipe("theirs", "a.py"),
            recipe("ours", "b.py"),
            json!({"recipe": {"subject": {"program": "c.py"}, "text": "name: ["}}),
            json!({"event": {"id": "e", "derivationId": "unknown"}}),
        ];
        let (tally, stderr) = import(&user, &file_of(&offered), 2);
        let preflights = json!({"added": 1, "merged": 1, "refused": 1});
        assert_eq!(
            tally,
            json!({"preflight": preflights, "recipe": {"conflict": 2, "refused": 1}, "event": {"refused": 1}})
        );
        assert_says(&stderr, &["left out recipe theirs: its program already has another recipe"]);

        let [item::Item::Entry(kept), item::Item::Entry(added), recipe] = &items(&export(&user))[..] else { panic!() };
        assert_eq!((kept.runs.len(), added.preflight.as_ref().unwrap().name.as_str()), (1, "a-f2"));
        assert_eq!([item::Item::Entry(Entry { runs: Vec::new(), ..kept.clone() }), recipe.clone()], before[..]);
    }
}

#[test]
fn none_of_a_cut_or_newer_file_is_imported() {
    let user = Preflight::new();
    let whole = file_of(&(0..300).map(|number| entry("a", &number.to_string())).collect::<Vec<_>>());
    let last_line = whole.trim_end().rfind('\n').unwrap();
    for (text, cause) in [
        (&whole[..last_line + 1], "cut short"),
        (&whole[..last_line - 9], "cut short"),
        (&whole.replacen(":1}", ":2}", 1), "upgrade Preflight"),
    ] {
        assert_says(&import(&user, text, 2).1, &[cause]);
    }
    assert_eq!(items(&export(&user)), []);
    assert_eq!(import(&user, &whole, 0).0, json!({"preflight": {"added": 300}}));
}

#[test]
fn an_export_is_private_and_replaces_only_an_earlier_export_and_only_when_whole() {
    let (user, mut redis) = (Preflight::new(), Redis::start());
    import(&user, &file_of(&[entry("a", "f1")]), 0);
    for _ in 0..2 {
        user.run(&["library", "export", "out.jsonl"]).exits(0);
    }
    redis.kill();
    user.run(&["library", "export", "out.jsonl", "--redis-url", &redis.url()]).exits(3);
    let path = user.home().join("out.jsonl");
    assert_eq!(
        (fs::read_to_string(&path).unwrap(), path.metadata().unwrap().permissions().mode() & 0o77),
        (export(&user), 0)
    );

    let job = user.file("job.yaml", "kind: Job\n");
    assert_says(&user.run(&["library", "export", &job]).exits(2).stderr, &["left alone"]);
    assert_eq!(fs::read_to_string(job).unwrap(), "kind: Job\n");
}
