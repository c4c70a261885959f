//! Validating a sort or a selection, and bringing its axis last.

use super::job::{Job, Outputs};
use super::plan::{Plan, Problem, Source};
use crate::error::{Text, expect_option};
use crate::kernels::numeric::Key;
use crate::ops::elementwise::copy;
use crate::tensor::layout::{Dims, Layout, resolve_axes};
use crate::{Algorithm, DType, Result, Sort, Tensor};

/// From this many elements on, making a strided axis dense is quicker than reading or writing it where it lies.
const WORTH_A_COPY: usize = 1 << 15;

/// The plan of a sort or of a selection, for rows along the last axis.
pub(crate) trait RowPlan: From<Plan> {
    const NEW: fn(Problem) -> Self;
    /// The most that it allocates.
    fn scratch_bytes(&self) -> usize;
    fn launch(&self, job: &Job) -> Result<()>;
}

/// One thing each for the keys, the payload, the sorted keys, and their positions or payload.
type Operands<T> = [Option<T>; 4];

/// A plan for any axis.
#[derive(Debug)]
struct AxisPlan<P> {
    /// Which operands go through a dense copy.
    copied: [bool; 4],
    /// An axis that is taken half at a time.
    halved: Option<usize>,
    rows: P,
}

impl<P: RowPlan> AxisPlan<P> {
    /// The layouts have the sorted axis last.
    fn new(mut problem: Problem, layouts: Operands<&Layout>, shape: &[usize]) -> Self {
        let last = shape.len() - 1;
        let inner = (0..last).rfind(|&axis| shape[axis] > 1);
        let side_by_side = inner.is_some_and(|inner| layouts.iter().flatten().all(|layout| layout.strides[inner] == 1));
        if let Some(plan) = side_by_side.then(|| Plan::of_columns(problem)).flatten() {
            return Self { copied: [false; 4], halved: None, rows: plan.into() };
        }
        let copied = layouts.map(|layout| {
            layout.is_some_and(|layout| {
                let innermost = layout.order().into_iter().find(|&axis| layout.shape[axis] > 1);
                layout.len() >= WORTH_A_COPY && layout.shape[last] > 1 && innermost != Some(last)
            })
        });
        problem.keys.is_scratch = copied[0];
        problem.payload.iter_mut().for_each(|payload| payload.is_scratch = copied[1]);
        let rows = P::NEW(problem);
        // The copies take all the scratch memory that a sort is allowed, but for a word a key.
        let exceeds = copied.contains(&true) && rows.scratch_bytes() > 4 * problem.rows * problem.len;
        let halved = (0..last).max_by_key(|&axis| shape[axis]).filter(|&axis| exceeds && shape[axis] > 1);
        let half = |axis: usize| P::NEW(Problem { rows: problem.rows / shape[axis] * (shape[axis] / 2), ..problem });
        Self { copied, halved, rows: halved.map_or(rows, half) }
    }
}

/// The part of each element of `x` that is compared.
pub(super) fn key_of(op: Text, name: Text, x: &Tensor, descending: bool, bits: Option<[u32; 2]>) -> Result<Key> {
    let key = Key::new(x.dtype, descending);
    let Some(bits @ [low, high]) = bits else { return Ok(key) };
    x.expect_type(op, name, x.dtype.is_unsigned(), "unsigned to be compared by `bits`")?;
    expect_option(op, "bits", bits, low <= high && high <= key.width, "a range within the key")?;
    Ok(Key { low, width: high - low, ..key })
}

/// Valid inputs.
pub(crate) struct Call<'a> {
    pub op: &'static str,
    pub x: &'a Tensor,
    pub payload: Option<&'a Tensor>,
    pub axis: usize,
    pub key: Key,
    pub algorithm: Algorithm,
    /// The shape of the results.
    pub shape: Dims,
}

impl<'a> Call<'a> {
    pub fn new(op: &'static str, x: &'a Tensor, payload: Option<&'a Tensor>, options: Sort) -> Result<Self> {
        let axis = resolve_axes(op, &[options.axis], x.rank())?[0];
        x.expect_positions(op, axis)?;
        if let Some(payload) = payload {
            payload.expect_beside(op, "payload", x)?;
            payload.expect_shape(op, "payload", x.shape())?;
        }
        let key = key_of(op, "x", x, options.descending, options.bits)?;
        Ok(Self { op, x, payload, axis, key, algorithm: options.algorithm, shape: x.shape().into() })
    }

    pub fn allocate(&self, dtype: DType) -> Result<Tensor> {
        self.x.allocate(self.op, dtype, &self.shape)
    }

    pub fn allocate_both<P: RowPlan>(&self) -> Result<(Tensor, Tensor)> {
        let second = self.payload.map_or(DType::U32, Tensor::dtype);
        self.x.check_room(self.op, second, &self.shape)?;
        let (values, second) = (self.allocate(self.x.dtype)?, self.allocate(second)?);
        self.run::<P>(Some(&values), Some(&second))?;
        Ok((values, second))
    }

    pub fn write<P: RowPlan>(&self, values: Option<&Tensor>, second: Option<&Tensor>) -> Result<()> {
        let op = self.op;
        let others = [("x", Some(self.x)), ("payload", self.payload), ("values", values)];
        if let Some(values) = values {
            values.expect_dtype(op, "values", self.x.dtype)?;
            values.expect_shape(op, "values", &self.shape)?;
            values.expect_writable(op, "values", &others[..2])?;
        }
        if let Some(second) = second {
            let name = if self.payload.is_some() { "sorted_payload" } else { "indices" };
            match self.payload {
                Some(payload) => second.expect_dtype(op, name, payload.dtype)?,
                None => second.expect_index_type(op, name, self.x.shape()[self.axis])?,
            }
            second.expect_shape(op, name, &self.shape)?;
            second.expect_writable(op, name, &others)?;
        }
        self.run::<P>(values.map(Tensor::to_rewrite).as_ref(), second.map(Tensor::to_rewrite).as_ref())
    }

    pub fn run<P: RowPlan>(&self, values: Option<&Tensor>, second: Option<&Tensor>) -> Result<()> {
        if self.shape.contains(&0) || (values.is_none() && second.is_none()) {
            return Ok(());
        }
        let (x, len) = (self.x, self.x.shape()[self.axis]);
        let order = || (0..x.rank()).filter(|&axis| axis != self.axis).chain([self.axis]);
        let tensors =
            [Some(x), self.payload, values, second].map(|tensor| tensor.map(|x| x.with(x.layout.select(order()))));
        let source = |tensor: &Tensor| Source { size: tensor.dtype.size(), is_scratch: false };
        let problem = Problem {
            key: self.key,
            rows: x.len() / len,
            len,
            keep: self.shape[self.axis],
            algorithm: self.algorithm,
            keys: source(x),
            payload: self.payload.map(source),
            writes_keys: values.is_some(),
            value_size: second.map(|second| second.dtype.size()),
            capabilities: x.capabilities(),
            tuning: x.tuning(),
        };
        let shape: Dims = order().map(|axis| self.shape[axis]).collect();
        let plan = AxisPlan::<P>::new(problem, tensors.each_ref().map(|x| x.as_ref().map(|x| &x.layout)), &shape);
        let Some(axis) = plan.halved else { return self.launch(&plan, tensors) };
        let (rows, half) = (shape[axis], shape[axis] / 2);
        (0..rows).step_by(half).try_for_each(|first| {
            let part = |x: &Tensor| x.with(x.layout.narrow(axis, first, half.min(rows - first)));
            self.launch(&plan, tensors.each_ref().map(|x| x.as_ref().map(part)))
        })
    }

    fn launch<P: RowPlan>(&self, plan: &AxisPlan<P>, mut tensors: Operands<Tensor>) -> Result<()> {
        let mut copies = Vec::new();
        for (which, tensor) in tensors.iter_mut().enumerate().filter(|(which, _)| plan.copied[*which]) {
            let Some(tensor) = tensor else { continue };
            let dense = self.x.allocate(self.op, tensor.dtype, tensor.shape())?;
            let view = std::mem::replace(tensor, dense.clone());
            if which < 2 { copy(&view, &dense)? } else { copies.push((dense, view)) }
        }
        let [Some(keys), payload, sorted, values] = tensors else { unreachable!("a sort has keys") };
        let outputs = Outputs { keys: sorted, values, payload, keep: self.shape[self.axis] };
        plan.rows.launch(&Job { op: self.op, lead: self.x.clone(), keys, key: self.key, counter: None, outputs })?;
        copies.iter().try_for_each(|(dense, view)| copy(dense, view))
    }
}
