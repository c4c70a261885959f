//! The three front ends of resizing, and their gradients.

use std::slice;

use cubeops::reference::Array;
use cubeops::testing::tolerance::Arithmetic;
use cubeops::{
    AspectPolicy, CoordinateMode, DType, Interpolate, InterpolateMode, NearestMode, Resize, ResizeMode, Tensor,
    Upsample, UpsampleMode,
};
use rstest::rstest;
use serde_json::json;
use strum::VariantArray;

use crate::harness::{
    FLOATS, Op, Placement, Profile, Trial, Values, as_each, assert_refused, blank, client, sweep, sweep_as,
};

/// Whole and fractional scales, among them one that keeps most sizes and one that doubles them.
const SCALES: [f64; 12] = [0.25, 0.4, 0.5, 0.7, 1.0, 1.0, 1.03, 1.5, 2.0, 2.04, 2.6, 3.0];

/// Options, and the shape of an input for them.
pub type Case = (Op, Vec<usize>);

fn nonempty_shape(t: &mut Trial, rank: usize, budget: usize) -> Vec<usize> {
    t.shape(rank..=rank, budget).into_iter().map(|extent| extent.max(1)).collect()
}

/// A scale that leaves at least one element.
fn any_scale(t: &mut Trial, extent: usize) -> f64 {
    let scales: Vec<f64> = SCALES.into_iter().filter(|scale| scale * extent as f64 >= 1.0).collect();
    t.pick(&scales)
}

fn any_size(t: &mut Trial, extent: usize) -> usize {
    if t.one_in(8) { 1 } else { t.within(1..=2 * extent + 3) }
}

fn upsample_case(t: &mut Trial, mode: UpsampleMode) -> Case {
    let rank = t.within(1..=5);
    let scales = (0..rank).map(|_| t.pick(&[1.0, 1.0, 1.1, 1.5, 2.0, 2.0, 3.0])).collect();
    (Op::Upsample(Upsample { mode, scales }), nonempty_shape(t, rank, 600))
}

fn onnx_case(t: &mut Trial, mode: ResizeMode, coordinates: CoordinateMode) -> Case {
    let rank = t.within(1..=4);
    let shape = nonempty_shape(t, rank, 600);
    let mut axes = t.permutation(rank);
    axes.truncate(t.within(1..=rank));
    let filtered = mode != ResizeMode::Nearest;
    let mut options = Resize {
        mode,
        axes: Some(axes.iter().map(|&axis| t.spell(axis, rank)).collect()),
        coordinate_transformation_mode: coordinates,
        nearest_mode: t.pick(NearestMode::VARIANTS),
        cubic_coeff_a: t.pick(&[-0.75, -0.5]),
        exclude_outside: filtered && t.one_in(3),
        antialias: filtered && t.one_in(3),
        ..Resize::default()
    };
    if t.one_in(2) {
        options.scales = Some(axes.iter().map(|&axis| any_scale(t, shape[axis]) as f32).collect());
    } else if t.one_in(3) {
        options.keep_aspect_ratio_policy = t.pick(&AspectPolicy::VARIANTS[1..]);
        options.sizes = Some(axes.iter().map(|&axis| t.within(shape[axis].div_ceil(2)..=2 * shape[axis])).collect());
    } else {
        options.sizes = Some(axes.iter().map(|&axis| any_size(t, shape[axis])).collect());
    }
    if coordinates == CoordinateMode::TfCropAndResize {
        let [starts, ends] = [[-0.2, 0.0, 0.25, 0.9], [0.1, 0.6, 1.0, 1.3]]
            .map(|choices: [f32; 4]| axes.iter().map(|_| t.pick(&choices)).collect::<Vec<_>>());
        options.roi = Some([starts, ends].concat());
        options.extrapolation_value = t.pick(&[0.0, 1.0, 10.0]);
    }
    (Op::Resize(options), shape)
}

fn torch_case(t: &mut Trial, mode: InterpolateMode) -> Case {
    let (rank, filtered) = match mode {
        InterpolateMode::Linear => (1, true),
        InterpolateMode::Bilinear | InterpolateMode::Bicubic => (2, true),
        InterpolateMode::Trilinear => (3, true),
        _ => (t.within(1..=3), false),
    };
    let space = nonempty_shape(t, rank, 400);
    let mut options = Interpolate::new(mode);
    (options.align_corners, options.antialias) = (filtered && t.one_in(3), filtered && t.one_in(3));
    if t.one_in(2) {
        options.scale_factor = Some(space.iter().map(|&extent| any_scale(t, extent)).collect());
    } else {
        options.size = Some(space.iter().map(|&extent| any_size(t, extent)).collect());
    }
    (Op::Interpolate(options), [&[t.within(1..=2), t.pick(&[1, 3, 4, 8])], &space[..]].concat())
}

pub fn any_case(t: &mut Trial) -> Case {
    let (onnx, coordinates, torch) =
        (t.pick(ResizeMode::VARIANTS), t.pick(CoordinateMode::VARIANTS), t.pick(InterpolateMode::VARIANTS));
    match t.within(0..=6) {
        0 => upsample_case(t, UpsampleMode::Nearest),
        1 => upsample_case(t, UpsampleMode::Linear),
        2 | 3 => onnx_case(t, onnx, coordinates),
        _ => torch_case(t, torch),
    }
}

pub fn output_shape(resizing: &Op, shape: &[usize]) -> Vec<usize> {
    resizing.reference(&[Array::from_bits(DType::F32, shape, |_| 0).view()]).remove(0).shape
}

/// Checks a case and, for floats, first its gradient, with every tensor in one kind of view.
fn check_both_ways(t: &mut Trial, (resizing, shape): Case, dtype: DType, placement: Placement) {
    if dtype.is_float() {
        t.check_ordinary(
            &resizing.clone().backward(shape.clone()),
            dtype,
            &[&output_shape(&resizing, &shape)],
            placement,
        );
    }
    t.check_ordinary(&resizing, dtype, &[&shape], placement);
}

#[test]
fn any_options_type_and_view() {
    sweep("forward", 0..140, |t, _| {
        let (resizing, shape) = any_case(t);
        let filtered = [&FLOATS[..], &[DType::F32, DType::U8, DType::I8, DType::U16, DType::I16]].concat();
        let copies = resizing.arithmetic(1) == Arithmetic::None;
        let dtype = t.pick(if copies { &DType::ALL } else { &filtered });
        let x = t.input(dtype, &shape, if copies { Values::Bits } else { Values::Ordinary });
        t.check(&resizing, &[x]);
    });
}

/// Sizes are run-time values, so many of them cost few kernels.
#[rstest]
fn onnx_coordinates(#[values(ResizeMode::Nearest, ResizeMode::Linear, ResizeMode::Cubic)] mode: ResizeMode) {
    sweep_as(("coordinates", mode), &[Profile::Native], CoordinateMode::VARIANTS.to_vec(), |t, coordinates| {
        for (n, m) in [(2, 82), (1, 5), (5, 1), (6, 4), (7, 21), (10, 15), (49, 7), (14, 46)] {
            let x = [t.placed(DType::F32, &[n], Values::Ordinary, Placement::Dense)];
            for (k, nearest_mode) in NearestMode::VARIANTS.iter().copied().enumerate() {
                let options = Resize {
                    mode,
                    sizes: Some(vec![m]),
                    coordinate_transformation_mode: coordinates,
                    nearest_mode,
                    exclude_outside: k % 2 == 1 && mode != ResizeMode::Nearest,
                    antialias: k / 2 == 1 && mode != ResizeMode::Nearest,
                    roi: (coordinates == CoordinateMode::TfCropAndResize).then(|| vec![0.25, 1.5]),
                    ..Resize::default()
                };
                t.check_placed(&Op::Resize(options), &x, Placement::Dense);
            }
        }
    });
}

/// Past an excluded edge, ONNX's evaluator drops the only tap. An empty list is an absent one.
#[rstest]
#[case::excluded_start(json!({"scales": [2], "nearest_mode": "floor", "exclude_outside": true}), &[5])]
#[case::excluded_end(json!({"scales": [2], "nearest_mode": "ceil", "exclude_outside": true}), &[5])]
#[case::no_scales(json!({"scales": [], "sizes": [6]}), &[3])]
#[case::no_sizes(json!({"scales": [2], "sizes": []}), &[3])]
#[case::empty_batch(json!({"mode": "linear", "scales": [1, 2, 2]}), &[0, 4, 5])]
#[case::linear_volume(json!({"mode": "linear", "sizes": [3, 5, 4], "antialias": true}), &[17, 20, 33])]
#[case::cubic_volume(json!({"mode": "cubic", "sizes": [3, 5, 4], "antialias": true}), &[17, 20, 33])]
fn onnx_corners(#[case] options: serde_json::Value, #[case] shape: &[usize]) {
    sweep(options.to_string(), [serde_json::from_value(options).unwrap()], |t, options| {
        check_both_ways(t, (Op::Resize(options), shape.to_vec()), DType::F32, Placement::Dense);
    });
}

#[rstest]
#[case::nearest_3x(Interpolate::nearest().scale(3.0), "SlidingWindow")]
#[case::bilinear_2x(Interpolate::bilinear().scale(2.0), "SlidingWindow")]
#[case::bilinear_fractional(Interpolate::bilinear().size([59, 101]).align_corners(), "SlidingWindow")]
#[case::bicubic(Interpolate::bicubic().scale(1.5), "SlidingWindow")]
#[case::thumbnail(Interpolate::bicubic().size([9, 12]).antialias(), "Separable")]
#[case::area(Interpolate::new(InterpolateMode::Area).size([7, 16]), "Separable")]
fn pictures(
    #[case] options: Interpolate,
    #[case] kernel: &str,
    #[values(Placement::Dense, Placement::ChannelsLast)] placement: Placement,
) {
    sweep((&options, placement), [(DType::U8, 3), (DType::F16, 8), (DType::F32, 4)], |t, (dtype, channels)| {
        check_both_ways(t, (Op::Interpolate(options.clone()), vec![2, channels, 36, 64]), dtype, placement);
        t.expect(&format!("{kernel} {}", if options.mode == InterpolateMode::Nearest { "" } else { "Tabled" }));
    });
}

/// The lines of an output are loaded together where it shares none with the next, and in little work where it shares some.
#[rstest]
#[case::halved(Interpolate::bilinear().size([18, 32]), 1)]
#[case::lower_and_wider(Interpolate::bilinear().size([11, 101]).align_corners(), 1)]
#[case::quartered(Interpolate::bicubic().size([9, 15]), 1)]
#[case::overlapping(Interpolate::bicubic().size([16, 22]), 1024)]
fn shrunk_pictures(
    #[case] options: Interpolate,
    #[case] parallelism: usize,
    #[values(Placement::Dense, Placement::ChannelsLast)] placement: Placement,
) {
    sweep((&options, placement), [(DType::U8, 3), (DType::F16, 8), (DType::F32, 4)], |t, (dtype, channels)| {
        t.tuning.parallelism = parallelism;
        t.check_ordinary(&Op::Interpolate(options.clone()), dtype, &[&[2, channels, 36, 64]], placement);
        t.expect("SlidingWindow loading: Together");
    });
}

#[test]
fn lines_are_loaded_together_for_volumes_and_gradients() {
    as_each("together", &[Profile::Parallel], |t| {
        let shrinking = Interpolate::new(InterpolateMode::Trilinear).size([3, 5, 9]);
        t.check_ordinary(&Op::Interpolate(shrinking), DType::F32, &[&[1, 2, 7, 16, 20]], Placement::Dense);
        t.expect("SlidingWindow loading: Together");
        let gradient = Op::Interpolate(Interpolate::bilinear().scale(2.0)).backward(vec![2, 3, 9, 12]);
        t.check_ordinary(&gradient, DType::F32, &[&[2, 3, 18, 24]], Placement::Dense);
        t.expect("SlidingWindow loading: Together");
    });
}

#[rstest]
#[case::doubled(Interpolate::nearest().scale(2.0), &[2, 3, 5, 24], "Stream crossing: Copies(2)")]
#[case::exact(Interpolate::new(InterpolateMode::NearestExact).size([20, 48]), &[2, 3, 5, 24], "Stream crossing: Copies(2)")]
#[case::whole_vectors(Interpolate::nearest().scale(16.0), &[2, 3, 7], "Stream access: Repeated")]
#[case::volume(Interpolate::nearest().scale(2.0), &[1, 2, 3, 5, 8], "Stream crossing: Copies(2)")]
#[case::part_of_a_vector(Interpolate::nearest().scale(2.0), &[2, 3, 5, 13], "SlidingWindow")]
#[case::nearly_doubled(Interpolate::nearest().scale(2.04), &[2, 3, 5, 24], "SlidingWindow")]
fn repeating_each_element_is_a_copy(#[case] options: Interpolate, #[case] shape: &[usize], #[case] kernel: &str) {
    sweep_as(
        (&options, shape),
        &[Profile::Native, Profile::Minimum],
        [DType::U8, DType::F16, DType::F32],
        |t, dtype| {
            t.capabilities.checked = true;
            let (op, x) = (Op::Interpolate(options.clone()), t.input(dtype, shape, Values::Bits));
            t.check(&op, &[x]);
            t.check_ordinary(&op, dtype, &[shape], Placement::Dense);
            t.expect(kernel);
        },
    );
}

#[rstest]
fn repeating_elements_that_are_not_aligned_is_no_copy(
    #[values(Placement::Offset, Placement::Stepped)] placement: Placement,
) {
    as_each(placement, &[Profile::Native], |t| {
        let x = t.placed(DType::U8, &[2, 3, 5, 24], Values::Bits, placement);
        t.check_placed(&Op::Interpolate(Interpolate::nearest().scale(2.0)), &[x], Placement::Dense);
        t.expect("SlidingWindow");
    });
}

#[rstest]
fn nearest_to_an_odd_width_goes_by_whole_pictures(
    #[values(Placement::Dense, Placement::ChannelsLast)] placement: Placement,
) {
    sweep_as(placement, &[Profile::Native, Profile::Minimum], [DType::U8, DType::F16, DType::F32], |t, dtype| {
        (t.capabilities.checked, t.tuning.parallelism) = (true, 1);
        t.check_ordinary(&Op::Interpolate(Interpolate::nearest().size([12, 21])), dtype, &[&[11, 3, 7, 10]], placement);
        t.expect("SlidingWindow items: 4, packing: Aligned");
    });
}

/// Each line starts at another place in a run. Lines are shorter than a cube's runs, and longer.
#[rstest]
fn odd_widths(
    #[values(Interpolate::nearest(), Interpolate::bilinear(), Interpolate::bicubic())] options: Interpolate,
    #[values(Placement::Dense, Placement::ChannelsLast)] placement: Placement,
) {
    sweep((&options, placement), [DType::U8, DType::F16, DType::F32, DType::F64], |t, dtype| {
        for width in [65, 66, 67, 4099] {
            t.check_ordinary(
                &Op::Interpolate(options.clone().size([11, width])),
                dtype,
                &[&[2, 3, 5, width / 2]],
                placement,
            );
        }
    });
}

#[test]
fn results_keep_the_inputs_memory_order() {
    sweep("order", [Placement::Dense, Placement::ChannelsLast, Placement::Permuted], |t, placement| {
        let resizing = Op::Interpolate(Interpolate::bilinear().scale(2.0));
        let x = [t.placed(DType::F32, &[2, 4, 6, 8], Values::Ordinary, placement)];
        t.check_allocating(&resizing.clone(), &x);
        t.check_allocating(&resizing.backward(vec![2, 4, 3, 4]), &x);
    });
}

#[test]
fn gradients() {
    sweep("gradients", 0..48, |t, _| {
        let ((resizing, shape), dtype) = (any_case(t), t.pick(&FLOATS));
        let grad = t.input(dtype, &output_shape(&resizing, &shape), Values::Ordinary);
        t.check(&resizing.backward(shape), &[grad]);
    });
}

/// `<forward(x), g> = <x, backward(g)>`, with no help from the reference.
#[test]
fn each_gradient_is_the_adjoint_of_its_forward_and_repeats_its_bits() {
    sweep_as("adjoint", &[Profile::Native], 0..24, |t, _| {
        let (mut resizing, shape) = any_case(t);
        if let Op::Resize(options) = &mut resizing {
            options.extrapolation_value = 0.0;
        }
        let x = t.placed(DType::F32, &shape, Values::Ordinary, Placement::Dense).tensor;
        let grad = t.placed(DType::F32, &output_shape(&resizing, &shape), Values::Ordinary, Placement::Dense).tensor;
        let run = |op: &Op, input| op.allocate(client(), slice::from_ref(input)).unwrap()[0].to_vec::<f32>().unwrap();
        let (forward, backward) = (resizing.clone(), resizing.backward(shape));
        let (y, pulled) = (run(&forward, &x), run(&backward, &grad));
        assert_eq!(pulled, run(&backward, &grad), "{backward:?}");

        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
        let (left, right) = (dot(&y, &grad.to_vec().unwrap()), dot(&pulled, &x.to_vec().unwrap()));
        let tolerance = 1e-4 * (y.len() as f64).sqrt();
        assert!((left - right).abs() <= tolerance, "{backward:?}: {left} and {right}");
    });
}

#[rstest]
#[case::area(Interpolate::new(InterpolateMode::Area))]
#[case::antialias(Interpolate::new(InterpolateMode::Linear).antialias())]
#[case::linear(Interpolate::new(InterpolateMode::Linear))]
#[case::nearest(Interpolate::nearest())]
fn extreme_factors(#[case] options: Interpolate) {
    sweep(("extreme", &options), [(300_000, 2), (2, 100_000)], |t, (n, m)| {
        let case = (Op::Interpolate(options.clone().size([m])), vec![1, 1, n]);
        check_both_ways(t, case, DType::F32, Placement::Dense);
    });
}

#[test]
fn long_spans_of_a_broadcast_input() {
    sweep("broadcast spans", [InterpolateMode::Area, InterpolateMode::Nearest], |t, mode| {
        let x = [t.strided(DType::F32, &[2, 3, 6000], &[0, 0, 1])];
        t.check_allocating(&Op::Interpolate(Interpolate::new(mode).size([2])), &x);
        t.check_allocating(&Op::Interpolate(Interpolate::new(mode).size([6000])).backward(vec![2, 3, 1]), &x);
    });
}

#[test]
fn a_crop_that_only_shifts_is_not_a_copy() {
    sweep("shifted crop", NearestMode::VARIANTS.to_vec(), |t, nearest_mode| {
        let options = Resize {
            sizes: Some(vec![5]),
            roi: Some(vec![-0.0625, 0.9375]),
            coordinate_transformation_mode: CoordinateMode::TfCropAndResize,
            nearest_mode,
            extrapolation_value: -1.0,
            ..Resize::default()
        };
        check_both_ways(t, (Op::Resize(options), vec![5]), DType::F32, Placement::Dense);
    });
}

/// One unit must not take more turns of its loops than a software driver allows.
#[test]
fn many_taps_on_several_axes() {
    let (shape, sizes) = (&[1000, 1, 1, 1023], [1, 2, 2, 1024]);
    sweep(shape, [ResizeMode::Linear, ResizeMode::Cubic], |t, mode| {
        let options = Resize { mode, sizes: Some(sizes.to_vec()), antialias: true, ..Resize::default() };
        let x = t.placed(DType::F32, shape, Values::Ordinary, Placement::Dense);
        t.check_allocating(&Op::Resize(options), &[x]);
        t.expect("Direct");
    });
}

/// Its spans are searched for, which must not happen again for each of the 2,048 taps.
#[test]
fn a_gradient_with_many_taps_and_no_table() {
    let ones = Tensor::from_slice(client(), &[1f32], []).unwrap().broadcast_to([32_768, 3, 3, 3]).unwrap();
    let options = Resize { sizes: Some(ones.shape().to_vec()), ..Resize::default() };
    let sums = cubeops::resize_backward(&ones, &[16, 4, 4, 4], &options).unwrap().to_vec::<f32>().unwrap();
    assert_eq!(sums.iter().copied().fold(0.0, f32::max), 2048.0);
    assert_eq!(sums.iter().sum::<f32>(), ones.len() as f32);
}

/// Giving each input all the taps that a few have would take 2^33 partial sums.
#[test]
fn the_gradient_of_a_narrow_crop_takes_linear_time() {
    let crop = |mode, roi: [f32; 2], len| Resize {
        mode,
        sizes: Some(vec![len]),
        roi: Some(roi.to_vec()),
        coordinate_transformation_mode: CoordinateMode::TfCropAndResize,
        ..Resize::default()
    };
    let ones = Tensor::from_slice(client(), &[1f32], []).unwrap().broadcast_to([1 << 20]).unwrap();
    let sums = cubeops::resize_backward(&ones, &[(1 << 20) + 1], crop(ResizeMode::Linear, [0.5; 2], 1 << 20));
    let sums = sums.unwrap().to_vec::<f32>().unwrap();
    assert_eq!((sums[1 << 19], sums.iter().sum()), (1_048_576.0, 1_048_576.0));

    sweep("narrow crops", ResizeMode::VARIANTS.to_vec(), |t, mode| {
        for (roi, len) in [([0.0, 0.0], 40), ([1.0, 0.9], 7), ([0.3, 0.31], 6000), ([-0.1, 0.05], 300)] {
            check_both_ways(t, (Op::Resize(crop(mode, roi, len)), vec![200]), DType::F32, Placement::Dense);
        }
    });
}

#[test]
fn sixteen_bit_integers_round_to_even_and_clamp() {
    let x = Tensor::from_slice(client(), &[65_535u16, 65_534, 0, 1], [1, 1, 1, 4]).unwrap();
    let resized = |options: Interpolate| cubeops::interpolate(&x, &options).unwrap().to_vec::<u16>().unwrap();
    assert_eq!(resized(Interpolate::bilinear().size([1, 2])), [65_534, 0]);
    assert_eq!(resized(Interpolate::bicubic().size([1, 8]))[2..6], [65_535, 50_686, 14_847, 0]);
}

/// Each row has its NaN at another place. At these ratios many taps lie exactly on a zero of the widened filter.
#[rstest]
fn antialiasing_reads_no_tap_of_weight_0(#[values(ResizeMode::Linear, ResizeMode::Cubic)] mode: ResizeMode) {
    sweep(("zero taps", mode), [false, true], |t, exclude_outside| {
        for (n, m) in [(15, 9), (21, 9), (35, 15), (33, 27), (55, 5), (27, 21)] {
            let x = Array::from_fn(DType::F32, &[n, n], |i| if i % (n + 1) == 0 { f64::NAN } else { 1.0 }.into());
            let options =
                Resize { mode, sizes: Some(vec![n, m]), antialias: true, exclude_outside, ..Resize::default() };
            t.check_dense(&Op::Resize(options), &[&x]);
        }
    });
}

#[test]
fn passes_go_in_slabs_that_bound_their_scratch() {
    sweep("slabs", [[1, 150, 400, 100]], |t, shape| {
        let options = Op::Interpolate(Interpolate::bicubic().size([25, 8]).antialias());
        let x = t.placed(DType::U8, &shape, Values::Bits, Placement::Dense);
        t.check_allocating(&options, &[x]);
    });
}

#[test]
fn a_nan_spreads_only_to_the_outputs_that_weigh_it() {
    let modes = [Interpolate::bilinear(), Interpolate::bicubic(), Interpolate::bilinear().antialias()];
    sweep("spread", modes, |t, options| {
        let x = Array::from_fn(DType::F32, &[1, 1, 9, 9], |i| if i == 40 { f64::NAN } else { 1.0 }.into());
        let x = [t.place(&x, Placement::Dense)];
        for size in [[27, 27], [9, 18], [3, 3]] {
            t.check_placed(&Op::Interpolate(options.clone().size(size)), &x, Placement::Dense);
        }
    });
}

#[test]
fn onnx_refusals() {
    let x = blank(DType::F32, &[2, 2]);
    let sizes = |sizes: &[usize]| Resize { mode: ResizeMode::Linear, sizes: Some(sizes.to_vec()), ..Resize::default() };
    let resize = |options| cubeops::resize(&x, &options);
    assert_refused!(resize(Resize::default()), Option);
    assert_refused!(resize(Resize { scales: Some(vec![2.0; 2]), ..sizes(&[4, 4]) }), Option);
    assert_refused!(resize(sizes(&[4])), Option);
    assert_refused!(resize(sizes(&[1 << 40, 1 << 40])), TooLarge);
    assert_refused!(resize(Resize { axes: Some(vec![0, -2]), ..sizes(&[4, 4]) }), Axes);
    assert_refused!(resize(Resize { mode: ResizeMode::Nearest, antialias: true, ..sizes(&[1, 1]) }), Option);
    for scale in [0.0, -1.0, f32::NAN, f32::INFINITY] {
        assert_refused!(resize(Resize { scales: Some(vec![scale, 1.0]), ..Resize::default() }), Option);
    }
    for roi in [vec![0.0, 1.0], vec![0.0, 0.0, 1.0, f32::NAN]] {
        let coordinate_transformation_mode = CoordinateMode::TfCropAndResize;
        assert_refused!(resize(Resize { coordinate_transformation_mode, roi: Some(roi), ..sizes(&[4, 4]) }), Option);
    }
    assert_refused!(cubeops::resize(&blank(DType::I32, &[2, 2]), sizes(&[4, 4])), Type);
    assert_refused!(cubeops::resize(&blank(DType::F32, &[0, 2]), sizes(&[4, 4])), Shape | Option);
    assert_refused!(cubeops::resize_into(&x, sizes(&[4, 4]), &blank(DType::F32, &[4, 5])), ShapeMismatch);
    assert_refused!(cubeops::resize_into(&x, sizes(&[2, 2]), &x), Overlap);
    for scales in [vec![0.5, 1.0], vec![2.0]] {
        assert_refused!(cubeops::upsample(&x, &Upsample { mode: UpsampleMode::Nearest, scales }), Option);
    }
}

#[test]
fn torch_refusals() {
    let (x, double) = (blank(DType::F32, &[1, 2, 4, 4]), Interpolate::bilinear().scale(2.0));
    let interpolate = |options| cubeops::interpolate(&x, &options);
    assert_refused!(interpolate(Interpolate::bilinear()), Option);
    assert_refused!(interpolate(double.clone().size([8, 8])), Option);
    assert_refused!(interpolate(Interpolate::bilinear().size([8, 8, 8])), Option);
    assert_refused!(interpolate(Interpolate::nearest().scale(2.0).align_corners()), Option);
    assert_refused!(interpolate(Interpolate::nearest().scale(0.5).antialias()), Option);
    assert_refused!(interpolate(Interpolate::new(InterpolateMode::Trilinear).scale(2.0)), Shape);
    assert_refused!(cubeops::interpolate(&blank(DType::F32, &[4, 4]), Interpolate::nearest().scale(2.0)), Shape);
    assert_refused!(cubeops::interpolate_backward(&x, &[1, 2, 3, 3], &double), ShapeMismatch);
    assert_refused!(cubeops::interpolate_backward(&blank(DType::U8, &[1, 2, 4, 4]), &[1, 2, 2, 2], &double), Type);
}
