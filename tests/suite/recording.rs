//! Recording calls, and replaying them. `robustness` replays every operation.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use cubeops::{DType, Error, ReduceOp, Tensor, record, reduce_into};

use crate::harness::{alone, client};

const LEN: usize = 1 << 12;

fn filled(value: i32) -> Tensor {
    Tensor::from_slice(client(), &[value; LEN], [LEN]).unwrap()
}

fn increment(x: &Tensor) -> cubeops::Result<()> {
    (x + 1).eval_into(x)
}

#[track_caller]
fn assert_filled(x: &Tensor, value: i32) {
    assert!(x.to_vec::<i32>().unwrap() == vec![value; x.len()], "not all {value}");
}

/// The stream runs calls, and can record again.
#[track_caller]
fn assert_stream_is_free() {
    let x = filled(0);
    record(client(), || increment(&x)).unwrap().replay().unwrap();
    assert_filled(&x, 2);
}

#[test]
fn recording_takes_one_step_and_each_replay_another() {
    alone("steps", |_| {
        let x = filled(0);
        let step = record(client(), || increment(&x)).unwrap();
        assert_filled(&x, 1);
        (0..5).for_each(|_| step.replay().unwrap());
        assert_filled(&x, 6);
        (&x * 10).eval_into(&x).unwrap();
        step.replay().unwrap();
        assert_filled(&x, 61);
    });
}

#[test]
fn a_recording_keeps_its_operands_and_scratch_memory() {
    alone("memory", |_| {
        let (x, weights, total) = (filled(0), filled(3), Tensor::empty(client(), DType::I32, []).unwrap());
        let work = || reduce_into((&x * &weights).eval()?, ReduceOp::Sum.over([0]), &total);
        let sum = record(client(), work).unwrap();
        drop(weights);
        client().memory_cleanup().unwrap();
        let newcomers = [7; 8].map(filled);

        increment(&x).unwrap();
        sum.replay().unwrap();
        assert_filled(&total, 3 * LEN as i32);
        newcomers.iter().for_each(|newcomer| assert_filled(newcomer, 7));
    });
}

#[test]
fn replays_take_their_turn_among_the_calls_of_other_threads() {
    alone("order", |_| {
        let x = filled(0);
        let step = record(client(), || increment(&x)).unwrap();
        let double = || thread::scope(|scope| scope.spawn(|| (&x * 2).eval_into(&x)).join().unwrap().unwrap());
        for _ in 0..4 {
            double();
            step.replay().unwrap();
        }
        thread::scope(|scope| scope.spawn(|| assert_filled(&x, 31)).join().unwrap());
    });
}

#[test]
fn an_error_or_a_panic_ends_the_capture() {
    alone("failing", |_| {
        for (failing_call, panics) in [(1, false), (2, false), (1, true), (2, true)] {
            let (x, calls) = (filled(0), Cell::new(0));
            let work = || {
                increment(&x)?;
                calls.set(calls.get() + 1);
                match calls.get() == failing_call {
                    true if panics => panic!("the work panics"),
                    true => x.squeeze(9).map(drop),
                    false => Ok(()),
                }
            };
            match catch_unwind(AssertUnwindSafe(|| record(client(), work))) {
                Ok(result) => assert!(!panics && matches!(result, Err(Error::Axes { .. })), "{result:?}"),
                Err(_) => assert!(panics),
            }
            assert_stream_is_free();
        }
    });
}

#[test]
fn work_that_cannot_be_recorded_is_refused() {
    alone("refused", |_| {
        let step = {
            let x = filled(0);
            record(client(), move || increment(&x)).unwrap()
        };
        let reads = |x: &Tensor| x.to_vec::<i32>().map(drop);
        let records = |x: &Tensor| record(client(), || increment(x)).map(drop);
        let replays = |_: &Tensor| step.replay();
        for work in [&reads as &dyn Fn(&Tensor) -> _, &records, &replays] {
            let x = filled(0);
            assert!(matches!(record(client(), || work(&x)), Err(Error::Device(_))));
            assert_stream_is_free();
        }
    });
}
