//! Runs `preflight serve`.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt};

use preflight_rpc::{Channel, Credentials, Token};
use preflight_testbed::process::{block_on, eventually, free_ports};

use super::{Preflight, Running};

/// A `preflight serve` on a free loopback port. It is killed when dropped.
pub struct Server {
    pub process: Running,
    /// `127.0.0.1:PORT`.
    pub address: String,
    pub token: String,
    pub token_file: String,
}

impl Preflight {
    /// Starts `serve FLAGS` with a port and a token of its own, and waits until it listens.
    pub fn serve(&self, flags: &[&str]) -> Server {
        self.serve_with(format!("the-token-of-server-{}", uuid::Uuid::new_v4()), flags)
    }

    /// The same with another server's token, so that the two can call each other.
    pub fn serve_beside(&self, other: &Server, flags: &[&str]) -> Server {
        self.serve_with(other.token.clone(), flags)
    }

    fn serve_with(&self, token: String, flags: &[&str]) -> Server {
        let [port] = free_ports();
        let address = format!("127.0.0.1:{port}");
        let token_file = self.file(&format!("token-{port}"), &token);
        fs::set_permissions(&token_file, fs::Permissions::from_mode(0o600)).unwrap();
        let mut process = self.spawn(&[&["serve", "--listen", &address, "--token-file", &token_file], flags].concat());
        eventually("the server listens", || {
            assert!(!process.has_ended(), "the server ended:\n{}", process.stderr());
            TcpStream::connect(&address).is_ok()
        });
        Server { process, address, token, token_file }
    }
}

impl Server {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// For generated clients, on any runtime.
    pub fn channel(&self) -> Channel {
        plain_channel(&self.url(), &self.token)
    }

    /// Another user, whose commands go to this server.
    pub fn client(&self) -> Preflight {
        Preflight::new().env("PREFLIGHT_SERVER", self.url()).env("PREFLIGHT_TOKEN_FILE", &self.token_file)
    }
}

/// A channel with no TLS, for any runtime. `urls` are separated by commas.
pub fn plain_channel(urls: &str, token: &str) -> Channel {
    let credentials = Credentials { token: Token::parse(token).unwrap(), authority: None, allow_plaintext: true };
    let urls = urls.to_owned();
    block_on(async move { Channel::remote(&urls, &credentials).unwrap() })
}
