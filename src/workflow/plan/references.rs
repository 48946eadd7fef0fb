//! Resolves the references between phases (`dependsOn`, `retriggerPhaseOnFailure`) into a graph.

use std::collections::{HashMap, HashSet};

use super::{DependencyGraph, PlanDiagnostics, PlanPhase};
use crate::api::limits;
use crate::text;

const DEPENDS_ON_KEY: &str = "dependsOn";
const RETRIGGER_KEY: &str = "retriggerPhaseOnFailure";
/// Maximum number of errors with a suggestion, which is slow to compute. Later errors are not listed.
const MAX_SUGGESTION_COUNT: usize = 20;

/// The IDs of a plan's phases, by their lowercase form.
pub(crate) struct PhaseIdSpellings(HashMap<String, Vec<String>>);

impl PhaseIdSpellings {
    pub(crate) fn from_phases(phases: &[PlanPhase]) -> Self {
        let mut spellings: HashMap<String, Vec<String>> = HashMap::new();
        for phase in phases {
            spellings.entry(phase.id.to_lowercase()).or_default().push(phase.id.clone());
        }
        Self(spellings)
    }

    /// Normalizes `reference` to the letter case of the matching phase ID, unless several IDs match.
    pub(crate) fn normalize_reference(&self, reference: &mut String) {
        if let Some([id]) = self.0.get(&reference.to_lowercase()).map(Vec::as_slice) {
            reference.clone_from(id);
        }
    }
}

pub(super) fn normalize_phase_references(phases: &mut [PlanPhase]) {
    let spellings = PhaseIdSpellings::from_phases(phases);
    for phase in phases {
        for reference in &mut phase.depends_on {
            spellings.normalize_reference(reference);
        }
        if let Some(retrigger) = &mut phase.retrigger {
            spellings.normalize_reference(&mut retrigger.phase_id);
        }
    }
}

/// Builds the graph, and reports duplicate IDs, unknown IDs, cycles and invalid retrigger targets.
pub(super) fn build_graph(phases: &[PlanPhase], diagnostics: &mut PlanDiagnostics) -> DependencyGraph {
    let mut resolver = ReferenceResolver::new(phases, diagnostics);
    let graph =
        DependencyGraph::new(phases.iter().map(|phase| resolver.resolve_dependencies(phase)).collect());
    resolver.check_cycles(&graph);
    resolver.check_retrigger_targets(&graph);
    graph
}

struct ReferenceResolver<'a> {
    phases: &'a [PlanPhase],
    indexes_by_id: HashMap<&'a str, usize>,
    diagnostics: &'a mut PlanDiagnostics,
}

impl<'a> ReferenceResolver<'a> {
    fn new(phases: &'a [PlanPhase], diagnostics: &'a mut PlanDiagnostics) -> Self {
        let mut indexes_by_id = HashMap::new();
        for (index, phase) in phases.iter().enumerate().filter(|(_, phase)| !phase.id.is_empty()) {
            let first_index = *indexes_by_id.entry(phase.id.as_str()).or_insert(index);
            if first_index != index {
                let first_line = phases[first_index].get_line_number("id");
                let message = format!(
                    "the id `{}` is a duplicate of the id on line {first_line}. Rename one phase.",
                    phase.id
                );
                diagnostics.add_error(phase.get_line_number("id"), message);
            }
        }
        Self { phases, indexes_by_id, diagnostics }
    }

    /// Returns the index of the phase `id`, or reports an error at the `key` of `referrer`.
    fn resolve_id(&mut self, referrer: &PlanPhase, key: &str, id: &str) -> Option<usize> {
        if let Some(index) = self.indexes_by_id.get(id) {
            return Some(*index);
        }
        let hint = if id.contains(',') {
            "Write a list in brackets, as in [a, b].".into()
        } else if self.diagnostics.count_errors() < MAX_SUGGESTION_COUNT {
            let known_ids = self.phases.iter().map(|phase| phase.id.as_str());
            text::truncate_middle(&text::format_suggestion(id, known_ids), limits::MAX_TITLE_BYTES)
        } else {
            String::new()
        };
        let message = format!("`{key}` of `{}` names the unknown phase `{id}`. {hint}", referrer.id);
        self.diagnostics.add_error(referrer.get_line_number(key), message);
        None
    }

    fn resolve_dependencies(&mut self, phase: &PlanPhase) -> Vec<usize> {
        let mut seen_indexes = HashSet::new();
        let mut indexes = Vec::new();
        for id in &phase.depends_on {
            if let Some(index) = self.resolve_id(phase, DEPENDS_ON_KEY, id)
                && seen_indexes.insert(index)
            {
                indexes.push(index);
            }
        }
        indexes
    }

    fn check_cycles(&mut self, graph: &DependencyGraph) {
        let Some(cycle) = graph.find_cycle() else { return };
        let ids: Vec<_> = cycle.iter().map(|index| self.phases[*index].id.as_str()).collect();
        let path = text::truncate_middle(&ids.join(" -> "), 2 * limits::MAX_TITLE_BYTES);
        self.diagnostics.add_error(
            self.phases[cycle[0]].get_line_number(DEPENDS_ON_KEY),
            format!("dependency cycle: {path}. Remove one of these dependencies."),
        );
    }

    fn check_retrigger_targets(&mut self, graph: &DependencyGraph) {
        for (index, phase) in self.phases.iter().enumerate() {
            let Some(retrigger) = &phase.retrigger else { continue };
            let Some(target) = self.resolve_id(phase, RETRIGGER_KEY, &retrigger.phase_id) else { continue };
            // A direct dependency is the common case, and needs no traversal.
            if graph.dependencies[index].contains(&target) || graph.mark_ancestors(&[index])[target] {
                continue;
            }
            let message = format!(
                "`{}` does not depend on `{}`, its `{RETRIGGER_KEY}`. Add that phase to `{DEPENDS_ON_KEY}`.",
                phase.id, retrigger.phase_id
            );
            self.diagnostics.add_error(phase.get_line_number(RETRIGGER_KEY), message);
        }
    }
}
