//! An HTTP proxy that performs no DNS resolution: each connection is tunneled to one mock server or rejected.

use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;

use copilot_supervisor::fixture::model::http::{HttpListener, HttpRequest, HttpResponse};

pub struct Proxy(HttpListener);

impl Proxy {
    pub fn start_refusing_proxy() -> Self {
        Self(
            HttpListener::start_serving(|mut client| {
                HttpRequest::read_request(&mut client).and_then(|_| refuse_connection(client))
            })
            .unwrap(),
        )
    }

    /// Sends connections for `domain` and its subdomains to `mock_address`, and refuses the rest.
    pub fn start_tunneling_proxy(domain: &'static str, mock_address: SocketAddr) -> Self {
        let serve = move |mut client: TcpStream| {
            let request = HttpRequest::read_request(&mut client)?;
            if request.method == "CONNECT" && request.path.ends_with(&format!("{domain}:443")) {
                relay_connection(client, TcpStream::connect(mock_address)?)
            } else {
                refuse_connection(client)
            }
        };
        Self(HttpListener::start_serving(serve).unwrap())
    }

    pub fn build_environment(&self) -> [(&'static str, String); 3] {
        let url = format!("http://{}", self.0.get_address());
        [("HTTPS_PROXY", url.clone()), ("HTTP_PROXY", url), ("NO_PROXY", "127.0.0.1".to_owned())]
    }
}

fn refuse_connection(mut client: TcpStream) -> io::Result<()> {
    HttpResponse::build_not_found().write_response(&mut client)
}

fn relay_connection(mut client: TcpStream, server: TcpStream) -> io::Result<()> {
    client.write_all(b"HTTP/1.1 200 Connected\r\n\r\n")?;
    let copy_stream = |mut from: &TcpStream, mut to: &TcpStream| {
        _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Write)
    };
    thread::scope(|scope| {
        scope.spawn(|| copy_stream(&client, &server));
        copy_stream(&server, &client)
    })
}
