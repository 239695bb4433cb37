//! The runner's handle on one SDK worker.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use gantry_core::plan::Sdk;
use gantry_core::plan::{EnvironmentId, Plan};
use gantry_core::{Error, Result};
use gantry_proto::fn_api::instruction_request::Request;
use gantry_proto::fn_api::instruction_response::Response;
use gantry_proto::fn_api::{Elements, InstructionRequest, InstructionResponse, ProcessBundleDescriptor};
use gantry_proto::pipeline::{Environment, MonitoringInfo};
use gantry_proto::urn::protocol;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::exchange::Inbox;
use crate::artifacts::Artifact;
use crate::environments::Setup;
use crate::jobs::Job;

const STATUS_TIMEOUT: Duration = Duration::from_secs(10);

/// What the workers of one environment of one job may see.
pub struct Assignment {
    pub job: Arc<Job>,
    pub plan: Arc<Plan>,
    pub environment: EnvironmentId,
    pub artifacts: Vec<Artifact>,
    /// Names the job's Python packages by their content, if it has any.
    pub packages_key: Option<String>,
    /// How long a worker may take over a request that is not a bundle.
    pub hang_timeout: Duration,
}

/// The receiving ends of a worker's outbound queues. Each goes to the first stream that claims it.
pub(super) struct Unclaimed {
    pub control: Option<mpsc::UnboundedReceiver<InstructionRequest>>,
    pub data: Option<mpsc::Receiver<(String, Elements)>>,
}

pub struct Worker {
    /// For messages, which must not show the secret.
    pub name: String,
    pub secret: String,
    pub assignment: Arc<Assignment>,
    /// Where it reaches the Fn API.
    pub url: String,
    pub setup: Setup,
    /// Starts its descriptor ids, because some SDKs fetch descriptors without a worker id.
    pub(super) descriptor_secret: String,
    /// Descriptors that the plan does not have, by name. Their ids follow those of the plan.
    pub(super) improvised: Mutex<Vec<(String, ProcessBundleDescriptor)>>,
    /// Closed once it gets no more tasks.
    pub tasks: TaskTracker,
    /// Boot programs send a crashed harness's output as a log.
    pub last_error_logged: Mutex<Option<String>>,
    pub connected: CancellationToken,
    pub disconnected: CancellationToken,
    pub hung: CancellationToken,
    /// Ends the control stream, which tells the SDK to tear down and leave.
    pub dismissed: CancellationToken,
    pub(super) has_logging_stream: AtomicBool,
    /// Java's harness has closed its data stream, which it does after tearing down its DoFns.
    pub(super) data_ended: CancellationToken,
    /// Java's harness has logged that, so all that the DoFns logged has arrived.
    pub(super) logged_data_end: CancellationToken,
    /// A logging stream has ended since it was dismissed.
    pub(super) logged_off: CancellationToken,
    /// Ends every stream and every call.
    pub(super) dead: CancellationToken,
    cause_of_death: OnceLock<String>,
    pub has_done_work: AtomicBool,
    /// Held while its sampled elements are fetched.
    pub sampling: tokio::sync::Mutex<()>,
    control: mpsc::UnboundedSender<InstructionRequest>,
    /// Each message comes with the id of its bundle.
    pub(super) data: mpsc::Sender<(String, Elements)>,
    pub(super) unclaimed: Mutex<Unclaimed>,
    pub(super) status_requests: OnceLock<mpsc::Sender<oneshot::Sender<String>>>,
    pub(super) bundles: Mutex<HashMap<String, Inbox>>,
    pub(super) metrics_by_short_id: Mutex<HashMap<String, MonitoringInfo>>,
    awaited: Mutex<HashMap<String, oneshot::Sender<InstructionResponse>>>,
}

impl Worker {
    pub(super) fn new(name: String, assignment: Arc<Assignment>, url: String, setup: Setup) -> Self {
        let ((control, control_out), (data, data_out)) = (mpsc::unbounded_channel(), mpsc::channel(2));
        let dead = CancellationToken::new();
        Self {
            name,
            secret: crate::secret(),
            url,
            setup,
            descriptor_secret: crate::secret() + "-",
            improvised: Mutex::default(),
            tasks: TaskTracker::new(),
            last_error_logged: Mutex::default(),
            assignment,
            connected: CancellationToken::new(),
            disconnected: CancellationToken::new(),
            hung: CancellationToken::new(),
            dismissed: dead.child_token(),
            has_logging_stream: AtomicBool::new(false),
            data_ended: dead.child_token(),
            logged_data_end: dead.child_token(),
            logged_off: dead.child_token(),
            dead,
            cause_of_death: OnceLock::new(),
            has_done_work: AtomicBool::new(false),
            sampling: Default::default(),
            control,
            data,
            unclaimed: Mutex::new(Unclaimed { control: Some(control_out), data: Some(data_out) }),
            status_requests: OnceLock::new(),
            bundles: Mutex::default(),
            metrics_by_short_id: Mutex::default(),
            awaited: Mutex::default(),
        }
    }

    /// Fails everything that waits for this worker, with `cause`.
    pub fn declare_dead(&self, cause: String) {
        self.cause_of_death.get_or_init(|| cause);
        self.dead.cancel();
    }

    fn has_data_stream(&self) -> bool {
        self.unclaimed.lock().data.is_none()
    }

    /// Java opens its data stream only when it needs it, and the end of that stream marks its teardown.
    pub fn takes_embedded_input(&self) -> bool {
        self.environment().supports(protocol::CONTROL_REQUEST_ELEMENTS_EMBEDDING)
            && (self.has_data_stream() || Sdk::of(Some(self.environment())) != Sdk::Java)
    }

    /// Waits until a Java worker that was dismissed has torn down its DoFns.
    pub async fn java_torn_down(&self, is_in_submitter: bool) {
        if !self.has_logging_stream.load(Relaxed) {
            if self.has_data_stream() {
                self.data_ended.cancelled().await;
            }
        } else if is_in_submitter {
            // This takes a second longer, but until then the harness swallows the submitter's own log.
            self.logged_off.cancelled().await;
        } else {
            self.logged_off.run_until_cancelled(self.logged_data_end.cancelled()).await;
        }
    }

    pub fn environment(&self) -> &Environment {
        &self.assignment.plan.environments[self.assignment.environment.0].proto
    }

    pub fn is_dead(&self) -> bool {
        self.dead.is_cancelled()
    }

    pub(super) async fn death(&self) -> Error {
        self.dead.cancelled().await;
        Error::Worker(self.cause_of_death.get().cloned().unwrap_or_default())
    }

    /// LOOPBACK workers of several jobs can share a process, so ids are unique across the server.
    pub(super) fn new_instruction_id() -> String {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        format!("instruction-{}", NEXT.fetch_add(1, Relaxed))
    }

    /// Sends the request at once. The response need not be awaited.
    pub fn call(self: &Arc<Self>, request: Request) -> impl Future<Output = Result<Response>> + use<> {
        let (response, worker) = (self.call_as(Self::new_instruction_id(), request), self.clone());
        async move {
            let mut response = std::pin::pin!(response);
            if let Ok(response) = tokio::time::timeout(worker.assignment.hang_timeout, &mut response).await {
                return response;
            }
            worker.hung.cancel();
            response.await
        }
    }

    pub(super) fn call_as(
        self: &Arc<Self>,
        instruction_id: String,
        request: Request,
    ) -> impl Future<Output = Result<Response>> + use<> {
        let (sender, response) = oneshot::channel();
        self.awaited.lock().insert(instruction_id.clone(), sender);
        // If the stream is gone, the worker is about to be declared dead.
        let _ = self.control.send(InstructionRequest { instruction_id, request: Some(request) });
        let worker = self.clone();
        async move {
            let InstructionResponse { error, response, .. } = tokio::select! {
                biased;
                Ok(response) = response => response,
                error = worker.death() => return Err(error),
            };
            match response {
                Some(response) if error.is_empty() => Ok(response),
                None if error.is_empty() => Err(Error::Worker("the SDK sent an empty response".into())),
                _ => Err(Error::Worker(error)),
            }
        }
    }

    pub(super) fn on_response(&self, response: InstructionResponse) {
        if let Some(caller) = self.awaited.lock().remove(&response.instruction_id) {
            let _ = caller.send(response);
        }
    }

    /// What it says of itself, which includes its threads' stacks, or why it says nothing.
    pub async fn stacks(&self) -> String {
        let Some(requests) = self.status_requests.get() else {
            return "This worker does not offer Beam's status API.".into();
        };
        let (sender, status) = oneshot::channel();
        let ask = async { requests.send(sender).await.ok().and(status.await.ok()) };
        let Ok(Some(status)) = tokio::time::timeout(STATUS_TIMEOUT, ask).await else {
            return format!("This worker did not answer within {STATUS_TIMEOUT:?}.");
        };
        let status = status.replace(&self.descriptor_secret, "").replace(&self.secret, &self.name);
        self.assignment.job.options.redact(status)
    }
}
