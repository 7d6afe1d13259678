//! As much of a registry as `docker push` needs, on a loopback port of its own, since its calls are not signed.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::request::Parts;
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{ecr::CREDENTIALS, sha256};
use crate::{
    World,
    reply::{self, Reply},
};

struct Registry {
    world: Arc<World>,
    uploads: HashMap<String, Vec<u8>>,
    /// The size of each, by digest.
    blobs: HashMap<String, usize>,
}

/// Its URL. It stops with the fake's threads.
pub fn start(world: Arc<World>) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    let registry = Arc::new(Mutex::new(Registry { world, uploads: HashMap::new(), blobs: HashMap::new() }));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let registry = registry.clone();
            let service = service_fn(move |request: http::Request<Incoming>| {
                let (registry, (head, body)) = (registry.clone(), request.into_parts());
                async move { body.collect().await.map(|body| registry.lock().unwrap().answer(&head, &body.to_bytes())) }
            });
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
        }
    });
    url
}

impl Registry {
    fn answer(&mut self, head: &Parts, body: &[u8]) -> Reply {
        let expected = format!("Basic {}", BASE64_STANDARD.encode(CREDENTIALS));
        if head.headers.get("authorization").is_none_or(|given| *given != expected) {
            return with(error(401, "UNAUTHORIZED"), [("www-authenticate", r#"Basic realm="ecr""#.into())]);
        }
        let path = head.uri.path();
        let route = ["/blobs/uploads/", "/blobs/", "/manifests/"].into_iter().find_map(|kind| {
            let (repository, reference) = path.strip_prefix("/v2/")?.split_once(kind)?;
            Some((repository, kind, reference))
        });
        let Some((repository, kind, reference)) = route else {
            return if path == "/v2/" { reply::json(200, &json!({})) } else { error(404, "UNSUPPORTED") };
        };
        let mut ecr = self.world.build.ecr.lock().unwrap();
        if !ecr.repositories.contains_key(repository) {
            return error(404, "NAME_UNKNOWN");
        }
        match (head.method.as_str(), kind) {
            ("HEAD", "/blobs/") => match self.blobs.get(reference) {
                Some(size) => with(stored(200, reference.into()), [("content-length", size.to_string())]),
                None => error(404, "BLOB_UNKNOWN"),
            },
            ("POST" | "PATCH", "/blobs/uploads/") => {
                let id = if reference.is_empty() { Uuid::new_v4().to_string() } else { reference.into() };
                let upload = self.uploads.entry(id.clone()).or_default();
                upload.extend(body);
                let range = format!("0-{}", upload.len().saturating_sub(1));
                let location = format!("/v2/{repository}{kind}{id}");
                with(empty(202), [("location", location), ("range", range), ("docker-upload-uuid", id)])
            }
            ("PUT", "/blobs/uploads/") => {
                let blob = [&self.uploads.remove(reference).unwrap_or_default(), body].concat();
                let digest = sha256(&blob);
                let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
                if !query.any(|(name, value)| name == "digest" && value == digest) {
                    return error(400, "DIGEST_INVALID");
                }
                self.blobs.insert(digest.clone(), blob.len());
                stored(201, digest)
            }
            ("PUT", "/manifests/") => {
                let manifest: Value = serde_json::from_slice(body).unwrap_or_default();
                let mut parts = manifest["layers"].as_array().into_iter().flatten().chain(manifest.get("config"));
                if !parts.all(|part| part["digest"].as_str().is_some_and(|digest| self.blobs.contains_key(digest))) {
                    return error(400, "MANIFEST_BLOB_UNKNOWN");
                }
                stored(201, ecr.put(repository, reference, body).unwrap())
            }
            _ => error(404, "MANIFEST_UNKNOWN"),
        }
    }
}

fn empty(status: u16) -> Reply {
    reply::bytes(status, "application/octet-stream", "")
}

fn stored(status: u16, digest: String) -> Reply {
    with(empty(status), [("docker-content-digest", digest)])
}

fn error(status: u16, code: &str) -> Reply {
    reply::json(status, &json!({ "errors": [{ "code": code, "message": code }] }))
}

fn with<const N: usize>(mut reply: Reply, headers: [(&'static str, String); N]) -> Reply {
    for (name, value) in headers {
        reply.headers_mut().insert(name, value.parse().unwrap());
    }
    reply
}
