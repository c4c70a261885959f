//! Stable sorts and top-k.

pub(super) mod bitonic;
mod indices;
pub(super) mod job;
pub(super) mod radix;

pub use self::indices::sort_indices;
use self::job::{Job, Outputs, Rows};
use crate::{
    Algorithm, DType, Error, Result, Sort, Tensor, TopK,
    kernels::numeric::key::Key,
    ops::{elementwise::copy, top_k::SHORT_ROW},
    tensor::layout::{Dims, resolve_axes},
};

/// Sorts along an axis: the values, and the `u32` position that each came from.
///
/// Equal keys keep their order, in both directions. All NaNs are equal and above +inf, and -0 equals +0.
///
/// ```
/// use cubeops::{Sort, Tensor, sort};
/// # let client = cubeops::connect("auto")?;
/// let x = Tensor::from_slice(&client, &[2, 9, 2, -1], [4])?;
/// let (values, indices) = sort(&x, Sort::descending())?;
/// assert_eq!(values.to_vec::<i32>()?, [9, 2, 2, -1]);
/// assert_eq!(indices.to_vec::<u32>()?, [1, 0, 2, 3]);
/// assert_eq!(cubeops::argsort(&x, Sort::ascending())?.to_vec::<u32>()?, [3, 0, 2, 1]);
/// assert_eq!(cubeops::sort_values(&x, Sort::ascending())?.to_vec::<i32>()?, [-1, 2, 2, 9]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort(x: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    Call::sort("sort", x, None, options)?.allocate_both()
}

/// The values of [`sort`] alone.
pub fn sort_values(x: &Tensor, options: Sort) -> Result<Tensor> {
    let call = Call::sort("sort", x, None, options)?;
    let values = call.allocate(x.dtype)?;
    call.run(Some(&values), None)?;
    Ok(values)
}

/// The indices of [`sort`] alone.
pub fn argsort(x: &Tensor, options: Sort) -> Result<Tensor> {
    let call = Call::sort("argsort", x, None, options)?;
    let indices = call.allocate(DType::U32)?;
    call.run(None, Some(&indices))?;
    Ok(indices)
}

/// As [`sort`], into whichever outputs are given. `indices` may be `u32`, `i32` or `i64`.
pub fn sort_into(x: &Tensor, options: Sort, values: Option<&Tensor>, indices: Option<&Tensor>) -> Result<()> {
    Call::sort("sort", x, None, options)?.write(values, indices)
}

/// Sorts `x`, and moves each element of `payload`, which has its shape and any type, with its key.
///
/// ```
/// use cubeops::{Sort, Tensor, sort_pairs};
/// # let client = cubeops::connect("auto")?;
/// let keys = Tensor::from_slice(&client, &[0x21u32, 0x12, 0x11], [3])?;
/// let payload = Tensor::from_slice(&client, &[0.5f32, 1.5, 2.5], [3])?;
/// let (_, moved) = sort_pairs(&keys, &payload, Sort { bits: Some([4, 8]), ..Sort::ascending() })?;
/// assert_eq!(moved.to_vec::<f32>()?, [1.5, 2.5, 0.5]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sort_pairs(x: &Tensor, payload: &Tensor, options: Sort) -> Result<(Tensor, Tensor)> {
    Call::sort("sort_pairs", x, Some(payload), options)?.allocate_both()
}

/// As [`sort_pairs`], into `values` and `sorted_payload`.
pub fn sort_pairs_into(
    x: &Tensor,
    payload: &Tensor,
    options: Sort,
    values: &Tensor,
    sorted_payload: &Tensor,
) -> Result<()> {
    Call::sort("sort_pairs", x, Some(payload), options)?.write(Some(values), Some(sorted_payload))
}

/// The first `k` of [`sort`], found by selection: the values, and their `u32` positions.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let logits = cubeops::Tensor::from_slice(&client, &[0.1f32, 2.0, -1.0, 0.7], [1, 4])?;
/// let (scores, ids) = cubeops::top_k(&logits, 2)?;
/// assert_eq!(scores.to_vec::<f32>()?, [2.0, 0.7]);
/// assert_eq!(ids.to_vec::<u32>()?, [1, 3]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn top_k(x: &Tensor, options: impl Into<TopK>) -> Result<(Tensor, Tensor)> {
    Call::top_k(x, options.into())?.allocate_both()
}

/// As [`top_k`], into whichever outputs are given. `indices` may be `u32`, `i32` or `i64`.
pub fn top_k_into(
    x: &Tensor,
    options: impl Into<TopK>,
    values: Option<&Tensor>,
    indices: Option<&Tensor>,
) -> Result<()> {
    Call::top_k(x, options.into())?.write(values, indices)
}

/// From this many elements on, making a strided axis dense is quicker than reading or writing it where it lies.
const WORTH_A_COPY: usize = 1 << 15;

/// Valid inputs.
struct Call<'a> {
    op: &'static str,
    x: &'a Tensor,
    payload: Option<&'a Tensor>,
    axis: usize,
    key: Key,
    algorithm: Algorithm,
    /// The shape of the results.
    shape: Dims,
}

impl<'a> Call<'a> {
    fn sort(op: &'static str, x: &'a Tensor, payload: Option<&'a Tensor>, options: Sort) -> Result<Self> {
        let axis = resolve_axes(op, &[options.axis], x.rank())?[0];
        x.expect_positions(op, axis)?;
        if let Some(payload) = payload {
            payload.expect_beside(op, "payload", x)?;
            payload.expect_shape(op, "payload", x.shape())?;
        }
        let mut key = Key::new(x.dtype, options.descending);
        if let Some(bits @ [low, high]) = options.bits {
            x.expect_type(op, "x", x.dtype.is_unsigned(), "unsigned to be compared by `bits`")?;
            if low > high || high > key.width {
                return Err(Error::option(op, "bits", bits, "a range within the key"));
            }
            (key.low, key.width) = (low, high - low);
        }
        Ok(Self { op, x, payload, axis, key, algorithm: options.algorithm, shape: x.shape().into() })
    }

    fn top_k(x: &'a Tensor, options: TopK) -> Result<Self> {
        let TopK { k, axis, largest, algorithm } = options;
        let mut call = Self::sort("top_k", x, None, Sort { axis, descending: largest, bits: None, algorithm })?;
        if k > call.shape[call.axis] {
            return Err(Error::option(call.op, "k", k, "at most the axis's length"));
        }
        call.shape[call.axis] = k;
        Ok(call)
    }

    fn allocate(&self, dtype: DType) -> Result<Tensor> {
        self.x.allocate(self.op, dtype, &self.shape)
    }

    fn allocate_both(&self) -> Result<(Tensor, Tensor)> {
        let second = self.payload.map_or(DType::U32, Tensor::dtype);
        self.x.check_room(self.op, second, &self.shape)?;
        let (values, second) = (self.allocate(self.x.dtype)?, self.allocate(second)?);
        self.run(Some(&values), Some(&second))?;
        Ok((values, second))
    }

    fn write(&self, values: Option<&Tensor>, second: Option<&Tensor>) -> Result<()> {
        let op = self.op;
        let inputs = [("x", self.x)].into_iter().chain(self.payload.map(|payload| ("payload", payload)));
        if let Some(values) = values {
            values.expect_dtype(op, "values", self.x.dtype)?;
            values.expect_shape(op, "values", &self.shape)?;
            values.expect_writable(op, "values", inputs.clone())?;
        }
        if let Some(second) = second {
            let name = if self.payload.is_some() { "sorted_payload" } else { "indices" };
            match self.payload {
                Some(payload) => second.expect_dtype(op, name, payload.dtype)?,
                None => second.expect_index_type(op, name, self.x.shape()[self.axis])?,
            }
            second.expect_shape(op, name, &self.shape)?;
            second.expect_writable(op, name, inputs.chain(values.map(|values| ("values", values))))?;
        }
        self.run(values.map(Tensor::to_rewrite).as_ref(), second.map(Tensor::to_rewrite).as_ref())
    }

    fn run(&self, values: Option<&Tensor>, second: Option<&Tensor>) -> Result<()> {
        if self.shape.contains(&0) || (values.is_none() && second.is_none()) {
            return Ok(());
        }
        let tensors = [Some(self.x), self.payload, values, second];
        if let Some(plan) = self.in_place_of_copies(&tensors) {
            let [payload, values, second] =
                [self.payload, values, second].map(|tensor| tensor.map(|tensor| Rows::from(&self.axis_last(tensor))));
            return plan.launch(&self.job((&self.axis_last(self.x)).into(), payload, values, second));
        }
        // Dense copies would come on top of a long sort's own scratch memory, so it takes half of its rows at a time.
        let copies = tensors.iter().flatten().any(|tensor| self.is_scattered(tensor));
        let across = (0..self.x.rank()).filter(|&axis| axis != self.axis).max_by_key(|&axis| self.shape[axis]);
        let len = self.x.shape()[self.axis];
        let long = || {
            self.algorithm == Algorithm::Radix
                || bitonic::Plan::new(self.key, self.x.len() / len, len, self.x.capabilities()).needs_scratch(len)
        };
        let Some(across) = across.filter(|&across| copies && self.shape[across] > 1 && (len > SHORT_ROW || long()))
        else {
            return self.run_rows(self.x, self.payload, values, second);
        };
        let (rows, half) = (self.shape[across], self.shape[across] / 2);
        (0..rows).step_by(half).try_for_each(|first| {
            let part = |tensor: &Tensor| tensor.with(tensor.layout.narrow(across, first, half.min(rows - first)));
            let [payload, values, second] = [self.payload, values, second].map(|tensor| tensor.map(part));
            self.run_rows(&part(self.x), payload.as_ref(), values.as_ref(), second.as_ref())
        })
    }

    /// The plan that sorts short columns where they lie, if every tensor has them side by side.
    fn in_place_of_copies(&self, tensors: &[Option<&Tensor>]) -> Option<bitonic::Plan> {
        let len = self.x.shape()[self.axis];
        let inner = (0..self.x.rank()).rfind(|&axis| axis != self.axis && self.shape[axis] > 1)?;
        let side_by_side = tensors.iter().flatten().all(|tensor| tensor.strides()[inner] == 1);
        let applies = side_by_side && self.shape[self.axis] == len && self.algorithm != Algorithm::Radix;
        applies.then(|| bitonic::Plan::across(self.key, self.x.len() / len, len, self.x.capabilities()))?
    }

    fn axis_last(&self, tensor: &Tensor) -> Tensor {
        tensor.with(tensor.layout.select((0..tensor.rank()).filter(|&axis| axis != self.axis).chain([self.axis])))
    }

    fn job(&self, keys: Rows, payload: Option<Rows>, values: Option<Rows>, second: Option<Rows>) -> Job {
        let outputs = Outputs { keys: values, values: second, payload, keep: self.shape[self.axis] };
        Job {
            op: self.op,
            lead: self.x.clone(),
            keys,
            key: self.key,
            counter: None,
            outputs,
            algorithm: self.algorithm,
        }
    }

    /// Whether the sorted axis of a tensor is worth making dense.
    fn is_scattered(&self, tensor: &Tensor) -> bool {
        let mut order = tensor.layout.order().into_iter();
        tensor.len() >= WORTH_A_COPY
            && tensor.shape()[self.axis] > 1
            && order.find(|&axis| tensor.shape()[axis] > 1) != Some(self.axis)
    }

    fn run_rows(
        &self,
        x: &Tensor,
        payload: Option<&Tensor>,
        values: Option<&Tensor>,
        second: Option<&Tensor>,
    ) -> Result<()> {
        // Each tensor with the sorted axis last, and the dense one that stands in for it, if any.
        let rows = |tensor: &Tensor| -> Result<(Tensor, Option<Tensor>)> {
            let view = self.axis_last(tensor);
            let dense = self.is_scattered(tensor).then(|| x.allocate(self.op, view.dtype, view.shape())).transpose()?;
            Ok((view, dense))
        };
        let optional = |tensor: Option<&Tensor>| tensor.map(rows).transpose();
        let (keys, payload, values, second) = (rows(x)?, optional(payload)?, optional(values)?, optional(second)?);
        let used = |(view, dense): &(Tensor, Option<Tensor>)| Rows {
            is_scratch: dense.is_some(),
            ..dense.as_ref().unwrap_or(view).into()
        };

        for (view, dense) in [&keys].into_iter().chain(&payload) {
            dense.iter().try_for_each(|dense| copy(view, dense))?;
        }
        let [values_rows, second_rows, payload] = [&values, &second, &payload].map(|tensor| tensor.as_ref().map(used));
        super::top_k::run(&self.job(used(&keys), payload, values_rows, second_rows))?;
        for (view, dense) in values.iter().chain(&second) {
            dense.iter().try_for_each(|dense| copy(dense, view))?;
        }
        Ok(())
    }
}
