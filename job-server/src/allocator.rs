//! glibc's allocator keeps what each thread has freed, which takes the server well past `--memory`.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
/// The budget that each millisecond of delay takes.
const BYTES_PER_MILLISECOND: usize = 32 << 20;
const FORCED_PURGE_INTERVAL: Duration = Duration::from_millis(200);

/// Freed memory is kept for a while, which saves page faults. This makes it a small part of the budget.
pub fn fit_to(budget: usize) {
    // SAFETY: it only stores a number, and no job is running yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, (budget / BYTES_PER_MILLISECOND).min(1000) as _) }
    // Two threads can race in mimalloc 3.3 so that it never purges again, unless it is forced to.
    std::thread::spawn(|| {
        // It ignores a thread that has never allocated.
        let _allocation = std::hint::black_box(Box::new(0));
        loop {
            std::thread::sleep(FORCED_PURGE_INTERVAL);
            // SAFETY: any thread may call it at any time.
            unsafe { libmimalloc_sys::mi_collect(true) }
        }
    });
}

#[test]
fn the_option_is_the_one_whose_default_is_a_second() {
    assert_eq!(unsafe { libmimalloc_sys::mi_option_get(PURGE_DELAY) }, 1000);
}
