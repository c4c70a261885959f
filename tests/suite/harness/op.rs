//! One description of a call, for the reference and for both forms of the library's function.

use cubeops::reference::{self, Expected, View};
use cubeops::{
    Activation, Binary, BinaryOp, Capabilities, DType, Dense, Interpolate, InterpolateMode, Operand, Reduce, Resize,
    ResizeMode, Result, Scalar, Sort, SortIndices, Tensor, TopK, Untile, Upsample, UpsampleMode,
};

/// An operation and its options. Its operands come in the order of the library's arguments, optional ones last.
#[derive(Clone, Debug)]
pub enum Op {
    Binary(Binary),
    /// The operand at this position, of rank 0, is passed as this host scalar.
    WithScalar(Binary, usize, Scalar),
    Resize(Resizing),
    /// The gradient, for an input of this shape.
    Backward(Resizing, Vec<usize>),
    Copy,
    Permute(Vec<isize>, Option<Activation>),
    Pack,
    Unpack(usize),
    Tile,
    Untile(Untile),
    Sort(Sort),
    SortValues(Sort),
    Argsort(Sort),
    SortPairs(Sort),
    TopK(TopK),
    /// Its output starts as a copy of its second operand.
    SortIndices(SortIndices),
    Reduce(Reduce),
    Dense(Dense),
}

#[derive(Clone, Debug)]
pub enum Resizing {
    Upsample(Upsample),
    Onnx(Resize),
    Torch(Interpolate),
}

impl Resizing {
    pub fn is_nearest(&self) -> bool {
        match self {
            Self::Upsample(options) => options.mode == UpsampleMode::Nearest,
            Self::Onnx(options) => options.mode == ResizeMode::Nearest,
            Self::Torch(options) => matches!(options.mode, InterpolateMode::Nearest | InterpolateMode::NearestExact),
        }
    }

    pub fn reference<'a>(&self, x: View<'a>) -> Expected<'a> {
        match self {
            Self::Upsample(options) => reference::upsample(x, options),
            Self::Onnx(options) => reference::resize(x, options),
            Self::Torch(options) => reference::interpolate(x, options),
        }
    }
}

impl Op {
    pub fn reference<'a>(&self, operands: &[View<'a>]) -> Vec<Expected<'a>> {
        let (x, second, third) = (operands[0].clone(), operands.get(1).cloned(), operands.get(2).cloned());
        vec![match self {
            Self::Binary(op) | Self::WithScalar(op, ..) => reference::binary(*op, x, second.unwrap()),
            Self::Resize(resizing) => resizing.reference(x),
            Self::Backward(Resizing::Upsample(options), shape) => reference::upsample_backward(x, shape, options),
            Self::Backward(Resizing::Onnx(options), shape) => reference::resize_backward(x, shape, options),
            Self::Backward(Resizing::Torch(options), shape) => reference::interpolate_backward(x, shape, options),
            Self::Copy => x.into(),
            Self::Permute(axes, activation) => reference::permute(x, axes, second, *activation),
            Self::Pack => reference::pack_nc4hw4(x),
            Self::Unpack(channels) => reference::unpack_nc4hw4(x, *channels),
            Self::Tile => reference::tile4x4(x),
            Self::Untile(options) => reference::untile4x4(x, second, *options),
            Self::Sort(options) => return both(reference::sort(x, *options)),
            Self::SortValues(options) => reference::sort(x, *options).0,
            Self::Argsort(options) => reference::sort(x, *options).1,
            Self::SortPairs(options) => return both(reference::sort_pairs(x, second.unwrap(), *options)),
            Self::TopK(options) => return both(reference::top_k(x, *options)),
            Self::SortIndices(options) => reference::sort_indices(x, second.unwrap(), third, *options),
            Self::Reduce(options) => reference::reduce(x, options),
            Self::Dense(options) => reference::dense(x, second.unwrap(), third, *options),
        }]
    }

    /// Calls the allocating form.
    pub fn allocate(&self, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let (x, second, third) = (&operands[0], operands.get(1), operands.get(2));
        let result = match self {
            Self::Binary(op) | Self::WithScalar(op, ..) => {
                cubeops::binary(*op, self.side(operands, 0), self.side(operands, 1))
            }
            Self::Resize(Resizing::Upsample(options)) => cubeops::upsample(x, options),
            Self::Resize(Resizing::Onnx(options)) => cubeops::resize(x, options),
            Self::Resize(Resizing::Torch(options)) => cubeops::interpolate(x, options),
            Self::Backward(Resizing::Upsample(options), shape) => cubeops::upsample_backward(x, shape, options),
            Self::Backward(Resizing::Onnx(options), shape) => cubeops::resize_backward(x, shape, options),
            Self::Backward(Resizing::Torch(options), shape) => cubeops::interpolate_backward(x, shape, options),
            Self::Copy => cubeops::contiguous(x),
            Self::Permute(axes, None) if second.is_none() => cubeops::permute(x, axes),
            Self::Permute(axes, activation) => cubeops::permute_fused(x, axes, second, *activation),
            Self::Pack => cubeops::pack_nc4hw4(x),
            Self::Unpack(channels) => cubeops::unpack_nc4hw4(x, *channels),
            Self::Tile => cubeops::tile4x4(x),
            Self::Untile(options) => cubeops::untile4x4(x, second, *options),
            Self::Sort(options) => return cubeops::sort(x, *options).map(both),
            Self::SortValues(options) => cubeops::sort_values(x, *options),
            Self::Argsort(options) => cubeops::argsort(x, *options),
            Self::SortPairs(options) => return cubeops::sort_pairs(x, &operands[1], *options).map(both),
            Self::TopK(options) => return cubeops::top_k(x, *options).map(both),
            Self::SortIndices(options) => {
                let indices = cubeops::contiguous(&operands[1])?;
                cubeops::sort_indices(x, &indices, third, *options).map(|()| indices)
            }
            Self::Reduce(options) => cubeops::reduce(x, options),
            Self::Dense(options) => cubeops::dense(x, &operands[1], third, *options),
        };
        Ok(vec![result?])
    }

    /// Calls the `_into` form.
    pub fn write(&self, operands: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let (x, second, third, out) = (&operands[0], operands.get(1), operands.get(2), &outputs[0]);
        match self {
            Self::Binary(op) | Self::WithScalar(op, ..) => {
                cubeops::binary_into(*op, self.side(operands, 0), self.side(operands, 1), out)
            }
            Self::Resize(Resizing::Upsample(options)) => cubeops::upsample_into(x, options, out),
            Self::Resize(Resizing::Onnx(options)) => cubeops::resize_into(x, options, out),
            Self::Resize(Resizing::Torch(options)) => cubeops::interpolate_into(x, options, out),
            Self::Backward(Resizing::Upsample(options), _) => cubeops::upsample_backward_into(x, options, out),
            Self::Backward(Resizing::Onnx(options), _) => cubeops::resize_backward_into(x, options, out),
            Self::Backward(Resizing::Torch(options), _) => cubeops::interpolate_backward_into(x, options, out),
            Self::Copy => cubeops::copy_into(x, out),
            Self::Permute(axes, None) if second.is_none() => cubeops::permute_into(x, axes, out),
            Self::Permute(axes, activation) => cubeops::permute_fused_into(x, axes, second, *activation, out),
            Self::Pack => cubeops::pack_nc4hw4_into(x, out),
            Self::Unpack(channels) => cubeops::unpack_nc4hw4_into(x, *channels, out),
            Self::Tile => cubeops::tile4x4_into(x, out),
            Self::Untile(options) => cubeops::untile4x4_into(x, second, *options, out),
            Self::Sort(options) | Self::SortValues(options) => {
                cubeops::sort_into(x, *options, Some(out), outputs.get(1))
            }
            Self::Argsort(options) => cubeops::sort_into(x, *options, None, Some(out)),
            Self::SortPairs(options) => cubeops::sort_pairs_into(x, &operands[1], *options, out, &outputs[1]),
            Self::TopK(options) => cubeops::top_k_into(x, *options, Some(out), outputs.get(1)),
            Self::SortIndices(options) => cubeops::sort_indices(x, out, third, *options),
            Self::Reduce(options) => cubeops::reduce_into(x, options, out),
            Self::Dense(options) => cubeops::dense_into(x, &operands[1], third, *options, out),
        }
    }

    fn side<'a>(&self, operands: &'a [Tensor], position: usize) -> Operand<'a> {
        match *self {
            Self::WithScalar(_, side, scalar) if side == position => scalar.into(),
            _ => (&operands[position]).into(),
        }
    }

    /// Which result holds positions, and so may be written as any index type.
    pub(super) fn index_result(&self) -> Option<usize> {
        match self {
            Self::Sort(_) | Self::TopK(_) => Some(1),
            Self::Argsort(_) => Some(0),
            Self::Reduce(options) if options.kind.is_arg() => Some(0),
            _ => None,
        }
    }

    /// Whether the call does arithmetic, rather than move elements.
    pub(super) fn computes(&self, operands: usize) -> bool {
        match self {
            Self::Binary(_) | Self::WithScalar(..) | Self::Backward(..) | Self::Reduce(_) | Self::Dense(_) => true,
            Self::Resize(resizing) => !resizing.is_nearest(),
            Self::Permute(..) | Self::Untile(_) => operands > 1 || self.activation().is_some(),
            _ => false,
        }
    }

    fn activation(&self) -> Option<Activation> {
        match self {
            Self::Binary(op) | Self::WithScalar(op, ..) => op.activation,
            Self::Permute(_, activation) => *activation,
            Self::Dense(options) => options.activation,
            _ => None,
        }
    }

    /// Whether its activation is one of those that rest on `exp`.
    pub(super) fn has_smooth_activation(&self) -> bool {
        !matches!(self.activation(), None | Some(Activation::Relu | Activation::Relu6))
    }

    /// Whether a device with these capabilities must do the call. If not, it must say `Unsupported`.
    pub(super) fn is_supported(&self, operands: &[View], capabilities: &Capabilities) -> bool {
        let transcendental = matches!(self, Self::Binary(op) | Self::WithScalar(op, ..)
            if matches!(op.kind, BinaryOp::Pow | BinaryOp::Atan2 | BinaryOp::MulSilu));
        let dtype = operands[0].dtype();
        let needs_functions = dtype == DType::F64 && (transcendental || self.has_smooth_activation());
        if let Self::Reduce(Reduce { dtype: Some(result), .. }) = self {
            return capabilities.computes(dtype) && capabilities.computes(*result);
        }
        !self.computes(operands.len())
            || (capabilities.computes(dtype) && (capabilities.float64_functions || !needs_functions))
    }
}

fn both<T>((first, second): (T, T)) -> Vec<T> {
    vec![first, second]
}
