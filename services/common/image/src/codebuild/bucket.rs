//! The S3 calls. A context may hold private code, so its bucket is ours, closed, and forgetful.

use std::{path::Path, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use preflight_aws::{Aws, Error, Method, Request, Retry, service::S3};
use roxmltree::{Document, Node};
use sha2::{Digest, Sha256};

pub const PREFIX: &str = "contexts/";
const RULE: &str = "preflight-expire-contexts";
const XMLNS: &str = r#"xmlns="http://s3.amazonaws.com/doc/2006-03-01/""#;
/// Part of a lifecycle configuration, though it travels as a header.
const MINIMUM_SIZE: &str = "x-amz-transition-default-minimum-object-size";
/// S3 aborts one of two changes that reach a bucket together, as when several processes build at once.
const WHILE_CONTENDED: Retry =
    Retry { when: |error| error.is("OperationAborted"), times: 6, pause: Duration::from_millis(250) };

pub struct Bucket<'a> {
    pub aws: &'a Aws,
    pub name: String,
    /// Bucket names are global, so a stranger could have taken this one. Every call insists on this account.
    pub owner: String,
}

impl Bucket<'_> {
    /// Creates it if it is missing. Its settings are put every time, since someone may have loosened them.
    pub async fn prepare(&self) -> Result<(), Error> {
        match self.aws.send(self.request("HeadBucket", Method::HEAD, "")).await {
            Err(error) if error.status() == Some(404) => self.create().await?,
            other => drop(other?),
        }
        self.block_public_access().await?;
        self.expire_contexts().await
    }

    pub async fn put(&self, key: &str, file: &Path) -> Result<(), Error> {
        let request = self.request("PutObject", Method::PUT, key).header("content-type", "application/zip");
        self.aws.send(request.file(file).timeout(Duration::from_mins(30))).await.map(drop)
    }

    pub async fn delete(&self, key: &str) -> Result<(), Error> {
        self.aws.send(self.request("DeleteObject", Method::DELETE, key)).await.map(drop)
    }

    async fn create(&self) -> Result<(), Error> {
        let mut request = Request::rest(S3, "CreateBucket", Method::PUT, format!("/{}", self.name));
        // S3 refuses to be told its first region.
        if self.aws.region() != "us-east-1" {
            let location = format!("<LocationConstraint>{}</LocationConstraint>", self.aws.region());
            let body = format!("<CreateBucketConfiguration {XMLNS}>{location}</CreateBucketConfiguration>");
            request = request.body("application/xml", body);
        }
        match self.aws.send(request.retry(WHILE_CONTENDED)).await {
            Err(error) if !error.is("BucketAlreadyOwnedByYou") => Err(error),
            _ => Ok(()),
        }
    }

    async fn block_public_access(&self) -> Result<(), Error> {
        let blocks = ["BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets"];
        let blocks = blocks.map(|block| format!("<{block}>true</{block}>")).concat();
        let body = format!("<PublicAccessBlockConfiguration {XMLNS}>{blocks}</PublicAccessBlockConfiguration>");
        self.aws.send(self.setting("PutPublicAccessBlock", "publicAccessBlock", body)).await.map(drop)
    }

    async fn expire_contexts(&self) -> Result<(), Error> {
        let get = self.request("GetBucketLifecycleConfiguration", Method::GET, "").query("lifecycle", "");
        let (rules, minimum_size) = match self.aws.send(get.retry(WHILE_CONTENDED)).await {
            Err(error) if error.is("NoSuchLifecycleConfiguration") => (our_rule(false), None),
            other => {
                let reply = other?;
                let current = str::from_utf8(&reply.body).map_err(|error| reply.malformed(error))?;
                let rules = with_our_rule(current).map_err(|error| reply.malformed(error))?;
                (rules, reply.headers.get(MINIMUM_SIZE).and_then(|value| value.to_str().ok()).map(String::from))
            }
        };
        let body = format!("<LifecycleConfiguration {XMLNS}>{rules}</LifecycleConfiguration>");
        let mut put = self.setting("PutBucketLifecycleConfiguration", "lifecycle", body);
        if let Some(size) = minimum_size {
            put = put.header(MINIMUM_SIZE, size);
        }
        self.aws.send(put).await.map(drop)
    }

    /// S3 takes a bucket's settings only with a checksum.
    fn setting(&self, operation: &'static str, resource: &str, body: String) -> Request {
        self.request(operation, Method::PUT, "")
            .query(resource, "")
            .header("x-amz-sdk-checksum-algorithm", "SHA256")
            .header("x-amz-checksum-sha256", BASE64_STANDARD.encode(Sha256::digest(&body)))
            .body("application/xml", body)
            .retry(WHILE_CONTENDED)
    }

    fn request(&self, operation: &'static str, method: Method, key: &str) -> Request {
        let path = if key.is_empty() { format!("/{}", self.name) } else { format!("/{}/{key}", self.name) };
        let request = Request::rest(S3, operation, method, path);
        request.header("x-amz-expected-bucket-owner", &self.owner).retry(Retry::IDEMPOTENT)
    }
}

/// A put replaces every rule, so the others are sent back as they came, with whatever they hold.
fn with_our_rule(configuration: &str) -> Result<String, roxmltree::Error> {
    fn child<'a>(rule: &Node<'a, '_>, name: &str) -> Option<&'a str> {
        rule.children().find(|node| node.tag_name().name() == name).map(|node| node.text().unwrap_or_default())
    }
    let document = Document::parse(configuration)?;
    let rules = document.root_element().children().filter(|node| node.tag_name().name() == "Rule");
    let others: Vec<Node> = rules.filter(|rule| child(rule, "ID") != Some(RULE)).collect();
    let ours = our_rule(others.iter().any(|rule| child(rule, "Prefix").is_some()));
    Ok(others.iter().map(|rule| &configuration[rule.range()]).chain([&*ours]).collect())
}

/// S3 refuses a mix of rules that have a filter and older ones that have a bare prefix.
fn our_rule(older_form: bool) -> String {
    let prefix = format!("<Prefix>{PREFIX}</Prefix>");
    let scope = if older_form { prefix } else { format!("<Filter>{prefix}</Filter>") };
    format!(
        "<Rule><ID>{RULE}</ID>{scope}<Status>Enabled</Status><Expiration><Days>1</Days></Expiration>\
         <NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays></NoncurrentVersionExpiration></Rule>"
    )
}
