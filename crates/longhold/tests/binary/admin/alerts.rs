//! `deploy/alerts.yml`

use std::path::Path;

use crate::support::gateway::Gateway;
use crate::support::process::run;
use crate::support::{assert_contains, tools};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

#[test]
fn promtool_accepts_the_rules_and_they_pass_their_tests() {
    for args in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts.test.yml"]] {
        run(tools::installed("promtool", "prometheus", Path::new(FOLDER)).args(args)).succeeds();
    }
}

#[test]
fn the_rules_name_only_metrics_and_labels_that_exist() {
    let rules = std::fs::read_to_string(Path::new(FOLDER).join("alerts.yml")).unwrap();
    let metrics = Gateway::start().metrics().text;
    let series: Vec<_> = metrics.lines().filter(|line| !line.starts_with('#')).collect();
    assert_contains(&rules, "longhold_");
    for (start, _) in rules.match_indices("longhold_") {
        let rest = &rules[start..];
        let (name, rest) = rest.split_at(rest.find([' ', '{', '[']).unwrap());
        let is_named = |line: &&&str| line.split([' ', '{']).next() == Some(name);
        let named: String = series.iter().filter(is_named).copied().collect();
        assert!(!named.is_empty(), "there is no metric {name}");
        if let Some(matcher) = rest.strip_prefix('{') {
            let (label, values) = matcher[..matcher.find('}').unwrap()].split_once('=').unwrap();
            for value in values.trim_matches(['~', '"']).split('|') {
                assert_contains(&named, &format!(r#"{label}="{value}""#));
            }
        }
    }
}
