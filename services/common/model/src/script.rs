//! Transcripts as JSON lines, one for each model call: replaying them, and recording them.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use preflight_core::{mask::mask, yaml::decode};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::{Conversation, Model, ModelError, Price, Reply, SettingsError, Tokens, ToolCall, guard::mask_call};

const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_FILE_BYTES: u64 = 256 << 20;

/// A transcript, and a place in it. Clones share the place.
#[derive(Debug, Clone)]
pub struct Script {
    name: String,
    replies: Arc<[Reply]>,
    next: Arc<AtomicUsize>,
}

impl Script {
    /// Reads and checks a whole file.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        let name = path.display().to_string();
        let refuse = |problem: String| SettingsError::Script { script: name.clone(), problem };
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| refuse(error.to_string()))? as u64 > MAX_FILE_BYTES {
            return Err(refuse("it is larger than 256 MiB".into()));
        }
        Self::parse(&name, &decode(&bytes).map_err(|error| refuse(error.to_string()))?)
    }

    /// Checks a transcript. `name` is for messages.
    pub fn parse(name: &str, text: &str) -> Result<Self, SettingsError> {
        let refuse = |problem| SettingsError::Script { script: name.into(), problem };
        let replies: Arc<[Reply]> = (1..)
            .zip(text.lines().map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(number, line)| parse_line(number, line).map_err(|why| refuse(format!("line {number}: {why}"))))
            .collect::<Result<_, _>>()?;
        if replies.is_empty() {
            return Err(refuse("it holds no replies".into()));
        }
        Ok(Self { name: name.into(), replies, next: Arc::default() })
    }

    /// The same transcript, with a place of its own.
    pub(crate) fn rewound(&self) -> Self {
        Self { next: Arc::default(), ..self.clone() }
    }
}

#[async_trait]
impl Model for Script {
    async fn reply(&self, _: &Conversation) -> Result<Reply, ModelError> {
        let reply = self.replies.get(self.next.fetch_add(1, Ordering::Relaxed)).cloned();
        reply.ok_or_else(|| ModelError::ScriptExhausted { script: self.name.clone(), replies: self.replies.len() })
    }

    fn name(&self) -> String {
        "script".into()
    }

    fn price(&self) -> Option<Price> {
        Some(Price::default())
    }
}

#[derive(Deserialize)]
struct Line {
    responses: Vec<Response>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Response {
    #[serde(alias = "content")]
    content: Option<Content>,
    /// A piece of a streamed reply, which a later response repeats in full.
    #[serde(default, alias = "partial")]
    partial: bool,
    #[serde(alias = "usageMetadata")]
    usage_metadata: Option<Usage>,
}

#[derive(Deserialize)]
struct Content {
    parts: Option<Vec<Part>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Part {
    text: Option<String>,
    #[serde(default)]
    thought: bool,
    thought_signature: Option<String>,
    function_call: Option<FunctionCall>,
}

#[derive(Deserialize)]
struct FunctionCall {
    name: String,
    args: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Usage {
    prompt_token_count: u64,
    candidates_token_count: u64,
}

fn parse_line(number: usize, text: &str) -> Result<Reply, String> {
    if text.len() > MAX_LINE_BYTES {
        return Err("it is longer than 16 MiB".into());
    }
    let line: Line = serde_json::from_str(text)
        .map_err(|error| mask(&error.to_string()).replace(" at line 1 column ", " at column "))?;
    if line.responses.iter().all(|response| response.content.is_none()) {
        return Err("no response has `Content`".into());
    }
    let mut reply = Reply::default();
    for response in line.responses.into_iter().filter(|response| !response.partial) {
        if let Some(usage) = response.usage_metadata {
            reply.tokens = Tokens { input: usage.prompt_token_count, output: usage.candidates_token_count };
        }
        for part in response.content.and_then(|content| content.parts).unwrap_or_default() {
            if part.text.is_none() && part.function_call.is_none() && part.thought_signature.is_none() {
                return Err("a part has neither `text` nor `functionCall`".into());
            }
            reply.text.extend(part.text.filter(|_| !part.thought));
            if let Some(FunctionCall { name, args }) = part.function_call {
                let id = format!("call-{number}-{}", reply.calls.len() + 1);
                reply.calls.push(ToolCall { id, name, arguments: args.unwrap_or(json!({})) });
            }
        }
    }
    Ok(reply)
}

fn line_of(reply: &Reply) -> String {
    let text = (!reply.text.is_empty()).then(|| json!({"text": mask(&reply.text)}));
    let calls = reply.calls.iter().map(mask_call);
    let calls = calls.map(|call| json!({"functionCall": {"name": call.name, "args": call.arguments}}));
    let response = json!({
        "Content": {"role": "model", "parts": text.into_iter().chain(calls).collect::<Vec<_>>()},
        "TurnComplete": true,
        "FinishReason": "STOP",
        "UsageMetadata": {"promptTokenCount": reply.tokens.input, "candidatesTokenCount": reply.tokens.output},
    });
    format!("{}\n", json!({"responses": [response]}))
}

/// Appends each of a model's replies to a file that can be replayed.
pub(crate) struct Recorder {
    pub model: Box<dyn Model>,
    pub path: PathBuf,
}

impl Recorder {
    async fn append(&self, line: &str) -> io::Result<()> {
        let mut file = tokio::fs::File::options().create(true).append(true).mode(0o600).open(&self.path).await?;
        file.write_all(line.as_bytes()).await?;
        file.flush().await
    }
}

#[async_trait]
impl Model for Recorder {
    async fn reply(&self, conversation: &Conversation) -> Result<Reply, ModelError> {
        let reply = self.model.reply(conversation).await?;
        let written = self.append(&line_of(&reply)).await;
        written.map_err(|error| ModelError::Recording(format!("{}: {error}", self.path.display())))?;
        Ok(reply)
    }

    fn name(&self) -> String {
        self.model.name()
    }

    fn price(&self) -> Option<Price> {
        self.model.price()
    }
}
