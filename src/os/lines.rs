//! Reads a stream of JSON lines from a peer with bounded memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;

const READ_BUFFER_BYTES: usize = 64 << 10;
/// The remainder of a longer line is spooled to a temporary file until the line is complete.
const MAX_SMALL_LINE_BYTES: usize = 256 << 10;
/// Limits the process to one large line in memory at a time. A peer that stalls within a line holds
/// this lock only if spooling failed.
static LARGE_LINE_LOCK: Mutex<()> = Mutex::new(());

#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub struct LineReader<R> {
    input: BufReader<R>,
    line: Vec<u8>,
    /// The spooled remainder of an oversized line, whose prefix is in `line`.
    overflow: Option<File>,
    /// The reason why the current line is incomplete.
    error: Option<LineError>,
    has_line_ended: bool,
    large_line_guard: Option<MutexGuard<'static, ()>>,
    max_bytes: usize,
    max_value_count: usize,
}

#[derive(Debug, thiserror::Error)]
#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
pub enum LineError {
    #[error("is longer than the limit of {} MiB", .0 >> 20)]
    TooLong(usize),
    #[error("contains more than the limit of {0} JSON values")]
    TooManyValues(usize),
    #[error("is not JSON ({0})")]
    Malformed(#[from] serde_json::Error),
}

#[allow(unreachable_pub, reason = "a fuzzing build exports it")]
impl<R: Read> LineReader<R> {
    pub fn new(input: R, max_bytes: usize, max_value_count: usize) -> Self {
        let input = BufReader::with_capacity(READ_BUFFER_BYTES, input);
        Self {
            input,
            line: Vec::new(),
            overflow: None,
            error: None,
            has_line_ended: true,
            large_line_guard: None,
            max_bytes,
            max_value_count,
        }
    }

    /// Advances to the next non-blank line. Returns false at end of input, and after a read error.
    pub fn advance_line(&mut self) -> bool {
        self.try_advance_line().unwrap_or(false)
    }

    /// Like [`Self::advance_line`], but returns a read error.
    pub fn try_advance_line(&mut self) -> io::Result<bool> {
        loop {
            self.clear_line();
            self.large_line_guard = None;
            self.overflow = None;
            self.error = None;
            let max_small_bytes = MAX_SMALL_LINE_BYTES.min(self.max_bytes);
            if (&mut self.input).take(max_small_bytes as u64).read_until(b'\n', &mut self.line)? == 0 {
                return Ok(false);
            }
            self.has_line_ended =
                self.line.len() < max_small_bytes || self.line.ends_with(b"\n") || self.read_large_line()?;
            if !self.has_line_ended {
                self.error = Some(LineError::TooLong(self.max_bytes));
            }
            if !self.line.trim_ascii().is_empty() || self.error.is_some() {
                return Ok(true);
            }
        }
    }

    /// Returns whether the line ended within the limit.
    fn read_large_line(&mut self) -> io::Result<bool> {
        let remaining_bytes = (self.max_bytes + 1 - self.line.len()) as u64;
        let mut remainder = LineRemainder { input: &mut self.input, has_ended: false }.take(remaining_bytes);
        let has_ended = |remainder: &io::Take<LineRemainder<'_, R>>| {
            remainder.get_ref().has_ended || remainder.limit() > 0
        };
        let mut file = tempfile::tempfile().ok();
        let mut spooled_bytes = 0;
        let mut buffer = Vec::new();
        if let Some(file) = &mut file {
            while (&mut remainder).take(READ_BUFFER_BYTES as u64).read_to_end(&mut buffer)? > 0
                && file.write_all(&buffer).is_ok()
            {
                spooled_bytes += buffer.len() as u64;
                buffer.clear();
            }
            file.rewind()?;
        }
        if file.is_some() && buffer.is_empty() && !has_ended(&remainder) {
            self.overflow = file;
            return Ok(false);
        }
        self.large_line_guard = Some(LARGE_LINE_LOCK.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some(file) = file {
            self.line.reserve_exact(spooled_bytes as usize);
            file.take(spooled_bytes).read_to_end(&mut self.line)?;
        }
        buffer.chain(&mut remainder).read_to_end(&mut self.line)?;
        Ok(has_ended(&remainder))
    }

    fn clear_line(&mut self) {
        self.line.clear();
        self.line.shrink_to(READ_BUFFER_BYTES);
    }

    /// Returns the current line, or its prefix if it is oversized.
    pub fn get_line_bytes(&self) -> &[u8] {
        &self.line
    }

    /// Whether the buffer already contains another complete line.
    pub fn has_buffered_line(&self) -> bool {
        self.input.buffer().contains(&b'\n')
    }

    /// Parses the current line. On success, a large line's memory is released.
    pub fn take_json(&mut self) -> Result<Value, LineError> {
        if let Some(error) = self.error.take() {
            return Err(error);
        }
        if sanitize_and_count_values(&mut self.line) > self.max_value_count {
            return Err(LineError::TooManyValues(self.max_value_count));
        }
        let value =
            serde_json::from_slice(self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line))?;
        self.clear_line();
        Ok(value)
    }

    /// Passes an unparsable line of any length to `inspect` as a stream, and then skips its remainder.
    pub fn discard_line<T>(&mut self, inspect: impl FnOnce(&mut dyn Read) -> T) -> T {
        let mut remainder = LineRemainder { has_ended: self.has_line_ended, input: &mut self.input };
        let overflow: Box<dyn Read> = match self.overflow.take() {
            Some(file) => Box::new(file),
            None => Box::new(io::empty()),
        };
        let result = inspect(&mut self.line.chain(overflow).chain(&mut remainder));
        // A read error ends the input, which the next `advance_line` detects.
        _ = io::copy(&mut remainder, &mut io::sink());
        result
    }
}

struct LineRemainder<'a, R> {
    input: &'a mut BufReader<R>,
    has_ended: bool,
}

impl<R: Read> Read for LineRemainder<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.has_ended {
            return Ok(0);
        }
        let mut available = self.input.fill_buf()?;
        let line_length = memchr::memchr(b'\n', available).map(|end| end + 1);
        available = &available[..line_length.unwrap_or(available.len())];
        let length = available.read(buffer)?;
        self.has_ended = Some(length) == line_length;
        self.input.consume(length);
        Ok(length)
    }
}

/// Counts the JSON values in `line` without building them, and replaces each unpaired surrogate escape with
/// U+FFFD. JavaScript peers emit such escapes when they truncate a string; they are valid JSON, but invalid
/// Unicode.
fn sanitize_and_count_values(line: &mut [u8]) -> usize {
    let parse_code_unit = |line: &[u8], offset: usize| {
        let digits = line.get(offset..offset + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut value_count = 1;
    let mut offset = 0;
    let mut is_in_string = false;
    while let Some(&byte) = line.get(offset) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => value_count += 1,
            b'\\' => match (parse_code_unit(line, offset), parse_code_unit(line, offset + 6)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => offset += 11,
                (Some(0xd800..=0xdfff), _) => line[offset + 2..offset + 6].copy_from_slice(b"fffd"),
                _ => offset += 1,
            },
            _ => {}
        }
        offset += 1;
    }
    value_count
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn line_reader_recovers_after_invalid_line() {
        let input = format!(
            "\n[1]\r\n\"{}\"\n[1,2,3,4,5]\nnope\n\"\\ud83d \\ud83d\\ude00 \\\\ud83d,,,,,\"",
            "x".repeat(200_000)
        );
        let mut reader = LineReader::new(input.as_bytes(), 100, 4);
        let mut results = Vec::new();
        while reader.advance_line() {
            results.push(reader.take_json().unwrap_or_else(|error| {
                let length = reader.discard_line(|line| io::copy(line, &mut io::sink()).unwrap());
                json!([error.to_string().split(' ').nth(1), length])
            }));
        }
        let expected =
            json!([[1], ["longer", 200_003], ["more", 12], ["not", 5], "\u{fffd} 😀 \\ud83d,,,,,"]);
        assert_eq!(Value::from(results), expected);
    }
}
