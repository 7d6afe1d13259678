//! One pass over both sides: it changes the library as it goes, and gathers the changes to the repository.

use preflight_proto::v1::{ImportItemsRequest, ImportOutcome, ImportResult, item};
use preflight_rpc::LibraryClient;
use sha2::{Digest, Sha256};
use tonic::{Code, Status};

use super::{
    Checked,
    git::{Changes, Reader, Tree},
    memory::Agreed,
    report::{Action, Item, Kind, Report},
};
use crate::failure::Result;

pub struct Round<'a> {
    pub library: LibraryClient,
    pub tree: &'a Tree,
    pub reader: Reader,
    /// Empty, or ends with a slash.
    pub folder: &'a str,
    pub may_push: bool,
    pub changes: Changes,
    pub report: &'a mut Report,
    /// As it stands now.
    pub agreed: Agreed,
    /// What changes in that once the push has been made.
    pub promised: Vec<(String, Option<String>)>,
}

/// A short stand-in for a text.
pub fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))[..24].to_owned()
}

/// A removal that someone else has made meanwhile is as good.
pub fn removed<T>(answer: std::result::Result<T, Status>) -> Result<()> {
    match answer {
        Err(status) if status.code() != Code::NotFound => Err(status.into()),
        _ => Ok(()),
    }
}

impl Round<'_> {
    pub fn note(&mut self, action: Action, kind: Kind, name: &str, detail: impl Into<String>) {
        self.report.items.push(Item { action, kind, name: name.to_owned(), detail: detail.into() });
    }

    /// What the library made of it, or why it would not take it.
    pub async fn import(&mut self, item: item::Item) -> Result<Checked<ImportResult>> {
        let items = vec![preflight_proto::v1::Item { item: Some(item) }];
        let result = self
            .library
            .import_items(ImportItemsRequest { items })
            .await?
            .into_inner()
            .results
            .pop()
            .unwrap_or_default();
        Ok(match result.outcome() {
            ImportOutcome::Added | ImportOutcome::Merged | ImportOutcome::Unchanged => Ok(result),
            _ => Err(result.reason),
        })
    }
}
