//! Keeping the failures that CubeCL records true, and adding those that it only logs.
//!
//! CubeCL marks the bytes that a failed launch bound for writing, skips any launch that reads marked bytes, and clears
//! those that a successful launch bound for writing. So a kernel that writes only some of its binding is
//! [declared](super::bind::Slot::updates) to read it too: it is skipped, and does not clear its neighbours' marks.

use std::sync::Mutex;

use cubecl::server::ServerError;
use cubecl_common::device::ServiceId;
use cubecl_environment::backtrace::BackTrace;

use super::{Grid, Launch, bind::Slot};
use crate::kernels::launch::{Claim, ClaimLaunch};
use crate::sync::lock;
use crate::{Client, DType, Result, Tensor};

/// Clears the marks of each output that its call wholly rewrites, unless this launch will.
pub(super) fn recover(slots: &[Slot]) -> Result<()> {
    slots.iter().filter(|slot| slot.updates()).try_for_each(recover_now)?;
    for slot in slots.iter().filter(|slot| slot.writes) {
        slot.tensor.begins_rewrite();
    }
    Ok(())
}

/// Clears the marks of an output, if this is the first launch of a call that wholly rewrites it.
pub(super) fn recover_now(slot: &Slot) -> Result<()> {
    // A graph's replay clears all that it writes anyway.
    if slot.writes && slot.tensor.begins_rewrite() && !slot.tensor.client().is_capturing() {
        claim(&slot.tensor.window_as(DType::U8))?;
    }
    Ok(())
}

/// Launches a kernel that changes nothing, but counts as a write of a dense tensor.
pub(super) fn claim(tensor: &Tensor) -> Result<()> {
    let mut launch = Launch::new(tensor);
    let words = launch.words_mut(tensor);
    // SAFETY: its only cube does nothing.
    unsafe { launch.run::<Claim>(Grid { cubes: 1, units: 1 }, ClaimLaunch { words }) }
}

/// The devices that have lost a launch, and why. CubeCL marks nothing then, and may drop others.
static LOST: Mutex<Vec<(ServiceId, String)>> = Mutex::new(Vec::new());

pub(crate) fn lose(device: ServiceId, cause: String) {
    let mut lost = lock(&LOST);
    if lost.iter().all(|(other, _)| *other != device) {
        lost.push((device, cause));
    }
}

/// Fails if a launch on this device was ever lost. Call it after waiting.
pub(crate) fn expect_none_lost(client: &Client) -> Result<()> {
    // On a client that the program opened itself, CubeCL panics when the browser refuses a launch. There a panic never ends.
    if cfg!(target_family = "wasm") && std::thread::panicking() {
        lose(client.service_id(), "the program panicked, as CubeCL does when the browser refuses a launch".into());
    }
    let lost = lock(&LOST);
    let Some((_, cause)) = lost.iter().find(|(device, _)| *device == client.service_id()) else { return Ok(()) };
    let reason = format!("{cause}, so nothing on this device can be trusted since");
    Err(ServerError::Generic { reason, backtrace: BackTrace::capture() }.into())
}

/// As [`expect_none_lost`], once the device has judged all that was submitted before this call.
#[allow(clippy::manual_async_fn, reason = "a browser is asked at the call, and not at the first poll")]
pub(crate) fn settled(client: &Client) -> impl Future<Output = Result<()>> + Send {
    #[cfg(target_family = "wasm")]
    let verdict = crate::device::browser::verdict(client);
    async move {
        #[cfg(target_family = "wasm")]
        if let Some(verdict) = verdict {
            verdict.await;
        }
        expect_none_lost(client)
    }
}
