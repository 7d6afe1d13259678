//! The control plane.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value, json};

use crate::{Aws, Error, Method, Request, Retry, encode, service::AGENTCORE_CONTROL};

/// A runtime's tags.
pub type Tags = BTreeMap<String, String>;

/// When AWS ends a session, in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lifecycle {
    /// After it was last used.
    pub idle_runtime_session_timeout: u64,
    /// After it began.
    pub max_lifetime: u64,
}

/// A runtime that speaks HTTP on the public network.
#[derive(Clone, Debug)]
pub struct Configuration {
    /// The image's URI.
    pub image: String,
    /// The role that its sessions have.
    pub role: String,
    /// When its sessions end.
    pub lifecycle: Lifecycle,
}

impl Configuration {
    /// As Create and Update take it, and Get returns it. Update resets whatever it is not sent.
    pub fn fields(&self) -> Value {
        json!({
            "agentRuntimeArtifact": { "containerConfiguration": { "containerUri": self.image } },
            "roleArn": self.role,
            "networkConfiguration": { "networkMode": "PUBLIC" },
            "protocolConfiguration": { "serverProtocol": "HTTP" },
            "lifecycleConfiguration": self.lifecycle,
        })
    }
}

/// The state of a runtime.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[allow(missing_docs, reason = "the names are AWS's")]
pub enum Status {
    Creating,
    CreateFailed,
    Updating,
    UpdateFailed,
    Ready,
    Deleting,
    DeleteFailed,
    #[serde(other)]
    Unknown,
}

/// What Create and List tell of a runtime.
#[derive(Clone, Debug, Deserialize)]
pub struct Summary {
    /// For the data plane, and for tags.
    #[serde(rename = "agentRuntimeArn")]
    pub arn: String,
    /// For the control plane.
    #[serde(rename = "agentRuntimeId")]
    pub id: String,
    /// Empty from Create.
    #[serde(rename = "agentRuntimeName", default)]
    pub name: String,
}

/// What Get tells of a runtime.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Runtime {
    /// Its state.
    pub status: Status,
    /// Why, if that is a failure.
    pub failure_reason: Option<String>,
    /// None if it is missing or unreadable.
    #[serde(default, deserialize_with = "instant")]
    pub created_at: Option<Timestamp>,
    /// Sessions do not move it.
    #[serde(default, deserialize_with = "instant")]
    pub last_updated_at: Option<Timestamp>,
    /// All the rest.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
}

fn instant<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Value::deserialize(deserializer)?.as_str().and_then(super::parse_instant))
}

/// Every call here is safe to repeat, Create and Update by their tokens.
fn request(operation: &'static str, method: Method, path: String) -> Request {
    Request::rest(AGENTCORE_CONTROL, operation, method, path).retry(Retry::IDEMPOTENT)
}

fn with_token(configuration: &Configuration) -> Value {
    let mut body = configuration.fields();
    body["clientToken"] = uuid::Uuid::new_v4().to_string().into();
    body
}

impl Aws {
    /// CreateAgentRuntime.
    pub async fn create_runtime(
        &self,
        name: &str,
        configuration: &Configuration,
        tags: &Tags,
    ) -> Result<Summary, Error> {
        let mut body = with_token(configuration);
        (body["agentRuntimeName"], body["tags"]) = (json!(name), json!(tags));
        self.send(request("CreateAgentRuntime", Method::PUT, "/runtimes/".into()).json(&body)).await?.json()
    }

    /// UpdateAgentRuntime. It also turns on MMDSv2, without which a runtime cannot be invoked.
    pub async fn update_runtime(&self, id: &str, configuration: &Configuration) -> Result<(), Error> {
        let mut body = with_token(configuration);
        body["metadataConfiguration"] = json!({ "requireMMDSV2": true });
        self.send(request("UpdateAgentRuntime", Method::PUT, format!("/runtimes/{}/", encode(id))).json(&body)).await?;
        Ok(())
    }

    /// GetAgentRuntime.
    pub async fn runtime(&self, id: &str) -> Result<Runtime, Error> {
        self.send(request("GetAgentRuntime", Method::GET, format!("/runtimes/{}/", encode(id)))).await?.json()
    }

    /// DeleteAgentRuntime. One that is gone already is no error.
    pub async fn delete_runtime(&self, id: &str) -> Result<(), Error> {
        match self.send(request("DeleteAgentRuntime", Method::DELETE, format!("/runtimes/{}/", encode(id)))).await {
            Err(error) if !error.is(super::NOT_FOUND) => Err(error),
            _ => Ok(()),
        }
    }

    /// ListAgentRuntimes, to its last page.
    pub async fn runtimes(&self) -> Result<Vec<Summary>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Page {
            agent_runtimes: Vec<Summary>,
            next_token: Option<String>,
        }
        let first = || request("ListAgentRuntimes", Method::POST, "/runtimes/".into()).query("maxResults", "100");
        let (mut all, mut next) = (Vec::new(), first());
        loop {
            let page: Page = self.send(next).await?.json()?;
            all.extend(page.agent_runtimes);
            match page.next_token.filter(|token| !token.is_empty()) {
                Some(token) => next = first().query("nextToken", &token),
                None => return Ok(all),
            }
        }
    }

    /// TagResource. Tags not named stay.
    pub async fn tag_runtime(&self, arn: &str, tags: &Tags) -> Result<(), Error> {
        let request = request("TagResource", Method::POST, format!("/tags/{}", encode(arn)));
        self.send(request.json(&json!({ "tags": tags }))).await.map(drop)
    }

    /// ListTagsForResource.
    pub async fn runtime_tags(&self, arn: &str) -> Result<Tags, Error> {
        #[derive(Deserialize)]
        struct Reply {
            tags: Option<Tags>,
        }
        let reply = self.send(request("ListTagsForResource", Method::GET, format!("/tags/{}", encode(arn)))).await?;
        Ok(reply.json::<Reply>()?.tags.unwrap_or_default())
    }
}
