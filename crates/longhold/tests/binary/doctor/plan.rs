//! `longhold plan` from outside. The doctor's crate tests its sums.

use crate::support::process::{Finished, run};
use crate::support::{assert_contains, tools};

fn plan(settings: &str, flags: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("longhold.toml"), settings).unwrap();
    run(tools::longhold(folder.path(), &["plan", "--config", "longhold.toml"]).args(flags))
}

#[test]
fn the_fix_that_it_prints_makes_the_stack_fit() {
    let flags = ["--via", "cloudflare,api-gateway"];
    let finished = plan("", &flags);
    let printed = &finished.fails(1, "holds would be cut").stdout;
    assert_contains(printed, "AWS API Gateway (REST) fires first, at 29 s");

    let fix = &printed[printed.find("[hold]").unwrap()..];
    let fixed = plan(fix.split("\n\n").next().unwrap(), &flags).succeeds();
    assert_contains(&fixed, "The gateway answers in time");
}

#[test]
fn capacity_stands_beside_the_other_transports() {
    let printed = plan("", &["--clients", "100,000", "--hold", "20"]).succeeds();
    let row = printed.lines().find(|line| line.contains("Requests a second")).unwrap();
    assert_eq!(row.split_whitespace().skip(3).collect::<Vec<_>>(), ["5,000", "20,000", "0"]);
}

#[test]
fn an_unknown_platform_is_named() {
    assert_eq!(plan("", &["--via", "alb,fastly"]).fails(2, "\"fastly\" is an unknown").stdout, "");
    plan("", &[]).fails(2, "nothing to plan");
    plan("[hold]\nmax = 'soon'", &["--via", "alb"]).fails(2, "hold.max");
}
