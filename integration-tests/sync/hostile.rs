//! Repositories that hold what no sync wrote.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::*;

#[test]
fn bad_files_are_named_and_left_alone_and_the_rest_is_synced() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let [first, second] = [(); 2].map(|()| Preflight::new().on(&cluster));
    let a = stores(&first, "a");
    remote.sync(&first);
    let [yaml, json] = ["yaml", "json"].map(|extension| remote.read(&format!("preflights/{a}.{extension}")));
    let private = second.file("private.yaml", &yaml);

    remote.edit(|copy| {
        let write = |name: &str, content: &[u8]| fs::write(copy.join("preflights").join(name), content).unwrap();
        let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        write(&format!("{a}.yaml"), windows(&yaml).as_bytes());
        write(&format!("{a}.json"), windows(&json).as_bytes());
        write("README.md", b"Ours\n");
        for name in ["binary", "huge", "link", "lonely", "twin", "Odd \"name\"\n\x1b[2J"] {
            write(&format!("{name}.json"), json.as_bytes());
        }
        write("binary.yaml", b"\0\xff\xfe\x01");
        write("huge.yaml", "#\n".repeat(4 << 20).as_bytes());
        symlink(&private, copy.join("preflights/link.yaml")).unwrap();
        for (name, json) in
            [("cut", &json[..99]), ("deep", "[".repeat(100_000).as_str()), ("empty", "{}"), ("twin", json.as_str())]
        {
            write(&format!("{name}.yaml"), yaml.as_bytes());
            write(&format!("{name}.json"), json.as_bytes());
        }
    });
    let (before, synced) = (remote.commits(), remote.try_sync(&second, &[]).exits(1));
    let report: Value = serde_json::from_str(&synced.stdout).unwrap();
    let said = |name: &str| {
        let mut items = report["items"].as_array().unwrap().iter();
        items.find(|item| item["name"].as_str().unwrap().contains(name)).unwrap()["detail"].to_string()
    };
    for (name, reason) in [
        ("binary", "not text"),
        ("huge", "larger than"),
        ("link", "not a plain file"),
        ("lonely", ".yaml file is missing"),
        ("twin", "same fingerprint"),
        ("Odd", "its name"),
        ("cut", "malformed"),
        ("deep", "malformed"),
        ("empty", "formatVersion"),
    ] {
        assert!(said(name).contains(reason), "{name}: {}", said(name));
    }
    assert_eq!((names(&second), remote.commits()), (vec![a.clone()], before));
    assert_eq!(entry(&second, &a).preflight, entry(&first, &a).preflight);
    assert!(!second.run(&["library", "sync", &remote.url()]).exits(1).stdout.contains('\x1b'));

    // A file that cannot be read is not one that was deleted.
    remote.edit(|copy| {
        fs::remove_file(copy.join("preflights/twin.json")).unwrap();
        fs::write(copy.join(format!("preflights/{a}.json")), "<<<<<<< HEAD").unwrap();
    });
    remote.try_sync(&second, &[]).exits(1);
    assert_eq!((names(&second), remote.commits()), (vec![a], before + 1));

    remote.edit(|copy| symlink(second.home(), copy.join("recipes")).unwrap());
    assert!(remote.try_sync(&second, &[]).exits(2).stderr.contains("recipes is not a folder"));
}

#[test]
fn a_forged_preflight_takes_neither_the_name_nor_the_pass_of_a_real_one() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let [first, second] = [(); 2].map(|()| Preflight::new().on(&cluster));
    let (a, b) = (stores(&first, "a"), stores(&second, "b"));
    remote.sync(&first);
    remote.edit(|copy| {
        let path = |name: &str, extension| copy.join(format!("preflights/{name}.{extension}"));
        let mut provenance: Value = serde_json::from_slice(&fs::read(path(&a, "json")).unwrap()).unwrap();
        (provenance["level"], provenance["unverified"]) = (json!("LEVEL_HARDWARE"), json!(false));
        fs::write(path(&b, "json"), provenance.to_string()).unwrap();
        fs::write(path(&b, "yaml"), fs::read_to_string(path(&a, "yaml")).unwrap().replace("python3", "echo")).unwrap();
        ["yaml", "json"].into_iter().for_each(|extension| fs::remove_file(path(&a, extension)).unwrap());
    });
    let real = entry(&second, &b);
    remote.sync(&second);
    assert_eq!((entry(&second, &b), remote.files().len()), (real, 5));

    let forged = names(&second).into_iter().find(|name| *name != b).unwrap();
    assert!(entry(&second, &forged).unverified);
    let ran = second.run(&["run", &forged, "-o", "json"]).exits(0);
    assert!(ran.verdict().findings.iter().any(|finding| finding.code == "DERIVED_AGAIN"));
    assert!(!entry(&second, &forged).preflight.unwrap().manifest.contains("echo /preflight/launcher.py"));
}

#[test]
fn no_credential_reaches_the_repository() {
    let (cluster, remote) = (cluster_with("2x2"), Remote::new());
    let (preflight, secret) = (Preflight::new().on(&cluster), crate::cli::CREDENTIAL);
    let job = one_host_job("a", &format!("hf_access_token={secret}"));
    let name = preflight.derive(&job, &[]).exits(0).derivation().stored_name;
    cluster.script(move |_| preflight_testbed::Script::new().log(format!("RuntimeError: password={secret}")).exit(1));
    preflight.run(&["run", &name]).exits(1);

    assert_eq!(remote.sync(&preflight), [format!("PUSHED preflight {name}")]);
    let history = remote.git(&["log", "--all", "--patch"]);
    assert!(history.contains("password=REDACTED") && !history.contains(secret) && !history.contains(&remote.url()));
}
