//! Seeded random permutations, which look for the shapes that a planner handles badly.

use std::sync::Arc;

use cubeops::reference::Array;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use cubeops::testing::job::{Job, Layout, Operand};
use cubeops::testing::op::Op;

/// How their names start.
pub const PREFIX: &str = "permute/random-";
/// 256 MiB of `f32`.
pub const ELEMENTS: usize = 1 << 26;

pub struct Permutation {
    pub name: String,
    shape: Vec<usize>,
    axes: Vec<isize>,
}

impl Permutation {
    /// Of rank 2 to 8, never the identity, and of at most `elements` but more than nine tenths of that.
    pub fn new(number: usize, elements: usize) -> Self {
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
            let extent = |share: &f64| ((elements as f64).powf(share / total).round() as usize).max(2);
            let mut shape: Vec<usize> = shares[1..].iter().map(extent).collect();
            let rest = elements / shape.iter().product::<usize>();
            shape.push(rest);
            if rest >= 2 && shape.iter().product::<usize>() > elements / 10 * 9 {
                shape.shuffle(&mut rng);
                break shape;
            }
        };
        Self { name: format!("{PREFIX}{number} {shape:?} {axes:?}"), shape, axes }
    }

    /// This permutation of the start of a flat buffer.
    pub fn job(&self, buffer: &Arc<Array>) -> Job {
        let x = Operand { buffer: Arc::clone(buffer), layout: Some(Layout::row_major(&self.shape)) };
        Job { op: Op::Permute { axes: self.axes.clone(), activation: None }, operands: vec![x] }
    }
}
