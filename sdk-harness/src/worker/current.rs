//! The bundle and step that this thread is running, for metrics, logs and errors.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, anyhow};

use super::bundle::Bundle;

thread_local! {
    static BUNDLE: RefCell<Option<Arc<Bundle>>> = const { RefCell::new(None) };
    static STEP: Cell<Option<u32>> = const { Cell::new(None) };
    static PANIC_PLACE: Cell<Option<String>> = const { Cell::new(None) };
}

pub fn bundle() -> Result<Arc<Bundle>> {
    BUNDLE.with_borrow(Clone::clone).context("this thread is not running a bundle")
}

/// The index of the innermost step that is running, or that has failed.
pub fn step() -> Option<usize> {
    STEP.get().map(|step| step as usize)
}

/// Runs `work` as part of a bundle. Its error, or its panic, names the step that it came from.
pub fn in_bundle<T>(bundle: &Arc<Bundle>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    BUNDLE.set(Some(bundle.clone()));
    let outcome = catching_panics(work);
    BUNDLE.set(None);
    match STEP.take().zip(bundle.stage.get()) {
        Some((step, stage)) => outcome.with_context(|| format!("in '{}'", stage.steps[step as usize].name())),
        None => outcome,
    }
}

#[inline(always)]
pub fn in_step(step: usize, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let outer = STEP.replace(Some(step as u32));
    work()?;
    STEP.set(outer);
    Ok(())
}

pub fn catching_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let message = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        let place = PANIC_PLACE.take().map(|place| format!(" at {place}")).unwrap_or_default();
        Err(anyhow!("panicked{place}: {message}"))
    })
}

/// Only a hook is told where a panic happened.
pub fn install_panic_hook() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            let _ = PANIC_PLACE.try_with(|place| place.set(panic.location().map(ToString::to_string)));
            previous(panic);
        }));
    });
}
