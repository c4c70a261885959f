//! Seeded rounds of a test, and the random choices that they make.

use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::{PoisonError, RwLock};

use cubeops::{Capabilities, Tensor, Tuning};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::{Profile, client, device};

/// Shared by most tests, and held alone by those that another's work on the device would disturb.
static DEVICE_USE: RwLock<()> = RwLock::new(());

/// Extents on both sides of the widths of vectors, planes and tiles.
const EXTENTS: [usize; 20] = [1, 1, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 31, 32, 33, 64, 65, 100, 128, 257];

fn runs_all() -> bool {
    std::env::var("CUBEOPS_SWEEP").is_ok_and(|sweep| sweep == "all")
}

/// Every fifth item, unless `CUBEOPS_SWEEP` is `all`. A sweep of kernels that are slow to compile is thinned twice.
pub fn thinned<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    items.into_iter().step_by(if runs_all() { 1 } else { 5 })
}

/// Runs a trial for each item, seeded by `label`. Consecutive ones take the profiles in turn.
pub fn sweep<T>(label: impl Debug, items: impl IntoIterator<Item = T>, body: impl FnMut(&mut Trial, T)) {
    // A software driver takes ten seconds over a GPU's widest kernels.
    let profiles =
        Profile::ALL.iter().filter(|profile| runs_all() || ![Profile::Unrolled, Profile::Roomy].contains(profile));
    let seed = seed_of(label);
    run(seed, profiles.copied().cycle().skip(seed as usize % 64).zip(items).collect(), body);
}

/// Runs a trial for each item as each of these profiles.
pub fn sweep_as<T: Clone>(
    label: impl Debug,
    profiles: &[Profile],
    items: impl IntoIterator<Item = T>,
    body: impl FnMut(&mut Trial, T),
) {
    let trials = items.into_iter().flat_map(|item| profiles.iter().map(move |&profile| (profile, item.clone())));
    run(seed_of(label), trials.collect(), body);
}

/// Runs a trial as each of these profiles.
pub fn as_each(label: impl Debug, profiles: &[Profile], mut body: impl FnMut(&mut Trial)) {
    sweep_as(label, profiles, [()], |t, ()| body(t));
}

/// Runs the thinned trials, which are at least one.
fn run<T>(seed: u64, trials: Vec<(Profile, T)>, mut body: impl FnMut(&mut Trial, T)) {
    let _shared = DEVICE_USE.read().unwrap_or_else(PoisonError::into_inner);
    let first = if runs_all() { 0 } else { seed as usize % trials.len().min(5) };
    for (seed, (profile, item)) in thinned((seed..).zip(trials).skip(first)) {
        body(&mut Trial::new(seed, profile), item);
    }
    release_memory();
}

/// Runs one trial with the device's own capabilities, while no other runs.
pub fn alone(label: impl Debug, body: impl FnOnce(&mut Trial)) {
    let _exclusive = DEVICE_USE.write().unwrap_or_else(PoisonError::into_inner);
    body(&mut Trial::new(seed_of(label), Profile::Native));
    release_memory();
}

/// FNV-1a, which unlike the standard hasher is the same in every release of Rust.
fn seed_of(label: impl Debug) -> u64 {
    let text = format!("{label:?}{}", std::env::var("CUBEOPS_SEED").unwrap_or_default());
    text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)).into()
}

/// Each test's thread has its own memory pool, which would outlive it.
fn release_memory() {
    client().memory_cleanup().unwrap();
}

/// One round of a test. If it panics, it prints its seed, its profile and the call that it was making.
pub struct Trial {
    pub capabilities: Capabilities,
    pub tuning: Tuning,
    /// The kernels of the last call that it checked.
    pub(super) launched: Vec<String>,
    pub(super) profile: Profile,
    pub(super) call: String,
    seed: u64,
    rng: Xoshiro256PlusPlus,
}

impl Trial {
    pub fn new(seed: u64, profile: Profile) -> Self {
        let (rng, (capabilities, tuning)) = (Xoshiro256PlusPlus::seed_from_u64(seed), profile.settings());
        Self { capabilities, tuning, launched: Vec::new(), profile, call: String::new(), seed, rng }
    }

    pub fn set_profile(&mut self, profile: Profile) {
        (self.profile, (self.capabilities, self.tuning)) = (profile, profile.settings());
    }

    /// Half of the time, plans as for a device that a test's small work fills. Other such work takes general kernels.
    pub fn vary_parallelism(&mut self) {
        self.tuning.parallelism = self.pick(&[1, 1024]);
    }

    /// The tensor, planned for with this trial's capabilities.
    pub fn profiled(&self, tensor: &Tensor) -> Tensor {
        // SAFETY: a profile claims nothing beyond the device but what is known to work.
        unsafe { tensor.with_capabilities(self.capabilities.clone()) }.with_tuning(self.tuning)
    }

    /// Asserts that the last call ran a kernel: its name, and then perhaps some of its comptime arguments.
    #[track_caller]
    pub fn expect(&self, kernel: &str) {
        let (name, arguments) = kernel.split_once(' ').unwrap_or((kernel, ""));
        let is_it = |launched: &String| launched.split(' ').next() == Some(name) && launched.contains(arguments);
        assert!(self.launched.iter().any(is_it), "no `{kernel}` among {:#?}", self.launched);
    }

    /// Asserts that the last call ran this kernel, and no other that computes anything.
    #[track_caller]
    pub fn expect_only(&self, name: &str) {
        self.expect(name);
        let is_other = |launched: &&String| !launched.starts_with(name) && !launched.starts_with("Claim");
        assert_eq!(self.launched.iter().find(is_other), None);
    }

    pub fn bits(&mut self) -> u64 {
        self.rng.random()
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        self.rng.random_range(range)
    }

    pub fn uniform(&mut self, range: RangeInclusive<f64>) -> f64 {
        self.rng.random_range(range)
    }

    pub fn one_in(&mut self, n: usize) -> bool {
        self.within(1..=n) == 1
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.within(0..=choices.len() - 1)].clone()
    }

    pub fn permutation(&mut self, len: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..len).collect();
        order.shuffle(&mut self.rng);
        order
    }

    /// The axis, counted from either end.
    pub fn spell(&mut self, axis: usize, rank: usize) -> isize {
        axis as isize - if self.one_in(2) { rank as isize } else { 0 }
    }

    /// A shape of at most `budget` elements, now and then of none.
    pub fn shape(&mut self, ranks: RangeInclusive<usize>, mut budget: usize) -> Vec<usize> {
        let mut shape = vec![1; self.within(ranks)];
        for (done, axis) in self.permutation(shape.len()).into_iter().enumerate() {
            // Leave room for the axes to come, or high ranks would merge into low ones.
            let room = (budget >> (shape.len() - done - 1)).max(1);
            shape[axis] = self.pick(&EXTENTS[..EXTENTS.partition_point(|&extent| extent <= room)]);
            budget /= shape[axis];
        }
        if !shape.is_empty() && self.one_in(16) {
            let axis = self.within(0..=shape.len() - 1);
            shape[axis] = 0;
        }
        shape
    }

    /// A shape that broadcasts to this one.
    pub fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        let dropped = if self.one_in(2) { self.within(0..=shape.len()) } else { 0 };
        shape[dropped..].iter().map(|&extent| if self.one_in(3) { 1 } else { extent }).collect()
    }
}

impl Drop for Trial {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let Self { seed, profile, capabilities, call, .. } = self;
            eprintln!("seed {seed} on {} as {profile:?}: {capabilities:?}\n{call}", device().name);
        }
    }
}
