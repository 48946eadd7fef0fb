//! Has a model review a diff of the repository in the current folder, and fails on a grave finding.
//!
//! `cargo run --example review_bot -- main..HEAD`

use copilot_supervisor::{
    Access, ApprovalView, Choice, Delegation, Need, Options, Role, Severity, Supervisor,
};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let helper = copilot_supervisor::init();
    let review = Delegation {
        need: Need { role: Role::Review, ..Need::default() },
        task: "Review this change. Read the files around it where the diff is not enough.".into(),
        diff: Some(std::env::args().nth(1).unwrap_or("uncommitted".into())),
        access: Some(Access::Read),
        ..Delegation::default()
    };
    let approver = |_: &ApprovalView| Choice::Deny("A review needs only the project's files.".into());
    let job = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let supervisor = Supervisor::open(helper, &Options::default())?;
        let job = supervisor.run(review.into_task(&supervisor).await?, approver).await;
        supervisor.shut_down().await;
        job
    })?;
    let result = job.error.map_or(Ok(job.result.unwrap_or_default()), Err)?;
    for finding in &result.findings {
        let place = format!("{}:{}", finding.file, finding.line.unwrap_or(1));
        println!("{}: {:?}: {}", place.escape_debug(), finding.severity, finding.text.escape_debug());
    }
    result.text.lines().for_each(|line| println!("{}", line.escape_debug()));
    let is_grave = result.findings.iter().any(|finding| finding.severity >= Severity::High);
    if is_grave { Err("the review has grave findings".into()) } else { Ok(()) }
}
