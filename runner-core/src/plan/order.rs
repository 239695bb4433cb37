use std::collections::BTreeSet;

/// Orders items so that each follows those that it depends on, and otherwise keeps their order.
/// Fails with an item that is on a cycle.
pub fn topological(dependencies: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    let mut unmet: Vec<usize> = dependencies.iter().map(Vec::len).collect();
    let mut dependents = vec![Vec::new(); dependencies.len()];
    for (item, needs) in dependencies.iter().enumerate() {
        needs.iter().for_each(|need| dependents[*need].push(item));
    }
    let mut ready: BTreeSet<usize> = (0..unmet.len()).filter(|item| unmet[*item] == 0).collect();
    let mut order = Vec::new();
    while let Some(item) = ready.pop_first() {
        order.push(item);
        for &dependent in &dependents[item] {
            unmet[dependent] -= 1;
            if unmet[dependent] == 0 {
                ready.insert(dependent);
            }
        }
    }
    let Some(stuck) = unmet.iter().position(|count| *count > 0) else { return Ok(order) };
    // A stuck item may only be downstream of a cycle. Walking back for long enough ends on one.
    let step_back =
        |item: usize, _| dependencies[item].iter().copied().find(|need| unmet[*need] > 0).unwrap_or(item);
    Err((0..unmet.len()).fold(stuck, step_back))
}
