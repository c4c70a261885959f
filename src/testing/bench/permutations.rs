//! Seeded random permutations, which look for the shapes that a planner handles badly.

use crate::DType;
use crate::testing::Op;
use crate::testing::workload::{Input, Workload};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

/// How their names start.
pub const PREFIX: &str = "permute/random-";
/// 256 MiB of `f32`.
const ELEMENTS: usize = 1 << 26;

/// Of rank 2 to 8, never the identity, and of at most [`ELEMENTS`] but more than nine tenths of that.
pub fn workload(number: usize) -> Workload {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(number as u64);
    let rank: usize = rng.random_range(2..=8);
    let mut axes: Vec<isize> = (0..rank as isize).collect();
    while axes.is_sorted() {
        axes.shuffle(&mut rng);
    }
    let shape = loop {
        // Each axis takes a random share of the logarithm of the size, but for one that takes what is left.
        let shares: Vec<f64> = (0..rank).map(|_| rng.random_range(0.05..1.0)).collect();
        let total: f64 = shares.iter().sum();
        let extent = |share: &f64| ((ELEMENTS as f64).powf(share / total).round() as usize).max(2);
        let mut shape: Vec<usize> = shares[1..].iter().map(extent).collect();
        let rest = ELEMENTS / shape.iter().product::<usize>();
        shape.push(rest);
        if rest >= 2 && shape.iter().product::<usize>() > ELEMENTS / 10 * 9 {
            shape.shuffle(&mut rng);
            break shape;
        }
    };
    let name = format!("{PREFIX}{number} {shape:?} {axes:?}");
    let inputs = [("x".to_owned(), Input::dense(DType::F32, &shape))].into();
    Workload { name, op: Op::Permute { axes, activation: None }, inputs }
}
