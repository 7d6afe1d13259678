//! Which store the library uses.

use std::{env, fmt, path::PathBuf, time::Duration};

use clap::Args;
use preflight_core::settings::parse_duration;
use preflight_library::Library;
use preflight_store::{Error, Redis, Retention, Sqlite, redis, sqlite};

use crate::{
    failure::{Failure, Result},
    flags::Globals,
    input,
};

/// Not a flag, since other users of a machine can read a command line.
const PASSWORD: &str = "PREFLIGHT_REDIS_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "Store (not with --server)")]
pub struct StoreFlags {
    /// Keep the library in Redis, not in the state folder: redis[s]://[USER@]HOST[:PORT][/DATABASE]
    #[arg(long, global = true, env = "PREFLIGHT_REDIS_URL", hide_env_values = true, value_name = "URL")]
    redis_url: Option<String>,
    /// Holds Redis's password [default: the variable PREFLIGHT_REDIS_PASSWORD]
    #[arg(long, global = true, env = "PREFLIGHT_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// PEM certificates that Redis is checked against [default: --tls-ca, or the system's]
    #[arg(long, global = true, env = "PREFLIGHT_REDIS_CA_FILE", value_name = "FILE")]
    redis_ca_file: Option<PathBuf>,
    /// How long a call waits for Redis [default: 5s]
    #[arg(long, global = true, env = "PREFLIGHT_REDIS_TIMEOUT", value_name = "DURATION", value_parser = parse_duration)]
    redis_timeout: Option<Duration>,
    /// How many ended derivations to keep of those that used chips or a model, and of the rest [default: 10000]
    #[arg(long, global = true, env = "PREFLIGHT_KEEP_DERIVATIONS", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    keep_derivations: Option<u32>,
}

/// The URL may hold a password.
impl fmt::Debug for StoreFlags {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("StoreFlags").finish_non_exhaustive()
    }
}

impl StoreFlags {
    pub fn is_redis(&self) -> bool {
        self.redis_url.is_some()
    }

    /// One of the flags that choose a store or change it, if any was given.
    pub fn given(&self) -> Option<&'static str> {
        self.redis_url.as_ref().map(|_| "--redis-url").or(self.keep_derivations.map(|_| "--keep-derivations"))
    }
}

/// The library for one command. Redis is not reached until the first call.
pub fn open(globals: &Globals) -> Result<Library> {
    chosen(globals, false)
}

/// A wrong password or format stops a server from starting. A Redis that is only away does not.
pub async fn open_to_serve(globals: &Globals) -> Result<Library> {
    let library = chosen(globals, true)?;
    match library.probe().await {
        Err(Error::Busy(cause)) => tracing::warn!("the library is unavailable until its store answers: {cause}"),
        answer => answer.map_err(Failure::unable)?,
    }
    Ok(library)
}

fn chosen(globals: &Globals, serving: bool) -> Result<Library> {
    let (flags, default) = (&globals.store, Retention::default());
    let retention = Retention { derivations: flags.keep_derivations.unwrap_or(default.derivations), ..default };
    let Some(url) = &flags.redis_url else {
        let folder = globals.state_dir()?;
        let store = Sqlite::open_with(&folder, sqlite::Options { retention, serving });
        return Ok(Library::new(store.map_err(|error| Failure::unable(format!("{}: {error}", folder.display())))?));
    };
    let password =
        flags.redis_password_file.as_deref().map(input::read).transpose()?.or_else(|| env::var(PASSWORD).ok());
    let address = redis::Address {
        url: url.clone(),
        password: password.map(|it| it.trim_end_matches(['\r', '\n']).to_owned()).filter(|it| !it.is_empty()),
        authority: flags.redis_ca_file.as_deref().or(globals.tls_ca.as_deref()).map(input::read).transpose()?,
        allow_plaintext: globals.allow_plaintext,
    };
    let options =
        redis::Options { retention, timeout: flags.redis_timeout.unwrap_or(redis::Options::default().timeout) };
    Ok(Library::new(Redis::open(&address, options).map_err(Failure::usage)?))
}
