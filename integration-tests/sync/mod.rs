//! `library sync`, on real git repositories. Recipes are in `agents/synced.rs`.

mod hostile;
pub mod remote;

use std::{fs, os::unix::fs::PermissionsExt};

use preflight_proto::v1::{Entry, ListEntriesResponse};
use preflight_testbed::{process::scratch, redis::Redis};

use self::remote::{Remote, git, items};
use crate::{
    cli::cluster_with,
    support::{Preflight, binary, one_host_job},
};

const NOTHING: [&str; 0] = [];

/// Passes a job on hardware, and gives its preflight's name.
fn stores(preflight: &Preflight, model: &str) -> String {
    preflight.derive(&one_host_job(model, ""), &["--no-reuse"]).exits(0).derivation().stored_name
}

fn names(preflight: &Preflight) -> Vec<String> {
    let listed = preflight.run(&["library", "list", "-o", "json"]).exits(0).stdout;
    let entries = serde_json::from_str::<ListEntriesResponse>(&listed).unwrap().entries;
    let mut names: Vec<_> = entries.into_iter().map(|entry| entry.preflight.unwrap().name).collect();
    names.sort();
    names
}

fn entry(preflight: &Preflight, name: &str) -> Entry {
    serde_json::from_str(&preflight.run(&["library", "show", name, "-o", "json"]).exits(0).stdout).unwrap()
}

#[test]
fn two_libraries_come_to_agree_and_what_came_from_git_must_run_here_before_it_counts() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let [first, second] = [(); 2].map(|()| Preflight::new().on(&cluster));
    assert_eq!((remote.sync(&first), remote.commits()), (vec![], 0));
    let (a, b) = (stores(&first, "a"), stores(&second, "b"));

    assert_eq!(remote.sync(&first), [format!("PUSHED preflight {a}")]);
    assert_eq!(remote.sync(&second), [format!("PULLED preflight {a}"), format!("PUSHED preflight {b}")]);
    assert_eq!(remote.sync(&first), [format!("PULLED preflight {b}")]);
    assert_eq!([remote.sync(&first), remote.sync(&second)], [NOTHING; 2]);
    assert_eq!(remote.commits(), 2);

    let (original, copy) = (entry(&first, &a), entry(&second, &a));
    assert_eq!(remote.read(&format!("preflights/{a}.yaml")), original.preflight.as_ref().unwrap().manifest);
    assert_eq!((&copy.preflight, &copy.source_manifest), (&original.preflight, &original.source_manifest));
    assert_eq!(copy.runs[0].evidence, original.runs[0].evidence);
    assert!(copy.unverified && copy.runs[0].imported);

    // The pass in git is of this very cluster, is fresh, and pins its image.
    assert!(first.derive(&one_host_job("a", ""), &[]).exits(0).derivation().reused);
    assert!(!second.derive(&one_host_job("a", ""), &[]).exits(0).derivation().reused);
    assert!(!entry(&second, &a).unverified);

    stores(&first, "a");
    assert_eq!(remote.sync(&second), [format!("PUSHED preflight {a}")]);
    assert_eq!(remote.sync(&first), [format!("PULLED preflight {a}"), format!("PUSHED preflight {a}")]);
    remote.sync(&second);
    assert_eq!([&first, &second].map(|library| entry(library, &a).runs.len()), [3, 3]);
    assert_eq!(([remote.sync(&first), remote.sync(&second)], remote.commits()), ([vec![], vec![]], 4));
}

#[test]
fn a_writer_that_loses_the_race_starts_again_and_one_that_is_refused_says_why() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let [first, second] = [(); 2].map(|()| Preflight::new().on(&cluster));
    let (a, b) = (stores(&first, "a"), stores(&second, "b"));

    // The second syncs at the moment when the first is about to push.
    let binary = binary().display().to_string();
    let (home, state) = (second.home().display(), second.state_dir());
    let other = format!("HOME={home} {binary} library sync {} --state-dir {}", remote.url(), state.display());
    let hook = first.file("pre-push", format!("#!/bin/sh\nrm \"$0\"\n{other}\n"));
    fs::set_permissions(hook, fs::Permissions::from_mode(0o755)).unwrap();
    first.file(
        ".gitconfig",
        format!("[core]\nhooksPath = {}\n[user]\nname = Operator\nemail = op@example.com", first.home().display()),
    );
    assert_eq!(remote.sync(&first), [format!("PULLED preflight {b}"), format!("PUSHED preflight {a}")]);
    assert_eq!(remote.git(&["log", "--format=%an", "trunk"]), "Operator\nPreflight\n");
    assert_eq!(remote.sync(&second), [format!("PULLED preflight {a}")]);

    let c = stores(&second, "c");
    let guard = remote.path().join("hooks/pre-receive");
    fs::write(&guard, "#!/bin/sh\necho the branch is protected\nexit 1\n").unwrap();
    fs::set_permissions(&guard, fs::Permissions::from_mode(0o755)).unwrap();
    assert!(remote.try_sync(&second, &[]).exits(3).stderr.contains("the branch is protected"));
    assert_eq!(items(&remote.try_sync(&second, &["--pull-only"]).exits(0)), NOTHING);
    fs::remove_file(guard).unwrap();
    assert_eq!(remote.sync(&second), [format!("PUSHED preflight {c}")]);
}

#[test]
fn a_deletion_travels_but_never_takes_what_has_passed_here_or_has_run_since() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let [first, second, third] = [(); 3].map(|()| Preflight::new().on(&cluster));
    let a = stores(&first, "a");
    for library in [&first, &second, &third] {
        remote.sync(library);
    }

    second.run(&["library", "rm", &a]).exits(0);
    assert_eq!(remote.sync(&second), [format!("REMOVED_THERE preflight {a}")]);
    assert_eq!(remote.sync(&third), [format!("REMOVED_HERE preflight {a}")]);
    assert_eq!(remote.sync(&first), [format!("KEPT preflight {a}")]);
    assert_eq!(
        (remote.files(), names(&first), names(&third)),
        (vec![".preflight-library".into()], vec![a.clone()], vec![])
    );

    stores(&first, "a");
    assert_eq!(remote.sync(&first), [format!("PUSHED preflight {a}")]);
    assert_eq!(remote.sync(&third), [format!("PULLED preflight {a}")]);

    // A new repository at the old address has had nothing deleted from it.
    remote.git(&["update-ref", "-d", "refs/heads/trunk"]);
    remote.write("README.md", "Preflights\n");
    assert_eq!(remote.sync(&third), [format!("PUSHED preflight {a}")]);
}

#[test]
fn a_laptop_on_sqlite_and_a_server_on_redis_sync_through_a_folder_of_a_working_copy() {
    let (cluster, copy) = (cluster_with("2x2"), scratch());
    git(copy.path(), &["init", "--initial-branch=main"]);
    fs::write(copy.path().join("README.md"), "Infrastructure\n").unwrap();
    git(copy.path(), &["add", "--all"]);
    git(copy.path(), &["commit", "--message=Start"]);
    let sync = ["library", "sync", copy.path().to_str().unwrap(), "--folder", "ml/library"];

    let laptop = Preflight::new().on(&cluster);
    let a = stores(&laptop, "a");
    assert!(laptop.run(&sync).exits(0).stdout.contains("pushed"));
    assert!(copy.path().join(format!("ml/library/preflights/{a}.yaml")).exists());
    assert_eq!(git(copy.path(), &["status", "--short"]), "");

    let redis = Redis::start();
    let server = Preflight::new().on(&cluster).serve(&["--redis-url", &redis.url()]);
    let client = server.client();
    let b = stores(&client, "b");
    client.run(&sync).exits(0);
    laptop.run(&sync).exits(0);
    assert_eq!([names(&client), names(&laptop)], [(); 2].map(|()| [a.clone(), b.clone()]));
    assert!(entry(&client, &a).unverified);
    assert!(server.client().run(&sync).exits(0).stdout.contains("Nothing has changed"));

    laptop.run(&[&sync[..], &["--branch", "staging"]].concat()).exits(0);
    assert_eq!(git(copy.path(), &["rev-list", "--count", "staging"]), "1\n");
}

#[test]
fn a_wrong_argument_is_named_and_a_password_in_the_url_is_not() {
    let (remote, preflight) = (Remote::new(), Preflight::new());
    assert!(remote.try_sync(&preflight, &["--branch", "a..b"]).exits(2).stderr.contains("--branch"));
    assert!(remote.try_sync(&preflight, &["--folder", "../up"]).exits(2).stderr.contains("relative path"));
    assert!(preflight.run(&["library", "sync", "nowhere"]).exits(3).stderr.contains("does not exist"));
    let no_git = preflight.clone().env("PATH", preflight.home());
    assert!(remote.try_sync(&no_git, &[]).exits(3).stderr.contains("needs the git program"));

    let [port] = preflight_testbed::process::free_ports();
    let with_token = preflight.env("PREFLIGHT_REPOSITORY", format!("http://opensesame@127.0.0.1:{port}/r.git"));
    let (failed, help) =
        (with_token.run(&["library", "sync"]).exits(3), with_token.run(&["library", "sync", "--help"]));
    assert!(failed.stderr.contains("/r.git") && !(failed.stderr + &help.stdout).contains("opensesame"));
}
