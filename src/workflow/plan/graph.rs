//! A dependency graph whose nodes are the indexes of a list of phases or steps.

pub struct DependencyGraph {
    pub dependencies: Vec<Vec<usize>>,
    pub dependents: Vec<Vec<usize>>,
    /// Each node follows its dependencies. Nodes that are on a cycle, or depend on a cycle, are omitted.
    pub topological_order: Vec<usize>,
}

impl DependencyGraph {
    pub fn new(dependencies: Vec<Vec<usize>>) -> Self {
        let mut dependents = vec![Vec::new(); dependencies.len()];
        for (node, node_dependencies) in dependencies.iter().enumerate() {
            for &dependency in node_dependencies {
                dependents[dependency].push(node);
            }
        }
        // This is Kahn's algorithm. The unvisited tail of `topological_order` is its queue.
        let mut pending_counts: Vec<usize> = dependencies.iter().map(Vec::len).collect();
        let mut topological_order: Vec<usize> =
            (0..dependencies.len()).filter(|node| pending_counts[*node] == 0).collect();
        let mut visited_count = 0;
        while let Some(&node) = topological_order.get(visited_count) {
            for &dependent in &dependents[node] {
                pending_counts[dependent] -= 1;
                if pending_counts[dependent] == 0 {
                    topological_order.push(dependent);
                }
            }
            visited_count += 1;
        }
        Self { dependencies, dependents, topological_order }
    }

    /// Returns the nodes of one cycle, with the first node repeated at the end.
    pub fn find_cycle(&self) -> Option<Vec<usize>> {
        let mut is_blocked = vec![true; self.dependencies.len()];
        for &node in &self.topological_order {
            is_blocked[node] = false;
        }
        let mut path = vec![is_blocked.iter().position(|is_blocked| *is_blocked)?];
        let mut path_indexes = vec![None; is_blocked.len()];
        loop {
            let node = *path.last()?;
            if let Some(cycle_start) = path_indexes[node].replace(path.len() - 1) {
                return Some(path.split_off(cycle_start));
            }
            path.push(*self.dependencies[node].iter().find(|dependency| is_blocked[**dependency])?);
        }
    }

    /// Groups the nodes by the length of their longest chain of dependencies.
    pub fn list_waves(&self) -> Vec<Vec<usize>> {
        let depths = compute_longest_paths(self.topological_order.iter(), &self.dependencies);
        let mut waves = vec![Vec::new(); depths.iter().max().map_or(0, |max_depth| max_depth + 1)];
        for (node, depth) in depths.into_iter().enumerate() {
            waves[depth].push(node);
        }
        waves
    }

    /// Returns, for each node, the length of its longest chain of dependents.
    pub fn compute_heights(&self) -> Vec<usize> {
        compute_longest_paths(self.topological_order.iter().rev(), &self.dependents)
    }

    /// Returns, for each node, whether one of `start_nodes` depends on it, directly or transitively.
    pub fn mark_ancestors(&self, start_nodes: &[usize]) -> Vec<bool> {
        mark_reachable(start_nodes, &self.dependencies)
    }

    /// Returns, for each node, whether it depends on one of `start_nodes`, directly or transitively.
    pub fn mark_descendants(&self, start_nodes: &[usize]) -> Vec<bool> {
        mark_reachable(start_nodes, &self.dependents)
    }
}

/// `order` must yield each node after all the targets of its `edges`.
fn compute_longest_paths<'a>(order: impl Iterator<Item = &'a usize>, edges: &[Vec<usize>]) -> Vec<usize> {
    let mut lengths = vec![0; edges.len()];
    for &node in order {
        lengths[node] = edges[node].iter().map(|target| lengths[*target] + 1).max().unwrap_or(0);
    }
    lengths
}

fn mark_reachable(start_nodes: &[usize], edges: &[Vec<usize>]) -> Vec<bool> {
    let mut is_reachable = vec![false; edges.len()];
    let mut stack = start_nodes.to_vec();
    while let Some(node) = stack.pop() {
        for &target in &edges[node] {
            if !is_reachable[target] {
                is_reachable[target] = true;
                stack.push(target);
            }
        }
    }
    is_reachable
}
