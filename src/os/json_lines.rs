//! Framing for Unix sockets and pipes: one JSON message per line.
//!
//! These readers read a single message per connection, and accept end of file in place of the
//! newline. For a stream of messages, use [`LineReader`](super::lines::LineReader).

use std::io::{self, BufRead, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// Writes `message` with a single `write_all`, so that threads that share stdout do not interleave.
pub(crate) fn write_message(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    writer.write_all(&encode_line(message)?)
}

pub(crate) async fn write_message_async(
    mut writer: impl AsyncWrite + Unpin,
    message: &impl Serialize,
) -> io::Result<()> {
    writer.write_all(&encode_line(message)?).await
}

/// Reads one message of at most `max_bytes`. Input after its newline may be consumed and lost.
pub(crate) fn read_message<T: DeserializeOwned>(reader: impl Read, max_bytes: u64) -> io::Result<T> {
    let mut line = Vec::new();
    io::BufReader::new(reader.take(max_bytes)).read_until(b'\n', &mut line)?;
    decode_line(&line, max_bytes)
}

/// Asynchronous form of [`read_message`].
pub(crate) async fn read_message_async<T: DeserializeOwned>(
    reader: impl AsyncRead + Unpin,
    max_bytes: u64,
) -> io::Result<T> {
    let mut line = Vec::new();
    tokio::io::BufReader::new(reader.take(max_bytes)).read_until(b'\n', &mut line).await?;
    decode_line(&line, max_bytes)
}

fn encode_line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

fn decode_line<T: DeserializeOwned>(line: &[u8], max_bytes: u64) -> io::Result<T> {
    if line.len() as u64 == max_bytes && !line.ends_with(b"\n") {
        let message = format!("the message exceeds the limit of {max_bytes} bytes");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(serde_json::from_slice(line)?)
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    /// Reads `input` with both readers, and checks that they agree.
    fn read_string(input: &[u8], max_bytes: u64) -> Result<String, io::ErrorKind> {
        let result = read_message(input, max_bytes).map_err(|error| error.kind());
        assert_eq!(block_on(read_message_async(input, max_bytes)).map_err(|error| error.kind()), result);
        result
    }

    #[test]
    fn writers_encode_one_line_per_message() {
        let mut output = Vec::new();
        write_message(&mut output, &"a\nb").unwrap();
        block_on(write_message_async(&mut output, &1)).unwrap();
        assert_eq!(output, b"\"a\\nb\"\n1\n");
    }

    #[test]
    fn readers_stop_at_newline_or_end_of_file() {
        assert_eq!(read_string(b"\"a\"\n\"b\"\n", 4), Ok("a".into()));
        assert_eq!(read_string(b"\"a\"", 4), Ok("a".into()));
    }

    #[test]
    fn readers_distinguish_oversized_message_from_closed_connection() {
        assert_eq!(read_string(b"\"abc\"\n", 4), Err(io::ErrorKind::InvalidData));
        assert_eq!(read_string(b"", 4), Err(io::ErrorKind::UnexpectedEof));
    }
}
