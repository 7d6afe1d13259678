//! Taking in what another library held.
//!
//! Anyone can write a file, so what comes in is history and never proof: its passes are not reused, its harnesses are
//! not approved, and its derivations answer no request. It never replaces what is here.

use std::collections::HashMap;

use preflight_proto::v1::{self, Entry, ImportOutcome, ImportResult, LearnedRecipe, Record, State, item::Item};
use preflight_rpc::{ending, status::invalid};
use preflight_store::{RecipeKey, RecordKey, entry, item, record};
use tonic::Status;

use crate::{Library, failed, recipes};

const MAX_ITEMS: usize = 1000;
const MAX_KEY_BYTES: usize = 256;

/// The item as it may enter, or why it may not.
fn admitted(item: Item) -> Result<Item, String> {
    let (what, key) = match &item {
        Item::Entry(entry) => ("fingerprint", entry::fingerprint(entry)),
        Item::Recipe(recipe) => ("program", recipe.subject.as_ref().map_or("", |subject| subject.program.as_str())),
        other => ("id", item::name(other)),
    };
    if key.is_empty() || key.len() > MAX_KEY_BYTES {
        return Err(format!("its {what} must have from 1 to {MAX_KEY_BYTES} bytes"));
    }
    Ok(match item {
        Item::Entry(entry) if entry.preflight.as_ref().is_none_or(|preflight| preflight.manifest.is_empty()) => {
            return Err("it has no manifest".to_owned());
        }
        Item::Entry(entry) => Item::Entry(entry::unverified(entry)),
        Item::Recipe(recipe) => Item::Recipe(unapproved(recipe)?),
        Item::Record(record) => Item::Record(past(record)),
        other => other,
    })
}

fn unapproved(offered: LearnedRecipe) -> Result<LearnedRecipe, String> {
    let (held_back, update_time) = (offered.awaits_approval, offered.update_time);
    let recipe = recipes::rewritten(None, offered).map_err(|refusal| refusal.message().to_owned())?;
    let (awaits_approval, update_time) = (recipe.awaits_approval || held_back, update_time.or(recipe.update_time));
    Ok(LearnedRecipe { awaits_approval, update_time, ..recipe })
}

/// Nobody here can finish a derivation that was running elsewhere.
fn past(record: Record) -> Record {
    let mut record = record::history(record);
    let derivation = record.derivation.get_or_insert_default();
    derivation.imported = true;
    if derivation.state() == State::Running {
        ending::cut_short(derivation, State::Failed, ending::abandoned());
    }
    record
}

fn result(outcome: ImportOutcome, name: &str, reason: &str) -> ImportResult {
    ImportResult { outcome: outcome.into(), name: format!("{name:.80}"), reason: reason.to_owned() }
}

impl Library {
    /// Returns what became of each item. An error leaves some of them stored, and a repeat then stores the rest.
    pub(crate) async fn import(&self, items: Vec<v1::Item>) -> Result<Vec<ImportResult>, Status> {
        if items.len() > MAX_ITEMS {
            return Err(invalid(format!("at most {MAX_ITEMS} items may be imported in one call")));
        }
        let mut screened = Vec::new();
        for item in items {
            let item = item.item.ok_or_else(|| result(ImportOutcome::Refused, "", "it is empty"));
            screened.push(item.and_then(|item| {
                let name = item::name(&item).to_owned();
                admitted(item).map_err(|reason| result(ImportOutcome::Refused, &name, &reason))
            }));
        }
        // Whether an event may enter depends on its derivation, which may be among the items before it.
        let is_event = |item: &Result<Item, _>| matches!(item, Ok(Item::Event(_)));
        let mut results = Vec::new();
        for alike in screened.chunk_by_mut(|one, next| is_event(one) == is_event(next)) {
            self.screen_events(alike).await?;
            let offered = alike.iter().flatten().cloned().collect();
            let mut names = self.store.add_items(offered).await.map_err(failed)?.into_iter();
            for item in alike {
                results.push(match item {
                    Err(result) => result.clone(),
                    Ok(item) => match names.next().flatten() {
                        Some(name) => result(ImportOutcome::Added, &name, ""),
                        None => self.reconcile(item).await?,
                    },
                });
            }
        }
        Ok(results)
    }

    /// The log of a derivation that was made here is an audit trail, to which no file may add.
    async fn screen_events(&self, items: &mut [Result<Item, ImportResult>]) -> Result<(), Status> {
        let mut imported = HashMap::new();
        for item in items {
            let Ok(Item::Event(event)) = item else { continue };
            if !imported.contains_key(&event.derivation_id) {
                let stored = self.store.record(RecordKey::Id(event.derivation_id.clone())).await.map_err(failed)?;
                let derivation = stored.and_then(|stored| stored.record.derivation);
                imported.insert(event.derivation_id.clone(), derivation.map(|derivation| derivation.imported));
            }
            match imported[&event.derivation_id] {
                Some(true) => {}
                Some(false) => *item = Err(result(ImportOutcome::Unchanged, &event.id, "its derivation was made here")),
                None => *item = Err(result(ImportOutcome::Refused, &event.id, "its derivation is not here")),
            }
        }
        Ok(())
    }

    /// For an item whose place is taken.
    async fn reconcile(&self, item: &Item) -> Result<ImportResult, Status> {
        match item {
            Item::Entry(entry) => self.merge_runs(entry.clone()).await,
            Item::Recipe(recipe) => {
                let key = RecipeKey::Subject(recipe.subject.clone().unwrap_or_default());
                let (outcome, reason) = match self.store.recipe(key).await.map_err(failed)? {
                    Some(ours) if ours.text == recipe.text => (ImportOutcome::Unchanged, ""),
                    Some(_) => (ImportOutcome::Conflict, "its program already has another recipe, which is kept"),
                    None => (ImportOutcome::Conflict, "the recipe of another program has its name, and is kept"),
                };
                Ok(result(outcome, &recipe.name, reason))
            }
            other => Ok(result(ImportOutcome::Unchanged, item::name(other), "")),
        }
    }

    async fn merge_runs(&self, imported: Entry) -> Result<ImportResult, Status> {
        let fingerprint = entry::fingerprint(&imported).to_owned();
        let rule = Box::new(move |stored: Option<Entry>| entry::with_imported_runs(&stored?, &imported));
        let amended = self.store.amend_entry(fingerprint, rule).await.map_err(failed)?;
        let amended = amended.ok_or_else(|| Status::unavailable("a preflight was removed during its import"))?;
        Ok(result(if amended.changed { ImportOutcome::Merged } else { ImportOutcome::Unchanged }, &amended.name, ""))
    }
}
