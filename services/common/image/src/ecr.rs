//! The ECR calls.

use base64::{Engine, prelude::BASE64_STANDARD};
use preflight_aws::{Aws, Error, Request, Response, Retry, service::ECR};
use serde::Deserialize;
use serde_json::{Value, json};

/// What ECR has under a tag.
pub enum Lookup {
    /// Its URI by digest.
    Image(String),
    NoImage,
    NoRepository,
}

/// What `docker login` needs. It has no `Debug`, so that the password reaches no log.
pub struct Login {
    pub registry: String,
    pub user: String,
    pub password: String,
}

pub fn registry(account: &str, region: &str) -> String {
    let partition = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("{account}.dkr.ecr.{region}.amazonaws.com{partition}")
}

pub async fn look_up(aws: &Aws, repository: &str, tag: &str) -> Result<Lookup, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        image_details: [Detail; 1],
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Detail {
        registry_id: String,
        image_digest: String,
    }
    let query = json!({ "repositoryName": repository, "imageIds": [{ "imageTag": tag }] });
    let reply = match call(aws, "DescribeImages", query).await {
        Err(error) if error.is("ImageNotFoundException") => return Ok(Lookup::NoImage),
        Err(error) if error.is("RepositoryNotFoundException") => return Ok(Lookup::NoRepository),
        other => other?,
    };
    let Reply { image_details: [Detail { registry_id, image_digest }] } = reply.json()?;
    if !image_digest.starts_with("sha256:") {
        return Err(reply.malformed(format!("{image_digest:?} is not a digest")));
    }
    Ok(Lookup::Image(format!("{}/{repository}@{image_digest}", registry(&registry_id, aws.region()))))
}

pub async fn create_repository(aws: &Aws, repository: &str) -> Result<(), Error> {
    match call(aws, "CreateRepository", json!({ "repositoryName": repository })).await {
        Err(error) if !error.is("RepositoryAlreadyExistsException") => Err(error),
        _ => Ok(()),
    }
}

pub async fn login(aws: &Aws) -> Result<Login, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Reply {
        authorization_data: [Grant; 1],
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Grant {
        authorization_token: String,
        proxy_endpoint: String,
    }
    let reply = call(aws, "GetAuthorizationToken", json!({})).await?;
    let Reply { authorization_data: [grant] } = reply.json()?;
    let token = BASE64_STANDARD.decode(grant.authorization_token).ok().and_then(|token| String::from_utf8(token).ok());
    let parts = token.as_deref().and_then(|token| token.split_once(':'));
    let (user, password) = parts.ok_or_else(|| reply.malformed("the token is not a user and a password"))?;
    let registry = grant.proxy_endpoint.split_once("://").map_or(&*grant.proxy_endpoint, |(_, host)| host);
    Ok(Login { registry: registry.into(), user: user.into(), password: password.into() })
}

async fn call(aws: &Aws, operation: &'static str, body: Value) -> Result<Response, Error> {
    aws.send(Request::rpc(ECR, operation, &body).retry(Retry::IDEMPOTENT)).await
}
