//! Passing buffers between Burn's CubeCL backend and [`Tensor`].

use burn_cubecl::{CubeDevice, kernel::untile, tensor::CubeTensor};

use super::BurnDType;
use crate::{Result, Tensor};

/// A view of the buffer that Burn holds. Only a storage-tiled one is copied.
pub(super) fn view(buffer: CubeTensor) -> Result<Tensor> {
    // Its size is the allocator's own, and asking for that would wait for CubeCL's thread.
    Tensor::import(&buffer.client.clone(), untile(buffer).into(), |_| None)
}

/// Hands a tensor to Burn, with no copy. `dtype` is Burn's name for what it holds.
pub(super) fn adopt(tensor: &Tensor, device: &CubeDevice, dtype: BurnDType) -> Result<CubeTensor> {
    let tensor_handle = tensor.to_handle()?;
    Ok(CubeTensor::new(tensor.client().clone(), tensor_handle.handle, *tensor_handle.metadata, device.clone(), dtype))
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use cubecl::zspace::{Tiling, metadata::Metadata};

    use super::*;
    use crate::DType;

    fn counting() -> (Tensor, CubeDevice) {
        let device = CubeDevice::Wgpu(Default::default());
        (Tensor::arange(&device.client(), DType::F32, 256).unwrap(), device)
    }

    #[test]
    fn burn_buffers_pass_both_ways_without_a_copy() {
        let (x, device) = counting();
        let padded = x.reshape([16, 16]).unwrap().slice(1, 0..5).unwrap().transpose(0, 1).unwrap();
        assert!(view(adopt(&padded, &device, BurnDType::F32).unwrap()).unwrap().is_same_view(&padded));
    }

    #[test]
    fn burn_tiles_are_read_as_rows() {
        let (x, device) = counting();
        let mut buffer = adopt(&x, &device, BurnDType::F32).unwrap();
        *buffer.meta = Metadata::new([4, 4, 4, 4], [64, 16, 4, 1]).with_tiling(Tiling::new(&[2, 2]).unwrap()).unwrap();
        let rows = view(buffer).unwrap();
        assert_eq!(rows.shape(), [16, 16]);
        assert_eq!(rows.to_vec::<f32>().unwrap()[..6], [0.0, 1.0, 2.0, 3.0, 16.0, 17.0]);
    }
}
