//! Lends the host's programs to a jail, wherever they were installed.
//!
//! A program is mounted with exactly the libraries that it loads, its loader included, in a folder of its own. So it
//! runs whatever C library the jail has, needs no /proc to find them, and brings nothing else from its prefix.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    process::Command,
};

use super::layout::PROGRAMS;

const TOOLS: [&str; 3] = ["kubectl", "jq", "yq"];

/// A read-only mount.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

/// A file made for the jail.
pub struct Generated {
    pub target: String,
    pub text: String,
}

/// A program on the host, and the files that it needs.
pub enum Program {
    Binary {
        file: PathBuf,
        /// By the name under which each is loaded.
        libraries: Vec<(String, PathBuf)>,
        loader: Option<String>,
    },
    Script {
        file: PathBuf,
        interpreter: Option<PathBuf>,
    },
}

impl Program {
    pub fn inspect(file: &Path) -> io::Result<Self> {
        let file = file.canonicalize()?;
        let mut start = Vec::new();
        File::open(&file)?.take(512).read_to_end(&mut start)?;
        if let Some(line) = start.strip_prefix(b"#!") {
            return Ok(Self::Script { interpreter: interpreter(&String::from_utf8_lossy(line)), file });
        }
        // It fails for a static binary, and then lists nothing.
        let listing = Command::new("ldd").arg(&file).env("LC_ALL", "C").output();
        let listing = listing.map_err(|error| io::Error::other(format!("cannot run ldd: {error}")))?;
        let (libraries, loader) = parse_ldd(&String::from_utf8_lossy(&listing.stdout));
        Ok(Self::Binary { file, libraries, loader })
    }

    /// The mounts that put the program in `folder`, and the words that then start it.
    pub fn place(&self, name: &str, folder: &Path) -> (Vec<Bind>, Vec<String>) {
        let inside = |name: &str| folder.join(name).to_string_lossy().into_owned();
        let bind = |source: &Path, name: &str| Bind { source: source.into(), target: folder.join(name) };
        match self {
            Self::Binary { file, libraries, loader } => {
                let libraries = libraries.iter().map(|(name, source)| bind(source, name));
                let folder = folder.to_string_lossy();
                let load = loader.iter().flat_map(|loader| [inside(loader), "--library-path".into(), (*folder).into()]);
                (libraries.chain([bind(file, name)]).collect(), load.chain([inside(name)]).collect())
            }
            Self::Script { file, interpreter } => {
                let mut binds = interpreter.as_deref().map_or_default(interpreter_binds);
                binds.push(bind(file, name));
                let interpreter = interpreter.iter().map(|path| path.to_string_lossy().into_owned());
                (binds, interpreter.chain([inside(name)]).collect())
            }
        }
    }
}

/// One of kubectl, jq and yq, ready to be mounted.
pub struct Tool {
    pub name: &'static str,
    pub binds: Vec<Bind>,
    /// Puts it on the jail's PATH.
    pub launcher: Generated,
    /// It needs the host's /usr as well.
    pub is_script: bool,
}

/// The tools on this process's PATH. One that is missing is simply not in the jail.
pub fn tools() -> io::Result<Vec<Tool>> {
    let found = TOOLS.into_iter().filter_map(|name| Some((name, which::which(name).ok()?)));
    let tool = |(name, path): (&'static str, PathBuf)| {
        let program = Program::inspect(&path)?;
        let (binds, words) = program.place(name, &Path::new(PROGRAMS).join(name));
        let words: Vec<_> = words.iter().map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        let text = format!("#!/bin/sh\nexec {} \"$@\"\n", words.join(" "));
        let launcher = Generated { target: format!("{PROGRAMS}/bin/{name}"), text };
        Ok(Tool { name, binds, launcher, is_script: matches!(program, Program::Script { .. }) })
    };
    found.map(tool).collect()
}

fn parse_ldd(listing: &str) -> (Vec<(String, PathBuf)>, Option<String>) {
    let (mut libraries, mut loader) = (Vec::new(), None);
    for (line, _address) in listing.lines().filter_map(|line| line.trim().rsplit_once(" (0x")) {
        let (wanted, found) = line.split_once(" => ").unwrap_or((line, line));
        let name = wanted.rsplit('/').next().unwrap_or(wanted);
        if found.starts_with('/') {
            libraries.push((name.to_owned(), PathBuf::from(found)));
            if name.starts_with("ld-") {
                loader = Some(name.to_owned());
            }
        }
    }
    (libraries, loader)
}

/// The interpreter that a `#!` line names, if it is not one that the system's own folders supply.
fn interpreter(script: &str) -> Option<PathBuf> {
    let mut words = script.lines().next()?.split_whitespace();
    let named = match words.next()? {
        "/usr/bin/env" => which::which(words.find(|word| !word.starts_with('-'))?).ok()?,
        path => path.into(),
    };
    (!is_system(&named)).then_some(named)
}

fn is_system(program: &Path) -> bool {
    ["/bin", "/usr/bin", "/usr/local/bin"].iter().any(|folder| program.starts_with(folder))
}

/// An interpreter finds its modules by its own path, so it keeps that path. In a virtual environment it is a link,
/// and the modules of both prefixes are needed.
fn interpreter_binds(named: &Path) -> Vec<Bind> {
    let real = named.canonicalize().ok().filter(|real| !is_system(real));
    let prefixes = [Some(named), real.as_deref()].into_iter().flatten().filter_map(|path| path.ancestors().nth(2));
    let mut paths: Vec<_> = prefixes.flat_map(|prefix| [prefix.join("lib"), prefix.join("pyvenv.cfg")]).collect();
    paths.push(named.into());
    paths.sort();
    paths.dedup();
    paths.into_iter().filter(|path| path.exists()).map(|path| Bind { source: path.clone(), target: path }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_is_started_by_its_own_loader_with_its_own_libraries() {
        let (libraries, loader) = parse_ldd(
            "\tlinux-vdso.so.1 (0x00007f11)\n\tlibjq.so.1 => /my tools/bin/../lib/libjq.so.1 (0x00007f12)\n\
             \tlibgone.so => not found\n\t/lib64/ld-linux-x86-64.so.2 (0x00007f13)\n",
        );
        let program = Program::Binary { file: "/my tools/bin/jq".into(), libraries, loader };
        let (binds, words) = program.place("jq", Path::new("/in"));
        let bind = |source: &str, target: &str| Bind { source: source.into(), target: target.into() };
        let expected = [
            bind("/my tools/bin/../lib/libjq.so.1", "/in/libjq.so.1"),
            bind("/lib64/ld-linux-x86-64.so.2", "/in/ld-linux-x86-64.so.2"),
            bind("/my tools/bin/jq", "/in/jq"),
        ];
        assert_eq!(binds, expected);
        assert_eq!(words, ["/in/ld-linux-x86-64.so.2", "--library-path", "/in", "/in/jq"]);
    }

    #[test]
    fn a_static_binary_is_started_directly() {
        let (libraries, loader) = parse_ldd("\tstatically linked\n");
        let program = Program::Binary { file: "/bin/kubectl".into(), libraries, loader };
        assert_eq!(program.place("kubectl", Path::new("/in")).1, ["/in/kubectl"]);
    }
}
