//! Where a server listens, whom it lets in, and what it shows to the other roles.

use std::{net::SocketAddr, path::PathBuf};

use clap::ValueEnum;
use preflight_rpc::{
    Credentials, Identity, Server,
    access::{Guard, Role},
};

use crate::{
    cluster,
    failure::{Failure, Result},
    flags::{self, Globals},
    installation, terminal, token,
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Listening")]
pub struct DoorFlags {
    /// The address to serve on; off loopback it needs --tls-cert
    #[arg(long, env = "PREFLIGHT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    #[arg(value_parser = flags::address)]
    listen: SocketAddr,
    /// Also answer health checks here, unencrypted, for a kubelet's probes
    #[arg(long, env = "PREFLIGHT_HEALTH_LISTEN", value_name = "ADDR", value_parser = flags::address)]
    health_listen: Option<SocketAddr>,
    /// The server's PEM certificate chain
    #[arg(long, env = "PREFLIGHT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its PEM private key
    #[arg(long, env = "PREFLIGHT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// What callers show: one shared token, or their own Kubernetes tokens
    #[arg(long, env = "PREFLIGHT_AUTH", value_name = "KIND", default_value = "token")]
    auth: Auth,
    /// With --auth kubernetes, the namespace whose RoleBindings grant rights to Preflight
    #[arg(long, env = "PREFLIGHT_RBAC_NAMESPACE", value_name = "NAME", value_parser = flags::label)]
    #[arg(default_value = installation::SYSTEM_NAMESPACE)]
    rbac_namespace: String,
    /// With --auth kubernetes, a folder with a token for each role that runs elsewhere, in a file of its name
    #[arg(long, env = "PREFLIGHT_SERVICE_TOKENS", value_name = "DIR")]
    service_tokens: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Auth {
    Token,
    Kubernetes,
}

/// A port whose settings have been checked, and that is not yet bound.
pub struct Door<'a> {
    flags: &'a DoorFlags,
    globals: &'a Globals,
    guard: Guard,
    identity: Option<Identity>,
    /// The shared token, and its file.
    shared: Option<(Credentials, PathBuf)>,
}

impl<'a> Door<'a> {
    pub async fn new(flags: &'a DoorFlags, globals: &'a Globals, here: &[Role]) -> Result<Self> {
        if !flags.listen.ip().is_loopback() && flags.tls_cert.is_none() && !globals.allow_plaintext {
            return Err(Failure::usage(format!(
                "callers of {} would send the token unencrypted; give --tls-cert and --tls-key, or --allow-plaintext",
                flags.listen
            )));
        }
        let identity = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref());
        let identity = identity.map(|(chain, key)| Identity::read(chain, key)).transpose().map_err(Failure::usage)?;
        let (guard, shared) = match flags.auth {
            Auth::Token if flags.service_tokens.is_some() => {
                return Err(Failure::usage("--service-tokens needs --auth kubernetes"));
            }
            Auth::Token => {
                let file = token::for_server(globals)?;
                let credentials = token::credentials(globals, &file)?;
                (Guard::shared(credentials.token.clone(), here), Some((credentials, file)))
            }
            Auth::Kubernetes if globals.token_file.is_some() => {
                return Err(Failure::usage("--auth kubernetes accepts no shared token; leave out --token-file"));
            }
            Auth::Kubernetes => {
                let client = globals.cluster.client().await?.ok_or_else(|| {
                    Failure::usage(format!(
                        "--auth kubernetes needs a cluster to review tokens; {}",
                        cluster::HOW_TO_NAME
                    ))
                })?;
                (Guard::kubernetes(client, flags.rbac_namespace.clone(), here), None)
            }
        };
        Ok(Self { flags, globals, guard, identity, shared })
    }

    /// What to show to a role that runs elsewhere.
    pub fn credentials(&self, role: Role) -> Result<Credentials> {
        match (&self.shared, &self.flags.service_tokens) {
            (Some((credentials, _)), _) => Ok(credentials.clone()),
            (None, Some(folder)) => token::credentials(self.globals, &folder.join(role.name())),
            (None, None) => Err(Failure::usage("with --auth kubernetes it needs --service-tokens")),
        }
    }

    /// Binds, and says where.
    pub fn open(self, here: &[Role]) -> Result<Server> {
        let scheme = if self.identity.is_some() { "https" } else { "http" };
        let mut server = Server::bind(self.flags.listen, self.guard, self.identity).map_err(Failure::unable)?;
        if let Some(address) = self.flags.health_listen {
            terminal::note(&format!(
                "Probes are answered on {}",
                server.bind_probes(address).map_err(Failure::unable)?
            ));
        }
        if let Some((_, file)) = self.shared {
            terminal::note(&format!("The bearer token is in {}", file.display()));
        }
        let roles: Vec<_> = here.iter().map(|role| role.name()).collect();
        terminal::note(&format!("Serving {} on {scheme}://{}", roles.join(", "), server.address()));
        Ok(server)
    }
}
