//! An OpenAI-compatible endpoint on loopback that is answered through files, to try prompts and tools by hand.
//!
//! Each request becomes `NNNN.request.md`, which holds only what is new in its conversation. Answer it by writing
//! `NNNN.reply.json`: `{"text": "...", "calls": [{"name": "...", "arguments": {...}}]}`. A reply that cannot be read
//! gets `NNNN.error.txt`, and may be written again. Token counts are estimates, at four bytes a token.

use std::{
    error::Error,
    fmt::Write,
    fs,
    net::Ipv4Addr,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use clap::Parser;
use http_body_util::BodyExt;
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use serde_json::{Map, Value, json};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Relays Chat Completions requests to files.
#[derive(Parser)]
struct Args {
    /// A new folder for requests and replies
    folder: PathBuf,
    /// The port on 127.0.0.1
    #[arg(long, default_value_t = 8089)]
    port: u16,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Asked {
    messages: Vec<Value>,
    #[serde(default)]
    tools: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reply {
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<Call>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Call {
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

struct Relay {
    folder: PathBuf,
    /// Every request so far, and whether its answer was delivered. Its number is its place here, from 1.
    asked: Mutex<Vec<(Asked, bool)>>,
}

/// What a request holds that earlier ones did not.
fn news(asked: &Asked, earlier: &[(Asked, bool)]) -> String {
    let latest = |fits: &dyn Fn(&Asked) -> bool| earlier.iter().rposition(|(other, _)| fits(other));
    let goes_on =
        |other: &Asked| other.messages.len() < asked.messages.len() && asked.messages.starts_with(&other.messages);
    let same_role = |other: &Asked| other.tools == asked.tools && other.messages.first() == asked.messages.first();
    let (mut text, known) = match (latest(&goes_on), earlier.iter().position(|(other, _)| same_role(other))) {
        // The next message is the reply that was given.
        (Some(index), _) => (format!("# Continues {:04}\n", index + 1), earlier[index].0.messages.len() + 1),
        (None, Some(index)) => {
            (format!("# A new conversation, with the instructions and tools of {:04}\n", index + 1), 1)
        }
        (None, None) => {
            let tools: String = asked.tools.iter().map(|tool| format!("{}\n", tool["function"])).collect();
            (format!("# A new conversation\n\n## tools\n{tools}"), 0)
        }
    };
    for message in asked.messages.iter().skip(known) {
        let words = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let call = message.get("tool_call_id").map_or_default(words);
        let _ = write!(text, "\n## {} {call}\n{}\n", words(&message["role"]), words(&message["content"]));
    }
    text
}

impl Relay {
    fn path(&self, number: usize, kind: &str) -> PathBuf {
        self.folder.join(format!("{number:04}.{kind}"))
    }

    /// A client that ran out of patience sends the same request again, and gets the same number.
    fn post(&self, asked: Asked) -> Result<usize> {
        let mut all = self.asked.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(index) = all.iter().position(|(other, delivered)| !delivered && *other == asked) {
            return Ok(index + 1);
        }
        let (number, partial) = (all.len() + 1, self.folder.join(".partial"));
        fs::write(&partial, news(&asked, &all))?;
        fs::rename(partial, self.path(number, "request.md"))?;
        all.push((asked, false));
        Ok(number)
    }

    async fn reply(&self, number: usize) -> Result<(Reply, usize)> {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            let Some(bytes) = fs::read(self.path(number, "reply.json")).ok().filter(|it| !it.is_empty()) else {
                continue;
            };
            match serde_json::from_slice(&bytes) {
                Ok(reply) => return Ok((reply, bytes.len())),
                Err(error) => fs::write(self.path(number, "error.txt"), format!("{error}\n"))?,
            }
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<String>> {
        let body = request.into_body().collect().await?.to_bytes();
        let number = self.post(serde_json::from_slice(&body)?)?;
        let (Reply { text, calls }, reply_bytes) = self.reply(number).await?;
        self.asked.lock().unwrap_or_else(PoisonError::into_inner)[number - 1].1 = true;

        let call = |(call, index): (Call, u32)| {
            let function = json!({"name": call.name, "arguments": Value::from(call.arguments).to_string()});
            json!({"id": format!("call_{number}_{index}"), "type": "function", "function": function})
        };
        let mut choice =
            json!({"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}});
        if !calls.is_empty() {
            choice["finish_reason"] = "tool_calls".into();
            choice["message"]["tool_calls"] = calls.into_iter().zip(1..).map(call).collect();
        }
        let (input, output) = (body.len() / 4, reply_bytes / 4);
        let usage = json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output});
        let completion = json!({
            "id": format!("relay-{number}"), "object": "chat.completion", "created": 0, "model": "relay",
            "choices": [choice], "usage": usage,
        });
        Ok(Response::builder().header("content-type", "application/json").body(completion.to_string())?)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let Args { folder, port } = Args::parse();
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    // An old folder's replies would answer new requests.
    fs::create_dir(&folder).map_err(|error| format!("{}: {error}", folder.display()))?;
    println!("--provider openai --model relay --model-base-url http://{}/v1", listener.local_addr()?);
    let relay = Arc::new(Relay { folder, asked: Mutex::default() });
    loop {
        let (relay, (stream, _)) = (Arc::clone(&relay), listener.accept().await?);
        tokio::spawn(async move {
            let service = service_fn(|request| relay.answer(request));
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
        });
    }
}
