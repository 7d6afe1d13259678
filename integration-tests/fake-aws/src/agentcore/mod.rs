//! AgentCore Runtime's two planes. Commands and shells really run, in a jail for each session.

mod command;
mod control;
mod shell;
mod vm;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub use command::Frame;
pub(crate) use command::scripted;
pub use control::Runtime;
use jiff::Timestamp;
use preflight_aws::Clock;
use serde_json::json;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use self::vm::Vm;
use crate::{
    Call, World,
    reply::{self, Outcome, Refusal, refusal},
};

const SESSION_HEADER: &str = "x-amzn-bedrock-agentcore-runtime-session-id";

/// What AgentCore holds.
#[derive(Default)]
pub struct State {
    /// Every runtime, for tests to read and to change.
    pub runtimes: Mutex<Vec<Runtime>>,
    /// How long a create or an update takes, on the fake's clock.
    pub delay: Mutex<Duration>,
    /// All that was typed into shells.
    pub typed: Mutex<Vec<u8>>,
    /// Cancelling it drops every shell's connection.
    pub hang_up: CancellationToken,
    sessions: Mutex<HashMap<String, Session>>,
}

struct Session {
    vm: Arc<OnceCell<Arc<Vm>>>,
    began: Timestamp,
    used: Timestamp,
}

impl State {
    /// How many sessions have begun and not been stopped.
    pub fn sessions(&self) -> usize {
        self.sessions.lock().unwrap().len()
    }

    pub(crate) fn end_sessions(&self) {
        self.sessions.lock().unwrap().clear();
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.vm.get().inspect(|vm| vm.power_off());
    }
}

pub(crate) fn operation(call: &Call) -> Option<&'static str> {
    let segments = call.segments();
    Some(match (call.method.as_str(), &segments.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
        ("PUT", ["runtimes"]) => "CreateAgentRuntime",
        ("POST", ["runtimes"]) => "ListAgentRuntimes",
        ("GET", ["runtimes", _]) => "GetAgentRuntime",
        ("PUT", ["runtimes", _]) => "UpdateAgentRuntime",
        ("DELETE", ["runtimes", _]) => "DeleteAgentRuntime",
        ("POST", ["tags", _]) => "TagResource",
        ("GET", ["tags", _]) => "ListTagsForResource",
        ("POST", ["runtimes", _, "commands"]) => "InvokeAgentRuntimeCommand",
        ("POST", ["runtimes", _, "stopruntimesession"]) => "StopRuntimeSession",
        ("GET", ["runtimes", _, "ws", "shells"]) => "InvokeAgentRuntimeCommandShell",
        _ => return None,
    })
}

pub(crate) async fn handle(world: &Arc<World>, call: &Call) -> Outcome {
    match &*call.operation {
        "InvokeAgentRuntimeCommand" => command::invoke(world, call).await,
        "InvokeAgentRuntimeCommandShell" => shell::connect(world, call).await,
        "StopRuntimeSession" => {
            let id = call.header(SESSION_HEADER);
            let stopped = world.agentcore.sessions.lock().unwrap().remove(id);
            stopped.map(|_| reply::json(200, &json!({}))).ok_or_else(|| not_found(id))
        }
        _ => control::handle(world, call),
    }
}

/// The session's microVM: a fresh one if it has none, or its time is up.
async fn vm(world: &World, call: &Call) -> Result<Arc<Vm>, Refusal> {
    let (id, now) = (call.header(SESSION_HEADER), world.clock.now());
    require((33..=256).contains(&id.len()), "runtimeSessionId")?;
    let (idle, lifetime) = control::admit(world, &call.segments()[1])?;
    let cell = {
        let mut sessions = world.agentcore.sessions.lock().unwrap();
        let fresh = || Session { vm: Arc::default(), began: now, used: now };
        let session = sessions.entry(id.into()).or_insert_with(fresh);
        if now > session.used + idle || now > session.began + lifetime {
            *session = fresh();
        }
        session.used = now;
        session.vm.clone()
    };
    Ok(cell.get_or_init(|| async { Arc::new(Vm::boot().await) }).await.clone())
}

fn require(valid: bool, field: &str) -> Result<(), Refusal> {
    if valid { Ok(()) } else { Err(refusal(400, "ValidationException", format!("{field} fails its constraint"))) }
}

fn matches(pattern: &str, text: &str) -> bool {
    regex::Regex::new(&format!("^{pattern}$")).unwrap().is_match(text)
}

fn not_found(name: &str) -> Refusal {
    refusal(404, "ResourceNotFoundException", format!("{name} was not found"))
}
