//! The configured rules, compiled, validated against their examples, and indexed by command.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::error::RuleError;
use super::operations::Operation;
use super::patterns::{WILDCARD, is_option, normalize_program_name};
use super::rule_matching::{CompiledRule, PathForms};
use super::{PolicyContext, Rule, examples};
use crate::api::{Result, Risk};
use crate::gate::Request;

#[derive(Default)]
#[doc(hidden)]
pub struct RuleSet {
    rules: Vec<CompiledRule>,
    /// Indexes in `rules`, keyed by program and then by first operand. A rule without an operand has the key "".
    indexes_by_command: HashMap<String, HashMap<String, Vec<usize>>>,
    /// Indexes of the rules without a `command`.
    general_indexes: Vec<usize>,
    /// The subset of `general_indexes` that restricts paths.
    path_guard_indexes: Vec<usize>,
}

impl RuleSet {
    /// Compiles `rules`. Fails with the location of the first invalid rule.
    pub fn compile_rules(rules: Vec<Rule>, home: Option<&Path>) -> Result<Self> {
        let mut rule_set = Self::default();
        for rule in rules {
            rule_set
                .add_rule(&rule, home)
                .and_then(|()| examples::check_examples(&rule, home))
                .map_err(|error| error.into_api_error(&rule.origin))?;
        }
        Ok(rule_set)
    }

    pub(super) fn add_rule(&mut self, rule: &Rule, home: Option<&Path>) -> Result<(), RuleError> {
        let index = self.rules.len();
        let compiled = CompiledRule::new(rule.clone(), home)?;
        for command in &compiled.commands {
            let operand = command[1..].iter().find(|word| !is_option(word));
            let operand = operand.filter(|word| !word.contains(WILDCARD)).cloned().unwrap_or_default();
            let indexes_by_operand =
                self.indexes_by_command.entry(normalize_program_name(&command[0]).into()).or_default();
            indexes_by_operand.entry(operand).or_default().push(index);
        }
        if compiled.commands.is_empty() {
            self.general_indexes.push(index);
            if compiled.is_restriction() && !rule.paths.is_empty() {
                self.path_guard_indexes.push(index);
            }
        }
        self.rules.push(compiled);
        Ok(())
    }

    pub fn iter_rules(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().map(|compiled| &compiled.rule)
    }

    pub(super) fn iter_path_guards(&self) -> impl Iterator<Item = &CompiledRule> {
        self.path_guard_indexes.iter().map(|index| &self.rules[*index])
    }

    /// Iterates over the allow rules' commands indexed under `operation`, including non-matching commands.
    pub(super) fn iter_allowed_commands(&self, operation: &Operation) -> impl Iterator<Item = &Vec<String>> {
        self.iter_command_rule_indexes(operation)
            .map(|index| &self.rules[*index])
            .filter(|compiled| !compiled.is_restriction())
            .flat_map(|compiled| &compiled.commands)
    }

    /// Finds the strictest rule that matches `operation`. The first of equally strict rules is returned.
    pub(super) fn find_strictest_rule(
        &self,
        operation: &Operation,
        agent: &str,
        request: &Request,
        context: &PolicyContext,
    ) -> Option<&Rule> {
        let paths = PathForms::list_for_operation(operation, context);
        self.iter_command_rule_indexes(operation)
            .chain(&self.general_indexes)
            .map(|index| (*index, &self.rules[*index]))
            .filter(|(_, compiled)| compiled.matches_operation(operation, &paths, agent, request))
            .max_by_key(|(index, compiled)| (compiled.rule.decision, Reverse(*index)))
            .map(|(_, compiled)| &compiled.rule)
    }

    /// Whether a matching allow rule contains the complete command, or names the risk `outside_workspace`.
    pub(super) fn is_allowed_outside_workspace(
        &self,
        operation: &Operation,
        agent: &str,
        request: &Request,
        context: &PolicyContext,
    ) -> bool {
        let paths = PathForms::list_for_operation(operation, context);
        self.iter_command_rule_indexes(operation).map(|index| &self.rules[*index]).any(|compiled| {
            let is_explicit = compiled.rule.risks.contains(&Risk::OutsideWorkspace)
                || compiled.commands.contains(&operation.argv);
            is_explicit
                && !compiled.is_restriction()
                && compiled.matches_operation(operation, &paths, agent, request)
        })
    }

    /// Iterates over the candidates for `operation`. A rule can match only if its first operand is an argument.
    fn iter_command_rule_indexes(&self, operation: &Operation) -> impl Iterator<Item = &usize> {
        let indexes_by_operand = operation
            .argv
            .first()
            .and_then(|program| self.indexes_by_command.get(&*normalize_program_name(program)));
        let operands: HashSet<_> = operation.argv.iter().skip(1).map(String::as_str).chain([""]).collect();
        operands.into_iter().filter_map(move |operand| indexes_by_operand?.get(operand)).flatten()
    }
}
