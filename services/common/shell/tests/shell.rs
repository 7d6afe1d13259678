//! Tracing and editing, checked against what bash itself then does.

use std::process::Command;

use preflight_shell::{Call, Editor, EnvValue, Error, Loop, Process, Trace, quote, shown};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

fn bash(script: &str) -> Process {
    Process { argv: ["bash", "-c", script].map(String::from).into(), ..Process::default() }
}

fn trainer(trace: &Trace) -> Option<&Call> {
    trace.calls.iter().find(|call| call.name() == "train")
}

fn arguments(process: Process) -> Vec<String> {
    let trace = Trace::of(process).unwrap();
    trainer(&trace).unwrap().arguments().map(|argument| shown(argument).replace("…", "?")).collect()
}

/// Sets `steps`, drops `save` and appends `added`.
fn shrink(process: Process, steps: &str, added: &str) -> Result<Process, Error> {
    let trace = Trace::of(process)?;
    let mut editor = Editor::new(&trace);
    let call = trainer(&trace).ok_or(Error::Syntax("no trainer".into()))?;
    for word in &call.words {
        match word.value.split_once('=') {
            Some(("steps", _)) => editor.replace(word, &[&format!("steps={steps}")])?,
            Some(("save", _)) => editor.replace(word, &[])?,
            _ => {}
        }
    }
    editor.append(call, &[added])?;
    editor.finish()
}

fn shrunk(script: &str) -> String {
    shrink(bash(script), "1", "data=fake").unwrap().argv.remove(2)
}

/// The arguments that `train` really gets. The only `$(NAME)` in these tests is escaped, so the kubelet's part is `$$`.
fn executed(process: &Process) -> Vec<String> {
    let argv: Vec<String> = process.argv.iter().map(|argument| argument.replace("$$", "$")).collect();
    let output = Command::new(&argv[0])
        .args(&argv[1..])
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .env("HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("BASH_FUNC_train%%", r#"() { for a in "$@"; do printf '%s\0' "$a"; done; }"#)
        .output()
        .unwrap();
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(String::from).collect()
}

#[test]
fn only_the_words_meant_are_changed() {
    for (script, expected) in [
        ("# steps=9\ntrain steps=9", "# steps=9\ntrain steps=1 data=fake"),
        ("echo steps=9; train a='x y' steps=9 | tee log", "echo steps=9; train a='x y' steps=1 data=fake | tee log"),
        ("train \\\n  save=x \\\n  steps=9 \\\n  b=2\nls", "train \\\n  steps=1 \\\n  b=2 data=fake\nls"),
        ("(cd é && train steps=9 save=x) & wait", "(cd é && train steps=1 data=fake) & wait"),
        ("train 2>&1 steps=9 >log", "train 2>&1 steps=1 data=fake >log"),
        ("N=9; train steps=$N other=$N", "N=9; train steps=1 other=$N data=fake"),
        ("( ( train steps=9 ) )", "( ( train steps=1 data=fake ) )"),
    ] {
        assert_eq!(shrunk(script), expected);
    }
}

#[test]
fn arguments_held_elsewhere_are_edited_where_they_are_written() {
    for (script, expected) in [
        ("A='steps=9 save=x b=2'; train $A", "A='steps=1 b=2'; train $A data=fake"),
        ("A='steps=9 b=2'; A+=' c=3 save=x'; train $A", "A='steps=1 b=2'; A+=' c=3'; train $A data=fake"),
        (
            "A=(\n steps=9 # n\n 'b=x y'\n); train \"${A[@]}\"",
            "A=(\n steps=1 # n\n 'b=x y'\n); train \"${A[@]}\" data=fake",
        ),
        ("C='train steps=9'; eval \"$C\"", "C='train steps=1'; eval \"$C data=fake\""),
        ("C='train steps=9'; eval $C", "C='train steps=1'; eval $C' data=fake'"),
        ("N=9; bash -c \"train b=$N\"; echo $N", "N=9; bash -c \"train b=$N data=fake\"; echo $N"),
        ("N=9; exec bash -xc \"train steps=$N b='x'\"", "N=9; exec bash -xc \"train steps=1 b='x' data=fake\""),
        ("cat >r.sh <<'E'\ntrain steps=9\nE\nsh ./r.sh", "cat >r.sh <<'E'\ntrain steps=1 data=fake\nE\nsh ./r.sh"),
        ("A=('steps=9 b=2' ''); train ${A[@]}", "A=('steps=1 b=2' ''); train ${A[@]} data=fake"),
        ("bash <<E\ntrain steps=9\nE", "bash <<E\ntrain steps=1 data=fake\nE"),
    ] {
        assert_eq!(shrunk(script), expected);
    }
}

#[test]
fn the_environment_mounted_files_and_positional_arguments_are_followed() {
    let process = Process {
        argv: ["sh", "-c", "/scripts/run.sh \"$@\" $(MORE)", "zero", "steps=9", "save=x"].map(String::from).into(),
        env: vec![("MORE".into(), EnvValue::Literal("steps=8 b=2".into()))],
        files: vec![("/scripts/run.sh".into(), "#!/bin/bash\ntrain \"$@\"\n".into())],
        ..Process::default()
    };
    assert_eq!(arguments(process.clone()), ["steps=9", "save=x", "steps=8", "b=2"]);
    let edited = shrink(process, "1", "data=fake").unwrap();
    assert_eq!(edited.argv[3..], ["zero", "steps=1"]);
    assert_eq!(edited.env[0].1, EnvValue::Literal("steps=1 b=2".into()));
    assert_eq!(edited.files[0].1, "#!/bin/bash\ntrain \"$@\" data=fake\n");
}

#[test]
fn kubernetes_expands_only_names_that_it_knows() {
    let mut process = bash("train a=$(A) b=$(date) c=$$(A) d=$(RANK)");
    process.env = vec![("A".into(), EnvValue::Literal("1".into())), ("RANK".into(), EnvValue::Unknown)];
    assert_eq!(arguments(process), ["a=1", "b=?", "c=?", "d=?"]);
}

#[test]
fn values_that_depend_on_the_run_are_unknown() {
    for script in [
        "train $A",
        "A=1; if x; then A=2; fi; train $A",
        "A=1; [ -n \"$B\" ] && A=2; train $A",
        "A=1; x || A=2; train $A",
        "A=1; read A; train $A",
        "A=1; f() { A=2; }; train $A",
        "A=1; ((A++)); train $A",
        "for A in 1 2; do train $A; done",
        "(A=1); train $A",
        "A=1 train $A",
        "train `date`",
    ] {
        assert_eq!(arguments(bash(script)), ["?"], "{script}");
    }
}

#[test]
fn a_call_knows_its_circumstances() {
    let trace = Trace::of(bash(
        "exec 2>err; cd /app/x/..; { timeout 5 env A=1 train >log | tee t; } & while true; do sleep 1; done; trap 'up' EXIT",
    ))
    .unwrap();
    let named = |name| trace.calls.iter().find(|call| call.name() == name).unwrap();
    let train = named("train");
    assert_eq!(train.outputs.iter().map(|output| &output.path).collect::<Vec<_>>(), ["err", "log"]);
    assert_eq!((train.directory.as_str(), train.background, train.repeats), ("/app", true, None));
    assert!(named("tee").follows(train) && !train.follows(named("tee")));
    assert_eq!(named("sleep").repeats, Some(Loop::Endless));
    assert!(named("up").deferred);
    assert_eq!(trace.variable("A", 1).as_deref(), Some("1"));
}

#[test]
fn commands_assignments_and_redirections_can_be_taken_out() {
    let trace = Trace::of(bash("export A=1 B=2; train >log 2>&1 && timeout 9 up \\\n x $(date); ls")).unwrap();
    let mut editor = Editor::new(&trace);
    editor.assign(&trace.assignments[0], None).unwrap();
    editor.assign(&trace.assignments[1], Some("x y")).unwrap();
    editor.remove_output(&trace.calls[0].outputs[0]).unwrap();
    for call in trace.calls.iter().filter(|call| matches!(call.name(), "up" | "date")) {
        editor.replace_call(call, &["true"]).unwrap();
    }
    assert_eq!(editor.finish().unwrap().argv[2], "export _= B='x y'; train 2>&1 && true; ls");
}

#[test]
fn text_that_is_not_written_anywhere_is_not_edited() {
    for (script, value) in [("train ${A:-steps=9 b=2}", "1"), ("A='steps=9 b=2'; train $A", "x y")] {
        std::assert_matches!(shrink(bash(script), value, "c"), Err(Error::NotEditable(_)), "{script}");
    }
}

#[test]
fn scripts_past_a_limit_are_refused() {
    let nested = |open: &str, close: &str, depth| format!("{}train{}", open.repeat(depth), close.repeat(depth));
    for script in [
        "( ".repeat(25),
        nested("case x in x) ", ";; esac", 20),
        nested("if x; then ", "; fi", 5000),
        nested("$(", ")", 5000),
        nested("$(echo ')' ", ")", 5000),
        nested("${A:-", "}", 5000),
        nested("! ", "", 5000),
        nested("a[${A[$(", "", 6) + &")]}".repeat(6),
        nested("f() { ", "; }", 5000),
        "x\n".repeat(100_000),
        format!("A=0123456789; {}", "A=$A$A; ".repeat(60)),
        format!("A=(1 2); {}", "A+=(\"${A[@]}\"); ".repeat(60)),
        "A='eval \"$A\"'; eval \"$A\"".to_owned(),
    ] {
        std::assert_matches!(Trace::of(bash(&script)), Err(Error::Limit(_)), "{}", &script[..20]);
    }
}

#[test]
fn scripts_that_fuzzing_found_to_hang_the_parser_are_declined() {
    for script in [r"(f>r<<'' ${E(>r <<'' ${x \", "x <<\"\" ${y", "${x <<  ${y", "x <\\\n<'' ${y"] {
        std::assert_matches!(Trace::of(bash(script)), Err(Error::Syntax(_)), "{script}");
    }
    assert_eq!(arguments(bash("echo '>>> a <<<'; cat << 'E' <<-\\F\nE\nF\ntrain $((1 << 2))")), ["?"]);
}

/// One way of writing a value as a word.
fn written(value: &str, style: u8) -> String {
    let escaped = |special: &dyn Fn(char) -> bool| -> String {
        value.chars().flat_map(|c| special(c).then_some('\\').into_iter().chain([c])).collect()
    };
    match style % 4 {
        1 => format!("\"{}\"", escaped(&|c| "\\\"$`".contains(c))),
        2 if !value.is_empty() && !value.contains('\n') => escaped(&|c| !c.is_alphanumeric() && c != '='),
        3 if value.chars().count() > 1 => {
            let (head, tail) = value.split_at(value.char_indices().nth(value.chars().count() / 2).unwrap().0);
            written(head, 1) + &written(tail, 0)
        }
        _ => quote(value),
    }
}

fn cases(default: u32) -> Config {
    let number = |name| std::env::var(name).ok().and_then(|value| value.parse().ok());
    Config {
        cases: number("PROPTEST_CASES").unwrap_or(default),
        rng_seed: RngSeed::Fixed(number("PROPTEST_RNG_SEED").unwrap_or(7).into()),
        failure_persistence: None,
        ..Config::default()
    }
}

const VALUE: &str = "[ab é\n'\"\\\\$`;&|()<>#*!{}~]{0,6}";

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn quoting_survives_edits_through_any_layers(
        values in [VALUE, VALUE, VALUE, VALUE, VALUE],
        styles in any::<[u8; 4]>(),
        layers in prop::collection::vec(any::<u8>(), 0..3),
    ) {
        let [kept, old, saved, new, added] = values;
        let given = [format!("a={kept}"), format!("save={saved}"), format!("steps={old}"), format!("z={kept}")];
        let words: Vec<String> = given.iter().zip(styles).map(|(value, style)| written(value, style)).collect();
        let mut script = format!("train {}", words.join(" "));
        for layer in layers {
            script = match layer % 3 {
                0 => format!("bash -c {}", written(&script, layer / 3)),
                1 => format!("eval {}", written(&script, layer / 3)),
                _ => format!("C={}; bash -c \"$C\"", written(&script, layer / 3)),
            };
        }
        let process = bash(&script.replace('$', "$$"));
        prop_assert_eq!(executed(&process), given.clone());
        // Declining is always allowed. A wrong edit never is.
        if let Ok(edited) = shrink(process, &new, &added) {
            prop_assert_eq!(executed(&edited), [given[0].clone(), format!("steps={new}"), given[3].clone(), added]);
        }
    }
}

const FRAGMENTS: &[&str] = &[
    "train",
    " ",
    " ",
    "steps=9",
    "save=x",
    "\n",
    ";",
    "&&",
    "||",
    "|",
    "&",
    "(",
    ")",
    "{ ",
    "; }",
    "'",
    "\"",
    "\\",
    "\\\n",
    "$",
    "$(",
    "${",
    "}",
    "$((",
    "))",
    "`",
    "$A",
    "A=",
    "A=(",
    "A+=",
    "\"${A[@]}\"",
    "\"$@\"",
    "bash -c ",
    "eval ",
    "<<E\n",
    "<<-'E'\n",
    "\nE\n",
    "<<<",
    ">",
    "2>&1",
    "&>",
    ">(",
    "<(",
    "#",
    "é",
    "if ",
    "; then ",
    "; fi",
    "case x in ",
    ";;",
    "esac",
    "for A in ",
    "; do ",
    "; done",
    "f() ",
    "[[ ",
    " ]]",
    "[",
    "]",
    "export ",
    "env ",
    "trap ",
    "cat",
    "~",
    ":-",
    "$'",
    "\t",
    "99999999999",
    "@(",
    "!",
];

proptest! {
    #![proptest_config(cases(3000))]

    #[test]
    fn no_script_makes_the_editor_panic(fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..24)) {
        if let Ok(edited) = shrink(bash(&fragments.concat()), "1", "data=fake") {
            prop_assert!(edited.argv[2].contains("data=fake"));
        }
    }
}
