//! Against a real Docker engine. No image is pulled.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    process::Command,
};

use preflight_fake_aws::FakeAws;
use preflight_image::{Builder, Error, Publisher, Settings};
use preflight_testbed::require;
use serde_json::{Value, json};
use uuid::Uuid;

use super::rig::{DOCKERFILE, Folder, SHIM, output, plan};

fn shell(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-eo", "pipefail", "-c", script]);
    command
}

/// A name for a test's images, all of which are removed on drop.
struct Images(String);

impl Images {
    fn new() -> Self {
        Self(format!("preflight-test-{}", Uuid::new_v4()))
    }

    fn names(&self) -> Vec<String> {
        let all = output(&mut shell("docker images --format '{{.Repository}}:{{.Tag}}'"));
        all.lines().filter(|name| name.contains(&self.0)).map(Into::into).collect()
    }

    /// Publishes an image with a base of the test's own.
    async fn publish(&self, fake: &FakeAws) -> Result<String, Error> {
        let (folder, name) = (Folder::new(), &self.0);
        // `docker import` would label it with this machine's architecture.
        let load = r#"tar -cf layer.tar Dockerfile; layer=sha256:$(sha256sum < layer.tar | cut -d' ' -f1)
            sed -i "s/LAYER/$layer/" config.json; tar -c layer.tar *.json | docker load"#;
        let rootfs = json!({ "type": "layers", "diff_ids": ["LAYER"] });
        let config = json!({ "os": "linux", "architecture": "arm64", "author": name, "config": {}, "rootfs": rootfs });
        let base = json!([{ "Config": "config.json", "RepoTags": [format!("{name}:base")], "Layers": ["layer.tar"] }]);
        folder.write("config.json", &config.to_string()).write("manifest.json", &base.to_string());
        output(shell(load).current_dir(&folder.root));
        folder.write("Dockerfile", &format!("FROM {name}:base\nCOPY . /code\nENTRYPOINT [\"train\"]"));
        folder.write("kept", "").write("secret", "").write(".dockerignore", "*\n!kept");
        let agentcore_repository = Some(name.clone());
        let settings = Settings { agentcore_builder: Builder::Auto, agentcore_repository, ..folder.settings() };
        Publisher::new(fake.client()).publish(&plan(settings)).await
    }
}

impl Drop for Images {
    fn drop(&mut self) {
        let _ = Command::new("docker").arg("rmi").args(self.names()).output();
    }
}

/// What an image has below a folder. A directory's name ends in `/`.
fn files(image: &str, folder: &str) -> BTreeSet<String> {
    let list = format!(
        "made=$(docker create {image} none 2>/dev/null); trap 'docker rm $made >/dev/null' EXIT
         docker cp $made:/{folder} - | tar -t --quoting-style=literal"
    );
    let listing = output(&mut shell(&list));
    let names = listing.lines().filter_map(|line| line.split_once('/')).map(|(_, name)| name);
    names.filter(|name| !name.is_empty()).map(Into::into).collect()
}

#[tokio::test]
async fn the_engine_builds_the_image_and_pushes_it_to_the_registry() {
    require!(Docker);
    let (fake, images) = (FakeAws::start(), Images::new());
    let uri = images.publish(&fake).await.unwrap();
    assert!(fake.build().has_image(&uri) && fake.build().builds().is_empty());

    let pushed = images.names().into_iter().find(|name| name.starts_with("127.0.0.1:")).unwrap();
    let image: Value = serde_json::from_str(&output(Command::new("docker").args(["inspect", &pushed]))).unwrap();
    let (digests, config) = (image[0]["RepoDigests"].to_string(), &image[0]["Config"]);
    assert!(digests.contains(uri.split_once('@').unwrap().1), "{digests}");
    assert_eq!(config["Cmd"], json!(["python3", "-I", "/opt/preflight/ping.py"]));
    assert_eq!((config["Entrypoint"].get(0), &config["ExposedPorts"]), (None, &json!({ "8080/tcp": {} })));
    assert_eq!(files(&pushed, "opt"), ["preflight/", "preflight/ping.py"].map(String::from).into());
    assert_eq!(files(&pushed, "code"), [SHIM, DOCKERFILE, "kept"].map(String::from).into());
}

const NAMES: [&str; 12] = ["a", "b", "ab", "a.pem", ".env", "k1", "k2", "!a", "a b", "é", "a+b", "[a]"];
const WILDCARDS: [&str; 22] = [
    "*", "*", "**", "**", "?", "a*", "*.pem", "**.pem", "a**", "**b*", "k[0-9]", "k[^1]", "[!a]*", "[a-b]?", "a[.]pem",
    "\\!a", "\\[a\\]", "a\\ b", "^a*", ".", "..", "",
];

/// Choices that follow from a seed.
struct Random(u64);

impl Random {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        self.0 = BuildHasherDefault::<DefaultHasher>::new().hash_one(self.0);
        choices[self.0 as usize % choices.len()].clone()
    }
}

fn generate(seed: u64) -> (Folder, String) {
    let (mut random, folder) = (Random(seed), Folder::new());
    let mut paths: Vec<Vec<&str>> = Vec::new();
    let mut directories = vec![Vec::new()];
    for _ in 0..60 {
        let path = [&random.pick(&directories)[..], &[random.pick(&NAMES)]].concat();
        if !paths.contains(&path) {
            let is_directory = path.len() < 4 && random.pick(&[true, false, false]);
            folder.write(&(path.join("/") + if is_directory { "/" } else { "" }), "");
            directories.extend(is_directory.then(|| path.clone()));
            paths.push(path);
        }
    }
    // Each rule is a real path with some names blurred, so that most rules match something.
    let mut rules = String::new();
    for index in 0..random.pick(&[2, 4, 6, 9]) {
        let path = random.pick(&paths);
        let names = path.iter().map(|&name| if random.pick(&[true, false]) { name } else { random.pick(&WILDCARDS) });
        let pattern = names.collect::<Vec<_>>().join("/");
        let prefixes = if index == 0 { &["", "/"][..] } else { &["", "", " ", "/", "**/", "#", "!", "!", "!", "! /"] };
        let (prefix, suffix) = (random.pick(prefixes), random.pick(&["", "", "/", " ", "\r"]));
        let rule = format!("{prefix}{pattern}{suffix}\n");
        // Chance can give a lone `!`, or one that Docker misreads. Nothing else may be refused.
        match folder.write(".dockerignore", &rule).plan() {
            Ok(_) => rules += &rule,
            Err(error) => std::assert_matches!(error, Error::Pattern { reason, .. } if reason.contains('!'), "{rule}"),
        }
    }
    // The classic builder, unlike BuildKit, enters an ignored directory only if a `!` rule spells out its name.
    // These rules do, and match nothing.
    for directory in &directories[1..] {
        rules += &format!("!{}/nothing\n", directory.join("/"));
    }
    folder.write("Dockerfile", "FROM scratch\nCOPY . /context").write(".dockerignore", &rules);
    (folder, rules)
}

fn agree_with_the_engine(seeds: std::ops::Range<u64>) {
    let (mut kept, mut ignored) = (0, 0);
    for seed in seeds {
        let ((folder, rules), images) = (generate(seed), Images::new());
        output(Command::new("docker").args(["build", "--no-cache", "--tag", &images.0]).arg(&folder.root));
        let is_the_cases = |name: &String| !name.contains("ocker") && name != SHIM;
        let ours: BTreeSet<_> = folder.archive().into_keys().filter(is_the_cases).collect();
        let theirs: BTreeSet<_> = files(&images.0, "context").into_iter().filter(is_the_cases).collect();
        let differing: Vec<_> = ours.symmetric_difference(&theirs).map(|name| (name, ours.contains(name))).collect();
        assert!(differing.is_empty(), "seed {seed}, (path, whether we keep it): {differing:?}\n{rules}");
        kept += ours.len();
        ignored += folder.write(".dockerignore", "").archive().into_keys().filter(is_the_cases).count() - ours.len();
    }
    println!("{kept} paths kept and {ignored} ignored");
    assert!(kept * 10 > ignored && ignored * 10 > kept, "the cases are lopsided");
}

#[test]
fn ignore_rules_agree_with_the_engine() {
    require!(Docker);
    agree_with_the_engine(0..8);
}

#[test]
#[ignore = "slow"]
fn ignore_rules_agree_with_the_engine_on_many_more_cases() {
    require!(Docker);
    agree_with_the_engine(8..150);
}
