//! Finds the Python program in a command, behind the interpreter and whatever starts it once for each device.

use std::ops::Range;

use preflight_shell::Call;

use crate::recipe::plain_key;

/// What the interpreter is told to run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Program {
    Module(String),
    Script(String),
    Code(String),
    Input,
}

/// What starts several processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Starter {
    Torchrun,
    Accelerate,
    Mpirun,
}

/// One option of a starter.
#[derive(Debug)]
pub(crate) struct StarterOption {
    pub key: String,
    pub value: String,
    pub words: Range<usize>,
}

/// A call of a Python program. Indexes count the call's words.
#[derive(Debug)]
pub(crate) struct Entry {
    pub program: Program,
    pub starter: Option<Starter>,
    pub options: Vec<StarterOption>,
    /// The word in front of which the launcher goes. One past the last if the program comes on standard input.
    pub launch_at: usize,
    /// Where that word mixes the interpreter's flags with `-m` or `-c`: what goes before the launcher, and after it.
    pub split: Option<(Vec<String>, Vec<String>)>,
    pub first_argument: usize,
}

const TORCHRUN_FLAGS: &str = "standalone m module no_python run_path use_env virtual_local_rank";
const ACCELERATE_FLAGS: &str = "cpu multi_gpu tpu ipex use_deepspeed use_fsdp use_megatron_lm use_xpu same_network debug q \
    quiet m module no_python enable_cpu_affinity use_parallelism_config dynamo_use_fullgraph dynamo_use_dynamic";
const MPIRUN_FLAGS: &str = "allow_run_as_root tag_output timestamp_output oversubscribe nooversubscribe v verbose q quiet l \
    display_map display_allocation report_bindings use_hwthread_cpus prepend_rank merge_stderr_to_stdout genvall envall";
const MPIRUN_PAIRS: &str = "mca gmca prtemca pmixmca genv env";

impl Entry {
    /// `None` unless the call plainly runs a Python program.
    pub fn of(call: &Call) -> Option<Self> {
        let words: Vec<&str> = call.words.iter().map(|word| word.value.as_str()).collect();
        match call.name() {
            "torchrun" => started(Starter::Torchrun, &words, 1),
            "accelerate" if words.get(1) == Some(&"launch") => started(Starter::Accelerate, &words, 2),
            "mpirun" | "mpiexec" => started(Starter::Mpirun, &words, 1),
            _ => {
                let entry = interpreted(&words, 0)?;
                match entry.name() {
                    "torch.distributed.run" | "torch.distributed.launch" => {
                        started(Starter::Torchrun, &words, entry.first_argument)
                    }
                    "accelerate.commands.launch" => started(Starter::Accelerate, &words, entry.first_argument),
                    _ => Some(entry),
                }
            }
        }
    }

    /// The module or script, or a few words for a program that has no name.
    pub fn name(&self) -> &str {
        match &self.program {
            Program::Module(name) | Program::Script(name) => name,
            Program::Code(_) | Program::Input => "inline Python",
        }
    }

    pub fn option(&self, keys: &[&str]) -> Option<&StarterOption> {
        self.options.iter().rfind(|option| keys.contains(&option.key.as_str()))
    }
}

pub(crate) fn is_python(path: &str) -> bool {
    let version = path.rsplit('/').next().and_then(|name| name.strip_prefix("python"));
    version.is_some_and(|version| version.chars().all(|c| c.is_ascii_digit() || c == '.'))
}

/// Reads `python [flags] (-m module | -c code | - | script)`, from the word at `start`.
fn interpreted(words: &[&str], start: usize) -> Option<Entry> {
    is_python(words.get(start)?).then_some(())?;
    let entry = |program, launch_at, first_argument| {
        Some(Entry { program, starter: None, options: Vec::new(), launch_at, split: None, first_argument })
    };
    let mut at = start + 1;
    loop {
        let flags = match words.get(at) {
            None => return entry(Program::Input, at, at),
            Some(&"-") => return entry(Program::Input, at, at + 1),
            Some(word) if word.starts_with("--") => return None,
            Some(word) => match word.strip_prefix('-') {
                Some(flags) => flags,
                None => return entry(Program::Script((*word).to_owned()), at, at + 1),
            },
        };
        let Some(letter) = flags.find(['m', 'c', 'W', 'X']) else {
            at += 1;
            continue;
        };
        let (before, kind, attached) = (&flags[..letter], &flags[letter..=letter], &flags[letter + 1..]);
        let (value, next) = if attached.is_empty() { (*words.get(at + 1)?, at + 2) } else { (attached, at + 1) };
        let program = match kind {
            "m" => Program::Module(value.to_owned()),
            "c" => Program::Code(value.to_owned()),
            _ => {
                at = next;
                continue;
            }
        };
        let present = |words: [String; 2]| words.into_iter().filter(|word| !word.is_empty() && word != "-").collect();
        let split = (flags != kind).then(|| {
            (present([format!("-{before}"), String::new()]), present([format!("-{kind}"), attached.to_owned()]))
        });
        return entry(program, at, next).map(|entry| Entry { split, ..entry });
    }
}

/// Reads a starter's options, from the word at `at`, and the program after them.
fn started(starter: Starter, words: &[&str], mut at: usize) -> Option<Entry> {
    let (flags, pairs) = match starter {
        Starter::Torchrun => (TORCHRUN_FLAGS, ""),
        Starter::Accelerate => (ACCELERATE_FLAGS, ""),
        Starter::Mpirun => (MPIRUN_FLAGS, MPIRUN_PAIRS),
    };
    let mut options = Vec::new();
    while let Some(word) = words.get(at).filter(|word| word.starts_with('-')) {
        let (key, attached) = word.split_once('=').map_or((*word, None), |(key, value)| (key, Some(value)));
        let key = plain_key(key).into_owned();
        let among = |keys: &str| keys.split_whitespace().any(|known| known == key);
        let values = if attached.is_some() || among(flags) { 0 } else { 1 + usize::from(among(pairs)) };
        let value = attached.map(str::to_owned).or_else(|| Some(words.get(at + 1..=at + values)?.join(" ")))?;
        options.push(StarterOption { key, value, words: at..at + 1 + values });
        at += 1 + values;
    }
    let has = |keys: &[&str]| options.iter().any(|option| keys.contains(&option.key.as_str()));
    let entry = if starter == Starter::Mpirun || has(&["no_python"]) {
        interpreted(words, at)?
    } else {
        let name = (*words.get(at)?).to_owned();
        let program = if has(&["m", "module"]) { Program::Module(name) } else { Program::Script(name) };
        Entry { program, starter: None, options: Vec::new(), launch_at: at, split: None, first_argument: at + 1 }
    };
    Some(Entry { starter: Some(starter), options, ..entry })
}
