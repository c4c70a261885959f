//! Finding where values belong in a sorted list.

use std::iter::successors;

use crate::error::Text;
use crate::expr::Input;
use crate::kernels::{index::*, io::Access, numeric::Key};
use crate::launch::{Grid, Launch, offset_calculator};
use crate::ops::{elementwise::fill, validate::positions};
use crate::tensor::layout::{Axis, merge};
use crate::{DType, Result, Tensor};

const OP: &str = "search_sorted";

/// Where [`search_sorted`](crate::search_sorted) puts a value among keys that equal it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Side {
    /// Before them: it counts the keys that are less.
    #[default]
    Left,
    /// After them: it counts the keys that are not greater.
    Right,
}

/// For each of the `values`, how many keys of a `sorted` list come before it, as a `u32`.
///
/// The order is that of an ascending [`sort`](crate::sort). For a list in any other, each result is some number from 0
/// to its length.
///
/// ```
/// use cubeops::{Side, Tensor, search_sorted};
/// # let client = cubeops::connect("auto")?;
/// let tiles = Tensor::from_slice(&client, &[0u32, 0, 2, 2, 2], [5])?;
/// let starts = search_sorted(&tiles, &Tensor::arange(&client, cubeops::DType::U32, 4)?, Side::Left)?;
/// assert_eq!(starts.to_vec::<u32>()?, [0, 2, 2, 5]);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn search_sorted(sorted: &Tensor, values: &Tensor, side: Side) -> Result<Tensor> {
    searching(sorted, values, side, None)
}

/// As [`search_sorted`], into `out`, which may be `u32`, `i32` or `i64`.
pub fn search_sorted_into(sorted: &Tensor, values: &Tensor, side: Side, out: &Tensor) -> Result<()> {
    searching(sorted, values, side, Some(out)).map(drop)
}

fn searching(sorted: &Tensor, values: &Tensor, side: Side, out: Option<&Tensor>) -> Result<Tensor> {
    sorted.expect_form(OP, "sorted", sorted.rank() == 1, "a list, of rank 1")?;
    sorted.expect_positions(OP, 0)?;
    values.expect_beside(OP, "values", sorted)?;
    values.expect_dtype(OP, "values", sorted.dtype)?;
    let out = positions(
        OP,
        ("out", out),
        sorted.len() + 1,
        values.shape(),
        &[("sorted", Some(sorted)), ("values", Some(values))],
    )?;
    search(OP, sorted, &Input::whole(values), side, &out).map(|()| out)
}

/// The B-tree of a list.
#[derive(Clone, Copy)]
struct Tree {
    /// The keys under each child of the root.
    span: usize,
    nodes: usize,
}

impl Tree {
    /// For `len` keys of so many `words`, if there are enough `values` to repay a launch and its scratch memory.
    fn plan(len: usize, words: usize, values: usize, parallelism: usize) -> Option<Self> {
        let spans = successors(Some(1usize), |span| Some(span * FAN_OUT)).take_while(|&span| span <= len);
        let (span, nodes) = spans.fold((0, 0), |(_, nodes), span| (span, nodes + level_nodes(len, span)));
        (nodes * NODE_KEYS * words <= values && values >= 1024 * parallelism).then_some(Self { span, nodes })
    }

    fn build(&self, op: Text, sorted: &Tensor, key: Key) -> Result<Tensor> {
        let (Self { span, nodes }, mut launch) = (*self, Launch::new(sorted));
        let words = sorted.allocate(op, DType::U32, &[nodes * NODE_KEYS * key.words()])?;
        let (tree, len) = (launch.words_mut(&words), sorted.len());
        let arguments = BuildTreeLaunch { sorted: sorted.row_reader(&mut launch), len, tree, nodes, span, key };
        let grid = Grid::covering(nodes * NODE_KEYS, sorted.capabilities().units());
        // SAFETY: it reads only the keys that the list has, and writes only those nodes.
        unsafe { launch.run::<BuildTree>(grid, arguments) }.map(|()| words)
    }
}

/// The search of a valid call.
pub(super) fn search(op: Text, sorted: &Tensor, values: &Input, side: Side, out: &Tensor) -> Result<()> {
    if sorted.is_empty() || out.is_empty() {
        return fill(sorted, 0, out);
    }
    let (key, len, mut launch) = (Key::new(sorted.dtype, false), sorted.len(), Launch::new(sorted));
    let haystack = match Tree::plan(len, key.words(), out.len(), sorted.tuning().parallelism) {
        Some(tree) => {
            HaystackArgs::Tree(launch.reader(&tree.build(op, sorted, key)?, Access::Aligned, NODE_KEYS), tree.span)
        }
        None => HaystackArgs::List(sorted.row_reader(&mut launch)),
    };
    let axes = merge(out.layout.order().into_iter().map(|axis| Axis::of([&out.layout, &values.view], axis)));
    let arguments = SearchLaunch {
        haystack,
        len,
        values: launch.operand(values.tensor.as_deref(), sorted.dtype.size(), Access::Strided, 1),
        out: launch.writer(out, 1, true),
        offsets: offset_calculator(&axes, [out.layout.offset, values.view.offset]),
        count: out.len(),
        key,
        right: side == Side::Right,
    };
    let grid = Grid::covering(out.len().div_ceil(SEARCHES), sorted.capabilities().units());
    // SAFETY: a search stays within the list or the level whatever the keys are, and values are clamped to their count.
    unsafe { launch.run::<Search>(grid, arguments) }
}
