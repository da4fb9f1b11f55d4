//! mimalloc, which is quick because it keeps freed memory in hand and asks for huge pages.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings have no name for.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;

/// Getting a huge page can stop a thread for milliseconds.
pub fn forgo_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: it takes only numbers, and may be called at any time.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1, 0, 0, 0);
    }
}

/// Gives up both habits, which together can take half as much again as is in use.
pub fn economize() {
    forgo_huge_pages();
    // SAFETY: both take only numbers, and may be called at any time.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY, 10);
        libmimalloc_sys::mi_collect(true);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_option_is_the_one_whose_default_is_a_second() {
        // SAFETY: it takes only a number.
        assert_eq!(unsafe { libmimalloc_sys::mi_option_get(super::PURGE_DELAY) }, 1000);
    }
}
