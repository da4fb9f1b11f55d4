//! Software prefetching: asks for memory before it is needed, so that the waits for many cache misses overlap.

/// Starts to load the cache line at `address`, which need not be valid. Does nothing except on x86-64.
#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has this instruction, and it is only a hint: it faults on no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches the first few cache lines of `items`. Beyond those, the processor sees by itself what comes next.
#[inline(always)]
pub(crate) fn prefetch_start<T>(items: &[T]) {
    const CACHE_LINE_BYTES: usize = 64;
    const MAX_BYTES: usize = 16 * CACHE_LINE_BYTES;
    for offset in (0..size_of_val(items).min(MAX_BYTES) + CACHE_LINE_BYTES - 1).step_by(CACHE_LINE_BYTES) {
        prefetch(items.as_ptr().cast::<u8>().wrapping_add(offset));
    }
}
