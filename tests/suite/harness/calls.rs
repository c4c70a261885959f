//! One call of each operation.

use cubeops::reference::Array;
use cubeops::{
    Algorithm, BinaryOp, DType, Dense, Interpolate, ReduceOp, Sort, SortIndices, Strategy, TopK, Untile, Upsample,
    UpsampleMode,
};

use super::{Mirror, Op, Placement, Trial, Values, permute};

/// A call of each operation, on operands that grow with `n`.
pub fn every_operation(t: &mut Trial, n: usize) -> Vec<(Op, Vec<Mirror>)> {
    let dense = |t: &mut Trial, dtype, shape: &[usize]| t.placed(dtype, shape, Values::Ordinary, Placement::Whole);
    let double = Op::Interpolate(Interpolate::bilinear().scale(2.0));
    let thumbnail = Op::Interpolate(Interpolate::bicubic().size([3, 5]).antialias());
    let sort = |algorithm| Sort { algorithm, ..Sort::descending() };
    let calls: Vec<(Op, Vec<Vec<usize>>)> = vec![
        (Op::Binary(BinaryOp::Mul.into()), vec![vec![n, 8], vec![8]]),
        (Op::Upsample(Upsample { mode: UpsampleMode::Nearest, scales: vec![2.0, 3.0] }), vec![vec![n, 4]]),
        (double.clone(), vec![vec![1, 2, n, 4]]),
        (thumbnail, vec![vec![1, 2, n, 16]]),
        (double.backward(vec![1, 2, n, 4]), vec![vec![1, 2, 2 * n, 8]]),
        (permute(&[1, 0], None), vec![vec![n, 40]]),
        (Op::PackNc4hw4 {}, vec![vec![1, 3, n]]),
        (Op::UnpackNc4hw4 { channels: 3 }, vec![vec![1, 1, n, 4]]),
        (Op::Tile4x4 {}, vec![vec![n, 6]]),
        (Op::Untile4x4(Untile { rows: 4 * n, columns: 7, transpose: true }), vec![vec![n, 2, 4, 4], vec![7]]),
        (Op::Sort(sort(Algorithm::Bitonic)), vec![vec![40 * n]]),
        (Op::SortPairs(sort(Algorithm::Radix)), vec![vec![40 * n]; 2]),
        (Op::TopK(TopK::largest(20)), vec![vec![2, 40 * n]]),
        (Op::Reduce(ReduceOp::Sum.over([0])), vec![vec![100 * n]]),
        (Op::Dense(Dense { strategy: Strategy::Staged, ..Dense::additive() }), vec![vec![1, n, 4], vec![5, n, 4]]),
    ];
    let mut calls: Vec<_> = calls
        .into_iter()
        .map(|(op, shapes)| (op, shapes.iter().map(|shape| dense(t, DType::F32, shape)).collect()))
        .collect();
    let indices = Array::from_bits(DType::U32, &[40 * n], |i| i as u64);
    let counter = Array::from_bits(DType::U32, &[1], |_| 30 * n as u64);
    let lists = [indices, counter].map(|list| t.place(&list, Placement::Whole));
    calls.push((Op::SortIndices(SortIndices::default()), [&[dense(t, DType::F32, &[40 * n])], &lists[..]].concat()));
    // Bytes in a strided view go through a temporary where the device cannot store them one by one.
    calls.push((Op::Contiguous {}, vec![dense(t, DType::U8, &[n, 3])]));
    calls
}
