//! Copying, permuting, packing and tiling.

use std::slice;

use cubeops::{Activation, BinaryOp, DType, Tensor, Untile};
use rstest::rstest;

use crate::harness::{
    Layout, Mirror, Op, Placement, Profile, Trial, Values, activations, assert_refused, blank, client, numbers,
    permute, sweep, sweep_as,
};

/// One type of each size: moving data depends on nothing else.
const SIZES: [DType; 4] = [DType::U8, DType::F16, DType::F32, DType::F64];

fn any_axes(t: &mut Trial, rank: usize) -> Vec<isize> {
    t.permutation(rank).into_iter().map(|axis| t.spell(axis, rank)).collect()
}

#[rstest]
fn random_permutations(#[values(0, 1, 2, 3, 4, 5, 6, 7, 8)] rank: usize) {
    sweep(("permute", rank), 0..if rank < 2 { 3 } else { 9 }, |t, _| {
        t.vary_parallelism();
        let (dtype, shape) = (t.pick(&DType::ALL), t.shape(rank..=rank, 40_000));
        let (x, axes) = (t.input(dtype, &shape, Values::Bits), any_axes(t, rank));
        t.check(&permute(&axes, None), &[x]);
    });
}

/// From `pairs` on, vectors cross short odd axes. With one cube to fill, the planner weighs its tiles. With many, it
/// takes a general kernel.
#[rstest]
#[case::odd(&[131, 67], &[1, 0])]
#[case::to_three_channels_last(&[2, 3, 37, 41], &[0, 2, 3, 1])]
#[case::from_three_channels_last(&[2, 37, 41, 3], &[0, 3, 1, 2])]
#[case::pixel_shuffle(&[2, 3, 2, 2, 15, 18], &[0, 1, 4, 2, 5, 3])]
#[case::rows_stay(&[5, 9, 6, 32], &[0, 2, 1, 3])]
#[case::reversed(&[3, 2, 4, 3, 2, 5, 2, 3], &[7, 6, 5, 4, 3, 2, 1, 0])]
#[case::pairs(&[2, 37, 1501], &[1, 2, 0])]
#[case::fives(&[5, 21, 1103], &[1, 2, 0])]
#[case::short_axes(&[7, 3, 2, 6, 2, 7, 11, 5], &[0, 6, 7, 3, 5, 2, 4, 1])]
#[case::odd_rows(&[3, 14, 5, 51, 20], &[2, 1, 4, 3, 0])]
#[case::wide_overlap(&[22, 9, 5, 6, 113], &[4, 0, 1, 3, 2])]
fn permutations(#[case] shape: &[usize], #[case] axes: &[isize], #[values(1, 1024)] parallelism: usize) {
    sweep((shape, parallelism), SIZES.repeat(2), |t, dtype| {
        t.tuning.parallelism = parallelism;
        let (x, placement) =
            (t.placed(dtype, shape, Values::Bits, Placement::Dense), t.pick(&[Placement::Dense, Placement::Offset]));
        t.check_placed(&permute(axes, None), &[x], placement);
        t.expect(if axes == [0, 2, 1, 3] && 32 * dtype.size() >= if parallelism == 1 { 256 } else { 64 } {
            "Stream"
        } else {
            "Tiled"
        });
    });
}

/// Small work is transposed in registers however few of a cube's squares it fills, and other work goes by tiles.
#[rstest]
fn narrow_transposes_of_aligned_rows(#[values([128, 80], [8, 3000], [3000, 8])] shape: [usize; 2]) {
    sweep(shape, SIZES.into_iter().flat_map(|dtype| [(dtype, 1), (dtype, 1024)]), |t, (dtype, parallelism)| {
        (t.tuning.parallelism, t.tuning.short_of_shared) = (parallelism, false);
        let x = t.placed(dtype, &shape, Values::Bits, Placement::Whole);
        t.check_placed(&permute(&[1, 0], None), slice::from_ref(&x), Placement::Offset);
        t.check_placed(&permute(&[1, 0], None), &[x], Placement::Whole);
        t.expect(if parallelism > 1 && dtype.size() > 1 { "Transposed" } else { "Tiled" });
    });
}

/// The input's rows are aligned to eight bytes only.
#[test]
fn small_transposes_of_halves_take_half_a_square() {
    sweep("half squares", [DType::F16, DType::BF16].repeat(3), |t, dtype| {
        (t.capabilities.checked, t.tuning.parallelism) = (true, 1024);
        let x = t.placed(dtype, &[3, 72, 196], Values::Bits, Placement::Whole);
        t.check_placed(&permute(&[0, 2, 1], None), &[x], Placement::Dense);
        t.expect("Transposed height: 4");
    });
}

/// Aligned and wide enough to be transposed in registers, with the last cubes partly empty.
#[test]
fn transposes_of_aligned_rows() {
    let cases = [
        (DType::F16, Profile::Halves),
        (DType::F16, Profile::Minimum),
        (DType::BF16, Profile::FewCubes),
        (DType::F32, Profile::Minimum),
        (DType::I64, Profile::Native),
    ];
    sweep("aligned", cases, |t, (dtype, profile)| {
        t.set_profile(profile);
        t.vary_parallelism();
        t.tuning.short_of_shared = true;
        let x = t.placed(dtype, &[3, 248, 120], Values::Ordinary, Placement::Whole);
        t.check_allocating(&permute(&[0, 2, 1], None), slice::from_ref(&x));
        t.expect("Transposed");
        for bias in [&[120][..], &[248, 1]] {
            let operands = [x.clone(), t.input(dtype, bias, Values::Ordinary)];
            t.check_allocating(&permute(&[2, 0, 1], Some(Activation::Relu)), &operands);
        }
        let layout = Layout { shape: vec![2, 120, 248], strides: vec![31_744, 1, 128], offset: 8 };
        let turned = Mirror::new(t.array(dtype, &[64_000], Values::Ordinary), layout).unwrap();
        let plain = t.placed(dtype, &[2, 120, 248], Values::Ordinary, Placement::Whole);
        for operands in [[plain.clone(), turned.clone()], [turned, plain]] {
            for placement in [Placement::Whole, Placement::Dense] {
                t.check_placed(&Op::Binary(BinaryOp::Sub.into()), &operands, placement);
            }
        }
    });
}

#[test]
fn a_transposed_operand_is_added_in_place() {
    sweep_as("in place", &[Profile::Minimum], [(248, 120), (131, 67)], |t, (rows, columns): (i32, i32)| {
        let values = Vec::from_iter(0..rows * columns);
        let tensor =
            |shape: [i32; 2]| Tensor::from_slice(client(), &values, shape.map(|extent| extent as usize)).unwrap();
        let (sum, turned) = (t.profiled(&tensor([rows, columns])), tensor([columns, rows]).permuted(&[1, 0]).unwrap());
        cubeops::binary_into(BinaryOp::Add, &sum, &turned, &sum).unwrap();
        let expected = values.iter().map(|i| i + i % columns * rows + i / columns);
        assert_eq!(sum.to_vec::<i32>().unwrap(), Vec::from_iter(expected));
    });
}

#[test]
fn permute_with_bias_and_activation() {
    sweep("fused", numbers().repeat(2), |t, dtype| {
        let shape = t.shape(1..=4, 10_000);
        let mut operands = vec![t.input(dtype, &shape, Values::Ordinary)];
        if !t.one_in(4) {
            let bias = t.broadcastable(&shape);
            operands.push(t.input(dtype, &bias, Values::Ordinary));
        }
        let activation = (operands.len() == 1 || t.one_in(2)).then(|| t.pick(activations(dtype)));
        let axes = any_axes(t, shape.len());
        t.check(&permute(&axes, activation), &operands);
    });
}

#[rstest]
fn copy_into_every_kind_of_view(#[values(DType::U8, DType::BF16, DType::F32, DType::I64)] dtype: DType) {
    sweep(("copy", dtype), Placement::WRITABLE, |t, placement| {
        let shape = t.shape(1..=4, 5000);
        let x = [t.input(dtype, &shape, Values::Bits)];
        t.check_allocating(&Op::Contiguous {}, &x);
        for &profile in Profile::STORAGE {
            t.set_profile(profile);
            t.check_placed(&Op::Contiguous {}, &x, placement);
        }
    });
}

#[test]
fn pack_and_unpack() {
    sweep("nc4hw4", SIZES.repeat(4), |t, dtype| {
        let (batch, channels, space) = (t.within(1..=3), t.pick(&[1, 2, 3, 4, 5, 8, 19]), t.shape(0..=3, 600));
        let plain = t.input(dtype, &[&[batch, channels], &space[..]].concat(), Values::Bits);
        t.check(&Op::PackNc4hw4 {}, &[plain]);
        let packed = t.input(dtype, &[&[batch, channels.div_ceil(4)], &space[..], &[4]].concat(), Values::Bits);
        t.check(&Op::UnpackNc4hw4 { channels }, &[packed]);
    });
}

#[test]
fn tile() {
    sweep("tile", SIZES.repeat(4), |t, dtype| {
        let shape = t.shape(2..=2, 10_000);
        let x = t.input(dtype, &shape, Values::Bits);
        t.check(&Op::Tile4x4 {}, &[x]);
    });
}

#[rstest]
fn untile(#[values(false, true)] transpose: bool, #[values(false, true)] bias: bool) {
    sweep(("untile", transpose, bias), SIZES.repeat(2), |t, dtype| {
        let [rows, columns] = t.shape(2..=2, 10_000)[..] else { unreachable!() };
        let values = if bias { Values::Ordinary } else { Values::Bits };
        let mut operands = vec![t.input(dtype, &[rows.div_ceil(4), columns.div_ceil(4), 4, 4], values)];
        operands.extend(bias.then(|| t.input(dtype, &[columns], values)));
        t.check(&Op::Untile4x4(Untile { rows, columns, transpose }), &operands);
    });
}

#[test]
fn refusals() {
    let x = blank(DType::F32, &[2, 3]);
    for axes in [&[0, 0][..], &[1, -1], &[0], &[0, 1, 2], &[0, 2], &[-3, 1], &[isize::MIN, 0]] {
        assert_refused!(cubeops::permute(&x, axes), Axes);
    }
    let fused = |bias| cubeops::permute_fused(&x, &[1, 0], Some(&bias), None);
    assert_refused!(fused(blank(DType::F32, &[2])), Broadcast);
    assert_refused!(fused(blank(DType::F32, &[2, 2, 3])), Broadcast);
    assert_refused!(fused(blank(DType::I32, &[3])), TypeMismatch);
    assert_refused!(
        cubeops::permute_fused(&blank(DType::I32, &[2]), &[0], None, Some(Activation::Gelu)),
        Type | Option
    );
    assert_refused!(cubeops::permute_into(&x, &[1, 0], &blank(DType::F32, &[2, 3])), ShapeMismatch);
    assert_refused!(cubeops::permute_into(&x, &[1, 0], &x.reshape([3, 2]).unwrap()), Overlap);
    assert_refused!(cubeops::copy_into(&x, &blank(DType::I32, &[2, 3])), TypeMismatch);
    assert_refused!(cubeops::copy_into(&x, &x), Overlap);

    assert_refused!(cubeops::pack_nc4hw4(&blank(DType::F32, &[4])), Shape);
    assert_refused!(cubeops::pack_nc4hw4(&blank(DType::F32, &[1; 8])), Shape | TooLarge);
    assert_refused!(cubeops::unpack_nc4hw4(&blank(DType::F32, &[1, 2, 5, 3]), 6), Shape | ShapeMismatch);
    assert_refused!(cubeops::unpack_nc4hw4(&blank(DType::F32, &[1, 2, 5, 4]), 9), Shape | ShapeMismatch | Option);
    assert_refused!(cubeops::tile4x4(&blank(DType::F32, &[2, 2, 2])), Shape);

    let (tiles, options) = (blank(DType::F32, &[2, 2, 4, 4]), Untile { rows: 7, columns: 6, transpose: false });
    assert_refused!(cubeops::untile4x4(&tiles, None, Untile { rows: 9, ..options }), Shape | ShapeMismatch | Option);
    assert_refused!(cubeops::untile4x4(&tiles, Some(&blank(DType::F32, &[7])), options), ShapeMismatch | Broadcast);
}

#[test]
fn packing_nothing_is_nothing_however_large_its_other_axes() {
    let x = blank(DType::U8, &[0, 1, 1 << 30, 1 << 30, 1 << 30]);
    assert!(cubeops::pack_nc4hw4(&x).unwrap().is_empty());
}
