//! [`Tensor`]: a view of a CubeCL buffer.

use std::{borrow::Cow, fmt, ops::Range, sync::Arc};

use cubecl::{bytes::Bytes, future::block_on, ir::ElemType, server::Handle, std::tensor::TensorHandle};

use crate::{
    Capabilities, Client, DType, Element, Error, Result, contiguous,
    geometry::{Geometry, MAX_RANK, count, resolve_axes, resolve_permutation},
    kernels::memory::QUAD,
};

/// A client, and what plans may assume of it.
struct Context {
    client: Client,
    capabilities: Capabilities,
}

/// A view of a device buffer: a type, a shape, element strides and an element offset.
///
/// Cloning, slicing, permuting and broadcasting share the buffer and launch nothing.
///
/// ```
/// # let client = cubeops::connect("auto")?;
/// let x = cubeops::Tensor::from_slice(&client, &[1, 2, 3, 4, 5, 6], [2, 3])?;
/// let corner = x.permuted(&[1, 0])?.slice(0, 1..3)?;
/// assert_eq!(corner.to_vec::<i32>()?, [2, 5, 3, 6]);
/// # Ok::<(), cubeops::Error>(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    context: Arc<Context>,
    /// Starts at an offset that the device can bind.
    pub(crate) handle: Handle,
    pub(crate) dtype: DType,
    pub(crate) geometry: Geometry,
    /// The buffer holds `f16`, which its bindings convert to and from this view's `f32`.
    pub(crate) converts: bool,
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({} {:?}, strides {:?}, offset {})", self.dtype, self.shape(), self.strides(), self.offset())
    }
}

impl Context {
    fn new(client: &Client) -> Arc<Self> {
        Arc::new(Self { client: client.clone(), capabilities: Capabilities::of(client) })
    }

    /// The bytes of a dense tensor, if the device can hold it.
    fn bytes(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<usize> {
        let size = shape.iter().fold(dtype.size() as u128, |size, &extent| size.saturating_mul(extent as u128));
        let limit = u128::from(self.capabilities.max_buffer) / QUAD as u128 * QUAD as u128;
        if size > limit {
            return Err(Error::TooLarge { op, size, unit: "bytes in a buffer", limit });
        }
        self.check_shape(op, shape)?;
        Ok(size as usize)
    }

    fn check_shape(&self, op: &'static str, shape: &[usize]) -> Result<()> {
        let limit = self.capabilities.max_elements();
        let size = shape.iter().copied().fold(count(shape), usize::max);
        if shape.len() > MAX_RANK {
            Err(Error::TooLarge { op, size: shape.len() as u128, unit: "axes", limit: MAX_RANK as u128 })
        } else if size > limit {
            Err(Error::TooLarge { op, size: size as u128, unit: "elements", limit: limit as u128 })
        } else {
            Ok(())
        }
    }

    fn allocate(self: Arc<Self>, op: &'static str, dtype: DType, geometry: Geometry) -> Result<Tensor> {
        let bytes = self.bytes(op, dtype, &geometry.shape)?;
        let handle = self.client.empty(bytes.max(1));
        Ok(Tensor { context: self, handle, dtype, geometry, converts: false })
    }
}

impl Tensor {
    /// A row-major tensor with unspecified contents.
    pub fn empty(client: &Client, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        Context::new(client).allocate("empty", dtype, Geometry::contiguous(shape.as_ref()))
    }

    /// Uploads row-major elements.
    pub fn from_slice<T: Element>(client: &Client, data: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        Self::from_bytes(client, bytemuck::cast_slice(data).to_vec(), T::DTYPE, shape)
    }

    /// Uploads the little-endian bytes of row-major elements.
    pub fn from_bytes(client: &Client, mut bytes: Vec<u8>, dtype: DType, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (op, context, geometry) = ("upload", Context::new(client), Geometry::contiguous(shape.as_ref()));
        if context.bytes(op, dtype, &geometry.shape)? != bytes.len() {
            return Err(Self::no_view(op, &geometry, bytes.len() / dtype.size()));
        }
        bytes.resize(bytes.len().max(1), 0);
        Ok(Self { handle: client.create(Bytes::from_bytes_vec(bytes)), context, dtype, geometry, converts: false })
    }

    /// A view of a CubeCL tensor, with no copy. `ElemType::Bool` stands for one byte an element.
    pub fn from_handle(client: &Client, tensor: TensorHandle) -> Result<Self> {
        let op = "from_handle";
        let dtype = DType::ALL.into_iter().find(|&dtype| ElemType::from(dtype) == tensor.dtype);
        let dtype = dtype.ok_or_else(|| Error::option(op, "dtype", tensor.dtype, "one of the thirteen types"))?;
        let mut handle = tensor.handle.clone();
        if handle.service != client.service_id() {
            return Err(Error::ForeignTensor { op, name: "tensor" });
        }
        if tensor.metadata.is_tiled() {
            return Err(Error::option(op, "tiling", &tensor.metadata.tiling, "absent"));
        }
        let start = handle.offset_start.unwrap_or(0);
        for (bytes, alignment) in [(start, dtype.size() as u64), (handle.size(), QUAD as u64)] {
            if !bytes.is_multiple_of(alignment) {
                return Err(Error::Misaligned { op, bytes, alignment });
            }
        }
        let (shape, strides) = (&tensor.shape()[..], &tensor.strides()[..]);
        if start.saturating_add(handle.offset_end.unwrap_or(0)) > handle.size() {
            return Err(Self::no_view(op, &Geometry { shape: shape.into(), strides: strides.into(), offset: 0 }, 0));
        }
        let lead = start % client.properties().memory.alignment.max(QUAD as u64);
        handle.offset_start = Some(start - lead);
        let buffer = Self {
            context: Context::new(client),
            handle,
            dtype,
            geometry: Geometry::contiguous(&[0]),
            converts: false,
        };
        buffer.checked(
            op,
            Geometry { shape: shape.into(), strides: strides.into(), offset: lead as usize / dtype.size() },
        )
    }

    /// This view as a CubeCL tensor, with no copy. Its offset must be one that the device can bind.
    pub fn to_handle(&self) -> Result<TensorHandle> {
        let bytes = if self.is_empty() { 0 } else { (self.offset() * self.dtype.size()) as u64 };
        let alignment = self.client().properties().memory.alignment;
        if !bytes.is_multiple_of(alignment) {
            return Err(Error::Misaligned { op: "to_handle", bytes, alignment });
        }
        let handle = self.handle.clone().offset_start(bytes);
        Ok(TensorHandle::new(handle, self.shape(), self.strides(), ElemType::from(self.dtype)))
    }

    /// Any view of the same buffer. `offset` counts from the buffer's start.
    pub fn view(&self, shape: impl AsRef<[usize]>, strides: impl AsRef<[usize]>, offset: usize) -> Result<Self> {
        self.checked("view", Geometry { shape: shape.as_ref().into(), strides: strides.as_ref().into(), offset })
    }

    /// A range of one axis.
    pub fn slice(&self, axis: isize, range: Range<usize>) -> Result<Self> {
        let axis = resolve_axes("slice", &[axis], self.rank())?[0];
        if range.start > range.end || range.end > self.shape()[axis] {
            return Err(Error::option("slice", "range", range, "within the axis"));
        }
        Ok(self.with(self.geometry.narrow(axis, range.start, range.len())))
    }

    /// The view whose axis `i` is this one's `axes[i]`. [`permute`](crate::permute) also moves the data.
    pub fn permuted(&self, axes: &[isize]) -> Result<Self> {
        Ok(self.with(self.geometry.select(resolve_permutation("permuted", axes, self.rank())?)))
    }

    /// The view repeated to `shape`, by NumPy's rules.
    pub fn broadcast_to(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        self.checked("broadcast_to", self.geometry.broadcast("broadcast_to", shape.as_ref())?)
    }

    /// A contiguous tensor's elements in another shape.
    pub fn reshape(&self, shape: impl AsRef<[usize]>) -> Result<Self> {
        let (op, shape) = ("reshape", shape.as_ref());
        if !self.is_contiguous() {
            return Err(Error::option(op, "strides", self.strides(), "row-major"));
        }
        if count(shape) != self.len() {
            return Err(Error::ShapeMismatch { op, name: "x", shape: self.shape().to_vec(), expected: shape.to_vec() });
        }
        self.checked(op, Geometry { offset: self.offset(), ..Geometry::contiguous(shape) })
    }

    /// This view, planned for as if its device had other capabilities. That reaches, on one adapter, the kernels that
    /// other devices run. An operation follows its first tensor operand, and its results inherit them.
    ///
    /// # Safety
    ///
    /// The device must really have whatever `capabilities` claims beyond [`Capabilities::of`] its client, and they
    /// must allow at least WebGPU's 256 units and 16 KiB of shared memory.
    pub unsafe fn with_capabilities(&self, capabilities: Capabilities) -> Self {
        Self { context: Arc::new(Context { client: self.client().clone(), capabilities }), ..self.clone() }
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.geometry.shape
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[usize] {
        &self.geometry.strides
    }

    /// The first element's place in the buffer, in elements.
    pub fn offset(&self) -> usize {
        self.geometry.offset
    }

    /// The elements' type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.geometry.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.geometry.len()
    }

    /// Whether some axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the view is dense and row-major.
    pub fn is_contiguous(&self) -> bool {
        self.geometry.is_contiguous()
    }

    /// The client that owns the buffer.
    pub fn client(&self) -> &Client {
        &self.context.client
    }

    /// What plans assume of the device.
    pub fn capabilities(&self) -> &Capabilities {
        &self.context.capabilities
    }

    /// Waits for the device, and reports a failed allocation or launch behind this tensor.
    pub fn sync(&self) -> Result<()> {
        Ok(block_on(self.client().sync_buffers([&self.handle]))?)
    }

    /// Reads the elements back, in row-major order.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        block_on(self.to_vec_async())
    }

    /// As [`to_vec`](Self::to_vec), without blocking.
    pub async fn to_vec_async<T: Element>(&self) -> Result<Vec<T>> {
        self.expect_dtype("to_vec", "tensor", T::DTYPE)?;
        self.read(T::from_bytes).await
    }

    /// Reads the elements' little-endian bytes back, in row-major order.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        block_on(self.read(<[u8]>::to_vec))
    }

    async fn read<T>(&self, convert: fn(&[u8]) -> Vec<T>) -> Result<Vec<T>> {
        if self.is_empty() {
            return Ok(Vec::new());
        }
        let dense = if self.is_contiguous() { self.clone() } else { contiguous(self)? };
        let Range { start, end } = dense.byte_range();
        // Copies out of a buffer start on a word.
        let lead = start % 4;
        let mut handle = dense.handle;
        (handle.offset_start, handle.offset_end) = (Some(start - lead), Some(handle.size() - end));
        let bytes = self.client().read_async(vec![handle]).await?;
        Ok(convert(&bytes[0][lead as usize..(lead + end - start) as usize]))
    }

    /// The bytes of the allocation from the view's first element to its last.
    pub(crate) fn byte_range(&self) -> Range<u64> {
        let byte = |index: usize| self.handle.offset_start.unwrap_or(0) + (index * self.dtype.size()) as u64;
        byte(self.offset())..byte(self.geometry.end())
    }

    /// Another view of the buffer, which the caller knows to lie inside it.
    pub(crate) fn with(&self, geometry: Geometry) -> Self {
        Self {
            context: self.context.clone(),
            handle: self.handle.clone(),
            dtype: self.dtype,
            geometry,
            converts: self.converts,
        }
    }

    /// The same buffer and geometry, read as another type.
    pub(crate) fn retyped(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The view that arithmetic uses: an `f16` one as `f32`, where the device converts `f16` but hides its bits.
    pub(crate) fn for_arithmetic(&self, capabilities: &Capabilities) -> Cow<'_, Self> {
        if self.dtype == DType::F16 && capabilities.rounds_halves && !capabilities.narrow {
            Cow::Owned(Self { dtype: DType::F32, converts: true, ..self.clone() })
        } else {
            Cow::Borrowed(self)
        }
    }

    /// Bytes that an element takes in memory.
    pub(crate) fn stored_size(&self) -> usize {
        if self.converts { DType::F16 } else { self.dtype }.size()
    }

    /// A new row-major tensor on the same device.
    pub(crate) fn allocate(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<Self> {
        self.allocate_as(op, dtype, Geometry::contiguous(shape))
    }

    /// A new tensor on the same device, with a dense geometry.
    pub(crate) fn allocate_as(&self, op: &'static str, dtype: DType, geometry: Geometry) -> Result<Self> {
        self.context.clone().allocate(op, dtype, geometry)
    }

    /// Refuses a dense tensor that the device could not hold.
    pub(crate) fn check_room(&self, op: &'static str, dtype: DType, shape: &[usize]) -> Result<()> {
        self.context.bytes(op, dtype, shape).map(drop)
    }

    fn checked(&self, op: &'static str, mut geometry: Geometry) -> Result<Self> {
        self.context.check_shape(op, &geometry.shape)?;
        let capacity = self.handle.size_in_used() as usize / self.dtype.size();
        if geometry.strides.len() != geometry.shape.len() || geometry.end() > capacity {
            return Err(Self::no_view(op, &geometry, capacity));
        }
        self.context.bytes(op, self.dtype, &[capacity])?;
        if geometry.len() == 0 {
            geometry = Geometry::contiguous(&geometry.shape);
        }
        Ok(self.with(geometry))
    }

    fn no_view(op: &'static str, view: &Geometry, capacity: usize) -> Error {
        Error::View { op, shape: view.shape.to_vec(), strides: view.strides.to_vec(), offset: view.offset, capacity }
    }
}
