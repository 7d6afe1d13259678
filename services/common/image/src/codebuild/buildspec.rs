//! What CodeBuild runs. Names reach it only as variables, so none is ever read as a command.

use serde_json::json;

use crate::{MAX_IMAGE_BYTES, PLATFORM, WRONG_PLATFORM_WARNING, dockerfile};

const TOO_LARGE: &str = "PREFLIGHT_IMAGE_TOO_LARGE";

/// As JSON, which is YAML too. It needs the variables `REGISTRY` and `IMAGE`.
pub fn buildspec() -> String {
    // One phase, since `post_build` runs even after a failure.
    let commands = [
        r#"set -o pipefail; log=$(mktemp)"#.into(),
        r#"aws ecr get-login-password | docker login --username AWS --password-stdin "$REGISTRY""#.into(),
        format!(
            r#"BUILDX_NO_DEFAULT_ATTESTATIONS=1 docker build --platform {PLATFORM} --tag "$IMAGE" --file {} . 2>&1 | tee "$log""#,
            dockerfile::NAME
        ),
        format!(r#"! grep {WRONG_PLATFORM_WARNING} "$log""#),
        r#"size=$(docker inspect --type image --format '{{.Size}}' "$IMAGE")"#.into(),
        format!(r#"[ "$size" -le {MAX_IMAGE_BYTES} ] || {{ echo "{TOO_LARGE} $size"; false; }}"#),
        r#"docker push "$IMAGE""#.into(),
    ];
    json!({ "version": 0.2, "env": { "shell": "bash" }, "phases": { "build": { "commands": commands } } }).to_string()
}

/// The image's size, if the log shows that it was refused for it. The log quotes the command too, marker and all.
pub fn refused_size(log: &str) -> Option<u64> {
    log.lines().find_map(|line| line.strip_prefix(TOO_LARGE)?.trim().parse().ok())
}
