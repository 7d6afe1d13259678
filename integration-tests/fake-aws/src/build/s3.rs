//! S3, with the bucket first in the path.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use roxmltree::{Document, Node};

use super::State;
use crate::{
    ACCOUNT, Call,
    reply::{self, Outcome, Refusal, refusal},
};

const MINIMUM_SIZE: &str = "x-amz-transition-default-minimum-object-size";

pub type Buckets = BTreeMap<String, Bucket>;

/// One bucket.
#[derive(Clone, Debug, Default)]
pub struct Bucket {
    /// Whether another account owns it. It lets anyone in, so only the expected owner's header keeps a caller out.
    pub foreign: bool,
    /// The public-access blocks that are on.
    pub blocks: Vec<String>,
    /// Its lifecycle configuration, as XML.
    pub lifecycle: Option<String>,
    /// The part of that configuration which travels as a header, unless it is the default.
    pub minimum_size: Option<String>,
    /// By key.
    pub objects: BTreeMap<String, Bytes>,
}

impl State {
    /// A bucket as it is now.
    pub fn bucket(&self, name: &str) -> Option<Bucket> {
        self.s3.lock().unwrap().get(name).cloned()
    }

    /// Adds or replaces a bucket.
    pub fn set_bucket(&self, name: &str, bucket: Bucket) {
        self.s3.lock().unwrap().insert(name.into(), bucket);
    }
}

/// The name of an S3 call, which its route gives. The other services send theirs.
pub fn operation(call: &Call) -> Option<&'static str> {
    let query = call.query();
    Some(match (call.method.as_str(), call.segments().len(), query.keys().next().map(String::as_str)) {
        ("HEAD", 1, None) => "HeadBucket",
        ("PUT", 1, None) => "CreateBucket",
        ("PUT", 1, Some("publicAccessBlock")) => "PutPublicAccessBlock",
        ("GET", 1, Some("lifecycle")) => "GetBucketLifecycleConfiguration",
        ("PUT", 1, Some("lifecycle")) => "PutBucketLifecycleConfiguration",
        ("PUT", 2.., None) => "PutObject",
        ("DELETE", 2.., None) => "DeleteObject",
        _ => return None,
    })
}

pub fn handle(buckets: &mut Buckets, call: &Call) -> Outcome {
    let segments = call.segments();
    let (name, key) = segments.split_first().ok_or_else(|| refusal(501, "NotImplemented", "no bucket"))?;
    let done = |status| Ok(reply::xml(status, String::new()));
    if call.operation == "CreateBucket" {
        return create(buckets, name, call).and(done(200));
    }
    let bucket = buckets.get_mut(name).ok_or_else(|| refusal(404, "NoSuchBucket", name))?;
    let owner = if bucket.foreign { "210987654321" } else { ACCOUNT };
    if !["", owner].contains(&call.header("x-amz-expected-bucket-owner")) {
        return Err(refusal(403, "AccessDenied", "Access Denied"));
    }
    match &*call.operation {
        "HeadBucket" => {}
        "PutPublicAccessBlock" => {
            let document = setting(call, "PublicAccessBlockConfiguration")?;
            let on = document.root_element().children().filter(|block| block.text() == Some("true"));
            bucket.blocks = on.map(|block| block.tag_name().name().into()).collect();
        }
        "GetBucketLifecycleConfiguration" => {
            let rules = bucket.lifecycle.clone().ok_or_else(|| refusal(404, "NoSuchLifecycleConfiguration", name))?;
            let size = bucket.minimum_size.as_deref().unwrap_or("all_storage_classes_128K");
            let mut reply = reply::xml(200, rules);
            reply.headers_mut().insert(MINIMUM_SIZE, size.parse().unwrap());
            return Ok(reply);
        }
        "PutBucketLifecycleConfiguration" => {
            let document = setting(call, "LifecycleConfiguration")?;
            check_rules(&document.root_element().children().filter(Node::is_element).collect::<Vec<_>>())?;
            bucket.lifecycle = Some(document.input_text().into());
            bucket.minimum_size = call.headers.contains_key(MINIMUM_SIZE).then(|| call.header(MINIMUM_SIZE).into());
        }
        "PutObject" => drop(bucket.objects.insert(key.join("/"), call.body.clone())),
        "DeleteObject" => {
            bucket.objects.remove(&key.join("/"));
            return done(204);
        }
        _ => return Err(refusal(501, "NotImplemented", format!("{} {}", call.method, call.uri))),
    }
    done(200)
}

fn create(buckets: &mut Buckets, name: &str, call: &Call) -> Result<(), Refusal> {
    let document = (!call.body.is_empty()).then(|| parse(call, "CreateBucketConfiguration")).transpose()?;
    let location = document.as_ref().and_then(|document| child(&document.root_element(), "LocationConstraint"));
    if location == Some("us-east-1") {
        return Err(refusal(400, "InvalidLocationConstraint", "the specified location-constraint is not valid"));
    } else if location.unwrap_or("us-east-1") != call.region {
        return Err(refusal(400, "IllegalLocationConstraintException", "the location is not this endpoint's"));
    }
    match buckets.get(name) {
        Some(bucket) if bucket.foreign => return Err(refusal(409, "BucketAlreadyExists", name)),
        Some(_) if call.region != "us-east-1" => return Err(refusal(409, "BucketAlreadyOwnedByYou", name)),
        Some(_) => {}
        None => drop(buckets.insert(name.into(), Bucket::default())),
    }
    Ok(())
}

fn check_rules(rules: &[Node]) -> Result<(), Refusal> {
    let any = |name| rules.iter().any(|rule| child(rule, name).is_some());
    let ids: Vec<_> = rules.iter().filter_map(|rule| child(rule, "ID")).collect();
    if rules.is_empty() || !rules.iter().all(|rule| matches!(child(rule, "Status"), Some("Enabled" | "Disabled"))) {
        Err(refusal(400, "MalformedXML", "each rule needs a status"))
    } else if any("Prefix") && any("Filter") {
        Err(refusal(400, "InvalidRequest", "a base level prefix cannot be used in Lifecycle V2"))
    } else if (1..ids.len()).any(|index| ids[..index].contains(&ids[index])) {
        Err(refusal(400, "InvalidArgument", "a rule's ID must be unique"))
    } else {
        Ok(())
    }
}

/// The body of a call whose model demands a checksum. Only SHA-256 is verified.
fn setting<'a>(call: &'a Call, root: &str) -> Result<Document<'a>, Refusal> {
    match call.header("x-amz-checksum-sha256") {
        "" if ["content-md5", "x-amz-checksum-crc32"].iter().any(|name| call.headers.contains_key(*name)) => {}
        "" => return Err(refusal(400, "InvalidRequest", "missing required header for this request: Content-MD5")),
        given if given == BASE64_STANDARD.encode(digest(&SHA256, &call.body)) => {}
        _ => return Err(refusal(400, "BadDigest", "the checksum does not match")),
    }
    parse(call, root)
}

fn parse<'a>(call: &'a Call, root: &str) -> Result<Document<'a>, Refusal> {
    let document = str::from_utf8(&call.body).ok().and_then(|text| Document::parse(text).ok());
    let document = document.filter(|document| document.root_element().tag_name().name() == root);
    document.ok_or_else(|| refusal(400, "MalformedXML", format!("expected {root}")))
}

fn child<'a>(parent: &Node<'a, '_>, name: &str) -> Option<&'a str> {
    let found = parent.children().find(|node| node.tag_name().name() == name)?;
    Some(found.text().unwrap_or_default())
}
