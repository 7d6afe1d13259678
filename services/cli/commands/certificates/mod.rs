//! `preflight certificates`: makes and renews the Secrets that `deploy` needs.

mod authority;
mod plan;

use std::{fmt::Debug, net::IpAddr, process::ExitCode};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use preflight_rpc::access::Role;
use serde::{Serialize, de::DeserializeOwned};

use self::{authority::Pair, plan::Wanted};
use crate::{
    cluster,
    failure::{Failure, Result},
    flags::{self, Globals},
    installation::{REDIS, SANDBOX_NAMESPACE, SYSTEM_NAMESPACE, Service, value},
    terminal::{self, Page},
    token,
};

/// The Secret with the authority's key, and the ConfigMap with its certificate.
const AUTHORITY: &str = "preflight-ca";

#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  preflight certificates --context test
  preflight certificates --context test --host preflight.example.com

It is safe to repeat: the authority and Redis's password stay, and a certificate is renewed in its last 90 days.")]
pub struct Args {
    /// One more name or address by which callers reach the generator; may be repeated, and is remembered
    #[arg(long, value_name = "NAME", value_parser = host)]
    host: Vec<String>,
    /// Give every service a new key and certificate now
    #[arg(long)]
    renew: bool,
}

fn host(text: &str) -> std::result::Result<String, &'static str> {
    text.parse::<IpAddr>().map(|address| address.to_string()).or_else(|_| flags::subdomain(text))
}

#[derive(Serialize)]
struct Report {
    objects: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    namespace: String,
    name: String,
    result: &'static str,
}

impl Report {
    fn add<K: Resource<DynamicType = ()>>(&mut self, object: &K, result: &'static str) {
        let (namespace, name) = (object.namespace().unwrap_or_default(), title(object));
        self.objects.push(Outcome { namespace, name, result });
    }
}

pub async fn run(args: &Args, globals: &Globals) -> Result {
    let json = globals.wants_json()?;
    let no_cluster = || Failure::usage(format!("the Secrets go into a cluster; {}", cluster::HOW_TO_NAME));
    let client = globals.cluster.client().await?.ok_or_else(no_cluster)?;
    let mut found = Vec::new();
    for service in Service::all() {
        let secret = read_ours(&client, service.namespace, &service.secret()).await?;
        found.push((service, secret));
    }
    read_ours(&client, SYSTEM_NAMESPACE, AUTHORITY).await?;

    for name in [SYSTEM_NAMESPACE, SANDBOX_NAMESPACE] {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
        keep_or_create(&Api::all(client.clone()), Namespace { metadata, ..Namespace::default() }).await?;
    }
    let mut report = Report { objects: Vec::new() };
    let authority = authority(&client, &mut report).await?;
    password(&client, &mut report).await?;
    for (service, found) in &found {
        let more_hosts = if service.name == Role::Generator.full_name() { args.host.as_slice() } else { &[] };
        let wanted = Wanted { service, more_hosts, authority: &authority };
        if let Some(secret) = found.as_ref().filter(|secret| !args.renew && wanted.is_met_by(secret)) {
            report.add(secret, "unchanged");
            continue;
        }
        let secret = wanted.issue_checked(found.as_ref()).map_err(|cause| {
            Failure::unable(format!(
                "cannot issue a certificate for {}: {cause}. If secret/{AUTHORITY} was edited, delete it to start anew",
                service.name
            ))
        })?;
        apply(&Api::namespaced(client.clone(), service.namespace), &secret).await?;
        report.add(&secret, if found.is_some() { "renewed" } else { "created" });
        if found.is_some() && service.name == REDIS {
            terminal::note(&format!(
                "Redis reads its certificate only as it starts: \
                 kubectl rollout restart statefulset/{REDIS} --namespace {SYSTEM_NAMESPACE}"
            ));
        }
    }
    terminal::print_as(json, &report, |report| {
        let rows = report.objects.iter().map(|it| [it.namespace.clone(), it.name.clone(), it.result.to_owned()]);
        let mut page = Page::default();
        page.table(0, ["NAMESPACE", "NAME", "RESULT"], rows.collect());
        page
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Refuses a Secret that something else made, such as cert-manager: its key would be lost, or its peers' trust.
async fn read_ours(client: &Client, namespace: &str, name: &str) -> Result<Option<Secret>> {
    let found = Api::namespaced(client.clone(), namespace).get_opt(name).await;
    match found.map_err(|error| failed("read", &format!("secret/{name}"), &error))? {
        Some(secret) if !plan::is_ours(&secret) => Err(Failure::usage(format!(
            "secret/{name} in {namespace} was not made by this command, so nothing was changed; \
             delete it to have it replaced"
        ))),
        found => Ok(found),
    }
}

async fn authority(client: &Client, report: &mut Report) -> Result<Pair> {
    let (fresh, metadata) = (authority::new(Timestamp::now()), plan::metadata(SYSTEM_NAMESPACE, AUTHORITY));
    let fresh = fresh.map_err(Failure::unable)?;
    let secrets = Api::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let (secret, result) = keep_or_create(&secrets, plan::tls_secret(metadata.clone(), &fresh, &fresh)).await?;
    let pair = Pair { certificate: value(&secret, "tls.crt").to_owned(), key: value(&secret, "tls.key").to_owned() };
    let data = Some([("ca.crt".to_owned(), pair.certificate.clone())].into());
    let public = ConfigMap { metadata, data, ..ConfigMap::default() };
    let maps = Api::namespaced(client.clone(), SYSTEM_NAMESPACE);
    let (mut published, data) = (keep_or_create(&maps, public.clone()).await?, &public.data);
    if published.0.data != *data {
        apply(&maps, &public).await?;
        published.1 = "renewed";
    }
    report.add(&secret, result);
    report.add(&public, published.1);
    Ok(pair)
}

async fn password(client: &Client, report: &mut Report) -> Result<()> {
    let fresh = plan::secret(plan::metadata(SYSTEM_NAMESPACE, REDIS), "Opaque", &[("password", &token::random())]);
    let (secret, result) = keep_or_create(&Api::namespaced(client.clone(), SYSTEM_NAMESPACE), fresh).await?;
    if value(&secret, "password").is_empty() {
        return Err(Failure::usage(format!("secret/{REDIS} has no `password`; add one, or delete the Secret")));
    }
    report.add(&secret, result);
    Ok(())
}

trait Object: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned {}
impl<K: Resource<DynamicType = ()> + Clone + Debug + Serialize + DeserializeOwned> Object for K {}

/// The object as it is, made first if there is none. Of two commands at once, both get the same.
async fn keep_or_create<K: Object>(api: &Api<K>, fresh: K) -> Result<(K, &'static str)> {
    let name = fresh.name_any();
    let kept = async {
        if let Some(found) = api.get_opt(&name).await? {
            return Ok((found, "unchanged"));
        }
        match api.create(&PostParams::default(), &fresh).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok((api.get(&name).await?, "unchanged")),
            created => Ok((created?, "created")),
        }
    };
    kept.await.map_err(|error| failed("make", &title(&fresh), &error))
}

async fn apply<K: Object>(api: &Api<K>, object: &K) -> Result<()> {
    let applied = api.patch(&object.name_any(), &PatchParams::apply("preflight").force(), &Patch::Apply(object)).await;
    applied.map(drop).map_err(|error| failed("write", &title(object), &error))
}

fn title<K: Resource<DynamicType = ()>>(object: &K) -> String {
    format!("{}/{}", K::kind(&()).to_lowercase(), object.name_any())
}

fn failed(verb: &str, object: &str, error: &kube::Error) -> Failure {
    Failure::unable(format!("cannot {verb} {object}: {}", preflight_live::explain(error)))
}
