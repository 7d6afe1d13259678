//! Planning: refusals, identity, staging and the generated Dockerfile.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    process::Command,
    time::UNIX_EPOCH,
};

use clap::Parser;
use preflight_image::{Builder, Error, MAX_IMAGE_BYTES, Plan, Settings};
use tempfile::TempDir;

use super::rig::{DOCKERFILE, Folder, SHIM, archive, is_empty, output, plan};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

fn flags(flags: &[&str]) -> Result<Settings, clap::Error> {
    Flags::try_parse_from([&["preflight"], flags].concat()).map(|flags| flags.settings)
}

#[test]
fn a_compose_file_is_refused_even_if_ignored_or_unused() {
    for name in ["docker-compose.yaml", "docker-compose.yml", "compose.yaml", "compose.yml"] {
        let folder = Folder::new();
        folder.write(&format!("examples/{name}"), "");
        folder.plan().unwrap();
        folder.write(name, "").write(".dockerignore", name);
        for agentcore_image in [None, Some("python".into())] {
            let refused = Plan::new(&Settings { agentcore_image, ..folder.settings() });
            std::assert_matches!(refused, Err(Error::Compose(file)) if file.ends_with(name));
        }
    }
}

#[test]
fn the_dockerfile_must_be_a_regular_file() {
    let folder = Folder::new();
    let dockerfile = folder.root.join("Dockerfile");
    folder.write("../elsewhere", "FROM scratch").link("Dockerfile", "../elsewhere");
    std::assert_matches!(folder.plan(), Err(Error::NotRegular(_)));
    fs::remove_file(&dockerfile).unwrap();
    std::assert_matches!(folder.plan(), Err(Error::NoDockerfile(_)));
    output(Command::new("mkfifo").arg(&dockerfile));
    std::assert_matches!(folder.plan(), Err(Error::NotRegular(_)));
}

#[test]
fn a_context_that_is_no_folder_is_named_in_the_error() {
    let folder = Folder::new();
    for name in ["missing", "Dockerfile"] {
        let error = Plan::new(&Settings { agentcore_context: Some(folder.root.join(name)), ..folder.settings() });
        std::assert_matches!(error, Err(Error::File { path, .. }) if path.ends_with(name));
    }
}

#[test]
fn a_reserved_name_is_refused_and_left_alone() {
    for name in [DOCKERFILE, SHIM] {
        let folder = Folder::new();
        std::assert_matches!(folder.write(name, "mine").plan(), Err(Error::Reserved(_)));
        assert_eq!(fs::read_to_string(folder.root.join(name)).unwrap(), "mine");
        std::assert_matches!(folder.link(name, "../nowhere").plan(), Err(Error::Reserved(_)));
        assert!(!folder.outside.path().join("nowhere").exists());
    }
}

#[test]
fn a_context_past_the_cap_is_refused_unless_the_excess_is_ignored() {
    let folder = Folder::new();
    File::create(folder.root.join("weights")).unwrap().set_len(MAX_IMAGE_BYTES).unwrap();
    std::assert_matches!(folder.plan(), Err(Error::ContextTooLarge(_)));
    folder.write(".dockerignore", "weights").plan().unwrap();
}

#[test]
fn a_name_that_is_not_text_is_refused_unless_ignored() {
    let folder = Folder::new();
    fs::write(folder.root.join(OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
    std::assert_matches!(folder.plan(), Err(Error::Name(_)));
    folder.write(".dockerignore", "*.txt").plan().unwrap();
}

#[test]
fn a_bad_setting_is_refused_by_its_flags_name() {
    assert!(flags(&["--agentcore-builder", "podman"]).is_err());
    assert_eq!(flags(&[]).unwrap().operator_flag(), None);
    assert_eq!(flags(&["--agentcore-builder", "docker"]).unwrap().agentcore_builder, Builder::Docker);
    let no_role = Plan::new(&flags(&["--agentcore-builder", "codebuild"]).unwrap());
    std::assert_matches!(no_role, Err(Error::NoCodeBuildRole));
    for (flag, value) in [
        ("--agentcore-image", "python\nRUN true"),
        ("--agentcore-image", "python\n"),
        ("--agentcore-image", ""),
        ("--agentcore-repository", "Mine"),
        ("--agentcore-bucket", "s3://mine"),
        ("--agentcore-codebuild-role", "builder"),
    ] {
        let settings = flags(&[flag, value]).unwrap();
        assert_eq!(settings.operator_flag(), Some(flag));
        assert!(Plan::new(&settings).unwrap_err().to_string().starts_with(flag));
    }
}

#[test]
fn the_copy_and_the_archive_keep_modes_and_empty_directories_and_drop_links() {
    let folder = Folder::new();
    folder.write("../secret", "canary").link("leak", "../secret").link("up", "..").chmod("Dockerfile", 0o600);
    folder.write("empty/", "").chmod("empty", 0o1777).write("sealed/é.sh", "run").chmod("sealed/é.sh", 0o755);
    folder.chmod("sealed", 0o555);
    output(Command::new("mkfifo").arg(folder.root.join("pipe")));
    let plan = folder.plan().unwrap();
    assert_eq!(plan.warnings(), ["links and special files are left out of the image: 3, such as leak"]);

    let (archive, parent) = (archive(&plan), TempDir::new().unwrap());
    let modes: Vec<_> = archive.iter().map(|(name, (mode, _))| (&**name, *mode)).collect();
    let expected = [(SHIM, 0o644), ("Dockerfile", 0o600), (DOCKERFILE, 0o644), ("empty/", 0o1777)];
    assert_eq!(modes, [&expected[..], &[("sealed/", 0o555), ("sealed/é.sh", 0o755)]].concat());
    let staged = plan.stage(parent.path()).unwrap();
    assert_eq!(output(Command::new("find").arg(staged.path())).lines().count(), 1 + archive.len());
    for (name, (mode, text)) in &archive {
        let copy = staged.path().join(name);
        assert_eq!(copy.metadata().unwrap().mode() & 0o7777, *mode, "{name}");
        assert_eq!(fs::read_to_string(copy).unwrap_or_default(), *text);
    }
    drop(staged);
    assert!(is_empty(parent.path()));
    folder.chmod("sealed", 0o755);
}

/// The mask is the whole process's, so the test runs again in a process of its own.
#[test]
fn modes_do_not_depend_on_the_umask() {
    let test = "images::context::the_copy_and_the_archive_keep_modes_and_empty_directories_and_drop_links";
    let mut again = Command::new("bash");
    again.args(["-c", r#"umask 077; exec "$0" --exact "$1""#]).arg(std::env::current_exe().unwrap()).arg(test);
    assert!(output(&mut again).contains("1 passed"));
}

#[test]
fn only_what_goes_into_the_build_moves_the_digest() {
    let make = |folder: Folder| {
        folder.write("ab", "c").chmod("ab", 0o644).write(".dockerignore", "*.log");
        folder
    };
    let digest = |folder: &Folder| folder.plan().unwrap().digest().to_owned();
    let original = digest(&make(Folder::new()));
    let moved = make(Folder::named("elsewhere"));
    File::open(moved.root.join("ab")).unwrap().set_modified(UNIX_EPOCH).unwrap();
    assert_eq!(digest(moved.write("build.log", "noise").write(".dockerignore", "# logs\n*.log")), original);

    let changes: [fn(&Folder) -> &Folder; 7] = [
        |it| it.chmod("ab", 0o600),
        |it| it.chmod("ab", 0o755),
        |it| it.write("ab", "d"),
        |it| it.write("empty/", "").chmod("empty", 0o755),
        |it| it.write("empty", "").chmod("empty", 0o755),
        |it| it.write(".dockerignore", "ab").write("a", "bc").chmod("a", 0o644),
        |it| it.write("Dockerfile", "FROM scratch\nENV a=b"),
    ];
    let digests = changes.iter().map(|change| digest(change(&make(Folder::new()))));
    assert_eq!(digests.chain([original]).collect::<BTreeSet<_>>().len(), changes.len() + 1);
}

#[test]
fn an_edit_cannot_get_into_an_image_named_for_other_bytes() {
    let (folder, parent) = (Folder::new(), TempDir::new().unwrap());
    let plan = folder.write("a/first", "1").write("second", "2").plan().unwrap();
    let staged = plan.stage(parent.path()).unwrap();
    folder.write("second", "edited");
    assert_eq!(fs::read_to_string(staged.path().join("second")).unwrap(), "2");
    drop(staged);
    std::assert_matches!(plan.stage(parent.path()), Err(Error::Changed(file)) if file.ends_with("second"));
    assert!(is_empty(parent.path()));
}

#[test]
fn each_build_has_a_private_copy_and_the_context_is_never_written() {
    let (folder, parent) = (Folder::new(), TempDir::new().unwrap());
    let listing = || output(Command::new("find").arg(&folder.root).args(["-printf", "%p %m %T@\n"]));
    let (before, plan) = (listing(), folder.plan().unwrap());
    let [first, second] = [(); 2].map(|()| plan.stage(parent.path()).unwrap());
    assert_eq!(first.path().parent().unwrap().metadata().unwrap().mode() & 0o777, 0o700);
    drop(first);
    assert!(second.zip().unwrap().exists());
    assert_eq!(listing(), before);
}

#[test]
fn the_image_is_the_users_with_the_shim_as_its_command() {
    let folder = Folder::new();
    folder.write("Dockerfile", "FROM mine:1\nENTRYPOINT [\"train\"]").write("code", "");
    let ours = "\n\nCOPY .preflight-ping.py /opt/preflight/ping.py\nEXPOSE 8080\nENTRYPOINT []\n\
                CMD [\"python3\", \"-I\", \"/opt/preflight/ping.py\"]\n";
    assert_eq!(folder.archive()[DOCKERFILE].1, format!("FROM mine:1\nENTRYPOINT [\"train\"]{ours}"));

    let both = Settings { agentcore_image: Some("registry:5000/team/Base:2".into()), ..folder.settings() };
    let prebuilt = archive(&plan(both.clone()));
    assert_eq!(prebuilt[DOCKERFILE].1, format!("FROM registry:5000/team/Base:2{ours}"));
    assert_eq!(prebuilt.keys().collect::<Vec<_>>(), [SHIM, DOCKERFILE]);
    assert_eq!(plan(both.clone()).name(), "base");
    assert_eq!(archive(&plan(Settings { agentcore_force_build: true, ..both })), folder.archive());

    let default = plan(Settings::default());
    assert!(archive(&default)[DOCKERFILE].1.ends_with(ours) && default.warnings().is_empty());
}

#[test]
fn a_base_whose_tag_can_move_gets_a_warning() {
    let of = |image: String| plan(Settings { agentcore_image: Some(image), ..Settings::default() });
    assert!(of("python:3".into()).warnings()[0].contains("a newer python:3 will not be noticed"));
    assert!(of(format!("python@sha256:{}", "0".repeat(64))).warnings().is_empty());
}

#[test]
fn any_folders_name_gives_a_valid_tag() {
    let long = "a".repeat(39);
    for (folder, name) in [("My Tools_v2!", "my-tools-v2"), ("工具", "image"), (&format!("{long}.bc"), &long)] {
        let plan = Folder::named(folder).plan().unwrap();
        assert_eq!(plan.tag(), format!("preflight-{name}-{}", &plan.digest()[..16]));
    }
}
