//! Gathers on the host what a jail mounts from it.

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{
    layout::PROGRAMS,
    programs::{self, Bind, Generated, Program},
    scratch::{Scratch, others_may, others_may_enter},
};
use crate::{
    Settings,
    backend::Error,
    wire::{AGENT_ARGUMENT, JAILED_ARGUMENT},
};

pub const REMEDY: &str = "Check that TMPDIR is writable and that the programs on PATH can be read";

/// Everything that is the same for all of a backend's jails.
#[derive(Default)]
pub struct Kit {
    /// Starts the agent inside.
    pub agent: Vec<String>,
    pub binds: Vec<Bind>,
    pub generated: Vec<Generated>,
    /// Made only if something had to be copied.
    copies: Option<Scratch>,
}

/// How a backend's jails differ in what they can borrow.
#[derive(Clone, Copy)]
pub struct Needs {
    /// Names the temporary folders.
    pub kind: &'static str,
    /// The jail runs as another user than we do.
    pub as_nobody: bool,
    /// The jail has the host's /usr, so scripts find their interpreters.
    pub has_system: bool,
}

impl Kit {
    /// For an image that has everything already.
    pub fn empty() -> Self {
        Self { agent: ["preflight", AGENT_ARGUMENT, JAILED_ARGUMENT].map(Into::into).into(), ..Self::default() }
    }

    /// Blocks while it inspects and copies programs.
    pub fn gather(settings: &Settings, needs: Needs) -> io::Result<Self> {
        let agent = Program::inspect(&settings.agent()?)?;
        let (binds, mut words) = agent.place("preflight", &Path::new(PROGRAMS).join("agent"));
        words.extend([AGENT_ARGUMENT, JAILED_ARGUMENT].map(Into::into));
        let mut kit = Self { agent: words, ..Self::default() };
        kit.add(binds, needs)?;
        for tool in programs::tools()?.into_iter().filter(|tool| needs.has_system || !tool.is_script) {
            match kit.add(tool.binds, needs) {
                Ok(()) => kit.generated.push(tool.launcher),
                Err(error) => tracing::warn!("sandboxes will have no {}: {error}", tool.name),
            }
        }
        Ok(kit)
    }

    fn add(&mut self, mut binds: Vec<Bind>, needs: Needs) -> io::Result<()> {
        for bind in &mut binds {
            bind.source = bind.source.canonicalize()?;
            if needs.as_nobody && !is_public(&bind.source) {
                let copy = self.private_folder(needs.kind)?.join("file");
                publish(&bind.source, &copy)?;
                bind.source = copy;
            }
        }
        self.binds.append(&mut binds);
        Ok(())
    }

    /// The words that start a host program as `nobody`, who may not be able to reach it where it is.
    pub fn runnable_by_nobody(&mut self, file: &Path, kind: &str) -> io::Result<Vec<String>> {
        if is_public(&file.canonicalize()?) && is_public(file) {
            return Ok(vec![file.to_string_lossy().into()]);
        }
        let (binds, words) = Program::inspect(file)?.place("program", &self.private_folder(kind)?);
        binds.iter().try_for_each(|bind| publish(&bind.source.canonicalize()?, &bind.target))?;
        Ok(words)
    }

    fn private_folder(&mut self, kind: &str) -> io::Result<PathBuf> {
        let copies = self.copies.take().map_or_else(|| Scratch::new(kind, 0o711), Ok)?;
        let folder = self.copies.insert(copies).path().join(uuid::Uuid::new_v4().to_string());
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
        Ok(folder)
    }

    /// Every mount for one jail, with the generated files among them.
    /// The folder can go once the jail has started, since a mount keeps its file.
    pub fn stage(&self, kind: &str) -> Result<(Scratch, Vec<Bind>), Error> {
        let write = || {
            let (folder, mut binds) = (Scratch::new(kind, 0o711)?, self.binds.clone());
            for (index, file) in self.generated.iter().enumerate() {
                let source = folder.path().join(index.to_string());
                fs::write(&source, &file.text)?;
                fs::set_permissions(&source, fs::Permissions::from_mode(0o755))?;
                binds.push(Bind { source, target: file.target.clone().into() });
            }
            io::Result::Ok((folder, binds))
        };
        write().map_err(|error| Error::cannot_start(error, REMEDY))
    }
}

/// Others may read it, and run it if its owner may.
fn is_open(path: &Path) -> bool {
    others_may(path, 0o004) && (others_may(path, 0o001) || !others_may(path, 0o100))
}

fn is_public(path: &Path) -> bool {
    is_open(path) && path.parent().is_some_and(others_may_enter)
}

/// Root's own programs, such as those in /root/.cargo/bin, are out of reach once privileges are dropped.
fn publish(source: &Path, copy: &Path) -> io::Result<()> {
    if source.is_dir() {
        return Err(io::Error::other(format!("other users cannot read {}", source.display())));
    }
    if !is_open(source) || fs::hard_link(source, copy).is_err() {
        fs::copy(source, copy)?;
        fs::set_permissions(copy, fs::Permissions::from_mode(0o755))?;
    }
    Ok(())
}
