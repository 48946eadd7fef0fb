//! Parses a shell command as bash would, for a supported subset of the syntax.
//!
//! The subset: commands of literal words and simple globs with plain redirections, joined by `&&`, `||`, `;`,
//! `|` or a newline. Other syntax needs approval, and is traversed only to find the nested commands.

mod guess;
mod limits;
mod words;

use std::fmt::Write;

use brush_parser::ParserOptions;
use brush_parser::ast::{
    self, AndOr, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, SeparatorOperator,
};
pub(super) use guess::guess_steps;
pub(super) use limits::ParserBudget;
pub(super) use words::ShellWord;

use super::prefixes;

pub(super) const EXPANSION_REASON: &str = "has a variable, a glob or another expansion.";

/// One simple command, or a compound command with nested steps.
#[derive(Default)]
pub(super) struct ShellStep {
    pub text: String,
    pub words: Vec<ShellWord>,
    pub redirections: Vec<Redirection>,
    /// Whether the step runs only if the previous step succeeded, in the same shell.
    pub follows_success: bool,
    pub is_piped: bool,
    pub is_background: bool,
    /// Whether the command follows `time` or an inert variable assignment.
    pub has_prefix: bool,
    pub ask_reason: Option<&'static str>,
    /// The scripts of the step's command substitutions.
    pub scripts: Vec<String>,
    /// The step's standard input, from a here-document, a here-string or a piped `echo`.
    /// A shell executes this input as a script.
    pub input: Option<String>,
    /// The commands inside a compound command.
    pub nested_steps: Vec<ShellStep>,
}

pub(super) struct Redirection {
    pub path: ShellWord,
    pub is_write: bool,
    pub is_truncating: bool,
}

/// Returns the steps in order, or the reason that `script` cannot be parsed.
pub(super) fn parse_script(script: &str) -> Result<Vec<ShellStep>, &'static str> {
    parse_script_with_budget(script, &mut ParserBudget::default())
}

pub(super) fn parse_script_with_budget(
    script: &str,
    budget: &mut ParserBudget,
) -> Result<Vec<ShellStep>, &'static str> {
    let tokens = limits::tokenize_script(script, budget)?;
    let program =
        std::panic::catch_unwind(|| brush_parser::parse_tokens(&tokens, &ParserOptions::default()).ok());
    let program = program.ok().flatten().ok_or(limits::MALFORMED_REASON)?;
    let mut steps = Vec::new();
    for list in &program.complete_commands {
        walk_list(list, &mut steps);
    }
    // Parsers and terminals interpret mid-word line continuations and control characters differently.
    if script.match_indices("\\\n").any(|(offset, _)| !script[..offset].ends_with(' '))
        || script.ends_with('\\')
        || script.chars().any(|character| {
            (character.is_control() || character.is_whitespace()) && !" \t\n".contains(character)
        })
    {
        for step in &mut steps {
            step.require_approval(
                "has a line continued within a word, or an unusual space or control character.",
            );
        }
    }
    Ok(steps)
}

fn walk_list(list: &CompoundList, steps: &mut Vec<ShellStep>) {
    for ast::CompoundListItem(chain, separator) in &list.0 {
        let first_index = steps.len();
        walk_pipeline(&chain.first, false, steps);
        // After an `||`, a step may run although the previous step was skipped.
        let mut is_plain_chain = true;
        for continuation in &chain.additional {
            is_plain_chain &= matches!(continuation, AndOr::And(_));
            let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = continuation;
            walk_pipeline(pipeline, is_plain_chain, steps);
        }
        if matches!(separator, SeparatorOperator::Async) {
            for step in &mut steps[first_index..] {
                step.is_background = true;
                step.require_approval("runs in the background.");
            }
        }
    }
}

fn walk_pipeline(pipeline: &Pipeline, follows_success: bool, steps: &mut Vec<ShellStep>) {
    for (index, command) in pipeline.seq.iter().enumerate() {
        let mut step = ShellStep::from_command(command);
        step.follows_success = follows_success || index > 0;
        step.is_piped = pipeline.seq.len() > 1;
        step.has_prefix |= pipeline.timed.is_some();
        // In `time -- make`, bash treats `--` as an option, but the parser treats `--` as the program.
        let starts_with_option = step.words.first().is_some_and(|program| program.text.starts_with('-'));
        if pipeline.bang || (pipeline.timed.is_some() && starts_with_option) {
            step.require_approval("follows `!` or an option of `time`.");
        }
        if index > 0 && step.input.is_none() {
            step.input = steps.last().and_then(ShellStep::predict_output);
        }
        steps.push(step);
    }
}

/// Stops formatting after about 1 KiB. Formatting every nested construct in full would take cubic time.
struct BoundedWriter(String);

impl Write for BoundedWriter {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.0 += text;
        if self.0.len() > 1024 { Err(std::fmt::Error) } else { Ok(()) }
    }
}

impl ShellStep {
    fn from_command(command: &Command) -> Self {
        let mut writer = BoundedWriter(String::new());
        // The writer reports truncation as an error.
        _ = write!(writer, "{command}");
        let mut step = Self { text: writer.0, ..Self::default() };
        let redirections = match command {
            Command::Simple(simple) => {
                for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
                    step.add_item(item, true);
                }
                if let Some(word) = &simple.word_or_name {
                    step.add_word(word);
                }
                for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
                    step.add_item(item, false);
                }
                return step;
            }
            Command::Compound(construct, redirections)
            | Command::Function(ast::FunctionDefinition {
                body: ast::FunctionBody(construct, redirections),
                ..
            }) => {
                step.add_construct(construct);
                redirections
            }
            Command::ExtendedTest(test, redirections) => {
                step.scripts.extend(words::extract_substitutions(&test.to_string()));
                redirections
            }
        };
        step.ask_reason =
            Some("is a construct that rules do not allow, such as a loop, a test or a subshell.");
        for redirection in redirections.iter().flat_map(|list| &list.0) {
            step.add_redirection(redirection);
        }
        step
    }

    /// Returns the step's standard output, if the command text contains it.
    fn predict_output(&self) -> Option<String> {
        let words: Vec<&str> = self.words.iter().map(|word| word.text.as_str()).collect();
        match words[..] {
            ["echo" | "printf", ref printed @ ..] => {
                let printed = printed.iter().skip_while(|word| word.starts_with(['-', '%']));
                Some(printed.copied().collect::<Vec<_>>().join(" ").replace("\\n", "\n"))
            }
            ["cat"] if self.ask_reason.is_some() => self.input.clone(),
            _ => None,
        }
    }

    fn add_construct(&mut self, construct: &CompoundCommand) {
        let lists: Vec<&CompoundList> = match construct {
            CompoundCommand::BraceGroup(group) => vec![&group.list],
            CompoundCommand::Subshell(subshell) => vec![&subshell.list],
            CompoundCommand::ArithmeticForClause(clause) => vec![&clause.body.list],
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                vec![&clause.0, &clause.1.list]
            }
            CompoundCommand::ForClause(clause) => {
                for word in clause.values.iter().flatten() {
                    self.parse_word(word);
                }
                vec![&clause.body.list]
            }
            CompoundCommand::CaseClause(clause) => {
                self.parse_word(&clause.value);
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).collect()
            }
            CompoundCommand::IfClause(clause) => {
                let else_lists = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|else_clause| else_clause.condition.iter().chain([&else_clause.body]));
                [&clause.condition, &clause.then].into_iter().chain(else_lists).collect()
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.is_background = true;
                self.nested_steps.push(Self::from_command(&coprocess.body));
                Vec::new()
            }
            // Bash runs `((a) )`, and the substitutions in an arithmetic expression.
            CompoundCommand::Arithmetic(arithmetic) => {
                self.scripts.push(arithmetic.expr.value.clone());
                Vec::new()
            }
        };
        for list in lists {
            walk_list(list, &mut self.nested_steps);
        }
    }

    fn add_item(&mut self, item: &Item, is_prefix: bool) {
        match item {
            Item::IoRedirect(redirection) => self.add_redirection(redirection),
            Item::AssignmentWord(_, word) if is_prefix && prefixes::is_inert_assignment(&word.value) => {
                self.has_prefix = true;
            }
            Item::AssignmentWord(_, word) if is_prefix => {
                self.require_approval("sets a variable.");
                self.parse_word(word);
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => self.add_word(word),
            Item::ProcessSubstitution(_, subshell) => self.add_process_substitution(subshell),
        }
    }

    fn add_word(&mut self, word: &ast::Word) {
        let (word, scripts) = ShellWord::from_source(&word.value);
        // The caller expands or rejects glob words.
        if !word.is_glob {
            self.record_expansions(&word, scripts);
        }
        self.words.push(word);
    }

    fn add_process_substitution(&mut self, subshell: &ast::SubshellCommand) {
        self.require_approval("has a substitution.");
        walk_list(&subshell.list, &mut self.nested_steps);
    }

    fn add_redirection(&mut self, redirection: &IoRedirect) {
        use IoFileRedirectKind::{Append, Clobber, DuplicateOutput, Read, Write};
        use IoFileRedirectTarget::{Duplicate, Filename};
        // Only stdin may be read, and stdout or stderr written: after `1<file`, `>/dev/stdout` writes `file`.
        let (path, is_write, is_truncating) = match redirection {
            IoRedirect::File(None | Some(0), Read, Filename(word)) => (word, false, false),
            IoRedirect::File(None | Some(1 | 2), DuplicateOutput, Duplicate(word))
                if ["1", "2"].contains(&&*word.value) =>
            {
                return;
            }
            IoRedirect::File(None | Some(1 | 2), kind @ (Write | Clobber | Append), Filename(word)) => {
                (word, true, !matches!(kind, Append))
            }
            IoRedirect::OutputAndError(word, appends) => (word, true, !appends),
            _ => return self.add_unsupported_redirection(redirection),
        };
        let path = self.parse_word(path);
        self.redirections.push(Redirection { path, is_write, is_truncating });
    }

    fn add_unsupported_redirection(&mut self, redirection: &IoRedirect) {
        self.require_approval("has a here-document or an unusual redirection.");
        match redirection {
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.add_process_substitution(subshell)
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word))
                if word.value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') => {}
            IoRedirect::File(
                _,
                kind,
                IoFileRedirectTarget::Filename(word) | IoFileRedirectTarget::Duplicate(word),
            ) => {
                let is_write = !matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput);
                let path = self.parse_word(word);
                self.redirections.push(Redirection { path, is_write, is_truncating: false });
            }
            IoRedirect::HereDocument(_, document) => {
                if document.requires_expansion {
                    self.scripts.extend(words::extract_substitutions(&document.doc.value));
                }
                self.input = Some(document.doc.value.clone());
            }
            IoRedirect::HereString(_, word) => self.input = Some(self.parse_word(word).text),
            _ => {}
        }
    }

    fn parse_word(&mut self, word: &ast::Word) -> ShellWord {
        let (word, scripts) = ShellWord::from_source(&word.value);
        self.record_expansions(&word, scripts);
        word
    }

    fn record_expansions(&mut self, word: &ShellWord, scripts: Vec<String>) {
        if !word.is_literal {
            self.require_approval(if scripts.is_empty() { EXPANSION_REASON } else { "has a substitution." });
        }
        self.scripts.extend(scripts);
    }

    fn require_approval(&mut self, reason: &'static str) {
        self.ask_reason.get_or_insert(reason);
    }
}
