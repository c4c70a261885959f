#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

#[path = "../kernels/mod.rs"]
mod kernels;

#[cfg(feature = "burn")]
pub mod burn;
mod device;
mod element;
mod error;
mod expr;
#[cfg(feature = "hosted")]
pub mod hosted;
mod launch;
mod ops;
mod recording;
mod sync;
mod tensor;
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

pub use cubecl::{self, client::Client};

pub use self::device::{Capabilities, DeviceInfo, Tuning, connect_async, find_async};
#[cfg(not(target_family = "wasm"))]
pub use self::device::{connect, devices, find};
pub use self::element::{Element, Scalar};
pub use self::error::{Error, Result};
pub use self::expr::Expr;
pub use self::kernels::numeric::{Activation, BinaryOp, DType};
pub use self::ops::elementwise::{
    binary::{Binary, Operand, binary, binary_into},
    map::{map, map_into},
    rearrange::{
        Untile, concat, concat_into, contiguous, copy_into, pack_nc4hw4, pack_nc4hw4_into, permute, permute_fused,
        permute_fused_into, permute_into, tile4x4, tile4x4_into, unpack_nc4hw4, unpack_nc4hw4_into, untile4x4,
        untile4x4_into,
    },
};
pub use self::ops::index::{
    Scatter, ScatterOp, Side, bincount, bincount_into, compress, compress_into, gather, gather_elements,
    gather_elements_into, gather_into, nonzero, nonzero_into, scatter, scatter_elements, scatter_elements_into,
    scatter_into, search_sorted, search_sorted_into,
};
pub use self::ops::reduce::{
    Combine, Dense, Pool, Reduce, ReduceOp, Strategy, dense, dense_into, reduce, reduce_into, var_mean, var_mean_into,
};
pub use self::ops::resize::{
    AspectPolicy, CoordinateMode, Interpolate, InterpolateMode, NearestMode, Resize, ResizeMode, Resized, Upsample,
    UpsampleMode, interpolate, interpolate_backward, interpolate_backward_into, interpolate_into, resize,
    resize_backward, resize_backward_into, resize_into, upsample, upsample_backward, upsample_backward_into,
    upsample_into,
};
pub use self::ops::rows::{
    Norm, Normalize, log_softmax, log_softmax_into, normalize, normalize_into, random, random_into, softmax,
    softmax_into,
};
pub use self::ops::sample::{Sample, Setting, sample, sample_into};
pub use self::ops::scan::{Scan, ScanOp, scan, scan_into};
pub use self::ops::sort::{
    Algorithm, Sort, SortInPlace, SortIndices, argsort, sort, sort_indices, sort_into, sort_pairs, sort_pairs_in_place,
    sort_pairs_into, sort_values,
};
pub use self::ops::top_k::{TopK, top_k, top_k_into};
pub use self::recording::{Recording, record};
pub use self::tensor::{Tensor, layout::MAX_RANK};
#[cfg(feature = "testing")]
#[doc(inline)]
pub use self::testing::reference;

/// The settings of a property test that draws the same `cases` on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}
