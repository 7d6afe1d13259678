//! Lists the recipes to ship, so that adding a framework is adding a file, and joins the launcher's parts.

use std::{
    collections::BTreeSet,
    env,
    error::Error,
    fs,
    path::{Path, PathBuf},
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let output = PathBuf::from(env::var("OUT_DIR")?);
    let recipes = files("recipes", "yaml")?.iter().map(|file| as_json(file)).collect::<Result<Vec<_>>>()?;
    fs::write(output.join("recipes.rs"), format!("&{recipes:?}"))?;
    Ok(fs::write(output.join("launcher.py"), launcher()?)?)
}

fn files(folder: &str, extension: &str) -> Result<Vec<PathBuf>> {
    println!("cargo:rerun-if-changed={folder}");
    let entries = fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(folder))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|it| it == extension));
    files.sort();
    Ok(files)
}

fn as_json(file: &Path) -> Result<String> {
    let value = serde_saphyr::from_str::<serde_json::Value>(&fs::read_to_string(file)?);
    Ok(value.map_err(|error| format!("{}: {error}", file.display()))?.to_string())
}

/// One file adds no name to the workload's modules, and any process can load it by its path.
fn launcher() -> Result<String> {
    let mut parts = files("launcher/parts", "py")?;
    parts.retain(|file| !file.ends_with("__init__.py"));
    parts.sort_by_key(|file| (!file.ends_with("plan.py"), file.ends_with("main.py")));
    let (mut usage, mut imports, mut body) = (String::new(), BTreeSet::new(), String::new());
    for file in parts {
        let text = fs::read_to_string(&file)?;
        let (docstring, code) = text.split_once(FUTURE).ok_or(format!("{} lacks {FUTURE}", file.display()))?;
        docstring.clone_into(&mut usage);
        for line in code.split_inclusive('\n').filter(|line| !line.starts_with("from .")) {
            if line.starts_with("import ") || line.starts_with("from ") {
                imports.insert(line.to_owned());
            } else if !(line == "\n" && body.ends_with("\n\n")) {
                body.push_str(line);
            }
        }
    }
    Ok([usage, FUTURE.to_owned(), String::from_iter(imports), body].concat())
}

const FUTURE: &str = "from __future__ import annotations\n";
