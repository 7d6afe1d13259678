//! What is accepted and refused at the start.

use std::{fs, time::Duration};

use preflight_model::{Limits, Price};

use crate::rig::{KEY, done, flags, lines, load};

const KEYS: [(&str, &str); 3] = [("GEMINI_API_KEY", KEY), ("ANTHROPIC_API_KEY", KEY), ("OPENAI_API_KEY", KEY)];

#[test]
fn a_key_alone_names_no_model() {
    assert!(load("--max-turns 3 --max-cost 1", &KEYS).unwrap().is_none());
}

#[test]
fn limits_default_to_40_calls_2_hours_and_3_runs() {
    let limits = |calls, minutes, cost_usd, slice_runs| Limits {
        model_calls: calls,
        wallclock: Duration::from_mins(minutes),
        cost_usd,
        slice_runs,
    };
    assert_eq!(flags("").unwrap().limits(), limits(40, 120, None, 3));
    let given = flags("--max-turns 8 --max-wallclock 1h30m --max-cost 0.5 --max-slice-runs 1").unwrap();
    assert_eq!(given.limits(), limits(8, 90, Some(0.5), 1));
}

#[test]
fn each_agent_has_its_own_model_and_price() {
    let line = "--provider gemini --checker-model a/small --max-cost 1 --model-price gemini-3.1-pro-preview=2/12,a/small=0.1/0";
    let models = load(line, &KEYS).unwrap().unwrap();
    let seats = [models.generator("d"), models.checker("d")].map(|model| (model.name(), model.price().unwrap()));
    assert_eq!(seats[0], ("gemini/gemini-3.1-pro-preview".into(), Price { input: 2.0, output: 12.0 }));
    assert_eq!(seats[1], ("gemini/a/small".into(), Price { input: 0.1, output: 0.0 }));
    assert!(!format!("{models:?}").contains(KEY));
}

#[test]
fn a_script_takes_one_seat_and_something_must_take_the_other() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, lines(&[&[done()]])).unwrap();
    let path = file.path().display();
    let names = |line: String| {
        load(&line, &KEYS).map(Option::unwrap).map(|models| [models.generator("d").name(), models.checker("d").name()])
    };
    assert_eq!(
        names(format!("--generator-script {path} --checker-script {path} --max-cost 1")).unwrap(),
        ["script"; 2]
    );
    let mixed = names(format!("--generator-script {path} --provider openai --checker-model m"));
    assert_eq!(mixed.unwrap(), ["script", "openai/m"]);
    let alone = names(format!("--generator-script {path}"));
    assert_eq!(alone.unwrap_err(), "--generator-script needs --checker-script or --provider");
}

#[test]
fn flags_that_cannot_work_are_refused_with_the_cause() {
    for (line, expected) in [
        ("--provider gemini --max-cost 5", "--max-cost needs the price of gemini-3.1-pro-preview"),
        ("--provider openai --model a --checker-model b --model-price a=1/2 --max-cost 5", "the price of b"),
        ("--model m", "--model needs --provider"),
        ("--record-scripts here", "--record-scripts needs --provider"),
        ("--provider anthropic", "--provider anthropic needs --model"),
        ("--provider vertex", "--provider vertex needs GOOGLE_CLOUD_PROJECT"),
        ("--provider gemini --model-base-url localhost:8080", "starts with https://"),
        ("--provider gemini --model-base-url http://models.invalid", "unencrypted"),
        ("--provider gemini --model-base-url https://me:word@models.invalid", "user name or password"),
        ("--provider gemini --checker-script /nowhere/c.jsonl", "cannot replay /nowhere/c.jsonl: No such file"),
        ("--max-cost 0", "for no limit, leave the flag out"),
        ("--max-cost NaN", "expected dollars"),
        ("--model-price m=2", "as in my-model=2/12"),
        ("--model-price m=-1/2", "as in my-model=2/12"),
        ("--max-wallclock 30", "such as 90s"),
        ("--max-turns 0", "--max-turns"),
    ] {
        let message = load(line, &KEYS).unwrap_err();
        assert!(message.contains(expected), "{line}: {message}");
    }
}

#[test]
fn a_missing_or_unusable_key_is_refused_without_being_shown() {
    for (provider, variable, expected) in [
        ("gemini", ("GOOGLE_API_KEY", " \n"), "needs a key in GOOGLE_API_KEY or GEMINI_API_KEY"),
        ("anthropic", ("OPENAI_API_KEY", "hidden"), "needs a key in ANTHROPIC_API_KEY"),
        ("openai", ("OPENAI_API_KEY", "hidden\nhidden"), "cannot use OPENAI_API_KEY"),
        ("vertex", ("GOOGLE_APPLICATION_CREDENTIALS", "{\"private_key\": \"hidden\"}"), "No such file"),
    ] {
        let message = load(&format!("--provider {provider} --model m"), &[variable]).unwrap_err();
        assert!(message.contains(expected) && !message.contains("hidden"), "{message}");
    }
    assert!(load("--provider gemini", &[("GOOGLE_API_KEY", "from-a-file\n")]).is_ok());
}
