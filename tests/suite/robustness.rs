//! Sizes, failures and ways of calling that have broken other libraries.

use cubecl::MemoryScope;
use cubecl::prelude::{BufferArg, CubeCount, CubeDim};
use cubeops::reference::Array;
use cubeops::{
    Algorithm, BinaryOp, DType, Dense, Error, Interpolate, ReduceOp, Resize, ResizeMode, Scalar, Sort, SortIndices,
    Strategy, Tensor, TopK, Untile, Upsample, UpsampleMode,
};
use rstest::rstest;

use crate::harness::{
    Mirror, Op, Placement, Profile, Resizing, Trial, Values, alone, assert_refused, blank, client, sweep,
};

const PAST_F32: usize = (1 << 24) + 1;

fn dense(t: &mut Trial, dtype: DType, shape: &[usize]) -> Mirror {
    t.placed(dtype, shape, Values::Ordinary, Placement::Whole)
}

fn nearest(scales: &[f32]) -> Op {
    Op::Resize(Resizing::Upsample(Upsample { mode: UpsampleMode::Nearest, scales: scales.to_vec() }))
}

/// Operands whose sum has `side` squared elements.
fn outer_sum(t: &mut Trial, dtype: DType, side: usize) -> [Mirror; 2] {
    [dense(t, dtype, &[side, 1]), dense(t, dtype, &[1, side])]
}

fn assert_the_device_works(t: &mut Trial) {
    t.set_profile(Profile::Native);
    let operands = outer_sum(t, DType::I32, 50);
    t.check(&Op::Binary(BinaryOp::Add.into()), &operands);
}

#[rstest]
#[case::sort_rows(Op::Sort(Sort::ascending()), DType::F32, &[65_537, 3])]
#[case::sort_columns(Op::Sort(Sort::ascending().axis(0)), DType::F32, &[2, 4_194_307])]
#[case::sum_rows(Op::Reduce(ReduceOp::Sum.over([1])), DType::F32, &[65_537, 64])]
#[case::transpose(Op::Permute(vec![1, 0], None), DType::F16, &[2_097_153, 3])]
fn more_than_65535_cubes(#[case] op: Op, #[case] dtype: DType, #[case] shape: &[usize]) {
    sweep(shape, [Profile::Minimum], |t, profile| {
        t.set_profile(profile);
        let x = dense(t, dtype, shape);
        t.check_placed(&op, &[x], Placement::Dense);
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
    sweep(shapes, [Profile::Serial], |t, profile| {
        t.set_profile(profile);
        let operands: Vec<_> = shapes.iter().map(|shape| dense(t, DType::I32, shape)).collect();
        t.check_placed(&op, &operands, Placement::Dense);
    });
}

#[test]
fn an_argmax_past_2_to_the_24() {
    sweep("argmax", [Profile::Native], |t, profile| {
        t.set_profile(profile);
        let x = Array::from_bits(DType::U8, &[PAST_F32 + 9], |i| (i >= PAST_F32).into());
        let x = t.place(&x, Placement::Whole);
        t.check_allocating(&Op::Reduce(ReduceOp::ArgMax.over([0])), &[x]);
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
    sweep("far coordinates", [8_388_613], |t, len| {
        t.set_profile(Profile::Native);
        let x = [dense(t, DType::F32, &[len])];
        t.check_allocating(&nearest(&[2.0]), &x);
        for mode in [ResizeMode::Nearest, ResizeMode::Linear] {
            let options = Resize { mode, sizes: Some(vec![PAST_F32 + 1000]), ..Resize::default() };
            t.check_allocating(&Op::Resize(Resizing::Onnx(options)), &x);
        }
    });
}

/// Checks a call whose result has more than 2^31 elements. Only a device that cannot hold it may refuse.
fn check_huge(t: &mut Trial, op: &Op, operands: &[Mirror], bytes: u64) {
    let fits = t.capabilities.wide_addresses && bytes <= t.capabilities.max_buffer;
    match t.try_check(op, operands) {
        Ok(()) => {}
        Err(Error::TooLarge { .. }) if !fits => {}
        Err(error) => panic!("{error}"),
    }
}

#[test]
fn past_2_to_the_31_elements() {
    alone("2^31", |t| {
        let operands = outer_sum(t, DType::U8, 46_341);
        check_huge(t, &Op::Binary(BinaryOp::Add.into()), &operands, 46_341 * 46_341);
    });
}

#[test]
fn past_2_to_the_32_elements() {
    alone("2^32", |t| {
        let channels_last = t.strided(DType::F16, &[1, 4, 16_385, 16_384], &[1, 1, 28, 4]);
        check_huge(t, &nearest(&[1.0, 1.0, 2.0, 2.0]), &[channels_last], 2 * 4 * 32_770 * 32_768);
    });
}

#[test]
fn just_past_the_buffer_limit() {
    alone("limit", |t| {
        let len = t.capabilities.max_buffer as usize + 1;
        assert_refused!(Tensor::empty(client(), DType::U8, [len]), TooLarge);
        assert_refused!(blank(DType::U8, &[]).broadcast_to([len]).and_then(|x| cubeops::contiguous(&x)), TooLarge);
        assert_the_device_works(t);
    });
}

/// CubeCL fails an allocation that is made while a graph is recorded, and reports it only through the buffer.
#[test]
fn a_failure_that_cubecl_reports_is_an_error() {
    alone("failures", |t| {
        let [small, large] = [50, 3001].map(|side| outer_sum(t, DType::I32, side));
        let add = |operands: &[Mirror]| Op::Binary(BinaryOp::Add.into()).allocate(&t.tensors(operands));
        client().graph_prepare().unwrap();
        add(&small).unwrap()[0].sync().unwrap();
        client().start_capture().unwrap();
        let failed = add(&large);
        drop(client().stop_capture());

        assert_refused!(failed.and_then(|sum| sum[0].to_bytes().map(|bytes| bytes.len())), Device);
        assert_the_device_works(t);
    });
}

mod kernels {
    use cubecl::prelude::*;

    #[cube(launch)]
    pub fn broken(out: &mut [i32]) {
        push_validation_error(comptime!("this kernel does not compile".to_string()));
        out[0] = 1;
    }
}

#[test]
fn what_follows_from_a_failed_compile_is_an_error() {
    alone("compile", |t| {
        let x = Tensor::from_slice(client(), &[7; 4], [4]).unwrap();
        let out = Tensor::from_slice(client(), &[9; 4], [4]).unwrap();
        // SAFETY: the buffer holds four elements.
        let buffer = unsafe { BufferArg::from_raw_parts(x.to_handle().unwrap().handle, 4) };
        kernels::broken::launch(client(), CubeCount::new_single(), CubeDim::new_single(), buffer);

        assert_refused!(cubeops::binary_into(BinaryOp::Add, &x, 1, &out).and_then(|()| out.to_bytes()), Device);
        assert_refused!(cubeops::sort(&x, Sort::ascending()).and_then(|(_, indices)| indices.sync()), Device);
        assert_the_device_works(t);
    });
}

#[test]
#[ignore = "takes all of the device's memory, which on a software adapter is the machine's"]
fn out_of_memory() {
    alone("out of memory", |t| {
        let len = t.capabilities.max_buffer.min(1 << 30) as usize / 4;
        let seven = Tensor::from_slice(client(), &[7], []).unwrap().broadcast_to([len]).unwrap();
        let mut held = Vec::new();
        let error = loop {
            let filled = cubeops::contiguous(&seven).and_then(|x| Ok((x.slice(0, len - 1..len)?.to_vec::<i32>()?, x)));
            match filled {
                Ok((last, x)) if last == [7] => held.push(x),
                Ok((last, _)) => panic!("buffer {} holds {last:?}", held.len()),
                Err(error) => break error,
            }
        };
        assert!(matches!(error, Error::Device(_)), "{error}");
        drop(held);
        assert_the_device_works(t);
    });
}

/// A call of each operation, on operands that grow with `n`.
fn every_operation(t: &mut Trial, n: usize) -> Vec<(Op, Vec<Mirror>)> {
    let double = Resizing::Torch(Interpolate::bilinear().scale(2.0));
    let thumbnail = Resizing::Torch(Interpolate::bicubic().size([3, 5]).antialias());
    let sort = |algorithm| Sort { algorithm, ..Sort::descending() };
    let calls: Vec<(Op, Vec<Vec<usize>>)> = vec![
        (Op::Binary(BinaryOp::Mul.into()), vec![vec![n, 8], vec![8]]),
        (nearest(&[2.0, 3.0]), vec![vec![n, 4]]),
        (Op::Resize(double.clone()), vec![vec![1, 2, n, 4]]),
        (Op::Resize(thumbnail), vec![vec![1, 2, n, 16]]),
        (Op::Backward(double, vec![1, 2, n, 4]), vec![vec![1, 2, 2 * n, 8]]),
        (Op::Permute(vec![1, 0], None), vec![vec![n, 40]]),
        (Op::Pack, vec![vec![1, 3, n]]),
        (Op::Unpack(3), vec![vec![1, 1, n, 4]]),
        (Op::Tile, vec![vec![n, 6]]),
        (Op::Untile(Untile { rows: 4 * n, columns: 7, transpose: true }), vec![vec![n, 2, 4, 4], vec![7]]),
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
    calls.push((Op::Copy, vec![dense(t, DType::U8, &[n, 3])]));
    calls
}

#[test]
fn eight_threads_share_a_client() {
    alone("threads", |t| {
        // Made on this thread's stream, and read on the others'.
        let shared = every_operation(t, 300);
        std::thread::scope(|scope| {
            for seed in [(); 8].map(|()| t.bits()) {
                let shared = &shared;
                scope.spawn(move || {
                    let t = &mut Trial::new(seed, Profile::Native);
                    let own = every_operation(t, 300);
                    for (op, operands) in own.iter().chain(shared) {
                        t.check_allocating(op, operands);
                    }
                });
            }
        });
    });
}

#[test]
fn memory_stays_flat_over_10000_calls() {
    alone("memory", |t| {
        let calls: Vec<_> = (1..=12).flat_map(|n| every_operation(t, 4 * n)).collect();
        let mut run = |count: usize| {
            for done in 0..count {
                let (op, operands) = &calls[if count == calls.len() { done } else { t.within(0..=calls.len() - 1) }];
                let results = op.allocate(&t.tensors(operands)).unwrap();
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

/// The bytes that a call allocates. The persistent pool keeps buffers at their exact sizes.
fn scratch_of(call: impl FnOnce() -> cubeops::Result<()> + Send) -> usize {
    let kept = || {
        let streams = client().memory_report(MemoryScope::CurrentStream).streams;
        streams[0].pools.persistent.usage.bytes_reserved as usize
    };
    client().memory_cleanup().unwrap();
    let before = kept();
    client().memory_persistent_allocation(call, |call| call()).unwrap();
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
        t.compare(&op, &operands, &outputs);
    });
}

#[test]
fn every_operation_replays_from_a_graph() {
    alone("graphs", |t| {
        for (op, mut operands) in every_operation(t, 300) {
            let placement = if let Op::Copy = op { Placement::Stepped } else { Placement::Dense };
            let outputs = t.outputs(&op, &operands, placement);
            let call = || op.write(&t.tensors(&operands), &t.tensors(&outputs)).unwrap();
            client().graph_prepare().unwrap();
            call();
            outputs[0].tensor.sync().unwrap();
            client().start_capture().unwrap();
            call();
            let graph = client().stop_capture().unwrap();

            for _ in 0..2 {
                let first = &operands[0].tensor;
                let fresh = t.array(first.dtype(), first.shape(), Values::Ordinary);
                operands[0].store(&fresh);
                outputs.iter().for_each(Mirror::restore);
                // SAFETY: the operands and outputs outlive the graph, and only this thread uses them.
                unsafe { graph.replay() }.unwrap();
                t.compare(&op, &operands, &outputs);
            }
        }
    });
}
