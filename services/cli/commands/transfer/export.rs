//! `preflight library export`.

use std::{
    collections::HashSet,
    fs::File,
    io::{self, Write},
    path::Path,
};

use preflight_proto::v1::{ExportItemsRequest, item::Item};
use preflight_rpc::LibraryClient;
use preflight_store::item;
use tempfile::NamedTempFile;

use super::archive;
use crate::{
    failure::{Failure, Result},
    flags::Globals,
    input,
    terminal::{self, words},
    wiring,
};

pub async fn export(path: &Path, globals: &Globals) -> Result<()> {
    globals.wants_json()?;
    let library = wiring::library(globals)?;
    let unwritable = |error: io::Error| Failure::unable(format!("cannot write {}: {error}", path.display()));
    let items = if input::is_stdin(path) {
        write(library, terminal::print).await?
    } else {
        // Through a link, and never in part: what is there stays until the new file is whole.
        let path = path.canonicalize().unwrap_or(path.to_owned());
        spare_other_files(&path)?;
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(&path)).map_err(unwritable)?;
        let items = write(library, |text| draft.write_all(text.as_bytes()).map_err(unwritable)).await?;
        draft.as_file().sync_all().map_err(unwritable)?;
        draft.persist(&path).map_err(|failure| unwritable(failure.error))?;
        items
    };
    terminal::note(&format!("exported {}", words::count(items, "item")));
    Ok(())
}

fn spare_other_files(path: &Path) -> Result<()> {
    let Ok(there) = path.metadata() else { return Ok(()) };
    let is_export = || File::open(path).is_ok_and(|file| archive::Reader::open(file).is_ok());
    if there.is_file() && (there.len() == 0 || is_export()) {
        return Ok(());
    }
    Err(Failure::usage(format!("{} is not an earlier export, so it is left alone; name another file", path.display())))
}

/// Returns how many items there were.
async fn write(mut library: LibraryClient, mut emit: impl FnMut(&str) -> Result<()>) -> Result<u64> {
    let (mut text, mut page_token) = (archive::first_line(), String::new());
    let (mut count, mut derivations) = (0, HashSet::new());
    loop {
        let page = library.export_items(ExportItemsRequest { page_token }).await?.into_inner();
        for listed in &page.items {
            match &listed.item {
                Some(record @ Item::Record(_)) => drop(derivations.insert(item::name(record).to_owned())),
                // Its derivation began after the last one was written.
                Some(Item::Event(event)) if !derivations.contains(&event.derivation_id) => continue,
                _ => {}
            }
            text += &archive::line(listed).map_err(Failure::unable)?;
            count += 1;
        }
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return emit(&(text + &archive::last_line(count))).map(|()| count);
        }
        emit(&text)?;
        text.clear();
    }
}
