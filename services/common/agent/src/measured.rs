//! Spans and metrics for an agent's model calls, by OpenTelemetry's GenAI conventions. Neither holds a word of them.

use std::time::Instant;

use async_trait::async_trait;
use preflight_model::{Conversation, Model, ModelError, Models, Price, Reply};
use preflight_rpc::metrics::{Counter, Histogram};
use tracing::{Instrument, Span, field::Empty};

static CALLS: Counter<2> = Counter::new("model_calls", "Calls to a model, each with its retries", ["agent", "result"]);
static SECONDS: Histogram<1> = Histogram::new("model_call_seconds", "Time that a model took to answer", ["agent"]);
static TOKENS: Counter<2> = Counter::new("model_tokens", "Tokens sent and received", ["agent", "direction"]);
static COST: Counter<1> = Counter::new("model_cost_usd", "The price of those tokens, where it is known", ["agent"]);

/// An agent's model, for one derivation.
pub struct Measured {
    model: Box<dyn Model>,
    agent: &'static str,
    derivation_id: String,
}

impl Measured {
    /// The generator agent's.
    pub fn generator(models: &Models, derivation_id: &str) -> Self {
        Self { model: models.generator(derivation_id), agent: "generator", derivation_id: derivation_id.to_owned() }
    }

    /// The checker agent's.
    pub fn checker(models: &Models, derivation_id: &str) -> Self {
        Self { model: models.checker(derivation_id), agent: "checker", derivation_id: derivation_id.to_owned() }
    }

    /// The span for the whole conversation.
    pub fn conversation(&self) -> Span {
        self.span("invoke_agent", self.agent, "internal")
    }

    fn span(&self, operation: &str, subject: &str, kind: &str) -> Span {
        let name = self.model.name();
        let (provider, model) = provider_and_model(&name);
        tracing::info_span!(
            "gen_ai",
            otel.name = format!("{operation} {subject}"),
            otel.kind = kind,
            otel.status_code = Empty,
            gen_ai.operation.name = operation,
            gen_ai.provider.name = provider,
            gen_ai.request.model = model,
            gen_ai.agent.name = self.agent,
            gen_ai.conversation.id = self.derivation_id,
            gen_ai.usage.input_tokens = Empty,
            gen_ai.usage.output_tokens = Empty,
            preflight.cost_usd = Empty,
            "error.type" = Empty,
        )
    }

    fn count(&self, reply: &Reply, span: &Span) {
        let cost = self.price().map(|price| price.of(reply.tokens));
        CALLS.inc([self.agent, "answered"]);
        TOKENS.add([self.agent, "input"], reply.tokens.input as f64);
        TOKENS.add([self.agent, "output"], reply.tokens.output as f64);
        COST.add([self.agent], cost.unwrap_or_default());
        span.record("gen_ai.usage.input_tokens", i64::try_from(reply.tokens.input).ok())
            .record("gen_ai.usage.output_tokens", i64::try_from(reply.tokens.output).ok())
            .record("preflight.cost_usd", cost);
    }
}

/// The provider as the conventions name it. A script is its own provider.
fn provider_and_model(name: &str) -> (&str, &str) {
    match name.split_once('/').unwrap_or((name, name)) {
        ("gemini", model) => ("gcp.gemini", model),
        ("vertex", model) => ("gcp.vertex_ai", model),
        named => named,
    }
}

#[async_trait]
impl Model for Measured {
    async fn reply(&self, conversation: &Conversation) -> Result<Reply, ModelError> {
        let (span, began) = (self.span("chat", provider_and_model(&self.name()).1, "client"), Instant::now());
        // The first failure of a process would otherwise begin its series, and so be no increase.
        CALLS.add([self.agent, "failed"], 0.0);
        let reply = self.model.reply(conversation).instrument(span.clone()).await;
        SECONDS.observe([self.agent], began.elapsed());
        match &reply {
            Ok(reply) => self.count(reply, &span),
            Err(error) => {
                let kind = match error {
                    ModelError::Transport(_) => "transport",
                    ModelError::ScriptExhausted { .. } => "script_exhausted",
                    ModelError::Recording(_) => "recording",
                };
                CALLS.inc([self.agent, "failed"]);
                span.record("otel.status_code", "error").record("error.type", kind);
            }
        }
        reply
    }

    fn name(&self) -> String {
        self.model.name()
    }

    fn price(&self) -> Option<Price> {
        self.model.price()
    }
}
