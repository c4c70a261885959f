//! From a kernel's definition to C++, which is amended where NVRTC would make slower code of it than LLVM does.

use cubecl::ir::dialect::atomic::AtomicExchangeOp;
use cubecl::ir::prelude::{Op, visit_all_ops_of_type};
use cubecl::{Compiler, prelude::KernelDefinition};
use cubecl_cpp::shared::{CompilationOptions, CppCompiler, CppSupportedFeatures};

use crate::Result;
use crate::hosted::cannot;

/// The start of CubeCL's atomic add. Inline PTX hides from NVRTC whether the address is in shared memory.
const INLINE_ADD: &str = r#"asm volatile("atom.relaxed.add.u32 %0, [%1], %2;" : "=r"(result) : "l""#;

/// In place of CubeCL's atomic load, whose scope is the whole system, and of its store, which is an exchange with an unused result.
const FUNCTIONS: &str = r#"
__device__ unsigned load_relaxed(const volatile unsigned* place) {
    if (__isShared((const void*)place)) return *place;
    unsigned value;
    asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(value) : "l"(place) : "memory");
    return value;
}
__device__ unsigned store_relaxed(volatile unsigned* place, unsigned value) {
    if (__isShared((const void*)place)) *place = value;
    else asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" : : "l"(place), "r"(value) : "memory");
    return 0;
}
"#;
const STORE: (&str, &str) = ("uint32_t tmp = atomicExch(", "uint32_t tmp = store_relaxed(");

const REPLACEMENTS: [(&str, &str); 2] = [
    ("uint32_t tmp_2 = *tmp;", "uint32_t tmp_2 = load_relaxed(tmp);"),
    // NVRTC would divide by it at run time.
    ("= warpSize;", "= 32;"),
];

/// A kernel's source, and its bytes of shared memory.
pub(super) fn translate(definition: KernelDefinition) -> Result<(String, u32)> {
    let (mut exchanges, entry) = (false, definition.body.state().entry_func.get_operation());
    visit_all_ops_of_type::<AtomicExchangeOp, _>(definition.body.ctx(), &mut exchanges, entry, |_, any, _| *any = true);
    let supports_features =
        CppSupportedFeatures { grid_constants: true, fast_math: true, dp4a: true, ..Default::default() };
    let options = CompilationOptions { supports_features, ..Default::default() };
    let kernel = CppCompiler::<cubecl_cpp::target::Cuda>::default().compile(definition, &options);
    let kernel = kernel.map_err(cannot("compile a kernel"))?;
    Ok((amended(&kernel.to_string(), exchanges), kernel.shared_memory_size as u32))
}

/// `exchanges` says that the kernel has an exchange that is not a store.
fn amended(source: &str, exchanges: bool) -> String {
    let amend = |line: &str| match line.strip_prefix(INLINE_ADD) {
        // CubeCL declares a buffer that is only added to as constant.
        Some(operands) => format!("result = atomicAdd((decltype(result)*){}", operands.replace(r#""r""#, "")),
        None => line.into(),
    };
    let source = String::from_iter(FUNCTIONS.lines().chain(source.lines()).map(|line| amend(line) + "\n"));
    let replacements = REPLACEMENTS.into_iter().chain((!exchanges).then_some(STORE));
    replacements.fold(source, |source, (old, new)| source.replace(old, new))
}

#[cfg(test)]
mod tests {
    use cubecl::prelude::*;
    use rstest::rstest;

    use super::*;

    #[cube]
    fn amendable(counts: &[Atomic<u32>], #[comptime] exchanges: bool) {
        let count = counts[0].fetch_add(PLANE_DIM + counts[UNIT_POS as usize].load());
        counts[1].store(count);
        if exchanges {
            counts[2].store(counts[3].exchange(count));
        }
    }

    /// Each amendment looks for CubeCL's own words, which a new release may change.
    #[rstest]
    fn every_amendment_applies(#[values(false, true)] exchanges: bool) {
        let settings = KernelSettings::new(CubeDim::new_1d(2).into(), ExecutionMode::Unchecked, AddressType::U32);
        let mut builder = KernelBuilder::new(settings.kernel_name("amendable"));
        let counts = <[Atomic<u32>]>::expand(&BufferCompilationArg { inplace: None }, &mut builder);
        amendable::expand(&builder.scope, &counts, exchanges);
        let (source, _) = translate(builder.build()).unwrap();
        assert!(source.contains("result = atomicAdd(") && !source.contains("atom.relaxed"), "{source}");
        assert_eq!([STORE.0, STORE.1].map(|text| source.contains(text)), [exchanges, !exchanges], "{source}");
        assert!(REPLACEMENTS.iter().all(|(_, new)| source.contains(new)), "{source}");
    }
}
