# Audits the project with three model families, and changes nothing.
# It needs Copilot, Claude and Codex. Remove an `agent` line to have the default agent do that phase.
version: 1
phases:
  - id: surface
    agent: copilot
    agentType: analyst
    access: read
    description: >
      Map what the specification asks to have audited: entry points, trust boundaries, stored data,
      secrets and dependencies, each with its files.

  - id: input
    agent: claude
    agentType: security-auditor
    access: read
    dependsOn: [surface]
    description: Follow untrusted input from each entry point into queries, commands, paths, parsers and pages.

  - id: identity
    agent: codex
    agentType: security-auditor
    access: read
    dependsOn: [surface]
    description: Audit authentication, authorisation, sessions, cryptography and the handling of secrets.

  - id: supply
    agent: copilot
    agentType: security-auditor
    access: read
    dependsOn: [surface]
    description: Audit dependencies, build scripts, CI workflows and default configuration.

  - id: report
    agent: claude
    agentType: coordinator
    access: read
    dependsOn: [input, identity, supply]
    output: security-report.md
    description: >
      Check each finding against the code, and drop those that cannot be reached. Write one report,
      the gravest first, and end with what was not examined.
    acceptanceCriteria: Each finding has a severity, a file and line that exist, a way to reach it, and a fix.
