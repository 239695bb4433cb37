//! How a driver takes a checkpoint, and how it brings its job to rest for one.

use std::time::Duration;

use gantry_core::store::Checkpoint;
use tokio::time::timeout;

use super::driver::Driver;
use super::{offload, wall_clock};
use crate::jobs::CopyOrder;

/// How long a stream that is about to stop may go on with what it has read, to have less to redo.
const SETTLING_TIME: Duration = Duration::from_secs(2);

impl Driver {
    pub(super) fn start_checkpoint(&mut self) {
        self.checkpoints.start(|| {
            let mut checkpoint = self.scheduler.checkpoint();
            checkpoint.manifest.metrics = self.job.metrics.lock().committed();
            checkpoint
        });
    }

    /// Nothing commits meanwhile, so afterwards all that has committed is durable.
    pub(super) async fn save_now(&mut self) -> Result<(), String> {
        if self.context.store.is_durable() {
            self.checkpoints.saved().await?;
            self.start_checkpoint();
            self.checkpoints.saved().await?;
            self.scheduler.checkpoint_saved(wall_clock());
        }
        Ok(())
    }

    pub(super) async fn come_to_rest(&mut self) -> Result<(), String> {
        self.scheduler.pause_sources(true);
        let settle = async {
            while self.plan.is_streaming {
                let deadline = self.dispatch();
                if self.scheduler.is_idle() && self.tasks.is_empty() {
                    break;
                }
                self.handle_events(deadline).await?;
            }
            Ok::<_, String>(())
        };
        timeout(SETTLING_TIME, settle).await.unwrap_or(Ok(()))?;
        self.scheduler.pause_sources(false);
        self.save_now().await
    }

    /// Returns whether the job has been replaced.
    pub(super) async fn copy(
        &mut self,
        CopyOrder { to, copied, is_replaced }: CopyOrder,
    ) -> Result<bool, String> {
        if is_replaced.is_some() && !self.plan.is_streaming {
            let _ = copied.send(Err(std::io::Error::other("only a streaming job can be updated")));
            return Ok(false);
        }
        self.come_to_rest().await?;
        let store = self.context.store.clone();
        let _ = copied.send(offload(true, move || Checkpoint::copy(store.folder(), &to)).await);
        Ok(futures::future::OptionFuture::from(is_replaced).await.is_some_and(|verdict| verdict.is_ok()))
    }
}
