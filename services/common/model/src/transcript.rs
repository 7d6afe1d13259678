//! What is said between an agent and its model, in no provider's format.

use serde_json::Value;

/// Everything that a model is shown in one call.
#[derive(Debug, Clone, Default)]
pub struct Conversation {
    /// The standing instructions.
    pub system: String,
    /// What it may call.
    pub tools: Vec<ToolSpec>,
    /// Oldest first.
    pub messages: Vec<Message>,
}

/// One turn of a conversation.
#[derive(Debug, Clone)]
pub enum Message {
    /// The task, or a nudge.
    User(String),
    /// What the model said.
    Reply(Reply),
    /// The results of the last reply's calls, in their order.
    Results(Vec<ToolResult>),
}

/// A tool, as a model sees it.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolSpec {
    /// What the model calls it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments.
    pub parameters: Value,
}

/// A model's answer to one call.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    /// What it said, less its private reasoning.
    pub text: String,
    /// The tools that it wants run.
    pub calls: Vec<ToolCall>,
    /// What the call used.
    pub tokens: Tokens,
    /// The reply in its provider's format, to be sent back as it is: providers sign their models' reasoning, and
    /// refuse a history in which it is missing or altered. Null if it was empty, or came from a script.
    pub original: Value,
}

/// The size of one model call.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tokens {
    /// Sent, cached or not.
    pub input: u64,
    /// Received, reasoning included.
    pub output: u64,
}

/// A model's request to run a tool.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolCall {
    /// Ties the result to the call. Empty if the provider goes by their order.
    pub id: String,
    /// The tool, which may not exist.
    pub name: String,
    /// The arguments, not yet checked.
    pub arguments: Value,
}

/// What a tool gave back.
#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult {
    /// The call's id.
    pub id: String,
    /// The tool.
    pub name: String,
    /// Text or JSON; for an error, what was wrong.
    pub content: String,
    /// The call was refused, or failed.
    pub is_error: bool,
}
