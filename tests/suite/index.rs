//! Gathers, scatters, searching and counting.

use cubeops::DType::{self, *};
use cubeops::reference::{self, Array};
use cubeops::{Scalar, ScatterOp, Side, Sort, Tensor};
use rstest::rstest;

use crate::harness::Profile::{self, *};
use crate::harness::{
    Mirror, Op, Placement, Trial, Values, alone, as_each, assert_refused, blank, client, device, edge_cases, sweep,
    sweep_as,
};

const INTEGERS: [DType; 8] = [U8, I8, U16, I16, U32, I32, U64, I64];

/// Indices of any type along an axis of `extent`, from both ends. Some are wild, with a low word that looks right.
fn any_indices(t: &mut Trial, shape: &[usize], extent: usize) -> Mirror {
    let (dtype, extent) = (t.pick(&INTEGERS), extent as u64);
    let wild = [edge_cases(dtype), vec![extent, !extent, 1 << 32, u32::MAX.into(), u64::MAX << 32]].concat();
    let places = t.pick(&[extent, extent, 2]).clamp(1, extent.max(1));
    let indices = Array::from_bits(dtype, shape, |_| match t.within(0..=9) {
        0 => t.pick(&wild),
        1 | 2 => !(t.bits() % places),
        _ => t.bits() % places,
    });
    let placement = if t.one_in(8) { Placement::Broadcast } else { t.placement() };
    t.place(&indices, placement)
}

/// A shape, one of its axes, and that axis as an option.
fn any_axis(t: &mut Trial, budget: usize) -> (Vec<usize>, usize, isize) {
    let shape = t.shape(1..=4, budget);
    let axis = t.within(0..=shape.len() - 1);
    let spelled = t.spell(axis, shape.len());
    (shape, axis, spelled)
}

/// A corner of a shape, with `len` along the axis.
fn any_corner(t: &mut Trial, shape: &[usize], axis: usize, len: usize) -> Vec<usize> {
    let mut corner = Vec::from_iter(shape.iter().map(|&n| if t.one_in(4) { t.within(n.min(1)..=n) } else { n }));
    corner[axis] = len;
    corner
}

/// Every test here runs with each access checked.
fn checked<T>(label: impl std::fmt::Debug, items: impl IntoIterator<Item = T>, mut body: impl FnMut(&mut Trial, T)) {
    sweep(label, items, |t, item| {
        t.capabilities.checked = true;
        body(t, item);
    });
}

#[rstest]
fn gathers_of_any_type_and_view(#[values(false, true)] elements: bool) {
    checked(("gathers", elements), DType::ALL.repeat(6), |t, dtype| {
        let (shape, axis, spelled) = any_axis(t, 5000);
        let (op, named) = if elements {
            let len = t.pick(&[0, 1, 6, 33]);
            (Op::GatherElements { axis: spelled }, any_corner(t, &shape, axis, len))
        } else {
            (Op::Gather { axis: spelled }, t.shape(0..=2, 20))
        };
        let operands = [t.input(dtype, &shape, Values::Bits), any_indices(t, &named, shape[axis])];
        t.check(&op, &operands);
    });
}

#[rstest]
#[case::aligned(64, "access: Aligned")]
#[case::odd(67, "access: Shifted")]
fn a_gather_moves_rows_by_vectors(#[case] len: usize, #[case] kernel: &str) {
    sweep_as(len, &[Native, Packed, Serial], [U8, F16, F32, I64], |t, dtype| {
        let operands = [t.placed(dtype, &[50, len], Values::Bits, Placement::Dense), any_indices(t, &[300], 50)];
        t.check_placed(&Op::Gather { axis: 0 }, &operands, Placement::Dense);
        t.expect(&format!("Stream {kernel}"));
    });
}

/// The operands of a scatter of updates of this shape.
fn scatter_operands(t: &mut Trial, op: &Op, dtype: DType, shapes: [&[usize]; 2], axis: usize) -> [Mirror; 3] {
    let (Op::Scatter(options) | Op::ScatterElements(options)) = op else { panic!("{op:?} is no scatter") };
    let values = match options.reduce {
        ScatterOp::Replace => Values::Bits,
        ScatterOp::Add => Values::Ordinary,
        _ => t.pick(&[Values::Ordinary, Values::Edges]),
    };
    let named = if let Op::Scatter(_) = op { &shapes[1][axis..=axis] } else { shapes[1] };
    [t.input(dtype, shapes[0], values), any_indices(t, named, shapes[0][axis]), t.input(dtype, shapes[1], values)]
}

/// Checks a scatter into its own `x`.
fn check_in_place(t: &mut Trial, op: &Op, [x, indices, updates]: [Mirror; 3]) {
    let placement = t.placement();
    let x = t.place(&reference::Expected::from(x.host()).to_array(), placement);
    t.check_into(op, &[x.clone(), indices, updates], &[x]);
}

#[rstest]
fn scatters_of_any_type_and_view(
    #[values(false, true)] elements: bool,
    #[values(ScatterOp::Replace, ScatterOp::Add, ScatterOp::Min, ScatterOp::Max)] reduce: ScatterOp,
) {
    let types = DType::ALL.into_iter().filter(|&dtype| (dtype, reduce) != (Bool, ScatterOp::Add));
    checked(("scatters", elements, reduce), types.clone().chain(types), |t, dtype| {
        let ((shape, axis, spelled), len) = (any_axis(t, 600), t.pick(&[0, 1, 9, 32, 33, 100, 700]));
        let (op, updates) = if elements {
            (Op::ScatterElements(reduce.along(spelled)), any_corner(t, &shape, axis, len))
        } else {
            (Op::Scatter(reduce.along(spelled)), [&shape[..axis], &[len], &shape[axis + 1..]].concat())
        };
        let operands = scatter_operands(t, &op, dtype, [&shape, &updates], axis);
        if t.one_in(3) { check_in_place(t, &op, operands) } else { t.check(&op, &operands) }
    });
}

#[rstest]
#[case::few([40, 72], 32, "items: Updates")]
#[case::sparse([4000, 72], 100, "items: Entries")]
#[case::narrow([40, 3], 5000, "items: Entries")]
#[case::dense([40, 264], 700, "items: Places")]
#[case::dense_and_odd([40, 259], 700, "items: Places")]
fn every_plan_of_a_scatter(#[case] shape: [usize; 2], #[case] len: usize, #[case] kernel: &str) {
    let cases = [(ScatterOp::Add, F32), (ScatterOp::Add, F16), (ScatterOp::Max, U8), (ScatterOp::Replace, I64)];
    sweep_as((shape, len), &[Native, Halves, Minimum], cases, |t, (reduce, dtype)| {
        t.capabilities.checked = true;
        let [x, updates] = [shape[0], len].map(|n| t.placed(dtype, &[n, shape[1]], Values::Ordinary, Placement::Dense));
        let indices = Array::from_bits(I32, &[len], |_| t.within(0..=shape[0]).min(t.within(0..=shape[0])) as u64);
        let indices = t.place(&indices, Placement::Dense);
        t.check_placed(&Op::Scatter(reduce.along(0)), &[x, indices, updates], Placement::Dense);
        t.expect(&format!("Scatter {kernel}"));
    });
}

/// Rows on both sides of each capacity, with updates that end within a cube's turn. Some have very many for one place.
#[rstest]
fn short_rows_are_scattered_in_shared_memory(
    #[values((2, 33), (256, 257), (257, 700), (1024, 130), (1025, 200), (4096, 3000), (4097, 600))] sizes: (
        usize,
        usize,
    ),
    #[values(ScatterOp::Replace, ScatterOp::Add, ScatterOp::Max)] reduce: ScatterOp,
) {
    let ((extent, len), types) = (sizes, [U8, F16, F32, I32, I64]);
    sweep_as((sizes, reduce), &[Native, Halves, Minimum], types, |t, dtype| {
        (t.capabilities.checked, t.tuning.parallelism) = (true, 1);
        // The largest capacity needs a tag for each place, and with a rule a state too.
        let state = if reduce == ScatterOp::Replace { 0 } else { dtype.size().max(4) };
        let fits = extent <= 1024 || (extent <= 4096 && 4096 * (4 + state) < t.capabilities.shared_bytes);
        let op = if t.one_in(3) { Op::Scatter(reduce.along(1)) } else { Op::ScatterElements(reduce.along(1)) };
        let rows = if matches!(op, Op::Scatter(_)) { 5 } else { t.pick(&[5, 3]) };
        let operands = scatter_operands(t, &op, dtype, [&[5, extent], &[rows, len]], 1);
        check_in_place(t, &op, operands.clone());
        t.check_placed(&op, &operands, Placement::Offset);
        if reduce == ScatterOp::Replace || t.capabilities.computes(dtype) {
            t.expect(if fits { "ScatterRows" } else { "Scatter" });
        }
    });
}

#[rstest]
fn a_scatter_of_rows_keeps_the_bits_of_other_places(#[values(ScatterOp::Add, ScatterOp::Min)] reduce: ScatterOp) {
    let kept = [0x8000_0000, 0x7f80_0001, 0xffc1_2345, 1u32].repeat(10);
    let x =
        Tensor::from_bytes(client(), kept.iter().flat_map(|bits| bits.to_le_bytes()).collect::<Vec<_>>(), F32, [40])
            .unwrap();
    let [indices, updates] = [U32, F32].map(|dtype| Tensor::full(client(), dtype, [100], 39).unwrap());
    let (scattered, launched) =
        cubeops::testing::record(true, || cubeops::scatter(&x, &indices, &updates, reduce.along(0)));
    assert!(launched.iter().any(|kernel| kernel.starts_with("ScatterRows")));
    assert_eq!(scattered.unwrap().to_bytes().unwrap()[..4 * 39], x.to_bytes().unwrap()[..4 * 39]);
}

/// Runs that start and end on each side of the blocks of every level. The last is too long for one unit's loop.
#[rstest]
fn long_runs_are_combined_exactly(#[values(1, 64)] columns: usize) {
    as_each(columns, &[Native], |t| {
        let runs = [1, 15, 16, 17, 31, 256, 255, 513, 4096, 4095, 8193, 0, 3, 70_000];
        let places = Vec::from_iter((0..).zip(runs).flat_map(|(place, len)| vec![place; len]));
        let order = t.permutation(places.len());
        let indices = Array::from_bits(U8, &[places.len()], |i| places[order[i]]);
        let [x, updates] = [runs.len(), places.len()].map(|n| t.array(U32, &[n, columns], Values::Ordinary));
        t.check_dense(&Op::Scatter(ScatterOp::Add.along(0)), &[&x, &indices, &updates]);
        t.expect("CombineBlocks");
    });
}

#[test]
fn halves_are_rounded_once() {
    sweep_as("halves", Profile::STORAGE, [(F16, 20), (F16, 3000), (BF16, 20), (BF16, 3072)], |t, (dtype, len)| {
        let [x, indices, ones] = [(dtype, 1, 2048), (U32, len, 0), (dtype, len, 1)]
            .map(|(dtype, len, value)| t.profiled(&Tensor::full(client(), dtype, [len], value).unwrap()));
        let sum = cubeops::scatter(&x, &indices, &ones, ScatterOp::Add.along(0)).unwrap();
        let expected = Array::from_fn(dtype, &[1], |_| Scalar::from(2048 + len));
        assert_eq!(sum.to_bytes().unwrap(), expected.bytes);
    });
}

#[rstest]
fn a_scatter_in_place_touches_only_what_it_updates(#[values(1, 100)] len: usize) {
    let (x, options) = (blank(F32, &[1000, 64]), ScatterOp::Replace.along(0));
    let (indices, updates) = (Tensor::arange(client(), U32, len).unwrap(), blank(F32, &[len, 64]));
    let (_, launched) = cubeops::testing::record(false, || cubeops::scatter_into(&x, &indices, &updates, options, &x));
    let copies = launched.iter().filter(|kernel| kernel.starts_with("Stream") && !kernel.contains("Gathered"));
    assert!(copies.count() == 0 && (len > 1 || launched.len() == 1), "{launched:#?}");
}

#[rstest]
fn every_run_along_rows_gives_the_same_bits(#[values(3, 1000)] places: usize) {
    alone(("repeats along rows", places), |t| {
        let (rows, runs) = if device().software { (4, 2) } else { (4000, 20) };
        let indices = Array::from_bits(U32, &[rows, 1000], |_| t.bits() % places as u64);
        let indices = t.place(&indices, Placement::Whole);
        let [x, updates] = [places, 1000].map(|n| t.placed(F32, &[rows, n], Values::Ordinary, Placement::Whole));
        let scatter =
            || cubeops::scatter_elements(&x.tensor, &indices.tensor, &updates.tensor, ScatterOp::Add.along(1));
        let run = || scatter().unwrap().to_bytes().unwrap();
        let (first, launched) = cubeops::testing::record(true, run);
        assert!(launched.iter().any(|kernel| kernel.starts_with("ScatterRows")));
        assert!((0..runs).all(|_| run() == first));
    });
}

#[rstest]
fn every_run_gives_the_same_bits(#[values(3, 5000)] places: usize) {
    alone(("repeats", places), |t| {
        let (len, runs) = if device().software { (3000, 2) } else { (300_000, 20) };
        let indices = Array::from_bits(U32, &[len], |_| t.bits() % places as u64);
        let indices = t.place(&indices, Placement::Whole);
        let [x, updates] = [places, len].map(|n| t.placed(F32, &[n, 64], Values::Ordinary, Placement::Whole));
        let scatter = || cubeops::scatter(&x.tensor, &indices.tensor, &updates.tensor, ScatterOp::Add.along(0));
        let run = || scatter().unwrap().to_bytes().unwrap();
        let first = run();
        assert!((0..runs).all(|_| run() == first));
    });
}

#[rstest]
#[case::list(Parallel, "haystack: List")]
#[case::tree(Serial, "haystack: Tree")]
fn search_sorted_of_any_type(#[case] profile: Profile, #[case] kernel: &str) {
    sweep_as(kernel, &[profile], DType::ALL.repeat(3), |t, dtype| {
        t.capabilities.checked = true;
        let (len, values) = (t.pick(&[1, 4, 5, 24, 25, 124, 125, 126, 1000]), t.pick(&[Values::Edges, Values::Bits]));
        let keys = t.array(dtype, &[len], values);
        let (sorted, placement) = (reference::sort(keys.view(), Sort::ascending()).0.to_array(), t.placement());
        let operands = [t.place(&sorted, placement), t.input(dtype, &[41, 60], values)];
        let right = t.one_in(2);
        t.check(&Op::SearchSorted { right }, &operands);
        t.expect(&format!("Search {kernel}"));
    });
}

#[rstest]
fn a_search_of_an_unsorted_list_stays_within_it(#[values(Parallel, Serial)] profile: Profile) {
    as_each(profile, &[profile], |t| {
        t.capabilities.checked = true;
        let operands = [777, 3000].map(|len| t.placed(U32, &[len], Values::Bits, Placement::Whole));
        let [list, values] = &t.tensors(&operands)[..] else { unreachable!() };
        let found = cubeops::search_sorted(list, values, Side::Right).unwrap().to_vec::<u32>().unwrap();
        assert!(found.iter().all(|&position| position <= 777));
    });
}

#[test]
fn bincount_of_any_type_and_view() {
    checked("bincount", [0, 1, 7, 256, 257, 4096, 4097, 30_000].repeat(4), |t, bins| {
        let shape = t.shape(0..=3, 30_000);
        let x = any_indices(t, &shape, bins);
        t.check(&Op::Bincount { bins }, &[x]);
    });
}

#[rstest]
fn many_bins_are_counted_in_slices(#[values(Roomy, Minimum)] profile: Profile) {
    as_each("slices", &[profile], |t| {
        (t.capabilities.checked, t.tuning.parallelism, t.tuning.short_of_shared) = (true, 16, false);
        let x = Array::from_bits(I32, &[420_000], |_| (t.bits() % 13_002).wrapping_sub(1));
        t.check_dense(&Op::Bincount { bins: 13_000 }, &[&x]);
        t.expect(&format!("Bincount shared: {}", if t.capabilities.shared_bytes < 48 << 10 { 4096 } else { 12_288 }));
    });
}

#[test]
fn refusals() {
    let (x, list, add) = (blank(F32, &[6, 4]), blank(I64, &[3]), ScatterOp::Add.along(0));
    let updates = blank(F32, &[3, 4]);
    assert_refused!(cubeops::gather(&x, &list, 2), Axes);
    assert_refused!(cubeops::gather(&x, &blank(Bool, &[3]), 0), Type);
    assert_refused!(cubeops::gather(&blank(F32, &[1; 8]), &blank(U8, &[1, 1]), 0), TooLarge);
    assert_refused!(cubeops::gather_into(&x, &blank(U8, &[6]), 0, &x), Overlap);
    assert_refused!(cubeops::gather_elements(&x, &list, 0), ShapeMismatch);
    assert_refused!(cubeops::gather_elements(&x, &blank(U8, &[3, 5]), 0), ShapeMismatch);
    assert_refused!(cubeops::scatter(&x, &blank(U8, &[3, 4]), &updates, add), Shape);
    assert_refused!(cubeops::scatter(&x, &list, &x, add), ShapeMismatch);
    assert_refused!(cubeops::scatter(&x, &list, &blank(F16, &[3, 4]), add), TypeMismatch);
    assert_refused!(cubeops::scatter(&blank(Bool, &[6]), &list, &blank(Bool, &[3]), add), Type);
    assert_refused!(cubeops::scatter_into(&x, &list, &x.slice(0, ..3).unwrap(), add, &x), Overlap);
    assert_refused!(cubeops::scatter_elements(&x, &blank(U8, &[3, 3]), &updates, add), ShapeMismatch);
    assert_refused!(cubeops::search_sorted(&x, &x, Side::Left), Shape);
    assert_refused!(cubeops::search_sorted(&list, &x, Side::Left), TypeMismatch);
    assert_refused!(cubeops::bincount(&x, 4), Type);
    assert_refused!(cubeops::bincount(&list, 1 << 32), TooLarge);
    assert_refused!(cubeops::bincount_into(&list, &blank(U32, &[2, 2])), ShapeMismatch);
}
