//! Reads the cluster's pools and the library's entries.

use jiff::Timestamp;
use preflight_proto::v1::{
    DescribeClusterRequest, Entry, GetEntryRequest, ListEntriesRequest, Pool, Preflight, get_entry_request::Key,
};
use preflight_rpc::{CheckerClient, LibraryClient};
use tonic::{Code, Status};

use super::history;

const PAGE_SIZE: i32 = 500;

/// The cluster and the library at one time.
#[derive(Debug, Clone)]
pub struct Survey {
    pub(crate) cluster_id: String,
    pub(crate) pools: Vec<Pool>,
    /// Without manifests, and with as many of their runs as matter.
    pub(crate) entries: Vec<Entry>,
    pub(crate) now: Timestamp,
}

pub(crate) fn name(entry: &Entry) -> &str {
    entry.preflight.as_ref().map_or("", |preflight| &preflight.name)
}

pub(crate) fn fingerprint(entry: &Entry) -> &str {
    entry.preflight.as_ref().map_or("", |preflight| &preflight.fingerprint)
}

/// The pools, with their idle hosts if those are asked for, and the cluster's identity.
pub(crate) async fn pools(checker: &CheckerClient, count_idle: bool) -> Result<(String, Vec<Pool>), Status> {
    let cluster = checker.clone().describe_cluster(DescribeClusterRequest { count_idle }).await?.into_inner();
    Ok((cluster.cluster_id, cluster.pools))
}

impl Survey {
    /// Reads the library's list, and only those entries whole whose latest run leaves a doubt.
    pub async fn take(checker: &CheckerClient, library: &LibraryClient) -> Result<Self, Status> {
        let (cluster_id, pools) = pools(checker, false).await?;
        let (mut library, mut entries) = (library.clone(), Vec::new());
        let mut request = ListEntriesRequest { page_size: PAGE_SIZE, ..ListEntriesRequest::default() };
        loop {
            let page = library.list_entries(request.clone()).await?.into_inner();
            for mut entry in page.entries {
                if !history::latest_suffices(&entry, &cluster_id, &pools) {
                    let key = Some(Key::Fingerprint(fingerprint(&entry).to_owned()));
                    entry.runs = match library.get_entry(GetEntryRequest { key }).await {
                        Err(status) if status.code() == Code::NotFound => continue,
                        whole => whole?.into_inner().entry.unwrap_or_default().runs,
                    };
                }
                entries.push(lean(entry));
            }
            if page.next_page_token.is_empty() {
                return Ok(Self { cluster_id, pools, entries, now: Timestamp::now() });
            }
            request.page_token = page.next_page_token;
        }
    }
}

/// Drops what is not looked at, since every entry is held at once.
fn lean(entry: Entry) -> Entry {
    let preflight =
        Preflight { name: name(&entry).into(), fingerprint: fingerprint(&entry).into(), ..Preflight::default() };
    let Entry { shape, source, unverified, mut runs, .. } = entry;
    for run in &mut runs {
        (run.evidence, run.image_digests) = Default::default();
        run.verdict.iter_mut().for_each(|verdict| verdict.not_covered = Vec::new());
    }
    Entry { preflight: Some(preflight), shape, source, unverified, runs, ..Entry::default() }
}
