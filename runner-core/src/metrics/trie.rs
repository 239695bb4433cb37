//! Bounded tries: sets of paths, whose largest branches are cut short to stay within a bound.

use gantry_proto::pipeline::{BoundedTrie, BoundedTrieNode};

pub fn merge(a: BoundedTrie, b: BoundedTrie) -> BoundedTrie {
    let bound = a.bound.min(b.bound);
    let root = [a, b].into_iter().filter_map(root).reduce(|mut root, other| {
        graft(&mut root, other);
        while paths(&root) > bound.max(1) as usize {
            trim(&mut root);
        }
        root
    });
    BoundedTrie { bound, root, singleton: Vec::new() }
}

fn root(trie: BoundedTrie) -> Option<BoundedTrieNode> {
    if trie.singleton.is_empty() {
        return trie.root;
    }
    let parent = |child, name| BoundedTrieNode { truncated: false, children: [(name, child)].into() };
    Some(trie.singleton.into_iter().rev().fold(BoundedTrieNode::default(), parent))
}

fn graft(node: &mut BoundedTrieNode, other: BoundedTrieNode) {
    if node.truncated || other.truncated {
        *node = BoundedTrieNode { truncated: true, ..Default::default() };
        return;
    }
    for (name, child) in other.children {
        graft(node.children.entry(name).or_default(), child);
    }
}

fn paths(node: &BoundedTrieNode) -> usize {
    node.children.values().map(paths).sum::<usize>().max(1)
}

fn trim(node: &mut BoundedTrieNode) {
    match node.children.values_mut().max_by_key(|child| paths(child)).filter(|child| paths(child) > 1) {
        Some(largest) => trim(largest),
        None => *node = BoundedTrieNode { truncated: true, ..Default::default() },
    }
}
