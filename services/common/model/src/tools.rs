//! Typed tools: the struct that a tool takes is also its schema.

use futures::{FutureExt, future::BoxFuture};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tracing::Instrument;

use crate::{ToolCall, ToolSpec};

/// What a tool did. A string reaches the model as it is, and any other value as JSON.
#[derive(Debug)]
pub enum Step<T> {
    /// The model gets this, and goes on.
    Continue(Value),
    /// The loop ends with `T`, and later calls of the same reply are not run. Only the observer sees the value.
    Finish(T, Value),
}

/// An error goes back to the model, which may try again.
pub type ToolOutcome<T> = Result<Step<T>, String>;

/// For a tool that takes nothing.
#[derive(Debug, Deserialize, JsonSchema)]
pub struct NoArguments {}

type Handler<'a, T> = Box<dyn Fn(Value) -> BoxFuture<'a, ToolOutcome<T>> + Send + Sync + 'a>;

/// An agent's tools. `T` is what the loop ends with.
pub struct Tools<'a, T> {
    tools: Vec<(ToolSpec, Handler<'a, T>)>,
}

impl<T> Default for Tools<'_, T> {
    fn default() -> Self {
        Self { tools: Vec::new() }
    }
}

impl<'a, T: Send + 'a> Tools<'a, T> {
    /// Adds a tool, as in `.with("wait_seconds", "Sleeps.", |arguments: Wait| self.wait(arguments))`. The model reads
    /// the doc comments of the arguments' fields. The future is dropped if the loop is cancelled or runs out of time.
    pub fn with<A, F>(mut self, name: &str, description: &str, run: impl Fn(A) -> F + Send + Sync + 'a) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        F: Future<Output = ToolOutcome<T>> + Send + 'a,
    {
        assert!(self.names().all(|other| other != name), "two tools are named {name}");
        let handler = move |arguments| match serde_path_to_error::deserialize(arguments) {
            Ok(arguments) => run(arguments).boxed(),
            Err(error) => std::future::ready(Err(format!("bad arguments: {error}"))).boxed(),
        };
        let spec = ToolSpec { name: name.into(), description: description.into(), parameters: schema::<A>() };
        self.tools.push((spec, Box::new(handler)));
        self
    }

    /// The tools' names, in the order they were added.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.tools.iter().map(|(spec, _)| spec.name.as_str())
    }

    /// The tools as a model sees them.
    pub fn specs(&self) -> Vec<ToolSpec> {
        self.tools.iter().map(|(spec, _)| spec.clone()).collect()
    }

    pub(crate) async fn run(&self, call: &ToolCall) -> ToolOutcome<T> {
        let Some((_, handler)) = self.tools.iter().find(|(spec, _)| spec.name == call.name) else {
            let names: Vec<&str> = self.names().collect();
            return Err(format!("there is no tool named {:?}; the tools are {}", call.name, names.join(", ")));
        };
        let arguments = match &call.arguments {
            Value::Null => json!({}),
            Value::Object(_) => call.arguments.clone(),
            _ => return Err("bad arguments: expected one whole JSON object".into()),
        };
        let span = tracing::info_span!(
            "execute_tool",
            otel.name = format!("execute_tool {}", call.name),
            otel.status_code = tracing::field::Empty,
            gen_ai.operation.name = "execute_tool",
            gen_ai.tool.name = call.name,
        );
        let outcome = handler(arguments).instrument(span.clone()).await;
        span.record("otel.status_code", outcome.is_err().then_some("error"));
        outcome
    }
}

/// Without references, and with `properties` even if there are none: not every provider takes less.
fn schema<A: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<A>();
    schema.remove("title");
    schema.remove("description");
    schema.ensure_object().entry("properties").or_insert(json!({}));
    schema.to_value()
}
