//! Compares every operation with `cubeops::reference`, on the device that `CUBEOPS_DEVICE` names.
//!
//! Compiling a kernel costs far more than running it, so the tests sample types, views and capabilities with fixed
//! seeds. Set `CUBEOPS_SEED` to a number to draw another sample.

mod accuracy;
mod binary;
mod failures;
mod fuzz;
mod harness;
mod layout;
mod reduce;
mod resize;
mod robustness;
mod sort;
mod tensor;
mod threads;
