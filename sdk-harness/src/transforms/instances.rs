//! The copies of a DoFn. Each serves one bundle at a time, and is dropped if that bundle fails.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

pub struct Instances<D> {
    prototype: Mutex<D>,
    idle: Mutex<Vec<D>>,
    setup: fn(&mut D) -> Result<()>,
}

impl<D: Clone> Instances<D> {
    pub fn new(prototype: D, setup: fn(&mut D) -> Result<()>) -> Arc<Self> {
        Arc::new(Self { prototype: Mutex::new(prototype), idle: Default::default(), setup })
    }

    pub fn lease(self: &Arc<Self>) -> Result<Lease<D>> {
        let idle = self.idle.lock().pop();
        let instance = idle.map_or_else(
            || {
                let mut instance = self.prototype.lock().clone();
                (self.setup)(&mut instance).map(|()| instance)
            },
            Ok,
        )?;
        Ok(Lease { instance: Some(instance), owner: self.clone() })
    }
}

pub struct Lease<D> {
    instance: Option<D>,
    owner: Arc<Instances<D>>,
}

impl<D> Lease<D> {
    #[inline]
    pub fn get(&mut self) -> &mut D {
        self.instance.as_mut().expect("nothing runs after its operator has finished")
    }

    pub fn give_back(&mut self) {
        self.owner.idle.lock().extend(self.instance.take());
    }
}
