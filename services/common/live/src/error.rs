//! Errors of the Kubernetes client.

use preflight_rpc::status::root_cause;

/// The API server refused a read, or did not answer.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {what}: {}", explain(.cause))]
pub struct Error {
    what: String,
    cause: Box<kube::Error>,
}

impl Error {
    /// `what` could not be read.
    pub fn new(what: impl Into<String>, cause: kube::Error) -> Self {
        Self { what: what.into(), cause: Box::new(cause) }
    }

    /// Whether asking again may work.
    pub fn is_passing(&self) -> bool {
        code(&self.cause).is_none_or(|code| code == 429 || code >= 500)
    }
}

/// The HTTP status with which the API server refused, if it did answer.
pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error { Some(status.code) } else { None }
}

/// An error of the Kubernetes client, in words.
pub fn explain(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error { status.message.clone() } else { root_cause(error) }
}
