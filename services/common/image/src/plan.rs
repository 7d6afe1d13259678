//! What an image is, decided before anything is built.

use std::{path::Path, sync::Arc};

use crate::{
    Error, Settings,
    context::{self, Context, Staged},
    dockerfile,
};

/// An image, named for its contents.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) settings: Settings,
    context: Arc<Context>,
    name: String,
    digest: String,
    warnings: Vec<String>,
}

impl Plan {
    /// Reads and hashes the context, so it blocks. Whatever can be refused without AWS is refused here.
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        settings.validate()?;
        let folder = settings.agentcore_context.as_deref().map(context::admit).transpose()?;
        let (name, context) = match (&folder, &settings.agentcore_image) {
            (Some(folder), None) => from_folder(folder)?,
            (Some(folder), Some(_)) if settings.agentcore_force_build && context::has(folder, "Dockerfile")? => {
                from_folder(folder)?
            }
            (_, Some(image)) => {
                let name = image.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or(image);
                (sanitise(name), Context::bare(&format!("FROM {image}")))
            }
            (None, None) => ("default".into(), Context::bare(dockerfile::DEFAULT)),
        };

        let mut warnings = Vec::new();
        if folder.is_some() || settings.agentcore_image.is_some() {
            warnings.extend(dockerfile::mutable_bases(&context.dockerfile).iter().map(|base| {
                format!("a newer {base} will not be noticed; name it by digest, or use --agentcore-force-build")
            }));
        }
        if let Some(first) = context.skipped.first() {
            let count = context.skipped.len();
            warnings.push(format!("links and special files are left out of the image: {count}, such as {first}"));
        }
        for warning in &warnings {
            tracing::warn!("{warning}");
        }
        Ok(Self { settings: settings.clone(), name, digest: context.digest(), context: Arc::new(context), warnings })
    }

    /// The folder's or the base image's name: at most 40 lower-case letters, digits and hyphens.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The SHA-256 of all that goes into the build, in hex.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    /// The image's tag in ECR.
    pub fn tag(&self) -> String {
        format!("preflight-{}-{}", self.name, &self.digest[..16])
    }

    /// What was logged as a warning while planning.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Copies exactly what was hashed into a new folder below `parent`. It blocks.
    pub fn stage(&self, parent: &Path) -> Result<Staged, Error> {
        Staged::new(self.context.clone(), parent)
    }
}

fn from_folder(folder: &Path) -> Result<(String, Context), Error> {
    Ok((sanitise(&folder.file_name().unwrap_or_default().to_string_lossy()), Context::read(folder)?))
}

fn sanitise(name: &str) -> String {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut name = words.join("-").to_ascii_lowercase();
    name.truncate(40);
    if name.is_empty() { "image".into() } else { name.trim_end_matches('-').into() }
}
