//! SmolLM2-135M-Instruct, served on loopback by llama.cpp. It makes real tool calls and has no judgement at all.

use std::{
    fs::{self, File},
    path::PathBuf,
    process::Command,
    sync::LazyLock,
};

use crate::{
    process::{Daemon, eventually, free_ports, run, scratch},
    tools, web,
};

const REVISION: &str = "12fd25f77366fa6b3b4b768ec3050bf629380bac";

/// Kept beside the programs that made it. The script moves it into place whole.
static WEIGHTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = tools::environment("llama");
    let weights = prefix.join(format!("smollm2-{REVISION}.gguf"));
    if !weights.exists() {
        let mut fetch = Command::new(prefix.join("bin/python"));
        // Users of a mirror set this to decades, which overflows the client's `poll`.
        fetch.env("HF_HUB_ETAG_TIMEOUT", "600");
        run(fetch.args(["-c", include_str!("../python/smollm2_fetch.py"), REVISION]).arg(&weights));
    }
    weights
});

/// The server, which is killed when dropped.
pub struct Llama {
    port: u16,
    _server: Daemon,
}

impl Llama {
    /// Starts it, and waits until it has loaded the model.
    pub fn start() -> Self {
        let ([port], folder) = (free_ports(), scratch());
        let log = folder.path().join("log");
        let mut command = Command::new(tools::program("llama-server"));
        command.arg("--model").arg(&*WEIGHTS).args(["--host", "127.0.0.1", "--port", &port.to_string(), "--offline"]);
        command.args(["--jinja", "--chat-template", include_str!("../python/smollm2_chat.jinja")]);
        command.args(["--temp", "0", "--predict", "96"]);
        // Its threads spin while they wait for each other, which is ruinous beside other tests.
        command.args(["--threads", "1", "--parallel", "1", "--ctx-size", "8192"]).stderr(File::create(&log).unwrap());
        let mut server = Daemon::spawn(command);
        eventually("llama.cpp has loaded the model", || {
            assert!(server.0.try_wait().unwrap().is_none(), "llama.cpp ended:\n{}", fs::read_to_string(&log).unwrap());
            web::get(&format!("127.0.0.1:{port}"), "/health").is_some()
        });
        Self { port, _server: server }
    }

    /// The flags that put this model in every seat that no script takes.
    pub fn flags(&self) -> String {
        format!("--provider openai --model smollm2 --model-base-url http://127.0.0.1:{}/v1", self.port)
    }
}
