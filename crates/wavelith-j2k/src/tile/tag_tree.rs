//! Tag trees (T.800 B.10.2), whose nodes lie in a table that the caller owns.

use super::bits::HeaderBits;
use crate::syntax::Bytes;

/// What is known of one node: a lower bound, which may be its value.
#[derive(Clone, Copy, Default)]
pub struct Node {
    bound: u16,
    is_exact: bool,
}

impl Node {
    /// Its value, which is at least `least`, if that is below `threshold`.
    #[inline(always)]
    fn value_below(&mut self, least: u16, threshold: u16, bits: &mut HeaderBits<impl Bytes>) -> Option<u16> {
        let Self { mut bound, is_exact } = *self;
        if !is_exact {
            bound = bits.value_from(bound.max(least), threshold);
            *self = Self { bound, is_exact: bound < threshold };
        }
        (is_exact || bound < threshold).then_some(bound)
    }
}

/// The shape of a tree over `width` x `height` leaves. The root comes first in its table.
#[derive(Clone, Copy)]
pub struct TagTree {
    last: [u32; 2],
    levels: u32,
}

impl TagTree {
    /// Both sides must be at least 1.
    pub fn new(width: u32, height: u32) -> Self {
        let last = [width - 1, height - 1];
        Self { last, levels: u32::BITS - (last[0] | last[1]).leading_zeros() + 1 }
    }

    fn size(self, level: u32) -> [usize; 2] {
        self.last.map(|last| (last >> level) as usize + 1)
    }

    pub fn node_count(self) -> usize {
        1 + (1..self.levels)
            .map(|level| self.size(level - 1))
            .map(|[width, height]| width * height)
            .sum::<usize>()
    }

    /// The value of leaf `(x, y)` if it is below `threshold`, reading only the bits that this takes.
    /// `nodes` are exactly the tree's.
    #[inline(always)]
    pub fn value_below(
        self,
        threshold: u16,
        [x, y]: [u32; 2],
        nodes: &mut [Node],
        bits: &mut HeaderBits<impl Bytes>,
    ) -> Option<u16> {
        if let [only] = nodes {
            return only.value_below(0, threshold, bits);
        }
        let (mut bound, mut first, mut levels) = (0, 0, self.levels);
        // Mostly the leaf's parent is known, and then the nodes above it have nothing to add.
        if levels > 2 {
            let [[width, height], [parents_across, parents_down]] = [0, 1].map(|level| self.size(level));
            let leaves = nodes.len() - width * height;
            let row = leaves - parents_across * (parents_down - y as usize / 2);
            if let Node { bound: value, is_exact: true } = nodes[row + x as usize / 2] {
                (bound, first, levels) = (value, leaves, 1);
            }
        }
        for level in (0..levels).rev() {
            let [width, height] = self.size(level);
            let node = &mut nodes[first + (y >> level) as usize * width + (x >> level) as usize];
            (bound, first) = (node.value_below(bound, threshold, bits)?, first + width * height);
        }
        Some(bound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first row of figure B.12: 01111 001 101 001 1011.
    #[test]
    fn decodes_the_example_of_the_standard() {
        let tree = TagTree::new(6, 3);
        let mut nodes = vec![Node::default(); tree.node_count()];
        let mut bits = HeaderBits::new(&[0b0111_1001, 0b1010_0110, 0b1100_0000][..]);
        let row: Vec<_> = (0..5).map(|x| tree.value_below(99, [x, 0], &mut nodes, &mut bits)).collect();
        assert_eq!((nodes.len(), row), (27, [1, 3, 2, 3, 2].map(Some).to_vec()));
    }
}
