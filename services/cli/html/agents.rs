//! What the agents were told, said and did, in order.

use maud::{Html, html};
use preflight_proto::v1::{Event, EventKind};
use serde_json::Value;

use super::{EXCERPT, NAME, left_out, length, quote, time};
use crate::terminal::words;

const SHOWN: usize = 150;
const GIST_CHARS: usize = 140;

pub fn section(events: &[Event]) -> Html {
    // A reply that only calls tools has no words.
    let events: Vec<_> = events.iter().filter(|event| !event.text.trim().is_empty()).collect();
    let Some(first) = events.first() else { return html! {} };
    let body = html! {
        @for event in events.iter().take(SHOWN) {
            @let text = quote(&readable(&event.text), EXCERPT / 2);
            @let since = time(event.create_time).zip(time(first.create_time)).map(|(at, start)| at.duration_since(start));
            details.event {
                summary {
                    span.dim.figure { "+" (length(since.unwrap_or_default().as_secs_f64())) }
                    span.tag { (words::of_enum(event.agent().as_str_name())) }
                    b { (action(event.kind())) " " code { (quote(&event.tool, NAME)) } }
                    span.dim.gist { (text.chars().take(GIST_CHARS).collect::<String>()) }
                }
                pre { (text) }
            }
        }
        (left_out(events.len(), SHOWN, "step", "preflight derivations events"))
    };
    super::section("agents", "Agents", &words::count(events.len(), "step"), body)
}

fn action(kind: EventKind) -> &'static str {
    match kind {
        EventKind::Prompt => "is told",
        EventKind::Reply => "says",
        EventKind::ToolCall => "calls",
        EventKind::ToolResult => "gets from",
        EventKind::Verdict | EventKind::Unspecified => "ends with",
    }
}

/// A tool's JSON with a field on each line, and its strings unescaped.
fn readable(text: &str) -> String {
    let field = |(name, value): (String, Value)| match value {
        Value::String(text) => format!("{name}: {text}\n"),
        other => format!("{name}: {other}\n"),
    };
    match serde_json::from_str(text) {
        Ok(Value::Object(fields)) if !fields.is_empty() => fields.into_iter().map(field).collect(),
        _ => text.to_owned(),
    }
}
