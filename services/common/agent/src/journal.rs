//! Writes an agent's events to the library.

use async_trait::async_trait;
use preflight_model::{Event, Observer};
use preflight_proto::v1::{self, Agent, AppendEventRequest, EventKind};
use preflight_rpc::{LibraryClient, convert};

use crate::show::clip;

/// So that a page of events fits in one message.
const MAX_TEXT_BYTES: usize = 256 << 10;

/// One agent's part of a derivation's event log.
pub struct Journal {
    /// Where it is kept.
    pub library: LibraryClient,
    /// Whose log it is.
    pub derivation_id: String,
    /// Whose part.
    pub agent: Agent,
}

impl Journal {
    /// Records what came of the agent's work.
    pub async fn verdict(&self, text: &str) {
        self.write(EventKind::Verdict, String::new(), text).await;
    }

    async fn write(&self, kind: EventKind, tool: String, text: &str) {
        let event = v1::Event {
            id: uuid::Uuid::now_v7().to_string(),
            derivation_id: self.derivation_id.clone(),
            agent: self.agent.into(),
            kind: kind.into(),
            tool: clip(&tool, 200),
            text: clip(text, MAX_TEXT_BYTES),
            create_time: Some(convert::now()),
        };
        if let Err(status) = self.library.clone().append_event(AppendEventRequest { event: Some(event) }).await {
            tracing::warn!("an event of derivation {} was not recorded: {}", self.derivation_id, status.message());
        }
    }
}

#[async_trait]
impl Observer for Journal {
    async fn observe(&self, event: Event) {
        let (kind, tool, text) = match event {
            Event::System { text } | Event::Prompt { text } => (EventKind::Prompt, String::new(), text),
            Event::Reply { text, .. } => (EventKind::Reply, String::new(), text),
            Event::ToolCall(call) => (EventKind::ToolCall, call.name, call.arguments.to_string()),
            Event::ToolResult(result) if result.is_error => {
                (EventKind::ToolResult, result.name, format!("error: {}", result.content))
            }
            Event::ToolResult(result) => (EventKind::ToolResult, result.name, result.content),
        };
        self.write(kind, tool, &text).await;
    }
}
