//! A small agent, and shorthand for its settings and scripts.

use std::{sync::Mutex, time::Duration};

use async_trait::async_trait;
use clap::Parser;
use preflight_model::{
    Agent, Budget, Event, Limits, Model, ModelFlags, Models, NoArguments, Observer, Script, Step, Stop, ToolResult,
    Tools,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

/// In no form that masking would recognise.
pub const KEY: &str = "0123-plain-key";
pub const SYSTEM: &str = "Take notes.";
pub const TASK: &str = "Begin.";

#[derive(Deserialize, JsonSchema)]
struct Note {
    /// What to keep.
    text: String,
}

/// An agent whose tools are `note`, `hang` and `done`.
pub struct Run {
    pub budget: Budget,
    pub cancel: CancellationToken,
    events: Mutex<Vec<Event>>,
    notes: Mutex<Vec<String>>,
}

#[async_trait]
impl Observer for Run {
    async fn observe(&self, event: Event) {
        self.events.lock().unwrap().push(event);
    }
}

impl Default for Run {
    fn default() -> Self {
        Self::within(Limits::default())
    }
}

impl Run {
    pub fn within(limits: Limits) -> Self {
        let budget = Budget::new(limits);
        Self { budget, cancel: CancellationToken::new(), events: Mutex::default(), notes: Mutex::default() }
    }

    pub fn agent<'a>(&'a self, model: &'a dyn Model) -> Agent<'a> {
        Agent { model, budget: &self.budget, observer: self, cancel: &self.cancel }
    }

    pub async fn with(&self, model: &dyn Model) -> Result<(), Stop> {
        let tools = Tools::default()
            .with("note", "Keeps a note.", async |Note { text }| {
                // Were calls run together, a longer note would be overtaken.
                tokio::time::sleep(Duration::from_millis(text.len() as u64)).await;
                self.notes.lock().unwrap().push(text.clone());
                if text.is_empty() { Err("nothing to keep".into()) } else { Ok(Step::Continue("kept".into())) }
            })
            .with("hang", "Never ends.", |NoArguments {}| std::future::pending())
            .with("done", "Ends.", async |NoArguments {}| Ok(Step::Finish((), "ended".into())));
        self.agent(model).run(SYSTEM, TASK, &tools).await
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().unwrap().clone()
    }

    pub fn events(&self) -> Vec<Event> {
        self.events.lock().unwrap().clone()
    }

    pub fn results(&self) -> Vec<ToolResult> {
        let result = |event| if let Event::ToolResult(result) = event { Some(result) } else { None };
        self.events().into_iter().filter_map(result).collect()
    }

    pub fn tokens(&self) -> (u64, u64) {
        (self.budget.spent().input_tokens, self.budget.spent().output_tokens)
    }
}

/// The agent's tools, each as `declare` writes a name, a description and a schema.
pub fn declared(declare: impl Fn(&str, &str, Value) -> Value) -> Value {
    let text = json!({"type": "string", "description": "What to keep."});
    let nothing = json!({"type": "object", "properties": {}});
    json!([
        declare("note", "Keeps a note.", json!({"type": "object", "properties": {"text": text}, "required": ["text"]})),
        declare("hang", "Never ends.", nothing.clone()),
        declare("done", "Ends.", nothing),
    ])
}

pub fn flags(line: &str) -> Result<ModelFlags, clap::Error> {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        flags: ModelFlags,
    }
    Command::try_parse_from(["preflight"].into_iter().chain(line.split_whitespace())).map(|command| command.flags)
}

pub fn load(line: &str, variables: &[(&str, &str)]) -> Result<Option<Models>, String> {
    let variable = |name: &str| variables.iter().find(|(other, _)| *other == name).map(|(_, value)| value.to_string());
    flags(line).map_err(|error| error.to_string())?.load_with(&variable).map_err(|error| error.to_string())
}

/// The generator's model, with [`KEY`] in every provider's variable.
pub fn hosted(provider: &str, model: &str, url: &str) -> Box<dyn Model> {
    let keys = ["GOOGLE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY"].map(|name| (name, KEY));
    let models = load(&format!("--provider {provider} --model {model} --model-base-url {url}"), &keys);
    models.unwrap().unwrap().generator("d")
}

pub fn call(name: &str, args: Value) -> Value {
    json!({"functionCall": {"name": name, "args": args}})
}

pub fn note(text: &str) -> Value {
    call("note", json!({"text": text}))
}

pub fn done() -> Value {
    call("done", json!({}))
}

/// A transcript in which each reply has these parts.
pub fn lines(replies: &[&[Value]]) -> String {
    let line =
        |parts: &&[Value]| format!("{}\n", json!({"responses": [{"Content": {"role": "model", "parts": parts}}]}));
    replies.iter().map(line).collect()
}

pub fn script(replies: &[&[Value]]) -> Script {
    Script::parse("test", &lines(replies)).unwrap()
}
