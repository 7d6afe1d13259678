//! Bearer tokens.

use std::fmt;

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// A shared secret. It never appears in `Debug` output.
#[derive(Clone)]
pub struct Token {
    header: HeaderValue,
    digest: [u8; 32],
}

/// Text that cannot be a bearer token.
#[derive(Debug, thiserror::Error)]
#[error("a token is one word of printable ASCII, and is not empty")]
pub struct InvalidToken;

impl Token {
    /// Reads a token, ignoring the white space that editors leave around it.
    pub fn parse(text: &str) -> Result<Self, InvalidToken> {
        let secret = text.trim();
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidToken);
        }
        let mut header = HeaderValue::try_from(format!("Bearer {secret}")).map_err(|_| InvalidToken)?;
        header.set_sensitive(true);
        Ok(Self { header, digest: Sha256::digest(secret).into() })
    }

    pub(crate) fn present(&self, headers: &mut HeaderMap) {
        headers.insert(AUTHORIZATION, self.header.clone());
    }

    /// Digests are compared, so that the time taken tells neither the token's bytes nor its length.
    pub(crate) fn is_shown_in(&self, headers: &HeaderMap) -> bool {
        let shown = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        shown.is_some_and(|(scheme, secret)| {
            scheme.eq_ignore_ascii_case("bearer") && bool::from(Sha256::digest(secret.trim()).ct_eq(&self.digest))
        })
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}
