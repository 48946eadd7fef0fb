//! Collects the errors and warnings of a plan file, with their line numbers.

use crate::api::{Code, Error};

/// Maximum number of errors that one message lists.
const MAX_LISTED_ERROR_COUNT: usize = 5;

/// An error at a line of the plan file.
pub(super) struct LineDiagnostic {
    pub line_number: u64,
    pub message: String,
}

/// An error in the value of one key of a phase.
pub(super) struct KeyDiagnostic {
    pub key: &'static str,
    pub message: String,
}

#[derive(Default)]
pub(super) struct PlanDiagnostics {
    /// `None` for a plan that has no file, whose messages have no location.
    file_name: Option<String>,
    errors: Vec<LineDiagnostic>,
    warnings: Vec<String>,
}

impl PlanDiagnostics {
    pub(super) fn with_file_name(file_name: String) -> Self {
        Self { file_name: Some(file_name), ..Self::default() }
    }

    pub(super) fn add_error(&mut self, line_number: u64, message: String) {
        self.errors.push(LineDiagnostic { line_number, message });
    }

    pub(super) fn add_warning(&mut self, line_number: u64, message: String) {
        self.warnings.push(self.format_message(line_number, &message));
    }

    pub(super) fn count_errors(&self) -> usize {
        self.errors.len()
    }

    pub(super) fn into_warnings(self) -> Vec<String> {
        self.warnings
    }

    /// Lists the first errors and the first warning, because a misspelled key often causes the errors.
    pub(super) fn into_error(mut self) -> Error {
        self.errors.sort_by_key(|error| error.line_number);
        let listed_errors = self.errors.iter().take(MAX_LISTED_ERROR_COUNT);
        let mut lines: Vec<_> =
            listed_errors.map(|error| self.format_message(error.line_number, &error.message)).collect();
        if self.errors.len() > MAX_LISTED_ERROR_COUNT {
            lines.push(format!("Additional errors: {}.", self.errors.len() - MAX_LISTED_ERROR_COUNT));
        }
        lines.extend(self.warnings.first().cloned());
        Code::InvalidArgument.error(lines.join("\n"))
    }

    fn format_message(&self, line_number: u64, message: &str) -> String {
        match &self.file_name {
            Some(file_name) => format!("{file_name}:{line_number}: {message}"),
            None => message.into(),
        }
    }
}
