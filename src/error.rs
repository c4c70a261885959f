//! The one error type.

use std::fmt;

use cubecl::server::{IoError, LaunchError, ServerError};

use crate::{DType, Scalar};

/// The result of any cubeops call.
pub type Result<T, E = Error> = core::result::Result<T, E>;

/// Why a call was refused, or why the device failed it. `op` names the operation.
#[derive(thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message explains its fields")]
pub enum Error {
    /// A device name that `connect` does not know.
    #[error("unknown device `{name}`: use auto, cuda, wgpu, vulkan, metal, dx12 or gl, with an optional :N")]
    DeviceName { name: String },
    /// The device's runtime is not in this build.
    #[error("device `{name}` is not in this build: enable the `{feature}` feature of cubeops")]
    NotLinked { name: String, feature: &'static str },
    /// The machine has no such device.
    #[error("device `{name}` was not found ({found} of that kind here): {advice}")]
    NoDevice { name: String, found: usize, advice: &'static str },
    /// The device is there, but did not run a trial kernel.
    #[error("device `{name}` cannot run kernels: {advice} ({cause})")]
    Trial { name: String, advice: &'static str, cause: String },
    /// CubeCL reported a failed allocation, compilation, launch or read.
    #[error("{}", describe(.0))]
    Device(Box<ServerError>),
    /// The client's device has less than every kernel needs.
    #[error("this device allows {has} {limit}, and cubeops needs {needs}")]
    BelowMinimum { limit: &'static str, has: u64, needs: u64 },
    /// A tensor's earlier work is on the stream of a thread that is recording a graph, where nothing may wait for it.
    #[error(
        "another thread is recording a graph, with work on this tensor before it: sync the tensor before recording"
    )]
    Recording,
    /// Burn's own calls could not be given to cubeops.
    #[error("cubeops cannot take over Burn's calls: {reason}")]
    Install { reason: &'static str },
    /// A hosted call asked for what only a client of CubeCL's has, or was given too little.
    #[error("a hosted call {reason}")]
    Hosted { reason: &'static str },
    /// A view that a hosted call cannot take.
    #[error("{cause} (in operand {index}, counted from 0, whose offset and strides count elements of its memory)")]
    Operand { index: usize, cause: Box<Error> },
    /// The driver or the compiler of a host failed.
    #[error("cannot {action}: {cause}")]
    Driver { action: &'static str, cause: String },
    /// A fault of the library, found by the [checked mode](crate::Capabilities::checked).
    #[error("the kernel {kernel} accessed {array} out of bounds")]
    OutOfBounds { kernel: &'static str, array: String },
    /// The device cannot compute this, though another might.
    #[error("{op}: this device lacks {needs} for {dtype}")]
    Unsupported { op: &'static str, dtype: DType, needs: &'static str },
    /// A tensor is past a limit of the device or of the library.
    #[error("{op}: {size} {unit} is past the limit of {limit}")]
    TooLarge { op: &'static str, size: u128, unit: &'static str, limit: u128 },
    /// Tensors of different clients in one call.
    #[error("{op}: `{name}` belongs to another client: copy it over, by way of the host")]
    ForeignTensor { op: &'static str, name: &'static str },
    /// An operand of a type that the operation does not take.
    #[error("{op}: `{name}` is {dtype}, but must be {expected}")]
    Type { op: &'static str, name: &'static str, dtype: DType, expected: &'static str },
    /// An operand whose type differs from the one that the others imply.
    #[error("{op}: `{name}` is {dtype}, but must be {expected}. No type is converted silently: `cast` one of them")]
    TypeMismatch { op: &'static str, name: &'static str, dtype: DType, expected: DType },
    /// An operand of a shape that the operation does not take.
    #[error("{op}: `{name}` has shape {shape:?}, but must be {expected}")]
    Shape { op: &'static str, name: &'static str, shape: Vec<usize>, expected: &'static str },
    /// An operand whose shape differs from the one that the others imply.
    #[error("{op}: `{name}` has shape {shape:?}, but must have shape {expected:?}")]
    ShapeMismatch { op: &'static str, name: &'static str, shape: Vec<usize>, expected: Vec<usize> },
    /// Shapes that do not broadcast.
    #[error("{op}: shape {from:?} does not broadcast with {to:?}")]
    Broadcast { op: &'static str, from: Vec<usize>, to: Vec<usize> },
    /// Axes that are out of range, repeated, or of the wrong number.
    #[error("{op}: axes {axes:?} of a tensor of rank {rank} must be {expected}")]
    Axes { op: &'static str, axes: Vec<isize>, rank: usize, expected: &'static str },
    /// An option with a value that the operation does not take.
    #[error("{op}: `{name}` is {value}, but must be {expected}")]
    Option { op: &'static str, name: &'static str, value: String, expected: &'static str },
    /// An expression that lacks what only a tensor gives.
    #[error("{op}: {lacks}")]
    Expression { op: &'static str, lacks: &'static str },
    /// A host scalar that the tensor's type cannot hold.
    #[error("{op}: the host number {value} is not a value of {dtype}: `cast` to a type that holds it")]
    Scalar { op: &'static str, value: Scalar, dtype: DType },
    /// A view that reaches outside its buffer, or whose strides do not match its shape.
    #[error("{op}: shape {shape:?} with strides {strides:?} at offset {offset} is no view of {capacity} elements")]
    View { op: &'static str, shape: Vec<usize>, strides: Vec<usize>, offset: usize, capacity: usize },
    /// A view whose offset a CubeCL handle cannot express, or the reverse.
    #[error("{op}: an offset of {bytes} bytes is not a multiple of {alignment}: use a copy, as from `contiguous`")]
    Misaligned { op: &'static str, bytes: u64, alignment: u64 },
    /// An output that overlaps itself or another operand.
    #[error("{op}: the output `{name}` overlaps {}", overlapped(other))]
    Overlap { op: &'static str, name: &'static str, other: &'static str },
}

/// The message, so that `main` and `unwrap` print it too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// What an output overlaps, and what to do about it.
fn overlapped(other: &str) -> String {
    match other {
        "itself" => "itself, as a broadcast view does: give it memory of its own, as `contiguous` does".into(),
        _ if other.contains(' ') => format!("{other}: give it memory of its own"),
        _ => format!("`{other}`: give it memory of its own, and `copy_into` there afterwards if need be"),
    }
}

/// The first cause of a failure.
fn describe(error: &ServerError) -> String {
    let out_of_memory = |what: &str| format!("the device is out of memory: {what} could not be allocated");
    match error {
        ServerError::Several { errors, .. } if !errors.is_empty() => describe(&errors[0]),
        ServerError::Unwritten { root, .. } => describe(root),
        ServerError::Io(IoError::OutOfMemory { size, .. } | IoError::BufferTooBig { size, .. }) => {
            out_of_memory(&format!("{size} bytes"))
        }
        // All that is left of an allocation that wgpu refused is a handle without memory.
        ServerError::Io(IoError::NotFound { .. }) | ServerError::Launch(LaunchError::OutOfMemory { .. }) => {
            out_of_memory("a buffer")
        }
        _ => format!("the device failed: {error}"),
    }
}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        Self::Device(Box::new(error))
    }
}

impl From<Box<ServerError>> for Error {
    fn from(error: Box<ServerError>) -> Self {
        Self::Device(error)
    }
}

/// The name of an operation, an operand or an option, or a phrase of a message.
pub(crate) type Text = &'static str;

impl Error {
    pub(crate) fn option(op: Text, name: Text, value: impl fmt::Debug, expected: Text) -> Self {
        Self::Option { op, name, value: format!("{value:?}"), expected }
    }
}

/// Refuses an option's `value` unless it `holds`.
pub(crate) fn expect_option(op: Text, name: Text, value: impl fmt::Debug, holds: bool, expected: Text) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::option(op, name, value, expected)) }
}

/// Refuses a `size` past a `limit`.
pub(crate) fn expect_within(op: Text, size: u128, unit: Text, limit: u128) -> Result<()> {
    if size <= limit { Ok(()) } else { Err(Error::TooLarge { op, size, unit, limit }) }
}
