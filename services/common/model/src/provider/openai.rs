//! Chat Completions, as OpenAI and the servers that follow it speak it.

use preflight_core::json::Json;
use serde_json::{Value, json};

use super::tokens;
use crate::{Conversation, Message, Reply, Tokens, ToolCall};

/// What compatible servers add to a message and want back. Other fields of a reply are not valid in a request.
const REASONING: [&str; 3] = ["reasoning_content", "reasoning_details", "extra_content"];

pub fn request(model: &str, conversation: &Conversation) -> Value {
    let mut messages = vec![json!({"role": "system", "content": conversation.system})];
    for message in &conversation.messages {
        match message {
            Message::User(text) => messages.push(json!({"role": "user", "content": text})),
            Message::Reply(reply) => messages.push(reply.original.clone()),
            Message::Results(results) => messages.extend(results.iter().map(|result| {
                let content = format!("{}{}", if result.is_error { "Error: " } else { "" }, result.content);
                json!({"role": "tool", "tool_call_id": result.id, "content": content})
            })),
        }
    }
    let tools = conversation.tools.iter().map(|tool| {
        let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.parameters});
        json!({"type": "function", "function": function})
    });
    json!({"model": model, "messages": messages, "tools": Value::from_iter(tools)})
}

pub fn reply(body: &Value) -> Result<Reply, String> {
    let choice = &body["choices"][0];
    let message = choice.get("message").ok_or("the answer has no `choices` with a `message`")?;
    if choice["finish_reason"] == "content_filter" {
        return Err("the reply was withheld (content_filter)".into());
    }
    let text: String = match &message["content"] {
        Value::Array(parts) => parts.iter().map(|part| part["text"].text()).collect(),
        content => content.as_str().unwrap_or(message["refusal"].text()).into(),
    };
    let mut original = json!({"role": "assistant", "content": text});
    for field in REASONING.into_iter().filter(|field| !message[field].is_null()) {
        original[field] = message[field].clone();
    }
    let (calls, echoes): (Vec<_>, Vec<_>) = message["tool_calls"].items().iter().enumerate().map(call).unzip();
    if !echoes.is_empty() {
        original["tool_calls"] = echoes.into();
    }
    let usage = &body["usage"];
    let input = tokens(usage, &["prompt_tokens"]);
    // Some servers count reasoning only in the total.
    let output = tokens(usage, &["completion_tokens"]).max(tokens(usage, &["total_tokens"]).saturating_sub(input));
    Ok(Reply { text, calls, tokens: Tokens { input, output }, original })
}

/// The call, and what stands for it in the history.
fn call((index, call): (usize, &Value)) -> (ToolCall, Value) {
    let id = call["id"].as_str().filter(|id| !id.is_empty()).map_or_else(|| format!("call_{index}"), String::from);
    let name = call["function"]["name"].text();
    let arguments = match &call["function"]["arguments"] {
        Value::String(text) if text.trim().is_empty() => json!({}),
        Value::String(text) => serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()),
        other => other.clone(),
    };
    // Servers parse the history's arguments for their chat template, and fail the whole request if they cannot.
    let echoed = if arguments.is_object() { arguments.to_string() } else { "{}".into() };
    let mut echo = json!({"id": id, "type": "function", "function": {"name": name, "arguments": echoed}});
    if let Some(signature) = call.get("extra_content") {
        echo["extra_content"] = signature.clone();
    }
    (ToolCall { id, name: name.into(), arguments }, echo)
}
