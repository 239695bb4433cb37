//! What an agent and its server say to each other, one JSON value to a line.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::codec::{Framed, LinesCodec};

use crate::environments::Stream;

const LONGEST_LINE: usize = 2 << 20;
/// Each side sends an empty line after this much silence, and gives up on the other after five.
const HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub enum FromAgent {
    /// `endpoint` is where its workers reach the Fn API.
    JoinV1 {
        name: String,
        slots: usize,
        images: Vec<String>,
        endpoint: String,
        #[serde(default)]
        is_preemptible: bool,
    },
    /// It wants no new workers, and exits once those that it has are gone.
    Leave,
    Output {
        worker: String,
        stream: Stream,
        text: String,
    },
    Ended {
        worker: String,
    },
    Stopped {
        worker: String,
        report: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub enum FromServer {
    Start { worker: String },
    Stop { worker: String, grace: Duration },
}

pub struct Channel<S>(Framed<S, LinesCodec>);

impl<S: AsyncRead + AsyncWrite + Unpin> Channel<S> {
    pub fn new(connection: S) -> Self {
        Self(Framed::new(connection, LinesCodec::new_with_max_length(LONGEST_LINE)))
    }

    /// Sends and receives until the connection ends, or `outbound` is closed.
    pub async fn run<Out: Serialize, In: DeserializeOwned>(
        self,
        mut outbound: mpsc::UnboundedReceiver<Out>,
        mut handle: impl FnMut(In),
    ) -> Result<()> {
        let (mut sink, mut lines) = self.0.split();
        let send = async {
            loop {
                match timeout(HEARTBEAT, outbound.recv()).await {
                    Ok(Some(message)) => sink.send(serde_json::to_string(&message)?).await?,
                    Ok(None) => return Ok(sink.close().await?),
                    Err(_) => sink.send(String::new()).await?,
                }
            }
        };
        let receive = async {
            while let Some(line) =
                timeout(5 * HEARTBEAT, lines.next()).await.context("the other side went silent")?
            {
                match line?.as_str() {
                    "" => {}
                    line => {
                        handle(serde_json::from_str(line).context("the other side speaks another version")?)
                    }
                }
            }
            Ok(())
        };
        tokio::select! {
            outcome = send => outcome,
            outcome = receive => outcome,
        }
    }
}
