//! Calls take effect in the program's order, whichever threads make them.

use std::{cell::Cell, thread};

use cubecl::future::block_on;
use cubeops::{BinaryOp, Error, Sort, Tensor, binary, binary_into};
use rstest::rstest;

use crate::harness::{Profile, Trial, alone, client, device, every_operation};

const LEN: usize = 1 << 12;

/// The checked mode waits for each launch, which would order everything.
fn unchecked(x: Tensor) -> Tensor {
    let mut capabilities = x.capabilities().clone();
    capabilities.checked = false;
    // SAFETY: it claims nothing of the device.
    unsafe { x.with_capabilities(capabilities) }
}

fn filled(value: i32) -> Tensor {
    let x = unchecked(Tensor::from_slice(client(), &[value; LEN], [LEN]).unwrap());
    x.sync().unwrap();
    x
}

/// Makes a call on a new thread. On a GPU it is queued behind slow work, so that a later call could overtake it.
fn elsewhere<T: Send>(call: impl FnOnce() -> cubeops::Result<T> + Send) -> T {
    let work = || {
        if !device().software {
            let keys = cubeops::contiguous(&filled(0).view([1 << 25], [0], 0)?)?;
            cubeops::sort_values(&keys, Sort::ascending())?;
        }
        call()
    };
    thread::scope(|scope| scope.spawn(work).join().unwrap().unwrap())
}

#[track_caller]
fn assert_filled(x: &Tensor, value: i32) {
    assert!(x.to_vec::<i32>().unwrap() == vec![value; x.len()], "not all {value}");
}

/// With `imports`, the other threads reach the buffer through its handle.
#[rstest]
fn calls_of_several_threads_keep_their_order(#[values(false, true)] imports: bool) {
    alone("order", |_| {
        let (x, sum) = (filled(0), filled(0));
        let theirs =
            if imports { unchecked(Tensor::from_handle(client(), x.to_handle().unwrap()).unwrap()) } else { x.clone() };
        for round in 0..10 {
            let copy = elsewhere(|| binary(BinaryOp::Add, &theirs, 0));
            binary_into(BinaryOp::Add, &x, 1, &x).unwrap();
            x.sync().unwrap();
            assert_filled(&copy, 111 * round);

            elsewhere(|| binary_into(BinaryOp::Add, &theirs, 10, &theirs));
            elsewhere(|| binary_into(BinaryOp::Add, &theirs, 100, &theirs));
            binary_into(BinaryOp::Add, &x, 0, &sum).unwrap();
            assert_filled(&sum, 111 * (round + 1));
        }
        elsewhere(|| binary_into(BinaryOp::Mul, &theirs, 0, &theirs));
        assert_filled(&x, 0);
    });
}

#[test]
fn a_write_follows_any_number_of_readers() {
    alone("readers", |_| {
        let x = filled(1);
        let read = || thread::scope(|scope| scope.spawn(|| binary(BinaryOp::Add, &x, 0)).join().unwrap().unwrap());
        let copies: Vec<Tensor> = (0..70).map(|_| read()).collect();
        binary_into(BinaryOp::Add, &x, 1, &x).unwrap();
        assert_filled(&x, 2);
        copies.iter().for_each(|copy| assert_filled(copy, 1));
    });
}

#[test]
fn a_read_follows_threads_that_wrote_side_by_side() {
    alone("side by side", |_| {
        let x = filled(0);
        thread::scope(|scope| {
            for first in (0..LEN).step_by(LEN / 4) {
                let part = x.slice(0, first..first + LEN / 4).unwrap();
                scope.spawn(move || (0..50).for_each(|_| binary_into(BinaryOp::Add, &part, 1, &part).unwrap()));
            }
        });
        assert_filled(&x, 50);
    });
}

#[test]
fn an_async_read_gives_what_was_there_at_the_call() {
    alone("async", |_| {
        let x = filled(1);
        let every_other = x.view([LEN / 2], [2], 0).unwrap();
        let reads = [x.to_vec_async::<i32>(), every_other.to_vec_async::<i32>()];
        elsewhere(|| binary_into(BinaryOp::Add, &x, 1, &x));
        assert_filled(&x, 2);
        assert!(reads.into_iter().all(|read| block_on(read).unwrap().iter().all(|&value| value == 1)));
    });
}

/// Only wgpu can order a call after the earlier work of a thread that is recording.
#[test]
fn a_thread_that_records_a_graph_is_not_disturbed() {
    alone("recording", |_| {
        let [x, out, pending] = [1, 0, 5].map(filled);
        let theirs = thread::spawn(|| filled(3)).join().unwrap();
        binary_into(BinaryOp::Add, &theirs, &pending, &theirs).unwrap();
        let (warm, read) = (Cell::new(false), Cell::new(None));
        let work = || {
            binary_into(BinaryOp::Add, &x, 1, &out)?;
            if warm.replace(true) {
                read.set(Some(thread::scope(|scope| scope.spawn(|| theirs.to_vec::<i32>()).join().unwrap())));
            }
            Ok(())
        };
        let recording = cubeops::record(client(), work).unwrap();
        match read.take().unwrap() {
            Ok(values) => assert!(values == [8; LEN]),
            Err(error) => assert!(matches!(error, Error::Recording) && device().name.starts_with("cuda"), "{error}"),
        }
        binary_into(BinaryOp::Mul, &x, 7, &x).unwrap();
        recording.replay().unwrap();
        assert_filled(&out, 8);
    });
}

#[test]
fn eight_threads_share_a_client() {
    alone("threads", |t| {
        // Made on this thread's stream, and read on the others'.
        let shared = every_operation(t, 1 << 15);
        thread::scope(|scope| {
            for seed in [(); 8].map(|()| t.bits()) {
                let shared = &shared;
                scope.spawn(move || {
                    let t = &mut Trial::new(seed, Profile::Native);
                    let own = every_operation(t, 1 << 15);
                    for (op, operands) in own.iter().chain(shared) {
                        t.check_allocating(op, operands);
                    }
                });
            }
        });
    });
}
