//! What each command of a script is for, by its name and arguments.

use preflight_shell::{ANYTHING, Call, Loop, UNKNOWN};

use super::entry::{Entry, Program, is_python};
use crate::{glob, storage::BUCKET};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Steers the shell, or prints.
    Control,
    /// A tool that ends soon. If it `reads`, then what it is given to read can change what runs.
    Tool {
        reads: bool,
    },
    /// Installs or fetches something, which may differ from run to run.
    Fetch,
    /// A script whose name says that it only prepares the host or the environment.
    Setup,
    Sleep,
    /// Writes or reports to something outside the pod, or signs in to it.
    Upload,
    /// Mounts a bucket.
    Mount,
    /// Reads a bucket or the cluster, with the job's identity.
    Download,
    /// Serves requests until it is stopped.
    Server,
    /// Anything else. It may be the trainer.
    Program,
}

const CONTROL: &str = ": [ break cd continue date echo exit export false kill popd printf pushd return set shift shopt test trap \
    true ulimit umask unset wait";
const INERT: &str = "basename chmod chown command df dirname dmesg du env ethtool find free getent hash head hostname ibstat \
    ibv_devinfo id ifconfig ip killall ldconfig ll ls lscpu lsof lspci mkdir mktemp modprobe nc nproc nslookup numactl nvcc nvidia-smi ping \
    pgrep pkill printenv ps pwd realpath rm rmdir seq service sleep sshd ssh-keygen stat sync sysctl tail tee tensorboard touch \
    tpu-info tree ts type uname uptime wc which whoami";
const READING: &str = "awk base64 bc cat cp cut dig envsubst expr fuser grep gunzip gzip host jq let ln local mapfile mv patch \
    read readarray readlink sed sort tar tr uniq unzip xargs yq zip";
const FETCHING: &str =
    "apk apt apt-get conda curl dnf dpkg git make mamba micromamba npm pip pip3 pipx poetry uv wget yum";
/// Scripts whose names say that they only prepare, unless they also say one of `WORKS`.
const SETUP: &[&str] = &["preflight.sh", "*setup*.sh", "*install*.sh", "env.sh", "*_env.sh", "init*.sh"];
/// The same for files that are sourced.
const SOURCED: &[&str] = &["activate", "*rc", "*profile*", "conda.sh", "*env*", "*vars*", "*flags*"];
const WORKS: &[&str] = &["*train*", "*run*", "*launch*", "*tune*", "*eval*"];
const CLOUD_TOOLS: [&str; 9] = ["gsutil", "gcloud", "aws", "s5cmd", "rclone", "azcopy", "az", "kubectl", "mount-s3"];
const SERVERS: &[&str] = &[
    "vllm*",
    "sglang*",
    "jetstream*",
    "*maxengine_server*",
    "*api_server*",
    "text-generation-launcher",
    "tritonserver",
    "uvicorn",
    "gunicorn",
    "torchserve",
    "tensorflow_model_server",
    "ollama",
    "jupyter*",
    "http.server",
    "trtllm-serve",
];
const SERVER_IMAGES: &[&str] =
    &["*vllm*", "*sglang*", "*jetstream*", "*text-generation-inference*", "*tritonserver*", "*ollama*"];

/// Whether an image's entry point is a cloud's command line.
pub(crate) fn is_cloud_tool(image: &str) -> bool {
    glob::any(&["*aws-cli*", "*cloud-builders/g*", "*rclone*", "*s5cmd*", "*azcopy*"], image)
}

/// Whether an image that is given no command is a model server.
pub(crate) fn serves(image: &str) -> bool {
    glob::any(SERVER_IMAGES, image)
}

impl Purpose {
    pub fn of(call: &Call) -> Self {
        let among = |names: &str| names.split_whitespace().any(|name| name == call.name());
        let operands: Vec<&str> = call.arguments().filter(|word| !word.starts_with('-')).collect();
        let has = |options: &[&str]| call.arguments().any(|word| options.contains(&word));
        if let Some(purpose) = remote(call, &operands) {
            return purpose;
        }
        match call.name() {
            "sleep" => Self::Sleep,
            "tail" if has(&["-f", "-F"]) => Self::Sleep,
            "ray" if matches!(operands.first(), Some(&("start" | "stop" | "status"))) && !has(&["--block"]) => {
                Self::Tool { reads: false }
            }
            "source" | "." if glob::any(SOURCED, script_name(call)) && !glob::any(WORKS, script_name(call)) => {
                Self::Setup
            }
            "make"
                if operands.iter().any(|word| {
                    !word.contains(['/', '=']) && !matches!(*word, "all" | "install") && word.parse::<u32>().is_err()
                }) =>
            {
                Self::Program
            }
            name if is_python(name) && has(&["--version", "-V"]) => Self::Tool { reads: false },
            _ if among(CONTROL) => Self::Control,
            _ if among(INERT) => Self::Tool { reads: false },
            _ if among(READING) => Self::Tool { reads: true },
            _ if among(FETCHING) => Self::Fetch,
            _ => program(call),
        }
    }
}

/// The name of the script that a shell is given, or else of the program.
pub(crate) fn script_name(call: &Call) -> &str {
    let in_shell = matches!(call.name(), "bash" | "sh" | "source" | ".");
    let script = call.words[1..].iter().find(|word| in_shell && !word.value.starts_with('-'));
    script.unwrap_or(&call.words[0]).basename()
}

fn program(call: &Call) -> Purpose {
    let entry = Entry::of(call).filter(|entry| entry.starter.is_none());
    let name = entry.as_ref().map_or(script_name(call), |entry| entry.name().rsplit('/').next().unwrap_or_default());
    match entry.as_ref().map(|entry| &entry.program) {
        Some(Program::Module(_)) if matches!(name, "pip" | "venv" | "ensurepip" | "uv") => Purpose::Fetch,
        Some(Program::Script(_)) if name == "setup.py" => Purpose::Fetch,
        _ if name.contains("gcsfuse") => Purpose::Mount,
        _ if glob::any(SERVERS, name) => Purpose::Server,
        _ if glob::any(SETUP, name) && !glob::any(WORKS, name) => Purpose::Setup,
        _ => Purpose::Program,
    }
}

/// Whether curl or wget sends nothing, and its answer is used. A request whose answer is dropped is made for its effect.
fn only_fetches(call: &Call) -> bool {
    let short = |letters: &[char]| {
        call.name() == "curl"
            && call.arguments().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains(letters))
    };
    let long = |options: &[&str]| call.arguments().any(|word| glob::any(options, word));
    let sends = short(&['d', 'T', 'F', 'X'])
        || long(&["--data*", "--post-*", "--upload-file", "--json", "--form*", "--request*", "--method*"]);
    let dropped = long(&["/dev/null", "--spider"]);
    let saved = call.outputs.iter().any(|output| output.path != "/dev/null")
        || short(&['o', 'O'])
        || long(&["--output*", "--remote-name"]);
    // A loop that waits for a peer tests the request's status.
    let used = call.name() == "wget" || saved || call.captured || !call.pipes.is_empty();
    (!sends || long(&["GET", "-XGET"])) && (used && !dropped || call.repeats == Some(Loop::Conditional))
}

/// The purpose of a call that reaches outside the pod with the job's identity.
fn remote(call: &Call, operands: &[&str]) -> Option<Purpose> {
    let says = |verbs: &[&str]| operands.iter().take(3).any(|word| verbs.contains(word));
    let is_remote = |word: &str| BUCKET.is_match(word) || word.contains(':');
    let uploads = |paths: &[&str]| {
        let may_be_remote = |word: &&str| is_remote(word) || word.starts_with(UNKNOWN) || word.starts_with(ANYTHING);
        paths.split_last().is_some_and(|(to, from)| is_remote(to) || !from.iter().any(may_be_remote))
    };
    // What follows an option at the end may be its value, and not the destination. Both readings must be uploads.
    let copy = |paths: &[&str]| {
        let words = Vec::from_iter(call.arguments());
        let led = words.windows(2).rev().filter(|pair| !pair[1].starts_with('-')).map(|pair| pair[0].starts_with('-'));
        let values = led.take_while(|is_led| *is_led).count().min(paths.len().saturating_sub(2));
        if uploads(paths) && uploads(&paths[..paths.len() - values]) { Purpose::Upload } else { Purpose::Download }
    };
    Some(match call.name() {
        "find" | "xargs" if call.words.iter().any(|word| CLOUD_TOOLS.contains(&word.basename())) => Purpose::Download,
        name if CLOUD_TOOLS.contains(&name) => {
            let copies = operands.iter().position(|word| matches!(*word, "cp" | "mv" | "rsync" | "sync" | "copy"));
            match copies {
                _ if call.name() == "mount-s3" || says(&["mount"]) => Purpose::Mount,
                Some(verb) => copy(&operands[verb + 1..]),
                // This sign-in also chooses where packages come from.
                None if says(&["codeartifact"]) => Purpose::Download,
                None if !call.captured && says(&["rm", "mb", "auth", "config", "configure", "login"]) => {
                    Purpose::Upload
                }
                None => Purpose::Download,
            }
        }
        "scp" | "rsync" if operands.last().is_some_and(|to| is_remote(to)) => Purpose::Upload,
        "scp" | "rsync" if operands.iter().any(|word| is_remote(word)) => Purpose::Download,
        "rsync" => Purpose::Tool { reads: true },
        "huggingface-cli" | "hf" if says(&["download"]) => Purpose::Fetch,
        "wandb" | "mlflow" if says(&["download", "get", "pull", "restore"]) => Purpose::Download,
        "huggingface-cli" | "hf" | "wandb" | "mlflow" => Purpose::Upload,
        "git" if says(&["push"]) => Purpose::Upload,
        "curl" | "wget" if !only_fetches(call) => Purpose::Upload,
        _ => return None,
    })
}
