//! Fuzz targets. As tests they run their seeds, and `scripts/fuzz` takes them further.

mod http;
mod query;
mod socket;

/// Puts a real token wherever an input says `TOKEN`.
fn with_token(mut input: &[u8], token: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some(at) = input.windows(5).position(|word| word == b"TOKEN") {
        bytes.extend_from_slice(&input[..at]);
        bytes.extend_from_slice(token.as_bytes());
        input = &input[at + 5..];
    }
    bytes.extend_from_slice(input);
    bytes
}
