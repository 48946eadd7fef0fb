//! Accepts connections on a Unix socket.

use std::time::Duration;

use tokio::net::{UnixListener, UnixStream};

const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(50);

/// Accepts a connection. Retries after an error such as `EMFILE`, so that the socket stays reachable.
pub(crate) async fn accept_connection(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => return socket,
            Err(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}
