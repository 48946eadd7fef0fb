//! The fixed limits. The configurable limits are in `gate::Limits`.

use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;

pub const MAX_PROMPT_BYTES: usize = MIB;
pub const MAX_CONFIG_BYTES: usize = 4 * MIB;
pub const MAX_PHASE_COUNT: usize = 1000;
/// Maximum bytes of one memory entry's value.
pub const MAX_MEMORY_VALUE_BYTES: usize = 64 * KIB;
pub const MAX_GUIDANCE_BYTES: usize = 16 * KIB;
/// Maximum bytes of one line from an agent or a host.
pub const MAX_LINE_BYTES: usize = 16 * MIB;
/// Maximum JSON values in one line. A parsed value takes up to fifty times the bytes of its text.
pub const MAX_LINE_VALUE_COUNT: usize = 100_000;

pub const MAX_PENDING_REQUEST_COUNT: usize = 256;
pub const MAX_PENDING_BYTES: usize = 32 * MIB;
/// Maximum requests above the pending limits, or outside a turn, before the agent is treated as flooding.
pub const MAX_EXCESS_REQUEST_COUNT: usize = 1024;
/// Maximum paths in one request.
pub const MAX_REQUEST_PATH_COUNT: usize = 1024;
/// Maximum bytes stored of a command, diff or input. The raw request is always stored completely.
pub const MAX_DESCRIPTION_BYTES: usize = 64 * KIB;
/// Maximum bytes of a file that is compared by content. A larger file is compared by size and change time.
pub const MAX_FINGERPRINTED_BYTES: u64 = 16 * MIB as u64;

/// Maximum bytes stored of a job's output, and of its events: half from the start and half from the end.
pub const MAX_STORED_STREAM_BYTES: u64 = 64 * MIB as u64;
/// Approximate size of the blocks in which text is sent and stored.
pub const BLOCK_BYTES: usize = 32 * KIB;

pub const MAX_REPLY_BYTES: usize = 9000;
/// Maximum bytes of an inline request. The lead must read a larger request before approving it.
pub const MAX_INLINE_APPROVAL_BYTES: usize = 7400;
/// Maximum jobs in one reply's `attention`. The next reply lists the remainder.
pub const MAX_ATTENTION_JOB_COUNT: usize = 32;
pub const MAX_ERROR_MESSAGE_BYTES: usize = 1200;
pub const MAX_TITLE_BYTES: usize = 200;
pub const MAX_REASON_BYTES: usize = 16 * KIB;

/// Maximum undelivered steering messages, and maximum open questions, of one job.
pub const MAX_PENDING_MESSAGE_COUNT: usize = 32;
/// Maximum bytes of a question and its choices, which must fit in one reply.
pub const MAX_QUESTION_BYTES: usize = 6000;

/// Maximum consecutive follow-up prompts with denial reasons. An approval resets the count.
pub const MAX_FOLLOW_UP_COUNT: u32 = 10;
/// Time after which an allowed edit's lock is released if the agent does not report its completion.
pub const EDIT_LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// A ten-year timeout, which is effectively infinite but can be added to any `Instant` without overflow.
pub const NO_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 86_400);
