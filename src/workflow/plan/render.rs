//! Renders a plan's graph for a dry run, as JSON, text or a Mermaid diagram.

use serde_json::{Value, json};

use super::{Plan, PlanPhase};

impl Plan {
    pub fn render_json(&self) -> Value {
        let list_ids =
            |wave: Vec<usize>| Vec::from_iter(wave.into_iter().map(|index| &self.phases[index].id));
        let waves: Vec<_> = self.graph.list_waves().into_iter().map(list_ids).collect();
        json!({"waves": waves, "warnings": self.warnings})
    }

    pub fn render_text(&self) -> String {
        let mut lines = Vec::new();
        for (wave_index, wave) in self.graph.list_waves().into_iter().enumerate() {
            lines.push(format!("Wave {}", wave_index + 1));
            lines.extend(wave.into_iter().map(|index| format_phase_line(&self.phases[index])));
        }
        lines.join("\n")
    }

    pub fn render_mermaid(&self) -> String {
        let mut diagram = String::from("flowchart TD");
        for (index, phase) in self.phases.iter().enumerate() {
            diagram += &format!("\n  p{index}[\"{}\"]", escape_mermaid_label(&phase.id));
        }
        for (index, dependencies) in self.graph.dependencies.iter().enumerate() {
            for dependency in dependencies {
                diagram += &format!("\n  p{dependency} --> p{index}");
            }
        }
        diagram
    }
}

fn format_phase_line(phase: &PlanPhase) -> String {
    let agent_types: Vec<_> = phase.members.iter().map(|member| member.agent_type.as_str()).collect();
    let mut line = format!("  {} ({})", phase.id, agent_types.join(", "));
    if !phase.depends_on.is_empty() {
        line += &format!(" after {}", phase.depends_on.join(", "));
    }
    if let Some(command) = &phase.verify {
        line += &format!("; verified by {command:?}");
    }
    if let Some(output) = &phase.source.output {
        line += &format!("; answers in {output:?}");
    }
    line
}

/// Replaces each symbol with an entity, so that Mermaid cannot parse a phase ID as syntax.
fn escape_mermaid_label(label: &str) -> String {
    let escape_character = |character: char| {
        if character.is_alphanumeric() || " -_.".contains(character) {
            character.into()
        } else {
            format!("#{};", u32::from(character))
        }
    };
    label.chars().map(escape_character).collect()
}
