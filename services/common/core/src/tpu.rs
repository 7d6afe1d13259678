//! What is known of each TPU generation on GKE. None of it was measured on a TPU.

/// One value of the accelerator label.
#[derive(Debug)]
pub(crate) struct Generation {
    pub accelerator: &'static str,
    /// The spellings of JAX's `device_kind`.
    pub device_kinds: &'static [&'static str],
    pub devices_per_chip: u32,
    /// How Pathways' `--instance_type` names it.
    pub pathways: Option<&'static str>,
    /// Machine types, less the `-Nt` that gives their chips.
    machines: &'static str,
    /// Chips on a host, with the topologies that such hosts form.
    topologies: &'static [(u32, &'static str)],
    /// The most chips in a slice built of 4x4x4 cubes, on hosts of 4.
    max_cube_chips: u32,
}

const FLAT: &[(u32, &str)] = &[(1, "1x1"), (4, "2x2 2x4 4x4 4x8 8x8 8x16 16x16"), (8, "2x4")];
const SUB_CUBE: (u32, &str) = (4, "2x2x1 2x2x2 2x2x4 2x4x4");
const V5E: &[&str] = &["TPU v5 lite", "TPU v5e"];

#[rustfmt::skip]
const GENERATIONS: &[Generation] = &[
    generation("tpu-v3-device", &["TPU v3"], 2, None, "ct3-hightpu", &[(4, "2x2")], 0),
    generation("tpu-v3-slice", &["TPU v3"], 2, None, "ct3p-hightpu", &[(4, "4x4 4x8 8x8 8x16 16x16 16x32 32x32")], 0),
    generation("tpu-v4-lite-device", &["TPU v4 lite"], 1, None, "ct4l-hightpu", &[(4, "2x2")], 0),
    generation("tpu-v4-podslice", &["TPU v4"], 1, Some("tpuv4"), "ct4p-hightpu", &[SUB_CUBE], 4096),
    generation("tpu-v5-lite-device", V5E, 1, None, "ct5l-hightpu", &[(1, "1x1"), (4, "2x2"), (8, "2x4")], 0),
    generation("tpu-v5-lite-podslice", V5E, 1, Some("tpuv5e"), "ct5lp-hightpu", FLAT, 0),
    generation("tpu-v5p-slice", &["TPU v5", "TPU v5p"], 1, Some("tpuv5"), "ct5p-hightpu", &[SUB_CUBE], 8960),
    generation("tpu-v6e-slice", &["TPU v6 lite", "TPU v6e"], 1, Some("tpuv6e"), "ct6e-standard", FLAT, 0),
    generation("tpu7x", &["TPU7x"], 2, Some("tpu7x"), "tpu7x-standard", &[(1, "1x1x1"), SUB_CUBE], 9216),
    generation("tpu7", &["TPU7"], 2, None, "tpu7-standard", &[(1, "1x1x1"), SUB_CUBE], 256),
];

const fn generation(
    accelerator: &'static str,
    device_kinds: &'static [&'static str],
    devices_per_chip: u32,
    pathways: Option<&'static str>,
    machines: &'static str,
    topologies: &'static [(u32, &'static str)],
    max_cube_chips: u32,
) -> Generation {
    Generation { accelerator, device_kinds, devices_per_chip, pathways, machines, topologies, max_cube_chips }
}

impl Generation {
    pub fn labelled(accelerator: &str) -> Option<&'static Self> {
        GENERATIONS.iter().find(|generation| generation.accelerator == accelerator)
    }

    /// The generation of a machine type such as `ct6e-standard-4t`, and its chips.
    pub fn of_machine(machine: &str) -> Option<(&'static Self, u32)> {
        let (family, chips) = machine.strip_suffix('t')?.rsplit_once('-')?;
        Some((GENERATIONS.iter().find(|generation| generation.machines == family)?, chips.parse().ok()?))
    }

    /// Whether GKE is known to offer the topology on hosts of this size.
    pub fn offers(&self, topology: &str, chips_per_host: u32) -> bool {
        let listed =
            |(chips, listed): &(u32, &str)| *chips == chips_per_host && listed.split(' ').any(|t| t == topology);
        let cubes = sides(topology).is_some_and(|sides| sides.len() == 3 && sides.iter().all(|side| side % 4 == 0));
        self.topologies.iter().any(listed)
            || cubes && chips_per_host == 4 && chips(topology).is_some_and(|chips| chips <= self.max_cube_chips)
    }
}

/// The chips in a topology such as `4x4x8`, if it is one.
pub(crate) fn chips(topology: &str) -> Option<u32> {
    sides(topology)?.into_iter().try_fold(1, u32::checked_mul)
}

fn sides(topology: &str) -> Option<Vec<u32>> {
    let sides: Vec<u32> =
        topology.split('x').map(|side| side.parse().ok().filter(|side| *side > 0)).collect::<Option<_>>()?;
    matches!(sides.len(), 2 | 3).then_some(sides)
}
