//! Hands each conversation its model.

use std::{
    collections::VecDeque,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use crate::{Model, Script, provider::Hosted, script::Recorder};

/// How many derivations' places in the checker's script are kept.
const REMEMBERED: usize = 4096;

/// Who answers one of the agents.
#[derive(Debug, Clone)]
pub(crate) enum Seat {
    Script(Script),
    Hosted(Hosted),
}

/// The models of both agents. Clones share their connections and their places in scripts.
#[derive(Debug, Clone)]
pub struct Models {
    generator: Seat,
    checker: Seat,
    recordings: Option<PathBuf>,
    reviews: Arc<Mutex<VecDeque<(String, Script)>>>,
}

impl Models {
    pub(crate) fn new(generator: Seat, checker: Seat, recordings: Option<PathBuf>) -> Self {
        Self { generator, checker, recordings, reviews: Arc::default() }
    }

    /// The generator's model for the derivation with this id. A script starts from its first line.
    pub fn generator(&self, derivation: &str) -> Box<dyn Model> {
        self.seated(&self.generator, derivation, "generator", Script::rewound)
    }

    /// The checker's model for one review. A script goes on from the last review of the same derivation.
    pub fn checker(&self, derivation: &str) -> Box<dyn Model> {
        self.seated(&self.checker, derivation, "checker", |script| {
            let mut reviews = self.reviews.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((_, begun)) = reviews.iter().find(|(id, _)| id == derivation) {
                return begun.clone();
            }
            let script = script.rewound();
            reviews.push_front((derivation.into(), script.clone()));
            reviews.truncate(REMEMBERED);
            script
        })
    }

    fn seated(
        &self,
        seat: &Seat,
        derivation: &str,
        role: &str,
        place: impl FnOnce(&Script) -> Script,
    ) -> Box<dyn Model> {
        let model: Box<dyn Model> = match seat {
            Seat::Script(script) => Box::new(place(script)),
            Seat::Hosted(hosted) => Box::new(hosted.clone()),
        };
        let Some(folder) = &self.recordings else { return model };
        // The id comes from a request, and must not choose the folder.
        let stem = derivation.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
        Box::new(Recorder { model, path: folder.join(format!("{stem}.{role}.jsonl")) })
    }
}
