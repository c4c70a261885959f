//! The one description of an operation: its options, its operands and results, its reference, and its calls.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{bail, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::fused::Map;
use super::reference::{self, Expected, Formula, View};
use super::sampling::Sampling;
use super::tolerance::Arithmetic;
use crate::{
    Activation, Binary, Client, Dense, Interpolate, InterpolateMode, Normalize, Reduce, ReduceOp, Resize, ResizeMode,
    Result, Scan, ScanOp, Scatter, ScatterOp, Side, Sort, SortInPlace, SortIndices, Tensor, TopK, Untile, Upsample,
    UpsampleMode,
};

/// An operation and its options.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(remote = "Self", tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Op {
    Binary(Binary),
    Upsample(Upsample),
    Resize(Resize),
    Interpolate(Interpolate),
    UpsampleBackward(Backward<Upsample>),
    ResizeBackward(Backward<Resize>),
    InterpolateBackward(Backward<Interpolate>),
    Permute {
        axes: Vec<isize>,
        activation: Option<Activation>,
    },
    // The braces matter: a unit variant would let unknown fields through.
    Contiguous {},
    PackNc4hw4 {},
    UnpackNc4hw4 {
        channels: usize,
    },
    Tile4x4 {},
    Untile4x4(Untile),
    Sort(Sort),
    SortValues(Sort),
    Argsort(Sort),
    SortPairs(Sort),
    TopK(TopK),
    SortIndices(SortIndices),
    SortPairsInPlace(InPlace),
    Scan(Scan),
    Gather {
        axis: isize,
    },
    GatherElements {
        axis: isize,
    },
    Scatter(Scatter),
    ScatterElements(Scatter),
    Compress {},
    Nonzero {},
    SearchSorted {
        #[serde(default)]
        right: bool,
    },
    Bincount {
        bins: usize,
    },
    Reduce(Reduce),
    Dense(Dense),
    Map(Map),
    Softmax {
        axis: isize,
        #[serde(default)]
        log: bool,
    },
    Normalize(Normalize),
    Random {
        shape: Vec<usize>,
    },
    Sample(Sampling),
    /// A softmax or a norm of an expression.
    #[serde(skip)]
    RowsOf {
        op: Box<Op>,
        of: Formula,
    },
    #[serde(skip)]
    ReduceOf {
        options: Reduce,
        of: Formula,
    },
    /// A resize, and then an expression of its result `y`.
    #[serde(skip)]
    Then {
        resize: Box<Op>,
        then: Formula,
    },
    /// An operation whose results are row-major, whatever its operands are.
    #[serde(skip)]
    RowMajor(Box<Op>),
}

/// The options of a resize, and the shape of the input whose gradient is wanted.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "serde_json::Map<String, Value>", bound(deserialize = "T: DeserializeOwned"))]
pub struct Backward<T> {
    pub input_shape: Vec<usize>,
    #[serde(flatten)]
    pub options: T,
}

// In reading, `#[serde(flatten)]` would let unknown fields through.
impl<T: DeserializeOwned> TryFrom<serde_json::Map<String, Value>> for Backward<T> {
    type Error = serde_json::Error;

    fn try_from(mut fields: serde_json::Map<String, Value>) -> Result<Self, Self::Error> {
        let missing = || <serde_json::Error as serde::de::Error>::missing_field("input_shape");
        let input_shape = serde_json::from_value(fields.remove("input_shape").ok_or_else(missing)?)?;
        Ok(Self { input_shape, options: serde_json::from_value(Value::Object(fields))? })
    }
}

/// The options of a sort in place, as files give them: with an `axis`, which a list leaves no choice of.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(try_from = "serde_json::Map<String, Value>")]
pub struct InPlace(pub SortInPlace);

impl TryFrom<serde_json::Map<String, Value>> for InPlace {
    type Error = anyhow::Error;

    fn try_from(mut fields: serde_json::Map<String, Value>) -> anyhow::Result<Self> {
        ensure!(fields.remove("axis").is_none_or(|axis| axis == 0 || axis == -1), "`axis` of a list must be 0 or -1");
        Ok(Self(serde_json::from_value(Value::Object(fields))?))
    }
}

/// The names of an operation's operands, in the order of its function's arguments, and of its results.
pub struct Signature<'a> {
    pub operands: Vec<&'a str>,
    /// The operands after so many are optional.
    pub required: usize,
    pub results: Vec<&'a str>,
}

impl Op {
    pub fn signature(&self) -> Signature<'_> {
        let names = self.names();
        let (operands, required, results): (&[&str], _, &[&str]) = match self {
            Self::Binary(_) => (&["a", "b"], 2, &["out"]),
            Self::Permute { .. } | Self::Untile4x4(_) => (&["x", "bias"], 1, &["out"]),
            Self::Sort(_) | Self::TopK(_) => (&["x"], 1, &["values", "indices"]),
            Self::SortValues(_) => (&["x"], 1, &["values"]),
            Self::Argsort(_) => (&["x"], 1, &["indices"]),
            Self::SortPairs(_) => (&["x", "payload"], 2, &["values", "payload"]),
            Self::SortIndices(_) => (&["keys", "indices", "counter"], 2, &["indices"]),
            Self::SortPairsInPlace(_) => (&["x", "payload", "counter"], 2, &["values", "payload"]),
            Self::Gather { .. } | Self::GatherElements { .. } => (&["x", "indices"], 2, &["out"]),
            Self::Scatter(_) | Self::ScatterElements(_) => (&["x", "indices", "updates"], 3, &["out"]),
            Self::Compress {} => (&["x", "mask"], 2, &["out", "count"]),
            Self::Nonzero {} => (&["x"], 1, &["indices", "count"]),
            Self::SearchSorted { .. } => (&["sorted", "values"], 2, &["out"]),
            Self::Dense(_) => (&["x", "weights", "bias"], 2, &["out"]),
            Self::Map(map) => (&names, names.len(), &Vec::from_iter(map.outputs.keys().map(String::as_str))),
            Self::Normalize(_) => (&["x", "weight", "bias"], 1, &["out"]),
            Self::Random { .. } => (&["state"], 1, &["out"]),
            Self::Sample(options) => (&options.operands(), options.operands().len(), &["tokens"]),
            Self::RowsOf { op, .. } => (&[&names, &op.signature().operands[1..]].concat(), names.len(), &["out"]),
            Self::ReduceOf { .. } => (&names, names.len(), &["out"]),
            Self::Then { .. } => (&[&["x"], &names[1..]].concat(), names.len(), &["out"]),
            Self::RowMajor(op) => return op.signature(),
            _ => (&["x"], 1, &["out"]),
        };
        Signature { operands: operands.to_vec(), required, results: results.to_vec() }
    }

    /// The operation that takes some named operands, and those in its order. Refuses one that it cannot take, and the
    /// lack of one that it needs.
    pub fn in_order<T>(&self, mut named: BTreeMap<String, T>) -> anyhow::Result<(Self, Vec<T>)> {
        let mut op = self.clone();
        if let Self::Sample(options) = if let Self::RowMajor(op) = &mut op { op } else { &mut op } {
            options.adopt(|name| named.contains_key(name))?;
        }
        let Signature { operands, required, .. } = op.signature();
        self.formulas().into_iter().flat_map(Formula::parts).try_for_each(Formula::expect_valid)?;
        for name in named.keys() {
            ensure!(operands.contains(&name.as_str()), "unknown operand `{name}`, expected {}", operands.join(", "));
        }
        for name in &operands[..required] {
            ensure!(named.contains_key(*name), "missing operand `{name}`");
        }
        let given = Vec::from_iter(operands.iter().map_while(|name| named.remove(*name)));
        if let Some(name) = named.keys().next() {
            bail!("operand `{name}` needs `{}`", operands[given.len()]);
        }
        Ok((op, given))
    }

    /// What it computes with so many operands, which decides its tolerance.
    pub fn arithmetic(&self, operands: usize) -> Arithmetic {
        use InterpolateMode::{Nearest, NearestExact};
        match self {
            Self::Binary(op) => Arithmetic::Binary(*op),
            Self::Upsample(Upsample { mode: UpsampleMode::Nearest, .. })
            | Self::Resize(Resize { mode: ResizeMode::Nearest, .. })
            | Self::Interpolate(Interpolate { mode: Nearest | NearestExact, .. }) => Arithmetic::None,
            Self::Upsample(_) | Self::Resize(_) | Self::Interpolate(_) => Arithmetic::Filter,
            Self::UpsampleBackward(_) | Self::ResizeBackward(_) | Self::InterpolateBackward(_) => Arithmetic::Gradient,
            Self::Permute { activation: None, .. } | Self::Untile4x4(_) if operands == 1 => Arithmetic::None,
            Self::Permute { activation, .. } => Arithmetic::Bias(*activation),
            Self::Untile4x4(_) => Arithmetic::Bias(None),
            Self::Contiguous {} | Self::PackNc4hw4 {} | Self::UnpackNc4hw4 { .. } => Arithmetic::None,
            Self::Sort(_) | Self::SortValues(_) | Self::Argsort(_) | Self::SortPairs(_) => Arithmetic::None,
            Self::Tile4x4 {} | Self::TopK(_) | Self::SortIndices(_) | Self::SortPairsInPlace(_) => Arithmetic::None,
            Self::Gather { .. } | Self::GatherElements { .. } | Self::Compress {} | Self::Nonzero {} => {
                Arithmetic::None
            }
            Self::SearchSorted { .. } | Self::Bincount { .. } => Arithmetic::None,
            Self::Scan(options) => Arithmetic::Reduce(match options.kind {
                ScanOp::Sum => ReduceOp::Sum,
                ScanOp::Prod => ReduceOp::Prod,
                ScanOp::Min => ReduceOp::Min,
                ScanOp::Max => ReduceOp::Max,
            }),
            Self::Scatter(options) | Self::ScatterElements(options) => match options.reduce {
                ScatterOp::Replace => Arithmetic::None,
                ScatterOp::Add => Arithmetic::Reduce(ReduceOp::Sum),
                ScatterOp::Min => Arithmetic::Reduce(ReduceOp::Min),
                ScatterOp::Max => Arithmetic::Reduce(ReduceOp::Max),
            },
            Self::Reduce(options) if options.axes.is_empty() => Arithmetic::Cast,
            Self::Map(_) | Self::Then { .. } => Arithmetic::Expression,
            Self::RowMajor(op) | Self::RowsOf { op, .. } => op.arithmetic(operands),
            Self::Softmax { log, .. } => Arithmetic::Softmax { log: *log },
            Self::Normalize(_) => Arithmetic::Norm,
            Self::Random { .. } => Arithmetic::None,
            Self::Sample(_) => Arithmetic::Draw,
            Self::Reduce(options) | Self::ReduceOf { options, .. } => Arithmetic::Reduce(options.kind),
            Self::Dense(options) => Arithmetic::Dense(*options),
        }
    }

    /// The types, shapes and elements of the right results. The library must take the operands.
    pub fn reference<'a>(&self, operands: &[View<'a>]) -> Vec<Expected<'a>> {
        let (second, third) = (operands.get(1).cloned(), operands.get(2).cloned());
        let (x, other) = (|| operands[0].clone(), || operands[1].clone());
        vec![match self {
            Self::Binary(op) => reference::binary(*op, x(), other()),
            Self::Upsample(options) => reference::upsample(x(), options),
            Self::Resize(options) => reference::resize(x(), options),
            Self::Interpolate(options) => reference::interpolate(x(), options),
            Self::UpsampleBackward(of) => reference::upsample_backward(x(), &of.input_shape, &of.options),
            Self::ResizeBackward(of) => reference::resize_backward(x(), &of.input_shape, &of.options),
            Self::InterpolateBackward(of) => reference::interpolate_backward(x(), &of.input_shape, &of.options),
            Self::Permute { axes, activation } => reference::permute(x(), axes, second, *activation),
            Self::Contiguous {} => x().into(),
            Self::PackNc4hw4 {} => reference::pack_nc4hw4(x()),
            Self::UnpackNc4hw4 { channels } => reference::unpack_nc4hw4(x(), *channels),
            Self::Tile4x4 {} => reference::tile4x4(x()),
            Self::Untile4x4(options) => reference::untile4x4(x(), second, *options),
            Self::Sort(options) => return both(reference::sort(x(), *options)),
            Self::SortValues(options) => reference::sort(x(), *options).0,
            Self::Argsort(options) => reference::sort(x(), *options).1,
            Self::SortPairs(options) => return both(reference::sort_pairs(x(), other(), *options)),
            Self::TopK(options) => return both(reference::top_k(x(), *options)),
            Self::SortIndices(options) => reference::sort_indices(x(), other(), third, *options),
            Self::SortPairsInPlace(of) => return both(reference::sort_pairs_in_place(x(), other(), third, of.0)),
            Self::Scan(options) => reference::scan(x(), *options),
            Self::Gather { axis } => reference::gather(x(), other(), *axis),
            Self::GatherElements { axis } => reference::gather_elements(x(), other(), *axis),
            Self::Scatter(options) => reference::scatter(x(), other(), operands[2].clone(), *options),
            Self::ScatterElements(options) => reference::scatter_elements(x(), other(), operands[2].clone(), *options),
            Self::Compress {} => return both(reference::compress(x(), other())),
            Self::Nonzero {} => return both(reference::nonzero(x())),
            Self::SearchSorted { right } => reference::search_sorted(x(), other(), side(*right)),
            Self::Bincount { bins } => reference::bincount(x(), *bins),
            Self::Reduce(options) => reference::reduce(x(), options),
            Self::Dense(options) => reference::dense(x(), other(), third, *options),
            Self::Map(_) | Self::Then { .. } => return self.terms(operands).into_iter().map(Expected::from).collect(),
            Self::ReduceOf { options, of } => reference::reduce_of(
                of,
                self.names().into_iter().zip(operands.iter().cloned().map(Expected::from)).collect(),
                options,
            ),
            Self::Softmax { axis, log } => reference::softmax(x(), *axis, *log),
            Self::Normalize(options) => reference::normalize(x(), second, third, options),
            Self::RowsOf { op, .. } => self.rowwise_reference(op, operands),
            Self::Random { shape } => reference::random(x(), shape),
            Self::Sample(options) => {
                let draws = Vec::from_iter((0..x().shape()[0]).map(|row| options.draw(operands, row)));
                reference::sample(x(), move |row| draws[row])
            }
            Self::RowMajor(op) => return op.reference(operands),
        }]
    }

    /// Calls the allocating form. An operation that works in place gets a copy.
    pub fn allocate(&self, client: &Client, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        let (x, second, third) = (|| &operands[0], operands.get(1), operands.get(2));
        Ok(vec![match self {
            Self::Binary(op) => crate::binary(*op, x(), &operands[1]),
            Self::Upsample(options) => crate::upsample(x(), options),
            Self::Resize(options) => crate::resize(x(), options),
            Self::Interpolate(options) => crate::interpolate(x(), options),
            Self::UpsampleBackward(of) => crate::upsample_backward(x(), &of.input_shape, &of.options),
            Self::ResizeBackward(of) => crate::resize_backward(x(), &of.input_shape, &of.options),
            Self::InterpolateBackward(of) => crate::interpolate_backward(x(), &of.input_shape, &of.options),
            Self::Permute { axes, activation: None } if second.is_none() => crate::permute(x(), axes),
            Self::Permute { axes, activation } => crate::permute_fused(x(), axes, second, *activation),
            Self::Contiguous {} => crate::contiguous(x()),
            Self::PackNc4hw4 {} => crate::pack_nc4hw4(x()),
            Self::UnpackNc4hw4 { channels } => crate::unpack_nc4hw4(x(), *channels),
            Self::Tile4x4 {} => crate::tile4x4(x()),
            Self::Untile4x4(options) => crate::untile4x4(x(), second, *options),
            Self::Sort(options) => return crate::sort(x(), *options).map(both),
            Self::SortValues(options) => crate::sort_values(x(), *options),
            Self::Argsort(options) => crate::argsort(x(), *options),
            Self::SortPairs(options) => return crate::sort_pairs(x(), &operands[1], *options).map(both),
            Self::TopK(options) => return crate::top_k(x(), *options).map(both),
            Self::SortIndices(_) | Self::SortPairsInPlace(_) => {
                let copies = operands[self.in_place()].iter().map(crate::contiguous).collect::<Result<Vec<_>>>()?;
                return self.write(operands, &copies).map(|()| copies);
            }
            Self::Scan(options) => crate::scan(x(), *options),
            Self::Gather { axis } => crate::gather(x(), &operands[1], *axis),
            Self::GatherElements { axis } => crate::gather_elements(x(), &operands[1], *axis),
            Self::Scatter(options) => crate::scatter(x(), &operands[1], &operands[2], *options),
            Self::ScatterElements(options) => crate::scatter_elements(x(), &operands[1], &operands[2], *options),
            Self::Compress {} => return crate::compress(x(), &operands[1]).map(both),
            Self::Nonzero {} => return crate::nonzero(x()).map(both),
            Self::SearchSorted { right } => crate::search_sorted(x(), &operands[1], side(*right)),
            Self::Bincount { bins } => crate::bincount(x(), *bins),
            Self::Reduce(options) => crate::reduce(x(), options),
            Self::Dense(options) => crate::dense(x(), &operands[1], third, *options),
            Self::Map(_) | Self::Then { .. } => return self.evaluate(client, operands),
            Self::ReduceOf { options, .. } => crate::reduce(&self.expressions(operands)?[0], options),
            Self::Softmax { .. } | Self::Normalize(_) | Self::RowsOf { .. } => self.rowwise(operands),
            Self::Random { shape } => crate::random(x(), shape),
            Self::Sample(options) => crate::sample(x(), &operands[1], options.options(operands)),
            Self::RowMajor(op) => {
                let like = |result: Tensor| result.allocate("row_major", result.dtype(), result.shape());
                let outputs = super::record(false, || op.allocate(client, operands))
                    .0?
                    .into_iter()
                    .map(like)
                    .collect::<Result<Vec<_>>>()?;
                return op.write(operands, &outputs).map(|()| outputs);
            }
        }?])
    }

    /// Calls the `_into` form, with one output for each result.
    pub fn write(&self, operands: &[Tensor], outputs: &[Tensor]) -> Result<()> {
        let (x, second, third, out) = (|| &operands[0], operands.get(1), operands.get(2), &outputs[0]);
        match self {
            Self::Binary(op) => crate::binary_into(*op, x(), &operands[1], out),
            Self::Upsample(options) => crate::upsample_into(x(), options, out),
            Self::Resize(options) => crate::resize_into(x(), options, out),
            Self::Interpolate(options) => crate::interpolate_into(x(), options, out),
            Self::UpsampleBackward(of) => crate::upsample_backward_into(x(), &of.options, out),
            Self::ResizeBackward(of) => crate::resize_backward_into(x(), &of.options, out),
            Self::InterpolateBackward(of) => crate::interpolate_backward_into(x(), &of.options, out),
            Self::Permute { axes, activation: None } if second.is_none() => crate::permute_into(x(), axes, out),
            Self::Permute { axes, activation } => crate::permute_fused_into(x(), axes, second, *activation, out),
            Self::Contiguous {} => crate::copy_into(x(), out),
            Self::PackNc4hw4 {} => crate::pack_nc4hw4_into(x(), out),
            Self::UnpackNc4hw4 { channels } => crate::unpack_nc4hw4_into(x(), *channels, out),
            Self::Tile4x4 {} => crate::tile4x4_into(x(), out),
            Self::Untile4x4(options) => crate::untile4x4_into(x(), second, *options, out),
            Self::Sort(options) | Self::SortValues(options) => {
                crate::sort_into(x(), *options, Some(out), outputs.get(1))
            }
            Self::Argsort(options) => crate::sort_into(x(), *options, None, Some(out)),
            Self::SortPairs(options) => crate::sort_pairs_into(x(), &operands[1], *options, out, &outputs[1]),
            Self::TopK(options) => crate::top_k_into(x(), *options, Some(out), outputs.get(1)),
            Self::SortIndices(options) => crate::sort_indices(x(), out, third, *options),
            Self::SortPairsInPlace(options) => crate::sort_pairs_in_place(out, &outputs[1], third, options.0),
            Self::Scan(options) => crate::scan_into(x(), *options, out),
            Self::Gather { axis } => crate::gather_into(x(), &operands[1], *axis, out),
            Self::GatherElements { axis } => crate::gather_elements_into(x(), &operands[1], *axis, out),
            Self::Scatter(options) => crate::scatter_into(x(), &operands[1], &operands[2], *options, out),
            Self::ScatterElements(of) => crate::scatter_elements_into(x(), &operands[1], &operands[2], *of, out),
            Self::Compress {} => crate::compress_into(x(), &operands[1], out, &outputs[1]),
            Self::Nonzero {} => crate::nonzero_into(x(), out, &outputs[1]),
            Self::SearchSorted { right } => crate::search_sorted_into(x(), &operands[1], side(*right), out),
            Self::Bincount { .. } => crate::bincount_into(x(), out),
            Self::Reduce(options) => crate::reduce_into(x(), options, out),
            Self::Dense(options) => crate::dense_into(x(), &operands[1], third, *options, out),
            Self::Map(_) | Self::Then { .. } => self.evaluate_into(operands, outputs),
            Self::ReduceOf { options, .. } => crate::reduce_into(&self.expressions(operands)?[0], options, out),
            Self::Softmax { .. } | Self::Normalize(_) | Self::RowsOf { .. } => self.rowwise_into(operands, out),
            Self::Random { .. } => crate::random_into(x(), out),
            Self::Sample(options) => crate::sample_into(x(), &operands[1], options.options(operands), out),
            Self::RowMajor(op) => op.write(operands, outputs),
        }
    }

    /// For an operation that works in place: the operands that its outputs must start as copies of.
    pub fn in_place(&self) -> Range<usize> {
        match self {
            Self::SortIndices(_) => 1..2,
            Self::SortPairsInPlace(_) => 0..2,
            _ => 0..0,
        }
    }

    /// The gradient of this resize, for an input of `input_shape`.
    pub fn backward(self, input_shape: Vec<usize>) -> Self {
        match self {
            Self::Upsample(options) => Self::UpsampleBackward(Backward { input_shape, options }),
            Self::Resize(options) => Self::ResizeBackward(Backward { input_shape, options }),
            Self::Interpolate(options) => Self::InterpolateBackward(Backward { input_shape, options }),
            other => panic!("{other:?} is no resize"),
        }
    }
}

fn side(right: bool) -> Side {
    if right { Side::Right } else { Side::Left }
}

fn both<T>((first, second): (T, T)) -> Vec<T> {
    vec![first, second]
}
