//! A job's state and message streams, which end in that order.
//!
//! Python's `wait_until_finish` stops reading states at the final one, and returns when the messages end.
//! If the state call is still open then, gRPC can deadlock as the program exits.

use std::time::Duration;

use futures::{Stream, StreamExt};
use gantry_proto::job::job_messages_response::Response;
use gantry_proto::job::{JobMessagesResponse, JobStateEvent};
use tokio::time::timeout;

use crate::jobs::job::is_final;
use crate::jobs::{Job, feed};

/// One client that has stopped reading must not hold up the others.
const LONGEST_HOLD: Duration = Duration::from_millis(100);

pub fn states(job: &Job) -> impl Stream<Item = JobStateEvent> + use<> {
    let open = job.state_streams.subscribe();
    feed::states(job.subscribe()).inspect(move |_| {
        let _held_by_the_stream = &open;
    })
}

pub fn messages(job: &Job) -> impl Stream<Item = JobMessagesResponse> + use<> {
    let state_streams = job.state_streams.clone();
    feed::messages(job.subscribe()).then(move |entry| {
        let state_streams = state_streams.clone();
        async move {
            // Holding only the stream's end is not enough: a client can handle both ends in either order.
            if matches!(&entry, Response::StateResponse(event) if is_final(event.state())) {
                let _ = timeout(LONGEST_HOLD, state_streams.closed()).await;
            }
            JobMessagesResponse { response: Some(entry) }
        }
    })
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::jobs::job::State;
    use crate::options::Options;

    fn ended_job() -> Job {
        let job = Job::new("id".into(), "name".into(), Default::default(), Options::new(Default::default()));
        job.move_to(State::Starting);
        job.move_to(State::Done);
        job
    }

    #[tokio::test]
    async fn the_final_message_waits_for_the_state_streams_to_end() {
        let job = ended_job();
        let (states, mut messages) = (states(&job), messages(&job).boxed());
        assert!(messages.next().now_or_never().flatten().is_some());
        assert_eq!(messages.next().now_or_never(), None);
        assert_eq!(states.count().await, 2);
        assert_eq!(messages.count().now_or_never(), Some(1));
    }

    #[tokio::test]
    async fn a_state_stream_that_nobody_reads_does_not_block_the_messages() {
        let job = ended_job();
        let _unread = states(&job);
        assert_eq!(timeout(Duration::from_secs(10), messages(&job).count()).await, Ok(2));
    }
}
