//! The loop: ask the model, run the tools it calls, and tell it what they gave.

use async_trait::async_trait;
use preflight_core::mask::mask;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::{
    Budget, Conversation, Message, Model, ModelError, Reply, Spent, Step, Tokens, ToolCall, ToolOutcome, ToolResult,
    Tools,
    guard::{mask_call, mask_strings},
};

const NUDGE: &str = "Continue. Only a tool call has any effect, and only a tool call can end the task.";
/// In a row. A model that ignores so many would only use up the budget.
const MAX_NUDGES: u32 = 3;

/// Why the loop ended, when no tool ended it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Stop {
    /// A transport failure, or an exhausted script.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// A limit was reached.
    #[error(transparent)]
    Budget(#[from] Spent),
    /// The model went on talking when it was asked to act.
    #[error("the model called no tool in {} replies in a row", MAX_NUDGES + 1)]
    Silent,
    /// The caller gave up.
    #[error("cancelled")]
    Cancelled,
}

/// Something that was said or done, with credentials masked.
#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    /// The standing instructions; always first.
    System {
        /// As the model got them.
        text: String,
    },
    /// The task, or a nudge.
    Prompt {
        /// As the model got it.
        text: String,
    },
    /// One for each answered model call. Its tool calls follow.
    Reply {
        /// Empty if the model only called tools.
        text: String,
        /// What the call used.
        tokens: Tokens,
        /// Zero if the price is unknown.
        cost_usd: f64,
    },
    /// A tool is about to run.
    ToolCall(ToolCall),
    /// It ran, or was refused.
    ToolResult(ToolResult),
}

/// Is told of every event, in order. The loop waits for it.
#[async_trait]
pub trait Observer: Send + Sync {
    /// Takes one event.
    async fn observe(&self, event: Event);
}

/// What one conversation runs with.
#[derive(Clone, Copy)]
pub struct Agent<'a> {
    /// Who is asked.
    pub model: &'a dyn Model,
    /// Checked before each model call and charged after it. Its clock also cuts a call or a tool short.
    pub budget: &'a Budget,
    /// Who keeps the log.
    pub observer: &'a dyn Observer,
    /// Cuts a call or a tool short.
    pub cancel: &'a CancellationToken,
}

impl Agent<'_> {
    /// Runs until a tool gives [`Step::Finish`]. Retries happen inside the model call, so each tool call runs once.
    pub async fn run<'t, T: Send + 't>(&self, system: &str, task: &str, tools: &Tools<'t, T>) -> Result<T, Stop> {
        let mut conversation = Conversation { system: mask(system).into(), tools: tools.specs(), messages: Vec::new() };
        self.observer.observe(Event::System { text: conversation.system.clone() }).await;
        conversation.messages.push(self.prompt(task).await);
        let mut nudges = 0;
        loop {
            let reply = self.ask(&conversation).await?;
            let mut results = Vec::new();
            for call in &reply.calls {
                self.observer.observe(Event::ToolCall(mask_call(call))).await;
                let (result, ending) = result_of(call, self.in_time(tools.run(call)).await?);
                self.observer.observe(Event::ToolResult(result.clone())).await;
                if let Some(ending) = ending {
                    return Ok(ending);
                }
                results.push(result);
            }
            nudges = if results.is_empty() { nudges + 1 } else { 0 };
            let next = match nudges {
                0 => Message::Results(results),
                1..=MAX_NUDGES => self.prompt(NUDGE).await,
                _ => return Err(Stop::Silent),
            };
            conversation.messages.extend([Message::Reply(reply), next]);
        }
    }

    async fn prompt(&self, text: &str) -> Message {
        let text = mask(text).into_owned();
        self.observer.observe(Event::Prompt { text: text.clone() }).await;
        Message::User(text)
    }

    async fn ask(&self, conversation: &Conversation) -> Result<Reply, Stop> {
        let price = self.model.price();
        let call = async {
            self.budget.begin_model_call(price)?;
            Ok::<_, Stop>(self.model.reply(conversation).await?)
        };
        let reply = self.in_time(call).await??;
        let cost_usd = self.budget.charge(reply.tokens, price);
        self.observer.observe(Event::Reply { text: mask(&reply.text).into(), tokens: reply.tokens, cost_usd }).await;
        self.budget.check_counted(reply.tokens, price)?;
        Ok(reply)
    }

    /// Work is not even begun once the loop is cancelled or out of time.
    async fn in_time<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Stop::Cancelled),
            () = self.budget.expired() => Err(Spent::Wallclock.into()),
            done = work => Ok(done),
        }
    }
}

fn result_of<T>(call: &ToolCall, outcome: ToolOutcome<T>) -> (ToolResult, Option<T>) {
    let is_error = outcome.is_err();
    let (value, ending) = match outcome {
        Ok(Step::Continue(value)) => (value, None),
        Ok(Step::Finish(ending, value)) => (value, Some(ending)),
        Err(error) => (error.into(), None),
    };
    let content = match mask_strings(&value) {
        Value::String(text) => text,
        other => other.to_string(),
    };
    (ToolResult { id: call.id.clone(), name: mask(&call.name).into(), content, is_error }, ending)
}
