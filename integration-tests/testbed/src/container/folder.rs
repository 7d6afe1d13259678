//! A pod's files on this machine: each container's root, and the volumes.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    items,
    pod::{Surroundings, containers},
    process, text,
};

pub(crate) struct Folder(TempDir);

/// A volume as one container sees it.
pub(super) struct Mount {
    pub source: PathBuf,
    pub target: String,
    pub read_only: bool,
}

impl Folder {
    pub fn new() -> Self {
        Self(process::scratch())
    }

    pub(super) fn root(&self, container: &str) -> PathBuf {
        self.0.path().join("roots").join(container)
    }

    /// Any volume but a ConfigMap or Secret is an empty folder: a `hostPath` never reaches this machine's own.
    pub(super) fn fill_volumes(&self, pod: &Value, around: &Surroundings) {
        for volume in items(&pod["spec"]["volumes"]) {
            let folder = self.volume(&volume["name"]);
            if folder.exists() {
                continue;
            }
            fs::create_dir_all(&folder).unwrap();
            let Some((data, reference)) = around.data(volume) else { continue };
            let mode = reference["defaultMode"].as_u64().unwrap_or(0o644) as u32;
            let chosen = items(&reference["items"]);
            for (key, content) in data {
                match chosen.iter().find(|item| item["key"] == *key) {
                    Some(item) => write(&folder, text(&item["path"]), content.as_bytes(), mode),
                    None if chosen.is_empty() => write(&folder, key, content.as_bytes(), mode),
                    None => {}
                }
            }
        }
    }

    /// Outer mounts first.
    pub(super) fn mounts(&self, pod: &Value, container: &Value) -> Vec<Mount> {
        let mount = |mount: &Value| {
            let volume = items(&pod["spec"]["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
            let is_data = volume.is_some_and(|volume| volume.get("configMap").or(volume.get("secret")).is_some());
            Mount {
                source: self.volume(&mount["name"]).join(text(&mount["subPath"])).components().collect(),
                target: text(&mount["mountPath"]).to_owned(),
                read_only: is_data || mount["readOnly"] == true,
            }
        };
        let mut mounts: Vec<_> = items(&container["volumeMounts"]).iter().map(mount).collect();
        mounts.sort_by_key(|mount| mount.target.len());
        mounts
    }

    pub fn locate(&self, pod: &Value, container: &str, inside: &str) -> PathBuf {
        let spec = containers(pod).find(|spec| spec["name"] == container).unwrap();
        let within = |mount: &Mount| Some(mount.source.join(Path::new(inside).strip_prefix(&mount.target).ok()?));
        let mounted = self.mounts(pod, spec).iter().rev().find_map(within);
        mounted.unwrap_or_else(|| self.root(container).join(inside.trim_start_matches('/')))
    }

    fn volume(&self, name: &Value) -> PathBuf {
        self.0.path().join("volumes").join(text(name))
    }
}

pub(super) fn write(root: &Path, path: &str, content: &[u8], mode: u32) {
    let path = root.join(path.trim_start_matches('/'));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}
