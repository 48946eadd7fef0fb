//! Input for an agent: the selected question, its answer, and steering messages.

use crossterm::event::KeyCode;

use super::document::{ScrollableText, TextBlock, TextStyle};
use super::keys::edit_line;
use super::layout::Focus;
use super::state::{Console, ConsoleEffect, InputMode, SupervisorCall};
use crate::api::{Delivery, JobId, QuestionId, QuestionView};

/// Labels for the digit keys 1 to 9. Additional choices must be typed as text.
const CHOICE_LABELS: [&str; 9] = [
    "choice 1", "choice 2", "choice 3", "choice 4", "choice 5", "choice 6", "choice 7", "choice 8",
    "choice 9",
];

pub(super) struct OpenQuestion {
    pub view: QuestionView,
    pub document: ScrollableText,
    pub is_answered: bool,
}

/// A draft stores its job and question IDs, so that a list update cannot redirect it.
#[derive(Debug, PartialEq)]
pub(super) struct MessageDraft {
    pub job: JobId,
    /// `None` for a steering message.
    pub question: Option<QuestionId>,
    pub text: String,
}

impl OpenQuestion {
    pub(super) fn new(view: QuestionView) -> Self {
        let labels = CHOICE_LABELS.into_iter().chain(std::iter::repeat("choice"));
        let choices =
            labels.zip(&view.choices).map(|(label, choice)| TextBlock::new(label, choice, TextStyle::Strong));
        let blocks = [TextBlock::new("agent asks", &view.text, TextStyle::Plain)].into_iter().chain(choices);
        Self { document: ScrollableText::new(blocks.collect()), is_answered: false, view }
    }
}

impl Console {
    /// Opens the prompt to answer the displayed question or, if there is none, to steer the selected job.
    pub(super) fn begin_message(&mut self) -> Option<()> {
        let question = self.question.as_ref().map(|open_question| open_question.view.id.clone());
        let draft = MessageDraft { job: self.require_running_job()?, question, text: String::new() };
        self.validate_draft(&draft)?;
        self.mode = InputMode::Message(draft);
        self.focus = Focus::Request;
        Some(())
    }

    /// Asks for confirmation, because the digit may have been meant for the previous question.
    pub(super) fn propose_choice(&mut self, number: usize) -> Option<()> {
        if self.is_item_visible()
            && let Some(open_question) = &self.question
            && let Some(choice) = open_question.view.choices.get(number - 1)
        {
            let draft = MessageDraft {
                job: self.selected_job_id.clone()?,
                question: Some(open_question.view.id.clone()),
                text: choice.clone(),
            };
            self.validate_draft(&draft)?;
            self.mode = InputMode::ConfirmingAnswer { draft, number };
            return Some(());
        }
        self.show_error(format!("No choice {number} is on screen."));
        None
    }

    pub(super) fn edit_message(&mut self, key: KeyCode, mut draft: MessageDraft) -> Option<ConsoleEffect> {
        match key {
            KeyCode::Esc => return None,
            KeyCode::Enter if draft.text.trim().is_empty() => {
                self.show_error("The message is empty. Type a message or press Esc.")
            }
            KeyCode::Enter if self.validate_draft(&draft).is_some() => return self.send_message(draft),
            _ => edit_line(&mut draft.text, key),
        }
        self.mode = InputMode::Message(draft);
        None
    }

    pub(super) fn send_message(&mut self, draft: MessageDraft) -> Option<ConsoleEffect> {
        self.validate_draft(&draft)?;
        if let Some(open_question) = self.find_open_question(draft.question.as_ref()) {
            open_question.is_answered = true;
        }
        Some(ConsoleEffect::Call(SupervisorCall::SendMessage(draft)))
    }

    pub(super) fn find_open_question(&mut self, id: Option<&QuestionId>) -> Option<&mut OpenQuestion> {
        self.question.as_mut().filter(|open_question| Some(&open_question.view.id) == id)
    }

    /// Shows an error and returns `None` if the draft cannot be sent now.
    fn validate_draft(&mut self, MessageDraft { job, question, .. }: &MessageDraft) -> Option<()> {
        let has_open_question = self
            .job_summaries
            .iter()
            .any(|summary| summary.view.job_id == *job && !summary.view.questions.is_empty());
        let message = match (question, self.find_open_question(question.as_ref())) {
            (Some(id), None) => format!("Question {id} is no longer open. Nothing was sent."),
            (_, Some(open_question)) if open_question.is_answered => {
                "Your answer is already being sent.".into()
            }
            (None, _) if has_open_question => {
                "The agent is waiting for an answer. Answer its question before you steer.".into()
            }
            _ => return Some(()),
        };
        self.show_error(message);
        None
    }
}

pub(super) fn format_delivery_receipt(job: &JobId, delivery: Delivery) -> String {
    match delivery {
        Delivery::InTurn => format!("Sent to job {job}: the message arrives during the current turn."),
        Delivery::AfterTurn => format!("Sent to job {job}: the message arrives after the current turn."),
        Delivery::Answer => format!("Answered the question of job {job}."),
    }
}
