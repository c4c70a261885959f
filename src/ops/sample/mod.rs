//! Drawing tokens from a language model's logits.

mod launch;
mod plan;

use std::borrow::Borrow;

use self::launch::Call;
use self::plan::{MAX_TOKENS, Plan, Problem};
use crate::error::{Text, expect_option, expect_within};
use crate::ops::validate::positions;
use crate::{DType, Expr, ReduceOp, Result, Tensor, contiguous, reduce, reduce_into};

const OP: &str = "sample";

/// An option of [`Sample`]. A number or a `&Tensor` converts into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "options are not kept in bulk")]
pub enum Setting<T> {
    /// One value for all rows.
    All(T),
    /// A list on the device, with a value for each row: `u32`s for `top_k`, and otherwise `f32`s.
    PerRow(Tensor),
}

impl From<f32> for Setting<f32> {
    fn from(value: f32) -> Self {
        Self::All(value)
    }
}

impl From<usize> for Setting<usize> {
    fn from(value: usize) -> Self {
        Self::All(value)
    }
}

impl<T> From<&Tensor> for Setting<T> {
    fn from(list: &Tensor) -> Self {
        Self::PerRow(list.clone())
    }
}

impl<T: Copy> Setting<T> {
    fn value(&self) -> Option<T> {
        if let Self::All(value) = self { Some(*value) } else { None }
    }

    fn list(&self) -> Option<&Tensor> {
        if let Self::PerRow(list) = self { Some(list) } else { None }
    }
}

/// The options of [`sample`](crate::sample), in the order in which they apply. The default keeps every token.
#[derive(Clone, Debug)]
pub struct Sample {
    /// It divides the logits. One that is not positive draws the first greatest.
    pub temperature: Setting<f32>,
    /// Keeps so many of the likeliest, or all if it is 0.
    pub top_k: Setting<usize>,
    /// Keeps the fewest of those whose share of them reaches this, and at least one.
    pub top_p: Setting<f32>,
    /// Keeps those with at least this times the greatest probability.
    pub min_p: Setting<f32>,
}

impl Default for Sample {
    fn default() -> Self {
        Self { temperature: 1.0.into(), top_k: 0.into(), top_p: 1.0.into(), min_p: 0.0.into() }
    }
}

impl Sample {
    /// With another `temperature`.
    pub fn temperature(self, temperature: impl Into<Setting<f32>>) -> Self {
        Self { temperature: temperature.into(), ..self }
    }

    /// With another `top_k`.
    pub fn top_k(self, top_k: impl Into<Setting<usize>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// With another `top_p`.
    pub fn top_p(self, top_p: impl Into<Setting<f32>>) -> Self {
        Self { top_p: top_p.into(), ..self }
    }

    /// With another `min_p`.
    pub fn min_p(self, min_p: impl Into<Setting<f32>>) -> Self {
        Self { min_p: min_p.into(), ..self }
    }

    /// With copies of its lists, for a call that is made later.
    #[cfg(feature = "burn")]
    pub(crate) fn snapshot(&self) -> Result<Self> {
        fn copied<T: Copy>(setting: &Setting<T>) -> Result<Setting<T>> {
            let Setting::PerRow(list) = setting else { return Ok(setting.clone()) };
            let copy = list.allocate(OP, list.dtype, list.shape())?;
            crate::copy_into(list, &copy).map(|()| Setting::PerRow(copy))
        }
        let Self { temperature, top_k, top_p, min_p } = self;
        Ok(Self {
            temperature: copied(temperature)?,
            top_k: copied(top_k)?,
            top_p: copied(top_p)?,
            min_p: copied(min_p)?,
        })
    }

    fn lists(&self) -> [(Text, Option<&Tensor>); 4] {
        let Self { temperature, top_k, top_p, min_p } = self;
        [("temperature", temperature.list()), ("top_k", top_k.list()), ("top_p", top_p.list()), ("min_p", min_p.list())]
    }
}

/// A `u32` token for each row of `logits`, which is `[B, V]`. `uniform` has an `f32` in [0, 1) for each, as from
/// [`random`](crate::random).
///
/// The token is the first kept one, by position, at which the running share of the kept probability exceeds `uniform`.
/// It does not depend on the rows beside it.
///
/// ```
/// use cubeops::{Sample, Tensor, sample};
/// # let client = cubeops::connect("auto")?;
/// let logits = Tensor::from_slice(&client, &[0.0f32, 3.0, 1.0, 3.0], [4])?.broadcast_to([2, 4])?;
/// let uniform = Tensor::from_slice(&client, &[0.7f32, 0.7], [2])?;
/// let temperatures = Tensor::from_slice(&client, &[0.8f32, 0.0], [2])?;
/// let tokens = sample(&logits, &uniform, Sample::default().temperature(&temperatures).top_k(2))?;
/// assert_eq!(tokens.to_vec::<u32>()?, [3, 1]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn sample(logits: &Tensor, uniform: &Tensor, options: impl Borrow<Sample>) -> Result<Tensor> {
    run(logits, uniform, options.borrow(), None)
}

/// As [`sample`], into `tokens`, which may be `u32`, `i32` or `i64`.
pub fn sample_into(logits: &Tensor, uniform: &Tensor, options: impl Borrow<Sample>, tokens: &Tensor) -> Result<()> {
    run(logits, uniform, options.borrow(), Some(tokens)).map(drop)
}

/// The result, or the view to write it through.
fn validate(logits: &Tensor, uniform: &Tensor, options: &Sample, tokens: Option<&Tensor>) -> Result<Tensor> {
    logits.expect_type(OP, "logits", logits.dtype.is_float(), "a float")?;
    logits.expect_form(OP, "logits", logits.rank() == 2, "[B, V]: `unsqueeze` a single row")?;
    logits.expect_form(OP, "logits", logits.shape()[1] > 0, "of at least one token a row")?;
    logits.capabilities().require(OP, logits.dtype, false)?;
    let (rows, len) = (logits.shape()[0], logits.shape()[1]);
    expect_within(OP, len as u128, "tokens in a row", MAX_TOKENS as u128)?;
    let inputs = [&[("logits", Some(logits)), ("uniform", Some(uniform))], &options.lists()[..]].concat();
    for (name, list) in inputs[1..].iter().filter_map(|&(name, list)| Some((name, list?))) {
        list.expect_beside(OP, name, logits)?;
        let (dtype, expected) = match name {
            "uniform" => (DType::F32, "f32, as `random` gives"),
            "top_k" => (DType::U32, "u32"),
            _ => (DType::F32, "f32"),
        };
        list.expect_type(OP, name, list.dtype == dtype, expected)?;
        list.expect_shape(OP, name, &[rows])?;
    }
    if let Some(temperature) = options.temperature.value() {
        expect_option(OP, "temperature", temperature, !temperature.is_nan(), "a number")?;
    }
    for (name, share) in [("top_p", options.top_p.value()), ("min_p", options.min_p.value())] {
        share.map_or(Ok(()), |share| expect_option(OP, name, share, (0.0..=1.0).contains(&share), "from 0 to 1"))?;
    }
    positions(OP, ("tokens", tokens), len, &[rows], &inputs)
}

fn run(logits: &Tensor, uniform: &Tensor, options: &Sample, tokens: Option<&Tensor>) -> Result<Tensor> {
    let tokens = validate(logits, uniform, options, tokens)?;
    if tokens.is_empty() {
        return Ok(tokens);
    }
    if matches!(options.temperature.value(), Some(..=0.0)) {
        return reduce_into(without_nans(logits), ReduceOp::ArgMax.over([1]), &tokens).map(|()| tokens);
    }
    let (logits, len) = (&readable(logits)?, logits.shape()[1]);
    let keeps_all = options.top_k.value().is_some_and(|k| k >= len);
    let options = &if keeps_all { options.clone().top_k(0) } else { options.clone() };
    let problem = Problem { len, top_k: options.top_k.value(), top_p: options.top_p.value() != Some(1.0) };
    Call { logits, uniform, options, tokens: &tokens }.launch(Plan::new(problem, logits.capabilities()))?;
    Ok(tokens)
}

fn without_nans(logits: &Tensor) -> Expr {
    logits.is_nan().if_else(f64::NEG_INFINITY, logits)
}

/// Dense rows of at most 32 bits, with the same probabilities.
fn readable(logits: &Tensor) -> Result<Tensor> {
    let mut logits = logits.clone();
    if logits.dtype == DType::F64 {
        let peaks = reduce(without_nans(&logits), ReduceOp::Max.over([1]))?;
        logits = logits.is_inf().if_else(&logits, &logits - &peaks.unsqueeze(1)?).cast(DType::F32).eval()?;
    }
    if logits.shape()[1] > 1 && logits.strides()[1] != 1 { contiguous(&logits) } else { Ok(logits) }
}
