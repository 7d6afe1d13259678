//! Learned recipes, notes and events, for a person.

use console::Style;
use preflight_proto::v1::{Event, LearnedRecipe, Note};
use preflight_rpc::convert;

use super::{page::Page, words};

fn standing(recipe: &LearnedRecipe) -> &'static str {
    match recipe {
        LearnedRecipe { awaits_approval: true, .. } => "awaits approval",
        LearnedRecipe { edited: true, .. } => "in use, edited",
        _ => "in use",
    }
}

pub fn recipes(recipes: &[LearnedRecipe]) -> Page {
    let row = |recipe: &LearnedRecipe| {
        let subject = recipe.subject.clone().unwrap_or_default();
        [
            recipe.name.clone(),
            subject.image,
            subject.program,
            standing(recipe).to_owned(),
            words::ago(recipe.update_time),
        ]
    };
    let mut page = Page::default();
    page.table(0, ["NAME", "IMAGE", "PROGRAM", "STATE", "WRITTEN"], recipes.iter().map(row).collect());
    page
}

pub fn recipe(recipe: &LearnedRecipe) -> Page {
    let (mut page, subject) = (Page::default(), recipe.subject.clone().unwrap_or_default());
    page.field(0, "Name", &recipe.name)
        .field(0, "Image", &subject.image)
        .field(0, "Program", &subject.program)
        .field(0, "State", standing(recipe))
        .field(0, "Derivation", &recipe.derivation_id)
        .field(0, "Written", &words::ago(recipe.update_time))
        .gap()
        .text(0, &Style::new(), &recipe.text);
    page
}

pub fn notes(notes: &[Note]) -> Page {
    let mut page = Page::default();
    for note in notes {
        page.heading(&format!("{}  {}  {}", note.id, words::ago(note.create_time), note.topic));
        page.text(2, &Style::new(), &note.text);
    }
    page
}

pub fn events(events: &[Event]) -> Page {
    let mut page = Page::default();
    for event in events {
        let time = event.create_time.and_then(convert::from_timestamp).unwrap_or_default().strftime("%H:%M:%SZ");
        let word = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase().replace('_', " ");
        let (agent, kind) =
            (word(event.agent().as_str_name(), "AGENT_"), word(event.kind().as_str_name(), "EVENT_KIND_"));
        page.heading(format!("{time}  {agent}  {kind}  {}", event.tool).trim_end()).text(2, &Style::new(), &event.text);
    }
    page
}
