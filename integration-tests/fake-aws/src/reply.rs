//! Replies, in each service's protocol.

use std::io;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use serde_json::{Value, json};

pub type Reply = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// What a handler gives.
pub type Outcome = Result<Reply, Refusal>;

/// An error of AWS's.
#[derive(Debug)]
pub struct Refusal {
    status: u16,
    code: &'static str,
    message: String,
}

pub fn refusal(status: u16, code: &'static str, message: impl Into<String>) -> Refusal {
    Refusal { status, code, message: message.into() }
}

pub fn bytes(status: u16, content_type: &str, body: impl Into<Bytes>) -> Reply {
    let body = Full::new(body.into()).map_err(io::Error::other).boxed_unsync();
    http::Response::builder().status(status).header("content-type", content_type).body(body).unwrap()
}

pub fn json(status: u16, body: &Value) -> Reply {
    bytes(status, "application/json", body.to_string())
}

pub fn xml(status: u16, body: String) -> Reply {
    bytes(status, "text/xml", body)
}

impl Refusal {
    pub fn reply(self, service: &str) -> Reply {
        let Self { status, code, message } = self;
        let text = message.replace('&', "&amp;").replace('<', "&lt;");
        let element = format!("<Error><Code>{code}</Code><Message>{text}</Message></Error>");
        match service {
            "s3" => xml(status, element),
            "sts" => xml(status, format!("<ErrorResponse>{element}</ErrorResponse>")),
            "bedrock-agentcore" => {
                let mut reply = json(status, &json!({ "message": message }));
                reply.headers_mut().insert("x-amzn-errortype", code.parse().unwrap());
                reply
            }
            _ => json(status, &json!({ "__type": code, "message": message })),
        }
    }
}
