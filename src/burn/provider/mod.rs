//! A provider in Burn's fusion registry, through which Burn's own calls run cubeops kernels.
//!
//! | Module | Job |
//! |---|---|
//! | [`call`] | Which of Burn's operations are ours, and running one |
//! | [`fuser`] | Claiming the operations around one, so that Burn's search never runs it itself |
//! | [`block`] | Running what was claimed, fused as Burn would |

mod block;
mod call;
mod fuser;

use std::sync::{OnceLock, PoisonError, RwLock};

use burn_cubecl::CubeDevice;
use burn_cubecl::fusion::{CubeFuser, OptimizationProvider, register};

use crate::{Client, Error, Result, device::is_software};

struct Provider;

impl OptimizationProvider for Provider {
    type Operation = block::Block;

    fn fuser(&self, device: &CubeDevice) -> CubeFuser {
        CubeFuser::new(fuser::Fuser::new(device.clone()))
    }
}

/// Makes Burn's own `topk`, `interpolate` and its gradient, `cumsum`, `cumprod`, `cummin`, `cummax` and `select_assign` run
/// cubeops kernels where those are quicker, on all of Burn's CubeCL devices.
///
/// Call it before the first tensor is made, and after any `BurnConfig::set`. Calling it again changes nothing.
///
/// # Errors
///
/// [`Error::Install`], if Burn has already run an operation, or its configuration sets `max_explorations`.
///
/// ```no_run
/// cubeops::burn::install()?;
/// let x = burn::tensor::Tensor::<2>::ones([8, 50_000], &Default::default());
/// let sums = x.cumsum(1);
/// # Ok::<(), cubeops::Error>(())
/// ```
pub fn install() -> Result<()> {
    static OUTCOME: OnceLock<Result<(), &'static str>> = OnceLock::new();
    let outcome = OUTCOME.get_or_init(|| {
        if burn::runtime_config().fusion().beam_search.max_explorations.is_some() {
            return Err("past its `max_explorations` Burn asks no provider, and has no gradient for `interpolate`. \
                        Remove that from burn.toml, and unset BURN_FUSION_MAX_EXPLORATIONS");
        }
        register(Provider)
            .map_err(|_| "Burn has already run an operation. Call `install` before making the first tensor")
    });
    outcome.map_err(|reason| Error::Install { reason })
}

static ALL_SIZES: RwLock<Option<bool>> = RwLock::new(None);

/// For tests, which so reach both ways on any device: whether calls that are too small to gain are taken over too.
#[doc(hidden)]
pub fn take_all_sizes(all: bool) {
    *ALL_SIZES.write().unwrap_or_else(PoisonError::into_inner) = Some(all);
}

/// A software driver's kernels take far longer than any launch.
fn takes_all_sizes(client: &Client) -> bool {
    ALL_SIZES.read().unwrap_or_else(PoisonError::into_inner).unwrap_or_else(|| is_software(client))
}
