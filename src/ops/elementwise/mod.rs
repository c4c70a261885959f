//! The element-wise engine behind `binary`, the layout operations, and every copy that another family needs.

pub mod binary;
pub mod rearrange;
mod square;
mod stream;
mod tile;
mod tiling;

use std::borrow::Cow;

use half::f16;

use crate::{
    Activation, BinaryOp, Capabilities, DType, Result, Tensor,
    kernels::{
        elementwise::{
            RowsLaunch,
            input::{InputArgs, OperandLaunch},
        },
        expr::Function,
        io::{
            binding::{Access, VEC128_BYTES},
            writer::WriterLaunch,
        },
    },
    launch::{Launch, offset_calculator},
    tensor::layout::{Axes, Axis, Layout, merge, volume},
};

/// An input, of the output's shape.
#[derive(Clone, Copy)]
pub(crate) enum Input<'a> {
    Absent,
    /// The bits of one element.
    Scalar(u64),
    /// A number beside inputs of a half type, which would round it.
    Single(f32),
    /// The output itself.
    Output,
    View(&'a Tensor, &'a Layout),
}

impl<'a> From<&'a Tensor> for Input<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::View(tensor, &tensor.layout)
    }
}

/// The views' numbers within an [`Axis`]. `POSITION` is the flat index in the output's memory order.
const OUT: usize = 2;
const POSITION: usize = 3;

/// The merged axes of `a`, `b` and the output, in the output's memory order: all that plans depend on.
#[derive(Clone, Debug)]
struct Problem {
    axes: Axes<4>,
    offsets: [usize; 3],
    /// Bytes in an element of the inputs, and of the output.
    size: usize,
    out_size: usize,
    /// Elements in a vector.
    width: usize,
}

impl Problem {
    fn new(views: [Option<&Layout>; 2], out: &Layout, size: usize, out_size: usize) -> Self {
        let stride = |view: Option<&Layout>, axis: usize| view.map_or(0, |view| view.strides[axis]);
        let mut position = 1;
        let mut axes = merge(out.order().into_iter().map(|axis| {
            let strides = [stride(views[0], axis), stride(views[1], axis), out.strides[axis], position];
            position *= out.shape[axis];
            Axis { extent: out.shape[axis], strides }
        }));
        if axes.is_empty() {
            axes.push(Axis { extent: 1, strides: [0, 0, 1, 1] });
        }
        // A vector is a `Vec128` of the wider type, but never less than a word of the output.
        let width = if axes[0].strides[OUT] == 1 { (VEC128_BYTES / size.max(out_size)).max(4 / out_size) } else { 1 };
        let offset = |view: Option<&Layout>| view.map_or(0, |view| view.offset);
        Self { axes, offsets: [offset(views[0]), offset(views[1]), out.offset], size, out_size, width }
    }

    /// The output's contiguous row, and the axes across its rows.
    fn rows(&self) -> (usize, Axes<2>) {
        let mut axes = merge(self.axes.iter().map(|axis| axis.pick([OUT, POSITION])));
        let len = if axes.first().is_some_and(|axis| axis.strides[0] == 1) { axes.remove(0).extent } else { 1 };
        (len, axes)
    }

    /// Whether every row of the output starts on a vector's boundary.
    fn rows_are_aligned(&self) -> bool {
        self.offsets[OUT].is_multiple_of(self.width)
            && self.rows().1.iter().all(|axis| axis.strides[0].is_multiple_of(self.width))
    }

    /// Input number `which`, read where it lies.
    fn input(&self, launch: &mut Launch, input: Input, which: usize) -> InputArgs {
        let tensor = match input {
            Input::Absent => return InputArgs::Absent,
            Input::Scalar(bits) => return InputArgs::Scalar(bits as u32, (bits >> 32) as u32),
            Input::Single(value) => return InputArgs::Single(value.to_bits()),
            Input::Output => return InputArgs::Output,
            Input::View(tensor, _) => tensor,
        };
        let axes = merge(self.axes.iter().map(|axis| axis.pick([which])));
        let inner = axes.first().unwrap_or(&Axis::UNIT);
        let in_step = |a: usize, b: usize| a % self.width == b % self.width;
        let aligned = in_step(self.offsets[which], self.offsets[OUT])
            && self.axes.iter().all(|axis| in_step(axis.strides[which], axis.strides[OUT]));
        let access = match inner.strides[0] {
            0 => Access::Repeated,
            1 if aligned => Access::Aligned,
            1 => Access::Shifted,
            _ => Access::Strided,
        };
        let crosses = axes.len() > 1
            && inner.extent < self.rows().0
            && !(inner.extent.is_multiple_of(self.width) && self.rows_are_aligned());
        let buffer = launch.vectors(tensor, if access == Access::Aligned { self.width * self.size } else { 0 });
        let two_values = crosses && access == Access::Repeated && inner.extent >= self.width;
        let row = crosses.then_some(inner.extent).into();
        InputArgs::View(OperandLaunch {
            buffer,
            offsets: offset_calculator(&axes, [self.offsets[which]]),
            row,
            access,
            two_values,
        })
    }

    /// Treats pairs of elements as one, for a copy whose views all keep them together.
    fn widen(&mut self) -> bool {
        let even = |value: usize| value.is_multiple_of(2);
        let (inner, outer) = (self.axes[0], &self.axes[1..]);
        let paired = self.size < 4
            && (inner.strides[0], inner.strides[OUT]) == (1, 1)
            && even(inner.extent)
            && self.offsets.into_iter().chain(outer.iter().flat_map(|axis| axis.strides)).all(even);
        if paired {
            self.axes[0].extent /= 2;
            self.axes[1..].iter_mut().for_each(|axis| axis.strides = axis.strides.map(|stride| stride / 2));
            (self.offsets, self.size, self.width) =
                (self.offsets.map(|offset| offset / 2), self.size * 2, self.width / 2);
            self.out_size = self.size;
            if self.axes[0].extent == 1 && self.axes.get(1).is_some_and(|axis| axis.strides[OUT] == 1) {
                self.axes.remove(0);
            }
        }
        paired
    }
}

/// How rows of one length divide into vectors and scalars.
struct Slots {
    rows: usize,
    len: usize,
    width: usize,
    aligned: bool,
    /// The most scalars in a row.
    scalars: usize,
    halo: Option<usize>,
}

impl Slots {
    /// `ragged` says that an aligned row may be shorter than `len` by part of a vector.
    fn new(rows: usize, len: usize, width: usize, aligned: bool, ragged: bool) -> Self {
        let scalars = match (aligned, ragged) {
            (true, false) => len % width,
            (true, true) => width - 1,
            (false, _) => 2 * (width - 1),
        };
        Self { rows, len, width, aligned, scalars: scalars.min(len), halo: None }
    }

    fn vectors(&self) -> usize {
        (self.len / self.width).max(1)
    }

    fn total(&self) -> usize {
        self.rows * self.vectors()
    }

    fn args<const N: usize>(&self, across: &[Axis<N>], origins: [usize; N]) -> RowsLaunch {
        RowsLaunch {
            offsets: offset_calculator(across, origins),
            count: volume(across),
            len: self.len,
            vectors: self.vectors(),
            scalars: (self.scalars > 0).then_some(self.scalars).into(),
            scalars_per_row: self.scalars,
            slots: self.total(),
            width: self.width,
            aligned: self.aligned,
            halo: self.halo,
        }
    }
}

/// One validated call.
struct Call<'a> {
    /// The operand whose capabilities count.
    lead: &'a Tensor,
    inputs: [Input<'a>; 2],
    out: &'a Tensor,
    function: Function,
}

impl<'a> Call<'a> {
    /// A call that moves the bits of `input`.
    fn copying(lead: &'a Tensor, input: Input<'a>, out: &'a Tensor) -> Self {
        let function = Function {
            op: None,
            activation: None,
            input: lead.capabilities().format(out.dtype),
            single: None,
            output: out.dtype,
        };
        Self { lead, inputs: [input, Input::Absent], out, function }
    }

    fn capabilities(&self) -> &Capabilities {
        self.lead.capabilities()
    }

    fn writer(&self, launch: &mut Launch, width: usize, scalars: bool) -> WriterLaunch {
        launch.writer_of(self.out, self.function.output.size(), width, scalars)
    }

    fn launch(mut self) -> Result<()> {
        if self.out.is_empty() {
            return Ok(());
        }
        let views = self.inputs.map(|input| if let Input::View(_, view) = input { Some(view) } else { None });
        let mut problem =
            Problem::new(views, &self.out.layout, self.function.input.dtype.size(), self.out.dtype.size());
        if self.function.is_copy() {
            while problem.widen() {}
            // Only the size matters, so one kernel serves every type that has it.
            let dtype = DType::unsigned_of(problem.size);
            (self.function.input, self.function.output) = (self.capabilities().format(dtype), dtype);
        }
        if let Some(plan) = square::Plan::new(&problem, self.capabilities()) {
            plan.launch(&problem, &self)
        } else if let Some(plan) = tiling::Plan::new(&problem, self.capabilities()) {
            plan.launch(&problem, &self)
        } else {
            stream::launch(&problem, &self)
        }
    }
}

/// Writes `activation(a op b)` to `out`. `lead` gives the inputs' type and the capabilities.
pub(crate) fn map<'a>(
    lead: &'a Tensor,
    inputs: [Input<'a>; 2],
    op: Option<BinaryOp>,
    activation: Option<Activation>,
    out: &'a Tensor,
) -> Result<()> {
    let capabilities = lead.capabilities();
    let computes = op.is_some() || activation.is_some();
    let computed = |tensor| if computes { Tensor::for_arithmetic(tensor, capabilities) } else { Cow::Borrowed(tensor) };
    let (lead, out) = (computed(lead), computed(out));
    let tensors = inputs.map(|input| if let Input::View(tensor, _) = input { Some(computed(tensor)) } else { None });
    let inputs = [0, 1].map(|which| match (inputs[which], &tensors[which]) {
        (Input::View(_, view), Some(tensor)) => Input::View(tensor, view),
        (Input::Scalar(bits), _) if lead.converts => {
            Input::Scalar(f16::from_bits(bits as u16).to_f32().to_bits().into())
        }
        (input, _) => input,
    });
    let single = inputs.iter().position(|input| matches!(input, Input::Single(_)));
    let function = Function { op, activation, input: capabilities.format(lead.dtype), single, output: out.dtype };
    Call { lead: &lead, inputs, out: &out, function }.launch()
}

/// Copies between two views of one shape and size.
pub(crate) fn copy(x: &Tensor, out: &Tensor) -> Result<()> {
    Call::copying(x, x.into(), out).launch()
}

/// Copies `x` to the first elements of `out`'s last axis, which has four, and zeroes the others.
pub(crate) fn copy_and_pad(x: &Tensor, out: &Tensor) -> Result<()> {
    if out.is_empty() {
        return Ok(());
    }
    let last = x.rank() - 1;
    let present = x.shape()[last];
    let pixels = merge(
        out.layout
            .order()
            .into_iter()
            .filter(|&axis| axis != last)
            .map(|axis| Axis::of([&x.layout, &out.layout], axis)),
    );
    let mut starts = pixels.iter().map(|axis| axis.strides[1]).chain([out.layout.offset]);
    if out.strides()[last] == 1 && starts.all(|start| start.is_multiple_of(4)) {
        stream::launch_padded(&Call::copying(x, x.into(), out), x, &pixels)
    } else {
        copy(x, &out.with(out.layout.narrow(last, 0, present)))?;
        fill(x, 0, &out.with(out.layout.narrow(last, present, 4 - present)))
    }
}

/// Gives every element of `out` the same bits. `lead` gives the capabilities.
pub(crate) fn fill(lead: &Tensor, bits: u64, out: &Tensor) -> Result<()> {
    Call::copying(lead, Input::Scalar(bits), out).launch()
}
