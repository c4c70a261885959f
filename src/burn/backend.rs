//! Making a cubeops call on Burn's tensors: at once, or in its turn in the fusion queue.

use std::fmt;

use burn::backend::{BackendTypes, Cube, TensorMetadata, cubecl::dtype_to_elem_type};
use burn_cubecl::{CubeBackend, CubeDevice, tensor::CubeTensor};
use burn_fusion::stream::{Operation, StreamId};
use burn_fusion::{ExecutionError, Fusion, FusionBackend, FusionRuntime, FusionTensor};
use burn_ir::{CustomOpIr, HandleContainer, OperationIr, TensorIr};

use super::BurnDType;
use super::buffers::{adopt, view};
use crate::{Result, Tensor, error::Text};

/// A tensor of Burn's CubeCL backend, of any kind: a `FusionTensor` if fusion is on, and a [`CubeTensor`] if not.
pub(super) type Primitive = <Cube as BackendTypes>::FloatTensorPrimitive;

/// What makes `M` new tensors of `N`, through cubeops alone.
pub(super) trait Call<const N: usize, const M: usize>:
    Fn([&Tensor; N]) -> Result<[Tensor; M]> + Send + Sync + 'static
{
}

impl<F, const N: usize, const M: usize> Call<N, M> for F where
    F: Fn([&Tensor; N]) -> Result<[Tensor; M]> + Send + Sync + 'static
{
}

/// A backend whose tensors lie in CubeCL buffers.
///
/// Any crate in a build can turn Burn's fusion on, and no `cfg` here would see it. So both backends that [`Cube`] can
/// name implement this, and the alias picks one.
pub(super) trait Backend: BackendTypes {
    /// The results of a call, to which Burn gives the types `dtypes`. It does not wait for them.
    fn apply<const N: usize, const M: usize>(
        op: Text,
        inputs: [Self::FloatTensorPrimitive; N],
        dtypes: [BurnDType; M],
        call: impl Call<N, M>,
    ) -> Result<[Self::FloatTensorPrimitive; M]>;
}

fn all<T, const N: usize>(results: impl IntoIterator<Item = Result<T>>) -> Result<[T; N]> {
    let items = results.into_iter().collect::<Result<Vec<T>>>()?;
    Ok(items.try_into().unwrap_or_else(|_| unreachable!("a call keeps its number of tensors")))
}

fn launch<const N: usize, const M: usize>(
    inputs: [CubeTensor; N],
    dtypes: [BurnDType; M],
    call: &impl Call<N, M>,
) -> Result<[CubeTensor; M]> {
    let device = inputs[0].device.clone();
    let results = call(all(inputs.map(view))?.each_ref())?;
    all(results.iter().zip(dtypes).map(|(result, dtype)| adopt(result, &device, dtype)))
}

impl Backend for CubeBackend {
    fn apply<const N: usize, const M: usize>(
        _: Text,
        inputs: [CubeTensor; N],
        dtypes: [BurnDType; M],
        call: impl Call<N, M>,
    ) -> Result<[CubeTensor; M]> {
        launch(inputs, dtypes, &call)
    }
}

impl<B> Backend for Fusion<B>
where
    B: FusionBackend<FusionRuntime: FusionRuntime<FusionDevice = CubeDevice>, FloatTensorPrimitive = CubeTensor>,
{
    fn apply<const N: usize, const M: usize>(
        op: Text,
        inputs: [FusionTensor<B::FusionRuntime>; N],
        dtypes: [BurnDType; M],
        call: impl Call<N, M>,
    ) -> Result<[FusionTensor<B::FusionRuntime>; M]> {
        // A dry run gives the results' shapes, and any refusal while the caller can still be told.
        let (queue, client) = (inputs[0].client.clone(), inputs[0].client.device().client());
        let placeholder = |x: &FusionTensor<_>| Tensor::placeholder(&client, dtype_to_elem_type(x.dtype()), &x.shape);
        let results = call(all(inputs.iter().map(placeholder))?.each_ref())?;

        let output = |i: usize| TensorIr::uninit(queue.create_empty_handle(), results[i].shape().into(), dtypes[i]);
        let (inputs, outputs) = (inputs.map(FusionTensor::into_ir), std::array::from_fn(output));
        let description = OperationIr::Custom(CustomOpIr::new(op, &inputs, &outputs));
        let queued = Queued { op, inputs, outputs, call, backend: std::marker::PhantomData::<B> };
        all(queue.register(StreamId::current(), description, queued).into_iter().map(Ok))
    }
}

/// A call in the fusion queue.
struct Queued<B, F, const N: usize, const M: usize> {
    op: Text,
    inputs: [TensorIr; N],
    outputs: [TensorIr; M],
    call: F,
    backend: std::marker::PhantomData<B>,
}

impl<B, F, const N: usize, const M: usize> fmt::Debug for Queued<B, F, N, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cubeops::{}", self.op)
    }
}

impl<B, F, const N: usize, const M: usize> Operation<B::FusionRuntime> for Queued<B, F, N, M>
where
    B: FusionBackend<FloatTensorPrimitive = CubeTensor>,
    F: Call<N, M>,
{
    /// This backend holds tensors of all kinds as it holds floats.
    fn execute(&self, handles: &mut HandleContainer<B::Handle>) -> Result<(), ExecutionError> {
        let inputs = self.inputs.each_ref().map(|input| handles.get_float_tensor::<B>(input));
        let results = launch(inputs, self.outputs.each_ref().map(|output| output.dtype), &self.call);
        let results = results.map_err(|error| ExecutionError::with_context(error.to_string()))?;
        for (output, result) in self.outputs.iter().zip(results) {
            handles.register_float_tensor::<B>(&output.id, result);
        }
        Ok(())
    }
}
