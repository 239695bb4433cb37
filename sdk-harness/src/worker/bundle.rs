//! One bundle, from its instruction to its response.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::{Context, Result};
use bytes::Bytes;
use gantry_proto::fn_api::process_bundle_request::cache_token;
use gantry_proto::fn_api::{DelayedBundleApplication, ProcessBundleRequest, ProcessBundleResponse};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::data::Chunk;
use super::split::Cursor;
use super::stage::Stage;
use super::wiring::Wiring;
use super::{Worker, current, monitoring};
use crate::coder::Pending;
use crate::metrics::Recorded;

/// What a bundle's thread shares with those that answer progress, split and status requests.
pub struct Bundle {
    pub id: String,
    pub worker: Arc<Worker>,
    pub started: Instant,
    pub stage: OnceLock<Arc<Stage>>,
    pub cursor: Mutex<Cursor>,
    pub metrics: Recorded,
    pub element_counts: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    pub residuals: Mutex<Vec<DelayedBundleApplication>>,
    request: ProcessBundleRequest,
}

impl Bundle {
    pub fn list(worker: &Arc<Worker>, id: &str, request: ProcessBundleRequest) -> Arc<Self> {
        let bundle = Arc::new(Self {
            id: id.into(),
            worker: worker.clone(),
            started: Instant::now(),
            stage: OnceLock::new(),
            cursor: Default::default(),
            metrics: Default::default(),
            element_counts: Default::default(),
            residuals: Default::default(),
            request,
        });
        worker.bundles.lock().insert(id.into(), bundle.clone());
        bundle
    }

    pub fn stage(&self) -> Result<&Arc<Stage>> {
        self.stage.get().context("the bundle has not started")
    }

    /// What was read of a side input, or of user state, stays valid for as long as this is the same.
    pub fn cache_token(&self, kind: cache_token::Type) -> Option<&Bytes> {
        let found = self.request.cache_tokens.iter().find(|token| token.r#type.as_ref() == Some(&kind));
        found.map(|found| &found.token)
    }

    pub fn run(
        self: Arc<Self>,
        fetch: impl FnOnce(&str) -> Result<Arc<Stage>>,
    ) -> Result<ProcessBundleResponse> {
        let outcome = current::in_bundle(&self, || {
            let inbox = self.worker.data.receive(&self.id)?;
            let stage = fetch(&self.request.process_bundle_descriptor_id)?;
            self.process(self.stage.get_or_init(|| stage), inbox)
        });
        self.worker.bundles.lock().remove(&self.id);
        outcome?;
        self.worker.data.forget(&self.id);
        let monitoring_infos = monitoring::report(&self);
        Ok(ProcessBundleResponse {
            residual_roots: std::mem::take(&mut self.residuals.lock()),
            monitoring_data: self.worker.short_ids.shorten(&monitoring_infos),
            monitoring_infos,
            ..Default::default()
        })
    }

    fn process(self: &Arc<Self>, stage: &Arc<Stage>, mut inbox: mpsc::Receiver<Chunk>) -> Result<()> {
        // The runner sends input on the stream that the worker opens.
        self.worker.data_stream(&stage.source.address);
        let mut wiring = Wiring::new(self, stage);
        let mut reader = wiring.reader()?;
        wiring.start()?;

        let (mut elements, mut timers) = (Pending::default(), vec![Pending::default(); stage.timers.len()]);
        let mut open_inputs = 1 + timers.len();
        while open_inputs > 0 {
            let chunk = self.worker.wait(inbox.recv())?.context("the bundle's input ended early")?;
            if let Some(family) = &chunk.timer_family {
                let port = stage
                    .timers
                    .iter()
                    .position(|port| port.transform_id == chunk.transform_id && port.name == *family);
                let port =
                    port.with_context(|| format!("the runner fired '{family}', which is not a timer here"))?;
                timers[port].extend(chunk.bytes);
                wiring.fire(&stage.timers[port], &mut timers[port])?;
            } else {
                elements.extend(chunk.bytes);
                reader.read(&mut elements)?;
            }
            open_inputs -= usize::from(chunk.is_last);
        }
        timers.iter().chain([&elements]).try_for_each(Pending::finish)?;
        self.cursor.lock().finish();
        wiring.finish()
    }
}
