//! The one description of an operation, as case files and workloads give it, and its calls into the library.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cubeops::{
    Activation, Binary, Dense, Interpolate, Reduce, Resize, Sort, SortIndices, Tensor, TopK, Untile, Upsample,
};
use serde::Deserialize;
use serde_json::{Map, Value};

/// An operation and its options.
#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case", deny_unknown_fields)]
pub enum Op {
    Binary(Binary),
    Upsample(Upsample),
    Resize(Resize),
    Interpolate(Interpolate),
    InterpolateBackward(Backward),
    Permute { axes: Vec<isize>, activation: Option<Activation> },
    // The braces matter: a unit variant would let unknown fields through.
    PackNc4hw4 {},
    UnpackNc4hw4 { channels: usize },
    Tile4x4 {},
    Untile4x4(Untile),
    Sort(Sort),
    SortPairs(Sort),
    TopK(TopK),
    SortIndices(SortIndices),
    Reduce(Reduce),
    Dense(Dense),
}

/// The options of `interpolate`, and the shape of the input whose gradient is wanted.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Map<String, Value>")]
pub struct Backward {
    pub input_shape: Vec<usize>,
    pub options: Interpolate,
}

// `#[serde(flatten)]` would let unknown fields through.
impl TryFrom<Map<String, Value>> for Backward {
    type Error = serde_json::Error;

    fn try_from(mut fields: Map<String, Value>) -> Result<Self, Self::Error> {
        let missing = || <serde_json::Error as serde::de::Error>::missing_field("input_shape");
        let input_shape = serde_json::from_value(fields.remove("input_shape").ok_or_else(missing)?)?;
        Ok(Self { input_shape, options: serde_json::from_value(Value::Object(fields))? })
    }
}

impl Op {
    /// Refuses operands that this operation does not take, and the lack of one that it needs.
    pub fn check_operands<T>(&self, operands: &BTreeMap<String, T>) -> Result<()> {
        let (required, optional): (&[&str], &[&str]) = match self {
            Self::Binary(_) => (&["a", "b"], &[]),
            Self::Permute { .. } | Self::Untile4x4(_) => (&["x"], &["bias"]),
            Self::SortPairs(_) => (&["x", "payload"], &[]),
            Self::SortIndices(_) => (&["keys", "indices"], &["counter"]),
            Self::Dense(_) => (&["x", "weights"], &["bias"]),
            _ => (&["x"], &[]),
        };
        let known = [required, optional].concat();
        for name in operands.keys() {
            ensure!(known.contains(&name.as_str()), "unknown operand `{name}`, expected {}", known.join(", "));
        }
        for name in required {
            ensure!(operands.contains_key(*name), "missing operand `{name}`");
        }
        Ok(())
    }

    /// The names of its results, in the order that a [`Call`] gives them.
    pub fn results(&self) -> &'static [&'static str] {
        match self {
            Self::Sort(_) | Self::TopK(_) => &["values", "indices"],
            Self::SortPairs(_) => &["values", "payload"],
            Self::SortIndices(_) => &["indices"],
            _ => &["out"],
        }
    }
}

/// An operation whose operands are on a device.
pub struct Call<'a> {
    pub op: &'a Op,
    /// They have passed [`Op::check_operands`], and no call changes them.
    pub inputs: BTreeMap<String, Tensor>,
    /// For `sort_indices`, which works in place: a second `indices`, in the same view of another buffer.
    pub spare: Option<Tensor>,
}

impl Call<'_> {
    /// The allocating form.
    pub fn allocating(&self) -> cubeops::Result<Vec<Tensor>> {
        let input = |name: &str| &self.inputs[name];
        let bias = self.inputs.get("bias");
        let out = match self.op {
            Op::Binary(op) => cubeops::binary(*op, input("a"), input("b")),
            Op::Upsample(options) => cubeops::upsample(input("x"), options),
            Op::Resize(options) => cubeops::resize(input("x"), options),
            Op::Interpolate(options) => cubeops::interpolate(input("x"), options),
            Op::InterpolateBackward(Backward { input_shape, options }) => {
                cubeops::interpolate_backward(input("x"), input_shape, options)
            }
            Op::Permute { axes, activation } => cubeops::permute_fused(input("x"), axes, bias, *activation),
            Op::PackNc4hw4 {} => cubeops::pack_nc4hw4(input("x")),
            Op::UnpackNc4hw4 { channels } => cubeops::unpack_nc4hw4(input("x"), *channels),
            Op::Tile4x4 {} => cubeops::tile4x4(input("x")),
            Op::Untile4x4(options) => cubeops::untile4x4(input("x"), bias, *options),
            Op::Sort(options) => return cubeops::sort(input("x"), *options).map(both),
            Op::SortPairs(options) => return cubeops::sort_pairs(input("x"), input("payload"), *options).map(both),
            Op::TopK(options) => return cubeops::top_k(input("x"), *options).map(both),
            Op::SortIndices(options) => {
                let list = self.spare.clone().expect("sort_indices has a spare list");
                cubeops::sort_indices(input("keys"), &list, self.inputs.get("counter"), *options).map(|()| list)
            }
            Op::Reduce(options) => cubeops::reduce(input("x"), options),
            Op::Dense(options) => cubeops::dense(input("x"), input("weights"), bias, *options),
        };
        Ok(vec![out?])
    }

    /// The `_into` form, with one output for each result.
    pub fn write_into(&self, outputs: &[Tensor]) -> cubeops::Result<()> {
        let input = |name: &str| &self.inputs[name];
        let (bias, out) = (self.inputs.get("bias"), &outputs[0]);
        match self.op {
            Op::Binary(op) => cubeops::binary_into(*op, input("a"), input("b"), out),
            Op::Upsample(options) => cubeops::upsample_into(input("x"), options, out),
            Op::Resize(options) => cubeops::resize_into(input("x"), options, out),
            Op::Interpolate(options) => cubeops::interpolate_into(input("x"), options, out),
            Op::InterpolateBackward(backward) => cubeops::interpolate_backward_into(input("x"), &backward.options, out),
            Op::Permute { axes, activation } => cubeops::permute_fused_into(input("x"), axes, bias, *activation, out),
            Op::PackNc4hw4 {} => cubeops::pack_nc4hw4_into(input("x"), out),
            Op::UnpackNc4hw4 { channels } => cubeops::unpack_nc4hw4_into(input("x"), *channels, out),
            Op::Tile4x4 {} => cubeops::tile4x4_into(input("x"), out),
            Op::Untile4x4(options) => cubeops::untile4x4_into(input("x"), bias, *options, out),
            Op::Sort(options) => cubeops::sort_into(input("x"), *options, Some(out), Some(&outputs[1])),
            Op::SortPairs(options) => {
                cubeops::sort_pairs_into(input("x"), input("payload"), *options, out, &outputs[1])
            }
            Op::TopK(options) => cubeops::top_k_into(input("x"), *options, Some(out), Some(&outputs[1])),
            Op::SortIndices(options) => {
                self.restore(outputs)?;
                cubeops::sort_indices(input("keys"), out, self.inputs.get("counter"), *options)
            }
            Op::Reduce(options) => cubeops::reduce_into(input("x"), options, out),
            Op::Dense(options) => cubeops::dense_into(input("x"), input("weights"), bias, *options, out),
        }
    }

    /// Whether [`write_into`](Self::write_into) starts with a [`restore`](Self::restore).
    pub fn in_place(&self) -> bool {
        self.spare.is_some()
    }

    /// Puts the unsorted indices back where `sort_indices` works on them.
    pub fn restore(&self, outputs: &[Tensor]) -> cubeops::Result<()> {
        cubeops::copy_into(&self.inputs["indices"], &outputs[0])
    }
}

/// A pair of results, as a list.
pub fn both<T>((first, second): (T, T)) -> Vec<T> {
    vec![first, second]
}
