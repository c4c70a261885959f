//! Binding tensors: which bytes, as which type, and without the aliasing that a device forbids.

use cubecl::prelude::BufferArg;

use super::Launch;
use crate::kernels::io::{Access, Bound, Item, ReaderLaunch, VEC128_BYTES, WriterLaunch};
use crate::ops::elementwise::copy;
use crate::{Capabilities, DType, Result, Tensor};

/// For aligned vectors of `bytes`. Vectors that are not aligned count as 0.
fn vector_item(tensor: &Tensor, bytes: usize) -> Item {
    match (bytes, tensor.converts) {
        (VEC128_BYTES.., true) => Item::FloatVec128,
        (_, true) => Item::FloatWord,
        (VEC128_BYTES.., false) => Item::Vec128,
        (8, false) => Item::Pair,
        (_, false) => Item::Word,
    }
}

/// One buffer of a launch.
pub(super) struct Slot {
    pub tensor: Tensor,
    pub item: Item,
    pub writes: bool,
    /// The kernel leaves some of the tensor as it was.
    keeps: bool,
    /// The buffer ends within the window's last vector, so that is read in parts, each with a clamped index.
    pub clamped: bool,
}

/// The bytes that a launch may reach from the start of a tensor's window.
fn room(tensor: &Tensor, capabilities: &Capabilities) -> usize {
    match (capabilities.unpadded, capabilities.narrow) {
        (false, _) => tensor.room(),
        (true, true) => tensor.window_len().max(tensor.stored_size()),
        (true, false) => tensor.window_len().max(tensor.stored_size()).next_multiple_of(4),
    }
}

impl Slot {
    /// The items that a kernel may access. An empty tensor has a first.
    pub fn len(&self, capabilities: &Capabilities) -> usize {
        let size = self.item.size();
        self.tensor.window_len().div_ceil(size).min(room(&self.tensor, capabilities) / size).max(1)
    }

    pub fn argument(&self) -> BufferArg {
        // SAFETY: CubeCL takes a slice's length from the handle, and ignores this one.
        unsafe { BufferArg::from_raw_parts(self.tensor.bound_handle(), 0) }
    }

    /// Whether what the buffer holds afterwards depends on what it held before. WebGPU also has no read-only atomics.
    pub fn updates(&self) -> bool {
        self.writes && (self.keeps || self.item == Item::Atomic || !self.tensor.fills_window())
    }
}

/// An output, and the scratch memory that a kernel writes in its place.
pub(super) struct Staged {
    scratch: Tensor,
    out: Tensor,
}

impl Staged {
    pub fn copy_back(self) -> Result<()> {
        copy(&self.scratch.as_stored(), &self.out.as_stored())
    }
}

impl Launch<'_> {
    /// Adds a slot, and gives its number.
    pub(super) fn add(&mut self, tensor: &Tensor, item: Item, writes: bool) -> usize {
        self.slots.push(Slot { tensor: tensor.clone(), item, writes, keeps: false, clamped: false });
        self.slots.len() - 1
    }

    fn bind(&mut self, tensor: &Tensor, item: Item, writes: bool) -> Bound {
        Bound::Buffer(item, self.add(tensor, item, writes))
    }

    /// For scalars of `size` bytes.
    fn scalar(&self, tensor: &Tensor, size: usize) -> Item {
        match size {
            2 if self.lead.capabilities().narrow => Item::Half,
            1 if self.lead.capabilities().narrow => Item::Byte,
            _ => vector_item(tensor, size),
        }
    }

    /// An input that is read by scalars.
    pub fn scalars(&mut self, x: &Tensor) -> ReaderLaunch {
        self.reader(x, Access::Strided, 1)
    }

    /// An input that is read by vectors of `width` elements, which lie as `access` says.
    pub fn reader(&mut self, x: &Tensor, access: Access, width: usize) -> ReaderLaunch {
        self.reader_of(x, x.dtype.size(), access, width)
    }

    /// As [`reader`](Self::reader), for elements of `size` bytes.
    pub fn reader_of(&mut self, x: &Tensor, size: usize, access: Access, width: usize) -> ReaderLaunch {
        let access = if width == 1 { Access::Strided } else { access };
        let item = match access {
            Access::Aligned => vector_item(x, width * size),
            Access::Shifted => vector_item(x, 0),
            Access::Repeated | Access::Strided | Access::Partial(_) => self.scalar(x, size),
        };
        ReaderLaunch { binding: self.bind_input(x, item, size), access, size }
    }

    /// Binds an input as `item`s, or in smaller parts if the last of those would pass the end of its buffer.
    fn bind_input(&mut self, x: &Tensor, item: Item, size: usize) -> Bound {
        let (capabilities, first) = (self.lead.capabilities(), self.slots.len());
        let fits = |item: Item| x.window_len().max(1).next_multiple_of(item.size()) <= room(x, capabilities);
        if fits(item) {
            return self.bind(x, item, false);
        }
        let whole = if item == Item::Vec128 { item } else { Item::Word };
        let bound = if fits(vector_item(x, size)) {
            self.bind(x, vector_item(x, size), false)
        } else if x.window_len() > whole.size() && first < capabilities.bindings() / 4 {
            // No plan counts on this second binding, so it is taken only while there are plenty.
            self.add(x, whole, false);
            self.add(x, Item::Byte, false);
            Bound::Unpadded(whole, first)
        } else {
            self.bind(x, self.scalar(x, size), false)
        };
        let last = self.slots.len() - 1;
        self.slots[last].clamped = true;
        bound
    }

    /// As [`reader_of`](Self::reader_of). Without a tensor, each element reads as its own offset.
    pub fn operand(&mut self, x: Option<&Tensor>, size: usize, access: Access, width: usize) -> ReaderLaunch {
        x.map_or(ReaderLaunch { binding: Bound::Offsets, access, size }, |x| self.reader_of(x, size, access, width))
    }

    /// A table that is read, as a `[u32]`.
    pub fn words(&mut self, table: &Tensor) -> BufferArg {
        slot(self.add(table, Item::Word, false))
    }

    /// A table that is written, as a `[u32]`.
    pub fn words_mut(&mut self, table: &Tensor) -> BufferArg {
        slot(self.add(table, Item::Word, true))
    }

    /// A table that is written, as an `[Atomic<u32>]`.
    pub fn atomics(&mut self, table: &Tensor) -> BufferArg {
        slot(self.add(table, Item::Atomic, true))
    }

    /// An output of aligned vectors of `width` elements, and of scalars if `scalars`.
    pub fn writer(&mut self, out: &Tensor, width: usize, scalars: bool) -> WriterLaunch {
        self.writer_of(out, out.dtype.size(), width, scalars)
    }

    /// As [`writer`](Self::writer), for an output of which only some vectors are written.
    pub fn updater(&mut self, out: &Tensor, width: usize) -> WriterLaunch {
        let (first, writer) = (self.slots.len(), self.writer(out, width, false));
        self.slots[first..].iter_mut().for_each(|slot| slot.keeps = true);
        writer
    }

    /// As [`writer`](Self::writer), for elements of `size` bytes. Vectors of one element, or of less than a word, are
    /// written as scalars.
    pub fn writer_of(&mut self, out: &Tensor, size: usize, width: usize, scalars: bool) -> WriterLaunch {
        let capabilities = self.lead.capabilities();
        // WebGPU binds no less than one item, even to a kernel that stores none.
        let fits = vector_item(out, width * size).size() <= room(out, capabilities);
        let vectors =
            (width > 1 && width * size >= 4).then(|| vector_item(out, if fits { width * size } else { size }));
        let scalar = if size < 4 && !capabilities.narrow { Item::Atomic } else { self.scalar(out, size) };
        let (vectors, scalars) = match vectors {
            None => (Bound::Absent, self.bind(out, scalar, true)),
            Some(vectors) if !scalars => (self.bind(out, vectors, true), Bound::Absent),
            Some(vectors) if capabilities.aliasing => (self.bind(out, vectors, true), self.bind(out, scalar, true)),
            Some(_) => {
                // A buffer that ends within a word has no atomic for its last elements.
                let has_words = out.window_len().next_multiple_of(4) <= room(out, capabilities);
                let both = self.bind(out, if size < 4 && has_words { Item::Atomic } else { scalar }, true);
                (both, both)
            }
        };
        WriterLaunch { vectors, scalars, size }
    }

    /// Where the device allows a written buffer only one binding, moves the others to copies.
    pub(super) fn stage_aliases(&mut self) -> Result<Vec<Staged>> {
        let mut outputs = Vec::new();
        if self.lead.capabilities().aliasing {
            return Ok(outputs);
        }
        for number in 0..self.slots.len() {
            let tensor = &self.slots[number].tensor;
            let clashes =
                |(other, slot): (usize, &Slot)| other != number && slot.writes && slot.tensor.shares_allocation(tensor);
            if !self.slots.iter().enumerate().any(clashes) {
                continue;
            }
            super::failure::recover_now(&self.slots[number])?;
            let words = tensor.window_as(DType::U32);
            let scratch = self.lead.allocate("copy", DType::U32, words.shape())?;
            copy(&words.planned_as(self.lead), &scratch)?;
            let scratch = tensor.moved_to(&scratch);
            let original = std::mem::replace(&mut self.slots[number].tensor, scratch.clone());
            outputs.extend(self.slots[number].writes.then_some(Staged { scratch, out: original }));
        }
        Ok(outputs)
    }
}

/// The argument that points to a slot.
fn slot(number: usize) -> BufferArg {
    BufferArg::alias(number, 0)
}
