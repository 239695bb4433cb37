//! glibc's allocator keeps what each thread has freed, which takes the server well past `--memory`.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The budget that each millisecond of delay takes.
const BYTES_PER_MILLISECOND: usize = 32 << 20;
const FORCED_PURGE_INTERVAL: Duration = Duration::from_millis(200);

/// Freed memory is kept for a while, which saves page faults. This makes it a small part of the budget.
pub fn fit_to(budget: usize) {
    let milliseconds = (budget / BYTES_PER_MILLISECOND).min(1000);
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, milliseconds as _);
    // Two threads can race in mimalloc (seen in 3.3) so that it never purges again, unless it is forced to.
    std::thread::spawn(|| {
        // It ignores a thread that has never allocated.
        let _allocation = std::hint::black_box(Box::new(0));
        loop {
            std::thread::sleep(FORCED_PURGE_INTERVAL);
            mimalloc::collect(true);
        }
    });
}
