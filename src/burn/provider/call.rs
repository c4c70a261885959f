//! Burn's operations that cubeops has too.

use burn::backend::cubecl::dtype_to_elem_type;
use burn::tensor::IndexingUpdateOp;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle};
use burn_fusion::stream::Context;
use burn_ir::{
    BackendIr, BaseOperationIr, InterpolateModeIr, InterpolateOptionsIr, ModuleOperationIr, NumericOperationIr,
    OperationIr, TensorHandle, TensorIr, TensorStatus,
};

use crate::burn::buffers::{adopt, view};
use crate::device::is_software;
use crate::tensor::{dtype_of, layout::Layout};
use crate::{Interpolate, InterpolateMode, Result, Scan, ScanOp, Scatter, ScatterOp, Tensor, TopK, copy_into};

const OP: &str = "burn";

enum Kind {
    /// Its outputs are the values, the indices, or both in that order.
    TopK {
        options: TopK,
        values: bool,
    },
    Scan(Scan),
    Scatter(Scatter),
    Interpolate(Interpolate),
    InterpolateBackward(Interpolate),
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
    /// fewer launches win. docs/burn.md has the times behind these sizes.
    fn pays(&self, inputs: &[&TensorIr], outputs: &[&TensorIr]) -> bool {
        let len = |which: usize| inputs[which].shape.num_elements();
        match self {
            // Burn inserts each element into a list of `k`.
            Self::TopK { options: TopK { k, axis, .. }, .. } => {
                *k >= 16 || (*k >= 8 && inputs[0].shape[*axis as usize] <= 1024 && len(0) >= 1 << 22)
            }
            Self::Interpolate(_) => len(0).max(outputs[0].shape.num_elements()) >= 1 << 20,
            // Burn works each result out from the start of its row.
            Self::Scan(Scan { axis, .. }) => {
                let extent = inputs[0].shape[*axis as usize];
                extent >= 2048 || extent.saturating_mul(len(0)) >= 1 << 28
            }
            // Burn takes one index after another.
            Self::Scatter(_) => len(1) >= 1024,
            // Burn has no other gradient.
            Self::InterpolateBackward(options) => {
                matches!(options.mode, InterpolateMode::Bilinear | InterpolateMode::Bicubic) || len(1) >= 1 << 25
            }
        }
    }
}

fn resize(options: &InterpolateOptionsIr, size: [usize; 2]) -> Option<Interpolate> {
    // Burn ignores `align_corners` in the nearest modes.
    let (mode, align_corners) = match options.mode {
        InterpolateModeIr::Nearest => (InterpolateMode::Nearest, false),
        InterpolateModeIr::NearestExact => (InterpolateMode::NearestExact, false),
        InterpolateModeIr::Bilinear => (InterpolateMode::Bilinear, options.align_corners),
        InterpolateModeIr::Bicubic => (InterpolateMode::Bicubic, options.align_corners),
        InterpolateModeIr::Lanczos3 => return None,
    };
    Some(Interpolate { align_corners, ..Interpolate::new(mode).size(size) })
}

impl Call {
    pub fn of(operation: &OperationIr) -> Option<Self> {
        let kind = Kind::of(operation)?;
        Some(Self {
            kind,
            inputs: operation.inputs().cloned().collect(),
            outputs: operation.outputs().cloned().collect(),
        })
    }

    /// Runs it, or leaves the context as it was: if Burn's kernel is quicker, an input has failed, or cubeops refuses.
    pub fn run(&self, context: &mut Context<CubeFusionHandle>) -> Option<()> {
        let Context { tensors, handles, .. } = context;
        let actual =
            |planned: &[TensorIr]| planned.iter().map(|tensor| tensors.get(&tensor.id)).collect::<Option<Vec<_>>>();
        let (inputs, outputs) = (actual(&self.inputs)?, actual(&self.outputs)?);
        let first = handles.get_handle_ref(&inputs[0].id)?;
        // A software driver's kernels take far longer than any launch.
        (self.kind.pays(&inputs, &outputs) || is_software(&first.client)).then_some(())?;
        let (device, is_spent) =
            (first.device.clone(), self.inputs[0].status == TensorStatus::ReadWrite && first.handle.can_mut());
        let view = |input: &&TensorIr| {
            let handle = handles.get_handle_ref(&input.id)?.clone();
            view(CubeBackend::float_tensor(TensorHandle { handle, shape: input.shape.clone() })).ok()
        };
        let results = self.launch(&inputs.iter().map(view).collect::<Option<Vec<_>>>()?, is_spent, &outputs).ok()?;
        let results = results.iter().zip(&outputs).map(|(result, output)| adopt(result, &device, output.dtype));
        for (result, output) in results.collect::<Result<Vec<_>>>().ok()?.into_iter().zip(outputs) {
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
            &Kind::Scatter(options) if is_spent && !x.layout.repeats() => {
                crate::scatter_into(x, &inputs[1], &inputs[2], options, x).map(|()| x.clone())
            }
            &Kind::Scatter(options) => crate::scatter(x, &inputs[1], &inputs[2], options),
            Kind::Interpolate(options) => channels_last(x, shape, |x, out| crate::interpolate_into(x, options, out)),
            Kind::InterpolateBackward(options) => {
                channels_last(&inputs[1], shape, |grad, out| crate::interpolate_backward_into(grad, options, out))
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
    let pays = |kind: &Kind, shape: [usize; 4]| {
        let tensor = TensorIr::uninit(burn_ir::TensorId::new(0), shape.into(), crate::burn::BurnDType::F32);
        kind.pays(&[&tensor; 3], &[&tensor])
    };
    let (small, large) = ([1, 2, 8, 8], [16, 64, 256, 256]);
    let kinds = [
        Kind::TopK { options: TopK::largest(8).axis(3), values: true },
        Kind::Scan(ScanOp::Sum.along(3)),
        Kind::Scatter(ScatterOp::Add.along(0)),
        Kind::Interpolate(Interpolate::bilinear()),
        Kind::InterpolateBackward(Interpolate::nearest()),
    ];
    assert!(kinds.iter().all(|kind| pays(kind, large) && !pays(kind, small)));
    assert!(pays(&Kind::InterpolateBackward(Interpolate::bicubic()), small));
}
