//! Derives and verifies every manifest in a folder, and prints a line for each.
//!
//! `cargo run -p preflight-core --example corpus -- FOLDER [OUTPUT]` also writes each preflight to OUTPUT. Where the folder
//! has an `index.json` that lists each `file` with its `expect` and shape, disagreements are marked with `!`.

use std::{collections::BTreeMap, env, error::Error, fs, path::Path};

use preflight_core::{
    Draft, Refusal, Source, derive,
    settings::{Choices, Operator},
    shape::Shape,
    verdict::NEEDS_RECIPE,
    verify, yaml,
};
use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::args().nth(1).ok_or("usage: corpus FOLDER [OUTPUT]")?;
    let index = fs::read(Path::new(&folder).join("index.json")).unwrap_or("[]".into());
    let index: Vec<Value> = serde_json::from_slice(&index)?;
    let mut files: Vec<_> = fs::read_dir(&folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml" || extension == "yml"));
    files.sort();

    let mut totals = BTreeMap::new();
    for file in files {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let (outcome, shape, text) =
            examine(&fs::read(&file)?).unwrap_or_else(|refusal| ("refuse", None, refusal.message));
        let label = index.iter().find(|label| label["file"] == *name);
        let mark = if label.is_some_and(|label| disagrees(label, outcome, shape.as_ref())) { '!' } else { ' ' };
        if let ("derive", Some(output)) = (outcome, env::args().nth(2)) {
            fs::write(Path::new(&output).join(&*name), &text)?;
        }
        println!(
            "{mark} {outcome:<11} {name}{}",
            if outcome == "derive" { String::new() } else { format!(": {text}") }
        );
        *totals.entry(outcome).or_insert(0) += 1;
    }
    println!("{totals:?}");
    Ok(())
}

/// The outcome, the shape, and the preflight or the reason that there is none.
fn examine(bytes: &[u8]) -> Result<(&'static str, Option<Shape>, String), Refusal> {
    let operator = Operator { scratch_location: Some("gs://scratch".into()), ..Operator::default() };
    let (source, choices) = (Source::read(&yaml::decode(bytes)?, None)?, Choices::default());
    let derived = derive(&source, &operator, &choices)?;
    let (outcome, text) = match derived.draft {
        Draft::Stopped { verdict, .. } if verdict.findings[0].code == NEEDS_RECIPE => ("needs-model", verdict.summary),
        Draft::Stopped { verdict, .. } => ("broken", verdict.summary),
        Draft::Ready(draft) => match verify(&source, &draft.manifest, &operator, &choices) {
            Ok(verified) => ("derive", verified.preflight.manifest.clone()),
            Err(rejection) => ("unsound", format!("{rejection:?}")),
        },
    };
    Ok((outcome, Some(derived.shape), text))
}

fn disagrees(label: &Value, outcome: &str, shape: Option<&Shape>) -> bool {
    let differs = |key: &str, actual: Value| !label[key].is_null() && label[key] != actual;
    let wrong_shape = shape.is_some_and(|shape| {
        differs("accelerator", shape.accelerator.as_str().into())
            || differs("topology", shape.topology.as_str().into())
            || differs("slices", shape.slices.into())
            || differs("hosts_per_slice", shape.hosts_per_slice.into())
            || differs("chips_per_host", shape.chips_per_host.into())
    });
    wrong_shape || label["expect"] != outcome && (label["expect"] != "needs-model" || outcome != "derive")
}
