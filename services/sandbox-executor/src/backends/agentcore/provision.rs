//! Creates a runtime, or adopts the one that has its name.

use std::time::Duration;

use jiff::Timestamp;
use preflight_aws::{
    Aws,
    agentcore::{Configuration, Runtime, Status, Summary},
};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Fault, lease};

pub const NAME_PREFIX: &str = "preflight_";
/// What is left of AWS's 48 characters.
const LABEL_CHARACTERS: usize = 25;
const POLL: Duration = Duration::from_secs(5);
const POLLS: u32 = 120;
const UPDATES: u32 = 5;
const IMAGE: &str = "agentRuntimeArtifact";
/// Each would give commands something that we did not, or let others in.
const NEVER_SET: [&str; 3] = ["environmentVariables", "filesystemConfigurations", "authorizerConfiguration"];

#[derive(Clone)]
pub struct Wanted {
    pub name: String,
    pub configuration: Configuration,
}

impl Wanted {
    /// The name covers all of the configuration but the image's own digest, which a rebuild changes.
    pub fn new(label: &str, context_digest: &str, configuration: Configuration) -> Self {
        let repository = configuration.image.split('@').next().unwrap_or_default();
        let identity = Configuration { image: format!("{repository} {context_digest}"), ..configuration.clone() };
        let hash = hex::encode(Sha256::digest(identity.fields().to_string()));
        let label: String = label.replace('-', "_").chars().take(LABEL_CHARACTERS).collect();
        Self { name: format!("{NAME_PREFIX}{label}_{}", &hash[..12]), configuration }
    }

    fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault::Runtime { name: self.name.clone(), problem: problem.into() }
    }

    /// Refuses a runtime that is not what was asked for.
    fn verify(&self, found: &Runtime) -> Result<(), Fault> {
        let expected = self.configuration.fields();
        let settings = expected.as_object().into_iter().flatten().filter(|(name, _)| *name != IMAGE);
        let differing = settings.filter_map(|(name, expected)| {
            let found = found.fields.get(name).unwrap_or(&Value::Null);
            (!holds(found, expected)).then(|| format!("{name} is {found}, not {expected}"))
        });
        let is_set = |value: &Value| !matches!(&*value.to_string(), "null" | "{}" | "[]");
        // Their values may be secret.
        let extra = NEVER_SET.iter().filter(|name| found.fields.get(**name).is_some_and(is_set));
        match differing.chain(extra.map(|name| format!("it has {name}"))).collect::<Vec<_>>().join("; ") {
            differences if !differences.is_empty() => {
                Err(self.fault(format!("was changed by someone else, and must be deleted: {differences}")))
            }
            _ if self.needs_update(found) => Err(self.fault(format!(
                "did not keep any of {UPDATES} updates, as when other executors are starting with their own builds of \
                 its image; try again"
            ))),
            _ => Ok(()),
        }
    }

    fn needs_update(&self, found: &Runtime) -> bool {
        let field = |name| found.fields.get(name).unwrap_or(&Value::Null);
        !holds(field(IMAGE), &self.configuration.fields()[IMAGE])
            || field("metadataConfiguration")["requireMMDSV2"] != true
    }
}

/// Equality, but for fields that AWS adds.
fn holds(found: &Value, expected: &Value) -> bool {
    match expected.as_object() {
        Some(fields) => fields.iter().all(|(name, expected)| holds(&found[name], expected)),
        None => found == expected,
    }
}

/// A runtime that is ready, verified, and leased from `now`.
pub async fn provision(aws: &Aws, wanted: &Wanted, now: Timestamp) -> Result<Summary, Fault> {
    let tags = lease::tags(wanted.configuration.lifecycle, now);
    let runtime = match aws.create_runtime(&wanted.name, &wanted.configuration, &tags).await {
        Ok(created) => created,
        Err(error) if error.is("ConflictException") || error.is("ValidationException") => {
            let existing = aws.runtimes().await?.into_iter().find(|it| it.name == wanted.name).ok_or(error)?;
            if !lease::is_managed(&aws.runtime_tags(&existing.arn).await?) {
                return Err(wanted.fault("exists, but Preflight did not make it"));
            }
            aws.tag_runtime(&existing.arn, &tags).await?;
            existing
        }
        Err(error) => return Err(error.into()),
    };

    let mut found = ready(aws, wanted, &runtime.id).await?;
    // Executors that start together may each build the image, and want its own digest.
    for _ in 0..UPDATES {
        if !wanted.needs_update(&found) {
            break;
        }
        match aws.update_runtime(&runtime.id, &wanted.configuration).await {
            Err(error) if error.is("ConflictException") => aws.clock().sleep(POLL).await,
            updated => updated?,
        }
        found = ready(aws, wanted, &runtime.id).await?;
    }
    wanted.verify(&found)?;
    Ok(runtime)
}

async fn ready(aws: &Aws, wanted: &Wanted, id: &str) -> Result<Runtime, Fault> {
    for poll in 0..=POLLS {
        if poll > 0 {
            aws.clock().sleep(POLL).await;
        }
        let runtime = aws.runtime(id).await?;
        let problem = match runtime.status {
            Status::Ready => return Ok(runtime),
            Status::Creating | Status::Updating | Status::Unknown => continue,
            Status::CreateFailed => {
                // It never had a session, and would hold the name against the next try.
                if let Err(error) = aws.delete_runtime(id).await {
                    tracing::warn!("cannot delete the runtime {}: {error}", wanted.name);
                }
                "could not be created"
            }
            Status::UpdateFailed => "could not be updated, and must be deleted",
            Status::Deleting => "is being deleted",
            Status::DeleteFailed => "could not be deleted",
        };
        let reason = runtime.failure_reason.map_or_default(|reason| format!(": {reason}"));
        return Err(wanted.fault(format!("{problem}{reason}")));
    }
    Err(wanted.fault(format!("is not ready after {} s", (POLL * POLLS).as_secs())))
}
