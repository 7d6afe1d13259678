//! One branch of a repository, read and written by the `git` program.
//!
//! Nothing is checked out, so no name, link, attribute or filter in the repository touches this machine's files.

use std::{
    collections::BTreeMap,
    fs::{File, Permissions},
    io::{self, BufWriter, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
};

use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::failure::{Failure, Result};

const FETCHED: &str = "refs/sync/fetched";
const COMMITTED: &str = "refs/sync/committed";
/// Set when we are run from a hook, where they would point git at the hook's repository.
const LOCAL_VARIABLES: [&str; 7] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
];

/// Anything in a tree that is not a folder.
#[derive(Debug, Clone)]
pub struct Leaf {
    id: String,
    /// `None` for a link or a submodule.
    pub size: Option<usize>,
}

/// By path.
pub type Tree = BTreeMap<String, Leaf>;

pub struct Repository {
    scratch: TempDir,
    /// The user and password in the URL, with their `@`.
    login: Option<String>,
    is_local: bool,
    /// With no credential in it.
    pub address: String,
    pub branch: String,
}

/// A commit's changes, as `git fast-import` takes them.
pub struct Changes {
    spool: BufWriter<File>,
    count: usize,
}

/// Reads files by their ids.
pub struct Reader {
    asked: ChildStdin,
    answers: BufReader<ChildStdout>,
    _git: Child,
}

fn cannot_run(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::NotFound => Failure::unable("`library sync` needs the git program, which is not on the PATH"),
        _ => Failure::unable(format!("cannot run git: {error}")),
    }
}

fn git() -> Command {
    let mut git = Command::new("git");
    LOCAL_VARIABLES.iter().fold(&mut git, |git, name| git.env_remove(name)).stdin(Stdio::null()).kill_on_drop(true);
    git
}

fn login_of(url: &str) -> Option<&str> {
    let authority = url.split_once("://")?.1.split('/').next()?;
    authority.rfind('@').map(|at| &authority[..=at])
}

impl Repository {
    /// Makes a shallow copy in a private folder, which goes when this is dropped.
    pub async fn open(url: &str, branch: Option<&str>) -> Result<Self> {
        let (folder, login) = (Path::new(url).canonicalize().ok(), login_of(url).map(str::to_owned));
        let address = match (&folder, &login) {
            (Some(folder), _) => folder.display().to_string(),
            (None, Some(login)) => url.replacen(login, "", 1),
            (None, None) => url.to_owned(),
        };
        let scratch =
            tempfile::Builder::new().prefix("preflight-sync-").permissions(Permissions::from_mode(0o700)).tempdir();
        let scratch = scratch.map_err(|error| Failure::unable(format!("cannot make a temporary folder: {error}")))?;
        let mut repository = Self { scratch, login, is_local: folder.is_some(), address, branch: String::new() };

        if let Some(branch) = branch
            && repository
                .finish("check", git().args(["check-ref-format", &format!("refs/heads/{branch}")]))
                .await
                .is_err()
        {
            return Err(Failure::usage(format!("--branch: {branch} is not a name that git takes")));
        }
        let mut clone = git();
        clone.args(["-c", "clone.defaultRemoteName=origin", "clone", "--quiet", "--bare", "--no-local"]);
        clone.args(["--depth=1", "--no-tags", "--", url]);
        repository.finish("read", clone.arg(repository.scratch.path().join("git"))).await?;
        repository.branch = match branch {
            Some(branch) => format!("refs/heads/{branch}"),
            None => repository.run("find the default branch of", &["symbolic-ref", "HEAD"]).await?.trim().to_owned(),
        };
        Ok(repository)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut git = git();
        // A collection in the background would outlive the folder.
        git.arg("--git-dir").arg(self.scratch.path().join("git")).args([
            "-c",
            "gc.auto=0",
            "-c",
            "maintenance.auto=false",
        ]);
        git.args(arguments);
        git
    }

    async fn run(&self, doing: &str, arguments: &[&str]) -> Result<String> {
        self.finish(doing, &mut self.command(arguments)).await
    }

    async fn finish(&self, doing: &str, git: &mut Command) -> Result<String> {
        let output = git.output().await.map_err(cannot_run)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy_owned(output.stdout));
        }
        let said = String::from_utf8_lossy(&output.stderr);
        let said = self.login.as_ref().map_or_else(|| said.to_string(), |login| said.replace(login, ""));
        Err(Failure::unable(format!("git cannot {doing} {}:\n{}", self.address, said.trim())))
    }

    /// Fetches the branch, and gives its commit. `None` if there is no such branch yet.
    pub async fn fetch(&self) -> Result<Option<String>> {
        let listed = self.run("read", &["ls-remote", "origin", &self.branch]).await?;
        if !listed.lines().any(|line| line.split_once('\t').is_some_and(|(_, name)| name == self.branch)) {
            return Ok(None);
        }
        let wanted = format!("+{}:{FETCHED}", self.branch);
        self.run("read", &["fetch", "--quiet", "--depth=1", "--no-tags", "origin", &wanted]).await?;
        Ok(Some(self.run("read", &["rev-parse", FETCHED]).await?.trim().to_owned()))
    }

    pub async fn tree(&self, commit: Option<&str>) -> Result<Tree> {
        let Some(commit) = commit else { return Ok(Tree::new()) };
        let leaf = |line: &str| {
            let (facts, path) = line.split_once('\t')?;
            let [mode, _, id, size] = facts.split_whitespace().collect::<Vec<_>>()[..] else { return None };
            Some((
                path.to_owned(),
                Leaf { id: id.to_owned(), size: size.parse().ok().filter(|_| mode.starts_with("100")) },
            ))
        };
        Ok(self.run("list", &["ls-tree", "-r", "-l", "-z", commit]).await?.split('\0').filter_map(leaf).collect())
    }

    pub fn reader(&self) -> Result<Reader> {
        let mut git = self.command(&["cat-file", "--batch"]);
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(cannot_run)?;
        let (asked, answers) = git.stdin.take().zip(git.stdout.take()).expect("both are piped");
        Ok(Reader { asked, answers: BufReader::new(answers), _git: git })
    }

    /// Commits the changes on top of `parent`, and gives the new commit.
    pub async fn commit(&self, parent: Option<&str>, changes: Changes, message: &str) -> Result<String> {
        let committer = match self.run("commit to", &["var", "GIT_COMMITTER_IDENT"]).await {
            Ok(configured) => configured.trim().to_owned(),
            Err(_) => format!("Preflight <preflight@localhost> {} +0000", jiff::Timestamp::now().as_second()),
        };
        let from = parent.map_or_default(|parent| format!("from {parent}\n"));
        let head = format!("commit {COMMITTED}\ncommitter {committer}\ndata {}\n{message}\n{from}", message.len());
        let stream = || {
            let (mut stream, mut spool) = (tempfile::tempfile()?, changes.spool.into_inner()?);
            spool.rewind()?;
            stream.write_all(head.as_bytes())?;
            io::copy(&mut spool, &mut stream)?;
            stream.rewind().map(|()| stream)
        };
        let mut import = self.command(&["fast-import", "--quiet", "--force"]);
        self.finish("commit to", import.stdin(stream().map_err(cannot_spool)?)).await?;
        Ok(self.run("commit to", &["rev-parse", COMMITTED]).await?.trim().to_owned())
    }

    /// Never forced, so it fails if someone else has pushed meanwhile.
    pub async fn push(&self, commit: &str) -> Result<()> {
        let mut push = self.command(&["push", "--quiet"]);
        if self.is_local {
            // Lets the folder be a working copy: its files follow if it has no changes of its own.
            push.arg("--receive-pack=git -c receive.denyCurrentBranch=updateInstead receive-pack");
        }
        self.finish("push to", push.args(["origin", &format!("{commit}:{}", self.branch)])).await.map(drop)
    }
}

fn cannot_spool(error: io::Error) -> Failure {
    Failure::unable(format!("cannot write a temporary file: {error}"))
}

/// Its paths must need no quoting.
impl Changes {
    pub fn new() -> Result<Self> {
        Ok(Self { spool: BufWriter::new(tempfile::tempfile().map_err(cannot_spool)?), count: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn write(&mut self, path: &str, text: &str) -> Result<()> {
        self.count += 1;
        write!(self.spool, "M 100644 inline {path}\ndata {}\n{text}\n", text.len()).map_err(cannot_spool)
    }

    pub fn delete(&mut self, path: &str) -> Result<()> {
        self.count += 1;
        writeln!(self.spool, "D {path}").map_err(cannot_spool)
    }
}

impl Reader {
    pub async fn read(&mut self, leaf: &Leaf) -> Result<Vec<u8>> {
        let reading = async {
            self.asked.write_all(format!("{}\n", leaf.id).as_bytes()).await?;
            let mut header = String::new();
            self.answers.read_line(&mut header).await?;
            let size = header.split_whitespace().nth(2).and_then(|size| size.parse::<usize>().ok());
            // A line break follows the content.
            let mut bytes = vec![0; size.ok_or_else(|| io::Error::other(header.trim()))? + 1];
            self.answers.read_exact(&mut bytes).await?;
            bytes.pop();
            io::Result::Ok(bytes)
        };
        reading.await.map_err(|error| Failure::unable(format!("git cannot read a file: {error}")))
    }
}
