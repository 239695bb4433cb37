//! One server's memory, in parts: three eighths for blocks, a quarter for keyed state, and the
//! rest for what running tasks hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug)]
pub struct Pool {
    limit: usize,
    reserved: AtomicUsize,
}

impl Pool {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, reserved: AtomicUsize::new(0) })
    }

    pub fn reserved(&self) -> usize {
        self.reserved.load(Relaxed)
    }

    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Option<Reservation> {
        let grow = |reserved: usize| Some(reserved + bytes).filter(|total| *total <= self.limit);
        self.reserved.try_update(Relaxed, Relaxed, grow).ok()?;
        Some(Reservation { pool: self.clone(), bytes })
    }
}

#[derive(Debug)]
pub struct Reservation {
    pool: Arc<Pool>,
    bytes: usize,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.pool.reserved.fetch_sub(self.bytes, Relaxed);
    }
}
