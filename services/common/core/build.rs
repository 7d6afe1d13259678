//! Lists the recipes to ship, so that adding a framework is adding a file.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=recipes");
    let folder = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?).join("recipes");
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, std::io::Error>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    let entries: Vec<String> = files.iter().map(|file| format!("include_str!({file:?})")).collect();
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("recipes.rs"), format!("&[{}]", entries.join(", ")))?)
}
