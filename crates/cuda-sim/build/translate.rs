//! Turns preprocessed CUDA C++ into host C++. Working after the preprocessor finds the entries that
//! macros make, and never mistakes a comment for code.

use std::ops::Range;

/// The host source, and the names of its entries.
pub fn translate(preprocessed: &str) -> (String, Vec<String>) {
    let mut edits = Vec::new();
    let mut names = Vec::new();
    let mut table = String::new();
    for word in words(preprocessed, "__global__") {
        let declaration = statement(preprocessed, &word);
        let mut text = preprocessed[declaration.clone()].to_owned();
        let mut bounds = String::new();
        if let Some(word) = words(&text, "__launch_bounds__").first() {
            let arguments = parenthesised(&text, word.end);
            bounds = format!(", {}", &text[arguments.start + 1..arguments.end - 1]);
            text.replace_range(word.start..arguments.end, &blanked(&text[word.start..arguments.end]));
        }
        let (before, after) = text.split_at(word.start - declaration.start);
        let name =
            after.split('(').next().and_then(|head| head.split_whitespace().last()).unwrap_or_default();
        let is_definition = preprocessed[declaration.end..].starts_with('{');
        if is_definition && words(before, "template").is_empty() {
            table += &format!("sim::Entry<{name}>::describe(\"{name}\"{bounds}),\n");
            names.push(name.to_owned());
        } else if !is_definition && name.ends_with('>') {
            // An explicit instance of a template, under the symbol that the stand-in for NVRTC gives it.
            table += &format!("sim::Entry<{name}>::describe(\"_Z{name}\"),\n");
        }
        edits.push((declaration, text.replace("__global__", "")));
    }
    for word in words(preprocessed, "__shared__") {
        let declaration = statement(preprocessed, &word);
        edits.push((declaration.clone(), shared(&preprocessed[declaration])));
    }

    edits.sort_by_key(|(range, _)| std::cmp::Reverse(range.start));
    let mut source = preprocessed.to_owned();
    for (range, text) in edits {
        source.replace_range(range, &text);
    }
    source += &format!(
        "\nextern \"C\" __attribute__((visibility(\"default\"))) sim::File* sim_file() {{
            static const sim::Kernel kernels[] = {{ {table} {{}} }};
            sim::file.kernels = kernels;
            sim::file.dynamic_shared = sim::dynamic_shared;
            return &sim::file;
        }}\n"
    );
    (source, names)
}

/// Static shared memory becomes thread-local, which lets the driver find it all and poison it.
/// `extern __shared__ T name[]` becomes a pointer to the file's dynamic shared memory.
fn shared(declaration: &str) -> String {
    let without = |text: &str, keyword| {
        let mut text = text.to_owned();
        words(&text, keyword).into_iter().rev().for_each(|word| text.replace_range(word, ""));
        text
    };
    if words(declaration, "extern").is_empty() {
        return without(declaration, "static").replace("__shared__", "static __thread");
    }
    let text = without(declaration, "extern").replace("__shared__", "");
    let (head, rest) = text.split_once('[').expect("dynamic shared memory is an array");
    let (element, name) = head.trim_end().split_at(head.trim_end().trim_end_matches(is_identifier).len());
    let dimensions = rest.split_once(']').map_or("", |(_, dimensions)| dimensions);
    format!("{element} (*const {name}){dimensions} = sim::DynamicShared()")
}

fn is_identifier(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Where `word` stands in code. The preprocessor's line markers, which hold paths, are not code.
fn words(text: &str, word: &str) -> Vec<Range<usize>> {
    let ranges = text.match_indices(word).map(|(start, _)| start..start + word.len());
    let is_whole = |at: &Range<usize>| {
        !text[..at.start].ends_with(is_identifier) && !text[at.end..].starts_with(is_identifier)
    };
    let is_code =
        |at: &Range<usize>| !text[..at.start].rsplit('\n').next().is_some_and(|line| line.starts_with('#'));
    ranges.filter(is_whole).filter(is_code).collect()
}

/// The declaration around `word`, up to its semicolon or opening brace.
fn statement(text: &str, word: &Range<usize>) -> Range<usize> {
    let start = text[..word.start].rfind([';', '{', '}']).map_or(0, |at| at + 1);
    start..text[word.end..].find([';', '{']).map_or(text.len(), |at| word.end + at)
}

/// The first parentheses after `from`, with all that they enclose.
fn parenthesised(text: &str, from: usize) -> Range<usize> {
    let start = from + text[from..].find('(').expect("launch bounds have arguments");
    let mut depth = 0;
    let length = text[start..].bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    });
    start..start + length.expect("parentheses are balanced") + 1
}

/// Spaces in place of `text`, so that offsets and line numbers stay as they are.
fn blanked(text: &str) -> String {
    text.bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' }).collect()
}
