//! The set that `cubeops verify` checks when it is given no path.
//!
//! Nearly every entry compiles a kernel, so each operator and mode appears about once and the types take turns.

use super::workload::{Input, Workload};
use crate::{Activation, BinaryOp, DType, ReduceOp, Scalar};
use serde_json::{Value, json};

const FLOATS: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const INTEGERS: [DType; 6] = [DType::I32, DType::U8, DType::I16, DType::U32, DType::I8, DType::U16];

pub fn workloads() -> Vec<Workload> {
    let mut suite = Suite(Vec::new());
    [
        Suite::binary,
        Suite::map,
        Suite::resize,
        Suite::layout,
        Suite::sort,
        Suite::reduce,
        Suite::scan,
        Suite::index,
        Suite::rows,
    ]
    .iter()
    .for_each(|add| add(&mut suite));
    suite.0
}

struct Suite(Vec<Workload>);

/// Integers are few and of both signs, so that ties, zero divisors and wild shift counts all come up.
fn input(dtype: DType, shape: &[usize]) -> Input {
    let range = dtype.is_integer().then_some(if dtype.is_signed() { [-40, 41] } else { [0, 81] });
    Input { range: range.map(|range| range.map(Scalar::Int)), ..Input::dense(dtype, shape) }
}

fn strided(dtype: DType, shape: &[usize], strides: &[usize]) -> Input {
    Input { strides: Some(strides.to_vec()), ..input(dtype, shape) }
}

fn in_range(low: i128, high: i128, shape: &[usize]) -> Input {
    Input { range: Some([low, high].map(Scalar::Int)), ..Input::dense(DType::U32, shape) }
}

impl Suite {
    fn add<const N: usize>(&mut self, op: Value, inputs: [(&str, Input); N]) {
        let name = format!("{op} on {} {:?}", inputs[0].1.dtype, inputs[0].1.shape);
        let op = serde_json::from_value(op).expect("the built-in operations are valid");
        let inputs = inputs.into_iter().map(|(name, input)| (name.to_owned(), input)).collect();
        self.0.push(Workload { name, op, inputs });
    }

    fn binary(&mut self) {
        use BinaryOp::{And, Atan2, MulSilu, Or, ShiftLeft, ShiftRight, Xor};
        let operands = |dtype: DType| [("a", input(dtype, &[3, 7, 33])), ("b", input(dtype, &[7, 33]))];
        for (turn, kind) in BinaryOp::ALL.into_iter().enumerate() {
            let op = json!({"op": "binary", "kind": kind});
            if !matches!(kind, And | Or | Xor | ShiftLeft | ShiftRight) {
                self.add(op.clone(), operands(FLOATS[turn % FLOATS.len()]));
            }
            if !matches!(kind, Atan2 | MulSilu) {
                self.add(op, operands(INTEGERS[turn % INTEGERS.len()]));
            }
        }
        for (activation, dtype) in Activation::ALL.into_iter().zip(FLOATS.into_iter().cycle()) {
            self.add(json!({"op": "binary", "kind": "add", "activation": activation}), operands(dtype));
        }
        for dtype in [DType::I64, DType::F64] {
            self.add(json!({"op": "binary", "kind": "mul"}), operands(dtype));
        }
        self.add(json!({"op": "binary", "kind": "xor"}), operands(DType::Bool));
        self.add(
            json!({"op": "binary", "kind": "less", "result": "i32"}),
            [("a", input(DType::F32, &[70, 90])), ("b", strided(DType::F32, &[70, 90], &[1, 70]))],
        );
    }

    fn map(&mut self) {
        let positive = |dtype: DType| Input { range: Some([0.1, 9.0].map(Scalar::Float)), ..input(dtype, &[5, 67]) };
        let functions =
            [["exp", "log", "floor"], ["sin", "rsqrt", "round"], ["erf", "log1p", "sqrt"], ["cos", "expm1", "sign"]];
        for ([f, g, h], dtype) in functions.into_iter().zip(FLOATS.into_iter().cycle()) {
            self.add(
                json!({"op": "map", "outputs": {"f": [f, "x"], "g": [g, "x"], "h": [h, "x"]}}),
                [("x", positive(dtype))],
            );
        }
        let causal = json!(["less_equal", ["index", -1], ["index", -2]]);
        self.add(
            json!({"op": "map", "outputs": {"out": ["where", ["and", "keep", causal], ["mul", "x", 0.125], -1e4]}}),
            [("x", input(DType::F16, &[2, 19, 19])), ("keep", input(DType::Bool, &[19]))],
        );
        let normalised = |x: Value| json!(["cast", "f16", ["sub", ["div", x, 255], "mean"]]);
        let picture = || {
            [("x", strided(DType::U8, &[1, 3, 40, 48], &[5760, 1, 144, 3])), ("mean", input(DType::F32, &[3, 1, 1]))]
        };
        self.add(
            json!({"op": "map", "outputs": {"out": normalised(json!(["cast", "f32", "x"]))}, "row_major": true}),
            picture(),
        );
        for (size, antialias) in [([50, 64], false), ([9, 11], true)] {
            let then = normalised(json!("y"));
            let op = json!({"op": "interpolate", "mode": "bilinear", "size": size, "antialias": antialias, "then": then, "row_major": true});
            self.add(op, picture());
        }
        self.add(
            json!({"op": "reduce", "kind": "mean", "axes": [0, 1], "of": ["abs", ["sub", ["cast", "f32", "a"], "b"]]}),
            [("a", input(DType::BF16, &[300, 77])), ("b", input(DType::F32, &[77]))],
        );
    }

    fn resize(&mut self) {
        let picture = |dtype: DType| [("x", input(dtype, &[2, 3, 13, 18]))];
        let volume = || [("x", input(DType::F32, &[1, 2, 5, 6, 7]))];
        self.add(json!({"op": "upsample", "mode": "nearest", "scales": [1, 1, 2, 3]}), picture(DType::I16));
        self.add(json!({"op": "upsample", "mode": "linear", "scales": [1, 1, 2, 2]}), picture(DType::U8));
        self.add(json!({"op": "upsample", "mode": "linear", "scales": [1, 1, 2, 1.5, 2]}), volume());
        self.add(json!({"op": "resize", "mode": "nearest", "sizes": [2, 3, 9, 31]}), picture(DType::F32));
        self.add(json!({"op": "resize", "mode": "cubic", "axes": [2, 3], "scales": [1.5, 0.75]}), picture(DType::F16));
        self.add(
            json!({"op": "resize", "mode": "linear", "axes": [-2, -1], "sizes": [5, 7], "antialias": true}),
            picture(DType::F32),
        );
        let modes = ["nearest", "nearest-exact", "bilinear", "bicubic", "area"];
        for (mode, dtype) in modes.into_iter().zip(FLOATS.into_iter().cycle()) {
            self.add(json!({"op": "interpolate", "mode": mode, "size": [20, 11]}), picture(dtype));
        }
        self.add(json!({"op": "interpolate", "mode": "trilinear", "size": [9], "align_corners": true}), volume());
        self.add(
            json!({"op": "interpolate", "mode": "bilinear", "scale_factor": [2]}),
            [("x", strided(DType::F16, &[2, 8, 5, 6], &[240, 1, 48, 8]))],
        );
        for mode in ["nearest", "bilinear", "bicubic"] {
            let op = json!({"op": "interpolate_backward", "mode": mode, "input_shape": [2, 3, 7, 9], "size": [13, 18]});
            self.add(op, picture(DType::F32));
        }
        let op = json!({"op": "upsample_backward", "input_shape": [2, 3, 13, 9], "scales": [1, 1, 1, 2]});
        self.add(op, picture(DType::F32));
        let op = json!({"op": "resize_backward", "input_shape": [2, 3, 5, 18], "axes": [2], "sizes": [13]});
        self.add(op, picture(DType::F16));
    }

    fn layout(&mut self) {
        for dtype in [DType::U8, DType::F16, DType::F32, DType::I64] {
            self.add(json!({"op": "permute", "axes": [1, 0]}), [("x", input(dtype, &[67, 130]))]);
        }
        self.add(json!({"op": "permute", "axes": [4, 1, 3, 0, 2]}), [("x", input(DType::I32, &[3, 4, 5, 6, 7]))]);
        self.add(
            json!({"op": "permute", "axes": [0, 2, 1], "activation": "relu"}),
            [("x", input(DType::F16, &[2, 40, 72])), ("bias", input(DType::F16, &[72]))],
        );
        self.add(json!({"op": "contiguous"}), [("x", strided(DType::U8, &[301, 3], &[1, 301]))]);
        self.add(json!({"op": "pack_nc4hw4"}), [("x", input(DType::F16, &[2, 7, 5, 9]))]);
        self.add(json!({"op": "unpack_nc4hw4", "channels": 7}), [("x", input(DType::F32, &[2, 2, 5, 9, 4]))]);
        self.add(json!({"op": "tile4x4"}), [("x", input(DType::I8, &[13, 70]))]);
        for transpose in [false, true] {
            self.add(
                json!({"op": "untile4x4", "rows": 13, "columns": 70, "transpose": transpose}),
                [("x", input(DType::F32, &[4, 18, 4, 4])), ("bias", input(DType::F32, &[70]))],
            );
        }
    }

    fn sort(&mut self) {
        self.add(json!({"op": "sort_values"}), [("x", input(DType::F32, &[37, 20]))]);
        for shape in [[9, 1000], [2, 3001], [300, 500]] {
            self.add(json!({"op": "sort"}), [("x", input(DType::F32, &shape))]);
        }
        self.add(json!({"op": "sort", "axis": 0, "descending": true}), [("x", input(DType::F16, &[300, 5]))]);
        self.add(json!({"op": "argsort"}), [("x", input(DType::I64, &[3, 100]))]);
        for algorithm in ["bitonic", "radix"] {
            self.add(json!({"op": "sort", "algorithm": algorithm}), [("x", input(DType::I32, &[2, 9001]))]);
            self.add(
                json!({"op": "sort_indices", "algorithm": algorithm}),
                [
                    ("keys", input(DType::F32, &[5000])),
                    ("indices", in_range(0, 5100, &[6000])),
                    ("counter", in_range(5500, 5501, &[1])),
                ],
            );
        }
        self.add(
            json!({"op": "sort_pairs", "bits": [1, 5]}),
            [("x", input(DType::U16, &[4, 500])), ("payload", input(DType::F32, &[4, 500]))],
        );
        for dtype in [DType::U8, DType::F32] {
            let counter = ("counter", in_range(9500, 9501, &[1]));
            let operands = [("x", input(dtype, &[12_000])), ("payload", input(DType::I32, &[12_000])), counter];
            self.add(json!({"op": "sort_pairs_in_place", "algorithm": "radix"}), operands);
        }
        self.add(json!({"op": "top_k", "k": 8}), [("x", input(DType::BF16, &[33, 256]))]);
        self.add(json!({"op": "top_k", "k": 50, "largest": false}), [("x", input(DType::F32, &[2, 20001]))]);
        for (k, shape) in [(300, [2, 20_001]), (400, [270, 1100]), (150_000, [1, 1_100_000])] {
            self.add(json!({"op": "top_k", "k": k}), [("x", input(DType::I16, &shape))]);
        }
    }

    fn scan(&mut self) {
        let scan = |kind: &str, axis: isize| json!({"op": "scan", "kind": kind, "axis": axis});
        self.add(scan("prod", 1), [("x", input(DType::BF16, &[70, 12]))]);
        self.add(scan("min", 0), [("x", input(DType::I8, &[700, 24]))]);
        self.add(scan("sum", 0), [("x", input(DType::F16, &[5000, 3]))]);
        let backwards = json!({"op": "scan", "kind": "max", "axis": 1, "exclusive": true, "reverse": true});
        self.add(backwards, [("x", input(DType::F32, &[5, 1001]))]);
        self.add(scan("sum", 0), [("x", input(DType::F32, &[100_003]))]);
        self.add(json!({"op": "nonzero"}), [("x", input(DType::I16, &[90, 301]))]);
        for shape in [&[300, 5][..], &[30_001]] {
            let operands = [("x", input(DType::F16, shape)), ("mask", input(DType::Bool, &shape[..1]))];
            self.add(json!({"op": "compress"}), operands);
        }
    }

    /// Some of the indices are out of range.
    fn index(&mut self) {
        let x = |dtype: DType| ("x", input(dtype, &[30, 136]));
        let indices = |dtype: DType, shape: &[usize]| ("indices", input(dtype, shape));
        self.add(json!({"op": "gather", "axis": 0}), [x(DType::BF16), indices(DType::I64, &[7, 9])]);
        self.add(json!({"op": "gather_elements", "axis": 0}), [x(DType::U8), indices(DType::I32, &[5, 131])]);
        for (reduce, dtype, len) in [("replace", DType::I64, 9), ("max", DType::I16, 100), ("add", DType::F32, 3000)] {
            let operands = [x(dtype), indices(DType::I32, &[len]), ("updates", input(dtype, &[len, 136]))];
            self.add(json!({"op": "scatter", "axis": 0, "reduce": reduce}), operands);
        }
        self.add(
            json!({"op": "scatter_elements", "axis": 1, "reduce": "add"}),
            [x(DType::F16), indices(DType::U8, &[29, 200]), ("updates", input(DType::F16, &[29, 200]))],
        );
        let sorted = Input { sorted: true, ..input(DType::F32, &[777]) };
        self.add(json!({"op": "search_sorted"}), [("sorted", sorted), ("values", input(DType::F32, &[40, 50]))]);
        for bins in [20_000, 33] {
            self.add(json!({"op": "bincount", "bins": bins}), [("x", input(DType::I32, &[9001]))]);
        }
    }

    fn rows(&mut self) {
        self.add(json!({"op": "softmax", "axis": 1}), [("x", input(DType::F16, &[9, 197]))]);
        self.add(json!({"op": "softmax", "axis": 0, "log": true}), [("x", input(DType::F32, &[40_000]))]);
        let operands = [("x", &[6, 768][..]), ("weight", &[768]), ("bias", &[768])];
        for (kind, dtype) in [("layer", DType::F32), ("rms", DType::BF16)] {
            let operands = operands.map(|(name, shape)| (name, input(dtype, shape)));
            self.add(json!({"op": "normalize", "kind": kind, "axes": [1]}), operands);
        }
        self.add(json!({"op": "random", "shape": [7, 33]}), [("state", input(DType::U32, &[4]))]);
        let shares = Input { range: Some([0.0.into(), 1.0.into()]), ..input(DType::F32, &[5]) };
        for (dtype, len, top_k) in [(DType::F32, 20_001, 9000), (DType::BF16, 20_000, 40), (DType::F16, 97, 0)] {
            let operands =
                [("logits", input(dtype, &[5, len])), ("uniform", shares.clone()), ("top_p", shares.clone())];
            self.add(json!({"op": "sample", "temperature": 0.7, "top_k": top_k, "min_p": 0.001}), operands);
        }
    }

    fn reduce(&mut self) {
        for (kind, dtype) in ReduceOp::ALL.into_iter().zip(FLOATS.into_iter().cycle()) {
            self.add(json!({"op": "reduce", "kind": kind, "axes": [1]}), [("x", input(dtype, &[5, 12, 33]))]);
        }
        self.add(json!({"op": "reduce", "kind": "sum", "axes": [0]}), [("x", input(DType::F32, &[100_003]))]);
        self.add(
            json!({"op": "reduce", "kind": "sum", "axes": [0, 2], "keep_dims": true}),
            [("x", input(DType::I16, &[9, 5, 301]))],
        );
        let shapes: [(&str, &[usize]); 3] = [("x", &[1, 768, 1]), ("weights", &[5, 768, 1]), ("bias", &[5, 1])];
        let operands = shapes.map(|(name, shape)| (name, input(DType::F16, shape)));
        self.add(json!({"op": "dense", "combine": "mul", "reduce": "sum"}), operands);
        for strategy in ["fused", "staged"] {
            self.add(
                json!({"op": "dense", "combine": "add", "reduce": "mean", "strategy": strategy}),
                [("x", input(DType::F32, &[2, 1000, 4])), ("weights", input(DType::F32, &[2, 9, 1000, 4]))],
            );
        }
        self.add(
            json!({"op": "dense", "combine": "mul", "reduce": "sum", "activation": "relu"}),
            [
                ("x", input(DType::F16, &[3, 257, 1])),
                ("weights", input(DType::F16, &[40, 257, 1])),
                ("bias", input(DType::F16, &[40, 1])),
            ],
        );
    }
}
