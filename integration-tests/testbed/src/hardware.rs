//! What GKE's accelerator nodes look like. Written apart from the product's own table, so that each checks the other.

pub const TPU: &str = "google.com/tpu";
pub const GPU: &str = "nvidia.com/gpu";
pub const TPU_ACCELERATOR: &str = "cloud.google.com/gke-tpu-accelerator";
pub const TPU_TOPOLOGY: &str = "cloud.google.com/gke-tpu-topology";
pub const GPU_ACCELERATOR: &str = "cloud.google.com/gke-accelerator";

/// The chips in a topology such as `16x16`.
pub fn chips(topology: &str) -> u32 {
    topology.split('x').map(|side| side.parse::<u32>().expect("a topology such as 4x4")).product()
}

/// JAX's name for the device behind an accelerator label, and how many devices one chip shows.
pub fn device(accelerator: &str) -> (&'static str, u32) {
    match accelerator {
        "tpu-v3-device" | "tpu-v3-slice" => ("TPU v3", 2),
        "tpu-v4-lite-device" => ("TPU v4 lite", 1),
        "tpu-v4-podslice" => ("TPU v4", 1),
        "tpu-v5-lite-device" | "tpu-v5-lite-podslice" => ("TPU v5 lite", 1),
        "tpu-v5p-slice" => ("TPU v5", 1),
        "tpu-v6e-slice" => ("TPU v6 lite", 1),
        "tpu7" => ("TPU7", 2),
        "tpu7x" => ("TPU7x", 2),
        "nvidia-a100-80gb" => ("NVIDIA A100-SXM4-80GB", 1),
        "nvidia-b200" => ("NVIDIA B200", 1),
        "nvidia-h100-80gb" | "nvidia-h100-mega-80gb" => ("NVIDIA H100 80GB HBM3", 1),
        "nvidia-h200-141gb" => ("NVIDIA H200", 1),
        "nvidia-l4" => ("NVIDIA L4", 1),
        "nvidia-tesla-a100" => ("NVIDIA A100-SXM4-40GB", 1),
        _ => ("unknown", 1),
    }
}
