//! Passes on what a worker prints, in whole lines, and keeps the end of it for error messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

use tokio::task::JoinSet;

use crate::jobs::{Importance, Job};

const TAIL_BYTES: usize = 4 << 10;
const READ_BYTES: usize = 64 << 10;
/// A daemon that a worker left behind may keep its pipes open for ever.
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Console {
    /// The server's own output, which is the submitter's. A slow reader slows the worker.
    Terminal(Arc<Job>),
    Prints(Arc<Job>),
    /// The job's debug log.
    Log(Arc<Job>),
    Relay(Arc<dyn Fn(Stream, String) + Send + Sync>),
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub enum Stream {
    Out,
    Err,
}

impl Console {
    /// For a boot program that prints only its own progress, and sends user code's prints as logs.
    pub fn quietly(self) -> Self {
        match self {
            Self::Terminal(job) | Self::Prints(job) => Self::Log(job),
            other => other,
        }
    }

    pub fn pass_on(&self, stream: Stream, text: String) {
        match (self, stream) {
            (Self::Terminal(job) | Self::Prints(job), Stream::Out) => job.print("stdout", text),
            (Self::Terminal(job) | Self::Prints(job), Stream::Err) => job.print("stderr", text),
            (Self::Log(job), _) => job.log(Importance::JobMessageDebug, text),
            (Self::Relay(relay), _) => relay(stream, text),
        }
    }

    async fn write(&self, stream: Stream, lines: Vec<u8>) {
        use std::io::Write;

        if !matches!(self, Self::Terminal(_)) {
            return self.pass_on(stream, String::from_utf8_lossy(&lines).into());
        }
        let write = move || match stream {
            Stream::Out => std::io::stdout().write_all(&lines).and_then(|()| std::io::stdout().flush()),
            Stream::Err => std::io::stderr().write_all(&lines),
        };
        // A closed terminal is no reason to fail the job.
        let _ = tokio::task::spawn_blocking(write).await;
    }
}

#[derive(Default)]
pub struct Capture {
    tail: Arc<Mutex<VecDeque<u8>>>,
    pumps: JoinSet<()>,
}

impl Capture {
    pub fn pump(
        &mut self,
        mut pipe: impl AsyncRead + Unpin + Send + 'static,
        stream: Stream,
        console: Console,
    ) {
        let tail = self.tail.clone();
        self.pumps.spawn(async move {
            let (mut buffer, mut unsent) = (vec![0; READ_BYTES], Vec::new());
            loop {
                let read = pipe.read(&mut buffer).await.unwrap_or(0);
                unsent.extend_from_slice(&buffer[..read]);
                let whole_lines = unsent.iter().rposition(|byte| *byte == b'\n').map(|at| at + 1);
                let ready = whole_lines.unwrap_or(if read == 0 || unsent.len() >= READ_BYTES {
                    unsent.len()
                } else {
                    0
                });
                {
                    let mut tail = tail.lock();
                    tail.extend(&buffer[..read]);
                    let excess = tail.len().saturating_sub(TAIL_BYTES);
                    tail.drain(..excess);
                }
                if ready > 0 {
                    console.write(stream, unsent.drain(..ready).collect()).await;
                }
                if read == 0 {
                    return;
                }
            }
        });
    }

    /// Call it once the worker has ended. Adds the end of its output to `ending`.
    pub async fn report(&mut self, ending: &str) -> String {
        let _ = tokio::time::timeout(LONGEST_FLUSH, std::mem::take(&mut self.pumps).join_all()).await;
        format!("{ending} {}", self.tail())
    }

    pub fn tail(&self) -> String {
        match String::from_utf8_lossy(self.tail.lock().make_contiguous()).trim_end() {
            "" => "It wrote no output.".into(),
            output => format!("Its last output:\n{output}"),
        }
    }
}
