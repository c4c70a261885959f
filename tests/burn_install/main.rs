//! Burn's own calls after `install`, which is for a whole process.

mod calls;
#[path = "../burn/device.rs"]
mod device;
mod graphs;

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use burn::tensor::{Device, Tensor, TensorData};
use cubecl_runtime::logging::{LaunchObservation, LaunchObserver};
use rand::{RngExt, rngs::Xoshiro256PlusPlus};

/// The device, for one test at a time: they count the whole process's launches and memory.
fn installed() -> (MutexGuard<'static, ()>, Device) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    cubeops::burn::install().unwrap();
    cubeops::burn::take_all_sizes(true);
    (turn, device::device())
}

fn random<const D: usize>(rng: &mut Xoshiro256PlusPlus, shape: [usize; D], device: &Device) -> Tensor<D> {
    let values: Vec<f32> = (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.0)).collect();
    Tensor::from_data(TensorData::new(values, shape), device)
}

#[derive(Clone, Copy, Debug, Default)]
struct Launches {
    ours: usize,
    burns: usize,
}

#[derive(Default)]
struct Counter(Mutex<Launches>);

impl LaunchObserver for Counter {
    fn launched(&self, kernel: &'static str) {
        let launches = &mut *self.0.lock().unwrap();
        if kernel.starts_with("cubeops::") {
            launches.ours += 1;
        } else {
            launches.burns += 1;
        }
    }
}

fn counted<T>(device: &Device, work: impl FnOnce() -> T) -> (T, Launches) {
    device.sync().unwrap();
    let counter = Arc::new(Counter::default());
    let _observation = LaunchObservation::new(counter.clone());
    let result = work();
    device.sync().unwrap();
    let launches = *counter.0.lock().unwrap();
    (result, launches)
}

/// What one test prints when it is run again by itself, with a `variable` set.
fn in_own_process(test: &str, variable: &str) -> String {
    let output =
        Command::new(std::env::current_exe().unwrap()).args([test, "--nocapture"]).env(variable, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(printed.contains(" 1 passed"), "{output:?}");
    printed
}

#[test]
fn burn_install_refuses_a_cap_on_explorations() {
    const CAP: &str = "BURN_FUSION_MAX_EXPLORATIONS";
    if std::env::var_os(CAP).is_some() {
        let error = cubeops::burn::install().unwrap_err();
        assert!(error.to_string().contains("max_explorations"), "{error}");
    } else {
        in_own_process("refuses_a_cap", CAP);
    }
}
