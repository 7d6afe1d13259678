//! CodeBuild, and the logs of its builds.

use std::{
    collections::{BTreeMap, VecDeque},
    io::{Cursor, Read},
};

use serde_json::{Value, json};
use uuid::Uuid;

use super::{State, required, unknown};
use crate::{
    ACCOUNT, Call, World,
    reply::{Refusal, refusal},
};

const INVALID: &str = "InvalidInputException";
const NOT_FOUND: &str = "ResourceNotFoundException";
const RUNNING: &str = "IN_PROGRESS";

/// Each entry's mode and text, by name. A directory's name ends in `/`.
pub type Archive = BTreeMap<String, (u32, String)>;

/// Unpacks a build's source, if it is a sound ZIP.
pub fn unzip(source: &[u8]) -> Option<Archive> {
    let mut zip = zip::ZipArchive::new(Cursor::new(source)).ok()?;
    let entries = (0..zip.len()).map(|index| {
        let (mut entry, mut bytes) = (zip.by_index(index).ok()?, Vec::new());
        entry.read_to_end(&mut bytes).ok()?;
        let [name, text] = [entry.name_raw(), &bytes].map(|bytes| String::from_utf8_lossy(bytes).into());
        Some((name, ((entry.external_attributes() >> 16) & 0o7777, text)))
    });
    entries.collect()
}

/// How one build goes.
#[derive(Clone, Debug, Default)]
pub struct BuildScript {
    /// How many polls find it still in progress.
    pub polls: usize,
    /// If set, it fails with this message on its build phase.
    pub failure: Option<String>,
    /// Its log's events.
    pub log: Vec<String>,
}

#[derive(Default)]
pub struct CodeBuild {
    projects: BTreeMap<String, Value>,
    builds: Vec<Build>,
    scripts: VecDeque<BuildScript>,
}

struct Build {
    project: String,
    stream: String,
    /// StartBuild's input.
    input: Value,
    script: BuildScript,
    status: &'static str,
    phases: Vec<Value>,
}

impl State {
    /// Scripts the next build that is not scripted yet.
    pub fn script_build(&self, script: BuildScript) {
        self.codebuild.lock().unwrap().scripts.push_back(script);
    }

    /// The status of every build, oldest first.
    pub fn builds(&self) -> Vec<&'static str> {
        self.codebuild.lock().unwrap().builds.iter().map(|build| build.status).collect()
    }

    /// A project, as created and updated.
    pub fn project(&self, name: &str) -> Option<Value> {
        self.codebuild.lock().unwrap().projects.get(name).cloned()
    }
}

pub fn handle(world: &World, call: &Call) -> Result<Value, Refusal> {
    let (input, mut state) = (call.json(), world.build.codebuild.lock().unwrap());
    let text = |pointer| required(&input, pointer, INVALID);
    match (&*call.service, &*call.operation) {
        ("codebuild", "CreateProject") => {
            let environment = ["/environment/type", "/environment/image", "/environment/computeType"];
            for pointer in ["/source/type", "/artifacts/type", "/serviceRole"].into_iter().chain(environment) {
                text(pointer)?;
            }
            let name = text("/name")?;
            if state.projects.contains_key(name) {
                return Err(refusal(400, "ResourceAlreadyExistsException", name));
            }
            state.projects.insert(name.into(), input.clone());
            Ok(json!({ "project": input }))
        }
        ("codebuild", "UpdateProject") => {
            let project = state.project(text("/name")?)?;
            project.as_object_mut().unwrap().extend(input.as_object().unwrap().clone());
            Ok(json!({ "project": project }))
        }
        ("codebuild", "StartBuild") => {
            Ok(json!({ "build": state.start(text("/projectName")?, &input)?.describe(call) }))
        }
        ("codebuild", "BatchGetBuilds") => {
            let id = text("/ids/0")?;
            let Ok(build) = state.build(id) else { return Ok(json!({ "builds": [], "buildsNotFound": [id] })) };
            build.advance(&world.build);
            Ok(json!({ "builds": [build.describe(call)], "buildsNotFound": [] }))
        }
        ("codebuild", "StopBuild") => {
            let build = state.build(text("/id")?)?;
            if build.status == RUNNING {
                build.status = "STOPPED";
            }
            Ok(json!({ "build": build.describe(call) }))
        }
        ("logs", "GetLogEvents") => {
            let project = text("/logGroupName")?.strip_prefix("/aws/codebuild/").unwrap_or_default();
            let log = &state.build(&format!("{project}:{}", text("/logStreamName")?))?.script.log;
            let count = log.len().min(input["limit"].as_u64().unwrap_or(10_000) as usize);
            let start = if input["startFromHead"] == true { 0 } else { log.len() - count };
            let events = log[start..][..count].iter().map(|line| json!({ "message": format!("{line}\n") }));
            Ok(json!({ "events": events.collect::<Value>() }))
        }
        _ => Err(unknown(call)),
    }
}

impl CodeBuild {
    fn project(&mut self, name: &str) -> Result<&mut Value, Refusal> {
        self.projects.get_mut(name).ok_or_else(|| refusal(400, NOT_FOUND, name))
    }

    fn build(&mut self, id: &str) -> Result<&mut Build, Refusal> {
        self.builds.iter_mut().find(|build| build.id() == id).ok_or_else(|| refusal(400, NOT_FOUND, id))
    }

    fn start(&mut self, project: &str, input: &Value) -> Result<&Build, Refusal> {
        self.project(project)?;
        let token = input.get("idempotencyToken");
        let repeated = |build: &Build| token.is_some() && build.input.get("idempotencyToken") == token;
        let index = self.builds.iter().position(repeated).unwrap_or_else(|| {
            self.builds.push(Build {
                project: project.into(),
                stream: Uuid::new_v4().to_string(),
                input: input.clone(),
                script: self.scripts.pop_front().unwrap_or_default(),
                status: RUNNING,
                phases: Vec::new(),
            });
            self.builds.len() - 1
        });
        Ok(&self.builds[index])
    }
}

impl Build {
    fn id(&self) -> String {
        format!("{}:{}", self.project, self.stream)
    }

    fn describe(&self, call: &Call) -> Value {
        json!({
            "id": self.id(),
            "arn": format!("arn:aws:codebuild:{}:{ACCOUNT}:build/{}", call.region, self.id()),
            "projectName": self.project,
            "buildStatus": self.status,
            "buildComplete": self.status != RUNNING,
            "phases": self.phases,
            "logs": { "groupName": format!("/aws/codebuild/{}", self.project), "streamName": self.stream },
        })
    }

    fn advance(&mut self, state: &State) {
        if self.status != RUNNING {
            return;
        }
        if self.script.polls > 0 {
            self.script.polls -= 1;
            return;
        }
        self.status = "SUCCEEDED";
        if let Err((phase, message)) = self.finish(state) {
            self.status = "FAILED";
            let contexts = [json!({ "statusCode": "CLIENT_ERROR", "message": message })];
            self.phases.push(json!({ "phaseType": phase, "phaseStatus": "FAILED", "contexts": contexts }));
        }
    }

    /// The source is read only now, so that deleting it early fails the build.
    fn finish(&self, state: &State) -> Result<(), (&'static str, String)> {
        let location = self.input["sourceLocationOverride"].as_str().and_then(|location| location.split_once('/'));
        let source = location.and_then(|(bucket, key)| state.bucket(bucket)?.objects.remove(key));
        let source = source.ok_or(("DOWNLOAD_SOURCE", "NoSuchKey: the specified key does not exist".into()))?;
        if unzip(&source).is_none() {
            return Err(("BUILD", "no Dockerfile, since only a ZIP is unpacked".into()));
        } else if let Some(message) = &self.script.failure {
            return Err(("BUILD", message.clone()));
        }
        let mut variables = self.input["environmentVariablesOverride"].as_array().into_iter().flatten();
        let image = variables.find(|variable| variable["name"] == "IMAGE").and_then(|it| it["value"].as_str());
        // No two builds give the same bytes.
        let pushed = image
            .and_then(|image| image.split_once('/')?.1.split_once(':'))
            .and_then(|(repository, tag)| state.ecr.lock().unwrap().put(repository, tag, self.stream.as_bytes()).ok());
        pushed.map(drop).ok_or(("BUILD", "docker push: the repository does not exist".into()))
    }
}
