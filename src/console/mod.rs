//! The full-screen terminal UI for the project's live jobs.
//!
//! `state`, `keys`, `conversation` and `changes` are pure: they take an event and the time, and return effects.
//! `draw` only reads the state. This module connects them to the terminal and the supervisor.

mod changes;
mod conversation;
mod document;
mod draw;
mod input;
mod keys;
mod layout;
mod output;
mod read_guard;
mod request;
mod state;
mod terminal;
#[cfg(test)]
mod tests;
mod wrap;

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use crossterm::event::EventStream;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use self::changes::ChangeSetAction;
use self::conversation::MessageDraft;
use self::state::{Console, ConsoleEffect, ConsoleEvent, SupervisorCall};
use self::terminal::TerminalScreen;
use crate::api::{Code, Decider, Decision, Error};
use crate::supervisor::{Disposal, HumanAnswer, HumanInterface, Message, Supervisor};
use crate::text;

const MAX_INPUT_BATCH_COUNT: usize = 4096;
const MAX_STAGED_JOB_COUNT: u32 = 200;
/// Maximum time that quitting waits for supervisor calls that are still in flight.
const PENDING_CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs until the human quits or `stop` resolves. If `config_error` is set, `supervisor` has no rules, and the
/// staged changes screen is disabled.
pub(crate) async fn run_console(
    supervisor: &Supervisor,
    config_error: Option<Error>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut jobs = supervisor.watch_jobs().map_err(io::Error::other)?;
    let mut console = Console::new(supervisor.require_human().err(), config_error);
    let mut screen = TerminalScreen::enter_fullscreen()?;
    let mut input = EventStream::new().ready_chunks(MAX_INPUT_BATCH_COUNT);
    let mut stop = pin!(stop);
    let mut calls = FuturesUnordered::new();
    'running: loop {
        // The time is read before drawing, so that a deadline that passes during the draw still causes a redraw.
        let frame_start = Instant::now();
        screen.draw_frame(&mut console)?;
        let events = tokio::select! {
            () = &mut stop => break,
            batch = input.next() => match batch {
                Some(batch) => input::translate_input(batch.into_iter().collect::<io::Result<_>>()?),
                None => break,
            },
            Ok(()) = jobs.changed() => vec![ConsoleEvent::Jobs(jobs.borrow_and_update().clone())],
            Some(outcome) = calls.next() => vec![outcome],
            () = sleep_until_deadline(console.find_next_redraw_time(frame_start)) => Vec::new(),
        };
        for effect in events.into_iter().flat_map(|event| console.handle_event(event, Instant::now())) {
            match effect {
                ConsoleEffect::Call(call) => calls.push(execute_call(call, supervisor)),
                ConsoleEffect::Bell => screen.ring_bell()?,
                ConsoleEffect::Quit => break 'running,
            }
        }
    }
    drop(screen);
    _ = tokio::time::timeout(PENDING_CALL_TIMEOUT, calls.count()).await;
    Ok(())
}

async fn sleep_until_deadline(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline.into()).await,
        None => std::future::pending().await,
    }
}

async fn execute_call(call: SupervisorCall, supervisor: &Supervisor) -> ConsoleEvent {
    match call {
        SupervisorCall::Decide { job, approval, decision, reason } => {
            let verb = if decision == Decision::Approve { "Approved" } else { "Denied" };
            let answer = HumanAnswer {
                job,
                approval: approval.clone(),
                decision,
                reason,
                via: HumanInterface::Console,
            };
            let outcome = supervisor.answer_as_human(answer).await.map(|()| format!("{verb} {approval}."));
            ConsoleEvent::Answered(approval, outcome)
        }
        SupervisorCall::SendMessage(MessageDraft { job, question, text }) => {
            let message = Message { text, question: question.clone() };
            let result = supervisor.tell_as_human(&job, message, HumanInterface::Console).await;
            ConsoleEvent::MessageSent(
                question,
                result.map(|delivery| conversation::format_delivery_receipt(&job, delivery)),
            )
        }
        SupervisorCall::Cancel(job) => ConsoleEvent::Cancelled(
            supervisor.cancel_as_human(&job).await.map(|()| format!("Cancelled job {job}.")),
        ),
        SupervisorCall::FetchFullRequest { job, approval } => {
            let fetch = async {
                let json = supervisor.whole_request(&job, &approval).await?;
                let outline_result = tokio::task::spawn_blocking(move || request::build_outline(json)).await;
                outline_result.map_err(|error| Code::Interrupted.error(error.to_string()))
            };
            let full_request = fetch.await;
            ConsoleEvent::FullRequestFetched(approval, full_request)
        }
        SupervisorCall::ListChanges => {
            ConsoleEvent::ChangesListed(supervisor.jobs_with_changes(MAX_STAGED_JOB_COUNT).await)
        }
        SupervisorCall::Review(job) => ConsoleEvent::Reviewed(job.clone(), supervisor.review(&job).await),
        SupervisorCall::ResolveChangeSet(ChangeSetAction { job, hash, is_discard: discards }) => {
            let by = Decider::Human { via: text::get_wire_name(&HumanInterface::Console) };
            let outcome = supervisor
                .dispose(&job, Disposal { hash: Some(hash), paths: Vec::new(), discards, by })
                .await;
            let verb = if discards { "Discarded" } else { "Applied" };
            ConsoleEvent::ChangeSetResolved(outcome.map(|disposed| {
                format!("{verb} {} of job {job}.", text::format_count(disposed.paths.len(), "change"))
            }))
        }
    }
}
