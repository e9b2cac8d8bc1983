//! Fuzz targets are unit tests, so that they reach private parsers. [`check`] runs one on its
//! seeds, or under libFuzzer when `scripts/fuzz` has built it.

#[cfg(feature = "libfuzzer")]
mod libfuzzer;
mod seeds;

use std::cell::Cell;
use std::path::PathBuf;
use std::sync::Once;
use std::{env, fs, panic};

/// Panics if a property does not hold for the input.
pub type Target = fn(&[u8]);

/// Runs `target` on each line of `seeds/{name}.txt`, and on all that a fuzzer has left for it in
/// `FUZZ_FOLDER`.
pub fn check(name: &str, target: Target) {
    let mut inputs = seeds::read(name);
    let folder = env::var_os("FUZZ_FOLDER").map(|all| PathBuf::from(all).join(name));
    if let Some(folder) = folder {
        #[cfg(feature = "libfuzzer")]
        libfuzzer::run(target, &inputs, &folder);
        let files = ["corpus", "failed"].map(|part| folder.join(part).read_dir().unwrap());
        inputs.extend(files.into_iter().flatten().map(|it| fs::read(it.unwrap().path()).unwrap()));
    }
    let failed = inputs.iter().filter(|input| !passes(target, input));
    let failed: Vec<_> = failed.map(|input| seeds::spell(input)).collect();
    assert!(failed.is_empty(), "these inputs fail, spelt as seeds:\n{}", failed.join("\n"));
}

/// A panic that something else catches, as tokio does a task's, is a failure too.
fn passes(target: Target, input: &[u8]) -> bool {
    thread_local!(static HAS_PANICKED: Cell<bool> = const { Cell::new(false) });
    static HOOKED: Once = Once::new();
    HOOKED.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    let _seen_by_the_hook = panic::catch_unwind(|| target(input));
    let has_failed = HAS_PANICKED.take();
    if has_failed {
        eprintln!("on the input {}", seeds::spell(input));
    }
    !has_failed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_panic_fails_an_input_and_no_later_one() {
        assert!(!passes(|_| panic!("loose"), b""));
        assert!(!passes(|_| drop(panic::catch_unwind(|| panic!("caught"))), b""));
        assert!(passes(|_| {}, b""));
    }
}
