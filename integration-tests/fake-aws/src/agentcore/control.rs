//! Runtimes and their tags.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use preflight_aws::Clock;
use serde_json::{Value, json};

use super::{matches, not_found, require};
use crate::{
    ACCOUNT, Call, REGION, World,
    reply::{self, Outcome, Refusal, refusal},
};

const CONFIGURATION: [&str; 10] = [
    "agentRuntimeArtifact",
    "roleArn",
    "networkConfiguration",
    "protocolConfiguration",
    "lifecycleConfiguration",
    "description",
    "environmentVariables",
    "authorizerConfiguration",
    "filesystemConfigurations",
    "metadataConfiguration",
];

/// One runtime.
#[derive(Clone, Debug)]
pub struct Runtime {
    /// What GetAgentRuntime returns.
    pub document: Value,
    /// Its tags.
    pub tags: BTreeMap<String, String>,
    token: Value,
    /// When a create or an update is done.
    ready_at: Option<Timestamp>,
}

impl Runtime {
    /// One that is ready and has no configuration.
    pub fn new(name: &str, created: Timestamp) -> Self {
        let id = format!("{name}-{}", &uuid::Uuid::new_v4().simple().to_string()[..10]);
        let document = json!({
            "agentRuntimeArn": format!("arn:aws:bedrock-agentcore:{REGION}:{ACCOUNT}:runtime/{id}"),
            "agentRuntimeId": id,
            "agentRuntimeName": name,
            "agentRuntimeVersion": "0",
            "createdAt": created.to_string(),
            "lastUpdatedAt": created.to_string(),
            "status": "READY",
        });
        Self { document, tags: BTreeMap::new(), token: Value::Null, ready_at: None }
    }

    /// Replaces the whole configuration: what is not sent goes back to its default.
    fn configure(&mut self, world: &World, body: &Value, status: &str) -> Result<(), Refusal> {
        let image = body["agentRuntimeArtifact"]["containerConfiguration"]["containerUri"].as_str();
        require(
            matches(r"\d{12}\.dkr\.ecr\.[a-z0-9-]+\.amazonaws\.com/.+", image.unwrap_or_default()),
            "containerUri",
        )?;
        require(matches(r"arn:aws[^:]*:iam::\d{12}:role/.+", body["roleArn"].as_str().unwrap_or_default()), "roleArn")?;
        require(body["networkConfiguration"]["networkMode"].is_string(), "networkMode")?;
        let seconds = |name, default| body["lifecycleConfiguration"][name].as_u64().unwrap_or(default);
        let (idle, lifetime) = (seconds("idleRuntimeSessionTimeout", 900), seconds("maxLifetime", 28_800));
        require(60 <= idle && idle <= lifetime && lifetime <= 28_800, "lifecycleConfiguration")?;

        let fields = self.document.as_object_mut().unwrap();
        for name in CONFIGURATION {
            fields.remove(name);
            fields.extend(body.get(name).map(|value| (name.into(), value.clone())));
        }
        let version = fields["agentRuntimeVersion"].as_str().unwrap().parse::<u32>().unwrap() + 1;
        self.document["agentRuntimeVersion"] = version.to_string().into();
        self.document["lifecycleConfiguration"] = json!({ "idleRuntimeSessionTimeout": idle, "maxLifetime": lifetime });
        self.document["lastUpdatedAt"] = world.clock.now().to_string().into();
        self.document["status"] = status.into();
        self.token = body["clientToken"].clone();
        self.ready_at = Some(world.clock.now() + *world.agentcore.delay.lock().unwrap());
        Ok(())
    }

    fn tag(&mut self, tags: &Value) -> Result<(), Refusal> {
        for (key, value) in tags.as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            require([key, value].iter().all(|it| it.len() <= 256 && matches(r"[a-zA-Z0-9 ._:/=+@-]*", it)), "tags")?;
            self.tags.insert(key.clone(), value.into());
        }
        Ok(())
    }

    fn catch_up(&mut self, now: Timestamp) {
        if self.ready_at.take_if(|at| *at <= now).is_some() {
            self.document["status"] = "READY".into();
        }
    }

    fn repeats(&self, body: &Value) -> bool {
        self.token.is_string() && self.token == body["clientToken"]
    }

    /// The fields that every reply has, and these.
    fn summary(&self, more: &[&str]) -> Value {
        let names = ["agentRuntimeArn", "agentRuntimeId", "agentRuntimeVersion", "status"].iter().chain(more);
        names.filter_map(|name| Some((*name, self.document.get(name)?.clone()))).collect()
    }
}

pub fn handle(world: &World, call: &Call) -> Outcome {
    let (mut runtimes, body) = (world.agentcore.runtimes.lock().unwrap(), call.json());
    runtimes.iter_mut().for_each(|runtime| runtime.catch_up(world.clock.now()));
    let named = call.segments().pop().unwrap_or_default();
    let field = if call.uri.path().starts_with("/tags") { "agentRuntimeArn" } else { "agentRuntimeId" };
    let index = runtimes.iter().position(|runtime| runtime.document[field] == named).ok_or_else(|| not_found(&named));
    match &*call.operation {
        "CreateAgentRuntime" => create(world, &mut runtimes, &body),
        "ListAgentRuntimes" => list(&runtimes, call),
        "GetAgentRuntime" => Ok(reply::json(200, &runtimes[index?].document)),
        "UpdateAgentRuntime" => {
            let runtime = &mut runtimes[index?];
            if !runtime.repeats(&body) {
                if runtime.ready_at.is_some() {
                    return Err(refusal(409, "ConflictException", "the runtime is being changed"));
                }
                runtime.configure(world, &body, "UPDATING")?;
            }
            Ok(reply::json(202, &runtime.summary(&["createdAt", "lastUpdatedAt"])))
        }
        "DeleteAgentRuntime" => {
            runtimes.remove(index?);
            Ok(reply::json(202, &json!({ "status": "DELETING", "agentRuntimeId": named })))
        }
        "TagResource" => runtimes[index?].tag(&body["tags"]).map(|()| reply::bytes(204, "application/json", "")),
        "ListTagsForResource" => Ok(reply::json(200, &json!({ "tags": runtimes[index?].tags }))),
        _ => Err(refusal(404, "UnknownOperationException", call.uri.to_string())),
    }
}

fn create(world: &World, runtimes: &mut Vec<Runtime>, body: &Value) -> Outcome {
    let name = body["agentRuntimeName"].as_str().unwrap_or_default();
    require(matches("[a-zA-Z][a-zA-Z0-9_]{0,47}", name), "agentRuntimeName")?;
    require(body["metadataConfiguration"].is_null(), "metadataConfiguration")?;
    let summary = match runtimes.iter().find(|runtime| runtime.document["agentRuntimeName"] == name) {
        Some(runtime) if runtime.repeats(body) => runtime.summary(&["createdAt"]),
        Some(_) => return Err(refusal(409, "ConflictException", format!("an agent named {name} already exists"))),
        None => {
            let mut runtime = Runtime::new(name, world.clock.now());
            runtime.configure(world, body, "CREATING")?;
            runtime.tag(&body["tags"])?;
            runtimes.push_mut(runtime).summary(&["createdAt"])
        }
    };
    Ok(reply::json(202, &summary))
}

fn list(runtimes: &[Runtime], call: &Call) -> Outcome {
    let number = |name, default| call.query().get(name).map_or(default, |text: &String| text.parse().unwrap_or(0));
    let (start, size) = (number("nextToken", 0), number("maxResults", 10));
    require((1..=100).contains(&size), "maxResults")?;
    let page = runtimes.iter().skip(start).take(size);
    let page: Vec<_> = page.map(|it| it.summary(&["agentRuntimeName", "description", "lastUpdatedAt"])).collect();
    let mut body = json!({ "agentRuntimes": page });
    if start + size < runtimes.len() {
        body["nextToken"] = (start + size).to_string().into();
    }
    Ok(reply::json(200, &body))
}

/// The idle timeout and the lifetime of a runtime's sessions, if it can be invoked.
pub fn admit(world: &World, arn: &str) -> Result<(Duration, Duration), Refusal> {
    let mut runtimes = world.agentcore.runtimes.lock().unwrap();
    let runtime = runtimes.iter_mut().find(|it| it.document["agentRuntimeArn"] == arn).ok_or_else(|| not_found(arn))?;
    runtime.catch_up(world.clock.now());
    let document = &runtime.document;
    require(document["status"] == "READY" || document["status"] == "UPDATING", "status")?;
    require(document["metadataConfiguration"]["requireMMDSV2"] == true, "requireMMDSV2")?;
    let seconds = |name| Duration::from_secs(document["lifecycleConfiguration"][name].as_u64().unwrap());
    Ok((seconds("idleRuntimeSessionTimeout"), seconds("maxLifetime")))
}
