//! A `#[cube]` kernel of your own between two calls of cubeops, on the same memory.
//!
//! ```sh
//! cargo run --release --example own_kernel
//! ```

use cubeops::cubecl::{self, prelude::*};
use cubeops::{DType, ReduceOp, Tensor};

/// Each unit smooths one row: `out[r, c] = keep * out[r, c - 1] + (1 - keep) * x[r, c]`. Both are views with any
/// strides.
#[cube(launch)]
fn smooth(x: &cubecl::prelude::Tensor<f32>, out: &mut cubecl::prelude::Tensor<f32>, keep: f32) {
    let row = ABSOLUTE_POS;
    if row < x.shape(0) {
        let mut average = 0.0f32;
        for column in 0..x.shape(1) {
            average = keep * average + (1.0 - keep) * x[row * x.stride(0) + column * x.stride(1)];
            let place = row * out.stride(0) + column * out.stride(1);
            out[place] = average;
        }
    }
}

fn main() -> cubeops::Result<()> {
    let client = cubeops::connect(&std::env::var("CUBEOPS_DEVICE").unwrap_or_else(|_| "auto".into()))?;
    let squares = Tensor::arange(&client, DType::F32, 6)?.square().eval()?;
    let x = squares.reshape([3, 2])?.transpose(0, 1)?;
    let out = Tensor::empty(&client, DType::F32, x.shape())?;

    let (cubes, units) = (CubeCount::Static(x.shape()[0].div_ceil(64) as u32, 1, 1), CubeDim::new_1d(64));
    smooth::launch(&client, cubes, units, x.to_handle()?.into_arg(), out.to_handle()?.into_arg(), 0.5);

    let peaks = cubeops::reduce(&out, ReduceOp::Max.over([1]))?;
    println!("{x}\n\n{out}\n\n{peaks}");
    assert_eq!(peaks.to_vec::<f32>()?, [9.0, 14.875]);
    Ok(())
}
