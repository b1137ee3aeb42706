//! Pointer chasing: each address comes from the load before it, so a check that
//! delays the address cannot hide behind other work.

use core::cell::Cell;

use crate::random::Random;
use crate::{Heap, checksum};

type Link<'a> = Cell<Option<&'a Node<'a>>>;

struct Node<'a> {
    key: u32,
    children: [Link<'a>; 2],
}

/// Inserts random keys into a binary search tree, and looks up as many others.
pub(crate) fn search_tree(mut heap: Heap<'_>) -> u64 {
    const N: usize = 16_000;
    let mut random = Random::new();
    let nodes = heap.array::<_, N>(|| Node { key: random.bits(), children: Default::default() });
    let root = Link::default();
    for node in nodes.iter() {
        descend(&root, node.key).0.set(Some(node));
    }
    (0..N).fold(0, |sum, _| checksum::mix(sum, descend(&root, random.bits()).1))
}

/// The empty link at which `key` belongs, and its depth.
fn descend<'l, 'a>(mut link: &'l Link<'a>, key: u32) -> (&'l Link<'a>, u64) {
    let mut depth = 0;
    while let Some(node) = link.get() {
        link = &node.children[usize::from(key > node.key)];
        depth += 1;
    }
    (link, depth)
}
