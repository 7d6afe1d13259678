//! Buckets, and the local directories that stand in for production storage.

use std::sync::LazyLock;

use regex::Regex;

/// The writable directory that every trainer gets.
pub(crate) const SCRATCH: &str = "/tmp/preflight";
/// What every bucket URL becomes.
pub(crate) const BUCKET_STAND_IN: &str = "/tmp/preflight/bucket/";

/// A bucket URL, as far as it is spelled out. It holds no character that any shell or language treats specially.
pub(crate) static BUCKET: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u:\b)(?:gs|gcs|s3a?|az|abfss?|wasbs?|oci|hdfs)://[A-Za-z0-9._/+=@-]*")
        .expect("the pattern is valid")
});

/// Whether a path is a directory or lies in it.
pub(crate) fn within(directory: &str, path: &str) -> bool {
    path.strip_prefix(directory.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
