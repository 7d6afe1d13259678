//! The generator agent's tools.

use preflight_agent::{Command, Filing, Workbench, inspected, inspection, show};
use preflight_core::{
    Source,
    recipe::{Author, Recipe},
};
use preflight_model::{NoArguments, Step, ToolOutcome, Tools};
use preflight_proto::v1::{
    AddNoteRequest, GetEntryRequest, InspectImageRequest, Note, Proposal, get_entry_request::Key,
};
use preflight_rpc::convert;
use preflight_store::entry;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Ending, Work, candidate::Candidate, task::unreachable};

const MAX_TOPIC_BYTES: usize = 200;
const MAX_NOTE_BYTES: usize = 2000;

#[derive(Deserialize, JsonSchema)]
struct Save {
    #[serde(flatten)]
    filing: Filing,
    #[serde(flatten)]
    candidate: Candidate,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// A few words.
    query: String,
}

#[derive(Deserialize, JsonSchema)]
struct Reuse {
    /// The stored preflight's name.
    name: String,
    /// Why it fits.
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize, JsonSchema)]
struct Lesson {
    /// A few words.
    #[serde(default)]
    topic: String,
    /// A sentence or two.
    note: String,
}

#[derive(Deserialize, JsonSchema)]
struct Done {
    /// What came of the work, or why no preflight can be made.
    #[serde(default)]
    detail: String,
}

fn said(text: impl Into<Value>) -> ToolOutcome<Ending> {
    Ok(Step::Continue(text.into()))
}

impl Work<'_> {
    pub(super) fn tools<'t>(&'t self, workbench: &'t Workbench<'t>) -> Tools<'t, Ending> {
        let inspect =
            "Runs a short shell command in the job's own image, in a pod with no chips, volumes or credentials.";
        let save = "Has a candidate checked, run and reviewed. Each call starts from the source, so give every edit.";
        workbench
            .tools()
            .with("inspect_image", inspect, move |asked| self.inspect(asked))
            .with("save_if_validated", save, move |asked| self.save(asked))
            .with("report_done", "Ends your work. It makes no pass.", async |Done { detail }| {
                Ok(Step::Finish(Ending::Done(detail), json!({"state": "done"})))
            })
            .with("append_experience_log", "Keeps a note for later derivations.", move |lesson| self.note(lesson))
            .with("bouncer_docs_retriever", "Searches the stored preflights and the notes.", move |asked| {
                self.find(asked)
            })
            .with("reuse_existing_preflight", "Tries a stored preflight's recipe on this job.", move |it| {
                self.reuse(it)
            })
            .with("read_source_manifest", "Gives the job's manifest.", move |NoArguments {}| async move {
                said(show::data("source", &self.unknown.source, show::ASKED_BYTES))
            })
            .with("get_original_objective", "Gives the objective.", move |NoArguments {}| async move {
                said(self.objective())
            })
            .with("get_conversation_history", "Lists the candidates so far.", move |NoArguments {}| async move {
                said(self.history())
            })
    }

    async fn inspect(&self, Command { command }: Command) -> ToolOutcome<Ending> {
        let asking = async {
            let request = inspection(&self.unknown.request, command)?;
            let request = InspectImageRequest { derivation_id: self.blank.id.clone(), ..request };
            Ok(self.generator.checker.clone().inspect_image(request).await?.into_inner())
        };
        inspected(asking.await)
    }

    async fn save(&self, Save { filing, candidate }: Save) -> ToolOutcome<Ending> {
        let request = self.unknown.request.clone();
        let options = convert::options(request.options.as_ref()).map_err(|status| status.message().to_owned())?;
        let recipe = self.generator.apply(options.choices, move |operator, choices| {
            let source = Source::read(&request.source_manifest, options.workload.as_deref())?;
            candidate.clone().recipe(&source, operator, choices)
        });
        self.hand_off(filing.into(), recipe.await.map_err(|status| status.message().to_owned())).await
    }

    async fn find(&self, Query { query }: Query) -> ToolOutcome<Ending> {
        said(self.search(&query, &query).await.map_err(unreachable)?)
    }

    /// That a preflight is stored says nothing of this job, so its recipe is checked and reviewed like any candidate.
    async fn reuse(&self, Reuse { name, reason }: Reuse) -> ToolOutcome<Ending> {
        let request = GetEntryRequest { key: Some(Key::Name(preflight_core::slug(&name, usize::MAX))) };
        let stored = self.generator.library.clone().get_entry(request).await.map_err(unreachable)?;
        let stored = stored.into_inner().entry.unwrap_or_default();
        let name = entry::name(&stored).to_owned();
        self.note(Lesson { topic: "reuse".to_owned(), note: format!("Tried {name}: {reason}") }).await?;
        let recipe = match Recipe::parse(&stored.recipe) {
            Ok(recipe) if recipe.author == Author::Model => Ok(stored.recipe),
            _ => Err(format!("{name} was not made from a model's recipe, so it has none to try; send edits")),
        };
        match self.hand_off(Proposal { name: name.clone(), ..Proposal::default() }, recipe).await? {
            Step::Continue(mut result) => {
                result["path"] = format!("library/{name}.yaml").into();
                said(result)
            }
            finish => Ok(finish),
        }
    }

    async fn note(&self, Lesson { topic, note }: Lesson) -> ToolOutcome<Ending> {
        if note.trim().is_empty() {
            return Err("the note is empty".to_owned());
        }
        let note = Note {
            id: uuid::Uuid::now_v7().to_string(),
            topic: show::clip(&topic, MAX_TOPIC_BYTES),
            text: show::clip(&note, MAX_NOTE_BYTES),
            derivation_id: self.blank.id.clone(),
            create_time: Some(convert::now()),
        };
        self.generator.library.clone().add_note(AddNoteRequest { note: Some(note) }).await.map_err(unreachable)?;
        said("Noted.")
    }

    fn history(&self) -> Value {
        let ledger = self.ledger();
        let rows = ledger.handoffs.iter().zip(1..).map(|(handoff, attempt): (_, u32)| {
            json!({
                "attempt": attempt,
                "name": handoff.name,
                "manifest_bytes": handoff.manifest_bytes,
                "success": handoff.success,
                "details": show::clip(&handoff.details, 1000),
            })
        });
        rows.collect()
    }
}
