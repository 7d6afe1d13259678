//! Channels over the network.

use std::{net::IpAddr, time::Duration};

use http::Uri;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use crate::{Authority, Channel, Request, Token, balance, channel::Transport, status, tls};

/// How a client proves itself, and whom it trusts.
#[derive(Debug, Clone)]
pub struct Credentials {
    /// Sent with every call.
    pub token: Token,
    /// Trusted in place of the system's certificates.
    pub authority: Option<Authority>,
    /// Send the token unencrypted even off this machine, as where a mesh encrypts the link.
    pub allow_plaintext: bool,
}

/// Why a URL cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum AddressError {
    /// It is not a URL of ours.
    #[error("{0:?} is not a server's address; write http://HOST:PORT or https://HOST:PORT")]
    Malformed(String),
    /// The token could be read on the way.
    #[error("{0} would carry the token unencrypted off this machine; use https://, or pass --allow-plaintext")]
    Plaintext(String),
    /// The certificates are unusable.
    #[error("cannot set up TLS: {}", status::root_cause(.0))]
    Tls(#[from] tonic::transport::Error),
}

impl Channel {
    /// A channel to every address of these URLs, which commas separate. It connects when first used, and again when a
    /// connection breaks.
    ///
    /// A bare `HOST:PORT` means TLS unless the host is this machine.
    pub fn remote(urls: &str, credentials: &Credentials) -> Result<Self, AddressError> {
        let endpoints = urls.split(',').map(|url| endpoint(url.trim(), credentials)).collect::<Result<_, _>>()?;
        let token = credentials.token.clone();
        let transport = balance::over(endpoints).map_request(move |mut request: Request| {
            token.present(&mut request);
            request
        });
        Ok(Self::over(Transport::new(transport)))
    }
}

fn endpoint(url: &str, credentials: &Credentials) -> Result<Endpoint, AddressError> {
    let uri = resolve(url, credentials.allow_plaintext)?;
    let mut endpoint = Endpoint::from(uri.clone())
        .connect_timeout(Duration::from_secs(5))
        .max_frame_size(crate::MAX_FRAME_BYTES)
        .http2_keep_alive_interval(Duration::from_secs(5))
        .keep_alive_timeout(Duration::from_secs(10));
    if uri.scheme_str() == Some("https") {
        endpoint = tls::secure(endpoint, credentials.authority.as_ref(), uri.host().unwrap_or_default())?;
    }
    Ok(endpoint)
}

/// Whether a URL or `HOST:PORT`, or each in a list of them, names this machine.
pub fn is_local(urls: &str) -> bool {
    urls.split(',').all(|url| {
        url.trim().parse::<Uri>().is_ok_and(|uri| {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        })
    })
}

fn resolve(url: &str, allow_plaintext: bool) -> Result<Uri, AddressError> {
    let malformed = || AddressError::Malformed(url.to_owned());
    let uri: Uri = url.parse().map_err(|_| malformed())?;
    let authority = uri.authority().filter(|authority| !authority.as_str().contains('@')).ok_or_else(malformed)?;
    let scheme = match uri.scheme_str() {
        Some("http") | None if is_local(url) || allow_plaintext => "http",
        Some("http") => return Err(AddressError::Plaintext(url.to_owned())),
        Some("https") | None => "https",
        Some(_) => return Err(malformed()),
    };
    format!("{scheme}://{authority}").parse().map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_leaves_this_machine_only_encrypted() {
        let scheme = |url| resolve(url, false).map(|uri| uri.scheme_str().unwrap().to_owned());
        for url in ["http://127.0.0.1:1", "127.0.0.9:1", "localhost:1", "http://[::1]:1"] {
            assert_eq!(scheme(url).unwrap(), "http", "{url}");
        }
        for url in ["preflight.example:1", "https://192.0.2.1:1"] {
            assert_eq!(scheme(url).unwrap(), "https", "{url}");
        }
        for url in ["http://192.0.2.1:1", "http://localhost.example", "http://127.0.0.1.example"] {
            std::assert_matches!(scheme(url), Err(AddressError::Plaintext(_)), "{url}");
            assert_eq!(resolve(url, true).unwrap().scheme_str(), Some("http"));
        }
        for url in ["", "ftp://localhost", "http://localhost@preflight.example", "/path"] {
            std::assert_matches!(scheme(url), Err(AddressError::Malformed(_)), "{url}");
        }
    }
}
