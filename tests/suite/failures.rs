//! A failed write reads as an error until it is made good.

use std::cell::Cell;

use cubecl::prelude::{BufferArg, CubeCount, CubeDim};
use cubeops::{BinaryOp, DType, Result, Tensor, binary, binary_into, copy_into};
use rstest::rstest;

use crate::harness::{
    Op, Placement, Profile, Values, alone, as_each, assert_refused, blank, client, every_operation, sweep,
};

mod kernels {
    use cubecl::prelude::*;

    #[cube(launch)]
    pub fn broken(out: &mut [u32]) {
        push_validation_error(comptime!("this kernel does not compile".to_string()));
        out[0] = 1;
    }
}

/// A tensor that a kernel has failed to write.
fn failed(dtype: DType, shape: &[usize]) -> Tensor {
    let x = blank(dtype, shape);
    // SAFETY: the kernel never runs.
    let buffer = unsafe { BufferArg::from_raw_parts(x.to_handle().unwrap().handle, 1) };
    kernels::broken::launch(client(), CubeCount::new_single(), CubeDim::new_single(), buffer);
    x
}

#[track_caller]
fn assert_failed(x: &Tensor) {
    assert_refused!(x.sync(), Device);
    assert_refused!(x.to_bytes(), Device);
    assert_refused!(cubeops::contiguous(x).and_then(|copy| copy.sync()), Device);
}

#[test]
fn a_failure_reaches_every_result_and_a_rewrite_mends_it() {
    as_each("failures", &[Profile::Native, Profile::Minimum], |t| {
        for (op, operands) in every_operation(t, 1 << 15) {
            let mut bad = t.tensors(&operands);
            // The count of a compaction rests on its mask alone.
            let which = usize::from(matches!(op, Op::Compress {}));
            bad[which] = t.profiled(&failed(bad[which].dtype(), bad[which].shape()));
            op.allocate(client(), &bad).unwrap().iter().for_each(assert_failed);

            let outputs = t.outputs(&op, &operands, Placement::Whole);
            if let Op::SortPairsInPlace(_) = op {
                cubeops::copy_into(&bad[0], &outputs[0].tensor).unwrap();
            }
            op.write(&bad, &t.tensors(&outputs)).unwrap();
            outputs.iter().for_each(|output| assert_failed(&output.tensor));
            // A list that is sorted in place is an input too.
            outputs[..op.in_place().len()].iter().for_each(|output| output.restore());
            t.check_into(&op, &operands, &outputs);
        }
    });
}

#[rstest]
#[case::rows(0, 0)]
#[case::rows_backwards(0, 1)]
#[case::interleaved_columns(1, 0)]
#[case::interleaved_columns_backwards(1, 1)]
fn a_write_beside_a_failed_one_does_not_hide_it(#[case] axis: isize, #[case] bad: usize) {
    let cases = [DType::U8, DType::F16, DType::I32].into_iter().flat_map(|dtype| [(dtype, 3), (dtype, 1024)]);
    sweep(("beside", axis, bad), cases, |t, (dtype, len)| {
        let shape = if axis == 0 { [2, len] } else { [len, 2] };
        let cache = t.profiled(&blank(dtype, &shape));
        let [failing, other] = [bad, 1 - bad].map(|part| cache.slice(axis, part..part + 1).unwrap());
        let good = t.placed(dtype, other.shape(), Values::Ordinary, Placement::Whole);
        let good = t.profiled(&good.tensor);
        copy_into(&failed(dtype, other.shape()), &failing).unwrap();
        copy_into(&good, &other).unwrap();
        binary_into(BinaryOp::Add, &good, 1, &other).unwrap();
        assert_failed(&failing);
        assert_failed(&cache);

        copy_into(&good.broadcast_to(shape).unwrap(), &cache).unwrap();
        assert_eq!(failing.to_bytes().unwrap(), good.to_bytes().unwrap());
    });
}

#[test]
fn aligned_rows_fail_and_recover_alone() -> Result<()> {
    let (cache, good) = (blank(DType::I32, &[3, 256]), Tensor::from_slice(client(), &[7; 256], [1, 256])?);
    let [first, second, third] = [0, 1, 2].map(|row| cache.slice(0, row..row + 1).unwrap());
    copy_into(&good, &first)?;
    copy_into(&failed(DType::I32, &[1, 256]), &second)?;
    copy_into(&good, &third)?;
    assert_failed(&second);
    assert_eq!([first.to_vec::<i32>()?, binary(BinaryOp::Add, &third, 0)?.to_vec()?], [[7; 256]; 2]);
    copy_into(&good, &second)?;
    assert_eq!(cache.to_vec::<i32>()?, [7; 768]);
    Ok(())
}

#[test]
fn a_call_in_place_keeps_a_failure() {
    for dtype in [DType::U8, DType::F32] {
        let x = failed(dtype, &[7]);
        binary_into(BinaryOp::Mul, &x, 0, &x).unwrap();
        assert_failed(&x);
    }
}

/// CubeCL fails an allocation that is made while a graph is recorded, and reports it only through the buffer.
#[test]
fn a_failed_allocation_is_an_error() {
    alone("allocation", |_| {
        let one = Tensor::from_slice(client(), &[1], []).unwrap();
        let ones = |len: usize| cubeops::contiguous(&one.broadcast_to([len]).unwrap());
        let (len, last) = (Cell::new(2500), Cell::new(None));
        let growing = || ones(len.replace(9_000_000)).map(|x| last.set(Some(x)));

        assert_refused!(cubeops::record(client(), growing), Device);
        assert_refused!(last.take().unwrap().sync(), Device);
        assert_eq!(ones(2500).unwrap().to_vec::<i32>().unwrap(), [1; 2500]);
    });
}

#[test]
#[ignore = "takes all of the device's memory, which on a software adapter is the machine's"]
fn out_of_memory() {
    alone("out of memory", |t| {
        let len = t.capabilities.max_buffer.min(1 << 30) as usize / 4;
        let sevens = Tensor::from_slice(client(), &[7; 6], [2, 3]).unwrap();
        let tiles = cubeops::tile4x4(&sevens).unwrap().to_vec::<i32>().unwrap();
        let many = sevens.view([len], [0], 0).unwrap();
        let mut held = Vec::new();
        let last = loop {
            let x = cubeops::contiguous(&many).unwrap();
            match x.slice(0, len - 1..len).unwrap().to_vec::<i32>() {
                Ok(last) => assert_eq!(last, [7], "buffer {}", held.len()),
                Err(_) => break x,
            }
            held.push(x);
        };
        drop(held);
        for x in [cubeops::tile4x4(&last.view([2, 3], [3, 1], 0).unwrap()).unwrap(), last] {
            let message = x.sync().unwrap_err().to_string();
            assert!(message.contains("out of memory") && !message.contains('\n'), "{message}");
        }
        assert_eq!(cubeops::tile4x4(&sevens).unwrap().to_vec::<i32>().unwrap(), tiles);
    });
}

/// WGSL has no bytes, which this claims.
#[test]
#[cfg(feature = "wgpu")]
fn a_kernel_that_does_not_compile_is_an_error() {
    let other = cubeops::testing::another_client(Default::default());
    let x = Tensor::from_slice(&other, &[3u8, 1, 2], [3]).unwrap();
    let out = Tensor::from_slice(&other, &[9u8; 3], [3]).unwrap();
    let mut capabilities = x.capabilities().clone();
    capabilities.narrow = true;
    // SAFETY: the kernel does not compile.
    let x = unsafe { x.with_capabilities(capabilities) };
    assert_refused!(copy_into(&x, &out).and_then(|()| out.to_bytes()), Device);
}
