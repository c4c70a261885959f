//! Passing buffers between Burn's CubeCL backend and [`Tensor`].

use burn::backend::{BackendTypes, Cube, DType as BurnDType, TensorMetadata};
use burn_cubecl::{CubeBackend, CubeDevice, tensor::CubeTensor};
use burn_fusion::{Fusion, FusionBackend, FusionRuntime, FusionTensor, NoOp, get_client, stream::StreamId};
use burn_ir::{InitOperationIr, OperationIr, OperationOutput};

use crate::{Error, Result, Tensor};

/// A tensor of Burn's CubeCL backend, of any kind: a `FusionTensor` if fusion is on, and a [`CubeTensor`] if not.
pub(super) type Primitive = <Cube as BackendTypes>::FloatTensorPrimitive;

/// A backend whose tensors lie in CubeCL buffers.
///
/// Any crate in a build can turn Burn's fusion on, and no `cfg` here would see it. So both backends that [`Cube`] can
/// name implement this, and the alias picks one.
pub(super) trait Buffers: BackendTypes {
    /// The buffer behind a tensor, once whatever writes it has been launched.
    fn resolve(tensor: Self::FloatTensorPrimitive) -> CubeTensor;

    /// The tensor that owns a buffer.
    fn adopt(buffer: CubeTensor) -> Self::FloatTensorPrimitive;
}

impl Buffers for CubeBackend {
    fn resolve(tensor: CubeTensor) -> CubeTensor {
        tensor
    }

    fn adopt(buffer: CubeTensor) -> CubeTensor {
        buffer
    }
}

/// A queued custom operation would be as much of a fence to fusion, and would learn the strides and the tiling too
/// late to return an error. So the queue is drained, and the kernels are launched from the caller's thread.
impl<B> Buffers for Fusion<B>
where
    B: FusionBackend<
            FusionRuntime: FusionRuntime<FusionDevice = CubeDevice>,
            FloatTensorPrimitive = CubeTensor,
            IntTensorPrimitive = CubeTensor,
            BoolTensorPrimitive = CubeTensor,
        >,
{
    fn resolve(tensor: FusionTensor<B::FusionRuntime>) -> CubeTensor {
        let client = tensor.client.clone();
        match tensor.dtype {
            BurnDType::Bool(_) => client.resolve_tensor_bool::<B>(tensor),
            dtype if dtype.is_float() => client.resolve_tensor_float::<B>(tensor),
            _ => client.resolve_tensor_int::<B>(tensor),
        }
    }

    fn adopt(buffer: CubeTensor) -> FusionTensor<B::FusionRuntime> {
        let (client, shape, dtype) = (get_client::<B>(&buffer.device), buffer.shape(), buffer.dtype);
        let handle = match dtype {
            BurnDType::Bool(_) => B::bool_tensor_handle(buffer),
            dtype if dtype.is_float() => B::float_tensor_handle(buffer),
            _ => B::int_tensor_handle(buffer),
        };
        let init = InitOperationIr::create(shape, dtype, || client.register_tensor_handle(handle));
        client.register(StreamId::current(), OperationIr::Init(init), NoOp::<B>::new()).output()
    }
}

/// A view of the buffer that Burn holds, with no copy.
pub(super) fn view(op: &'static str, tensor: Primitive) -> Result<Tensor> {
    let buffer = Cube::resolve(tensor);
    if buffer.meta.is_tiled() {
        return Err(Error::option(op, "x", format_args!("storage-tiled"), "untiled first"));
    }
    // Its size is the allocator's own, and asking for that would wait for CubeCL's thread.
    Tensor::import(&buffer.client.clone(), buffer.into(), |_| None)
}

/// Hands a new tensor to Burn, with no copy. `dtype` is Burn's name for what it holds.
pub(super) fn adopt(tensor: &Tensor, device: &CubeDevice, dtype: BurnDType) -> Result<Primitive> {
    let tensor_handle = tensor.to_handle()?;
    let (handle, metadata) = (tensor_handle.handle, *tensor_handle.metadata);
    Ok(Cube::adopt(CubeTensor::new(tensor.client().clone(), handle, metadata, device.clone(), dtype)))
}

#[cfg(all(test, feature = "wgpu"))]
mod tests {
    use burn::tensor::{Device, DeviceKind, Tensor as BurnTensor};
    use cubecl::zspace::{Tiling, metadata::Metadata};

    use super::*;
    use crate::{Sort, burn::TensorExt};

    fn matrix() -> BurnTensor<2> {
        BurnTensor::ones([16, 16], &Device::wgpu(DeviceKind::DefaultDevice))
    }

    fn primitive(tensor: BurnTensor<2>) -> Primitive {
        tensor.try_into_primitive::<Cube>().unwrap()
    }

    #[test]
    fn buffers_pass_both_ways_without_a_copy() {
        let x = matrix();
        let whole = view("test", primitive(x.clone())).unwrap();
        let turned = view("test", primitive(x.clone().transpose())).unwrap();
        assert!(turned.is_same_view(&whole.permuted(&[1, 0]).unwrap()));

        let padded = whole.slice(1, 0..5).unwrap();
        let adopted = adopt(&padded, &primitive(x).device(), BurnDType::F32).unwrap();
        assert!(view("test", adopted).unwrap().is_same_view(&padded));
    }

    #[test]
    fn a_tiled_tensor_is_refused() {
        let mut buffer = Cube::resolve(primitive(matrix()));
        let tiles = Metadata::new([4, 4, 4, 4], [64, 16, 4, 1]);
        *buffer.meta = tiles.with_tiling(Tiling::new(&[2, 2]).unwrap()).unwrap();
        let tiled = BurnTensor::<2>::from_primitive::<Cube>(Cube::adopt(buffer));
        let error = tiled.cubeops_sort(Sort::ascending()).unwrap_err();
        assert_eq!(error.to_string(), "sort: `x` is storage-tiled, but must be untiled first");
    }
}
