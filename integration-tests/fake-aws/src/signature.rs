//! Checks Signature Version 4. It shares no signing code with the client, so that it can disagree with it.

use std::sync::LazyLock;

use preflight_aws::encode;
use regex::Regex;
use ring::{digest, hmac};

use crate::{
    ACCESS_KEY, Call, SECRET_KEY,
    reply::{Refusal, refusal},
};

static AUTHORIZATION: LazyLock<Regex> = LazyLock::new(|| {
    let scope = r"(\d{8})/([^/]+)/([^/]+)/aws4_request";
    Regex::new(&format!(r"^AWS4-HMAC-SHA256 Credential=(\w+)/{scope}, ?SignedHeaders=([^,]+), ?Signature=(\w+)$"))
        .unwrap()
});

/// Fills in the call's service and region, and refuses it unless it is signed with the one key.
pub fn verify(call: &mut Call) -> Result<(), Refusal> {
    let authorization = call.header("authorization").to_owned();
    let Some(parts) = AUTHORIZATION.captures(&authorization) else {
        return Err(refusal(403, "MissingAuthenticationTokenException", "the request is not signed"));
    };
    let [key, day, region, service, signed, signature] = parts.extract().1;
    (call.service, call.region) = (service.into(), region.into());
    if key != ACCESS_KEY {
        return Err(refusal(403, "InvalidClientTokenId", "the security token included in the request is invalid"));
    }
    let canonical = canonical(call, signed);
    let scope = [day, region, service, "aws4_request"];
    let text =
        ["AWS4-HMAC-SHA256", call.header("x-amz-date"), &scope.join("/"), &hash(canonical.as_bytes())].join("\n");
    let expected = scope.into_iter().chain([&*text]).fold(format!("AWS4{SECRET_KEY}").into_bytes(), |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    });
    let must_be_signed = |name: &&str| *name == "host" || name.starts_with("x-amz-");
    let all_signed =
        call.headers.keys().map(|it| it.as_str()).filter(must_be_signed).all(|it| signed.split(';').any(|s| s == it));
    if hex::encode(expected) != signature || !all_signed {
        return Err(refusal(403, "SignatureDoesNotMatch", format!("the canonical request should be:\n{canonical}")));
    }
    Ok(())
}

fn canonical(call: &Call, signed: &str) -> String {
    let s3 = call.service == "s3";
    // Every service but S3 encodes the path a second time.
    let path = if s3 { call.uri.path().into() } else { call.uri.path().replace('%', "%25").replace(':', "%3A") };
    let query: Vec<_> =
        call.query().iter().map(|(name, value)| format!("{}={}", encode(name), encode(value))).collect();
    let headers: String = signed.split(';').map(|name| format!("{name}:{}\n", call.header(name).trim())).collect();
    let payload = match call.header("x-amz-content-sha256") {
        "UNSIGNED-PAYLOAD" if s3 => "UNSIGNED-PAYLOAD".into(),
        _ => hash(&call.body),
    };
    [call.method.as_str(), &path, &query.join("&"), &headers, signed, &payload].join("\n")
}

fn hash(data: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, data))
}
