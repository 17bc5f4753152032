//! The XML in which files describe themselves.

use roxmltree::{Document, Node, ParsingOptions};

/// This bounds the memory and the depth; the parser does not recurse.
const MAX_NODES: u32 = 1 << 21;

/// `None` unless the text is well formed and within the limit. A DTD is refused, and with it all entities.
pub(crate) fn parse(text: &str) -> Option<Document<'_>> {
    let options = ParsingOptions { allow_dtd: false, nodes_limit: MAX_NODES, entity_resolver: None };
    Document::parse_with_options(text, options).ok()
}

/// The child elements of this name, in any namespace.
pub(crate) fn children<'d, 't>(
    parent: Node<'d, 't>,
    name: &'static str,
) -> impl Iterator<Item = Node<'d, 't>> {
    parent.children().filter(move |child| child.tag_name().name() == name)
}

/// Follows the first child of each name in turn.
pub(crate) fn descend<'d, 't>(from: Node<'d, 't>, path: &[&'static str]) -> Option<Node<'d, 't>> {
    path.iter().try_fold(from, |parent, name| children(parent, name).next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entities_are_refused_and_depth_does_no_harm() {
        assert!(parse(r#"<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>"#).is_none());
        let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
        assert!(parse(&nested(100_000)).is_some());
        assert!(parse(&nested(MAX_NODES as usize + 1)).is_none());
    }
}
