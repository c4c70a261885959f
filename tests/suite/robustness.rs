//! Sizes, failures and ways of calling that have broken other libraries.

use cubecl::MemoryScope;
use cubecl::launched::LaunchedKernels;
use cubeops::{
    Algorithm, BinaryOp, DType, Dense, Error, ReduceOp, Resize, ResizeMode, Scalar, Sort, SortIndices, Strategy,
    Tensor, TopK, Upsample, UpsampleMode,
};
use cubeops::{reference::Array, testing::record};
use rstest::rstest;

use crate::harness::{
    Mirror, Op, Placement, Profile, Trial, Values, alone, as_each, assert_refused, blank, client, every_operation,
    permute, sweep, sweep_as,
};

const PAST_F32: usize = (1 << 24) + 1;

fn dense(t: &mut Trial, dtype: DType, shape: &[usize]) -> Mirror {
    t.placed(dtype, shape, Values::Ordinary, Placement::Whole)
}

fn nearest(scales: &[f32]) -> Op {
    Op::Upsample(Upsample { mode: UpsampleMode::Nearest, scales: scales.to_vec() })
}

#[rstest]
#[case::sort_rows(Op::Sort(Sort::ascending()), DType::F32, &[65_537, 3])]
#[case::sort_columns(Op::Sort(Sort::ascending().axis(0)), DType::F32, &[2, 4_194_307])]
#[case::sum_rows(Op::Reduce(ReduceOp::Sum.over([1])), DType::F32, &[65_537, 64])]
#[case::transpose(permute(&[1, 0], None), DType::F16, &[2_097_153, 3])]
fn more_than_65535_cubes(#[case] op: Op, #[case] dtype: DType, #[case] shape: &[usize]) {
    as_each(shape, &[Profile::Minimum], |t| {
        t.check_ordinary(&op, dtype, &[shape], Placement::Dense);
    });
}

/// Software adapters end a unit's loop after 65,535 turns, and with one cube to fill nothing else makes a plan split.
#[rstest]
#[case::sum_columns(Op::Reduce(ReduceOp::Sum.over([0])), &[&[200_000, 2][..]])]
#[case::sum_both_sides(Op::Reduce(ReduceOp::Sum.over([0, 2])), &[&[100_000, 2, 3][..]])]
#[case::dense(Op::Dense(Dense { strategy: Strategy::Fused, ..Dense::linear() }), &[&[1, 200_000, 3][..], &[2, 200_000, 3]])]
#[case::top_k(Op::TopK(TopK::largest(70_000)), &[&[1_000_000][..]])]
#[case::radix(Op::Argsort(Sort { algorithm: Algorithm::Radix, ..Sort::ascending() }), &[&[2_000_003][..]])]
fn long_loops(#[case] op: Op, #[case] shapes: &[&[usize]]) {
    as_each(shapes, &[Profile::Serial], |t| {
        t.check_ordinary(&op, DType::I32, shapes, Placement::Dense);
    });
}

#[test]
fn an_argmax_past_2_to_the_24() {
    as_each("argmax", &[Profile::Native], |t| {
        let x = Array::from_bits(DType::U8, &[PAST_F32 + 9], |i| (i >= PAST_F32).into());
        t.check_dense(&Op::Reduce(ReduceOp::ArgMax.over([0])), &[&x]);
    });
}

#[test]
fn sort_indices_past_2_to_the_24() {
    sweep("far indices", [PAST_F32 + 5000], |t, len| {
        let indices = Array::from_fn(DType::U32, &[6000], |i| Scalar::Int((len - 1 - i) as i128));
        let operands = [dense(t, DType::I16, &[len]), t.place(&indices, Placement::Dense)];
        for algorithm in [Algorithm::Bitonic, Algorithm::Radix] {
            let op = Op::SortIndices(SortIndices { algorithm, ..SortIndices::default() });
            t.check_placed(&op, &operands, Placement::Dense);
        }
    });
}

#[test]
fn coordinates_past_2_to_the_24() {
    sweep_as("far coordinates", &[Profile::Native], [8_388_613], |t, len| {
        let x = [dense(t, DType::F32, &[len])];
        t.check_allocating(&nearest(&[2.0]), &x);
        for mode in [ResizeMode::Nearest, ResizeMode::Linear] {
            let options = Resize { mode, sizes: Some(vec![PAST_F32 + 1000]), ..Resize::default() };
            t.check_allocating(&Op::Resize(options), &x);
        }
    });
}

/// Only a device that cannot hold the result may refuse.
#[test]
fn past_2_to_the_31_and_32_elements() {
    alone("huge", |t| {
        let outer = vec![dense(t, DType::U8, &[46_341, 1]), dense(t, DType::U8, &[46_341])];
        let channels_last = vec![t.strided(DType::F16, &[1, 4, 16_385, 16_384], &[1, 1, 28, 4])];
        let (add, double) = (Op::Binary(BinaryOp::Add.into()), nearest(&[1.0, 1.0, 2.0, 2.0]));
        for (op, operands, bytes) in [(add, outer, 46_341 * 46_341), (double, channels_last, 8 * 32_770 * 32_768)] {
            match t.try_check(&op, &operands) {
                Err(Error::TooLarge { .. }) if !t.capabilities.wide_addresses || bytes > t.capabilities.max_buffer => {}
                outcome => outcome.unwrap(),
            }
        }
    });
}

#[test]
fn just_past_the_buffer_limit() {
    alone("limit", |t| {
        let len = t.capabilities.max_buffer as usize + 1;
        assert_refused!(Tensor::empty(client(), DType::U8, [len]), TooLarge);
        assert_refused!(blank(DType::U8, &[]).broadcast_to([len]).and_then(|x| cubeops::contiguous(&x)), TooLarge);
        t.check_ordinary(&Op::Binary(BinaryOp::Add.into()), DType::I32, &[&[50, 1], &[50]], Placement::Dense);
    });
}

/// On CUDA, the 32-bit addresses that wgpu has reach as far.
#[test]
fn shifted_reads_of_8_byte_elements_past_8_gib() {
    alone("8 GiB", |t| {
        let far = (1 << 30) + 1;
        let buffer = match Tensor::empty(client(), DType::I64, [far + 64]) {
            Err(Error::TooLarge { .. }) if t.capabilities.max_buffer < 9 << 30 => return,
            buffer => buffer.unwrap(),
        };
        for start in [0, 1, far] {
            let row = Tensor::from_slice(client(), &[start as i64; 63], [63]).unwrap();
            cubeops::copy_into(&row, &buffer.slice(0, start..start + 63).unwrap()).unwrap();
        }
        t.capabilities.wide_addresses = false;
        let rows = t.profiled(&buffer).view([2, 62], [far - 1, 1], 1).unwrap();
        assert_eq!(rows.to_vec::<i64>().unwrap(), [[1; 62], [far as i64; 62]].concat());
    });
}

#[test]
fn kernels_that_differ_only_in_a_variant_have_their_own_keys() {
    alone("keys", |_| {
        let x = blank(DType::F32, &[8, 64]);
        let keys = [1, 2].map(|step| {
            let (rows, launched) = (x.view([8, 32], [64, step], 0).unwrap(), LaunchedKernels::new());
            cubeops::sort_values(&rows, Sort::ascending()).unwrap();
            launched.finish()
        });
        assert!(!keys[0].is_empty() && !keys[1].is_subset(&keys[0]), "{keys:?}");
    });
}

#[test]
fn memory_stays_flat_over_10000_calls() {
    alone("memory", |t| {
        let calls: Vec<_> = [1 << 9, 1 << 11].into_iter().flat_map(|elements| every_operation(t, elements)).collect();
        let mut run = |count: usize| {
            for done in 0..count {
                let (op, operands) = &calls[if count == calls.len() { done } else { t.within(0..=calls.len() - 1) }];
                let results = op.allocate(client(), &t.tensors(operands)).unwrap();
                if done % 50 == 0 || done == count - 1 {
                    results[0].sync().unwrap();
                }
            }
            client().memory_report(MemoryScope::CurrentStream).usage()
        };
        run(calls.len());
        let (before, after) = (run(1000), run(10_000));
        assert!(after.bytes_in_use <= before.bytes_in_use + (1 << 20), "from {before:?} to {after:?}");
        assert!(after.bytes_reserved <= 2 * before.bytes_reserved, "from {before:?} to {after:?}");
    });
}

/// The bytes that a call allocates, with no kernel run. The persistent pool keeps buffers at their exact sizes.
fn scratch_of(call: impl FnOnce() -> cubeops::Result<()> + Send) -> usize {
    let kept = || {
        let streams = client().memory_report(MemoryScope::CurrentStream).streams;
        streams[0].pools.persistent.usage.bytes_reserved as usize
    };
    client().memory_cleanup().unwrap();
    let before = kept();
    client().memory_persistent_allocation(call, |call| record(false, call).0).unwrap();
    kept() - before
}

#[test]
fn sorts_take_two_copies_of_their_records_and_a_word_a_key_at_most() {
    alone("scratch", |t| {
        // The pool would add up tables that are never held together, and this keeps them small.
        t.set_profile(Profile::Serial);
        let (len, columns) = (1 << 18, [1 << 15, 8]);
        let list = t.place(&Array::from_bits(DType::U32, &[len], |i| i as u64), Placement::Whole);
        for algorithm in [Algorithm::Radix, Algorithm::Bitonic] {
            let sort = Sort { algorithm, ..Sort::ascending().axis(0) };
            let by_list = Op::SortIndices(SortIndices { algorithm, ..SortIndices::default() });
            for dtype in [DType::U8, DType::I32, DType::F64] {
                let pairs = [dtype, DType::U32].map(|dtype| dense(t, dtype, &columns));
                let listed = [dense(t, dtype, &[len]), list.clone()];
                for (op, operands) in [(&Op::SortPairs(sort), pairs), (&by_list, listed)] {
                    let outputs = t.outputs(op, &operands, Placement::Dense);
                    let (inputs, outputs) = (t.tensors(&operands), t.tensors(&outputs));
                    let scratch = scratch_of(|| op.write(&inputs, &outputs));
                    assert!(
                        (len..=len * (2 * (dtype.size() + 4) + 4)).contains(&scratch),
                        "{op:?} of {dtype}: {scratch}"
                    );
                }
            }
            let (bytes, values) = (dense(t, DType::U8, &[len]), dense(t, DType::U8, &[len]));
            let scratch = scratch_of(|| cubeops::sort_into(&bytes.tensor, sort, Some(&values.tensor), None));
            assert!(scratch <= len * (2 + 4), "{algorithm:?}: {scratch}");
            let (columns, values) = (dense(t, DType::F64, &[4096, 64]), dense(t, DType::F64, &[4096, 64]));
            let scratch = scratch_of(|| cubeops::sort_into(&columns.tensor, sort, Some(&values.tensor), None));
            assert!(scratch <= len * (2 * 8 + 4), "{algorithm:?}: {scratch}");
        }
    });
}

#[rstest]
#[case::few_chunks(Profile::Parallel, DType::I32, [16, 1601, 16], 8, [1601 * 16, 16, 1])]
#[case::weights_in_columns(Profile::Serial, DType::I32, [56, 1100, 1], 128, [1, 128, 1])]
#[case::converted_halves(Profile::Halves, DType::F16, [16, 4096, 1], 256, [1, 256, 1])]
fn a_large_batch_takes_a_twentieth_of_its_weights_at_most(
    #[case] profile: Profile,
    #[case] dtype: DType,
    #[case] x: [usize; 3],
    #[case] neurons: usize,
    #[case] strides: [usize; 3],
) {
    alone(("batch scratch", x), |t| {
        t.set_profile(profile);
        let op = Op::Dense(Dense::linear());
        let operands = [dense(t, dtype, &x), t.strided(dtype, &[neurons, x[1], x[2]], &strides)];
        let outputs = t.outputs(&op, &operands, Placement::Dense);
        let (inputs, results) = (t.tensors(&operands), t.tensors(&outputs));
        let scratch = scratch_of(|| op.write(&inputs, &results));
        assert!(20 * scratch <= dtype.size() * inputs[1].len(), "{scratch}");
        t.check_into(&op, &operands, &outputs);
    });
}

#[test]
fn every_operation_replays_from_a_graph() {
    alone("graphs", |t| {
        for (op, mut operands) in every_operation(t, 1 << 15) {
            let placement = if let Op::Contiguous {} = op { Placement::Stepped } else { Placement::Dense };
            let mut outputs = t.outputs(&op, &operands, placement);
            let call = || op.write(&t.tensors(&operands), &t.tensors(&outputs));
            let recording = cubeops::record(client(), call).unwrap();

            for _ in 0..2 {
                let changed = &mut operands[usize::from(matches!(op, Op::SearchSorted { .. }))];
                let fresh = t.array(changed.tensor.dtype(), changed.tensor.shape(), Values::Ordinary);
                changed.store(&fresh);
                if let Op::SortPairsInPlace(_) = op {
                    outputs[0].store(&fresh);
                }
                outputs.iter().for_each(Mirror::restore);
                recording.replay().unwrap();
                t.compare(&op, &operands, &outputs);
            }
        }
    });
}
