//! Holds one evidence line to what the source's topology implies.

use preflight_core::{expectation::Expectation, mask::mask, shape::Platform};
use serde::Deserialize;
use serde_json::Value;

use crate::{Cause, signatures::LOGS};

pub(crate) const MARKER: &str = "PREFLIGHT_EVIDENCE ";
/// Begins the line that a launcher prints before it runs anything.
pub(crate) const START_MARKER: &str = "PREFLIGHT_START ";

/// What one process reports. A field that is absent gets a value that fails its check.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Evidence {
    v: u32,
    nonce: String,
    ok: bool,
    engaged: bool,
    stage: String,
    error: Option<String>,
    platform: Option<String>,
    pub device_kind: Vec<String>,
    pub local_devices: u32,
    global_devices: u32,
    pub process_index: Option<u32>,
    process_count: u32,
    sum: Vec<f64>,
    /// Tells whose line a relayed one is, since a pod's host name is its own.
    pub hostname: Option<String>,
    matmul_ok: Option<Vec<bool>>,
    pub matmul_seconds: Option<Vec<f64>>,
}

pub(crate) fn has_nonce(json: &str, nonce: &str) -> bool {
    !nonce.is_empty() && serde_json::from_str::<Value>(json).is_ok_and(|line| line["nonce"] == nonce)
}

/// The start line that an evidence line says came before it.
pub(crate) fn start(json: &str) -> Option<u64> {
    start_id(serde_json::from_str::<Value>(json).ok()?["start"].as_str()?)
}

pub(crate) fn start_id(text: &str) -> Option<u64> {
    u64::from_str_radix(text.split(' ').next()?, 16).ok()
}

/// Masks the one field that holds free text. Masking the whole line could break its JSON.
pub(crate) fn mask_error(json: &mut String) {
    if let Ok(mut line) = serde_json::from_str::<Value>(json)
        && let Some(Value::String(error)) = line.get_mut("error")
    {
        *error = mask(error).into_owned();
        *json = line.to_string();
    }
}

impl Evidence {
    /// A failed check leaves some fields null, which reads here as absent.
    pub(crate) fn parse(json: &str) -> Result<Self, serde_json::Error> {
        let mut fields: serde_json::Map<String, Value> = serde_json::from_str(json)?;
        fields.retain(|_, value| !value.is_null());
        serde_json::from_value(Value::Object(fields))
    }

    /// The first thing that is wrong with it.
    pub(crate) fn flaw(&self, expected: &Expectation, nonce: &str, salt: u32) -> Option<(Cause, String)> {
        let platform = match expected.platform {
            Platform::Tpu => "tpu",
            Platform::Gpu => "gpu",
        };
        let devices = f64::from(expected.global_devices);
        let sum = devices * (devices + 1.0) / 2.0 + devices * f64::from(salt);
        let kind_fits = |kind| expected.device_kinds.is_empty() || expected.device_kinds.contains(kind);

        Some(if self.v != 1 || self.nonce != nonce {
            (Cause::BadEvidence, "a line has an unknown version or another run's nonce".to_owned())
        } else if !self.ok {
            self.failed_check(expected.platform)
        } else if self.stage != "done" {
            (Cause::BadEvidence, format!("a process stopped at stage {:?}", self.stage))
        } else if self.platform.as_deref() != Some(platform) {
            (
                Cause::WrongPlatform,
                format!("it ran on {}, not {platform}", self.platform.as_deref().unwrap_or("nothing")),
            )
        } else if !self.engaged {
            (Cause::NotEngaged, String::new())
        } else if !matches!(&self.device_kind[..], [kind] if kind_fits(kind)) {
            (Cause::WrongDeviceKind, format!("found {:?}, expected {:?}", self.device_kind, expected.device_kinds))
        } else if self.local_devices != expected.local_devices {
            (Cause::MissingChip, format!("found {} devices, expected {}", self.local_devices, expected.local_devices))
        } else if self.matmul_ok.as_ref().is_some_and(|results| results.contains(&false)) {
            (Cause::BadChip, format!("results by device: {:?}", self.matmul_ok.as_deref().unwrap_or_default()))
        } else if (self.global_devices, self.process_count) != (expected.global_devices, expected.processes) {
            let found = format!("{} devices in {} processes", self.global_devices, self.process_count);
            (Cause::GangSplit, format!("found {found}, expected {} in {}", expected.global_devices, expected.processes))
        } else if self.sum != [sum] {
            (Cause::WrongChecksum, format!("found {:?}, expected {sum:?}", self.sum))
        } else if self.process_index.is_none_or(|index| index >= expected.processes) {
            (Cause::BadEvidence, "a process index is missing or out of range".to_owned())
        } else {
            return None;
        })
    }

    fn failed_check(&self, platform: Platform) -> (Cause, String) {
        let error = self.error.clone().unwrap_or_else(|| format!("the check at stage {:?} failed", self.stage));
        let named = || LOGS.on(platform, &error).and_then(|rule| rule.cause).filter(|cause| *cause < Cause::BadConfig);
        let cause = match self.stage.as_str() {
            "config" => Cause::BadConfig,
            "harness" => Cause::HarnessFailed,
            "platform" => Cause::WrongPlatform,
            "init" => named().unwrap_or(Cause::RuntimeInitFailed),
            "allreduce" => named().unwrap_or(Cause::WrongChecksum),
            "matmul" => named().unwrap_or(Cause::BadChip),
            _ => named().unwrap_or(Cause::Crash),
        };
        (cause, error)
    }
}
