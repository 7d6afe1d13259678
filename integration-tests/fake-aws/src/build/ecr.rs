//! ECR's API. Its registry is in `registry.rs`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{State, registry, required, sha256, unknown};
use crate::{
    ACCOUNT, Call, World,
    reply::{Refusal, refusal},
};

const INVALID: &str = "InvalidParameterException";
pub const CREDENTIALS: &str = "AWS:registry-password";

#[derive(Default)]
pub struct Ecr {
    pub repositories: BTreeMap<String, Repository>,
    /// The registry starts with the first token.
    registry: Option<String>,
    pushes: usize,
}

#[derive(Default)]
pub struct Repository {
    digests: BTreeSet<String>,
    tags: BTreeMap<String, String>,
}

impl Ecr {
    /// The image's digest.
    pub fn put(&mut self, repository: &str, tag: &str, manifest: &[u8]) -> Result<String, Refusal> {
        let (digest, repository) = (sha256(manifest), self.repository(repository)?);
        repository.digests.insert(digest.clone());
        repository.tags.insert(tag.into(), digest.clone());
        self.pushes += 1;
        Ok(digest)
    }

    fn repository(&mut self, name: &str) -> Result<&mut Repository, Refusal> {
        self.repositories.get_mut(name).ok_or_else(|| refusal(400, "RepositoryNotFoundException", name))
    }
}

impl State {
    /// Whether ECR has the image `REGISTRY/REPOSITORY@sha256:...`.
    pub fn has_image(&self, uri: &str) -> bool {
        let Some((name, digest)) = uri.split_once('/').and_then(|(_, image)| image.split_once('@')) else {
            return false;
        };
        self.ecr.lock().unwrap().repositories.get(name).is_some_and(|it| it.digests.contains(digest))
    }

    /// Adds an image, and its repository if need be. Gives its digest.
    pub fn add_image(&self, repository: &str, tag: &str, manifest: &str) -> String {
        let mut ecr = self.ecr.lock().unwrap();
        ecr.repositories.entry(repository.into()).or_default();
        ecr.put(repository, tag, manifest.as_bytes()).unwrap()
    }

    /// Deletes every image, as a lifecycle policy might.
    pub fn delete_images(&self) {
        self.ecr.lock().unwrap().repositories.values_mut().for_each(|it| *it = Repository::default());
    }

    /// How many images have been put, by any route.
    pub fn pushes(&self) -> usize {
        self.ecr.lock().unwrap().pushes
    }
}

pub fn handle(world: &Arc<World>, call: &Call) -> Result<Value, Refusal> {
    let (input, mut ecr) = (call.json(), world.build.ecr.lock().unwrap());
    let name = || required(&input, "/repositoryName", INVALID);
    match &*call.operation {
        "CreateRepository" => {
            let (name, region) = (name()?, &call.region);
            if ecr.repositories.contains_key(name) {
                return Err(refusal(400, "RepositoryAlreadyExistsException", name));
            }
            ecr.repositories.insert(name.into(), Repository::default());
            Ok(json!({ "repository": {
                "registryId": ACCOUNT,
                "repositoryName": name,
                "repositoryArn": format!("arn:aws:ecr:{region}:{ACCOUNT}:repository/{name}"),
                "repositoryUri": format!("{ACCOUNT}.dkr.ecr.{region}.amazonaws.com/{name}"),
            }}))
        }
        "DescribeImages" => {
            let tag = required(&input, "/imageIds/0/imageTag", INVALID)?;
            let digest = ecr.repository(name()?)?.tags.get(tag);
            Ok(json!({ "imageDetails": [{
                "registryId": ACCOUNT,
                "repositoryName": name()?,
                "imageDigest": digest.ok_or_else(|| refusal(400, "ImageNotFoundException", tag))?,
                "imageTags": [tag],
            }]}))
        }
        "GetAuthorizationToken" => Ok(json!({ "authorizationData": [{
            "authorizationToken": BASE64_STANDARD.encode(CREDENTIALS),
            "proxyEndpoint": ecr.registry.get_or_insert_with(|| registry::start(world.clone())),
        }]})),
        _ => Err(unknown(call)),
    }
}
