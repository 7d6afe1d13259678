//! Tunes the allocator for a command that does one thing at a time, and then ends.

/// A large manifest passes through several services, each of which copies it. By default glibc maps each copy afresh,
/// and the kernel's work on those pages is nearly half of such a command's time.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "no safe call tunes the allocator")]
pub fn keep_for_reuse() {
    /// The most that glibc will take from its heap for one allocation.
    const HEAP_BYTES: usize = 32 << 20;
    const HUGE_PAGE_BYTES: usize = 2 << 20;

    // SAFETY: these only set limits, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, HEAP_BYTES as i32);
        libc::mallopt(libc::M_TOP_PAD, HEAP_BYTES as i32);
    }
    // The heap grows by this much, untouched, and keeps it when it is freed.
    let mut room = Vec::<u8>::with_capacity(HEAP_BYTES - HUGE_PAGE_BYTES);
    // A usual manifest never gets past the first of it, and so never waits for a huge page.
    let skipped = HUGE_PAGE_BYTES + room.as_ptr().align_offset(HUGE_PAGE_BYTES);
    let rest = &mut room.spare_capacity_mut()[skipped..];
    // SAFETY: the range is ours, and this advice changes none of its contents. A kernel may decline it.
    unsafe { libc::madvise(rest.as_mut_ptr().cast(), rest.len(), libc::MADV_HUGEPAGE) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_for_reuse() {}
