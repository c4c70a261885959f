//! The device of the Burn tests, and checking what it gives. It is CUDA if `CUBEOPS_DEVICE` is `cuda`, and by default wgpu.

use burn::tensor::{Device, DeviceKind, Tensor, kind::Basic};

pub fn device() -> Device {
    match std::env::var("CUBEOPS_DEVICE").as_deref() {
        #[cfg(feature = "cuda")]
        Ok("cuda") => Device::cuda(0),
        #[cfg(not(feature = "cuda"))]
        Ok("cuda") => panic!("this build has no `cuda` feature"),
        Ok("" | "auto" | "wgpu") | Err(_) => Device::wgpu(DeviceKind::DefaultDevice),
        Ok(name) => panic!("CUBEOPS_DEVICE must be `cuda` or `wgpu` for Burn, not `{name}`"),
    }
}

pub fn read<const D: usize, K: Basic>(tensor: &Tensor<D, K>) -> Vec<f32> {
    tensor.try_to_vec_as().unwrap()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    let bound = tolerance * expected.iter().fold(1.0, |most, value| value.abs().max(most));
    for (i, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= bound, "element {i} is {actual}, not {expected}");
    }
}
