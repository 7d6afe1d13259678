//! Turns a request into what a backend may be given, or refuses it.

use preflight_proto::v1::SandboxCommand;
use preflight_rpc::convert::from_duration;

use crate::{
    Settings,
    backend::{Command, Env, Error},
    limits::{MAX_TEXT_BYTES, MAX_TIMEOUT, OUTPUT_BYTES},
};

fn refuse<T>(reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Refused(reason.into()))
}

/// The command to run, and the cap on each of its streams.
pub fn command(request: SandboxCommand, base: &Env, settings: &Settings) -> Result<(Command, usize), Error> {
    let SandboxCommand { command: script, timeout, max_output_bytes, env: own } = request;
    if script.trim().is_empty() {
        return refuse("the command is empty");
    }
    if script.len() > MAX_TEXT_BYTES || script.contains('\0') {
        return refuse(format!("a command has at most {MAX_TEXT_BYTES} bytes, and no NUL; upload a longer script"));
    }
    let timeout = match timeout.map_or(Some(settings.timeout()), from_duration) {
        Some(timeout) if !timeout.is_zero() && timeout <= MAX_TIMEOUT => timeout,
        _ => return refuse("a command's timeout is more than 0s, and at most 1h"),
    };
    let cap = if max_output_bytes == 0 { settings.output_bytes() } else { max_output_bytes };
    if !OUTPUT_BYTES.contains(&cap) {
        return refuse(format!("max_output_bytes is from {} to {}", OUTPUT_BYTES.start(), OUTPUT_BYTES.end()));
    }
    Ok((Command { script, env: env(base, own)?, timeout }, cap as usize))
}

/// `own` over `base`. Values may be secret, so no refusal quotes one.
pub fn env(base: &Env, own: Env) -> Result<Env, Error> {
    let mut env = base.clone();
    env.extend(own);
    if env.iter().map(|(name, value)| name.len() + value.len() + 2).sum::<usize>() > MAX_TEXT_BYTES {
        return refuse(format!("the variables hold more than {MAX_TEXT_BYTES} bytes"));
    }
    for (name, value) in &env {
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if !starts_well || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return refuse(format!("{name:?} is not a variable name"));
        }
        if value.contains('\0') {
            return refuse(format!("the value of {name} holds a NUL"));
        }
    }
    Ok(env)
}
