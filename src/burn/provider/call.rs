//! Burn's operations that cubeops has too.

use burn::backend::cubecl::dtype_to_elem_type;
use burn::tensor::IndexingUpdateOp;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle};
use burn_fusion::stream::Context;
use burn_ir::{
    BackendIr, BaseOperationIr, InterpolateModeIr, InterpolateOptionsIr, ModuleOperationIr, NumericOperationIr,
    OperationIr, TensorHandle, TensorIr, TensorStatus,
};

use super::takes_all_sizes;
use crate::burn::buffers::{adopt, view};
use crate::tensor::{dtype_of, layout::Layout};
use crate::{CoordinateMode, DType, Error, NearestMode, Resize, ResizeMode, Result, Scan, ScanOp, Scatter, ScatterOp};
use crate::{Tensor, TopK, copy_into};

const OP: &str = "burn";

enum Kind {
    /// Its outputs are the values, the indices, or both in that order.
    TopK {
        options: TopK,
        values: bool,
    },
    Scan(Scan),
    Scatter(Scatter),
    Interpolate(Resize),
    InterpolateBackward(Resize),
}

/// An operation of a plan, which is replayed on other shapes: its tensors have only their places in that plan.
pub(super) struct Call {
    kind: Kind,
    inputs: Vec<TensorIr>,
    outputs: Vec<TensorIr>,
}

impl Kind {
    fn of(operation: &OperationIr) -> Option<Self> {
        use {BaseOperationIr::SelectAssign, NumericOperationIr as Numeric, OperationIr::*};
        let top_k =
            |k: usize, axis: usize, values: bool| Self::TopK { options: TopK::largest(k).axis(axis as isize), values };
        let scan = |kind: ScanOp, axis: usize| Self::Scan(kind.along(axis as isize));
        Some(match operation {
            NumericFloat(_, numeric) | NumericInt(_, numeric) => match numeric {
                Numeric::TopK(ir) => top_k(ir.accumulator_len, ir.axis, true),
                Numeric::ArgTopK(ir) => top_k(ir.accumulator_len, ir.axis, false),
                Numeric::TopKWithIndices(ir) => top_k(ir.k, ir.dim, true),
                Numeric::CumSum(ir) => scan(ScanOp::Sum, ir.axis),
                Numeric::CumProd(ir) => scan(ScanOp::Prod, ir.axis),
                Numeric::CumMin(ir) => scan(ScanOp::Min, ir.axis),
                Numeric::CumMax(ir) => scan(ScanOp::Max, ir.axis),
                _ => return None,
            },
            BaseFloat(SelectAssign(ir)) | BaseInt(SelectAssign(ir)) => {
                let reduce = match ir.update {
                    IndexingUpdateOp::Assign => ScatterOp::Replace,
                    IndexingUpdateOp::Add => ScatterOp::Add,
                    IndexingUpdateOp::Min => ScatterOp::Min,
                    IndexingUpdateOp::Max => ScatterOp::Max,
                    IndexingUpdateOp::Mul => return None,
                };
                Self::Scatter(reduce.along(ir.dim as isize))
            }
            Module(ModuleOperationIr::Interpolate(ir)) => Self::Interpolate(resize(&ir.options, ir.output_size)?),
            Module(ModuleOperationIr::InterpolateBackward(ir)) => {
                Self::InterpolateBackward(resize(&ir.options, ir.output_size)?)
            }
            _ => return None,
        })
    }

    /// Whether our kernels are quicker than Burn's on a GPU, for tensors of these shapes. Where the host sets the pace,
    /// fewer launches win. The `strides` are those of the last input.
    fn pays(&self, inputs: &[&TensorIr], strides: &[usize], outputs: &[&TensorIr], is_cuda: bool) -> bool {
        let len = |which: usize| inputs[which].shape.num_elements();
        match self {
            // Burn inserts each element into a list of `k`.
            Self::TopK { options: TopK { k, axis, .. }, .. } => {
                let extent = inputs[0].shape[*axis as usize];
                // Under CUDA so few insertions end before the host's next call, which costs less without us.
                let is_brief = is_cuda && extent.saturating_mul(*k) < 1 << 15 && len(0).saturating_mul(*k) < 1 << 25;
                (*k >= 16 && !is_brief) || (*k >= 8 && extent <= 1024 && len(0) >= 1 << 22)
            }
            Self::Interpolate(_) => len(0).max(outputs[0].shape.num_elements()) >= 1 << 20,
            // Burn works each result out from the start of its row.
            Self::Scan(Scan { axis, .. }) => {
                let extent = inputs[0].shape[*axis as usize];
                extent >= 2048 || extent.saturating_mul(len(0)) >= 1 << 28
            }
            // Burn takes one index after another.
            Self::Scatter(_) => len(1) >= 1024,
            // Burn's neighbouring units take neighbouring channels. If those are many and lie apart, each reads its own sector.
            Self::InterpolateBackward(_) => {
                self.burn_lacks() || (len(1) >= 1 << 25 && inputs[1].shape[1] >= 32 && strides[1] > 1)
            }
        }
    }

    fn burn_lacks(&self) -> bool {
        matches!(self, Self::InterpolateBackward(options) if options.mode != ResizeMode::Nearest)
    }
}

/// Burn's coordinates are exact, as ONNX's are and PyTorch's are not. It ignores `align_corners` in the nearest modes.
fn resize(options: &InterpolateOptionsIr, size: [usize; 2]) -> Option<Resize> {
    let filtered = if options.align_corners { CoordinateMode::AlignCorners } else { CoordinateMode::HalfPixel };
    let (mode, coordinate_transformation_mode) = match options.mode {
        InterpolateModeIr::Nearest => (ResizeMode::Nearest, CoordinateMode::Asymmetric),
        InterpolateModeIr::NearestExact => (ResizeMode::Nearest, CoordinateMode::TfHalfPixelForNn),
        InterpolateModeIr::Bilinear => (ResizeMode::Linear, filtered),
        InterpolateModeIr::Bicubic => (ResizeMode::Cubic, filtered),
        InterpolateModeIr::Lanczos3 => return None,
    };
    let (sizes, axes, nearest_mode) = (Some(size.into()), Some(vec![2, 3]), NearestMode::Floor);
    Some(Resize { mode, coordinate_transformation_mode, nearest_mode, sizes, axes, ..Resize::default() })
}

impl Call {
    pub fn is(operation: &OperationIr) -> bool {
        Kind::of(operation).is_some()
    }

    pub fn of(operation: &OperationIr) -> Option<Self> {
        let kind = Kind::of(operation)?;
        Some(Self {
            kind,
            inputs: operation.inputs().cloned().collect(),
            outputs: operation.outputs().cloned().collect(),
        })
    }

    /// Runs it, or leaves the context as it was: if Burn's kernel is quicker, an input has failed, or cubeops refuses.
    ///
    /// # Panics
    ///
    /// If it fails and Burn's kernel is no way out. Burn reports that when a result is read.
    pub fn run(&self, context: &mut Context<CubeFusionHandle>) -> Option<()> {
        let Context { tensors, handles, .. } = context;
        let actual =
            |planned: &[TensorIr]| planned.iter().map(|tensor| tensors.get(&tensor.id)).collect::<Option<Vec<_>>>();
        let (inputs, outputs) = (actual(&self.inputs)?, actual(&self.outputs)?);
        let first = handles.get_handle_ref(&inputs[0].id)?;
        let (last, is_cuda) = (handles.get_handle_ref(&inputs.last()?.id)?, first.client.name() == "cuda");
        (self.kind.pays(&inputs, &last.strides, &outputs, is_cuda) || takes_all_sizes(&first.client)).then_some(())?;

        let device = first.device.clone();
        let is_spent = self.inputs[0].status == TensorStatus::ReadWrite && first.handle.can_mut();
        let buffer = |input: &&TensorIr| {
            let handle = handles.get_handle_ref(&input.id)?.clone();
            Some(CubeBackend::float_tensor(TensorHandle { handle, shape: input.shape.clone() }))
        };
        // A resize's gradient needs only the shape of its input.
        let unread = usize::from(matches!(self.kind, Kind::InterpolateBackward(_)));
        let buffers = inputs[unread..].iter().map(buffer).collect::<Option<Vec<_>>>()?;
        let attempt = || {
            let results =
                self.launch(&buffers.into_iter().map(view).collect::<Result<Vec<_>>>()?, is_spent, &outputs)?;
            results
                .iter()
                .zip(&outputs)
                .map(|(result, output)| adopt(result, &device, output.dtype))
                .collect::<Result<Vec<_>>>()
        };
        let results = match attempt() {
            Ok(results) => results,
            // A refusal comes before any write.
            Err(error) if !self.kind.burn_lacks() && !matches!(error, Error::Device(_) | Error::OutOfBounds { .. }) => {
                return None;
            }
            Err(error) => panic!("cubeops failed: {error}"),
        };
        for (result, output) in results.into_iter().zip(outputs) {
            handles.register_handle(output.id, result.into());
        }
        for (input, _) in
            inputs.iter().zip(&self.inputs).filter(|(_, planned)| planned.status == TensorStatus::ReadWrite)
        {
            handles.remove_handle(input.id);
        }
        Some(())
    }

    /// If the first input `is_spent`, nothing else reads its memory.
    fn launch(&self, inputs: &[Tensor], is_spent: bool, outputs: &[&TensorIr]) -> Result<Vec<Tensor>> {
        let (x, shape) = (&inputs[0], &outputs[0].shape[..]);
        let allocate = |output: &&TensorIr| x.allocate(OP, dtype_of(OP, dtype_to_elem_type(output.dtype))?, shape);
        let result = match &self.kind {
            &Kind::TopK { options, values } => {
                let results = outputs.iter().map(allocate).collect::<Result<Vec<_>>>()?;
                crate::top_k_into(x, options, values.then(|| &results[0]), results.get(usize::from(values)))?;
                return Ok(results);
            }
            &Kind::Scan(options) => {
                let out = allocate(&outputs[0])?;
                crate::scan_into(x, options, &out).map(|()| out)
            }
            &Kind::Scatter(options) => {
                // Burn does not count a negative index from the end. As an unsigned one it is skipped.
                let indices = match inputs[1].dtype {
                    DType::I32 => inputs[1].retyped(DType::U32),
                    DType::I64 => inputs[1].retyped(DType::U64),
                    _ => inputs[1].clone(),
                };
                let out = if is_spent && !x.layout.repeats() { x.clone() } else { allocate(&outputs[0])? };
                crate::scatter_into(x, &indices, &inputs[2], options, &out).map(|()| out)
            }
            Kind::Interpolate(options) => channels_last(x, shape, |x, out| crate::resize_into(x, options, out)),
            Kind::InterpolateBackward(options) => {
                channels_last(x, shape, |grad, out| crate::resize_backward_into(grad, options, out))
            }
        };
        Ok(vec![result?])
    }
}

/// What `resize` writes, channels-last as Burn's own result is and its convolutions want. The smaller side is transposed.
fn channels_last(x: &Tensor, shape: &[usize], resize: impl Fn(&Tensor, &Tensor) -> Result<()>) -> Result<Tensor> {
    let wanted = |shape: &[usize]| Layout::ordered(shape, [1, 3, 2, 0]).order();
    let allocate = |shape: &[usize], order| x.allocate_as(OP, x.dtype, Layout::ordered(shape, order));
    let out = allocate(shape, wanted(shape))?;
    if x.layout.order() == wanted(x.shape()) || x.layout.repeats() {
        resize(x, &out)?;
    } else if x.len() <= out.len() {
        let turned = allocate(x.shape(), wanted(x.shape()))?;
        copy_into(x, &turned).and_then(|()| resize(&turned, &out))?;
    } else {
        let resized = allocate(shape, x.layout.order())?;
        resize(x, &resized).and_then(|()| copy_into(&resized, &out))?;
    }
    Ok(out)
}

#[test]
fn burn_keeps_small_calls_unless_it_lacks_them() {
    let pays_as = |kind: &Kind, layout: Layout, is_cuda: bool| {
        let shape = layout.shape.to_vec().into();
        let tensor = TensorIr::uninit(burn_ir::TensorId::new(0), shape, crate::burn::BurnDType::F32);
        kind.pays(&[&tensor; 3], &layout.strides, &[&tensor], is_cuda)
    };
    let pays_on = |kind: &Kind, shape: [usize; 4], is_cuda: bool| pays_as(kind, Layout::contiguous(&shape), is_cuda);
    let pays = |kind: &Kind, shape: [usize; 4]| pays_on(kind, shape, false);
    let (small, large) = ([1, 2, 8, 8], [16, 64, 256, 256]);
    let kinds = [
        Kind::TopK { options: TopK::largest(8).axis(3), values: true },
        Kind::Scan(ScanOp::Sum.along(3)),
        Kind::Scatter(ScatterOp::Add.along(0)),
        Kind::Interpolate(Resize::default()),
        Kind::InterpolateBackward(Resize::default()),
    ];
    assert!(kinds.iter().all(|kind| pays(kind, large) && !pays(kind, small)));
    assert!(pays(&Kind::InterpolateBackward(Resize { mode: ResizeMode::Cubic, ..Resize::default() }), small));
    let nearest_gradient = Kind::InterpolateBackward(Resize::default());
    assert_eq!([3, 31, 32].map(|channels| pays(&nearest_gradient, [16, channels, 1024, 1024])), [false, false, true]);
    assert!(!pays_as(&nearest_gradient, Layout::ordered(&large, [1, 3, 2, 0]), false));
    let repeated = Layout { strides: [0; 4][..].into(), ..Layout::contiguous(&large) };
    assert!(!pays_as(&nearest_gradient, repeated, false));
    let top_16 = Kind::TopK { options: TopK::largest(16).axis(3), values: true };
    let shapes = [[1, 1, 1, 64], [1, 1, 1, 50_257], [1, 1, 4096, 4096]];
    assert_eq!(shapes.map(|shape| pays_on(&top_16, shape, true)), [false, true, true]);
    assert!(pays(&top_16, shapes[0]));
}
