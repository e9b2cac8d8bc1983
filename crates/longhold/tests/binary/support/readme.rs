//! The README's commands, read when the test runs so that the two cannot drift apart.

/// The one `sh` block that contains `marker`.
pub fn shell_block(marker: &str) -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../README.md");
    let readme = std::fs::read_to_string(path).unwrap();
    let blocks = readme.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
    let found: Vec<_> = blocks.filter(|block| block.contains(marker)).collect();
    assert_eq!(found.len(), 1, "the README should have one sh block with {marker:?}");
    found[0].into()
}
