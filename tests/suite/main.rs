//! Compares every operation with `cubeops::reference`, on the device that `CUBEOPS_DEVICE` names.
//!
//! Compiling a kernel costs far more than running it, so the tests sample types, views and capabilities with fixed
//! seeds. `CUBEOPS_SWEEP=all` runs every trial and not only some, and `CUBEOPS_SEED=N` draws other ones.

mod accuracy;
mod binary;
mod compiling;
mod failures;
mod fused;
mod fuzz;
mod harness;
#[cfg(feature = "hosted")]
mod hosted;
mod index;
mod layout;
mod map;
mod recording;
mod reduce;
mod resize;
mod robustness;
mod rows;
mod sample;
mod scan;
mod sort;
mod tensor;
mod threads;
