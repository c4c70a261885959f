//! All that a call's launches depend on in its operands, apart from the addresses that they are replayed on.

use std::ops::Range;

use smallvec::SmallVec;

use super::of_operand;
use super::view::{Memory, View};
use crate::Result;
use crate::kernels::io::VEC128_BYTES;

pub(super) type Few<T> = SmallVec<[T; 4]>;

/// The bytes of some operands that may overlap, which a recording takes for one allocation.
pub(super) struct Region<S> {
    pub space: S,
    /// The last address before them that the device can bind.
    pub base: u64,
    /// From their first element to their last.
    pub bytes: Range<u64>,
    /// The furthest end of their memory.
    limit: u64,
}

impl<S: PartialEq> Region<S> {
    pub fn overlaps(&self, space: S, bytes: &Range<u64>) -> bool {
        self.space == space && self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

impl<S> Region<S> {
    /// The bytes from `base` that kernels may read: to the end of the last `Vec128`, if the memory has that.
    pub fn size(&self) -> u64 {
        self.bytes.end.next_multiple_of(VEC128_BYTES as u64).min(self.limit) - self.base
    }
}

pub(super) struct Placement<S> {
    /// In the order of their first operands.
    pub regions: Few<Region<S>>,
    /// For each operand with elements: its region, and its first byte from that region's base.
    pub operands: Few<Option<(usize, u64)>>,
}

impl<S: Copy + Ord> Placement<S> {
    /// Unless the device allows `aliasing`, all operands in one space are one region.
    pub fn new<M: Memory<Space = S>>(views: &[&View<M>], alignment: u64, aliasing: bool) -> Result<Self> {
        let joins = |region: &Region<S>, space: S, bytes: &Range<u64>| {
            if aliasing { region.overlaps(space, bytes) } else { region.space == space }
        };
        let (mut regions, mut spans) = (Few::<Region<S>>::new(), Few::new());
        for (index, view) in views.iter().enumerate() {
            let span = view.span().map_err(of_operand(index))?;
            spans.push(span.as_ref().map(|span| (span.space, span.bytes.clone())));
            let Some(span) = span else { continue };
            let mut new = Region { space: span.space, base: 0, bytes: span.bytes, limit: span.limit };
            let mut place = regions.len();
            while let Some(joined) = regions.iter().position(|region| joins(region, new.space, &new.bytes)) {
                let Region { bytes, limit, .. } = regions.remove(joined);
                new.bytes = new.bytes.start.min(bytes.start)..new.bytes.end.max(bytes.end);
                (new.limit, place) = (new.limit.max(limit), place.min(joined));
            }
            new.base = new.bytes.start & !(alignment - 1);
            regions.insert(place, new);
        }
        let locate = |(space, bytes): (S, Range<u64>)| {
            let region = regions.iter().position(|region| joins(region, space, &bytes))?;
            Some((region, bytes.start - regions[region].base))
        };
        let operands = spans.into_iter().map(|span| locate(span?)).collect();
        Ok(Self { regions, operands })
    }

    /// Adds it to a call's key.
    pub fn describe<M>(&self, views: &[&View<M>], key: &mut Vec<u8>) {
        let mut add = |words: &[usize]| key.extend_from_slice(bytemuck::cast_slice(words));
        add(&[views.len()]);
        for (view, place) in views.iter().zip(&self.operands) {
            let place = place.map(|(region, start)| [region, start as usize, self.regions[region].size() as usize]);
            add(&place.unwrap_or_default());
            add(&[view.dtype as usize, view.layout.shape.len()]);
            add(&view.layout.shape);
            add(&view.layout.strides);
        }
    }
}
