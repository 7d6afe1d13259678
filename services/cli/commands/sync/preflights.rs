//! Syncs stored preflights. One fingerprint is one preflight, so the sides can differ only in their runs, which merge.

use std::collections::BTreeMap;

use preflight_core::{mask::mask_object, yaml};
use preflight_proto::v1::{
    DeleteEntryRequest, Entry, GetEntryRequest, ImportOutcome, ListEntriesRequest, Run, get_entry_request::Key, item,
};
use preflight_store::{
    entry::{self, fingerprint},
    provenance,
};
use tonic::Code;

use super::{
    Checked,
    decide::{Sides, Step, decide},
    report::{Action, Kind::Preflight},
    round::{Round, digest, removed},
    shelf::{Pair, Shelf},
};
use crate::{commands::gather, failure::Result};

fn key(entry: &Entry) -> String {
    format!("preflight/{}", digest(fingerprint(entry)))
}

/// A preflight changes when it runs.
fn version(entry: &Entry) -> String {
    let latest = entry.runs.iter().max_by_key(|run| (run.end_time.map(|time| (time.seconds, time.nanos)), &run.id));
    digest(latest.map_or("", |run| &run.id))
}

/// The repository's entry with our runs added, unless it has all of them that are recent enough to keep.
fn with_our_runs(theirs: &Entry, ours: &Entry) -> Option<Entry> {
    let merged = entry::with_imported_runs(&entry::unverified(theirs.clone()), &entry::unverified(ours.clone()))?;
    Some(Entry { runs: merged.runs, ..theirs.clone() })
}

/// Whether anything in it looks like a credential. Masking a manifest would make it another preflight.
fn holds_credential(manifest: &str) -> bool {
    yaml::read(manifest).unwrap_or_else(|_| vec![manifest.into()]).into_iter().any(|object| {
        let mut masked = object.clone();
        mask_object(&mut masked);
        masked != object
    })
}

/// The files hold nothing of how far one library trusts the entry.
fn encode(mut entry: Entry, name: &str) -> Checked<Pair> {
    entry.unverified = false;
    entry.runs.iter_mut().for_each(|run| run.imported = false);
    let preflight = entry.preflight.get_or_insert_default();
    name.clone_into(&mut preflight.name);
    let yaml = preflight.manifest.clone();
    if holds_credential(&yaml) || holds_credential(&entry.source_manifest) {
        return Err("it holds what looks like a credential".to_owned());
    }
    let mut json = provenance::write(&entry);
    mask_object(&mut json);
    Ok(Pair { yaml, json: format!("{json:#}\n") })
}

fn decode(Pair { yaml, json }: Pair, name: &str) -> Checked<Entry> {
    let mut entry = provenance::read(&json, yaml).map_err(|fault| format!("the .json file {fault}"))?;
    name.clone_into(&mut entry.preflight.get_or_insert_default().name);
    Ok(entry)
}

impl Round<'_> {
    pub async fn preflights(&mut self) -> Result<()> {
        let mut shelf = Shelf::new(self.tree, format!("{}preflights/", self.folder))?;
        let (listed, _) = gather(None, async |page_size, page_token| {
            let request = ListEntriesRequest { page_size, page_token, ..Default::default() };
            let page = self.library.list_entries(request).await?.into_inner();
            Ok((page.entries.iter().map(|entry| fingerprint(entry).to_owned()).collect(), page.next_page_token))
        })
        .await?;

        let (mut there, mut all_read) = (BTreeMap::new(), true);
        for name in shelf.names() {
            let theirs = shelf.read(&mut self.reader, name).await?.and_then(|pair| decode(pair, name));
            all_read &= theirs.is_ok();
            let done = match theirs {
                Ok(theirs) => match there.insert(fingerprint(&theirs).to_owned(), name) {
                    None => self.meet(&shelf, name, theirs).await?,
                    Some(first) => Err(format!("{first} has the same fingerprint; remove one of them")),
                },
                Err(fault) => Err(fault),
            };
            done.unwrap_or_else(|fault| self.note(Action::Skipped, Preflight, &shelf.path(name), fault));
        }
        for fingerprint in listed.iter().rev().filter(|fingerprint| !there.contains_key(*fingerprint)) {
            if let Some(ours) = self.entry(fingerprint).await? {
                self.offer(&mut shelf, ours, all_read).await?;
            }
        }
        Ok(())
    }

    async fn entry(&mut self, fingerprint: &str) -> Result<Option<Entry>> {
        match self.library.get_entry(GetEntryRequest { key: Some(Key::Fingerprint(fingerprint.to_owned())) }).await {
            Err(status) if status.code() == Code::NotFound => Ok(None),
            found => Ok(found?.into_inner().entry),
        }
    }

    /// Deals with one that the repository has.
    async fn meet(&mut self, shelf: &Shelf<'_>, name: &str, theirs: Entry) -> Result<Checked<()>> {
        let (key, there, ours) = (key(&theirs), version(&theirs), self.entry(fingerprint(&theirs)).await?);
        let agreed = self.agreed.get(&key).map(String::as_str);
        if ours.is_none() && decide(Sides { here: None, there: Some(&there), agreed }) == Step::DeletedHere {
            if self.may_push {
                shelf.delete(&mut self.changes, name)?;
                self.promised.push((key, None));
                self.note(Action::RemovedThere, Preflight, name, "");
            }
            return Ok(Ok(()));
        }

        let is_known = |run: &Run| ours.iter().flat_map(|ours| &ours.runs).any(|known| known.id == run.id);
        if ours.is_none() || !theirs.runs.iter().all(is_known) {
            match self.import(item::Item::Entry(theirs.clone())).await? {
                Ok(result) if result.outcome() == ImportOutcome::Unchanged => {}
                Ok(result) => {
                    let detail = if ours.is_some() { "new runs" } else { "unverified until it passes here" };
                    self.note(Action::Pulled, Preflight, &result.name, detail);
                }
                Err(reason) => return Ok(Err(reason)),
            }
        }
        self.agreed.insert(key, there);
        match ours.filter(|_| self.may_push).and_then(|ours| Some((with_our_runs(&theirs, &ours)?, ours))) {
            Some((merged, ours)) => self.push_entry(shelf, name, merged, (entry::name(&ours), "new runs")),
            None => Ok(Ok(())),
        }
    }

    /// Deals with one that only the library has, unless it is among the files that could not be read.
    async fn offer(&mut self, shelf: &mut Shelf<'_>, ours: Entry, all_read: bool) -> Result<()> {
        let (key, here, name) = (key(&ours), version(&ours), entry::name(&ours).to_owned());
        match decide(Sides { here: Some(&here), there: None, agreed: self.agreed.get(&key).map(String::as_str) }) {
            Step::DeletedThere if !all_read => {}
            Step::DeletedThere if ours.unverified => {
                removed(self.library.delete_entry(DeleteEntryRequest { name: name.clone() }).await)?;
                self.agreed.remove(&key);
                self.note(Action::RemovedHere, Preflight, &name, "");
            }
            Step::DeletedThere => self.note(Action::Kept, Preflight, &name, "removed there, but it has passed here"),
            _ if !self.may_push => {}
            _ => {
                let file = shelf.claim(entry::names(&ours));
                let pushed = self.push_entry(shelf, &file, ours, (&name, ""))?;
                pushed.unwrap_or_else(|fault| self.note(Action::Skipped, Preflight, &name, fault));
            }
        }
        Ok(())
    }

    fn push_entry(
        &mut self,
        shelf: &Shelf<'_>,
        file: &str,
        entry: Entry,
        (name, detail): (&str, &str),
    ) -> Result<Checked<()>> {
        let promise = (key(&entry), Some(version(&entry)));
        let written = match encode(entry, file) {
            Ok(pair) => shelf.write(&mut self.changes, file, &pair)?,
            Err(fault) => Err(fault),
        };
        Ok(written.map(|()| {
            self.promised.push(promise);
            self.note(Action::Pushed, Preflight, name, detail);
        }))
    }
}
