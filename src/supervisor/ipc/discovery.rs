//! Notifies consoles that a supervisor has started to listen, so that they need not poll.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::net::UnixDatagram;

use crate::api::ApprovalId;
use crate::os::{files, platform};

const WATCHERS_DIRECTORY: &str = "watchers";

pub(super) struct DiscoveryListener {
    socket: UnixDatagram,
    path: PathBuf,
}

impl DiscoveryListener {
    pub(super) fn bind_socket(state_directory: &Path) -> io::Result<Self> {
        let directory = state_directory.join(WATCHERS_DIRECTORY);
        files::create_private_directory(state_directory)?;
        files::create_private_directory(&directory)?;
        let path = directory.join(ApprovalId::random().as_str());
        let socket = platform::with_socket_address(&path, |address| UnixDatagram::bind(address))?;
        Ok(Self { socket, path })
    }

    pub(super) async fn wait_for_notification(&self) {
        _ = self.socket.recv(&mut [0]).await;
    }
}

impl Drop for DiscoveryListener {
    fn drop(&mut self) {
        remove_socket(&self.path);
    }
}

/// Sends a datagram to each listener, and removes the sockets of listeners that have exited.
pub(crate) fn notify_watchers(state_directory: &Path) {
    let Ok(entries) = fs::read_dir(state_directory.join(WATCHERS_DIRECTORY)) else { return };
    for entry in entries.flatten() {
        let result = platform::with_socket_address(&entry.path(), |address| {
            let socket = std::os::unix::net::UnixDatagram::unbound()?;
            socket.set_nonblocking(true)?;
            socket.send_to(&[0], address)
        });
        if result.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
            remove_socket(&entry.path());
        }
    }
}

fn remove_socket(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        tracing::debug!("cannot remove the socket {}: {error}", path.display());
    }
}
