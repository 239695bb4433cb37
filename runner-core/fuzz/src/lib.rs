//! What the targets share: an allocator, and the running job of the sample data folder.

use std::alloc::{GlobalAlloc, Layout, System};
use std::path::{Path, PathBuf};

use gantry_core::store::file;
use gantry_proto::pipeline::Pipeline;
use gantry_proto::stored;

pub fn sample_job() -> PathBuf {
    let jobs = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../integration-tests/durability/formats/v1/gantry-jobs");
    jobs.read_dir().unwrap().next().unwrap().unwrap().path()
}

pub fn sample_pipeline() -> Pipeline {
    file::read::<stored::Job>(&sample_job().join("job")).unwrap().pipeline.unwrap()
}

/// Makes an unbounded allocation a crash, even if its pages are never touched.
struct Capped;

#[global_allocator]
static ALLOCATOR: Capped = Capped;

// SAFETY: it passes each call on to the system's allocator, or reports a failure.
unsafe impl GlobalAlloc for Capped {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > 512 << 20 { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}
