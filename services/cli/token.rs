//! The bearer token that `serve` requires and its clients send.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use preflight_rpc::{Authority, Credentials, Token};
use uuid::Uuid;

use crate::{
    failure::{Failure, Result},
    flags::Globals,
};

fn default_path(globals: &Globals) -> Result<PathBuf> {
    Ok(globals.state_dir()?.join("token"))
}

/// What a client shows to `url`. The token that `serve` made here is offered only to this machine.
pub fn for_client(globals: &Globals, url: &str) -> Result<Credentials> {
    let path = match &globals.token_file {
        Some(path) => path.clone(),
        None => Some(default_path(globals)?)
            .filter(|path| preflight_rpc::is_local(url) && path.exists())
            .ok_or_else(|| Failure::usage("--server needs the server's token; pass --token-file"))?,
    };
    credentials(globals, &path)
}

/// The file with the server's token. With no `--token-file` it is made, and then kept while it stays private.
pub fn for_server(globals: &Globals) -> Result<PathBuf> {
    if let Some(path) = &globals.token_file {
        return Ok(path.clone());
    }
    let (folder, path) = (globals.state_dir()?, default_path(globals)?);
    make(&folder, &path).map_err(|error| Failure::unable(format!("cannot write {}: {error}", path.display())))?;
    Ok(path)
}

/// A new secret, as 64 hexadecimal digits.
pub fn random() -> String {
    format!("{}{}", Uuid::new_v4().simple(), Uuid::new_v4().simple())
}

fn make(folder: &Path, path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    match fs::metadata(path) {
        Ok(metadata) if metadata.permissions().mode() & 0o077 == 0 => return Ok(()),
        Ok(_) => fs::remove_file(path)?,
        Err(_) => {}
    }
    let mut draft = tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o600)).tempfile_in(folder)?;
    writeln!(draft, "{}", random())?;
    match draft.persist_noclobber(path) {
        // Another server, started at the same moment, has made it.
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

pub fn credentials(globals: &Globals, path: &Path) -> Result<Credentials> {
    Ok(Credentials {
        token: Token::read(path).map_err(Failure::usage)?,
        authority: globals.tls_ca.as_deref().map(Authority::read).transpose().map_err(Failure::usage)?,
        allow_plaintext: globals.allow_plaintext,
    })
}
