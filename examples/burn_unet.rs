//! Trains a small U-Net to find a disc in a noisy picture. It is plain Burn but for the first line of `main`, without
//! which its upsampling has no gradient.
//!
//! `cargo run --example burn_unet --features burn-fusion` runs on wgpu. For CUDA, add that feature and set
//! `CUBEOPS_DEVICE=cuda`.

use std::error::Error;

use burn::{
    module::{Module, ModuleMapper, Param},
    nn::{
        PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
    },
    tensor::{
        Device, DeviceKind, Gradients, Tensor, TensorData,
        activation::relu,
        module::{avg_pool2d, interpolate},
        ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions},
    },
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const BATCH: usize = 4;
const SIDE: usize = 16;
const CHANNELS: usize = 8;
const STEPS: usize = 100;
/// Steps whose losses are averaged into a line of output.
const REPORT: usize = 10;
const LEARNING_RATE: f32 = 0.002;

/// One level down and up again, with a skip connection across.
#[derive(Module, Debug)]
struct UNet {
    encode: Conv2d,
    bottom: Conv2d,
    decode: Conv2d,
}

impl UNet {
    fn new(device: &Device) -> Self {
        let conv = |channels| Conv2dConfig::new(channels, [3, 3]).with_padding(PaddingConfig2d::Same).init(device);
        Self { encode: conv([1, CHANNELS]), bottom: conv([CHANNELS, CHANNELS]), decode: conv([2 * CHANNELS, 1]) }
    }

    fn forward(&self, pictures: Tensor<4>) -> Tensor<4> {
        let fine = relu(self.encode.forward(pictures));
        let coarse = relu(self.bottom.forward(avg_pool2d(fine.clone(), AvgPoolOptions::new([2, 2]))));
        let upsampled =
            interpolate(coarse, InterpolateOptions::new(InterpolateMode::Bilinear).with_output_size([SIDE; 2]));
        self.decode.forward(Tensor::cat(vec![fine, upsampled], 1))
    }
}

/// One step of sign descent, which needs no state and suits every layer with one rate.
struct Descent(Gradients);

impl ModuleMapper for Descent {
    fn map_float<const D: usize>(&mut self, param: Param<Tensor<D>>) -> Param<Tensor<D>> {
        param.map(|weights| {
            let grad = weights.grad_remove(&mut self.0).expect("every parameter reaches the loss");
            Tensor::from_inner(weights.inner() - grad.sign() * LEARNING_RATE).require_grad()
        })
    }
}

/// Noisy pictures of one disc each, and the discs' masks.
fn batch(rng: &mut Xoshiro256PlusPlus, device: &Device) -> [Tensor<4>; 2] {
    let mut masks = Vec::new();
    for _ in 0..BATCH {
        let [x, y, radius] =
            [0.25..0.75, 0.25..0.75, 0.2..0.4].map(|range| SIDE as f32 * rng.random_range::<f32, _>(range));
        let inside = |pixel: usize| ((pixel % SIDE) as f32 - x).hypot((pixel / SIDE) as f32 - y) < radius;
        masks.extend((0..SIDE * SIDE).map(|pixel| f32::from(inside(pixel))));
    }
    let pictures = masks.iter().map(|mask| mask + rng.random_range(-1.0..1.0)).collect();
    [pictures, masks].map(|pixels| Tensor::from_data(TensorData::new(pixels, [BATCH, 1, SIDE, SIDE]), device))
}

fn device() -> Result<Device, &'static str> {
    match std::env::var("CUBEOPS_DEVICE").as_deref() {
        #[cfg(feature = "cuda")]
        Ok("cuda") => Ok(Device::cuda(0)),
        #[cfg(not(feature = "cuda"))]
        Ok("cuda") => Err("this build has no `cuda` feature"),
        Ok("" | "auto" | "wgpu") | Err(_) => Ok(Device::wgpu(DeviceKind::DefaultDevice)),
        Ok(_) => Err("CUBEOPS_DEVICE must be `cuda` or `wgpu`"),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    cubeops::burn::install()?;
    let device = device()?.autodiff();
    device.seed(1);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut net = UNet::new(&device);

    let mut losses = Vec::new();
    for step in (REPORT..=STEPS).step_by(REPORT) {
        let mut mean = 0.0;
        for _ in 0..REPORT {
            let [pictures, masks] = batch(&mut rng, &device);
            // Burn 0.22.1's fusion misreads the masks beside a channels-last tensor of one channel, so both are
            // flattened.
            let [found, masks] = [net.forward(pictures), masks].map(|planes| planes.reshape([-1]));
            let loss = (found - masks).square().mean();
            net = net.map(&mut Descent(loss.backward()));
            mean += loss.into_scalar::<f32>() / REPORT as f32;
        }
        println!("step {step:>3}  loss {mean:.4}");
        losses.push(mean);
    }
    match losses[..] {
        [first, .., last] if last < first / 2.0 => Ok(()),
        _ => Err("the loss did not fall by half".into()),
    }
}
