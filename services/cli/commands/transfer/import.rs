//! `preflight library import`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Seek},
    mem,
    path::Path,
};

use preflight_proto::v1::{self, ImportItemsRequest, ImportOutcome, item::Item};
use preflight_rpc::{LibraryClient, MAX_MESSAGE_BYTES};
use prost::Message;

use super::archive::Reader;
use crate::{
    failure::{Failure, Result},
    flags::Globals,
    input,
    terminal::{self, Page, words},
    wiring,
};

/// A call is kept short, since a store does nothing else meanwhile.
const BATCH: usize = 100;
const BATCH_BYTES: usize = 2 << 20;
const MAX_ITEM_BYTES: usize = MAX_MESSAGE_BYTES - 1024;

/// For each kind, how many items had each outcome.
type Tally = BTreeMap<&'static str, BTreeMap<String, u64>>;

pub async fn import(path: &Path, globals: &Globals) -> Result<()> {
    let json = globals.wants_json()?;
    let refused = |fault: String| Failure::usage(fault).concerning(input::title(path));
    let mut file = rereadable(path).map_err(|error| refused(error.to_string()))?;
    check(&file).map_err(refused)?;
    file.rewind().map_err(Failure::unable)?;

    let (mut library, mut reader) = (wiring::library(globals)?, Reader::open(&file).map_err(refused)?);
    let (mut batch, mut bytes, mut tally, mut left_out) = (Vec::new(), 0, Tally::new(), 0);
    while let Some(item) = reader.item().map_err(refused)? {
        let size = item.encoded_len();
        if batch.len() == BATCH || bytes + size > BATCH_BYTES {
            left_out += send(&mut library, mem::take(&mut batch), &mut tally).await?;
            bytes = 0;
        }
        bytes += size;
        batch.push(item);
    }
    left_out += send(&mut library, batch, &mut tally).await?;

    terminal::print_as(json, &tally, table)?;
    match left_out {
        0 => Ok(()),
        _ => Err(refused(format!("{left_out} of its items stayed out, for the reasons above; the rest are in"))),
    }
}

/// A pipe is first copied aside, because the input is read twice.
fn rereadable(path: &Path) -> io::Result<File> {
    let mut pipe: Box<dyn io::Read> = match path {
        path if input::is_stdin(path) => Box::new(io::stdin()),
        path if path.is_file() => return File::open(path),
        path => Box::new(File::open(path)?),
    };
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut pipe, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}

/// Reads the whole file, so that none of a damaged one is imported.
fn check(file: &File) -> std::result::Result<(), String> {
    let mut reader = Reader::open(file)?;
    while let Some(item) = reader.item()? {
        if item.encoded_len() > MAX_ITEM_BYTES {
            return Err(reader.at_line(format!("its item is larger than {} MiB", MAX_MESSAGE_BYTES >> 20)));
        }
    }
    Ok(())
}

/// Returns how many items stayed out.
async fn send(library: &mut LibraryClient, items: Vec<v1::Item>, tally: &mut Tally) -> Result<u64> {
    let kinds: Vec<_> = items.iter().map(kind).collect();
    let results = library.import_items(ImportItemsRequest { items }).await?.into_inner().results;
    let mut left_out = 0;
    for (kind, result) in kinds.into_iter().zip(results) {
        *tally.entry(kind).or_default().entry(label(result.outcome())).or_default() += 1;
        if matches!(result.outcome(), ImportOutcome::Conflict | ImportOutcome::Refused) {
            terminal::note(&format!("left out {kind} {}: {}", result.name, result.reason));
            left_out += 1;
        }
    }
    Ok(left_out)
}

fn kind(item: &v1::Item) -> &'static str {
    match item.item {
        Some(Item::Entry(_)) => "preflight",
        Some(Item::Recipe(_)) => "recipe",
        Some(Item::Note(_)) => "note",
        Some(Item::Record(_)) => "derivation",
        Some(Item::Event(_)) => "event",
        None => "item",
    }
}

fn label(outcome: ImportOutcome) -> String {
    words::of_enum(outcome.as_str_name())
}

fn table(tally: &Tally) -> Page {
    let row = |(kind, counts): (&&str, &BTreeMap<String, u64>)| {
        let count = |outcome| counts.get(&label(outcome)).copied().unwrap_or_default();
        let left_out = count(ImportOutcome::Conflict) + count(ImportOutcome::Refused);
        let [added, merged, unchanged] =
            [ImportOutcome::Added, ImportOutcome::Merged, ImportOutcome::Unchanged].map(count);
        [kind.to_string(), added.to_string(), merged.to_string(), unchanged.to_string(), left_out.to_string()]
    };
    let mut page = Page::default();
    page.table(0, ["KIND", "ADDED", "MERGED", "UNCHANGED", "LEFT OUT"], tally.iter().map(row).collect());
    page
}
