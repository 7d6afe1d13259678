//! Bearer tokens.

use std::{fmt, path::Path, sync::Arc};

use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{FileError, Request, relay::Relayed, watched::Watched};

/// A secret to show or to ask for. It never appears in `Debug` output.
#[derive(Clone)]
pub struct Token(Arc<Watched<Secret>>);

struct Secret {
    header: HeaderValue,
    digest: [u8; 32],
}

/// Text that cannot be a bearer token.
#[derive(Debug, thiserror::Error)]
#[error("a token is one word of printable ASCII, and is not empty")]
pub struct InvalidToken;

impl Secret {
    fn parse(text: &str) -> Result<Self, InvalidToken> {
        let secret = text.trim();
        if secret.is_empty() || !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(InvalidToken);
        }
        let mut header = HeaderValue::try_from(format!("Bearer {secret}")).map_err(|_| InvalidToken)?;
        header.set_sensitive(true);
        Ok(Self { header, digest: Sha256::digest(secret).into() })
    }
}

impl Token {
    /// Reads a token, ignoring the white space that editors leave around it.
    pub fn parse(text: &str) -> Result<Self, InvalidToken> {
        Ok(Self(Arc::new(Watched::fixed(Secret::parse(text)?))))
    }

    /// Whichever token the file holds at the time of a call.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Ok(Self(Arc::new(Watched::open([path], |[text]| Secret::parse(text).map_err(|error| error.to_string()))?)))
    }

    /// A call that is relayed for someone else keeps their token, and so gains none of our rights.
    pub(crate) fn present(&self, request: &mut Request) {
        if request.extensions().get::<Relayed>().is_none() {
            request.headers_mut().insert(AUTHORIZATION, self.0.current().header.clone());
        }
    }

    /// Digests are compared, so that the time taken tells neither the token's bytes nor its length.
    pub(crate) fn is(&self, shown: &str) -> bool {
        Sha256::digest(shown).ct_eq(&self.0.current().digest).into()
    }
}

/// The token that came with a call.
pub(crate) fn shown_in(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(secret.trim()).filter(|secret| scheme.eq_ignore_ascii_case("bearer") && !secret.is_empty())
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}
