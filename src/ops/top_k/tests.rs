//! The plans of sorting and of top-k, without a device.

use proptest::{prelude::*, sample::select};
use rstest::rstest;

use super::plan::{Plan, Step};
use crate::kernels::numeric::Key;
use crate::kernels::sort::Packing;
use crate::kernels::top_k::{radix_select, tournament_words};
use crate::ops::sort::plan::{self as sort, Problem, Source};
use crate::{Algorithm, Capabilities, DType, Tuning, seeded};

fn problem(dtype: DType, [rows, len, keep]: [usize; 3], capabilities: &Capabilities, tuning: Tuning) -> Problem<'_> {
    let (key, keys) = (Key::new(dtype, true), Source { size: dtype.size(), is_scratch: false });
    let (algorithm, payload, writes_keys, value_size) = (Algorithm::Auto, None, true, Some(4));
    Problem { key, rows, len, keep, algorithm, keys, payload, writes_keys, value_size, capabilities, tuning }
}

fn sort_outline(plan: &sort::Plan) -> String {
    match &plan.step {
        sort::Step::Packed { config, remainder: None, .. } => format!("{:?}", config.packing),
        sort::Step::Packed { config, remainder: Some((_, rest)), .. } => {
            format!("{:?}+{}", config.packing, sort_outline(rest))
        }
        sort::Step::Bitonic { .. } => "Bitonic".into(),
        sort::Step::Sample(sample) => format!("Sample({}x{})", sample.parts, sample.shares),
        sort::Step::Radix(radix) => format!("{:?}", radix.config.offsets),
    }
}

fn outline(plan: &Plan) -> String {
    let step = match &plan.step {
        Step::Sort(plan) => sort_outline(plan),
        Step::Groups { choose, .. } => format!("Groups({})", outline(choose)),
        other => format!("{other:?}").split([' ', '(']).take(1).collect(),
    };
    plan.then.iter().fold(step, |step, (_, rest)| format!("{step} {}", outline(rest)))
}

/// Rows, their length and `k`, and the plans of an H100 under CUDA and under Vulkan.
#[rstest]
#[case(DType::F16, [16_384, 1024, 1024], "Whole", "Whole")]
#[case(DType::F32, [524_288, 32, 32], "RegisterStaged", "RegisterStaged")]
#[case(DType::F32, [16_384, 1024, 1024], "HighDigit", "RegisterStaged")]
#[case(DType::I32, [4095, 4097, 4097], "RegisterStaged+Whole", "RegisterStaged+Whole")]
#[case(DType::I32, [1, 4097, 4097], "Sample(1x17)", "Sample(1x17)")]
#[case(DType::I64, [1, 4097, 4097], "LookBack", "LookBack")]
#[case(DType::I64, [16_384, 1024, 1024], "Bitonic", "Bitonic")]
#[case(DType::F32, [1, 1 << 26, 1 << 26], "LookBack", "LookBack")]
#[case(DType::F32, [131_072, 256, 8], "Tournament", "Threshold")]
#[case(DType::F32, [32_768, 1024, 32], "Threshold", "Threshold")]
#[case(DType::F32, [131_072, 256, 64], "HighDigit", "RegisterStaged")]
#[case(DType::F32, [1, 128_256, 1], "Threshold Tournament", "Threshold Tournament")]
#[case(DType::F32, [64, 65_536, 2048], "Sample(1x2)", "Sample(1x2)")]
#[case(DType::F32, [256, 128_256, 50], "Sample(1x1)", "Sample(1x1)")]
#[case(DType::F32, [1, 25_000_000, 250_000], "Groups(GridSelect) GridSelect LookBack", "Groups(GridSelect) GridSelect LookBack")]
#[case(DType::F16, [512, 128_256, 50], "Groups(RadixSelect) Threshold", "Groups(RadixSelect) Threshold")]
fn plans(#[case] dtype: DType, #[case] shape: [usize; 3], #[case] cuda: &str, #[case] vulkan: &str) {
    let wgsl = Capabilities { plane: Some(32), shared_bytes: 48 << 10, max_units: 1024, ..Capabilities::minimal() };
    let hopper = Capabilities { shared_bytes: 227 << 10, plane_barriers: true, narrow: true, look_back: true, ..wgsl };
    assert_eq!(outline(&Plan::new(problem(dtype, shape, &hopper, Tuning::CUDA))), cuda);
    assert_eq!(outline(&Plan::new(problem(dtype, shape, &wgsl, Tuning::WGPU))), vulkan);
}

/// The words of shared memory and the units that a plan's kernels take at most.
fn needs(plan: &Plan) -> (usize, usize) {
    let (words, units) = match &plan.step {
        Step::Sort(sort::Plan { step, .. }) => match step {
            sort::Step::Packed { config, slots, remainder } => {
                let remainders = remainder.as_ref().map_or(0, |(room, _)| config.network.tile() / slots * room);
                let span = if config.packing == Packing::HighDigit { 2 * config.network.units } else { 0 };
                (config.packing.sections() * config.network.section() + remainders + span, config.network.units)
            }
            sort::Step::Bitonic { tiling, .. } => {
                (tiling.network.words * tiling.network.section(), tiling.network.units)
            }
            sort::Step::Sample(sample) => (sample.config.shared_words(), sample.config.units),
            sort::Step::Radix(radix) => (radix.config.shared_words(), radix.config.ranking.units),
        },
        Step::Threshold { config, .. } => {
            (config.rows() * (2 * config.pitch() + 3), config.units.next_multiple_of(config.groups))
        }
        Step::Groups { choose, .. } => needs(choose),
        Step::Tournament { slots, units, .. } => (tournament_words(*slots), *units),
        Step::RadixSelect { config, .. } | Step::GridSelect { config, .. } => {
            (radix_select::MAX_WINNERS + 5 * config.units, config.units)
        }
    };
    let rest = plan.then.as_ref().map_or((0, 0), |(_, rest)| needs(rest));
    (words.max(rest.0), units.max(rest.1))
}

proptest! {
    #![proptest_config(seeded(20_000))]

    #[test]
    fn every_plan_fits_its_device_and_the_limit_on_scratch_memory(
        dtype in select(&DType::ALL),
        rows in select(&[1, 3, 5000]),
        (len, keep) in (0..18, 0..300usize).prop_map(|(bits, more)| (1usize << bits) + more).prop_flat_map(|len| (Just(len), prop_oneof![Just(len), 1..=len, 1..=len.min(40)])),
        algorithm in select(&[Algorithm::Auto, Algorithm::Bitonic, Algorithm::Radix]),
        plane in select(&[None, Some(8), Some(32), Some(128)]),
        (shared_bytes, max_units) in select(&[(16 << 10, 256), (32 << 10, 512), (48 << 10, 1024)]),
        tuning in select(&[Tuning::CUDA, Tuning::WGPU, Tuning { unrolls: false, parallelism: 1, ..Tuning::WGPU }]),
    ) {
        let capabilities = Capabilities { plane, shared_bytes, max_units, ..Capabilities::minimal() };
        let plan = Plan::new(Problem { algorithm, ..problem(dtype, [rows, len, keep], &capabilities, tuning) });
        let (words, units) = needs(&plan);
        prop_assert!(4 * words <= shared_bytes && units <= max_units as usize, "{plan:?}");
        prop_assert!(plan.scratch_bytes <= rows * len * (2 * (dtype.size().max(4) + 4) + 4) || rows * len < 1 << 16, "{plan:?}");
    }
}
