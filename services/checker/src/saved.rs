//! The folder of saved observations.

use std::{
    fs,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use preflight_judge::Saved;

/// The oldest beyond this many are removed.
const KEPT: usize = 200;

fn path(folder: &Path, run: &str) -> PathBuf {
    folder.join(format!("{run}.json"))
}

/// Writes the file whole or not at all, for its owner alone to read.
pub(crate) fn write(folder: &Path, run: &str, saved: &Saved) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    serde_json::to_writer(&mut file, saved)?;
    file.flush()?;
    file.into_inner().map_err(io::IntoInnerError::into_error)?.persist(path(folder, run))?;

    let ours =
        fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("preflight-"));
    let mut files: Vec<_> =
        ours.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()))).collect();
    files.sort();
    files.iter().rev().skip(KEPT).try_for_each(|(_, path)| fs::remove_file(path))
}
