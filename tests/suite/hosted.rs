//! Calls on an application's own memory: under CUDA if `CUBEOPS_DEVICE` says so, and otherwise under wgpu.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{env, path::PathBuf};

use cubeops::hosted::{Limits, View, number};
use cubeops::testing::hosted::{Application, Memory, WgpuApplication, check_case, check_job};
use cubeops::testing::{built_in, case::Case, job::POISON, verify::Tally};
use cubeops::{DType::*, Element, Error, Expr, ReduceOp, Scalar, Sort, Tensor, TopK};
use half::f16;
use rayon::prelude::*;

fn device_name() -> String {
    env::var("CUBEOPS_DEVICE").unwrap_or_default()
}

macro_rules! tests {
    ($($(#[$attribute:meta])* $name:ident => $body:ident $limits:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            #[cfg(feature = "hosted-cuda")]
            if device_name().starts_with("cuda") {
                // Dropping a host waits for the device, which would spoil another test's capture.
                let _alone = CUDA_USE.lock();
                return $body(&cubeops::testing::hosted::CudaApplication::open("cuda", $limits));
            }
            $body(&WgpuApplication::open(&device_name(), $limits));
        }
    )*};
}

#[cfg(feature = "hosted-cuda")]
static CUDA_USE: std::sync::Mutex<()> = std::sync::Mutex::new(());

tests! {
    hosted_built_in_set => built_in_set Limits::default();
    #[ignore = "needs folders of case files, which CUBEOPS_CASES lists as PATH does"]
    hosted_case_files => case_files Limits::default();
    hosted_buffers_of_every_small_size => every_small_size Limits::default();
    hosted_calls_are_replayed_on_other_memory => replayed Limits::default();
    hosted_key_tells_apart_what_changes_a_plan => key Limits::default();
    hosted_numbers_are_given_anew => numbers Limits::default();
    hosted_overlap_is_seen_across_views => overlap Limits::default();
    hosted_scratch_may_be_the_callers => own_scratch Limits::default();
    hosted_calls_join_a_graph => batches Limits::default();
    hosted_cache_and_pool_stay_bounded => bounded Limits { calls: 3, scratch_bytes: 1 << 16 };
    hosted_misuse_is_refused => misuse Limits::default();
}

fn upload<A: Application, T: Element>(application: &A, values: impl IntoIterator<Item = T>) -> A::Buffer {
    application.upload(bytemuck::cast_slice(&Vec::from_iter(values)))
}

fn poisoned<A: Application>(application: &A, bytes: usize) -> A::Buffer {
    application.upload(&vec![POISON; bytes])
}

fn read<T: Element, A: Application>(application: &A, buffer: &A::Buffer) -> Vec<T> {
    T::from_bytes(&application.download(buffer))
}

fn list<A: Application>(buffer: &A::Buffer, dtype: cubeops::DType, len: usize) -> View<Memory<'_, A>> {
    View::new(A::memory(buffer), dtype, [len])
}

/// Checks items on several threads, which share the host.
fn check_all<T: Sync>(items: &[T], check: impl Fn(&T) -> (String, anyhow::Result<()>) + Sync + Send) {
    let mut tally = Tally::default();
    for (name, outcome) in items.par_iter().map(check).collect::<Vec<_>>() {
        tally.count(outcome).inspect(|reason| println!("FAILED {name}: {reason}"));
    }
    println!("{tally}");
    assert!(tally.failed == 0 && tally.passed > 10 * tally.unsupported, "{tally}");
}

fn built_in_set(application: &impl Application) {
    check_all(&Vec::from_iter(built_in::workloads().into_iter().enumerate()), |(i, workload)| {
        let guards = [0, 64, 0, 3][i % 4];
        (workload.name.clone(), workload.generate(u64::MAX).and_then(|job| check_job(application, &job, guards)))
    });
}

#[test]
fn hosted_on_a_device_with_default_limits_and_no_features() {
    let application = WgpuApplication::plain(&device_name());
    assert!(!application.host().capabilities().int64 && application.host().capabilities().max_bindings == 7);
    let has_wide_type =
        |workload: &cubeops::testing::workload::Workload| workload.inputs.values().any(|x| x.dtype.size() == 8);
    let workloads = built_in::workloads().into_iter().filter(|workload| !has_wide_type(workload)).step_by(3);
    check_all(&Vec::from_iter(workloads), |workload| {
        (workload.name.clone(), workload.generate(u64::MAX).and_then(|job| check_job(&application, &job, 0)))
    });
}

fn case_files(application: &impl Application) {
    let folders = env::var_os("CUBEOPS_CASES").expect("CUBEOPS_CASES");
    let entries = env::split_paths(&folders).flat_map(|folder| walkdir::WalkDir::new(folder).follow_links(true));
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.unwrap().into_path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "safetensors"));
    let max_buffer = application.host().capabilities().max_buffer;
    check_all(&files, |file| {
        (file.display().to_string(), Case::read(file, None, max_buffer).and_then(|case| check_case(application, &case)))
    });
}

fn every_small_size<A: Application>(application: &A) {
    for len in (1..=19).chain([1001, 1002, 1003]) {
        let bytes = Vec::from_iter((0..len).map(|i| (i * 7 % 100) as u8));
        for dtype in [U8, I16, F16, F32] {
            let (x, wide, sum) =
                (application.upload(&bytes), poisoned(application, len * dtype.size()), poisoned(application, 4));
            let back = poisoned(application, len);
            let views = [
                list::<A>(&x, U8, len),
                list::<A>(&wide, dtype, len),
                list::<A>(&back, U8, len),
                View::new(A::memory(&sum), F32, []),
            ];
            let call = application.host().call(views.each_ref(), &(), |[x, wide, back, sum], ()| {
                x.cast(wide.dtype()).eval_into(wide)?;
                (wide + 1).eval_into(wide)?;
                wide.cast(U8).eval_into(back)?;
                cubeops::reduce_into(wide.cast(F32), ReduceOp::Sum.over([0]), sum)
            });
            application.queue([call]).unwrap();
            let expected = Vec::from_iter(bytes.iter().map(|byte| byte + 1));
            assert_eq!(application.download(&back)[..len], expected, "{len} {dtype}");
            assert_eq!(read::<f32, A>(application, &sum), [expected.iter().map(|&byte| f32::from(byte)).sum::<f32>()]);
        }
    }
}

fn replayed<A: Application>(application: &A) {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    const LEN: usize = 40_003;
    // Each round's keys lie elsewhere in one buffer.
    let keys = Vec::from_iter((0..3 * 65_536u32).map(|i| i.wrapping_mul(0x9e37_79b9)));
    let arena = upload(application, keys.clone());
    for round in 0..3 {
        let out = poisoned(application, 4 * LEN);
        let views = [list::<A>(&arena, U32, LEN).offset(round * 65_536), list::<A>(&out, U32, LEN)];
        let call = application.host().call(views.each_ref(), &(), |[keys, out], ()| {
            RUNS.fetch_add(1, Relaxed);
            cubeops::sort_into(keys, Sort::ascending(), Some(out), None)
        });
        application.queue([call]).unwrap();
        let mut sorted = keys[round * 65_536..][..LEN].to_vec();
        sorted.sort();
        assert!(read::<u32, A>(application, &out) == sorted);
    }
    assert_eq!(RUNS.load(Relaxed), 1);
}

fn key<A: Application>(application: &A) {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    fn count<O>(_: &[Tensor], _: &O) -> cubeops::Result<()> {
        RUNS.fetch_add(1, Relaxed);
        Ok(())
    }
    let [a, b, exact] = [4096, 4096, 60].map(|bytes| poisoned(application, bytes));
    let of = |buffer, dtype, shape: &[usize]| View::new(A::memory(buffer), dtype, shape);
    let (x, y) = (of(&a, F32, &[3, 5]), of(&b, F32, &[3, 5]));
    let operands = [
        vec![x.clone(), y.clone()],
        vec![x.clone()],
        vec![x.clone(), y.clone(), y.clone()],
        vec![x.clone(), y.clone(), x.clone()],
        vec![x.clone(), x.clone()],
        vec![x.clone(), x.clone().offset(14)],
        vec![x.clone().offset(14), x.clone()],
        vec![x.clone(), y.clone().offset(1)],
        vec![x.clone(), y.clone().offset(4)],
        vec![x.clone(), y.clone().strides([1, 3])],
        vec![x.clone(), y.clone().strides([0, 1])],
        vec![x.clone(), of(&b, I32, &[3, 5])],
        vec![x.clone(), of(&b, F32, &[5, 3])],
        vec![x.clone(), of(&b, F32, &[15])],
        vec![x.clone(), of(&b, F32, &[1, 3, 5])],
        vec![x.clone(), of(&b, F32, &[0, 5])],
        vec![x.clone(), of(&b, F32, &[0, 6])],
        vec![x.clone(), of(&exact, F32, &[3, 5])],
    ];
    let top = TopK::largest(2);
    let options = [
        (top, 0.0, None),
        (top, -0.0, None),
        (top, f64::NAN, None),
        (top, 1e-300, None),
        (top, 0.0, Some(None)),
        (top, 0.0, Some(Some(0))),
        (top.axis(0), 0.0, None),
        (TopK::largest(3), 0.0, None),
        (TopK::smallest(2), 0.0, None),
    ];
    for _ in 0..2 {
        for (views, options) in operands.iter().flat_map(|views| options.iter().map(move |options| (views, options))) {
            drop(application.host().call_slice(&Vec::from_iter(views), options, count).unwrap());
        }
        assert_eq!(RUNS.load(Relaxed), operands.len() * options.len());
    }
    let other = application.host().call_slice(&[&x, &y], &options[0], |_, _| Err(Error::Recording));
    assert!(matches!(other, Err(Error::Recording)), "another function is another call");
    drop(application.host().call_slice(&[&y, &x], &options[0], count).unwrap());
    assert_eq!(RUNS.load(Relaxed), operands.len() * options.len(), "addresses are no part of it");
}

fn numbers<A: Application>(application: &A) {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let (x, halves) =
        (upload(application, [1.0f32, 2.0, 3.0]), upload(application, [0.1, 0.5, 2.0, 0.0].map(f16::from_f64)));
    let (sum, equal, long) = (poisoned(application, 4), poisoned(application, 4), poisoned(application, 8));
    let views = [
        list::<A>(&x, F32, 3),
        list::<A>(&halves, F16, 4),
        View::new(A::memory(&sum), F32, []),
        list::<A>(&equal, Bool, 4),
        list::<A>(&long, I64, 1),
    ];
    let call = || {
        application.host().call(views.each_ref(), &(), |[x, halves, sum, equal, long], ()| {
            RUNS.fetch_add(1, Relaxed);
            // The constant has the bits that stand for a number.
            let constant = Expr::from(f32::from_bits((F32 as u32) << 16)) * 0.0;
            cubeops::reduce_into((x * number(0) + number(1)) * number(0) + constant, ReduceOp::Sum.over([0]), sum)?;
            halves.equal(number(2)).eval_into(equal)?;
            number(3).eval_into(long)
        })
    };
    for (values, whole, total, place) in
        [([2.0, 1.0, 0.1], -5_000_000_000_000i64, 30.0, 0), ([-1.0, -1.0, 2.0], 7, 9.0, 2)]
    {
        application.queue([call().map(|call| call.numbers(values).numbers([whole]))]).unwrap();
        assert_eq!(read::<f32, A>(application, &sum), [total]);
        assert_eq!(application.download(&equal), [0, 1, 2, 3].map(|i| u8::from(i == place)));
        assert_eq!(read::<i64, A>(application, &long), [whole]);
    }
    assert_eq!(RUNS.load(Relaxed), 2, "it is recorded twice, to find the numbers");
    let refusal = |last: Option<Scalar>| {
        application.queue([call().map(|call| call.numbers([1, 1, 1]).numbers(last))]).unwrap_err()
    };
    assert!(matches!(refusal(Some(u64::MAX.into())), Error::Scalar { dtype: I64, .. }));
    assert!(refusal(Some(255.0.into())).to_string().contains("an integer beside integers"));
    assert!(refusal(None).to_string().contains("none for `number(3)`"));
    assert_eq!(read::<f32, A>(application, &sum), [9.0], "a refused call launches nothing");
    let outside = (&crate::harness::blank(F32, &[1]) + number(0)).eval();
    assert!(matches!(outside, Err(Error::Expression { .. })));
}

fn overlap<A: Application>(application: &A) {
    let buffer = upload(application, 0..9);
    let double = |from: usize, to: usize, step: usize| {
        let [x, out] = [from, to].map(|offset| list::<A>(&buffer, I32, 4).strides([step]).offset(offset));
        application.queue([application.host().call([&x, &out], &(), |[x, out], ()| (x * 2).eval_into(out))])
    };
    double(0, 4, 1).unwrap();
    assert!(matches!(double(0, 3, 1), Err(Error::Overlap { .. })));
    double(5, 5, 1).unwrap();
    assert_eq!(read::<i32, A>(application, &buffer), [0, 1, 2, 3, 0, 4, 8, 12, 16]);
    double(1, 2, 2).unwrap();
    assert_eq!(read::<i32, A>(application, &buffer), [0, 1, 2, 3, 6, 4, 8, 12, 24]);
}

/// The negated keys, negated again, by way of two allocations that are never in use at once.
fn through_scratch([x, out]: &[Tensor; 2], (): &()) -> cubeops::Result<()> {
    (-(-x).eval()?).eval_into(out)?;
    (-(-out).eval()?).eval_into(out)
}

fn own_scratch<A: Application>(application: &A) {
    let (x, out) = (upload(application, 0..1024), poisoned(application, 4096));
    let (short, scratch) = (poisoned(application, 4092), poisoned(application, 256 + 4100));
    let views = [list::<A>(&x, I32, 1024), list::<A>(&out, I32, 1024)];
    let call = || application.host().call(views.each_ref(), &(), through_scratch).unwrap();
    assert_eq!(call().scratch_bytes(), 4096);
    let with = |buffer, start| application.queue([Ok(call().scratch(A::memory(buffer), start))]);
    assert!(with(&short, 0).unwrap_err().to_string().contains("4092 bytes where 4096 are needed"));
    assert!(with(&scratch, 4).unwrap_err().to_string().contains("aligned"));
    if !application.host().capabilities().aliasing {
        return assert!(matches!(with(&scratch, 0), Err(Error::Hosted { .. })));
    }
    assert!(matches!(with(&x, 0), Err(Error::Overlap { .. })));
    with(&scratch, 256).unwrap();
    assert_eq!(read::<i32, A>(application, &out), Vec::from_iter(0..1024));
    let used = read::<i32, A>(application, &scratch);
    assert_eq!([used[63], used[64 + 1024]].map(i32::to_le_bytes), [[POISON; 4]; 2]);
    assert_eq!((used[64 + 1023], application.pooled_bytes()), (-1023, 0));
}

/// Under CUDA the calls are recorded, compiled and given scratch memory while the stream is captured.
fn batches<A: Application>(application: &A) {
    let (x, out) = (upload(application, (0..50_001).rev()), poisoned(application, 4 * 50_001));
    let views = [list::<A>(&x, I32, 50_001), list::<A>(&out, I32, 50_001)];
    let calls = (1..=3).map(|step| {
        let call = application.host().call(views.each_ref(), &(), |[x, out], ()| {
            (x + number(0)).eval_into(x)?;
            cubeops::sort_into(x, Sort::ascending(), Some(out), None)
        });
        call.map(|call| call.numbers([step]))
    });
    application.time_batch(calls).unwrap();
    assert!(read::<i32, A>(application, &out) == Vec::from_iter(6..50_007));
}

#[test]
#[cfg(feature = "hosted-cuda")]
#[ignore = "needs CUDA, and a process in which no other thread uses it"]
fn hosted_first_call_within_a_global_capture() {
    type A = cubeops::testing::hosted::CudaApplication;
    let application = &A::open("cuda", Limits::default());
    let x = upload(application, 0..1024);
    let call = std::iter::once_with(|| {
        application.host().call([&list::<A>(&x, I32, 1024)], &(), |[x], ()| ((x + 1).eval()? * 2).eval_into(x))
    });
    let graph = application.capture(true, call).unwrap();
    (0..2).for_each(|_| graph.launch().unwrap());
    assert_eq!(read::<i32, A>(application, &x), Vec::from_iter((0..1024).map(|i| 4 * i + 6)));
}

fn bounded<A: Application>(application: &A) {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let (x, out) = (upload(application, 0..100_000), poisoned(application, 400_000));
    let run = |len: usize| {
        let views = [list::<A>(&x, I32, len), list::<A>(&out, I32, len)];
        let call = application.host().call(views.each_ref(), &(), |tensors, ()| {
            RUNS.fetch_add(1, Relaxed);
            through_scratch(tensors, &())
        });
        application.queue([call]).unwrap();
        assert!(read::<i32, A>(application, &out)[..len] == Vec::from_iter(0..len as i32));
        assert!(application.pooled_bytes() <= 1 << 16);
        RUNS.load(Relaxed)
    };
    assert_eq!([1000, 8000, 16_000, 1000, 100_000, 1000, 8000].map(run), [1, 2, 3, 3, 4, 4, 5]);
}

fn misuse<A: Application>(application: &A) {
    let buffer = upload(application, [1, 2]);
    let refusal = |view, work: fn(&[Tensor; 1], &()) -> cubeops::Result<()>| {
        application.host().call([&view], &(), work).map(drop).unwrap_err().to_string()
    };
    let x = || list::<A>(&buffer, I32, 2);
    for view in
        [x().offset(1), x().strides([2]), x().strides([1, 1]), x().offset(usize::MAX), list::<A>(&buffer, I64, 2)]
    {
        assert!(refusal(view, |_, ()| Ok(())).contains("is no view of"));
    }
    assert!(refusal(View::new(A::memory(&buffer), I32, [1; 9]), |_, ()| Ok(())).contains("axes is past the limit"));
    assert!(refusal(x().strides([0]), |[x], ()| x.view([2], [1], 0).map(drop)).contains("is no view of 1 elements"));
    assert!(refusal(x(), |[x], ()| x.to_vec::<i32>().map(drop)).contains("cannot upload, read or wait"));
    assert!(refusal(x().offset(1), |_, ()| Ok(())).contains("in operand 0"));
    assert!(refusal(x(), |[x], ()| (x + 1).eval().map(drop)).contains("wrote none of its operands"));
    assert!(refusal(x(), |[x], ()| x.sync()).contains("cannot upload, read or wait"));
    assert!(refusal(x(), |[x], ()| Tensor::from_slice(x.client(), &[1], [1]).map(drop)).contains("cannot upload"));
    assert!(
        refusal(x(), |[x], ()| cubeops::copy_into(&crate::harness::blank(I32, &[2]), x)).contains("another client")
    );

    let view = x();
    let panics = || application.host().call([&view], &(), |_, ()| panic!("in the user's function")).map(drop);
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(panics)).is_err());
    application.queue([application.host().call([&view], &(), |[x], ()| (x + 1).eval_into(x))]).unwrap();
    let elsewhere = application
        .host()
        .call([&view], &(), |[x], ()| std::thread::scope(|scope| scope.spawn(|| (x * 2).eval_into(x)).join().unwrap()));
    application.queue([elsewhere]).unwrap();
    assert_eq!(read::<i32, A>(application, &buffer), [4, 6]);
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs a process in which no other test starts threads"]
fn hosted_idle_host_keeps_no_thread() {
    let application = WgpuApplication::plain(&device_name());
    let buffer = application.upload(&[0; 4]);
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    for round in 0..2 {
        std::thread::sleep(std::time::Duration::from_secs(2));
        let idle = threads();
        drop(application.host().call([&View::new(&buffer, U32, [1])], &round, |_, _| Ok(())).unwrap());
        assert_eq!(threads(), idle + 2, "a recording starts CubeCL's thread again, and the one that ends it");
    }
}

#[test]
fn hosted_buffers_that_wgpu_cannot_bind_are_refused() {
    use wgpu::BufferUsages;
    let application = WgpuApplication::plain(&device_name());
    for (size, usage, cause) in [(8, BufferUsages::VERTEX, "STORAGE"), (5, BufferUsages::STORAGE, "multiple of 4")] {
        let buffer = application.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        });
        let call = application.host().call([&View::new(&buffer, U8, [5])], &(), |[x], ()| (x + 1).eval_into(x));
        assert!(call.unwrap_err().to_string().contains(cause));
    }
    let destroyed = application.upload(&[0; 4]);
    destroyed.destroy();
    let call = application.host().call([&View::new(&destroyed, U32, [1])], &(), |[x], ()| (x + 1).eval_into(x));
    assert!(application.queue([call]).unwrap_err().to_string().contains("cannot bind"));
}
