//! Taking a Burn tensor apart, and dressing results like it.

use burn::backend::autodiff::ops::NodeGuard;
use burn::backend::{
    BackendTensor, Cube, DispatchAutodiffContext, DispatchTensor, DispatchTensorKind, TensorMetadata,
    get_device_settings,
};
use burn::tensor::{Int, Tensor as BurnTensor, kind::Basic};

use super::backend::{Backend, Call, Primitive};
use super::{BurnDType, gradient::Gradient};
use crate::{DType, Error, Result, Tensor};

/// The input of an operation.
pub(super) struct Operand {
    /// The operation, as errors name it.
    pub op: &'static str,
    pub primitive: Primitive,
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
        Ok(Self { op, primitive, context: tensor.autodiff, node })
    }

    /// The device's integer type, by Burn's name and by ours.
    pub fn index_dtype(&self) -> Result<(BurnDType, DType)> {
        match get_device_settings::<Cube>(&self.primitive.device()).int_dtype.into() {
            BurnDType::I32 => Ok((BurnDType::I32, DType::I32)),
            BurnDType::U32 => Ok((BurnDType::U32, DType::U32)),
            BurnDType::I64 => Ok((BurnDType::I64, DType::I64)),
            other => Err(Error::option(self.op, "int_dtype", other, "I32, U32 or I64 to hold positions")),
        }
    }

    /// The results of a call on the operand alone.
    pub fn apply<const M: usize>(&self, dtypes: [BurnDType; M], call: impl Call<1, M>) -> Result<[Primitive; M]> {
        Cube::apply(self.op, [self.primitive.clone()], dtypes, call)
    }

    /// Indices, in the operand's autodiff context.
    pub fn indices<const D: usize>(&self, indices: Primitive) -> BurnTensor<D, Int> {
        let kind = DispatchTensorKind::Cube(BackendTensor::Int(indices));
        BurnTensor::from_dispatch(DispatchTensor { kind, autodiff: self.context })
    }

    /// A result of the operand's type and kind. Under autodiff, `gradient` leads from it back to the operand.
    pub fn result<const D: usize, K: Basic>(self, result: Primitive, gradient: Gradient) -> BurnTensor<D, K> {
        let cube = DispatchTensorKind::Cube;
        let kind = match (self.node, result.dtype()) {
            (Some(node), _) => DispatchTensorKind::Autodiff(Box::new(cube(gradient.record(node, result)))),
            (None, BurnDType::Bool(_)) => cube(BackendTensor::Bool(result)),
            (None, dtype) if dtype.is_float() => cube(BackendTensor::Float(result)),
            (None, _) => cube(BackendTensor::Int(result)),
        };
        BurnTensor::from_dispatch(DispatchTensor { kind, autodiff: self.context })
    }

    /// The only result of a call on the operand alone, of its type and kind.
    pub fn map<const D: usize, K: Basic>(
        self,
        gradient: Gradient,
        call: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<BurnTensor<D, K>> {
        let [result] = self.apply([self.primitive.dtype()], move |[x]| Ok([call(x)?]))?;
        Ok(self.result(result, gradient))
    }
}
