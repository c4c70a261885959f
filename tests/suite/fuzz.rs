//! Wild views and options. Every call must end in a right result or an error.

use cubeops::{
    Activation, Algorithm, AspectPolicy, Binary, BinaryOp, Combine, CoordinateMode, DType, Dense, Error, Interpolate,
    InterpolateMode, NearestMode, Pool, Reduce, ReduceOp, Resize, ResizeMode, Sort, SortIndices, Strategy, TopK,
    Untile, Upsample, UpsampleMode,
};
use rstest::rstest;
use strum::VariantArray;

use crate::harness::{Layout, Mirror, Op, Profile, Trial, Values, permute, sweep_as, thinning};

const HUGE: [usize; 6] = [1 << 31, u32::MAX as usize, 1 << 32, 1 << 40, 1 << 63, usize::MAX];
const CAPACITY: usize = 2048;

/// Mostly `sane`, so that many calls get past validation with one wild argument.
fn mostly<T: Clone>(t: &mut Trial, sane: T, wild: &[T]) -> T {
    if t.one_in(12) { t.pick(wild) } else { sane }
}

fn size(t: &mut Trial, sane: usize) -> usize {
    let near = mostly(t, sane, &[0, 1, sane.saturating_add(1)]);
    mostly(t, near, &HUGE)
}

fn scale(t: &mut Trial) -> f64 {
    let sane = t.pick(&[0.5, 1.0, 1.0, 1.5, 2.0]);
    mostly(t, sane, &[0.0, -1.0, 1e-40, 1e-3, 1e10, 1e38, 1e300, f64::INFINITY, f64::NAN])
}

/// About `len` values.
fn list<T>(t: &mut Trial, len: usize, mut value: impl FnMut(&mut Trial) -> T) -> Vec<T> {
    (0..mostly(t, len, &[0, len + 1, 9])).map(|_| value(t)).collect()
}

fn axis(t: &mut Trial, sane: usize, rank: usize) -> isize {
    let spelled = t.spell(sane, rank);
    mostly(t, spelled, &[0, rank as isize, -1 - rank as isize, isize::MIN, isize::MAX])
}

fn axes(t: &mut Trial, len: usize, rank: usize) -> Vec<isize> {
    let mut order = t.permutation(rank).into_iter();
    list(t, len, |t| axis(t, order.next().unwrap_or(0), rank))
}

/// A view that is mostly of this type and shape, or the error that refused it.
fn operand(t: &mut Trial, dtype: DType, shape: &[usize]) -> cubeops::Result<Mirror> {
    let dtype = mostly(t, dtype, &DType::ALL);
    let mut layout = Layout { shape: shape.to_vec(), strides: Vec::new(), offset: size(t, 3) };
    layout.strides = list(t, shape.len(), |t| t.pick(&[0, 1, 2, 5, 16, 37]));
    if !shape.is_empty() && t.one_in(4) {
        let axis = t.within(0..=shape.len() - 1);
        layout.shape[axis] = t.pick(&[&HUGE[..], &[0, 0, 1, 7]].concat());
        if let Some(stride) = layout.strides.get_mut(axis) {
            *stride = mostly(t, 0, &HUGE);
        }
    }
    Mirror::new(t.array(dtype, &[CAPACITY], Values::Ordinary), layout)
}

/// An operation, and the shapes that its operands should have.
type Call = (Op, Vec<Vec<usize>>);

fn activation(t: &mut Trial) -> Option<Activation> {
    t.one_in(4).then(|| t.pick(&Activation::ALL))
}

fn binary(t: &mut Trial, shape: Vec<usize>) -> Call {
    let result = mostly(t, None, &[Some(DType::I32)]);
    let op = Binary { kind: t.pick(&BinaryOp::ALL), activation: activation(t), result };
    (Op::Binary(op), vec![t.broadcastable(&shape), shape])
}

fn resize(t: &mut Trial, shape: Vec<usize>) -> Call {
    let (rank, by_size) = (shape.len(), t.one_in(2));
    let by_scale = mostly(t, !by_size, &[by_size]);
    let resizing = match t.within(0..=2) {
        0 => Op::Upsample(Upsample {
            mode: t.pick(&[UpsampleMode::Nearest, UpsampleMode::Linear]),
            scales: list(t, rank, |t| 2.0 * scale(t) as f32),
        }),
        1 => Op::Resize(Resize {
            mode: t.pick(ResizeMode::VARIANTS),
            scales: by_scale.then(|| list(t, rank, |t| scale(t) as f32)),
            sizes: by_size.then(|| list(t, rank, |t| size(t, 5))),
            axes: t.one_in(2).then(|| axes(t, rank, rank)),
            coordinate_transformation_mode: t.pick(CoordinateMode::VARIANTS),
            nearest_mode: t.pick(NearestMode::VARIANTS),
            cubic_coeff_a: mostly(t, -0.75, &[0.0, f32::NAN, f32::INFINITY]),
            exclude_outside: t.one_in(4),
            antialias: t.one_in(4),
            keep_aspect_ratio_policy: t.pick(AspectPolicy::VARIANTS),
            roi: t.one_in(2).then(|| list(t, 2 * rank, |t| scale(t) as f32 - 0.75)),
            extrapolation_value: scale(t) as f32,
        }),
        _ => Op::Interpolate(Interpolate {
            mode: t.pick(InterpolateMode::VARIANTS),
            size: by_size.then(|| list(t, rank.saturating_sub(2), |t| size(t, 5))),
            scale_factor: by_scale.then(|| list(t, rank.saturating_sub(2), scale)),
            align_corners: t.one_in(4),
            antialias: t.one_in(4),
        }),
    };
    if t.one_in(4) {
        let input = shape.iter().map(|&extent| size(t, extent)).collect();
        return (resizing.backward(input), vec![if by_size { vec![5; rank] } else { shape }]);
    }
    (resizing, vec![shape])
}

fn layout(t: &mut Trial, shape: Vec<usize>) -> Call {
    let untile = Untile { rows: size(t, 7), columns: size(t, 10), transpose: t.one_in(2) };
    match t.within(0..=5) {
        0 => (permute(&axes(t, shape.len(), shape.len()), None), vec![shape]),
        1 => (permute(&axes(t, shape.len(), shape.len()), activation(t)), vec![shape.clone(), t.broadcastable(&shape)]),
        2 => (Op::PackNc4hw4 {}, vec![shape]),
        3 => (Op::UnpackNc4hw4 { channels: size(t, 6) }, vec![vec![2, 2, 3, 4]]),
        4 => (Op::Tile4x4 {}, vec![shape]),
        _ => (Op::Untile4x4(untile), vec![vec![2, 3, 4, 4], vec![10]]),
    }
}

fn sort(t: &mut Trial, shape: Vec<usize>) -> Call {
    let (axis, descending, algorithm) = (axis(t, 0, shape.len()), t.one_in(2), t.pick(Algorithm::VARIANTS));
    let bits = t.one_in(4).then(|| [size(t, 1) as u32, size(t, 7) as u32]);
    let options = Sort { axis, descending, bits, algorithm };
    match t.within(0..=3) {
        0 => (Op::Sort(options), vec![shape]),
        1 => (Op::SortPairs(options), vec![shape; 2]),
        2 => (Op::TopK(TopK { k: size(t, 1), axis, largest: descending, algorithm }), vec![shape]),
        _ => {
            let options = SortIndices { count_at: size(t, 1), descending, algorithm };
            (Op::SortIndices(options), vec![vec![12], vec![30], vec![2]])
        }
    }
}

fn reduce(t: &mut Trial, shape: Vec<usize>) -> Call {
    if t.one_in(3) {
        let (combine, reduce) = (t.pick(&[Combine::Add, Combine::Mul]), t.pick(&[Pool::Mean, Pool::Sum]));
        let options = Dense { combine, reduce, activation: activation(t), strategy: Strategy::Auto };
        return (Op::Dense(options), vec![vec![2, 9, 4], vec![3, 9, 4], vec![3, 4]]);
    }
    // A product of ordinary floats overflows or not according to its order.
    let kinds: Vec<_> = ReduceOp::ALL.into_iter().filter(|&kind| kind != ReduceOp::Prod).collect();
    let len = t.within(0..=shape.len());
    let options = Reduce { kind: t.pick(&kinds), axes: axes(t, len, shape.len()), keep_dims: t.one_in(2), dtype: None };
    (Op::Reduce(options), vec![shape])
}

/// Whether the call could rightly combine billions of elements into a few, which the reference would never finish.
fn is_endless(op: &Op, operands: &[Mirror]) -> bool {
    use Op::*;
    let keeps =
        matches!(op, Binary(_) | Permute { .. } | PackNc4hw4 {} | Tile4x4 {} | Sort(_) | SortPairs(_) | SortIndices(_));
    !keeps && operands.iter().any(|operand| operand.tensor.len() >= HUGE[0])
}

#[rstest]
#[case::binary("binary", binary)]
#[case::resize("resize", resize)]
#[case::layout("layout", layout)]
#[case::sort("sort", sort)]
#[case::reduce("reduce", reduce)]
fn a_right_result_or_an_error(#[case] family: &str, #[case] call: fn(&mut Trial, Vec<usize>) -> Call) {
    let (mut right, mut refused) = (0, 0);
    sweep_as(("fuzz", family), &[Profile::Native], 0..150 * thinning().min(2), |t, _| {
        t.capabilities.max_buffer = 1 << 22;
        let ranks = mostly(t, 1..=4, &[0..=0, 8..=9]);
        let shape = t.shape(ranks, 100);
        let (op, shapes) = call(t, shape);
        let dtype = if let Op::SortIndices(_) = op { DType::U32 } else { t.pick(&[DType::F32, DType::F32, DType::U8]) };
        let operands: cubeops::Result<Vec<_>> = shapes.iter().map(|shape| operand(t, dtype, shape)).collect();
        let outcome = match operands {
            Ok(operands) if is_endless(&op, &operands) => return,
            operands => operands.and_then(|operands| t.try_check(&op, &operands)),
        };
        match outcome {
            Ok(()) => right += 1,
            Err(Error::Device(error)) => panic!("the device failed a call that passed validation: {error}"),
            Err(_) => refused += 1,
        }
    });
    assert!(right >= 3 && refused >= 3, "{right} results and {refused} errors: the sample is lopsided");
}
