//! Learned recipes that go through git.

use std::fs;

use super::*;
use crate::sync::remote::{Remote, items};

fn edit(preflight: &Preflight, flag: &str) -> String {
    let LearnedRecipe { name, text, .. } = recipes(preflight).remove(0);
    let text = regex::Regex::new(r"\w+-tokens").unwrap().replace(&text, format!("{flag}-tokens")).into_owned();
    preflight.run_with_input(&["library", "recipes", "edit", &name, "-"], &text).exits(0);
    text
}

#[test]
fn a_recipe_from_git_waits_for_approval_and_a_conflict_loses_neither_text() {
    let (cluster, remote) = (cluster(), Remote::new());
    let [first, second] = [(); 2].map(|()| Preflight::new().on(&cluster));
    scripted(&first, &[good(), done()], &[accept()]).derive(&job(), &[]).exits(0);
    let name = recipes(&first).remove(0).name;
    let (file, offline) = (format!("recipes/{name}.yaml"), ["--level", "static"]);
    let did = |action: &str| [format!("{action} recipe {name}")];
    first.run(&["library", "approve", &name]).exits(0);
    remote.sync(&first);
    let mut claims: Value = serde_json::from_str(&remote.read(&format!("recipes/{name}.json"))).unwrap();
    (claims["approved"], claims["awaitsApproval"]) = (json!(true), json!(false));
    remote.write(&format!("recipes/{name}.json"), &claims.to_string());

    assert!(remote.sync(&second).contains(&did("PULLED")[0]));
    let is_untrusted = |library| recipes(library).iter().all(|recipe| recipe.awaits_approval && !recipe.approved);
    assert!(is_untrusted(&second));
    assert_eq!(codes(&second.derive(&job(), &offline).exits(3)), ["NEEDS_RECIPE", "RECIPE_AWAITS_APPROVAL"]);
    second.run(&["library", "approve", &name]).exits(0);
    second.derive(&job(), &offline).exits(0);

    remote.write(&file, &format!("\u{feff}{}", remote.read(&file).replace('\n', "\r\n")));
    assert!(remote.sync(&second).is_empty() && !is_untrusted(&second));

    let changed = edit(&first, "changed");
    assert_eq!([remote.sync(&first), remote.sync(&second)], [did("PUSHED"), did("PULLED")]);
    assert!(recipes(&second)[0].text == changed && is_untrusted(&second));

    let (ours, theirs) = (edit(&first, "first"), edit(&second, "second"));
    remote.sync(&second);
    let commits = remote.commits();
    for _ in 0..2 {
        assert_eq!(items(&remote.try_sync(&first, &[]).exits(1)), did("CONFLICT"));
    }
    let copy = remote.files().into_iter().find(|file| file.starts_with("conflicts/")).unwrap();
    assert_eq!(
        [remote.read(&file), remote.read(&copy), recipes(&first).remove(0).text],
        [&theirs, &ours, &ours].map(String::as_str)
    );
    assert_eq!(remote.commits(), commits + 1);

    first.run(&["library", "recipes", "rm", &name]).exits(0);
    assert_eq!(remote.sync(&first), did("PULLED"));
    remote.write(&file, "name: [");
    assert_eq!(items(&remote.try_sync(&first, &[]).exits(1)), [format!("SKIPPED recipe recipes/{name}")]);
    assert_eq!(recipes(&first)[0].text, theirs);

    remote.edit(|copy| fs::remove_dir_all(copy.join("recipes")).unwrap());
    second.run(&["library", "approve", &name]).exits(0);
    assert_eq!([remote.sync(&first), remote.sync(&second)], [did("REMOVED_HERE"), did("KEPT")]);
}
