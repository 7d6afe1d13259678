//! Where Redis is, and how to log in. No message here quotes the URL, which may hold a password.

use std::net::IpAddr;

use redis::{Client, ConnectionAddr, IntoConnectionInfo, TlsCertificates, io::tcp::TcpSettings};

use crate::{Error, Result};

/// How to reach Redis. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Address {
    /// `redis://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS.
    pub url: String,
    /// In place of any in the URL.
    pub password: Option<String>,
    /// PEM certificates that the server is checked against, in place of the system's.
    pub authority: Option<String>,
    /// Allows `redis://` to a host other than this one.
    pub allow_plaintext: bool,
}

impl Address {
    pub(super) fn client(&self) -> Result<Client> {
        let unfit = |reason: &str| Error::Unfit(reason.to_owned());
        let info = self.url.trim().into_connection_info().map_err(|_| {
            unfit(
                "its URL must be redis[s]://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE], with a password's signs escaped",
            )
        })?;
        let mut login = info.redis_settings().clone();
        if let Some(password) = &self.password {
            login = login.set_password(password);
        } else if login.username().is_some() && login.password().is_none() {
            return Err(unfit("its URL names a user, and no password is given"));
        }
        let info = info.set_redis_settings(login).set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let client = match (info.addr(), &self.authority) {
            (ConnectionAddr::Tcp(host, _), _) if !self.allow_plaintext && !is_loopback(host) => {
                return Err(unfit(
                    "redis:// would leave this machine unencrypted; use rediss://, or --allow-plaintext",
                ));
            }
            (ConnectionAddr::TcpTls { insecure: true, .. }, _) => {
                return Err(unfit("its certificate is always checked; name its authority with --redis-ca-file"));
            }
            (ConnectionAddr::TcpTls { .. }, Some(pem)) if !pem.contains("-----BEGIN CERTIFICATE-----") => {
                return Err(unfit("the file of its authority holds no PEM certificate"));
            }
            (ConnectionAddr::TcpTls { .. }, Some(pem)) => {
                Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert: Some(pem.clone().into()) })
            }
            _ => Client::open(info),
        };
        client.map_err(|error| unfit(&error.to_string()))
    }
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(url: &str) -> Option<String> {
        Address { url: url.into(), ..Address::default() }.client().err().map(|error| error.to_string())
    }

    #[test]
    fn an_unsafe_or_malformed_url_is_refused_without_being_quoted() {
        for url in ["redis://127.0.0.1", "redis://:hunter2@[::1]:7000/2", "rediss://me:hunter2@redis.invalid"] {
            assert_eq!(refusal(url), None, "{url}");
        }
        for (url, cause) in [
            ("redis://:hunter2@redis.invalid", "unencrypted"),
            ("rediss://:hunter2@redis.invalid/#insecure", "always checked"),
            ("redis://:hunter2@localhost/first", "must be"),
            ("redis://:hunter2/x@localhost", "must be"),
            ("http://:hunter2@localhost", "must be"),
            ("redis://hunter2@localhost", "no password"),
        ] {
            let refusal = refusal(url).unwrap();
            assert!(refusal.contains(cause) && !refusal.contains("hunter2"), "{refusal}");
        }
    }
}
