//! Anthropic's Messages API, at Anthropic and on Vertex AI.

use preflight_core::json::Json;
use serde_json::{Value, json};

use super::tokens;
use crate::{Conversation, Message, Reply, Tokens, ToolCall, ToolResult};

/// The version of the API that this format follows.
pub const VERSION: &str = "2026-10-21";
/// The API demands a limit, and expects streaming for one much above this.
const MAX_TOKENS: u32 = 16_000;

/// `first` is the one field that differs: Anthropic wants the model in the body, and Vertex AI the version.
pub fn request(first: (&str, &str), conversation: &Conversation) -> Value {
    let messages = conversation.messages.iter().filter_map(|message| match message {
        Message::User(text) => Some(json!({"role": "user", "content": text})),
        Message::Reply(reply) => {
            (!reply.original.is_null()).then(|| json!({"role": "assistant", "content": reply.original}))
        }
        Message::Results(results) => {
            Some(json!({"role": "user", "content": Value::from_iter(results.iter().map(block))}))
        }
    });
    let tools = (conversation.tools.iter())
        .map(|tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}));
    json!({
        first.0: first.1,
        "max_tokens": MAX_TOKENS,
        "system": conversation.system,
        "messages": Value::from_iter(messages),
        "tools": Value::from_iter(tools),
    })
}

fn block(result: &ToolResult) -> Value {
    json!({"type": "tool_result", "tool_use_id": result.id, "content": result.content, "is_error": result.is_error})
}

pub fn reply(body: &Value) -> Result<Reply, String> {
    let blocks = body["content"].as_array().ok_or("the answer has no `content`")?;
    let reason = body["stop_reason"].text();
    if reason == "refusal" {
        return Err("the reply was withheld (refusal)".into());
    }
    let of_type = |kind: &'static str| blocks.iter().filter(move |block| block["type"] == kind);
    let mut calls: Vec<ToolCall> = of_type("tool_use")
        .map(|call| ToolCall {
            id: call["id"].text().into(),
            name: call["name"].text().into(),
            arguments: call["input"].clone(),
        })
        .collect();
    // A call that was cut off still comes as an object, with only the fields that were finished. As text, it is refused.
    if matches!(reason, "max_tokens" | "model_context_window_exceeded")
        && blocks.last().is_some_and(|block| block["type"] == "tool_use")
        && let Some(call) = calls.last_mut()
    {
        call.arguments = call.arguments.to_string().into();
    }
    // A blank text block is refused when it is sent back.
    let blank = |block: &&Value| block["type"] == "text" && block["text"].text().trim().is_empty();
    let kept: Vec<Value> = blocks.iter().filter(|block| !blank(block)).cloned().collect();
    Ok(Reply {
        text: of_type("text").map(|block| block["text"].text()).collect(),
        calls,
        tokens: Tokens {
            input: tokens(&body["usage"], &["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"]),
            output: tokens(&body["usage"], &["output_tokens"]),
        },
        original: if kept.is_empty() { Value::Null } else { kept.into() },
    })
}
