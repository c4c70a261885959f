//! The one door to the device. Every kernel is launched by [`Launch::run`], which sees all that it binds.
//!
//! | Rule | Where |
//! |---|---|
//! | A binding spans its tensor's bytes and little more, and none aliases another where the device forbids it | [`bind`] |
//! | No kernel reads past the end of a buffer | [`bind`], [`indices`] |
//! | A write never hides the failure of an earlier one beside it | [`failure`] |
//! | Calls take effect in the program's order, whichever threads make them | [`order`] |
//! | So do replays: a recording knows which buffers its launches use | [`uses`] |
//! | No two kernels share a key | [`kernel`] |
//! | In the checked mode, an access out of bounds is an error | [`checked`] |
//! | A test can list what a call launched | `record` |

mod args;
mod bind;
mod checked;
pub(crate) mod failure;
mod indices;
mod kernel;
pub(crate) mod order;
#[cfg(feature = "testing")]
pub(crate) mod record;
#[cfg(all(test, feature = "testing"))]
mod tests;
pub(crate) mod uses;

use std::{cell::RefCell, rc::Rc, sync::Arc};

use cubecl::prelude::{
    AddressType, BufferIOAttr, CubeCount, CubeDim, DeviceProperties, ExecutionMode, KernelLauncher, KernelSettings,
    LaunchArg,
};
use smallvec::SmallVec;

pub(crate) use self::args::{first_offsets, number, offset_calculator};
use self::bind::Slot;
use self::checked::Report;
use self::kernel::{Declaration, Signature, Specialised, name_of};
use self::order::Turn;
use crate::device::NARROW_ADDRESSES;
use crate::error::expect_within;
use crate::kernels::launch::Kernel;
use crate::{Capabilities, Client, Result, Tensor};

/// A launch in the making: the tensors that have been bound for a kernel's arguments.
pub(crate) struct Launch<'a> {
    /// The operand whose client and capabilities count.
    lead: &'a Tensor,
    slots: SmallVec<[Slot; 4]>,
    largest_index: usize,
}

/// At least so many cubes, of exactly so many units. Kernels stop at their own count of cubes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Grid {
    pub cubes: usize,
    pub units: usize,
}

impl Grid {
    /// A unit for each of `items`.
    pub fn covering(items: usize, units: usize) -> Self {
        Self { cubes: items.div_ceil(units), units }
    }

    /// The cubes, folded into as many dimensions as the device's limit takes.
    fn count(self, capabilities: &Capabilities) -> CubeCount {
        let most = capabilities.max_cubes as usize;
        let z = self.cubes.div_ceil(most.saturating_mul(most)).max(1);
        let y = self.cubes.div_ceil(most * z).max(1);
        CubeCount::Static(self.cubes.div_ceil(y * z) as u32, y as u32, z as u32)
    }
}

impl<'a> Launch<'a> {
    pub fn new(lead: &'a Tensor) -> Self {
        Self::counting(lead, 0)
    }

    /// For a kernel that counts up to `largest_index`, which may be further than its tensors reach.
    pub fn counting(lead: &'a Tensor, largest_index: usize) -> Self {
        Self { lead, slots: SmallVec::new(), largest_index }
    }

    /// Queues kernel `K`. The buffers among its `arguments` are those that this launch has bound.
    ///
    /// # Safety
    ///
    /// The kernel must end, and stay within its shared memory and within those items of its bindings that hold its tensors.
    pub unsafe fn run<K: Kernel + LaunchArg>(mut self, grid: Grid, arguments: K::RuntimeArg) -> Result<()> {
        if grid.cubes == 0 || self.lead.is_placeholder() {
            return Ok(());
        }
        let (lead, name) = (self.lead, name_of::<K>());
        let (client, capabilities) = (lead.client(), lead.capabilities());
        let address_type = self.address_type();
        let report = Report::new(&mut self)?;
        expect_within(name, self.slots.len() as u128, "buffers in one launch", capabilities.max_bindings.into())?;
        let staged = self.stage_aliases()?;
        failure::recover(&self.slots)?;
        let turn = Turn::take(lead, self.slots.iter().map(|slot| (&slot.tensor, slot.writes)))?;

        let settings =
            KernelSettings::new(CubeDim::new_1d(grid.units as u32).into(), ExecutionMode::Unchecked, address_type);
        let mut launcher = KernelLauncher::new(settings);
        launcher.with_scope(|scope| scope.state_mut().device_properties = Some(properties(client)));
        let mut declare = |slot: &Slot| {
            launcher.declare_io(if slot.writes { BufferIOAttr::ReadWrite } else { BufferIOAttr::ReadOnly });
            launcher.register_buffer(slot.argument(), slot.item.size());
            Declaration { item: slot.item, updates: slot.updates(), clamped: slot.clamped }
        };
        let buffers = self.slots.iter().map(&mut declare).collect();
        let lasts = self.slots.iter().filter(|slot| slot.clamped).map(|slot| slot.len(capabilities) - 1);
        let lengths = self.slots.iter().filter(|_| report.is_some()).map(|slot| slot.len(capabilities));
        lasts.chain(lengths).for_each(|bound| usize::register(bound, &mut launcher));
        // The arguments only point to those buffers, and must not change what was declared of them.
        launcher.declare_io(BufferIOAttr::ReadOnly);
        let arguments = K::register(arguments, &mut launcher);
        let signature = Signature { buffers, arguments, units: grid.units, address_type, checked: report.is_some() };
        #[cfg(feature = "testing")]
        if !record::note(|| format!("{name} {address_type:?} {:?}", signature.arguments)) {
            launcher.discard();
            return Ok(());
        }
        launcher.launch(grid.count(capabilities), Specialised::<K>::new(signature, client), client);
        turn.queued();

        report.map_or(Ok(()), |report| report.judge(name))?;
        staged.into_iter().try_for_each(bind::Staged::copy_back)
    }

    /// The narrowest addresses that serve.
    fn address_type(&self) -> AddressType {
        let reach = self.slots.iter().map(|slot| slot.tensor.largest_index()).fold(self.largest_index, usize::max);
        if self.lead.capabilities().wide_addresses && reach > NARROW_ADDRESSES {
            AddressType::U64
        } else {
            AddressType::U32
        }
    }
}

/// A client's properties, as a launcher holds them. Copying those takes a tenth of a small call, so a thread keeps its
/// last.
fn properties(client: &Client) -> Rc<DeviceProperties> {
    thread_local! {
        static LAST: RefCell<Option<(Arc<DeviceProperties>, Rc<DeviceProperties>)>> = const { RefCell::new(None) };
    }
    let shared = client.properties_shared();
    LAST.with_borrow_mut(|last| {
        last.take_if(|(kept, _)| !Arc::ptr_eq(kept, &shared));
        Rc::clone(&last.get_or_insert_with(|| (shared, Rc::new(client.properties().clone()))).1)
    })
}
