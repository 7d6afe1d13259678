//! Two replicas of each service, and Redis, in containers on a network of their own.
//!
//! The replicas of a service share one name there, as behind a headless Service.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, TcpStream},
    process::Command,
    thread,
    time::Duration,
};

use preflight_testbed::{
    Cluster,
    process::{self, block_on, eventually},
    redis,
};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio_util::task::AbortOnDropHandle;

use super::Caller;
use crate::agents;

pub const LEASE: Duration = Duration::from_secs(4);
const TOKEN: &str = "the-token-that-the-fleet-shares";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service {
    Redis,
    Library,
    Sandbox,
    Checker,
    Generator,
}

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill,
    Pause,
    CutOff,
}

impl Fault {
    pub const ALL: [Self; 3] = [Self::Kill, Self::Pause, Self::CutOff];
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Redis, Self::Library, Self::Sandbox, Self::Checker, Self::Generator];

    pub fn replicas(self) -> usize {
        if self == Self::Redis { 1 } else { 2 }
    }

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    fn port(self) -> u16 {
        if self == Self::Redis { 6379 } else { 50051 }
    }
}

fn docker(line: &str) -> Result<String, String> {
    let output = Command::new("docker").args(line.split_whitespace()).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(said) } else { Err(format!("docker {line}: {said}")) }
}

/// Everything in it is removed when it is dropped.
pub struct Fleet {
    /// Of the network and the image, and the start of each container's.
    name: String,
    /// The third byte of its addresses, which are in the range set aside for testing networks.
    subnet: u8,
    files: TempDir,
    redis: redis::Image,
    relay: Option<AbortOnDropHandle<()>>,
}

impl Fleet {
    pub fn start(cluster: &Cluster, max_chips: usize) -> Self {
        let name = format!("preflight-test-{}", uuid::Uuid::new_v4().simple());
        let create =
            |subnet: &u8| docker(&format!("network create --internal --subnet 198.18.{subnet}.0/24 {name}")).is_ok();
        let subnet = std::iter::repeat_with(|| fastrand::u8(..)).take(20).find(create).expect("a free subnet");
        let mut fleet = Self { name, subnet, files: process::scratch(), redis: redis::Image::build(), relay: None };
        fleet.admit_to(cluster);
        fleet.write_settings();
        fleet.build_image();
        for service in Service::ALL {
            (0..service.replicas()).for_each(|replica| fleet.run(service, replica, cluster.namespace(), max_chips));
            (0..service.replicas()).for_each(|replica| fleet.await_listening(service, replica));
        }
        fleet
    }

    fn address(&self, service: Service, replica: usize) -> Ipv4Addr {
        Ipv4Addr::new(198, 18, self.subnet, 10 * (service as u8 + 1) + replica as u8)
    }

    fn container(&self, service: Service, replica: usize) -> String {
        format!("{}-{}-{replica}", self.name, service.name())
    }

    /// The API server listens on loopback, so the containers reach it through a relay at their gateway.
    fn admit_to(&mut self, cluster: &Cluster) {
        let gateway = Ipv4Addr::new(198, 18, self.subnet, 1);
        let server: SocketAddr = cluster.url().trim_start_matches("https://").parse().unwrap();
        let (address, relay) = block_on(async move {
            let listener = tokio::net::TcpListener::bind((gateway, 0)).await.unwrap();
            (listener.local_addr().unwrap(), AbortOnDropHandle::new(tokio::spawn(relay(listener, server))))
        });
        self.relay = Some(relay);

        let folder = self.files.path().join("fleet");
        fs::create_dir(&folder).unwrap();
        let mut config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig()).unwrap()).unwrap();
        let entry = &mut config["clusters"][0]["cluster"];
        fs::copy(entry["certificate-authority"].as_str().unwrap(), folder.join("ca.crt")).unwrap();
        entry["certificate-authority"] = "/fleet/ca.crt".into();
        entry["server"] = format!("https://{address}").into();
        entry["tls-server-name"] = server.ip().to_string().into();
        fs::write(folder.join("kubeconfig"), config.to_string()).unwrap();
    }

    /// The generator agent waits in its sandbox, uses it twice more, and then writes the right recipe.
    fn write_settings(&self) {
        let run = |command| agents::call("sandbox_run_command", json!({"command": command}));
        let generator = [run("sleep 5"), run("echo alive"), run("echo alive"), agents::good(), agents::done()];
        let write = |name, text: &str| fs::write(self.files.path().join("fleet").join(name), text).unwrap();
        write("generator.jsonl", &agents::transcript(&generator));
        write("checker.jsonl", &agents::transcript(&[agents::accept()]));
        write("token", TOKEN);
    }

    fn build_image(&self) {
        let script = r#"chmod 600 fleet/token; mkdir bin data tmp; cp "$1" preflight
            cp $(PATH=/usr/bin:/bin type -P bash sh sleep) bin
            ldd preflight bin/* | grep -Eo '[[:space:]]/[^ ]+' | sort -u | xargs cp --parents -t .
            tar -c . | docker import --change 'ENTRYPOINT ["/preflight"]' - "$0""#;
        let arguments = ["-eo", "pipefail", "-c", script, &self.name, env!("CARGO_BIN_EXE_preflight")];
        process::run(Command::new("bash").args(arguments).current_dir(&self.files));
    }

    fn run(&self, service: Service, replica: usize, namespace: &str, max_chips: usize) {
        let (role, lease) = (service.name(), LEASE.as_secs());
        let serve = format!(
            "{} serve --role {role} --listen 0.0.0.0:50051 --allow-plaintext --token-file /fleet/token
             --state-dir /data --namespace {namespace} --lease {lease}s",
            self.name
        );
        let calling = "--library-url http://library:50051 --sandbox-url http://sandbox:50051
            --generator-script /fleet/generator.jsonl --checker-script /fleet/checker.jsonl";
        let command = match service {
            Service::Redis => format!("{} --appendonly yes --appendfsync always --protected-mode no", self.redis.name),
            Service::Library => format!("{serve} --redis-url redis://redis:6379"),
            Service::Sandbox => format!("{serve} --sandbox none"),
            Service::Checker => format!("{serve} {calling} --kubeconfig /fleet/kubeconfig --max-chips {max_chips}"),
            Service::Generator => format!("{serve} {calling} --checker-url http://checker:50051"),
        };
        let (name, container, address) = (&self.name, self.container(service, replica), self.address(service, replica));
        let place = format!("--network {name} --network-alias {role} --ip {address}");
        docker(&format!("run --detach --name {container} {place} {command}")).unwrap();
    }

    fn await_listening(&self, service: Service, replica: usize) {
        let address = (self.address(service, replica), service.port()).into();
        let listens = || TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok();
        eventually(&format!("{service:?} {replica} listens"), listens);
    }

    pub fn caller(&self) -> Caller {
        let urls = [0, 1].map(|replica| format!("http://{}:50051", self.address(Service::Generator, replica)));
        Caller::of(&urls.join(","), TOKEN)
    }

    pub fn strike(&self, service: Service, replica: usize, fault: Fault) {
        let (name, container) = (&self.name, self.container(service, replica));
        docker(&match fault {
            Fault::Kill => format!("kill {container}"),
            Fault::Pause => format!("pause {container}"),
            Fault::CutOff => format!("network disconnect {name} {container}"),
        })
        .unwrap();
    }

    pub fn heal(&self, service: Service, replica: usize, fault: Fault) {
        let (name, container, address) = (&self.name, self.container(service, replica), self.address(service, replica));
        docker(&match fault {
            Fault::Kill => format!("restart {container}"),
            Fault::Pause => format!("unpause {container}"),
            Fault::CutOff => format!("network connect --alias {} --ip {address} {name} {container}", service.name()),
        })
        .unwrap();
        self.await_listening(service, replica);
    }
}

async fn relay(listener: tokio::net::TcpListener, server: SocketAddr) {
    while let Ok((mut client, _)) = listener.accept().await {
        tokio::spawn(async move {
            let mut server = tokio::net::TcpStream::connect(server).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        for service in Service::ALL {
            for container in (0..service.replicas()).map(|replica| self.container(service, replica)) {
                if thread::panicking() {
                    println!("--- {container}\n{}", docker(&format!("logs --tail 40 {container}")).unwrap_or_default());
                }
                docker(&format!("unpause {container}")).ok();
                docker(&format!("rm --force {container}")).ok();
            }
        }
        docker(&format!("network rm {}", self.name)).ok();
        docker(&format!("rmi {}", self.name)).ok();
    }
}
