//! The parent and child relations between jobs.
//!
//! A parent shows its descendants' requests, completes after them, and is charged for their usage.

use std::collections::HashMap;

use tokio::sync::mpsc;

use crate::api::{Code, Error, JobId, JobResult, Node, Result, Status, Usage, limits};
use crate::supervisor::task::JobTreeMembership;
use crate::text;

/// A child job holds this guard for its whole lifetime. The parent completes only after
/// every guard is dropped.
#[derive(Clone)]
pub(crate) struct ChildGuard {
    _sender: mpsc::Sender<!>,
}

/// Detects when all of a job's [`ChildGuard`]s have been dropped.
pub(super) struct ChildTracker(mpsc::Receiver<!>);

impl ChildTracker {
    pub(super) async fn wait_for_children(mut self) {
        self.0.recv().await;
    }
}

/// Contains only the jobs that have a [`JobTreeMembership`]. Any other job is a root without children.
#[derive(Default)]
pub(super) struct JobTree {
    entries: HashMap<JobId, TreeEntry>,
    /// The jobs that have not completed, oldest first.
    running_ids: Vec<JobId>,
}

struct TreeEntry {
    membership: JobTreeMembership,
    parent_guard: Option<ChildGuard>,
    /// New children receive clones of this guard. `None` once the job has ended.
    child_guard: Option<ChildGuard>,
    /// A root lists every descendant here. `None` for a group, which lists its phases instead.
    nodes: Option<Vec<Node>>,
    /// The usage of the job and its descendants.
    usage: Usage,
}

impl JobTree {
    pub(super) fn insert_job(
        &mut self,
        job_id: JobId,
        membership: JobTreeMembership,
        parent_guard: Option<ChildGuard>,
        is_group: bool,
    ) -> ChildTracker {
        let (sender, receiver) = mpsc::channel(1);
        let entry = TreeEntry {
            membership,
            parent_guard,
            child_guard: Some(ChildGuard { _sender: sender }),
            nodes: if is_group { None } else { Some(Vec::new()) },
            usage: Usage::default(),
        };
        self.entries.insert(job_id.clone(), entry);
        self.running_ids.push(job_id);
        ChildTracker(receiver)
    }

    pub(super) fn contains_job(&self, job_id: &JobId) -> bool {
        self.entries.contains_key(job_id)
    }

    /// Returns `None` if the job accepts no children.
    pub(super) fn acquire_child_guard(&self, parent_id: &JobId) -> Option<ChildGuard> {
        self.entries.get(parent_id)?.child_guard.clone()
    }

    pub(super) fn reject_new_children(&mut self, job_id: &JobId) {
        if let Some(entry) = self.entries.get_mut(job_id) {
            entry.child_guard = None;
        }
    }

    /// Adds the job to the nodes of its root. Returns its node, or `None` if it has no parent.
    pub(super) fn register_child(&mut self, job_id: &JobId) -> Option<Node> {
        let membership = &self.entries.get(job_id)?.membership;
        let node = Node {
            job_id: job_id.clone(),
            parent_job_id: membership.parent.clone()?,
            name: membership.name.clone(),
            status: Status::Running,
            model: None,
            tokens: None,
            ai_credits: None,
        };
        if let Some(nodes) = self.find_root_nodes(job_id) {
            nodes.push(node.clone());
        }
        Some(node)
    }

    /// Records the job's result in its node, and releases its parent.
    pub(super) fn complete_job(&mut self, job_id: &JobId, status: Status, result: &JobResult) {
        self.running_ids.retain(|id| id != job_id);
        if let Some(nodes) = self.find_root_nodes(job_id)
            && let Some(node) = nodes.iter_mut().rfind(|node| node.job_id == *job_id)
        {
            node.status = status;
            node.model = result.model.clone();
            node.tokens = result.usage.map(|usage| usage.total_tokens);
            node.ai_credits = result.usage.and_then(|usage| usage.ai_credits);
        }
        if let Some(entry) = self.entries.get_mut(job_id) {
            entry.parent_guard = None;
        }
    }

    pub(super) fn remove_job(&mut self, job_id: &JobId) {
        self.entries.remove(job_id);
    }

    pub(super) fn find_parent(&self, job_id: &JobId) -> Option<&JobId> {
        let parent_id = self.entries.get(job_id)?.membership.parent.as_ref()?;
        Some(self.entries.get_key_value(parent_id)?.0)
    }

    pub(super) fn find_root<'a>(&'a self, job_id: &'a JobId) -> &'a JobId {
        self.iter_ancestors(job_id).last().unwrap_or(job_id)
    }

    /// Yields the descendants that have not completed, oldest first.
    pub(super) fn iter_descendants<'a>(&'a self, job_id: &'a JobId) -> impl Iterator<Item = &'a JobId> {
        self.running_ids
            .iter()
            .filter(move |id| self.iter_ancestors(id).any(|ancestor_id| ancestor_id == job_id))
    }

    pub(super) fn list_nodes(&self, job_id: &JobId) -> Vec<Node> {
        self.entries.get(job_id).and_then(|entry| entry.nodes.clone()).unwrap_or_default()
    }

    /// Charges `usage` to the job and its ancestors. Returns each job that exceeds its budget, with the error.
    pub(super) fn add_usage(&mut self, job_id: &JobId, usage: Usage) -> Vec<(JobId, Error)> {
        let charged_ids: Vec<_> = std::iter::chain([job_id], self.iter_ancestors(job_id)).cloned().collect();
        let mut violations = Vec::new();
        for charged_id in charged_ids {
            let Some(entry) = self.entries.get_mut(&charged_id) else { continue };
            entry.usage = entry.usage.plus(usage);
            if let Err(error) = check_budget(&entry.membership, entry.usage) {
                violations.push((charged_id, error));
            }
        }
        violations
    }

    /// Yields the ancestors of `job_id`, from its parent to the root.
    fn iter_ancestors<'a>(&'a self, job_id: &JobId) -> impl Iterator<Item = &'a JobId> + use<'a> {
        std::iter::successors(self.find_parent(job_id), |id| self.find_parent(id))
    }

    fn find_root_nodes(&mut self, job_id: &JobId) -> Option<&mut Vec<Node>> {
        let root_id = self.find_root(job_id).clone();
        self.entries.get_mut(&root_id)?.nodes.as_mut()
    }
}

fn check_budget(membership: &JobTreeMembership, usage: Usage) -> Result<()> {
    let build_error = |used: String, budget: String, argument: &str| {
        let name = text::truncate_middle(&membership.name, limits::MAX_TITLE_BYTES);
        Code::BudgetExceeded.error(format!(
            "The {name} used {used}, exceeding its budget of {budget}. Narrow the task, or raise {argument}."
        ))
    };
    if let Some(budget) = membership.max_tokens
        && usage.total_tokens > budget
    {
        return Err(build_error(format!("{} tokens", usage.total_tokens), budget.to_string(), "maxTokens"));
    }
    if let Some(budget) = membership.max_credits
        && let Some(credits) = usage.ai_credits
        && credits > budget
    {
        return Err(build_error(format!("{credits} AI credits"), budget.to_string(), "maxCredits"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn add_root(tree: &mut JobTree, max_tokens: Option<u64>, is_group: bool) -> (JobId, ChildTracker) {
        let job_id = JobId::random();
        let membership = JobTreeMembership { max_tokens, ..JobTreeMembership::default() };
        let tracker = tree.insert_job(job_id.clone(), membership, None, is_group);
        (job_id, tracker)
    }

    fn add_child(tree: &mut JobTree, parent_id: &JobId) -> JobId {
        let job_id = JobId::random();
        let membership =
            JobTreeMembership { parent: Some(parent_id.clone()), ..JobTreeMembership::default() };
        let guard = tree.acquire_child_guard(parent_id).unwrap();
        tree.insert_job(job_id.clone(), membership, Some(guard), false);
        tree.register_child(&job_id).unwrap();
        job_id
    }

    #[test]
    fn descendants_are_running_jobs_in_start_order() {
        let mut tree = JobTree::default();
        let (root_id, _) = add_root(&mut tree, None, false);
        let (other_root_id, _) = add_root(&mut tree, None, false);
        let child_id = add_child(&mut tree, &root_id);
        add_child(&mut tree, &other_root_id);
        let grandchild_id = add_child(&mut tree, &child_id);
        assert_eq!(Vec::from_iter(tree.iter_descendants(&root_id)), [&child_id, &grandchild_id]);
        assert_eq!(tree.find_root(&grandchild_id), &root_id);

        tree.complete_job(&grandchild_id, Status::Failed, &JobResult::default());
        assert_eq!(Vec::from_iter(tree.iter_descendants(&root_id)), [&child_id]);
        let statuses: Vec<_> = tree.list_nodes(&root_id).iter().map(|node| node.status).collect();
        assert_eq!(statuses, [Status::Running, Status::Failed]);
    }

    #[test]
    fn ended_parent_waits_for_running_child() {
        let mut tree = JobTree::default();
        let (root_id, tracker) = add_root(&mut tree, None, false);
        let child_id = add_child(&mut tree, &root_id);
        tree.reject_new_children(&root_id);
        assert!(tree.acquire_child_guard(&root_id).is_none());

        let mut wait = Box::pin(tracker.wait_for_children());
        assert_eq!((&mut wait).now_or_never(), None);
        tree.complete_job(&child_id, Status::Completed, &JobResult::default());
        assert_eq!(wait.now_or_never(), Some(()));
    }

    #[test]
    fn usage_of_children_counts_toward_root_budget() {
        let mut tree = JobTree::default();
        let (root_id, _) = add_root(&mut tree, Some(100), false);
        let first_id = add_child(&mut tree, &root_id);
        let second_id = add_child(&mut tree, &root_id);
        assert_eq!(tree.add_usage(&first_id, Usage { total_tokens: 100, ..Usage::default() }), []);
        let violations = tree.add_usage(&second_id, Usage { total_tokens: 1, ..Usage::default() });
        let codes: Vec<_> = violations.into_iter().map(|(job_id, error)| (job_id, error.code)).collect();
        assert_eq!(codes, [(root_id, Code::BudgetExceeded)]);
    }

    #[test]
    fn group_lists_no_nodes() {
        let mut tree = JobTree::default();
        let (root_id, _) = add_root(&mut tree, None, true);
        add_child(&mut tree, &root_id);
        assert!(tree.list_nodes(&root_id).is_empty());
    }
}
