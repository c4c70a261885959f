//! Random training graphs, through Burn's own calls and through the extension trait.

use burn::tensor::module::{conv2d, interpolate};
use burn::tensor::ops::{ConvOptions, InterpolateMode as BurnMode, InterpolateOptions};
use burn::tensor::{Device, Int, Tensor, activation::softmax};
use cubeops::{Interpolate, InterpolateMode, TopK, burn::TensorExt};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus, seq::IndexedRandom};

use crate::device::{assert_close, read};
use crate::{counted, in_own_process, installed, random};

const CHANNELS: usize = 3;
const SIDES: [usize; 3] = [4, 8, 12];

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Burn,
    Trait,
    /// With nearest resizes only, which Burn can differentiate by itself.
    Nearest,
}

/// The same seed makes the same graph, whichever way it calls.
struct Graph {
    rng: Xoshiro256PlusPlus,
    device: Device,
    way: Way,
    parameters: Vec<Tensor<4>>,
    live: Vec<Tensor<4>>,
    results: Vec<Vec<f32>>,
}

impl Graph {
    fn parameter(&mut self, shape: [usize; 4]) -> Tensor<4> {
        self.parameters.push(random(&mut self.rng, shape, &self.device).require_grad());
        self.parameters.last().unwrap().clone()
    }

    fn size(&mut self) -> [usize; 2] {
        [(); 2].map(|()| *SIDES.choose(&mut self.rng).unwrap())
    }

    fn picture(&mut self) -> Tensor<4> {
        let [height, width] = self.size();
        self.parameter([2, CHANNELS, height, width])
    }

    /// A live tensor, which is often at its last use.
    fn operand(&mut self) -> Tensor<4> {
        if self.live.is_empty() || self.rng.random_bool(0.1) {
            return self.picture();
        }
        let at = self.rng.random_range(0..self.live.len());
        if self.rng.random_bool(0.6) { self.live.swap_remove(at) } else { self.live[at].clone() }
    }

    fn resize(&mut self, x: Tensor<4>, size: [usize; 2]) -> Tensor<4> {
        let (ours, burns, align_corners) = match self.rng.random_range(0..7) {
            _ if self.way == Way::Nearest => (InterpolateMode::Nearest, BurnMode::Nearest, false),
            0 => (InterpolateMode::Nearest, BurnMode::Nearest, false),
            1 => (InterpolateMode::NearestExact, BurnMode::NearestExact, false),
            2 => (InterpolateMode::Bicubic, BurnMode::Bicubic, self.rng.random_bool(0.5)),
            _ => (InterpolateMode::Bilinear, BurnMode::Bilinear, self.rng.random_bool(0.5)),
        };
        if self.way == Way::Trait {
            x.cubeops_interpolate(Interpolate { align_corners, ..Interpolate::new(ours).size(size) }).unwrap()
        } else {
            interpolate(x, InterpolateOptions::new(burns).with_align_corners(align_corners).with_output_size(size))
        }
    }

    fn step(&mut self) {
        let x = self.operand();
        let [.., height, width] = x.dims();
        let y = match self.rng.random_range(0..14) {
            0 | 1 => (x * 0.7 + 0.1).tanh(),
            2..=4 => {
                let other = self.operand();
                let other = if other.dims() == x.dims() { other } else { self.resize(other, [height, width]) };
                if self.rng.random_bool(0.5) { x + other } else { x * other.sin() }
            }
            5 | 6 => {
                let size = self.size();
                self.resize(x, size)
            }
            7 => if self.way == Way::Trait { x.cubeops_cumsum(3).unwrap() } else { x.cumsum(3) }.mul_scalar(0.3),
            8 if width > SIDES[0] => {
                // Without ties, which Burn's kernel may break either way.
                let x = x.clone() + random(&mut self.rng, x.dims(), &self.device);
                if self.way == Way::Trait {
                    x.cubeops_top_k(TopK::largest(SIDES[0])).unwrap().0
                } else {
                    x.topk(SIDES[0], 3)
                }
            }
            9 => (x.matmul(self.parameter([1, 1, width, width])) * 0.4 + 0.2).tanh(),
            10 => {
                conv2d(x, self.parameter([CHANNELS, CHANNELS, 1, 1]), None, ConvOptions::new([1, 1], [0, 0], [1, 1], 1))
            }
            // Burn 0.22.1 by itself panics when it fuses a `select` and a reduction of one tensor.
            11 => x.sin().select(2, Tensor::<1, Int>::arange(0..height as i64, &self.device) / 2),
            12 => softmax(x, 3),
            _ => x.clone() - x.mean_dim(2),
        };
        match self.rng.random_range(0..20) {
            0 => self.results.push(read(&y)),
            1 => self.device.sync().unwrap(),
            _ => {}
        }
        self.live.push(y);
    }

    /// What was read on the way, the loss, and each parameter's gradient.
    fn run(seed: u64, device: &Device, way: Way) -> Vec<Vec<f32>> {
        let (rng, device) = (Xoshiro256PlusPlus::seed_from_u64(seed), device.clone().autodiff());
        let device = if seed % 4 == 3 { device.gradient_checkpointing() } else { device };
        let mut graph = Self { rng, device, way, parameters: vec![], live: vec![], results: vec![] };
        for _ in 0..graph.rng.random_range(1..16) {
            graph.step();
        }
        let loss = graph.live.into_iter().map(|y| y.square().sum()).reduce(Tensor::add).unwrap();
        let grads = loss.backward();
        graph.results.extend(graph.parameters.iter().map(|parameter| read(&parameter.grad(&grads).unwrap())));
        graph.results.push(read(&loss));
        graph.results
    }
}

fn graphs(all: u64, sample: u64) -> std::ops::Range<u64> {
    0..if std::env::var("CUBEOPS_SWEEP").is_ok_and(|sweep| sweep == "all") { all } else { sample }
}

#[test]
fn burn_random_graphs_agree_with_the_trait() {
    let (_turn, device) = installed();
    let in_use = || {
        device.sync().unwrap();
        device.memory_pool_usage().unwrap().bytes_in_use
    };
    let mut settled = 0;
    for seed in graphs(1000, 30) {
        println!("graph {seed}");
        // By then CubeCL has filled its cache of kernels' arguments.
        settled = if seed == 15 { in_use() } else { settled };
        cubeops::burn::take_all_sizes(seed % 3 != 0);
        let [actual, expected] = [Way::Burn, Way::Trait].map(|way| Graph::run(seed, &device, way));
        assert_eq!(actual.len(), expected.len());
        actual.iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected, 1e-4));
    }
    let after = in_use();
    println!("bytes in use: {settled}, then {after}");
    assert!(after < settled + (32 << 10));
}

/// These graphs are too small for our kernels, so only their fusion can differ.
#[test]
fn burn_random_graphs_keep_their_fusion() {
    const WITHOUT: &str = "WITHOUT_INSTALL";
    let launches = |device: &Device| {
        Vec::from_iter(graphs(200, 20).map(|seed| counted(device, || Graph::run(seed, device, Way::Nearest)).1.burns))
    };
    if std::env::var_os(WITHOUT).is_some() {
        launches(&crate::device::device()).iter().for_each(|count| println!("\nlaunches {count}"));
        return;
    }
    let printed = in_own_process("keep_their_fusion", WITHOUT);
    let without: Vec<usize> = printed.lines().filter_map(|line| line.strip_prefix("launches ")?.parse().ok()).collect();
    let (_turn, device) = installed();
    cubeops::burn::take_all_sizes(false);
    let with = launches(&device);
    println!("launches with `install`: {with:?}\nand without: {without:?}");
    assert_eq!(with.len(), without.len());
    assert!(with.iter().sum::<usize>() <= without.iter().sum());
    assert!(with.iter().zip(&without).all(|(&with, &without)| with <= without + 2 + without / 10));
}
