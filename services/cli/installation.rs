//! What `deploy` installs, by the names that it gives.

use std::time::Duration;

use clap::ValueEnum;
use k8s_openapi::api::core::v1::Secret;
use preflight_rpc::{access::Role, tls};

pub const SYSTEM_NAMESPACE: &str = "preflight-system";
pub const SANDBOX_NAMESPACE: &str = "preflight-sandbox";
/// The name of Redis's StatefulSet and Service, and of the Secret with its password.
pub const REDIS: &str = "preflight-redis";

/// One of the things that serve TLS.
#[derive(Debug, Clone)]
pub struct Service {
    pub name: String,
    pub namespace: &'static str,
}

impl From<Role> for Service {
    fn from(role: Role) -> Self {
        let namespace = if role == Role::SandboxExecutor { SANDBOX_NAMESPACE } else { SYSTEM_NAMESPACE };
        Self { name: role.full_name(), namespace }
    }
}

impl Service {
    pub fn redis() -> Self {
        Self { name: REDIS.to_owned(), namespace: SYSTEM_NAMESPACE }
    }

    pub fn all() -> Vec<Self> {
        Role::value_variants().iter().map(|role| Self::from(*role)).chain([Self::redis()]).collect()
    }

    /// The Secret with its certificate.
    pub fn secret(&self) -> String {
        format!("{}-tls", self.name)
    }

    /// The name by which the other services call it.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    /// Every name that it has. The last two are for `kubectl port-forward`.
    pub fn hosts(&self) -> Vec<String> {
        let (Self { name, namespace }, host) = (self, self.host());
        let whole = format!("{host}.cluster.local");
        vec![name.clone(), format!("{name}.{namespace}"), host, whole, "localhost".into(), "127.0.0.1".into()]
    }
}

/// A Secret's text under one key, or nothing.
pub fn value<'a>(secret: &'a Secret, key: &str) -> &'a str {
    let bytes = secret.data.as_ref().and_then(|data| data.get(key));
    bytes.and_then(|bytes| str::from_utf8(&bytes.0).ok()).unwrap_or_default()
}

/// Why a TLS Secret would not serve as `host`, `later` from now.
pub fn flaw(secret: &Secret, authority: &str, host: &str, later: Duration) -> Option<String> {
    tls::flaw(value(secret, "tls.crt"), value(secret, "tls.key"), authority, host, later)
}
