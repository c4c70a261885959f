//! The additive toy net: one full-size pass, then a population of small nets that evolves toward a picture.
//!
//! ```sh
//! cargo run --release --example toy_net [OUTPUT.png]
//! ```
//!
//! It writes five panels: the input, the net's output, that output's mean colour, the target, and the evolved picture.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use cubeops::{BinaryOp, Client, DType, Dense, Interpolate, ReduceOp, Tensor, TopK, binary, dense, reduce, top_k};
use image::{ColorType, ImageFormat};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const RGBA: usize = 4;
/// The side of the full-size net's pictures.
const SIDE: usize = 32;
/// The sides of a small net's input and output.
const SMALL_INPUT: usize = 2;
const SMALL_OUTPUT: usize = 16;
const POPULATION: usize = 64;
const SURVIVORS: usize = 16;
const GENERATIONS: usize = 240;
/// The greatest change of a weight, as a multiple of the root of the best error. Steps shrink as the nets improve.
const MUTATION: f32 = 1.3;
/// The side of a panel in the saved picture.
const PANEL: usize = 192;

fn main() -> Result<()> {
    let path = env::args_os().nth(1).map_or_else(|| PathBuf::from("target/toy_net.png"), PathBuf::from);
    let (device, client) = cubeops::find(&env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".into()))?;
    println!("on {}", device.name);
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);

    let input = paint(&client, SIDE, sunset)?;
    let (output, colour) = run_once(&input, &mut rng)?;
    let target = paint(&client, SMALL_OUTPUT, face)?;
    let evolved = evolve(&paint(&client, SMALL_INPUT, sunset)?, &target, &mut rng)?;

    let panels = [input, output, colour, target, evolved];
    let pixels = side_by_side(&client, &panels)?;
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let (width, height) = ((panels.len() * PANEL) as u32, PANEL as u32);
    image::save_buffer_with_format(&path, &pixels, width, height, ColorType::Rgba8, ImageFormat::Png)
        .with_context(|| format!("cannot write {}", path.display()))?;
    println!("wrote {}", path.display());
    Ok(())
}

/// A picture through random weights, one for each pair of pixels: the picture that comes out, and its mean colour.
fn run_once(input: &Tensor, rng: &mut Xoshiro256PlusPlus) -> Result<(Tensor, Tensor)> {
    let pixels = input.shape()[1];
    // A mean of 1,024 weights is small, so they are large to leave a visible grain.
    let weights = binary(BinaryOp::Mul, &noise(input.client(), &[pixels, pixels, RGBA], rng)?, 4.0)?;
    let output = dense(input, &weights, None, Dense::additive())?;
    let colour = reduce(&output, ReduceOp::Mean.over([1]).keep_dims())?;

    let (x, w) = (input.to_vec::<f32>()?, weights.to_vec::<f32>()?);
    let (got, got_colour) = (output.to_vec::<f32>()?, colour.to_vec::<f32>()?);
    let mean = |values: &[f32], channel: usize| values.iter().skip(channel).step_by(RGBA).sum::<f32>() / pixels as f32;
    for channel in 0..RGBA {
        let brightness = mean(&x, channel);
        for (pixel, row) in w.chunks(pixels * RGBA).enumerate() {
            let (got, want) = (got[pixel * RGBA + channel], brightness + mean(row, channel));
            ensure!((got - want).abs() < 1e-4, "channel {channel} of pixel {pixel} is {got}, but must be {want}");
        }
        let (got, want) = (got_colour[channel], mean(&got, channel));
        ensure!((got - want).abs() < 1e-4, "channel {channel} of the mean colour is {got}, but must be {want}");
    }
    println!("{SIDE}×{SIDE} pixels through {pixels}×{pixels} weights: mean colour {got_colour:.3?}");
    Ok((output, colour))
}

/// Breeds weights that turn `input` into `target`, and gives the picture that they make.
///
/// Each generation is the mean of the last one's best nets, plus noise. Only the progress report reads anything back.
fn evolve(input: &Tensor, target: &Tensor, rng: &mut Xoshiro256PlusPlus) -> Result<Tensor> {
    let (client, inputs, outputs) = (input.client(), input.shape()[1], target.shape()[1]);
    let crowd = input.broadcast_to([POPULATION, inputs, RGBA])?;
    let errors = |pictures: &Tensor| {
        reduce(&binary(BinaryOp::SquaredDifference, pictures, target)?, ReduceOp::Mean.over([1, 2]))
    };
    let picture = |weights: &Tensor| dense(input, weights, None, Dense::additive());

    let mut parent = noise(client, &[outputs, inputs, RGBA], rng)?;
    let mut best = errors(&picture(&parent)?)?;
    let first = best.to_vec::<f32>()?[0];
    println!("generation   0: mean squared error {first:.5}");
    for generation in 1..=GENERATIONS {
        let step = binary(BinaryOp::Mul, &binary(BinaryOp::Pow, &best, 0.5)?, MUTATION)?;
        let mutations = binary(BinaryOp::Mul, &noise(client, &[POPULATION, outputs, inputs, RGBA], rng)?, &step)?;
        let nets = binary(BinaryOp::Add, &mutations, &parent)?;
        let scores = errors(&dense(&crowd, &nets, None, Dense::additive())?)?;

        let (least, _) = top_k(&scores, TopK::smallest(SURVIVORS))?;
        let cut = least.slice(0, SURVIVORS - 1..SURVIVORS)?;
        let survives = binary(BinaryOp::LessEqual.result(DType::F32), &scores, &cut)?;
        // A tie at the cut lets more through, so they are counted.
        let shares = binary(BinaryOp::Div, &survives, &reduce(&survives, ReduceOp::Sum.over([0]))?)?;
        let shares = shares.reshape([POPULATION, 1, 1, 1])?;
        parent = reduce(&binary(BinaryOp::Mul, &nets, &shares)?, ReduceOp::Sum.over([0]))?;

        best = least.slice(0, 0..1)?;
        if generation % 30 == 0 {
            println!("generation {generation:3}: mean squared error {:.5}", best.to_vec::<f32>()?[0]);
        }
    }

    let evolved = picture(&parent)?;
    let last = errors(&evolved)?.to_vec::<f32>()?[0];
    ensure!(last < first / 20.0, "the error went only from {first} to {last}");
    Ok(evolved)
}

/// Uniform from -1 to 1.
fn noise(client: &Client, shape: &[usize], rng: &mut Xoshiro256PlusPlus) -> cubeops::Result<Tensor> {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| 2.0 * rng.random::<f32>() - 1.0).collect();
    Tensor::from_slice(client, &values, shape)
}

/// A square picture as `[1, pixels, RGBA]`, from its colour at each point of -1 to 1, rightward and downward.
fn paint(client: &Client, side: usize, colour: fn(f32, f32) -> [f32; RGBA]) -> cubeops::Result<Tensor> {
    let centre = |at: usize| (2 * at + 1) as f32 / side as f32 - 1.0;
    let values: Vec<f32> = (0..side * side).flat_map(|at| colour(centre(at % side), centre(at / side))).collect();
    Tensor::from_slice(client, &values, [1, side * side, RGBA])
}

fn sunset(x: f32, y: f32) -> [f32; RGBA] {
    if y > 0.4 {
        [0.1, 0.2, 0.9 - 0.5 * y, 1.0]
    } else if x.hypot(y - 0.25) < 0.45 {
        [1.0, 0.9, 0.4, 1.0]
    } else {
        [0.85 + 0.3 * y, 0.4 + 0.25 * y, 0.35 - 0.2 * y, 1.0]
    }
}

fn face(x: f32, y: f32) -> [f32; RGBA] {
    let eye = (x.abs() - 0.31).hypot(y + 0.25) < 0.12;
    let mouth = y > 0.2 && (0.42..0.58).contains(&x.hypot(y));
    if eye || mouth {
        [0.2, 0.1, 0.1, 1.0]
    } else if x.hypot(y) < 0.87 {
        [1.0, 0.8, 0.1, 1.0]
    } else {
        [0.1, 0.4, 0.7, 1.0]
    }
}

/// The bytes of square pictures in a row. Each is enlarged straight into its window of the sheet.
fn side_by_side(client: &Client, panels: &[Tensor]) -> cubeops::Result<Vec<u8>> {
    let sheet = Tensor::empty(client, DType::F32, [1, PANEL, panels.len() * PANEL, RGBA])?;
    for (at, panel) in panels.iter().enumerate() {
        let side = panel.shape()[1].isqrt();
        let panel = panel.reshape([1, side, side, RGBA])?.permuted(&[0, 3, 1, 2])?;
        let window = sheet.slice(2, at * PANEL..(at + 1) * PANEL)?.permuted(&[0, 3, 1, 2])?;
        cubeops::interpolate_into(&panel, Interpolate::nearest().size([PANEL]), &window)?;
    }
    Ok(sheet.to_vec::<f32>()?.into_iter().map(|value| (255.0 * value).round() as u8).collect())
}
