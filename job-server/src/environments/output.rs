//! Passes on what a worker prints, in whole lines, and keeps the end of it for error messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;
use tokio::task::JoinSet;

use crate::jobs::Job;

const TAIL_BYTES: usize = 4 << 10;
const READ_BYTES: usize = 64 << 10;
/// A daemon that a worker left behind may keep its pipes open for ever.
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Console {
    /// The server's own output, which is the submitter's. A slow reader slows the worker.
    Terminal,
    Messages(Arc<Job>),
}

#[derive(Clone, Copy)]
enum Stream {
    Out,
    Err,
}

impl Console {
    async fn write(&self, stream: Stream, lines: Vec<u8>) {
        use std::io::Write;

        match (self, stream) {
            (Self::Messages(job), Stream::Out) => job.print("stdout", String::from_utf8_lossy(&lines).into()),
            (Self::Messages(job), Stream::Err) => job.print("stderr", String::from_utf8_lossy(&lines).into()),
            (Self::Terminal, _) => {
                let write = move || match stream {
                    Stream::Out => {
                        std::io::stdout().write_all(&lines).and_then(|()| std::io::stdout().flush())
                    }
                    Stream::Err => std::io::stderr().write_all(&lines),
                };
                // A closed terminal is no reason to fail the job.
                let _ = tokio::task::spawn_blocking(write).await;
            }
        }
    }
}

pub struct Capture {
    tail: Arc<Mutex<VecDeque<u8>>>,
    pumps: JoinSet<()>,
}

impl Capture {
    pub fn start(child: &mut Child, console: Console) -> Self {
        let mut capture = Self { tail: Arc::default(), pumps: JoinSet::new() };
        capture.pump(child.stdout.take(), Stream::Out, console.clone());
        capture.pump(child.stderr.take(), Stream::Err, console);
        capture
    }

    fn pump(
        &mut self,
        pipe: Option<impl AsyncRead + Unpin + Send + 'static>,
        stream: Stream,
        console: Console,
    ) {
        let (Some(mut pipe), tail) = (pipe, self.tail.clone()) else { return };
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

    /// Call it once the worker has ended. Returns the end of its output.
    pub async fn finish(&mut self) -> String {
        let _ = tokio::time::timeout(LONGEST_FLUSH, std::mem::take(&mut self.pumps).join_all()).await;
        String::from_utf8_lossy(self.tail.lock().make_contiguous()).into()
    }
}
