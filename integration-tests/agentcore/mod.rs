//! The AgentCore sandbox, on a fake of AWS. It also runs the sandbox's conformance suite.

mod command_line;
mod derivation;
mod live;
mod outside;
mod policies;

use preflight_fake_aws::FakeAws;

use crate::support::Preflight;

const ROLE: &str = "arn:aws:iam::123456789012:role/preflight-runtime";

/// Sends AWS's calls to the fake. It builds there too, since a Docker daemon may answer here.
pub fn on(preflight: Preflight, fake: &FakeAws) -> Preflight {
    let settings = [
        ("PREFLIGHT_SANDBOX", "agentcore"),
        ("PREFLIGHT_AGENTCORE_ROLE", ROLE),
        ("PREFLIGHT_AGENTCORE_BUILDER", "codebuild"),
        ("PREFLIGHT_AGENTCORE_CODEBUILD_ROLE", "arn:aws:iam::123456789012:role/preflight-codebuild"),
    ];
    settings.into_iter().fold(with_credentials(preflight, fake), |preflight, (name, value)| preflight.env(name, value))
}

fn with_credentials(preflight: Preflight, fake: &FakeAws) -> Preflight {
    fake.env().into_iter().fold(preflight, |preflight, (name, value)| preflight.env(name, value))
}

/// Cleanup looks at every backend, and must find only what its test made.
fn apart(preflight: Preflight) -> Preflight {
    let home = preflight.home().to_owned();
    preflight.env("DOCKER_HOST", format!("unix://{}/no-engine", home.display())).env("TMPDIR", home)
}
