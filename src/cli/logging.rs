//! Sends `tracing` output to stderr, a rotating log file and, with the `otel` feature, an OTLP collector.
//! Nothing is logged to stdout, which carries the server's JSON-RPC messages.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::os::files;
use crate::secrets::Masker;
use crate::supervisor::RuntimeContext;
use crate::text;

pub(super) const LOG_LEVEL_VARIABLE: &str = "COPILOT_SUPERVISOR_LOG";
const MAX_LOG_FILE_BYTES: u64 = 4 << 20;
const MAX_LOG_FILE_COUNT: usize = 3;
/// Lines beyond this limit are dropped, so that a host that does not read stderr cannot block the gate.
const MAX_QUEUED_LINE_COUNT: usize = 1024;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

/// Flushes the queued log lines when dropped.
pub(super) struct LoggingGuard {
    queues: [LogQueue; 2],
    #[cfg(feature = "otel")]
    _telemetry: Option<super::telemetry::Telemetry>,
}

#[derive(Clone)]
struct LogQueue(mpsc::SyncSender<LogCommand>);

enum LogCommand {
    Line(String),
    Flush(#[expect(dead_code, reason = "dropping the sender signals completion")] mpsc::Sender<()>),
}

pub(super) fn start_logging(context: &RuntimeContext, default_stderr_level: Level) -> LoggingGuard {
    let configured_level = std::env::var(LOG_LEVEL_VARIABLE).ok().and_then(|level| level.parse().ok());
    let state_directory = context.directories.state.clone();
    let stderr =
        LogQueue::spawn_writer(context.masker.clone(), |line| io::stderr().write_all(line.as_bytes()));
    let file =
        LogQueue::spawn_writer(context.masker.clone(), move |line| append_log_line(&state_directory, line));
    let stderr_level = configured_level.unwrap_or(default_stderr_level);
    let file_level = configured_level.unwrap_or(Level::INFO).max(Level::INFO);
    let writer = stderr.build_writer_factory().with_max_level(stderr_level).and(file.build_writer_factory());
    let crate_filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), file_level);
    let subscriber = tracing_subscriber::registry().with(
        tracing_subscriber::fmt::layer().with_target(false).with_writer(writer).with_filter(crate_filter),
    );
    #[cfg(feature = "otel")]
    let telemetry = super::telemetry::Telemetry::from_environment();
    #[cfg(feature = "otel")]
    let subscriber = subscriber.with(telemetry.as_ref().map(|telemetry| telemetry.build_layer()));
    subscriber.init();
    LoggingGuard {
        queues: [stderr, file],
        #[cfg(feature = "otel")]
        _telemetry: telemetry,
    }
}

/// Opens the file for every line, because several supervisors share it and any of them may rotate it.
fn append_log_line(state_directory: &Path, line: &str) -> io::Result<()> {
    let get_log_path = |generation: usize| {
        state_directory.join(if generation == 0 {
            "supervisor.log".into()
        } else {
            format!("supervisor.log.{generation}")
        })
    };
    match fs::metadata(get_log_path(0)) {
        Ok(current) if current.len() >= MAX_LOG_FILE_BYTES => {
            for generation in (1..MAX_LOG_FILE_COUNT).rev() {
                // The rename fails if the source generation does not exist yet, or was rotated concurrently.
                _ = fs::rename(get_log_path(generation - 1), get_log_path(generation));
            }
        }
        Ok(_) => {}
        Err(_) => files::create_private_directory(state_directory)?,
    }
    File::options().create(true).append(true).mode(0o600).open(get_log_path(0))?.write_all(line.as_bytes())
}

impl LogQueue {
    fn spawn_writer(masker: Arc<Masker>, write: impl Fn(&str) -> io::Result<()> + Send + 'static) -> Self {
        let (queue, receiver) = mpsc::sync_channel(MAX_QUEUED_LINE_COUNT);
        std::thread::spawn(move || {
            for message in receiver {
                if let LogCommand::Line(line) = message {
                    // A failure to write the log cannot itself be logged.
                    _ = write(&text::escape_control_chars(&masker.mask_text(&line)));
                }
            }
        });
        Self(queue)
    }

    fn build_writer_factory(&self) -> impl Fn() -> Self + use<> {
        let queue = self.clone();
        move || queue.clone()
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        _ = self.0.try_send(LogCommand::Line(String::from_utf8_lossy(line).into_owned()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (completion_sender, completion_receiver) = mpsc::channel();
        _ = self.0.try_send(LogCommand::Flush(completion_sender));
        _ = completion_receiver.recv_timeout(FLUSH_TIMEOUT);
        Ok(())
    }
}

impl Drop for LoggingGuard {
    fn drop(&mut self) {
        for queue in &mut self.queues {
            _ = queue.flush();
        }
    }
}
