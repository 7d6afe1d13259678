//! Hosted models. Each wire format is a pair of pure functions; `endpoint` sends, and `retry` sends again.
//!
//! A reply goes back to its provider exactly as it came, so signed reasoning and fields unknown here survive.

mod anthropic;
mod credentials;
mod endpoint;
mod gemini;
mod openai;
mod retry;

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use clap::ValueEnum;
pub(crate) use endpoint::Endpoint;
use serde_json::Value;

use crate::{Conversation, Model, ModelError, Price, Reply};

/// Whose API is called.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Provider {
    /// The Gemini API
    Gemini,
    /// Gemini or Claude on Vertex AI
    Vertex,
    /// Anthropic's Messages API
    Anthropic,
    /// Any endpoint that speaks OpenAI's Chat Completions
    Openai,
}

impl Provider {
    pub(crate) fn default_model(self) -> Option<&'static str> {
        matches!(self, Self::Gemini | Self::Vertex).then_some("gemini-3.1-pro-preview")
    }
}

impl fmt::Display for Provider {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().expect("no variant is skipped").get_name())
    }
}

/// One model of one provider.
#[derive(Debug, Clone)]
pub(crate) struct Hosted {
    pub endpoint: Arc<Endpoint>,
    pub model: String,
    pub price: Option<Price>,
}

/// A request, and how to read its answer.
struct Exchange {
    /// Segments below the endpoint's URL.
    path: Vec<String>,
    body: Value,
    read: fn(&Value) -> Result<Reply, String>,
}

impl Hosted {
    fn exchange(&self, conversation: &Conversation) -> Exchange {
        let model = self.model.as_str();
        let segments = |path: &[&str]| path.iter().map(ToString::to_string).collect();
        let gemini = |path| Exchange { path, body: gemini::request(conversation), read: gemini::reply };
        // Google lists its models with this prefix.
        let generate = format!("{}:generateContent", model.trim_start_matches("models/"));
        match self.endpoint.provider {
            Provider::Gemini => gemini(segments(&["models", &generate])),
            Provider::Vertex if model.starts_with("claude") => Exchange {
                path: segments(&["publishers", "anthropic", "models", &format!("{model}:rawPredict")]),
                body: anthropic::request(("anthropic_version", anthropic::VERSION), conversation),
                read: anthropic::reply,
            },
            Provider::Vertex => gemini(segments(&["publishers", "google", "models", &generate])),
            Provider::Anthropic => Exchange {
                path: segments(&["messages"]),
                body: anthropic::request(("model", model), conversation),
                read: anthropic::reply,
            },
            Provider::Openai => Exchange {
                path: segments(&["chat", "completions"]),
                body: openai::request(model, conversation),
                read: openai::reply,
            },
        }
    }
}

#[async_trait]
impl Model for Hosted {
    async fn reply(&self, conversation: &Conversation) -> Result<Reply, ModelError> {
        let exchange = self.exchange(conversation);
        let reply = retry::with_retries(|| self.endpoint.send(&exchange)).await;
        reply.map_err(|problem| ModelError::Transport(format!("{}: {problem}", self.name())))
    }

    fn name(&self) -> String {
        format!("{}/{}", self.endpoint.provider, self.model)
    }

    fn price(&self) -> Option<Price> {
        self.price
    }
}

/// The total of those counters that are present.
fn tokens(usage: &Value, counters: &[&str]) -> u64 {
    counters.iter().filter_map(|counter| usage[counter].as_u64()).fold(0, u64::saturating_add)
}
