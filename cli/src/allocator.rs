//! The command's allocator, mimalloc.
//!
//! It is fast because it holds on to freed memory and asks for transparent huge pages. A run can turn those off, for
//! the sake of latency or of its memory budget. Nothing turns them on again.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The number of `mi_option_purge_delay`, which the bindings have no name for. The option says for how many
/// milliseconds freed memory is held.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
/// The delay once memory is tight. The default is a second.
const SHORT_PURGE_DELAY_MILLIS: std::ffi::c_long = 10;

/// Turns off huge pages for the process, since getting one can stall a thread for milliseconds.
pub(crate) fn disable_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: this call takes only numbers, and may be called at any time.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
}

/// Returns freed memory to the system promptly, and turns off huge pages. Without this, the process can take half as
/// much memory again as is in use.
pub(crate) fn minimize_footprint() {
    disable_huge_pages();
    // SAFETY: both calls take only numbers, and may be called at any time.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, SHORT_PURGE_DELAY_MILLIS);
        libmimalloc_sys::mi_collect(true);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_option_is_the_one_whose_default_is_a_second() {
        // SAFETY: this call takes only a number.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
