# Builds a feature, with each step checked by another model family than the one that did it.
# It needs Copilot, Claude and Codex. Remove an `agent` line to have the default agent do that phase.
version: 1
phases:
  - id: design
    agent: claude
    agentType: architect
    access: read
    description: >
      Design the feature in the specification for this code base. Name the files to change, the
      interfaces with their exact signatures, the edge cases, and what each test must show.
    acceptanceCriteria: >
      Every requirement of the specification is covered, the interfaces are exact enough to write
      tests against, and the files that it names as existing do exist.

  - id: implement
    agent: copilot
    agentType: coder
    dependsOn: [design]
    description: Implement the design. Leave the tests to another agent.

  - id: tests
    agent: codex
    agentType: tester
    dependsOn: [design]
    description: >
      Write tests for the design's interfaces and edge cases, in test files only. The code is being
      written at the same time, so they will not pass yet.

  - id: integrate
    agent: copilot
    agentType: debugger
    dependsOn: [implement, tests]
    # verify: npm test
    description: >
      The code and its tests were written apart. Run the tests, and mend whichever side is wrong by the
      specification, until all pass. Weaken no test.

  - id: review
    agent: claude
    agentType: reviewer
    access: read
    dependsOn: [design, integrate]
    description: Review the feature as it now stands against the specification and the design.
    acceptanceCriteria: The feature meets the specification, and no high or critical finding stands.
    maxAcceptanceRetries: 0
    retriggerPhaseOnFailure: integrate
