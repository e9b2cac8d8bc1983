//! The manual's examples, read when the test runs so that the two cannot drift apart.

/// The README's one `sh` block that contains `marker`.
pub fn shell_block(marker: &str) -> String {
    block("README.md", "sh", marker)
}

/// The one block in `language` that contains `marker`.
pub fn block(page: &str, language: &str, marker: &str) -> String {
    let path = format!("{}/../../{page}", env!("CARGO_MANIFEST_DIR"));
    let (text, fence) = (std::fs::read_to_string(path).unwrap(), format!("```{language}\n"));
    let blocks = text.split(&fence).skip(1).filter_map(|rest| rest.split("```").next());
    let found: Vec<_> = blocks.filter(|block| block.contains(marker)).collect();
    assert_eq!(found.len(), 1, "{page} should have one {language} block with {marker:?}");
    found[0].into()
}
