//! Records how a job ended before any client hears of it, and frees its data.

use std::io;
use std::sync::Arc;

use super::{Job, Registry, State};
use crate::engine::offload;
use crate::storage::JobFolder;

pub enum Ending {
    Reached(State),
    Failed {
        cause: String,
        keeps_checkpoint: bool,
    },
    /// The server is stopping, and the next one will resume the job.
    Suspended,
}

impl Registry {
    /// Returns whether the history now answers for the job.
    pub(super) async fn end(self: Arc<Self>, job: Arc<Job>, ending: Ending) -> bool {
        let (state, keeps_checkpoint) = match ending {
            Ending::Suspended => return false,
            Ending::Reached(state) => (state, false),
            Ending::Failed { mut cause, keeps_checkpoint } => {
                if keeps_checkpoint {
                    cause += &format!(
                        "\nThe job's state is kept. Unless it is damaged, start from it with --create_from_snapshot={0}, or free it with `gantry snapshot --delete {0}`.",
                        job.id
                    );
                }
                job.report_failure(cause);
                (State::Failed, keeps_checkpoint)
            }
        };
        let (summary, details) = job.remains(state);
        let folder = self.folder.job_folder(&job.id);
        let record = move || {
            let add = || self.folder.history.add(&folder.id, &summary, &details);
            // On a full disk, there may be room once the job's data is gone.
            let (added, disposed) = (add(), self.dispose(&folder, keeps_checkpoint));
            (added.or_else(|_| add()), disposed)
        };
        let (added, disposed) = offload(true, record).await;
        for error in [&added, &disposed].into_iter().filter_map(|outcome| outcome.as_ref().err()) {
            tracing::error!(job = job.id, "The job's end was not recorded in the data folder: {error}");
        }
        job.move_to(state);
        added.is_ok()
    }

    pub(super) fn dispose(&self, folder: &JobFolder, keeps_checkpoint: bool) -> io::Result<()> {
        if keeps_checkpoint { self.folder.snapshots.keep(folder) } else { folder.remove() }
    }
}
