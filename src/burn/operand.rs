//! Taking a Burn tensor apart, and dressing results like it.

use burn::backend::autodiff::ops::NodeGuard;
use burn::backend::{
    BackendTensor, Cube, DType as BurnDType, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind,
    TensorMetadata, get_device_settings,
};
use burn_cubecl::CubeDevice;

use super::buffers::{self, Primitive};
use super::gradient::Gradient;
use crate::{DType, Error, Result, Tensor};

/// The input of an operation.
pub(super) struct Operand {
    /// The operation, as errors name it.
    pub op: &'static str,
    /// The buffer that Burn holds.
    pub view: Tensor,
    device: CubeDevice,
    dtype: BurnDType,
    context: DispatchAutodiffContext,
    /// Its place in the autodiff graph, which only floats have.
    node: Option<NodeGuard>,
}

impl Operand {
    pub fn new(op: &'static str, tensor: DispatchTensor) -> Result<Self> {
        let kind = match tensor.kind {
            DispatchTensorKind::Autodiff(inner) => *inner,
            kind => kind,
        };
        let DispatchTensorKind::Cube(cube) = kind else {
            return Err(Error::option(op, "device", kind.device(), "one of Burn's CubeCL devices"));
        };
        let (primitive, node) = match cube {
            BackendTensor::Float(plain) | BackendTensor::Int(plain) | BackendTensor::Bool(plain) => (plain, None),
            BackendTensor::Autodiff(tracked) => {
                let (primitive, node) = tracked.into_parts();
                (primitive, Some(node))
            }
            BackendTensor::Quantized(_) => {
                return Err(Error::option(op, "x", format_args!("quantised"), "dequantised first"));
            }
        };
        let (device, dtype) = (primitive.device(), primitive.dtype());
        Ok(Self { op, view: buffers::view(op, primitive)?, device, dtype, context: tensor.autodiff, node })
    }

    /// A new tensor of the device's integer type.
    pub fn allocate_indices(&self, shape: &[usize]) -> Result<Tensor> {
        let dtype = match self.index_dtype() {
            BurnDType::I32 => DType::I32,
            BurnDType::U32 => DType::U32,
            BurnDType::I64 => DType::I64,
            other => return Err(Error::option(self.op, "int_dtype", other, "I32, U32 or I64 to hold positions")),
        };
        self.view.allocate(self.op, dtype, shape)
    }

    /// Hands Burn a tensor from [`allocate_indices`](Self::allocate_indices).
    pub fn adopt_indices(&self, indices: &Tensor) -> Result<Primitive> {
        buffers::adopt(indices, &self.device, self.index_dtype())
    }

    /// Indices, in the operand's autodiff context.
    pub fn indices(&self, indices: Primitive) -> DispatchTensor {
        DispatchTensor { kind: DispatchTensorKind::Cube(BackendTensor::Int(indices)), autodiff: self.context }
    }

    /// A result of the operand's type and kind. Under autodiff, `gradient` leads from it back to the operand.
    pub fn result(self, result: &Tensor, gradient: Gradient) -> Result<DispatchTensor> {
        let result = buffers::adopt(result, &self.device, self.dtype)?;
        let cube = DispatchTensorKind::Cube;
        let kind = match (self.node, self.dtype) {
            (Some(node), _) => DispatchTensorKind::Autodiff(Box::new(cube(gradient.record(node, result)))),
            (None, BurnDType::Bool(_)) => cube(BackendTensor::Bool(result)),
            (None, dtype) if dtype.is_float() => cube(BackendTensor::Float(result)),
            (None, _) => cube(BackendTensor::Int(result)),
        };
        Ok(DispatchTensor { kind, autodiff: self.context })
    }

    fn index_dtype(&self) -> BurnDType {
        get_device_settings::<Cube>(&self.device).int_dtype.into()
    }
}
