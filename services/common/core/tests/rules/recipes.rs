//! Recipes that users write.

use preflight_core::recipe::Recipe;
use serde_json::json;

use crate::fixtures::*;

#[test]
fn an_unknown_program_is_named_with_a_skeleton_that_works_once_finished() {
    let case =
        || Case::script("python /app/own.py --train_steps 900 --layers=8 --output_dir gs://b/o --note $'a\\nb: c'");
    let (verdict, skeleton) = case().stopped();
    let skeleton = skeleton.unwrap();
    assert!(verdict.summary.contains("/app/own.py") && skeleton.contains("\"layers\"  # \"8\""), "{skeleton}");

    case().recipe(&skeleton).stops("NEEDS_RECIPE", "not finished");
    let finished: String = skeleton.split_inclusive('\n').filter(|line| !line.starts_with("unavailable")).collect();
    assert_eq!(
        case().recipe(&finished).made().launched()[..6],
        ["/app/own.py", "--train_steps", "1", "--layers=8", "--output_dir", "/tmp/preflight"]
    );
}

#[test]
fn a_skeleton_counts_one_slice_and_takes_no_unnamed_bucket_for_output() {
    let case = || Case::script("python own.py --max-updates 900 --num-slices 2 --corpus gs://b/in --fast");
    let skeleton = case().stopped().1.unwrap();
    let kept = skeleton.split_once("keep:\n").unwrap().1;
    assert!(kept.contains("\"gs://b/in\": move it up") && kept.contains("\"fast\"  # a flag"), "{skeleton}");

    let finished: String = skeleton.split_inclusive('\n').filter(|line| !line.starts_with("unavailable")).collect();
    assert_eq!(case().recipe(&finished).made().launched()[1..5], ["--max-updates", "1", "--num-slices", "1"]);
}

#[test]
fn a_skeleton_has_every_step_logged() {
    let case = || Case::script("python own.py --steps 900 --log-interval 50 --log-level info");
    let finished = case().stopped().1.unwrap().replace("unavailable:", "#");
    assert_eq!(case().recipe(&finished).made().launched()[3..], ["--log-interval", "1", "--log-level", "info"]);
}

#[test]
fn a_recipe_sets_drops_and_adds_in_the_programs_own_spelling() {
    let made = Case::script("python own.py gs://in --max-steps 9 --files a b --lr -1 --resume")
        .recipe(
            "name: own\nmatch: {programs: [own.py], images: [example.com/trainer]}\narguments:\n\
         - {keys: ['#1'], replace: '{scratch}', reason: r}\n- {keys: [max_steps], set: '{steps}', reason: r}\n\
         - {keys: [files, 'res*'], drop: true, reason: r}\n- {keys: [fake], flag: true, reason: r}\n\
         - {keys: [note], set: \"it's $(x); `y`\", reason: r}\n- {keys: [absent], replace: x, reason: r}\n\
         env: [{keys: [MODE], set: $(off), reason: r}]",
        )
        .made();
    assert_eq!(made.launched().join("|"), "own.py|/tmp/preflight|--max-steps|1|--lr|-1|--fake|--note|it's $(x); `y`");
    assert_eq!(made.env("MODE"), "$$(off)");
    assert!(made.verified.recipe.is_some());
}

#[test]
fn a_recipe_whose_style_would_leave_the_production_value_is_refused() {
    let recipe = "name: own\nmatch: {programs: [own.py]}\narguments: [{keys: [max_steps], set: '{steps}', reason: r}]";
    let assigning = || Case::script("python own.py max-steps=900 layers=8");
    assigning().recipe(recipe).is_refused("`max-steps=`, which has no dashes. Add `style: assignments`");
    let mended = assigning().recipe(&format!("{recipe}\nstyle: assignments")).made();
    assert_eq!(mended.launched(), ["own.py", "max-steps=1", "layers=8"]);

    let mixed = Case::script("python own.py layers=8 --max-steps 900").recipe(recipe).made();
    assert_eq!(mixed.launched(), ["own.py", "layers=8", "--max-steps", "1"]);
}

#[test]
fn a_recipe_that_would_run_as_long_as_production_is_refused() {
    let case = |arguments: &str, rest: &str| {
        Case::script(&format!("python own.py {arguments}"))
            .recipe(&format!("name: own\nmatch: {{programs: [own.py]}}\n{rest}"))
    };
    for steps in ["101", "250_000", "1e6"] {
        case(&format!("--max-steps {steps}"), "keep: [max_steps]")
            .is_refused(&format!("it leaves `max_steps` at {steps}."));
    }
    assert_eq!(case("--max-steps 100 --width 4096", "").made().launched()[2], "100");
    assert_eq!(case("--rounds 900", "").made().verified.verdict.findings[0].code, "RUN_NOT_SHORTENED");
    for rule in ["{keys: [max_steps], set: '5', reason: r}", "{keys: [stop_after], set: '{steps}', reason: r}"] {
        case("--max-steps 900 --warmup-iters 200", &format!("arguments: [{rule}]")).made();
    }
}

#[test]
fn a_recipe_can_extend_a_shipped_one() {
    let case = Case::script("python prepare.py && python -m fork.train base.yml steps=9 upload=true");
    let made = case
        .recipe(
            "name: fork\nextends: maxtext\nmatch: {programs: [fork.train]}\ncompanions: [prepare.py]\n\
         arguments: [{keys: [upload], replace: 'false', reason: r}]",
        )
        .made();
    assert!(
        made.script().starts_with("python prepare.py && ")
            && made.script().contains("steps=1 upload=false dataset_type=synthetic")
    );
}

#[test]
fn no_recipe_can_mend_the_job() {
    let recipe = |rules: &str| format!("name: r\nmatch: {{programs: [MaxText.train]}}\nstyle: assignments\n{rules}");
    for rules in [
        "arguments: [{keys: [per_device_batch_size], set: '1', reason: r}]",
        "env: [{keys: [XLA_FLAGS], drop: true, reason: r}]",
    ] {
        assert!(Recipe::parse(&recipe(rules)).unwrap_err().message.contains("may not change"));
    }
    for rules in [
        "arguments: [{keys: ['*'], drop: true, reason: r}]",
        "env: [{keys: [M_PER_DEVICE_BATCH_SIZE], set: '1', reason: r}]",
        "arguments: [{keys: [base_emb_dim], set: '8', reason: r}]",
    ] {
        Case::script(&format!("{TRAIN} model_name=m"))
            .recipe(&recipe(rules))
            .is_refused("could pass where production fails");
    }
    let variables = Case::script(&format!("XLA_FLAGS=--x {TRAIN}"))
        .recipe(&recipe("env: [{keys: ['XLA*'], drop: true, reason: r}]"));
    variables.is_refused("could pass where production fails");
}

#[test]
fn a_bad_recipe_is_refused_with_its_cause() {
    for (text, why) in [
        ("name: r\nmatch: {}", "`match` needs"),
        ("name: r\nmatch: {programs: ['(']}", "regex"),
        ("name: r\nmatch: {programs: [x]}\nargumnets: []", "line 3"),
        ("name: r\nmatch: {programs: [x]}\narguments: [{keys: [a], reason: r}]", "exactly one"),
        ("name: r\nextends: nothing", "maxtext"),
    ] {
        let message = Recipe::parse(text).unwrap_err().message;
        assert!(message.contains(why), "{message}");
    }
}

#[test]
fn a_recipe_with_no_synthetic_data_says_so_and_does_not_apply() {
    Case::script("python sft.py --output_dir o --per_device_train_batch_size 1")
        .stops("NEEDS_RECIPE", "no synthetic data");
}

#[test]
fn a_word_after_an_overridden_option_goes_only_if_it_is_known_to_be_one_of_its_values() {
    let case = |arguments: &str| {
        Case::script(&format!("python own.py {arguments}")).recipe(
            "name: own\nmatch: {programs: [own.py]}\narguments:\n\
             - {keys: [max_steps], set: '{steps}', accepts: '\\d+', reason: r}\n\
             - {keys: [run_name, tags, data_path, eval_at_steps], drop: true, reason: r}\n\
             - {keys: [mirror], drop: true, accepts: '\\w+( \\w+)*', reason: r}",
        )
    };
    for arguments in ["--max_steps 900 large", "--run_name my large", "--eval_at_steps 1 2 large"] {
        case(arguments).stops("NEEDS_RECIPE", "whether `large` is one of its values");
    }
    let lists = "large --tags a b --data_path 0.3 /a 0.7 /b --eval_at_steps 1 2 --mirror c d --max_steps 900";
    assert_eq!(case(lists).made().launched().join(" "), "own.py large --max_steps 1");
}

#[test]
fn an_option_goes_with_the_emptied_credential_that_was_its_value() {
    let case = Case::script("python own.py --api_key $API_KEY --hf_token --width 8")
        .recipe("name: own\nmatch: {programs: [own.py]}");
    let made = case.container("envFrom", json!([{ "secretRef": { "name": "s" } }])).made();
    assert_eq!((made.env("API_KEY"), made.script().contains("--api_key")), (String::new(), false));
    assert!(made.script().contains(" --hf_token --width 8"), "{}", made.script());
}

#[test]
fn a_recipe_may_neither_swap_a_known_trainers_configuration_nor_tune_its_runtime() {
    let recipe = |rules: &str| format!("name: own\nmatch: {{programs: [MaxText.train]}}\nstyle: assignments\n{rules}");
    for (rules, key) in [
        ("arguments: [{keys: ['#1'], replace: tiny.yml, reason: r}]", "#1"),
        ("env: [{keys: [XLA_PYTHON_CLIENT_MEM_FRACTION], set: '0.99', reason: r}]", "XLA_PYTHON_CLIENT_MEM_FRACTION"),
    ] {
        Case::script(TRAIN).recipe(&recipe(rules)).is_refused(&format!("it changes `{key}`"));
    }
}
