//! What a user of kubectl expects of any command line.

use std::{fs, io, os::unix::fs::symlink, process::Command};

use preflight_testbed::tools;

use super::{JOBSET, assert_says};
use crate::support::{Preflight, binary};

fn configured(text: impl AsRef<[u8]>) -> Preflight {
    let preflight = Preflight::new();
    fs::create_dir_all(preflight.home().join(".config/preflight")).unwrap();
    preflight.file(".config/preflight/config.yaml", text);
    preflight
}

fn manifest(preflight: &Preflight, flags: &[&str]) -> String {
    preflight.derive(JOBSET, flags).exits(0).derivation().preflight.unwrap().manifest
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_config_file() {
    let preflight =
        configured("\u{feff}# mine\r\nsteps: 3\r\nnamespace: filed\r\ntrust-tags: true\r\nlisten: 127.0.0.1:0\r\n");
    assert_says(&manifest(&preflight, &[]), &["steps=3", "namespace: filed"]);
    let preflight = preflight.env("PREFLIGHT_STEPS", "4");
    assert_says(&manifest(&preflight, &[]), &["steps=4", "namespace: filed"]);
    assert_says(&manifest(&preflight, &["--steps", "5", "-n", "typed"]), &["steps=5", "namespace: typed"]);
    assert_says(&manifest(&preflight, &["--config", "/dev/null"]), &["namespace: test-preflight"]);
    let job = preflight.file("job.yaml", JOBSET);
    assert_says(
        &preflight.run(&["-n", "first", "derive", "-oyaml", "--", &job]).exits(0).stdout,
        &["namespace: first"],
    );
    preflight.run(&["library", "list"]).exits(0);

    // A server's operator makes these choices, so the file's give way.
    let server = Preflight::new().serve(&[]);
    let flags = ["--server", &server.url(), "--token-file", &server.token_file, "--level", "static"];
    assert_says(&manifest(&preflight, &flags), &["steps=4", "namespace: test-preflight"]);
}

#[test]
fn a_bad_config_file_is_refused_by_its_name_and_key() {
    for (text, says) in [
        ("contxt: test", "`contxt` is not a setting; is it `context`?"),
        ("request-id: always", "`request-id` is not a setting"),
        ("steps: many", "--steps"),
        ("steps: [1, 2]", "`steps` must be"),
        ("no-reuse: maybe", "`no-reuse` must be true or false"),
        ("steps: 1\nsteps: 2", "steps"),
        ("- steps", "config.yaml"),
    ] {
        assert_says(&configured(text).derive(JOBSET, &[]).exits(2).stderr, &["config.yaml", says]);
    }
    assert_says(&Preflight::new().derive(JOBSET, &["--config", "absent.yaml"]).exits(2).stderr, &["absent.yaml"]);
    configured("# nothing yet\n").derive(JOBSET, &[]).exits(0);
}

#[test]
fn the_working_folder_supplies_no_settings() {
    let preflight = configured("cluster-policy: policy.yaml");
    preflight.file(".config/preflight/policy.yaml", "{}");
    fs::create_dir_all(preflight.home().join("preflight")).unwrap();
    for name in ["policy.yaml", "config.yaml", "preflight.yaml", ".preflight.yaml", "preflight/config.yaml"] {
        preflight.file(name, "context: production");
    }
    preflight.derive(JOBSET, &[]).exits(0);
    preflight.env("XDG_CONFIG_HOME", ".").derive(JOBSET, &[]).exits(0);
    let homeless = configured("context: production").env("HOME", ".");
    homeless.derive(JOBSET, &[]).exits(0);
}

#[test]
fn kubectl_runs_it_as_a_plugin_under_that_name() {
    let preflight = Preflight::new();
    symlink(binary(), preflight.home().join("kubectl-preflight")).unwrap();
    preflight.file("job.yaml", JOBSET);
    let kubectl = |arguments: &[&str]| {
        let mut kubectl = Command::new(tools::program("kubectl"));
        kubectl.env_clear().env("HOME", preflight.home()).env("PATH", preflight.home()).current_dir(preflight.home());
        let output = kubectl.arg("preflight").args(arguments).output().unwrap();
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    assert_says(&kubectl(&["--help"]).1, &["Usage: kubectl preflight [OPTIONS] <COMMAND>"]);
    assert_says(
        &kubectl(&["derive", "-h"]).1,
        &["Usage: kubectl preflight derive", "  kubectl preflight derive job.yaml"],
    );
    let (code, derived) = kubectl(&["derive", "job.yaml", "-n", "mine", "-o", "yaml"]);
    assert!(code == Some(0) && derived.contains("namespace: mine"), "{derived}");
    assert_eq!(kubectl(&["derive", "absent.yaml"]).0, Some(2));
}

#[test]
fn bash_completes_commands_flags_and_their_values() {
    let preflight = Preflight::new();
    let script = preflight.file("script", preflight.run(&["completion", "bash"]).exits(0).stdout);
    for (typed, offered) in [("doc", "doctor"), ("derive --lev", "--level"), ("derive --level adm", "admitted")] {
        let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _preflight preflight "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
        let output = Command::new("bash").args(["-c", complete, &script, "preflight"]).args(typed.split(' ')).output();
        assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap().trim(), offered);
    }
    for shell in ["zsh", "fish", "powershell"] {
        assert_says(&preflight.run(&["completion", shell]).exits(0).stdout, &["run-timeout"]);
    }
}

#[test]
fn no_color_wins_even_over_forced_colours() {
    let coloured = Preflight::new().env("CLICOLOR_FORCE", "1");
    let job = coloured.file("job.yaml", JOBSET);
    for command in [&["derive", &job][..], &["doctor"], &["--help"], &["derive", "absent.yaml"]] {
        let has_colour = |preflight: &Preflight| {
            let outcome = preflight.run(command);
            (outcome.stdout + &outcome.stderr).contains('\x1b')
        };
        assert!(has_colour(&coloured) && !has_colour(&coloured.clone().env("NO_COLOR", "1")), "{command:?}");
    }
}

#[test]
fn no_command_minds_that_its_readers_have_left() {
    let preflight = Preflight::new();
    preflight.file("job.yaml", JOBSET);
    let derived = preflight.derive(JOBSET, &[]).exits(0).derivation();
    preflight.file("candidate.yaml", derived.preflight.unwrap().manifest);
    let commands = format!(
        "--help; --version; completion zsh; doctor; derive job.yaml; check candidate.yaml --source job.yaml; \
         lookup job.yaml; library list; library recipes list -ojson; library notes list -ojson; \
         derivations list; derivations show {0}; derivations report {0}; \
         derivations events {0} -ojson; derivations cancel {0}; \
         sandbox backends; sandbox exec --sandbox none pwd",
        derived.id
    );
    for (command, code) in
        commands.split("; ").map(|command| (command, 0)).chain([("derive absent", 2), ("nonsense", 2)])
    {
        let closed = || io::pipe().unwrap().1;
        let status =
            preflight.command(&command.split(' ').collect::<Vec<_>>()).stdout(closed()).stderr(closed()).status();
        assert_eq!(status.unwrap().code(), Some(code), "{command}");
    }
}
