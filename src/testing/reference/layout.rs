//! Permuting, packing and tiling.

use super::array::{Expected, View, count, ravel, unravel};
use super::binary::{apply, finish};
use crate::{Activation, BinaryOp, Untile};

/// The result of [`permute_fused`](crate::permute_fused), and with neither bias nor activation that of
/// [`permute`](crate::permute).
pub fn permute<'a>(
    x: View<'a>,
    axes: &[isize],
    bias: Option<View<'a>>,
    activation: Option<Activation>,
) -> Expected<'a> {
    let axes: Vec<usize> = axes.iter().map(|&axis| x.axis(axis)).collect();
    let bias = bias.map(|bias| bias.broadcast(x.shape()).permuted(&axes));
    let (x, dtype) = (x.permuted(&axes), x.dtype());
    Expected::new(dtype, x.shape().to_vec(), move |i| match &bias {
        Some(bias) => finish(dtype, apply(BinaryOp::Add, dtype, x.get(i), bias.get(i)), activation),
        None if activation.is_some() => finish(dtype, x.get(i), activation),
        None => x.bits(i),
    })
}

/// The result of [`pack_nc4hw4`](crate::pack_nc4hw4).
pub fn pack_nc4hw4(x: View<'_>) -> Expected<'_> {
    let &[batch, channels, ref space @ ..] = x.shape() else { panic!("{x:?} has no channels") };
    let (groups, pixels) = (channels.div_ceil(4), count(space));
    let shape = [&[batch, groups], space, &[4]].concat();
    Expected::new(x.dtype(), shape, move |i| {
        let [n, group, pixel, slot] = unravel(i, [batch, groups, pixels, 4]);
        let channel = 4 * group + slot;
        if channel < channels { x.bits(ravel([n, channel, pixel], [batch, channels, pixels])) } else { 0 }
    })
}

/// The result of [`unpack_nc4hw4`](crate::unpack_nc4hw4).
pub fn unpack_nc4hw4(x: View<'_>, channels: usize) -> Expected<'_> {
    let &[batch, groups, ref space @ .., 4] = x.shape() else { panic!("{x:?} is not packed") };
    let pixels = count(space);
    let shape = [&[batch, channels], space].concat();
    Expected::new(x.dtype(), shape, move |i| {
        let [n, channel, pixel] = unravel(i, [batch, channels, pixels]);
        x.bits(ravel([n, channel / 4, pixel, channel % 4], [batch, groups, pixels, 4]))
    })
}

/// The result of [`tile4x4`](crate::tile4x4).
pub fn tile4x4(x: View<'_>) -> Expected<'_> {
    let &[rows, columns] = x.shape() else { panic!("{x:?} is not a matrix") };
    let shape = [rows.div_ceil(4), columns.div_ceil(4), 4, 4];
    Expected::new(x.dtype(), shape.to_vec(), move |at| {
        let [i, j, r, c] = unravel(at, shape);
        let (row, column) = (4 * i + r, 4 * j + c);
        if row < rows && column < columns { x.bits(row * columns + column) } else { 0 }
    })
}

/// The result of [`untile4x4`](crate::untile4x4).
pub fn untile4x4<'a>(x: View<'a>, bias: Option<View<'a>>, options: Untile) -> Expected<'a> {
    let &[down, across, 4, 4] = x.shape() else { panic!("{x:?} is not tiled") };
    let Untile { rows, columns, transpose } = options;
    let (dtype, shape) = (x.dtype(), if transpose { [columns, rows] } else { [rows, columns] });
    Expected::new(dtype, shape.to_vec(), move |i| {
        let [major, minor] = unravel(i, shape);
        let (row, column) = if transpose { (minor, major) } else { (major, minor) };
        let at = ravel([row / 4, column / 4, row % 4, column % 4], [down, across, 4, 4]);
        match &bias {
            Some(bias) => finish(dtype, apply(BinaryOp::Add, dtype, x.get(at), bias.get(column)), None),
            None => x.bits(at),
        }
    })
}
