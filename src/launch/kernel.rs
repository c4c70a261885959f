//! A kernel's identity, and its definition for CubeCL.
//!
//! `#[derive(CubeLaunch)]` leaves an enum's variant out of its hash, and CubeCL's disk cache trusts that hash alone. So
//! a kernel's key is the hash of its description, which is worked out once.

use std::any::{Any, TypeId, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock, Mutex};

use cubecl::hash::{StableHash, StableHasher};
use cubecl::prelude::{
    AddressType, CubeDim, CubeKernel, DeviceProperties, ElemType, ExecutionMode, KernelBuilder, KernelDefinition,
    KernelId, KernelMetadata, KernelSettings, LaunchArg, TargetProperties,
};
use cubecl_common::device::ServiceId;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::indices::{Indexed, replace_indices};
use super::{checked::Checks, failure};
use crate::Client;
use crate::kernels::{
    io::Item,
    launch::{Kernel, KernelExpand, clamp_index, declare_update},
};
use crate::sync::lock;

/// The comptime part of a slot.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Declaration {
    pub item: Item,
    pub updates: bool,
    pub clamped: bool,
}

/// All that a kernel's code depends on. `A` is the comptime part of its arguments.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Signature<A> {
    pub buffers: SmallVec<[Declaration; 4]>,
    pub arguments: A,
    pub units: usize,
    pub address_type: AddressType,
    pub checked: bool,
}

#[derive(Default)]
struct Keys {
    /// For each kernel, a map from its signatures to their keys.
    by_kernel: HashMap<TypeId, Box<dyn Any + Send>>,
    taken: HashSet<StableHash>,
}

static KEYS: LazyLock<Mutex<Keys>> = LazyLock::new(Mutex::default);

/// A kernel's name, without its path.
pub(super) fn name_of<K>() -> &'static str {
    type_name::<K>().rsplit(':').next().unwrap_or_default()
}

/// A kernel with one signature, for one device.
pub(super) struct Specialised<K: LaunchArg> {
    signature: Arc<Signature<K::CompilationArg>>,
    key: StableHash,
    device: ServiceId,
    properties: (Arc<DeviceProperties>, Arc<TargetProperties>),
}

impl<K: LaunchArg> Specialised<K> {
    pub fn new(signature: Signature<K::CompilationArg>, client: &Client) -> Self {
        let Keys { by_kernel, taken } = &mut *lock(&KEYS);
        type Known<A> = HashMap<Arc<Signature<A>>, StableHash>;
        let known = by_kernel.entry(TypeId::of::<K>()).or_insert_with(|| Box::<Known<K::CompilationArg>>::default());
        let known: &mut Known<K::CompilationArg> = known.downcast_mut().expect("a kernel has one type of signature");
        let (signature, key) = match known.get_key_value(&signature) {
            Some((signature, &key)) => (Arc::clone(signature), key),
            None => {
                let description = format!("{} {signature:?}", type_name::<K>());
                let (signature, key) = (Arc::new(signature), StableHasher::hash_one(&description));
                assert!(taken.insert(key), "two kernels have one description: {description}");
                known.insert(Arc::clone(&signature), key);
                (signature, key)
            }
        };
        let properties = (client.properties_shared(), client.target_properties_shared());
        Self { signature, key, device: client.service_id(), properties }
    }

    fn cube(&self) -> CubeDim {
        CubeDim::new_1d(self.signature.units as u32)
    }
}

/// What CubeCL tells kernels apart by. It holds one throughout a launch, so this also notices a panic there.
struct Identity {
    key: StableHash,
    name: &'static str,
    device: ServiceId,
}

impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Identity {}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:032x}", self.name, self.key)
    }
}

impl Drop for Identity {
    fn drop(&mut self) {
        if std::thread::panicking() {
            failure::lose(self.device, format!("CubeCL panicked while launching {}", self.name));
        }
    }
}

impl<K: LaunchArg> KernelMetadata for Specialised<K> {
    fn name(&self) -> &'static str {
        type_name::<K>()
    }

    fn id(&self) -> KernelId {
        let id = KernelId::new::<K>().address_type(self.signature.address_type).cube_dim(self.cube().into());
        id.mode(ExecutionMode::Unchecked).info(Identity { key: self.key, name: type_name::<K>(), device: self.device })
    }

    fn address_type(&self) -> ElemType {
        self.signature.address_type.unsigned_type()
    }
}

impl<K: Kernel + LaunchArg> CubeKernel for Specialised<K> {
    fn define(&self) -> KernelDefinition {
        let Signature { buffers, arguments, address_type, checked, .. } = &*self.signature;
        let settings = KernelSettings::new(self.cube().into(), ExecutionMode::Unchecked, *address_type);
        let name = self.id().entrypoint_name(&name_of::<K>().to_lowercase());
        let mut builder = KernelBuilder::new(settings.kernel_name(name));
        builder.device_properties(&self.properties.0);
        builder.runtime_properties(TargetProperties::clone(&self.properties.1));

        let mut bindings: Vec<_> = buffers.iter().map(|buffer| buffer.item.bind(None, &mut builder)).collect();
        let lasts =
            Vec::from_iter(buffers.iter().map(|buffer| buffer.clamped.then(|| usize::expand(&(), &mut builder))));
        let checks = checked.then(|| Checks::new(buffers.len(), &mut builder));
        let mut arguments = K::expand(arguments, &mut builder);
        for (binding, _) in bindings.iter_mut().zip(buffers).filter(|(_, buffer)| buffer.updates) {
            declare_update::expand(&builder.scope, binding);
        }
        arguments.__expand_run_method(&builder.scope);
        if lasts.iter().any(Option::is_some) {
            replace_indices(&builder.scope, |array, index| match array {
                Indexed::Buffer(slot) => Some(clamp_index::expand(&builder.scope, index, lasts[slot]?)),
                Indexed::Shared { .. } => None,
            });
        }
        if let Some(checks) = checks {
            checks.insert(&builder.scope);
        }
        builder.build()
    }
}

#[test]
#[cfg(all(feature = "testing", feature = "wgpu"))]
fn a_panic_during_a_launch_fails_every_later_read() {
    let x = crate::Tensor::from_slice(&crate::testing::another_client(Default::default()), &[1], [1]).unwrap();
    let launch = Identity { key: 0, name: "Broken", device: x.client().service_id() };
    std::thread::spawn(move || panic!("in the compiler of {launch:?}")).join().unwrap_err();
    for refusal in [x.sync(), x.to_bytes().map(drop), x.to_handle().map(drop)] {
        assert!(refusal.unwrap_err().to_string().contains("panicked while launching Broken"));
    }
}
