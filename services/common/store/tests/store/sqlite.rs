use std::{
    collections::BTreeSet,
    env, fs,
    io::{BufRead, BufReader},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use preflight_store::{Error, Sqlite, Store, entry, sqlite::Options};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    conformance::RETENTION,
    fixtures::{churn, enter, named, offer, search},
};

fn open() -> (Sqlite, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    (Sqlite::open_with(folder.path(), Options { retention: RETENTION, serving: true }).unwrap(), folder)
}

cases!(separately!(open));

/// Checks the files before reading any entry, since reading one restores them.
async fn assert_mirrored(folder: &Path) -> Vec<String> {
    let store = Sqlite::open(folder).unwrap();
    let names = search(&store, "").await;
    let library = folder.join("library");
    let files: BTreeSet<_> =
        fs::read_dir(&library).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(files, names.iter().flat_map(|name| [format!("{name}.yaml"), format!("{name}.json")]).collect());
    for name in &names {
        let read = |extension| fs::read_to_string(library.join(format!("{name}.{extension}"))).unwrap();
        let (manifest, provenance) = (read("yaml"), serde_json::from_str::<Value>(&read("json")).unwrap());
        let stored = named(&store, name).await.unwrap();
        assert_eq!((&provenance["formatVersion"], &provenance["level"]), (&1.into(), &"LEVEL_HARDWARE".into()));
        assert_eq!(provenance["fingerprint"], entry::fingerprint(&stored));
        assert_eq!(manifest, stored.preflight.unwrap().manifest);
    }
    names
}

#[tokio::test]
async fn the_mirror_follows_the_database_and_heals() {
    let (store, folder) = open();
    for name in ["a", "b", "c"] {
        enter(&store, offer(name, name)).await;
    }
    store.delete_entry("b".into()).await.unwrap();
    assert_eq!(assert_mirrored(folder.path()).await, ["c", "a"]);

    fs::remove_file(folder.path().join("library/a.json")).unwrap();
    named(&store, "a").await;
    assert_mirrored(folder.path()).await;

    fs::remove_dir_all(folder.path().join("library")).unwrap();
    assert_mirrored(folder.path()).await;
}

#[tokio::test]
async fn a_file_that_the_database_does_not_know_is_left_alone() {
    let (store, folder) = open();
    let mine = folder.path().join("library/mine.yaml");
    fs::create_dir(mine.parent().unwrap()).unwrap();
    fs::write(&mine, "my notes").unwrap();
    assert_eq!(enter(&store, offer("mine", "f1")).await, "mine-f1");
    assert!(!store.delete_entry("mine".into()).await.unwrap());
    assert_eq!(fs::read_to_string(mine).unwrap(), "my notes");
}

#[tokio::test]
async fn only_the_owner_can_read_the_state() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("state");
    enter(&Sqlite::open(&folder).unwrap(), offer("a", "f1")).await;
    let inside = [&folder, &folder.join("library")].map(|folder| fs::read_dir(folder).unwrap());
    for path in inside.into_iter().flatten().map(|file| file.unwrap().path()).chain([folder]) {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[test]
fn a_newer_format_is_refused_and_left_untouched() {
    let (store, folder) = open();
    drop(store);
    let path = folder.path().join("preflight.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    assert!(matches!(Sqlite::open(folder.path()), Err(Error::Newer { found: 99, .. })));
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[tokio::test]
async fn dropped_history_leaves_nothing_behind() {
    let (store, folder) = open();
    churn(&store, 0..30).await;
    let database = rusqlite::Connection::open(folder.path().join("preflight.db")).unwrap();
    for table in ["derivations", "bulks", "events"] {
        let rows = database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0));
        assert_eq!(rows, Ok(RETENTION.derivations), "{table}");
    }
}

const WRITER: &str = "STORE_TEST_WRITER";

/// Starts the current test again in another process, where [`write_if_asked`] makes it a writer.
fn spawn_writer(folder: &Path, tag: u64, count: u32) -> Child {
    Command::new(env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(WRITER, format!("{tag} {count} {}", folder.display()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

async fn write_if_asked() {
    let Ok(orders) = env::var(WRITER) else { return };
    let [tag, count, folder] = orders.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{orders}") };
    let store = Sqlite::open(Path::new(folder)).unwrap();
    for number in 0..count.parse::<u32>().unwrap() {
        println!("\nstored {}", enter(&store, offer("same", &format!("{tag}-{number}"))).await);
        let passing = enter(&store, offer("passing", &format!("{tag}-{number}-passing"))).await;
        assert!(store.delete_entry(passing).await.unwrap());
    }
    std::process::exit(0);
}

fn acknowledged(writer: &mut Child) -> impl Iterator<Item = String> + use<> {
    let lines = BufReader::new(writer.stdout.take().unwrap()).lines();
    lines.filter_map(|line| Some(line.unwrap().strip_prefix("stored ")?.to_owned()))
}

#[tokio::test]
async fn several_processes_share_a_new_folder() {
    write_if_asked().await;
    let folder = tempfile::tempdir().unwrap();
    let writers: Vec<_> = (0..6).map(|tag| spawn_writer(folder.path(), tag, 10)).collect();
    let mut names = BTreeSet::new();
    for mut writer in writers {
        names.extend(acknowledged(&mut writer));
        assert!(writer.wait().unwrap().success());
    }
    assert_eq!(names.len(), 60);
    assert_eq!(BTreeSet::from_iter(assert_mirrored(folder.path()).await), names);
}

#[tokio::test]
async fn kill_9_loses_nothing_acknowledged() {
    write_if_asked().await;
    let folder = tempfile::tempdir().unwrap();
    for round in 0..25 {
        let mut writer = spawn_writer(folder.path(), round, u32::MAX);
        let mut lines = acknowledged(&mut writer);
        let first = lines.next().unwrap();
        std::thread::sleep(Duration::from_micros(round * 430));
        writer.kill().unwrap();
        writer.wait().unwrap();
        let names = assert_mirrored(folder.path()).await;
        assert!(lines.chain([first]).all(|name| names.contains(&name)), "round {round}");
    }
    let database = rusqlite::Connection::open(folder.path().join("preflight.db")).unwrap();
    assert_eq!(database.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
}
